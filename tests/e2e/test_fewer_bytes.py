"""Sparse, int8 and partial grids, against the dense one."""

import itertools

import grpc
import numpy as np
import pytest

import bevserve
from tests.e2e.scenes import axis_rig, point_frame, random_tensors, ring_rig
from tests.e2e.test_bevctl import infer
from tests.e2e.wire import pb, write_sample

RIG = ring_rig(2)
DEPTH, FEATURES = random_tensors(2, 5)
FEATURES = FEATURES * np.float32([1, 1e-3, 50, 0, 1])
REGION = -3.3, 20.1, -2, 100


@pytest.fixture
def ask(server):
    with bevserve.Client(server.target) as client:
        yield lambda model, **form: client.infer(model, RIG, depth=DEPTH, features=FEATURES, **form)


@pytest.mark.parametrize("model", ["bevdet-r50", "levels"])
@pytest.mark.parametrize("last", [False, True])
def test_every_form_in_both_clients(ask, server, tmp_path, model, last):
    sample = write_sample(tmp_path, RIG, depth=DEPTH, features=FEATURES)
    whole = ask(model)
    for sparse, int8, region in itertools.product([False, True], [False, True], [None, REGION]):
        result = ask(model, sparse=sparse, int8=int8, region=region, channels_last=last)
        values = np.moveaxis(result.array, 2, 0) if last else result.array
        metres = result.grid.to_metres(*np.indices(values.shape[1:]))
        expected = whole[:, *whole.grid.to_cell(*metres)]
        assert 0 < np.count_nonzero(expected) < expected.size
        error = np.abs(expected).max((1, 2), keepdims=True) / 254 * 1.0001 * int8
        assert (np.abs(values - expected) <= error).all()

        flags = {"--sparse": sparse, "--int8": int8, "--channels-last": last}
        flags["--region=" + ",".join(map(str, REGION))] = region
        from_bevctl = infer(
            server, sample, *(flag for flag, on in flags.items() if on), model=model
        )
        np.testing.assert_array_equal(from_bevctl, result)


def test_a_region_is_the_cells_that_it_overlaps(ask):
    grid = ask("bevdet-r50", region=(-0.8, 1.7, 50, 99)).grid
    assert (grid.x.origin, grid.x.cells, grid.y.origin, grid.y.cells) == pytest.approx(
        (-0.8, 4, 49.6, 2)
    )
    assert not grid.contains(-0.9, 50)
    np.testing.assert_array_equal(ask("xy", sparse=True, dtype="fp16"), ask("xy", dtype="fp16"))


def test_only_an_axis_that_is_cut_at_its_low_end_changes_its_rounding(client, ask):
    region = {"x_low": 0, "x_high": 9, "y_low": -99, "y_high": 9}
    for model in ("bevdet-r50", "xy"):
        grid = client.infer(model, point_frame(axis_rig()), region=region).grid
        roundings = [axis.rounding for axis in (grid.x, grid.y, grid.z)]
        assert roundings == [pb.ROUNDING_FLOOR, pb.ROUNDING_TRUNCATE, pb.ROUNDING_TRUNCATE]
    grid = ask("bevdet-r50", region=(0, 9, -99, 9)).grid
    assert grid.to_cell(0.1, -51.5) == (0, 0)  # truncation puts it in the first row
    assert not grid.contains(-0.1, 0)


def test_only_occupied_cells_are_on_the_wire(client):
    (grid,) = client.infer(
        "bevdet-r50", point_frame(axis_rig()), encoding=pb.ENCODING_SPARSE
    ).outputs
    assert (grid.data, list(grid.shape)) == (np.float32(5).tobytes(), [1, 128, 128])
    assert int.from_bytes(grid.occupied, "little") == 1 << (64 * 128 + 77)
    (grid,) = client.infer(
        "bevdet-r50", point_frame(axis_rig((500, 0, 0))), encoding=pb.ENCODING_SPARSE
    ).outputs
    assert (grid.data, any(grid.occupied)) == (b"", False)


@pytest.mark.parametrize("x", [(60, 70), (5, 5), (9, 2), (np.nan, 1)])
def test_a_region_with_no_cell_is_refused(client, x):
    region = {"x_low": x[0], "x_high": x[1], "y_low": 0, "y_high": 1}
    with pytest.raises(grpc.RpcError, match="holds no cell"):
        client.infer("bevdet-r50", point_frame(axis_rig()), region=region)
