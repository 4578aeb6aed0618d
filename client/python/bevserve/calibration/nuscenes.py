"""Tables in the nuScenes schema, which Lyft Level 5 shares. Quaternions are w, x, y, z."""

import json
import re
import sqlite3
import weakref
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from bevserve._arrays import Matrix, invert
from bevserve.calibration._files import reading
from bevserve.calibration.lenses import read_optional_lens
from bevserve.calibration.poses import from_wxyz
from bevserve.errors import InputError, unknown, within
from bevserve.rig import Camera, Rig

# The order in which BEVDet's configurations list them.
_USUAL_ORDER = [f"CAM_{end}{side}" for end in ("FRONT", "BACK") for side in ("_LEFT", "", "_RIGHT")]
_BETWEEN_RECORDS = re.compile(r"[\s,]*")
_PIECE = 1 << 20  # characters, far more than any record has
KIND = "a table in the nuScenes schema"


def in_usual_order(names: Sequence[str]) -> list[str]:
    return _USUAL_ORDER.copy() if set(names) == set(_USUAL_ORDER) else sorted(names)


def _records(path: Path) -> Iterator[dict[str, Any]]:
    """One at a time: the tables of nuScenes pass a gigabyte."""
    decoder = json.JSONDecoder()
    with path.open(encoding="utf-8-sig") as file:
        text, at = file.read(_PIECE).lstrip(), 1
        if not text.startswith("["):
            raise InputError("it is not a JSON list")
        while True:
            if len(text) - at < _PIECE // 2 and (more := file.read(_PIECE)):
                text, at = text[at:] + more, 0
            if gap := _BETWEEN_RECORDS.match(text, at):
                at = gap.end()
            if text.startswith("]", at):
                return
            record, at = decoder.raw_decode(text, at)
            yield record


def _sample_token(record: dict[str, Any]) -> str:
    """Without it, nothing says which sample has lost a camera."""
    if not isinstance(token := record["sample_token"], str):
        raise InputError(f"a record's sample_token is {token!r:.60}, not a string")
    return token


def _time(record: dict[str, Any]) -> float | None:
    """None for one that is missing or damaged, which is a fault of that sample alone."""
    time = record.get("timestamp")
    return time if isinstance(time, int | float) and abs(time) < 2**63 else None


def _pose(record: dict[str, Any]) -> Matrix:
    return from_wxyz(record["rotation"], record["translation"])


def find_tables(folder: Path) -> Path:
    """`folder`, or the one folder in it that holds the tables."""
    if (folder / "sample_data.json").exists():
        return folder
    found = sorted(path.parent for path in folder.glob("*/sample_data.json"))
    if len(found) != 1:
        choice = f"; give one of {[str(path) for path in found]}" if found else ""
        raise InputError(f"{str(folder)!r} has no sample_data.json{choice}")
    return found[0]


