"""The inputs that the server makes for an encoder: a lidar's depth image, and those for stereo."""

import json

import numpy as np
import pytest
import torch
from torch.nn import functional

from bevserve import Client, EgoMotion, Frame, ServerError
from tests.e2e import networks
from tests.e2e.conftest import serve
from tests.e2e.vehicle import RIG, VIEW, ego_pose, picture

IMAGES = torch.zeros(3, 3, 24, 32)
BINS = 16
ANY_OF_THREE = {"cameras": list(RIG.names), "strict_cameras": False}


def with_depths(features):
    return features[:, :1].expand(-1, BINS, -1, -1) * 0, features


def show_lidar(_, images, lidar):
    return with_depths(functional.pixel_unshuffle(lidar + images[:, :1] * 0, 2))


def show_stereo(_, images, then, motion, valid):
    """Its features are 3 planes of this frame, 3 of the earlier one, 16 of motion, and 1."""
    now = functional.avg_pool2d(images, 2)
    numbers = torch.cat([motion.flatten(1), valid], 1)[..., None, None].expand(-1, -1, 12, 16)
    return *with_depths(torch.cat([now, then, numbers], 1)), now


@pytest.fixture(scope="module")
def server(backend, tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    lidar = networks.write(folder, "lidar", "pt", show_lidar, {"a": IMAGES, "b": IMAGES[:, :1]})
    lidar["inputs"] = [{"name": "lidar", "from": "points"}]
    shapes = IMAGES.shape, (3, 3, 12, 16), (3, 4, 4), (3, 1)
    stereo = networks.write(
        folder, "stereo", "pt", show_stereo, dict(enumerate(map(torch.zeros, shapes)))
    )
    stereo["outputs"] = ["depth", "features", "now"]
    stereo["inputs"] = [
        {"name": "then", "from": "earlier", "output": "now", "shape": [3, 12, 16]},
        {"name": "motion", "from": "camera_motion"},
        {"name": "valid", "from": "has_earlier"},
    ]
    models = {
        "lidar": {"encoder": lidar | {"batch": 3}},
        "stereo": {"encoder": stereo | {"batch": [3, 6]}, "history": {"frames": 0}},
        "listed": {"encoder": stereo | {"batch": 3}, "history": {"frames": 0}} | ANY_OF_THREE,
        "temporal": {"encoder": "colour", "history": {"frames": 2}},
    }
    entries = [{"name": name, **VIEW, **entry} for name, entry in models.items()]
    (folder / "models.yaml").write_text(json.dumps({"models": entries}))
    yield from serve("--backend", backend, "--config", folder / "models.yaml")


@pytest.fixture(scope="module")
def client(server):
    with Client(server.target) as connected:
        yield connected


def frame(n, **fields):
    pose = ego_pose(n / 2)
    return Frame(
        RIG,
        images={name: picture(n, name) for name in RIG.names},
        ego_motion=EgoMotion(pose, dict.fromkeys(RIG.names, pose)),
        **fields,
    )


def test_the_depth_image_has_the_last_point_in_each_pixel(client):
    points = np.random.default_rng(0).uniform(-9, 9, (9000, 5)).astype(np.float32)
    result = client.infer_frame("lidar", frame(0, points=points), outputs=["features"])
    images = functional.pixel_shuffle(torch.tensor(result.array).movedim(3, 1), 2)[:, 0]
    for image, camera in zip(images, RIG.cameras, strict=True):
        to_camera = np.linalg.inv(camera.camera_to_ego)
        seen = points[:, :3] @ to_camera[:3, :3].T + to_camera[:3, 3]
        expected = np.zeros((24, 32))
        for u, v, depth in seen @ (result.image_to_input[camera.name] @ camera.intrinsics).T:
            if depth > 0 and 0 <= u / depth < 32 and 0 <= v / depth < 24:
                expected[int(v / depth), int(u / depth)] = depth
        assert np.count_nonzero(expected) > 300
        np.testing.assert_allclose(image, expected, rtol=1e-6)


def test_no_points_make_an_empty_image_but_they_must_be_sent(client):
    empty = frame(0, points=np.zeros((0, 3), np.float32))
    assert not client.infer_frame("lidar", empty, outputs=["features"]).array.any()
    with pytest.raises(ServerError, match="points is missing"):
        client.infer_frame("lidar", frame(0))


def test_stereo_gets_the_earlier_output_and_each_cameras_motion(client):
    results = [
        r.array for r in client.stream("stereo", map(frame, range(12)), outputs=["features"])
    ]
    assert not results[0][..., 3:6].any()
    np.testing.assert_array_equal(results[0][:, 0, 0, 6:], [[*np.eye(4).flat, 0]] * 3)
    for n in range(1, 12):
        np.testing.assert_array_equal(results[n][..., 3:6], results[n - 1][..., :3])
        for numbers, camera in zip(results[n][:, 0, 0, 6:], RIG.cameras, strict=True):
            then, now = (ego_pose(m / 2) @ camera.camera_to_ego for m in (n - 1, n))
            np.testing.assert_allclose(numbers, [*(np.linalg.inv(then) @ now).flat, 1], atol=1e-5)


def test_a_camera_that_misses_a_frame_costs_the_others_no_stereo(client):
    frames = [frame(n) for n in range(4)]
    del frames[1].images["CAM_BACK"]
    results = list(client.stream("listed", frames, outputs=["features"]))
    assert not [w for result in results for w in result.warnings if "history" in w.code]
    whole, lacking, back, later = (result.array for result in results)
    np.testing.assert_array_equal(lacking[..., 3:6], whole[1:, ..., :3])
    np.testing.assert_array_equal(back[1:, ..., 3:6], lacking[..., :3])
    assert (back[:, 0, 0, -1].tolist(), back[0, ..., 3:6].any()) == ([0, 1, 1], False)
    np.testing.assert_array_equal(later[..., 3:6], back[..., :3])


@pytest.mark.parametrize(("model", "output"), [("stereo", "features"), ("temporal", "joined_grid")])
def test_a_damaged_jpeg_never_enters_the_history(client, model, output):
    """A GPU decodes the files before they are checked, and then runs such a frame again."""
    frames = [frame(n) for n in range(9)]
    file = frames[2].images["CAM_FRONT"]
    frames[2].images["CAM_FRONT"] = file[: len(file) * 2 // 3] + file[-2:]
    file = frames[5].images["CAM_FRONT"]
    frames[5].images["CAM_FRONT"] = file[:-2] + bytes(range(1, 200)) + file[-2:]
    results = list(client.stream(model, frames, outputs=[output]))
    assert [n for n, result in enumerate(results) if result.error] == [2, 5]
    del frames[5], results[5], frames[2], results[2]
    for result, clean in zip(results, client.stream(model, frames, outputs=[output]), strict=True):
        np.testing.assert_array_equal(result.array, clean.array)
