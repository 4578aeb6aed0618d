"""Puts BevPool in place of the pooling in BEVDet's and LSS's own modules."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from bevserve_torch.pool import BevPool, Calibration


def _image_to_input(post_rots: Tensor, post_trans: Tensor) -> Tensor:
    """Both code bases keep an image's augmentation in 3D, where only x and y count."""
    return torch.cat([post_rots[..., :2, :2], post_trans[..., :2, None]], -1)


def _bevdet_view_transform(
    module: Any, inputs: Sequence[Tensor], depth: Tensor, features: Tensor
) -> tuple[Tensor, Tensor]:
    sensor2ego, _ego2global, intrinsics, post_rots, post_trans, bda = inputs[1:7]
    calibration = Calibration(intrinsics, sensor2ego, _image_to_input(post_rots, post_trans), bda)
    cameras = intrinsics.shape[:2]
    grid = module.bev_pool(
        depth.unflatten(0, cameras), features.unflatten(0, cameras), calibration, fp32=True
    )
    if not getattr(module, "collapse_z", True):
        grid = grid.unflatten(1, (-1, features.shape[1])).transpose(1, 2).contiguous()
    return grid, depth


def _lss_get_voxels(
    module: Any,
    x: Tensor,
    rots: Tensor,
    trans: Tensor,
    intrins: Tensor,
    post_rots: Tensor,
    post_trans: Tensor,
) -> Tensor:
    encoder = module.camencode
    encoded = encoder.depthnet(encoder.get_eff_depth(x.flatten(0, 1))).unflatten(0, x.shape[:2])
    logits, features = encoded.split([encoder.D, encoder.C], 2)
    camera_to_ego = torch.cat([rots, trans[..., None]], -1)
    calibration = Calibration(intrins, camera_to_ego, _image_to_input(post_rots, post_trans))
    grid: Tensor = module.bev_pool(logits, features, calibration, logits=True, fp32=True)
    return grid


def _bevdet_settings(module: Any) -> dict[str, Any]:
    last_x, last_y, _ = module.frustum[0, -1, -1].tolist()
    return {
        "input_size": [round(last_y) + 1, round(last_x) + 1],
        "stride": module.downsample,
        "depth": module.grid_config["depth"],
        "depth_spacing": "log" if getattr(module, "sid", False) else "linear",
        "grid": {f"{axis}_range": module.grid_config[axis] for axis in "xyz"},
    }


def _lss_settings(module: Any) -> dict[str, Any]:
    return {
        "input_size": module.data_aug_conf["final_dim"],
        "stride": module.downsample,
        "depth": module.grid_conf["dbound"],
        "grid": {f"{axis}_range": module.grid_conf[f"{axis}bound"] for axis in "xyz"},
        "axes": "xy",
    }


def swap_in(model: nn.Module, **settings: Any) -> BevPool:
    """Makes a BEVDet or LSS model, or BEVDet's view transformer alone, pool with BevPool.

    `settings`, such as `splat`, go to the BevPool, which is returned. The state dict is unchanged.
    """
    for module in model.modules():
        # A partial, unlike a closure, follows its module through deepcopy, as for an EMA.
        if hasattr(module, "voxel_pooling_v2") and hasattr(module, "grid_config"):
            pool = BevPool(**_bevdet_settings(module) | settings)
            vars(module)["view_transform"] = partial(_bevdet_view_transform, module)
        elif hasattr(module, "get_voxels") and hasattr(module, "camencode"):
            pool = BevPool(**_lss_settings(module) | settings)
            vars(module)["get_voxels"] = partial(_lss_get_voxels, module)
        else:
            continue
        module.bev_pool = pool
        return pool
    raise ValueError(
        f"{type(model).__name__} has neither BEVDet's LSSViewTransformer nor LSS's LiftSplatShoot; "
        "call BevPool from its forward()"
    )
