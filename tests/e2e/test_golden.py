"""A trained BEVDet's own output, for one real frame."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import bevserve
from examples.local_server import Server
from tests import reference
from tests.e2e.scenes import random_tensors, ring_rig
from tests.e2e.wire import Client, grid_of, pb, points_in, read_rig, tensor_frame

MODEL = "bevdet-r50"


@pytest.fixture
def golden(samples):
    folder = samples / "bevdet-golden"
    arrays = {name: np.load(folder / f"{name}.npy") for name in ("depth", "features", "expected")}
    rig = read_rig(folder)
    frame = tensor_frame(rig, arrays["depth"], arrays["features"])
    return SimpleNamespace(folder=folder, rig=rig, frame=frame, **arrays)


def test_every_value_matches_the_checkpoint(client, golden):
    result = client.infer(MODEL, golden.frame)
    assert np.abs(grid_of(result) - golden.expected).max() <= 2e-4
    assert points_in(result) == 179_442
    assert not result.warnings


def test_bevctl_gets_the_same_from_the_preset(preset_server, golden, tmp_path):
    out = tmp_path / "grid.npy"
    done = preset_server.bevctl("infer", golden.folder, "--model", MODEL, "--out", out)
    assert "179442 in the grid" in done.stdout, done.stderr
    assert np.abs(np.load(out) - golden.expected).max() <= 2e-4


@pytest.mark.parametrize(
    ("absent", "points", "cells"), [(None, 179_442, 11_423), ("CAM_BACK", 153_586, 9_251)]
)
def test_the_points_and_cells_are_the_checkpoints(client, golden, absent, points, cells):
    cameras = [camera for camera in golden.rig["cameras"] if camera["name"] != absent]
    ones = np.ones((len(cameras), 59, 16, 44)), np.ones((len(cameras), 16, 44, 1))
    result = client.infer(MODEL, tensor_frame({**golden.rig, "cameras": cameras}, *ones))
    assert points_in(result) == grid_of(result).sum() == points
    assert np.count_nonzero(grid_of(result)) == cells


def test_the_bytes_are_the_same_alone_batched_streamed_and_concurrent(server, client, golden):
    first = grid_of(client.infer(MODEL, golden.frame)).tobytes()

    def among_others(seed):
        other = tensor_frame(ring_rig(3, seed), *random_tensors(3, 80))
        own = Client(server)
        frames = [golden.frame, other] * 3
        return (own.batch if seed % 2 else own.stream)(MODEL, frames)[::2]

    results = [client.infer(MODEL, golden.frame) for _ in range(3)]
    results += client.batch(MODEL, [golden.frame] * 5)
    with ThreadPoolExecutor(8) as threads:
        results += [result for some in threads.map(among_others, range(16)) for result in some]
    assert len(results) == 56
    assert all(grid_of(result).tobytes() == first for result in results)


def test_every_dtype_and_layout_holds_the_same_grid(client, golden):
    first = grid_of(client.infer(MODEL, golden.frame))
    for dtype, numpy_type in ((pb.DATA_TYPE_FP32, np.float32), (pb.DATA_TYPE_FP16, np.float16)):
        for layout, order in (
            (pb.LAYOUT_CHANNELS_FIRST, (0, 1, 2)),
            (pb.LAYOUT_CHANNELS_LAST, (1, 2, 0)),
        ):
            grid = grid_of(client.infer(MODEL, golden.frame, dtype=dtype, layout=layout))
            np.testing.assert_array_equal(
                grid, first.astype(numpy_type).transpose(order), strict=True
            )


def test_fp16_throughout_stays_close(server, golden, tmp_path):
    out = tmp_path / "grid.npy"
    server.bevctl("infer", golden.folder, "--model", MODEL, "--dtype", "fp16", "--out", out)
    assert np.load(out).dtype == np.float16
    reference.assert_agrees(np.load(out), golden.expected.astype(float), 3e-3)


def test_both_pool_kernels_give_the_checkpoints_grid(backend, samples):
    """The gather kernel is also what a GPU of compute capability 7.5 runs."""
    golden, grids = samples / "bevdet-golden", {}
    for kernel in ("auto", "gather"):
        with Server("--backend", backend, "--pool-kernel", kernel) as server:
            result = bevserve.Client(server.target).infer_frame(
                "bevdet-r50", bevserve.load_sample(golden)
            )
        np.testing.assert_allclose(result, np.load(golden / "expected.npy"), atol=2e-4, rtol=0)
        assert sum(result.points_in_grid.values()) == 179442
        grids[kernel] = result.array
    assert np.array_equal(grids["auto"], grids["gather"]) == (backend == "cpu")
