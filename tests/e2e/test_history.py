"""Temporal models: their joined grids against the reference, and when history is not trusted."""

import copy
import itertools
import json
import queue
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from grpc import StatusCode

from bevserve import Client, EgoMotion, Frame, Rig, ServerError
from examples.demo.street import camera_pose
from examples.local_server import BIN, Server
from tests import reference
from tests.e2e import networks
from tests.e2e.conftest import serve
from tests.e2e.scenes import ring_rig
from tests.e2e.stage import until
from tests.e2e.vehicle import ego_pose

CHANNELS, PERIOD_NS = 3, 10**8
VIEW = {
    "input_size": [48, 64],
    "stride": 4,
    "depth": [1, 17, 1],
    "grid": {"x_range": [-12, 16, 0.5], "y_range": [-10, 10, 0.5], "z_range": [-3, 5, 4]},
    "channels": CHANNELS,
}
GRID = torch.zeros(1, 2 * CHANNELS, 40, 56)
RIG = ring_rig(3) | {
    "ego_to_grid": (camera_pose((0, 0, 0), 20) @ np.linalg.inv(camera_pose((1, 0, 1)))).tolist()
}
MODELS = {
    "pool": {"history": {"frames": 2}},
    "warp": {"history": {"frames": 2, "align": "warp"}},
    "spaced": {
        "history": {"frames": 2, "spacing_seconds": 0.2, "order": "oldest_first"},
        "axes": "xy",
    },
    "zeros": {"history": {"frames": 1, "align": "warp", "missing": "zeros"}, "axes": "xy"},
    # On a GPU its own frame is pooled by gather, and the earlier one by strips.
    "fixed": {"history": {"frames": 1}, "fixed_rig": True, "depth_threshold": 0.4, "channels": 8},
    "bilinear": {"history": {"frames": 1}, "splat": "bilinear"},
}
ANY_OF_THREE = {"cameras": [camera["name"] for camera in RIG["cameras"]], "strict_cameras": False}
JOINED = {"outputs": ["joined_grid"]}


def prepare(grid):
    """A grid network that doubles the channels of each level, and is not linear."""
    levels = grid.unflatten(1, (2, CHANNELS))
    return torch.cat([levels.tanh(), levels * 2], 2).flatten(1, 2)


@pytest.fixture(scope="module")
def flags(backend, tmp_path_factory):
    folder = tmp_path_factory.mktemp("history")
    models = dict(MODELS)
    network = networks.write(folder, "prepare", "pt", lambda _, x: prepare(x), {"grid": GRID})
    same = networks.write(folder, "same", "pt", lambda _, x: x + 0, {"grid": GRID})
    same["outputs"] = ["given"]
    for align in ("pool", "warp"):
        models[f"prepared-{align}"] = models[align] | {"grid_network": network}
        models[f"any-{align}"] = models[align] | ANY_OF_THREE
        for layout in ("nchw", "nhwc", "nczyx"):
            head = same | {"layout": layout, "dtype": "fp16"}
            models[f"{layout}-{align}"] = models[align] | {"head": head}
    entries = [{"name": name, **VIEW, **entry} for name, entry in models.items()]
    (folder / "models.yaml").write_text(json.dumps({"models": entries}))
    return "--backend", backend, "--config", folder / "models.yaml"


@pytest.fixture(scope="module")
def server(flags):
    yield from serve(*flags)


@pytest.fixture(scope="module")
def client(server):
    with Client(server.target) as connected:
        yield connected


def pose(n):
    """It turns by 4.6 degrees and moves 1.2 m from one frame to the next, at UTM coordinates."""
    return ego_pose(0.4 * n)


def frame(n, seed=0, rig=RIG, at=None, channels=CHANNELS):
    random, rig = np.random.default_rng([seed, n]), Rig.from_dict(rig)
    at = pose(n) if at is None else at
    return Frame(
        rig,
        depth=random.random((len(rig.names), 16, 12, 16), np.float32),
        features=random.standard_normal((len(rig.names), 12, 16, channels), np.float32),
        ego_motion=EgoMotion(at, dict.fromkeys(rig.names, at)),
        timestamp_ns=(n + 1) * PERIOD_NS,
    )


