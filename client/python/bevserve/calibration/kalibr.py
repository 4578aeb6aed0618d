"""Kalibr's camchain. `T_a_b` maps frame b to frame a, so each points away from our direction."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bevserve._arrays import Matrix, to_numbers
from bevserve.calibration._files import read_yaml, reading
from bevserve.calibration.poses import invert
from bevserve.errors import InputError, unknown, within
from bevserve.rig import Camera, Distortion, Rig

_LENSES = {"radtan": "plumb_bob", "equidistant": "equidistant", "equi": "equidistant", "none": None}


def _camera(name: str, entry: Mapping[str, Any], pose: Matrix) -> Camera:
    kind = entry["camera_model"], entry["distortion_model"]
    if kind[0] != "pinhole" or kind[1] not in _LENSES:
        raise InputError(f"its model is {kind}; calibrate with pinhole-radtan or pinhole-equi")
    model = _LENSES[kind[1]]
    fx, fy, cx, cy = to_numbers(entry["intrinsics"])
    width, height = entry["resolution"]
    lens = Distortion(model, entry["distortion_coeffs"]) if model else None
    return Camera(name, width, height, [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], pose, lens)


def read(path: Path, anchor: str, anchor_to_ego: Matrix) -> Rig:
    """A chain does not say where it is on the vehicle, so give the pose of "imu" or of a camera."""
    with reading(path, "a Kalibr camchain"):
        chain = read_yaml(path)
        names = sorted(chain, key=lambda name: int(name.removeprefix("cam")))
        if all("T_cam_imu" in chain[name] for name in names):
            to_root = {"imu": np.eye(4)} | {
                name: invert(chain[name]["T_cam_imu"]) for name in names
            }
        else:
            to_root, pose = {}, np.eye(4)
            for name in names:
                pose = to_root[name] = pose @ invert(chain[name]["T_cn_cnm1"]) if to_root else pose
        if anchor not in to_root:
            raise unknown("--pose", anchor, to_root)
        root_to_ego, cameras = anchor_to_ego @ invert(to_root[anchor]), []
        for name in names:
            with within(name):
                cameras.append(_camera(name, chain[name], root_to_ego @ to_root[name]))
        return Rig(cameras)
