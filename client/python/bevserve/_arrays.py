"""Arrays from NumPy, PyTorch and .npy files."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bevserve.errors import InputError, within

Array = NDArray[Any]
Matrix = NDArray[np.float64]
ArrayLike = Any  # an array, nested lists, or a PyTorch tensor on any device


def to_array(value: ArrayLike) -> Array:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = (value.float() if str(value.dtype) == "torch.bfloat16" else value).numpy()
    try:
        return np.asarray(value)
    except ValueError:
        raise InputError("its rows differ in length") from None


def to_numbers(value: ArrayLike) -> Matrix:
    array = to_array(value)
    try:
        numbers = array.astype(np.float64)
    except (TypeError, ValueError, OverflowError):
        numbers = None
    if numbers is None or array.dtype.kind in "bcO":
        raise InputError(f"got {value!r:.60}; give numbers")
    return numbers


def to_matrix(value: ArrayLike, side: int) -> Matrix:
    """A square matrix from a nested or flat one, with or without its constant last row."""
    numbers = to_numbers(value)
    if numbers.size not in (side * side, side * (side - 1)) or (
        numbers.ndim > 1 and numbers.shape[-1] != side
    ):
        raise InputError(
            f"got shape {list(numbers.shape)}; give a {side}x{side} or {side - 1}x{side} matrix"
        )
    matrix = np.eye(side)
    matrix.flat[: numbers.size] = numbers.ravel()
    return matrix


def invert(pose: ArrayLike) -> Matrix:
    try:
        return np.asarray(np.linalg.inv(to_matrix(pose, 4)), np.float64)
    except np.linalg.LinAlgError:
        raise InputError("a transform is singular; was it left unfilled?") from None


def pose_of_grid(ego_to_world: Matrix, ego_to_grid: Matrix | None) -> Matrix:
    return ego_to_world if ego_to_grid is None else ego_to_world @ invert(ego_to_grid)


def without_batch(array: Array, axes: int) -> Array:
    """Drops a leading batch axis of one."""
    return array[0] if array.ndim == axes + 1 and len(array) == 1 else array


def load_npy(path: Path, most_bytes: float = math.inf) -> Array:
    with within(path), path.open("rb") as file:
        if (size := path.stat().st_size) > most_bytes:
            raise InputError(f"it has {size} bytes, which is too many to send")
        if file.read(2) == b"PK":
            raise InputError("it is a zip archive, as from numpy.savez; use numpy.save")
        file.seek(0)
        try:
            return np.lib.format.read_array(file, allow_pickle=False)
        except OSError:
            raise
        except Exception as error:  # a damaged header also gives TokenError, MemoryError and others
            raise InputError(f"it is not a whole .npy file of numbers: {error}") from None


def bytes_of(array: Array) -> memoryview:
    """Borrowed, if the array is contiguous."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
