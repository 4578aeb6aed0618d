"""Calibration, in metres. `a_to_b` maps coordinates in frame a to coordinates in frame b."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from bevserve._arrays import ArrayLike, Matrix, to_matrix, to_numbers
from bevserve._text import read_json
from bevserve.errors import InputError, unknown, within

# For each lens model: how many coefficients it may have, and which they are.
LENS_COEFFICIENTS = {
    "plumb_bob": ((4, 5), "k1 k2 p1 p2, and optionally k3"),
    "rational_polynomial": (
        (8, 12, 14),
        "k1 k2 p1 p2 k3 k4 k5 k6, then optionally s1 s2 s3 s4, then optionally tau_x tau_y",
    ),
    "equidistant": ((4,), "k1 k2 k3 k4"),
    "unified": ((1, 5), "xi, and optionally k1 k2 p1 p2"),
    "double_sphere": ((2,), "xi alpha"),
    "radial_polynomial": ((1, 2, 3, 4, 5, 6), "k1, and optionally k2 to k6"),
    "ftheta": ((1, 2, 3, 4, 5, 6), "c1, and optionally c2 to c6"),
}
LENS_MODELS = tuple(LENS_COEFFICIENTS)

# The server's limits.
_MAX_CAMERAS, _MAX_NAME_BYTES, _MAX_SIDE = 32, 128, 16384
_LAST_ROW_TOLERANCE = 1e-6
_SINGULAR_VOLUME = 1e-6  # of the box that a matrix's rows span, once each has unit length


@dataclass(init=False)
class Distortion:
    model: str  # one of LENS_MODELS
    coefficients: list[float]  # in the order that LENS_COEFFICIENTS gives

    def __init__(self, model: str, coefficients: ArrayLike) -> None:
        self.model = str(model).lower()
        if self.model not in LENS_MODELS:
            raise unknown("lens model", str(model), LENS_MODELS)
        with within("coefficients"):
            self.coefficients = to_numbers(coefficients).ravel().tolist()

    def validate(self) -> None:
        """Raises InputError if the server would refuse this lens."""
        counts, names = LENS_COEFFICIENTS[self.model]
        values = self.coefficients
        if len(values) not in counts:
            raise InputError(f"got {len(values)} coefficients, but {self.model} takes {names}")
        if not np.isfinite(values).all():
            raise InputError(f"the coefficients are {values}; every value must be finite")
        if self.model in ("radial_polynomial", "ftheta") and values[0] <= 0:
            raise InputError(
                f"the first coefficient is {values[0]}, but must be positive; leave out the "
                "polynomial's constant term"
            )
        if np.any(np.abs(values[12:]) >= np.pi / 2):
            raise InputError(f"the sensor's tilt is {values[12:]}; give it in radians")
        if self.model == "unified" and values[0] < 0:
            raise InputError(f"xi is {values[0]}, but must not be negative; the order is {names}")
        if self.model == "double_sphere" and not (abs(values[0]) <= 1 and 0 <= values[1] <= 1):
            raise InputError(f"got {values}; give xi, from -1 to 1, and then alpha, from 0 to 1")


@dataclass(init=False, eq=False)
class Camera:
    """Its axes are x right, y down and z forward. Matrices may be flat, and poses 3x4."""

    name: str
    width: int
    height: int
    intrinsics: Matrix
    camera_to_ego: Matrix
    distortion: Distortion | None
    image_to_input: Matrix | None  # a resize and crop that has been made already

    def __init__(
        self,
        name: str,
        width: int,
        height: int,
        intrinsics: ArrayLike,
        camera_to_ego: ArrayLike,
        distortion: Distortion | None = None,
        image_to_input: ArrayLike | None = None,
    ) -> None:
        if not isinstance(name, str) or not name:
            raise InputError("name: give a string that is not empty")
        self.name, self.distortion = name, distortion
        self.width, self.height = _side("width", width), _side("height", height)
        with within("intrinsics"):
            self.intrinsics = to_matrix(intrinsics, 3)
        with within("camera_to_ego"):
            self.camera_to_ego = to_matrix(camera_to_ego, 4)
        with within("image_to_input"):
            self.image_to_input = _optional(image_to_input, 3)

    def validate(self) -> None:
        """Raises InputError if the server would refuse this camera."""
        if any("\ud800" <= letter <= "\udfff" for letter in self.name):
            raise InputError("name: it has half of a surrogate pair; give text that UTF-8 can hold")
        if (size := len(self.name.encode())) > _MAX_NAME_BYTES:
            raise InputError(f"name: it has {size} bytes; give 1 to {_MAX_NAME_BYTES}")
        for key, side in ("width", self.width), ("height", self.height):
            if not 1 <= side <= _MAX_SIDE:
                raise InputError(f"{key}: {side} is not between 1 and {_MAX_SIDE} pixels")
        for key in ("intrinsics", "camera_to_ego", "image_to_input"):
            with within(key):
                _check_affine(getattr(self, key))
        if self.distortion is not None:
            with within("distortion"):
                self.distortion.validate()


@dataclass(init=False, eq=False)
class Rig:
    """Tensors follow the order of `cameras`."""

    cameras: list[Camera]
    ego_to_grid: Matrix | None
    stationary: bool  # it never moves, so its frames need no ego_motion

    def __init__(
        self,
        cameras: Sequence[Camera],
        ego_to_grid: ArrayLike | None = None,
        stationary: bool = False,
    ) -> None:
        if not isinstance(stationary, bool):
            raise InputError(f"stationary: got {stationary!r:.60}; give true or false")
        self.stationary = stationary
        self.cameras = list(cameras)
        with within("ego_to_grid"):
            self.ego_to_grid = _optional(ego_to_grid, 4)

    @property
    def names(self) -> list[str]:
        return [camera.name for camera in self.cameras]

    def camera(self, name: str) -> Camera:
        if name not in self.names:
            raise unknown("camera", name, self.names)
        return self.cameras[self.names.index(name)]

    def select(self, names: Sequence[str]) -> "Rig":
        """With just these cameras, in this order."""
        return replace(self, cameras=[self.camera(name) for name in names])

    def validate(self) -> None:
        """Raises InputError for whatever the server would refuse in this rig."""
        if not 1 <= len(self.cameras) <= _MAX_CAMERAS:
            raise InputError(f"cameras: got {len(self.cameras)}; a rig has 1 to {_MAX_CAMERAS}")
        for index, camera in enumerate(self.cameras):
            with within(f"cameras[{index}] ({camera.name})"):
                if (first := self.names.index(camera.name)) != index:
                    raise InputError(f"name: cameras[{first}] has it too; names must differ")
                camera.validate()
        with within("ego_to_grid"):
            _check_affine(self.ego_to_grid)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Rig":
        """Reads rig.json. An unknown or repeated key is an error."""
        with within(path):
            return cls.from_dict(read_json(Path(path)))

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> "Rig":
        keys = _keys(content, ["cameras"], ["ego_to_grid", "stationary"])
        if not isinstance(keys["cameras"], list | tuple):
            raise InputError("cameras: give a list")
        cameras = [_camera(i, entry) for i, entry in enumerate(keys["cameras"])]
        return cls(cameras, _flat(keys, "ego_to_grid", 4), keys.get("stationary", False))

    def to_json(self) -> str:
        """The content of rig.json, with a line for each key."""
        entries = []
        for camera in self.cameras:
            keys = {key: value for key, value in vars(camera).items() if value is not None}
            if camera.image_to_input is not None:
                keys["image_to_input"] = camera.image_to_input[:2]
            lines = (f'    "{key}": {_dumps(keys[key])}' for key in _CAMERA_KEYS if key in keys)
            entries.append("  {\n" + ",\n".join(lines) + "\n  }")
        grid = "" if self.ego_to_grid is None else f', "ego_to_grid": {_dumps(self.ego_to_grid)}'
        stationary = ', "stationary": true' if self.stationary else ""
        return '{"cameras": [\n' + ",\n".join(entries) + "\n]" + grid + stationary + "}\n"

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_text(self.to_json(), "utf-8")


RigLike = Rig | Mapping[str, Any] | str | os.PathLike[str]  # or rig.json's content, or its path


def to_rig(rig: RigLike) -> Rig:
    if isinstance(rig, Rig):
        return rig
    return Rig.from_dict(rig) if isinstance(rig, Mapping) else Rig.load(rig)


@dataclass(frozen=True)
class EgoMotion:
    """The 4x4 ego pose that the grid is fixed to, and the one at each camera's exposure."""

    reference_to_world: ArrayLike
    ego_to_world: Mapping[str, ArrayLike]


