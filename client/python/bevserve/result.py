"""The answer to one frame."""

import weakref
from collections import deque
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import grpc
import numpy as np

from bevserve._arrays import Array, Matrix, to_matrix
from bevserve._wire import pb, take_fields, word_for
from bevserve.boxes import Boxes
from bevserve.errors import InputError, ServerError
from bevserve.grid import Grid, read_grid, read_tensor_axes
from bevserve.history import HistoryReport, read_history_report
from bevserve.shared import array_at

_CODES = {code.value[0]: code for code in grpc.StatusCode}
_SPARE: deque[bytearray] = deque(maxlen=4)
_DTYPES = {
    pb.DATA_TYPE_FP32: "<f4",
    pb.DATA_TYPE_FP16: "<f2",
    pb.DATA_TYPE_INT32: "<i4",
    pb.DATA_TYPE_INT64: "<i8",
    pb.DATA_TYPE_UINT8: "u1",
    pb.DATA_TYPE_BOOL: "?",
    pb.DATA_TYPE_INT8: "i1",
}


@dataclass(frozen=True)
class FrameWarning:
    code: str  # such as "camera_outside_grid"
    message: str
    camera: str


def _copy(values: Array) -> Array:
    """Aligned and writable, as the reply's own bytes are not.

    It takes the memory of a result that is gone, if it can: new pages cost more than the copy.
    """
    try:
        memory = _SPARE.pop()
    except IndexError:
        memory = bytearray()
    if not values.nbytes <= len(memory) <= 2 * values.nbytes:
        memory = bytearray(values.nbytes)
    # Every view of this array keeps it alive.
    copy = np.frombuffer(memory, values.dtype, values.size)
    weakref.finalize(copy, _SPARE.append, memory)
    copy[:] = values
    return copy


def _scatter(header: Any, values: Array, levels: int) -> Array:
    """A sparse grid, made dense."""
    last = header.layout == pb.LAYOUT_CHANNELS_LAST
    dense = np.zeros(header.shape, values.dtype)
    if last:
        cells = dense.reshape(*header.shape[:2], levels, -1).transpose(2, 0, 1, 3)
    else:
        cells = dense.reshape(levels, -1, *header.shape[1:]).transpose(0, 2, 3, 1)
    bits = np.unpackbits(
        np.frombuffer(header.occupied, np.uint8), count=cells[..., 0].size, bitorder="little"
    )
    cells[bits.view(bool).reshape(cells.shape[:3])] = values.reshape(-1, cells.shape[3])
    return dense


def _read_tensor(encoded: memoryview, levels: int) -> tuple[Any, Array]:
    """Its message, without the data, and its values."""
    data, rest = take_fields(encoded, pb.Tensor.DATA_FIELD_NUMBER)
    header = pb.Tensor.FromString(rest)
    if header.HasField("shared"):
        return header, array_at(header.shared, tuple(header.shape), _DTYPES[header.dtype])
    values = np.frombuffer(data[-1] if data else b"", _DTYPES[header.dtype])
    if header.encoding == pb.ENCODING_SPARSE:
        values = _scatter(header, values, levels)
    else:
        values = _copy(values).reshape(header.shape)
    if header.dtype == pb.DATA_TYPE_INT8:
        scales = np.array(header.scales, np.float32)
        values = values * (
            scales if header.layout == pb.LAYOUT_CHANNELS_LAST else scales[:, None, None]
        )
    return header, values


