"""Run a folder of samples, a nuScenes-schema data set, a bag or video files through a model."""

import argparse
import re
import sys
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from bevserve import Client, Model
from bevserve._text import read_text
from bevserve.errors import InputError, unknown, within
from bevserve.logs.folder import FolderLog
from bevserve.logs.kinds import kind_of
from bevserve.logs.lidar import bevfusion_bounds
from bevserve.logs.log import Log
from bevserve.logs.nuscenes import NuscenesLog, NuscenesOptions
from bevserve.tools import flags, recording_flags, rig_diagnosis, summaries
from bevserve.tools.frame_reader import read_frame
from bevserve.tools.replayer import Replayer, TemporalReplayer, say
from bevserve.tools.results_folder import ResultsFolder

# The flags of each kind of log, which also decide what its frames hold.
_LOG_FLAGS = {
    "folder": (),
    "nuscenes": ("cameras", "reference", "lidar_grid"),
    "recording": ("camera", "tolerance_ms", "ego_frame", "world_frame", "images"),
}
# These also belong to some kinds of log only, but replay.json need not have them.
_OTHER_FLAGS = {
    "nuscenes": ("code_base", "scenes", "nuscenes_results", "lens"),
    "recording": ("lens", "rig", "axes", "clock_offset", "bit_depth", "yuv_matrix", "full_range"),
}
_KIND_NAMES = {
    "folder": "a folder of samples",
    "nuscenes": "a nuScenes-schema data set",
    "recording": "a bag or video files",
}


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or int(match[1]) >= int(match[2]):
        raise argparse.ArgumentTypeError(f"got {text!r}; give i/n, with i from 0 to n - 1")
    return int(match[1]), int(match[2])


def _kind_of(path: Path) -> str:
    kind = kind_of(path)
    return "recording" if kind in ("bag", "videos") else kind


class _Damage:
    """Reports and counts the parts of a log that cannot be read, and belong to no known frame."""

    def __init__(self, log: Path) -> None:
        self._log, self.count = log, 0

    def report(self, message: str) -> None:
        self.count += 1
        say(self._log, f"error: {message}")


def _open_recording(args: argparse.Namespace, model: Model, damage: _Damage) -> Log:
    # These need an extra.
    from bevserve.logs.cameras import CameraChooser
    from bevserve.logs.recorded import RecordedLog

    if model.history and not args.world_frame:
        raise InputError(f"{model.name} has history, and needs ego motion; give --world-frame")
    if model.takes_points:
        raise InputError(
            f"{model.name} takes lidar points, which are not read from a bag or video files; give "
            "a nuScenes-schema data set, or samples with points.npy"
        )
    allow_missing = bool(model.cameras) and not model.strict_cameras
    options = replace(recording_flags.options_from(args), allow_missing=allow_missing)
    recording = recording_flags.open_recording(args.log, options, damage.report)
    recording_flags.print_notes(recording.notes)
    chooser = CameraChooser(recording, options)
    with within(args.log):
        sources = chooser.choose()
        recording_flags.print_notes(chooser.notes)
        log = RecordedLog(recording, sources, options)
        if log.faults:
            raise InputError(log.faults[0])
    return log


def _open_nuscenes(args: argparse.Namespace, model: Model) -> Log:
    ego = flags.choose_ego_frame(args)
    flags.announce_ego_frame(args)
    args.reference, args.lidar_grid = ego.reference, ego.lidar_grid  # as replay.json records them
    with within("--scenes"):
        scenes = set(read_text(args.scenes).split()) if args.scenes else None
    options = NuscenesOptions(
        ego.to_world,
        scenes,
        temporal=model.history is not None,
        points=model.takes_points,
        point_bounds=bevfusion_bounds(model.grid) if args.code_base == "bevfusion" else None,
        lens=args.lens,
    )
    return NuscenesLog(args.log, args.cameras or (), ego.reference, ego.lidar_grid, options)


def _check_flags(kind: str, args: argparse.Namespace) -> None:
    kinds_by_flag: dict[str, list[str]] = {}
    for each, recorded in _LOG_FLAGS.items():
        for flag in recorded + _OTHER_FLAGS.get(each, ()):
            kinds_by_flag.setdefault(flag, []).append(each)
    for flag, kinds in kinds_by_flag.items():
        if kind not in kinds and getattr(args, flag) != args.default_of(flag):
            name = "for" if flag == "code_base" else flag.replace("_", "-")
            uses = ", or for ".join(_KIND_NAMES[each] for each in kinds)
            raise InputError(
                f"--{name} is for {uses}, and this is {_KIND_NAMES[kind]}; leave it out"
            )