_CAMERA_KEYS = list(Camera.__annotations__)
_COLUMNS = {"intrinsics": 3, "camera_to_ego": 4, "image_to_input": 3}


def _dumps(value: object) -> str:
    return json.dumps(value, default=lambda v: vars(v) if isinstance(v, Distortion) else v.tolist())


def _check_affine(matrix: Matrix | None) -> None:
    if matrix is None:
        return
    for row, column in np.argwhere(~np.isfinite(matrix)):
        value = matrix[row, column]
        raise InputError(f"row {row}, column {column} is {value}; every value must be finite")
    if np.abs(matrix[-1] - np.eye(len(matrix))[-1]).max() > _LAST_ROW_TOLERANCE:
        raise InputError(
            f"the last row is {matrix[-1].tolist()}, not zeros and a one; is the matrix "
            "transposed, or was it left unfilled?"
        )
    linear = matrix[:-1, :-1]
    if not abs(np.linalg.det(linear)) > _SINGULAR_VOLUME * np.linalg.norm(linear, axis=1).prod():
        raise InputError("the matrix is singular; was it left unfilled?")


def _side(key: str, value: Any) -> int:
    with within(key):
        side = to_numbers(_number(value))
        if side.ndim or not float(side).is_integer() or abs(side) >= 1e9:
            raise InputError(f"{value!r:.60} is not a number of pixels")
        return int(side)


