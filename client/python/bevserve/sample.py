"""A sample: a folder with rig.json, and either images or tensors."""

import os
from collections.abc import Callable
from pathlib import Path

from bevserve._arrays import Array, load_npy, without_batch
from bevserve.errors import InputError, printable, within
from bevserve.frame import Frame, find_layout
from bevserve.model import Model
from bevserve.rig import Rig

_TENSORS = ("depth", "depth_logits", "features")


def find_images(folder: Path, rig: Rig) -> dict[str, Path]:
    """By camera. Names are compared with the folder's listing, and never made into paths."""
    images: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        if path.suffix.lower() in (".jpg", ".jpeg", ".png") and path.stem in rig.names:
            if other := images.get(path.stem):
                raise InputError(f"it has both {other.name!r} and {path.name!r}; remove one")
            images[path.stem] = path
    return images


def load_sample(
    folder: str | os.PathLike[str], model: Model | None = None, rig: Rig | None = None
) -> Frame:
    """Reads a folder as `bevctl infer` does. The frame's id is the folder's name.

    With `model`, images are preferred if it has an encoder, and its networks' other inputs are
    read, as is points.npy if it takes points. `rig` stands in for a rig.json that the folder lacks.
    """
    return read_sample(Path(folder), model, rig, load_npy)


def as_input(array: Array, shape: tuple[int, ...]) -> Array:
    """For one of a model's `extra_inputs`, whose file may have a batch axis or lack it."""
    array = without_batch(array, len(shape))
    return array[None] if shape[0] != -1 and array.shape == shape[1:] else array


def _read_inputs(
    folder: Path, model: Model | None, load_array: Callable[[Path], Array], for_encoder: bool
) -> dict[str, Array]:
    """A head's are optional, since only a call that asks for its outputs needs them."""
    inputs = {}
    for name, shape in (model.extra_inputs if model else {}).items():
        path, of_encoder = folder / Path(f"{name}.npy").name, shape[0] == -1
        if for_encoder if of_encoder else path.exists():
            inputs[name] = as_input(load_array(path), shape)
    return inputs


def rig_of(folder: Path, shared: Rig | None) -> Rig:
    """A sample's own rig.json prevails over the one that it shares with others."""
    own = folder / "rig.json"
    return Rig.load(own) if shared is None or own.exists() else shared


def read_sample(
    folder: Path, model: Model | None, rig: Rig | None, load_array: Callable[[Path], Array]
) -> Frame:
    """As load_sample(), with `load_array` to read each .npy file."""
    rig = rig_of(folder, rig)
    frame = Frame(rig, id=printable(folder.absolute().name))
    with within(folder):
        images = find_images(folder, rig)
    tensors = {name: path for name in _TENSORS if (path := folder / f"{name}.npy").exists()}
    if tensors and not (images and model and model.encoder):
        arrays = {name: load_array(path) for name, path in tensors.items()}
        if len(arrays) != 2 or "features" not in arrays:
            wanted = "features.npy, and one of depth.npy and depth_logits.npy"
            raise InputError(f"{printable(folder)}: a sample of tensors has {wanted}")
        frame.depth, frame.depth_logits, frame.features = map(arrays.get, _TENSORS)
        depth, features = arrays.values()
        frame.features_layout = find_layout(features, depth, if_both_fit="nhwc")
        frame.inputs = _read_inputs(folder, model, load_array, for_encoder=False)
        return frame
    missing = [name for name in rig.names if name not in images]
    if missing and not (images and model and model.cameras):
        raise InputError(f"{printable(folder)}: no .jpg, .jpeg or .png is named {missing[0]!r}")
    frame.images = images
    frame.inputs = _read_inputs(folder, model, load_array, for_encoder=True)
    if model.takes_points if model else (folder / "points.npy").exists():
        frame.points = load_array(folder / "points.npy")
    return frame
