"""Which lens a calibration file describes. What bears on that is understood or refused."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bevserve._arrays import Matrix, to_numbers
from bevserve.errors import InputError
from bevserve.rig import LENS_MODELS, Distortion

# Every word below is as plain() leaves it.
_SPELLINGS = {
    "plumb_bob": ("plumbbob", "radtan", "radialtangential", "brownconrady"),
    "rational_polynomial": ("rationalpolynomial", "rational", "radtan8"),
    "equidistant": ("equidistant", "equi", "fisheye", "kannalabrandt", "kannalabrandt4", "kb4"),
}
_MODELS = {word: model for model, words in _SPELLINGS.items() for word in words}
# These leave the kind of distortion open.
_NEUTRAL = "", "none", "pinhole", "perspective"
_KEYS_OF_NAMES = "distortionmodel", "distmodel", "cameramodel", "lensmodel", "modeltype"
# The fewest and the most coefficients of each model.
_COUNTS = {"plumb_bob": (4, 5), "rational_polynomial": (8, 8), "equidistant": (4, 4)}
_UNDISTORT = "send undistorted images, with their own calibration"


def plain(word: str) -> str:
    return "".join(filter(str.isalnum, word.lower()))


def _models_named(fields: Mapping[str, Any]) -> dict[str, str]:
    """By the key that names each."""
    named = {}
    for key, value in fields.items():
        kind = plain(key)
        if kind not in (*_KEYS_OF_NAMES, "model", "fisheyemodel"):
            continue
        word = plain(str(value))
        if kind == "fisheyemodel":
            if word in ("1", "true"):
                named[key] = "equidistant"
        elif word in _MODELS:
            named[key] = _MODELS[word]
        elif kind != "model" and word not in _NEUTRAL:  # a bare `model` is often the camera's make
            raise InputError(
                f"its {key} is {str(value)!r:.60}, which is no lens that bevserve knows; if that "
                f"means one of {', '.join(LENS_MODELS)}, give it as --lens"
            )
    return named


def _model_of(fields: Mapping[str, Any], count: int) -> str:
    named = _models_named(fields)
    if len(set(named.values())) > 1:
        said = " and ".join(f"{key} says {model}" for key, model in named.items())
        raise InputError(f"its {said}; give the right one as --lens")
    if named:
        return named.popitem()[1]
    if count == 4 and "fisheyemodel" not in map(plain, fields):
        raise InputError(
            "four coefficients fit two lens models; give --lens equidistant if they are from "
            "cv::fisheye, or else --lens plumb_bob"
        )
    return "plumb_bob" if count < 8 else "rational_polynomial"


def read_lens(fields: Mapping[str, Any], coefficients: Matrix, chosen: str | None) -> Distortion:
    """`fields` are all that the file says of the camera. `chosen` is --lens, which prevails."""
    if any(plain(key) == "xi" and to_numbers(value).any() for key, value in fields.items()):
        raise InputError(f"its xi makes it a unified (Mei, omnidir) lens; {_UNDISTORT}")
    model = chosen or _model_of(fields, len(coefficients))
    if coefficients[8:].any():
        raise InputError(f"its lens has thin-prism or tilt terms; {_UNDISTORT}")
    fewest, most = _COUNTS[model]
    if len(coefficients) < fewest and not coefficients.any():
        coefficients = np.zeros(most)
    if len(coefficients) < fewest or coefficients[most:].any():
        blame = f"--lens {model}" if chosen else f"{model}; give the right model as --lens"
        raise InputError(f"its {len(coefficients)} coefficients do not fit {blame}")
    return Distortion(model, coefficients[:most])
