"""Sends each of a replay's video packets once on a stream, though later pictures need it too."""

import threading
from collections.abc import Iterator
from dataclasses import replace

from grpc import StatusCode

from bevserve import Result
from bevserve.errors import ServerError
from bevserve.frame import EncodedFrame
from bevserve.video import VideoPacket


class VideoRefusedError(Exception):
    """The server did not decode some packets, which the client's own decoder may."""


class PacketSender:
    """Takes frames that each have all their cameras' packets since a key frame."""

    def __init__(self, frames: Iterator[EncodedFrame]) -> None:
        self._lock = threading.Lock()  # held while the stream's thread reads the log
        self._frames = frames
        self._last_sent: dict[str, int] = {}  # a packet's index, by camera

    def __iter__(self) -> "PacketSender":
        return self

    def __next__(self) -> EncodedFrame:
        with self._lock:
            frame = next(self._frames)
        packets = {name: self._unsent(name, group) for name, group in frame.packets.items()}
        return replace(frame, packets=packets) if packets else frame

    def _unsent(self, camera: str, group: tuple[VideoPacket, ...]) -> tuple[VideoPacket, ...]:
        sent = self._last_sent.get(camera, -1) + 1 - group[0].index
        self._last_sent[camera] = group[-1].index
        return group[sent:] if 0 < sent < len(group) else group

    def checked(self, results: Iterator[Result]) -> Iterator[Result]:
        """Raises VideoRefusedError, once the log is free for another thread to read."""
        try:
            for result in results:
                error = result.error
                if error and (result.needs_key_frame or error.code == StatusCode.UNIMPLEMENTED):
                    self._give_up(error)
                yield result
        except ServerError as error:  # such as from a replica that could not rebuild the history
            if error.code in (StatusCode.UNIMPLEMENTED, StatusCode.FAILED_PRECONDITION):
                self._give_up(error)
            raise

    def _give_up(self, error: ServerError) -> None:
        if self._last_sent:
            with self._lock:
                self._frames = iter(())
            raise VideoRefusedError(error.message)
