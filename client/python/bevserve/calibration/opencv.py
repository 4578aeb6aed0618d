"""OpenCV's FileStorage, as YAML, XML or JSON. Any extrinsics in it are a board's, and go unused."""

import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from bevserve._arrays import Matrix, to_numbers
from bevserve._text import parse_json, read_text
from bevserve.calibration._files import Size, need_size, parse_yaml, reading
from bevserve.calibration.lenses import read_lens
from bevserve.errors import InputError
from bevserve.rig import Camera

# FileStorage has no schema. These are the usual names, in lower case and without underscores.
_MATRIX = ("cameramatrix", "cameramat", "k", "mtx", "intrinsics", "intrinsicmatrix")
_COEFFICIENTS = ("distortioncoefficients", "distcoeffs", "distcoeff", "distortion", "dist", "d")


def _parse(text: str) -> dict[str, Any]:
    if text.lstrip().startswith("<"):
        try:
            root = ElementTree.fromstring(text)
        except ElementTree.ParseError as error:
            raise InputError(f"it is not valid XML: {error}") from None
        return {node.tag: (node.findtext("data") or node.text or "").split() for node in root}
    if text.lstrip().startswith("{"):
        content = parse_json(text)
    else:
        # A colon without a space is not YAML.
        content = parse_yaml(re.sub(r"(?m)^(\s*\w+:)(?=\S)", r"\1 ", text))
    return {k: v.get("data") if isinstance(v, dict) else v for k, v in content.items()}


def read(
    name: str, path: Path, pose: Matrix, lens: str | None = None, size: Size | None = None
) -> Camera:
    with reading(path, "an OpenCV FileStorage file"):
        fields = _parse(read_text(path))
        content = {k.lower().replace("_", ""): v for k, v in fields.items()}

        def find(*keys: str) -> Matrix | None:
            return next((to_numbers(content[key]).ravel() for key in keys if key in content), None)

        matrix, coefficients = find(*_MATRIX), find(*_COEFFICIENTS)
        if matrix is None or coefficients is None:
            raise KeyError("camera_matrix" if matrix is None else "distortion_coefficients")
        distortion = read_lens(fields, coefficients, lens)
        width, height = find("imagewidth"), find("imageheight")
        if (both := find("resolution", "imagesize")) is not None:
            size = both[0], both[1]
        elif width is not None and height is not None:
            size = width[0], height[0]
        return Camera(name, *need_size(size), matrix, pose, distortion)
