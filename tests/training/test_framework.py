"""The operator within PyTorch: opcheck, torch.compile, autocast, CUDA graphs, and its errors."""

import re
import subprocess
import sys

import pytest
import torch

from bevserve_torch import BevPool
from examples.local_server import ROOT
from tests.training.batches import SETTINGS, assert_near, random_calibration, random_inputs

POOL = BevPool(**SETTINGS)


@pytest.fixture
def cuda():
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return "cuda"


def step(depth, features, calibration, pool=POOL):
    grid = pool(depth, features, calibration, logits=True)
    return grid, *torch.autograd.grad(grid.square().sum(), (depth, features))


@pytest.mark.parametrize(("dtype", "flag"), [(torch.float32, False), (torch.bfloat16, True)])
def test_opcheck(backend, dtype, flag):
    operators, calibration = torch.ops.bevserve, random_calibration(backend)
    view = [0], [96, 160], [6, 10], [1.0, 19.0, 0.5], 36, False
    torch.library.opcheck(operators.trace_rays, (*calibration[:4], None, *view))
    inputs, rays = random_inputs(backend, 8, dtype), POOL.trace_rays(calibration)
    grid = (
        [-12.0, -9.0, -2.0],
        [0.6, 1.0, 2.0],
        [41, 19, 3],
        flag,
        flag,
        flag,
        0.1 if flag else None,
    )
    torch.library.opcheck(operators.pool, (*inputs, *rays, *grid, flag, flag))
    inputs = [tensor.detach() for tensor in inputs]
    gradient = operators.pool(*inputs, *rays, *grid, flag, flag)
    torch.library.opcheck(operators.pool_backward, (gradient, *inputs, *rays, *grid))


def test_it_compiles_as_one_graph(backend):
    compiler = "inductor" if backend == "cuda" else "aot_eager"
    compiled = torch.compile(POOL, fullgraph=True, backend=compiler)
    for seed in range(2):
        arguments = *random_inputs(backend, 12, seed=seed), random_calibration(backend, seed)
        for got, wanted in zip(step(*arguments, compiled), step(*arguments), strict=True):
            assert_near(got, wanted, 1e-4)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_under_autocast_the_grid_follows_the_features(backend, dtype):
    torch.manual_seed(0)
    encoder = torch.nn.Conv2d(8, 36 + 16, 1).to(backend)
    images, calibration = random_inputs(backend)[1].detach(), random_calibration(backend)

    def run(enabled):
        with torch.autocast(backend, dtype, enabled=enabled):
            logits, features = encoder(images.flatten(0, 1)).unflatten(0, (2, 3)).split([36, 16], 2)
            grid = POOL(logits, features, calibration, logits=True)
        return grid, torch.autograd.grad(grid.float().square().sum(), encoder.weight)[0]

    narrow, wide = run(True), run(False)
    assert narrow[0].dtype == dtype
    for got, wanted in zip(narrow, wide, strict=True):
        assert (got - wanted).norm() < 0.02 * wanted.norm()


# Capturing fails if anything waits on the host, leaves the current stream, or calls cudaMalloc.
def test_a_cuda_graph_replays_with_new_calibration(cuda):
    inputs, calibration = random_inputs(cuda), random_calibration(cuda)
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step(*inputs, calibration)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        outputs = step(*inputs, calibration)
    other = random_calibration(cuda, seed=1)
    for old, new in zip(calibration[:4], other[:4], strict=True):
        old.copy_(new)
    graph.replay()
    assert all(map(torch.equal, outputs, step(*random_inputs(cuda), other)))


def test_a_singular_camera_is_named(backend):
    # On a GPU the error ends the CUDA context, so this has a process of its own.
    program = f"""
import sys
sys.path = {sys.path!r}
from bevserve_torch import BevPool
from tests.training.batches import *
calibration = random_calibration({backend!r})
calibration.intrinsics[1, 2] = 0
BevPool(**SETTINGS)(*random_inputs({backend!r}), calibration).cpu()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode != 0
    assert (
        "sample 1, camera 2: image_to_input x intrinsics is singular" in done.stdout + done.stderr
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"splat": "cubic"}, "splat: got 'cubic'; give one of nearest, bilinear"),
        ({"depth": [9, 1, 1]}, "depth: .* low < high"),
        ({"depth_threshold": 2}, "depth_threshold: 2 must be from 0 to 1"),
        ({"grid": {"x": [0, 1, 1]}}, "give x_range, y_range, z_range"),
        ({"grid": SETTINGS["grid"] | {"y_range": [0, 1, 0.3]}}, "grid.y_range: .* 3.33333 cells"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        BevPool(**SETTINGS | settings)


def test_bad_tensors_are_named(backend):
    (depth, features), c = random_inputs(backend), random_calibration(backend)
    for arguments, message in [
        ((depth[:, :, 1:], features, c), r"depth: got the shape .* \[2, 3, 36, 6, 10\]"),
        ((depth, features.mT, c), r"features: got the shape \[2, 3, 8, 10, 6\]"),
        ((depth, features.double(), c), "features: got Double"),
        ((depth, features, c._replace(camera_to_ego=c.intrinsics)), "camera_to_ego: got the shape"),
        ((depth, features, c._replace(intrinsics=c.intrinsics.half())), "intrinsics: got Half"),
        ((depth, features, c._replace(lens="equidistant")), "distortion: 0 coefficients"),
        ((depth, features, c._replace(lens=["pinhole"] * 2)), "lens: got 2 models for 3 cameras"),
    ]:
        with pytest.raises(ValueError, match=message):
            POOL(*arguments)


def test_gradients_that_it_lacks_are_refused_rather_than_zero():
    inputs, calibration = random_inputs("cpu"), random_calibration("cpu")
    grid = POOL(*inputs, calibration)
    with pytest.raises(NotImplementedError, match="second derivative"):
        torch.autograd.grad(grid.square().sum(), inputs, create_graph=True)
    calibration.camera_to_ego.requires_grad_()
    with pytest.raises(ValueError, match="calibration: it requires a gradient"):
        BevPool(**SETTINGS, splat="bilinear")(*inputs, calibration)


def test_the_manuals_example_runs():
    (example,) = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/training.md").read_text(), re.DOTALL
    )
    names = {}
    exec(example, names)
    assert names["grid"].shape == (2, 64, 128, 128)
    assert names["encoded"].grad.count_nonzero() > 1000
