from dataclasses import dataclass

import numpy as np

from bevserve._arrays import Matrix

# Rounding adds up from layer to layer, so a head's outputs get this many times the tolerance.
HEAD_ROOM = 3


@dataclass(frozen=True)
class Verdict:
    error: float
    agrees: bool
    note: str = ""  # what the error counts, where it is not a relative error


def relative_error(served: Matrix, theirs: Matrix) -> float:
    """The length of the difference over that of theirs. Infinite for another shape, or for NaN."""
    if served.shape != theirs.shape or not np.isfinite(served).all():
        return np.inf
    return float(np.linalg.norm(served - theirs) / max(np.linalg.norm(theirs), 1e-30))


def camera_order(served: Matrix, theirs: Matrix, names: list[str], tolerance: float) -> str | None:
    """The advice, if they hold the same cameras in another order."""
    if served.shape != theirs.shape:
        return None
    order = [int(np.argmin([relative_error(row, own) for row in served])) for own in theirs]
    if (
        sorted(order) != list(range(len(order)))
        or relative_error(served[order], theirs) > tolerance
    ):
        return None
    return f"put the cameras of rig.json in this order: {', '.join(names[i] for i in order)}"
