"""KITTI's calibration text, from its object, tracking and odometry sets."""

from pathlib import Path

import numpy as np

from bevserve._arrays import to_matrix, to_numbers
from bevserve._text import read_text
from bevserve.calibration._files import Size, need_size, reading
from bevserve.calibration.poses import invert, make_pose
from bevserve.rig import Camera, Rig

LIDAR_HEIGHT = 1.73  # metres above the road, on KITTI's car
_OTHER_NAMES = {"R_rect": "R0_rect", "Tr_velo_cam": "Tr_velo_to_cam", "Tr": "Tr_velo_to_cam"}


def read(path: Path, size: Size | None = None, lidar_height: float = LIDAR_HEIGHT) -> Rig:
    """Cameras image_0 to image_3, rectified. The ego frame is the lidar's, lowered to the road."""
    with reading(path, "a KITTI calibration file with P0 to P3"):
        rows = (line.replace(":", " ").split() for line in read_text(path).splitlines())
        values = {_OTHER_NAMES.get(row[0], row[0]): row[1:] for row in rows if row}
        # The odometry set has folded the rectification in.
        rectify = make_pose(to_numbers(values.get("R0_rect", np.eye(3))), np.zeros(3))
        lower = make_pose(np.eye(3), [0, 0, -lidar_height])
        ego_to_first = rectify @ to_matrix(values["Tr_velo_to_cam"], 4) @ lower
        cameras = []
        for index in range(4):
            projection = to_numbers(values[f"P{index}"]).reshape(3, 4)
            intrinsics = projection[:, :3]
            # The fourth column is the offset from the first camera, in pixels.
            offset = make_pose(np.eye(3), np.linalg.solve(intrinsics, projection[:, 3]))
            pose = invert(offset @ ego_to_first)
            cameras.append(Camera(f"image_{index}", *need_size(size), intrinsics, pose))
        return Rig(cameras)
