"""MIT's BEVFusion: its detectors and map models, with or without a lidar."""

from __future__ import annotations

import copy
import inspect
import math
import os
from pathlib import Path
from typing import Any, Mapping

import numpy as np
import torch
from torch import Tensor, nn

from ._boxes import ROTATED_NMS_FILTERS, box_rows, center_boxes, center_maps
from ._entry import setting
from ._errors import ExportError
from ._exporter import Exporter
from ._sample import check_sample, check_unaugmented
from ._stages import depth_and_features, recording, stages_of_dump
from ._tracing import inference_copy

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
    if _is_transfusion(model) and model.heads["object"].test_cfg["nms_type"] is not None:
        raise ExportError("model: a TransFusion head is exported only with nms_type: null")


def _is_transfusion(model: Any) -> bool:
    return "object" in model.heads and hasattr(model.heads["object"], "num_proposals")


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


def _geometry(view: Any, config: Any) -> dict[str, Any]:
    steps = {step["type"]: step for step in setting(config, "data", "test", "pipeline")}
    for kind in ("ImageAug3D", "ImageNormalize"):
        if kind not in steps:
            raise ExportError(f"config: data.test.pipeline has no {kind}")
    return {
        "input_size": view.image_size,
        "resize_scale": np.mean(steps["ImageAug3D"]["resize_lim"]),
        "bottom_margin": np.mean(steps["ImageAug3D"]["bot_pct_lim"]),
        "colour_order": "rgb",
        "mean": np.multiply(steps["ImageNormalize"]["mean"], 255).round(6),
        "deviation": np.multiply(steps["ImageNormalize"]["std"], 255).round(6),
        "stride": view.image_size[0] // view.feature_size[0],
        "depth": view.dbound,
        "grid": {f"{axis}_range": getattr(view, f"{axis}bound") for axis in "xyz"},
        "axes": "xy",
        "channels": view.C,
    }


def _forward(model: Any, sample: Mapping[str, Any]) -> dict[str, Any]:
    """A recording() of the model's own forward pass, which also has its `result`."""
    view = model.encoders["camera"]["vtransform"]
    forwards = [vars(kind)["forward"] for kind in type(view).__mro__ if "forward" in vars(kind)]
    if not any("metas" in str(inspect.signature(forward)) for forward in forwards):
        # The model passes `metas` last, which its camera-only view transform does not take.
        view.register_forward_pre_hook(lambda _, arguments: arguments[:-1])
    watched = {"depth_net": view.depthnet, "downsample": view.downsample, **model.heads}
    if hasattr(view, "dtransform"):
        watched["lidar_depth"] = view.dtransform
    if "lidar" in model.encoders:
        watched["fuser"] = model.fuser
    with recording(**watched) as seen:
        seen["result"] = model(**sample)[0]
    return seen


def _from_v0(boxes: Tensor) -> Tensor:
    """Before 1.0, mmdet3d's boxes have width first, and yaw clockwise from -y."""
    x, y, z, width, length, height, yaw, *velocity = boxes.unbind(-1)
    yaw = torch.remainder(math.pi / 2 - yaw, 2 * math.pi) - math.pi
    return torch.stack([x, y, z, length, width, height, yaw, *velocity], -1)


def _decoded_boxes(result: Mapping[str, Any]) -> Tensor:
    """Its data set gives a box's centre as its floor. So its heads learn the top, and the floor
    that they decode is the centre.
    """
    return box_rows(_from_v0(result["boxes_3d"].tensor), result["scores_3d"], result["labels_3d"])


def _transfusion_outputs(head: Any, maps: Tensor) -> dict[str, Tensor]:
    """Its decoding, with a fixed shape: a proposal that it would drop gets a score of 0."""
    predictions, coder = head(maps, [{}])[0][0], head.bbox_coder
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
    return {
        "dense_heatmap": predictions["dense_heatmap"],
        "proposals": box_rows(_from_v0(boxes), scores * kept, head.query_labels),
    }


def _encoder(exporter: Exporter, camera: Any, images: Tensor, seen: Any) -> Any:
    view, inputs, keys = camera["vtransform"], [images], None
    if "lidar_depth" in seen:
        inputs.append(exporter.cast(seen["lidar_depth_in"]))
        keys = [{"name": "lidar_depth", "from": "points"}]

    def encode(images: Tensor, *lidar_depth: Tensor) -> dict[str, Tensor]:
        maps = camera["neck"](camera["backbone"](images))
        maps = maps if isinstance(maps, Tensor) else maps[0]
        if lidar_depth:
            maps = torch.cat([view.dtransform(*lidar_depth), maps], 1)
        return depth_and_features(view.depthnet(maps), view.D, view.C)

    expected = depth_and_features(seen["depth_net"], view.D, view.C)
    return {**exporter.network("encoder", encode, inputs, expected), "inputs": keys}


