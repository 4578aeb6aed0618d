"""Reads a log's frames for a stream, and refuses any that would end that stream."""

import argparse
import hashlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from bevserve._arrays import load_npy
from bevserve._wire import Buffer, as_field, pb
from bevserve.errors import InputError
from bevserve.frame import EncodedFrame, Frame
from bevserve.images import ExifOrientation
from bevserve.logs.coded_image import MOST_GROUP_BYTES, CodedImage
from bevserve.logs.kinds import Kind
from bevserve.logs.log import Entry
from bevserve.model import Model
from bevserve.rig import Rig, to_rig
from bevserve.sample import as_input
from bevserve.tools.whole_files import file_name

# The server ends a call whose request has over 8 MiB beside its tensors' data, or 32,768 cameras
# and tensors (server/frontend/rpc/message_limits.h). A frame with this much calibration has
# neither.
_CALIBRATION_BYTES = 1 << 20
_ID_LETTERS = 64  # enough for the server's log; results are matched to frames by their order


def needed_inputs(model: Model, outputs: Collection[str]) -> list[str]:
    """Those of the encoder, and those of the head if it runs."""
    with_head = model.runs_head(outputs)
    return [name for name, shape in model.extra_inputs.items() if shape[0] == -1 or with_head]


@dataclass(frozen=True)
class ReadFrame(EncodedFrame):
    """Each camera's `packets` start at a key frame."""

    identity: list[Buffer] = field(default_factory=list)  # the same whoever decodes its video


def _coded_images(frame: Frame) -> dict[str, CodedImage]:
    images = frame.images if isinstance(frame.images, dict) else {}
    return {name: image for name, image in images.items() if isinstance(image, CodedImage)}


def _decode_here(frame: Frame, names: Collection[str]) -> None:
    for name, image in _coded_images(frame).items():
        if name in names and isinstance(frame.images, dict):
            frame.images[name] = image.decode()


@dataclass(frozen=True)
class FrameReader:
    message_bytes: int  # the server's limit
    check_rig: Callable[[Rig], None]
    dtype: str | None = None
    # For images that go to the server as files.
    bit_depth: int | None = None
    orientation: ExifOrientation | None = None
    inputs: Path | None = None  # has NAME/ID.npy for each of these:
    input_shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    video_codecs: Collection[str] = ()  # that the server is left to decode
    digests_pixels: bool = False  # in place of a video's packets

    def _check_size(self, size: int) -> None:
        if size > self.message_bytes:
            raise InputError(
                f"it takes {size} bytes, and the server's --max-message-mib allows "
                f"{self.message_bytes}"
            )

    def _add_inputs(self, frame: Frame, entry: Entry, folder: Path) -> None:
        inputs = dict(frame.inputs)
        for name, shape in self.input_shapes.items():
            path = folder / file_name(name) / file_name(entry.id, ".npy")
            # The head does not run for a frame that is only history.
            if path.exists() or (name not in inputs and (entry.is_wanted or shape[0] == -1)):
                inputs[name] = as_input(load_npy(path, 4 * self.message_bytes), shape)
        frame.inputs = inputs

    def _encode(self, frame: Frame) -> ReadFrame:
        if self.digests_pixels:
            _decode_here(frame, _coded_images(frame))
        encoded, coded = EncodedFrame.of(frame, self.dtype), _coded_images(frame)
        identity = [
            *encoded.pieces,
            *(n.encode() + image.group.digest for n, image in coded.items()),
        ]
        # A reconnection may send all of its packets in one request.
        room = min(MOST_GROUP_BYTES, (self.message_bytes - sum(map(len, encoded.pieces))) // 2)
        fits = sum(image.group.size for image in coded.values()) <= room
        if here := [n for n, c in coded.items() if not fits or c[0].codec not in self.video_codecs]:
            _decode_here(frame, here)
            encoded = EncodedFrame.of(frame, self.dtype)
        return ReadFrame(encoded.pieces, packets=encoded.packets, identity=identity)

    def read(self, entry: Entry) -> ReadFrame:
        frame = entry.load()
        frame.id = frame.id[:_ID_LETTERS]
        images = frame.images.values() if isinstance(frame.images, dict) else ()
        # Before they are read, since a file may be larger than memory.
        self._check_size(sum(image.stat().st_size for image in images if isinstance(image, Path)))
        if any(isinstance(image, Path | bytes) for image in images):
            frame.bit_depth, frame.exif_orientation = self.bit_depth, self.orientation
        if self.inputs:
            self._add_inputs(frame, entry, self.inputs)
        encoded = self._encode(frame)
        if (size := len(encoded.pieces[0])) > _CALIBRATION_BYTES:
            raise InputError(
                f"its calibration takes {size} bytes, and {_CALIBRATION_BYTES} may be sent"
            )
        request = as_field(pb.InferStreamRequest.FRAME_FIELD_NUMBER, encoded.pieces)
        self._check_size(sum(map(len, request)))
        self.check_rig(to_rig(frame.rig))
        return encoded


def frame_reader_for(
    args: argparse.Namespace,
    model: Model,
    outputs: Collection[str],
    kind: Kind,
    inputs: Path | None,
    message_bytes: int,
    check_rig: Callable[[Rig], None],
) -> FrameReader:
    """`inputs` is the log's folder under --inputs."""
    shapes = {name: model.extra_inputs[name] for name in needed_inputs(model, outputs)}
    if shapes and not inputs and kind != "folder":
        raise InputError(
            f"{model.name} takes {', '.join(shapes)} with each frame; give --inputs DIR, with "
            "a NAME/ID.npy in it for each input and frame"
        )
    images = args.bit_depth, args.exif_orientation
    return FrameReader(message_bytes, check_rig, args.dtype, *images, inputs, shapes)


def with_fields(frame: EncodedFrame, **fields: object) -> EncodedFrame:
    """Sets fields of its message, such as `reset_history`."""
    return replace(frame, pieces=[*frame.pieces, pb.Frame(**fields).SerializeToString()])


def digest_of(frame: ReadFrame) -> str:
    """A hash of all that is sent: the calibration, and the images or tensors."""
    digest = hashlib.sha256()
    for piece in frame.identity:
        digest.update(piece)
    return digest.hexdigest()
