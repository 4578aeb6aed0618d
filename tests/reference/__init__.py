"""The geometry of docs/geometry.md and docs/history.md in float64, for tests to compare with.

It shares no code with the server, and has only what the tests use. A model is an entry of
models.yaml with no `preset`, and a rig is the content of a rig.json, both as dicts.
"""

from tests.reference.agreement import assert_agrees
from tests.reference.frustum import frustum_shape
from tests.reference.grids import pool, warp
from tests.reference.presets import PRESETS
from tests.reference.samples import grid_of_sample

__all__ = ["PRESETS", "assert_agrees", "frustum_shape", "grid_of_sample", "pool", "warp"]
