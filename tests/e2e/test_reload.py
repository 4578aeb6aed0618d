"""Reloading the models: no frame is lost or mixed, and the old ones' memory is freed."""

import json
import queue
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from grpc import StatusCode

from bevserve import Client, EgoMotion, Frame, Rig, ServerError
from bevserve.tools.main import main
from examples.local_server import Server
from tests.e2e import networks, wire
from tests.e2e.scenes import axis_rig
from tests.e2e.stage import ONE_SLOT, Stream, frame, until, value_in
from tests.e2e.test_boxes import VIEW

OK, FAILED = (f'bevserve_model_reloads_total{{result="{word}"}}' for word in ("ok", "failed"))
ANSWER = {"outputs": ["answer"]}


def numbered(n):
    """Its grid sums to n."""
    ones, still = np.ones((1, 1, 1, 1), np.float32), EgoMotion(np.eye(4), {"front": np.eye(4)})
    return Frame(
        Rig.from_dict(axis_rig()),
        depth=ones,
        features=ones * n,
        features_layout="nhwc",
        ego_motion=still,
        timestamp_ns=n * 10**8,
    )


def scaling(folder, factor, grids=1, name=None):
    """A model whose answer is `factor` times the sum of each of its grids."""
    example = {"grid": torch.zeros(1, grids, 3, 4)}
    head = networks.write(
        folder, name or f"{factor}x{grids}", "pt", lambda _, x: x.sum((2, 3)) * factor, example
    )
    return {"head": head | ANSWER} | ({"history": {"frames": grids - 1}} if grids > 1 else {})


def answer(result):
    return result["answer"].ravel().tolist()


def write_config(folder, **models):
    entries = [{"name": name, **VIEW, **entry} for name, entry in models.items()]
    (folder / "next.yaml").write_text(json.dumps({"models": entries}))
    return (folder / "next.yaml").replace(folder / "models.yaml")


def reload(server, outcome=OK):
    before = server.metrics()[outcome]
    server.process.send_signal(signal.SIGHUP)
    until(lambda: server.metrics()[outcome] > before)


def loaded_models(server):
    return sum(v for name, v in server.metrics().items() if name.startswith("bevserve_loaded_"))


@pytest.fixture
def serve(backend):
    started = []

    def start(config, *flags):
        server = Server("--backend", backend, "--config", config, *flags)
        started.append((server, Client(server.target, retries=0)))
        return started[-1]

    yield start
    for server, client in started:
        client.close()
        assert server.stop() == 0, "".join(server.log)


def test_models_are_changed_added_and_removed(serve, tmp_path):
    server, client = serve(write_config(tmp_path, a=scaling(tmp_path, 2), gone={}))
    write_config(tmp_path, a=scaling(tmp_path, 3), new=scaling(tmp_path, 5))
    reload(server)
    assert list(client.models()) == ["a", "new"]
    assert answer(client.infer_frame("a", numbered(7), **ANSWER)) == [21]
    assert answer(client.infer_frame("new", numbered(7), **ANSWER)) == [35]
    with pytest.raises(ServerError, match="NOT_FOUND"):
        client.infer_frame("gone", numbered(7))
    assert server.metrics()['bevserve_frames_total{code="OK",model="new"}'] == 1
    until(lambda: loaded_models(server) == 2)


def test_a_key_that_is_not_in_the_hash_is_reloaded_too(serve, tmp_path):
    server, client = serve(write_config(tmp_path, a={}))
    before = client.model("a")
    write_config(tmp_path, a={"cameras": ["rear"]})
    reload(server)
    assert (client.model("a").hash, list(client.model("a").cameras)) == (before.hash, ["rear"])


