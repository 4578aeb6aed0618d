"""Why the same depths and features give another grid. Grids here are [Z*C,rows,columns]."""

from collections.abc import Callable, Iterator

import numpy as np
import scipy  # which loads scipy.signal only when it is used

from bevserve._arrays import Matrix
from bevserve.comparison.measures import relative_error
from bevserve.grid import Axis, Grid

# Float32 geometry puts a few points on the other side of a cell's border.
_BORDER_SHARE, _BORDER_ERROR = 0.005, 0.015
# Grids this near are the same picture, give or take a row of cells at the edge.
_ALIKE = 0.3


def agrees(served: Matrix, theirs: Matrix, tolerance: float) -> bool:
    error = relative_error(served, theirs)
    if error <= tolerance or error > tolerance + _BORDER_ERROR:
        return error <= tolerance
    lengths = np.linalg.norm(theirs, axis=0)
    occupied = lengths[lengths > 0]
    wrong = np.linalg.norm(served - theirs, axis=0) > tolerance * (lengths + np.median(occupied))
    return bool(wrong.sum() <= _BORDER_SHARE * len(occupied))


def _rearrangements(served: Matrix, grid: Grid) -> Iterator[tuple[Matrix, str]]:
    yield served.swapaxes(1, 2), f"in models.yaml, set axes: {grid.axes[::-1]}"
    by_channel = served.reshape(grid.z.cells, grid.channels, *served.shape[1:]).swapaxes(0, 1)
    yield (
        by_channel.reshape(served.shape),
        "you fold height into channels as c*Z + z, and the server as z*C + c",
    )
    frame = "give the rig an ego_to_grid: BEVFusion's grid is in the lidar's frame"
    for turned in (served, served.swapaxes(1, 2)):
        for axes in ((1,), (2,), (1, 2)):
            yield np.flip(turned, axes), f"your grid is turned or mirrored; {frame}"


def _shift(served: Matrix, theirs: Matrix, grid: Grid, within: float) -> str | None:
    ours, yours = (np.sqrt(np.linalg.norm(values, axis=0)) for values in (served, theirs))
    scores = scipy.signal.correlate(ours - ours.mean(), yours - yours.mean())
    shift = np.array(np.unravel_index(scores.argmax(), scores.shape)) - np.array(ours.shape) + 1
    # The first row and column are left out, since rounding may double them.
    mine, own = (
        tuple(
            slice(max(s, 0) + 1, n + min(s, 0))
            for s, n in zip(sign * shift, ours.shape, strict=True)
        )
        for sign in (1, -1)
    )
    if (
        not shift.any()
        or relative_error(served[:, mine[0], mine[1]], theirs[:, own[0], own[1]]) > within
    ):
        return None
    ranges = []
    for name, cells in zip(grid.axes, shift, strict=True):
        axis: Axis = getattr(grid, name)
        low = axis.origin + cells * axis.cell_size
        if cells:
            high = low + axis.cells * axis.cell_size
            ranges.append(
                f"{name}_range: [{round(low, 6):g}, {round(high, 6):g}, {axis.cell_size:g}]"
            )
    return f"in models.yaml, under grid, set {', '.join(ranges)}"


def _other_rounding(grid: Grid, pool_with: Callable[[Matrix], Matrix], served: Matrix) -> Matrix:
    """The grid under the other rounding, which changes only the first cell of each axis.

    That of a single level is had by stretching z, so that the level takes just what it would.
    """
    if grid.z.cells > 1:
        return served
    stretch, gain = np.eye(4), 2 if grid.rounding == "truncate" else 0.5
    stretch[2, 2:] = gain, (1 - gain) * (grid.z.origin + grid.z.cell_size)
    return pool_with(stretch)


def explain(
    served: Matrix,
    theirs: Matrix,
    grid: Grid,
    tolerance: float,
    pool_with: Callable[[Matrix], Matrix],
    find_ego_frame: Callable[[], str | None],
) -> str:
    """`pool_with` asks the server again, with this map applied after the rig's ego_to_grid.

    `find_ego_frame` gives the advice if other poses explain it. It makes many calls, so it is last.
    """
    if served.shape == theirs.shape:
        inner = (
            slice(grid.channels if grid.z.cells > 1 else 0, None),
            slice(1, None),
            slice(1, None),
        )
        if agrees(_other_rounding(grid, pool_with, served)[inner], theirs[inner], tolerance):
            other = "floor" if grid.rounding == "truncate" else "truncate"
            return f"in models.yaml, set rounding: {other}"
    error, advice = min(
        (relative_error(g, theirs), text) for g, text in _rearrangements(served, grid)
    )
    if error < min(_ALIKE, relative_error(served, theirs) / 2):
        return advice
    if served.shape != theirs.shape:
        return (
            f"the server has {list(served.shape)} and you {list(theirs.shape)}; check x_range, "
            "y_range and z_range, and that yours is from before any downsampling"
        )
    # Other ranges shift a grid exactly; the vehicle's motion can come near a whole cell by chance.
    return (
        _shift(served, theirs, grid, tolerance + _BORDER_ERROR)
        or find_ego_frame()
        or _shift(served, theirs, grid, _ALIKE)
        or (
            "the points fall in other cells: check that the rig has this frame's ego motion and "
            "ego_to_grid (BEVFusion's grid is in the lidar's frame); then depth, depth_spacing "
            "and z_range"
        )
    )
