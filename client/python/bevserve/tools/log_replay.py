"""Replays one log into one folder."""

import argparse
import gc
import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from tqdm import tqdm

from bevserve import Client, Model
from bevserve.errors import InputError, within
from bevserve.logs.discovery import FoundLog
from bevserve.logs.log import Entry
from bevserve.logs.selection import ChosenFrames, Selection
from bevserve.tools import frame_index, recording_flags, summaries
from bevserve.tools.accepting import refusal
from bevserve.tools.frame_reader import FrameReader, frame_reader_for
from bevserve.tools.open_log import OpenLog, corrections_of, open_log
from bevserve.tools.packet_sender import PacketSender, VideoRefusedError
from bevserve.tools.replay_record import ReplayRecord
from bevserve.tools.replayer import Replayer, Tally, TemporalReplayer
from bevserve.tools.reporter import Reporter, counted
from bevserve.tools.results_folder import ResultsFolder, Stored, StoredResults
from bevserve.tools.rig_diagnosis import RigCheck
from bevserve.tools.track_ids import asks_for_tracks
from bevserve.tools.tracking_replayer import ScenesUpToChosen, TrackingReplayer

# The flags that the fingerprint leaves out.
_IDLE_FLAGS = (
    *("run", "default_of", "logs", "out", "shard", "window", "labels", "foxglove"),
    *(
        "nuscenes_results",
        "nuscenes_tracks",
        "accept",
        "target",
        "timeout",
        "retries",
        "token_file",
        "cleartext_token",
    ),
)
_ONE = {"are": "is", "were": "was", "they": "it", "their": "its"}
_MANY = {word: word for word in _ONE}


@dataclass
class Outcome:
    tally: Tally = field(default_factory=Tally)
    damage: int = 0  # parts of the log that were left out
    removed: int = 0  # frames' results
    is_refused: bool = False  # whether a fault of the whole log showed in its results

    @property
    def is_right(self) -> bool:
        return not (self.tally.failed or self.damage or self.is_refused)

    def lines(self) -> Iterator[str]:
        written, found, failed = self.tally.written, self.tally.found, len(self.tally.failed)
        frames = counted(written.total(), "frame")
        yield f"{frames} written, {found.total()} already there, {failed} failed"
        unchecked = found[Stored.UNCHECKED]
        counts = [
            (written[Stored.STALE], "result", "{were} replaced, since {their} inputs had changed"),
            (self.removed, "result", "{were} removed, since {they} {were} made with other flags"),
            (unchecked, "result", "{are} in format 1, and cannot be checked against this log"),
            *((count, "warning", f"of {code}") for code, count in self.tally.warnings.items()),
            (self.damage, "damaged part", "of the log {were} left out"),
        ]
        for count, noun, rest in counts:
            if count:
                yield f"{counted(count, noun)} {rest.format_map(_ONE if count == 1 else _MANY)}"


@dataclass(frozen=True)
class Job:
    """What all the logs of one command share."""

    args: argparse.Namespace
    client: Client
    model: Model
    message_bytes: int  # the server's limit
    video_codecs: tuple[str, ...]  # that the server decodes

    @property
    def is_tracked(self) -> bool:
        return asks_for_tracks(self.model, self.args.outputs)

    @property
    def replayer_type(self) -> type[Replayer]:
        if self.is_tracked:
            return TrackingReplayer
        return TemporalReplayer if self.model.history else Replayer


