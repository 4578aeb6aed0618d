"""What `bevctl` sends to models with history or a lidar."""

import json
import signal
import subprocess

import numpy as np
import pytest
import torch
import yaml
from PIL import Image

from examples.local_server import BIN, Server
from tests.e2e import networks
from tests.e2e.networks import HEIGHT, WIDTH
from tests.e2e.scenes import axis_rig, point_tensors
from tests.e2e.stage import until
from tests.e2e.wire import write_sample

TEMPORAL = """
models:
  - {name: spaced, preset: bevdet-r50, channels: 1, history: {frames: 3, spacing_seconds: 0.5}}
  - {name: consecutive, preset: bevdet-r50, channels: 1, history: {frames: 1}}
"""
JOINED = "--outputs", "joined_grid"


@pytest.fixture(scope="module")
def temporal_flags(tmp_path_factory):
    config = tmp_path_factory.mktemp("temporal") / "models.yaml"
    config.write_text(TEMPORAL)
    return "--backend", "cpu", "--config", config


@pytest.fixture(scope="module")
def temporal(temporal_flags):
    with Server(*temporal_flags) as server:
        yield server


@pytest.fixture
def sample(tmp_path):
    depth, features = point_tensors()
    return write_sample(tmp_path, axis_rig(), depth=depth, features=features)


def test_models_shows_history(temporal):
    table = temporal.bevctl("models").stdout
    assert "history: 3 earlier frames, 0.5 s apart" in table
    assert "history: 1 earlier frame, consecutive" in table


def test_infer_gives_a_lone_frame_a_pose_and_says_that_it_has_no_history(temporal, sample):
    done = temporal.bevctl("infer", sample, "--model", "spaced", *JOINED, "--out-dir", sample)
    assert (done.returncode, done.stderr) == (0, "")
    assert "0 of 3 earlier frames: a lone frame is sent as the start of a scene" in done.stdout
    assert np.load(sample / "joined_grid.npy").sum(axis=(1, 2)).tolist() == [5] * 4


@pytest.mark.parametrize(
    ("model", "flags"),
    [("spaced", ()), ("spaced", ("--hz", "2")), ("consecutive", ("--rigs", "2"))],
    ids=str,
)
def test_every_frame_that_a_stream_times_has_a_full_history(temporal, sample, model, flags):
    timing = "--seconds", "0.3", "--warmup", "0"
    result = temporal.bench(sample, "--model", model, *JOINED, "--stream", *timing, *flags)
    assert result["full_histories"] == result["frames"] > 0
    assert "history" in result["median_ms"]


def test_calls_have_no_history(temporal, sample):
    timing = "--seconds", "0.2", "--warmup", "0"
    result = temporal.bench(sample, "--model", "spaced", *JOINED, *timing)
    assert (result["frames"] > 0, result["full_histories"]) == (True, 0)


def test_a_stream_keeps_its_full_history_when_its_server_is_killed(temporal_flags, sample):
    def await_frames(server):
        until(lambda: sum(v for k, v in server.metrics().items() if "frames_total" in k) > 60)

    flags = "--model", "spaced", *JOINED, "--stream", "--retries", "100", "--json"
    with Server(*temporal_flags) as first:
        command = [BIN / "bevctl", "bench", sample, *flags, "--target", first.target]
        bench = subprocess.Popen([*command, "--seconds=999", "--warmup=0"], stdout=subprocess.PIPE)
        try:
            await_frames(first)
            first.process.kill()
            first.process.wait()
            with Server(*temporal_flags, listen=first.target) as second:
                await_frames(second)
                bench.send_signal(signal.SIGINT)
                result = json.loads(bench.communicate()[0])
        finally:
            bench.kill()
    assert (result["full_histories"], result["failures"]) == (result["frames"], {})


def test_points_are_sent_to_an_encoder_that_takes_them(tmp_path):
    def encode(conv, images, lidar):
        return networks.split(conv, images)[0], torch.max_pool2d(lidar, networks.STRIDE)

    examples = networks.IMAGES | {"lidar": networks.EXTRAS["lidar"]}
    encoder = networks.write(tmp_path, "lidar", "pt", encode, examples)
    encoder["inputs"] = [{"name": "lidar", "from": "points"}]
    config = tmp_path / "models.yaml"
    config.write_text(
        yaml.safe_dump({"models": [{"name": "m", **networks.VIEW, "encoder": encoder}]})
    )
    rig = axis_rig((0, 0, 1.5))
    intrinsics = [[50, 0, 40], [0, 50, 24], [0, 0, 1]]
    rig["cameras"][0].update(width=WIDTH, height=HEIGHT, intrinsics=intrinsics)
    sample = write_sample(tmp_path / "sample", rig, points=np.array([[7, 0, 1.5, 0.3]]))
    Image.new("RGB", (WIDTH, HEIGHT)).save(sample / "front.png")
    command = "infer", sample, "--model", "m", "--outputs", "features", "--out-dir", sample
    with Server("--backend", "cpu", "--config", config) as server:
        done = server.bevctl(*command)
        assert done.returncode == 0, done.stderr
        assert np.load(sample / "features.npy")[0, 1, 2, 0] == pytest.approx(7)
        (sample / "points.npy").unlink()
        assert "points.npy: No such file" in server.bevctl(*command).stderr