def expected_joined(name, frames, n, network=lambda grid: grid):
    model, history = VIEW | MODELS[name], MODELS[name]["history"]
    to_grid = np.array(RIG["ego_to_grid"])

    def pooled(m, ego_to_grid):
        rig = RIG | {"ego_to_grid": ego_to_grid}
        return network(reference.pool(model, rig, frames[m].depth, frames[m].features))

    def aligned(m):
        moved = to_grid @ np.linalg.inv(pose(n)) @ pose(m)
        if history.get("align") == "warp":
            return reference.warp(model, pooled(m, to_grid), to_grid @ np.linalg.inv(moved))
        return pooled(m, moved)

    grids = [pooled(n, to_grid)]
    step = 2 if "spacing_seconds" in history else 1
    for place in range(1, history["frames"] + 1):
        m = n - place * step
        m = 0 if step == 2 and m == -1 else m  # it is half a spacing too young, which will do
        grids.append(aligned(m) if m >= 0 else grids[0] * (history.get("missing") != "zeros"))
    return np.concatenate(grids[::-1] if history.get("order") == "oldest_first" else grids)


def assert_agree(results, name, frames, **options):
    for n, result in enumerate(results):
        expected = expected_joined(name, frames, n, **options)
        reference.assert_agrees(result.array, expected, 1e-3)
    assert n == len(frames) - 1


@pytest.mark.parametrize(("name", "channels"), [("fixed", 8), ("bilinear", CHANNELS)])
def test_earlier_frames_are_pooled_in_the_models_own_form(client, name, channels):
    frames = [frame(n, channels=channels) for n in range(3)]
    assert_agree(client.stream(name, frames, **JOINED), name, frames)


def used(result):
    return [earlier and earlier.sequence for earlier in result.history.frames]


def history_warnings(result):
    return {w.code: w.message for w in result.warnings if w.code.startswith("history")}


@pytest.mark.parametrize("name", MODELS)
def test_a_turning_drive_agrees_with_the_reference(client, name):
    frames = [frame(n) for n in range(6)]
    results = list(client.stream(name, frames, **JOINED))
    assert_agree(results, name, frames)
    assert not any(map(history_warnings, results))


@pytest.mark.parametrize("align", ["pool", "warp"])
def test_a_grid_network_runs_after_pooling_and_before_warping(client, align):
    frames = [frame(n) for n in range(4)]
    results = client.stream(f"prepared-{align}", frames, **JOINED)
    assert_agree(
        results,
        align,
        frames,
        network=lambda x: prepare(torch.tensor(x)[None])[0].numpy(),
    )


@pytest.mark.parametrize("align", ["pool", "warp"])
@pytest.mark.parametrize("layout", ["nchw", "nhwc", "nczyx"])
def test_a_head_gets_the_joined_grid_in_its_own_layout(client, layout, align):
    frames = [frame(n) for n in range(3)]
    *_, joined = client.stream(align, frames, **JOINED)
    *_, result = client.stream(f"{layout}-{align}", frames, outputs=["given"])
    expected = {
        "nchw": joined.array,
        "nhwc": joined.array.transpose(1, 2, 0),
        "nczyx": joined.array.reshape(3, 2, CHANNELS, 40, 56).swapaxes(1, 2).reshape(-1, 2, 40, 56),
    }[layout]
    np.testing.assert_allclose(result.array[0], expected, rtol=2e-3, atol=5e-3)


def test_streams_under_load_never_mix_and_give_their_memory_back(server, client):
    def drive(seed):
        name, frames = list(MODELS)[seed % 2], [frame(n, seed) for n in range(60)]
        with Client(server.target) as own:
            return name, frames, [r.array for r in own.stream(name, frames, window=16, **JOINED)]

    with ThreadPoolExecutor(12) as pool:
        drives = list(pool.map(drive, range(12)))
    for name, frames, grids in drives:
        reference.assert_agrees(grids[-1], expected_joined(name, frames, 59), 1e-3)
        alone = client.stream(name, frames, window=1, **JOINED)
        for grid, result in zip(grids, alone, strict=True):
            np.testing.assert_array_equal(grid, result.array)
    until(lambda: not sum(v for k, v in server.metrics().items() if "history_bytes" in k))


