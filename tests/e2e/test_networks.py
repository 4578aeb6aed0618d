"""Encoders and heads under each runtime. What they give is checked against PyTorch."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import torch
import yaml
from PIL import Image

from tests.e2e import networks
from tests.e2e.conftest import serve
from tests.e2e.networks import CHANNELS, DEPTHS, HEIGHT, WIDTH
from tests.e2e.scenes import ring_rig
from tests.e2e.wire import (
    INVALID_ARGUMENT,
    Client,
    array_of,
    grid_of,
    image,
    pb,
    rig_message,
    tensor,
    tensor_frame,
    write_sample,
)

MEAN, DEVIATION = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]


@pytest.fixture(scope="module", params=["onnx", "pt"])
def server(backend, request, tmp_path_factory):
    config = tmp_path_factory.mktemp("networks") / "models.yaml"
    config.write_text(yaml.safe_dump({"models": networks.models(config.parent, request.param)}))
    # One GPU named twice stands for two, each with its own lanes and networks.
    yield from serve("--backend", backend, "--config", config, "--gpus", "0,0", "--lanes", "2")


@pytest.fixture(scope="module")
def client(server):
    return Client(server)


class Scene:
    """Cameras at twice the input's size, with noise for pictures."""

    def __init__(self, cameras, seed=0):
        self.rig = ring_rig(cameras, seed)
        for camera in self.rig["cameras"]:
            camera.update(width=2 * WIDTH, height=2 * HEIGHT, distortion=None)
            camera["intrinsics"] = [[150, 0, 97], [0, 151, 62], [0, 0, 1]]
        shape = cameras, 2 * HEIGHT, 2 * WIDTH, 3
        self.pixels = np.random.default_rng(seed).integers(0, 256, shape, np.uint8)

    def frame(self, *extras):
        names = (camera["name"] for camera in self.rig["cameras"])
        images = [image(n, "RGB8", p.tobytes()) for n, p in zip(names, self.pixels, strict=True)]
        return pb.Frame(rig=rig_message(self.rig), inputs=[*images, *extras])

    def stages(self, client):
        resized = [Image.fromarray(p).resize((WIDTH, HEIGHT), Image.BICUBIC) for p in self.pixels]
        planes = (np.array(resized)[..., ::-1] - MEAN) / DEVIATION
        planes = torch.tensor(planes).float().permute(0, 3, 1, 2)
        logits, features = networks.split(networks.CONV, planes)
        depth, features = logits.softmax(1).numpy(), features.permute(0, 2, 3, 1).numpy()
        grid = grid_of(client.infer("joined", tensor_frame(self.rig, depth, features)))
        return {"input": planes.numpy(), "depth": depth, "features": features, "grid": grid}


def outputs(client, model, frame, *names):
    (result,) = client.batch(model, [frame], names)
    assert result.status.code == 0, result.status.message
    assert [output.name for output in result.outputs] == list(names)
    return {output.name: array_of(output) for output in result.outputs}


def assert_close(actual, expected):
    """Loose enough for fp16, and for the TF32 in which a GPU convolves fp32."""
    assert actual.shape == expected.shape
    assert np.linalg.norm(actual - expected) < 2e-3 * np.linalg.norm(expected)


@pytest.mark.parametrize("cameras", [1, 7, 32])
@pytest.mark.parametrize("model", networks.ENCODERS)
def test_every_form_of_encoder_gives_pytorchs_stages(client, model, cameras):
    scene = Scene(cameras)
    expected = scene.stages(client)
    if model == "nhwc":
        expected["input"] = expected["input"].transpose(0, 2, 3, 1)
    for name, array in outputs(client, model, scene.frame(), *expected).items():
        assert_close(array, expected[name])
    assert_close(grid_of(client.infer(model, scene.frame())), expected["grid"])


@pytest.mark.parametrize(
    ("model", "red"), [("joined", (-2.118, -2.036, 2.640)), ("rgb", (2, 0, 0))]
)
def test_pure_red_is_normalised_as_configured(client, model, red):
    scene = Scene(1)
    scene.pixels[:] = 255, 0, 0
    planes = outputs(client, model, scene.frame(), "input")["input"]
    np.testing.assert_allclose(planes[0, :, 5, 7], red, atol=5e-4)


def test_calibration_and_request_inputs_reach_the_encoder(client):
    scene = Scene(3)
    scene.rig["ego_to_grid"] = [[0.9, 0.1, 0, 0], [-0.2, -0.8, 0, 0], [0, 0, 1.1, 0]]
    lidar = np.arange(3, dtype=np.float16).reshape(3, 1, 1, 1) * np.ones((1, HEIGHT, WIDTH), "f2")
    features = outputs(client, "extras", scene.frame(tensor("lidar", lidar)), "features")[
        "features"
    ]
    for i, camera in enumerate(scene.rig["cameras"]):
        lens, resize, bda = [150, 151, 97, 62], [0.5, 0, 0, 0, 0.5, 0], [0.9, 0.1, -0.2, -0.8, 1.1]
        expected = [*lens, *resize, *bda, *np.ravel(camera["camera_to_ego"][:3]), i]
        np.testing.assert_allclose(features[i, 2, 3], expected, rtol=1e-6)


def test_a_missing_or_misshapen_input_is_named(client):
    scene = Scene(2)
    wrong = tensor("lidar", np.zeros((1, 1, HEIGHT, WIDTH)))
    missing, misshapen = client.batch("extras", [scene.frame(), scene.frame(wrong)])
    assert missing.status.code == misshapen.status.code == INVALID_ARGUMENT
    assert "lidar is missing" in missing.status.message
    assert "[1, 1, 64, 96]" in misshapen.status.message
    assert "[2, 1, 64, 96]" in misshapen.status.message


