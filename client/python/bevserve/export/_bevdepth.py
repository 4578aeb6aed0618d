"""Megvii's BEVDepth."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any, Mapping

import numpy as np
import torch
from torch import Tensor, nn

from ._boxes import box_rows
from ._copies import inference_copy
from ._entry import ROTATED_NMS_FILTERS, center_boxes, history_keys, setting
from ._errors import ExportError
from ._inputs import Input
from ._model import export_model
from ._sample import check_sample, check_unaugmented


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
        "depth": view["d_bound"],
        "grid": {f"{axis}_range": view[f"{axis}_bound"] for axis in "xyz"},
        "axes": "yx",
    }


def _history(experiment: Mapping[str, Any], seconds: float) -> dict[str, Any] | None:
    if setting(experiment, "sweep_idxes"):
        raise ExportError("config: sweep_idxes must be empty; only key frames can be joined")
    keys = list(setting(experiment, "key_idxes"))
    if keys != [keys[0] * place for place, _ in enumerate(keys, 1)]:
        raise ExportError(f"config: key_idxes is {keys}; it must go back in even steps")
    return history_keys(len(keys), -keys[0], seconds) if keys else None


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
    history = _history(experiment, key_frame_seconds)
    boxes = center_boxes(network.head, experiment.get("class_names"), ROTATED_NMS_FILTERS)
    settings = {
        "code_base": "bevdepth",
        **_geometry(experiment),
        "history": history,
        "boxes": boxes,
    }
    sweeps, matrices = _scene_start(network, inputs)
    check_sample(sweeps, matrices["ida_mats"], settings["input_size"])
    source = sys.modules[view._forward_single_sweep.__module__]
    return export_model(
        network,
        (sweeps, matrices),
        folder,
        pool=getattr(source, "voxel_pooling_inference", None) or source.voxel_pooling,
        settings=settings,
        name=name,
        fp16=fp16,
        images=view._forward_single_sweep,
        other_inputs=[Input("calibration", view.depth_net.bn, "calibration")],
        joined_grid=network.head if history else None,
        answers=lambda own, tasks: {"boxes": box_rows(*own.get_bboxes(tasks, inputs[3][:1])[0])},
    )