@pytest.mark.parametrize("name", ["pool", "warp"])
def test_a_killed_replica_changes_no_answer(backend, client, tmp_path, name):
    config = tmp_path / "models.yaml"
    config.write_text(json.dumps({"models": [{"name": name, **VIEW, **MODELS[name]}]}))
    flags, frames = ("--backend", backend, "--config", config), [frame(n) for n in range(9)]
    with Server(*flags) as first, Client(first.target, retries=100) as moving:
        stream = moving.stream(name, frames, window=2, **JOINED)
        results = list(itertools.islice(stream, 3))
        first.process.kill()
        first.process.wait()
        with Server(*flags, listen=first.target) as second:
            results += stream
            assert sum(v for k, v in second.metrics().items() if "frames_total" in k) > 0
    assert_agree(results, name, frames)
    for result, unbroken in zip(results, client.stream(name, frames, **JOINED), strict=True):
        np.testing.assert_array_equal(result.array, unbroken.array)


def changed_rig(**keys):
    rig = copy.deepcopy(RIG)
    rig["cameras"][1].update(keys)
    return rig


RESETS = {
    "not after the last": lambda: replace(frame(2), timestamp_ns=PERIOD_NS // 2),
    "max_gap_seconds": lambda: replace(frame(2), timestamp_ns=20 * PERIOD_NS),
    "a new scene": lambda: frame(2, at=pose(30)),
    "other cameras": lambda: frame(2, rig=changed_rig(name="another")),
    "another image size": lambda: frame(2, rig=changed_rig(width=2000)),
    "moved on the vehicle": lambda: frame(2, rig=changed_rig(camera_to_ego=camera_pose((0, 0, 2)))),
    "dtypes": lambda: replace(frame(2), features=frame(2).features.astype(np.float16)),
}


@pytest.mark.parametrize("why", RESETS)
def test_what_makes_history_stale_resets_it_and_says_why(client, why):
    last = RESETS[why]()
    *_, result = client.stream("pool", [frame(0), frame(1), last], **JOINED)
    assert used(result) == [None, None]
    assert why in history_warnings(result)["history_reset"]
    alone = client.infer_frame("pool", replace(last, reset_history=True), **JOINED)
    np.testing.assert_array_equal(result.array, alone.array)


@pytest.mark.parametrize("align", ["pool", "warp"])
def test_a_missing_camera_resets_nothing(client, align):
    frames = [frame(n) for n in range(4)]
    sent = list(frames)
    sent[1] = frame(1, rig=RIG | {"cameras": RIG["cameras"][:2]})
    sent[1].depth, sent[1].features = frames[1].depth[:2], frames[1].features[:2]
    frames[1].features[2] = 0
    results = list(client.stream(f"any-{align}", sent, **JOINED))
    assert_agree(results, align, frames)
    assert not any(map(history_warnings, results))


def test_a_frame_whose_head_fails_leaves_no_trace(backend, tmp_path):
    (tmp_path / "head.onnx").touch()
    model = {
        "name": "m",
        **VIEW,
        **MODELS["pool"],
        "head": {"path": "head.onnx", "provider": "cpu"},
    }
    (tmp_path / "models.yaml").write_text(json.dumps({"models": [model]}))
    flags = "--config", tmp_path / "models.yaml", "--plugin-dir", BIN.parent / "lib/scripted"
    with Server("--backend", backend, *flags) as server, Client(server.target) as client:
        feed = queue.SimpleQueue()
        results = client.stream("m", iter(feed.get, None), outputs=["zero"])
        answers = []
        for n in range(3):
            (tmp_path / "head.onnx.fail").unlink(missing_ok=True)
            if n == 1:
                (tmp_path / "head.onnx.fail").touch()
            feed.put(frame(n))
            answers.append(next(results))
        feed.put(None)
    assert "told to fail" in str(answers[1].error)
    assert used(answers[2]) == [0, None]


def test_a_frame_can_ask_for_a_reset(client):
    frames = [frame(0), replace(frame(1), reset_history=True), frame(2)]
    results = list(client.stream("pool", frames, **JOINED))
    assert list(map(used, results)) == [[None, None], [None, None], [1, None]]
    assert not any(map(history_warnings, results))


@pytest.mark.parametrize(
    ("spoil", "text"),
    [
        (lambda good: replace(good, ego_motion=None), "each frame needs its pose"),
        (lambda good: replace(good, depth=good.depth[:, :3]), "depth"),
    ],
)
def test_a_failed_frame_is_left_out_with_a_warning(client, spoil, text):
    frames = [frame(0), spoil(frame(1)), frame(2), frame(3), frame(4)]
    _, failed, *later = client.stream("pool", frames, **JOINED)
    assert text in str(failed.error)
    assert list(map(used, later)) == [[0, None], [2, 0], [3, 2]]
    assert [list(history_warnings(r)) for r in later] == [["history_gap"], ["history_gap"], []]


def test_a_call_for_the_grid_alone_is_stateless(client):
    results = list(client.stream("pool", [replace(frame(n), ego_motion=None) for n in range(2)]))
    assert [(r.shape, r.history) for r in results] == [(GRID.shape[1:], None)] * 2


def test_a_lone_frame_is_refused_unless_it_asks_for_a_reset(client):
    with pytest.raises(ServerError, match="reset_history") as refusal:
        client.infer_frame("pool", frame(0), **JOINED)
    assert refusal.value.code == StatusCode.INVALID_ARGUMENT


@pytest.mark.parametrize(
    ("unit", "text"), [(0, "it is missing"), (1e-3, "give nanoseconds"), (1e-9, "timestamp_ns")]
)
def test_timestamps_that_are_missing_or_in_another_unit_are_refused(client, unit, text):
    frames = [replace(frame(n), timestamp_ns=int((n + 1e9) * PERIOD_NS * unit)) for n in range(40)]
    _, *later = client.stream("spaced", frames, **JOINED)
    assert [text in str(result.error) for result in later] == [True] * 39


def test_key_frames_are_counted_back_however_uneven_their_times(client):
    seconds = [1, 1.5, 2.4, 2.9, 3.6]
    frames = [
        replace(frame(n), timestamp_ns=round(t * 1e9), key_frame=True)
        for n, t in enumerate(seconds)
    ]
    results = list(client.stream("spaced", frames, **JOINED))
    assert list(map(used, results)) == [[None, None], [0, None], [1, 0], [2, 1], [3, 2]]
    assert [(history_warnings(r), r.history.velocity_scale) for r in results] == [({}, 1)] * 5


def test_only_the_newcomer_is_refused_when_the_budget_is_full(backend, tmp_path):
    entry = {"name": "long", **VIEW, "history": {"frames": 2, "spacing_seconds": 0.4}}
    config = tmp_path / "models.yaml"
    config.write_text(json.dumps({"models": [entry]}))
    with (
        Server("--backend", backend, "--config", config, "--history-mib", "1") as server,
        Client(server.target) as client,
    ):
        for _ in range(2):  # the first stream's memory goes with it
            feed = queue.SimpleQueue()
            feed.put(frame(0))
            first = client.stream("long", iter(feed.get, None), **JOINED)
            assert not next(first).error
            (refused,) = client.stream("long", [frame(0)], **JOINED)
            assert refused.error.code == StatusCode.RESOURCE_EXHAUSTED
            assert "--history-mib" in str(refused.error)
            for item in (*map(frame, range(1, 30)), None):
                feed.put(item)
            assert used(list(first)[-1]) == [25, 21]
            until(lambda: not sum(v for k, v in server.metrics().items() if "history_bytes" in k))
