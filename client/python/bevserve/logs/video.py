"""Finds the pictures of a video stream by their stamps."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

import av
from av import VideoFrame

from bevserve.errors import InputError

Decoded = Iterator[tuple[int, VideoFrame]]  # with their stamps, which rise


def decode_all(
    decoder: av.VideoCodecContext, packets: Iterable[Any]
) -> Iterator[VideoFrame | None]:
    """The pictures in the order of display, with a None wherever a packet is malformed."""
    for packet in chain(packets, [None]):  # None drains the decoder
        try:
            yield from decoder.decode(packet)
        except av.FFmpegError:
            yield None


def sound_only(frames: Iterable[VideoFrame | None]) -> Iterator[VideoFrame]:
    """Leaves out a corrupt picture, and those that build on it, up to the next key frame."""
    is_sound = True
    for frame in frames:
        is_sound = frame is not None and not frame.is_corrupt and (is_sound or frame.key_frame)
        if frame is not None and is_sound:
            yield frame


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
    frames = decode_all(decoder, (_packet(stamp, data) for stamp, data in packets if data))
    return ((frame.pts, frame) for frame in sound_only(frames) if frame.pts is not None)


class VideoCursor:
    """Decodes forwards and holds one picture. To go back, it calls `decode` to start again."""

    def __init__(self, decode: Callable[[], Decoded]) -> None:
        self._decode = decode
        self._rewind()

    def _rewind(self) -> None:
        self._pictures = self._decode()
        self._current: tuple[int, VideoFrame] | None = None
        self._last_asked: int | None = None

    def picture_at(self, stamp: int) -> VideoFrame:
        if self._last_asked is not None and stamp < self._last_asked:
            self._rewind()
        self._last_asked = stamp
        if self._current is None or self._current[0] < stamp:
            self._current = next((item for item in self._pictures if item[0] >= stamp), None)
        if self._current is None or self._current[0] != stamp:
            raise InputError(
                "the video has no whole picture at this time, since this packet or an earlier one "
                "is lost or malformed; it recovers at its next key frame"
            )
        return self._current[1]
