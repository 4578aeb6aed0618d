"""Run a folder of samples, a nuScenes-schema data set or an MCAP log through a model."""

import argparse
import re
import sys
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from bevserve import Client, Model
from bevserve._text import read_text
from bevserve.errors import InputError, unknown, within
from bevserve.logs.folder import FolderLog
from bevserve.logs.lidar import bevfusion_bounds
from bevserve.logs.log import Log
from bevserve.logs.nuscenes import NuscenesLog, NuscenesOptions
from bevserve.tools import flags, summaries
from bevserve.tools.frame_reader import read_frame
from bevserve.tools.replayer import Replayer, TemporalReplayer, say
from bevserve.tools.results_folder import ResultsFolder

# The flags of each kind of log, which also decide what its frames hold.
_LOG_FLAGS = {
    "folder": (),
    "nuscenes": ("cameras", "reference", "lidar_grid"),
    "mcap": ("camera", "tolerance_ms", "ego_frame", "world_frame", "images"),
}
# These also belong to one kind of log, but replay.json need not have them.
_OTHER_FLAGS = {"nuscenes": ("code_base", "scenes", "nuscenes_results"), "mcap": ("lens",)}


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or int(match[1]) >= int(match[2]):
        raise argparse.ArgumentTypeError(f"got {text!r}; give i/n, with i from 0 to n - 1")
    return int(match[1]), int(match[2])


def _kind_of(path: Path) -> str:
    if not path.is_dir():
        return "mcap"
    if (path / "metadata.yaml").exists():
        raise InputError(f"{str(path)!r} is a ROS 2 bag's folder; give the .mcap file in it")
    tables = (path / "sample_data.json").exists() or any(
        (folder / "sample_data.json").exists()
        for pattern in ("v1*", "*data")
        for folder in path.glob(pattern)
    )
    return "nuscenes" if tables else "folder"


class _Damage:
    """Reports and counts the parts of a log that cannot be read, and belong to no known frame."""

    def __init__(self, log: Path) -> None:
        self._log, self.count = log, 0

    def report(self, message: str) -> None:
        self.count += 1
        say(self._log, f"error: {message}")


def _open_mcap(args: argparse.Namespace, model: Model, damage: _Damage) -> Log:
    from bevserve.logs.mcap import McapLog, McapOptions  # needs an extra

    if model.history and not args.world_frame:
        raise InputError(f"{model.name} has history, and needs ego motion; give --world-frame")
    if model.takes_points:
        raise InputError(f"{model.name} takes lidar points, which are not read from an MCAP log")
    options = McapOptions(
        flags.by_name(args.camera, "NAME=TOPIC"),
        args.tolerance_ms,
        args.ego_frame,
        args.world_frame,
        args.images,
        allow_missing=bool(model.cameras) and not model.strict_cameras,
        lens=args.lens,
    )
    size = args.log.stat().st_size
    with tqdm(
        desc="indexing", total=size, unit="B", unit_scale=True, leave=False, disable=None
    ) as bar:
        return McapLog(args.log, options, damage.report, lambda offset: bar.update(offset - bar.n))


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
    )
    return NuscenesLog(args.log, args.cameras or (), ego.reference, ego.lidar_grid, options)


def _check_flags(kind: str, args: argparse.Namespace) -> None:
    for other in _LOG_FLAGS.keys() - {kind}:
        for flag in _LOG_FLAGS[other] + _OTHER_FLAGS.get(other, ()):
            if getattr(args, flag) != args.default_of(flag):
                name = "for" if flag == "code_base" else flag.replace("_", "-")
                raise InputError(f"--{name} is for {other}, and this is {kind}")


def _open(
    kind: str, args: argparse.Namespace, model: Model, message_bytes: int, damage: _Damage
) -> Log:
    if kind == "nuscenes":
        return _open_nuscenes(args, model)
    if kind == "mcap":
        return _open_mcap(args, model, damage)
    if model.history:
        raise InputError(
            f"{model.name} has history, and a folder of samples has no ego motion; "
            "give a nuScenes-schema data set or an MCAP log"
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
    for note in log.notes:
        print(f"note: {note}", file=sys.stderr)
    if not len(log):
        raise InputError(f"{str(args.log)!r} holds no frames; one sample goes to `bevctl infer`")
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
    add("log", type=Path, help="a folder of samples, a data set's folder, or an .mcap file")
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

    mcap = parser.add_argument_group("for an MCAP log")
    mcap.add_argument(
        "--camera",
        action="append",
        default=[],
        metavar="NAME=TOPIC",
        help="once for each, of which the first sets the frames' times; the default is all",
    )
    mcap.add_argument(
        "--tolerance-ms",
        type=float,
        default=50,
        help="between a frame's images; default %(default)s",
    )
    mcap.add_argument("--ego-frame", default="base_link", help="in tf; default %(default)s")
    mcap.add_argument("--world-frame", help="such as odom, to make up for motion between exposures")
    flags.add_images(mcap)
    flags.add_lens(mcap)
