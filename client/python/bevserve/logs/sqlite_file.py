"""The records of a rosbag2 file in SQLite."""

import sqlite3
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path

from bevserve.errors import InputError
from bevserve.logs.storage import Address, Channel, Outline, Record, Report

MAGIC = b"SQLite format 3\0"


class SqliteFile:
    """An address is a row's id, by which rosbags' Reader cannot fetch a message."""

    def __init__(self, path: Path) -> None:
        self.cut_short = False
        # A recorder that was killed leaves its last messages in a write-ahead log.
        mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
        uri = f"{path.resolve().as_uri()}?{mode}"
        self._db = sqlite3.connect(uri, uri=True, check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._last_row = 1

    def _channels(self) -> dict[int, Channel]:
        definitions = {}
        # Bags from before ROS 2 Iron have no such table.
        if self._db.execute("PRAGMA table_info(message_definitions)").fetchall():
            rows = self._db.execute(
                "SELECT topic_type, CAST(encoded_message_definition AS BLOB), encoding "
                "FROM message_definitions"
            )
            definitions = {name: rest for name, *rest in rows}
        topics = self._db.execute("SELECT id, name, type, serialization_format FROM topics")
        return {
            number: Channel(topic, name, encoding, *definitions.get(name, ()))
            for number, topic, name, encoding in topics
        }

    def outline(self) -> Outline | None:
        try:
            (last_log_time,) = self._db.execute("SELECT max(timestamp) FROM messages").fetchone()
            return Outline(list(self._channels().values()), last_log_time or 0)
        except (sqlite3.DatabaseError, UnicodeDecodeError):
            return None

    def scan(self, wanted: Callable[[Channel], bool], report_damage: Report) -> Iterator[Record]:
        mend = "`sqlite3 FILE .recover | sqlite3 NEW.db3` saves what remains"
        try:
            channels = {n: channel for n, channel in self._channels().items() if wanted(channel)}
            self._last_row = self._db.execute("SELECT max(id) FROM messages").fetchone()[0] or 1
        except (sqlite3.DatabaseError, UnicodeDecodeError):
            raise InputError(
                "SQLite finds no rosbag2 tables of topics and messages in it; if it is a bag that "
                f"was cut short, {mend}"
            ) from None
        query = "SELECT id, topic_id, timestamp, data FROM messages WHERE +topic_id IN ({})"
        row = 0
        try:
            for row, number, time, data in self._db.execute(
                query.format(",".join("?" * len(channels))), list(channels)
            ):
                yield Record(channels[number], time, (row,), data)
        except (sqlite3.DatabaseError, UnicodeDecodeError):
            report_damage(f"SQLite cannot read the messages after row {row}; {mend}")

    def read(self, address: Address) -> bytes:
        (data,) = self._db.execute("SELECT data FROM messages WHERE id = ?", address).fetchone()
        return bytes(data)

    def share_before(self, address: Address) -> float:
        return address[0] / self._last_row
