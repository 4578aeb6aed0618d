"""How many of a live stream's frames may be under way, by the rule of client/cpp/live_window.h."""

from collections import deque

_REMEMBERED = 32
_QUEUED_RATIO = 1.5  # a frame that has waited behind one other takes twice as long
_JITTER_SECONDS = 0.02
_REMEMBERED_TRANSITS, _TRANSITS_FOR_SPEED = 8, 3
_CATCH_UP_SECONDS = 0.3


class LiveWindow:
    """Any more than `size` would only wait in the link's buffers, and grow stale there.

    As in TCP Vegas, it opens while answers come about as quickly as they ever do, and closes when
    they queue.
    """

    def __init__(self, most: int) -> None:
        self._most = most
        self._recent: deque[float] = deque(maxlen=_REMEMBERED)
        self.size = min(2, most)

    def note_answer(self, seconds: float, under_way: int) -> None:
        """For a frame that succeeded. `under_way` is how many there were once it had been sent."""
        self._recent.append(seconds)
        if seconds > _QUEUED_RATIO * min(self._recent) + _JITTER_SECONDS:
            self.size = max(1, min(under_way - 1, self.size))
        else:
            self.size = min(under_way + 1, self._most)


class LinkSpeed:
    """Tells when video should skip to a key frame, by the rule of client/cpp/live_window.h."""

    def __init__(self) -> None:
        self._recent: deque[tuple[float, int]] = deque(maxlen=_REMEMBERED_TRANSITS)

    def note_answer(self, seconds: float, size: int) -> None:
        """For a frame of `size` bytes that succeeded. `seconds` leaves out the server's own."""
        self._recent.append((seconds, size))

    def is_too_slow_for(self, size: int) -> bool:
        if not self._recent:
            return False
        latest = list(self._recent)[-_TRANSITS_FOR_SPEED:]
        expected = size * min(seconds / sent for seconds, sent in latest)
        return expected > min(seconds for seconds, _ in self._recent) + _CATCH_UP_SECONDS
