"""How a file asks for its picture to be turned or mirrored before it is shown."""

from typing import NamedTuple

import numpy as np
from av import VideoFrame

from bevserve._arrays import Array
from bevserve.errors import InputError


class Orientation(NamedTuple):
    """The steps, in order."""

    swaps_axes: bool = False
    row_step: int = 1  # -1 reverses them
    column_step: int = 1

    def apply(self, pixels: Array) -> Array:
        turned = pixels.swapaxes(0, 1) if self.swaps_axes else pixels
        return turned[:: self.row_step, :: self.column_step]

    def size_of(self, size: tuple[int, int]) -> tuple[int, int]:
        return (size[1], size[0]) if self.swaps_axes else size


UPRIGHT = Orientation()


def of_video(frame: VideoFrame) -> Orientation:
    """From its display matrix, which moves the pixel (x, y) to (ax + cy, bx + dy)."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return UPRIGHT
    a, b, _, c, d, *_ = np.sign(np.frombuffer(matrix, np.int32)).tolist()
    if a and d and not (b or c):
        return Orientation(False, d, a)
    if b and c and not (a or d):
        return Orientation(True, b, c)
    raise InputError(
        f"its display matrix turns it by {frame.rotation} degrees, which is no quarter turn; give "
        "--exif-orientation ignore, with the calibration of the pictures as they are stored"
    )
