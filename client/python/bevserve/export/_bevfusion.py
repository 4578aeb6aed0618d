"""BEVFusion, from MIT or from mmdet3d: detectors and map models, with or without a lidar."""

from __future__ import annotations

import copy
import inspect
import os
from functools import partial
from pathlib import Path
from typing import Any, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from . import _transfusion
from ._boxes import box_rows
from ._copies import inference_copy, unwrapped
from ._entry import ROTATED_NMS_FILTERS, center_boxes, setting
from ._errors import ExportError
from ._inputs import Input
from ._model import export_model
from ._sample import check_sample, check_unaugmented

_TENSORS = (
    "img", "camera2ego", "lidar2ego", "lidar2camera", "lidar2image", "camera_intrinsics",
    "camera2lidar", "img_aug_matrix", "lidar_aug_matrix",
)  # fmt: skip


def _check_model(model: Any) -> None:
    if "depths" in inspect.signature(model.forward).parameters:
        raise ExportError("model: BEVFusion's main cannot run its own models; check out db75150")
    if "camera" not in model.encoders:
        raise ExportError("model: it has no camera encoder")
    if not set(model.encoders) <= {"camera", "lidar"}:
        raise ExportError(f"model: it has {list(model.encoders)}; only a camera and a lidar work")


def _first_arguments(model: nn.Module, batch: Any) -> dict[str, Any]:
    """The arguments of its forward pass, for the batch's first sample."""
    device = next(model.parameters()).device

    def first(name: str) -> Any:
        if not isinstance(batch, Mapping) or name not in batch:
            raise ExportError(f"inputs: {name} is missing; give a batch from the test loader")
        value = batch[name]
        return (value if isinstance(value, (Tensor, list)) else value.data[0])[:1]

    sample = {name: first(name).to(device, torch.float32) for name in _TENSORS}
    check_unaugmented("lidar_aug_matrix", sample["lidar_aug_matrix"])
    return {
        **sample,
        "points": [first("points")[0].to(device, torch.float32)],
        "metas": first("metas"),
        "gt_masks_bev": torch.zeros(1),  # a map's forward pass only hands it back
    }


def _step(config: Any, pipeline: Sequence[str], kind: str) -> Any:
    steps = {step["type"]: step for step in setting(config, *pipeline)}
    if kind not in steps:
        raise ExportError(f"config: {'.'.join(pipeline)} has no {kind}")
    return steps[kind]


def _geometry(view: Any, resize: Mapping[str, Any]) -> dict[str, Any]:
    """`resize` is the test pipeline's ImageAug3D."""
    return {
        "code_base": "bevfusion",
        "input_size": view.image_size,
        "resize_scale": np.mean(resize["resize_lim"]),
        "bottom_margin": np.mean(resize["bot_pct_lim"]),
        "depth": view.dbound,
        "grid": {f"{axis}_range": getattr(view, f"{axis}bound") for axis in "xyz"},
        "axes": "xy",
    }


def _lidar_inputs(view: Any, fuser: Any) -> list[Input]:
    inputs = (
        [Input("lidar_depth", view.dtransform, "points")] if hasattr(view, "dtransform") else []
    )
    return inputs if fuser is None else [*inputs, Input("lidar_grid", (fuser, 0, 1))]


def _from_v0(boxes: Tensor) -> Tensor:
    """Before 1.0, mmdet3d's boxes have width first, and yaw clockwise from -y.

    MIT's data set gives a box's centre as its floor. So its heads learn the top, and the floor
    that they decode is the centre.
    """
    x, y, z, width, length, height, yaw, *velocity = boxes.unbind(-1)
    yaw = torch.remainder(np.pi / 2 - yaw, 2 * np.pi) - np.pi
    return torch.stack([x, y, z, length, width, height, yaw, *velocity], -1)


def _from_floor(boxes: Tensor) -> Tensor:
    x, y, z, length, width, height, *rest = boxes.unbind(-1)
    return torch.stack([x, y, z + height / 2, length, width, height, *rest], -1)


