"""Gathers the results of a whole replay into files that other tools read."""

import argparse
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import IO, NamedTuple

from tqdm import tqdm

from bevserve import Boxes, Model
from bevserve._arrays import Array
from bevserve.errors import InputError, within
from bevserve.logs.discovery import FoundLog
from bevserve.logs.log import Place
from bevserve.tools import frame_index, nuscenes_results
from bevserve.tools.reporter import counted
from bevserve.tools.results_folder import Description, StoredResults
from bevserve.tools.track_ids import TRACKS, asks_for_tracks
from bevserve.tools.whole_files import whole_file, writing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("files to make from all the results").add_argument
    add("--labels", type=Path, metavar="FILE", help="a Parquet table, with a row for each box")
    add("--nuscenes-results", type=Path, metavar="FILE", help="boxes, for nuscenes-devkit to score")
    add("--nuscenes-tracks", type=Path, metavar="FILE", help="boxes with their ids, likewise")
    add("--foxglove", type=Path, metavar="FILE", help="boxes and maps, as an MCAP to view")


def _wanted(args: argparse.Namespace) -> dict[str, Path]:
    """By the name of the flag."""
    return {name: path for name in _WRITERS if (path := getattr(args, name))}


def is_wanted(args: argparse.Namespace) -> bool:
    return bool(_wanted(args))


def check_flags(args: argparse.Namespace, logs: Sequence[FoundLog], model: Model) -> None:
    """Finds what it can before the replay, which may take hours."""
    for name, path in _wanted(args).items():
        flag = f"--{name.replace('_', '-')}"
        if args.shard[1] > 1:
            raise InputError(
                f"{path} would hold only this shard; once all have ended, run again without --shard"
            )
        sources = (source for log in logs for source in (log.path, *log.parts))
        if path.is_dir() or path.resolve() in map(Path.resolve, sources):
            raise InputError(f"{path} is a folder or the log itself; name a file to write")
        if name != "labels" and len(logs) > 1:
            raise InputError(f"{flag} is for one log, and there are {len(logs)}; give just one")
        if name != "foxglove" and "boxes" not in args.outputs:
            raise InputError(f"{flag} needs --outputs boxes")
        if name == "nuscenes_tracks" and not asks_for_tracks(model, args.outputs):
            raise InputError(f"{flag} needs --outputs boxes,tracks, and a model with `tracks`")
        if name in ("labels", "foxglove"):
            import_module(f"bevserve.tools.{name}")  # fails now if its extra is missing


class _StoredFrame(NamedTuple):
    log: str
    id: str
    place: Place | None
    scene: str
    results: StoredResults
    is_tracked: bool

    def get(self, outputs: Iterable[str]) -> dict[str, Array]:
        return self.results.get(self.id, outputs)

    def boxes(self, classes: tuple[str, ...]) -> Boxes:
        ids = self.get([TRACKS])[TRACKS] if self.is_tracked else None
        return Boxes.from_rows(self.get(["boxes"])["boxes"], classes, ids)


_Frames = Iterable[_StoredFrame]
_Descriptions = dict[str, Description]


def _box_classes(described: _Descriptions) -> tuple[str, ...]:
    if "boxes" not in described:
        raise InputError("no frame has boxes that the server decoded")
    return described["boxes"].classes


def _write_labels(file: IO[bytes], frames: _Frames, described: _Descriptions, model: Model) -> None:
    from bevserve.tools import labels  # needs an extra

    classes = _box_classes(described)

    def labelled(frame: _StoredFrame) -> labels.LabelledFrame:
        codes = [warning.code for warning in frame.results.warnings_of(frame.id)]
        return labels.LabelledFrame(
            frame.log, frame.scene, frame.id, frame.place, codes, frame.boxes(classes)
        )

    labels.write(file, map(labelled, frames), model.hash)


def _write_nuscenes(
    flag: str,
    records_of: Callable[[str, Boxes], list[nuscenes_results.Record]],
    file: IO[bytes],
    frames: _Frames,
    described: _Descriptions,
    model: Model,
) -> None:
    nuscenes_results.check_classes(classes := _box_classes(described), flag)
    samples = (
        (
            frame.id,
            records_of(frame.id, frame.boxes(classes).transformed(frame.place.grid_to_world)),
        )
        for frame in frames
        if frame.place
    )
    nuscenes_results.write(file, samples, use_lidar=model.takes_points)


def _write_foxglove(file: IO[bytes], frames: _Frames, described: _Descriptions, _: Model) -> None:
    from bevserve.tools import foxglove  # needs an extra

    shown = {name: d for name, d in described.items() if foxglove.can_show(name, d)}
    if not shown:
        raise InputError("no frame has boxes or a map; name some in --outputs")

    def outputs(frame: _StoredFrame) -> dict[str, Array | Boxes]:
        return {
            name: frame.boxes(description.classes) if name == "boxes" else frame.get([name])[name]
            for name, description in shown.items()
        }

    foxglove.write(file, ((frame.place, outputs(frame)) for frame in frames), shown)


_WRITERS: dict[str, Callable[[IO[bytes], _Frames, _Descriptions, Model], None]] = {
    "labels": _write_labels,
    "nuscenes_results": partial(
        _write_nuscenes, "--nuscenes-results", nuscenes_results.detection_records
    ),
    "nuscenes_tracks": partial(
        _write_nuscenes, "--nuscenes-tracks", nuscenes_results.tracking_records
    ),
    "foxglove": _write_foxglove,
}


def _frames_of(
    logs: Sequence[tuple[str, StoredResults]], is_tracked: bool
) -> Iterator[_StoredFrame]:
    for log, results in logs:
        for frame in frame_index.frames_of(results):
            yield _StoredFrame(log, *frame, results, is_tracked)


def write(
    args: argparse.Namespace, logs: Sequence[tuple[str, StoredResults]], model: Model
) -> None:
    """Takes each log's name and results, which have a frame_index. It reads one frame at a time."""
    stored = partial(_frames_of, logs, asks_for_tracks(model, args.outputs))
    for name, path in _wanted(args).items():
        described = next(filter(None, (results.descriptions() for _, results in logs)), {})
        count = sum(1 for _ in stored())
        total = sum(frame_index.heading_of(results).frames for _, results in logs)
        frames = tqdm(stored(), path.name, count, leave=False, unit=" frames", disable=None)
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
        with within(path), whole_file(path) as file:
            _WRITERS[name](file, frames, described, model)
        print(f"{count} of {counted(total, 'frame')} {'is' if count == 1 else 'are'} in {path}")
