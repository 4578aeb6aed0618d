"""Compares a served model with PyTorch, stage by stage."""

import io
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from torch import Tensor

from examples.bevdet_r50.detector import Sample
from examples.local_server import Server


def write_decoded(sample: Sample, folder: Path) -> Path:
    """The sample with its images as PNG, so that the server gets the pixels that Pillow decoded."""
    folder.mkdir(exist_ok=True)
    (folder / "rig.json").write_text(sample.rig)
    for name, file in zip(sample.names, sample.files, strict=True):
        Image.open(io.BytesIO(file)).convert("RGB").save(folder / f"{name}.png", compress_level=1)
    return folder


def errors(
    server: Server, model: str, sample: Path, expected: dict[str, Tensor]
) -> dict[str, float]:
    """For each stage, the length of the difference over the length of PyTorch's tensor."""
    with tempfile.TemporaryDirectory() as out:
        done = server.bevctl(
            "infer", sample, "--model", model, "--outputs", ",".join(expected), "--out-dir", out
        )
        if done.returncode:
            raise SystemExit(done.stderr)
        served = {name: np.load(f"{out}/{name}.npy") for name in expected}
    result = {}
    for name, tensor in expected.items():
        theirs = tensor.double().cpu().numpy()
        if served[name].shape != theirs.shape:
            raise SystemExit(f"error: {name} is {served[name].shape}, not {theirs.shape}")
        result[name] = float(np.linalg.norm(served[name] - theirs) / np.linalg.norm(theirs))
    return result
