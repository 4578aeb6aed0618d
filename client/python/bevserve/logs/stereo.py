"""The baseline in the fourth column of a stereo pair's second P.

image_geometry projects points of the first camera's frame through that P, and ROS asks both
cameras to name that frame. Many drivers give the second camera its own frame all the same, and
then tf already holds the baseline.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from bevserve._arrays import Matrix
from bevserve.calibration.poses import make_pose
from bevserve.errors import InputError
from bevserve.logs.cameras import Source
from bevserve.logs.recording import Recording
from bevserve.logs.timeline import END_OF_TIME
from bevserve.logs.transforms import Moment

Info = Mapping[str, Any]

_PARALLEL = 0.9  # the least cosine between the optical axes of a pair
_FOCAL_TOLERANCE = 0.01  # rectification gives both cameras one focal length
_PLACE_TOLERANCE = 0.2  # of the baseline


def baseline_of(info: Info) -> Matrix:
    """The camera's position in the first camera's rectified frame; zeros for any other camera."""
    projection = np.reshape(info["p"], (3, 4)) if len(info["p"]) == 12 else np.zeros((3, 4))
    focal_lengths = projection.diagonal()[:2]
    if not focal_lengths.all():
        return np.zeros(3)
    return np.append(-projection[:2, 3] / focal_lengths, 0)


def calibrated_info(recording: Recording, topic: str, stamp: int) -> Info:
    """That at `stamp`, or the last if it has no P: a driver may start with zeros."""
    infos: list[Info] = [recording.infos.latest(topic, time)[1] for time in (stamp, END_OF_TIME)]
    return infos[0] if any(infos[0]["p"]) else infos[1]


def _rectification(info: Info) -> Matrix:
    """From the camera's own frame to its rectified one."""
    is_given = len(info["r"]) == 9 and any(info["r"])
    return make_pose(info["r"], np.zeros(3)) if is_given else np.eye(4)


class FirstCamera(NamedTuple):
    """Of a stereo pair whose second camera names this one's frame."""

    info: Info | None  # None if the log lacks it; the frame is then taken to be the rectified one

    def place(self, second: Info) -> Matrix:
        """From the second camera's own optical frame to this one's."""
        to_first = _rectification(self.info).T if self.info else np.eye(4)
        return to_first @ make_pose(np.eye(3), baseline_of(second)) @ _rectification(second)


def _parallel_frames(
    recording: Recording, frame: str, others: Iterable[str], moment: Moment
) -> Iterator[Matrix]:
    """The positions in `frame` of those that look the same way."""
    for other in others:
        with suppress(InputError):  # tf does not join them, so it is not of the pair
            lookup = recording.transforms.lookup
            pose = np.eye(4) if other == frame else lookup(other, frame, moment)
            if pose[2, 2] > _PARALLEL:
                yield pose[:3, 3]


def find_first_camera(
    recording: Recording, source: Source, info: Info, moment: Moment
) -> FirstCamera | None:
    """None if the source's frame is its own. `info` is the source's, and has a baseline."""
    baseline, has_partner = baseline_of(info), False
    length = np.linalg.norm(baseline)
    for topic, frame in recording.info_frames.items():
        other = calibrated_info(recording, topic, moment.stamp)
        if baseline_of(other).any() or len(other["p"]) != 12:
            continue
        if abs(other["p"][0] / info["p"][0] - 1) < _FOCAL_TOLERANCE:
            for position in _parallel_frames(recording, source.frame, [frame], moment):
                if np.linalg.norm(position) < _PLACE_TOLERANCE * length:
                    return FirstCamera(other)
                has_partner = True
    # The first camera may not have been recorded, and yet have its frame in tf.
    positions = _parallel_frames(recording, source.frame, recording.transforms.frames, moment)
    if has_partner or any(
        np.linalg.norm(p + baseline) < _PLACE_TOLERANCE * length for p in positions
    ):
        return None
    return FirstCamera(None)
