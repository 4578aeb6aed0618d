"""What the package raises, and the wording that its messages share."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import grpc


class InputError(ValueError):
    """A file or an argument that cannot be used. Nothing was sent."""


class ImageError(InputError):
    """One frame's image cannot be read. On a stream, it fails that frame alone."""


class ServerError(Exception):
    """A call that failed, or a frame that the server refused."""

    def __init__(self, code: grpc.StatusCode, message: str) -> None:
        super().__init__(code, message)
        self.code, self.message = code, message

    def __str__(self) -> str:
        return f"{self.message} ({self.code.name})"


@contextmanager
def within(place: object) -> Iterator[None]:
    """Puts `place` before the message of an InputError, to say where it arose."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{printable(place)}: {error}") from None


def printable(text: object) -> str:
    """With control characters escaped, so that it cannot forge a line or drive a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def unknown(kind: str, word: str, known: Iterable[str]) -> InputError:
    """The error for a word that is none of `known`. It suggests the nearest."""
    names = {name.lower(): name for name in known}
    if not names:
        return InputError(f"unknown {kind} {word!r}; there is none to choose from")
    near = difflib.get_close_matches(word.lower(), names, 1)
    hint = f"did you mean {names[near[0]]!r}? The" if near else "the"
    listing = printable(", ".join(names.values()))
    return InputError(f"unknown {kind} {word!r}; {hint} choices are {listing}")
