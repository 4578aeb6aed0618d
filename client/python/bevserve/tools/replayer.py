"""Decides which of a log's frames to send, and writes their results."""

import hashlib
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby, islice
from operator import attrgetter
from typing import Any, NamedTuple

from grpc import StatusCode

from bevserve import Model, Result
from bevserve.errors import InputError, ServerError
from bevserve.frame import EncodedFrame
from bevserve.logs.log import Entry
from bevserve.result import FrameWarning
from bevserve.tools.accepting import check_warnings
from bevserve.tools.error_text import describe
from bevserve.tools.frame_reader import ReadFrame, digest_of, with_fields
from bevserve.tools.reporter import Reporter
from bevserve.tools.results_folder import ResultsFolder, Stored

_OTHER_INPUTS = "its results are of other inputs; remove them, or change --out"


class Sent(NamedTuple):
    id: str
    digest: str  # of its own inputs
    is_wanted: bool = True
    stored: Stored = Stored.NOTHING  # what the folder had, if that was looked up before sending
    scene_so_far: str | None = None  # for the first of its scene to be sent, the digest before it


@dataclass
class Tally:
    """Frames that have results are counted by what the folder had for them before."""

    written: Counter[Stored] = field(default_factory=Counter)
    found: Counter[Stored] = field(default_factory=Counter)
    failed: set[str] = field(default_factory=set)
    warnings: Counter[str] = field(default_factory=Counter)  # by code

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.written + other.written,
            self.found + other.found,
            self.failed | other.failed,
            self.warnings + other.warnings,
        )


@dataclass
class Replayer:
    """For a model without history.

    frames() runs on the stream's thread, and record() on the caller's. Each has its own tally.
    """

    folder: ResultsFolder
    model: Model
    outputs: Collection[str]
    accepted: Collection[str]
    read: Callable[[Entry], ReadFrame]
    reporter: Reporter
    bar: Any

    def __post_init__(self) -> None:
        self._under_way: deque[Sent] = deque()
        self._unsent, self._answered = Tally(), Tally()
        self._reported: set[str] = set()  # the frames that failed before start_again()

    def start_again(self, read: Callable[[Entry], ReadFrame]) -> None:
        """Forgets the frames under way. Those that it has written will not count as found."""
        so_far, self.read = self.tally, read
        self.__post_init__()
        self._answered = Tally(so_far.written, Counter({Stored.CURRENT: -so_far.written.total()}))
        self._reported = so_far.failed
        self.bar.reset()

    @staticmethod
    def shard(entries: Iterable[Entry], index: int, shards: int) -> Iterator[Entry]:
        return islice(entries, index, None, shards)

    @property
    def tally(self) -> Tally:
        return self._unsent + self._answered

    def _digest_if_readable(self, entry: Entry) -> str | None:
        try:
            return digest_of(self.read(entry))
        except ServerError:
            raise
        except Exception:  # frames() reports it
            return None

    def _stored_digests(self, entries: Iterable[Entry]) -> Iterator[tuple[str, str]]:
        """The id of each frame that has results, and the digest that they should have."""
        for entry in entries:
            if self.folder.has(entry.id) and (digest := self._digest_if_readable(entry)):
                yield entry.id, digest

    def require_same_log(self, entries: Iterable[Entry]) -> None:
        """Tells a log that has moved from another of its name, by the first frame with results."""
        folder = self.folder
        if folder.record.began_with_this_path:
            return
        first = next((folder.look_up(*pair) for pair in self._stored_digests(entries)), None)
        if first is Stored.STALE or (first is None and folder.record.format != 1):
            raise InputError(
                f"{folder.root}: it holds the results of {folder.record.source!r}, and this log's "
                "frames differ; give another --out"
            )

    def _fail(self, frame: str, why: str, tally: Tally) -> None:
        tally.failed.add(frame)
        if frame not in self._reported:
            self.reporter.error(frame, why)
        if self.folder.record.is_surely_corrected:  # its results were made with other flags
            self.folder.remove(frame)

    def _readable(self, entries: Iterable[Entry]) -> Iterator[tuple[Sent, EncodedFrame]]:
        for entry in entries:
            try:
                frame = self.read(entry)
            except ServerError:
                raise
            except Exception as error:  # whatever a parser makes of one frame's files
                self._fail(entry.id, describe(error), self._unsent)
                self.bar.update(entry.is_wanted)
            else:
                yield Sent(entry.id, digest_of(frame), entry.is_wanted), frame

    def _passes(self, frame: str, warnings: list[FrameWarning], tally: Tally) -> bool:
        """Fails the frame if a warning says that its result is wrong, and else counts them."""
        try:
            check_warnings(warnings, self.accepted)
        except InputError as error:
            self._fail(frame, str(error), tally)
            return False
        tally.warnings.update(warning.code for warning in warnings)
        return True

    def _needs_writing(self, frame: str, stored: Stored, tally: Tally) -> bool:
        """Counts the frame in `tally` if it does not."""
        if stored in (Stored.CURRENT, Stored.UNCHECKED):
            tally.found[stored] += self._passes(frame, self.folder.warnings_of(frame), tally)
            return False
        if stored is Stored.STALE and not self.folder.record.began_with_this_path:
            self._fail(frame, _OTHER_INPUTS, tally)
            return False
        return True

    def streams(self, entries: Iterable[Entry]) -> Iterator[Iterator[EncodedFrame]]:
        """The frames of each. Record all of one's results before taking the next."""
        yield self.frames(entries)

    def frames(self, entries: Iterable[Entry]) -> Iterator[EncodedFrame]:
        for sent, frame in self._readable(entries):
            stored = self.folder.look_up(sent.id, sent.digest)
            if self._needs_writing(sent.id, stored, self._unsent):
                self._under_way.append(sent._replace(stored=stored))
                yield frame
            else:
                self.bar.update()

    def record(self, result: Result) -> None:
        sent = self._under_way.popleft()
        if self._succeeded(sent, result):
            self._write(sent.id, sent.digest, sent.stored, result)

    def _succeeded(self, sent: Sent, result: Result) -> bool:
        self.bar.update(sent.is_wanted)
        if result.error:
            self._fail(sent.id, str(result.error), self._answered)
        elif result.model_hash != self.model.hash:
            why = f"the server's {self.model.name} changed during the replay"
            raise ServerError(StatusCode.FAILED_PRECONDITION, why)
        return not result.error

    def _write(self, frame: str, digest: str, stored: Stored, result: Result) -> None:
        tally, warnings = self._answered, result.warnings
        new = [warning for warning in warnings if warning.code not in tally.warnings]
        if self._passes(frame, warnings, tally):
            self.folder.put(frame, digest, result)
            tally.written[stored] += 1
            for warning in new:
                self.reporter.say(f"{frame}: warning: {warning.message}")


