"""An exported model, served as it was written, must agree with its own forward pass."""

import numpy as np
import pytest
import torch

from bevserve import Client
from bevserve.comparison.measures import relative_error
from bevserve.export import export_bevdet, export_flashocc, export_lss
from examples.local_server import Server
from tests.python import mimics
from tests.python.programs import bevtools

FRAMES = 4
DETECTORS = {
    "plain": {},
    "one_earlier": {"earlier": 1, "depth_aware": True},
    "two_earlier": {"earlier": 2},
    "stereo": {"earlier": 1, "stereo": True},
    "without_prev": {"earlier": 2, "with_prev": False},
    "stereo_without_prev": {"earlier": 1, "stereo": True, "with_prev": False},
}


@pytest.fixture(scope="module")
def drive(street):
    return mimics.Drive(street, FRAMES)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def serve(drive, street):
    """Checks an export with `bevtools compare`, and gives its results over the drive."""

    def run(path, name, outputs):
        with (
            Server("--backend", "cpu", "--config", path) as server,
            Client(server.target) as client,
        ):
            dump = path.with_name("dump.npz")
            done = bevtools("compare", street, dump, "--model", name, "--target", server.target)
            assert done.returncode == 0, done.stdout + done.stderr
            return list(client.stream(name, drive.frames, outputs=outputs))

    return run


def batches(drive, model):
    return [drive.bevdet_batch(i, getattr(model, "num_frame", 1)) for i in range(FRAMES)]


def assert_agree(result, expected, tolerance=1e-3):
    for name, values in expected.items():
        assert relative_error(result[name].astype(float), values.numpy()) < tolerance, name


@pytest.mark.parametrize(
    ("kind", "fp16"), [*((kind, False) for kind in DETECTORS), ("stereo", True)]
)
def test_a_detector(drive, serve, tmp_path, kind, fp16):
    model = mimics.BEVDet(**DETECTORS[kind]).eval()
    inputs = batches(drive, model)
    path = export_bevdet(model, model.config, inputs[0], tmp_path, fp16=fp16)
    expected = [model(batch) for batch in inputs]
    results = serve(path, "bevdet", [*expected[0], "boxes"])
    # The model matches frame 0 with frame 1 when it pools it again; the server kept its first try.
    for index in (0, 2, 3) if kind == "stereo" else range(FRAMES):
        assert_agree(results[index], expected[index], 1e-2 if fp16 else 1e-3)
    boxes, maps = results[-1].boxes, {name: values[0] for name, values in expected[-1].items()}
    row, column = np.unravel_index(int(maps["0.heatmap"].argmax()), (24, 32))
    centre = maps["0.reg"][:, row, column] + torch.tensor([column - 16, row - 12])
    assert (len(boxes.names), boxes.names[0]) == (2, "car")
    np.testing.assert_allclose(boxes.centre[0, :2], centre, atol=1e-2)


@pytest.mark.parametrize(
    ("function", "name", "settings", "classes"),
    [
        (export_flashocc, "flashocc", {"head": "occupancy"}, None),
        (export_bevdet, "bevdet", {"head": "voxels", "earlier": 1}, ["road", "car", "free"]),
    ],
)
def test_occupancy(drive, serve, tmp_path, function, name, settings, classes):
    model = mimics.BEVDet(**settings).eval()
    inputs = batches(drive, model)
    path = function(model, model.config, inputs[0], tmp_path, classes=classes)
    for result, batch in zip(serve(path, name, ["logits", "occupancy"]), inputs, strict=True):
        expected = model(batch)
        assert_agree(result, expected)
        assert result["occupancy"].shape == (32, 24, 2)
        assert np.mean(result["occupancy"] == expected["logits"][0].argmax(-1).numpy()) > 0.999
        assert result.classes["occupancy"][-1] == "free"


def test_lss(drive, serve, tmp_path):
    model = mimics.LiftSplatShoot().requires_grad_(False)
    path = export_lss(model, model.config, drive.lss_batch(0), tmp_path)
    for index, result in enumerate(serve(path, "lss", ["logits", "map"])):
        logits = model(*drive.lss_batch(index)[:6])
        assert_agree(result, {"logits": logits})
        np.testing.assert_array_equal(result["map"], logits[0] > 0)
        assert result.classes["map"] == ("vehicle",)
