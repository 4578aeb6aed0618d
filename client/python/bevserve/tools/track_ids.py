"""The output `tracks`, which gives each box the id of its object."""

from collections.abc import Collection

import numpy as np

from bevserve import Boxes, Model
from bevserve._arrays import Array

TRACKS = "tracks"


def asks_for_tracks(model: Model, outputs: Collection[str]) -> bool:
    """A model with no tracker may have a head's output of that name."""
    return TRACKS in outputs and TRACKS in model.stateful_outputs


def track_ids(boxes: Boxes) -> Array:
    """Each box's id, or -1 if it has none."""
    return np.full(len(boxes), -1) if boxes.track is None else boxes.track
