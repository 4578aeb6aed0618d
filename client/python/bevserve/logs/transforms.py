"""A log's tree of frames, at any time."""

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from bevserve._arrays import Matrix
from bevserve.calibration.poses import from_xyzw, invert, make_pose
from bevserve.errors import InputError, unknown
from bevserve.logs.timeline import Timeline


class Transforms:
    """A moving link is interpolated, or held for `patience` nanoseconds beyond its ends."""

    def __init__(self, patience: int) -> None:
        self._links, self._patience = Timeline(), patience
        self._parents: dict[str, str] = {}
        self._fixed: dict[str, list[float] | None] = {}  # None for a link that moves

    def add(self, child: str, parent: str, time: int, numbers: list[float], static: bool) -> None:
        if self._parents.setdefault(child, parent) != parent:
            raise InputError(
                f"tf gives {child!r} two parents, {self._parents[child]!r} and {parent!r}"
            )
        # A link that never changes holds at all times, on whichever topic it came.
        if static or self._fixed.setdefault(child, numbers) != numbers:
            self._fixed[child] = numbers if static else None
        self._links.add(child, time, numbers)

    def _link(self, child: str, time: int) -> Matrix:
        if numbers := self._fixed[child]:
            return from_xyzw(numbers[3:], numbers[:3])
        near = self._links.around(child, time)
        times, values = [item[0] for item in near], np.array([item[1] for item in near])
        if len(near) == 2:
            share = (time - times[0]) / (times[1] - times[0])
            turn = Slerp([0, 1], Rotation.from_quat(values[:, 3:]))(share).as_matrix()
            return make_pose(turn, (1 - share) * values[0, :3] + share * values[1, :3])
        if (gap := abs(time - times[0])) > self._patience:
            raise InputError(f"tf has {child!r} no nearer than {gap / 1e9:.3f} s to this time")
        return from_xyzw(values[0, 3:], values[0, :3])

    def _ancestry(self, frame: str) -> list[str]:
        if frame not in (known := {*self._parents, *self._parents.values()}):
            raise unknown("tf frame", frame, sorted(known))
        chain = [frame]
        while chain[-1] in self._parents:
            if self._parents[chain[-1]] in chain:
                raise InputError(f"tf has a loop above {frame!r}")
            chain.append(self._parents[chain[-1]])
        return chain

    def path(self, source: str, target: str) -> tuple[list[str], list[str]]:
        """The links above each, up to where they meet."""
        up, down = self._ancestry(source), self._ancestry(target)
        if up[-1] != down[-1]:
            raise InputError(f"tf does not join {source!r} to {target!r}")
        return [f for f in up if f not in down], [f for f in down if f not in up]

    def lookup(self, source: str, target: str, time: int) -> Matrix:
        """source_to_target."""
        poses = []
        for links in self.path(source, target):
            poses.append(np.eye(4))
            for child in links:
                poses[-1] = self._link(child, time) @ poses[-1]
        return invert(poses[1]) @ poses[0]
