"""The backlog of a live stream, in which a newer frame replaces any that would have to wait."""

import time
from collections import deque
from itertools import chain

import grpc

from bevserve._backlog import Backlog
from bevserve._calls import Request
from bevserve._connection import Retries
from bevserve._live_window import LinkSpeed, LiveWindow
from bevserve.errors import ServerError
from bevserve.result import Result

_MOST_UNANSWERED = 4096  # of which all but a few have been dropped, and take a few bytes each
# A source that is always ready would otherwise spin a core on frames that are only dropped.
_REST_SECONDS = 0.005
_SKIPPED = "the link is too slow for this video, so the stream skips to a key frame"


class LiveBacklog(Backlog):
    """Holds at most `window` frames whole: the newest, and those under way.

    A frame that it drops is still sent, without its inputs, so that its answer keeps its place.
    Its video goes with the next whole frame, unless a key frame comes first.
    """

    def __init__(self, window: int, retries: Retries) -> None:
        super().__init__(window, retries, keep_frames=False)
        self._link = LiveWindow(max(window - 1, 1))
        self._speed = LinkSpeed()
        self._whole: list[int] = []  # the positions in the stream of the frames that have inputs
        # For the first of those, which this call has sent: when, how many it then had, and bytes.
        self._under_way: deque[tuple[float, int, int]] = deque()
        self._is_between_calls = False

    def has_room(self) -> bool:
        if super().has_room():
            return True
        if self._window == 1 or len(self._requests) >= _MOST_UNANSWERED:
            return False
        # The source may refill a frame's shared memory `window` frames later.
        reused = len(self._requests) - self._window
        return not any(self._requests[i].regions for i in self._whole_indices() if i <= reused)

    def rest_seconds(self) -> float:
        goes_at_once = self._requests and self._requests[-1].is_whole and self._spare_places() >= 0
        return _REST_SECONDS if self._requests and not goes_at_once else 0

    def add(self, request: Request) -> None:
        if request.is_whole:
            self._drop_beyond_window()
            self._whole.append(self._answered + len(self._requests))
        super().add(request)

    def _whole_indices(self) -> list[int]:
        return [sequence - self._answered for sequence in self._whole]

    def _spare_places(self) -> int:
        """In the window, once every whole frame is sent. It is negative if some must wait."""
        return (0 if self._is_between_calls else self._link.size) - len(self._whole)

    def _drop(self, index: int) -> None:
        self._requests[index] = self._requests[index].as_dropped()
        self._whole.remove(self._answered + index)

    def _drop_beyond_window(self) -> None:
        for index in reversed(self._whole_indices()[len(self._under_way) :]):
            if self._spare_places() < 0 or self._would_overwrite(index):
                self._drop(index)

    def _may_send_next(self) -> bool:
        has_place = len(self._under_way) < self._link.size
        return (has_place or not self._requests[self._sent].is_whole) and super()._may_send_next()

    def _send_next(self) -> bytes:
        self._is_between_calls = False
        index = self._sent
        if cameras := self._cameras_too_far_behind(index):
            self._drop(index)
            why = ServerError(grpc.StatusCode.ABORTED, _SKIPPED)
            self._requests[index] = self._requests[index]._replace(
                fault=why, needs_key_frame=cameras
            )
        message = super()._send_next()
        if self._requests[index].is_whole:
            self._under_way.append((time.monotonic(), len(self._under_way) + 1, len(message)))
        return message

    def _cameras_too_far_behind(self, index: int) -> tuple[str, ...]:
        """A frame that has a key frame always goes, since no later one is sure to be smaller."""
        request = self._requests[index]
        own = [*chain(*request.packets.values())]
        if not request.is_whole or any(packet.is_key_frame for packet in own):
            return ()
        earlier = self._video.earlier(self._answered + index, request.packets)
        size = sum(len(packet.data) for packet in chain(own, *earlier.values()))
        return tuple(earlier) if self._speed.is_too_slow_for(len(request.message) + size) else ()

    def _take_answered(self, result: Result) -> Request:
        request = super()._take_answered(result)
        if request.is_whole:
            del self._whole[0]
            sent, count, size = self._under_way.popleft()
            if result.error is None:
                seconds = time.monotonic() - sent
                self._link.note_answer(seconds, count)
                self._speed.note_answer(seconds - result.server_seconds, size)
        return request

    def _leave_call(self) -> None:
        super()._leave_call()
        self._under_way.clear()
        self._is_between_calls = True
        for index in self._whole_indices()[:-1]:
            self._drop(index)