def _head(
    exporter: Exporter, model: Any, in_float32: Any, seen: Any, expected: Mapping[str, Any]
) -> dict[str, Any]:
    """`in_float32` has the model's `heads` as they were before the exporter converted them."""
    inputs, keys = [seen["downsample_in"]], None
    if "fuser" in seen:
        lidar_grid = seen["fuser_in"][1]
        exporter.add_array("lidar_grid", lidar_grid)
        inputs.append(exporter.cast(lidar_grid))
        keys = [{"name": "lidar_grid", "shape": lidar_grid.shape[1:]}]

    def run_head(grid: Tensor, *lidar_grid: Tensor) -> dict[str, Tensor]:
        maps = model.encoders["camera"]["vtransform"].downsample(grid)
        if lidar_grid:
            maps = model.fuser([maps, *lidar_grid])
        maps = model.decoder["neck"](model.decoder["backbone"](maps))
        maps, outputs = maps if isinstance(maps, Tensor) else maps[0], {}
        if "map" in model.heads:
            outputs["map_scores"] = in_float32["map"](maps.float())
        if _is_transfusion(model):
            outputs.update(_transfusion_outputs(in_float32["object"], maps.float()))
        elif "object" in model.heads:
            outputs.update(center_maps(model.heads["object"](maps, [{}])))
        return outputs

    # These two make fp32 coordinates on the host, so they suit neither fp16 nor a CUDA graph.
    uses_host = "map" in model.heads or _is_transfusion(model)
    return {
        **exporter.network("head", run_head, inputs, expected),
        "cuda_graphs": False if uses_host else None,
        "inputs": keys,
    }


def _maps(head: Any) -> list[dict[str, Any]]:
    grid = dict(zip(("x_range", "y_range"), head.transform.output_scope))
    mask = {"name": "map", "from": "map_scores", "axes": "cxy", "reduce": "threshold"}
    return [{**mask, "threshold": 0.5, "classes": head.classes, "grid": grid}]


def export_bevfusion(
    model: nn.Module,
    config: Any,
    inputs: Any,
    folder: str | os.PathLike[str],
    *,
    name: str = "bevfusion",
    fp16: bool = False,
) -> Path:
    """Exports a detector or map model of BEVFusion, and returns the path of models.yaml.

    `config` is the Config that `model` was built from, and `inputs` a batch from its test loader.
    For a model with a lidar, the sample's points.npy and lidar_grid.npy are written too.
    """
    network = inference_copy(model, ("encoders", "decoder", "heads"), "BEVFusion")
    _check_model(network)
    camera, sample = network.encoders["camera"], _first_arguments(network, inputs)
    view, images = camera["vtransform"], sample["img"][0]
    entry = {"name": name, "code_base": "bevfusion", **_geometry(view, config)}
    check_sample(images, sample["img_aug_matrix"], entry["input_size"])
    in_float32 = copy.deepcopy(network.heads)
    seen = _forward(network, sample)

    dump = stages_of_dump(
        images, depth_and_features(seen["depth_net"], view.D, view.C), seen["downsample_in"]
    )
    outputs: dict[str, Any] = {}
    answer: dict[str, Any] = {}
    if "map" in network.heads:
        outputs["map_scores"], dump["map"] = seen["map"], (seen["map"][0] > 0.5).byte()
        answer["maps"] = _maps(network.heads["map"])
    if _is_transfusion(network):
        outputs.update(dense_heatmap=seen["object"][0][0]["dense_heatmap"], proposals=None)
        dump["proposals"] = _decoded_boxes(seen["result"])
    elif "object" in network.heads:
        outputs.update(center_maps(seen["object"]))
        dump["boxes"] = _decoded_boxes(seen["result"])
        head, keys = network.heads["object"], ["nms_scale", *ROTATED_NMS_FILTERS]
        boxes = center_boxes(head, config.get("object_classes"), keys)
        answer["boxes"] = {**boxes, "convention": "v0", "z": "top"}

    exporter = Exporter(network, fp16)
    if "lidar_depth" in seen:
        exporter.add_array("points", sample["points"][0])
    entry["encoder"] = _encoder(exporter, camera, images, seen)
    entry["head"] = _head(exporter, network, in_float32, seen, outputs)
    return exporter.write(folder, {**entry, **answer}, {**outputs, **dump})
