"""Renders drives that training never sees, as a data set in the nuScenes schema.

Run from the top folder: python3 -m examples.detector.dataset OUT_DIR
"""

import argparse
import json
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from examples.demo.street import Floats
from examples.detector.drive import Drive
from examples.detector.frames import BOX_COLUMNS, KEY_FRAME_SECONDS, Recording, Split, record
from examples.detector.rig import (
    EXPOSURE_DELAYS,
    HEIGHT,
    INTRINSICS,
    REFERENCE,
    REFERENCE_TO_EGO,
    RIG,
    WIDTH,
)

type Scenes = dict[str, list[Recording]]  # each drive's key frames, by its name
type Tables = dict[str, list[dict[str, Any]]]

_TABLES = "v1.0-rendered"
_EPOCH_SECONDS = 1_700_000_000


def token_of(scene: str, index: int) -> str:
    return f"{scene}-{index:03d}"


def by_token(scenes: Scenes) -> dict[str, Recording]:
    return {
        token_of(name, index): frame
        for name, frames in scenes.items()
        for index, frame in enumerate(frames)
    }


def validation_drive(number: int, frames: int) -> list[Recording]:
    drive = Drive((Split.VALIDATION, number), frames * KEY_FRAME_SECONDS)
    return [record(drive, index * KEY_FRAME_SECONDS)[0] for index in range(frames)]


def pose_fields(pose: Floats) -> dict[str, list[float]]:
    rotation = Rotation.from_matrix(pose[:3, :3]).as_quat(scalar_first=True)
    return {"rotation": rotation.tolist(), "translation": pose[:3, 3].tolist()}


def _pose_matrix(fields: dict[str, Any]) -> Floats:
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_quat(fields["rotation"], scalar_first=True).as_matrix()
    pose[:3, 3] = fields["translation"]
    return pose


def _image_name(token: str, camera: str) -> str:
    return f"samples/{camera}/{token}.jpg"


def _microseconds(seconds: float) -> int:
    return round((_EPOCH_SECONDS + seconds) * 1e6)


def _add_sensors(tables: Tables) -> None:
    mounts = {camera.name: camera.camera_to_ego for camera in RIG.cameras}
    for channel, mount in (mounts | {REFERENCE: REFERENCE_TO_EGO}).items():
        modality = "camera" if channel in mounts else "lidar"
        tables["sensor"].append({"token": channel, "channel": channel, "modality": modality})
        intrinsics = INTRINSICS.tolist() if channel in mounts else []
        calibration = {"token": channel, "sensor_token": channel, "camera_intrinsic": intrinsics}
        tables["calibrated_sensor"].append(calibration | pose_fields(mount))


def _add_sample(tables: Tables, scene: str, token: str, frame: Recording) -> None:
    timestamp = _microseconds(frame.seconds)
    tables["sample"].append({"token": token, "scene_token": scene, "timestamp": timestamp})
    # The schema's sample_annotation table has neither velocities nor the ego frame.
    tables["labels"].append({"token": token, "boxes": frame.labels.tolist()})
    exposures = zip(RIG.names, EXPOSURE_DELAYS, frame.exposures_to_world, strict=True)
    for channel, delay, pose in [*exposures, (REFERENCE, 0, frame.ego_to_world)]:
        shared = {"token": f"{token}-{channel}", "timestamp": _microseconds(frame.seconds + delay)}
        tables["ego_pose"].append(shared | pose_fields(pose))
        links = {
            "sample_token": token,
            "ego_pose_token": shared["token"],
            "calibrated_sensor_token": channel,
            "is_key_frame": True,
        }
        image = {"filename": _image_name(token, channel), "width": WIDTH, "height": HEIGHT}
        tables["sample_data"].append(shared | links | ({} if channel == REFERENCE else image))


def write(folder: Path, scenes: Scenes) -> Path:
    """Writes the images, the tables that `bevtools replay` reads, and a table of labels."""
    tables: Tables = defaultdict(list)
    _add_sensors(tables)
    for scene, frames in scenes.items():
        tables["scene"].append({"token": scene, "name": scene})
        for index, frame in enumerate(frames):
            token = token_of(scene, index)
            _add_sample(tables, scene, token, frame)
            for camera, jpeg in zip(RIG.names, frame.jpegs, strict=True):
                path = folder / _image_name(token, camera)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(jpeg)
    (folder / _TABLES).mkdir(exist_ok=True)
    for name, records in tables.items():
        (folder / _TABLES / f"{name}.json").write_text(json.dumps(records))
    return folder


def read(folder: Path) -> Scenes:
    """Reads what write() wrote. It shares no code with the reader that it is compared with."""

    def table(name: str) -> dict[str, Any]:
        records = json.loads((folder / _TABLES / f"{name}.json").read_text())
        return {entry["token"]: entry for entry in records}

    poses, labels = table("ego_pose"), table("labels")
    scenes: Scenes = {}
    for token, sample in table("sample").items():
        frame = Recording(
            sample["timestamp"] / 1e6 - _EPOCH_SECONDS,
            _pose_matrix(poses[f"{token}-{REFERENCE}"]),
            np.array([_pose_matrix(poses[f"{token}-{camera}"]) for camera in RIG.names]),
            [(folder / _image_name(token, camera)).read_bytes() for camera in RIG.names],
            np.reshape(labels[token]["boxes"], (-1, BOX_COLUMNS)),
        )
        scenes.setdefault(sample["scene_token"], []).append(frame)
    return scenes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--drives", type=int, default=30, help="default %(default)s")
    parser.add_argument("--frames", type=int, default=20, help="in each; default %(default)s")
    args = parser.parse_args()
    if min(args.drives, args.frames) < 1:
        parser.error("give at least one drive and one frame")
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        drives = pool.map(validation_drive, range(args.drives), repeat(args.frames))
        write(args.out, {f"drive-{number:03d}": frames for number, frames in enumerate(drives)})
    print(f"{args.drives * args.frames} key frames are in {args.out}")


if __name__ == "__main__":
    main()
