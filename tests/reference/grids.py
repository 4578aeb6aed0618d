"""Pooling into a grid, and warping one. Inside this file, cells are indexed [x,y,z,channel]."""

import itertools

import numpy as np

from tests.reference.frustum import frustum_in_grid


def _lattice(model):
    """For x, y and z: the low corner, the size of a cell, and the number of cells."""
    ranges = [model["grid"][key] for key in ("x_range", "y_range", "z_range")]
    corner, far_corner, size = np.transpose(ranges)
    return corner, size, ((far_corner - corner) / size).round().astype(int)


def _channels_first(model, cells):
    """From [X,Y,Z*C] to [Z*C,rows,columns]."""
    return cells.transpose(2, 0, 1) if model.get("axes") == "xy" else cells.T


def _neighbours(places):
    """For places [...,2], each of the four whole-numbered ones around, with its bilinear weight."""
    below, beyond = np.divmod(places, 1)
    for step in itertools.product((0, 1), repeat=2):
        yield below.astype(int) + step, np.where(step, beyond, 1 - beyond).prod(-1)


def _cells_for(model, places, counts):
    """Shares out places [P,3], in cells from the corner. Yields indices [P,3] and their shares."""
    own = places.astype(int)
    if model.get("splat") != "bilinear":
        yield own, 1
        return
    # Moving a point in to the outermost centres gives the cells that exist its whole weight.
    last = counts[:2] - 1
    for xy, share in _neighbours(np.clip(places[:, :2] - 0.5, 0, last)):
        yield np.column_stack([np.minimum(xy, last), own[:, 2]]), share


def pool(model, rig, depth, features):
    """The grid for depth weights [N,D,H,W] and features [N,H,W,C]."""
    corner, size, counts = _lattice(model)
    truncates = model.get("rounding") != "floor" and model.get("splat") != "bilinear"
    cells = np.zeros((*counts, features.shape[-1]))
    for camera, weights, pixels in zip(rig["cameras"], depth, features, strict=True):
        places = (frustum_in_grid(model, rig, camera) - corner) / size
        inside = ((places > -1 if truncates else places >= 0) & (places < counts)).all(-1)
        used = np.nonzero(inside & (weights >= model.get("depth_threshold", 0)))
        terms = weights[used].astype(float)[:, None] * pixels[used[1:]]
        for indices, share in _cells_for(model, places[used], counts):
            np.add.at(cells, tuple(indices.T), terms * np.reshape(share, (-1, 1)))
    return _channels_first(model, cells.reshape(*counts[:2], -1))


def warp(model, earlier, now_to_then):
    """Resamples an earlier grid. `now_to_then` is 4x4, from the current grid's frame to that one's.

    As in BEVDet4D, a cell stands for its low corner, at a height of 0.
    """
    corner, size, counts = (values[:2] for values in _lattice(model))
    now = corner + size * np.moveaxis(np.indices(counts), 0, -1)
    then = now @ now_to_then[:2, :2].T + now_to_then[:2, 3]
    cells = np.moveaxis(earlier, 0, -1) if model.get("axes") == "xy" else earlier.T
    warped = np.zeros(cells.shape)
    for xy, share in _neighbours((then - corner) / size):
        covered = ((xy >= 0) & (xy < counts)).all(-1)
        warped[covered] += share[covered, None] * cells[tuple(xy[covered].T)]
    return _channels_first(model, warped)
