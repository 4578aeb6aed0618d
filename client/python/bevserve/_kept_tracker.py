"""What a stream keeps, so that a new call goes on with the track ids of the last one."""

from bevserve._calls import frame_request, frame_within, split_frame
from bevserve._wire import pb
from bevserve.result import Result


class KeptTracker:
    """The tracker's state after the last answer. It stays empty without the output `tracks`."""

    def __init__(self) -> None:
        self._state = b""
        self._reset = False  # a frame that failed asked for one, which no state shows yet

    def add(self, request: bytes, result: Result) -> None:
        if result.error is None:
            self._state, self._reset = result.tracker_state, False
            return
        frame, _ = split_frame(request)
        if frame.tracker_state:
            self._state, self._reset = frame.tracker_state, False
        self._reset |= frame.reset_history

    def resume(self, request: bytes) -> bytes:
        """The first of the caller's frames on a call, with the state unless it has its own."""
        if not self._state or split_frame(request)[0].tracker_state:
            return request
        kept = pb.Frame(tracker_state=self._state, reset_history=self._reset)
        return frame_request([frame_within(request), kept.SerializeToString()])