def test_the_head_answers_beside_the_grid_or_instead_of_it(client):
    scene = Scene(4)
    both = outputs(client, "head", scene.frame(), "positive", "grid", "twice", "peaks")
    grid = both["grid"][None]
    np.testing.assert_array_equal(both["twice"], grid[:, :2] * 2, strict=True)
    np.testing.assert_array_equal(
        both["peaks"], grid.reshape(1, CHANNELS, -1).argmax(2), strict=True
    )
    np.testing.assert_array_equal(both["positive"], grid.sum(1) > 0, strict=True)
    stages = scene.stages(client)
    for frame in (scene.frame(), tensor_frame(scene.rig, stages["depth"], stages["features"])):
        assert_close(outputs(client, "head", frame, "twice")["twice"], both["twice"])


def test_non_finite_values_around_a_network_are_reported(client):
    scene = Scene(1)
    lidar = tensor("lidar", np.full((1, 1, HEIGHT, WIDTH), np.nan))
    assert "other inputs" in client.infer("extras", scene.frame(lidar)).status.message
    depth, features = np.zeros((1, DEPTHS, 4, 6)), np.full((1, 4, 6, CHANNELS), 3e38)
    depth[0, 1, 2, 3] = 1
    # A head's own tensors show their NaN, and a head may mask with infinity.
    (warning,) = client.infer(
        "head", tensor_frame(scene.rig, depth, features), name="twice"
    ).warnings
    assert warning.message == "there is NaN or infinity in the head's outputs"


def test_the_encoder_gets_the_listed_order_and_the_caller_its_own(client):
    scene = Scene(3)
    lidar = np.arange(3.0).reshape(3, 1, 1, 1) * np.ones((1, HEIGHT, WIDTH))
    (result,) = client.batch("numbered", [scene.frame(tensor("lidar", lidar))], ["features"])
    assert [camera.name for camera in result.cameras] == ["camera 0", "camera 1", "camera 2"]
    # Each camera's features are the number of its row in the encoder, and its lidar image.
    assert array_of(result.outputs[0])[:, 0, 0].tolist() == [[1, 0], [2, 1], [0, 2]]


def test_outputs_that_cannot_be_given_are_refused(client):
    scene = Scene(1)
    with pytest.raises(grpc.RpcError, match="this model has grid, twice, peaks"):
        client.batch("head", [scene.frame()], ["thrice"])
    with pytest.raises(grpc.RpcError, match="only the grid's can be chosen"):
        client.infer("head", scene.frame(), name="twice", dtype=pb.DATA_TYPE_FP16)
    frame = tensor_frame(scene.rig, np.ones((1, DEPTHS, 4, 6)), np.ones((1, 4, 6, 5)))
    assert "the head takes 6" in client.infer("head", frame, name="twice").status.message
    assert "needs images" in client.infer("head", frame, name="depth").status.message


@pytest.mark.parametrize("model", ["joined", "fixed"])
def test_concurrent_frames_each_get_their_own_grid(server, client, model):
    scenes = [Scene(1 + seed % 5, seed) for seed in range(12)]
    alone = [grid_of(client.infer(model, scene.frame())) for scene in scenes]
    with ThreadPoolExecutor(len(scenes)) as threads:
        crowded = threads.map(lambda s: Client(server).batch(model, [s.frame()] * 6), scenes)
    for expected, results in zip(alone, crowded, strict=True):
        for result in results:
            assert_close(grid_of(result), expected)
            if model == "fixed":
                assert grid_of(result).tobytes() == expected.tobytes()
                assert result.encoder_batch_frames == 1
    assert server.metrics()[f'bevserve_encoder_batch_frames_count{{model="{model}"}}'] >= 84


def test_the_models_describe_their_tensors(client):
    models = {model.name: model for model in client.models().models}
    assert models["head"].grid.channels == CHANNELS
    assert [(t.name, t.shape) for t in models["extras"].tensors] == [("lidar", [-1, 1, 64, 96])]
    assert [t.dtype for t in models["head"].tensors] == [1, pb.DATA_TYPE_INT64, pb.DATA_TYPE_BOOL]
    assert len({models[name].hash for name in ("joined", "two", "rgb", "head")}) == 4


def test_bevctl_sends_extra_inputs_and_writes_each_output(server, tmp_path):
    scene = Scene(2)
    sample = write_sample(tmp_path / "sample", scene.rig, lidar=np.full((2, 1, HEIGHT, WIDTH), 7.0))
    for camera, pixels in zip(scene.rig["cameras"], scene.pixels, strict=True):
        Image.fromarray(pixels).save(sample / f"{camera['name']}.png")
    out = tmp_path / "new/folder"
    for model, names in (("extras", "features"), ("head", "peaks,positive")):
        done = server.bevctl(
            "infer", sample, "--model", model, "--outputs", names, "--out-dir", out
        )
        assert done.returncode == 0, done.stderr
    assert (np.load(out / "features.npy")[..., 27] == 7).all()
    assert np.load(out / "peaks.npy").dtype == np.int64
    assert np.load(out / "positive.npy").dtype == bool
    done = server.bevctl(
        "infer", sample, "--model", "head", "--outputs", "peaks", "--out", out / "x"
    )
    assert "--out needs grid" in done.stderr
