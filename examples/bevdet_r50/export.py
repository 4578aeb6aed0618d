"""Exports the example's two halves, and describes them for models.yaml."""

import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from examples.bevdet_r50.detector import CELLS, HEIGHT, WIDTH, Detector
from examples.bevdet_r50.model import DEPTHS, HEAD_OUTPUTS, TASKS, for_inference

FORMATS = {"torchscript": ".pt", "aotinductor": ".pt2", "onnx": ".onnx"}
BOXES: dict[str, Any] = {
    "tasks": TASKS,
    "heatmap": "logits",
    "coder": {
        "pc_range": [-51.2, -51.2],
        "voxel_size": [0.1, 0.1],
        "out_size_factor": 8,
        "max_num": 500,
        "score_threshold": 0.1,
    },
    "test_cfg": {"nms_type": "circle", "min_radius": 1, "post_max_size": 83},
}


def save(network: nn.Module, inputs: dict[str, Tensor], path: Path, batched: bool) -> None:
    """The format follows the extension. If `batched`, the inputs' first axis stays free."""
    examples = tuple(inputs.values())
    with torch.no_grad(), warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        if path.suffix == ".pt":
            torch.jit.trace(network, examples, strict=False, check_trace=False).save(path)
        elif path.suffix == ".onnx":
            free = {name: {0: "cameras"} for name in inputs if batched}
            torch.onnx.export(
                network, examples, path, input_names=list(inputs), dynamic_axes=free, dynamo=False
            )
        else:
            cameras = torch.export.Dim("cameras", min=1, max=32)
            shapes = [{0: cameras} if batched else None for _ in examples]
            program = torch.export.export(network, examples, dynamic_shapes=shapes)
            torch._inductor.aoti_compile_and_package(
                program, package_path=str(path), inductor_configs={"freezing": True}
            )


def export(detector: Detector, name: str, half: bool, folder: Path) -> dict[str, Any]:
    """Writes the files for one of FORMATS, and returns the model's entry."""
    # The ONNX Runtime that comes with the server computes on the CPU, where fp16 gains nothing.
    on_gpu = detector.device.type == "cuda" and name != "onnx"
    half = half and name != "onnx"
    dtype = torch.float16 if half else torch.float32
    channels = detector.encoder.depth_net.out_channels - DEPTHS
    entry: dict[str, Any] = {"name": name, "preset": "bevdet-r50", "colour_order": "bgr"}
    for role, original, shape in (
        ("encoder", detector.encoder, (6, 3, HEIGHT, WIDTH)),
        ("head", detector.head, (1, channels, CELLS, CELLS)),
    ):
        example = torch.zeros(shape, dtype=dtype, device="cuda" if on_gpu else "cpu")
        network = for_inference(original, example)
        path = folder / (role + FORMATS[name])
        save(network, {"input": example}, path, batched=role == "encoder")
        entry[role] = {
            "path": path.name,
            "dtype": "fp16" if half else "fp32",
            "provider": "cuda" if on_gpu else "cpu",
        }
    entry["head"]["outputs"] = list(HEAD_OUTPUTS)
    return entry | {"boxes": BOXES}
