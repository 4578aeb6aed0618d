"""What a server says of its models and of itself."""

from collections.abc import Collection
from dataclasses import dataclass, fields
from typing import Any

from bevserve._wire import pb, word_for
from bevserve.errors import unknown
from bevserve.grid import Grid, read_grid
from bevserve.history import History, read_history
from bevserve.video import ENCODINGS, VideoCodec


@dataclass(frozen=True)
class Preprocessing:
    """The keys of models.yaml that make the encoder's input from an image."""

    fit: str
    resize_scale: float | None
    bottom_margin: float
    colour_order: str
    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    resize_filter: str = "bicubic"  # or "bilinear"


@dataclass(frozen=True)
class Model:
    name: str
    hash: str  # of all that shapes its results
    encoder: str  # "colour", "network", or empty if it takes only tensors
    input_size: tuple[int, int]  # height and width, as is the next
    feature_size: tuple[int, int]
    depths: tuple[float, ...]
    grid: Grid
    preprocessing: Preprocessing
    # The shape of each of Frame.inputs. An encoder's starts with -1, for the number of cameras, and
    # a head's with 1.
    extra_inputs: dict[str, tuple[int, ...]]
    outputs: tuple[str, ...]
    cameras: tuple[str, ...]  # empty if any will do
    strict_cameras: bool
    history: History | None = None  # set if it keeps earlier frames
    takes_points: bool = False  # whether a frame of images brings Frame.points
    splat: str = "nearest"  # or "bilinear"
    depth_threshold: float | None = None
    depth_along: str = "axis"  # or "ray"
    code_base: str = ""  # that it was trained with, such as "bevdet", if that is known
    stateful_outputs: tuple[str, ...] = ()  # that depend on earlier frames, as `tracks` does
    head_outputs: tuple[str, ...] = ()  # that the head gives, or that are made from those

    @property
    def allows_missing_cameras(self) -> bool:
        return bool(self.cameras) and not self.strict_cameras

    @property
    def has_memory(self) -> bool:
        return bool(self.history and self.history.has_memory)

    def runs_head(self, outputs: Collection[str]) -> bool:
        return any(output in self.head_outputs for output in outputs)

    def joins_grids(self, outputs: Collection[str]) -> bool:
        return "joined_grid" in outputs or self.runs_head(outputs)


@dataclass(frozen=True)
class Limits:
    """The most that a server accepts."""

    message_bytes: int  # in one request
    cameras: int
    image_side: int  # in pixels
    channels: int
    frustum_points: int  # N*D*H*W
    frame_bytes: int  # in one frame's inputs, once decoded
    output_bytes: int  # in one reply
    video_packets: int = 0  # of one camera, that a stream holds undecoded
    video_bytes: int = 0  # in those, over all cameras


def _read_model(message: Any) -> Model:
    steps = message.preprocessing
    extra_inputs = {t.name: tuple(t.shape) for t in message.tensors if t.name in message.inputs}
    return Model(
        message.name,
        message.hash,
        message.encoder,
        (message.input_height, message.input_width),
        (message.feature_height, message.feature_width),
        tuple(message.depths),
        read_grid(message.grid),
        Preprocessing(
            word_for(steps, "fit"),
            steps.resize_scale or None,
            steps.bottom_margin,
            word_for(steps, "colour_order"),
            tuple(steps.mean),
            tuple(steps.deviation),
            word_for(steps, "resize_filter") if steps.resize_filter else "bicubic",
        ),
        extra_inputs,
        tuple(message.outputs),
        tuple(message.cameras),
        message.strict_cameras,
        read_history(message.history) if message.HasField("history") else None,
        takes_points="points" in message.inputs and "points" not in extra_inputs,
        splat=word_for(message, "splat"),
        depth_threshold=message.depth_threshold if message.HasField("depth_threshold") else None,
        depth_along=word_for(message, "depth_along"),
        code_base=message.code_base,
        stateful_outputs=tuple(message.stateful_outputs),
        head_outputs=tuple(t.name for t in message.tensors if t.name in message.outputs),
    )


def read_models(reply: bytes) -> dict[str, Model]:
    return {m.name: _read_model(m) for m in pb.ListModelsResponse.FromString(reply).models}


def find_model(models: dict[str, Model], name: str) -> Model:
    if name not in models:
        raise unknown("model", name, models)
    return models[name]


def read_limits(reply: bytes) -> Limits:
    limits = pb.ListModelsResponse.FromString(reply).capabilities.limits
    return Limits(*(getattr(limits, field.name) for field in fields(Limits)))


def read_video_codecs(reply: bytes) -> tuple[VideoCodec, ...]:
    taken = pb.ListModelsResponse.FromString(reply).capabilities.image_encodings
    return tuple(codec for codec, encoding in ENCODINGS.items() if encoding in taken)


def read_shared_memory_socket(reply: bytes) -> str:
    return str(pb.ListModelsResponse.FromString(reply).capabilities.shared_memory_socket)
