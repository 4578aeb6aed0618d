"""Runs pool_bench, times the plan as PyTorch builds it, prints the tables and draws the chart.

Run from the top folder on a GPU host: python3 -m benchmarks.pool_report GOLDEN docs/pooling.svg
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

from scripts.lib.server import BIN

# The resize, the first row kept, the first column kept, the stride, the depths' step, and the
# grid's low corner and cell size.
_VIEWS = {
    "bevdet-r50": (0.44, 140, 0, 16, 1.0, (-51.2, -51.2, -5.0), (0.8, 0.8, 8.0)),
    "bevfusion": (0.48, 176, 32, 8, 0.5, (-54.0, -54.0, -10.0), (0.3, 0.3, 20.0)),
}


def pytorch_plan_microseconds(sample: Path, preset: str, points: int) -> float:
    """The steps of BEVDet's: move the frustum, drop what is outside, sort, and find intervals."""
    scale, top, left, stride, step, corner, size = _VIEWS[preset]
    cameras = json.loads((sample / "rig.json").read_text())["cameras"]
    with torch.device("cuda"):
        intrinsics, poses = (
            torch.tensor([c[key] for c in cameras]) for key in ("intrinsics", "camera_to_ego")
        )
        to_input = torch.tensor([[scale, 0, -left], [0, scale, -top], [0, 0, 1]])
        axes = (
            torch.arange(1, 60, step),
            torch.linspace(0, 255, 256 // stride),
            torch.linspace(0, 703, 704 // stride),
        )
        d, v, u = torch.meshgrid(*axes, indexing="ij")
        frustum, low, cell = (
            torch.stack([u * d, v * d, d], -1).view(-1, 3),
            torch.tensor(corner),
            torch.tensor(size),
        )
        side, pixels = round(-2 * corner[0] / size[0]), d[0].numel()
        cells = torch.tensor([side, side, 1])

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
        raise SystemExit(f"error: PyTorch's plan for {preset} has other points")
    times = []
    for _ in range(101):
        start = time.perf_counter()
        plan()
        torch.cuda.synchronize()
        times.append(1e6 * (time.perf_counter() - start))
    return statistics.median(times)


def with_plan(row: Any, kernel: str) -> float:
    return float(
        row["last"]["strips_with_plan"]
        if kernel == "strips"
        else row["gather_plan"] + row["last"]["gather"]
    )


def draw(rows: list[Any], path: Path) -> None:
    pyplot.rcParams["svg.fonttype"] = "none"
    figure, panels = pyplot.subplots(1, 2, figsize=(10, 3.6), sharey=True, layout="constrained")
    alone = {"plain": "C7", "gather": "C0", "strips": "C1", "copy": "C2"}
    for panel, title, kernels in zip(
        panels,
        ("Pooling", "Planning and pooling"),
        (list(alone), ["gather", "strips"]),
        strict=True,
    ):
        for i, kernel in enumerate(kernels):
            times = [
                (row | row["last"])[kernel] if len(kernels) > 2 else with_plan(row, kernel)
                for row in rows
            ]
            places = [n + 0.8 * (i + 0.5) / len(kernels) - 0.4 for n in range(len(rows))]
            bars = panel.barh(places, times, 0.8 / len(kernels), label=kernel, color=alone[kernel])
            panel.bar_label(bars, fmt="%.0f", fontsize=8, padding=2)
        panel.set(
            title=title,
            xlabel="microseconds, fp16",
            yticks=range(len(rows)),
            yticklabels=[row["preset"] for row in rows],
        )
        panel.legend()
    panels[0].invert_yaxis()
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sample", type=Path, help="its rig has 1600 x 900 cameras")
    parser.add_argument("chart", type=Path)
    args = parser.parse_args()
    rows = list(
        map(json.loads, subprocess.check_output([BIN / "pool_bench", args.sample]).splitlines())
    )
    print(
        "| preset | dtype | copy | plain | gather | strips | best gain | "
        "gather, first | strips, first | gather, logits | strips, logits |"
    )
    print("|---|---|" + "--:|" * 9)
    for row in rows:
        last, first = row["last"], row["first"]
        times = [row["copy"], last["plain"], last["gather"], last["strips"]]
        others = [
            first["gather"],
            first["strips"],
            last["gather_from_logits"],
            last["strips_from_logits"],
        ]
        cells = [
            *(f"{t:.1f}" for t in times),
            f"{times[1] / min(times[2:]):.1f}x",
            *(f"{t:.1f}" for t in others),
        ]
        print(f"| {row['preset']} | {row['dtype']} | {' | '.join(cells)} |")
    halves = [row for row in rows if row["dtype"] == "fp16"]
    print(
        "\n| preset | points | gather | strips | the server uses | PyTorch's plan and plain | "
        "gain |\n|---|--:|--:|--:|---|--:|--:|"
    )
    for row in halves:
        versus = " | "
        if row["preset"] in _VIEWS:
            theirs = (
                pytorch_plan_microseconds(args.sample, row["preset"], row["points"])
                + row["last"]["plain"]
            )
            versus = f"{theirs:,.0f} | {theirs / with_plan(row, row['chosen']):.0f}x"
        ours = f"{with_plan(row, 'gather'):.0f} | {with_plan(row, 'strips'):.0f} | {row['chosen']}"
        print(f"| {row['preset']} | {row['points']:,} | {ours} | {versus} |")
    draw(halves, args.chart)


if __name__ == "__main__":
    main()
