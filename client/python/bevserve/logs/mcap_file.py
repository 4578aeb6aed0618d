"""The records of an MCAP file."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from io import BufferedReader
from pathlib import Path

from mcap import records
from mcap.exceptions import EndOfFile
from mcap.reader import FOOTER_SIZE
from mcap.stream_reader import StreamReader, breakup_chunk
from mcap.writer import MCAP0_MAGIC

from bevserve.errors import InputError
from bevserve.logs.storage import CACHED_CHUNKS, Address, Channel, Outline, Record, Report


def _records_from(file: BufferedReader, offset: int) -> Iterator[records.McapRecord]:
    file.seek(offset)
    return StreamReader(file, skip_magic=True, emit_chunks=True).records


def _contents(record: records.McapRecord) -> list[records.McapRecord]:
    if isinstance(record, records.Chunk):
        return breakup_chunk(record, validate_crc=True)
    return [record]


def _contents_at(path: Path, offset: int) -> list[records.McapRecord]:
    with path.open("rb") as file:
        return _contents(next(_records_from(file, offset)))


def _ends_with_magic(file: BufferedReader) -> bool:
    file.seek(-len(MCAP0_MAGIC), os.SEEK_END)
    return file.read() == MCAP0_MAGIC


class McapFile:
    """Reads from the front, and not by the summary, which grows with the log and may be missing.

    An address is a record's offset in the file, and the message's index within that record.
    """

    def __init__(self, path: Path) -> None:
        self.cut_short = False
        self._path, self._size = path, path.stat().st_size
        self._schemas: dict[int, records.Schema] = {}
        self._channels: dict[int, Channel] = {}
        self._lost_chunk: int | None = None  # the offset of the first
        self._recent_contents = lru_cache(CACHED_CHUNKS)(partial(_contents_at, path))

    def _declare(self, record: records.McapRecord) -> None:
        if isinstance(record, records.Schema):
            self._schemas[record.id] = record
        elif isinstance(record, records.Channel):
            channel = Channel(record.topic, "", record.message_encoding)
            if schema := self._schemas.get(record.schema_id):
                self._channels[record.id] = channel._replace(
                    type=schema.name, definition=schema.data, definition_encoding=schema.encoding
                )
            elif not record.schema_id:
                self._channels[record.id] = channel

    def outline(self) -> Outline | None:
        last_log_time = None
        with self._path.open("rb") as file, suppress(Exception):
            footer = next(_records_from(file, self._size - FOOTER_SIZE - len(MCAP0_MAGIC)))
            if isinstance(footer, records.Footer) and footer.summary_start:
                for record in _records_from(file, footer.summary_start):
                    self._declare(record)
                    if isinstance(record, records.Statistics):
                        last_log_time = record.message_end_time
        channels = list(self._channels.values())
        return Outline(channels, last_log_time) if channels and last_log_time else None

    def _channel_of(self, message: records.Message) -> Channel:
        """A topic whose declaration was lost may be a camera, which every frame would then lack."""
        if message.channel_id not in self._channels:
            self.outline()  # the summary repeats the declarations that a lost chunk held
        if message.channel_id not in self._channels:
            lost = self._lost_chunk
            why = "is missing" if lost is None else f"was in the unreadable chunk at byte {lost}"
            raise InputError(
                f"the declaration of channel {message.channel_id} {why}, so its topic is unknown; "
                "`mcap recover` writes a copy without that channel"
            )
        return self._channels[message.channel_id]

    def _unpack(
        self, record: records.McapRecord, offset: int, file: BufferedReader, report_damage: Report
    ) -> list[records.McapRecord]:
        try:
            return _contents(record)
        except Exception:  # each codec has errors of its own
            # A record that the file's end cuts off is read short, not refused.
            if not file.peek(1):
                raise EndOfFile from None
            self._lost_chunk = self._lost_chunk or offset
            report_damage(f"the chunk at byte {offset} does not decompress, or fails its checksum")
            return []

    def scan(self, wanted: Callable[[Channel], bool], report_damage: Report) -> Iterator[Record]:
        offset = len(MCAP0_MAGIC)
        with self._path.open("rb") as file:
            try:
                for outer in _records_from(file, offset):
                    if isinstance(outer, records.Message) and not file.peek(1):
                        raise EndOfFile  # it may have been read short
                    for index, record in enumerate(
                        self._unpack(outer, offset, file, report_damage)
                    ):
                        if not isinstance(record, records.Message):
                            self._declare(record)
                        elif wanted(channel := self._channel_of(record)):
                            yield Record(channel, record.log_time, (offset, index), record.data)
                    offset = file.tell()
            except (InputError, OSError):
                raise
            except Exception:  # the next record cannot be found
                # A damaged length can also run into the end, of a file that is complete.
                self.cut_short = not file.peek(1) and not _ends_with_magic(file)
                if not self.cut_short:
                    report_damage(f"the record at byte {offset} is malformed, and hides the rest")

    def read(self, address: Address) -> bytes:
        offset, index = address
        message = self._recent_contents(offset)[index]
        assert isinstance(message, records.Message)
        return message.data

    def share_before(self, address: Address) -> float:
        return address[0] / self._size
