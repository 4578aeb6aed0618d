"""Finds the pictures of a video stream by their stamps."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

import av
from av import VideoFrame

from bevserve.errors import InputError

Decoded = Iterator[tuple[int, VideoFrame]]  # with their stamps, which rise


def pictures_of(
    decoder: av.VideoCodecContext, packet: "av.Packet[av.VideoStream] | None"
) -> list[VideoFrame] | None:
    """Those that the packet completes, or None if it is malformed. No packet ends the stream."""
    try:
        return decoder.decode(packet)
    except av.FFmpegError:
        return None


def _packet(stamp: int, data: memoryview) -> Any:
    packet = av.Packet(len(data))  # with the padding that FFmpeg needs
    packet.update(bytes(data))
    packet.pts = stamp
    return packet


def decode_packets(codec: str, packets: Iterable[tuple[int, memoryview]]) -> Decoded:
    """`packets` have their stamps, and are in the order of decoding."""
    decoder = av.CodecContext.create(codec, "r")
    assert isinstance(decoder, av.VideoCodecContext)
    # An empty packet would end the stream.
    for packet in chain((_packet(stamp, data) for stamp, data in packets if data), [None]):
        yield from ((f.pts, f) for f in pictures_of(decoder, packet) or () if f.pts is not None)


class VideoCursor:
    """Decodes forwards and holds one picture. To go back, it calls `decode` to start again."""

    def __init__(self, decode: Callable[[], Decoded]) -> None:
        self._decode = decode
        self._rewind()

    def _rewind(self) -> None:
        self._pictures = self._decode()
        self._current: tuple[int, VideoFrame] | None = None
        self._last_asked: int | None = None

    def first_stamp(self) -> int | None:
        """Of the first picture that can be decoded."""
        return next((stamp for stamp, _ in self._decode()), None)

    def picture_at(self, stamp: int) -> VideoFrame:
        if self._last_asked is not None and stamp < self._last_asked:
            self._rewind()
        self._last_asked = stamp
        if self._current is None or self._current[0] < stamp:
            self._current = next((item for item in self._pictures if item[0] >= stamp), None)
        if self._current is None or self._current[0] != stamp or self._current[1].is_corrupt:
            raise InputError(
                "the video has no whole picture at this time, since this packet or an earlier one "
                "is lost or malformed; it recovers at its next key frame"
            )
        return self._current[1]
