"""Boxes as a Parquet table, with a row for each."""

from collections.abc import Iterable
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import parquet
from scipy.spatial.transform import Rotation

from bevserve._arrays import Matrix
from bevserve.boxes import Boxes
from bevserve.calibration.poses import is_rigid
from bevserve.errors import printable
from bevserve.logs.log import Place
from bevserve.tools.track_ids import track_ids

_GROUP_ROWS, _GROUP_FRAMES = 20_000, 2000  # a row group is written once it has either
_OF_FRAME = {
    "log": pa.string(),
    "frame": pa.string(),
    "timestamp_ns": pa.int64(),
    "model_hash": pa.string(),
    "warnings": pa.string(),
    "world_frame": pa.string(),
    **{f"pose_{part}": pa.float64() for part in ("x", "y", "z", "qx", "qy", "qz", "qw")},
}
_MOTION = "x", "y", "z", "yaw", "vx", "vy"
_NUMBERS = "score", "length", "width", "height", *_MOTION, *(f"world_{part}" for part in _MOTION)
_OF_TRACK = {"scene": pa.string(), "track": pa.int64()}
_SCHEMA = pa.schema(
    _OF_FRAME | {"class": pa.string()} | dict.fromkeys(_NUMBERS, pa.float64()) | _OF_TRACK
)


class LabelledFrame(NamedTuple):
    log: str
    scene: str  # empty unless it has tracks, and its log has scenes
    id: str
    place: Place | None
    warnings: list[str]  # their codes
    boxes: Boxes  # in the grid's frame


def _grid_to_world(place: Place | None) -> Matrix | None:
    return place.grid_to_world if place and place.is_in_world else None


def _frame_values(frame: LabelledFrame, model_hash: str) -> list[Any]:
    place, to_world = frame.place, _grid_to_world(frame.place)
    pose = [None] * 7
    if to_world is not None and is_rigid(to_world):
        pose = [*to_world[:3, 3], *Rotation.from_matrix(to_world[:3, :3]).as_quat()]
    return [
        printable(frame.log),
        printable(frame.id),
        place and place.timestamp_ns,
        model_hash,
        ",".join(sorted(set(frame.warnings))),
        place.world_frame if place and place.is_in_world else None,
        *pose,
    ]


def _motion(boxes: Boxes) -> Matrix:
    return np.column_stack([boxes.centre, boxes.yaw, boxes.velocity[:, :2]])


def _numbers(frame: LabelledFrame) -> Matrix:
    boxes, to_world = frame.boxes, _grid_to_world(frame.place)
    in_grid = _motion(boxes)
    in_world = in_grid * np.nan if to_world is None else _motion(boxes.transformed(to_world))
    return np.column_stack([boxes.score, boxes.size, in_grid, in_world])


def _table(frames: list[LabelledFrame], model_hash: str) -> Any:
    frame_of_row = np.repeat(np.arange(len(frames)), [len(frame.boxes) for frame in frames])
    by_frame = zip(*(_frame_values(frame, model_hash) for frame in frames), strict=True)
    columns = [
        pa.array(values, kind).take(frame_of_row)
        for values, kind in zip(by_frame, _OF_FRAME.values(), strict=True)
    ]
    columns.append(pa.array([name for frame in frames for name in frame.boxes.names], pa.string()))
    numbers = np.concatenate([_numbers(frame) for frame in frames])
    columns += (pa.array(column, mask=np.isnan(column)) for column in numbers.T)
    scenes = pa.array([printable(frame.scene) or None for frame in frames], pa.string())
    ids = np.concatenate([track_ids(frame.boxes) for frame in frames])
    columns += scenes.take(frame_of_row), pa.array(ids, mask=ids < 0)
    return pa.Table.from_arrays(columns, schema=_SCHEMA)


def write(file: IO[bytes], frames: Iterable[LabelledFrame], model_hash: str) -> None:
    """Holds one row group at a time."""
    with parquet.ParquetWriter(file, _SCHEMA) as writer:
        group, rows = [], 0
        for frame in filter(lambda frame: len(frame.boxes), frames):
            group.append(frame)
            if (rows := rows + len(frame.boxes)) >= _GROUP_ROWS or len(group) == _GROUP_FRAMES:
                writer.write_table(_table(group, model_hash))
                group, rows = [], 0
        if group:
            writer.write_table(_table(group, model_hash))
