"""mmdet3d's info files for multi-camera data sets: `infos` before 1.1, and `data_list` since."""

from pathlib import Path
from typing import Any

from bevserve._arrays import Matrix, to_matrix, to_numbers
from bevserve.calibration import safe_pickle
from bevserve.calibration._files import Size, need_size, reading
from bevserve.calibration.nuscenes import in_usual_order
from bevserve.calibration.poses import from_wxyz, invert, make_pose
from bevserve.errors import InputError, unknown
from bevserve.rig import Camera, Rig

# For each camera: its entry, its intrinsics, its pose as mounted, and its pose in the lidar's
# frame, which unlike the other includes the vehicle's motion.
Cameras = dict[str, tuple[dict[str, Any], Matrix, Matrix, Matrix]]


def _old_schema(info: dict[str, Any]) -> tuple[Matrix, Cameras]:
    cameras = {
        name: (
            entry,
            # BEVFusion's fork renames the key.
            to_numbers(
                entry["camera_intrinsics" if "camera_intrinsics" in entry else "cam_intrinsic"]
            ),
            from_wxyz(entry["sensor2ego_rotation"], entry["sensor2ego_translation"]),
            make_pose(entry["sensor2lidar_rotation"], entry["sensor2lidar_translation"]),
        )
        for name, entry in info["cams"].items()
    }
    return from_wxyz(info["lidar2ego_rotation"], info["lidar2ego_translation"]), cameras


def _new_schema(info: dict[str, Any]) -> tuple[Matrix, Cameras]:
    cameras = {
        name: (
            entry,
            to_numbers(entry["cam2img"]),
            to_matrix(entry["cam2ego"], 4),
            invert(entry["lidar2cam"]),
        )
        for name, entry in info["images"].items()
    }
    return to_matrix(info["lidar_points"]["lidar2ego"], 4), cameras


def _choose(infos: list[dict[str, Any]], sample: str) -> dict[str, Any]:
    for info in infos:
        if info.get("token") == sample:
            return info
    if sample.isdecimal() and int(sample) < len(infos):
        return infos[int(sample)]
    raise InputError(f"{sample!r} is neither a token nor the index of one of {len(infos)} samples")


def read(
    path: Path,
    size: Size | None = None,
    sample: str = "0",
    reference: str = "LIDAR_TOP",
    lidar_grid: bool = False,
) -> Rig:
    """Poses are moved to the ego frame at the time of `reference`: that, a camera, or "none"."""
    with reading(path, "an mmdet3d info file of a multi-camera data set"):
        content = safe_pickle.load(path)
        new = "data_list" in content
        info = _choose(content["data_list" if new else "infos"], sample)
        lidar_to_ego, found = (_new_schema if new else _old_schema)(info)
        if reference not in (known := [*found, "LIDAR_TOP", "none"]):
            raise unknown("--reference", reference, known)
        to_reference = lidar_to_ego
        if reference in found:
            to_reference = found[reference][2] @ invert(found[reference][3])
        cameras = []
        for name in in_usual_order(list(found)):
            entry, intrinsics, mounted, to_lidar = found[name]
            own = (entry["width"], entry["height"]) if entry.get("width") else size
            pose = mounted if reference == "none" else to_reference @ to_lidar
            cameras.append(
                Camera(name, *need_size(own, "; nuScenes has 1600x900"), intrinsics, pose)
            )
        return Rig(cameras, invert(to_reference) if lidar_grid else None)
