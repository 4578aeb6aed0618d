"""Takes the sample from a loader's batch, and refuses one that the server cannot reproduce."""

from __future__ import annotations

from typing import Any, Sequence

import torch
from torch import Tensor, nn

from ._errors import ExportError


def check_unaugmented(name: str, matrix: Tensor) -> None:
    if not torch.allclose(matrix[0], torch.eye(len(matrix[0])).to(matrix)):
        raise ExportError(f"inputs: {name} is not the identity; use the test loader")


def first_sample(model: nn.Module, batch: Sequence[Any], names: Sequence[str]) -> list[Tensor]:
    """The batch's first sample, on the model's device. `names` are those of its tensors."""
    wanted = f"give a batch from the test loader: {', '.join(names)}"
    tensors = list(batch[: len(names)]) if isinstance(batch, (list, tuple)) else []
    if len(tensors) != len(names) or not all(isinstance(item, Tensor) for item in tensors):
        raise ExportError(f"inputs: {wanted}")
    if tensors[0].dim() != 5:
        shape = list(tensors[0].shape)
        raise ExportError(f"inputs: {names[0]} is {shape}, and not [B,N,3,H,W]; {wanted}")
    device = next(model.parameters()).device
    return [item[:1].to(device, torch.float32) for item in tensors]


def check_sample(images: Tensor, post_rots: Tensor, input_size: Sequence[int]) -> None:
    """The dump is of use only if the server can make the same input from the sample's files."""
    if list(images.shape[-2:]) != list(input_size):
        raise ExportError(
            f"inputs: the images are {list(images.shape[-2:])}, but config has {list(input_size)}"
        )
    scales = post_rots[..., :2, :2]
    upright = torch.diag_embed(scales.diagonal(dim1=-2, dim2=-1).abs())
    if not torch.allclose(scales, upright, atol=1e-6):
        raise ExportError("inputs: an image is flipped or turned; use the test loader")
