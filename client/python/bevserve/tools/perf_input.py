"""Writes a sample as the --input-data file of Triton's perf_analyzer."""

import argparse
import base64
import json
import struct
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bevserve._arrays import Array, to_array, without_batch
from bevserve.frame import Frame
from bevserve.rig import Rig, to_rig
from bevserve.sample import find_images, load_sample
from bevserve.tools import flags

_PERIOD_NS = 10**8


def _entry(raw: bytes, shape: Iterable[int]) -> dict[str, Any]:
    return {"content": {"b64": base64.b64encode(raw).decode()}, "shape": list(shape)}


def _of_array(array: Array) -> dict[str, Any]:
    return _entry(array.tobytes(), array.shape)


def _of_elements(elements: list[bytes]) -> dict[str, Any]:
    return _entry(b"".join(struct.pack("<I", len(e)) + e for e in elements), [len(elements)])


def _arrays(frame: Frame) -> Mapping[str, Array]:
    """In the dtype and layout of the model's metadata, which perf_analyzer goes by."""
    given = {name: getattr(frame, name) for name in ("depth", "depth_logits", "features")}
    arrays = {k: without_batch(to_array(v), 4) for k, v in given.items() if v is not None}
    if frame.features_layout == "nchw":
        arrays["features"] = arrays["features"].transpose(0, 2, 3, 1)
    arrays |= {name: to_array(value) for name, value in frame.inputs.items()}
    if frame.points is not None:
        arrays["points"] = without_batch(to_array(frame.points), 2)
    return {name: array.astype("<f4") for name, array in arrays.items()}


def _inputs(sample: Path, frame: Frame) -> dict[str, Any]:
    rig = to_rig(frame.rig)
    inputs = {"rig": _of_elements([rig.to_json().encode()])}
    if frame.images:
        files = find_images(sample, rig)
        images = [files[name].read_bytes() if name in files else b"" for name in rig.names]
        inputs["images"] = _of_elements(images)
    return inputs | {name: _of_array(array) for name, array in _arrays(frame).items()}


def _motion(step: int, rig: Rig) -> dict[str, Any]:
    """Straight ahead at 10 m/s, unless the rig is stationary."""
    pose = np.eye(4)
    pose[0, 3] = 0 if rig.stationary else step
    timestamp = np.array([(step + 1) * _PERIOD_NS], "<i8")
    return {"reference_to_world": _of_array(pose), "timestamp_ns": _of_array(timestamp)}


def _run(args: argparse.Namespace) -> None:
    with flags.connect(args) as client:
        model = client.model(args.model)
    frame = load_sample(args.sample, model)
    inputs, rig = _inputs(args.sample, frame), to_rig(frame.rig)
    steps = [inputs | _motion(step, rig) for step in range(args.frames)]
    # A list of steps inside the list is one sequence.
    data = [steps if model.history or model.stateful_outputs else inputs]
    args.out.write_text(json.dumps({"data": data}))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_run)
    parser.add_argument("sample", type=Path, help="a folder, as for `bevctl infer`")
    parser.add_argument("--out", type=Path, required=True, help="the JSON file to write")
    parser.add_argument(
        "--frames",
        type=int,
        default=20,
        help="in a sequence, for history or tracks; default %(default)s",
    )
    flags.add_server(parser, retries=8)
