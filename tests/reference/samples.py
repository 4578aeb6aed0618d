"""The grid of a sample's folder: of its tensors, or of its images under the colour encoder."""

import json

import numpy as np
from PIL import Image

from tests.reference.frustum import crop_for, frustum_shape
from tests.reference.grids import pool


def _colour_features(model, camera, folder):
    """[H,W,4]: the mean red, green and blue that each feature pixel covers, in 0..1, and a 1."""
    crop, stride = crop_for(model, camera), model["stride"]
    (path,) = (path for path in folder.iterdir() if path.stem == camera["name"])
    canvas = Image.new("RGB", model["input_size"][::-1])  # black where the image does not reach
    with Image.open(path) as image:
        resized = image.convert("RGB").resize(crop.resized, Image.Resampling.BICUBIC)
    canvas.paste(resized, (-crop.left, -crop.top))
    pixels = np.asarray(canvas.convert("RGBA")) / 255  # the opaque alpha gives the 1
    offsets = np.ndindex(stride, stride)
    return np.mean([pixels[row::stride, column::stride] for row, column in offsets], 0)


def grid_of_sample(model, folder):
    rig = json.loads((folder / "rig.json").read_text())
    if model.get("encoder") == "colour":
        features = np.stack([_colour_features(model, camera, folder) for camera in rig["cameras"]])
        depth = np.ones((len(features), *frustum_shape(model)), np.float32)
    else:
        depth, features = (np.load(folder / f"{name}.npy") for name in ("depth", "features"))
    return pool(model, rig, depth, features)
