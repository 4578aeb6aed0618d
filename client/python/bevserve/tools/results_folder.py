"""Where a replay puts its results, OUTPUT/ID.npy.

replay.json and .inputs/ID say what made them, outputs.json has their classes and axes, and
warnings/ID.json has what the server said of a frame.
"""

import contextlib
import dataclasses
import json
import math
import os
import shutil
from collections import Counter
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bevserve._arrays import Array, load_npy
from bevserve._text import read_text
from bevserve.calibration._files import reading
from bevserve.grid import TensorAxis
from bevserve.logs.timeline import Timeline
from bevserve.result import FrameWarning, Result
from bevserve.tools.replay_record import ReplayRecord
from bevserve.tools.whole_files import file_name, whole_file, writing

DIGESTS_FOLDER = ".inputs"


def _has_files(folder: Path) -> bool:
    if not folder.is_dir():
        return False
    with os.scandir(folder) as listing:
        return any(listing)


def _is_whole(path: Path) -> bool:
    """Earlier versions could leave a cut file under its own name, and so can a copy."""
    try:
        with path.open("rb") as file:
            np.lib.format.read_magic(file)
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
            return (
                os.fstat(file.fileno()).st_size == file.tell() + math.prod(shape) * dtype.itemsize
            )
    except Exception:  # it is missing; and a damaged header has errors of many kinds
        return False


class Stored(Enum):
    """What the folder holds for a frame."""

    NOTHING = auto()  # or only some of its outputs
    CURRENT = auto()  # made from the same inputs
    UNCHECKED = auto()  # in format 1, which did not record the inputs
    STALE = auto()  # made from other inputs


class Description(NamedTuple):
    """What the server said of an output that holds classes or is a map."""

    classes: tuple[str, ...]
    axes: tuple[TensorAxis, ...]


class StoredResults:
    """Reads a folder of results."""

    def __init__(self, root: Path, outputs: Sequence[str]) -> None:
        self.root, self._digests, self._warnings = root, root / DIGESTS_FOLDER, root / "warnings"
        self._folders = {name: root / file_name(name) for name in outputs}
        self._descriptions = root / "outputs.json"
        self.index_file = self._digests / ".frames"  # no frame's file starts with a dot

    def _files(self, frame: str) -> dict[str, Path]:
        return {name: folder / file_name(frame, ".npy") for name, folder in self._folders.items()}

    def _warnings_file(self, frame: str) -> Path:
        return self._warnings / file_name(frame, ".json")

    def has(self, frame: str) -> bool:
        return all(map(_is_whole, self._files(frame).values()))

    def get(self, frame: str, outputs: Iterable[str]) -> dict[str, Array]:
        return {name: load_npy(self._files(frame)[name]) for name in outputs}

    def warnings_of(self, frame: str) -> list[FrameWarning]:
        if not (path := self._warnings_file(frame)).exists():
            return []
        with reading(path, "a list of warnings"):
            return [FrameWarning(**entry) for entry in json.loads(read_text(path))]

    def descriptions(self) -> dict[str, Description]:
        if not self._descriptions.exists():
            return {}
        with reading(self._descriptions, "a description of outputs"):
            return {
                name: Description(tuple(e["classes"]), tuple(TensorAxis(**a) for a in e["axes"]))
                for name, e in json.loads(read_text(self._descriptions)).items()
            }


