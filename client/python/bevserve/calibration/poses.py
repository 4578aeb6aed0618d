"""Poses, from the conventions that tools write them in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from bevserve._arrays import ArrayLike, Matrix, invert, to_matrix, to_numbers
from bevserve.errors import InputError, unknown

# From x right, y down, z forward to x forward, y left, z up.
OPTICAL_TO_BODY = np.array([[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]], np.float64)


def is_named_optical(frame: str) -> bool:
    """ROS keeps the word for frames with z forward, so it prevails over --axes."""
    return "optical" in frame.lower()


def make_pose(rotation: ArrayLike, translation: ArrayLike) -> Matrix:
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = np.reshape(rotation, (3, 3)), np.reshape(translation, 3)
    return pose


def is_rigid(pose: Matrix) -> bool:
    """Whether a 4x4 matrix is a rotation and a translation, typed to a few decimals."""
    turn = pose[:3, :3]
    has_unit_axes = np.isfinite(pose).all() and np.allclose(turn @ turn.T, np.eye(3), atol=0.01)
    return bool(has_unit_axes and np.linalg.det(turn) > 0 and np.allclose(pose[3], (0, 0, 0, 1)))


def split_projection(projection: Matrix) -> tuple[Matrix, Matrix]:
    """KITTI's P as intrinsics, and the move from the first camera that its fourth column holds."""
    intrinsics = projection[:3, :3]
    if np.linalg.det(intrinsics) == 0:
        raise InputError("a projection matrix is singular; was it left unfilled?")
    return intrinsics, make_pose(np.eye(3), np.linalg.solve(intrinsics, projection[:3, 3]))


def from_xyzw(quaternion: ArrayLike, translation: ArrayLike) -> Matrix:
    numbers = to_numbers(quaternion)
    # Allows for one typed to two decimals.
    if numbers.shape != (4,) or not abs(np.linalg.norm(numbers) - 1) < 0.02:
        raise InputError(f"{numbers.tolist()} is not a unit quaternion")
    return make_pose(Rotation.from_quat(numbers).as_matrix(), translation)


def from_wxyz(quaternion: ArrayLike, translation: ArrayLike) -> Matrix:
    return from_xyzw(np.roll(to_numbers(quaternion), -1), translation)


def from_rpy(radians: ArrayLike, translation: ArrayLike) -> Matrix:
    """Roll, pitch and yaw are about the fixed axes x, y and z in turn, as in URDF and tf."""
    return make_pose(Rotation.from_euler("xyz", radians).as_matrix(), translation)


def place_by_anchor(
    poses: Mapping[str, Matrix], anchor: str, anchor_to_ego: Matrix
) -> dict[str, Matrix]:
    """Moves `poses`, which share a frame, to the ego frame, given where one of them is in it."""
    if anchor not in poses:
        raise unknown("--pose", anchor, poses)
    common_to_ego = anchor_to_ego @ invert(poses[anchor])
    return {name: common_to_ego @ pose for name, pose in poses.items()}


def mean_pose(poses: Sequence[Matrix]) -> Matrix:
    stack = np.array(poses)
    turn = Rotation.from_matrix(stack[:, :3, :3]).mean()
    return make_pose(turn.as_matrix(), stack[:, :3, 3].mean(0))


@dataclass(frozen=True)
class Conventions:
    """What bare numbers cannot say. Each is demanded only where it matters."""

    quaternion: str | None = None  # "xyzw" or "wxyz"
    angles: str | None = None  # "degrees" or "radians"
    axes: str | None = None  # "optical" or "body"

    def pose(self, values: ArrayLike) -> Matrix:
        """From x, y, z with a quaternion or with roll, pitch and yaw; or from a matrix."""
        numbers = to_numbers(values).ravel()
        if not np.isfinite(numbers).all():
            raise InputError("every number must be finite")
        if len(numbers) in (12, 16):
            return to_matrix(numbers, 4)
        at, turn = numbers[:3], numbers[3:]
        if len(turn) == 4:
            if self.quaternion not in ("xyzw", "wxyz"):
                raise InputError("give --quaternion xyzw, as ROS has it, or wxyz, as nuScenes has")
            return (from_xyzw if self.quaternion == "xyzw" else from_wxyz)(turn, at)
        if len(turn) != 3:
            forms = "x,y,z with roll,pitch,yaw or a quaternion; or a 3x4 or 4x4 matrix"
            raise InputError(f"got {len(numbers)} numbers; give {forms}")
        if self.angles not in ("degrees", "radians") and turn.any():
            raise InputError("give --angles degrees or --angles radians")
        return from_rpy(np.radians(turn) if self.angles == "degrees" else turn, at)

    def camera_pose(self, values: ArrayLike) -> Matrix:
        return self.to_optical(self.pose(values))

    def to_optical(self, pose: Matrix) -> Matrix:
        """The pose of a camera's optical frame, from that of the frame that `axes` describes."""
        if self.axes not in ("optical", "body"):
            raise InputError(
                "give --axes optical, if the pose is of a frame with z forward and y down, or "
                "--axes body, if it has x forward and z up"
            )
        return pose @ OPTICAL_TO_BODY if self.axes == "body" else pose
