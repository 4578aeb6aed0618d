"""The lens that a calibration file describes. What bears on it is understood or refused."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from bevserve._arrays import Matrix
from bevserve.calibration._files import numbers_at
from bevserve.calibration.lens_names import (
    RECALIBRATE,
    denies_fisheye,
    leaves,
    models_named,
    plain,
)
from bevserve.errors import InputError
from bevserve.rig import LENS_COEFFICIENTS, Distortion

# Keys of a list of coefficients, as plain() leaves them.
_LIST_KEY = re.compile(r"(cam|camera)?(d|dist|distortion)(coef+(icient)?s?|param(eter)?s)?")
# Keys of one parameter of a lens.
_PARAMETER_KEY = re.compile(r"xi|alpha|beta|skew|alphac|k[1-6]|p[12]|s[1-4]|tau[xy]")
_POLYNOMIALS = "radial_polynomial", "ftheta"


def make_intrinsics(fx: float, fy: float, cx: float, cy: float) -> Matrix:
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], np.float64)


def split_polynomial(model: str, in_pixels: Matrix) -> tuple[float, Distortion]:
    """The focal length, and a lens whose first coefficient is 1.

    `in_pixels` starts at the linear term. For radial_polynomial it maps an angle to a distance in
    pixels, and for ftheta the reverse.
    """
    Distortion(model, in_pixels).validate()
    if model == "radial_polynomial":
        return in_pixels[0], Distortion(model, in_pixels / in_pixels[0])
    return 1 / in_pixels[0], Distortion(
        model, in_pixels / in_pixels[0] ** np.arange(1, len(in_pixels) + 1)
    )


def find_coefficients(fields: Mapping[str, Any]) -> Matrix | None:
    """The list of distortion coefficients, under any of its usual keys."""
    values = dict(leaves(fields))
    found = {
        key: numbers_at(values, key)
        for key, value in values.items()
        if _LIST_KEY.fullmatch(plain(key))
        and value is not None
        and not (isinstance(value, str) and value[:1].isalpha())  # `distortion: fisheye`
    }
    if len({tuple(np.trim_zeros(numbers, "b")) for numbers in found.values()}) > 1:
        raise InputError(f"its {' and '.join(found)} differ; keep only the right one")
    return next(iter(found.values()), None)


def _separate_parameters(fields: Mapping[str, Any]) -> dict[str, float]:
    """Those, such as xi, that have keys of their own."""
    parameters = {}
    for path, value in leaves(fields):
        key = plain(path.rpartition(".")[2])
        if _PARAMETER_KEY.fullmatch(key) and value is not None:
            numbers = numbers_at({path: value}, path)
            # A stereo file's K1 and P2 are matrices.
            if len(numbers) == 1 or (key == "xi" and numbers.any()):
                parameters[key] = float(numbers_at({path: value}, path, 1)[0])
    return parameters


def _infer_model(
    fields: Mapping[str, Any], coefficients: Matrix, parameters: Mapping[str, float]
) -> str:
    named = models_named(fields)
    if parameters.get("xi"):
        named["xi"] = "double_sphere" if "alpha" in parameters else "unified"
    if "unified" in named.values():  # its own distortion is radial-tangential
        named = {key: model for key, model in named.items() if model != "plumb_bob"}
    if len(set(named.values())) > 1:
        said = " and ".join(f"{key} says {model}" for key, model in named.items())
        raise InputError(f"its {said}; give the right one as --lens")
    if not named:
        if len(coefficients) == 4 and not denies_fisheye(fields):
            raise InputError(
                "four coefficients fit two lens models; give --lens equidistant if they are from "
                "cv::fisheye, or else --lens plumb_bob"
            )
        return "plumb_bob" if len(coefficients) < 8 else "rational_polynomial"
    key, model = named.popitem()
    # Tools differ on where xi goes in a list, and on the units of a polynomial.
    if (model == "unified" and "xi" not in parameters and len(coefficients) != 1) or (
        model in _POLYNOMIALS and coefficients[:1].tolist() != [1]
    ):
        raise InputError(
            f"its {key} says {model}, but not what each coefficient is; if they are "
            f"{LENS_COEFFICIENTS[model][1]}, for normalised points, give --lens {model}"
        )
    return model


def _without_padding(model: str, coefficients: Matrix, chosen: str | None) -> Matrix:
    counts, names = LENS_COEFFICIENTS[model]
    given, used = len(coefficients), len(np.trim_zeros(coefficients, "b"))
    if used == 0 and model in ("plumb_bob", "rational_polynomial", "equidistant"):
        given = given if given in counts else max(counts)
    elif given == 5 and model == "rational_polynomial":  # as OpenCV reads five
        given = 8
    fitting = [count for count in counts if used <= count <= given]
    if not fitting:
        blame = f"--lens {model}" if chosen else model
        raise InputError(
            f"its {len(coefficients)} coefficients do not fit {blame}, which takes {names}; give "
            "the right model as --lens"
        )
    # A zero k3 is part of the usual five.
    count = fitting[-1] if model == "plumb_bob" else fitting[0]
    return np.pad(coefficients, (0, count))[:count]


def read_lens(fields: Mapping[str, Any], coefficients: Matrix, chosen: str | None) -> Distortion:
    """`fields` are all that the file says of the camera. `chosen` is --lens, which prevails."""
    parameters = _separate_parameters(fields)
    if "alpha" in parameters and parameters.get("beta"):
        raise InputError(
            "its alpha and beta are the extended unified model's (eucm), which bevserve lacks; "
            + RECALIBRATE
        )
    model = chosen or _infer_model(fields, coefficients, parameters)
    if model == "unified" and "xi" in parameters:
        coefficients = np.r_[parameters.pop("xi"), coefficients]
    elif model == "double_sphere" and {"xi", "alpha"} <= parameters.keys():
        coefficients = np.r_[parameters.pop("xi"), parameters.pop("alpha"), coefficients]
    elif parameters.get("xi"):
        raise InputError(f"its xi makes it a unified (Mei, omnidir) lens; leave out --lens {model}")
    for key, value in parameters.items():
        if value and value not in coefficients:
            raise InputError(
                f"its {key} is {value}, which is not among its {model} lens's coefficients; move "
                "it into them or the camera matrix, or remove the key if it means something else"
            )
    lens = Distortion(model, _without_padding(model, coefficients, chosen))
    lens.validate()
    return lens


def unless_pinhole(lens: Distortion) -> Distortion | None:
    # Without coefficients an equidistant lens is still no pinhole.
    return lens if any(lens.coefficients) or lens.model == "equidistant" else None


def read_optional_lens(fields: Mapping[str, Any], chosen: str | None) -> Distortion | None:
    """For a format whose cameras are pinholes, unless a file adds keys that say otherwise."""
    coefficients = find_coefficients(fields)
    return unless_pinhole(
        read_lens(fields, np.zeros(0) if coefficients is None else coefficients, chosen)
    )
