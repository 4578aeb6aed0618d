"""From a camera's image to the encoder's input, and from a feature pixel to points in space."""

from typing import NamedTuple

import numpy as np

from tests.reference.lenses import rays_at


class Crop(NamedTuple):
    """An image is scaled to `resized`, a width and a height. The input starts at (left, top)."""

    scale: float
    resized: tuple[int, int]
    left: int
    top: int


def crop_for(model, camera):
    rows, columns = model["input_size"]
    scale = columns / camera["width"]
    if model.get("fit", "cover") == "cover":
        scale = max(scale, rows / camera["height"])
    scale = model.get("resize_scale", scale)
    width, height = (int(scale * camera[side]) for side in ("width", "height"))
    bottom = int(height * (1 - model.get("bottom_margin", 0)))
    return Crop(scale, (width, height), left=max((width - columns) // 2, 0), top=bottom - rows)


def depths(model):
    nearest, beyond, _ = model["depth"]
    linear = np.arange(*model["depth"], dtype=float)
    if model.get("depth_spacing", "linear") == "linear":
        return linear
    return nearest * ((beyond - 1) / nearest) ** np.linspace(0, 1, linear.size)


def frustum_shape(model):
    """[D,H,W]"""
    return depths(model).size, *(side // model["stride"] for side in model["input_size"])


def _moved(matrix, points):
    """Applies an affine map, with or without its last row, to points [...,n]."""
    matrix, n = np.asarray(matrix, float), points.shape[-1]
    return points @ matrix[:n, :n].T + matrix[:n, n]


def _moved_back(matrix, pixels):
    return _moved(np.linalg.inv([*matrix[:2], (0, 0, 1)]), pixels)


def _image_pixels(model, camera):
    """Each feature pixel's (u, v) in the camera's own image, as [H,W,2]."""
    counts = np.array(frustum_shape(model)[1:])
    spacing = (np.array(model["input_size"]) - 1) / (counts - 1)
    in_input = (np.moveaxis(np.indices(counts), 0, -1) * spacing)[..., ::-1]
    if "image_to_input" in camera:
        return _moved_back(camera["image_to_input"], in_input)
    crop = crop_for(model, camera)
    return (in_input + np.array([crop.left, crop.top])) / crop.scale


def frustum_in_grid(model, rig, camera):
    """A camera's points in the grid's frame, as [D,H,W,3]. Those of a pixel with no ray are NaN."""
    normalised = _moved_back(camera["intrinsics"], _image_pixels(model, camera))
    rays = rays_at(normalised @ [1, 1j], camera.get("distortion"))
    at_one_metre = np.dstack([rays.real, rays.imag, np.ones(rays.shape)])
    in_camera = np.multiply.outer(depths(model), at_one_metre)
    in_ego = _moved(camera["camera_to_ego"], in_camera)
    return _moved(rig["ego_to_grid"], in_ego) if "ego_to_grid" in rig else in_ego
