"""The JSON of nuScenes' detection and tracking tasks."""

import json
from collections.abc import Iterable
from typing import IO, Any

import numpy as np
from scipy.spatial.transform import Rotation

from bevserve.boxes import Boxes
from bevserve.errors import unknown, within
from bevserve.tools.track_ids import track_ids

_MOST_BOXES = 500  # for a sample; the devkit refuses more
_MOVING_SPEED = 0.2  # in metres a second
# For each class, its attribute when still and when moving, as mmdet3d gives them.
_ATTRIBUTES = {
    "car": ("vehicle.parked", "vehicle.moving"),
    "truck": ("vehicle.parked", "vehicle.moving"),
    "construction_vehicle": ("vehicle.parked", "vehicle.moving"),
    "bus": ("vehicle.stopped", "vehicle.moving"),
    "trailer": ("vehicle.parked", "vehicle.moving"),
    "barrier": ("", ""),
    "motorcycle": ("cycle.without_rider", "cycle.with_rider"),
    "bicycle": ("cycle.without_rider", "cycle.with_rider"),
    "pedestrian": ("pedestrian.standing", "pedestrian.moving"),
    "traffic_cone": ("", ""),
}
_TRACKING_CLASSES = "bicycle", "bus", "car", "motorcycle", "pedestrian", "trailer", "truck"

Record = dict[str, Any]


def check_classes(classes: Iterable[str], flag: str) -> None:
    for name in classes:
        if name not in _ATTRIBUTES:
            with within(flag):
                raise unknown("nuScenes class", name, _ATTRIBUTES)


def _best(boxes: Boxes) -> Boxes:
    return boxes[np.sort(np.argsort(-boxes.score, kind="stable")[:_MOST_BOXES])]


def _geometry(token: str, boxes: Boxes) -> list[Record]:
    if not len(boxes):
        return []
    wxyz = np.roll(Rotation.from_matrix(boxes.rotation).as_quat(), 1, axis=1)
    return [
        {
            "sample_token": token,
            "translation": boxes.centre[i].tolist(),
            "size": boxes.size[i, [1, 0, 2]].tolist(),  # width, length and height
            "rotation": wxyz[i].tolist(),
            "velocity": boxes.velocity[i, :2].tolist(),
        }
        for i in range(len(boxes))
    ]


def detection_records(token: str, boxes: Boxes) -> list[Record]:
    """Takes a sample's boxes in the world."""
    boxes = _best(boxes)
    moving = (np.hypot(*boxes.velocity[:, :2].T) > _MOVING_SPEED).tolist()
    records = _geometry(token, boxes)
    for i, name in enumerate(boxes.names):
        records[i] |= {
            "detection_name": name,
            "detection_score": float(boxes.score[i]),
            "attribute_name": _ATTRIBUTES[name][moving[i]],
        }
    return records


def tracking_records(token: str, boxes: Boxes) -> list[Record]:
    """Takes a sample's boxes in the world, and keeps the tracked ones of the task's classes."""
    boxes = _best(boxes[np.isin(boxes.names, _TRACKING_CLASSES) & (track_ids(boxes) >= 0)])
    records, ids = _geometry(token, boxes), track_ids(boxes)
    for i, name in enumerate(boxes.names):
        records[i] |= {
            "tracking_id": str(ids[i]),
            "tracking_name": name,
            "tracking_score": float(boxes.score[i]),
        }
    return records


def write(file: IO[bytes], samples: Iterable[tuple[str, list[Record]]], use_lidar: bool) -> None:
    """Takes each sample's token and its records, and holds one sample at a time."""
    meta = {"use_camera": True, "use_lidar": use_lidar}
    meta |= dict.fromkeys(("use_radar", "use_map", "use_external"), False)
    file.write(f'{{"meta": {json.dumps(meta)}, "results": {{'.encode())
    for count, (token, records) in enumerate(samples):
        comma = "," if count else ""
        file.write(f"{comma}\n{json.dumps(token)}: {json.dumps(records)}".encode())
    file.write(b"\n}}\n")
