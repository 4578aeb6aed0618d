"""Reads a log's frames for a stream, and refuses any that would end that stream."""

import argparse
import hashlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from bevserve._arrays import load_npy
from bevserve._wire import as_field, pb
from bevserve.errors import InputError
from bevserve.frame import EncodedFrame, Frame
from bevserve.images import ExifOrientation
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
_BEFORE_HISTORY = {"input", "depth", "features", "grid"}  # the outputs of one frame alone


def needs_history(outputs: Collection[str]) -> bool:
    """Of a model that has it."""
    return not set(outputs) <= _BEFORE_HISTORY


def runs_head(outputs: Collection[str]) -> bool:
    return needs_history(set(outputs) - {"joined_grid"})


def needed_inputs(model: Model, outputs: Collection[str]) -> list[str]:
    """Those of the encoder, and those of the head if it runs."""
    with_head = runs_head(outputs)
    return [name for name, shape in model.extra_inputs.items() if shape[0] == -1 or with_head]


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

    def read(self, entry: Entry) -> EncodedFrame:
        frame = entry.load()
        frame.id = frame.id[:_ID_LETTERS]
        images = frame.images.values() if isinstance(frame.images, dict) else ()
        # Before they are read, since a file may be larger than memory.
        self._check_size(sum(image.stat().st_size for image in images if isinstance(image, Path)))
        if any(isinstance(image, Path | bytes) for image in images):
            frame.bit_depth, frame.exif_orientation = self.bit_depth, self.orientation
        if self.inputs:
            self._add_inputs(frame, entry, self.inputs)
        encoded = EncodedFrame.of(frame, self.dtype)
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
    return EncodedFrame([*frame.pieces, pb.Frame(**fields).SerializeToString()])


def digest_of(frame: EncodedFrame) -> str:
    """A hash of all that is sent: the calibration, and the images or tensors."""
    digest = hashlib.sha256()
    for piece in frame.pieces:
        digest.update(piece)
    return digest.hexdigest()
