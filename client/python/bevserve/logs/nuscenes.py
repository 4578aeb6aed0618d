"""The key frames of a data set in the nuScenes schema."""

import sqlite3
import weakref
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice, pairwise
from pathlib import Path
from statistics import median_low
from typing import Any

from bevserve._arrays import Matrix, invert, pose_of_grid
from bevserve.calibration.code_bases import MEAN_OF_CAMERAS, EgoFrame
from bevserve.calibration.nuscenes import Tables
from bevserve.calibration.poses import mean_pose
from bevserve.errors import InputError
from bevserve.frame import Frame
from bevserve.history import History
from bevserve.logs.lidar import Bounds, gather_points
from bevserve.logs.log import Entry, Place
from bevserve.logs.time_units import choose_unit, to_nanoseconds
from bevserve.rig import EgoMotion, Rig

Channels = dict[str, dict[str, Any]]  # a sample's sample_data records

_SAMPLE = 200  # so many samples show the unit of time, and the usual interval
# Key frames are like a model's own if their usual interval is between these shares of its.
_LIKE_TRAINING = 0.8, 1.9


@dataclass(frozen=True)
class NuscenesOptions:
    to_world: str | None = None  # as in EgoFrame; by default it follows the reference
    scenes: Collection[str] | None = None  # the names of those to read; None for all
    history: History | None = None  # if set, frames come scene by scene, and have ego motion
    points: bool = False
    point_bounds: Bounds | None = None
    lens: str | None = None  # the model of any distortion coefficients in the tables
    time_unit: str | None = None  # of the tables' timestamps; by default it is checked to be us
    timed: bool = False  # whether anything but the order of frames depends on their times


def _record_of(channels: Channels, sensor: str) -> dict[str, Any]:
    if sensor not in channels:
        raise InputError(f"the sample has no {sensor}, only {', '.join(channels)}")
    return channels[sensor]


def _check_text(channels: Channels) -> None:
    for sensor, record in channels.items():
        for key in record.keys() & {"filename", "ego_pose_token", "calibrated_sensor_token"}:
            if not isinstance(value := record[key], str) or "\0" in value:
                raise InputError(f"the {key} of {sensor} is {value!r:.60}; give plain text")


