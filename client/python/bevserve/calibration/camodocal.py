"""camodocal's camera files, which VINS and KITTI-360's fisheyes use too."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bevserve._arrays import Matrix
from bevserve.calibration._files import scalars_at
from bevserve.calibration.lens_names import confirm, plain, refuse_unsupported
from bevserve.calibration.lenses import make_intrinsics, read_lens
from bevserve.errors import InputError
from bevserve.rig import Distortion

_SECTIONS = "projection_parameters", "distortion_parameters", "mirror_parameters"
# For each model_type: its lens model, the keys of fx, fy, cx and cy, and those of its coefficients.
_TYPES = {
    "pinhole": ("plumb_bob", "fx fy cx cy", "k1 k2 p1 p2"),
    "pinholefull": ("rational_polynomial", "fx fy cx cy", "k1 k2 p1 p2 k3 k4 k5 k6"),
    "kannalabrandt": ("equidistant", "mu mv u0 v0", "k2 k3 k4 k5"),
    "mei": ("unified", "gamma1 gamma2 u0 v0", "xi k1 k2 p1 p2"),
}


def recognises(fields: Mapping[str, Any]) -> bool:
    return "projection_parameters" in fields or "poly_parameters" in fields


def read_optics(fields: Mapping[str, Any], chosen: str | None) -> tuple[Matrix, Distortion]:
    """The intrinsics and the lens. `chosen` is --lens."""
    kind = fields["model_type"]
    refuse_unsupported("model_type", kind)
    if plain(kind) not in _TYPES:
        raise InputError(
            f"its model_type is {kind!r:.60}; give PINHOLE, PINHOLE_FULL, KANNALA_BRANDT or MEI"
        )
    model, matrix_keys, lens_keys = _TYPES[plain(kind)]
    values = {key: value for name in _SECTIONS for key, value in fields.get(name, {}).items()}
    for key in values.keys() - {*matrix_keys.split(), *lens_keys.split()}:
        if scalars_at(values, key) != [0]:
            raise InputError(f"a {kind} lens has no {key}; correct model_type, or remove {key}")
    if model == "unified" or chosen == "unified":
        confirm(model, chosen)
    coefficients = np.array(scalars_at(values, lens_keys))
    intrinsics = make_intrinsics(*scalars_at(values, matrix_keys))
    return intrinsics, read_lens({}, coefficients, chosen or model)
