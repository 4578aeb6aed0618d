"""The released package works with the new server, and the new package can take its place."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from examples.local_server import ROOT
from tests.release.drive import FRAMES, replay
from tests.release.release import HERE, RECORDED, assert_kept, output_of, with_package_of


def interface_of(tree):
    script = HERE / "describe_package.py"
    interface = json.loads(output_of(sys.executable, script, env=with_package_of(tree)))
    assert Path(interface["file"]) == tree / "client/python/bevserve/__init__.py"
    return interface


@pytest.fixture(scope="module")
def old(release):
    return interface_of(release)


@pytest.fixture(scope="module")
def new():
    return interface_of(ROOT)


def test_names_and_parameters(old, new):
    assert "Client.stream(window) defaults to 8" in old["names"]
    assert_kept(old["names"], new["names"])


def test_no_call_needs_another_argument(old, new):
    for name, required in old["required"].items():
        assert set(new["required"][name]) <= set(required)


def test_the_flags_of_bevtools(old, new):
    assert "bevtools replay --dtype fp16" in old["flags"]
    assert_kept(old["flags"], new["flags"])


@pytest.mark.parametrize("package", ["released", "new"])
def test_a_program_written_for_the_release(release, server, sample, package):
    arguments = HERE / "client_program.py", server.target, sample, RECORDED / "grids/colour.npy"
    tree = release if package == "released" else ROOT
    output_of(sys.executable, *arguments, env=with_package_of(tree))


@pytest.mark.parametrize("whole", sorted((RECORDED / "replays").iterdir()), ids=lambda p: p.name)
def test_a_replay_that_a_release_began_resumes(server, drive, tmp_path, whole):
    out = shutil.copytree(whole, tmp_path / "out")
    for output in ("grid", "twice"):
        (out / output / f"{FRAMES[-1]}.npy").unlink()
    done = {path: path.stat().st_mtime_ns for path in out.glob("*/*.npy")}
    assert len(done) == 4

    replay(ROOT, server, drive, out)

    assert {path: path.stat().st_mtime_ns for path in done} == done, "it wrote them again"
    for recorded in whole.glob("*/*.npy"):
        resumed = out / recorded.relative_to(whole)
        np.testing.assert_allclose(np.load(resumed), np.load(recorded), atol=1e-4)