class NuscenesLog:
    """Ids are sample tokens. Images are found from the folder above the tables."""

    def __init__(
        self,
        folder: Path,
        cameras: Sequence[str] = (),
        reference: str = "LIDAR_TOP",
        lidar_grid: bool = False,
        options: NuscenesOptions | None = None,
    ) -> None:
        self.notes: list[str] = []
        self._options = options = options or NuscenesOptions()
        self._tables = Tables(folder, sweeps=options.points)
        self._cameras, self._reference, self._lidar_grid = cameras, reference, lidar_grid
        self._to_world = options.to_world or EgoFrame.at(reference).to_world
        times = map(self._tables.time_of, islice(self._tables.samples(), _SAMPLE))
        self._unit = options.time_unit or choose_unit(
            [time for time in times if time is not None], options.timed or bool(options.history)
        )
        # It sorts in a temporary file. Rows are added in order of time.
        self._db = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._db.execute("CREATE TABLE samples(token, scene)")
        self._db.executemany("INSERT INTO samples VALUES (?, ?)", self._chosen_samples())
        self._db.execute("CREATE INDEX by_scene ON samples(scene)")
        for scene in options.scenes or ():
            if not self._db.execute("SELECT 1 FROM samples WHERE scene = ?", (scene,)).fetchone():
                raise InputError(f"--scenes: the data set has no sample of {scene!r:.60}")
        self._are_key_frames = options.history is not None and self._is_as_in_training(
            options.history
        )

    def _is_as_in_training(self, history: History) -> bool:
        """If not, the server chooses earlier frames by time, and corrects the velocities."""
        intervals = [
            later.time - earlier.time
            for earlier, later in pairwise(islice(self, _SAMPLE))
            if earlier.scene == later.scene and earlier.time is not None and later.time is not None
        ]
        if not history.spacing_seconds or not intervals:
            return True
        share = median_low(intervals) / 1e9 * history.key_frame_step / history.spacing_seconds
        return _LIKE_TRAINING[0] <= share <= _LIKE_TRAINING[1]

    def _chosen_samples(self) -> Iterator[tuple[str, str]]:
        wanted = self._options.scenes
        if wanted is None and not self._options.history:
            return ((token, "") for token in self._tables.samples())
        rows = self._tables.scenes_of_samples()
        return ((token, scene) for token, scene in rows if wanted is None or scene in wanted)

    def __len__(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM samples").fetchone()[0])

    def __iter__(self) -> Iterator[Entry]:
        # Scenes can overlap in time, if a data set has several vehicles.
        order = "scene, rowid" if self._options.history else "rowid"
        for token, scene in self._db.execute(f"SELECT token, scene FROM samples ORDER BY {order}"):
            time = to_nanoseconds(self._tables.time_of(token), self._unit)
            load, locate = partial(self._load, token), partial(self._locate, token)
            yield Entry(token, load, locate, time, scene)

    def frame_of(self, sample: str) -> Frame:
        """By its token or its index."""
        return self._load(self._tables.token_of(sample))

    def _rig(self, token: str, reference: str) -> Rig:
        rig = self._tables.rig(token, reference, self._lidar_grid, self._options.lens)
        return rig.select(self._cameras or rig.names)

    def _timestamp_ns(self, channels: Channels, rig: Rig) -> int:
        time = channels.get(self._reference, channels[rig.names[0]]).get("timestamp")
        if (nanoseconds := to_nanoseconds(time, self._unit)) is None:
            raise InputError(f"its timestamp is {time!r:.60}; give a time in {self._unit}")
        return nanoseconds

    def _ego_pose(self, channels: Channels, rig: Rig, sensor: str) -> Matrix:
        if sensor == MEAN_OF_CAMERAS:
            return mean_pose([self._tables.ego_to_world(channels[name]) for name in rig.names])
        return self._tables.ego_to_world(_record_of(channels, sensor))

    def _grid_to_world(self, channels: Channels, rig: Rig, sensor: str) -> Matrix:
        return pose_of_grid(self._ego_pose(channels, rig, sensor), rig.ego_to_grid)

    @property
    def _grid_sensor(self) -> str:
        """The sensor whose ego pose the grid is fixed to, for history and for points."""
        return self._to_world if self._reference == "none" else self._reference

    def _ego_motion(self, channels: Channels, rig: Rig) -> EgoMotion:
        fixed = self._ego_pose(channels, rig, self._grid_sensor)
        if self._reference == "none":
            return EgoMotion(fixed, dict.fromkeys(rig.names, fixed))
        return EgoMotion(fixed, {name: self._ego_pose(channels, rig, name) for name in rig.names})

    def _load(self, token: str) -> Frame:
        options, channels = self._options, self._tables.channels(token)
        _check_text(channels)
        # The vehicle's motion between exposures is either in the rig or in `ego_motion`.
        rig = self._rig(token, "none" if options.history else self._reference)
        images = {name: self._tables.file_of(channels[name]) for name in rig.names}
        frame = Frame(rig, images, id=token, timestamp_ns=self._timestamp_ns(channels, rig))
        if options.history:
            frame.ego_motion = self._ego_motion(channels, rig)
            frame.key_frame = self._are_key_frames
        if options.points:
            to_grid = invert(self._grid_to_world(channels, rig, self._grid_sensor))
            key_sweep = _record_of(channels, "LIDAR_TOP")
            frame.points = gather_points(self._tables, key_sweep, to_grid, options.point_bounds)
        return frame

    def _locate(self, token: str) -> Place:
        channels, rig = self._tables.channels(token), self._rig(token, "none")
        to_world = self._grid_to_world(channels, rig, self._to_world)
        return Place(self._timestamp_ns(channels, rig), "map", to_world)
