"""The operator's grids and gradients, against float64 autograd and against the server."""

import json

import numpy as np
import pytest
import torch

from bevserve_torch import BevPool, Calibration
from examples.local_server import Server
from tests.e2e.scenes import random_tensors, ring_rig
from tests.e2e.wire import Client, grid_of, tensor_frame
from tests.training.batches import (
    SETTINGS,
    assert_near,
    expected_grid,
    random_calibration,
    random_inputs,
)

TOLERANCES = {torch.float32: 1e-5, torch.float16: 1e-3, torch.bfloat16: 8e-3}
FORMS = {
    "nearest": {},
    "floor-xy-log": {"rounding": "floor", "axes": "xy", "depth_spacing": "log"},
    "threshold": {"depth_threshold": 0.5},
    "bilinear": {"splat": "bilinear"},
    "bilinear-threshold-xy": {"splat": "bilinear", "depth_threshold": 0.25, "axes": "xy"},
    "sparse": {"grid": {"x_range": [-9, 9, 0.3], "y_range": [-9, 9, 0.2], "z_range": [-1, 3, 0.5]}},
}


def compare(device, settings, channels, dtype, **options):
    calibration, inputs = random_calibration(device), random_inputs(device, channels, dtype)
    grid = BevPool(**settings)(*inputs, calibration, **options)
    upstream = torch.randn(grid.shape, generator=torch.Generator().manual_seed(1)).to(grid.dtype)
    grid.backward(upstream.to(device))

    depth, features = wide = [t.detach().cpu().double().requires_grad_() for t in inputs]
    weights = depth.softmax(2) if options.get("logits") else depth
    expected = expected_grid(settings, weights, features, calibration)
    expected.backward(upstream.double())
    assert_near(grid, expected, TOLERANCES[grid.dtype])
    for ours, theirs in zip(inputs, wide, strict=True):
        assert_near(ours.grad, theirs.grad, TOLERANCES[dtype])
    return grid


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_pooling_agrees_with_index_add(backend, form, dtype):
    assert compare(backend, SETTINGS | FORMS[form], 16, dtype).dtype == dtype


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize("channels", [1, 32, 43, 64, 80, 200])
def test_any_number_of_channels(backend, channels, dtype):
    assert compare(backend, SETTINGS, channels, dtype).is_contiguous()


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize("channels", [5, 64])
def test_logits_to_an_fp32_grid_with_channels_last(backend, channels, dtype):
    grid = compare(backend, SETTINGS, channels, dtype, logits=True, fp32=True, channels_last=True)
    assert grid.dtype == torch.float32
    assert grid.is_contiguous(memory_format=torch.channels_last)


def test_the_same_batch_gives_the_same_bytes(backend):
    def run():
        inputs = random_inputs(backend, 80)
        grid = BevPool(**SETTINGS, splat="bilinear")(*inputs, random_calibration(backend))
        return grid, *torch.autograd.grad(grid.square().sum(), inputs)

    first = run()
    for _ in range(3):
        assert all(map(torch.equal, run(), first))


def test_a_point_outside_the_grid_gets_no_gradient_and_spoils_none(backend):
    calibration, (depth, features) = random_calibration(backend), random_inputs(backend)
    pool = BevPool(**SETTINGS)
    wanted = torch.autograd.grad(pool(depth, features, calibration).sum(), (depth, features))
    outside = wanted[0] == 0
    assert outside.any()
    depth = depth.detach().masked_fill(outside, torch.nan).requires_grad_()
    got = torch.autograd.grad(pool(depth, features, calibration).sum(), (depth, features))
    assert all(map(torch.equal, got, wanted))


@pytest.mark.parametrize(
    "form",
    [{}, {"splat": "bilinear", "depth_threshold": 0.3}, {"depth_along": "ray"}],
    ids=["nearest", "bilinear", "along-ray"],
)
def test_the_server_gives_the_same_grid_for_every_lens(backend, form, tmp_path):
    pool = BevPool(**SETTINGS | {"input_size": [256, 704]} | form)
    rig = ring_rig(9)
    others = {
        "rational_polynomial": [-0.2, 0.05, *[0.001] * 10, 0.02, -0.03],
        "unified": [1.2, -0.2, 0.1, 0.001, -0.002],
        "double_sphere": [-0.2, 0.57],
        "radial_polynomial": [1, -0.09, 0.14, -0.02],
        "ftheta": [1, 0.02, -0.05, 0.03],
    }
    for camera, (model, coefficients) in zip(rig["cameras"][4:], others.items(), strict=True):
        camera["distortion"] = {"model": model, "coefficients": coefficients}
    for camera in rig["cameras"]:
        scale = 704 / camera["width"]
        camera["image_to_input"] = [[scale, 0.01, 0], [0, scale, -40]]
    depth, features = random_tensors(9, 8, (pool.bins, *pool.feature_size))
    (tmp_path / "models.yaml").write_text(
        json.dumps({"models": [{"name": "mine", **pool.settings()}]})
    )
    with Server("--backend", backend, "--config", tmp_path / "models.yaml") as server:
        served = grid_of(Client(server).infer("mine", tensor_frame(rig, depth, features)))

    def batch(values):
        return torch.tensor(np.array(values), device=backend)[None]

    lenses = [c["distortion"] or {"model": "pinhole", "coefficients": []} for c in rig["cameras"]]
    calibration = Calibration(
        *(batch([c[key] for c in rig["cameras"]]) for key in Calibration._fields[:3]),
        lens=[lens["model"] for lens in lenses],
        distortion=batch([[*lens["coefficients"], *[0.0] * 14][:14] for lens in lenses]),
    )
    grid = pool(batch(depth), batch(features).movedim(-1, 2), calibration)
    assert_near(grid[0], torch.tensor(served), 1e-5)
