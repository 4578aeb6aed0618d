"""BEVDet 2.1: its detectors and occupancy models, also temporal and stereo."""

from __future__ import annotations

import os
import warnings
from pathlib import Path
from typing import Any, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from ._boxes import center_boxes, center_maps
from ._entry import class_names_for, form_of_pooling, history_keys, setting
from ._errors import ExportError
from ._exporter import Exporter
from ._sample import check_sample, check_unaugmented, first_sample
from ._stages import depth_and_features, recording, stages_of_dump
from ._tracing import inference_copy

# The classes of Occ3D-nuScenes, which no model or configuration of FlashOcc or BEVDet names.
_OCC3D_CLASSES = (
    "others", "barrier", "bicycle", "bus", "car", "construction_vehicle", "motorcycle",
    "pedestrian", "traffic_cone", "trailer", "truck", "driveable_surface", "other_flat",
    "sidewalk", "terrain", "manmade", "vegetation", "free",
)  # fmt: skip

_PARTS = ("img_view_transformer", "img_bev_encoder_backbone", "extract_img_feat")
_INPUTS = ("imgs", "sensor2egos", "ego2globals", "intrins", "post_rots", "post_trans", "bda")


def _scene_start(model: Any, batch: Any) -> list[Tensor]:
    """The sample as it would be at a scene's start, where it stands in for its earlier frames.

    That is what the server computes for the single frame that `bevtools compare` sends.
    """
    if isinstance(batch, Mapping):
        batch = batch.get("img_inputs")
    if isinstance(batch, (list, tuple)) and len(batch) == 1:  # the list of test-time augmentations
        batch = batch[0]
    images, *by_frame, bda = first_sample(model, batch, _INPUTS)
    check_unaugmented("bda", bda)
    frames = getattr(model, "num_frame", 1)
    cameras, left_over = divmod(images.shape[1], frames)
    if left_over:
        raise ExportError(
            f"inputs: {images.shape[1]} images do not divide into the model's {frames} frames"
        )
    # Images are ordered by camera and then by frame, and everything else the other way round.
    key_images = images[:, ::frames].repeat_interleave(frames, dim=1)
    return [key_images, *(torch.cat([item[:, :cameras]] * frames, 1) for item in by_frame), bda]


def _geometry(view: Any, data_config: Any) -> dict[str, Any]:
    input_size = setting(data_config, "input_size")
    extra_scale = data_config.get("resize_test", 0)
    scale = None
    if extra_scale:
        scale = input_size[1] / setting(data_config, "src_size")[1] + extra_scale
    return {
        "input_size": input_size,
        "fit": "width",
        "resize_scale": scale,
        "bottom_margin": np.mean(setting(data_config, "crop_h")),
        "colour_order": "bgr",  # its loader swaps the planes of an image that is already RGB
        "stride": view.downsample,
        "depth": view.grid_config["depth"],
        "depth_spacing": "log" if view.sid else "linear",
        "grid": {f"{axis}_range": view.grid_config[axis] for axis in "xyz"},
        "axes": "yx",
        "channels": view.out_channels,
        **form_of_pooling(view),
    }


def _earlier_frames(model: Any) -> int:
    """How many are joined. A stereo model loads one more, only to match features with."""
    return int(getattr(model, "temporal_frame", getattr(model, "num_frame", 1))) - 1


def _is_stereo(model: Any) -> bool:
    return hasattr(model, "extra_ref_frames")


def _history(model: Any, config: Any, key_frame_seconds: float) -> dict[str, Any] | None:
    if getattr(model, "num_frame", 1) == 1 or not model.with_prev:
        return None
    first, _, step = ids = setting(config, "multi_adj_frame_id_cfg")
    if first != step or len(range(*ids)) != _earlier_frames(model):
        raise ExportError(
            f"config: multi_adj_frame_id_cfg is {tuple(ids)}; it must give the model's "
            f"{_earlier_frames(model)} earlier frames, evenly spaced from the current one"
        )
    return {
        **history_keys(_earlier_frames(model), step, key_frame_seconds),
        "align": "warp" if model.align_after_view_transfromation else "pool",
        "order": "oldest_first" if _is_stereo(model) else "newest_first",
    }


