"""Boxes and maps as an MCAP file of Foxglove's standard messages."""

import colorsys
from collections.abc import Iterable, Mapping
from importlib import import_module
from typing import IO, Any

import numpy as np
from mcap_protobuf.writer import Writer
from scipy.spatial.transform import Rotation

from bevserve._arrays import Array, Matrix
from bevserve.boxes import Boxes
from bevserve.calibration.poses import is_rigid
from bevserve.errors import InputError
from bevserve.logs.log import Place
from bevserve.tools.results_folder import Description
from bevserve.tools.track_ids import track_ids

# By name, since the package's type stubs need others that this one does not depend on.
_MESSAGES: dict[str, Any] = {
    name: getattr(import_module(f"foxglove_schemas_protobuf.{name}_pb2"), name)
    for name in ("FrameTransform", "Grid", "SceneUpdate")
}
_GRID_FRAME = "bev_grid"  # in tf
_UNTIMED_PERIOD_NS = 100_000_000  # between the frames of a log that has no times
_GOLDEN_RATIO = 0.618034  # as a step in hue, it keeps any number of classes apart
_BOX_OPACITY = 0.5
_FONT_PIXELS = 14
_EMPTY_CLASSES = "free", "empty"  # the names that occupancy models give to air


def can_show(name: str, description: Description) -> bool:
    return name == "boxes" or {"x", "y"} <= {axis.name for axis in description.axes}


def _colour(label: int) -> tuple[float, float, float]:
    return colorsys.hsv_to_rgb(label * _GOLDEN_RATIO % 1, 0.75, 1)


def _named(letters: str, values: Iterable[float]) -> dict[str, float]:
    return dict(zip(letters, map(float, values), strict=True))


def _quaternion(rotation: Array) -> dict[str, float]:
    return _named("xyzw", Rotation.from_matrix(rotation).as_quat())


def _transform(parent: str, pose: Matrix, stamp: dict[str, int]) -> Any:
    if not is_rigid(pose):
        raise InputError("the rig's ego_to_grid scales or mirrors, which tf cannot show")
    return _MESSAGES["FrameTransform"](
        timestamp=stamp,
        parent_frame_id=parent,
        child_frame_id=_GRID_FRAME,
        translation=_named("xyz", pose[:3, 3]),
        rotation=_quaternion(pose[:3, :3]),
    )


def _scene_update(boxes: Boxes, stamp: dict[str, int]) -> Any:
    """An entity for each box, in place of all the earlier ones. A track keeps its entity."""
    update = _MESSAGES["SceneUpdate"](deletions=[{"timestamp": stamp, "type": "ALL"}])
    for i, (name, track) in enumerate(zip(boxes.names, track_ids(boxes), strict=True)):
        entity_id = f"track {track}" if track >= 0 else str(i)
        entity = update.entities.add(timestamp=stamp, frame_id=_GRID_FRAME, id=entity_id)
        entity.cubes.add(
            pose={
                "position": _named("xyz", boxes.centre[i]),
                "orientation": _quaternion(boxes.rotation[i]),
            },
            size=_named("xyz", boxes.size[i]),
            color=_named("rgba", (*_colour(boxes.label[i]), _BOX_OPACITY)),
        )
        entity.metadata.add(key="class", value=name)
        entity.metadata.add(key="score", value=f"{boxes.score[i]:.3f}")
        entity.metadata.add(key="velocity", value="{:.2f}, {:.2f}".format(*boxes.velocity[i]))
        if track >= 0:
            entity.metadata.add(key="track", value=str(track))
            top = boxes.centre[i] + [0, 0, boxes.size[i, 2] / 2]
            entity.texts.add(
                text=f"{name} {track}",
                pose={"position": _named("xyz", top), "orientation": {"w": 1}},
                billboard=True,
                scale_invariant=True,
                font_size=_FONT_PIXELS,
                color=_named("rgba", (1, 1, 1, 1)),
            )
    return update


