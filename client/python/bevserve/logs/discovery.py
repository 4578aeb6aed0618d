"""Finds the logs in a folder, or in a list."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from bevserve._text import read_text
from bevserve.errors import InputError, within
from bevserve.logs.kinds import BAG_SUFFIXES, Kind, files_in, folders_in, has_samples, kind_of

LIST_SUFFIX = ".txt"


class FoundLog(NamedTuple):
    path: Path
    kind: Kind
    # For a drive that was found among a folder's bag files: all its files, from `path` on.
    parts: tuple[Path, ...] = ()

    @classmethod
    def at(cls, path: Path) -> "FoundLog":
        try:
            return cls(path, kind_of(path))
        except OSError:  # its replay says why
            return cls(path, "folder")


def read_list(path: Path) -> list[Path]:
    """A path on each line. A line that starts with # is a comment."""
    with within(path):
        lines = [line.strip() for line in read_text(path).split("\n")]
        # Windows' "copy as path" and spreadsheets add the quotes.
        paths = [Path(line.strip('"')) for line in lines if line and not line.startswith("#")]
        if not paths:
            raise InputError("it lists no logs; give a path on each line")
    return paths


def _drives_in(folder: Path) -> Iterator[FoundLog]:
    from bevserve.logs.drives import group_into_drives  # needs an extra

    for files in group_into_drives(files_in(folder, BAG_SUFFIXES)):
        yield FoundLog(files[0], "bag", tuple(files))


def _search(path: Path, is_excluded: Callable[[Path], bool], seen: set[Path]) -> Iterator[FoundLog]:
    found = FoundLog.at(path)
    try:
        is_whole = (
            not path.is_dir() or found.kind == "nuscenes" or (path / "metadata.yaml").exists()
        )
        if is_whole or has_samples(path):
            yield found
            return
        folders = folders_in(path)
    except OSError:  # it may hold logs, so it must not be passed over in silence
        yield found
        return
    if found.kind != "folder":
        yield from _drives_in(path) if found.kind == "bag" else [found]
    for folder in folders:
        # A link may lead to a folder that has been searched, or that holds it.
        if (real := folder.resolve()) not in seen and not is_excluded(folder):
            seen.add(real)
            yield from _search(folder, is_excluded, seen)


def find_logs(path: Path, is_excluded: Callable[[Path], bool]) -> list[FoundLog]:
    """The log at `path`, or those at any depth in it, in natural order. There is at least one."""
    return list(_search(path, is_excluded, {path.resolve()})) or [FoundLog.at(path)]
