"""KITTI's calibration text, from its raw, object, tracking and odometry sets."""

from pathlib import Path
from typing import Any

import numpy as np

from bevserve._arrays import to_matrix, to_numbers
from bevserve._text import read_text
from bevserve.calibration._files import Size, need_size, reading
from bevserve.calibration.poses import invert, make_pose, split_projection
from bevserve.errors import InputError
from bevserve.rig import Camera, Rig

LIDAR_HEIGHT = 1.73  # metres above the road, on KITTI's car
_RAW_CAMERAS, _RAW_LIDAR = "calib_cam_to_cam.txt", "calib_velo_to_cam.txt"
_OTHER_NAMES = {"R_rect": "R0_rect", "Tr_velo_cam": "Tr_velo_to_cam", "Tr": "Tr_velo_to_cam"}


def _rows(path: Path) -> dict[str, list[str]]:
    rows = (line.replace(":", " ").split() for line in read_text(path).splitlines())
    return {_OTHER_NAMES.get(row[0], row[0]): row[1:] for row in rows if row}


def _from_raw(cameras: dict[str, list[str]], lidar_file: Path) -> dict[str, Any]:
    """The raw set's two files, under the other sets' names."""
    if not lidar_file.exists():
        raise InputError(f"the raw set's {lidar_file.name} must be beside it")
    lidar = _rows(lidar_file)
    values: dict[str, Any] = {f"P{i}": cameras[f"P_rect_0{i}"] for i in range(4)}
    values |= {f"size{i}": to_numbers(cameras[f"S_rect_0{i}"]) for i in range(4)}
    lidar_to_first = make_pose(to_numbers(lidar["R"]), to_numbers(lidar["T"]))
    return values | {"R0_rect": cameras["R_rect_00"], "Tr_velo_to_cam": lidar_to_first}


def read(path: Path, size: Size | None = None, lidar_height: float = LIDAR_HEIGHT) -> Rig:
    """Cameras image_0 to image_3, rectified. The ego frame is the lidar's, lowered to the road."""
    if path.is_dir() or path.name == _RAW_LIDAR:
        path = (path if path.is_dir() else path.parent) / _RAW_CAMERAS
    with reading(path, "a KITTI calibration file with P0 to P3"):
        values: dict[str, Any] = _rows(path)
        if "P_rect_00" in values:
            values = _from_raw(values, path.with_name(_RAW_LIDAR))
        # The odometry set has folded the rectification in.
        rectify = make_pose(to_numbers(values.get("R0_rect", np.eye(3))), np.zeros(3))
        lower = make_pose(np.eye(3), [0, 0, -lidar_height])
        ego_to_first = rectify @ to_matrix(values["Tr_velo_to_cam"], 4) @ lower
        cameras = []
        for index in range(4):
            intrinsics, offset = split_projection(to_numbers(values[f"P{index}"]).reshape(3, 4))
            pose = invert(offset @ ego_to_first)
            own_size = need_size(values.get(f"size{index}", size))
            cameras.append(Camera(f"image_{index}", *own_size, intrinsics, pose))
        return Rig(cameras)
