"""Tells the parts of one split bag from the files of different drives."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from bevserve.errors import InputError
from bevserve.logs.bag import open_storage
from bevserve.logs.messages import role_of
from bevserve.logs.storage import Channel
from bevserve.logs.transforms import Edge, Link, Moment

_LONGEST_SPLIT_NS = 2 * 10**9  # from the end of one part to the first image of the next
_MOST_OVERLAP_NS = 10**9  # of two parts, as when B-frames straddle the split
_SAME_PLACE_METRES = 0.1


class _Span(NamedTuple):
    first: int
    last: int

    def joined(self, other: "_Span") -> "_Span":
        return _Span(min(self.first, other.first), max(self.last, other.last))

    def shared_with(self, other: "_Span") -> int:
        """Negative by the gap between them."""
        return min(self.last, other.last) - max(self.first, other.first)

    def overlaps(self, other: "_Span") -> bool:
        shorter = min(self.last - self.first, other.last - other.first)
        return self == other or self.shared_with(other) > min(_MOST_OVERLAP_NS, shorter / 2)


@dataclass
class _Drive:
    files: list[Path]
    span: _Span | None = None  # of log times; None if it cannot be read
    cameras: dict[str, _Span] = field(default_factory=dict)  # by image topic

    def absorb(self, other: "_Drive") -> bool:
        """Adds the other's files, if they follow on, or hold other topics of the same time."""
        if not self.span or not other.span:
            return False
        shared = self.cameras.keys() & other.cameras.keys()
        if self.span.shared_with(other.span) < -_LONGEST_SPLIT_NS or any(
            self.cameras[topic].overlaps(other.span) for topic in shared
        ):
            return False
        self.files += other.files
        self.span = self.span.joined(other.span)
        for topic, span in other.cameras.items():
            self.cameras[topic] = span.joined(self.cameras.get(topic, span))
        return True


def _has_images(channel: Channel) -> bool:
    return role_of(channel.type) == "image"


def _outline(path: Path) -> _Drive:
    """Reads up to the first image, and the index. A file that has no index is read whole."""
    with suppress(InputError, OSError):  # the replay of that file says why
        storage = open_storage(path)
        if outline := storage.outline():
            topics, last = (
                {c.topic for c in outline.channels if _has_images(c)},
                outline.last_log_time,
            )
        else:
            topics, last = set(), 0
            for record in storage.scan(lambda _: True, lambda _: None):
                topics.update([record.channel.topic] * _has_images(record.channel))
                last = max(last, record.log_time)
        # Calibration is often logged at time 0, so a drive starts with its first image.
        for record in storage.scan(lambda c: _has_images(c) or not topics, lambda _: None):
            span = _Span(record.log_time, last)
            return _Drive([path], span, dict.fromkeys(topics, span))
    return _Drive([path])


def _is_empty_last_part(files: Sequence[Path]) -> bool:
    """A recorder that is killed just after a split leaves one."""
    names = {"".join(letter for letter in f.name if not letter.isdigit()) for f in files[-2:]}
    return len(files) > 1 and len(names) == 1 and not files[-1].stat().st_size


def group_into_drives(files: Sequence[Path]) -> list[list[Path]]:
    """`files` are in natural order, in which the parts of a split bag come together."""
    if len(files) == 1:
        return [list(files)]
    readable = files[:-1] if _is_empty_last_part(files) else files
    drives: list[_Drive] = []
    for drive in map(_outline, readable):
        if not (drives and drives[-1].absorb(drive)):
            drives.append(drive)
    # Files with no images, such as one of calibration, belong to the only drive that there is.
    if sum(bool(drive.cameras) or not drive.span for drive in drives) <= 1:
        return [list(files)]
    return [drive.files for drive in drives] + [[file] for file in files[len(readable) :]]


class OverlapCheck:
    """Refuses a bag whose files have one camera at the same time, or one frame in two places.

    It hears of each message as the files are read, one after another.
    """

    def __init__(self, files: Sequence[Path]) -> None:
        self._files = files
        # By image topic and clock, and then by file.
        self._images: dict[tuple[str, str], dict[int, _Span]] = defaultdict(dict)
        # By edge: the file that is being read, and the stamps before that file and so far.
        self._links: dict[Edge, tuple[int, _Span | None, _Span]] = {}
        self._clash = ""

    def add_image(self, topic: str, file: int, moment: Moment) -> None:
        for clock, time in zip(Moment._fields, moment, strict=True):
            spans, now = self._images[topic, clock], _Span(time, time)
            spans[file] = now.joined(spans.get(file, now))

    def add_link(self, edge: Edge, file: int, moment: Moment, link: Link) -> None:
        """Before the link is added to its edge. Two recorders on one vehicle agree on it."""
        now = _Span(moment.stamp, moment.stamp)
        last_file, before, so_far = self._links.get(edge, (file, None, now))
        before = before if file == last_file else so_far
        self._links[edge] = file, before, so_far.joined(now)
        if before and before.shared_with(now) >= 0 and not self._clash:
            with suppress(InputError):  # the earlier files have a gap here
                if math.dist(edge.to_parent(moment)[:3, 3], link.numbers[:3]) > _SAME_PLACE_METRES:
                    name = self._files[file].name
                    self._clash = f"{name!r} and an earlier file put {edge.child!r} in two places"

    def check(self) -> None:
        for (topic, _), spans in self._images.items():
            for one, other in pairwise(sorted(spans, key=spans.__getitem__)):
                if spans[one].overlaps(spans[other]):
                    names = self._files[one].name, self._files[other].name
                    self._clash = "{!r} and {!r} both have images of {!r}".format(*names, topic)
        if self._clash:
            raise InputError(
                f"{self._clash} at the same time, so they are not parts of one drive; give each "
                "drive as a log of its own"
            )
