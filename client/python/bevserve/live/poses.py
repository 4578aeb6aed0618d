"""A live rig's recent poses, and a frame's ego motion from them."""

from bisect import bisect_left
from collections import deque
from collections.abc import Mapping
from operator import itemgetter

from scipy.spatial.transform import Rotation

from bevserve._arrays import ArrayLike, Matrix, to_matrix
from bevserve._motion import PoseNumbers, ego_motion_at, interpolate, is_dropout
from bevserve.calibration.poses import is_rigid
from bevserve.errors import InputError
from bevserve.rig import EgoMotion

_MOST_POSES = 10_000  # ten seconds of the fastest odometry


def numbers_of(ego_to_world: ArrayLike) -> PoseNumbers:
    pose = to_matrix(ego_to_world, 4)
    if not is_rigid(pose):
        raise InputError("it is not a rotation and a translation; is it transposed or unfilled?")
    return (*pose[:3, 3], *Rotation.from_matrix(pose[:3, :3]).as_quat())


class Poses:
    """It interpolates, and never extrapolates."""

    def __init__(self) -> None:
        self._poses: deque[tuple[int, PoseNumbers]] = deque(maxlen=_MOST_POSES)

    def add(self, stamp: int, numbers: PoseNumbers) -> None:
        """In order. A second pose with one stamp replaces the first."""
        if self.reach(stamp):
            self._poses.pop()
        self._poses.append((stamp, numbers))

    def reach(self, stamp: int) -> bool:
        return bool(self._poses) and self._poses[-1][0] >= stamp

    def motion(self, time: int, exposures: Mapping[str, int], tolerance_ns: int) -> EgoMotion:
        mend = "push poses in a frame that does not jump, such as odom"
        return ego_motion_at(time, exposures, lambda at: self._at(at, tolerance_ns), int, mend)

    def _at(self, stamp: int, tolerance_ns: int) -> Matrix:
        if not self._poses:
            raise InputError(
                "no pose has come; call push_pose(), or make the rig `stationary` if it never moves"
            )
        if not self.reach(stamp):
            raise InputError(
                f"the newest pose is {(stamp - self._poses[-1][0]) / 1e9:.3f} s before an image; "
                "if the poses are late and have not stopped, raise deadline_ms"
            )
        index = bisect_left(self._poses, stamp, key=itemgetter(0))
        end, after = self._poses[index]
        if end == stamp:
            return interpolate(after, after, 0)
        if not index:
            raise InputError(
                f"the oldest pose is {(end - stamp) / 1e9:.3f} s after an image; start the poses "
                "first, on the cameras' clock"
            )
        start, before = self._poses[index - 1]
        is_near = min(stamp - start, end - stamp) <= tolerance_ns
        if is_dropout(before, after, end - start) and not is_near:
            raise InputError(
                f"no pose came for {(end - start) / 1e9:.3f} s, and the vehicle moved meanwhile; "
                "push poses more often"
            )
        return interpolate(before, after, (stamp - start) / (end - start))
