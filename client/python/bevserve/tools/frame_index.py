"""Lists the frames that a replay left with right results, so that the log need not be read again.

The first line is a heading, and each other has a frame's id, place and scene, all in JSON.
"""

import json
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from bevserve.logs.log import Place
from bevserve.tools.results_folder import ResultsFolder, StoredResults
from bevserve.tools.whole_files import whole_file


class Heading(NamedTuple):
    frames: int  # that were wanted, with those that failed
    fingerprint: str | None  # of the log's files and the flags, if nothing failed
    accepted: list[str]  # the causes; to accept more changes nothing, if nothing failed


class Listed(NamedTuple):
    id: str
    place: Place | None
    scene: str  # in which its tracks' ids hold, if the log has scenes


def write(folder: ResultsFolder, heading: Heading, frames: Iterable[Listed]) -> None:
    with whole_file(folder.index_file, folder.scratch) as file:
        for line in chain([heading], frames):
            file.write(json.dumps(line, default=np.ndarray.tolist).encode() + b"\n")


def heading_of(results: StoredResults) -> Heading:
    with results.index_file.open() as file:
        return Heading(*json.loads(file.readline()))


def frames_of(results: StoredResults) -> Iterator[Listed]:
    with results.index_file.open() as file:
        for frame, fields, scene in map(json.loads, islice(file, 1, None)):
            place = fields and Place(*fields)
            if place and place.grid_to_world is not None:
                place = place._replace(grid_to_world=np.array(place.grid_to_world))
            yield Listed(frame, place, scene)


def finished_frames(results: StoredResults, fingerprint: str, accepted: list[str]) -> int:
    """How many there are, if a run with this fingerprint did them all and they are still there."""
    try:
        heading = heading_of(results)
        if heading.fingerprint != fingerprint or not set(heading.accepted) <= set(accepted):
            return 0
        count = sum(results.has(frame.id) for frame in frames_of(results))
    except (OSError, ValueError, TypeError):  # then the log is read, and the list made again
        return 0
    return count if count == heading.frames else 0
