"""What the commands print, in which a log's own text stays text."""

import sys
from collections.abc import Iterable, Sequence

from tqdm import tqdm

from bevserve.errors import printable


def counted(count: int, noun: str) -> str:
    """As in "1 frame" and "2 frames"."""
    return f"{count} {noun}{'' if count == 1 else 's'}"


def print_table(rows: Iterable[Sequence[str]]) -> None:
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


class Reporter:
    """Speaks of one log on standard error, from any thread. `log` names it, if there are many."""

    def __init__(self, log: str = "") -> None:
        self._prefix = f"{log}: " if log else ""
        self.first_error = ""

    def say(self, line: str) -> None:
        tqdm.write(printable(self._prefix + line), file=sys.stderr)

    def notes(self, notes: Iterable[str]) -> None:
        for note in notes:
            self.say(f"note: {note}")

    def error(self, place: str, message: str) -> None:
        self.first_error = self.first_error or message
        self.say(f"{place}: error: {message}" if place else f"error: {message}")
