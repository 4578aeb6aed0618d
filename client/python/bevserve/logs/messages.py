"""The fields of the messages that describe cameras, in ROS's schemas and in Foxglove's."""

import base64
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from bevserve.logs.picture import Picture
from bevserve.logs.transforms import Link

Role = Literal["image", "info", "tf", "odometry"]

_ROLES: dict[str, Role] = {
    "Image": "image",
    "RawImage": "image",
    "CompressedImage": "image",
    "CompressedVideo": "image",
    "FFMPEGPacket": "image",
    "CameraInfo": "info",
    "CameraCalibration": "info",
    "TFMessage": "tf",
    "tfMessage": "tf",
    "FrameTransform": "tf",
    "FrameTransforms": "tf",
    "Odometry": "odometry",
}


def role_of(type_name: str) -> Role | None:
    return _ROLES.get(type_name.replace(".", "/").rpartition("/")[2])


def _field(message: Any, *spellings: str) -> Any:
    return getattr(message, next((s for s in spellings if hasattr(message, s)), spellings[0]))


def stamp_of(message: Any) -> int:
    """In nanoseconds."""
    stamp = message.header.stamp if hasattr(message, "header") else message.timestamp
    seconds = _field(stamp, "sec", "seconds", "secs")
    rest = _field(stamp, "nanosec", "nanos", "nsec", "nsecs")
    return int(seconds) * 10**9 + int(rest)


def frame_of(message: Any) -> str:
    return str(getattr(message, "header", message).frame_id).lstrip("/")


def info_of(message: Any) -> dict[str, Any]:
    """As calibration.ros.from_info() takes it. ROS 1 and Foxglove spell K in upper case."""
    info = {k: np.asarray(_field(message, k, k.upper()), float).tolist() for k in "kdrp"}
    info |= {"width": message.width, "height": message.height}
    for key in ("distortion_model", "binning_x", "binning_y"):
        if hasattr(message, key):
            info[key] = getattr(message, key)
    if region := getattr(message, "roi", None):
        info["roi"] = {k: getattr(region, k) for k in ("x_offset", "y_offset", "width", "height")}
    return info


def _link(parent: str, at: Any, turn: Any) -> Link:
    return Link(parent.lstrip("/"), (at.x, at.y, at.z, turn.x, turn.y, turn.z, turn.w))


def links_of(message: Any) -> Iterator[tuple[str, int, Link]]:
    """Each transform of a tf or an Odometry message, after its child frame and its stamp."""
    for entry in getattr(message, "transforms", [message]):
        parent = entry.parent_frame_id if hasattr(entry, "parent_frame_id") else frame_of(entry)
        if hasattr(entry, "pose"):
            child = _field(entry, "child_frame_id", "body_frame_id")
            pose = getattr(entry.pose, "pose", entry.pose)
            link = _link(parent, pose.position, pose.orientation)
        else:
            child, transform = entry.child_frame_id, getattr(entry, "transform", entry)
            link = _link(parent, transform.translation, transform.rotation)
        yield child.lstrip("/"), stamp_of(entry), link


def picture_of(message: Any) -> Picture:
    data = message.data
    data = memoryview(base64.b64decode(data) if isinstance(data, str) else data).cast("B")
    if hasattr(message, "step"):
        size, big_endian = (message.width, message.height), getattr(message, "is_bigendian", False)
        return Picture(message.encoding, data, size, message.step, bool(big_endian))
    # ffmpeg_image_transport has its codec in `encoding`.
    return Picture(
        message.encoding if hasattr(message, "pts") else getattr(message, "format", ""), data
    )
