"""Loads the compiled operators, and tells PyTorch the shapes of their results."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

torch.ops.load_library(str(Path(__file__).with_name("_operators.so")))

trace_rays = torch.ops.bevserve.trace_rays.default
pool = torch.ops.bevserve.pool.default
pool_backward = torch.ops.bevserve.pool_backward.default


def _fake_trace_rays(intrinsics: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    feature_size, _depth_range, bins = others[6:9]
    rays = intrinsics.new_empty((*intrinsics.shape[:2], *feature_size, 6), dtype=torch.float64)
    return rays, rays.new_empty(bins)


def _fake_pool(depth: Tensor, features: Tensor, *others: Any) -> Tensor:
    *_, (x, y, z), rows_are_x, _floor, _bilinear, _threshold, fp32_grid, channels_last = others
    return torch.empty(
        (features.shape[0], z * features.shape[2], *((x, y) if rows_are_x else (y, x))),
        dtype=torch.float32 if fp32_grid else features.dtype,
        device=features.device,
        memory_format=torch.channels_last if channels_last else torch.contiguous_format,
    )


def _fake_pool_backward(
    gradient: Tensor, depth: Tensor, features: Tensor, *_: Any
) -> tuple[Tensor, Tensor]:
    for_features = features.new_empty(features.movedim(2, -1).shape)
    return depth.new_empty(depth.shape, dtype=torch.float32), for_features


torch.library.register_fake(trace_rays, _fake_trace_rays)
torch.library.register_fake(pool, _fake_pool)
torch.library.register_fake(pool_backward, _fake_pool_backward)
