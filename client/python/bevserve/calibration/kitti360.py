"""KITTI-360's calibration folder: a perspective stereo pair, and a fisheye on each side."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bevserve._arrays import Matrix, to_matrix
from bevserve.calibration import opencv
from bevserve.calibration._files import find_folder, numbers_at, pick_cameras, reading
from bevserve.calibration.kitti import read_rows
from bevserve.calibration.lenses import read_lens, read_optional_lens
from bevserve.calibration.poses import make_pose
from bevserve.rig import Camera, Rig

IMU_HEIGHT = 0.9  # metres above the road, on KITTI-360's car
_IMU_TO_BODY = np.diag([1, -1, -1])  # the IMU has x forward, y right and z down
_POSES = "calib_cam_to_pose.txt"
_PERSPECTIVE = "image_00", "image_01"
_KIND = "part of KITTI-360's calibration"


def _perspective(name: str, path: Path, pose: Matrix, raw: bool, lens: str | None) -> Camera:
    number = name.removeprefix("image_")
    with reading(path, _KIND):
        rows = read_rows(path)
        width, height = numbers_at(rows, f"S_{number}" if raw else f"S_rect_{number}", 2)
        if raw:
            distortion = read_lens({}, numbers_at(rows, f"D_{number}"), lens)
            matrix = numbers_at(rows, f"K_{number}", 9)[:6]  # the file has 0 for the last row's 1
            return Camera(name, width, height, matrix, pose, distortion)
        # P's fourth column is the baseline, which the camera's own pose has already.
        matrix = numbers_at(rows, f"P_rect_{number}", 12).reshape(3, 4)[:, :3]
        rectify = numbers_at(rows, f"R_rect_{number}", 9).reshape(3, 3)
        pose = pose @ make_pose(rectify.T, np.zeros(3))
        return Camera(name, width, height, matrix, pose, read_optional_lens({}, lens))


def read(
    folder: Path,
    images: str | None = None,
    lens: str | None = None,
    names: Sequence[str] | None = None,
    imu_height: float = IMU_HEIGHT,
) -> Rig:
    """The ego frame is the IMU's, turned to z up and lowered to the road.

    The stereo pair's images are rectified, unless `images` is "raw". The fisheyes' never are.
    """
    folder = find_folder(folder, _POSES)
    imu_to_ego = make_pose(_IMU_TO_BODY, [0, 0, imu_height])
    with reading(folder / _POSES, _KIND):
        rows = read_rows(folder / _POSES)
        poses = {
            name: imu_to_ego @ to_matrix(numbers_at(rows, name, 12), 4)
            for name in pick_cameras(rows, names)
        }
    return Rig(
        [
            _perspective(name, folder / "perspective.txt", pose, images == "raw", lens)
            if name in _PERSPECTIVE
            else opencv.read(name, folder / f"{name}.yaml", pose, lens)
            for name, pose in poses.items()
        ]
    )
