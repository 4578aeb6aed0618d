"""The frames of a recording."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from bevserve._arrays import Matrix
from bevserve.errors import InputError, unknown, within
from bevserve.frame import Frame
from bevserve.images import RawImage
from bevserve.logs import clocks
from bevserve.logs.camera_track import CameraTrack
from bevserve.logs.cameras import Source
from bevserve.logs.log import Entry, Place
from bevserve.logs.options import RecordingOptions
from bevserve.logs.pixels import Pixels, size_of_file
from bevserve.logs.recording import Recording
from bevserve.logs.timeline import Timeline
from bevserve.logs.transforms import Moment
from bevserve.rig import Camera, EgoMotion, Rig

_DARK_BITS = 12  # a 16-bit image within so many bits is nearly black in its top 8


def _check_size(size: tuple[int, int] | None, camera: Camera) -> None:
    if size and size != (camera.width, camera.height) and camera.image_to_input is None:
        raise InputError(
            f"its image is {size[0]} x {size[1]}, and its calibration is for {camera.width} x "
            f"{camera.height}; give a calibration at the image's resolution with --rig FILE"
        )


class RecordedLog:
    """A frame is an image of the first camera, with the nearest in time of each other's.

    Its id is that image's stamp in nanoseconds. `faults` are what stands in the way of every frame,
    and if there are any, the log has no frames.
    """

    def __init__(
        self, recording: Recording, sources: list[Source], options: RecordingOptions
    ) -> None:
        self._recording, self._options = recording, options
        names = [source.name for source in sources]
        for name in options.clock_offsets.keys() - set(names):
            raise unknown("camera in --clock-offset", name, names)
        self._tracks = [CameraTrack(recording, source, options) for source in sources]
        self._frames = Timeline()  # under "": the moment of each camera's image, by its name
        self.notes: list[str] = []
        self.faults: list[str] = []
        checks = [self._check_world_frame]
        for track in self._tracks:
            checks += [track.check_pose, partial(self._check_images, track)]
        checks += [partial(self._check_clock, track) for track in self._tracks[1:]]
        for check in checks:
            try:
                check()
            except InputError as error:
                self.faults.append(str(error))
        self.notes += dict.fromkeys(note for track in self._tracks for note in track.notes)
        if not self.faults:
            self._match()

    def _check_world_frame(self) -> None:
        if self._options.world_frame:
            with within("--world-frame"):
                self._tracks[0].first_success(self._ego_to_world)

    def _try_image(self, track: CameraTrack, moment: Moment) -> Pixels:
        stamp = moment.stamp + track.clock_offset
        pixels = self._recording.read(track.source.topic, stamp, self._options.pixels)
        size = size_of_file(pixels.image) if isinstance(pixels.image, bytes) else pixels.size
        _check_size(size, track.unplaced_camera(moment))
        return pixels

    def _check_video(self, track: CameraTrack) -> None:
        """By its first picture alone, since a later one would need all those before it."""
        topic = track.source.topic
        first = self._recording.ends_of(topic)[0]
        pixels = self._recording.read(topic, first.stamp, self._options.pixels)
        _check_size(pixels.size, track.first_success(track.unplaced_camera))
        if gaps := clocks.timing_of(self._recording, topic).gaps:
            self.notes.append(
                f"the video on {topic!r} has {gaps} gaps. If packets were lost there, its pictures "
                "are smeared until the next key frame"
            )

    def _check_stills(self, track: CameraTrack) -> None:
        brightest = track.first_success(partial(self._try_image, track)).brightest
        is_dark = brightest is not None and not brightest >> _DARK_BITS
        if is_dark and self._options.pixels.bit_depth == 16:
            self.notes.append(
                f"the first 16-bit image of {track.source.topic!r} reaches only {brightest}, so it "
                "is nearly black; if the sensor has 10 or 12 bits, give --bit-depth"
            )

    def _check_images(self, track: CameraTrack) -> None:
        track.check_lens()
        is_video = self._recording.topics[track.source.topic].is_video
        with within(track.source.topic):
            (self._check_video if is_video else self._check_stills)(track)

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
        offset = self._offset(track)
        message = self._describe_offset(track, offset.nanoseconds)
        is_sure = offset.evidence == "span" and abs(offset.nanoseconds) > clocks.FAR_NS
        if is_sure and track.source.name not in self._options.clock_offsets:
            raise InputError(f"{message}, and if it is right, give an offset of 0")
        if offset.evidence != "phase":
            self.notes.append(message)

    def _match(self) -> None:
        first, used, partial_frames = self._tracks[0], 0, 0
        for stamp, (log_time, *_) in self._recording.images.each(first.source.topic):
            time = stamp - first.clock_offset
            moments = {first.source.name: Moment(time, log_time)}
            for track in self._tracks[1:]:
                own = track.moment_near(time)
                # Each must be the other's nearest, so no image serves two frames.
                if own.stamp == time or (
                    abs(own.stamp - time) <= self._options.tolerance_ns
                    and first.moment_near(own.stamp).stamp == time
                ):
                    moments[track.source.name] = own
            if len(moments) < len(self._tracks) and not self._options.allow_missing:
                partial_frames += 1
                continue
            used += len(moments)
            self._frames.add("", time, moments)
        total = sum(self._recording.images.count(track.source.topic) for track in self._tracks)
        if not used:
            self.faults.append(self._why_no_frames())
            return
        if partial_frames:
            self.notes.append(f"{partial_frames} frames lack a camera within --tolerance-ms")
        if used < total:
            self.notes.append(f"{total - used} of {total} images are in no frame")

    def _why_no_frames(self) -> str:
        offsets = {track: self._offset(track).nanoseconds for track in self._tracks[1:]}
        worst = max(offsets, key=lambda track: abs(offsets[track]))
        return (
            "it holds no frames in which all cameras are within --tolerance-ms. Typically "
            f"{self._describe_offset(worst, offsets[worst])}, or else raise --tolerance-ms, or "
            "choose the cameras with --camera NAME=TOPIC"
        )

    def __len__(self) -> int:
        return self._frames.count("")

    def __iter__(self) -> Iterator[Entry]:
        for time, stored in self._frames.each(""):
            moments = {name: Moment(*moment) for name, moment in stored.items()}
            reference = moments[self._tracks[0].source.name]
            load = partial(self._load, reference, moments)
            yield Entry(str(time), load, partial(self._locate, reference))

    def _ego_to_world(self, moment: Moment) -> Matrix:
        ego, world = self._options.ego_frame, self._options.world_frame
        return self._recording.transforms.lookup(ego, world, moment) if world else np.eye(4)

    def _locate(self, moment: Moment) -> Place:
        frame = self._options.world_frame or self._options.ego_frame
        return Place(moment.stamp, frame, self._ego_to_world(moment))

    def _image(self, track: CameraTrack, moment: Moment, camera: Camera) -> RawImage | bytes:
        topic, stamp = track.source.topic, moment.stamp + track.clock_offset
        with within(topic):
            pixels = self._recording.read(topic, stamp, self._options.pixels)
            _check_size(pixels.size, camera)
        return pixels.image

    def _load(self, reference: Moment, moments: dict[str, Moment]) -> Frame:
        cameras, images, poses = [], {}, {}
        for track in self._tracks:
            name = track.source.name
            moment = moments.get(name, reference)
            cameras.append(track.camera_at(moment))
            poses[name] = self._ego_to_world(moment)
            if name in moments:
                images[name] = self._image(track, moment, cameras[-1])
        given = self._options.rig
        rig = Rig(cameras, given.ego_to_grid if given else None)
        frame = Frame(rig, images, id=str(reference.stamp), timestamp_ns=reference.stamp)
        if self._options.world_frame:
            frame.ego_motion = EgoMotion(poses[cameras[0].name], poses)
        return frame
