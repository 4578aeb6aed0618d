"""A log's tree of frames at any time, as tf2 would have it while the log plays."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from bevserve._arrays import Matrix, invert
from bevserve._motion import interpolate, is_dropout
from bevserve.calibration.poses import make_pose
from bevserve.errors import InputError, unknown
from bevserve.logs.timeline import Timeline

_NORM_TOLERANCE = 0.02  # allows for a quaternion typed to two decimals
_BEYOND_THE_ENDS = (
    "to this time; leave such frames out with --start and --end, give a --world-frame that tf has "
    "throughout, or give --clock-offset if the camera's clock is not tf's"
)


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


def _fault(child: str, link: Link) -> str | None:
    """Why tf2 would ignore it."""
    if not child or not link.parent or child == link.parent:
        return "lack a frame, or join one to itself"
    if not all(map(math.isfinite, link.numbers)):
        return "are not finite"
    if abs(math.hypot(*link.numbers[3:]) - 1) >= _NORM_TOLERANCE:
        return "have no unit quaternion"
    return None


class Edge:
    """The link from one frame to its parent, over time."""

    def __init__(self, child: str, moving: Timeline, static: Timeline, patience: int) -> None:
        self.child, self._moving, self._static, self._patience = child, moving, static, patience
        self._is_static = True  # as its last link was
        self.constant: Link | None = None  # None if it changes
        self.parents: set[str] = set()
        self.moves = False  # whether it changes other than on tf_static
        self.changes_static = False

    def add(self, link: Link, moment: Moment, static: bool) -> None:
        if static or self._is_static:
            self._static.replace(self.child, moment.log_time, link if static else None)
        if not static:
            self._moving.replace(self.child, moment.stamp, link)
        self._is_static = static
        if not self.parents:
            self.constant = link
        elif self.constant != link:
            self.constant = None
            self.changes_static |= static
            self.moves |= not static
        self.parents.add(link.parent)

    def _fixed_link(self, moment: Moment) -> Link | None:
        link: Link | None = self.constant or self._static.latest(self.child, moment.log_time)[1]
        return link

    def parent(self, moment: Moment) -> str:
        if len(self.parents) == 1:
            return next(iter(self.parents))
        link = self._fixed_link(moment) or self._moving.latest(self.child, moment.stamp)[1]
        return link.parent

    def _check_near(self, stamp: int, time: int, why: str) -> None:
        if (gap := abs(stamp - time)) > self._patience:
            raise InputError(f"tf has {self.child!r} no nearer than {gap / 1e9:.3f} s {why}")

    def to_parent(self, moment: Moment) -> Matrix:
        if link := self._fixed_link(moment):
            return _pose(*link.numbers)
        stamp, links = moment.stamp, self._moving.around(self.child, moment.stamp)
        time, (parent, numbers) = links[0]
        if len(links) == 1 and stamp != time:
            self._check_near(stamp, time, _BEYOND_THE_ENDS)
            # The link beside this one, to carry its motion on.
            beside = self._moving.around(self.child, time if stamp < time else time - 1)
            links += [other for other in beside if other[0] != time]
        other_time, (other_parent, other_numbers) = links[-1]
        # Across a change of parent, tf2 holds the earlier link.
        if other_time == time or other_parent != parent:
            return _pose(*numbers)
        if is_dropout(numbers, other_numbers, other_time - time):
            nearest = min(time, other_time, key=lambda each: abs(each - stamp))
            self._check_near(stamp, nearest, "to this time, and it moved meanwhile")
        return interpolate(numbers, other_numbers, (stamp - time) / (other_time - time))


class Transforms:
    """A moving link is interpolated, or extrapolated for `patience` nanoseconds beyond its ends.

    A static link holds from when it was logged until the next one of its child, and the first
    also holds before that. A link that never changes holds at all times, on whichever topic.
    """

    def __init__(self, patience: int, edges: Mapping[str, Edge] | None = None) -> None:
        self._patience = patience
        self._moving = Timeline()  # by stamp
        self._static = Timeline()  # by log time; None from when the link moves instead
        self._ignored: Counter[tuple[str, str]] = Counter()  # by child and fault
        self.edges = dict(edges or {})  # by child
        self.frames = {*self.edges, *(p for edge in self.edges.values() for p in edge.parents)}

    def add(self, child: str, link: Link, moment: Moment, static: bool) -> None:
        if fault := _fault(child, link):
            self._ignored[child, fault] += 1
            return
        if child not in self.edges:
            self.edges[child] = Edge(child, self._moving, self._static, self._patience)
        self.edges[child].add(link, moment, static)
        self.frames.update((child, link.parent))

    def notes_on_ignored(self) -> list[str]:
        return [
            f"{count} transforms of {child!r} {fault}, and are ignored as tf2 ignores them"
            for (child, fault), count in self._ignored.items()
        ]

    def notes_on_path(self, source: str, target: str, moment: Moment) -> list[str]:
        up, down = self._path(source, target, moment)
        return [
            f"tf gives {child!r} more than one "
            f"{'parent' if len(edge.parents) > 1 else 'pose on tf_static'}; each frame uses the "
            "one that held at its time"
            for child in up + down
            if (edge := self.edges[child]).changes_static or len(edge.parents) > 1
        ]

    def ancestry(self, frame: str, moment: Moment) -> list[str]:
        """The frame, and each one above it."""
        if not self.frames:
            raise InputError("the log has no tf")
        if frame not in self.frames:
            raise unknown("tf frame", frame, sorted(self.frames))
        chain = [frame]
        while chain[-1] in self.edges:
            if (parent := self.edges[chain[-1]].parent(moment)) in chain:
                raise InputError(f"tf has a loop through {parent!r}, above {frame!r}")
            chain.append(parent)
        return chain

    def _path(self, source: str, target: str, moment: Moment) -> tuple[list[str], list[str]]:
        """The links above each, up to where they meet."""
        up, down = self.ancestry(source, moment), self.ancestry(target, moment)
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
                poses[-1] = self.edges[child].to_parent(moment) @ poses[-1]
        return invert(poses[1]) @ poses[0]
