"""Gathers the results of a whole replay into files that other tools read."""

import argparse
from collections.abc import Callable, Iterable, Iterator, Sequence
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
from bevserve.tools.results_folder import Description, StoredResults
from bevserve.tools.whole_files import whole_file, writing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("files to make from all the results").add_argument
    add("--labels", type=Path, metavar="FILE", help="a Parquet table, with a row for each box")
    add("--nuscenes-results", type=Path, metavar="FILE", help="boxes, for nuscenes-devkit to score")
    add("--foxglove", type=Path, metavar="FILE", help="boxes and maps, as an MCAP to view")


def _wanted(args: argparse.Namespace) -> dict[str, Path]:
    """By the name of the flag, which is also that of the module that writes the file."""
    return {name: path for name in _WRITERS if (path := getattr(args, name))}


def is_wanted(args: argparse.Namespace) -> bool:
    return bool(_wanted(args))


def check_flags(args: argparse.Namespace, logs: Sequence[FoundLog]) -> None:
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
        import_module(f"bevserve.tools.{name}")  # fails now if its extra is missing


class _StoredFrame(NamedTuple):
    log: str
    id: str
    place: Place | None
    results: StoredResults

    def get(self, outputs: Iterable[str]) -> dict[str, Array]:
        return self.results.get(self.id, outputs)

    def boxes(self, classes: tuple[str, ...]) -> Boxes:
        return Boxes.from_rows(self.get(["boxes"])["boxes"], classes)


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
        return labels.LabelledFrame(frame.log, frame.id, frame.place, codes, frame.boxes(classes))

    labels.write(file, map(labelled, frames), model.hash)


def _write_nuscenes(
    file: IO[bytes], frames: _Frames, described: _Descriptions, model: Model
) -> None:
    nuscenes_results.check_classes(classes := _box_classes(described))
    samples = (
        (frame.id, frame.boxes(classes).transformed(frame.place.grid_to_world))
        for frame in frames
        if frame.place
    )
    nuscenes_results.write(file, samples, use_lidar=model.takes_points)


def _write_foxglove(file: IO[bytes], frames: _Frames, described: _Descriptions, _: Model) -> None:
    from bevserve.tools import foxglove  # needs an extra

    shown = {name: d for name, d in described.items() if foxglove.can_show(name, d)}
    if not shown:
        raise InputError("no frame has boxes or a map; name some in --outputs")
    foxglove.write(file, ((frame.place, frame.get(shown)) for frame in frames), shown)


_WRITERS: dict[str, Callable[[IO[bytes], _Frames, _Descriptions, Model], None]] = {
    "labels": _write_labels,
    "nuscenes_results": _write_nuscenes,
    "foxglove": _write_foxglove,
}


def _frames_of(logs: Sequence[tuple[str, StoredResults]]) -> Iterator[_StoredFrame]:
    for log, results in logs:
        for frame, place in frame_index.frames_of(results):
            yield _StoredFrame(log, frame, place, results)


def write(
    args: argparse.Namespace, logs: Sequence[tuple[str, StoredResults]], model: Model
) -> None:
    """Takes each log's name and results, which have a frame_index. It reads one frame at a time."""
    for name, path in _wanted(args).items():
        described = next(filter(None, (results.descriptions() for _, results in logs)), {})
        count = sum(1 for _ in _frames_of(logs))
        total = sum(frame_index.heading_of(results).frames for _, results in logs)
        frames = tqdm(_frames_of(logs), path.name, count, leave=False, unit=" frames", disable=None)
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
        with within(path), whole_file(path) as file:
            _WRITERS[name](file, frames, described, model)
        print(f"{count} of {total} frames are in {path}")
