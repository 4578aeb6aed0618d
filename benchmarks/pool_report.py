"""Runs pool_bench, times the plan as PyTorch builds it, prints the tables and draws the roofline.

Run from the top folder on a GPU host: python3 -m benchmarks.pool_report SAMPLES docs/roofline.svg
"""

import argparse
import json
import statistics
import subprocess
import time
from pathlib import Path
from typing import Any

import torch
from matplotlib import pyplot

from examples.local_server import BIN, Server

_IN_PYTORCH = "bevdet-r50", "bevfusion"


def describe_presets() -> dict[str, Any]:
    """Each preset as the server describes it, by name."""
    with Server("--backend", "cpu") as server:
        listing = json.loads(server.bevctl("models", "--json").stdout)
    return {model["name"]: model for model in listing["models"]}


def pytorch_plan_microseconds(sample: Path, preset: Any, points: int) -> float:
    """The steps of BEVDet's: move the frustum, drop what is outside, sort, and find intervals."""
    cameras = json.loads((sample / "rig.json").read_text())["cameras"]
    width, height = preset["input_width"], preset["input_height"]
    scale = preset["preprocessing"].get("resize_scale") or width / cameras[0]["width"]
    left = (int(scale * cameras[0]["width"]) - width) // 2
    top = int(scale * cameras[0]["height"]) - height
    side = preset["grid"]["x"]["cells"]
    with torch.device("cuda"):
        intrinsics, poses = (
            torch.tensor([c[key] for c in cameras]) for key in ("intrinsics", "camera_to_ego")
        )
        to_input = torch.tensor([[scale, 0, -left], [0, scale, -top], [0, 0, 1]])
        axes = (
            torch.tensor(preset["depths"], dtype=torch.float),
            torch.linspace(0, height - 1, preset["feature_height"]),
            torch.linspace(0, width - 1, preset["feature_width"]),
        )
        d, v, u = torch.meshgrid(*axes, indexing="ij")
        frustum, pixels = torch.stack([u * d, v * d, d], -1).view(-1, 3), d[0].numel()
        low, cell, cells = (
            torch.tensor([preset["grid"][axis][key] for axis in "xyz"])
            for key in ("origin", "cell_size", "cells")
        )

    def plan() -> tuple[torch.Tensor, ...]:
        position = (
            frustum @ (poses[:, :3, :3] @ (to_input @ intrinsics).inverse()).mT
            + poses[:, None, :3, 3]
        )
        index = ((position - low) / cell).long().view(-1, 3)
        kept = ((index >= 0) & (index < cells)).all(1).nonzero()[:, 0]
        ranks, order = (index[kept, 1] * side + index[kept, 0]).sort()
        kept = kept[order]
        return (
            kept,
            kept // d.numel() * pixels + kept % pixels,
            *ranks.unique_consecutive(return_counts=True),
        )

    if abs(len(plan()[0]) - points) > points / 1000:
        raise SystemExit(f"error: PyTorch's plan for {preset['name']} has other points")
    times = []
    for _ in range(101):
        start = time.perf_counter()
        plan()
        torch.cuda.synchronize()
        times.append(1e6 * (time.perf_counter() - start))
    return statistics.median(times)


def copy_bytes_per_microsecond() -> float:
    """Of a copy far larger than L2, counting the bytes read and the bytes written."""
    source, target = torch.randn(2, 1 << 28, device="cuda")
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    target.copy_(source)
    start.record()
    target.copy_(source)
    stop.record()
    stop.synchronize()
    return 2 * int(source.nbytes) / (1e3 * float(start.elapsed_time(stop)))


def for_fixed_rig(times: Any) -> float:
    return float(times[times.get("fixed_rig", "gather")])


def for_moving_rig(row: Any) -> float:
    last = row["last"]
    return float(last.get("strips_with_plan", row["gather_plan"] + last["gather"]))