@pytest.mark.parametrize("broken", ["yaml", "network"])
def test_a_bad_file_leaves_every_old_model_serving(serve, tmp_path, broken):
    config = write_config(tmp_path, a=scaling(tmp_path, 2))
    server, client = serve(config)
    (tmp_path / "damaged.pt").write_text("not a network")
    write_config(tmp_path, a=scaling(tmp_path, 3), b={"head": {"path": "damaged.pt"}})
    if broken == "yaml":
        config.write_text("models: [")
    reload(server, FAILED)
    assert answer(client.infer_frame("a", numbered(1), **ANSWER)) == [2]
    assert server.metrics()["bevserve_last_model_reload_failed"] == 1
    cause = {"yaml": "not valid YAML", "network": "damaged.pt"}[broken]
    until(lambda: any("keeping the old models" in line and cause in line for line in server.log))

    write_config(tmp_path, a=scaling(tmp_path, 3))
    reload(server)
    assert answer(client.infer_frame("a", numbered(1), **ANSWER)) == [3]
    assert server.metrics()["bevserve_last_model_reload_failed"] == 0


def test_a_frame_under_way_ends_on_the_model_that_it_began_with(start):
    stage = start(*ONE_SLOT)
    old = next(model.hash for model in stage.client.models().models if model.name == "row")
    stream = stage.hold(Stream, value=3)
    config = stage.folder / "models.yaml"
    entry = {
        "name": "row",
        **VIEW,
        "depth": [10, 11, 1],
        "grid": VIEW["grid"] | {"x_range": [0, 16, 1]},
    }
    config.write_text(json.dumps({"models": [entry]}))
    reload(stage)
    until(lambda: loaded_models(stage) == 2)
    stage.release()
    result = stream.result()
    assert (value_in(result), result.model_hash) == (3, old)
    until(lambda: loaded_models(stage) == 1)  # though the stream is still open
    assert wire.grid_of(stage.client.infer("row", frame())).shape == (1, 3, 16)
    stream.close()


class Feed:
    """A stream that takes one frame at a time."""

    def __init__(self, client, model, **options):
        self.frames = queue.SimpleQueue()
        self.results = client.stream(model, iter(self.frames.get, None), **ANSWER, **options)

    def __call__(self, n):
        self.frames.put(numbered(n))
        return next(self.results)


def test_history_never_crosses_models_and_outlives_other_models_reloads(serve, tmp_path):
    same = scaling(tmp_path, 1, grids=2)
    server, client = serve(write_config(tmp_path, a=scaling(tmp_path, 2, grids=2), same=same))
    changing, lasting = Feed(client, "a"), Feed(client, "same")
    assert [answer(changing(n)) for n in (1, 2)] == [[2, 2], [4, 2]]
    assert answer(lasting(1)) == [1, 1]
    write_config(tmp_path, a=scaling(tmp_path, 10, grids=2), same=same)
    reload(server)

    first, second = changing(3), changing(4)
    assert (answer(first), answer(second)) == ([30, 30], [40, 30])
    (warning,) = first.warnings
    assert (warning.code, "reloaded" in warning.message) == ("history_reset", True)
    assert not second.warnings
    assert second.history.frames[0].sequence == 2
    assert answer(lasting(2)) == [2, 1]


def test_a_pinned_call_or_stream_refuses_another_model(serve, tmp_path):
    server, client = serve(write_config(tmp_path, a=scaling(tmp_path, 2)))
    pin = {"model_hash": client.model("a").hash}
    stream = Feed(client, "a", **pin)
    assert answer(stream(1)) == answer(client.infer_frame("a", numbered(1), **ANSWER, **pin))
    write_config(tmp_path, a=scaling(tmp_path, 3))
    reload(server)
    for send in (stream, lambda n: client.infer_frame("a", numbered(n), **pin)):
        with pytest.raises(ServerError, match=f"model_hash: .* has {client.model('a').hash}") as e:
            send(2)
        assert e.value.code == StatusCode.FAILED_PRECONDITION


