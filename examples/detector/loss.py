"""CenterPoint's losses on the head's maps, and a loss on the encoder's depths."""

import torch
from torch import Tensor
from torch.nn import functional

from examples.detector.frames import CENTRE, CLASS, SIZE, VELOCITY, YAW
from examples.detector.network import BOX_MAPS, CELL, CELLS, GRID_LOW, NEAREST_DEPTH, TASKS
from examples.detector.shapes import CLASSES

_PEAK_SIGMA = 5 / 6  # cells: CenterPoint's Gaussian at its least radius
# Decoding has no peak filter, so a peak's eight neighbours learn its box too, and NMS merges them.
_LEAST_HEAT_FOR_A_BOX = 0.2
_WEIGHTS = {"reg": 0.6, "height": 0.25, "dim": 0.5, "rot": 0.3, "vel": 0.2}


def depth_loss(logits: Tensor, depths: Tensor) -> Tensor:
    """Takes logits [B,N,D,H,W], and depths [B,N,H,W] that are infinite where there is no label.

    A depth is shared between the two bins beside it, as the splat shares a point among cells.
    """
    bins = logits.shape[2]
    place = (depths - NEAREST_DEPTH).clamp(0, bins - 1.001)[:, :, None]
    lower, log_weights = place.long(), logits.log_softmax(2, dtype=torch.float32)
    losses = -log_weights.gather(2, lower).lerp(log_weights.gather(2, lower + 1), place.frac())
    # Without this weight, the many pixels of near vehicles would drown out the far ones.
    weights = torch.where(depths.isfinite(), depths.clamp(4, 40), 0)
    return (losses[:, :, 0] * weights).sum() / weights.sum().clamp(min=1)


def _focal_loss(logits: Tensor, heat: Tensor) -> Tensor:
    scores = logits.sigmoid()
    at_peaks = (1 - scores) ** 2 * functional.logsigmoid(logits)
    elsewhere = (1 - heat) ** 4 * scores**2 * functional.logsigmoid(-logits)
    return -torch.where(heat == 1, at_peaks, elsewhere).sum() / (heat == 1).sum().clamp(min=1)


def task_targets(labels: Tensor, classes: list[str]) -> dict[str, Tensor]:
    """The maps that a perfect head gives, from labels [B,n,11] whose padding has the class -1.

    Each cell describes the box nearest to it. The heat map holds scores rather than logits.
    """
    index = labels[..., CLASS] - CLASSES.index(classes[0])
    is_ours = (index >= 0) & (index < len(classes))
    places = (labels[..., :2] - GRID_LOW) / CELL
    cells = torch.arange(CELLS, device=labels.device)
    peaks = torch.where(is_ours[..., None], places.floor(), torch.inf)
    along_x, along_y = ((peaks[..., None] - cells) ** 2).unbind(2)
    squared_distance, nearest = (along_y[..., None] + along_x[..., None, :]).min(1)

    def of_nearest(values: Tensor) -> Tensor:
        which = nearest.flatten(1)[:, None].expand(-1, values.shape[2], -1)
        return values.mT.gather(2, which).view(len(labels), -1, CELLS, CELLS)

    heat = torch.exp(-squared_distance / (2 * _PEAK_SIGMA**2))[:, None]
    class_indices = torch.arange(len(classes), device=labels.device)
    return {
        "heatmap": heat * of_nearest(index[..., None] == class_indices),
        "reg": of_nearest(places) - torch.stack(torch.meshgrid(cells, cells, indexing="xy")),
        "height": of_nearest(labels[..., CENTRE][..., 2:]),
        "dim": of_nearest(labels[..., SIZE].log()),
        "rot": of_nearest(torch.stack([labels[..., YAW].sin(), labels[..., YAW].cos()], -1)),
        "vel": of_nearest(labels[..., VELOCITY]),
    }


def detection_losses(maps: dict[str, Tensor], labels: Tensor) -> dict[str, Tensor]:
    """A weighted loss for each of the head's maps."""
    losses = {}
    for task, classes in enumerate(TASKS):
        targets = task_targets(labels, classes)
        losses[f"{task}.heatmap"] = _focal_loss(maps[f"{task}.heatmap"], targets["heatmap"])
        heat = targets["heatmap"].amax(1, keepdim=True)
        weights = heat * (heat > _LEAST_HEAT_FOR_A_BOX)
        weights = weights / weights.sum().clamp(min=1)
        for name in BOX_MAPS:
            errors = (maps[f"{task}.{name}"] - targets[name]).abs()
            losses[f"{task}.{name}"] = _WEIGHTS[name] * (errors * weights).sum()
    return losses
