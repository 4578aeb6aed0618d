"""A video file for each camera."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import av
from av.bitstream import BitStreamFilterContext

from bevserve.errors import InputError, printable, within
from bevserve.logs.options import PixelOptions, RecordingOptions
from bevserve.logs.pixels import Pixels
from bevserve.logs.recording import ImageTopic, Recording
from bevserve.logs.storage import Report
from bevserve.logs.video import Decoded, decode, packet_of
from bevserve.logs.video_headers import COUNTED_CODECS, Header, reader_for
from bevserve.logs.video_index import VideoIndex
from bevserve.logs.video_packets import AnnexB

_BARE_FORMATS = "h264", "hevc"  # these keep no time for a picture, so FFmpeg would guess one
_UNSIZED_FORMATS = *_BARE_FORMATS, "mpegts"  # these do not show that their last packet is cut
_FORMATS = "mov,matroska,avi,mpegts,h264,hevc"  # no playlists, which would open other files
_DURATION_TAG = re.compile(r"(\d+):(\d+):(\d+\.?\d*)")  # Matroska's, for one stream of several
_SHORTFALL = 1.5  # periods by which a whole file's pictures may end before it says that they do


class _VideoFile:
    """Its first video stream. Stamps are the file's own, or else a count at its frame rate."""

    def __init__(self, container: av.container.InputContainer) -> None:
        if not container.streams.video:
            raise InputError("it has no video stream; move it out of the log")
        self._container, self.stream = container, container.streams.video[0]
        if (context := self.stream.codec_context) is None:
            raise InputError("FFmpeg has no decoder for its video; convert it to H.264 or H.265")
        self.codec, self._format = context.name, container.format.name
        self.is_bare = self._format in _BARE_FORMATS
        self.rate = context.framerate or self.stream.guessed_rate or Fraction(25)
        tick = 1 / self.rate if self.is_bare else self.stream.time_base or Fraction(0)
        self._tick_ns = tick * 10**9
        self.is_cut_short = False  # known once index() has returned

    def packets(self) -> Iterator[Any]:
        try:
            yield from (packet for packet in self._container.demux(self.stream) if packet.size)
        except av.FFmpegError:
            self.is_cut_short = True

    def _stamp(self, number: int, packet: Any) -> int | None:
        # An AVI file has a slot for each picture in the order of decoding, and leaves a dropped
        # picture's empty.
        ticks = number if self.is_bare else packet.dts if self._format == "avi" else packet.pts
        return None if ticks is None else round(ticks * self._tick_ns)

    def _header_reader(self) -> Callable[[Any], Header]:
        read = reader_for(self.codec)
        if self.codec not in COUNTED_CODECS:
            # FFmpeg infers an AVI file's pts from the kinds of its pictures.
            return lambda packet: replace(read(packet), order=packet.pts)
        convert = self.annex_b_converter()
        return lambda packet: read(memoryview(convert(packet)))

    def annex_b_converter(self) -> Callable[[Any], bytes]:
        """It gives nothing for a packet that is malformed."""
        to_annex_b = BitStreamFilterContext(f"{self.codec}_mp4toannexb", self.stream)

        def convert(packet: Any) -> bytes:
            try:
                return b"".join(map(bytes, to_annex_b.filter(packet_of(bytes(packet)))))
            except av.FFmpegError:
                return b""

        return convert

    def _stated_seconds(self) -> float:
        """How long the file says that its video is; 0 if it does not say."""
        stream = self.stream
        if self._format == "avi":
            return float(stream.frames * (stream.time_base or 0))
        if "matroska" in self._format and len(self._container.streams) == 1:
            return (self._container.duration or 0) / av.time_base
        if match := _DURATION_TAG.fullmatch(stream.metadata.get("DURATION", "")):
            return 3600 * int(match[1]) + 60 * int(match[2]) + float(match[3])
        return 0

    def index(self, options: RecordingOptions) -> VideoIndex:
        """It has a picture for each packet. None is decoded."""
        gaps_may_be_losses = self._format != "avi" and "video_gap" not in options.accept
        index, read_header = VideoIndex(self.codec, gaps_may_be_losses), self._header_reader()
        count, latest = 0, (0, 0)  # the stamp and the duration of the last to be shown
        for packet in self.packets():
            stamp = self._stamp(count, packet)
            is_shown = stamp is not None and not packet.is_discard
            index.add_picture(stamp or 0, read_header(packet), is_shown, packet.is_corrupt)
            count, latest = count + 1, max(latest, (stamp or 0, packet.duration or 0))
        index.finish(may_end_early=self._format in _UNSIZED_FORMATS)
        end = (latest[0] + latest[1] * self._tick_ns) / 1e9
        if "mov" in self._format:
            self.is_cut_short |= count < len(self.stream.index_entries)
        self.is_cut_short |= self._stated_seconds() - end > _SHORTFALL / self.rate
        return index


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


def _decode(path: Path, index: VideoIndex, count: int | None) -> Decoded:
    with _open(path) as file:
        coded = zip(index.pictures(), file.packets(), strict=False)
        yield from decode(file.stream.codec_context, islice(coded, count))


def _annex_b(path: Path, index: VideoIndex, count: int | None) -> AnnexB:
    with _open(path) as file:
        coded = zip(index.pictures(), map(file.annex_b_converter(), file.packets()), strict=False)
        yield from islice(coded, count)


class VideoRecording(Recording):
    """A file, or a folder of them. It has neither camera info nor tf."""

    def __init__(
        self,
        files: Sequence[Path],
        options: RecordingOptions,
        report_damage: Report,
        progress: Callable[[float], object],
    ) -> None:
        super().__init__(files, options)
        for number, file in enumerate(files):
            progress(number / len(files))
            with within(file.name):
                self._index(file, report_damage)

    def _index(self, path: Path, report_damage: Report) -> None:
        topic, count = printable(path.name), None
        with _open(path) as file:
            index = file.index(self._options)
        if file.is_cut_short:
            self.cut_short.append(topic)
        if file.is_bare:
            self.notes.append(
                f"{topic!r} holds no times, so its pictures are counted from 0 s at "
                f"{float(file.rate):g} a second"
            )
            if (count := index.first_loss()) is not None:
                report_damage(
                    f"{topic} has lost a picture after its first {count}, so the later ones "
                    "cannot be counted; record to .mkv or .ts, which keep times"
                )
        for picture in islice(index.pictures(), count):
            if picture.is_shown:
                self.images.add(topic, picture.stamp, [picture.stamp])
        self.topics[topic] = ImageTopic(file.codec, path.stem, is_video=True)
        readers = partial(_decode, path, index, count), partial(_annex_b, path, index, count)
        if not self._start_video(topic, index, *readers):
            raise InputError("it has no key frame that can be decoded; move it out of the log")

    def read(self, topic: str, stamp: int, options: PixelOptions) -> Pixels:
        return self._read_video(topic, stamp, options)
