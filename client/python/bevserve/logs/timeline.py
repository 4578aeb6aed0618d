"""Values by name and time, in a temporary file."""

import pickle
import sqlite3
import weakref
from collections.abc import Iterator
from typing import Any

START_OF_TIME, END_OF_TIME = -(2**63), 2**63 - 1
_CACHE_KIB = 512  # a recording has several timelines, and each is used nearly in order


class Timeline:
    """Values are pickled, into a file of its own. One thread at a time may use it."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._db.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
        self._db.execute("CREATE TABLE items(name, time, value, PRIMARY KEY(name, time))")

    def add(self, name: str, time: int, value: object) -> bool:
        """False if there is one at that time already, which stays."""
        row = name, time, pickle.dumps(value)
        return self._db.execute("INSERT OR IGNORE INTO items VALUES (?, ?, ?)", row).rowcount > 0

    def replace(self, name: str, time: int, value: object) -> None:
        self._db.execute("REPLACE INTO items VALUES (?, ?, ?)", (name, time, pickle.dumps(value)))

    def remove_before(self, name: str, time: int) -> int:
        """Returns how many there were."""
        query = "DELETE FROM items WHERE name = ? AND time < ?"
        return self._db.execute(query, (name, time)).rowcount

    def has(self, name: str, time: int) -> bool:
        return any(self._select("AND time = ?", name, time))

    def count(self, name: str) -> int:
        return int(
            self._db.execute("SELECT count(*) FROM items WHERE name = ?", (name,)).fetchone()[0]
        )

    def _select(self, rest: str, *arguments: object) -> Iterator[tuple[int, Any]]:
        rows = self._db.execute(f"SELECT time, value FROM items WHERE name = ? {rest}", arguments)
        return ((time, pickle.loads(value)) for time, value in rows)

    def _before(self, name: str, time: int) -> list[tuple[int, Any]]:
        return list(self._select("AND time <= ? ORDER BY time DESC LIMIT 1", name, time))

    def _after(self, name: str, time: int) -> list[tuple[int, Any]]:
        return list(self._select("AND time > ? ORDER BY time LIMIT 1", name, time))

    def each(self, name: str) -> Iterator[tuple[int, Any]]:
        return self._select("ORDER BY time", name)

    def around(self, name: str, time: int) -> list[tuple[int, Any]]:
        """The last at or before `time`, and the first after it, if there are such."""
        return self._before(name, time) + self._after(name, time)

    def latest(self, name: str, time: int) -> tuple[int, Any]:
        """The last at or before `time`, or else the first."""
        return (self._before(name, time) or self._after(name, time))[0]

    def nearest(self, name: str, time: int) -> tuple[int, Any]:
        return min(self.around(name, time), key=lambda item: abs(item[0] - time))
