"""Finds where a user's code puts the cameras, by pooling at other poses until the grids match.

The code bases fix their grids to the vehicle at different moments, or to the lidar. At road speed
that moves the cameras by decimetres, which is enough to change most of a grid.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation

from bevserve._arrays import Matrix
from bevserve.calibration.poses import make_pose
from bevserve.comparison.measures import relative_error
from bevserve.grid import Grid
from bevserve.rig import Rig

# Given a rig and [N,H,W,C] features, the server's grid for this frame's depths.
Pool = Callable[[Rig, Matrix], Matrix]

# A move is x, y and z in metres, then roll, pitch and yaw as the arc that they sweep at this range.
_RANGE = 20.0
_X, _Y, _Z, _ROLL, _PITCH, _YAW = range(6)
# The search's steps in metres, and the most that it takes of one size along one axis.
_STEPS, _MOST_STEPS = 0.8 / 2 ** np.arange(8), 4
# The features are mixed down to this many channels, which makes each trial cheap.
_CHANNELS = 4
# A fit counts if it leaves at most this share of the error.
_ERROR_LEFT = 0.5
# Cameras whose moves differ by less than this, in metres, moved together.
_TOGETHER = 0.04

_REFERENCES = (
    "import the rig again with --for and your code base: BEVDet and FlashOcc use the vehicle's "
    "frame as CAM_FRONT_LEFT fired, LSS and BEVDepth leave out ego motion, and BEVFusion uses the "
    "lidar's frame"
)


def _pose(move: Matrix) -> Matrix:
    return make_pose(Rotation.from_euler("xyz", move[_ROLL:] / _RANGE).as_matrix(), move[:_ROLL])


class _Search:
    """A coordinate search over `moves`, which has a row for each camera."""

    def __init__(self, pool: Pool, rig: Rig, features: Matrix, theirs: Matrix, grid: Grid) -> None:
        self._pool, self._rig, self._cell = pool, rig, grid.x.cell_size
        count, channels = len(rig.cameras), features.shape[-1]
        mix = np.random.default_rng(0).normal(size=(channels, _CHANNELS))
        # Each camera gets channels of its own, so that one call pools them all apart.
        apart = np.einsum("nhwk,nm->nhwmk", features @ mix, np.eye(count))
        self._features = apart.reshape(*features.shape[:3], -1)
        levels = theirs.reshape(-1, channels, *theirs.shape[1:])
        self._theirs = np.einsum("zcrs,ck->krs", levels, mix)
        self.moves = np.zeros((count, 6))
        self._grids = self._grids_at(self.moves)

    def _grids_at(self, moves: Matrix) -> Matrix:
        """[N,_CHANNELS,rows,columns], summed over height."""
        cameras = [
            replace(camera, camera_to_ego=_pose(move) @ camera.camera_to_ego)
            for camera, move in zip(self._rig.cameras, moves, strict=True)
        ]
        grid = self._pool(replace(self._rig, cameras=cameras), self._features)
        return np.asarray(grid.reshape(-1, len(moves), _CHANNELS, *grid.shape[1:]).sum(0))

    def error(self, grids: Matrix | None = None, step: float = 0) -> float:
        """Blurred by `step`, so that a pose which is that far off still scores."""
        both = np.stack([(self._grids if grids is None else grids).sum(0), self._theirs])
        if step >= self._cell / 2:
            both = gaussian_filter(both, step / self._cell, axes=(2, 3))
        # The root keeps the few cells beside the cameras from outweighing the rest.
        return relative_error(*(np.sign(both) * np.sqrt(np.abs(both))))

    def _try(self, change: Matrix, step: float, together: bool) -> bool:
        """Keeps `change` for all the cameras or none, or else for each one that gains by it."""
        trial, gained = self._grids_at(self.moves + change), False
        for cameras in [slice(None)] if together else range(len(trial)):
            grids = self._grids.copy()
            grids[cameras] = trial[cameras]
            if self.error(grids, step) < self.error(step=step):
                self._grids, gained = grids, True
                self.moves[cameras] += change
        return gained

    def try_quarter_turns(self) -> None:
        for _ in range(2):
            for turns in (1, -1):
                self._try(np.eye(6)[_YAW] * turns * np.pi / 2 * _RANGE, 2 * _STEPS[0], True)

    def descend(self, axes: tuple[int, ...], steps: Matrix, together: bool) -> None:
        for step in steps:
            for change in (sign * step * np.eye(6)[axis] for axis in axes for sign in (1, -1)):
                for _ in range(_MOST_STEPS):
                    if not self._try(change, step, together):
                        break


def _describe(moves: Matrix, rig: Rig, code_base: str) -> str | None:
    references = f"import the rig again with --for {code_base}" if code_base else _REFERENCES
    shifts = moves[:, :_Z]
    lengths = np.linalg.norm(shifts, axis=1)
    degrees = np.degrees(np.median(moves[:, _YAW]) / _RANGE)
    if abs(degrees) > 45:
        mend = "give the rig an" if rig.ego_to_grid is None else "remove or correct the rig's"
        return (
            f"your grid is turned by {degrees:.0f} degrees, as between the vehicle's frame and a "
            f"lidar's; {mend} ego_to_grid, which only `bevtools import --for bevfusion` adds"
        )
    if lengths.max() < _TOGETHER:
        return None
    if np.ptp(shifts, axis=0).max() < _TOGETHER:
        x, y = shifts.mean(0).round(2) + 0
        return (
            f"the ego frame is wrong: in yours, every camera is moved by {x:.2f} m in x and "
            f"{y:.2f} m in y; {references}"
        )
    moved = [f"{n} by {m:.2f} m" for n, m in zip(rig.names, lengths, strict=True) if m >= _TOGETHER]
    if len(moved) == 1:
        return f"your code moves {moved[0]}; check its camera_to_ego and its ego motion"
    return (
        "the ego frame is wrong: only one of you allows for the vehicle's motion between "
        f"exposures, so that yours moves {', '.join(moved)}; {references}"
    )


def explain(
    pool: Pool, rig: Rig, features: Matrix, theirs: Matrix, grid: Grid, code_base: str
) -> str | None:
    """The advice, if other poses of the cameras give `theirs`, which has the server's shape."""
    search = _Search(pool, rig, features, theirs, grid)
    before = search.error()
    search.try_quarter_turns()
    # A lidar is also raised and tilted, which the vehicle at another moment hardly is.
    axes = (_X, _Y, _YAW, _Z, _ROLL, _PITCH) if search.moves.any() else (_X, _Y, _YAW)
    search.descend(axes, _STEPS, together=True)
    if search.error() > _ERROR_LEFT**2 * before:
        search.descend((_X, _Y, _YAW), _STEPS[1:], together=False)
    is_found = search.error() <= _ERROR_LEFT * before
    return _describe(search.moves, rig, code_base) if is_found else None
