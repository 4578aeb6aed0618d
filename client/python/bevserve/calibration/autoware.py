"""Autoware's sensor kits. Each *_calibration.yaml places frames in a parent frame, in radians."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from bevserve._arrays import Matrix
from bevserve.calibration._files import find_folder, read_yaml, reading, scalars_at
from bevserve.calibration.frames import FrameTree, Mounting
from bevserve.calibration.poses import from_rpy
from bevserve.errors import InputError, unknown

_PATTERN = "*_calibration.yaml"


def _read_pose(entry: Mapping[str, Any]) -> Matrix:
    return from_rpy(scalars_at(entry, "roll pitch yaw"), scalars_at(entry, "x y z"))


def read_frames(folder: Path) -> FrameTree:
    """`folder` holds sensors_calibration.yaml, which places each kit, and the kits' own files."""
    tree = FrameTree()
    for path in sorted(find_folder(folder, _PATTERN).glob(_PATTERN)):
        with reading(path, "an Autoware sensor calibration"):
            for parent, children in read_yaml(path).items():
                # A camera's own calibration may lie beside these, under a like name.
                for child, entry in children.items() if isinstance(children, dict) else ():
                    if isinstance(entry, dict):
                        source = f"{path}: {child}"
                        tree.add(child, Mounting(parent, partial(_read_pose, entry), source))
    return tree


def find_camera_frame(tree: FrameTree, camera: str) -> str:
    """For `camera0`, its optical link if the kit places that, or else `camera0/camera_link`."""
    for frame in (f"{camera}/camera_optical_link", f"{camera}/camera_link", camera):
        if frame in tree.names:
            return frame
    links = "/camera_optical_link", "/camera_link"
    cameras = [name.rpartition("/")[0] for name in tree.names if name.endswith(links)]
    if not cameras:
        raise InputError(
            f"the kit places no camera, such as {camera}/camera_link; give --frame {camera}=FRAME"
        )
    raise unknown("camera", camera, cameras)
