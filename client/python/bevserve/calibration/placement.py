"""Where each camera is on the vehicle, from --pose and from a file's tree of frames."""

from collections.abc import Mapping
from functools import partial

from bevserve._arrays import Matrix
from bevserve.calibration.frames import FrameTree, Mounting
from bevserve.calibration.poses import Conventions, is_named_optical
from bevserve.errors import InputError, unknown, within

POSE_FORM = "NAME=x,y,z,roll,pitch,yaw"


class Placement:
    """`poses` are --pose's, as NUMBERS or NUMBERS@PARENT by name. They overrule those of `tree`."""

    def __init__(
        self, tree: FrameTree, poses: Mapping[str, str], conventions: Conventions, ego_frame: str
    ) -> None:
        self._tree, self._conventions, self._ego_frame = tree, conventions, ego_frame
        self._file_frames, self._given = tree.names, list(poses)
        self._parents = set()
        for name, text in poses.items():
            numbers, _, parent = text.partition("@")
            read_pose = partial(conventions.pose, numbers.replace(",", " ").split())
            tree.replace(name, Mounting(parent or ego_frame, read_pose, f"--pose {name}"))
            self._parents.add(parent)

    def has(self, frame: str) -> bool:
        return frame in self._file_frames or frame in self._given

    def loose_ends(self) -> list[str]:
        """The frames that only --pose names, and on which nothing is mounted."""
        return [name for name in self._given if name not in {*self._parents, *self._file_frames}]

    def pose(self, frame: str) -> Matrix:
        return self._tree.pose(frame, self._ego_frame)

    def camera_pose(self, name: str, frame: str, usual_axes: str | None = None) -> Matrix:
        """Of the optical frame of the camera that is mounted at `frame`."""
        if not self.has(frame):
            if not self._file_frames:
                raise InputError(
                    f"the file does not say where {name!r} is mounted; give --pose {POSE_FORM}, "
                    "or --urdf"
                )
            choices = unknown("frame", frame, self._file_frames)
            raise InputError(f"{choices}. Give the camera's frame with --frame {name}=FRAME")
        pose = self.pose(frame)
        named_optical = frame in self._file_frames and is_named_optical(frame)
        axes = "optical" if named_optical else self._conventions.axes or usual_axes
        with within(name):
            return Conventions(axes=axes).to_optical(pose)
