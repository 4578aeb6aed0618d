"""Has a TransFusion head decode its boxes with a fixed shape."""

from __future__ import annotations

from functools import partial
from typing import Any, Callable, Sequence

import torch
from torch import Tensor, nn

from ._boxes import box_rows
from ._entry import class_names_for
from ._errors import ExportError


def _decode(convert: Callable[[Tensor], Tensor], head: Any, _arguments: Any, result: Any) -> None:
    """As its own coder does, but a proposal that it would drop gets a score of 0."""
    predictions, coder = result[0][0], head.bbox_coder
    last = {name: values[..., -head.num_proposals :] for name, values in predictions.items()}
    scores = last["heatmap"].sigmoid() * last["query_heatmap_score"]
    scores = scores.gather(1, head.query_labels[:, None])[:, 0]
    centre = [
        last["center"][:, axis] * coder.out_size_factor * coder.voxel_size[axis]
        + coder.pc_range[axis]
        for axis in (0, 1)
    ]
    sizes = last["dim"].exp().unbind(1)
    z = last["height"][:, 0] - sizes[2] / 2
    kept = scores > (coder.score_threshold or 0)
    for axis, place in enumerate([*centre, z]):
        low, high = coder.post_center_range[axis::3]
        kept = kept & (place >= float(low)) & (place <= float(high))
    velocity = last["vel"].unbind(1) if "vel" in last else ()
    boxes = torch.stack([*centre, z, *sizes, torch.atan2(*last["rot"].unbind(1)), *velocity], -1)
    proposals = box_rows(convert(boxes), scores * kept, head.query_labels)
    head.decoded({"dense_heatmap": predictions["dense_heatmap"], "proposals": proposals})


def decode_in(
    head: Any, class_names: Sequence[str] | None, convert: Callable[[Tensor], Tensor]
) -> tuple[nn.Module, dict[str, Any]]:
    """Changes `head`, and gives the place of its outputs and the entry's `boxes`.

    `convert` takes the code base's boxes to the server's convention.
    """
    if head.test_cfg["nms_type"] is not None:
        raise ExportError("model: a TransFusion head is exported only with nms_type: null")
    head.decoded = nn.Identity()
    head.register_forward_hook(partial(_decode, convert))
    numbered = [f"class{label}" for label in range(head.num_classes)]
    names = class_names_for(class_names, head.num_classes, numbered)
    return head.decoded, {"from": "proposals", "classes": names, "z": "centre"}
