"""What the benchmarks of the example share: serving its models, and timing networks alone."""

import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import yaml
from torch import nn
from torch._inductor import config as inductor_config

from benchmarks.plugin import Network
from examples.bevdet_r50.detector import CELLS, HEIGHT, WIDTH
from examples.bevdet_r50.model import CHANNELS, for_inference
from examples.local_server import BIN, Server

CAMERAS = 6
# For one frame.
INPUT_SHAPES = {"encoder": (CAMERAS, 3, HEIGHT, WIDTH), "head": (1, CHANNELS, CELLS, CELLS)}


def read_entries(example: Path, file: str = "models.yaml") -> dict[str, Any]:
    """The models in the folder that `python3 -m examples.bevdet_r50` wrote, by name."""
    entries = yaml.safe_load((example / file).read_text())["models"]
    return {entry["name"]: entry for entry in entries}


def serve(example: Path, entries: list[Any], *flags: str | Path, folder: Path = BIN) -> Server:
    """Starts the server in `folder` with these models, whose paths are relative to `example`."""
    with tempfile.NamedTemporaryFile("w", dir=example, suffix=".yaml") as config:
        yaml.safe_dump({"models": entries}, config)
        config.flush()
        return Server("--config", config.name, *flags, program=folder / "bevserve")


def noise(role: str, frames: int, dtype: torch.dtype, device: str = "cuda") -> torch.Tensor:
    """An input for an "encoder" or a "head"."""
    rows, *shape = INPUT_SHAPES[role]
    return torch.randn(frames * rows, *shape, dtype=dtype, device=device)


def with_inductor(network: nn.Module, like: torch.Tensor) -> Callable[..., Any]:
    """At its fastest: frozen, with channels last, and with cuDNN's algorithms timed."""
    inductor_config.freezing = torch.backends.cudnn.benchmark = True
    copy: Any = for_inference(network, like)
    return torch.compile(copy.to(memory_format=torch.channels_last), dynamic=False)


def as_cuda_graph(work: Callable[[], object]) -> Callable[[], None]:
    for _ in range(2):
        work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return graph.replay


def milliseconds(run: Callable[[], object], runs: int = 30) -> float:
    def finished_at(count: int) -> float:
        for _ in range(count):
            run()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter()

    start = finished_at(2)
    return 1e3 * (finished_at(runs) - start) / runs


def _scales(example: Path, settings: Any) -> list[float]:
    if "scales" not in settings:
        return []
    layers = json.loads((example / settings["scales"]).read_text())["layers"]
    scales = {layer["convolution"]: layer["scale"] for layer in layers}
    return [scales.get(number, 0) for number in range(max(scales) + 1)]


def time_alone(example: Path, entry: Any, role: str, batches: tuple[int, ...]) -> dict[int, float]:
    """The milliseconds that the "encoder" or the "head" takes, by the frames in a batch."""
    settings = entry[role]
    dtype, device = torch.half if settings["dtype"] == "fp16" else torch.float, settings["provider"]
    with torch.cuda.stream(torch.cuda.Stream() if device == "cuda" else None):
        network = Network(example / settings["path"], device, scales=_scales(example, settings))
        inputs = {frames: noise(role, frames, dtype, device) for frames in batches}
        runs = 30 if device == "cuda" else 1
        return {frames: milliseconds(network.bind(x), runs) for frames, x in inputs.items()}
