"""Stores the detector as ONNX files, which both the server and PyTorch load.

The weights are kept in fp16, and cast to fp32 as they are loaded. To get a model from the last
checkpoint of a training run that was cut short: python3 -m examples.detector.weights OUT_DIR
"""

import argparse
import copy
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import yaml
from onnx import helper, numpy_helper
from torch import Tensor, nn

from examples.bevdet_r50.export import save
from examples.bevdet_r50.model import for_inference
from examples.detector.decode import MAX_BOXES, MIN_RADIUS, SCORE_THRESHOLD
from examples.detector.frames import KEY_FRAME_SECONDS
from examples.detector.network import (
    CELL,
    CELLS,
    CHANNELS,
    GRID_LOW,
    HEAD_OUTPUTS,
    INPUT_HEIGHT,
    INPUT_WIDTH,
    TASKS,
    Detector,
)
from examples.detector.rig import RIG
from examples.detector.trained import MODEL_NAME

CHECKPOINT = "checkpoint.pt"
_HALF_SUFFIX = ".fp16"


def _networks(detector: Detector) -> Iterator[tuple[str, nn.Module, Tensor]]:
    """Each network's key in models.yaml, the network, and an input for tracing it."""
    yield "encoder", detector.encoder, torch.zeros(len(RIG.cameras), 3, INPUT_HEIGHT, INPUT_WIDTH)
    yield "head", detector.head, torch.zeros(1, 2 * CHANNELS, CELLS, CELLS)


def _write_config(detector: Detector, folder: Path, extension: str, **network: str) -> Path:
    entry: dict[str, Any] = {
        "name": MODEL_NAME,
        **{key: value for key, value in detector.pool.settings().items() if value is not None},
        "cameras": RIG.names,
        "encoder": {"path": f"encoder{extension}", **network, "batch": len(RIG.cameras)},
        "history": {"frames": 1, "spacing_seconds": KEY_FRAME_SECONDS},
        "head": {"path": f"head{extension}", **network, "batch": 1, "outputs": list(HEAD_OUTPUTS)},
        "boxes": {
            "tasks": TASKS,
            "coder": {
                "pc_range": [GRID_LOW, GRID_LOW],
                "voxel_size": [CELL, CELL],
                "out_size_factor": 1,
                "max_num": MAX_BOXES,
                "score_threshold": SCORE_THRESHOLD,
            },
            "test_cfg": {
                "nms_type": "circle",
                "min_radius": MIN_RADIUS,
                "post_max_size": MAX_BOXES,
            },
        },
        "tracks": {},
    }
    text = yaml.safe_dump({"models": [entry]}, sort_keys=False, default_flow_style=None)
    config = folder / "models.yaml"
    config.write_text(f"# This detector knows only rendered streets, from one rig.\n{text}")
    return config


def _store_in_half(path: Path) -> None:
    model = onnx.load(path)
    for tensor in model.graph.initializer:
        name, values = tensor.name, numpy_helper.to_array(tensor)
        tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16), name + _HALF_SUFFIX))
        cast = helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT)
        model.graph.node.insert(0, cast)
    onnx.save(model, path)


def save_onnx(detector: Detector, folder: Path) -> Path:
    """Writes the networks for ONNX Runtime on the CPU, and returns their models.yaml."""
    for role, network, example in _networks(copy.deepcopy(detector).fold_norms()):
        save(network, {"input": example}, folder / f"{role}.onnx", batched=False)
        _store_in_half(folder / f"{role}.onnx")
    return _write_config(detector, folder, ".onnx", provider="cpu")


def load_checkpoint(folder: Path) -> Detector:
    detector = Detector()
    detector.load_state_dict(torch.load(folder / CHECKPOINT, "cpu"))
    return detector


def load_onnx(folder: Path) -> Detector:
    """The detector that save_onnx() wrote, in fp32 and ready for inference."""
    detector = Detector().fold_norms()
    for role, network, _ in _networks(detector):
        stored = {
            tensor.name.removesuffix(_HALF_SUFFIX): torch.tensor(numpy_helper.to_array(tensor))
            for tensor in onnx.load(folder / f"{role}.onnx").graph.initializer
        }
        network.load_state_dict(stored)
    return detector


def save_torchscript(detector: Detector, folder: Path) -> Path:
    """Writes a loaded detector for LibTorch in fp16 on a GPU, and returns its models.yaml."""
    folder.mkdir(parents=True, exist_ok=True)
    for role, network, zeros in _networks(detector):
        example = zeros.to("cuda", torch.float16)
        path = folder / f"{role}.pt"
        save(for_inference(network, example), {"input": example}, path, batched=False)
    return _write_config(detector, folder, ".pt", provider="cuda", dtype="fp16")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help=f"has {CHECKPOINT}, and gets the ONNX files")
    folder = parser.parse_args().folder
    print(f"Serve it: bevserve --config {save_onnx(load_checkpoint(folder), folder)}")


if __name__ == "__main__":
    main()
