"""A bag as one sequence of records, however it is split and compressed."""

import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path, PureWindowsPath
from typing import IO

import yaml
import zstandard
from mcap.writer import MCAP0_MAGIC

from bevserve._text import read_text, refuse_odd_spaces
from bevserve.errors import InputError, printable, within
from bevserve.logs import ros1_file, sqlite_file
from bevserve.logs.kinds import BAG_SUFFIXES, VIDEO_SUFFIXES, files_in
from bevserve.logs.mcap_file import McapFile
from bevserve.logs.storage import Address, Channel, Record, Report, Storage

_STORAGES: dict[bytes, Callable[[Path], Storage]] = {
    MCAP0_MAGIC: McapFile,
    ros1_file.MAGIC: ros1_file.Ros1File,
    sqlite_file.MAGIC: sqlite_file.SqliteFile,
}
_OPEN_FILES = 2  # a frame's images may lie on both sides of a split
_ZSTD_PIECE = 1 << 13  # bytes, so few that even at zstd's best ratio they unpack into 256 MiB


def _listed_files(metadata: Path) -> list[Path]:
    with within(metadata.name):
        text = read_text(metadata)
        try:
            content = yaml.load(text, yaml.BaseLoader)
            # Old bags put the folder's name first, and bags from Windows use its separator.
            names = content["rosbag2_bagfile_information"]["relative_file_paths"]
            files = [metadata.with_name(PureWindowsPath(name).name) for name in names]
        except (yaml.YAMLError, KeyError, TypeError, ValueError):
            files = []
        if not files:
            refuse_odd_spaces(text)
            raise InputError("it has no relative_file_paths; remove it, or run `ros2 bag reindex`")
        for file in files:
            if not file.exists():
                raise InputError(
                    f"it lists {file.name!r}, which is missing; restore that file, or remove "
                    "metadata.yaml to read the others"
                )
        return files


def files_of(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    metadata = path / "metadata.yaml"
    return _listed_files(metadata) if metadata.exists() else files_in(path, BAG_SUFFIXES)


def _decompress(file: IO[bytes], copy: IO[bytes]) -> None:
    """zstandard's copy_stream() would not say that the last frame is incomplete."""
    frame = zstandard.ZstdDecompressor().decompressobj()
    while piece := frame.unused_data or file.read(_ZSTD_PIECE):
        if frame.eof:
            frame = zstandard.ZstdDecompressor().decompressobj()
        copy.write(frame.decompress(piece))
    if not frame.eof:
        raise InputError("its zstd stream is cut short; copy the file again")


def _open_decompressed(path: Path) -> Storage:
    """The temporary copy lives as long as the storage does."""
    copy = tempfile.NamedTemporaryFile()  # noqa: SIM115
    with path.open("rb") as file:
        try:
            _decompress(file, copy)
        except zstandard.ZstdError:
            raise InputError("its zstd stream does not decompress; copy the file again") from None
    copy.flush()
    storage = open_storage(Path(copy.name))
    weakref.finalize(storage, copy.close)
    return storage


def open_storage(path: Path) -> Storage:
    """Goes by the content, since files are often misnamed."""
    with path.open("rb") as file:
        start = file.read(64)
    if start.startswith(zstandard.FRAME_HEADER):
        return _open_decompressed(path)
    for magic, storage in _STORAGES.items():
        if start.startswith(magic):
            return storage(path)
    if not start:
        raise InputError("it is empty; was the recorder stopped before it wrote anything?")
    if start.startswith(b"version https://git-lfs"):
        raise InputError("it is a Git LFS pointer; run `git lfs pull`")
    raise InputError(
        "it is not an MCAP file, a rosbag2 .db3 file or a ROS 1 bag of version 2.0; give one of "
        f"those, a rosbag2 folder, or a video file ({', '.join(VIDEO_SUFFIXES)})"
    )


def payload_of(channel: Channel, data: bytes) -> bytes:
    """Undoes rosbag2's compression of single messages. No CDR message starts as zstd's do."""
    if channel.encoding == "cdr" and data.startswith(zstandard.FRAME_HEADER):
        return zstandard.ZstdDecompressor().decompressobj().decompress(data)
    return data


class Bag:
    """The parts of one recording. An address starts with its file's number."""

    def __init__(self, files: Sequence[Path]) -> None:
        self.files = files
        self.notes: list[str] = []
        self.cut_short: list[str] = []  # the names of those that are
        self._storage = lru_cache(_OPEN_FILES)(lambda number: open_storage(files[number]))

    def _scan_file(
        self,
        number: int,
        wanted: Callable[[Channel], bool],
        report_damage: Report,
        progress: Callable[[float], object],
    ) -> Iterator[Record]:
        name = printable(self.files[number].name)
        prefix = f"{name}: " if len(self.files) > 1 else ""
        try:
            storage = self._storage(number)
            for record in storage.scan(wanted, lambda message: report_damage(prefix + message)):
                progress((number + storage.share_before(record.address)) / len(self.files))
                yield record._replace(address=(number, *record.address))
        except InputError as error:
            raise InputError(f"{prefix}{error}") from None
        if storage.cut_short:
            self.cut_short.append(name)

    def scan(
        self,
        wanted: Callable[[Channel], bool],
        report_damage: Report,
        progress: Callable[[float], object],
    ) -> Iterator[Record]:
        """`progress` hears what share of the bag has been read."""
        for number, file in enumerate(self.files):
            # A recorder that is killed just after a split leaves an empty last file.
            if 0 < number == len(self.files) - 1 and not file.stat().st_size:
                self.notes.append(f"{printable(file.name)} is empty")
            else:
                yield from self._scan_file(number, wanted, report_damage, progress)

    def read(self, address: Address) -> bytes:
        return self._storage(address[0]).read(tuple(address[1:]))
