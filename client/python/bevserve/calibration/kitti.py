"""KITTI's calibration text, from its raw, object, tracking and odometry sets."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bevserve._arrays import invert, to_matrix
from bevserve._text import read_text
from bevserve.calibration._files import Size, need_size, numbers_at, pick_cameras, reading
from bevserve.calibration.lenses import read_optional_lens
from bevserve.calibration.poses import make_pose, split_projection
from bevserve.errors import InputError, within
from bevserve.rig import Camera, Rig

LIDAR_HEIGHT = 1.73  # metres above the road, on KITTI's car
_KIND = "a KITTI calibration file with P0 to P3"
_RAW_CAMERAS, _RAW_LIDAR = "calib_cam_to_cam.txt", "calib_velo_to_cam.txt"
_OTHER_NAMES = {"R_rect": "R0_rect", "Tr_velo_cam": "Tr_velo_to_cam", "Tr": "Tr_velo_to_cam"}


def read_rows(path: Path) -> dict[str, list[str]]:
    """The words of each line, by its first. A # starts a comment."""
    lines = (line.partition("#")[0] for line in read_text(path).splitlines())
    rows = (line.replace(":", " ").split() for line in lines)
    return {_OTHER_NAMES.get(row[0], row[0]): row[1:] for row in rows if row}


def _from_raw(cameras: dict[str, list[str]], lidar_file: Path) -> dict[str, Any]:
    """The raw set's two files, under the other sets' names."""
    if not lidar_file.exists():
        raise InputError(f"the raw set's {lidar_file.name} must be beside it")
    with reading(lidar_file, "KITTI's lidar calibration"):
        lidar = read_rows(lidar_file)
        lidar_to_first = make_pose(numbers_at(lidar, "R", 9), numbers_at(lidar, "T", 3))
    values: dict[str, Any] = {f"P{i}": numbers_at(cameras, f"P_rect_0{i}", 12) for i in range(4)}
    values |= {f"size{i}": numbers_at(cameras, f"S_rect_0{i}", 2) for i in range(4)}
    rectify = numbers_at(cameras, "R_rect_00", 9)
    return values | {"R0_rect": rectify, "Tr_velo_to_cam": lidar_to_first}


def read(
    path: Path,
    size: Size | None = None,
    lidar_height: float = LIDAR_HEIGHT,
    lens: str | None = None,
    names: Sequence[str] | None = None,
) -> Rig:
    """Of image_0 to image_3, rectified. The ego frame is the lidar's, lowered to the road."""
    if path.name == "perspective.txt" or (path / "perspective.txt").exists():
        raise InputError("this is KITTI-360's calibration; give its folder to `import kitti360`")
    if path.is_dir() or path.name == _RAW_LIDAR:
        path = (path if path.is_dir() else path.parent) / _RAW_CAMERAS
    with reading(path, _KIND):
        values: dict[str, Any] = read_rows(path)
        if any(key.startswith("P_rect_") for key in values):
            values = _from_raw(values, path.with_name(_RAW_LIDAR))
        # The odometry set has folded the rectification in.
        rectify = make_pose(numbers_at({"R0_rect": np.eye(3)} | values, "R0_rect", 9), np.zeros(3))
        lower = make_pose(np.eye(3), [0, 0, -lidar_height])
        ego_to_first = rectify @ to_matrix(numbers_at(values, "Tr_velo_to_cam", 12, 16), 4) @ lower
        cameras = []
        for name, index in pick_cameras({f"image_{i}": i for i in range(4)}, names).items():
            projection = numbers_at(values, f"P{index}", 12).reshape(3, 4)
            with within(f"P{index}"):
                intrinsics, offset = split_projection(projection)
            pose = invert(offset @ ego_to_first)
            own_size = need_size(values.get(f"size{index}", size))
            distortion = read_optional_lens(values, lens)
            cameras.append(Camera(name, *own_size, intrinsics, pose, distortion))
        return Rig(cameras)
