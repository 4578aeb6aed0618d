"""ROS's camera_info: a calibration file, the output of `topic echo`, or a message."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bevserve._arrays import Matrix, to_numbers
from bevserve.calibration._files import numbers_at, read_yaml, reading
from bevserve.calibration.lenses import read_lens, unless_pinhole
from bevserve.calibration.poses import make_pose
from bevserve.errors import InputError
from bevserve.rig import Camera

_KIND = "a ROS camera_info file"
_COUNTS: dict[str, tuple[int, ...]] = {
    "k": (9,),
    "d": (),
    "r": (9,),
    "p": (12,),
}  # of the numbers in each matrix
_FILE_KEYS = {
    "image_width": "width",
    "image_height": "height",
    "camera_matrix": "k",
    "distortion_coefficients": "d",
    "rectification_matrix": "r",
    "projection_matrix": "p",
}


def _zeros_if_unfilled(matrix: Matrix) -> Matrix:
    """Some tools fill in only the last row's 1 of a matrix that they do not use."""
    return matrix if matrix.ravel()[:6].any() else np.zeros_like(matrix)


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


def check_matrices(info: Mapping[str, Any], mend: str) -> None:
    """Of a message, in which any may be empty."""
    for key in "krp":
        (size,) = _COUNTS[key]
        if len(info[key]) not in (0, size) or not np.isfinite(info[key]).all():
            raise InputError(f"its {key.upper()} is not {size} finite numbers; {mend}")


def from_info(
    name: str, info: Mapping[str, Any], pose: Matrix, images: str | None, lens: str | None = None
) -> Camera:
    """`info` has a message's fields in lower case. `images` is "raw" or "rectified"."""
    size = info["width"], info["height"]
    matrix, turn, projection = (_zeros_if_unfilled(to_numbers(info[key])) for key in "krp")
    if not matrix.any() and not (images == "rectified" and projection.any()):
        hint = "; P is whole, so give --images rectified if they are" if projection.any() else ""
        raise InputError(f"the camera is not calibrated: its matrix is all zeros{hint}")
    # The lens plays no part in a rectified image.
    distortion = None
    if images != "rectified":
        distortion = unless_pinhole(read_lens(info, to_numbers(info["d"]).ravel(), lens))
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


def _read_info(path: Path) -> dict[str, Any]:
    content = {key.lower(): value for key, value in read_yaml(path).items()}
    keys = {short: long if long in content else short for long, short in _FILE_KEYS.items()}
    for long, short in _FILE_KEYS.items():
        if keys[short] not in content and short not in ("r", "p"):
            raise KeyError(long)
    info = content | {side: content[keys[side]] for side in ("width", "height")}
    for short, counts in _COUNTS.items():
        given = keys[short] in content
        info[short] = numbers_at(content, keys[short], *counts) if given else np.zeros(counts)
    return info


def read_frame_id(name: str, path: Path) -> str:
    """The frame that the camera is at. Empty for a calibration file, which has no header."""
    with reading(path, _KIND):
        info = _read_info(path)
        frame = str(info.get("header", {}).get("frame_id", "")).lstrip("/")
        if frame and info["p"][[3, 7]].any():
            raise InputError(
                f"its P has a stereo baseline, so {frame!r} may be the other camera's frame; give "
                f"this camera's own with --frame {name}=FRAME, or --pose {name}=NUMBERS@FRAME"
            )
        return frame


def read(
    name: str, path: Path, pose: Matrix, images: str | None = None, lens: str | None = None
) -> Camera:
    """`pose` is that of the camera's own optical frame, before any rectification."""
    with reading(path, _KIND):
        info = _read_info(path)
        if images == "rectified" and not _zeros_if_unfilled(info["p"]).any() and info["d"].any():
            raise InputError(
                "it has no projection matrix, so it describes only raw images; give --images raw"
            )
        return from_info(name, info, pose, images, lens)
