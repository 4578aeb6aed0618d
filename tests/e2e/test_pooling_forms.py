"""`splat`, `depth_threshold` and `fixed_rig`, against the reference."""

import json

import numpy as np
import pytest

from bevserve import Client, Frame, Rig, load_sample
from tests import reference
from tests.e2e.conftest import serve
from tests.e2e.scenes import random_tensors, ring_rig

MODELS = {
    "threshold": {"preset": "bevdet-r50", "depth_threshold": 0.001},
    "bilinear": {"preset": "bevdet-r50", "splat": "bilinear"},
    "both-xy": {"preset": "lss", "splat": "bilinear", "depth_threshold": 0.5},
    "bilinear-levels": {"preset": "occupancy", "splat": "bilinear"},
    "threshold-levels": {"preset": "occupancy", "depth_threshold": 0.5},
    "fixed": {"preset": "bevdet-r50", "fixed_rig": True},
    "fixed-levels": {"preset": "occupancy", "fixed_rig": True, "depth_threshold": 0.5},
    "bilinear-colour": {"preset": "surround", "splat": "bilinear", "depth_threshold": 0.5},
}


@pytest.fixture(scope="module")
def server(backend, tmp_path_factory):
    path = tmp_path_factory.mktemp("forms") / "models.yaml"
    path.write_text(json.dumps({"models": [{"name": n, **keys} for n, keys in MODELS.items()]}))
    yield from serve("--backend", backend, "--config", path)


@pytest.fixture(scope="module")
def client(server):
    with Client(server.target) as connected:
        yield connected


def spelt_out(name):
    return reference.PRESETS[MODELS[name]["preset"]] | MODELS[name]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("name", [name for name in MODELS if "colour" not in name])
def test_a_frame_gives_the_references_grid_whether_or_not_its_plan_is_cached(client, name, dtype):
    described, rig = client.models()[name], ring_rig(4, seed=len(name) + np.dtype(dtype).itemsize)
    depth, features = random_tensors(4, 8, (len(described.depths), *described.feature_size), dtype)
    frame = Frame(Rig.from_dict(rig), depth=depth, features=features)
    first, again = (client.infer_frame(name, frame, dtype="fp32") for _ in range(2))
    reference.assert_agrees(first.array, reference.pool(spelt_out(name), rig, depth, features))
    assert again.plan_cached
    assert first.array.tobytes() == again.array.tobytes()


def test_a_threshold_barely_changes_a_trained_models_grid(client, samples):
    golden = samples / "bevdet-golden"
    grid = client.infer_frame("threshold", load_sample(golden)).array
    reference.assert_agrees(grid, reference.grid_of_sample(spelt_out("threshold"), golden))
    whole = np.load(golden / "expected.npy")
    assert 0.002 < np.linalg.norm(grid - whole) / np.linalg.norm(whole) < 0.004


def test_the_colour_encoders_points_are_shared_out_and_never_left_out(client, samples):
    sample = samples / "kitti-mono"
    grid = client.infer_frame("bilinear-colour", load_sample(sample)).array
    reference.assert_agrees(grid, reference.grid_of_sample(spelt_out("bilinear-colour"), sample))


def test_a_model_says_how_it_pools(client):
    models = client.models()
    both, fixed = models["both-xy"], models["fixed"]
    assert (both.splat, both.depth_threshold, both.grid.rounding) == ("bilinear", 0.5, "floor")
    assert (fixed.splat, fixed.depth_threshold, fixed.grid.rounding) == (
        "nearest",
        None,
        "truncate",
    )
