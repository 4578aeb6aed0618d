"""Where a grid's cells are."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bevserve._arrays import ArrayLike, Matrix, to_numbers
from bevserve._wire import word_for


@dataclass(frozen=True)
class Axis:
    """Cell i covers [origin + i * cell_size, origin + (i + 1) * cell_size), in metres."""

    origin: float
    cell_size: float
    cells: int
    # "truncate" or "floor"; in a region the axes can differ. None means the grid's.
    rounding: str | None = field(default=None, compare=False)


@dataclass(frozen=True)
class TensorAxis:
    """What runs along one axis of a map. For x, y and z, the numbers are as in Axis."""

    name: str  # "x", "y", "z", "class" or "batch"
    origin: float
    cell_size: float


@dataclass(frozen=True)
class Grid:
    """Metres are in the grid's frame: the ego frame, unless the rig has `ego_to_grid`."""

    x: Axis
    y: Axis
    z: Axis
    axes: str  # "yx" or "xy": what runs along rows, and along columns
    rounding: str  # "truncate" or "floor"
    channels: int  # in each level; level z's channel c is z * channels + c
    channel_kind: str  # "features" or "colour"

    def _index(self, axis: Axis, metres: ArrayLike) -> NDArray[np.intp]:
        position = (to_numbers(metres) - axis.origin) / axis.cell_size
        floors = (axis.rounding or self.rounding) == "floor"
        cell = np.floor(position) if floors else np.trunc(position)
        return np.where((cell >= 0) & (cell < axis.cells), cell, -1).astype(np.intp)

    def contains(self, x: ArrayLike, y: ArrayLike) -> NDArray[np.bool_]:
        return np.asarray((self._index(self.x, x) >= 0) & (self._index(self.y, y) >= 0))

    def to_cell(self, x: ArrayLike, y: ArrayLike) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The (row, column) that the server puts each point in. One outside is an IndexError."""
        if not self.contains(x, y).all():
            raise IndexError("a point is outside the grid; contains() says which")
        cells = self._index(self.x, x)[()], self._index(self.y, y)[()]
        return cells if self.axes == "xy" else (cells[1], cells[0])

    def to_metres(self, row: ArrayLike, column: ArrayLike) -> tuple[Matrix, Matrix]:
        """The (x, y) of each cell's centre."""
        x, y = (row, column) if self.axes == "xy" else (column, row)
        return (
            self.x.origin + (to_numbers(x) + 0.5) * self.x.cell_size,
            self.y.origin + (to_numbers(y) + 0.5) * self.y.cell_size,
        )


def _read_axis(message: Any) -> Axis:
    return Axis(message.origin, message.cell_size, message.cells, word_for(message, "rounding"))


def read_grid(message: Any) -> Grid:
    x, y, z = map(_read_axis, (message.x, message.y, message.z))
    axes, rounding, kind = (word_for(message, key) for key in ("axes", "rounding", "channel_kind"))
    return Grid(x, y, z, axes, rounding, message.channels, kind)


def read_tensor_axes(tensor: Any) -> tuple[TensorAxis, ...]:
    return tuple(TensorAxis(axis.name, axis.origin, axis.cell_size) for axis in tensor.axes)
