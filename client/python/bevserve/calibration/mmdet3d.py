"""mmdet3d's info files: `infos` or a list before 1.1, `data_list` since, and BEVDepth's list."""

from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from bevserve._arrays import Matrix, invert, to_matrix, to_numbers
from bevserve.calibration import safe_pickle
from bevserve.calibration._files import Size, need_size, reading
from bevserve.calibration.lenses import read_optional_lens
from bevserve.calibration.nuscenes import in_usual_order
from bevserve.calibration.poses import from_wxyz, make_pose, split_projection
from bevserve.errors import InputError, unknown, within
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
    """Waymo's and KITTI's have no ego frame but the lidar's."""
    lidar_to_ego, cameras = to_matrix(info["lidar_points"].get("lidar2ego", np.eye(4)), 4), {}
    for name, entry in info["images"].items():
        # KITTI's lidar2cam includes its R0_rect, and only the camera whose images it has is placed.
        if name == "R0_rect" or not {"lidar2cam", "img_path"} & entry.keys():
            continue
        intrinsics, offset = to_numbers(entry["cam2img"]), np.eye(4)
        if intrinsics.shape[1] == 4:
            intrinsics, offset = split_projection(intrinsics)
        to_lidar = invert(offset @ to_matrix(entry["lidar2cam"], 4))
        mounted = to_matrix(entry.get("cam2ego", lidar_to_ego @ to_lidar), 4)
        cameras[name] = entry, intrinsics, mounted, to_lidar
    return lidar_to_ego, cameras


def _old_kitti_schema(info: dict[str, Any]) -> tuple[Matrix, Cameras]:
    """For Waymo too. Its one camera is that of its images, such as CAM2 for the folder image_2."""
    calibration, image = info["calib"], info["image"]
    number = PurePosixPath(image["image_path"]).parent.name.removeprefix("image_")
    intrinsics, offset = split_projection(to_numbers(calibration[f"P{number}"]))
    rectify, lidar_to_first = (to_matrix(calibration[k], 4) for k in ("R0_rect", "Tr_velo_to_cam"))
    to_lidar = invert(offset @ rectify @ lidar_to_first)
    height, width = image["image_shape"][:2]
    entry = {"width": width, "height": height}
    return np.eye(4), {f"CAM{number}": (entry, intrinsics, to_lidar, to_lidar)}


def _bevdepths_schema(info: dict[str, Any]) -> tuple[Matrix, Cameras]:
    def poses(entry: dict[str, Any]) -> tuple[Matrix, Matrix]:
        """On the vehicle, and in the world."""
        mounted, ego = (
            from_wxyz(entry[key]["rotation"], entry[key]["translation"])
            for key in ("calibrated_sensor", "ego_pose")
        )
        return mounted, ego @ mounted

    (lidar_to_ego, lidar_to_world), cameras = poses(info["lidar_infos"]["LIDAR_TOP"]), {}
    for name, entry in info["cam_infos"].items():
        mounted, to_world = poses(entry)
        intrinsics = to_numbers(entry["calibrated_sensor"]["camera_intrinsic"])
        cameras[name] = entry, intrinsics, mounted, invert(lidar_to_world) @ to_world
    return lidar_to_ego, cameras


def _choose(infos: list[dict[str, Any]], sample: str) -> dict[str, Any]:
    for info in infos:
        if sample in (info.get("token"), info.get("sample_token")):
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
    lens: str | None = None,
) -> Rig:
    """Poses are moved to the ego frame at the time of `reference`: that, a camera, or "none"."""
    with reading(path, "an mmdet3d info file of a multi-camera data set"):
        content = safe_pickle.load(path)
        if isinstance(content, list):
            infos, schema = (
                content,
                _old_kitti_schema if "calib" in content[0] else _bevdepths_schema,
            )
        elif "data_list" in content:
            infos, schema = content["data_list"], _new_schema
        else:
            infos, schema = content["infos"], _old_schema
        lidar_to_ego, found = schema(_choose(infos, sample))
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
            own = need_size(own, "; nuScenes has 1600x900")
            with within(name):
                # BEVDepth keeps the nuScenes record whole.
                distortion = read_optional_lens(entry | entry.get("calibrated_sensor", {}), lens)
                cameras.append(Camera(name, *own, intrinsics, pose, distortion))
        return Rig(cameras, invert(to_reference) if lidar_grid else None)
