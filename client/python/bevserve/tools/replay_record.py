"""replay.json, which says what a folder's results were made with."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bevserve._text import read_json
from bevserve.errors import InputError, within

# Format 1 lacks the log's path and the frames' digests, and 2 the corrections and the warnings.
# Up to 3, a digest is of a video's decoded pixels, and from 4 of its packets.
FORMAT = 4
RECORD_FILE = "replay.json"
_OTHER_OUT = "or give another --out"


def _cameras_in(value: Any) -> set[str]:
    """Those that a flag such as --clock-offset names."""
    pairs = value if isinstance(value, list) else ()
    return {str(pair).partition("=")[0] for pair in pairs if "=" in str(pair)}


def takes_a_folder_as_one_log(root: Path) -> bool:
    """Whether `root` was begun when all the bag files in a folder made one log."""
    with within(root / RECORD_FILE):
        content = read_json(root / RECORD_FILE)
    return isinstance(content, dict) and content.get("format") in (1, 2)


class ReplayRecord:
    """`settings` must not change between shards, or between a run and its resumption.

    `corrections` are the flags that were given to say how to read the log, by their names. A later
    run may change or add to them, and then replaces the results. It may not leave one out, since
    that is likelier a slip than a correction.
    """

    def __init__(
        self, root: Path, log: Path, settings: Mapping[str, Any], corrections: Mapping[str, Any]
    ) -> None:
        self.path, self._log = root / RECORD_FILE, log
        self._settings, self._corrections = json.loads(
            json.dumps([{"log": log.name, **settings}, corrections])
        )
        self.content = {"format": FORMAT, **self._settings, "log_path": str(log)}
        self.content["corrections"] = self._corrections
        self._found = self.content  # as the results so far were made

    def read(self) -> None:
        """For a folder that has results. Refuses it unless this run may add to them."""
        with within(self.path.parent):
            if not self.path.exists():
                raise InputError("it holds files that no replay wrote; give another --out")
            content = read_json(self.path)
            found = content if isinstance(content, dict) else {}
            if (number := found.get("format")) not in range(1, FORMAT + 1):
                raise InputError(f"its format is {number!r}, and this version reads 1 to {FORMAT}")
            for key, value in self._settings.items():
                if (old := found.get(key)) != value:
                    raise InputError(
                        f"it was begun with {key} {old!r}, not {value!r}; resume it as it was "
                        f"begun, {_OTHER_OUT}"
                    )
            for flag, old in found.get("corrections", {}).items():
                given = self._corrections.get(flag)
                if given is None or _cameras_in(old) - _cameras_in(given):
                    raise InputError(
                        f"it was begun with {flag} {old!r}; give that again, or a correction of "
                        f"it, {_OTHER_OUT}"
                    )
            self._found, self.content["format"] = found, number

    @property
    def format(self) -> int:
        return int(self._found["format"])

    @property
    def digests_pixels(self) -> bool:
        return self.format < 4

    @property
    def source(self) -> str:
        return str(self._found.get("log_path", self._found["log"]))

    @property
    def began_with_this_path(self) -> bool:
        """Only then are other inputs known to be a correction, and not another log of that name."""
        return self._found.get("log_path") == str(self._log)

    @property
    def is_corrected(self) -> bool:
        """Whether this run's corrections may be other than those that made the results."""
        return self.began_with_this_path and self._found.get("corrections", {}) != self._corrections

    @property
    def is_surely_corrected(self) -> bool:
        """Format 2 did not record them."""
        return self.is_corrected and "corrections" in self._found
