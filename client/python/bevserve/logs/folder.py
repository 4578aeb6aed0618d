"""A folder of samples."""

import math
import os
import re
import sqlite3
import stat
import weakref
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from bevserve._arrays import Matrix, load_npy, pose_of_grid, to_matrix
from bevserve._text import read_json
from bevserve.calibration._files import reading
from bevserve.calibration.poses import is_rigid
from bevserve.errors import InputError, within
from bevserve.frame import Frame
from bevserve.logs.log import Entry, Place
from bevserve.logs.timeline import END_OF_TIME
from bevserve.model import Model
from bevserve.rig import EgoMotion, Rig, to_rig
from bevserve.sample import read_sample, rig_of

MOTION_FILE = "motion.json"


def natural_key(name: str) -> bytes:
    """Sorts frame9 before frame10."""
    return os.fsencode(re.sub(r"\d+", lambda digits: digits[0].zfill(32), name))


def _is_sample(entry: os.DirEntry[str]) -> bool:
    """A broken link counts, so that it is reported as a frame that cannot be read."""
    if entry.name.startswith("."):
        return False
    try:
        return stat.S_ISDIR(entry.stat().st_mode)
    except OSError:
        return True


def _read_motion(sample: Path, shared: Rig | None) -> tuple[int, Matrix | None]:
    """The sample's time, and its pose in the world, which a stationary rig may leave out."""
    with reading(path := sample / MOTION_FILE, "an object of timestamp_ns and ego_to_world"):
        content = read_json(path)
        time = content["timestamp_ns"]
        # JavaScript's numbers cannot hold such a time, so it writes them as text.
        if re.fullmatch(r"[0-9]{1,19}", str(time)):
            time = int(time)
        if type(time) is not int or not 0 < time <= END_OF_TIME:
            raise InputError(f"timestamp_ns: got {time!r:.60}; give a whole number of nanoseconds")
        if "ego_to_world" not in content and rig_of(sample, shared).stationary:
            return time, None
        with within("ego_to_world"):
            pose = to_matrix(content["ego_to_world"], 4)
            if not is_rigid(pose):
                raise InputError("it is not a rotation and a translation; is it transposed?")
    return time, pose


class FolderLog:
    """Each folder in `folder` is a frame. A rig.json beside them serves those that have none.

    An array that could never fit in a request of `message_bytes` is not read. With `timed`, entries
    have their times.
    """

    def __init__(
        self,
        folder: Path,
        model: Model | None = None,
        message_bytes: float = math.inf,
        timed: bool = False,
    ) -> None:
        self.notes: list[str] = []
        self._folder, self._model, self._timed = folder, model, timed
        # A float64 file shrinks to a quarter when it is sent as fp16.
        self._load_array = partial(load_npy, most_bytes=4 * message_bytes)
        self._rig = Rig.load(folder / "rig.json") if (folder / "rig.json").exists() else None
        # It sorts in a temporary file.
        self._db = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._db.execute("CREATE TABLE samples(place, name)")
        with os.scandir(folder) as listing:
            names = (entry.name for entry in listing if _is_sample(entry))
            rows = ((natural_key(name), os.fsencode(name)) for name in names)
            self._db.executemany("INSERT INTO samples VALUES (?, ?)", rows)

    def __len__(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM samples").fetchone()[0])

    def __iter__(self) -> Iterator[Entry]:
        for (encoded,) in self._db.execute("SELECT name FROM samples ORDER BY place, name"):
            sample, time = self._folder / os.fsdecode(encoded), None
            if self._timed:
                with suppress(InputError, OSError):  # load() says why
                    time = _read_motion(sample, self._rig)[0]
            load, locate = partial(self._load, sample), partial(self._locate, sample)
            yield Entry(sample.name, load, locate, time)

    def _load(self, sample: Path) -> Frame:
        frame = read_sample(sample, self._model, self._rig, self._load_array)
        if not self._timed:
            return frame
        time, pose = _read_motion(sample, self._rig)
        if self._model and self._model.history:
            frame.timestamp_ns = time
            if pose is not None:
                frame.ego_motion = EgoMotion(pose, dict.fromkeys(to_rig(frame.rig).names, pose))
        return frame

    def _locate(self, sample: Path) -> Place | None:
        if not (sample / MOTION_FILE).exists():
            return None
        time, pose = _read_motion(sample, self._rig)
        ego_to_grid = rig_of(sample, self._rig).ego_to_grid
        return Place(time, "world", pose_of_grid(np.eye(4) if pose is None else pose, ego_to_grid))
