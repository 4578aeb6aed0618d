"""What a replay keeps of the tracker after each frame, in OUT/.tracker/ID, so that it can resume.

A file's first line is JSON. In a checkpoint, the tracker's state follows it.
"""

import hashlib
import json
from typing import NamedTuple

from bevserve import Result
from bevserve.tools.results_folder import ResultsFolder
from bevserve.tools.whole_files import file_name, whole_file, writing


def _hash(state: bytes) -> str:
    return hashlib.sha256(state).hexdigest()


class TrackerRecord(NamedTuple):
    inputs: str  # the digest of the scene before the frame, and of the frame's inputs
    state_hash: str
    frames_to_rebuild: int  # of the model's history
    state: bytes  # empty unless it is a checkpoint

    @classmethod
    def of(cls, inputs: str, result: Result, is_checkpoint: bool) -> "TrackerRecord":
        state, count = result.tracker_state, result.history and result.history.frames_to_rebuild
        return cls(inputs, _hash(state), count or 0, state if is_checkpoint else b"")


class TrackerLog:
    def __init__(self, results: ResultsFolder) -> None:
        self._folder, self._scratch = results.root / ".tracker", results.scratch
        with writing(self._folder):
            self._folder.mkdir(exist_ok=True)

    def get(self, frame: str) -> TrackerRecord | None:
        """None if it is missing or damaged, since the frame can be sent again."""
        try:
            line, _, state = (self._folder / file_name(frame)).read_bytes().partition(b"\n")
            inputs, state_hash, count = json.loads(line)
            record = TrackerRecord(str(inputs), str(state_hash), int(count), state)
        except (OSError, ValueError, TypeError):
            return None
        return record if not state or _hash(state) == state_hash else None

    def put(self, frame: str, record: TrackerRecord) -> None:
        if self.get(frame) != record:
            with whole_file(self._folder / file_name(frame), self._scratch) as file:
                file.write(json.dumps(record[:-1]).encode() + b"\n" + record.state)
