"""The frames of a recording."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import combinations
from operator import attrgetter

import numpy as np

from bevserve._arrays import Matrix, pose_of_grid
from bevserve._motion import ego_motion_at
from bevserve.errors import InputError, unknown, within
from bevserve.frame import Frame, StreamImage
from bevserve.images import RawImage
from bevserve.logs import clocks
from bevserve.logs.camera_track import CameraTrack
from bevserve.logs.cameras import CHOOSE, CameraChooser, Source
from bevserve.logs.coded_image import CodedImage
from bevserve.logs.image_checks import check_images, check_size
from bevserve.logs.log import Entry, Place
from bevserve.logs.options import EVERY_CAMERA, NO_WORLD, RecordingOptions
from bevserve.logs.pairing import Moments, Pairing
from bevserve.logs.recording import Recording
from bevserve.logs.tf_choice import choose_tf
from bevserve.logs.transforms import Moment
from bevserve.logs.world import World, find_world, unused_motion
from bevserve.rig import Camera, EgoMotion, Rig

_SAME_POSE = 1e-3  # in metres, and in radians


class RecordedLog:
    """A frame's id is its time in nanoseconds, which is the stamp of the first camera's image.

    `faults` are what stands in the way of every frame, and if there are any, the log has no frames.
    """

    def __init__(self, recording: Recording, options: RecordingOptions) -> None:
        self._recording, self._options = recording, options
        self.notes = list(recording.notes)
        self.faults: list[str] = []
        self.sources: list[Source] = []
        self.world: World | None = None
        self._tracks: list[CameraTrack] = []
        self._other_tf: list[str] = []  # the topics of other vehicles
        self._pairing: Pairing | None = None
        if not self._run(self._choose_cameras):
            return
        checks: list[Callable[[], None]] = [self._find_world, self._check_grid_frame]
        for track in self._tracks:
            topic = recording.topics[track.source.topic]
            checks += [track.check_pose, partial(check_images, track, topic, options.accept)]
        checks += [partial(self._check_clock, track) for track in self._tracks[1:]]
        for check in checks:
            self._run(check)
        self.notes += dict.fromkeys(note for track in self._tracks for note in track.notes)
        if not self.faults and self._run(self._check_poses_differ):
            self._run(self._pair)

    def _run(self, step: Callable[[], None]) -> bool:
        try:
            step()
        except InputError as error:
            self.faults.append(str(error))
            return False
        return True

    def _choose_cameras(self) -> None:
        recording, options = self._recording, self._options
        chooser = CameraChooser(recording, options)
        try:
            self.sources = chooser.choose()
        finally:
            self.notes += chooser.notes
        self.faults += chooser.doubts
        names = [source.name for source in self.sources]
        for flag, given in (
            ("--clock-offset", options.clock_offsets),
            ("--encoding", options.encodings),
        ):
            for name in given.keys() - {*names, EVERY_CAMERA}:
                raise unknown(f"camera in {flag}", name, names)
        self._other_tf = choose_tf(recording, self.sources, options)
        self.notes += (f"{t!r} is left out: it is another vehicle's tf" for t in self._other_tf)
        self._tracks = [CameraTrack(recording, source, options) for source in self.sources]

    def _first_moment(self) -> Moment:
        return self._tracks[0].moment_near(self._tracks[0].ends()[0])

    def _find_world(self) -> None:
        options = self._options
        self.world = find_world(self._recording, options, self._first_moment(), self._other_tf)
        if options.temporal and not self.world and not options.stationary:
            raise InputError(
                f"history and tracks need the motion of {options.ego_frame!r}, and neither tf nor "
                "an Odometry topic has it; record it, name the frames with --ego-frame and "
                "--world-frame, or give --stationary if the rig never moves"
            )
        if options.world_frame or options.temporal:
            self._check_motion()

    def _check_motion(self) -> None:
        if self.world:
            with within(f"the motion in {self.world.frame!r}"):
                self._tracks[0].first_success(self.world.ego_to_world)

    def _check_grid_frame(self) -> None:
        with within("--grid-frame"):
            self._tracks[0].first_success(self._ego_to_grid)

    def _check_poses_differ(self) -> None:
        if self._options.cameras or self._options.rig:
            return
        poses = {t.source.topic: t.first_success(t.camera_at).camera_to_ego for t in self._tracks}
        for one, other in combinations(poses, 2):
            if np.abs(poses[one] - poses[other]).max() < _SAME_POSE:
                raise InputError(
                    f"{one!r} and {other!r} have one pose, so one may show labels or a copy of the "
                    f"other; {CHOOSE}"
                )

    def _offset(self, track: CameraTrack) -> clocks.Offset:
        first = self._tracks[0]
        known = track.clock_offset - first.clock_offset
        return clocks.offset_between(self._recording, track.source.topic, first.source.topic, known)

    def _describe_offset(self, track: CameraTrack, nanoseconds: int) -> str:
        name, seconds = track.source.name, round(abs(nanoseconds) / 1e9, 3)
        side = "ahead of" if nanoseconds > 0 else "behind"
        total = round((nanoseconds + track.clock_offset) / 1e9, 3)
        return (
            f"the stamps of {name!r} are {seconds:.15g} s {side} those of "
            f"{self._tracks[0].source.name!r}; if its clock is wrong, give "
            f"--clock-offset {f'{name}={total:.15g}'!r}"
        )

    def _check_clock(self, track: CameraTrack) -> None:
        """Images that are far apart in time can still match, if the offset is whole periods."""
        given = self._options.clock_offsets.get(track.source.name)
        if given == 0 or "clock" in self._options.accept:
            return
        if (offset := self._offset(track)).evidence != "phase":
            mend = "an offset of 0" if given is None else "--accept clock"
            message = self._describe_offset(track, offset.nanoseconds)
            raise InputError(f"{message}, and if it is right, give {mend}")

    def _why_no_frames(self) -> str:
        offsets = {track: self._offset(track).nanoseconds for track in self._tracks[1:]}
        worst = max(offsets, key=lambda track: abs(offsets[track]))
        return (
            "it holds no frames in which all cameras are within --tolerance-ms. Typically "
            f"{self._describe_offset(worst, offsets[worst])}, or else raise --tolerance-ms, or "
            "choose the cameras with --camera NAME=TOPIC"
        )

    def _pair(self) -> None:
        recording, options = self._recording, self._options
        pairing = Pairing(recording, self._tracks, options)
        may_lack_one = options.allow_missing and "missing_camera" in options.accept
        if not pairing.whole_count and not may_lack_one:
            raise InputError(self._why_no_frames())
        if pairing.is_staggered:
            self._check_motion()
        if pairing.is_staggered and not self.world and options.world_frame != NO_WORLD:
            if frame := unused_motion(recording, options, self._first_moment()):
                raise InputError(
                    f"its cameras fire at different times, and it has the motion of {frame!r} but "
                    f"not of {options.ego_frame!r}; name the vehicle's frame with --ego-frame, or "
                    f"give --world-frame {NO_WORLD} if the vehicle stands still"
                )
            self.notes.append("it has no odometry, so the vehicle is taken to stand still")
        if count := pairing.count + pairing.left_out_count - pairing.whole_count:
            self.notes.append(f"{count} frames lack a camera within --tolerance-ms")
        if pairing.unpaired_images:
            self.notes.append(f"{pairing.unpaired_images} images are in no frame")
        self._pairing = None if self.faults else pairing

    @property
    def whole_frames(self) -> int:
        """How many have all the cameras."""
        return self._pairing.whole_count if self._pairing else 0

    @property
    def follows_motion_unasked(self) -> bool:
        """Whether a frame depends on the odometry, though no flag names it."""
        is_staggered = self._pairing is not None and self._pairing.is_staggered
        return is_staggered and self.world is not None and not self._options.world_frame

    def __len__(self) -> int:
        return self._pairing.count if self._pairing else 0

    def __iter__(self) -> Iterator[Entry]:
        for at, moments in self._pairing or ():
            load, locate = partial(self._load, at, moments), partial(self._locate, at)
            yield Entry(str(at.stamp), load, locate, at.stamp)

    def _ego_to_grid(self, moment: Moment) -> Matrix | None:
        options = self._options
        if options.grid_frame:
            return self._recording.transforms.lookup(options.ego_frame, options.grid_frame, moment)
        return options.rig.ego_to_grid if options.rig else None

    def _locate(self, at: Moment) -> Place:
        ego_to_grid = self._ego_to_grid(at)
        if not self.world:
            pose = pose_of_grid(np.eye(4), ego_to_grid)
            return Place(at.stamp, self._options.ego_frame, pose, self._options.stationary)
        with suppress(InputError):  # a frame that does not need the pose has a result without it
            pose = pose_of_grid(self.world.ego_to_world(at), ego_to_grid)
            return Place(at.stamp, self.world.frame, pose)
        return Place(at.stamp, self.world.frame, None)

    def _ego_motion(self, at: Moment, moments: Moments) -> EgoMotion | None:
        options, world = self._options, self.world
        is_staggered = any(moment.stamp != at.stamp for moment in moments.values())
        if not world or not (is_staggered or options.temporal or options.world_frame):
            return None
        each = {source.name: moments.get(source.name, at) for source in self.sources}
        mend = "give a --world-frame that does not jump, such as odom"
        return ego_motion_at(
            at, each, world.ego_to_world, attrgetter("stamp"), mend, repr(world.frame)
        )

    def _image(self, track: CameraTrack, moment: Moment, camera: Camera) -> StreamImage:
        read = partial(self._pixels, track, moment, camera)
        with within(track.source.topic):
            group = track.group_at(moment)
        size = self._recording.topics[track.source.topic].size
        is_coded = group.packets and size == (camera.width, camera.height)
        return CodedImage.of(group, read) if is_coded else read()

    def _pixels(self, track: CameraTrack, moment: Moment, camera: Camera) -> RawImage | bytes:
        with within(track.source.topic):
            pixels = track.pixels_at(moment)
            check_size(pixels.size, camera)
        return pixels.image

    def _load(self, at: Moment, moments: Moments) -> Frame:
        for source in () if self._options.allow_missing else self.sources:
            if source.name not in moments:
                raise InputError(
                    f"{source.name!r} has no image within --tolerance-ms. If it is slower than the "
                    "others, name it first with --camera; to leave out such frames, give --accept "
                    "missing_camera"
                )
        cameras, images = [], {}
        for track in self._tracks:
            name = track.source.name
            cameras.append(track.camera_at(moments.get(name, at)))
            if name in moments:
                images[name] = self._image(track, moments[name], cameras[-1])
        rig = Rig(cameras, self._ego_to_grid(at), self._options.stationary and not self.world)
        frame = Frame(rig, images, id=str(at.stamp))
        frame.timestamp_ns, frame.ego_motion = at.stamp, self._ego_motion(at, moments)
        return frame
