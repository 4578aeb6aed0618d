"""OpenCV's FileStorage, as YAML, XML or JSON. Any extrinsics in it are a board's, and go unused."""

import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from bevserve._arrays import Matrix, to_numbers
from bevserve._text import parse_json, read_text
from bevserve.calibration._files import Size, need_size, parse_yaml, reading
from bevserve.errors import InputError
from bevserve.rig import Camera, Distortion

# FileStorage has no schema. These are the usual names, in lower case and without underscores.
_MATRIX = ("cameramatrix", "k", "mtx", "intrinsics", "intrinsicmatrix")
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
        # Neither its directive nor a colon without a space is YAML.
        content = parse_yaml(re.sub(r"(?m)^(\s*\w+:)(?=\S)", r"\1 ", re.sub(r"%YAML.*", "", text)))
    return {k: v.get("data") if isinstance(v, dict) else v for k, v in content.items()}


def _lens(coefficients: Matrix, model: str | None) -> Distortion:
    if model is None and len(coefficients) == 4:
        raise InputError(
            "four coefficients fit two lens models; give --lens equidistant if they are from "
            "cv::fisheye, or else --lens plumb_bob"
        )
    if coefficients[8:].any():
        raise InputError("its lens has thin-prism or tilt terms; send undistorted images instead")
    model = model or ("plumb_bob" if len(coefficients) == 5 else "rational_polynomial")
    count = {"equidistant": 4, "plumb_bob": 5}.get(model, 8)
    if len(coefficients) < min(count, 4 if count == 5 else 8) or coefficients[count:].any():
        raise InputError(f"its {len(coefficients)} coefficients do not fit --lens {model}")
    return Distortion(model, coefficients[:count])


def read(
    name: str, path: Path, pose: Matrix, lens: str | None = None, size: Size | None = None
) -> Camera:
    with reading(path, "an OpenCV FileStorage file"):
        content = {k.lower().replace("_", ""): v for k, v in _parse(read_text(path)).items()}

        def find(*keys: str) -> Matrix | None:
            return next((to_numbers(content[key]).ravel() for key in keys if key in content), None)

        matrix, coefficients = find(*_MATRIX), find(*_COEFFICIENTS)
        if matrix is None or coefficients is None:
            raise KeyError("camera_matrix" if matrix is None else "distortion_coefficients")
        if (
            lens is None
            and (fisheye := find("fisheyemodel")) is not None
            and len(coefficients) == 4
        ):
            lens = "equidistant" if fisheye.any() else "plumb_bob"
        width, height = find("imagewidth"), find("imageheight")
        if (both := find("resolution", "imagesize")) is not None:
            size = both[0], both[1]
        elif width is not None and height is not None:
            size = width[0], height[0]
        return Camera(name, *need_size(size), matrix, pose, _lens(coefficients, lens))
