"""The presets have the shapes of the released checkpoints, and the manual lists them truly."""

import re

import numpy as np
import pytest
import yaml

from bevserve import Client
from examples.local_server import ROOT, Server
from tests.reference import PRESETS


def models_of(*flags):
    with Server("--backend", "cpu", *flags) as server, Client(server.target) as client:
        return client.models()


@pytest.fixture(scope="module")
def presets():
    return models_of()


def test_the_released_shapes(presets, tmp_path):
    entries = [{"name": name, **keys} for name, keys in PRESETS.items()]
    (tmp_path / "models.yaml").write_text(yaml.safe_dump({"models": entries}))
    assert models_of("--config", tmp_path / "models.yaml") == presets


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
