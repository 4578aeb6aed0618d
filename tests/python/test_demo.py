"""The demo's drive. tests/e2e/test_bevctl.py has the demo's first picture."""

import subprocess
import sys

import pytest
from PIL import Image, ImageChops

from bevserve import Frame
from examples.demo import demo
from examples.local_server import ROOT
from tests.python.programs import ENVIRONMENT

# The demo's own environment has none of these packages.
_WITHOUT_LARGE_PACKAGES = """
import runpy, sys
runpy.run_module("examples.demo.demo", run_name="__main__")
imported = sys.modules.keys() & {"torch", "onnx", "matplotlib", "nuscenes", "mcap", "pyarrow"}
assert not imported, imported
"""


def run_demo(*arguments):
    command = [sys.executable, "-c", _WITHOUT_LARGE_PACKAGES, "--backend", "cpu", *arguments]
    return subprocess.run(
        command, cwd=ROOT, env=ENVIRONMENT, capture_output=True, text=True, check=False
    )


def test_it_leaves_an_animation_beside_its_picture_without_pytorch(tmp_path):
    done = run_demo("--out", tmp_path, "--drive-frames", "5")
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "demo.png").exists()
    with Image.open(tmp_path / "drive.webp") as animation:
        assert animation.n_frames == 5
        first = animation.convert("RGB")
        animation.seek(4)
        assert ImageChops.difference(first, animation.convert("RGB")).getbbox()


def test_a_sample_of_your_own_gets_no_drive(street, tmp_path):
    done = run_demo(street, "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    assert {path.name for path in tmp_path.iterdir()} == {"demo.png", "grid.npy", "grid.png"}


def test_a_negative_count_of_frames_is_refused(tmp_path):
    done = run_demo("--out", tmp_path, "--drive-frames", "-1")
    assert done.returncode == 2
    assert "--drive-frames: got -1" in done.stderr


def test_it_fails_if_cameras_get_each_others_images(tmp_path, monkeypatch):
    def swapped(rig, jpegs, **fields):
        return Frame(rig, jpegs[::-1], **fields)

    monkeypatch.setattr("examples.detector.frames.Frame", swapped)
    with pytest.raises(SystemExit, match="the boxes are wrong"):
        demo.show_drive(tmp_path / "drive.webp", 1, "cpu", demo.detector_config(tmp_path, False))
