"""Describes mmdet3d's CenterHead, and its boxes, in the server's terms."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from ._errors import ExportError

ROTATED_NMS_FILTERS = ("score_threshold", "post_center_limit_range")


def center_boxes(
    head: Any, class_names: Sequence[str] | None, keys: Sequence[str]
) -> dict[str, Any]:
    """An entry's `boxes`. `keys` are those of test_cfg that not every code base reads."""
    tasks = [list(task) for task in head.class_names]
    if class_names is not None and len(class_names) == sum(map(len, tasks)):
        # Training and scoring go by a label's place in this list, whatever a task calls it.
        names = iter(class_names)
        tasks = [[next(names) for _ in task] for task in tasks]
    if not head.test_cfg:
        raise ExportError("model: its head has no test_cfg; build it as tools/test.py does")
    test_cfg = {
        key: head.test_cfg.get(key)
        for key in ("nms_type", "min_radius", "nms_thr", "pre_max_size", "post_max_size", *keys)
    }
    for key in ("nms_type", "min_radius", "nms_thr", "nms_rescale_factor", "nms_scale"):
        # Configurations often keep a longer list from a model with more tasks.
        if isinstance(test_cfg.get(key), (list, tuple)):
            test_cfg[key] = test_cfg[key][: len(tasks)]
    kinds = np.ravel(test_cfg["nms_type"]).tolist()
    if not set(kinds) <= {"circle", "rotate"}:
        raise ExportError(f"model: nms_type is {kinds}, but the server has circle and rotate")
    coder = head.bbox_coder
    return {
        "tasks": tasks,
        "heatmap": "logits",
        "coder": {
            "pc_range": coder.pc_range[:2],
            "voxel_size": coder.voxel_size[:2],
            "out_size_factor": coder.out_size_factor,
            "max_num": coder.max_num,
            "score_threshold": coder.score_threshold,
            "post_center_range": coder.post_center_range,
            "norm_bbox": head.norm_bbox,
        },
        "test_cfg": test_cfg,
    }


def box_rows(boxes: Tensor, scores: Tensor, labels: Tensor) -> Tensor:
    """The server's [...,11], from mmdet3d's seven or nine numbers with z at the centre."""
    boxes = nn.functional.pad(boxes, [0, 9 - int(boxes.shape[-1])])
    return torch.cat([boxes, scores[..., None], labels[..., None].to(boxes.dtype)], -1)
