"""The rates of a recording's cameras, and the offsets between their clocks."""

from collections.abc import Iterator
from itertools import islice, pairwise
from statistics import median_low
from typing import Literal, NamedTuple

from bevserve.logs.recording import Recording

_SAMPLE = 1000  # a median is of so many images, from the start
_GAP = 1.5  # periods between two images, beyond which one is missing
FAR_NS = 10**9  # more than a camera's latency could explain
_NEAR_NS = 2 * 10**8  # within this, or two periods, one camera may just have started first
_AGREEMENT = 0.1  # between the offsets at the start and at the end


class Timing(NamedTuple):
    images: int
    rate_hz: float | None  # None for a single image
    gaps: int


class Offset(NamedTuple):
    """How far one topic's stamps are ahead of another's."""

    nanoseconds: int
    # "span": it starts and ends that much later. "arrival": its stamps are that much further ahead
    # of the recorder's clock. "phase": neither is so, and this is to the nearest image.
    evidence: Literal["span", "arrival", "phase"]


def _stamps(recording: Recording, topic: str) -> Iterator[int]:
    return (stamp for stamp, _ in recording.images.each(topic))


def _intervals(recording: Recording, topic: str) -> Iterator[int]:
    return (later - earlier for earlier, later in pairwise(_stamps(recording, topic)))


def _period(recording: Recording, topic: str) -> int | None:
    intervals = list(islice(_intervals(recording, topic), _SAMPLE))
    return median_low(intervals) if intervals else None


def timing_of(recording: Recording, topic: str) -> Timing:
    images = recording.images.count(topic)
    if not (period := _period(recording, topic)):
        return Timing(images, None, 0)
    gaps = sum(interval > _GAP * period for interval in _intervals(recording, topic))
    return Timing(images, 1e9 / period, gaps)


def _lead_on_recorder(recording: Recording, topic: str) -> int:
    images = islice(recording.images.each(topic), _SAMPLE)
    return int(median_low(stamp - log_time for stamp, (log_time, *_) in images))


def offset_between(recording: Recording, topic: str, reference: str, known: int = 0) -> Offset:
    """What is left once `known` nanoseconds are taken from the topic's stamps."""
    ends = zip(recording.ends_of(topic), recording.ends_of(reference), strict=True)
    start, end = (own.stamp - known - other.stamp for own, other in ends)
    period = _period(recording, reference) or 0
    if abs(start) > max(_NEAR_NS, 2 * period) and abs(end - start) < _AGREEMENT * abs(start):
        return Offset(start, "span")
    lead = _lead_on_recorder(recording, topic) - _lead_on_recorder(recording, reference)
    if abs(lead) > FAR_NS and abs(lead - known) > FAR_NS:
        return Offset(lead - known, "arrival")
    times = (time + known for time in islice(_stamps(recording, reference), _SAMPLE))
    phases = (recording.images.nearest(topic, time)[0] - time for time in times)
    return Offset(median_low(phases), "phase")