def _best_classes(scores: Array, has_empty_class: bool) -> Array:
    """From [class,z,y,x]; -1 where no class is likely to be present."""
    is_softmax = np.allclose(scores.sum(0), 1, atol=0.01)
    is_occupancy = scores.shape[1] > 1
    if len(scores) > 1 and (has_empty_class or is_softmax or is_occupancy):
        return np.asarray(scores.argmax(0))
    # Each class has a score of its own, which is a probability or else a logit.
    even_odds = 0.5 if scores.min() >= 0 and scores.max() <= 1 else 0
    return np.where(scores.max(0) > even_odds, scores.argmax(0), -1)


def _classes_from_above(values: Array, description: Description) -> Array:
    """[y,x]: the class of each cell, or of each column's highest voxel; -1 where it has none."""
    names = [axis.name for axis in description.axes]
    order = "batch", "class", "z", "y", "x"
    absent = [name for name in order if name not in names]
    values = values.reshape(*values.shape, *[1] * len(absent))
    values = values.transpose([[*names, *absent].index(name) for name in order])[0]
    empty = [i for i, name in enumerate(description.classes) if name.lower() in _EMPTY_CLASSES]
    is_whole = values.dtype.kind != "f" or np.array_equal(values, np.round(values))
    if "class" not in names and is_whole and len(description.classes) != 1:
        labels = values[0].astype(int)
    elif values.dtype.kind == "f":
        labels = _best_classes(values, bool(empty))
    else:  # A mask for each class. Later ones lie on top, as lane lines do on a road.
        labels = np.where(values.any(0), len(values) - 1 - values[::-1].argmax(0), -1)
    if not empty and len(labels) > 1 and labels.min() >= 0:  # Most voxels are air.
        empty = [int(np.bincount(labels.ravel()).argmax())]
    downward = np.where(np.isin(labels, empty), -1, labels)[::-1]
    return np.take_along_axis(downward, (downward >= 0).argmax(0)[None], 0).squeeze(0)


def _grid(values: Array, description: Description, stamp: dict[str, int]) -> Any:
    labels = _classes_from_above(values, description)
    present, indices = np.unique(labels, return_inverse=True)
    fields = "red", "green", "blue", "alpha", "class"
    palette = np.zeros((len(present), len(fields)), np.uint8)
    for cell, label in zip(palette, present, strict=True):
        if label >= 0:
            cell[:] = np.array([*np.multiply(_colour(label), 255), 255, label])
    x, y = (next(axis for axis in description.axes if axis.name == name) for name in "xy")
    return _MESSAGES["Grid"](
        timestamp=stamp,
        frame_id=_GRID_FRAME,
        pose={"position": {"x": x.origin, "y": y.origin}, "orientation": {"w": 1}},
        column_count=labels.shape[1],
        cell_size={"x": x.cell_size, "y": y.cell_size},
        row_stride=labels.shape[1] * len(fields),
        cell_stride=len(fields),
        fields=[{"name": name, "offset": i, "type": "UINT8"} for i, name in enumerate(fields)],
        data=palette[indices.ravel()].tobytes(),
    )


def write(
    file: IO[bytes],
    frames: Iterable[tuple[Place | None, Mapping[str, Array | Boxes]]],
    descriptions: Mapping[str, Description],
) -> None:
    """Each output goes to /bevserve/NAME, and each frame's pose to /tf."""
    with Writer(file) as writer:
        for count, (place, outputs) in enumerate(frames):
            time = place.timestamp_ns if place else count * _UNTIMED_PERIOD_NS
            stamp = {"seconds": time // 10**9, "nanos": time % 10**9}
            if place and place.grid_to_world is not None:
                link = _transform(place.world_frame, place.grid_to_world, stamp)
                writer.write_message("/tf", link, time, time)
            for name, values in outputs.items():
                if isinstance(values, Boxes):
                    message = _scene_update(values, stamp)
                else:
                    message = _grid(values, descriptions[name], stamp)
                writer.write_message(f"/bevserve/{name}", message, time, time)
