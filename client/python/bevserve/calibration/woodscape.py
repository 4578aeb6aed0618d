"""WoodScape's JSON, a file for each camera. Its vehicle and camera axes are the same as ours."""

from pathlib import Path

import numpy as np

from bevserve._text import parse_json, read_text
from bevserve.calibration._files import numbers_at, reading, scalars_at
from bevserve.calibration.lens_names import confirm, plain
from bevserve.calibration.lenses import make_intrinsics, split_polynomial
from bevserve.calibration.poses import from_xyzw
from bevserve.errors import InputError
from bevserve.rig import Camera

_NUMBERS = "width height cx_offset cy_offset aspect_ratio"


def read(path: Path, lens: str | None = None) -> Camera:
    with reading(path, "a WoodScape calibration file"):
        content = parse_json(read_text(path))
        optics, mounting = content["intrinsic"], content["extrinsic"]
        confirm("radial_polynomial", lens)
        if not lens and plain(model := optics["model"]) != "radialpoly":
            raise InputError(
                f"its model is {model!r:.60}; if that means WoodScape's radial_poly, give --lens "
                "radial_polynomial"
            )
        (order,) = scalars_at({"poly_order": 4} | optics, "poly_order")
        if order not in range(1, 7):
            raise InputError(f"its poly_order is {order:g}; give 1 to 6")
        keys = [f"k{power}" for power in range(1, int(order) + 1)]
        for key in optics.keys() - {*keys, *_NUMBERS.split(), "model", "poly_order"}:
            if numbers_at(optics, key).any():
                raise InputError(
                    f"a radial_poly lens of order {order:g} has no {key}; correct poly_order, or "
                    f"remove {key}"
                )
        terms = np.array(scalars_at(optics, " ".join(keys)))
        focal, distortion = split_polynomial("radial_polynomial", terms)
        width, height, right, down, aspect = scalars_at(optics, _NUMBERS)
        # The offsets are from the middle of the image, and pixel centres are whole numbers.
        centre = (width - 1) / 2 + right, (height - 1) / 2 + down
        pose = from_xyzw(
            numbers_at(mounting, "quaternion", 4), numbers_at(mounting, "translation", 3)
        )
        matrix = make_intrinsics(focal, focal * aspect, *centre)
        return Camera(content["name"], int(width), int(height), matrix, pose, distortion)
