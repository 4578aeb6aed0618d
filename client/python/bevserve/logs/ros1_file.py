"""The records of a ROS 1 bag."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, NamedTuple

from rosbags.rosbag1.reader import (
    Header,
    ReaderError,
    RecordType,
    decompressors,
    read_bytes,
    read_uint32,
)

from bevserve.errors import InputError
from bevserve.logs.storage import CACHED_CHUNKS, Address, Channel, Outline, Record, Report

MAGIC = b"#ROSBAG V2.0\n"


class _BagRecord(NamedTuple):
    type: int
    header: Header
    data: bytes


def _read_record(file: BinaryIO) -> _BagRecord:
    header = Header.read(file)
    return _BagRecord(header.get_uint8("op"), header, read_bytes(file, read_uint32(file)))


def _contents(record: _BagRecord) -> list[_BagRecord]:
    if record.type != RecordType.CHUNK:
        return [record]
    # A chunk that the recorder never closed says that it is empty, and its records follow it.
    data = record.data and decompressors[record.header.get_string("compression")](record.data)
    chunk, contents = BytesIO(data), []
    while chunk.tell() < len(data):
        contents.append(_read_record(chunk))
    return contents


def _contents_at(path: Path, offset: int) -> list[_BagRecord]:
    with path.open("rb") as file:
        file.seek(offset)
        return _contents(_read_record(file))


class Ros1File:
    """Uses rosbags' parser of records. Its Reader would hold every message's place in memory.

    An address is a record's offset in the file, and the message's index within that record.
    """

    def __init__(self, path: Path) -> None:
        self.cut_short = False
        self._path, self._size = path, path.stat().st_size
        self._channels: dict[int, Channel] = {}
        self._recent_contents = lru_cache(CACHED_CHUNKS)(partial(_contents_at, path))

    def _declare(self, connection: _BagRecord) -> None:
        data = connection.data
        fields = Header.read(BytesIO(len(data).to_bytes(4, "little") + data))
        self._channels[connection.header.get_uint32("conn")] = Channel(
            connection.header.get_string("topic"),
            fields.get_string("type"),
            "ros1",
            fields.get("message_definition", b""),
            "ros1msg",
        )

    def _read_bag_header(self, file: BinaryIO) -> int:
        """Returns the offset of the index, which is 0 if the recorder never wrote one."""
        file.seek(len(MAGIC))
        try:
            header = _read_record(file).header
            index_offset = header.get_uint64("index_pos")
        except (ReaderError, UnicodeDecodeError):
            raise InputError("its bag header is incomplete; copy the file again") from None
        if header.get("encryptor"):
            raise InputError("it is encrypted; run `rosbag decrypt` on it")
        return index_offset

    def outline(self) -> Outline | None:
        last_log_time = 0
        with self._path.open("rb") as file, suppress(ReaderError, UnicodeDecodeError):
            if not 0 < (offset := self._read_bag_header(file)) <= self._size:
                return None
            file.seek(offset)
            while file.tell() < self._size:
                if (record := _read_record(file)).type == RecordType.CONNECTION:
                    self._declare(record)
                else:
                    last_log_time = max(last_log_time, record.header.get_time("end_time"))
            return Outline(list(self._channels.values()), last_log_time)
        return None

    def _messages(self, outer: _BagRecord, offset: int) -> Iterator[Record]:
        for index, record in enumerate(_contents(outer)):
            if record.type == RecordType.CONNECTION:
                self._declare(record)
            elif record.type == RecordType.MSGDATA:
                if (number := record.header.get_uint32("conn")) not in self._channels:
                    raise InputError(
                        f"the declaration of connection {number} is lost, so its topic is "
                        "unknown; copy the file again, or run `rosbag reindex` on it"
                    )
                time = record.header.get_time("time")
                yield Record(self._channels[number], time, (offset, index), record.data)

    def scan(self, wanted: Callable[[Channel], bool], report_damage: Report) -> Iterator[Record]:
        with self._path.open("rb") as file:
            index_offset = self._read_bag_header(file)
            self.cut_short = not 0 < index_offset <= self._size
            self.outline()  # the index repeats the declarations that a lost chunk may have held
            while (offset := file.tell()) < (self._size if self.cut_short else index_offset):
                try:
                    outer = _read_record(file)
                except (ReaderError, UnicodeDecodeError):
                    if file.read(1) or not self.cut_short:
                        report_damage(
                            f"the record at byte {offset} is malformed, and hides the rest"
                        )
                    return
                try:
                    messages = list(self._messages(outer, offset))
                except InputError:
                    raise
                except Exception:  # each codec has errors of its own
                    report_damage(f"the chunk at byte {offset} does not decompress into records")
                else:
                    yield from (message for message in messages if wanted(message.channel))

    def read(self, address: Address) -> bytes:
        offset, index = address
        return self._recent_contents(offset)[index].data

    def share_before(self, address: Address) -> float:
        return address[0] / self._size
