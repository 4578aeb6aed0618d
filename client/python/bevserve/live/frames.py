"""Forms a live rig's frames from its images and poses, or says why one cannot be formed."""

from typing import NamedTuple

import grpc

from bevserve._motion import PoseNumbers
from bevserve.errors import InputError, ServerError, within
from bevserve.frame import Frame, StreamImage
from bevserve.live.clock import POSES, Clock
from bevserve.live.pairing import Image, LivePairing, Match
from bevserve.live.poses import Poses
from bevserve.rig import Rig


class Formed(NamedTuple):
    frame: Frame
    fault: ServerError | None = None  # why it cannot be sent


class FrameFormer:
    """Does no waiting and has no lock. Each `now` is in seconds, on a monotonic clock."""

    def __init__(
        self, rig: Rig, allow_missing: bool, tolerance_ms: float, deadline_ms: float
    ) -> None:
        self._rig, self._allow_missing = rig, allow_missing
        self._tolerance_ns = round(tolerance_ms * 1e6)
        self._clock, self._poses = Clock(), Poses()
        self._pairing = LivePairing(rig.names, self._tolerance_ns, deadline_ms / 1e3)
        self.deadline: float | None = None  # of the frame that next_frame() last found waiting

    def add_image(self, camera: str, stamp_ns: int, image: StreamImage, now: float) -> None:
        with within(f"stamp_ns of {camera!r}"):
            stamp = self._clock.admit(camera, stamp_ns, now)
        self._pairing.add(camera, stamp, Image(image, now))

    def add_pose(self, stamp_ns: int, pose: PoseNumbers, now: float) -> None:
        with within("stamp_ns of a pose"):
            self._poses.add(self._clock.admit(POSES, stamp_ns, now), pose)

    def next_frame(self, now: float) -> Formed | None:
        """None until a frame is complete, or has reached its deadline."""
        match = self._pairing.next_match()
        self.deadline = match.deadline if match else None
        if match is None:
            return None
        exposures = {name: match.stamps.get(name, match.time) for name in self._rig.names}
        has_poses = self._rig.stationary or self._poses.reach(max(match.time, *exposures.values()))
        if now < match.deadline and not (match.is_settled and has_poses):
            return None
        images = self._pairing.take(match)
        frame = Frame(self._rig, images, id=str(match.time), timestamp_ns=match.time)
        try:
            self._check_cameras(match)
            if not self._rig.stationary:
                frame.ego_motion = self._poses.motion(match.time, exposures, self._tolerance_ns)
        except InputError as error:
            frame.images = None
            return Formed(frame, ServerError(grpc.StatusCode.INVALID_ARGUMENT, str(error)))
        return Formed(frame)

    def _check_cameras(self, match: Match) -> None:
        missing = [name for name in self._rig.names if name not in match.stamps]
        if missing and not (self._allow_missing and match.stamps):
            causes = "; ".join(self._why_missing(name, match.time) for name in missing)
            raise InputError(
                f"{causes}. If a camera is late, raise deadline_ms; if it fires at other times, "
                "raise tolerance_ms; if it is slower, put it first in the rig. To go on without "
                "it, give the model `cameras` and `strict_cameras: false`"
            )

    def _why_missing(self, name: str, time: int) -> str:
        if (newest := self._pairing.newest_stamp(name)) is None:
            return f"{name!r} has pushed no image"
        side = "before" if newest < time else "after"
        return (
            f"{name!r} has no image for this frame, and its newest is "
            f"{abs(newest - time) / 1e9:.3f} s {side} it"
        )
