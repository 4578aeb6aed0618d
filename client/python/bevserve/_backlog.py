"""The frames of a stream that have no answer yet. They outlive a call whose server goes away."""

import time
from collections import deque
from itertools import islice

import grpc

from bevserve._calls import Request, stream_result, with_packets
from bevserve._connection import Retries, is_held_up
from bevserve._kept_frames import KeptFrame, KeptFrames
from bevserve._kept_tracker import KeptTracker
from bevserve._kept_video import KeptVideo
from bevserve.errors import InputError, ServerError
from bevserve.result import Result, warn_of_lost_history
from bevserve.shared import Range, clear_abandoned, mark_abandoned

# A call that lasted this long was a success, even if nothing was sent on it.
_SETTLED_SECONDS = 1


class _Rebuild:
    """How one call takes up a stream: with `frames`, and then from the frame at `next_sequence`."""

    def __init__(self, frames: list[KeptFrame], next_sequence: int) -> None:
        self.unsent, self.unanswered = deque(frames), deque(frames)
        self._sequences = [frame.sequence for frame in frames]
        self._next_sequence = next_sequence

    def answer(self, result: Result) -> None:
        """Raises rather than let later frames go on with a history that has a hole in it."""
        frame, error = self.unanswered.popleft(), result.error
        if error and not frame.failed:
            # Another replica, or this one a little later, may have room.
            full = error.code == grpc.StatusCode.RESOURCE_EXHAUSTED
            why = f"the history could not be rebuilt from frame {frame.sequence}: {error.message}"
            raise ServerError(grpc.StatusCode.UNAVAILABLE if full else error.code, why)

    def sequence_in_stream(self, sequence_in_call: int) -> int:
        if sequence_in_call < len(self._sequences):
            return self._sequences[sequence_in_call]
        return self._next_sequence + sequence_in_call - len(self._sequences)


class Backlog:
    """Does no waiting and has no lock: its user supplies both.

    With `keep_frames`, each call starts with the frames that rebuild the stream's history.
    """

    def __init__(self, window: int, retries: Retries, keep_frames: bool = True) -> None:
        if window < 1:
            raise InputError(f"window: got {window}; give at least 1")
        self._window, self._retries = window, retries
        self._requests: deque[Request] = deque()
        self._sent = 0  # of those, on this call
        self._answered = 0  # frames, on all calls
        self._kept = KeptFrames() if keep_frames else None
        self._tracker = KeptTracker()
        self._video = KeptVideo()
        self._is_first = True  # this call has sent none of the caller's frames
        self._rebuild = _Rebuild([], 0)
        self._history_call: int | None = None  # the last one that answered a frame with history
        self._lent: Range | None = None  # the reply_to of the result that the caller is reading
        self._call_started = time.monotonic()
        self.call = 0  # counts the calls that have ended
        self.closed = False  # no more frames will come
        self.failure: BaseException | None = None  # of the frames' source

    def has_room(self) -> bool:
        return self.closed or len(self._requests) < self._window

    def rest_seconds(self) -> float:
        """How long to leave the source alone after add()."""
        return 0

    def add(self, request: Request) -> None:
        if request.packets:
            request = request._replace(packets=self._video.complete(request.packets))
            self._video.add(self._answered + len(self._requests), request.packets)
        self._requests.append(request)

    def can_take(self, call: int) -> bool:
        if call != self.call or self._rebuild.unsent:
            return True
        if self._sent == len(self._requests):
            return self.closed
        return self._may_send_next()

    def _may_send_next(self) -> bool:
        return not self._would_overwrite(self._sent)

    def _would_overwrite(self, index: int) -> bool:
        """A frame waits rather than overwrite a result that the caller has yet to read."""
        wanted = self._requests[index].reply_to
        earlier = (request.reply_to for request in islice(self._requests, index))
        return wanted is not None and any(map(wanted.overlaps, (self._lent, *earlier)))

    def take(self, call: int) -> bytes | None:
        """Once can_take(): the next request for this call, or None if it gets no more."""
        if call != self.call:
            return None
        if self._rebuild.unsent:
            frame = self._rebuild.unsent.popleft()
            return with_packets(frame.request(), self._video.take(frame.sequence, frame.packets))
        return None if self._sent == len(self._requests) else self._send_next()

    def _send_next(self) -> bytes:
        request = self._requests[self._sent]
        message = request.when_ready()
        if self._is_first:
            message = self._tracker.resume(message)
        if request.is_whole:
            packets = self._video.take(self._answered + self._sent, request.packets)
            message = with_packets(message, packets)
        self._sent, self._is_first = self._sent + 1, False
        return message

    @property
    def done(self) -> bool:
        return self.closed and not self._requests

    def answer(self, reply: bytes) -> Result | None:
        """None for a frame that only rebuilt the history.

        Raises for a frame that is worth sending again, as when its server's GPU has died.
        """
        result = stream_result(reply)
        if self._rebuild.unanswered:
            self._rebuild.answer(result)
            return None
        if not self._sent:
            raise ServerError(grpc.StatusCode.INTERNAL, "a frame that was not sent got an answer")
        error, reply_to = result.error, self._requests[0].reply_to
        if error is None:
            clear_abandoned(reply_to)
        elif not self._retries.spent and (
            error.code == grpc.StatusCode.UNAVAILABLE or is_held_up(error, reply_to)
        ):
            raise error
        request = self._take_answered(result)
        result.error = request.fault or error
        result.needs_key_frame = request.needs_key_frame or result.needs_key_frame
        self._tracker.add(request.message, result)
        if result.history:
            result.history = result.history.renumbered(self._rebuild.sequence_in_stream)
            if self._kept is None and self._history_call not in (None, self.call):
                warn_of_lost_history(result)
            self._history_call = self.call
        oldest = None
        if self._kept is not None:
            self._kept.add(self._answered, request, result)
            oldest = self._kept.oldest_sequence()
        self._video.release(self._answered + 1 if oldest is None else oldest)
        self._lent = request.reply_to
        self._sent -= 1
        self._answered += 1
        self._retries.reset()
        return result

    def _take_answered(self, result: Result) -> Request:
        return self._requests.popleft()

    def release_result(self) -> None:
        """The caller has asked for the next result, so the last one's memory may be used again."""
        self._lent = None

    def end_call(self, error: Exception | None) -> float:
        """Seconds to wait before the next call, which sends all frames again; or raises."""
        self._leave_call()
        if error is None:
            if not self.done:
                raise ServerError(grpc.StatusCode.INTERNAL, "the server ended the stream early")
            return 0
        if not self._requests and time.monotonic() - self._call_started > _SETTLED_SECONDS:
            self._retries.reset()
        reply_to = self._requests[0].reply_to if self._requests else None
        pause = self._retries.pause_after(error, reply_to)
        self._call_started = time.monotonic() + pause
        return pause

    def abandon(self) -> None:
        self._leave_call()
        self.closed = True

    def _leave_call(self) -> None:
        for request in islice(self._requests, self._sent):
            mark_abandoned(request.reply_to)
        self.call, self._sent, self._is_first = self.call + 1, 0, True
        self._video.start_call()
        kept = [] if self._kept is None else self._kept.oldest_first()
        self._rebuild = _Rebuild(kept, self._answered)
