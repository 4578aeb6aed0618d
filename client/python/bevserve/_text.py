"""Text files as people save them."""

import json
import re
import unicodedata
from pathlib import Path
from typing import Any

from bevserve.errors import InputError

# The first group is what stays: a string, or all that follows the start of one, or of a comment,
# that has no end. Otherwise each later start would be followed to the end of the text again.
_STRING_OR_COMMENT = re.compile(r'//[^\n]*|/\*.*?\*/|("[^"\\]*(?:\\.[^"\\]*)*"?|/\*.*)', re.DOTALL)
# These come with text that was copied from a web page or a word processor.
_ODD_SPACE = re.compile("[\u00a0\u1680\u2000-\u200b\u202f\u205f\u2060\u3000\ufeff]")
_NOT_UTF_8 = "it is not UTF-8; is it UTF-16?"


def read_text(path: Path, errors: str = "strict") -> str:
    """UTF-8, with or without a byte-order mark, and with any line ends."""
    try:
        text = path.read_text("utf-8-sig", errors)
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(_NOT_UTF_8)
    return text


def refuse_odd_spaces(text: str) -> None:
    """For a format in which they would be taken for letters. One may be in a name, or after #."""
    for number, line in enumerate(text.split("\n"), 1):
        for match in _ODD_SPACE.finditer(line.partition("#")[0]):
            before, after = (
                line[match.start() - 1 : match.start()],
                line[match.end() : match.end() + 1],
            )
            if not (before.isalpha() and after.isalnum()):
                raise InputError(
                    f"line {number} has a {unicodedata.name(match[0]).lower()} "
                    f"(U+{ord(match[0]):04X}); replace each with a plain space"
                )


def _lower_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    out = {}
    for key, value in pairs:
        if key.lower() in out:
            raise InputError(f"the key {key.lower()!r} is given twice")
        out[key.lower()] = value
    return out


def parse_json(text: str) -> Any:
    """Comments are allowed. Keys come back in lower case, and NaN and Infinity as text."""
    # Keeping a comment's line ends keeps the line numbers of errors right.
    text = _STRING_OR_COMMENT.sub(lambda m: m[1] or " " + "\n" * m[0].count("\n"), text)
    try:
        text.encode()  # fails if read_json() escaped a byte
        return json.loads(text, object_pairs_hook=_lower_keys, parse_constant=str)
    except InputError:
        raise
    except UnicodeEncodeError:
        raise InputError(_NOT_UTF_8) from None
    except (ValueError, RecursionError) as error:
        refuse_odd_spaces(text)
        raise InputError(f"it is not valid JSON: {error}") from None


def read_json(path: Path) -> Any:
    """As parse_json(). A comment need not be UTF-8."""
    return parse_json(read_text(path, "surrogateescape"))
