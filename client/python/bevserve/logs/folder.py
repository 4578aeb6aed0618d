"""A folder of samples."""

import math
import os
import re
import sqlite3
import stat
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bevserve._arrays import load_npy
from bevserve.logs.log import Entry
from bevserve.model import Model
from bevserve.rig import Rig
from bevserve.sample import read_sample


def natural_key(name: str) -> bytes:
    """Sorts frame9 before frame10."""
    return os.fsencode(re.sub(r"\d+", lambda digits: digits[0].zfill(32), name))


def _is_sample(entry: os.DirEntry[str]) -> bool:
    """A broken link counts, so that it is reported as a frame that cannot be read."""
    if entry.name.startswith("."):
        return False
    try:
        return stat.S_ISDIR(entry.stat().st_mode)
    except OSError:
        return True


class FolderLog:
    """Each folder in `folder` is a frame. A rig.json beside them serves those that have none.

    An array that could never fit in a request of `message_bytes` is not read.
    """

    def __init__(
        self, folder: Path, model: Model | None = None, message_bytes: float = math.inf
    ) -> None:
        self.notes: list[str] = []
        self._folder, self._model = folder, model
        # A float64 file shrinks to a quarter when it is sent as fp16.
        self._load_array = partial(load_npy, most_bytes=4 * message_bytes)
        self._rig = Rig.load(folder / "rig.json") if (folder / "rig.json").exists() else None
        # It sorts in a temporary file.
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.execute("CREATE TABLE samples(place, name)")
        with os.scandir(folder) as listing:
            names = (entry.name for entry in listing if _is_sample(entry))
            rows = ((natural_key(name), os.fsencode(name)) for name in names)
            self._db.executemany("INSERT INTO samples VALUES (?, ?)", rows)

    def __len__(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM samples").fetchone()[0])

    def __iter__(self) -> Iterator[Entry]:
        for (encoded,) in self._db.execute("SELECT name FROM samples ORDER BY place, name"):
            name = os.fsdecode(encoded)
            arguments = self._folder / name, self._model, self._rig, self._load_array
            yield Entry(name, partial(read_sample, *arguments))
