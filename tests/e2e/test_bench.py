"""`bevctl bench --rigs`. test_bevctl.py has its closed loop and its fixed rate."""

import json
import signal
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from examples.local_server import BIN, Server
from tests.e2e.scenes import axis_rig, random_tensors, ring_rig
from tests.e2e.stage import Stage, until
from tests.e2e.test_video import HEIGHT, KEY, MODELS, WIDTH, packets_of
from tests.e2e.wire import write_sample

# The run is a whole number of periods, so each rig has four frames in it, whatever its phase.
RIGS = "--rigs", "3", "--hz", "10", "--seconds", "0.4", "--warmup", "0.1"
SHARED = "--shared-memory-mib", "8"


@pytest.fixture(scope="module")
def sockets():
    """A socket's path must be short."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@pytest.fixture(scope="module")
def sharing(config, sockets):
    flags = "--shared-memory-socket", sockets / "memory", "--unix-socket", sockets / "rpc"
    with Server(
        "--backend", "cpu", "--config", config, "--shared-memory-mib=128", *flags
    ) as server:
        yield server


@pytest.fixture
def tensors(tmp_path):
    depth, features = random_tensors(2, 3)
    return write_sample(tmp_path / "tensors", ring_rig(2), depth=depth, features=features)


def start_bench(target, sample, *flags):
    command = [BIN / "bevctl", "bench", sample, "--json", "--target", target, *flags]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def result_of(bench):
    output, _ = bench.communicate()
    assert bench.returncode == 0
    return json.loads(output)


@pytest.mark.parametrize(
    ("unix", "flags"), [(False, ()), (True, ("--stream",)), (True, SHARED)], ids=str
)
def test_rigs_account_for_every_frame_due(sharing, sockets, tensors, unix, flags):
    target = f"unix:{sockets}/rpc" if unix else sharing.target
    result = result_of(start_bench(target, tensors, "--model", "xy", *RIGS, *flags))
    assert (result["frames"] + result["unsent"], result["cached_plans"]) == (12, 0)
    assert (result["reply_bytes"] < 4096) == (flags == SHARED)
    for share in ("p50", "p99"):
        assert 0 < result["server_ms"][share] < result["latency_ms"][share]


def test_rigs_send_images(sharing, tmp_path):
    sample = write_sample(tmp_path, axis_rig())
    Image.new("RGB", (704, 256), "red").save(sample / "front.jpg")
    result = sharing.bench(sample, "--model", "pixels", *RIGS)
    assert result["frames"] + result["unsent"] == 12
    assert "encode" in result["median_ms"]


def test_a_rig_sends_on_while_its_frames_are_unanswered(tmp_path):
    rig = axis_rig()
    rig["cameras"][0].update(width=1, height=1)
    ones = np.ones((1, 1, 1, 1))
    sample = write_sample(tmp_path / "sample", rig, depth=ones, features=ones)
    flags = "--model", "row", "--outputs", "zero", "--rigs", "1", "--hz", "50", "--warmup", "0"
    with Stage("cpu", tmp_path) as stage:
        bench = start_bench(stage.target, sample, *flags, "--seconds", "100")
        try:
            # The first frame is bevctl's trial of the sample.
            until(lambda: sum(v for k, v in stage.metrics().items() if "frames_total" in k) > 1)
            stage.order("hold").touch()
            stage.await_total(4, "bevserve_open_calls")
        finally:
            stage.release()
            bench.send_signal(signal.SIGINT)
            result = result_of(bench)
    assert result["frames"] >= 4
    assert result["seconds"] < 100


def test_the_seed_chooses_the_phases(sharing, tensors):
    def due(seed):
        """How many rigs have their phase in the first quarter of the period."""
        flags = "--rigs", "24", "--hz", "2", "--seconds", "0.125", "--warmup", "0", "--seed", seed
        result = sharing.bench(tensors, "--model", "xy", *flags)
        return result["frames"] + result["unsent"]

    first, again, other = due("0"), due("0"), due("1")
    assert 0 < first == again < 24
    assert other != first


def test_rigs_that_cannot_run_say_why(sharing, tensors):
    def error(*flags):
        done = sharing.bevctl("bench", tensors, "--model", "xy", *flags)
        assert (done.returncode != 0, done.stdout) == (True, "")
        return done.stderr

    assert "excludes" in error("--rigs", "2", "--clients", "2")
    assert "excludes" in error("--rigs", "2", "--rate", "2")
    assert "--hz requires --rigs" in error("--hz", "10")
    assert "--hz" in error("--rigs", "2", "--hz", "0")
    assert " of 3: the server gave no shared memory" in error(*RIGS, "--shared-memory-mib", "50")


@pytest.fixture
def video(tmp_path):
    """The server's flags, and a sample whose files start between key frames."""
    (tmp_path / "models.yaml").write_text(MODELS)
    camera = axis_rig()["cameras"][0] | {"width": WIDTH, "height": HEIGHT}
    rig = {"cameras": [camera | {"name": codec} for codec in ("H264", "H265")]}
    sample = write_sample(tmp_path / "sample", rig)
    for codec in "H264", "H265":
        packets = packets_of(codec, more="slices=2:pools=2:ctu=16:repeat-headers=1:aud=1")
        (sample / f"{codec}.{codec.lower()}").write_bytes(b"".join(packets[KEY - 2 :]))
    return ("--backend", "cpu", "--config", tmp_path / "models.yaml"), sample


def test_video_files_play_in_a_loop(video):
    flags, sample = video
    with Server(*flags) as server:
        rigs = "--rigs=2", "--hz=50", "--seconds=0.5", "--warmup=0"
        result = server.bench(sample, "--model=pixels", *rigs)
        assert (result["frames"] + result["unsent"], result["failures"]) == (50, {})
        (sample / "H264.h264").write_bytes(b"\0\0\0\x20ftypisom")
        assert "H264 has no key frame" in server.bevctl("bench", sample, "--model=pixels").stderr


def test_video_goes_on_across_a_lost_server(video):
    def await_frames(server):
        until(lambda: server.metrics()['bevserve_frames_total{code="OK",model="pixels"}'] > 2 * KEY)

    flags, sample = video
    with Server(*flags) as first:
        load = "--model=pixels", "--clients=3", "--retries=100", "--warmup=0", "--seconds=100"
        bench = start_bench(first.target, sample, *load)
        try:
            await_frames(first)
            first.process.kill()
            first.stop()
            with Server(*flags, listen=first.target) as second:
                await_frames(second)
                bench.send_signal(signal.SIGINT)
                assert result_of(bench)["failures"] == {}
        finally:
            bench.kill()
