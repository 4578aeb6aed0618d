"""Replays a log with the output `tracks`, whose ids depend on all the earlier frames of a scene."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby
from operator import attrgetter

from bevserve import Result
from bevserve.frame import EncodedFrame
from bevserve.logs.log import Entry, Log
from bevserve.logs.selection import ChosenFrames, Selection
from bevserve.tools.frame_reader import with_fields
from bevserve.tools.replayer import Sent, TemporalReplayer, chained
from bevserve.tools.results_folder import Stored
from bevserve.tools.tracker_log import TrackerLog, TrackerRecord

# A state can be larger than its frame's results, so only one in so many is stored.
_FRAMES_PER_CHECKPOINT = 32


class ScenesUpToChosen:
    """Gives the entries that are wanted, each after all the earlier ones of its scene."""

    def __init__(self, log: Log, selection: Selection) -> None:
        self._log, self._chosen = log, ChosenFrames(log, selection, None)

    def __iter__(self) -> Iterator[Entry]:
        entries = iter(self._log)
        for wanted in self._chosen:
            before: list[Entry] = []
            for entry in entries:
                if before and before[0].scene != entry.scene:
                    before.clear()
                if entry.id == wanted.id:
                    yield from (*before, entry)
                    break
                before.append(entry._replace(is_wanted=False))


@dataclass(frozen=True)
class _Checkpoint:
    """Where a stream takes up a scene."""

    digest: str  # of the scene so far
    state: bytes = b""  # the tracker's; empty at the scene's start
    history: tuple[Entry, ...] = ()  # the frames that rebuild it


class TrackingReplayer(TemporalReplayer):
    """Each scene has a stream of its own, so its ids count from 0 whatever else a run does.

    A scene's digest takes in the tracker's state after each frame, as well as the frame's inputs.
    So if a frame's boxes come out otherwise when it is sent again, as they may on a GPU, all the
    later results are stale, and the ids of two runs are never mixed.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        self._tracker = TrackerLog(self.folder)
        self._since_checkpoint = 0

    def _stored_digests(self, entries: Iterable[Entry]) -> Iterator[tuple[str, str]]:
        for _, scene in groupby(entries, attrgetter("scene")):
            digest = self.model.hash
            for entry in scene:
                record = self._tracker.get(entry.id)
                if record and (own := self._digest_if_readable(entry)):
                    digest = chained(chained(digest, own), record.state_hash)
                    if self.folder.has(entry.id):
                        yield entry.id, digest

    def streams(self, entries: Iterable[Entry]) -> Iterator[Iterator[EncodedFrame]]:
        for _, scene in groupby(entries, attrgetter("scene")):
            checkpoint, again = self._pass_finished(scene)
            if again:
                self._scene_digest, self._since_checkpoint = checkpoint.digest, 0
                yield self._frames_from(checkpoint, chain(again, scene))  # noqa: B031

    def _pass_finished(self, scene: Iterator[Entry]) -> tuple[_Checkpoint, list[Entry]]:
        """Reads up to the first frame that must be sent, if there is one.

        Returns the last checkpoint before it, and the frames from there to it.
        """
        checkpoint, since = _Checkpoint(digest := self.model.hash), list[Entry]()
        for entry in scene:
            for sent, _ in self._readable([entry]):
                since.append(entry)
                record, inputs = self._tracker.get(entry.id), chained(digest, sent.digest)
                if not record or record.inputs != inputs:
                    return checkpoint, since
                digest = chained(inputs, record.state_hash)
                if entry.is_wanted and self.folder.look_up(entry.id, digest) is not Stored.CURRENT:
                    return checkpoint, since
                if record.state and not self.model.has_memory:
                    history = deque([*checkpoint.history, *since], record.frames_to_rebuild)
                    checkpoint = _Checkpoint(digest, record.state, tuple(history))
                    self._count_found(since)
                    since = []
        self._count_found(since)
        return checkpoint, []

    def _count_found(self, entries: Iterable[Entry]) -> None:
        for entry in filter(attrgetter("is_wanted"), entries):
            self._needs_writing(entry.id, Stored.CURRENT, self._unsent)
            self.bar.update()

    def _frames_from(self, start: _Checkpoint, rest: Iterable[Entry]) -> Iterator[EncodedFrame]:
        for place, entry in enumerate(start.history):
            self._under_way.append(Sent(entry.id, "", is_wanted=False, stored=Stored.CURRENT))
            yield with_fields(self.read(entry), reset_history=not place, history_only=True)
        first = {"tracker_state": start.state, "reset_history": not start.state}
        for place, (sent, frame) in enumerate(self._readable(rest)):
            self._under_way.append(sent)
            yield frame if place else with_fields(frame, **first)

    def _advance(self, sent: Sent, result: Result) -> None:
        if sent.stored is Stored.CURRENT:  # it only rebuilt the history
            return
        self._since_checkpoint += 1
        # After a pause, the server also remembers whether the next frame may be as late.
        was_reset = any(warning.code == "history_reset" for warning in result.warnings)
        if is_checkpoint := self._since_checkpoint >= _FRAMES_PER_CHECKPOINT and not was_reset:
            self._since_checkpoint = 0
        record = TrackerRecord.of(chained(self._scene_digest, sent.digest), result, is_checkpoint)
        self._tracker.put(sent.id, record)
        self._scene_digest = chained(record.inputs, record.state_hash)