def chained(earlier: str, digest: str) -> str:
    """The digest of a scene up to a frame, from that up to the one before, which may be empty."""
    return hashlib.sha256((earlier + digest).encode()).hexdigest() if earlier else digest


class TemporalReplayer(Replayer):
    """For a model with history, whose results also depend on the earlier frames of their scene.

    So a result is stored under a digest of all the scene's frames that succeeded, up to its own.
    A scene is taken up at its first frame without a current result, after the frames that rebuild
    the history there. All the rest is then sent, and written where the digest has changed. A
    head's memory is rebuilt from the scene's start.
    """

    _scene_digest = ""  # up to the last frame that record() saw succeed

    @staticmethod
    def shard(entries: Iterable[Entry], index: int, shards: int) -> Iterator[Entry]:
        for _, scene in islice(groupby(entries, attrgetter("scene")), index, None, shards):
            yield from scene

    def _stored_digests(self, entries: Iterable[Entry]) -> Iterator[tuple[str, str]]:
        for _, scene in groupby(entries, attrgetter("scene")):
            earlier = ""
            for entry in scene:
                is_stored = entry.is_wanted and self.folder.has(entry.id)
                if (is_stored or not entry.is_wanted) and (own := self._digest_if_readable(entry)):
                    earlier = chained(earlier, own)
                    if is_stored:
                        yield entry.id, earlier

    def frames(self, entries: Iterable[Entry]) -> Iterator[EncodedFrame]:
        for _, scene in groupby(entries, attrgetter("scene")):
            for sent, frame in self._rest_of(scene):
                self._under_way.append(sent)
                # The server refuses history_only in a call whose outputs need no history.
                yield with_fields(
                    frame,
                    reset_history=sent.scene_so_far is not None,
                    history_only=not sent.is_wanted and self.model.joins_grids(self.outputs),
                )

    def _rest_of(self, scene: Iterator[Entry]) -> Iterator[tuple[Sent, EncodedFrame]]:
        # Each frame that may have to be sent, with the digest of the scene before it. A whole scene
        # would not fit in memory, so its frames are read again.
        waiting: deque[tuple[str, Sent, EncodedFrame | Entry]] = deque()
        digest, has_memory = "", self.model.has_memory
        for entry, (sent, frame) in ((e, read) for e in scene for read in self._readable([e])):
            earlier, digest = digest, chained(digest, sent.digest)
            kept = entry if has_memory else frame
            if not sent.is_wanted:
                waiting.append((earlier, sent, kept))
                continue
            if self.folder.look_up(sent.id, digest) is not Stored.CURRENT:
                waiting.append((earlier, sent, frame))
                break
            self._needs_writing(sent.id, Stored.CURRENT, self._unsent)
            self.bar.update()
            waiting.append((earlier, sent._replace(is_wanted=False, stored=Stored.CURRENT), kept))
            while not has_memory and len(waiting) > self.folder.frames_to_rebuild(sent.id):
                waiting.popleft()
        else:
            return
        so_far: str | None = waiting[0][0]
        while waiting:
            _, sent, kept = waiting.popleft()
            frame_sent = self.read(kept) if isinstance(kept, Entry) else kept
            yield sent._replace(scene_so_far=so_far), frame_sent
            so_far = None
        yield from self._readable(scene)

    def record(self, result: Result) -> None:
        sent = self._under_way.popleft()
        if sent.scene_so_far is not None:
            self._scene_digest = sent.scene_so_far
        if result.error and sent.stored is Stored.CURRENT:
            why = f"{sent.id} could not be sent again to rebuild the history"
            raise ServerError(result.error.code, f"{why}: {result.error.message}")
        if not result.error:
            self._advance(sent, result)
        if self._succeeded(sent, result) and sent.is_wanted:
            stored = self.folder.look_up(sent.id, self._scene_digest)
            if self._needs_writing(sent.id, stored, self._answered):
                self._write(sent.id, self._scene_digest, stored, result)

    def _advance(self, sent: Sent, result: Result) -> None:
        """Takes a frame that succeeded into the scene's digest."""
        self._scene_digest = chained(self._scene_digest, sent.digest)
