"""Megvii's BEVDepth."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, Mapping

import numpy as np
import torch
from torch import Tensor, nn

from ._boxes import ROTATED_NMS_FILTERS, box_rows, center_boxes, center_maps
from ._entry import history_keys, setting
from ._errors import ExportError
from ._exporter import Exporter
from ._sample import check_sample, check_unaugmented
from ._stages import depth_and_features, recording, stages_of_dump
from ._tracing import inference_copy


def _scene_start(model: nn.Module, batch: Any) -> tuple[Tensor, dict[str, Tensor]]:
    """The first sample's images and matrices, with its key frame in place of the earlier ones."""
    whole = isinstance(batch, (list, tuple)) and len(batch) > 3 and isinstance(batch[1], Mapping)
    if not whole:
        raise ExportError("inputs: give a batch from the test loader: imgs, mats, times and metas")
    device = next(model.parameters()).device

    def first(values: Tensor) -> Tensor:
        values = values[:1].to(device, torch.float32)
        return values[:, [0] * values.shape[1]] if values.dim() > 3 else values

    matrices = {name: first(values) for name, values in batch[1].items()}
    check_unaugmented("bda_mat", matrices["bda_mat"])
    return first(batch[0]), matrices


def _geometry(experiment: Mapping[str, Any]) -> dict[str, Any]:
    view, colours = setting(experiment, "backbone_conf"), setting(experiment, "img_conf")
    return {
        "input_size": view["final_dim"],
        "fit": "cover",
        "bottom_margin": np.mean(setting(experiment, "ida_aug_conf", "bot_pct_lim")),
        "colour_order": "bgr" if colours["to_rgb"] else "rgb",  # its images are RGB already
        "mean": colours["img_mean"],
        "deviation": colours["img_std"],
        "stride": view["downsample_factor"],
        "depth": view["d_bound"],
        "grid": {f"{axis}_range": view[f"{axis}_bound"] for axis in "xyz"},
        "axes": "yx",
        "channels": view["output_channels"],
    }


def _history(experiment: Mapping[str, Any], seconds: float) -> dict[str, Any] | None:
    if setting(experiment, "sweep_idxes"):
        raise ExportError("config: sweep_idxes must be empty; only key frames can be joined")
    keys = list(setting(experiment, "key_idxes"))
    if keys != [keys[0] * place for place, _ in enumerate(keys, 1)]:
        raise ExportError(f"config: key_idxes is {keys}; it must go back in even steps")
    return history_keys(len(keys), -keys[0], seconds) if keys else None


def _encoder(exporter: Exporter, view: Any, images: Tensor, seen: Any) -> dict[str, Any]:
    net = view.depth_net

    def encode(images: Tensor, calibration: Tensor) -> dict[str, Tensor]:
        """DepthNet.forward(), from where it has gathered the 27 numbers."""
        maps = net.reduce_conv(view.img_neck(view.img_backbone(images))[0])
        numbers = net.bn(calibration)
        depth = net.depth_se(maps, net.depth_mlp(numbers)[..., None, None])
        context = net.context_se(maps, net.context_mlp(numbers)[..., None, None])
        return {"depth": net.depth_conv(depth), "features": net.context_conv(context)}

    expected = depth_and_features(seen["depth_net"], view.depth_channels, view.output_channels)
    return {
        **exporter.network("encoder", encode, [images, seen["calibration_in"]], expected),
        "inputs": [{"name": "calibration", "from": "calibration", "dtype": "fp32"}],
    }


def export_bevdepth(
    model: nn.Module,
    config: Any,
    inputs: Any,
    folder: str | os.PathLike[str],
    *,
    name: str = "bevdepth",
    fp16: bool = False,
    key_frame_seconds: float = 0.5,
) -> Path:
    """Exports a BaseBEVDepth, and returns the path of models.yaml.

    `config` is the experiment whose `model` it is, and `inputs` a batch from its test loader.
    `key_frame_seconds` is the time between the samples that it was trained on.
    """
    network = inference_copy(model, ("backbone", "head", "get_bboxes"), "BEVDepth")
    view, experiment = network.backbone, vars(config)
    if view.use_da or hasattr(view, "num_ranges"):
        raise ExportError("model: neither use_da nor BEVStereo can be served")
    entry = {"name": name, "code_base": "bevdepth", **_geometry(experiment)}
    history = _history(experiment, key_frame_seconds)
    boxes = center_boxes(network.head, experiment.get("class_names"), ROTATED_NMS_FILTERS)
    sweeps, matrices = _scene_start(network, inputs)
    check_sample(sweeps, matrices["ida_mats"], entry["input_size"])

    watched = {"depth_net": view.depth_net, "calibration": view.depth_net.bn, "head": network.head}
    with recording(**watched) as seen:
        tasks = network(sweeps, matrices)
        decoded = box_rows(*network.get_bboxes(tasks, inputs[3][:1])[0])
    images, joined, outputs = sweeps[0, 0], seen["head_in"], center_maps(tasks)
    encoded = depth_and_features(seen["depth_net"], view.depth_channels, view.output_channels)
    dump = stages_of_dump(images, encoded, joined.chunk(sweeps.shape[1], 1)[0])

    exporter = Exporter(network, fp16)
    for layer in network.head.modules():
        if fp16 and isinstance(layer, (nn.Conv2d, nn.ConvTranspose2d)):
            # The head starts by casting its grid to fp32.
            layer.register_forward_pre_hook(lambda _, arguments: exporter.cast(arguments[0]))
    entry.update(encoder=_encoder(exporter, view, images, seen), history=history)
    entry["head"] = exporter.network(
        "head", lambda x: center_maps(network.head(x)), [joined], outputs
    )
    return exporter.write(folder, {**entry, "boxes": boxes}, {**dump, **outputs, "boxes": decoded})
