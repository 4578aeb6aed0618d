"""Kalibr's camchain. `T_a_b` maps frame b to frame a."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bevserve._arrays import Matrix, invert, to_matrix
from bevserve.calibration._files import numbers_at, pick_cameras, read_yaml, reading
from bevserve.calibration.lens_names import confirm, model_spelt, plain, refuse_unsupported
from bevserve.calibration.lenses import make_intrinsics, read_lens
from bevserve.calibration.poses import place_by_anchor
from bevserve.errors import InputError
from bevserve.rig import Camera, Rig

_KIND = "a Kalibr camchain"
# What comes before fu, fv, pu and pv in `intrinsics`, for the models that have more than those.
_LEADING_INTRINSICS = {"unified": ("xi",), "double_sphere": ("xi", "alpha")}


def _camera(name: str, entry: Mapping[str, Any], pose: Matrix, lens: str | None) -> Camera:
    # These models' numbers mean something else, so no choice of --lens could stand in for them.
    for key in ("camera_model", "distortion_model"):
        refuse_unsupported(key, entry[key])
    projection = model_spelt("camera_model", entry["camera_model"]) or "pinhole"
    leading = _LEADING_INTRINSICS.get(projection, ())
    if len(intrinsics := numbers_at(entry, "intrinsics")) != len(leading) + 4:
        raise InputError(
            f"it has {len(intrinsics)} intrinsics, but camera_model {entry['camera_model']} takes "
            + " ".join([*leading, "fu fv pu pv"])
        )
    undistorted = plain(entry["distortion_model"]) == "none"
    coefficients = numbers_at({"distortion_coeffs": []} | dict(entry), "distortion_coeffs")
    if undistorted and coefficients.any() and not lens:
        raise InputError("its distortion_model is none, yet it has coefficients; give --lens")
    if leading:
        confirm(projection, lens)
        if model_spelt("distortion_model", entry["distortion_model"]) not in (None, "plumb_bob"):
            raise InputError(
                f"bevserve has no {entry['camera_model']}-{entry['distortion_model']} lens; "
                "calibrate with omni-radtan, ds-none or pinhole-equi"
            )
    distortion = None
    if lens or projection != "pinhole" or not undistorted:
        fields = {**entry, **dict(zip(leading, intrinsics, strict=False))}
        distortion = read_lens(fields, coefficients, lens)
    width, height = numbers_at(entry, "resolution", 2)
    return Camera(name, width, height, make_intrinsics(*intrinsics[-4:]), pose, distortion)


def _transform(entry: Mapping[str, Any], key: str) -> Matrix:
    return to_matrix(numbers_at(entry, key, 16, 12), 4)


def _poses_in_common_frame(chain: Mapping[str, Any]) -> dict[str, Matrix]:
    """Of each camera, and of the IMU if the chain has one."""
    has_imu = {"T_imu_cam", "T_cam_imu"} & next(iter(chain.values())).keys()
    poses, pose = ({"imu": np.eye(4)} if has_imu else {}), np.eye(4)
    for name, entry in chain.items():
        with reading(name, _KIND):
            if has_imu and "T_imu_cam" in entry:  # as OpenVINS writes it
                pose = _transform(entry, "T_imu_cam")
            elif has_imu and "T_cam_imu" in entry:
                pose = invert(_transform(entry, "T_cam_imu"))
            elif poses:
                pose = pose @ invert(_transform(entry, "T_cn_cnm1"))
        poses[name] = pose
    return poses


def read(
    path: Path,
    anchor: str,
    anchor_to_ego: Matrix,
    lens: str | None = None,
    names: Sequence[str] | None = None,
) -> Rig:
    """A chain does not say where it is on the vehicle, so give the pose of "imu" or of a camera."""
    with reading(path, _KIND):
        content = read_yaml(path)
        keys = [key for key in content if re.fullmatch(r"cam\d+", key)]
        chain = {key: content[key] for key in sorted(keys, key=lambda key: int(key[3:]))}
        picked, cameras = pick_cameras(chain, names), []
        poses = place_by_anchor(_poses_in_common_frame(chain), anchor, anchor_to_ego)
        for name, entry in picked.items():
            with reading(name, _KIND):
                cameras.append(_camera(name, entry, poses[name], lens))
        return Rig(cameras)
