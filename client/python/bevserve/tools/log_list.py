"""The logs that a command names, each with its flags. A text file may list them."""

import argparse
import copy
import re
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, NoReturn

from bevserve._text import read_text
from bevserve.errors import InputError, within
from bevserve.logs.discovery import FoundLog, find_logs
from bevserve.tools.open_log import check_flags

LIST_SUFFIX = ".txt"
_BEFORE_FLAGS = re.compile(r"\s+(?=--\w)")


class NamedLog(NamedTuple):
    given: Path  # the log itself, or the folder that it was found in
    found: FoundLog
    args: argparse.Namespace  # the command's, or a copy with the flags of its line


class LineParser(argparse.ArgumentParser):
    """For the flags that a line of a list may have."""

    def error(self, message: str) -> NoReturn:
        raise InputError(message)


def _read_list(
    path: Path, args: argparse.Namespace, parser: LineParser, find: Callable[[Path], list[FoundLog]]
) -> Iterator[NamedLog]:
    """A line has a path, and then any flags for that alone. One that starts with # is a comment."""
    for number, line in enumerate(map(str.strip, read_text(path).split("\n")), 1):
        if not line or line.startswith("#"):
            continue
        name, *flags = _BEFORE_FLAGS.split(line, 1)
        # Windows' "copy as path" and spreadsheets add the quotes.
        logs, own = find(given := Path(name.strip('"'))), args
        if flags:
            with within(f"line {number}"):
                try:
                    words = shlex.split(flags[0], comments=True)
                except ValueError:
                    raise InputError("a quote in its flags has no end") from None
                alone = parser.parse_args(words, argparse.Namespace(default_of=args.default_of))
                check_flags(alone, {log.kind for log in logs})
                own = parser.parse_args(words, copy.copy(args))
        yield from (NamedLog(given, log, own) for log in logs)


def named_logs(
    args: argparse.Namespace, parser: LineParser, is_excluded: Callable[[Path], bool]
) -> list[NamedLog]:
    """In the order of `args.logs`. A log that is named again keeps its place, and gains flags."""

    def find(path: Path) -> list[FoundLog]:
        return find_logs(path, is_excluded)

    logs: dict[Path, NamedLog] = {}
    for path in args.logs:
        if path.suffix.lower() != LIST_SUFFIX or path.is_dir():
            named = [NamedLog(path, log, args) for log in find(path)]
        else:
            with within(path):
                if not (named := list(_read_list(path, args, parser, find))):
                    raise InputError("it lists no logs; give a path on each line")
        for log in named:
            first = logs.setdefault(key := log.found.path.resolve(), log)
            if log.args is not args:
                logs[key] = first._replace(args=log.args)
    return list(logs.values())
