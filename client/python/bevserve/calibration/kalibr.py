"""Kalibr's camchain. `T_a_b` maps frame b to frame a."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bevserve._arrays import Matrix, to_matrix, to_numbers
from bevserve.calibration._files import read_yaml, reading
from bevserve.calibration.lenses import read_lens
from bevserve.calibration.poses import invert
from bevserve.errors import InputError, unknown, within
from bevserve.rig import Camera, Rig


def _camera(name: str, entry: Mapping[str, Any], pose: Matrix, lens: str | None) -> Camera:
    kind = entry["camera_model"], entry["distortion_model"]
    # `fov` has one coefficient, so no choice of --lens could stand in for it.
    if kind[0] != "pinhole" or kind[1] == "fov":
        raise InputError(f"its model is {kind}; calibrate with pinhole-radtan or pinhole-equi")
    fx, fy, cx, cy = to_numbers(entry["intrinsics"])
    width, height = entry["resolution"]
    distortion = None
    if lens or kind[1] != "none":
        distortion = read_lens(entry, to_numbers(entry["distortion_coeffs"]), lens)
    return Camera(name, width, height, [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], pose, distortion)


def _to_imu(entry: Mapping[str, Any]) -> Matrix | None:
    """OpenVINS writes the inverse of what Kalibr does."""
    if "T_imu_cam" in entry:
        return to_matrix(entry["T_imu_cam"], 4)
    return invert(entry["T_cam_imu"]) if "T_cam_imu" in entry else None


def read(path: Path, anchor: str, anchor_to_ego: Matrix, lens: str | None = None) -> Rig:
    """A chain does not say where it is on the vehicle, so give the pose of "imu" or of a camera."""
    with reading(path, "a Kalibr camchain"):
        chain = read_yaml(path)
        names = sorted(chain, key=lambda name: int(name.removeprefix("cam")))
        to_imu = {name: found for name in names if (found := _to_imu(chain[name])) is not None}
        if len(to_imu) == len(names):
            to_root = {"imu": np.eye(4)} | to_imu
        else:
            to_root, pose = {}, np.eye(4)
            for name in names:
                pose = to_root[name] = pose @ invert(chain[name]["T_cn_cnm1"]) if to_root else pose
        if anchor not in to_root:
            raise unknown("--pose", anchor, to_root)
        root_to_ego, cameras = anchor_to_ego @ invert(to_root[anchor]), []
        for name in names:
            with within(name):
                cameras.append(_camera(name, chain[name], root_to_ego @ to_root[name], lens))
        return Rig(cameras)
