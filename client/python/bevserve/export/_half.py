"""Converts a model to fp16, but for the layers that need fp32."""

from __future__ import annotations

import copy

import torch
from torch import Tensor, nn


class _InFloat32(nn.Module):
    """Runs one layer of an fp16 network in fp32."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, values: Tensor) -> Tensor:
        result: Tensor = self.layer(values.float())
        return result.half()


def _needs_float32(layer: nn.Module) -> bool:
    """A BatchNorm1d normalises raw calibration, whose variance can pass fp16's largest value."""
    variance = getattr(layer, "running_var", None)
    overflows = variance is not None and not torch.isfinite(variance.half()).all()
    return isinstance(layer, nn.BatchNorm1d) or overflows


class _WithMaskCast(nn.Module):
    """A Swin's attention, which is given its shifted windows' mask in fp32 whatever its dtype."""

    def __init__(self, attention: nn.Module) -> None:
        super().__init__()
        self.attention = attention

    def forward(self, windows: Tensor, mask: Tensor | None = None) -> Tensor:
        result: Tensor = self.attention(windows, mask if mask is None else mask.to(windows.dtype))
        return result


def convert_to_half(model: nn.Module) -> None:
    kept = [
        (parent, name, copy.deepcopy(layer))
        for parent in model.modules()
        for name, layer in parent.named_children()
        if _needs_float32(layer)
    ]
    model.half()
    for parent, name, layer in kept:
        setattr(parent, name, _InFloat32(layer))
    for parent in list(model.modules()):
        for name, layer in list(parent.named_children()):
            if type(layer).__name__ in ("WindowMSA", "WindowAttention"):
                setattr(parent, name, _WithMaskCast(layer))
