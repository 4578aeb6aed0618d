"""Chooses some of a log's frames, with the earlier ones that a temporal model needs for them."""

import math
import sys
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, groupby
from operator import attrgetter

from bevserve.errors import InputError
from bevserve.history import History
from bevserve.logs.log import Entry, Log

# Beyond a model's places: one for a frame that is only the nearest to its time, and one for the
# frame that a stereo encoder matched the oldest with.
_SPARE_PLACES = 2


@dataclass(frozen=True)
class Selection:
    """Times are seconds after the log's first frame, or if negative, before its last."""

    start: float | None = None
    end: float | None = None  # the frame at this time is left out
    every: int = 1

    @property
    def needs_times(self) -> bool:
        return self.start is not None or self.end is not None


class ChosenFrames:
    """Gives the entries that are wanted, each after those that its history needs.

    Where it passes over frames, the rest of the scene becomes a scene of its own.
    """

    def __init__(self, log: Log, selection: Selection, history: History | None) -> None:
        self._log, self._every = log, selection.every
        self._low, self._high = self._bounds(selection)
        places = max(history.frames, 1) + _SPARE_PLACES if history else 0
        # The earlier frames that are sent are the last so many, and all within so long.
        self._least = places * history.key_frame_step if history else 0
        if history and history.has_memory:
            self._least = sys.maxsize
        self._reach_ns = places * 1e9 * ((history.spacing_seconds or 0) if history else 0)

    def _bounds(self, selection: Selection) -> tuple[float, float]:
        if not selection.needs_times:
            return -math.inf, math.inf
        first, last = math.inf, -math.inf
        for entry in self._log:
            if entry.time is not None:
                first, last = min(first, entry.time), max(last, entry.time)
        if first > last:
            raise InputError("--start and --end need times, and its frames have none")

        def bound(seconds: float | None, default: float) -> float:
            if seconds is None:
                return default
            return (last if seconds < 0 else first) + round(seconds * 1e9)

        return bound(selection.start, -math.inf), bound(selection.end, math.inf)

    def _is_out_of_reach(self, earlier: Entry, entry: Entry) -> bool:
        if earlier.time is None or entry.time is None:
            return True
        return entry.time - earlier.time > self._reach_ns

    def __iter__(self) -> Iterator[Entry]:
        in_range, parts = count(), count()
        for _, scene in groupby(self._log, attrgetter("scene")):
            unwanted: deque[Entry] = deque()  # those since the last one that was wanted
            part = None
            for entry in scene:
                # One frame beyond the reach stays, since the server takes it after a gap.
                while len(unwanted) > self._least and (
                    not self._least or self._is_out_of_reach(unwanted[1], entry)
                ):
                    unwanted.popleft()
                    part = None
                # A frame whose time cannot be read is tried, so that its fault is named.
                is_in_range = entry.time is None or self._low <= entry.time < self._high
                if not (is_in_range and next(in_range) % self._every == 0):
                    unwanted.append(entry._replace(is_wanted=False))
                    continue
                part = part or f"part {next(parts)}"
                yield from (each._replace(scene=part) for each in (*unwanted, entry))
                unwanted.clear()
