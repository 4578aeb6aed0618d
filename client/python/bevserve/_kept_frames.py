"""The answered frames that a stream sends again, to give a new call the history of the last one."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bevserve._calls import Request, frame_request, split_frame
from bevserve._wire import Buffer, as_field, pb, take_fields
from bevserve.errors import InputError
from bevserve.result import Result
from bevserve.shared import array_at
from bevserve.video import Packets


class KeptFrame(NamedTuple):
    sequence: int  # its position among all the stream's frames
    pieces: Sequence[Buffer]  # of a Frame message that has `history_only`
    packets: Packets  # its own video, which `pieces` leaves out
    failed: bool = False

    def request(self) -> bytes:
        return frame_request(self.pieces)


def _with_own_data(tensor: memoryview) -> list[Buffer]:
    """Copies a tensor out of shared memory, which its owner may overwrite once it is answered."""
    header = pb.Tensor.FromString(take_fields(tensor, pb.Tensor.DATA_FIELD_NUMBER)[1])
    if not header.HasField("shared"):
        return [tensor]
    try:
        data = np.asarray(array_at(header.shared, (header.shared.size,), np.uint8)).tobytes()
    except InputError:  # The region has been given back. A rebuild, if one comes, will say so.
        return [tensor]
    header.ClearField("shared")
    return [header.SerializeToString(), *as_field(pb.Tensor.DATA_FIELD_NUMBER, [data])]


def _for_history_only(request: bytes) -> list[Buffer]:
    """The frame needs no other: this client sends the rig with each."""
    frame, tensors = split_frame(request)
    frame.history_only = True
    frame.ClearField("reply_to")
    pieces: list[Buffer] = [frame.SerializeToString()]
    for tensor in tensors:
        pieces += as_field(pb.Frame.INPUTS_FIELD_NUMBER, _with_own_data(tensor))
    return pieces


class KeptFrames:
    """The last `frames_to_rebuild` frames that succeeded. It stays empty without history.

    An empty frame stands for each run of failed ones after them. It fails too, so the new server
    warns of the same gap as the old one would have.
    """

    def __init__(self) -> None:
        self._frames: deque[KeptFrame] = deque()  # the first, if any, succeeded

    def oldest_first(self) -> list[KeptFrame]:
        return list(self._frames)

    def oldest_sequence(self) -> int | None:
        return self._frames[0].sequence if self._frames else None

    def add(self, sequence: int, request: Request, result: Result) -> None:
        """Call it before the result is handed over, while shared inputs are still intact."""
        if result.history:
            self._frames.append(
                KeptFrame(sequence, _for_history_only(request.message), request.packets)
            )
            self._trim(result.history.frames_to_rebuild)
        elif self._frames and split_frame(request.message)[0].reset_history:
            self._frames.clear()
        elif self._frames and not self._frames[-1].failed:
            empty = pb.Frame(history_only=True).SerializeToString()
            self._frames.append(KeptFrame(sequence, [empty], {}, failed=True))

    def _trim(self, wanted: int) -> None:
        surplus = sum(not frame.failed for frame in self._frames) - wanted
        while self._frames and (surplus > 0 or self._frames[0].failed):
            surplus -= not self._frames.popleft().failed
