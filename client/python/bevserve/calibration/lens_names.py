"""Which lens model the keys of a calibration file name."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from bevserve.errors import InputError
from bevserve.rig import LENS_MODELS

# Every word and key below is as plain() leaves it.
_SPELLINGS = {
    "plumb_bob": "plumbbob radtan radialtangential brownconrady pinholeradtan",
    "rational_polynomial": "rationalpolynomial rational radtan8 pinholeradtan8 pinholefull "
    "fullopencv thinprism tilted",
    "equidistant": "equidistant equi fisheye kannala kannalabrandt kannalabrandt4 kannalabrandt8 "
    "kb4 pinholeequi opencvfisheye",
    "unified": "unified mei omni omnidir omnidirectional omniradtan ucm",
    "double_sphere": "doublesphere ds",
    "radial_polynomial": "radialpolynomial radialpoly",
    "ftheta": "ftheta",
}
_MODELS = {word: model for model, words in _SPELLINGS.items() for word in words.split()}
_UNSUPPORTED_SPELLINGS = {
    "the extended unified model": "eucm extendedunified",
    "the field-of-view model": "fov",
    "Scaramuzza's model": "scaramuzza ocam ocamcalib",
    "a fisheye model with thin-prism terms": "fisheye62 fisheye624 thinprismfisheye",
    "a panoramic projection": "cylindrical equirectangular",
}
_UNSUPPORTED = {w: what for what, words in _UNSUPPORTED_SPELLINGS.items() for w in words.split()}
# These leave the kind of distortion open.
_NEUTRAL = "", "none", "pinhole", "perspective"
# Such a key can only be a lens's name, so a word that is unknown there is refused.
_NAMES_A_LENS = re.compile(
    r"((dist|distortion|lens|projection)(model|type)|cameramodel|modeltype)$"
)
# Such a key may be something else, such as the camera's make.
_MAY_NAME_A_LENS = re.compile(r"(model|type|lens|projection|distortion)$")
_SWITCHES_TO_FISHEYE = re.compile(r"fisheye(model|lens|camera)?$")
_ON, _OFF = ("1", "true", "yes", "on"), ("0", "false", "no", "off")

RECALIBRATE = "calibrate with a model that it has, or send undistorted images with their own matrix"


def plain(word: object) -> str:
    """In lower case, with only its letters and digits."""
    return "".join(filter(str.isalnum, str(word).lower()))


def leaves(fields: Mapping[str, Any], above: str = "") -> Iterator[tuple[str, Any]]:
    """Each value, however deeply nested, by a path such as `lens.model`. A matrix is one value."""
    for key, value in fields.items():
        if isinstance(value, Mapping) and "data" not in value:
            yield from leaves(value, f"{above}{key}.")
        else:
            yield f"{above}{key}", value


def refuse_unsupported(key: str, name: object) -> None:
    if what := _UNSUPPORTED.get(plain(name)):
        raise InputError(f"its {key} is {name!r:.60}, {what}, which bevserve lacks; {RECALIBRATE}")


def model_spelt(key: str, name: object) -> str | None:
    """The model that `name`, the value of `key`, means. None if it leaves the distortion open."""
    refuse_unsupported(key, name)
    if plain(name) not in (*_MODELS, *_NEUTRAL):
        raise InputError(
            f"its {key} is {name!r:.60}, which is no lens that bevserve knows; if that means one "
            f"of {', '.join(LENS_MODELS)}, give it as --lens"
        )
    return _MODELS.get(plain(name))


def models_named(fields: Mapping[str, Any]) -> dict[str, str]:
    """By the key that names each."""
    named = {}
    for key, value in leaves(fields):
        kind, model = plain(key), None
        if _SWITCHES_TO_FISHEYE.search(kind):
            if plain(value) not in _OFF:
                model = "equidistant" if plain(value) in _ON else model_spelt(key, value)
        elif _NAMES_A_LENS.search(kind):
            model = model_spelt(key, value)
        elif _MAY_NAME_A_LENS.search(kind) and isinstance(value, str):
            refuse_unsupported(key, value)
            model = _MODELS.get(plain(value))
        if model:
            named[key] = model
    return named


def denies_fisheye(fields: Mapping[str, Any]) -> bool:
    """Whether a switch such as OpenCV's `fisheye_model` is there, and off."""
    return any(
        _SWITCHES_TO_FISHEYE.search(plain(key)) and plain(value) in _OFF
        for key, value in leaves(fields)
    )


def confirm(model: str, chosen: str | None) -> None:
    """For a format whose keys fit `model` alone. `chosen` is --lens."""
    if chosen not in (None, model):
        raise InputError(f"its keys are those of a {model} lens; leave out --lens {chosen}")
