"""A vehicle's pose between two known ones, in a recording and in a live rig."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import numpy as np
from scipy.spatial.transform import Rotation

from bevserve._arrays import Matrix
from bevserve.calibration.poses import make_pose
from bevserve.errors import InputError
from bevserve.rig import EgoMotion

T = TypeVar("T")
PoseNumbers = Sequence[float]  # x, y, z, qx, qy, qz, qw

# Over so long a gap and so far, a straight line no longer says where a vehicle was.
_DROPOUT_NS, _DROPOUT_METRES = 2 * 10**9, 1
# What no vehicle does between the exposures of one frame.
_JUMP_METRES, _MOST_METRES_A_SECOND = 0.5, 100


def interpolate(before: PoseNumbers, after: PoseNumbers, share: float) -> Matrix:
    """Along the shorter arc. SciPy's Slerp takes several times as long for one rotation."""
    start, end = np.array(before), np.array(after)
    first, second = start[3:] / math.hypot(*before[3:]), end[3:] / math.hypot(*after[3:])
    cosine = float(first @ second)
    angle = math.acos(min(abs(cosine), 1))
    weights = [math.sin(part * angle) if angle else part for part in (1 - share, share)]
    turn = weights[0] * first + math.copysign(weights[1], cosine) * second
    position = (1 - share) * start[:3] + share * end[:3]
    return make_pose(Rotation.from_quat(turn).as_matrix(), position)


def is_dropout(before: PoseNumbers, after: PoseNumbers, nanoseconds: int) -> bool:
    """Whether two poses are too far apart to interpolate between."""
    return abs(nanoseconds) > _DROPOUT_NS and math.dist(before[:3], after[:3]) > _DROPOUT_METRES


def _jump_between(one: Matrix, other: Matrix, nanoseconds: int) -> float:
    """The metres between two poses of one frame, if no vehicle goes so far so soon; or else 0."""
    metres = math.dist(one[:3, 3], other[:3, 3])
    return metres if metres > _JUMP_METRES + _MOST_METRES_A_SECOND * abs(nanoseconds) / 1e9 else 0


def ego_motion_at(
    reference: T,
    exposures: Mapping[str, T],
    pose_at: Callable[[T], Matrix],
    stamp_of: Callable[[T], int],
    mend: str,
    world: str = "the world",
) -> EgoMotion:
    """From the frame's own moment and each camera's. `mend` is for a pose that jumps."""
    poses = {moment: pose_at(moment) for moment in {reference, *exposures.values()}}
    for moment, pose in poses.items():
        if metres := _jump_between(pose, poses[reference], stamp_of(moment) - stamp_of(reference)):
            raise InputError(
                f"the vehicle jumps {metres:.1f} m in {world} between two cameras' exposures; "
                f"{mend}"
            )
    return EgoMotion(poses[reference], {name: poses[moment] for name, moment in exposures.items()})
