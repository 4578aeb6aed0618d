"""A small rig on a turning drive: its cameras, its poses and its images."""

import numpy as np
from scipy.spatial.transform import Rotation

from bevserve.calibration.poses import make_pose
from bevserve.rig import Camera, Rig
from examples.demo.street import camera_pose
from tests.e2e import wire

VIEW = {
    "input_size": [24, 32],
    "stride": 2,
    "depth": [1, 9, 0.5],
    "grid": {"x_range": [-8, 8, 0.5], "y_range": [-6, 6, 0.5], "z_range": [-3, 3, 6]},
}
RIG = Rig(
    [
        Camera(name, 64, 48, [41, 0, 31, 0, 42, 25], camera_pose((0.71, 0.13, 1.4), yaw, 9, 1))
        for name, yaw in (("CAM_BACK", 173), ("CAM_FRONT", 3), ("CAM_FRONT_LEFT", 71))
    ]
)


def ego_pose(seconds):
    """Round a circle at 3 m/s, at UTM coordinates, on a slight slope."""
    turn = 0.2 * seconds
    at = 512_345 + 15 * np.sin(turn), 4_123_456 - 15 * np.cos(turn), 31
    return make_pose(Rotation.from_euler("yz", [0.02, turn]).as_matrix(), at)


def picture(sample, camera):
    random = np.random.default_rng([sample, *camera.encode()])
    return wire.encode(random.integers(0, 256, (48, 64, 3), np.uint8), "JPEG")
