"""Lift, Splat, Shoot."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, Sequence

import numpy as np
from torch import nn

from ._copies import inference_copy
from ._entry import class_names_for, form_of_pooling, setting
from ._model import export_model
from ._sample import check_sample, first_sample

_INPUTS = ("imgs", "rots", "trans", "intrins", "post_rots", "post_trans")


def export_lss(
    model: nn.Module,
    config: Any,
    inputs: Any,
    folder: str | os.PathLike[str],
    *,
    name: str = "lss",
    fp16: bool = False,
    classes: Sequence[str] | None = None,
) -> Path:
    """Exports a LiftSplatShoot, and returns the path of models.yaml.

    `config` is its `data_aug_conf`, and `inputs` a batch from its validation loader. `classes`
    names its output channels; a single one is `vehicle` by default.
    """
    network = inference_copy(model, ("camencode", "bevencode", "grid_conf"), "LSS")
    sample = first_sample(network, inputs, _INPUTS)
    last = [layer for layer in network.bevencode.modules() if isinstance(layer, nn.Conv2d)][-1]
    names = class_names_for(classes, last.out_channels, ["vehicle"])
    mask = {"name": "map", "from": "logits", "axes": "cxy", "reduce": "threshold", "threshold": 0}
    settings = {
        "code_base": "lss",
        "input_size": setting(config, "final_dim"),
        "fit": "cover",
        "bottom_margin": np.mean(setting(config, "bot_pct_lim")),
        "colour_order": "rgb",
        "depth": network.grid_conf["dbound"],
        "grid": {f"{axis}_range": network.grid_conf[f"{axis}bound"] for axis in "xyz"},
        "axes": "xy",
        **form_of_pooling(network),
        "maps": [{**mask, "classes": names}],
    }
    check_sample(sample[0], sample[4], settings["input_size"])
    return export_model(
        network,
        sample,
        folder,
        pool=network.bev_pool if hasattr(network, "bev_pool") else network.voxel_pooling,
        settings=settings,
        name=name,
        fp16=fp16,
        outputs={"logits": network},
    )