def draw_roofline(rows: list[Any], path: Path) -> None:
    """Counts a multiply and an add for each channel of each kept point, and each byte once."""
    pyplot.rcParams["svg.fonttype"] = "none"
    figure, panel = pyplot.subplots(figsize=(8, 4.5), layout="constrained")
    bandwidth, ends = copy_bytes_per_microsecond() / 1e6, (0.25, 50)
    panel.plot(ends, [bandwidth * end for end in ends], "k", label=f"memory, {bandwidth:.1f} TB/s")
    operations = [2 * row["points"] * row["channels"] for row in rows]
    intensities = [count / row["bytes"] for count, row in zip(operations, rows, strict=True)]
    for kernel, marker in (("copy", "_k"), ("strips", "sC1"), ("gather", "oC0"), ("plain", "xC7")):
        times = [(row | row["last"])[kernel] for row in rows]
        rates = [count / spent / 1e6 for count, spent in zip(operations, times, strict=True)]
        panel.plot(intensities, rates, marker, label=kernel)
    for intensity, row in zip(intensities, rows, strict=True):
        panel.annotate(
            row["shape"],
            (intensity, 1.1 * bandwidth * intensity),
            ha="center",
            rotation=90,
            fontsize=8,
        )
    panel.set(xscale="log", yscale="log", xlabel="FLOP per byte", ylabel="TFLOP/s, in fp16")
    panel.set_ylim(top=1000)
    panel.legend(loc="upper left")
    figure.savefig(path, metadata={"Date": None})


def print_table(heads: str, rows: list[list[Any]]) -> None:
    print(f"\n| {heads} |\n|---|" + "--:|" * heads.count("|"))
    for row in rows:
        print(
            "|", " | ".join(f"{cell:.1f}" if isinstance(cell, float) else cell for cell in row), "|"
        )


def pooling_cells(row: Any) -> list[Any]:
    last, logits = row["last"], row.get("logits", {})
    return [
        row["shape"],
        row["copy"],
        last["plain"],
        last["gather"],
        last.get("strips", ""),
        f"{last['plain'] / for_fixed_rig(last):.1f}x",
        for_fixed_rig(row["first"]),
        row["gather_with_threshold"],
        logits.get("gather", ""),
        logits.get("strips", ""),
    ]


def planning_cells(row: Any, preset: Any, sample: Path) -> list[Any]:
    ours = for_moving_rig(row)
    cells = [row["shape"], f"{row['points']:,}", f"{row['gather_plan']:.0f}", f"{ours:.0f}"]
    if row["shape"] not in _IN_PYTORCH:
        return [*cells, "", ""]
    theirs = pytorch_plan_microseconds(sample, preset, row["points"]) + row["last"]["plain"]
    return [*cells, f"{theirs:,.0f}", f"{theirs / ours:.0f}x"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", type=Path, help="with bevdet-golden and fisheye-parking")
    parser.add_argument("chart", type=Path)
    args = parser.parse_args()
    rows = list(
        map(json.loads, subprocess.check_output([BIN / "pool_bench", args.samples]).splitlines())
    )
    floats, halves = ([row for row in rows if row["dtype"] == dtype] for dtype in ("fp32", "fp16"))
    for table in halves, floats:
        print_table(
            f"{table[0]['dtype']} | copy | plain | gather | strips | gain | channels first | "
            "gather, threshold | gather, logits | strips, logits",
            list(map(pooling_cells, table)),
        )
    presets, golden = describe_presets(), args.samples / "bevdet-golden"
    print_table(
        "shape | points | gather's plan | plan and pool | PyTorch's plan and plain | gain",
        [planning_cells(row, presets.get(row["shape"]), golden) for row in halves],
    )
    # `pitched` would lie on top of `bevfusion`.
    drawn = [row for row in halves if "strips" in row["last"] and row["shape"] != "pitched"]
    draw_roofline(drawn, args.chart)


if __name__ == "__main__":
    main()
