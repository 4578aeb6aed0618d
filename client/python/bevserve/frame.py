"""What the cameras saw at one moment, and its form on the wire."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict, get_args

import numpy as np

from bevserve._arrays import Array, ArrayLike, bytes_of, to_array, to_matrix, without_batch
from bevserve._gpu_region import GpuArray
from bevserve._wire import Buffer, as_field, pb
from bevserve.errors import InputError, ServerError, unknown, within
from bevserve.images import ExifOrientation, ImageLike, encode_image
from bevserve.rig import EgoMotion, Rig, RigLike, to_rig
from bevserve.shared import Range, find_on_gpu, gpu_range, input_range, reply_range
from bevserve.video import Packets, VideoPacket, packets_in

Layout = Literal["nhwc", "nchw"]
# Of several packets, the last is the image, and the others are only decoded.
StreamImage = ImageLike | VideoPacket | Sequence[VideoPacket]


@dataclass
class Frame:
    """Either `images`, or `features` with one of `depth` and `depth_logits`."""

    rig: RigLike
    images: Mapping[str, StreamImage] | Sequence[StreamImage] | None = None  # by name, or in order
    depth: ArrayLike | None = None  # [N,D,H,W]
    depth_logits: ArrayLike | None = None
    features: ArrayLike | None = None  # [N,H,W,C] or [N,C,H,W]
    features_layout: Layout | None = None  # needed only where H = W = C
    inputs: Mapping[str, ArrayLike] = field(default_factory=dict)  # the networks' other inputs
    ego_motion: EgoMotion | None = None
    id: str = ""  # comes back in the result, as does the timestamp
    timestamp_ns: int = 0
    reply_to: ArrayLike | None = None  # in SharedMemory or GpuMemory; the outputs are views of it
    points: ArrayLike | None = None  # a lidar's, [P,3] or wider, in the grid's frame
    reset_history: bool = False  # forget the stream's earlier frames, as at the start of a scene
    key_frame: bool = False  # of a data set: earlier frames are counted back, as in training
    bit_depth: int | None = None  # how many of a 16-bit image's low bits the cameras use
    exif_orientation: ExifOrientation | None = None  # needed only for a file that has one
    tracker_state: bytes = b""  # an earlier result's, to go on with its ids


class FrameFields(TypedDict, total=False):
    """Frame's fields, as keyword arguments."""

    depth: ArrayLike
    depth_logits: ArrayLike
    features: ArrayLike
    features_layout: Layout
    inputs: Mapping[str, ArrayLike]
    ego_motion: EgoMotion
    id: str
    timestamp_ns: int
    reply_to: ArrayLike
    points: ArrayLike
    reset_history: bool
    key_frame: bool
    bit_depth: int
    exif_orientation: ExifOrientation
    tracker_state: bytes


# Each is a Tensor message without its data, and the data, which is empty if it is on the GPU.
Tensors = Iterator[tuple[Any, Buffer]]


def write_rig(rig: Rig, out: Any) -> None:
    out.SetInParent()
    for camera in rig.cameras:
        entry = out.cameras.add(
            name=camera.name,
            width=camera.width,
            height=camera.height,
            intrinsics=np.ravel(camera.intrinsics).tolist(),
            camera_to_ego=np.ravel(camera.camera_to_ego).tolist(),
        )
        if camera.image_to_input is not None:
            entry.image_to_input.extend(np.ravel(camera.image_to_input).tolist())
        if camera.distortion:
            entry.distortion.model = getattr(pb, "LENS_MODEL_" + camera.distortion.model.upper())
            entry.distortion.coefficients.extend(camera.distortion.coefficients)
    out.stationary = rig.stationary
    if rig.ego_to_grid is not None:
        out.ego_to_grid.extend(np.ravel(rig.ego_to_grid).tolist())


def _write_motion(motion: EgoMotion, out: Any) -> None:
    with within("ego_motion"):
        out.reference_to_world.extend(to_matrix(motion.reference_to_world, 4).ravel().tolist())
        for name, pose in motion.ego_to_world.items():
            out.cameras.add(camera=name, ego_to_world=to_matrix(pose, 4).ravel().tolist())


