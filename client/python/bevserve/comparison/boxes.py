"""Two lists of boxes, compared as sets. Each is [n,11], as the output `boxes` is."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import scipy  # which loads scipy.optimize only when it is used
from scipy.spatial.distance import cdist

from bevserve._arrays import Array, Matrix
from bevserve.comparison.measures import Verdict

_X, _Y, _Z, _LENGTH, _WIDTH, _HEIGHT, _YAW, _VX, _VY, _SCORE, _CLASS = range(11)
_COLUMNS = "x, y, z, length, width, height, yaw, vx, vy, score and class"
# In units of the tolerance: how far apart two boxes of a pair may be, and the share of boxes that
# may have no partner, since rounding decides NMS between near equals.
_PAIR_DISTANCE, _UNPAIRED_SHARE = 10, 5


def _is_boxes(rows: Matrix) -> bool:
    return rows.ndim == 2 and rows.shape[1] == _CLASS + 1


def _coordinates(rows: Matrix) -> Matrix:
    """Sizes differ by their ratio, and yaws by the angle between them."""
    sizes = np.log(np.maximum(rows[:, _LENGTH:_YAW], 1e-9))
    yaw = rows[:, _YAW]
    return np.column_stack([rows[:, :_LENGTH], sizes, np.cos(yaw), np.sin(yaw), rows[:, _VX:]])


def _unpaired(served: Matrix, theirs: Matrix, tolerance: float) -> tuple[Array, Array]:
    """The boxes of each that are left when as many as can be are paired."""
    near = cdist(_coordinates(served), _coordinates(theirs), "chebyshev")
    alike = (near <= _PAIR_DISTANCE * tolerance) & (served[:, _CLASS, None] == theirs[:, _CLASS])
    ours, yours = scipy.optimize.linear_sum_assignment(np.where(alike, near, 1e6))
    paired = alike[ours, yours]
    return np.delete(served, ours[paired], 0), np.delete(theirs, yours[paired], 0)


def judge(served: Matrix, theirs: Matrix, tolerance: float) -> Verdict:
    """The error is the share of all the boxes that have no partner."""
    if not _is_boxes(theirs):
        return Verdict(np.inf, False)
    both = np.concatenate([served, theirs])
    if not len(both):
        return Verdict(0, True, "neither has a box")
    left = np.concatenate(_unpaired(served, theirs, tolerance))
    pairs = (len(both) - len(left)) // 2
    note = f"{pairs} pairs among the server's {len(served)} boxes and your {len(theirs)}"
    # A box at the score threshold may fall on either side of it.
    clear = left[:, _SCORE] > both[:, _SCORE].min() + tolerance
    counted = clear.sum() if pairs >= len(left) else len(left)
    agrees = bool(counted <= _UNPAIRED_SHARE * tolerance * len(both))
    return Verdict(len(left) / len(both), agrees, note)


def _conventions(served: Matrix) -> Iterator[tuple[Matrix, str]]:
    """The server's boxes as other code would write them, each with what to do about it."""
    old = served.copy()
    old[:, [_LENGTH, _WIDTH]] = served[:, [_WIDTH, _LENGTH]]
    old[:, _YAW] = -served[:, _YAW] - np.pi / 2
    swapped = (
        "length and width are swapped and yaw turns the other way, as before mmdet3d 1.0: such "
        "a head needs convention: v0 under boxes, and the dump needs its boxes converted"
    )
    floor = "your z is each box's floor, as in mmdet3d; add half the height"
    yield old, swapped
    for rows, advice in ((served, floor), (old, f"{swapped}; and {floor}")):
        lowered = rows.copy()
        lowered[:, _Z] -= rows[:, _HEIGHT] / 2
        yield lowered, advice


def _by_class(rows: Matrix, classes: Sequence[str]) -> str:
    counts = Counter(int(label) for label in rows[:, _CLASS])
    names = dict(enumerate(classes))
    return ", ".join(f"{n} {names.get(k, f'of class {k}')}" for k, n in counts.most_common())


def explain(served: Matrix, theirs: Matrix, classes: Sequence[str], tolerance: float) -> str:
    if not _is_boxes(theirs):
        return f"you have {list(theirs.shape)}; save [n,11], with {_COLUMNS}"
    for rows, advice in _conventions(served):
        if judge(rows, theirs, tolerance).agrees:
            return advice
    classless = (np.column_stack([r[:, :_CLASS], np.zeros(len(r))]) for r in (served, theirs))
    if judge(next(classless), next(classless), tolerance).agrees:
        return f"only the classes differ; the server counts them from 0: {', '.join(classes)}"
    ours, yours = _unpaired(served, theirs, tolerance)
    sides = ("the server has", ours), ("you have", yours)
    extra = "; ".join(f"only {who} {_by_class(rows, classes)}" for who, rows in sides if len(rows))
    if len(ours) == len(served) > 0 and len(theirs):
        return "no box has a partner; check the coder's pc_range, voxel_size and out_size_factor"
    more, fewer = (ours, theirs) if len(ours) > len(yours) else (yours, served)
    if not len(fewer) or more[:, _SCORE].max() <= fewer[:, _SCORE].min():
        return f"{extra}; these have the lowest scores, so check score_threshold"
    return f"{extra}; check test_cfg's NMS, max_num and post_max_size"
