"""Times what boxes and history add to a frame, and a temporal detector from JPEG to boxes.

Run from the top folder on a GPU host, after `python3 -m examples.bevdet_r50 EXAMPLE_DIR`:
python3 -m benchmarks.temporal_bench EXAMPLE_DIR DETECTIONS. It needs torchvision.

DETECTIONS is a sample of six JPEG files that also has a trained head's maps.npz, and an
expected.json with that head's settings. Every model has the example's encoder. What something adds
is the difference in the server's median time, for one stream that sends a frame after each answer.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.example import read_entries, serve
from benchmarks.model_bench import print_heading, print_served
from benchmarks.pytorch_detector import PytorchDetector
from examples.bevdet_r50.detector import CELLS, Detector, read_sample
from examples.bevdet_r50.export import BOXES, save
from examples.bevdet_r50.model import CHANNELS, HEAD_OUTPUTS, Head, for_inference
from examples.local_server import Server

_FRAMES = 8
_ALIGNMENTS = ("pool", "warp")


class _FixedMaps(nn.Module):
    """A head that costs next to nothing."""

    def __init__(self, maps: list[Tensor]) -> None:
        super().__init__()
        self.sizes = [len(values) for values in maps]
        self.maps = nn.Parameter(torch.cat(maps)[None], requires_grad=False)

    def forward(self, grid: Tensor) -> Any:
        return (self.maps + grid[:, :1] * 0).split(self.sizes, 1)


def _write_head(path: Path, head: nn.Module, grids: int, outputs: list[str]) -> dict[str, Any]:
    example = torch.zeros(1, grids * CHANNELS, CELLS, CELLS, dtype=torch.half, device="cuda")
    save(for_inference(head.eval(), example), {"grid": example}, path, batched=False)
    return {"path": path.name, "dtype": "fp16", "outputs": outputs}


def _models(example: Path, detections: Path, temporal: nn.Module) -> dict[str, Any]:
    settings = json.loads((detections / "expected.json").read_text())
    maps = {name: torch.tensor(values) for name, values in np.load(detections / "maps.npz").items()}
    fixed = _write_head(example / "fixed.pt", _FixedMaps(list(maps.values())), 1, list(maps))
    fixed["batch"] = 1
    models: dict[str, Any] = {}
    for name, case in settings["cases"].items():
        boxes = {"tasks": settings["tasks"], "coder": settings["coder"], "heatmap": "logits"}
        models[name] = {"head": fixed, "boxes": boxes | {"test_cfg": case["test_cfg"]}}

    head = _write_head(example / "temporal.pt", temporal, _FRAMES + 1, list(HEAD_OUTPUTS))
    for align in _ALIGNMENTS:
        history = {"frames": _FRAMES, "align": align, "spacing_seconds": None}
        models[align] = {"head": fixed, "history": history, "boxes": None}
        models[f"detector-{align}"] = {"head": head, "history": history, "boxes": BOXES}
    return models


def _print_additions(server: Server, args: argparse.Namespace, cases: list[str]) -> None:
    def run(model: str, output: str) -> Any:
        return _bench(server, args, model, output, "--clients=1")

    print("| what | adds, ms | its stage, ms |\n|---|--:|--:|")
    rows = [(f"boxes: {case}", case, "boxes", "boxes") for case in cases]
    rows += [(f"{_FRAMES} earlier frames: {a}", a, "0.height", "history") for a in _ALIGNMENTS]
    for what, model, output, stage in rows:
        plain, result = run(cases[0], "0.height"), run(model, output)
        added = result["server_ms"]["p50"] - plain["server_ms"]["p50"]
        print(f"| {what} | {added:.3f} | {result['median_ms'][stage]:.3f} |", flush=True)


def _bench(server: Server, args: argparse.Namespace, model: str, output: str, *load: str) -> Any:
    timing = "--warmup=0.25", f"--seconds={args.seconds}"
    return server.bench(
        args.detections, "--model", model, "--outputs", output, "--stream", *load, *timing
    )


def _print_detector(server: Server, args: argparse.Namespace) -> None:
    print()
    print_heading()
    for align in _ALIGNMENTS:
        for load in ("--clients=1", "--clients=16"):
            print_served(align, load, _bench(server, args, f"detector-{align}", "boxes", load))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("example", type=Path)
    parser.add_argument("detections", type=Path)
    parser.add_argument("--seconds", type=float, default=1, help="of each timed run")
    args = parser.parse_args()

    torch.manual_seed(0)
    base, temporal = read_entries(args.example)["torchscript"], Head(grids=_FRAMES + 1).eval()
    entries = {
        name: {key: value for key, value in (base | {"name": name} | keys).items() if value}
        for name, keys in _models(args.example, args.detections, temporal).items()
    }
    detectors = [entries.pop(f"detector-{align}") for align in _ALIGNMENTS]
    for entry in entries.values():
        entry["encoder"] = entry["encoder"] | {"batch": 6}  # which loads sooner
    with serve(args.example, [*entries.values(), *detectors], "--backend", "cuda") as server:
        _print_additions(server, args, [name for name in entries if name not in _ALIGNMENTS])
        _print_detector(server, args)

    sample = read_sample(args.detections)
    PytorchDetector(Detector(sample, "cuda"), sample, temporal, 1, _FRAMES).print_row(args.seconds)


if __name__ == "__main__":
    main()
