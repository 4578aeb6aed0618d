"""Decides which of a live rig's images make a frame, without knowing those still to come."""

from collections import deque
from collections.abc import Sequence
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

from bevserve._stamps import frame_period, is_in_frame, nearest, shows_missing_frame
from bevserve.frame import StreamImage

_MOST_WAITING = 64  # of one camera's images; with so many, the next frame waits no longer
_REMEMBERED = 10  # stamps, which give a camera's period


class Image(NamedTuple):
    content: StreamImage
    arrival: float  # seconds, on this host's monotonic clock


class Match(NamedTuple):
    """The next frame, as far as its images have come."""

    time: int
    stamps: dict[str, int]  # by camera
    is_settled: bool  # no image that is still to come could change it
    deadline: float  # on the clock of the arrivals


class _Camera:
    def __init__(self, name: str) -> None:
        self.name = name
        self.waiting: dict[int, Image] = {}  # by stamp, in order
        self.stamps: deque[int] = deque(maxlen=_REMEMBERED)
        self.period: int | None = None
        self.phase = 0  # from the time of its last frame to its image's stamp

    def add(self, stamp: int, image: Image) -> None:
        self.waiting[stamp] = image
        self.stamps.append(stamp)
        if len(self.stamps) > 1:
            self.period = median_low(later - earlier for earlier, later in pairwise(self.stamps))

    def may_have_nearer(self, time: int, own: int | None) -> bool:
        """Whether an image that is still to come may be nearer to `time` than that at `own`."""
        if self.stamps and self.stamps[-1] >= time:
            return False
        return own is None or not self.period or 2 * (time - own) > self.period

    def discard_unpaired(self, until: int) -> None:
        """The one place where an image that is in no frame leaves the rig."""
        for stamp in [stamp for stamp in self.waiting if stamp <= until]:
            del self.waiting[stamp]


class LivePairing:
    """A frame is an image of the first camera, with the nearest in time of each other's.

    Where the first camera has lost images, the others' make frames without it. Not thread-safe.
    """

    def __init__(self, names: Sequence[str], tolerance_ns: int, deadline_seconds: float) -> None:
        self._cameras = {name: _Camera(name) for name in names}
        self._first, *self._others = self._cameras.values()
        self._tolerance_ns, self._deadline_seconds = tolerance_ns, deadline_seconds
        self._last: list[int] = []  # the time of the last frame, if there was one
        self._closed_until = -1  # an image up to this stamp is too late for its frame

    def add(self, name: str, stamp: int, image: Image) -> None:
        """Each camera's stamps must rise."""
        camera = self._cameras[name]
        camera.add(stamp, image)
        camera.discard_unpaired(self._closed_until)
        if len(camera.waiting) > _MOST_WAITING:  # and yet they have made no frame
            camera.discard_unpaired(next(iter(camera.waiting)))

    def newest_stamp(self, name: str) -> int | None:
        return max(self._cameras[name].stamps, default=None)

    def _period(self) -> int:
        others = (camera.period for camera in self._others)
        return frame_period(self._first.period, others, is_chosen=True)

    def _next_start(self) -> tuple[int, float] | None:
        """The next frame's time, and the arrival from which its deadline counts."""
        starts = [(stamp, image.arrival) for stamp, image in self._first.waiting.items()]
        frames = [*self._last, *self._first.waiting]
        period = self._period() or 2 * self._tolerance_ns
        expected = self._last[0] + period if self._last else 0
        for camera in self._others:
            for stamp, image in camera.waiting.items():
                time = stamp - camera.phase
                if time > self._closed_until and shows_missing_frame(time, frames, period):
                    # A faster camera's image may come well before the first camera's is due.
                    starts.append((time, image.arrival + max(expected - time, 0) / 1e9))
                    break
        return min(starts, default=None)

    def next_match(self) -> Match | None:
        if (start := self._next_start()) is None:
            return None
        time, arrival = start
        later = [stamp for stamp in self._first.waiting if stamp > time]
        if not later and (period := self._period()):
            later = [time + period]
        stamps, is_settled = {}, True
        for camera in self._cameras.values():
            own = nearest(camera.waiting, time) if camera.waiting else None
            if own is not None and is_in_frame(own, time, self._last + later, self._tolerance_ns):
                stamps[camera.name] = own
                is_settled &= own <= time or bool(later)  # or the next frame may be nearer to it
            is_settled &= not camera.may_have_nearer(time, stamps.get(camera.name))
        is_full = any(len(camera.waiting) >= _MOST_WAITING for camera in self._cameras.values())
        return Match(time, stamps, is_settled, 0 if is_full else arrival + self._deadline_seconds)

    def take(self, match: Match) -> dict[str, StreamImage]:
        """Ends the frame that next_match() gave, and returns its images."""
        self._last, self._closed_until = [match.time], match.time
        if self._first.name not in match.stamps:
            # That image must not make the frame again, if it is only late.
            self._closed_until += min(self._period() // 2, self._tolerance_ns)
        images = {}
        for name, stamp in match.stamps.items():
            camera = self._cameras[name]
            images[name], camera.phase = camera.waiting.pop(stamp).content, stamp - match.time
        for name, camera in self._cameras.items():
            camera.discard_unpaired(max(self._closed_until, match.stamps.get(name, -1)))
        return images
