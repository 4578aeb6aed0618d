"""Decodes a video stream, and finds its pictures by their stamps."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, Generic, TypeVar

import av
from av import VideoFrame

from bevserve.errors import InputError
from bevserve.logs.video_index import CodedPicture

T = TypeVar("T")
Decoded = Iterator[tuple[int, VideoFrame]]  # with their stamps, which rise

_MOST_HELD = 16  # the longest run of B-frames that encoders make


def packet_of(data: bytes) -> Any:
    packet = av.Packet(len(data))  # with the padding that FFmpeg needs
    packet.update(data)
    return packet


def new_decoder(codec: str) -> av.VideoCodecContext:
    decoder = av.CodecContext.create(codec, "r")
    assert isinstance(decoder, av.VideoCodecContext)
    return decoder


class _SoundDecoder:
    """Gives out no picture that is damaged, or that builds on one which is damaged or lost.

    FFmpeg marks a damaged picture, but not those that inherit the damage. So after any fault the
    decoder starts afresh, and is silent until a key frame or a whole intra refresh. A frame's `pts`
    is its packet's number.
    """

    def __init__(self, decoder: av.VideoCodecContext) -> None:
        self._decoder = decoder
        # Only this decoder knows for itself when it has recovered without a key frame.
        self._needs_key_frame = decoder.name != "h264"
        if decoder.name == "h264":
            decoder.thread_count = 1  # with threads for slices, it does not mark lost ones
        self._has_started = False
        self._unseen: set[int] = set()  # given to the decoder, and not yet back
        # B-frames wait here for the later picture that they build on, which may prove damaged.
        self._held: deque[VideoFrame] = deque()

    def _hold(self, frames: list[VideoFrame]) -> None:
        for frame in frames:
            if frame.pts is None:
                continue
            if not self._has_started:
                if self._needs_key_frame and not frame.key_frame:
                    continue
                self._has_started = True
                self._unseen = {number for number in self._unseen if number > frame.pts}
            self._unseen.discard(frame.pts)
            self._held.append(frame)

    def restart(self, first_lost: int) -> list[VideoFrame]:
        """Returns the sound pictures that were still to come."""
        with suppress(av.FFmpegError):
            self._hold(self._decoder.decode(None))
        self._decoder.flush_buffers()
        first_lost = min([first_lost, *(f.pts or 0 for f in self._held if f.is_corrupt)])
        sound = [frame for frame in self._held if (frame.pts or 0) < first_lost]
        self._has_started, self._unseen, self._held = False, set(), deque()
        return sound

    def decode(self, packet: Any, number: int) -> list[VideoFrame]:
        packet.pts, packet.dts = number, None
        # Those that it never gives back, such as the pictures before a key frame, are forgotten.
        self._unseen = {number, *(n for n in self._unseen if n > number - 2 * _MOST_HELD)}
        try:
            self._hold(self._decoder.decode(packet))
        except av.FFmpegError:
            return self.restart(number)
        if any(frame.is_corrupt for frame in self._held):
            return self.restart(number + 1)
        ready, awaited = [], min(self._unseen, default=number + 1)
        while self._held and ((self._held[0].pts or 0) < awaited or len(self._held) > _MOST_HELD):
            ready.append(self._held.popleft())
        return ready


def decode(decoder: av.VideoCodecContext, coded: Iterable[tuple[CodedPicture, Any]]) -> Decoded:
    """Takes each picture with its packet, in the order of decoding."""
    sound, stamps = _SoundDecoder(decoder), dict[int | None, int]()

    def frames() -> Iterator[VideoFrame]:
        number = -1
        for number, (picture, packet) in enumerate(coded):
            if picture.is_shown and picture.is_timed:
                stamps[number] = picture.stamp
            stamps.pop(number - 4 * _MOST_HELD, None)
            is_whole = picture.parts and packet.size  # an empty packet would end the stream
            # Damage to the pictures before an IDR must show now, or it would cost those after.
            if picture.follows_loss or picture.is_idr or not is_whole:
                yield from sound.restart(number)
            if is_whole:
                yield from sound.decode(packet, number)
        yield from sound.restart(number + 1)

    return ((stamps[frame.pts], frame) for frame in frames() if frame.pts in stamps)


class VideoCursor(Generic[T]):
    """Decodes forwards and holds one picture. To go back, it calls `decode` to start again."""

    def __init__(self, decode: Callable[[], Iterator[tuple[int, T]]]) -> None:
        self._decode = decode
        self._rewind()

    def _rewind(self) -> None:
        self._pictures = self._decode()
        self._current: tuple[int, T] | None = None
        self._last_asked: int | None = None

    def picture_at(self, stamp: int) -> T:
        if self._last_asked is not None and stamp < self._last_asked:
            self._rewind()
        self._last_asked = stamp
        if self._current is None or self._current[0] < stamp:
            self._current = next((item for item in self._pictures if item[0] >= stamp), None)
        if self._current is None or self._current[0] != stamp:
            raise InputError(
                "the video has no whole picture at this time, since this packet or an earlier one "
                "is lost or malformed; it recovers at its next key frame. If its stamps have a gap "
                "only because the camera dropped pictures, give --accept video_gap"
            )
        return self._current[1]