def _without_metas(_view: nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    return arguments[:-1]


def _maps(head: Any) -> list[dict[str, Any]]:
    grid = dict(zip(("x_range", "y_range"), head.transform.output_scope))
    mask = {"name": "map", "from": "map_scores", "axes": "cxy", "reduce": "threshold"}
    return [{**mask, "threshold": 0.5, "classes": head.classes, "grid": grid}]


def _from_mit(model: nn.Module, config: Any, inputs: Any) -> tuple[dict[str, Any], Tensor]:
    """The arguments of export_model(), and the sample's points."""
    network = inference_copy(model, ("encoders", "decoder", "heads"), "BEVFusion")
    _check_model(network)
    view, heads = network.encoders["camera"]["vtransform"], network.heads
    sample, pipeline = _first_arguments(network, inputs), ("data", "test", "pipeline")
    normalise = _step(config, pipeline, "ImageNormalize")
    settings = {
        **_geometry(view, _step(config, pipeline, "ImageAug3D")),
        "colour_order": "rgb",
        "mean": np.multiply(normalise["mean"], 255).round(6),
        "deviation": np.multiply(normalise["std"], 255).round(6),
    }
    check_sample(sample["img"], sample["img_aug_matrix"], view.image_size)
    forwards = [vars(kind)["forward"] for kind in type(view).__mro__ if "forward" in vars(kind)]
    if not any("metas" in str(inspect.signature(forward)) for forward in forwards):
        # The model passes `metas` last, which its camera-only view transform does not take.
        view.register_forward_pre_hook(_without_metas)

    outputs, on_host, answered = {}, [], []
    if "map" in heads:
        outputs["map_scores"], settings["maps"] = heads["map"], _maps(heads["map"])
        on_host.append(heads["map"])
    if "object" in heads:
        head, names, answered = heads["object"], config.get("object_classes"), ["boxes"]
        if hasattr(head, "num_proposals"):
            outputs[""], settings["boxes"] = _transfusion.decode_in(head, names, _from_v0)
            on_host.append(head)
            answered.append("proposals")
        else:
            boxes = center_boxes(head, names, ["nms_scale", *ROTATED_NMS_FILTERS])
            outputs[""], settings["boxes"] = head, {**boxes, "convention": "v0", "z": "top"}

    def answers(_model: nn.Module, results: Any) -> dict[str, Tensor]:
        boxes, scores, labels = (results[0][f"{key}_3d"] for key in ("boxes", "scores", "labels"))
        return dict.fromkeys(answered, box_rows(_from_v0(boxes.tensor), scores, labels))

    return {
        "model": network,
        "inputs": sample,
        "pool": view.bev_pool,
        "settings": settings,
        "other_inputs": _lidar_inputs(view, network.fuser if "lidar" in network.encoders else None),
        "outputs": outputs,
        "fp32": on_host,
        "answers": answers if answered else None,
    }, sample["points"][0]


def _predict(model: Any, inputs: dict[str, Any], metas: list[dict[str, Any]]) -> Any:
    return model.bbox_head.predict(model.extract_feat(inputs, metas), metas)[0]


def _always(value: Tensor, *_: Any) -> Tensor:
    return value


def _from_mmdet3d(model: nn.Module, config: Any, inputs: Any) -> tuple[dict[str, Any], Tensor]:
    """The arguments of export_model(), and the sample's points."""
    network = inference_copy(model, ("bbox_head", "extract_pts_feat"), "mmdet3d's BEVFusion")
    view, head = network.view_transform, network.bbox_head
    if view is None or not hasattr(head, "num_proposals"):
        raise ExportError("model: it needs a view_transform and a TransFusion head")
    if not isinstance(inputs, Mapping) or not {"inputs", "data_samples"} <= set(inputs):
        raise ExportError("inputs: give a batch from the test loader, with inputs and data_samples")
    batch = network.data_preprocessor(copy.deepcopy(inputs), False)
    sample = {key: batch["inputs"][key][:1] for key in ("imgs", "points")}
    metas = batch["data_samples"][0].metainfo
    check_unaugmented(
        "lidar_aug_matrix", torch.tensor(metas.get("lidar_aug_matrix", np.eye(4)))[None]
    )
    check_sample(sample["imgs"], torch.tensor(np.array(metas["img_aug_matrix"])), view.image_size)
    # The lidar branch runs in the client, and its sparse convolutions cannot be traced.
    with torch.no_grad():
        network.extract_pts_feat = partial(_always, network.extract_pts_feat(sample))

    colours, data_set = (
        setting(config, "model", "data_preprocessor"),
        ("test_dataloader", "dataset"),
    )
    names = setting(config, *data_set).get("metainfo", {}).get("classes")
    proposals, boxes = _transfusion.decode_in(head, names, _from_floor)
    settings = {
        **_geometry(view, _step(config, (*data_set, "pipeline"), "ImageAug3D")),
        "colour_order": "bgr" if colours.get("bgr_to_rgb") else "rgb",  # its loader gives RGB
        "mean": colours["mean"],
        "deviation": colours["std"],
        "boxes": boxes,
    }

    def answers(_model: nn.Module, found: Any) -> dict[str, Tensor]:
        rows = box_rows(_from_floor(found.bboxes_3d.tensor), found.scores_3d, found.labels_3d)
        return {"boxes": rows, "proposals": rows}

    return {
        "model": network,
        "inputs": (sample, [metas]),
        "forward": _predict,
        "pool": view.bev_pool,
        "settings": settings,
        "other_inputs": _lidar_inputs(view, network.fusion_layer),
        "outputs": proposals,
        "fp32": [head],
        "answers": answers,
    }, sample["points"][0]


def export_bevfusion(
    model: nn.Module,
    config: Any,
    inputs: Any,
    folder: str | os.PathLike[str],
    *,
    name: str = "bevfusion",
    fp16: bool = False,
) -> Path:
    """Exports a BEVFusion, from MIT or from mmdet3d, and returns the path of models.yaml.

    `config` is the Config that `model` was built from, and `inputs` a batch from its test loader.
    For a model with a lidar, the sample's points.npy and lidar_grid.npy are written too.
    """
    describe = _from_mmdet3d if hasattr(unwrapped(model), "view_transform") else _from_mit
    arguments, points = describe(model, config, inputs)
    if arguments["fp32"]:  # these heads make their coordinates on the host
        arguments["settings"]["head"] = {"cuda_graphs": False}
    path = export_model(folder=folder, name=name, fp16=fp16, **arguments)
    if any(each.source == "points" for each in arguments["other_inputs"]):
        np.save(path.with_name("points.npy"), points.cpu().numpy())
    return path
