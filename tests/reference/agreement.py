"""When a served grid counts as the expected one."""

import numpy as np

# A point on the border between two cells may go to either, if its geometry was ever in float32.
# These are the share of the occupied cells, and the relative L2 error, that such points may cost.
STRAY_CELLS, STRAY_ERROR = 0.005, 0.015
FEWEST_CELLS = 100  # so that two grids cannot agree by being all but empty


def assert_agrees(grid, expected, tolerance=1e-4):
    """Both are [channels,rows,columns]. `tolerance` is relative to the norm of each cell."""
    assert grid.shape == expected.shape, f"its shape is {grid.shape}, not {expected.shape}"
    assert np.isfinite(grid).all(), "it holds NaN or infinity"
    sizes, errors = (np.sqrt(np.square(v, dtype=float).sum(0)) for v in (expected, grid - expected))
    occupied = sizes[sizes > 0]
    assert occupied.size > FEWEST_CELLS, f"only {occupied.size} cells are expected to be occupied"
    # A cell whose terms nearly cancel has the rounding error of a larger one.
    strays = (errors > tolerance * (sizes + np.median(occupied) / 100)).sum()
    assert strays <= STRAY_CELLS * occupied.size, f"{strays} cells of {occupied.size} are wrong"
    overall = np.linalg.norm(errors) / np.linalg.norm(sizes)
    assert overall <= tolerance + STRAY_ERROR, f"its relative error is {overall:.2g}"
