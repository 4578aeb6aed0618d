import numpy as np
import pytest

from tests.e2e.scenes import (
    axis_rig,
    occupied,
    point_frame,
    point_tensors,
    random_tensors,
    ring_rig,
)
from tests.e2e.wire import (
    INVALID_ARGUMENT,
    grid_of,
    pb,
    points_in,
    tensor,
    tensor_frame,
    warnings_in,
)


@pytest.mark.parametrize(
    ("model", "shape", "index"),
    [
        ("bevdet-r50", (1, 128, 128), (0, 64, 77)),
        ("xy", (1, 128, 128), (0, 77, 64)),
        ("strip", (1, 8, 40), (0, 4, 10)),
        ("offset", (1, 128, 128), (0, 64, 62)),
        ("levels", (3, 128, 24), (1, 77, 8)),
    ],
)
def test_one_point_lands_in_its_cell(client, model, shape, index):
    grid = grid_of(client.infer(model, point_frame(axis_rig())))
    assert grid.shape == shape
    assert occupied(grid) == {index: 5}


def test_the_point_follows_the_camera_forward_and_back(client):
    frames = [point_frame(axis_rig((x, 0.4, 1.5))) for x in (0.5, 1.3, 0.5)]
    expected = [{(0, 64, x): 5} for x in (77, 78, 77)]
    alone = [client.infer("bevdet-r50", frame) for frame in frames]
    for results in (alone, client.batch("bevdet-r50", frames), client.stream("bevdet-r50", frames)):
        assert [occupied(grid_of(result)) for result in results] == expected
    assert alone[2].plan_cached


def test_the_reply_describes_itself(backend, client):
    frame = tensor_frame(ring_rig(2), *random_tensors(2, 5), id="f\u00fcnf", timestamp_ns=2**62)
    result = client.infer("levels", frame, dtype=pb.DATA_TYPE_FP16, layout=pb.LAYOUT_CHANNELS_LAST)
    (output,) = result.outputs
    assert (result.id, result.timestamp_ns) == ("f\u00fcnf", 2**62)
    assert (output.name, output.encoding, output.shape) == (
        "grid",
        pb.ENCODING_DENSE,
        [128, 24, 15],
    )
    assert (output.dtype, output.layout) == (pb.DATA_TYPE_FP16, pb.LAYOUT_CHANNELS_LAST)
    assert result.grid == pb.Grid(
        x={"origin": -51.2, "cell_size": 0.8, "cells": 128, "rounding": pb.ROUNDING_TRUNCATE},
        y={"origin": -8, "cell_size": 1, "cells": 24, "rounding": pb.ROUNDING_TRUNCATE},
        z={"origin": -2, "cell_size": 2, "cells": 3, "rounding": pb.ROUNDING_TRUNCATE},
        axes=pb.AXES_XY,
        rounding=pb.ROUNDING_TRUNCATE,
        channels=5,
        channel_kind=pb.CHANNEL_KIND_FEATURES,
    )
    assert [(camera.name, camera.points_in_grid > 0) for camera in result.cameras] == [
        ("camera 0", True),
        ("camera 1", True),
    ]
    copies = set() if backend == "cuda" else {pb.STAGE_UPLOAD, pb.STAGE_DOWNLOAD}
    assert [timing.stage for timing in result.timings] == sorted(set(range(1, 8)) - copies)
    assert all(0 <= timing.seconds <= result.server_seconds for timing in result.timings)
    assert [result.model_hash] == [m.hash for m in client.models().models if m.name == "levels"]


def test_no_point_in_the_grid_gives_zeros_and_a_warning(client):
    result = client.infer("bevdet-r50", point_frame(axis_rig((500, 400, 1500))))
    assert grid_of(result).shape == (1, 128, 128)
    assert not grid_of(result).any()
    assert points_in(result) == 0
    assert warnings_in(result) == [
        (pb.WARNING_CODE_EMPTY_GRID, ""),
        (pb.WARNING_CODE_CAMERA_OUTSIDE_GRID, "front"),
    ]
    assert "millimetres" in result.warnings[1].message
    result = client.infer("bevdet-r50", point_frame(axis_rig()))
    assert (occupied(grid_of(result)), warnings_in(result)) == ({(0, 64, 77): 5}, [])


def test_a_mirrored_pose_is_reported_by_camera(client):
    rig = axis_rig()
    rig["cameras"][0]["camera_to_ego"][1][0] = 1
    result = client.infer("bevdet-r50", point_frame(rig))
    assert warnings_in(result) == [(pb.WARNING_CODE_NOT_A_ROTATION, "front")]


def sum_of_4096_in_fp16(client, value):
    depth, features = np.ones((1, 1, 64, 64), "f2"), np.full((1, 64, 64, 8), value, "f2")
    frame = tensor_frame(axis_rig(), depth, features)
    return client.infer("one-cell", frame, dtype=pb.DATA_TYPE_FP16)


def test_4096_fp16_values_in_one_cell(client):
    assert grid_of(sum_of_4096_in_fp16(client, 1)).ravel().tolist() == [4096] * 8


def test_a_sum_that_fp16_cannot_hold_fails_the_frame(client):
    result = sum_of_4096_in_fp16(client, 16)
    assert (result.status.code, list(result.outputs)) == (INVALID_ARGUMENT, [])
    assert "use an fp32 grid" in result.status.message


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_logits_of_145_and_channels_first_features(client, dtype):
    noise, features = random_tensors(3, 24, dtype=dtype)
    logits = (145 - 9 * noise).astype(dtype)
    weights = np.exp(logits.astype(float) - 145)
    frame = tensor_frame(ring_rig(3), weights / weights.sum(axis=1, keepdims=True), features)
    expected = grid_of(client.infer("bevdet-r50", frame))
    del frame.inputs[:]
    planar = tensor("features", features.transpose(0, 3, 1, 2), layout=pb.LAYOUT_CHANNELS_FIRST)
    frame.inputs.extend([planar, tensor("depth_logits", logits)])
    assert expected.any()
    np.testing.assert_allclose(grid_of(client.infer("bevdet-r50", frame)), expected, atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("bad", [np.nan, -np.inf])
@pytest.mark.parametrize("name", ["depth", "features"])
def test_a_non_finite_input_fails_its_frame_even_if_it_misses_the_grid(client, name, bad, dtype):
    tensors = dict(
        zip(("depth", "features"), (t.astype(dtype) for t in point_tensors()), strict=True)
    )
    tensors[name].flat[-1] = bad
    result = client.infer("bevdet-r50", tensor_frame(axis_rig((0, 0, 99)), *tensors.values()))
    assert result.status.code == INVALID_ARGUMENT
    assert result.status.message == f"inputs: there is NaN or infinity in {name}"
