"""The rules by which images' stamps make frames, in a recording and in a live rig."""

from collections.abc import Iterable

TOLERANCE_MS = 50  # by default, between a frame's time and the stamp of any of its images

_NEW_FRAME_PERIODS = 0.75  # an image this far from every frame shows that one is missing
_MOST_RATE_RATIO = 3.5  # beyond this, the first camera is not slower by design, but failing


def frame_period(first: int | None, others: Iterable[int | None], is_chosen: bool) -> int:
    """From the cameras' periods; 0 if none is known. `is_chosen` if the user put them in order."""
    shortest = min(filter(None, others), default=first or 0)
    return first if first and (is_chosen or first <= _MOST_RATE_RATIO * shortest) else shortest


def nearest(times: Iterable[int], time: int) -> int:
    """The earlier, in a tie."""
    return min(times, key=lambda each: (abs(each - time), each))


def is_in_frame(stamp: int, time: int, other_frames: Iterable[int], tolerance_ns: int) -> bool:
    """Whether a camera's nearest image to the frame at `time` belongs to it.

    The frame must also be the image's nearest, so that no image serves two frames.
    """
    return abs(stamp - time) <= tolerance_ns and nearest([time, *other_frames], stamp) == time


def shows_missing_frame(time: int, frames: Iterable[int], period: float) -> bool:
    """Whether another camera's image for `time` shows that the first camera has lost one."""
    return all(abs(frame - time) > _NEW_FRAME_PERIODS * period for frame in frames)