class Tables:
    """The key frames, indexed in a temporary file rather than in memory.

    With `sweeps`, so are the lidar's sweeps between them.
    """

    def __init__(self, folder: Path, sweeps: bool = False) -> None:
        self.folder = find_tables(folder)
        self._db = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._db.execute("CREATE TABLE data(sample, time, record)")
        self._db.execute("CREATE TABLE other(name, token, record, PRIMARY KEY(name, token))")
        with reading(path := self.folder / "sample_data.json", KIND):
            for record in _records(path):
                if record["is_key_frame"]:
                    row = _sample_token(record), _time(record), json.dumps(record)
                    self._db.execute("INSERT INTO data VALUES (?, ?, ?)", row)
                if sweeps and str(record.get("filename")).endswith(".bin"):
                    self._add("sample_data", record)
        self._db.execute("CREATE INDEX by_sample ON data(sample)")
        for name in ("sensor", "calibrated_sensor", "ego_pose"):
            self._add_table(name)

    def _add(self, table: str, record: dict[str, Any]) -> None:
        row = table, record["token"], json.dumps(record)
        self._db.execute("INSERT OR REPLACE INTO other VALUES (?, ?, ?)", row)

    def _add_table(self, name: str) -> None:
        with reading(path := self.folder / f"{name}.json", KIND):
            for record in _records(path):
                self._add(name, record)

    def __len__(self) -> int:
        return int(self._db.execute("SELECT count(DISTINCT sample) FROM data").fetchone()[0])

    def samples(self) -> Iterator[str]:
        """Their tokens, in order of time."""
        query = "SELECT sample FROM data GROUP BY sample ORDER BY min(time), sample"
        return (token for (token,) in self._db.execute(query))

    def token_of(self, sample: str) -> str:
        """From --sample, which is a token already or an index."""
        if sample.isdecimal() and int(sample) < len(self):
            return next(islice(self.samples(), int(sample), None))
        return sample

    def time_of(self, sample: str) -> float | None:
        """Its earliest timestamp, in the tables' unit; None if it has no sound one."""
        query = "SELECT min(time) FROM data WHERE sample = ?"
        time: float | None = self._db.execute(query, (sample,)).fetchone()[0]
        return time

    def scenes_of_samples(self) -> Iterator[tuple[str, str]]:
        """Each sample's token and its scene's name, in order of time."""
        self._add_table("sample")
        self._add_table("scene")
        with reading(self.folder, KIND):
            for token in self.samples():
                yield token, str(self._get("scene", self._find("sample", token))["name"])

    def _get(self, table: str, owner: dict[str, Any]) -> Any:
        return self._find(table, owner[f"{table}_token"])

    def _find(self, table: str, token: str) -> Any:
        query = "SELECT record FROM other WHERE name = ? AND token = ?"
        if row := self._db.execute(query, (table, token)).fetchone():
            return json.loads(row[0])
        raise InputError(f"{table}.json has no record {token!r}")

    def ego_to_world(self, record: dict[str, Any]) -> Matrix:
        """At the time of a sample_data record."""
        with reading(self.folder, KIND):
            return _pose(self._get("ego_pose", record))

    def sensor_to_world(self, record: dict[str, Any]) -> Matrix:
        with reading(self.folder, KIND):
            mounted = _pose(self._get("calibrated_sensor", record))
        return self.ego_to_world(record) @ mounted

    def sweeps_back_from(self, record: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """A lidar's sample_data record, and then each earlier one of its scene. Needs `sweeps`."""
        yield record
        while record.get("prev"):
            with reading(self.folder, KIND):
                record = self._find("sample_data", record["prev"])
            yield record

    def file_of(self, record: dict[str, Any]) -> Path:
        """Names start from the folder above the tables."""
        return self.folder.absolute().parent / str(record.get("filename"))

    def channels(self, sample: str) -> dict[str, dict[str, Any]]:
        """A sample's sample_data records, each with its `calibration` and `modality` added."""
        channels = {}
        with reading(self.folder, KIND):
            for (text,) in self._db.execute("SELECT record FROM data WHERE sample = ?", (sample,)):
                record = json.loads(text)
                calibration = self._get("calibrated_sensor", record)
                sensor = self._get("sensor", calibration)
                extra = {"calibration": calibration, "modality": sensor["modality"]}
                channels[sensor["channel"]] = record | extra
            if not channels:
                raise InputError(f"there is no sample {sample!r}")
        return channels

    def rig(
        self,
        sample: str,
        reference: str = "LIDAR_TOP",
        lidar_grid: bool = False,
        lens: str | None = None,
    ) -> Rig:
        """Poses are moved to the ego frame at the time of `reference`: a channel, or "none"."""
        channels = self.channels(sample)
        with reading(self.folder, KIND):
            if reference != "none" and reference not in channels:
                raise unknown("--reference", reference, [*channels, "none"])
            cameras = []
            names = [name for name, record in channels.items() if record["modality"] == "camera"]
            for name in in_usual_order(names):
                record = channels[name]
                pose, matrix = (
                    _pose(record["calibration"]),
                    record["calibration"]["camera_intrinsic"],
                )
                if reference != "none":
                    fixed, own = (
                        _pose(self._get("ego_pose", r)) for r in (channels[reference], record)
                    )
                    pose = invert(fixed) @ own @ pose
                with within(name):
                    # TIER IV's data sets add camera_distortion to the schema.
                    distortion = read_optional_lens(record["calibration"], lens)
                    size = record["width"], record["height"]
                    cameras.append(Camera(name, *size, matrix, pose, distortion))
            return Rig(
                cameras, invert(_pose(channels["LIDAR_TOP"]["calibration"])) if lidar_grid else None
            )
