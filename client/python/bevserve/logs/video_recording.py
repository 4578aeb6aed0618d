"""A video file for each camera."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from functools import partial
from itertools import chain, dropwhile, islice, takewhile
from pathlib import Path

import av
from av import VideoFrame

from bevserve.errors import InputError, printable, within
from bevserve.logs.kinds import VIDEO_SUFFIXES, files_in
from bevserve.logs.options import PixelOptions
from bevserve.logs.pixels import Pixels
from bevserve.logs.recording import ImageTopic, Recording
from bevserve.logs.storage import Report
from bevserve.logs.video import Decoded, decode_all, sound_only

# These keep no time for a picture, so FFmpeg would guess one.
_UNTIMED_FORMATS = "h264", "hevc", "avi"
_FORMATS = "mov,matroska,avi,mpegts,h264,hevc"  # no playlists, which would open other files


class _VideoFile:
    """Its first video stream. Stamps are the file's own, or else a count at its frame rate."""

    def __init__(self, container: av.container.InputContainer) -> None:
        if not container.streams.video:
            raise InputError("it has no video stream; move it out of the log")
        self._container, self.stream = container, container.streams.video[0]
        self.is_timed = container.format.name not in _UNTIMED_FORMATS
        if (context := self.stream.codec_context) is None:
            raise InputError("FFmpeg has no decoder for its video; convert it to H.264 or H.265")
        self.rate = context.framerate or self.stream.guessed_rate or Fraction(25)
        self.is_whole = True  # known once the packets have ended

    def _stamp(self, pts: int) -> int:
        """In an untimed file, `pts` is the picture's number."""
        tick = self.stream.time_base if self.is_timed else 1 / self.rate
        assert tick
        return round(pts * tick * 10**9)

    def _packets(self) -> "Iterator[av.Packet[av.VideoStream]]":
        try:
            yield from (packet for packet in self._container.demux(self.stream) if packet.size)
        except av.FFmpegError:
            self.is_whole = False

    def stamps(self) -> Iterator[int]:
        """In the order of decoding. No picture is decoded."""
        for number, packet in enumerate(self._packets()):
            pts = packet.pts if self.is_timed else number
            if pts is not None and not packet.is_discard:
                yield self._stamp(pts)

    def _counted_frames(self) -> Iterator[VideoFrame]:
        """They end at a malformed packet, after which they would be miscounted."""
        packets = dropwhile(lambda item: not item[1].is_keyframe, enumerate(self._packets()))
        for first, key_frame in islice(packets, 1):
            from_key_frame = chain([key_frame], (packet for _, packet in packets))
            frames = takewhile(bool, decode_all(self.stream.codec_context, from_key_frame))
            for number, frame in enumerate(filter(None, frames), first):
                frame.pts = number
                yield frame

    def pictures(self) -> Decoded:
        decoder = self.stream.codec_context
        frames = decode_all(decoder, self._packets()) if self.is_timed else self._counted_frames()
        return ((self._stamp(f.pts), f) for f in sound_only(frames) if f.pts is not None)


@contextmanager
def _open(path: Path) -> Iterator[_VideoFile]:
    path.stat()  # a missing file gets the usual error
    try:
        # An absolute path is never taken for a URL.
        container = av.open(
            str(path.absolute()),
            container_options={"format_whitelist": _FORMATS},
            metadata_errors="replace",
        )
    except av.FFmpegError:
        raise InputError(
            "FFmpeg finds no video in it. An MP4 file has none until its recorder closes it; "
            "record to .mkv or .ts if the recorder may be killed"
        ) from None
    with container:
        yield _VideoFile(container)


def _pictures(path: Path) -> Decoded:
    with _open(path) as file:
        yield from file.pictures()


class VideoRecording(Recording):
    """A file, or a folder of them. It has neither camera info nor tf."""

    def __init__(
        self, path: Path, patience: int, report_damage: Report, progress: Callable[[float], object]
    ) -> None:
        super().__init__(files_in(path, VIDEO_SUFFIXES) if path.is_dir() else [path], patience)
        for number, file in enumerate(self.files):
            progress(number / len(self.files))
            with within(file.name):
                self._index(file, report_damage)

    def _index(self, path: Path, report_damage: Report) -> None:
        topic = printable(path.name)
        with _open(path) as file:
            for stamp in file.stamps():
                self.images.add(topic, stamp, [stamp])
            found = self.images.count(topic)
            if not file.is_whole:
                report_damage(f"{topic} cannot be read after its first {found} pictures")
            if not file.is_timed:
                self.notes.append(
                    f"{topic!r} holds no times, so its pictures are counted from 0 s at "
                    f"{float(file.rate):g} a second"
                )
            codec = file.stream.codec_context.name
        self.topics[topic] = ImageTopic(codec, path.stem, is_video=True)
        if not self._start_video(topic, partial(_pictures, path)) or not self.images.count(topic):
            raise InputError("it has no key frame that can be decoded; move it out of the log")

    def read(self, topic: str, stamp: int, options: PixelOptions) -> Pixels:
        return self._read_video(topic, stamp, options)
