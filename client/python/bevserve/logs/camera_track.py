"""A recorded camera's calibration at any time, from its camera info and tf."""

import copy
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from bevserve._arrays import Matrix
from bevserve.calibration import ros
from bevserve.calibration.poses import OPTICAL_TO_BODY, is_named_optical
from bevserve.errors import InputError, within
from bevserve.logs import stereo
from bevserve.logs.cameras import GIVE_RIG, Source
from bevserve.logs.coded_image import Group
from bevserve.logs.options import RecordingOptions
from bevserve.logs.pixels import Pixels
from bevserve.logs.recording import Recording
from bevserve.logs.transforms import Moment
from bevserve.rig import Camera

T = TypeVar("T")

_TRIES = 16  # moments at which a fault must show before it is taken to be in all frames


class CameraTrack:
    """Moments are on the clock of tf, which is the camera's less its --clock-offset."""

    def __init__(self, recording: Recording, source: Source, options: RecordingOptions) -> None:
        self.source = source
        self.clock_offset = round(options.clock_offsets.get(source.name, 0) * 1e9)
        self.pixel_options = options.pixels_of(source.name)
        self.notes: list[str] = []
        self._recording, self._options = recording, options
        self._first_camera: stereo.FirstCamera | None = None
        self._last: tuple[dict[str, Any], Camera] | None = None  # an info, and what it gave

    def moment_near(self, time: int) -> Moment:
        """That of the camera's nearest image."""
        moment = self._recording.moment_near(self.source.topic, time + self.clock_offset)
        return Moment(moment.stamp - self.clock_offset, moment.log_time)

    def ends(self) -> tuple[int, int]:
        """The times of the camera's first and last images."""
        first, last = self._recording.ends_of(self.source.topic)
        return first.stamp - self.clock_offset, last.stamp - self.clock_offset

    def successes(self, attempt: Callable[[Moment], T]) -> Iterator[T]:
        """Tries moments from the camera's first image to its last. If all fail, so does this."""
        first, last = self.ends()
        errors = []
        for step in range(_TRIES):
            try:
                yield attempt(self.moment_near(first + (last - first) * step // (_TRIES - 1)))
            except InputError as error:
                errors.append(error)
        if len(errors) == _TRIES:
            raise errors[-1]

    def first_success(self, attempt: Callable[[Moment], T]) -> T:
        return next(self.successes(attempt))

    def pixels_at(self, moment: Moment) -> Pixels:
        stamp = moment.stamp + self.clock_offset
        return self._recording.read(self.source.topic, stamp, self.pixel_options)

    def group_at(self, moment: Moment) -> Group:
        return self._recording.group_at(self.source.topic, moment.stamp + self.clock_offset)

    def check_lens(self) -> None:
        """Finds a fault that every camera info has, before any frame is sent."""
        self.first_success(self.unplaced_camera)

    def check_pose(self) -> None:
        """Likewise for tf. It also settles, for camera_at(), whether P's baseline applies."""
        if self._options.rig or self.source.name in self._options.poses:
            return
        transforms = self._recording.transforms
        if not transforms.frames:
            raise InputError(
                f"it has no tf, so nothing says where {self.source.name!r} is mounted; give the "
                "poses to `bevtools import log LOG --pose NAME=...`, and its rig to --rig FILE"
            )
        try:
            moment = self.first_success(self._if_placed)
        except InputError as error:
            mend = f"Name the vehicle's frame with --ego-frame, or {GIVE_RIG}"
            raise InputError(f"tf cannot place {self.source.name!r}: {error}. {mend}") from None
        self.notes += transforms.notes_on_path(self.source.frame, self._options.ego_frame, moment)
        self._settle_baseline(moment)

    def _if_placed(self, moment: Moment) -> Moment:
        self._frame_to_ego(moment)
        return moment

    def _settle_baseline(self, moment: Moment) -> None:
        source, stamp = self.source, moment.stamp + self.clock_offset
        info = stereo.calibrated_info(self._recording, source.info, stamp)
        if not (length := np.linalg.norm(stereo.baseline_of(info))):
            return
        self._first_camera = stereo.find_first_camera(self._recording, source, info, moment)
        self._last = None
        if self._first_camera:
            outcome = f"which moves it from {source.frame!r}, the frame of its pair's first camera"
        else:
            outcome = f"which tf already holds, since {source.frame!r} is the camera's own frame"
        self.notes.append(f"the P of {source.name!r} has a baseline of {length:.3f} m, {outcome}")

    def _info(self, moment: Moment) -> dict[str, Any]:
        stamp = moment.stamp + self.clock_offset
        info: dict[str, Any] = self._recording.infos.latest(self.source.info, stamp)[1]
        return info

    def unplaced_camera(self, moment: Moment) -> Camera:
        """Needs no tf: its pose is that in the frame that its images name, or else the rig's."""
        if self._options.rig:
            return self._options.rig.camera(self.source.name)
        info, options = self._info(moment), self._options
        if self._last and self._last[0] == info:
            return self._last[1]
        with within(self.source.info):
            ros.check_matrices(info, GIVE_RIG)
            pose = self._first_camera.place(info) if self._first_camera else np.eye(4)
            camera = ros.from_info(self.source.name, info, pose, options.images, options.lens)
            camera.validate()
        self._last = info, camera
        return camera

    def _frame_to_ego(self, moment: Moment) -> Matrix:
        options = self._options
        if self.source.name in options.poses:
            return options.poses[self.source.name]
        if not self.source.frame:
            raise InputError("neither its images nor its camera info have a frame_id")
        pose = self._recording.transforms.lookup(self.source.frame, options.ego_frame, moment)
        is_body = options.axes == "body" and not is_named_optical(self.source.frame)
        return pose @ OPTICAL_TO_BODY if is_body else pose

    def camera_at(self, moment: Moment) -> Camera:
        camera = copy.copy(self.unplaced_camera(moment))
        if not self._options.rig:
            camera.camera_to_ego = self._frame_to_ego(moment) @ camera.camera_to_ego
        return camera
