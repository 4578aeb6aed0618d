"""Lays out mmdet3d's boxes as the server does."""

from __future__ import annotations

import torch
from torch import Tensor, nn


def box_rows(boxes: Tensor, scores: Tensor, labels: Tensor) -> Tensor:
    """The server's [...,11], from mmdet3d's seven or nine numbers with z at the centre."""
    boxes = nn.functional.pad(boxes, [0, 9 - int(boxes.shape[-1])])
    return torch.cat([boxes, scores[..., None], labels[..., None].to(boxes.dtype)], -1)