def _optional(value: ArrayLike | None, side: int) -> Matrix | None:
    return None if value is None or not to_numbers(value).size else to_matrix(value, side)


def _keys(content: Any, required: list[str], optional: list[str]) -> dict[str, Any]:
    """In lower case, and without those that are None."""
    known = required + optional
    if not isinstance(content, Mapping):
        raise InputError(f"got {content!r:.60}; give an object of {', '.join(known)}")
    for key in content:
        if str(key).lower() not in known:
            raise unknown("key", str(key), known)
    keys = {key.lower(): value for key, value in content.items() if value is not None}
    for key in required:
        if key not in keys:
            raise InputError(f"{key} is missing")
    return keys


def _number(value: Any) -> Any:
    """NumPy alone would take true for 1, and "1_0" for 10."""
    is_odd_text = isinstance(value, str) and ("_" in value or not value.isascii())
    if is_odd_text or isinstance(value, bool | list | tuple):
        raise InputError(f"got {value!r:.60} where a number belongs; give numbers")
    # Nor has it a type for an integer of over 64 bits.
    return float(value) if isinstance(value, int) and value.bit_length() < 1024 else value


def _starts_with_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and bool(value) and isinstance(value[0], list | tuple)


def _flat(keys: Mapping[str, Any], key: str, columns: int | None = None) -> ArrayLike:
    """The numbers of a flat list or of a list of rows, as common/rig_json.cc reads them."""
    value: Any = keys.get(key)
    while _starts_with_list(value) and len(value) == 1 and _starts_with_list(value[0]):
        value = value[0]
    with within(key):
        if not isinstance(value, list | tuple):
            return _number(value)
        numbers: list[Any] = []
        for row in value:
            is_row = isinstance(row, list | tuple)
            if is_row and row and columns not in (None, len(row)):
                raise InputError(f"a row has {len(row)} values, not {columns}")
            numbers += map(_number, row if is_row else [row])
        return numbers


def _camera(index: int, entry: Any) -> Camera:
    name = entry.get("name", "") if isinstance(entry, Mapping) else ""
    with within(f"cameras[{index}] ({name})"):
        keys = _keys(entry, _CAMERA_KEYS[:5], _CAMERA_KEYS[5:])
        keys |= {key: _flat(keys, key, columns) for key, columns in _COLUMNS.items()}
        if lens := keys.pop("distortion", None):
            with within("distortion"):
                lens = _keys(lens, ["model", "coefficients"], [])
                keys["distortion"] = Distortion(lens["model"], _flat(lens, "coefficients"))
        return Camera(**keys)
