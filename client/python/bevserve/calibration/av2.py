"""Argoverse 2's calibration folder. Its images are undistorted, so only --lens uses k1 to k3."""

from pathlib import Path
from typing import Any

import numpy as np
from pyarrow import feather

from bevserve.calibration._files import reading
from bevserve.calibration.lenses import make_intrinsics, read_lens
from bevserve.calibration.poses import from_wxyz
from bevserve.rig import Camera, Rig

_KIND = "Argoverse 2 calibration"


def _rows(path: Path) -> dict[str, Any]:
    with reading(path, _KIND), path.open("rb") as file:
        return {row["sensor_name"]: row for row in feather.read_table(file).to_pylist()}


def read(folder: Path, lens: str | None = None) -> Rig:
    """`folder` is a log's, or its `calibration`."""
    if (folder / "calibration").is_dir():
        folder /= "calibration"
    poses, cameras = _rows(folder / "egovehicle_SE3_sensor.feather"), []
    for name, row in _rows(folder / "intrinsics.feather").items():
        with reading(folder, _KIND):
            at = poses[name]
            pose = from_wxyz([at["q" + k] for k in "wxyz"], [at[f"t{k}_m"] for k in "xyz"])
            matrix = make_intrinsics(row["fx_px"], row["fy_px"], row["cx_px"], row["cy_px"])
            distortion = None
            if lens:
                distortion = read_lens({}, np.array([row["k1"], row["k2"], 0, 0, row["k3"]]), lens)
            cameras.append(
                Camera(name, row["width_px"], row["height_px"], matrix, pose, distortion)
            )
    return Rig(cameras)
