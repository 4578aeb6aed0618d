"""A vehicle's calibration folder in Apollo: NAME_intrinsics.yaml, and a tree of extrinsics."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bevserve._arrays import Matrix
from bevserve.calibration import ros
from bevserve.calibration._files import find_folder, pick_cameras, read_yaml, reading, scalars_at
from bevserve.calibration.frames import FrameTree, Mounting
from bevserve.calibration.poses import from_xyzw, make_pose
from bevserve.errors import within
from bevserve.rig import Rig

IMU_FRAME = "novatel"
# Apollo's frames on the IMU have x right, y forward and z up.
_IMU_FRAMES = IMU_FRAME, "imu", "localization"
_IMU_TO_BODY = np.array([[0, 1, 0], [-1, 0, 0], [0, 0, 1]])
_INTRINSICS = "_intrinsics.yaml"
_KIND = "an Apollo extrinsics file"


def _read_pose(content: Mapping[str, Any]) -> Matrix:
    turn, at = content["transform"]["rotation"], content["transform"]["translation"]
    return from_xyzw(scalars_at(turn, "x y z w"), scalars_at(at, "x y z"))


def _read_frames(folder: Path) -> FrameTree:
    tree = FrameTree()
    for path in sorted(folder.rglob("*extrinsics*.yaml")):
        with reading(path, _KIND):
            content = read_yaml(path)
            if "child_frame_id" in content:  # vehicle_imu_extrinsics.yaml names no frames
                parent = content["header"]["frame_id"]
                mounting = Mounting(parent, partial(_read_pose, content), str(path))
                tree.add(content["child_frame_id"], mounting)
    return tree


def read(
    folder: Path,
    images: str | None = None,
    lens: str | None = None,
    names: Sequence[str] | None = None,
    ego_frame: str = IMU_FRAME,
    height: float = 0,
) -> Rig:
    """The ego frame is `height` below `ego_frame`, and an IMU's is turned to x forward."""
    cameras_folder = find_folder(folder, f"*{_INTRINSICS}")
    # The lidars' extrinsics, which join the cameras to the IMU, lie beside camera_params.
    in_vehicle = cameras_folder.resolve().name == "camera_params"
    tree = _read_frames(cameras_folder.resolve().parent if in_vehicle else cameras_folder)
    files = {
        path.name.removesuffix(_INTRINSICS): path
        for path in sorted(cameras_folder.glob(f"*{_INTRINSICS}"))
    }
    to_ego = make_pose(_IMU_TO_BODY if ego_frame in _IMU_FRAMES else np.eye(3), [0, 0, height])
    cameras = []
    for name, path in pick_cameras(files, names).items():
        with reading(extrinsics := path.with_name(f"{name}_extrinsics.yaml"), _KIND):
            frame = read_yaml(extrinsics)["child_frame_id"]
        with within(folder):
            pose = to_ego @ tree.pose(frame, ego_frame)
        cameras.append(ros.read(name, path, pose, images, lens))
    return Rig(cameras)
