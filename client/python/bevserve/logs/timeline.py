"""Values by name and time, in a temporary file."""

import json
import sqlite3
from collections.abc import Iterator
from typing import Any


class Timeline:
    """Values are whatever JSON can hold. One thread at a time may use it."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.execute("CREATE TABLE items(name, time, value, PRIMARY KEY(name, time))")

    def add(self, name: str, time: int, value: object) -> bool:
        """False if there is one at that time already, which stays."""
        row = name, time, json.dumps(value)
        return self._db.execute("INSERT OR IGNORE INTO items VALUES (?, ?, ?)", row).rowcount > 0

    def count(self, name: str) -> int:
        return int(
            self._db.execute("SELECT count(*) FROM items WHERE name = ?", (name,)).fetchone()[0]
        )

    def _select(self, rest: str, *arguments: object) -> Iterator[tuple[int, Any]]:
        rows = self._db.execute(f"SELECT time, value FROM items WHERE name = ? {rest}", arguments)
        return ((time, json.loads(value)) for time, value in rows)

    def each(self, name: str) -> Iterator[tuple[int, Any]]:
        return self._select("ORDER BY time", name)

    def around(self, name: str, time: int) -> list[tuple[int, Any]]:
        """The last at or before `time`, and the first after it, if there are such."""
        before = self._select("AND time <= ? ORDER BY time DESC LIMIT 1", name, time)
        return [*before, *self._select("AND time > ? ORDER BY time LIMIT 1", name, time)]

    def nearest(self, name: str, time: int) -> tuple[int, Any]:
        return min(self.around(name, time), key=lambda item: abs(item[0] - time))
