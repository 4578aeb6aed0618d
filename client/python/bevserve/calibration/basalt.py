"""Basalt's calibration.json. Its cameras are named cam0, cam1 and so on."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bevserve._arrays import Matrix
from bevserve._text import parse_json, read_text
from bevserve.calibration._files import numbers_at, pick_cameras, reading, scalars_at
from bevserve.calibration.lens_names import confirm, refuse_unsupported
from bevserve.calibration.lenses import make_intrinsics, read_lens, unless_pinhole
from bevserve.calibration.poses import from_xyzw, place_by_anchor
from bevserve.errors import InputError, unknown
from bevserve.rig import Camera, Distortion, Rig

_KIND = "a Basalt calibration"
# For each camera_type: its lens model, and the keys of its coefficients.
_TYPES = {
    "pinhole": ("plumb_bob", ""),
    "pinhole-radtan8": ("rational_polynomial", "k1 k2 p1 p2 k3 k4 k5 k6"),
    "kb4": ("equidistant", "k1 k2 k3 k4"),
    "ds": ("double_sphere", "xi alpha"),
    "ucm": ("unified", "alpha"),
}
# rpmax is the radius within which Basalt trusts the lens. The server finds its own.
_OTHER_KEYS = "fx", "fy", "cx", "cy", "rpmax"


def _read_optics(entry: Mapping[str, Any], chosen: str | None) -> tuple[Matrix, Distortion | None]:
    kind, values = entry["camera_type"], entry["intrinsics"]
    refuse_unsupported("camera_type", kind)
    if kind not in _TYPES:
        raise unknown("camera_type", str(kind), _TYPES)
    model, keys = _TYPES[kind]
    for key in values.keys() - {*keys.split(), *_OTHER_KEYS}:
        raise InputError(f"a {kind} lens has no {key}; correct camera_type, or remove {key}")
    if kind in ("ds", "ucm"):
        confirm(model, chosen)
    fx, fy, cx, cy = scalars_at(values, "fx fy cx cy")
    coefficients = scalars_at(values, keys)
    if kind == "ucm":  # Basalt's alpha is xi / (1 + xi)
        (alpha,) = coefficients
        if not 0 <= alpha < 1:
            raise InputError(f"its alpha is {alpha}; give one that is at least 0 and below 1")
        fx, fy, coefficients = fx / (1 - alpha), fy / (1 - alpha), [alpha / (1 - alpha)]
    lens = read_lens({}, np.array(coefficients), chosen or model)
    return make_intrinsics(fx, fy, cx, cy), unless_pinhole(lens)


def read(
    path: Path,
    anchor: str,
    anchor_to_ego: Matrix,
    lens: str | None = None,
    names: Sequence[str] | None = None,
) -> Rig:
    """The file does not say where it is on the vehicle, so give the pose of "imu" or a camera."""
    with reading(path, _KIND):
        content = parse_json(read_text(path))["value0"]
        to_imu = {
            f"cam{index}": from_xyzw(scalars_at(pose, "qx qy qz qw"), scalars_at(pose, "px py pz"))
            for index, pose in enumerate(content["t_imu_cam"])
        }
        if not len(to_imu) == len(content["intrinsics"]) == len(content["resolution"]):
            raise InputError("give T_imu_cam, intrinsics and resolution an entry for each camera")
        poses, cameras = place_by_anchor(to_imu | {"imu": np.eye(4)}, anchor, anchor_to_ego), []
        for name, index in pick_cameras({key: i for i, key in enumerate(to_imu)}, names).items():
            with reading(name, _KIND):
                matrix, distortion = _read_optics(content["intrinsics"][index], lens)
                size = numbers_at({"resolution": content["resolution"][index]}, "resolution", 2)
                cameras.append(Camera(name, size[0], size[1], matrix, poses[name], distortion))
        return Rig(cameras)
