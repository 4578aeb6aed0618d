"""A detector's boxes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bevserve._arrays import Array, ArrayLike, Matrix, pose_of_grid, to_matrix
from bevserve.errors import InputError, within
from bevserve.frame import Frame
from bevserve.rig import to_rig


def _grid_to_world(frame: Frame) -> Matrix | None:
    rig, motion = to_rig(frame.rig), frame.ego_motion
    if motion is None and not rig.stationary:
        return None
    to_world = np.eye(4) if motion is None else to_matrix(motion.reference_to_world, 4)
    return pose_of_grid(to_world, rig.ego_to_grid)


@dataclass(frozen=True, eq=False)
class Boxes:
    """Each array has a row for each box, in metres and seconds. Index it as you would an array."""

    centre: Array  # [n,3]
    size: Array  # [n,3]: length, width and height
    rotation: Array  # [n,3,3], whose columns are the directions of those three
    velocity: Array  # [n,3]
    score: Array
    label: Array  # an index into `classes`
    classes: tuple[str, ...]
    track: Array | None = None  # each one's object's id, or -1; set with the output `tracks`
    to_world: Matrix | None = None  # from the frame that they are in, if that is known

    @classmethod
    def from_rows(
        cls,
        rows: Array,
        classes: tuple[str, ...],
        track: Array | None = None,
        to_world: Matrix | None = None,
    ) -> "Boxes":
        """From the outputs `boxes`, [n,11], and `tracks`, as a result or a replay has them."""
        rows = np.asarray(rows, float)
        cos, sin, zero = np.cos(rows[:, 6]), np.sin(rows[:, 6]), np.zeros(len(rows))
        rotation = np.stack([cos, -sin, zero, sin, cos, zero, zero, zero, zero + 1], 1)
        return cls(
            centre=rows[:, :3],
            size=rows[:, 3:6],
            rotation=rotation.reshape(-1, 3, 3),
            velocity=np.column_stack([rows[:, 7:9], zero]),
            score=rows[:, 9],
            label=rows[:, 10].astype(int),
            classes=tuple(classes),
            track=None if track is None else np.asarray(track),
            to_world=to_world,
        )

    @property
    def yaw(self) -> Array:
        """Of each box's length, anticlockwise from x."""
        return np.arctan2(self.rotation[:, 1, 0], self.rotation[:, 0, 0])

    @property
    def names(self) -> list[str]:
        return [self.classes[label] for label in self.label]

    def transformed(self, transform: ArrayLike) -> "Boxes":
        """By a 4x4 matrix, which may scale evenly and mirror, as an augmentation does."""
        with within("transform"):
            matrix = to_matrix(transform, 4)
        linear = matrix[:3, :3]
        axes = linear @ self.rotation
        stretch = np.linalg.norm(axes, axis=1)
        handedness = [1, np.sign(np.linalg.det(linear)), 1]
        return replace(
            self,
            centre=self.centre @ linear.T + matrix[:3, 3],
            size=self.size * stretch,
            rotation=axes / stretch[:, None] * handedness,
            velocity=self.velocity @ linear.T,
            to_world=None if self.to_world is None else self.to_world @ np.linalg.pinv(matrix),
        )

    def in_world(self, frame: Frame | None = None) -> "Boxes":
        """By their result's pose, or from the grid's frame by the pose and the rig of `frame`."""
        to_world = self.to_world if frame is None else _grid_to_world(frame)
        if to_world is None:
            raise InputError(
                "the frame has no ego_motion, and its rig is not stationary; give a pose to "
                "transformed()"
            )
        return replace(self.transformed(to_world), to_world=np.eye(4))

    def __len__(self) -> int:
        return len(self.score)

    def __getitem__(self, which: Any) -> "Boxes":
        rows = np.atleast_1d(np.arange(len(self))[which])
        by_box = {k: v for k, v in vars(self).items() if k not in ("classes", "to_world")}
        return replace(self, **{k: v[rows] for k, v in by_box.items() if v is not None})