def _gpu_image(pixels: GpuArray) -> tuple[Any, Buffer]:
    if pixels.dtype != np.uint8:
        raise InputError(f"its dtype is {pixels.dtype}; give [H,W,3] of uint8, as RGB")
    shared = gpu_range(pixels)._asdict()
    return pb.Tensor(encoding=pb.ENCODING_RGB8, shape=pixels.shape, shared=shared), b""


def _gpu_dense(name: str, array: GpuArray) -> tuple[Any, Buffer]:
    """It goes as it is, whatever `dtype` the call has."""
    element = {"<f2": pb.DATA_TYPE_FP16, "<f4": pb.DATA_TYPE_FP32}.get(array.dtype.str)
    if element is None:
        raise InputError(f"{name}: its dtype is {array.dtype}; give float16 or float32")
    shape = array.shape[1:] if len(array.shape) == 5 and array.shape[0] == 1 else array.shape
    return pb.Tensor(name=name, dtype=element, shape=shape, shared=gpu_range(array)._asdict()), b""


def _named_images(frame: Frame, rig: Rig) -> Mapping[str, Any]:
    if (images := frame.images) is None:
        return {}
    if not isinstance(images, Mapping):
        if isinstance(images, str | bytes) or not hasattr(images, "__len__"):
            raise InputError("images: give one for each camera; load_sample() reads a folder")
        if getattr(images, "ndim", 0) == 5 and len(images) == 1:
            images = images[0]  # type: ignore[assignment]
        if len(images) != len(rig.cameras):
            raise InputError(f"images: got {len(images)} for {len(rig.cameras)} cameras")
        images = dict(zip(rig.names, images, strict=True))
    return images


def _images(frame: Frame, rig: Rig, packets: dict[str, tuple[VideoPacket, ...]]) -> Tensors:
    """It puts video in `packets` instead."""
    for name, image in _named_images(frame, rig).items():
        with within(f"images[{rig.camera(name).name!r}]"):
            if own := packets_in(image):
                packets[name] = own
                continue
            on_gpu = find_on_gpu(image)
            header, data = (
                _gpu_image(on_gpu)
                if on_gpu
                else encode_image(image, frame.bit_depth, frame.exif_orientation)
            )
        header.name, header.camera = "image", name
        yield header, data


def _dense(name: str, array: Array, dtype: str | None) -> tuple[Any, Buffer]:
    if array.dtype.kind != "f":
        raise InputError(f"{name}: its dtype is {array.dtype}; give float16, float32 or float64")
    half = dtype == "fp16" if dtype else array.dtype.itemsize == 2
    try:
        with np.errstate(over="raise"):
            array = np.ascontiguousarray(array, "<f2" if half else "<f4")
    except FloatingPointError:
        raise InputError(f"{name}: a value is too large for {'fp16' if half else 'fp32'}") from None
    element = pb.DATA_TYPE_FP16 if half else pb.DATA_TYPE_FP32
    header = pb.Tensor(name=name, dtype=element, shape=array.shape)
    return header, bytes_of(array)


def find_layout(
    features: Array | GpuArray, depth: Array | GpuArray, if_both_fit: Layout | None = None
) -> Layout:
    """Goes by where the H and W of `depth` are among the axes of `features`."""
    size = depth.shape[-2:]
    if features.shape[-2:] != size:
        return "nhwc"
    if features.shape[-3:-1] != size:
        return "nchw"
    if if_both_fit is None and features.shape[-1] > 1:
        raise InputError("features: H, W and C are equal, so give features_layout")
    return if_both_fit or "nhwc"


def _points(value: ArrayLike) -> tuple[Any, Buffer]:
    with within("points"):
        points = without_batch(to_array(value), 2)
        if points.ndim != 2 or points.shape[1] < 3:
            raise InputError(f"got shape {list(points.shape)}; give [P,3] or wider")
    return _dense("points", points, "fp32")


