"""List a log's cameras, rates and clock offsets, and whatever it lacks for a replay."""

import argparse
import json
from pathlib import Path
from typing import Any

from bevserve.errors import printable
from bevserve.logs.discovery import FoundLog
from bevserve.tools import recording_flags
from bevserve.tools.reporter import print_table

_HEADINGS = "camera", "topic", "format", "size", "images", "Hz", "gaps", "offset (s)", "frame"


def _row(topic: dict[str, Any]) -> tuple[str, ...]:
    size = topic["width"] and f"{topic['width']}x{topic['height']}"
    rate = topic["rate_hz"] and f"{topic['rate_hz']:.2f}"
    offset = f"{topic['clock_offset_s']:+.3f}"
    cells = topic["camera"], topic["topic"], topic["format"], size, str(topic["images"]), rate
    return tuple(c or "-" for c in (*cells, str(topic["gaps"]), offset, topic["frame"]))


def _print(report: dict[str, Any]) -> None:
    if report["topics"]:
        print_table([_HEADINGS, *map(_row, report["topics"])])
        print()
    for label, key in ("camera info", "camera_info"), ("tf frames", "tf_frames"):
        print(printable(f"{label}: {', '.join(report[key]) or 'none'}"))
    print(printable(f"world frame: {report['world_frame'] or 'none'}"))
    for label, key in ("note", "notes"), ("unreadable", "unreadable"), ("lacks", "lacks"):
        for line in report[key]:
            print(printable(f"{label}: {line}"))
    print(f"{report['frames']} frames can be replayed")


def _run(args: argparse.Namespace) -> None:
    from bevserve.logs.survey import survey  # needs an extra

    log, unreadable = FoundLog.at(args.log), list[str]()
    options = recording_flags.options_from(args, log)
    recording = recording_flags.open_recording(log, options, unreadable.append)
    unreadable += recording_flags.describe_cuts(recording, options)
    report = survey(recording, options) | {"unreadable": unreadable}
    if args.json:
        print(json.dumps(report, indent=2))
    else:
        _print(report)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_run)
    parser.add_argument("log", type=Path, help=recording_flags.LOG_HELP)
    parser.add_argument("--json", action="store_true", help="print it as JSON, for scripts")
    recording_flags.add_arguments(parser)
