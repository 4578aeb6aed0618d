"""A folder of samples."""

import os
import re
import sqlite3
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bevserve.logs.log import Entry
from bevserve.model import Model
from bevserve.rig import Rig
from bevserve.sample import load_sample


def _natural(name: str) -> bytes:
    """Sorts frame9 before frame10."""
    return os.fsencode(re.sub(r"\d+", lambda digits: digits[0].zfill(32), name))


class FolderLog:
    """Each folder in `folder` is a frame. A rig.json beside them serves those that have none."""

    def __init__(self, folder: Path, model: Model | None = None) -> None:
        self.notes: list[str] = []
        self._folder, self._model = folder, model
        self._rig = Rig.load(folder / "rig.json") if (folder / "rig.json").exists() else None
        # It sorts in a temporary file.
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.execute("CREATE TABLE samples(place, name)")
        with os.scandir(folder) as listing:
            names = (e.name for e in listing if e.is_dir() and not e.name.startswith("."))
            rows = ((_natural(name), os.fsencode(name)) for name in names)
            self._db.executemany("INSERT INTO samples VALUES (?, ?)", rows)

    def __len__(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM samples").fetchone()[0])

    def __iter__(self) -> Iterator[Entry]:
        for (encoded,) in self._db.execute("SELECT name FROM samples ORDER BY place, name"):
            name = os.fsdecode(encoded)
            yield Entry(name, partial(load_sample, self._folder / name, self._model, self._rig))
