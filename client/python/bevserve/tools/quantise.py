"""Make int8 scales for a model's networks from a log, and report each output's error."""

import argparse
import hashlib
import json
import os
import tempfile
from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from bevserve import Client, Model, Result
from bevserve._text import read_text
from bevserve.calibration._files import reading
from bevserve.errors import InputError, unknown, within
from bevserve.frame import EncodedFrame
from bevserve.logs.discovery import FoundLog
from bevserve.logs.selection import ChosenFrames, Selection
from bevserve.tools import flags, replay
from bevserve.tools.frame_reader import frame_reader_for, with_fields
from bevserve.tools.open_log import check_flags, open_log
from bevserve.tools.own_server import serving
from bevserve.tools.reporter import Reporter, counted, print_table
from bevserve.tools.rig_diagnosis import RigCheck
from bevserve.tools.whole_files import whole_file

_SCALES_FORMAT = 1
_ROLES = "encoder", "grid_network", "head"
_INT8_KEYS = "precision", "scales", "record_ranges"
# The shares of the layers that are left in floating point, worst first, in each try.
_SHARES_SPARED = 0, 0.1, 0.25, 0.5, 0.75

Entry = dict[str, Any]


class Layer(NamedTuple):
    error: float  # relative, of its own result
    role: str
    convolution: int
    scale: float


def _lower_keys(mapping: Entry) -> Entry:
    return {key.lower(): value for key, value in mapping.items()}


def _with_paths(entry: Entry, old: Path, new: Path | None = None) -> Entry:
    """Its paths are relative to `old`, and become relative to `new`, or else absolute."""

    def moved(path: str) -> str:
        return os.path.relpath(old / path, new) if new else str(old.absolute() / path)

    networks = {role: dict(entry[role]) for role in _ROLES if isinstance(entry.get(role), dict)}
    for network in networks.values():
        network |= {
            key: moved(network[key]) for key in network.keys() & {"path", "scales", "engine_cache"}
        }
        if "libraries" in network:
            network["libraries"] = list(map(moved, network["libraries"]))
    return entry | networks


def _read_entry(config: Path, name: str) -> Entry:
    """With absolute paths, and in floating point."""
    with reading(config, "a models.yaml"):
        try:
            entries = map(_lower_keys, _lower_keys(yaml.safe_load(read_text(config)))["models"])
        except yaml.YAMLError as error:
            raise InputError(str(error)) from None
        by_name = {str(entry["name"]): entry for entry in entries}
        if (entry := by_name.get(name)) is None:
            raise unknown("model", name, by_name)
        for role in _ROLES:
            if isinstance(entry.get(role), dict):
                entry[role] = {
                    k: v for k, v in _lower_keys(entry[role]).items() if k not in _INT8_KEYS
                }
        return _with_paths(entry, config.parent)


