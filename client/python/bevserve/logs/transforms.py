"""A log's tree of frames at any time, as tf2 would have it while the log plays."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from bevserve._arrays import Matrix
from bevserve.calibration.poses import invert, make_pose
from bevserve.errors import InputError, unknown
from bevserve.logs.timeline import Timeline

_NORM_TOLERANCE = 0.02  # allows for a quaternion typed to two decimals


class Link(NamedTuple):
    parent: str
    numbers: Sequence[float]  # child_to_parent, as x, y, z, qx, qy, qz, qw


class Moment(NamedTuple):
    """The two times of an image. A moving link goes by the first, a static one by the second."""

    stamp: int
    log_time: int


@lru_cache(256)
def _pose(*numbers: float) -> Matrix:
    return make_pose(Rotation.from_quat(numbers[3:]).as_matrix(), numbers[:3])


def _interpolate(before: Sequence[float], after: Sequence[float], share: float) -> Matrix:
    """Along the shorter arc. SciPy's Slerp takes several times as long for one rotation."""
    start, end = np.array(before), np.array(after)
    first, second = start[3:] / math.hypot(*before[3:]), end[3:] / math.hypot(*after[3:])
    cosine = float(first @ second)
    angle = math.acos(min(abs(cosine), 1))
    weights = [math.sin(part * angle) if angle else part for part in (1 - share, share)]
    turn = weights[0] * first + math.copysign(weights[1], cosine) * second
    position = (1 - share) * start[:3] + share * end[:3]
    return make_pose(Rotation.from_quat(turn).as_matrix(), position)


def _fault(child: str, link: Link) -> str | None:
    """Why tf2 would ignore it."""
    if not child or not link.parent or child == link.parent:
        return "lack a frame, or join one to itself"
    if not all(map(math.isfinite, link.numbers)):
        return "are not finite"
    if abs(math.hypot(*link.numbers[3:]) - 1) >= _NORM_TOLERANCE:
        return "have no unit quaternion"
    return None


class Transforms:
    """A moving link is interpolated, or held for `patience` nanoseconds beyond its ends.

    A static link holds from when it was logged until the next one of its child, and the first
    also holds before that. A link that never changes holds at all times, on whichever topic.
    """

    def __init__(self, patience: int) -> None:
        self._patience = patience
        self._moving = Timeline()  # by stamp
        self._static = Timeline()  # by log time; None from when the link moves instead
        self._is_static: dict[str, bool] = {}  # as the child's last link was
        self._constant: dict[str, Link | None] = {}  # None if it changes
        self._only_parent: dict[str, str | None] = {}  # None if it changes
        self._changed_static: set[str] = set()
        self._ignored: Counter[tuple[str, str]] = Counter()  # by child and fault
        self.frames: set[str] = set()

    def add(self, child: str, link: Link, moment: Moment, static: bool) -> None:
        if fault := _fault(child, link):
            self._ignored[child, fault] += 1
            return
        if static or self._is_static.get(child, True):
            self._static.replace(child, moment.log_time, link if static else None)
        if not static:
            self._moving.replace(child, moment.stamp, link)
        self._is_static[child] = static
        self.frames.update((child, link.parent))
        if self._only_parent.setdefault(child, link.parent) != link.parent:
            self._only_parent[child] = None
        if self._constant.setdefault(child, link) != link:
            self._constant[child] = None
            if static:
                self._changed_static.add(child)

    def notes_on_ignored(self) -> list[str]:
        return [
            f"{count} transforms of {child!r} {fault}, and are ignored as tf2 ignores them"
            for (child, fault), count in self._ignored.items()
        ]

    def notes_on_path(self, source: str, target: str, moment: Moment) -> list[str]:
        up, down = self._path(source, target, moment)
        return [
            f"tf gives {child!r} more than one "
            f"{'pose on tf_static' if self._only_parent[child] else 'parent'}; each frame uses "
            "the one that held at its time"
            for child in up + down
            if child in self._changed_static or not self._only_parent[child]
        ]

    def _fixed_link(self, child: str, moment: Moment) -> Link | None:
        link = self._constant[child] or self._static.latest(child, moment.log_time)[1]
        return Link(*link) if link else None

    def _parent(self, child: str, moment: Moment) -> str:
        if parent := self._only_parent[child]:
            return parent
        link = self._fixed_link(child, moment) or Link(*self._moving.latest(child, moment.stamp)[1])
        return link.parent

    def _to_parent(self, child: str, moment: Moment) -> Matrix:
        if link := self._fixed_link(child, moment):
            return _pose(*link.numbers)
        (time, (parent, numbers)), *later = self._moving.around(child, moment.stamp)
        if later:
            next_time, (next_parent, next_numbers) = later[0]
            # Across a change of parent, tf2 holds the earlier link.
            if next_parent == parent:
                return _interpolate(
                    numbers, next_numbers, (moment.stamp - time) / (next_time - time)
                )
        elif (gap := abs(moment.stamp - time)) > self._patience:
            raise InputError(
                f"tf has {child!r} no nearer than {gap / 1e9:.3f} s to this time; raise "
                "--tolerance-ms, or give --clock-offset if the camera's clock is not tf's"
            )
        return _pose(*numbers)

    def _ancestry(self, frame: str, moment: Moment) -> list[str]:
        if not self.frames:
            raise InputError("the log has no tf")
        if frame not in self.frames:
            raise unknown("tf frame", frame, sorted(self.frames))
        chain = [frame]
        while chain[-1] in self._only_parent:
            if (parent := self._parent(chain[-1], moment)) in chain:
                raise InputError(f"tf has a loop through {parent!r}, above {frame!r}")
            chain.append(parent)
        return chain

    def _path(self, source: str, target: str, moment: Moment) -> tuple[list[str], list[str]]:
        """The links above each, up to where they meet."""
        up, down = self._ancestry(source, moment), self._ancestry(target, moment)
        if up[-1] != down[-1]:
            raise InputError(
                f"tf does not join {source!r}, whose root is {up[-1]!r}, to {target!r}, whose "
                f"root is {down[-1]!r}"
            )
        return [f for f in up if f not in down], [f for f in down if f not in up]

    def lookup(self, source: str, target: str, moment: Moment) -> Matrix:
        """source_to_target."""
        poses = []
        for links in self._path(source, target, moment):
            poses.append(np.eye(4))
            for child in links:
                poses[-1] = self._to_parent(child, moment) @ poses[-1]
        return invert(poses[1]) @ poses[0]
