"""ROS's camera_info: a calibration file, the output of `topic echo`, or a message."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bevserve._arrays import Matrix, to_numbers
from bevserve.calibration._files import read_yaml, reading
from bevserve.calibration.lenses import read_lens
from bevserve.calibration.poses import make_pose
from bevserve.errors import InputError
from bevserve.rig import Camera, Distortion

_FILE_KEYS = {
    "image_width": "width",
    "image_height": "height",
    "camera_matrix": "k",
    "distortion_coefficients": "d",
    "rectification_matrix": "r",
    "projection_matrix": "p",
}


def _lens(info: Mapping[str, Any], chosen: str | None) -> Distortion | None:
    lens = read_lens(info, to_numbers(info["d"]).ravel(), chosen)
    # Without coefficients an equidistant lens is still no pinhole.
    return lens if any(lens.coefficients) or lens.model == "equidistant" else None


def _crop_and_bin(info: Mapping[str, Any], camera: Camera) -> Camera:
    """The numbers describe the full sensor, whatever part of it the driver sends."""
    region = {
        key: int(info.get("roi", {}).get(key, 0))
        for key in ("x_offset", "y_offset", "width", "height")
    }
    across, down = (max(int(info.get(f"binning_{axis}", 0)), 1) for axis in "xy")
    camera.intrinsics[:2, 2] -= region["x_offset"], region["y_offset"]
    camera.intrinsics[:2] /= [[across], [down]]
    camera.width = (region["width"] or camera.width) // across
    camera.height = (region["height"] or camera.height) // down
    return camera


def from_info(
    name: str, info: Mapping[str, Any], pose: Matrix, images: str | None, lens: str | None = None
) -> Camera:
    """`info` has a message's fields in lower case. `images` is "raw" or "rectified"."""
    size = info["width"], info["height"]
    matrix, turn, projection = (to_numbers(info[key]) for key in "krp")
    if not matrix.any() and not (images == "rectified" and projection.any()):
        hint = "; P is whole, so give --images rectified if they are" if projection.any() else ""
        raise InputError(f"the camera is not calibrated: its matrix is all zeros{hint}")
    # The lens plays no part in a rectified image.
    distortion = None if images == "rectified" else _lens(info, lens)
    raw = Camera(name, *size, matrix, pose, distortion)
    turn = turn.reshape(3, 3) if turn.any() else np.eye(3)
    straight = projection.reshape(3, 4)[:, :3] if projection.any() else raw.intrinsics
    rectified = Camera(name, *size, straight, pose @ make_pose(turn.T, np.zeros(3)))
    alike = (
        not distortion and np.allclose(straight, raw.intrinsics) and np.allclose(turn, np.eye(3))
    )
    if images not in ("raw", "rectified") and not alike:
        raise InputError(
            "it describes both kinds of image; give --images raw or --images rectified"
        )
    return _crop_and_bin(info, rectified if images == "rectified" else raw)


def read(
    name: str, path: Path, pose: Matrix, images: str | None = None, lens: str | None = None
) -> Camera:
    """`pose` is that of the camera's own optical frame, before any rectification."""
    with reading(path, "a ROS camera_info file"):
        info = {_FILE_KEYS.get(k.lower(), k.lower()): v for k, v in read_yaml(path).items()}
        for key in "kdrp":
            if isinstance(info[key], dict):
                info[key] = info[key]["data"]
        return from_info(name, info, pose, images, lens)