def _tensors(frame: Frame, dtype: str | None) -> Tensors:
    given = {"depth": frame.depth, "depth_logits": frame.depth_logits, "features": frame.features}
    arrays = {
        k: find_on_gpu(v) or without_batch(to_array(v), 4)
        for k, v in given.items()
        if v is not None
    }
    for name, array in arrays.items():
        header, data = (
            _gpu_dense(name, array) if isinstance(array, GpuArray) else _dense(name, array, dtype)
        )
        if name == "features":
            layout = frame.features_layout
            if layout is None:
                layout = find_layout(array, next(iter(arrays.values())))
            if layout not in get_args(Layout):
                raise unknown("features_layout", str(layout), get_args(Layout))
            if layout == "nchw":
                header.layout = pb.LAYOUT_CHANNELS_FIRST
        yield header, data
    for name, value in frame.inputs.items():
        yield _dense(name, to_array(value), None)
    if frame.points is not None:
        yield _points(frame.points)


def _encode(frame: Frame, dtype: str | None) -> tuple[list[Buffer], list[Range], Packets]:
    """The pieces of a Frame message, the shared ranges that it uses, reply_to first, and its video.

    The first piece has all but the inputs. The others may borrow arrays.
    """
    rig = to_rig(frame.rig)
    message = pb.Frame(
        id=frame.id,
        timestamp_ns=frame.timestamp_ns,
        reset_history=bool(frame.reset_history),
        key_frame=bool(frame.key_frame),
        tracker_state=frame.tracker_state,
    )
    write_rig(rig, message.rig)
    if frame.ego_motion:
        _write_motion(frame.ego_motion, message.ego_motion)
    taken = []
    if frame.reply_to is not None:
        taken.append(reply_range(frame.reply_to))
        message.reply_to.CopyFrom(pb.SharedRange(**taken[0]._asdict()))
    pieces: list[Buffer] = [message.SerializeToString()]
    packets: dict[str, tuple[VideoPacket, ...]] = {}
    for header, data in [*_images(frame, rig, packets), *_tensors(frame, dtype)]:
        if shared := input_range(data, taken):
            header.shared.CopyFrom(pb.SharedRange(**shared._asdict()))
        payload: list[Buffer] = []
        if header.HasField("shared"):
            taken.append(Range(header.shared.region, header.shared.offset, header.shared.size))
        else:
            payload += as_field(pb.Tensor.DATA_FIELD_NUMBER, [data])
        tensor = [header.SerializeToString(), *payload]
        pieces += as_field(pb.Frame.INPUTS_FIELD_NUMBER, tensor)
    return pieces, taken, packets


@dataclass(frozen=True)
class EncodedFrame:
    """A frame whose files have been read and checked. A stream takes these too.

    A Frame with a wrong argument ends its stream; encode it first to go on without it.
    """

    pieces: list[Buffer]
    reply_to: Range | None = None  # as it is in `pieces`
    regions: frozenset[str] = frozenset()  # of shared memory that it uses
    fault: ServerError | None = None  # its result's error, if it only stands in for a frame
    packets: Packets = field(default_factory=dict)  # which `pieces` leaves out

    @classmethod
    def of(cls, frame: "Frame | EncodedFrame", dtype: str | None = None) -> "EncodedFrame":
        if isinstance(frame, EncodedFrame):
            return frame
        pieces, ranges, packets = _encode(frame, dtype)
        reply_to = None if frame.reply_to is None else ranges[0]
        return cls(pieces, reply_to, frozenset(shared.region for shared in ranges), packets=packets)

    @classmethod
    def failing(cls, frame: Frame, fault: ServerError) -> "EncodedFrame":
        """Keeps the place in a stream of a frame that cannot be sent, whose result has `fault`."""
        stand_in = Frame(
            frame.rig,
            id=frame.id,
            timestamp_ns=frame.timestamp_ns,
            reset_history=frame.reset_history,
            tracker_state=frame.tracker_state,
        )
        rig, packets = to_rig(frame.rig), {}
        for name, image in _named_images(frame, rig).items():
            with suppress(InputError):
                if own := packets_in(image):  # later pictures build on these
                    packets[name] = own
        # With no inputs it fails in the server.
        return cls(cls.of(stand_in).pieces, fault=fault, packets=packets)

    def __reduce__(self) -> tuple[Any, ...]:
        """A memoryview cannot be pickled."""
        pieces = [bytes(piece) for piece in self.pieces]
        return type(self), (pieces, self.reply_to, self.regions, self.fault, self.packets)