class Result:
    """Stands for its first output, by default the grid, wherever NumPy takes an array.

    result["heatmap"] is another output. A stream's result may have failed: `error` then says why,
    and asking for an output raises it.
    """

    def __init__(self, encoded: memoryview) -> None:
        tensors, rest = take_fields(encoded, pb.FrameResult.OUTPUTS_FIELD_NUMBER)
        self._message = message = pb.FrameResult.FromString(rest)
        read = [_read_tensor(tensor, message.grid.z.cells) for tensor in tensors]
        self._outputs = {header.name: values for header, values in read}
        # For each output that holds classes, their names.
        self.classes = {h.name: tuple(h.class_names) for h, _ in read if h.class_names}
        # For each output that the model describes under `maps`, what runs along each axis.
        self.axes = {h.name: read_tensor_axes(h) for h, _ in read if h.axes}
        self.history: HistoryReport | None = None  # set if the server kept the frame for later ones
        if message.HasField("history"):
            self.history = read_history_report(message.history)
        self.id: str = message.id
        self.timestamp_ns: int = message.timestamp_ns
        self.model_hash: str = message.model_hash
        self.server_seconds: float = message.server_seconds
        self.plan_cached: bool = message.plan_cached
        # The cameras whose video cannot go on until their next key frame.
        self.needs_key_frame: tuple[str, ...] = tuple(message.status.needs_key_frame)
        self.error: ServerError | None = None
        if message.status.code:
            code = _CODES.get(message.status.code, grpc.StatusCode.UNKNOWN)
            self.error = ServerError(code, message.status.message)

    @property
    def outputs(self) -> dict[str, Array]:
        if self.error:
            raise self.error
        return self._outputs

    @property
    def array(self) -> Array:
        return next(iter(self.outputs.values()))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.array.dtype

    @cached_property
    def grid(self) -> Grid:
        """Where the cells are, with to_cell() and to_metres()."""
        return read_grid(self._message.grid)

    @cached_property
    def boxes(self) -> Boxes:
        """In the grid's frame."""
        if "boxes" not in self.outputs or "boxes" not in self.classes:
            raise InputError("this result has no boxes; ask for outputs=['boxes']")
        # Without a tracker, `tracks` could only be one of the head's own outputs.
        track = self.outputs["tracks"] if self.tracker_state else None
        rows = np.asarray(self.outputs["boxes"])
        return Boxes.from_rows(rows, self.classes["boxes"], track, self.grid_to_world)

    @property
    def grid_to_world(self) -> Matrix | None:
        """None if the frame had no ego_motion, and its rig is not stationary."""
        values = list(self._message.grid_to_world)
        return to_matrix(values, 4) if values else None

    @property
    def tracker_state(self) -> bytes:
        """With the output `tracks`: what a Frame of another stream needs to go on with the ids."""
        return bytes(self._message.tracker_state)

    @property
    def points_in_grid(self) -> dict[str, int]:
        return {camera.name: camera.points_in_grid for camera in self._message.cameras}

    @property
    def image_to_input(self) -> dict[str, Matrix]:
        """By camera, the 3x3 matrix that took its pixels to the encoder's input."""
        cameras = (camera for camera in self._message.cameras if camera.image_to_input)
        return {camera.name: to_matrix(list(camera.image_to_input), 3) for camera in cameras}

    @property
    def warnings(self) -> list[FrameWarning]:
        entries = self._message.warnings
        return [FrameWarning(word_for(w, "code"), w.message, w.camera) for w in entries]

    @property
    def timings(self) -> dict[str, float]:
        """Seconds, by stage."""
        return {word_for(timing, "stage"): timing.seconds for timing in self._message.timings}

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.array, dtype) if copy else np.asarray(self.array, dtype)

    def __getitem__(self, key: Any) -> Any:
        return self.outputs[key] if isinstance(key, str) else self.array[key]

    # pickle cannot import the message's class, which is made from descriptors.
    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_message": self._message.SerializeToString()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _message=pb.FrameResult.FromString(state["_message"]))

    def __repr__(self) -> str:
        shapes = ", ".join(f"{k}: {v.dtype}{list(v.shape)}" for k, v in self._outputs.items())
        warnings = "".join(f"; warning: {warning.message}" for warning in self.warnings)
        return f"<Result {self.id!r} {self.error or shapes}{warnings}>"


def warn_of_lost_history(result: Result) -> None:
    """For a live stream's first result from a new server, which cannot know what was lost."""
    result._message.warnings.add(
        code=pb.WARNING_CODE_HISTORY_RESET,
        message="the stream reconnected, and only a lossless stream rebuilds its history",
    )
