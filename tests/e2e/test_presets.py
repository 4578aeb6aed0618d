"""The presets have the shapes of the released checkpoints, and the manual lists them truly."""

import re

import numpy as np
import pytest
import yaml

from bevserve import Client
from examples.local_server import ROOT, Server

BEVDET = {"fit": "width", "colour_order": "bgr", "stride": 16, "input_size": [256, 704]}
BEVFUSION = {"resize_scale": 0.48, "stride": 8, "input_size": [256, 704], "axes": "xy"}
LOG, TALL, LARGE = {"depth_spacing": "log"}, {"input_size": [384, 704]}, {"input_size": [512, 1408]}


def grid(reach, cell, z_range, depth):
    side = [-reach, reach, cell]
    return {"grid": {"x_range": side, "y_range": side, "z_range": z_range}, "depth": depth}


VOXELS = BEVDET | grid(40, 0.4, [-1, 5.4, 0.4], [1, 45, 0.5])
PILLARS = BEVDET | grid(40, 0.4, [-1, 5.4, 6.4], [1, 45, 0.5])
# From each code base's own configurations, and starting from no preset.
RELEASED = {
    "bevdet-stereo": BEVDET | grid(51.2, 0.8, [-5, 3, 8], [1, 60, 1]) | LOG,
    "bevdet-occ": VOXELS,
    "bevdet-occ-384": VOXELS | TALL,
    "bevdet-occ-512": VOXELS | LARGE,
    "flashocc": PILLARS,
    "flashocc-tiny": PILLARS | {"depth": [1, 45, 1]},
    "flashocc-stereo": PILLARS | LOG,
    "flashocc-512": PILLARS | LARGE,
    "bevfusion-camera": BEVFUSION | grid(51.2, 0.4, [-10, 10, 20], [1, 60, 0.5]),
    "bevdepth": BEVDET | grid(51.2, 0.8, [-5, 3, 8], [2, 58, 0.5]) | {"fit": "cover"},
}


def models_of(config):
    with Server("--backend", "cpu", "--config", config) as server, Client(server.target) as client:
        return client.models()


@pytest.fixture(scope="module")
def presets():
    return models_of(ROOT / "server/model/models.yaml")


def test_the_released_shapes(presets, tmp_path):
    entries = [{"name": name, **keys} for name, keys in RELEASED.items()]
    (tmp_path / "models.yaml").write_text(yaml.safe_dump({"models": entries}))
    assert models_of(tmp_path / "models.yaml") == {name: presets[name] for name in RELEASED}


def test_the_manual_describes_every_preset(presets):
    manual = (ROOT / "docs/configuration.md").read_text()
    rows = re.findall(r"^\| `([\w-]+)` \| (\d+ x .*) \|.*\|$", manual, re.MULTILINE)
    described = {}
    for name, model in presets.items():
        log = " (log)" if np.ptp(np.diff(model.depths)) > 1e-6 else ""
        x, y, z = model.grid.x, model.grid.y, model.grid.z
        described[name] = (
            "{} x {} | {}{} x {} x {} | ".format(
                *model.input_size, len(model.depths), log, *model.feature_size
            )
            + f"{x.cells} x {y.cells} x {z.cells} | {x.cell_size:g} m | `{model.grid.axes}`"
        )
    assert dict(rows) == described
