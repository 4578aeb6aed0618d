"""Lift, Splat, Shoot."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, Sequence

import numpy as np
from torch import Tensor, nn

from ._entry import class_names_for, form_of_pooling, setting
from ._exporter import Exporter
from ._sample import check_sample, first_sample
from ._stages import depth_and_features, recording, stages_of_dump
from ._tracing import inference_copy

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
    camera, sample = network.camencode, first_sample(network, inputs, _INPUTS)
    entry = {
        "name": name,
        "code_base": "lss",
        "input_size": setting(config, "final_dim"),
        "fit": "cover",
        "bottom_margin": np.mean(setting(config, "bot_pct_lim")),
        "colour_order": "rgb",
        "stride": network.downsample,
        "depth": network.grid_conf["dbound"],
        "grid": {f"{axis}_range": network.grid_conf[f"{axis}bound"] for axis in "xyz"},
        "axes": "xy",
        "channels": camera.C,
        **form_of_pooling(network),
    }
    check_sample(sample[0], sample[4], entry["input_size"])
    if hasattr(camera.trunk, "set_swish"):
        camera.trunk.set_swish(memory_efficient=False)  # that one is a Python function
    with recording(depth_net=camera.depthnet, head=network.bevencode) as seen:
        logits = network(*sample)
    images, grid = sample[0][0], seen["head_in"]
    encoded = depth_and_features(seen["depth_net"], camera.D, camera.C)
    names = class_names_for(classes, logits.shape[1], ["vehicle"])

    def encode(images: Tensor) -> dict[str, Tensor]:
        maps = camera.depthnet(camera.get_eff_depth(images))
        return depth_and_features(maps, camera.D, camera.C)

    exporter = Exporter(network, fp16)
    entry["encoder"] = exporter.network("encoder", encode, [images], encoded)
    entry["head"] = exporter.network(
        "head", lambda x: {"logits": network.bevencode(x)}, [grid], {"logits": logits}
    )
    entry["maps"] = [
        {
            "name": "map",
            "from": "logits",
            "axes": "cxy",
            "reduce": "threshold",
            "threshold": 0,
            "classes": names,
        }
    ]
    dump = {
        **stages_of_dump(images, encoded, grid),
        "logits": logits,
        "map": (logits[0] > 0).byte(),
    }
    return exporter.write(folder, entry, dump)
