"""NVIDIA DriveWorks' rig files, with f-theta cameras. Its rig frame has the same axes as ours."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bevserve._arrays import Matrix
from bevserve._text import parse_json, read_text
from bevserve.calibration._files import numbers_at, pick_cameras, reading, scalars_at
from bevserve.calibration.lens_names import RECALIBRATE, confirm, plain, refuse_unsupported
from bevserve.calibration.lenses import split_polynomial
from bevserve.calibration.poses import OPTICAL_TO_BODY, from_rpy, from_xyzw
from bevserve.errors import InputError
from bevserve.rig import Camera, Distortion, Rig

_KIND = "an NVIDIA rig file"
_POLYNOMIAL_TYPES = {
    "pixeldistance-to-angle": "ftheta",
    "angle-to-pixeldistance": "radial_polynomial",
}
_BEARS_ON_THE_LENS = re.compile("poly|windshield|distortion|linear")
_UNDERSTOOD = "bw-poly", "polynomial", "polynomial-type", "linear-c", "linear-d", "linear-e"
_CORRECTIONS = "correction_sensor_r_flu", "correction_rig_t"
_NO_STRETCH = {"c": 1, "d": 0, "e": 0}  # pixel offsets are multiplied by [[c, d], [e, 1]]


def _polynomial(properties: Mapping[str, Any], chosen: str | None) -> tuple[str, Matrix]:
    """Its lens model, and its terms from the constant up."""
    if "polynomial" not in properties:
        confirm("ftheta", chosen)
        return "ftheta", numbers_at(properties, "bw-poly")
    model = chosen or _POLYNOMIAL_TYPES.get(properties.get("polynomial-type", ""))
    if model not in _POLYNOMIAL_TYPES.values():
        raise InputError(
            "its polynomial-type must say which way the polynomial goes; or give --lens ftheta "
            "for pixeldistance-to-angle, or --lens radial_polynomial for angle-to-pixeldistance"
        )
    return str(model), numbers_at(properties, "polynomial")


def _read_optics(properties: Mapping[str, Any], chosen: str | None) -> tuple[Matrix, Distortion]:
    refuse_unsupported("Model", kind := properties.get("model", "ftheta"))
    if plain(kind) != "ftheta":
        raise InputError(
            f"its Model is {kind!r:.60}, and only ftheta is read; leave it out with --cameras, or "
            "write its numbers as a file for `import opencv`"
        )
    for key in properties:
        if _BEARS_ON_THE_LENS.search(key) and key not in _UNDERSTOOD:
            raise InputError(f"its {key} bends rays in a way that bevserve lacks; {RECALIBRATE}")
    model, terms = _polynomial(properties, chosen)
    if terms[:1].any():
        raise InputError(f"its polynomial starts with {terms[0]}; give the constant term, 0, first")
    focal, lens = split_polynomial(model, np.trim_zeros(terms[1:], "b"))
    # Older files leave out the word `linear`.
    linear = {f"linear-{key}": properties.get(key, _NO_STRETCH[key]) for key in "cde"}
    c, d, e = scalars_at(linear | dict(properties), "linear-c linear-d linear-e")
    cx, cy = scalars_at(properties, "cx cy")
    return np.array([[focal * c, focal * d, cx], [focal * e, focal, cy], [0, 0, 1]]), lens


def _read_pose(sensor: Mapping[str, Any]) -> Matrix:
    def turn(entry: Mapping[str, Any], at: Matrix) -> Matrix:
        return from_rpy(np.radians(numbers_at(entry, "roll-pitch-yaw", 3)), at)

    if nominal := sensor.get("nominalsensor2rig_flu"):
        pose = turn(nominal, numbers_at(nominal, "t", 3))
        if "correction_sensor_r_flu" in sensor:
            pose = pose @ turn(sensor["correction_sensor_r_flu"], np.zeros(3))
        if "correction_rig_t" in sensor:
            pose[:3, 3] += numbers_at(sensor, "correction_rig_t", 3)
        return pose @ OPTICAL_TO_BODY
    # Older files give the optical frame's pose: as calibrated, or failing that as designed.
    optical = sensor.get("sensor2rig") or sensor.get("nominalsensor2rig")
    if not optical or any(key in sensor for key in _CORRECTIONS):
        raise KeyError("nominalSensor2Rig_FLU")
    return from_xyzw(numbers_at(optical, "quaternion", 4), numbers_at(optical, "t", 3))


def read(path: Path, lens: str | None = None, names: Sequence[str] | None = None) -> Rig:
    with reading(path, _KIND):
        sensors = {
            sensor["name"]: sensor
            for sensor in parse_json(read_text(path))["rig"]["sensors"]
            if sensor.get("protocol", sensor["name"]).startswith("camera")
        }
        cameras = []
        for name, sensor in pick_cameras(sensors, names).items():
            with reading(name, "a calibrated camera"):
                properties = sensor["properties"] or {}
                matrix, distortion = _read_optics(properties, lens)
                size = properties["width"], properties["height"]
                cameras.append(Camera(name, *size, matrix, _read_pose(sensor), distortion))
        return Rig(cameras)
