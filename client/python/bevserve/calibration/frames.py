"""A tree of named frames on the vehicle, whose poses are chained to place a camera."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bevserve._arrays import Matrix, invert
from bevserve.calibration._files import reading
from bevserve.errors import InputError, printable, unknown


@dataclass(frozen=True)
class Mounting:
    """Where a frame is in its parent."""

    parent: str
    read_pose: Callable[[], Matrix]  # from the child to the parent
    source: str  # the file or flag that gave it

    def pose(self) -> Matrix:
        with reading(self.source, "a whole pose"):
            return self.read_pose()


class FrameTree:
    """A fault in a frame's mounting is raised only if a pose needs that mounting."""

    def __init__(self) -> None:
        self._mountings: dict[str, list[Mounting]] = {}

    @property
    def names(self) -> list[str]:
        parents = (each.parent for found in self._mountings.values() for each in found)
        return sorted({*self._mountings, *parents})

    def add(self, child: str, mounting: Mounting) -> None:
        self._mountings.setdefault(child, []).append(mounting)

    def replace(self, child: str, mounting: Mounting) -> None:
        self._mountings[child] = [mounting]

    def pose(self, frame: str, ego: str) -> Matrix:
        """From `frame` to `ego`, by way of their nearest common ancestor."""
        if not self.names:
            raise InputError("it places no frame; is it another tool's?")
        if frame not in self.names:
            raise unknown("frame", frame, self.names)
        up, ego_up = self._ancestry(frame), self._ancestry(ego)
        common = next((name for name in up if name in ego_up), None)
        if common is None:
            raise InputError(
                f"nothing joins {printable(' -> '.join(up))} to the ego frame, {ego!r}; add the "
                f"file or the pose that places {up[-1]!r}, or give another --ego-frame"
            )
        return invert(self._chain(ego_up[: ego_up.index(common)])) @ self._chain(
            up[: up.index(common)]
        )

    def _ancestry(self, frame: str) -> list[str]:
        """`frame`, its parent, and so on."""
        names = [frame]
        while found := self._mountings.get(names[-1]):
            if found[0].parent in names:
                loop = printable(" -> ".join([*names, found[0].parent]))
                raise InputError(f"the frames form a loop, {loop}; correct one parent")
            names.append(found[0].parent)
        return names

    def _chain(self, children: list[str]) -> Matrix:
        """From the first of `children` to the parent of the last."""
        pose = np.eye(4)
        for child in children:
            first, *others = self._mountings[child]
            step = first.pose()
            for other in others:
                if other.parent != first.parent or not np.allclose(other.pose(), step):
                    sources = printable(f"{first.source} and {other.source}")
                    raise InputError(f"{sources} place {child!r} differently; keep only one")
            pose = step @ pose
        return pose
