"""Makes a copy of a model that can be traced."""

from __future__ import annotations

import copy
from typing import Any, Sequence

import torch
from torch import Tensor, nn

from ._errors import ExportError


def unwrapped(model: nn.Module) -> nn.Module:
    while isinstance(model, (nn.DataParallel, nn.parallel.DistributedDataParallel)):
        model = model.module
    return model


def prepare(model: nn.Module) -> None:
    """Changes it in place, to infer in fp32 in a way that can be traced."""
    for name, values in model.state_dict().items():
        if isinstance(values, Tensor) and not torch.isfinite(values).all():
            raise ExportError(
                f"model: {name} holds NaN or infinity. If you called half(), load the checkpoint "
                "again and pass fp16=True instead"
            )
    model.float().requires_grad_(False)
    model.eval()
    for module in model.modules():
        # Activation checkpointing cannot be traced, and mmcv's fp16 mode casts behind our back.
        for switch in ("with_cp", "fp16_enabled"):
            if hasattr(module, switch):
                setattr(module, switch, False)
        if hasattr(module, "set_swish"):  # EfficientNet's usual one is a Python function
            module.set_swish(memory_efficient=False)  # type: ignore[operator]


def inference_copy(model: nn.Module, needs: Sequence[str], code_base: str) -> Any:
    """A copy that an exporter may change. `needs` are attributes of each model of `code_base`."""
    model = unwrapped(model)
    for attribute in needs:
        if not hasattr(model, attribute):
            raise ExportError(
                f"model: {type(model).__name__} has no {attribute}; is it from {code_base}?"
            )
    duplicate = copy.deepcopy(model)
    prepare(duplicate)
    return duplicate


class _TorchvisionDeformable(nn.Module):
    """One of mmcv's deformable convolutions, whose own operator cannot be traced."""

    def __init__(self, layer: Any) -> None:
        from torchvision.ops import deform_conv2d  # only such models need it

        super().__init__()
        self.layer, self.convolve = layer, deform_conv2d

    def forward(self, maps: Tensor) -> Tensor:
        layer = self.layer
        offset, mask, bias = layer.conv_offset(maps), None, None
        if type(layer).__name__.startswith("Modulated"):
            *halves, mask = offset.chunk(3, 1)
            offset, mask, bias = torch.cat(halves, 1), mask.sigmoid(), layer.bias
        result: Tensor = self.convolve(
            maps, offset, layer.weight, bias, layer.stride, layer.padding, layer.dilation, mask
        )
        return result


def replace_deformable(model: nn.Module) -> None:
    for parent in list(model.modules()):
        for name, layer in list(parent.named_children()):
            if type(layer).__name__.endswith("DeformConv2dPack"):
                setattr(parent, name, _TorchvisionDeformable(layer))
