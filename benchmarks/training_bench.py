"""Times a training step's pooling with the PyTorch operator: plan, forward and backward.

Run from the top folder on a GPU host: python3 -m benchmarks.training_bench GOLDEN
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bevserve_torch import BevPool, Calibration

CHANNELS = 80
SHAPES: dict[str, dict[str, Any]] = {
    "bevdet-r50": {
        "input_size": [256, 704],
        "stride": 16,
        "depth": [1, 60, 1],
        "grid": {
            "x_range": [-51.2, 51.2, 0.8],
            "y_range": [-51.2, 51.2, 0.8],
            "z_range": [-5, 3, 8],
        },
    },
    "bevfusion": {
        "input_size": [256, 704],
        "stride": 8,
        "depth": [1, 60, 0.5],
        "grid": {"x_range": [-54, 54, 0.3], "y_range": [-54, 54, 0.3], "z_range": [-10, 10, 20]},
    },
}


class Batch(NamedTuple):
    depth: Tensor
    features: Tensor
    calibration: Calibration


def make_batch(sample: Path, pool: BevPool, size: int, dtype: torch.dtype) -> Batch:
    """Random values on a real rig. Each sample has its own resize and its own turn of the grid."""
    cameras = json.loads((sample / "rig.json").read_text())["cameras"]
    torch.manual_seed(0)
    with torch.device("cuda"):
        intrinsics, poses = (
            torch.tensor([[camera[key] for camera in cameras]] * size)
            for key in ("intrinsics", "camera_to_ego")
        )
        image_to_input = torch.tensor([[0.44, 0, 0], [0, 0.44, -140], [0, 0, 1]]).repeat(
            size, len(cameras), 1, 1
        )
        image_to_input[..., :2, :] *= 1 + 0.1 * torch.rand(size, len(cameras), 1, 1)
        yaw = torch.tensor([[0, -1.0, 0], [1, 0, 0], [0, 0, 0]]) * (
            0.8 * torch.rand(size, 1, 1) - 0.4
        )
        depth = torch.rand(size, len(cameras), pool.bins, *pool.feature_size, dtype=dtype)
        features = torch.randn(size, len(cameras), CHANNELS, *pool.feature_size, dtype=dtype)
        calibration = Calibration(intrinsics, poses, image_to_input, torch.linalg.matrix_exp(yaw))
    return Batch(depth.requires_grad_(), features.requires_grad_(), calibration)


def time_step(forward: Callable[[], Tensor], batch: Batch, steps: int = 20) -> tuple[float, float]:
    """Milliseconds for one of several steps in a row, and the most MB that one allocates."""
    upstream = torch.randn_like(forward())
    torch.cuda.reset_peak_memory_stats()
    before, times = torch.cuda.memory_allocated(), []
    for _ in range(5):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(steps):
            torch.autograd.grad(forward(), (batch.depth, batch.features), upstream)
        torch.cuda.synchronize()
        times.append(1e3 * (time.perf_counter() - start) / steps)
    return statistics.median(times), (torch.cuda.max_memory_allocated() - before) / 1e6


def time_kernels(work: Callable[[], object], name: str, runs: int = 20) -> float:
    """Microseconds in the kernels whose names contain this, with L2 flushed before each run."""
    flush = torch.empty(256 << 20, dtype=torch.uint8, device="cuda")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for run in range(runs):
            flush.fill_(run)
            work()
        torch.cuda.synchronize()
    return float(sum(e.device_time_total for e in profile.key_averages() if name in e.key)) / runs


def time_backward_kernel(pool: BevPool, batch: Batch) -> float:
    grid = pool(*batch, channels_last=True)
    upstream = torch.randn_like(grid)
    return time_kernels(
        lambda: torch.autograd.grad(grid, batch[:2], upstream, retain_graph=True), "RayWalker"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sample", type=Path, help="its rig has 1600 x 900 cameras")
    sample = parser.parse_args().sample
    print("| shape | splat | dtype | a step of 8, ms | MB | the backward kernel for 1, us |")
    print("|---|---|---|--:|--:|--:|")
    for name, settings in SHAPES.items():
        for splat, dtype in (
            ("nearest", torch.float32),
            ("nearest", torch.float16),
            ("bilinear", torch.float16),
        ):
            pool = BevPool(**settings, splat=splat)
            batch = make_batch(sample, pool, 8, dtype)
            step, memory = time_step(partial(pool, *batch), batch)
            kernel = time_backward_kernel(pool, make_batch(sample, pool, 1, dtype))
            print(f"| {name} | {splat} | {dtype} | {step:.2f} | {memory:.0f} | {kernel:.1f} |")


if __name__ == "__main__":
    main()
