"""Files that get their names only once they are whole, and names that any text can have."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO
from urllib.parse import quote

_NAME_BYTES = 255  # the most that common file systems allow


class WriteError(OSError):
    """A result cannot be stored, as on a full disk. That is no fault of the log."""


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if isinstance(error, WriteError):
            raise
        raise WriteError(f"cannot write {path}: {error.strerror or error}") from None


@contextmanager
def whole_file(path: Path, scratch: Path | None = None) -> Iterator[IO[bytes]]:
    """It is written under another name, beside `path` or in the folder `scratch`."""
    partial = scratch / uuid.uuid4().hex if scratch else path.with_name(f".{path.name}.partial")
    with writing(path):
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        except BaseException:
            partial.unlink(missing_ok=True)
            raise


def file_name(text: str, suffix: str = "") -> str:
    """Different for each text, and never a path, hidden or too long."""
    room = _NAME_BYTES - len(suffix)
    escaped = [quote(os.fsencode(letter), safe="") for letter in text]
    if text.startswith("."):
        escaped[0] = "%2E"
    if len(name := "".join(escaped)) <= room:
        return name + suffix
    # Escaping triples the bytes of a letter outside ASCII, so these are left as they are.
    name = "".join(
        letter if letter.isprintable() and not letter.isascii() else escape
        for letter, escape in zip(text, escaped, strict=True)
    )
    if len(name.encode()) <= room:
        return name + suffix
    ending = "+" + hashlib.sha256(os.fsencode(text)).hexdigest()[:32]  # a text's own + is escaped
    return name.encode()[: room - len(ending)].decode(errors="ignore") + ending + suffix
