"""Decides which of the cameras' images make a frame."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from bevserve._stamps import frame_period, is_in_frame, shows_missing_frame
from bevserve.logs import clocks
from bevserve.logs.camera_track import CameraTrack
from bevserve.logs.options import RecordingOptions
from bevserve.logs.recording import Recording
from bevserve.logs.timeline import Timeline
from bevserve.logs.transforms import Moment

Moments = dict[str, Moment]  # of a frame's images, by camera

# A recorder hears its cameras start and stop at slightly different times. That may take a few
# periods, or a second of a long log, but beyond one frame never much of the log.
_ONE_FRAME = 1.5  # periods, with the time between exposures
_RAGGED_PERIODS, _RAGGED_NS, _RAGGED_SHARE, _MOST_RAGGED_SHARE = 2.5, 10**9, 0.02, 0.25


class Pairing:
    """A frame is an image of the first camera, with the nearest in time of each other's.

    Where the first camera has lost images, the others' make frames without it. A frame that lacks a
    camera is kept, so that its loss is known, unless it is at the log's ragged start or end.
    """

    def __init__(
        self, recording: Recording, tracks: Sequence[CameraTrack], options: RecordingOptions
    ) -> None:
        self._recording, self._tracks, self._options = recording, tracks, options
        self._frames = Timeline()  # under "": the log time, and the Moments unless it is left out
        self._paired: Counter[CameraTrack] = Counter()  # images
        self.count = self.whole_count = self.left_out_count = 0
        self.is_staggered = False  # whether any frame's images differ in time
        first, *others = tracks
        self._period = self._frame_period()
        self._running = {track: self._running_times(track) for track in tracks}
        for moment in self._moments_of(first):
            self._add(moment, first, moment)
        for track in others:
            if self._period and self._paired[track] < recording.images.count(track.source.topic):
                self._add_missing_frames(track)
        total = sum(recording.images.count(track.source.topic) for track in tracks)
        self.unpaired_images = total - self._paired.total()

    def _moments_of(self, track: CameraTrack) -> Iterator[Moment]:
        for stamp, (log_time, *_) in self._recording.images.each(track.source.topic):
            yield Moment(stamp - track.clock_offset, log_time)

    def _frame_period(self) -> float:
        """0 if no camera has two images."""
        first, *others = (clocks.period_of(self._recording, t.source.topic) for t in self._tracks)
        return frame_period(first, others, is_chosen=bool(self._options.cameras))

    def _running_times(self, track: CameraTrack) -> tuple[float, float]:
        """Between these the camera must have an image in every frame."""
        topics = self._recording.topics
        starts = {t: t.ends()[0] - topics[t.source.topic].lead_in for t in self._tracks}
        start, end = min(starts.values()), max(t.ends()[1] for t in self._tracks)
        ragged = max(_RAGGED_PERIODS * self._period, min(_RAGGED_NS, _RAGGED_SHARE * (end - start)))
        ragged = max(min(ragged, _MOST_RAGGED_SHARE * (end - start)), _ONE_FRAME * self._period)
        first, last = track.ends()
        return (
            first if starts[track] - start <= ragged else -math.inf,
            last if end - last <= ragged else math.inf,
        )

    def _is_in_frame(self, time: int, own: int, anchor: CameraTrack) -> bool:
        tolerance = self._options.tolerance_ns
        if anchor is self._tracks[0]:
            return is_in_frame(own, time, [anchor.moment_near(own).stamp], tolerance)
        # A frame that has been made already keeps an image that is as near to this one.
        rival = self._frames.nearest("", own)[0]
        return abs(own - rival) != abs(own - time) and is_in_frame(own, time, [rival], tolerance)

    def _add(self, at: Moment, anchor: CameraTrack, anchors_image: Moment) -> None:
        time, moments, is_ragged = at.stamp, Moments(), False
        for track in self._tracks:
            own = anchors_image if track is anchor else track.moment_near(time)
            is_sure = track is anchor or own.stamp == time
            if is_sure or self._is_in_frame(time, own.stamp, anchor):
                moments[track.source.name] = own
                self._paired[track] += 1
            else:
                is_ragged |= not self._running[track][0] <= time <= self._running[track][1]
        is_whole = len(moments) == len(self._tracks)
        may_be_left_out = is_ragged or "missing_camera" in self._options.accept
        is_kept = is_whole or self._options.allow_missing or not may_be_left_out
        self._frames.add("", time, [at.log_time, moments if is_kept else None])
        self.count += is_kept
        self.whole_count += is_whole
        self.left_out_count += not is_kept
        self.is_staggered |= any(moment.stamp != time for moment in moments.values())

    def _add_missing_frames(self, track: CameraTrack) -> None:
        first = self._tracks[0]
        known = track.clock_offset - first.clock_offset
        phase = clocks.phase_between(self._recording, track.source.topic, first.source.topic, known)
        phase = phase if abs(phase) <= self._options.tolerance_ns else 0
        for own in self._moments_of(track):
            time = own.stamp - phase
            if shows_missing_frame(time, [self._frames.nearest("", time)[0]], self._period):
                self._add(Moment(time, own.log_time), track, own)

    def __iter__(self) -> Iterator[tuple[Moment, Moments]]:
        for time, (log_time, stored) in self._frames.each(""):
            if stored:
                yield Moment(time, log_time), stored
