"""Models that name the cameras that they expect."""

import numpy as np
import pytest
from PIL import Image

from tests.e2e.conftest import serve
from tests.e2e.scenes import random_tensors, ring_rig
from tests.e2e.wire import (
    INVALID_ARGUMENT,
    Client,
    grid_of,
    image,
    pb,
    rig_message,
    tensor_frame,
    warnings_in,
    write_sample,
)

MODELS = """
models:
  - {name: any, preset: bevdet-r50, encoder: colour}
  - {name: warns, preset: bevdet-r50, encoder: colour, cameras: [camera 0, camera 1, camera 2],
     strict_cameras: false}
  - {name: strict, preset: bevdet-r50, encoder: colour, cameras: [camera 0, camera 1, camera 2]}
"""
RIG = ring_rig(3)
WITHOUT_1 = {"cameras": RIG["cameras"][::2]}


@pytest.fixture(scope="module")
def server(backend, tmp_path_factory):
    config = tmp_path_factory.mktemp("cameras") / "models.yaml"
    config.write_text(MODELS)
    yield from serve("--backend", backend, "--config", config)


@pytest.fixture(scope="module")
def client(server):
    return Client(server)


def frame(rig, cameras, **fields):
    images = [
        image(c["name"], "GREY8", b"\x80" * (c["width"] * c["height"])) for c in cameras["cameras"]
    ]
    return pb.Frame(rig=rig and rig_message(rig), inputs=images, **fields)


def motion(rig):
    still = np.eye(4).ravel()
    poses = [{"camera": camera["name"], "ego_to_world": still} for camera in rig["cameras"]]
    return {"reference_to_world": still, "cameras": poses}


def test_a_missing_camera_is_named_and_its_last_image_is_not_used(server, client):
    frames = [
        frame(RIG, RIG),
        frame(None, WITHOUT_1),
        frame(None, RIG),
        frame(WITHOUT_1, WITHOUT_1),
    ]
    frames += [frame(RIG, WITHOUT_1, ego_motion=motion(posed)) for posed in (RIG, WITHOUT_1)]
    whole, silent, back, *others = client.stream("warns", frames)
    expected = grid_of(client.infer("any", frame(WITHOUT_1, WITHOUT_1)))
    for result in (silent, *others):
        assert warnings_in(result) == [(pb.WARNING_CODE_MISSING_CAMERA, "camera 1")]
        assert [camera.name for camera in result.cameras] == ["camera 0", "camera 2"]
        np.testing.assert_array_equal(grid_of(result), expected)
    assert warnings_in(whole) == warnings_in(back) == []
    assert grid_of(whole).tobytes() == grid_of(back).tobytes() != expected.tobytes()
    assert server.metrics()['bevserve_missing_cameras_total{camera="camera 1",model="warns"}'] == 4


def test_tensors_are_checked_by_their_rig(client):
    fewer = client.infer("warns", tensor_frame(WITHOUT_1, *random_tensors(2, 1)))
    assert warnings_in(fewer) == [(pb.WARNING_CODE_MISSING_CAMERA, "camera 1")]
    more = client.infer("warns", tensor_frame(ring_rig(4), *random_tensors(4, 1)))
    assert warnings_in(more) == [(pb.WARNING_CODE_UNEXPECTED_CAMERA, "camera 3")]


def test_by_default_a_frame_that_lacks_a_camera_fails(client):
    lacking, whole = client.stream("strict", [frame(RIG, WITHOUT_1), frame(None, RIG)])
    assert lacking.status.code == INVALID_ARGUMENT
    assert 'expects the camera "camera 1"' in lacking.status.message
    assert grid_of(whole).any()


def test_bevctl_leaves_a_missing_image_to_the_model(server, tmp_path):
    sample = write_sample(tmp_path / "sample", RIG)
    for camera in WITHOUT_1["cameras"]:
        Image.new("L", (camera["width"], camera["height"])).save(sample / f"{camera['name']}.png")
    done = server.bevctl("infer", sample, "--model", "warns")
    assert (done.returncode, 'warning: the model expects the camera "camera 1"' in done.stderr) == (
        0,
        True,
    )
    assert server.bevctl("infer", sample, "--model", "any").returncode == 1
