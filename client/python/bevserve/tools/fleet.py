"""Replays many logs, each into a folder of its own, and says which failed."""

import json
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from grpc import StatusCode
from tqdm import tqdm

from bevserve._text import read_json
from bevserve.calibration._files import reading
from bevserve.errors import InputError, ServerError, printable
from bevserve.tools.error_text import describe
from bevserve.tools.log_list import NamedLog
from bevserve.tools.log_replay import Job, LogReplay
from bevserve.tools.reporter import Reporter, counted, print_table
from bevserve.tools.results_folder import StoredResults
from bevserve.tools.whole_files import WriteError, file_name, whole_file, writing

FLEET_FILE = "logs.json"
_FORMAT = 1
# With any other code, the next log would fare no better.
_FAULTS_OF_ONE_LOG = StatusCode.INVALID_ARGUMENT, StatusCode.RESOURCE_EXHAUSTED


class Failure(NamedTuple):
    log: str
    frames: str  # how many failed
    why: str


def _absolute(path: Path) -> Path:
    """Links stay as they are, so that a folder of links gives its logs their names."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def _common_root(logs: Sequence[NamedLog]) -> Path:
    """The deepest folder that holds the paths that were given, and is not itself a log."""
    root = Path(os.path.commonpath([_absolute(log.given) for log in logs]))
    return root.parent if any(_absolute(log.found.path) == root for log in logs) else root


class Fleet:
    """A log's name is its path from the root, which the first run records in logs.json.

    So a later run may have more logs, or just one of them, and each still finds its results.
    """

    def __init__(self, job: Job, logs: Sequence[NamedLog]) -> None:
        self._job, self._file = job, job.args.out / FLEET_FILE
        self._root = self._recorded_root(logs) or _common_root(logs)
        self._logs = {os.path.relpath(log.found.path, self._root): log for log in logs}
        index, shards = job.args.shard
        self._names, self._tried = list(self._logs)[index::shards], 0
        self._replayed: list[str] = []  # the names of those that got as far as their frames
        self.failures: list[Failure] = []

    def _recorded_root(self, logs: Sequence[NamedLog]) -> Path | None:
        """None if the logs have moved."""
        if not self._file.exists():
            return None
        with reading(self._file, "a record of many logs"):
            content = read_json(self._file)
            if (number := content["format"]) != _FORMAT:
                raise InputError(f"its format is {number!r}, and this version reads {_FORMAT}")
            root = Path(content["root"])
        return root if any(root in _absolute(log.found.path).parents for log in logs) else None

    def _record_root(self) -> None:
        with writing(self._file):
            self._file.parent.mkdir(parents=True, exist_ok=True)
        with whole_file(self._file, self._file.parent) as file:
            file.write(json.dumps({"format": _FORMAT, "root": str(self._root)}, indent=2).encode())

    def _folder_of(self, name: str) -> Path:
        return Path(self._job.args.out, *map(file_name, Path(name).parts))

    def _replay(self, name: str) -> str:
        """Returns a line that says how it went."""
        reporter, inputs = Reporter(name), self._job.args.inputs
        (_, found, args), out = self._logs[name], self._folder_of(name)
        replay = LogReplay(
            replace(self._job, args=args), found, out, inputs and inputs / name, reporter
        )
        try:
            outcome = replay.run_unless_finished()
        except Exception as error:
            is_servers = isinstance(error, ServerError) and error.code not in _FAULTS_OF_ONE_LOG
            if is_servers or isinstance(error, WriteError | ModuleNotFoundError):
                raise
            why = describe(error).removeprefix(f"{printable(found.path)}: ")
            reporter.error("", why)
            self.failures.append(Failure(name, "all", why))
            return "refused"
        self._replayed.append(name)
        if not outcome.is_right:
            self.failures.append(
                Failure(name, str(len(outcome.tally.failed)), reporter.first_error)
            )
        return "; ".join(outcome.lines())

    def run(self) -> None:
        self._record_root()
        for name in tqdm(self._names, unit=" logs", leave=False, disable=None):
            line = self._replay(name)
            self._tried += 1
            tqdm.write(printable(f"[{self._tried}/{len(self._names)}] {name}: {line}"))
            sys.stdout.flush()

    def print_table(self) -> None:
        failed, left = len(self.failures), len(self._names) - self._tried
        counts = f"{counted(self._tried - failed, 'log')} done, {failed} failed"
        print(f"{counts}, {left} to do" if left else counts)
        if self.failures:
            print()
            print_table([("log", "frames failed", "why"), *self.failures])

    def results(self) -> list[tuple[str, StoredResults]]:
        outputs = self._job.args.outputs
        return [(name, StoredResults(self._folder_of(name), outputs)) for name in self._replayed]
