"""The vehicle's sensors. They have nuScenes' names, and fire one after another as its do."""

import numpy as np

from bevserve import Camera, Rig
from examples.demo.street import camera_pose

WIDTH, HEIGHT = 800, 360
INTRINSICS = np.array([[560.0, 0, 401.3], [0, 560.0, 178.6], [0, 0, 1]])

# The ego frame and the labels are taken at this sensor's time. It is never rendered.
REFERENCE = "LIDAR_TOP"
REFERENCE_TO_EGO = np.array([[0, 1, 0, 0.94], [-1, 0, 0, 0], [0, 0, 1, 1.84], [0, 0, 0, 1]])

# Position in metres; yaw, pitch and roll in degrees; and the exposure's time in seconds after the
# reference's. Each camera fires as the lidar's beam passes it.
_MOUNTS = {
    "CAM_FRONT_LEFT": ((1.13, 0.61, 2.11), (58.7, 4.03, 0.06), -0.043),
    "CAM_FRONT": ((1.42, 0.03, 2.12), (0.8, 3.98, -0.04), -0.035),
    "CAM_FRONT_RIGHT": ((1.09, -0.58, 2.11), (-61.2, 4.01, 0.09), -0.028),
    "CAM_BACK_LEFT": ((-0.64, 0.63, 2.12), (121.6, 3.97, -0.07), -0.001),
    "CAM_BACK": ((-1.07, -0.02, 2.11), (179.1, 4.02, 0.03), -0.010),
    "CAM_BACK_RIGHT": ((-0.67, -0.59, 2.12), (-118.9, 3.99, -0.05), -0.020),
}

RIG = Rig(
    [
        Camera(name, WIDTH, HEIGHT, INTRINSICS, camera_pose(position, *angles))
        for name, (position, angles, _) in _MOUNTS.items()
    ]
)
CAMERA_TO_EGO = np.stack([camera.camera_to_ego for camera in RIG.cameras])
EXPOSURE_DELAYS = [delay for _, _, delay in _MOUNTS.values()]
