"""Why the encoder gives other depths or features from the same input."""

from collections.abc import Callable, Mapping

import numpy as np
from scipy.special import softmax

from bevserve._arrays import Matrix
from bevserve.comparison.measures import relative_error


def explain(
    stage: str,
    served: Mapping[str, Matrix],
    theirs: Mapping[str, Matrix],
    tolerance: float,
    mixes_images: Callable[[], bool],
) -> str:
    """`mixes_images` asks the server whether one image's output depends on the others."""
    ours, yours = served[stage], theirs[stage]
    if ours.shape != yours.shape:
        keys = "depth, stride and input_size" if stage == "depth" else "the encoder's file"
        return f"the server has {list(ours.shape)} and you {list(yours.shape)}; check {keys}"
    if not np.isfinite(ours).all():
        return "the encoder overflows; export it in fp32, and set its dtype: fp32"
    if stage == "depth":
        if relative_error(ours, softmax(yours, 1)) <= tolerance:
            return "your depth is before its softmax; save it as depth_logits"
        if relative_error(softmax(ours, 1), yours) <= tolerance:
            return "the softmax is missing; under the encoder, set depth: logits"
    if mixes_images():
        return (
            "the batch size is wrong: each image's output depends on the others, so the encoder is "
            "right only at the size that it was exported at, as a traced Swin is; under the "
            f"encoder, set batch to that size, which for one frame is {len(ours)}"
        )
    inputs = (
        "" if "input" in theirs else "add `input` to the dump, to rule out the pixels; or else "
    )
    return (
        f"{inputs}the exported encoder is not your network: check its weights, that it was "
        "exported in evaluation mode, the order of its `outputs`, and its other `inputs`; and "
        "that `batch` is the size that it was traced at, if it has a Swin transformer"
    )
