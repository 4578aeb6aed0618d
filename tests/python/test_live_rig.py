"""LiveRig with a server, and the ROS messages that it is fed from."""

import json
import re
import subprocess
import sys
import threading
from types import SimpleNamespace as Message

import numpy as np
import pytest
import yaml
from grpc import StatusCode

from bevserve import Client, InputError, LiveRig, Rig, ServerError, ros
from examples.local_server import ROOT, Server
from tests.python.test_live_frames import MS, START, rig_of

RIG = rig_of("ab", stationary=True)
VIEW = {"preset": "bevdet-r50", "encoder": "colour", "cameras": RIG.names}
MODELS = [VIEW | {"name": "strict"}, VIEW | {"name": "lenient", "strict_cameras": False}]
PICTURE = np.full((256, 704, 3), 200, np.uint8)


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    config = tmp_path_factory.mktemp("live") / "models.yaml"
    config.write_text(json.dumps({"models": MODELS}))
    return "--backend", "cpu", "--config", config


@pytest.fixture(scope="module")
def client(flags):
    with Server(*flags) as server, Client(server.target) as connected:
        yield connected


def push(live, n, names="ab", picture=PICTURE):
    for name in names:
        live.push_image(name, START + n * 100 * MS, picture)


def test_a_result_is_that_of_the_images_as_they_were_pushed(client):
    with LiveRig(client, "strict", RIG) as live:
        buffer = PICTURE.copy()
        push(live, 0, picture=buffer)
        buffer[:] = 0
        live.close()
        (result,) = live
        with pytest.raises(InputError, match="it was closed"):
            push(live, 1)
    assert result.timestamp_ns == START
    np.testing.assert_array_equal(result, client.infer("strict", RIG, [PICTURE] * 2))


def test_the_deadline_passes_with_no_further_push_and_the_model_decides(client):
    with LiveRig(client, "strict", RIG) as strict, LiveRig(client, "lenient", RIG) as lenient:
        for live in strict, lenient:
            push(live, 0, "b")
        assert "'a' has pushed no image" in next(strict).error.message
        assert [(w.code, w.camera) for w in next(lenient).warnings] == [("missing_camera", "a")]


def test_bad_input_is_refused_and_the_rig_goes_on(client):
    with pytest.raises(InputError, match="unknown model"):
        LiveRig(client, "nope", RIG)
    with pytest.raises(InputError, match="deadline_ms"):
        LiveRig(client, "strict", RIG, deadline_ms=0.2)
    with (
        LiveRig(client, "strict", rig_of("ab", False)) as live,
        pytest.raises(InputError, match="transposed"),
    ):
        live.push_pose(START, np.eye(4) + np.eye(4, k=-3))
    with LiveRig(client, "strict", RIG, deadline_ms=10_000) as live:
        with pytest.raises(InputError, match="unknown camera"):
            push(live, 0, "c")
        with pytest.raises(InputError, match="takes no poses"):
            live.push_pose(START, np.eye(4))
        push(live, 5, picture=PICTURE.astype(float))
        assert "give uint8" in next(live).error.message
        with pytest.raises(InputError, match="call reset"):
            push(live, 0)
        live.reset()
        push(live, 0)
        assert next(live).error is None


def test_frames_that_nobody_reads_are_counted_and_not_kept(client):
    with LiveRig(client, "strict", RIG, deadline_ms=10_000) as live:
        for n in range(100):
            push(live, n)
        live.close()
        first, *rest = live
    assert (first.error.code, len(rest)) == (StatusCode.ABORTED, 7)
    assert first.error.message.startswith("93 frames")
    assert (rest[-1].timestamp_ns, rest[-1].error) == (START + 9900 * MS, None)


def test_it_goes_on_with_another_server(flags):
    with (
        Server(*flags) as first,
        Client(first.target, retries=100) as client,
        LiveRig(client, "strict", RIG, deadline_ms=10_000) as live,
    ):
        push(live, 0)
        assert next(live).error is None
        first.process.kill()
        first.stop()
        for n in range(1, 5):
            push(live, n)
        live.close()
        with Server(*flags, listen=first.target):
            codes = [result.error and result.error.code for result in live]
    assert codes == [StatusCode.ABORTED] * 3 + [None]


