"""Run logs through a model: bags, video files, nuScenes-schema data sets or folders of samples."""

import argparse
import re
import sys
from pathlib import Path

from bevserve import Client
from bevserve.errors import InputError, unknown
from bevserve.logs.discovery import FoundLog
from bevserve.logs.time_units import NANOSECONDS
from bevserve.tools import flags, recording_flags, summaries
from bevserve.tools.fleet import FLEET_FILE, Fleet
from bevserve.tools.log_list import LIST_SUFFIX, LineParser, NamedLog, named_logs
from bevserve.tools.log_replay import Job, LogReplay
from bevserve.tools.open_log import check_flags
from bevserve.tools.replay_record import RECORD_FILE, takes_a_folder_as_one_log
from bevserve.tools.reporter import Reporter
from bevserve.tools.results_folder import DIGESTS_FOLDER, StoredResults


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or int(match[1]) >= int(match[2]):
        raise argparse.ArgumentTypeError(f"got {text!r}; give i/n, with i from 0 to n - 1")
    return int(match[1]), int(match[2])


def _seconds(text: str) -> float:
    if not abs(seconds := flags.number(text)) < 1e8:
        raise argparse.ArgumentTypeError(f"got {text!r}; give seconds from the log's first frame")
    return seconds


def _find(args: argparse.Namespace) -> list[NamedLog]:
    def holds_results(folder: Path) -> bool:
        has_results = (folder / RECORD_FILE).exists() and (folder / DIGESTS_FOLDER).is_dir()
        return has_results or folder.resolve() == args.out.resolve()

    add_log_arguments(line_parser := LineParser(add_help=False))
    return named_logs(args, line_parser, holds_results)


def _only_log(args: argparse.Namespace, logs: list[FoundLog]) -> FoundLog | None:
    """The one whose results go straight into --out; None if each gets a folder there."""
    (path, *other_paths), (log, *other_logs), out = args.logs, logs, args.out
    is_one = not other_logs and path in (log.path, log.parts and log.path.parent)
    if (out / RECORD_FILE).exists():
        if other_paths or not (is_one or takes_a_folder_as_one_log(out)):
            raise InputError(f"{out}: it holds the results of one log; give another --out for many")
    elif other_paths or not is_one or (out / FLEET_FILE).exists():
        return None
    return FoundLog.at(path)


def _replay_one(job: Job, found: FoundLog) -> bool:
    args = job.args
    replay = LogReplay(job, found, args.out, args.inputs, Reporter(), args.shard)
    outcome = replay.run(lists_frames=summaries.is_wanted(args))
    print("\n".join(outcome.lines()))
    name = found.path.resolve().name
    summaries.write(args, [(name, StoredResults(args.out, args.outputs))], job.model)
    return outcome.is_right


def _replay_many(job: Job, logs: list[NamedLog]) -> bool:
    fleet = Fleet(job, logs)
    try:
        fleet.run()
        summaries.write(job.args, fleet.results(), job.model)
    finally:
        fleet.print_table()
    return not fleet.failures


def _replay(args: argparse.Namespace, client: Client) -> bool:
    """Returns whether every frame has a right result."""
    args.outputs = args.outputs or ["boxes" if args.labels else "grid"]
    model = client.model(args.model)
    for name in set(args.outputs) - set(model.outputs):
        raise unknown("output", name, model.outputs)
    named = _find(args)
    logs = [log.found for log in named]
    if only_log := _only_log(args, logs):
        logs = [only_log]
    check_flags(args, {log.kind for log in logs})
    summaries.check_flags(args, logs, model)
    job = Job(args, client, model, client.limits().message_bytes, client.video_codecs())
    return _replay_one(job, only_log) if only_log else _replay_many(job, named)


def _run(args: argparse.Namespace) -> None:
    with flags.connect(args) as client:
        if not _replay(args, client):
            sys.exit(1)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_run, default_of=parser.get_default)
    add = parser.add_argument
    add(
        "logs",
        nargs="+",
        type=Path,
        metavar="LOG",
        help=f"a folder of samples, a data set's folder, {recording_flags.LOG_HELP}; a folder with "
        f"many logs in it; or a {LIST_SUFFIX} file that lists logs, each with any flags of its own",
    )
    add("--out", type=Path, required=True, help="gets [LOG/]OUTPUT/ID.npy; run again to resume")
    flags.add_server(parser, retries=30)
    add("--outputs", type=flags.names, metavar="A,B", help="default grid, or boxes with --labels")
    add("--dtype", choices=("fp32", "fp16"), help="for the tensors sent and the grid returned")
    add("--channels-last", action="store_true", help="ask for [rows,columns,Z*C]")
    add(
        "--inputs", type=Path, metavar="DIR", help="has the model's other inputs: [LOG/]NAME/ID.npy"
    )
    add(
        "--shard",
        type=_shard,
        default=(0, 1),
        metavar="i/n",
        help="every nth log, from i = 0; of one log, every nth frame, or for history and "
        "tracks every nth scene",
    )
    add("--window", type=int, default=8, help="frames under way at once; default %(default)s")
    summaries.add_arguments(parser)
    add_log_arguments(parser)


def add_log_arguments(parser: argparse.ArgumentParser) -> None:
    """Those that a list may also give for one log."""
    add = parser.add_argument_group("which frames of each log").add_argument
    add(
        "--start", type=_seconds, metavar="S", help="seconds after its first, or -S before its last"
    )
    add("--end", type=_seconds, metavar="S", help="likewise; a frame at this time is left out")
    add(
        "--every",
        type=flags.count,
        default=1,
        metavar="N",
        help="the first of those, and every nth",
    )

    tables = parser.add_argument_group("for a nuScenes-schema data set")
    flags.add_cameras(tables)
    tables.add_argument(
        "--scenes", type=Path, metavar="FILE", help="just the scenes that it names, as of a split"
    )
    tables.add_argument("--time-unit", choices=NANOSECONDS, help="of its timestamps; default us")
    flags.add_reference(tables)
    recording_flags.add_arguments(parser)