class ResultsFolder(StoredResults):
    """A file under its own name is whole, even after a kill, a power cut or a full disk.

    Shards may share the folder. A `digest` is a hash of a frame's inputs. Unless `trusts_format_1`,
    results in that format are known to be of other inputs, and count as missing.
    """

    def __init__(
        self, record: ReplayRecord, outputs: Sequence[str], shard: str, trusts_format_1: bool
    ) -> None:
        super().__init__(record.path.parent, outputs)
        self.record, self._trusts_format_1 = record, trusts_format_1
        self.scratch = self.root / f".partial-{shard}"
        self._is_changed = False  # by this run
        self.had_results = self._read_record()
        with writing(self.root):
            shutil.rmtree(self.scratch, ignore_errors=True)
            for folder in (self.scratch, self._digests, *self._folders.values()):
                folder.mkdir(parents=True, exist_ok=True)

    def _read_record(self) -> bool:
        """False if there are no results, so that a run which wrote none binds no later one."""
        folders: Iterable[Path] = self._folders.values()
        if self.record.path.exists():
            folders = (path for path in self.root.iterdir() if not path.name.startswith("."))
        # In this order, since another shard may be starting: its record comes before its results.
        if has_results := any(map(_has_files, folders)):
            self.record.read()
        return has_results

    def _write(self, path: Path, content: bytes | memoryview) -> None:
        with whole_file(path, self.scratch) as file:
            file.write(content)

    def _write_json(self, path: Path, content: object) -> None:
        self._write(path, json.dumps(content, indent=2).encode())

    def look_up(self, frame: str, digest: str) -> Stored:
        """A result of format 1 is tied to the first digest given, so that later changes show."""
        if not self.has(frame):
            return Stored.NOTHING
        record, assumed = self._digests / file_name(frame), f"{digest} assumed"
        if not record.exists():
            if self.record.format != 1:
                return Stored.STALE
            if not self._trusts_format_1:
                return Stored.NOTHING
            self._write(record, assumed.encode())
        states = {digest: Stored.CURRENT, assumed: Stored.UNCHECKED}
        return states.get(self._record_lines(frame)[0], Stored.STALE)

    def _record_lines(self, frame: str) -> list[str]:
        """The digest, and for a temporal model `frames_to_rebuild`."""
        return (self._digests / file_name(frame)).read_text(errors="replace").split("\n")

    def frames_to_rebuild(self, frame: str) -> int:
        """As the server reported it with this frame's result, which must be current."""
        lines = self._record_lines(frame)
        return int(lines[1]) if len(lines) > 1 else 0

    def remove(self, frame: str) -> None:
        with writing(self.root):
            for file in *self._files(frame).values(), self._warnings_file(frame), self.index_file:
                file.unlink(missing_ok=True)

    def put(self, frame: str, digest: str, result: Result) -> None:
        if not self._is_changed:
            self._begin_changes(result)
        # In this order, a kill leaves no output beside the digest of other inputs.
        self.remove(frame)
        record = f"{digest}\n{result.history.frames_to_rebuild}" if result.history else digest
        self._write(self._digests / file_name(frame), record.encode())
        if warnings := result.warnings:
            with writing(self._warnings):
                self._warnings.mkdir(exist_ok=True)
            self._write_json(self._warnings_file(frame), list(map(dataclasses.asdict, warnings)))
        for name, file in self._files(frame).items():
            # Given a real file, NumPy writes through a buffer of its own, and ignores a full disk.
            np.save(content := BytesIO(), result.outputs[name])
            self._write(file, content.getbuffer())

    def _begin_changes(self, first: Result) -> None:
        if not self.had_results and not self._read_record():
            self._write_json(self.record.path, self.record.content)
        if first.classes or first.axes:
            content = {
                name: {
                    "classes": first.classes.get(name, ()),
                    "axes": [dataclasses.asdict(axis) for axis in first.axes.get(name, ())],
                }
                for name in sorted({*first.classes, *first.axes})
            }
            self._write_json(self._descriptions, content)
        self._is_changed = True

    def correct(self, frames: Iterable[str]) -> int:
        """Records the new flags, having removed the results of all frames but these.

        Returns how many frames' results it removed.
        """
        kept, removed = Timeline(), Counter[Path]()
        for frame in frames:
            for suffix in "", ".npy", ".json":
                kept.add(file_name(frame, suffix), 0, None)
        with writing(self.root):
            for folder in filter(
                Path.is_dir, {*self._folders.values(), self._warnings, self._digests}
            ):
                with os.scandir(folder) as listing:
                    for entry in listing:
                        if entry.is_file() and not kept.count(entry.name):
                            Path(entry.path).unlink(missing_ok=True)
                            removed[folder] += 1
        self._write_json(self.record.path, self.record.content)
        return max(removed[folder] for folder in self._folders.values())

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self.scratch.rmdir()