def test_a_server_that_stays_away_ends_the_loop_and_the_pushes(flags):
    with (
        Server(*flags) as server,
        Client(server.target, retries=1) as client,
        LiveRig(client, "strict", RIG) as live,
    ):
        server.stop()
        push(live, 0)
        with pytest.raises(ServerError, match="no bevserve answered"):
            next(live)
        with pytest.raises(InputError, match="its stream failed"):
            push(live, 1)


def test_the_example_of_the_manual(street, tmp_path, monkeypatch):
    trained = ROOT / "examples/detector/trained"
    (model,) = yaml.safe_load((trained / "models.yaml").read_text())["models"]
    model["cameras"] = [name.removeprefix("CAM_").lower() for name in model["cameras"]]
    for network in "encoder", "head":
        model[network]["path"] = str(trained / model[network]["path"])
    (tmp_path / "models.yaml").write_text(json.dumps({"models": [model | {"tracks": {}}]}))
    monkeypatch.chdir(street)
    callbacks, printed, answered = {}, [], threading.Semaphore(0)

    def drive():
        try:
            for n in range(2):
                header = Message(stamp=Message(sec=100, nanosec=n * 500 * MS), frame_id="odom")
                at, turn = Message(x=1000, y=0, z=0), Message(x=0, y=0, z=0, w=1)
                pose = Message(pose=Message(position=at, orientation=turn))
                callbacks["odom"](Message(header=header, child_frame_id="base_link", pose=pose))
                for name in list(callbacks)[1:]:
                    callbacks[name](Message(header=header, data=images[name]))
                answered.acquire(timeout=120)
        finally:
            names["live"].close()

    def subscribe(topic, callback):
        callbacks[topic.split("/")[1]] = callback
        if len(callbacks) > len(images):
            threading.Thread(target=drive).start()

    images = {name: (street / f"{name}.jpg").read_bytes() for name in Rig.load("rig.json").names}
    names = {"subscribe": subscribe, "print": lambda *v: (printed.append(v), answered.release())}
    code = re.findall(r"```py\n(.*?)```", (ROOT / "docs/live.md").read_text(), re.DOTALL)[0]
    with Server("--backend", "cpu", "--config", tmp_path / "models.yaml") as server:
        exec(code.replace("127.0.0.1:50051", server.target), names)
    assert [len(values) for values in printed] == [3, 3], printed
    (first, _, _), (second, _, centres) = printed
    assert set(first) & set(second)
    assert np.abs(centres[:, 0] - 1000).max() < 60


@pytest.mark.parametrize("case", [str.upper, str.lower], ids=["ROS 1", "ROS 2"])
def test_a_camera_comes_from_its_camera_info(case):
    k, d = [500, 0, 320, 0, 500, 240, 0, 0, 1], [-0.2, 0.1, 0, 0, 0]
    p = [450, 0, 320, 0, 0, 450, 240, 0, 0, 0, 1, 0]
    matrices = {case(key): v for key, v in zip("kdrp", (k, d, np.eye(3).ravel(), p), strict=True)}
    info = Message(width=640, height=480, distortion_model="plumb_bob", **matrices)
    with pytest.raises(InputError, match=r"front: .*give images='raw' or images='rectified'"):
        ros.camera_from_info("front", info, np.eye(4))
    raw = ros.camera_from_info("front", info, np.eye(4), images="raw")
    rectified = ros.camera_from_info("front", info, np.eye(4), images="rectified")
    assert (raw.intrinsics[0, 0], raw.distortion.coefficients) == (500, d)
    assert (rectified.intrinsics[0, 0], rectified.distortion) == (450, None)
    assert ros.stamp_of(Message(header=Message(stamp=Message(secs=2, nsecs=5)))) == 2 * 10**9 + 5


def test_it_loads_none_of_replays_optional_packages():
    code = """
import sys, bevserve
assert "scipy" not in sys.modules
from bevserve import LiveRig, ros
assert not {"av", "mcap", "rosbags", "pyarrow", "zstandard"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], cwd=ROOT / "client/python", check=True)
