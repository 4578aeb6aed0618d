"""Logs of a rig that never moves, which need no poses. Any that a log does have are used."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from bevserve._text import read_json
from bevserve.errors import InputError
from bevserve.frame import Frame
from bevserve.logs.folder import MOTION_FILE
from bevserve.logs.log import Entry, Log, Place, pose_of_grid
from bevserve.logs.timeline import END_OF_TIME
from bevserve.rig import Rig, to_rig
from bevserve.sample import rig_of


class _View:
    def __init__(self, log: Log) -> None:
        self._log, self.notes = log, log.notes

    def __len__(self) -> int:
        return len(self._log)


class StationaryRecording(_View):
    """A recording with no odometry, whose ego frame is then the world."""

    def __iter__(self) -> Iterator[Entry]:
        for entry in self._log:
            load, locate = partial(self._load, entry.load), partial(self._locate, entry.locate)
            yield entry._replace(load=load, locate=locate)

    @staticmethod
    def _load(load: Callable[[], Frame]) -> Frame:
        frame = load()
        rig = to_rig(frame.rig)
        frame.rig = Rig(rig.cameras, rig.ego_to_grid, stationary=True)
        return frame

    @staticmethod
    def _locate(locate: Callable[[], Place | None]) -> Place | None:
        place = locate()
        return place and place._replace(is_in_world=True)


class SamplesWithoutPoses(_View):
    """A folder in which a sample's motion.json may have only a time, if its rig is stationary.

    `log` and `untimed` are FolderLogs of it, of which the second reads no motion.json. They are the
    same one if no frame needs its time.
    """

    def __init__(self, folder: Path, log: Log, untimed: Log, sends_times: bool) -> None:
        super().__init__(log)
        self._folder, self._untimed, self._sends_times = folder, untimed, sends_times
        self._rig = Rig.load(folder / "rig.json") if (folder / "rig.json").exists() else None

    def __iter__(self) -> Iterator[Entry]:
        for entry, untimed in zip(self._log, self._untimed, strict=True):
            lacks_time = self._log is not self._untimed and entry.time is None
            locate = partial(self._locate, entry)
            if lacks_time and (place := self._place(entry)):
                load = partial(self._load, untimed, place.timestamp_ns)
                yield entry._replace(load=load, locate=locate, time=place.timestamp_ns)
            else:
                yield entry._replace(locate=locate)

    def _locate(self, entry: Entry) -> Place | None:
        return self._place(entry) or entry.locate()

    def _place(self, entry: Entry) -> Place | None:
        """None if the sample has a pose, or a fault that `log` will name."""
        sample = self._folder / entry.id
        try:
            motion = read_json(sample / MOTION_FILE)
            if not isinstance(motion, dict) or "ego_to_world" in motion:
                return None
            time, rig = str(motion.get("timestamp_ns")), rig_of(sample, self._rig)
        except (InputError, OSError):
            return None
        if rig.stationary and re.fullmatch(r"[0-9]{1,19}", time) and 0 < int(time) <= END_OF_TIME:
            return Place(int(time), "world", pose_of_grid(np.eye(4), rig.ego_to_grid))
        return None

    def _load(self, untimed: Entry, time: int) -> Frame:
        frame = untimed.load()
        if self._sends_times:
            frame.timestamp_ns = time
        return frame
