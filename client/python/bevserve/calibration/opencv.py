"""OpenCV's FileStorage, as YAML, XML or JSON. Any extrinsics in it are a board's, and go unused."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from bevserve._arrays import Matrix
from bevserve._text import parse_json, read_text
from bevserve.calibration import camodocal
from bevserve.calibration._files import (
    Size,
    need_size,
    numbers_at,
    parse_xml,
    parse_yaml,
    reading,
)
from bevserve.calibration.lens_names import plain
from bevserve.calibration.lenses import find_coefficients, read_lens
from bevserve.errors import InputError, unknown
from bevserve.rig import Camera, Distortion

# FileStorage has no schema. These are the usual names, as plain() leaves them, with those of the
# data sets DAIR-V2X, TUMTraf and ZOD.
_MATRIX = (
    "cameramatrix",
    "cameramat",
    "k",
    "camk",
    "mtx",
    "intrinsics",
    "intrinsicmatrix",
    "intrinsiccameramatrix",
)
_SIZE = "resolution", "imagesize", "cameraresolution", "imagedimensions"


def _from_xml(node: ElementTree.Element) -> Any:
    if len(node) == 0:
        return (node.text or "").strip().strip('"')
    if all(child.tag == "_" for child in node):
        return [_from_xml(child) for child in node]
    return {child.tag: _from_xml(child) for child in node}


def _parse(text: str) -> Any:
    if text.lstrip().startswith("<"):
        return _from_xml(parse_xml(text))
    return parse_json(text) if text.lstrip().startswith(("{", "//", "/*")) else parse_yaml(text)


def _find(fields: Mapping[str, Any], names: tuple[str, ...], *counts: int) -> Matrix | None:
    keys = (key for name in names for key in fields if plain(key) == name)
    return next((numbers_at(fields, key, *counts) for key in keys), None)


def _has_matrix(fields: object) -> bool:
    return isinstance(fields, Mapping) and any(plain(key) in _MATRIX for key in fields)


def _fields_of(name: str, content: Mapping[str, Any]) -> Mapping[str, Any]:
    """A file may have each camera under a key of its own, as ZOD's has."""
    cameras = {key.lower(): value for key, value in content.items() if _has_matrix(value)}
    if _has_matrix(content) or camodocal.recognises(content) or not cameras:
        return content
    key = name.lower() if len(cameras) > 1 else next(iter(cameras))
    if key not in cameras:
        raise unknown("camera", name, cameras)
    # Keys beside it, such as the images' size, serve all its cameras.
    shared = {key: value for key, value in content.items() if not _has_matrix(value)}
    return {**shared, **cameras[key]}


def _read_optics(fields: Mapping[str, Any], lens: str | None) -> tuple[Matrix, Distortion]:
    if camodocal.recognises(fields):
        return camodocal.read_optics(fields, lens)
    matrix, coefficients = _find(fields, _MATRIX, 9, 6, 12), find_coefficients(fields)
    if matrix is None or coefficients is None:
        raise KeyError("camera_matrix" if matrix is None else "distortion_coefficients")
    if len(matrix) == 12:
        matrix = matrix.reshape(3, 4)
        if matrix[:, 3].any():
            raise InputError(
                "its camera matrix is 3x4, and the last column holds an offset; give the 3x3 "
                "matrix, and put the offset in --pose"
            )
        matrix = matrix[:, :3]
    return matrix, read_lens(fields, coefficients, lens)


def read(
    name: str, path: Path, pose: Matrix, lens: str | None = None, size: Size | None = None
) -> Camera:
    with reading(path, "an OpenCV FileStorage file"):
        fields = _fields_of(name, _parse(read_text(path)))
        matrix, distortion = _read_optics(fields, lens)
        width, height = (_find(fields, (f"image{side}", side), 1) for side in ("width", "height"))
        if (both := _find(fields, _SIZE, 2)) is not None:
            size = both[0], both[1]
        elif width is not None and height is not None:
            size = width[0], height[0]
        return Camera(name, *need_size(size), matrix, pose, distortion)
