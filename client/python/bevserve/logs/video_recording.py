"""A video file for each camera."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from functools import partial
from itertools import count, dropwhile
from pathlib import Path

import av

from bevserve.errors import InputError, printable, within
from bevserve.logs import pixels
from bevserve.logs.kinds import VIDEO_SUFFIXES, files_in
from bevserve.logs.options import PixelOptions
from bevserve.logs.pixels import Pixels
from bevserve.logs.recording import ImageTopic, Recording
from bevserve.logs.storage import Report
from bevserve.logs.video import Decoded, VideoCursor, pictures_of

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
        context = self.stream.codec_context
        self.rate = context.framerate or self.stream.guessed_rate or Fraction(25)
        self.is_whole = True  # known once the packets have ended

    def _stamp(self, number: int, pts: int | None) -> int:
        if self.is_timed and pts is not None and self.stream.time_base:
            return round(pts * self.stream.time_base * 10**9)
        return round(number / self.rate * 10**9)

    def _packets(self) -> "Iterator[tuple[int, av.Packet[av.VideoStream]]]":
        """With their numbers, from the first key frame on."""
        packets = enumerate(packet for packet in self._container.demux(self.stream) if packet.size)
        try:
            yield from dropwhile(lambda item: not item[1].is_keyframe, packets)
        except av.FFmpegError:
            self.is_whole = False

    def stamps(self) -> Iterator[int]:
        """In the order of decoding. No picture is decoded."""
        return (self._stamp(n, p.pts) for n, p in self._packets() if not p.is_discard)

    def pictures(self) -> Decoded:
        decoder, numbers = self.stream.codec_context, None
        for number, packet in self._packets():
            numbers = numbers or count(number)
            frames = pictures_of(decoder, packet)
            if frames is None and not self.is_timed:
                return  # the later pictures would be miscounted
            yield from ((self._stamp(next(numbers), f.pts), f) for f in frames or ())
        if numbers:
            frames = pictures_of(decoder, None)
            yield from ((self._stamp(next(numbers), f.pts), f) for f in frames or ())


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
        self._cursors: dict[str, VideoCursor] = {}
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
        self._cursors[topic] = cursor = VideoCursor(partial(_pictures, path))
        if (first := cursor.first_stamp()) is None or not found:
            raise InputError("it has no key frame that can be decoded; move it out of the log")
        self.images.remove_before(topic, first)
        frame = cursor.picture_at(first)
        self.topics[topic] = ImageTopic(
            codec, path.stem, (frame.width, frame.height), is_video=True
        )

    def read(self, topic: str, stamp: int, options: PixelOptions) -> Pixels:
        return pixels.from_video_frame(self._cursors[topic].picture_at(stamp), options)
