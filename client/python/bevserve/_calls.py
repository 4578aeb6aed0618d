"""Requests and replies as bytes: the part of a call that is the same with and without asyncio."""

import re
from collections.abc import Sequence
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, TypedDict

import grpc

from bevserve._wire import Buffer, as_field, pb, take_fields
from bevserve.errors import ImageError, InputError, ServerError, printable, unknown
from bevserve.frame import EncodedFrame, Frame, FrameFields
from bevserve.result import Result
from bevserve.shared import Range, await_gpu_work
from bevserve.video import Packets, as_inputs

_FRAME = pb.InferStreamRequest.FRAME_FIELD_NUMBER


class OutputOptions(TypedDict, total=False):
    outputs: Sequence[str]  # by name; the default is the grid alone
    # For the tensors sent and the grid returned. By default fp16 arrays go as fp16, others as fp32,
    # and the grid is fp32.
    dtype: Literal["fp32", "fp16"]
    channels_last: bool  # [rows,columns,Z*C] in place of [Z*C,rows,columns]
    # These send fewer bytes. The result is a dense array all the same: fp32, after `int8`.
    sparse: bool
    int8: bool
    region: tuple[float, float, float, float]  # x from and to, and y from and to, in metres
    model_hash: str  # the call fails with FAILED_PRECONDITION unless the model has this hash


class InferOptions(FrameFields, OutputOptions, total=False):
    pass


def check_names(options: Any, kind: type = OutputOptions) -> None:
    """The functions that make requests rely on this, or on split_options()."""
    for key in options:
        if key not in kind.__annotations__:
            raise unknown("argument", key, kind.__annotations__)


def split_options(options: InferOptions) -> tuple[Any, Any]:
    """Into Frame's fields and OutputOptions."""
    check_names(options, InferOptions)
    fields = {key: value for key, value in options.items() if key in FrameFields.__annotations__}
    return fields, {key: value for key, value in options.items() if key not in fields}


def _output_requests(options: OutputOptions) -> list[Any]:
    grid = pb.OutputRequest(name="grid")
    if dtype := options.get("dtype"):
        if dtype not in ("fp32", "fp16"):
            raise unknown("dtype", str(dtype), ("fp32", "fp16"))
        grid.dtype = getattr(pb, "DATA_TYPE_" + dtype.upper())
    if options.get("channels_last"):
        grid.layout = pb.LAYOUT_CHANNELS_LAST
    if options.get("sparse"):
        grid.encoding = pb.ENCODING_SPARSE
    if options.get("int8"):
        grid.dtype = pb.DATA_TYPE_INT8
    if (region := options.get("region")) is not None:
        grid.region.x_low, grid.region.x_high, grid.region.y_low, grid.region.y_high = region
    names = options.get("outputs", "grid")
    names = [names] if isinstance(names, str) else names
    return [grid if name == "grid" else pb.OutputRequest(name=name) for name in names]


def _settings(model: str, options: OutputOptions) -> dict[str, Any]:
    """The fields that a batch and a stream both have."""
    outputs = _output_requests(options)
    return {"model": model, "outputs": outputs, "model_hash": options.get("model_hash")}


class Request(NamedTuple):
    message: bytes = b""
    reply_to: Range | None = None
    headers: tuple[tuple[str, str], ...] = ()
    regions: frozenset[str] = frozenset()
    fault: ServerError | None = None  # why the frame cannot be sent, if `message` stands in for it
    dropped: bool = False
    packets: Packets = MappingProxyType({})  # its own video, which `message` leaves out
    needs_key_frame: tuple[str, ...] = ()  # the cameras for whose sake it was dropped

    @property
    def is_whole(self) -> bool:
        return not (self.dropped or self.fault)

    def as_dropped(self) -> "Request":
        """Leaves what applies on receipt, and what the answer repeats. It uses no shared memory."""
        frame, _ = split_frame(self.message)
        frame.dropped = True
        # No later frame needs the rig, since this client sends it with each.
        for name in ("rig", "ego_motion", "reply_to"):
            frame.ClearField(name)
        return Request(frame_request([frame.SerializeToString()]), dropped=True)

    def when_ready(self) -> bytes:
        """The message, once the client's GPU work on the memory that it uses has ended."""
        await_gpu_work(self.regions)
        return self.message


def infer_request(model: str, frame: Frame, options: OutputOptions) -> Request:
    head = pb.InferRequest(**_settings(model, options)).SerializeToString()
    encoded = EncodedFrame.of(frame, options.get("dtype"))
    for name in encoded.packets:
        raise InputError(
            f"images[{name!r}]: a VideoPacket builds on earlier ones, so only a stream takes it; "
            "use stream() or a LiveRig"
        )
    body = as_field(pb.InferRequest.FRAMES_FIELD_NUMBER, encoded.pieces)
    # The header gives this client a share of the server's queue for each model.
    headers = (("bevserve-model", model),) if re.fullmatch(r"[!-~]{1,64}", model) else ()
    return Request(b"".join([head, *body]), encoded.reply_to, headers, encoded.regions)


def stream_settings(model: str, live: bool, options: OutputOptions) -> bytes:
    mode = pb.STREAM_MODE_LIVE if live else pb.STREAM_MODE_LOSSLESS
    settings = pb.StreamSettings(**_settings(model, options), mode=mode)
    return bytes(pb.InferStreamRequest(settings=settings).SerializeToString())


def frame_request(pieces: Sequence[Buffer]) -> bytes:
    """A stream's request, from the pieces of a Frame message."""
    return b"".join(as_field(_FRAME, pieces))


def frame_within(request: bytes) -> memoryview:
    (frame,), _ = take_fields(memoryview(request), _FRAME)
    return frame


def with_packets(request: bytes, packets: Packets) -> bytes:
    return frame_request([frame_within(request), *as_inputs(packets)]) if packets else request


def split_frame(request: bytes) -> tuple[Any, list[memoryview]]:
    """A stream's request as its Frame message without the inputs, and those, still encoded."""
    tensors, rest = take_fields(frame_within(request), pb.Frame.INPUTS_FIELD_NUMBER)
    return pb.Frame.FromString(rest), tensors


def stream_request(frame: Frame | EncodedFrame, options: OutputOptions) -> Request:
    try:
        encoded = EncodedFrame.of(frame, options.get("dtype"))
    except (ImageError, OSError) as error:
        assert isinstance(frame, Frame)
        fault = ServerError(grpc.StatusCode.INVALID_ARGUMENT, printable(error))
        encoded = EncodedFrame.failing(frame, fault)
    message = frame_request(encoded.pieces)
    return Request(
        message,
        encoded.reply_to,
        regions=encoded.regions,
        fault=encoded.fault,
        packets=encoded.packets,
    )


def _only_result(reply: bytes, number: int) -> Result:
    results, _ = take_fields(memoryview(reply), number)
    if len(results) != 1:
        raise ServerError(grpc.StatusCode.INTERNAL, f"one frame got {len(results)} results")
    return Result(results[0])


def infer_result(reply: bytes) -> Result:
    """Raises the frame's failure."""
    result = _only_result(reply, pb.InferResponse.RESULTS_FIELD_NUMBER)
    if result.error:
        raise result.error
    return result


def stream_result(reply: bytes) -> Result:
    return _only_result(reply, pb.InferStreamResponse.RESULT_FIELD_NUMBER)