def test_watched_files_change_as_a_config_maps_do(serve, tmp_path):
    for name, factor in (("old", 2), ("new", 3)):
        (tmp_path / name).mkdir()
        write_config(tmp_path / name, a=scaling(tmp_path / name, factor, name="head"))
    (tmp_path / "..data").symlink_to("old")
    for file in ("models.yaml", "head.pt"):
        (tmp_path / file).symlink_to(f"..data/{file}")
    server, client = serve(tmp_path / "models.yaml", "--watch-config-seconds", "0.05")

    def factor():
        return answer(client.infer_frame("a", numbered(1), **ANSWER))[0]

    (tmp_path / "..next").symlink_to("new")
    (tmp_path / "..next").replace(tmp_path / "..data")
    until(lambda: factor() == 3)

    # A network that is named before it is there, and then replaced alone.
    write_config(tmp_path / "new", a={"head": {"path": "late.pt"} | ANSWER})
    until(lambda: server.metrics()[FAILED] == 1)
    for wanted in (4, 5):
        scaling(tmp_path, wanted, name="copying")
        (tmp_path / "copying.pt").replace(tmp_path / "late.pt")
        until(lambda wanted=wanted: factor() == wanted)
    assert server.metrics()[FAILED] == 1


def test_sighup_without_a_config_stops_nothing(preset_server, preset_client):
    preset_server.process.send_signal(signal.SIGHUP)
    until(lambda: any("SIGHUP reloads --config" in line for line in preset_server.log))
    assert preset_client.models().models


def test_a_hundred_reloads_under_load_lose_and_mix_no_frame(serve, tmp_path):
    versions = {factor: scaling(tmp_path, factor, grids=2) for factor in (2, 3)}
    server, client = serve(write_config(tmp_path, a=versions[2]))
    factors, done = {client.model("a").hash: 2}, threading.Event()

    def frames():
        for n in range(1, 1 << 20):
            if done.is_set():
                return
            yield numbered(n)

    def stream():
        return list(client.stream("a", frames(), **ANSWER))

    def calls():
        alone = (replace(frame, reset_history=True) for frame in frames())
        return [client.infer_frame("a", frame, **ANSWER) for frame in alone]

    with ThreadPoolExecutor() as threads:
        streams, unary = [threads.submit(stream) for _ in range(2)], threads.submit(calls)
        try:
            for factor in (3, 2) * 50:
                write_config(tmp_path, a=versions[factor])
                reload(server)
                factors[client.model("a").hash] = factor
        finally:
            done.set()
    for n, result in enumerate(unary.result(), 1):
        assert answer(result) == [factors[result.model_hash] * n] * 2
    for results in (future.result() for future in streams):
        assert {result.model_hash for result in results} == set(factors)
        for n, result in enumerate(results, 1):
            earlier = n if n == 1 or result.warnings else n - 1
            assert answer(result) == [factors[result.model_hash] * m for m in (n, earlier)]
            assert earlier == n or result.model_hash == results[n - 2].model_hash
    until(lambda: loaded_models(server) == 1)
    until(lambda: server.metrics()["bevserve_history_bytes"] == 0)


def test_replay_stops_rather_than_use_a_reloaded_model(serve, tmp_path, monkeypatch):
    server, _ = serve(write_config(tmp_path, a={}))
    ones = np.ones((1, 1, 1, 1), np.float32)
    (tmp_path / "log").mkdir()
    wire.write_sample(tmp_path / "log/0", axis_rig(), depth=ones, features=ones)
    open_stream = Client.stream

    def reload_first(*arguments, **options):
        write_config(tmp_path, a={"rounding": "floor"})
        reload(server)
        return open_stream(*arguments, **options)

    monkeypatch.setattr(Client, "stream", reload_first)
    flags = "--model", "a", "--target", server.target, "--out", f"{tmp_path}/out"
    flags += "--accept", "resolution"
    monkeypatch.setattr("sys.argv", ["bevtools", "replay", f"{tmp_path}/log", *flags])
    with pytest.raises(SystemExit, match=r"model_hash: .*FAILED_PRECONDITION"):
        main()
    assert not list(tmp_path.glob("out/grid/*"))