def _stereo_geometry(calibration: Tensor) -> dict[str, Tensor]:
    """BEVDet's matrices, as a batch of one, from the 27 numbers of each camera."""
    zero, one = torch.zeros_like(calibration[:, 0]), torch.ones_like(calibration[:, 0])
    fx, fy, cx, cy, a00, a01, shift_x, a10, a11, shift_y = calibration[:, :10].unbind(1)
    # The server warms up and pads with rows of zeros, and BEVDet inverts these matrices.
    blank = (fx == 0).float()
    intrinsics = [fx + blank, zero, cx, zero, fy + blank, cy, zero, zero, one]
    post_rots = [a00 + blank, a01, zero, a10, a11 + blank, zero, zero, zero, one]
    return {
        "intrins": torch.stack(intrinsics, 1).view(1, -1, 3, 3),
        "post_rots": torch.stack(post_rots, 1).view(1, -1, 3, 3),
        "post_trans": torch.stack([shift_x, shift_y, zero], 1)[None],
    }


def _encoder(exporter: Exporter, model: Any, images: Tensor, seen: Any) -> dict[str, Any]:
    view = model.img_view_transformer
    inputs, keys = [images], []
    if len(seen["depth_net_arguments"]) > 1:
        inputs.append(seen["depth_net_arguments"][1][0])
        keys.append({"name": "calibration", "from": "calibration", "dtype": "fp32"})
    if _is_stereo(model):
        return _stereo_encoder(exporter, model, inputs, keys, seen)

    def encode(images: Tensor, *calibration: Tensor) -> dict[str, Tensor]:
        maps, _ = model.image_encoder(images[None])
        maps = view.depth_net(maps[0], *calibration)
        return depth_and_features(maps, view.D, view.out_channels)

    expected = depth_and_features(seen["depth_net"], view.D, view.out_channels)
    return {**exporter.network("encoder", encode, inputs, expected), "inputs": keys or None}


def _stereo_encoder(
    exporter: Exporter, model: Any, inputs: list[Tensor], keys: list[dict[str, Any]], seen: Any
) -> dict[str, Any]:
    """`inputs` are the images and the calibration, and `keys` describes the latter."""
    view, metas = model.img_view_transformer, seen["depth_net_arguments"][2]
    expected = depth_and_features(seen["depth_net"], view.D, view.out_channels)
    if model.with_prev:
        expected["stereo"] = features = metas["cv_feat_list"][1]
        has_earlier = torch.ones_like(inputs[1][:, :1])
        inputs = [*inputs, exporter.cast(features), metas["k2s_sensor"][0], has_earlier]
        keys = [
            *keys,
            {"name": "then", "from": "earlier", "output": "stereo", "shape": features.shape[1:]},
            {"name": "motion", "from": "camera_motion", "dtype": "fp32"},
            {"name": "has_earlier", "from": "has_earlier", "dtype": "fp32"},
        ]
    # The cost volume stays in fp32, since fp16 cannot place a sample within a pixel.
    view.depth_net.cost_volumn_net.register_forward_pre_hook(
        lambda _, arguments: exporter.cast(arguments[0])
    )

    def encode(images: Tensor, calibration: Tensor, *earlier: Tensor) -> dict[str, Tensor]:
        maps, now = model.image_encoder(images[None], stereo=True)
        matching = {**metas, **_stereo_geometry(calibration), "cv_feat_list": [None, now]}
        if earlier:
            then, motion, has_earlier = earlier
            # At a scene's start, BEVDet's data set has a frame matched with itself.
            then = torch.where(has_earlier[:, :, None, None] > 0, then, now)
            matching.update(cv_feat_list=[then.float(), now.float()], k2s_sensor=motion[None])
        maps = view.depth_net(maps[0], calibration, matching)
        return {**depth_and_features(maps, view.D, view.out_channels), "stereo": now}

    return {
        **exporter.network("encoder", encode, inputs, expected, batch=len(inputs[0])),
        "cuda_graphs": False,  # BEVDet's cost volume waits on the host
        "inputs": keys,
    }


def _outputs(model: Any, encoded: Tensor) -> dict[str, Tensor]:
    """What the model's last layers make of its BEV encoder's result."""
    if getattr(model, "pts_bbox_head", None) is not None:
        return center_maps(model.pts_bbox_head([encoded]))
    if hasattr(model, "occ_head"):
        # FlashOcc's temporal models have the attribute too, but their tests ignore it.
        if model.upsample and not hasattr(model, "num_frame"):
            encoded = nn.functional.interpolate(
                encoded, scale_factor=2, mode="bilinear", align_corners=True
            )
        return {"logits": model.occ_head(encoded)}
    if hasattr(model, "final_conv"):
        voxels = model.final_conv(encoded).permute(0, 4, 3, 2, 1)
        return {"logits": model.predicter(voxels) if model.use_predicter else voxels}
    raise ExportError("model: it has none of pts_bbox_head, occ_head and final_conv")


