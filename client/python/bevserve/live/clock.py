"""Refuses stamps that cannot be nanoseconds on the one clock of a live rig."""

from numbers import Integral

from bevserve.errors import InputError

POSES = ""  # as a source; any other is a camera's name
MOST_SKEW_NS = 10 * 10**9  # more than any sensor's latency

# No camera runs at 500 Hz, and one that is stamped in microseconds seems at least that fast.
_SHORTEST_PERIOD_NS = 2 * 10**6
_IF_SET = "or call reset() if the clock was set"


class Clock:
    def __init__(self) -> None:
        self._last: dict[str, int] = {}  # by source
        self._newest: tuple[int, float, str] | None = None  # a stamp, its arrival and its source

    def admit(self, source: str, stamp_ns: int, now: float) -> int:
        """Returns the stamp as an int. `now` is in seconds, on this host's monotonic clock."""
        if isinstance(stamp_ns, bool) or not isinstance(stamp_ns, Integral):
            raise InputError(f"got {stamp_ns!r:.60}; give nanoseconds, as an integer")
        stamp = int(stamp_ns)
        if not 0 <= stamp < 2**63:
            raise InputError(f"got {stamp}; give nanoseconds, from 0 to 2**63")
        self._check_skew(stamp, now)
        last = self._last.get(source)
        if last is not None and stamp < last:
            raise InputError(f"{stamp} is before the last one, {last}; push in order, {_IF_SET}")
        # Counted from the last one that was admitted, stamps in a wrong unit would soon look right.
        self._last[source] = stamp
        if last is not None and source != POSES and stamp - last < _SHORTEST_PERIOD_NS:
            raise InputError(
                f"it is only {stamp - last} after the last one; give nanoseconds, not "
                "microseconds, milliseconds or seconds, and push each image once"
            )
        if self._newest is None or stamp >= self._newest[0]:
            self._newest = stamp, now, source
        return stamp

    def _check_skew(self, stamp: int, now: float) -> None:
        if self._newest is None:
            return
        newest, arrival, source = self._newest
        if not -MOST_SKEW_NS <= stamp - newest <= MOST_SKEW_NS + (now - arrival) * 1e9:
            raise InputError(
                f"{stamp} is {abs(stamp - newest) / 1e9:.0f} s from {newest}, the newest stamp of "
                f"{repr(source) if source else 'a pose'}; give nanoseconds on one clock, {_IF_SET}"
            )
