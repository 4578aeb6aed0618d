"""Reads ROS 1 and ROS 2 messages as replay does. It goes by their fields, and needs no ROS."""

import re
from typing import Any, Literal

from bevserve._arrays import ArrayLike, Matrix, to_matrix
from bevserve.calibration import ros
from bevserve.calibration.poses import from_xyzw
from bevserve.errors import InputError, unknown, within
from bevserve.logs.messages import info_of, links_of, stamp_of
from bevserve.rig import Camera

__all__ = ["camera_from_info", "pose_of", "stamp_of"]


def camera_from_info(
    name: str,
    message: Any,
    camera_to_ego: ArrayLike,
    *,
    images: Literal["raw", "rectified"] | None = None,
    lens: str | None = None,
) -> Camera:
    """From a CameraInfo. The pose is that of the camera's own optical frame, before rectification.

    `images` says which kind you send, if the two differ. `lens` overrules the message's model.
    """
    if images not in (None, "raw", "rectified"):
        raise unknown("images", str(images), ("raw", "rectified"))
    with within(name):
        with within("camera_to_ego"):
            pose = to_matrix(camera_to_ego, 4)
        try:
            info = info_of(message)
        except AttributeError as error:
            raise InputError(f"give a CameraInfo message: {error}") from None
        ros.check_matrices(info, "calibrate the camera")
        try:
            camera = ros.from_info(name, info, pose, images, lens)
        except InputError as error:  # which names the flags of bevtools
            raise InputError(re.sub(r"--(images|lens) (\w+)", r"\1='\2'", str(error))) from None
        camera.validate()
    return camera


def pose_of(message: Any) -> Matrix:
    """From an Odometry or a TransformStamped: its child frame to its header's, as a 4x4 matrix."""
    ((_, _, link),) = links_of(message)
    return from_xyzw(link.numbers[3:], link.numbers[:3])
