"""A log of three tiny frames for stored/rig.json, and a server of stored/models.yaml."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import yaml
from PIL import Image

from examples.local_server import BIN, Server
from tests.release.release import STORED, output_of, with_package_of

FRAMES = "frame0", "frame1", "frame2"
MODELS = {m["name"]: m for m in yaml.safe_load((STORED / "models.yaml").read_text())["models"]}
IMAGE_MODELS = [name for name, model in MODELS.items() if model["encoder"] != "none"]


def write_drive(parent):
    """Returns the log's folder. Each folder in it is a sample."""
    cameras = json.loads((STORED / "rig.json").read_text())["cameras"]
    for time, frame in enumerate(FRAMES):
        sample = parent / "drive" / frame
        sample.mkdir(parents=True)
        shutil.copy(STORED / "rig.json", sample)
        np.save(sample / "gain.npy", np.linspace(1, 2, len(cameras), dtype=np.float32)[:, None])
        for index, camera in enumerate(cameras):
            y, x, plane = np.indices((camera["height"], camera["width"], 3))
            pixels = (3 * x + 5 * y + 70 * plane + 40 * index + 25 * time) % 256
            Image.fromarray(pixels.astype(np.uint8)).save(sample / f"{camera['name']}.png")
    return parent / "drive"


def serve(*flags, config=None):
    if config:
        return Server("--backend", "cpu", "--config", config, *flags)
    with tempfile.TemporaryDirectory() as folder:
        return serve(*flags, config=upgraded_models(Path(folder)))


def upgraded_models(folder):
    """A copy of stored/models.yaml, after the upgrade steps in CHANGELOG.md."""
    config = shutil.copytree(STORED, folder, dirs_exist_ok=True) / "models.yaml"
    preset = "    preset: bevdet-r50\n"
    config.write_text(config.read_text().replace(preset, preset + "    colour_order: bgr\n"))
    return config


def grid_from_bevctl(server, sample, model, out):
    output_of(
        BIN / "bevctl", "infer", sample, "--target", server.target, "--model", model, "--out", out
    )
    return np.load(out)


def replay(tree, server, drive, out):
    """With the bevtools of this source tree."""
    command = sys.executable, "-m", "bevserve.tools", "replay", drive, "--out", out
    flags = "--target", server.target, "--model", "onnx", "--outputs", "grid,twice"
    output_of(*command, *flags, env=with_package_of(tree))
