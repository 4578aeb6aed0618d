"""The rates of a recording's cameras, and the offsets between their clocks."""

from collections.abc import Iterator
from itertools import islice, pairwise
from statistics import median_low
from typing import Literal, NamedTuple

from bevserve.logs.recording import Recording

_SAMPLE = 1000  # a median is of so many images, from the start
_PHASE_SAMPLE = 200
_GAP = 1.5  # periods between two images, beyond which one is missing
_FAR_NS = 10**9  # more than a camera's latency could explain
_NEAR_NS = 2 * 10**8  # within this, or two periods, one camera may just have started first
_AGREEMENT = 0.1  # between the offsets at the start and at the end, beside a period or so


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


def period_of(recording: Recording, topic: str) -> int | None:
    intervals = list(islice(_intervals(recording, topic), _SAMPLE))
    return median_low(intervals) if intervals else None


def timing_of(recording: Recording, topic: str) -> Timing:
    images = recording.images.count(topic)
    if not (period := period_of(recording, topic)):
        return Timing(images, None, 0)
    gaps = sum(interval > _GAP * period for interval in _intervals(recording, topic))
    return Timing(images, 1e9 / period, gaps)


def _lead_on_recorder(recording: Recording, topic: str) -> int:
    images = islice(recording.images.each(topic), _SAMPLE)
    return int(median_low(stamp - log_time for stamp, (log_time, *_) in images))


def phase_between(recording: Recording, topic: str, reference: str, known: int = 0) -> int:
    """The usual time from an image of `reference` to the topic's nearest, less `known`."""
    first, last = (end.stamp for end in recording.ends_of(topic))
    margin = period_of(recording, reference) or 0
    times = (time + known for time in _stamps(recording, reference))
    # A camera that starts late or ends early has no image near the others.
    shared = list(islice((t for t in times if first - margin < t < last + margin), _PHASE_SAMPLE))
    shared = shared or [recording.ends_of(reference)[0].stamp + known]
    return median_low(recording.images.nearest(topic, time)[0] - time for time in shared)


def offset_between(recording: Recording, topic: str, reference: str, known: int = 0) -> Offset:
    """What is left once `known` nanoseconds are taken from the topic's stamps."""
    ends = zip(recording.ends_of(topic), recording.ends_of(reference), strict=True)
    start, end = (own.stamp - known - other.stamp for own, other in ends)
    period = period_of(recording, reference) or 0
    near = max(_NEAR_NS, 2 * period)

    def agree(one: int, other: int) -> bool:
        slack = _AGREEMENT * abs(one) + _GAP * period
        return min(abs(one), abs(other)) > near and abs(one - other) < slack

    if agree(start, end):
        return Offset(start, "span")
    lead = _lead_on_recorder(recording, topic) - _lead_on_recorder(recording, reference)
    # A converter may give each message its stamp as its log time, and then `lead` is 0.
    is_far = min(abs(lead), abs(lead - known)) > _FAR_NS
    if is_far or (abs(lead) > near and (agree(lead - known, start) or agree(lead - known, end))):
        return Offset(lead - known, "arrival")
    return Offset(phase_between(recording, topic, reference, known), "phase")
