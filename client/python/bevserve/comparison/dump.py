"""A user's tensors, brought to the server's shapes."""

import pickle
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

from bevserve._arrays import Matrix, load_npy, to_array, to_numbers
from bevserve.errors import InputError, unknown, within
from bevserve.model import Model

STAGES = ("input", "depth", "features", "grid")


def _read(path: Path) -> Any:
    if path.is_dir():
        return {file.stem: load_npy(file) for file in path.glob("*.npy")}
    try:
        if path.suffix.lower() == ".npz":
            with np.load(path, allow_pickle=False) as archive:
                return dict(archive)
        import torch

        return torch.load(path, map_location="cpu", weights_only=True)
    except ImportError:
        raise InputError("reading it needs PyTorch; or save with numpy.savez") from None
    except (
        ValueError,
        RuntimeError,
        EOFError,
        KeyError,
        TypeError,
        pickle.UnpicklingError,
        zipfile.BadZipFile,
    ):
        raise InputError("it is not plain tensors from torch.save or numpy.savez") from None


def load(path: Path, model: Model) -> dict[str, Matrix]:
    """By stage, in order, and then the head's outputs. Logits become depths."""
    with within(path):
        content, dump = _read(path), {}
        if not isinstance(content, Mapping) or not content:
            raise InputError(f"give a dict with any of {', '.join(STAGES)}")
        known = list(dict.fromkeys([*STAGES, "depth_logits", *model.outputs]))
        for name, value in content.items():
            if name not in known:
                raise unknown("tensor", str(name), known)
            with within(name):
                array = to_array(value)
                array = to_numbers(array.astype(np.uint8) if array.dtype == bool else array)
                if not np.isfinite(array).all():
                    raise InputError("it holds NaN or infinity")
            dump[name] = array
        if (logits := dump.pop("depth_logits", None)) is not None and logits.ndim >= 3:
            dump.setdefault("depth", softmax(logits, -3))
        return {name: dump[name] for name in known if name in dump}


def like(served: Matrix, theirs: Matrix) -> Matrix:
    """`theirs` with the server's batch axis, if any, and its channels where the server has them."""
    while theirs.ndim > served.ndim and len(theirs) == 1:
        theirs = theirs[0]
    while theirs.ndim < served.ndim and len(served) == 1 and theirs.size == served.size:
        theirs = theirs[None]
    if theirs.ndim == served.ndim + 1 == 4 and theirs.size == served.size:  # [C,Z,rows,columns]
        theirs = theirs.swapaxes(0, 1).reshape(-1, *theirs.shape[2:])
    if theirs.ndim < 3:
        return theirs
    forms = theirs, np.moveaxis(theirs, -3, -1), np.moveaxis(theirs, -1, -3)
    return next((form for form in forms if form.shape == served.shape), theirs)


def frames_in(served: Matrix, theirs: Matrix) -> int:
    """How many frames `theirs` holds, along an axis of their own or together with the cameras."""
    if theirs.size <= served.size or theirs.size % served.size:
        return 1
    frames = theirs.size // served.size
    # A grid has no camera axis, so more of its first axis is more channels.
    merged = served.ndim != 3 and len(theirs) == frames * len(served)
    if not (merged or (theirs.ndim > served.ndim and len(theirs) == frames)):
        return 1
    return frames if like(served, theirs[: len(theirs) // frames]).shape == served.shape else 1