def _open(
    kind: str, args: argparse.Namespace, model: Model, message_bytes: int, damage: _Damage
) -> Log:
    if kind == "nuscenes":
        return _open_nuscenes(args, model)
    if kind == "recording":
        return _open_recording(args, model, damage)
    if model.history:
        raise InputError(
            f"{model.name} has history, and a folder of samples has no ego motion; "
            "give a nuScenes-schema data set, or a bag with tf"
        )
    return FolderLog(args.log, model, message_bytes)


def _replay(args: argparse.Namespace, client: Client) -> None:
    model, kind, (index, shards) = client.model(args.model), _kind_of(args.log), args.shard
    for name in set(args.outputs) - set(model.outputs):
        raise unknown("output", name, model.outputs)
    _check_flags(kind, args)
    summaries.check_flags(args)
    message_bytes, damage = client.limits().message_bytes, _Damage(args.log)
    log = _open(kind, args, model, message_bytes, damage)
    recording_flags.print_notes(log.notes)
    if not len(log):
        raise InputError(f"{str(args.log)!r} holds no frames; one sample goes to `bevctl infer`")
    is_from_bag = kind == "recording" and not args.rig and kind_of(args.log) == "bag"
    problems = rig_diagnosis.diagnose(client, log, is_from_bag)
    settings: dict[str, Any] = {"model": model.name, "model_hash": model.hash}
    settings |= {key: getattr(args, key) for key in ("dtype", "channels_last", *_LOG_FLAGS[kind])}
    if args.lens:  # so that a folder from before this flag still matches
        settings["lens"] = args.lens
    folder = ResultsFolder(
        args.out, args.log.resolve(), args.outputs, settings, f"{index}-of-{shards}"
    )
    read = partial(read_frame, dtype=args.dtype, message_bytes=message_bytes)
    replayer_type = TemporalReplayer if model.history else Replayer
    entries = partial(replayer_type.shard, log, index, shards)
    total = sum(1 for _ in entries()) if model.history else len(range(index, len(log), shards))
    if model.history and not total:
        print("note: temporal models are sharded by scene, and none is left", file=sys.stderr)
    with closing(folder), tqdm(total=total, unit=" frames", disable=None) as bar:
        replayer = replayer_type(folder, model, read, bar)
        folder.require_same_log(log, replayer.digest_if_readable)
        frames = replayer.frames(entries())
        options = {key: getattr(args, key) for key in ("outputs", "dtype", "channels_last")}
        options["model_hash"] = model.hash
        for result in client.stream(model.name, frames, window=args.window, **options):
            replayer.record(result)
    replayer.print_summary()
    if problems:
        print(f"the calibration looks wrong ({', '.join(problems)}); see the warnings above")
    if damage.count:
        print(f"{damage.count} damaged parts of the log were left out")
    summaries.write(args, log, folder, model)
    if replayer.failed or damage.count:
        sys.exit(1)


def _run(args: argparse.Namespace) -> None:
    with flags.connect(args) as client:
        _replay(args, client)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_run, default_of=parser.get_default)
    add = parser.add_argument
    add(
        "log",
        type=Path,
        help=f"a folder of samples, a data set's folder, {recording_flags.LOG_HELP}",
    )
    add("--out", type=Path, required=True, help="gets OUTPUT/ID.npy; run again to resume")
    flags.add_server(parser, retries=30)
    add("--outputs", type=flags.names, default=["grid"], metavar="A,B", help="the default is grid")
    add("--dtype", choices=("fp32", "fp16"), help="for the tensors sent and the grid returned")
    add("--channels-last", action="store_true", help="ask for [rows,columns,Z*C]")
    add(
        "--shard",
        type=_shard,
        default=(0, 1),
        metavar="i/n",
        help="every nth frame, or a temporal model's scene, from i = 0",
    )
    add("--window", type=int, default=8, help="frames under way at once; default %(default)s")
    summaries.add_arguments(parser)

    tables = parser.add_argument_group("for a nuScenes-schema data set")
    tables.add_argument(
        "--cameras", type=flags.names, metavar="A,B", help="just these, in this order"
    )
    tables.add_argument(
        "--scenes", type=Path, metavar="FILE", help="just the scenes that it names, as of a split"
    )
    flags.add_reference(tables)
    recording_flags.add_arguments(parser)