@dataclass(frozen=True)
class LogReplay:
    job: Job
    found: FoundLog
    out: Path
    inputs: Path | None  # its folder under --inputs
    reporter: Reporter
    shard: tuple[int, int] = (0, 1)

    def _fingerprint(self) -> str | None:
        """Of all that its results depend on. None if too many files would have to be looked at."""
        args, found = self.job.args, self.found
        if found.kind not in ("bag", "videos") or self.inputs:
            return None
        files = [*recording_flags.files_of(found), recording_flags.rig_file(args, found)]
        stats = [(f.resolve(), f.stat().st_size, f.stat().st_mtime_ns) for f in files if f]
        given = {key: value for key, value in vars(args).items() if key not in _IDLE_FLAGS}
        text = json.dumps(
            [self.job.model.hash, self.job.model.code_base, given, stats], default=str
        )
        return hashlib.sha256(text.encode()).hexdigest()

    def run_unless_finished(self) -> Outcome:
        """Does not read a log whose files are as they were when these flags last finished it."""
        with within(self.found.path):
            fingerprint = self._fingerprint()
        args = self.job.args
        results = StoredResults(self.out, args.outputs)
        if fingerprint and (
            count := frame_index.finished_frames(results, fingerprint, args.accept)
        ):
            return Outcome(Tally(found=Counter({Stored.CURRENT: count})))
        try:
            return self.run(bool(fingerprint) or summaries.is_wanted(args), fingerprint)
        finally:
            gc.collect()  # an open log has cycles, which hold its index and its decoders

    def run(self, lists_frames: bool, fingerprint: str | None = None) -> Outcome:
        """With `lists_frames`, it leaves a frame_index."""
        args, model = self.job.args, self.job.model
        selection = Selection(args.start, args.end, args.every)
        opened = open_log(
            self.found,
            args,
            model,
            self.job.message_bytes,
            selection.needs_times,
            self.reporter,
            self.job.is_tracked,
            video_packets=True,
        )
        rigs = RigCheck(
            self.job.client.check_rig, opened.code_base, args.accept, opened.mends, self.reporter
        )
        reader = frame_reader_for(
            args,
            model,
            args.outputs,
            self.found.kind,
            self.inputs,
            self.job.message_bytes,
            rigs.check,
        )
        with within(self.found.path):
            chosen: Iterable[Entry] = (
                ScenesUpToChosen(opened.log, selection)
                if self.job.is_tracked
                else ChosenFrames(opened.log, selection, model.history)
            )
            if not any(chosen):
                raise InputError("none of its frames is between --start and --end")
            rigs.check_log(chosen)
        with closing(self._open_folder(opened)) as folder:
            outcome = self._send(opened, chosen, reader, folder)
            self._check_history(outcome)
            if lists_frames:
                self._list_frames(chosen, folder, outcome, fingerprint)
        return outcome

    def _open_folder(self, opened: OpenLog) -> ResultsFolder:
        args, model = self.job.args, self.job.model
        settings = {"outputs": args.outputs, "model": model.name, "model_hash": model.hash}
        settings |= {"dtype": args.dtype, "channels_last": args.channels_last, **opened.settings}
        corrections = corrections_of(args, self.found.kind) | opened.corrections
        record = ReplayRecord(self.out, self.found.path.resolve(), settings, corrections)
        shard = "{}-of-{}".format(*self.shard)
        return ResultsFolder(record, args.outputs, shard, opened.trusts_format_1)

    def _send(
        self, opened: OpenLog, chosen: Iterable[Entry], reader: FrameReader, folder: ResultsFolder
    ) -> Outcome:
        args, model, removed = self.job.args, self.job.model, 0
        replayer_type = self.job.replayer_type
        entries = partial(replayer_type.shard, chosen, *self.shard)
        here = replace(reader, digests_pixels=folder.record.digests_pixels)
        reader = replace(here, video_codecs=self.job.video_codecs)
        with tqdm(unit=" frames", leave=False, disable=None) as bar:
            if not bar.disable:
                bar.reset(sum(entry.is_wanted for entry in entries()))
            if replayer_type is not Replayer and not any(entries()):
                self.reporter.notes(["history and tracks are sharded by scene, and none is left"])
            replayer = replayer_type(
                folder, model, args.outputs, args.accept, reader.read, self.reporter, bar
            )
            replayer.require_same_log(chosen)
            # A frame that damage hides has not left the log.
            if folder.record.is_corrected and not opened.damage:
                kept = chosen if folder.record.is_surely_corrected else opened.log
                removed = folder.correct(entry.id for entry in kept if entry.is_wanted)
            try:
                self._stream(replayer, entries())
            except VideoRefusedError as why:
                self.reporter.notes([f"its video is decoded here, since the server says: {why}"])
                replayer.start_again(here.read)
                self._stream(replayer, entries())
        return Outcome(replayer.tally, opened.damage, removed)

    def _stream(self, replayer: Replayer, entries: Iterable[Entry]) -> None:
        args, model = self.job.args, self.job.model
        options = {key: getattr(args, key) for key in ("outputs", "dtype", "channels_last")}
        for frames in map(PacketSender, replayer.streams(entries)):
            results = self.job.client.stream(
                model.name, frames, window=args.window, model_hash=model.hash, **options
            )
            with closing(results):
                for result in frames.checked(results):
                    replayer.record(result)

    def _check_history(self, outcome: Outcome) -> None:
        """A pause starts a history afresh, as a scene does. But most frames must have one."""
        tally = outcome.tally
        resets, total = tally.warnings["history_reset"], (tally.written + tally.found).total()
        if resets > max(1, total / 4) and "history" not in self.job.args.accept:
            wrong = "ids" if self.job.is_tracked else "velocities"
            why = (
                f"the history was reset at {resets} of its {total} frames, so their {wrong} are "
                "wrong; their warnings say why"
            )
            self.reporter.error("", str(refusal(why, "history")))
            outcome.is_refused = True

    def _list_frames(
        self,
        chosen: Iterable[Entry],
        folder: ResultsFolder,
        outcome: Outcome,
        fingerprint: str | None,
    ) -> None:
        def frames() -> Iterator[frame_index.Listed]:
            for entry in chosen:
                if entry.is_wanted and entry.id not in outcome.tally.failed:
                    with within(entry.id):
                        scene = entry.scene if self.job.is_tracked else ""
                        yield frame_index.Listed(entry.id, entry.locate(), scene)

        wanted = sum(entry.is_wanted for entry in chosen)
        heading = frame_index.Heading(
            wanted, fingerprint if outcome.is_right else None, self.job.args.accept
        )
        frame_index.write(folder, heading, frames())