def _frames(args: argparse.Namespace, client: Client, model: Model) -> Iterator[EncodedFrame]:
    """About --frames of them, spread over the log, each after any history that it needs."""
    found, reporter, limit = FoundLog.at(args.log), Reporter(), client.limits().message_bytes
    check_flags(args, {found.kind})
    opened = open_log(
        found, args, model, limit, Selection(args.start, args.end).needs_times, reporter
    )
    rigs = RigCheck(client.check_rig, opened.code_base, args.accept, opened.mends, reporter)
    reader = frame_reader_for(
        args, model, model.outputs, found.kind, args.inputs, limit, rigs.check
    )
    in_range = ChosenFrames(opened.log, Selection(args.start, args.end), None)
    every = max(args.every, sum(1 for _ in in_range) // args.frames)
    chosen = ChosenFrames(opened.log, Selection(args.start, args.end, every), model.history)
    for _, scene in groupby(chosen, attrgetter("scene")):
        for place, entry in enumerate(scene):
            with within(entry.id):
                frame = reader.read(entry)
            yield with_fields(frame, reset_history=not place, history_only=not entry.is_wanted)


def _answers(client: Client, name: str, frames: list[EncodedFrame]) -> list[Result]:
    model = client.model(name)
    left_out = {"boxes", *model.stateful_outputs}
    outputs = [output for output in model.head_outputs if output not in left_out]
    last_grid = "joined_grid" if "joined_grid" in model.outputs else "grid"
    results = list(client.stream(name, frames, outputs=outputs or [last_grid]))
    for result in results:
        if result.error:
            raise InputError(f"{result.id}: {result.error.message}")
    if not results:
        raise InputError("none of its frames is between --start and --end")
    return [result for result in results if result.outputs]


def _read_ranges(role: str, lines: str) -> Iterator[Layer]:
    """A scale must suit every frame, so each layer takes its largest."""
    rows = np.array(lines.split(), float).reshape(-1, 3)
    for convolution in np.unique(rows[:, 0]):
        _, scales, errors = rows[rows[:, 0] == convolution].T
        yield Layer(float(errors.mean()), role, int(convolution), float(scales.max()))


def _measure(
    args: argparse.Namespace, entry: Entry, scratch: Path
) -> tuple[list[EncodedFrame], list[Result], list[Layer]]:
    """The frames, their answers in floating point, and the layers that int8 would speed up."""
    files = {
        role: scratch / role
        for role in _ROLES
        if isinstance(entry.get(role), dict)
        and entry[role]["path"].lower().endswith((".pt", ".ts"))
    }
    if not files:
        raise InputError(f"{args.model} has no TorchScript network, and int8 is only for those")
    recording = {role: entry[role] | {"record_ranges": str(file)} for role, file in files.items()}
    with serving(args.server_program, entry | recording) as client:
        for file in files.values():
            file.write_text("")  # it has the test values of the server's start
        frames = list(_frames(args, client, client.model(args.model)))
        answers = _answers(client, args.model, frames)
    layers = [
        layer for role, file in files.items() for layer in _read_ranges(role, file.read_text())
    ]
    if not layers:
        raise InputError(f"{args.model} has no convolution that int8 would speed up")
    return frames, answers, layers


def _scales_name(network: Path, config: Path) -> str:
    """It has the network's folders too, since many are called model.pt."""
    parts = Path(os.path.relpath(network.with_suffix(""), config.parent)).parts
    return ".".join([*(part for part in parts if part != os.pardir), "scales.json"])


def _write_scales(entry: Entry, layers: list[Layer], config: Path, folder: Path) -> Entry:
    """Returns the entry that uses them."""
    networks = {}
    for role in dict.fromkeys(layer.role for layer in layers):
        network = Path(entry[role]["path"])
        rows = [
            {"convolution": layer.convolution, "scale": layer.scale, "error": round(layer.error, 4)}
            for layer in sorted(layers, key=attrgetter("convolution"))
            if layer.role == role
        ]
        digest = hashlib.sha256(network.read_bytes()).hexdigest()
        path = folder.absolute() / _scales_name(network, config)
        with whole_file(path) as file:
            content = {"format": _SCALES_FORMAT, "network": digest, "layers": rows}
            file.write(json.dumps(content, indent=1).encode())
        networks[role] = entry[role] | {"precision": "int8", "scales": str(path)}
    return entry | networks


def _errors(found: list[Result], expected: list[Result]) -> dict[str, float]:
    """Over all the frames: the relative L2 error, or for labels the share that differ."""
    errors = {}
    for name in expected[0].outputs:
        ours, theirs = (
            np.array([r[name] for r in results], np.float32) for results in (found, expected)
        )
        if expected[0][name].dtype.kind == "f":
            errors[name] = float(np.linalg.norm(ours - theirs) / (np.linalg.norm(theirs) or 1))
        else:
            errors[name] = float((ours != theirs).mean())
    return errors


def _choose_layers(args: argparse.Namespace, entry: Entry, scratch: Path) -> list[Layer]:
    frames, expected, layers = _measure(args, entry, scratch)
    measured, faster = counted(len(expected), "frame"), counted(len(layers), "convolution")
    print(f"{measured}; int8 would speed up {faster}", flush=True)
    counts = (len(layers) - int(share * len(layers)) for share in _SHARES_SPARED)
    for count in dict.fromkeys(counts):
        chosen = sorted(layers)[:count]
        trial = _write_scales(entry, chosen, args.config, scratch)
        with serving(args.server_program, trial) as client:
            errors = _errors(_answers(client, args.model, frames), expected)
        worst = float(np.max(list(errors.values())))
        print(f"With {count} in int8, the worst output is off by {worst:.1%}", flush=True)
        if worst <= args.tolerance:
            print_table([("output", "error"), *((name, f"{e:.1%}") for name, e in errors.items())])
            return chosen
    raise InputError(
        f"no choice of layers is within --tolerance {args.tolerance}, so nothing was written"
    )


def _run(args: argparse.Namespace) -> None:
    entry, out = _read_entry(args.config, args.model), args.out or args.config.parent
    with tempfile.TemporaryDirectory() as scratch:
        layers = _choose_layers(args, entry, Path(scratch))
    out.mkdir(parents=True, exist_ok=True)
    quantised = _with_paths(_write_scales(entry, layers, args.config, out), out, out)
    with whole_file(config := out / f"{args.model}.int8.yaml") as file:
        text = yaml.safe_dump({"models": [quantised]}, sort_keys=False, default_flow_style=None)
        file.write(text.encode())
    print(f"Serve it with: bevserve --config {config}")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(
        run=_run, default_of=parser.get_default, dtype=None, labels=None, foxglove=None
    )
    add = parser.add_argument
    add("log", type=Path, metavar="LOG", help="of any kind that replay takes")
    add("--config", type=Path, required=True, help="the models.yaml that has the model")
    add("--model", required=True)
    add("--out", type=Path, help="gets the scales and MODEL.int8.yaml; default: --config's folder")
    add(
        "--frames", type=flags.count, default=32, help="to spread over the log; default %(default)s"
    )
    add(
        "--tolerance",
        type=flags.number,
        default=0.25,
        help="the most relative error of any output; default %(default)s",
    )
    add("--inputs", type=Path, metavar="DIR", help="has the model's other inputs: NAME/ID.npy")
    add("--server-program", default="bevserve", metavar="PATH", help="it starts its own server")
    replay.add_log_arguments(parser)
