"""Decides which of a log's frames to send, and writes their results."""

import hashlib
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, islice
from operator import attrgetter
from typing import Any, NamedTuple

from tqdm import tqdm

from bevserve import Model, Result
from bevserve._wire import pb
from bevserve.errors import InputError, ServerError, printable
from bevserve.frame import EncodedFrame
from bevserve.logs.log import Entry, Log
from bevserve.tools.error_text import describe
from bevserve.tools.frame_reader import digest_of
from bevserve.tools.results_folder import ResultsFolder, Stored

_OTHER_INPUTS = "error: its results are of other inputs; remove them, or change --out"


def say(place: object, message: str) -> None:
    tqdm.write(printable(f"{place}: {message}"), file=sys.stderr)


class _Sent(NamedTuple):
    id: str
    digest: str  # of its own inputs; or with `history_only`, of its scene so far
    history_only: bool = False
    starts_scene: bool = False  # whether it is the first of its scene that was sent
    stored: Stored = Stored.NOTHING  # what the folder had, if that was looked up before sending


class _Tally:
    """What one thread has seen."""

    def __init__(self) -> None:
        self.found: Counter[Stored] = Counter()
        self.failed = 0


class Replayer:
    """For a model without history.

    frames() runs on the stream's thread, and record() on the caller's. No count is shared.
    """

    def __init__(
        self, folder: ResultsFolder, model: Model, read: Callable[[Entry], EncodedFrame], bar: Any
    ) -> None:
        self._folder, self._model, self._read, self._bar = folder, model, read, bar
        self._under_way: deque[_Sent] = deque()
        self._unsent, self._answered = _Tally(), _Tally()  # by frames(), and by record()
        self._written: Counter[Stored] = Counter()  # by what was there before
        self._warnings: Counter[str] = Counter()

    @staticmethod
    def shard(log: Log, index: int, shards: int) -> Iterator[Entry]:
        return islice(log, index, None, shards)

    @property
    def failed(self) -> int:
        return self._unsent.failed + self._answered.failed

    def digest_if_readable(self, entry: Entry) -> str | None:
        try:
            return digest_of(self._read(entry))
        except Exception:  # frames() reports it
            return None

    def _readable(self, entries: Iterable[Entry]) -> Iterator[tuple[_Sent, EncodedFrame]]:
        for entry in entries:
            try:
                frame = self._read(entry)
            except Exception as error:  # whatever a parser makes of one frame's files
                self._unsent.failed += 1
                say(entry.id, f"error: {describe(error)}")
                self._bar.update()
            else:
                yield _Sent(entry.id, digest_of(frame)), frame

    def _needs_writing(self, frame: str, stored: Stored, tally: _Tally) -> bool:
        """Counts the frame in `tally` if it does not."""
        if stored in (Stored.CURRENT, Stored.UNCHECKED):
            tally.found[stored] += 1
            return False
        if stored is Stored.STALE and not self._folder.began_with_this_path:
            tally.failed += 1
            say(frame, _OTHER_INPUTS)
            return False
        return True

    def frames(self, entries: Iterable[Entry]) -> Iterator[EncodedFrame]:
        for sent, frame in self._readable(entries):
            stored = self._folder.look_up(sent.id, sent.digest)
            if self._needs_writing(sent.id, stored, self._unsent):
                self._under_way.append(sent._replace(stored=stored))
                yield frame
            else:
                self._bar.update()

    def record(self, result: Result) -> None:
        sent = self._under_way.popleft()
        if self._report(sent.id, result):
            self._write(sent.id, sent.digest, sent.stored, result)

    def _report(self, frame: str, result: Result) -> bool:
        """Counts an answer and says its error or new warnings. Returns whether it succeeded."""
        self._bar.update()
        if result.error:
            self._answered.failed += 1
            say(frame, f"error: {result.error}")
            return False
        if result.model_hash != self._model.hash:
            raise InputError(f"the server's {self._model.name} changed during the replay")
        for warning in result.warnings:
            self._warnings[warning.code] += 1
            if self._warnings[warning.code] == 1:
                say(frame, f"warning: {warning.message}")
        return True

    def _write(self, frame: str, digest: str, stored: Stored, result: Result) -> None:
        self._folder.put(frame, digest, result)
        self._written[stored] += 1

    def print_summary(self) -> None:
        written, found = self._written, self._unsent.found + self._answered.found
        print(
            f"{written.total()} frames written, {found.total()} already there, {self.failed} failed"
        )
        if count := written[Stored.STALE]:
            print(f"{count} results were replaced, since their inputs had changed")
        if count := found[Stored.UNCHECKED]:
            print(f"{count} results are in format 1, and cannot be checked against this log")
        for code, count in self._warnings.items():
            print(f"{count} warnings of {code}")


def _chained(earlier: str, digest: str) -> str:
    """The digest of a scene up to a frame, from that up to the one before, which may be empty."""
    return hashlib.sha256((earlier + digest).encode()).hexdigest() if earlier else digest


class TemporalReplayer(Replayer):
    """For a model with history, whose results also depend on the earlier frames of their scene.

    So a result is stored under a digest of all the scene's frames that succeeded, up to its own.
    A scene is taken up at its first frame without a current result, after the frames that rebuild
    the history there. All the rest is then sent, and written where the digest has changed.
    """

    _scene_digest = ""  # up to the last frame that record() saw succeed

    @staticmethod
    def shard(log: Log, index: int, shards: int) -> Iterator[Entry]:
        for _, scene in islice(groupby(log, attrgetter("scene")), index, None, shards):
            yield from scene

    def frames(self, entries: Iterable[Entry]) -> Iterator[EncodedFrame]:
        for _, scene in groupby(entries, attrgetter("scene")):
            for count, (sent, frame) in enumerate(self._rest_of(self._readable(scene))):
                self._under_way.append(sent._replace(starts_scene=count == 0))
                flags = pb.Frame(reset_history=count == 0, history_only=sent.history_only)
                yield EncodedFrame([*frame.pieces, flags.SerializeToString()])

    def _rest_of(
        self, scene: Iterator[tuple[_Sent, EncodedFrame]]
    ) -> Iterator[tuple[_Sent, EncodedFrame]]:
        history: deque[tuple[_Sent, EncodedFrame]] = deque()
        earlier = ""
        for sent, frame in scene:
            digest = _chained(earlier, sent.digest)
            if self._folder.look_up(sent.id, digest) is not Stored.CURRENT:
                break
            self._unsent.found[Stored.CURRENT] += 1
            self._bar.update()
            earlier = digest
            history.append((_Sent(sent.id, digest, history_only=True), frame))
            # One is kept even if no output uses history, to carry the scene's digest to record().
            wanted = max(self._folder.frames_to_rebuild(sent.id), 1)
            while len(history) > wanted:
                history.popleft()
        else:
            return
        yield from history
        history.clear()
        yield sent, frame
        yield from scene

    def record(self, result: Result) -> None:
        sent = self._under_way.popleft()
        if sent.history_only:
            if error := result.error:
                why = f"{sent.id} could not be sent again to rebuild the history: {error.message}"
                raise ServerError(error.code, why)
            self._scene_digest = sent.digest
            return
        if sent.starts_scene:
            self._scene_digest = ""
        if not self._report(sent.id, result):
            return
        self._scene_digest = digest = _chained(self._scene_digest, sent.digest)
        stored = self._folder.look_up(sent.id, digest)
        if self._needs_writing(sent.id, stored, self._answered):
            self._write(sent.id, digest, stored, result)
