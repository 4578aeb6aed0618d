"""CenterPoint's decoding in PyTorch, which the server's boxes are compared with."""

import numpy as np
import torch
from torch import Tensor

from examples.demo.street import Floats
from examples.detector.network import BOX_MAPS, CELL, CELLS, GRID_LOW, TASKS
from examples.detector.shapes import CLASSES

MAX_BOXES = 250  # for each task; nuScenes allows 500 in all
SCORE_THRESHOLD = 0.1
MIN_RADIUS = [4.0, 0.7]  # for each task; as in mmdet3d, it is a squared distance


def _circle_nms(boxes: Floats, min_radius: float) -> Floats:
    """Takes boxes in order of falling score."""
    is_near = ((boxes[:, None, :2] - boxes[:, :2]) ** 2).sum(-1) <= min_radius
    kept: list[int] = []
    for box in range(len(boxes)):
        if not is_near[box, kept].any():
            kept.append(box)
    return boxes[kept]


def decode(maps: dict[str, Tensor]) -> Floats:
    """One frame's boxes, [n,11], from maps whose batch size is 1."""
    boxes = []
    for task, classes in enumerate(TASKS):
        scores, best = maps[f"{task}.heatmap"].flatten().sigmoid().topk(MAX_BOXES)
        label, row, column = torch.unravel_index(best, (len(classes), CELLS, CELLS))
        at = {name: maps[f"{task}.{name}"][0, :, row, column] for name in BOX_MAPS}
        columns = [
            (torch.stack([column, row]) + at["reg"]) * CELL + GRID_LOW,
            at["height"],
            at["dim"].exp(),
            torch.atan2(*at["rot"]),
            at["vel"],
            scores,
            label + CLASSES.index(classes[0]),
        ]
        candidates = torch.vstack(columns).T[scores > SCORE_THRESHOLD]
        boxes.append(_circle_nms(candidates.double().cpu().numpy(), MIN_RADIUS[task]))
    return np.concatenate(boxes)
