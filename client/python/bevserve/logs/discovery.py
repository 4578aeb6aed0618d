"""Finds the logs in a folder."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from bevserve.logs.kinds import BAG_SUFFIXES, Kind, files_in, folders_in, has_samples, kind_of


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


def _drives_in(folder: Path) -> Iterator[FoundLog]:
    from bevserve.logs.drives import group_into_drives  # needs an extra

    for files in group_into_drives(files_in(folder, BAG_SUFFIXES)):
        yield FoundLog(files[0], "bag", tuple(files))


class _Search:
    def __init__(self, root: Path, is_excluded: Callable[[Path], bool]) -> None:
        self._root, self._is_excluded = root, is_excluded
        self._root_kind = FoundLog.at(root).kind
        self._seen = {root.resolve()}  # a link may lead to one of these again

    def _is_beside_logs(self, folder: Path) -> bool:
        return folder.parent == self._root and self._root_kind == "folder"

    def logs_at(self, path: Path) -> list[FoundLog]:
        found = FoundLog.at(path)
        try:
            is_bag = not path.is_dir() or (path / "metadata.yaml").exists()
            if is_bag or found.kind == "nuscenes" or has_samples(path):
                return [found]
            logs = list(_drives_in(path)) if found.kind == "bag" else []
            logs += [found] * (found.kind == "videos")
            for folder in folders_in(path):
                if (real := folder.resolve()) not in self._seen and not self._is_excluded(folder):
                    self._seen.add(real)
                    logs += self.logs_at(folder)
            # Samples that have lost their rig. Deeper down, they would be a drive's pictures.
            if not logs and self._is_beside_logs(path) and has_samples(path, needs_rig=False):
                return [found]
        except OSError:  # it may hold logs, so it must not be passed over in silence
            return [found]
        return logs


def find_logs(path: Path, is_excluded: Callable[[Path], bool]) -> list[FoundLog]:
    """The log at `path`, or those at any depth in it, in natural order. There is at least one."""
    return _Search(path, is_excluded).logs_at(path) or [FoundLog.at(path)]