def _grid_networks(
    exporter: Exporter, model: Any, seen: Any, outputs: Mapping[str, Tensor], has_history: bool
) -> dict[str, Any]:
    """The entry's `grid_network`, if it needs one, and its `head`."""
    grid, entry = seen["view"][0], {}

    def prepare(grid: Tensor) -> Tensor:
        return model.pre_process_net(grid)[0] if "pre_process" in seen else grid

    def run_head(joined: Tensor) -> dict[str, Tensor]:
        if not has_history:  # a temporal model under with_prev=False always joins zeros
            current = prepare(joined)
            earlier = [torch.zeros_like(current)] * _earlier_frames(model)
            parts = [*earlier, current] if _is_stereo(model) else [current, *earlier]
            joined = torch.cat(parts, 1) if earlier else current
        return _outputs(model, model.bev_encoder(joined))

    if has_history and "pre_process" in seen:
        entry["grid_network"] = exporter.network(
            "grid_network", lambda x: {"grid": prepare(x)}, [grid], {"grid": seen["pre_process"][0]}
        )
    joined = seen["bev_backbone_in"] if has_history else grid
    entry["head"] = exporter.network("head", run_head, [joined], outputs)
    return entry


def export_bevdet(
    model: nn.Module,
    config: Any,
    inputs: Any,
    folder: str | os.PathLike[str],
    *,
    name: str = "bevdet",
    fp16: bool = False,
    key_frame_seconds: float = 0.5,
    classes: Sequence[str] | None = None,
) -> Path:
    """Exports a detector or occupancy model of BEVDet 2.1, and returns the path of models.yaml.

    `config` is the mmcv Config that `model` was built from, and `inputs` a batch from its test
    loader, or that batch's `img_inputs`. `key_frame_seconds` is the time between the samples that a
    temporal model was trained on. `classes` names an occupancy model's, if they are not Occ3D's.
    """
    network = inference_copy(model, _PARTS, "BEVDet or FlashOcc")
    view, sample = network.img_view_transformer, _scene_start(network, inputs)
    view.accelerate = False  # or else it would pool with the first calibration that it ever saw
    code_base = "flashocc" if hasattr(network, "occ_head") else "bevdet"
    entry = {
        "name": name,
        "code_base": code_base,
        **_geometry(view, setting(config, "data_config")),
    }
    check_sample(sample[0], sample[4], entry["input_size"])
    history = _history(network, config, key_frame_seconds)

    watched = {"view": view, "depth_net": view.depth_net}
    watched["bev_backbone"] = network.img_bev_encoder_backbone
    if getattr(network, "pre_process", False):
        watched["pre_process"] = network.pre_process_net
    with recording(**watched) as seen:
        outputs = _outputs(network, network.extract_img_feat(sample, None)[0][0])
    images = sample[0][0, :: getattr(network, "num_frame", 1)]
    encoded = depth_and_features(seen["depth_net"], view.D, view.out_channels)
    dump = {**stages_of_dump(images, encoded, seen["view"][0]), **outputs}

    if "logits" in outputs:
        names = class_names_for(classes, outputs["logits"].shape[-1], _OCC3D_CLASSES)
        voxels = {"name": "occupancy", "from": "logits", "axes": "xyzc", "reduce": "argmax"}
        answer: dict[str, Any] = {"maps": [{**voxels, "classes": names}]}
        dump["occupancy"] = outputs["logits"][0].argmax(-1).byte()
    else:
        head, class_names = network.pts_bbox_head, config.get("class_names")
        answer = {"boxes": center_boxes(head, class_names, ["nms_rescale_factor"])}
    if getattr(network, "aux_centerness_head", None) is not None:
        warnings.warn("the panoptic step is left out: only classes are exported", stacklevel=2)

    exporter = Exporter(network, fp16)
    entry.update(encoder=_encoder(exporter, network, images, seen), history=history)
    entry.update(_grid_networks(exporter, network, seen, outputs, history is not None))
    return exporter.write(folder, {**entry, **answer}, dump)
