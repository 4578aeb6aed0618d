"""BEVDet 2.1: its detectors and occupancy models, also temporal and stereo."""

from __future__ import annotations

import inspect
import os
import warnings
from pathlib import Path
from typing import Any, Mapping, Sequence

import torch
from torch import Tensor, nn

from ._copies import inference_copy
from ._entry import (
    bevdet_geometry,
    bevdet_step,
    center_boxes,
    class_names_for,
    form_of_pooling,
    history_keys,
    setting,
)
from ._errors import ExportError
from ._inputs import Input
from ._model import export_model
from ._sample import check_sample, check_unaugmented, first_sample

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


def _earlier_frames(model: Any) -> int:
    """How many are joined. A stereo model loads one more, only to match features with."""
    return int(getattr(model, "temporal_frame", getattr(model, "num_frame", 1))) - 1


def _is_stereo(model: Any) -> bool:
    return hasattr(model, "extra_ref_frames")


def _history(model: Any, config: Any, key_frame_seconds: float) -> dict[str, Any] | None:
    if getattr(model, "num_frame", 1) == 1 or not model.with_prev:
        return None
    frames = _earlier_frames(model)
    return {
        **history_keys(frames, bevdet_step(config, frames), key_frame_seconds),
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


class _Matching(nn.Module):
    """A stereo model's depth network. When it is traced, it takes only what the server has."""

    def __init__(self, depth_net: nn.Module) -> None:
        super().__init__()
        self.depth_net = depth_net
        self.now, self.then, self.motion = nn.Identity(), nn.Identity(), nn.Identity()

    def forward(self, maps: Tensor, calibration: Tensor, metas: Mapping[str, Any]) -> Any:
        then, now = metas["cv_feat_list"]
        if then is not None:
            # At a scene's start, BEVDet's data set has a frame matched with itself.
            served = {"cv_feat_list": [self.then(self.now(now)), now]}
            served["k2s_sensor"] = self.motion(metas["k2s_sensor"])
            if torch._C._get_tracing_state():
                metas = {**metas, **served, **_stereo_geometry(calibration[0])}
        return self.depth_net(maps, calibration, metas)


def _encoder_options(model: Any, settings: dict[str, Any], cameras: int) -> dict[str, Any]:
    """Arguments for export_model(). For a stereo model, this changes `model` and `settings`."""
    view, inputs, fp32 = model.img_view_transformer, [], []
    if _is_stereo(model) and model.with_prev:
        fp32.append(view.depth_net.calculate_cost_volumn)
        view.depth_net = matching = _Matching(view.depth_net)
        inputs.append(Input("then", matching.then, "earlier", output=matching.now))
        inputs.append(Input("motion", matching.motion, "camera_motion"))
        # BEVDet's cost volume waits on the host.
        settings["encoder"] = {"batch": cameras, "cuda_graphs": False}
    if len(inspect.signature(view.depth_net.forward).parameters) > 1:
        inputs.insert(0, Input("calibration", (view.depth_net, 1), "calibration"))
    return {"images": model.image_encoder, "other_inputs": inputs, "fp32": fp32}


def _answer(model: Any, config: Any, classes: Sequence[str] | None) -> dict[str, Any]:
    """The entry's `boxes` or `maps`."""
    if getattr(model, "pts_bbox_head", None) is not None:
        names = config.get("class_names")
        return {"boxes": center_boxes(model.pts_bbox_head, names, ["nms_rescale_factor"])}
    if not hasattr(model, "occ_head") and not hasattr(model, "final_conv"):
        raise ExportError("model: it has none of pts_bbox_head, occ_head and final_conv")
    count = getattr(model, "occ_head", model).num_classes
    voxels = {"name": "occupancy", "from": "logits", "axes": "xyzc", "reduce": "argmax"}
    return {"maps": [{**voxels, "classes": class_names_for(classes, count, _OCC3D_CLASSES)}]}


def _forward(model: Any, *sample: Tensor) -> Any:
    """Its test, without the decoding."""
    encoded = model.extract_img_feat(list(sample), None)[0][0]
    if getattr(model, "pts_bbox_head", None) is not None:
        return model.pts_bbox_head([encoded])
    if hasattr(model, "occ_head"):
        # FlashOcc's temporal models have the attribute too, but their tests ignore it.
        if model.upsample and not hasattr(model, "num_frame"):
            encoded = nn.functional.interpolate(
                encoded, scale_factor=2, mode="bilinear", align_corners=True
            )
        return {"logits": model.occ_head(encoded)}
    voxels = model.final_conv(encoded).permute(0, 4, 3, 2, 1)
    return {"logits": model.predicter(voxels) if model.use_predicter else voxels}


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
    history = _history(network, config, key_frame_seconds)
    settings = {
        "code_base": "flashocc" if hasattr(network, "occ_head") else "bevdet",
        **bevdet_geometry(setting(config, "data_config"), view.grid_config, view.sid),
        **form_of_pooling(view),
        "colour_order": "bgr",  # its loader swaps the planes of an image that is already RGB
        "history": history,
        **_answer(network, config, classes),
    }
    check_sample(sample[0], sample[4], settings["input_size"])
    if getattr(network, "aux_centerness_head", None) is not None:
        warnings.warn("the panoptic step is left out: only classes are exported", stacklevel=2)
    options = _encoder_options(
        network, settings, sample[0].shape[1] // getattr(network, "num_frame", 1)
    )
    if history:
        options["joined_grid"] = network.bev_encoder
        options["grid_network"] = network.pre_process_net if network.pre_process else None
    else:  # a temporal model under with_prev=False joins zeros, which need no warp
        network.align_after_view_transfromation = False
    return export_model(
        network,
        sample,
        folder,
        pool=view.view_transform,
        settings=settings,
        name=name,
        fp16=fp16,
        forward=_forward,
        **options,
    )
