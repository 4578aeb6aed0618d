"""The output `tracks`: which box keeps which id, and what starts them afresh."""

import queue
from dataclasses import replace

import numpy as np
import pytest

from bevserve import Client, EgoMotion, Frame, Rig, ServerError
from examples.local_server import Server
from tests.e2e import test_boxes
from tests.e2e.conftest import serve
from tests.e2e.scenes import axis_rig
from tests.e2e.test_reload import reload

CLASSES = "car", "pedestrian", "cone"
PLANES = {"heatmap": 3, "reg": 2, "height": 1, "dim": 3, "rot": 2, "vel": 2}
BOXES = test_boxes.BOXES | {
    "tasks": [list(CLASSES)],
    "test_cfg": {"nms_type": "circle", "min_radius": 0.01, "score_threshold": 0.1},
}
OUTPUTS = ["boxes", "tracks"]
MOVING = Rig.from_dict(axis_rig())
STILL = Rig.from_dict(axis_rig() | {"stationary": True})


def tracking_model(folder, **keys):
    head = test_boxes.echoing_head(folder, {f"0.{name}": n for name, n in PLANES.items()}, (3, 4))
    return {"head": head, "boxes": BOXES, "tracks": keys}


def frame(seconds, *objects, rig=STILL, pose=None, **fields):
    """Each object is its class, x, y, and optionally vx and vy. Their scores fall from 0.9."""
    maps = np.zeros((sum(PLANES.values()), 12), np.float32)
    maps[:3] = -9
    for cell, (name, x, y, *velocity) in enumerate(objects):
        maps[CLASSES.index(name), cell] = np.log(9) - cell / 2
        maps[3:5, cell] = x - cell % 4, (y + 3) / 2 - cell // 4
        maps[11:13, cell] = velocity or 0
    motion = None if pose is None else EgoMotion(pose, dict.fromkeys(rig.names, pose))
    plain = test_boxes.frame(maps=maps.reshape(1, -1, 3, 4))
    return replace(
        plain, rig=rig, ego_motion=motion, timestamp_ns=round(1e9 + seconds * 1e9), **fields
    )


@pytest.fixture(scope="module")
def server(backend, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tracks")
    usual = tracking_model(folder)
    chosen = {"gates": {"car": 0.5, "cone": None}, "min_score": 0.8, "max_age_seconds": 0.25}
    models = {"usual": usual, "chosen": usual | {"tracks": chosen}}
    yield from serve("--backend", backend, "--config", test_boxes.write_config(folder, models))


@pytest.fixture(scope="module")
def client(server):
    with Client(server.target) as connected:
        yield connected


def track(client, frames, model="usual"):
    return list(client.stream(model, frames, outputs=OUTPUTS))


def ids(results):
    return [result.boxes.track.tolist() for result in results]


@pytest.mark.parametrize("hertz", [1, 2, 10, 50])
def test_crossing_cars_keep_their_ids_at_any_rate(client, hertz):
    times = np.arange(0, 3, 1 / hertz)
    cars = [[("car", 15 * t - 20, 0, 15, 0), ("car", 20 - 15 * t, 0.5, -15, 0)] for t in times]
    frames = [
        frame(t, *pair[:: (-1) ** i]) for i, (t, pair) in enumerate(zip(times, cars, strict=True))
    ]
    assert ids(track(client, frames)) == [[0, 1][:: (-1) ** i] for i in range(len(times))]


def test_boxes_are_matched_in_the_world(client):
    """A parked car and a walker, in the lidar's frame of a vehicle that turns, far away."""
    to_grid = np.array([[0, -1, 0, 0], [1, 0, 0, -1], [0, 0, 1, 0], [0, 0, 0, 1.0]])
    rig, frames = Rig(MOVING.cameras, to_grid), []
    for t in np.arange(6) / 2:
        pose = np.eye(4)
        pose[:2, :2] = [[np.cos(t), -np.sin(t)], [np.sin(t), np.cos(t)]]
        pose[:2, 3] = 4e6 + 20 * t, 5e5
        from_world = to_grid @ np.linalg.inv(pose)
        car, walker = (from_world @ [4e6 + x, 5e5 + 8, 0, 1] for x in (30, 10 + 3 * t))
        pace = from_world @ [3, 0, 0, 0]
        frames.append(
            frame(t, ("car", *car[:2]), ("pedestrian", *walker[:2], *pace[:2]), rig=rig, pose=pose)
        )
    results = track(client, frames)
    assert ids(results) == [[0, 1]] * 6
    np.testing.assert_allclose(
        results[-1].boxes.in_world().centre[0, :2], [4e6 + 30, 5e5 + 8], rtol=0, atol=1e-3
    )


@pytest.mark.parametrize(("name", "gate"), [("car", 4), ("pedestrian", 1), ("cone", 2.5)])
def test_each_class_has_its_gate(client, name, gate):
    steps = [frame(i / 2, (name, x * gate, 0)) for i, x in enumerate([0, 0.99, 2])]
    assert ids(track(client, steps)) == [[0], [0], [1]]


def test_a_box_takes_the_nearest_free_track_of_its_own_class(client):
    first = frame(0, ("car", 0, 0), ("car", 3, 0), ("cone", 2, 0))
    second = frame(0.5, ("car", 2, 0), ("car", 2.5, 0), ("car", 3, 0))
    assert ids(track(client, [first, second])) == [[0, 1, 2], [1, 0, 3]]


@pytest.mark.parametrize(
    ("hertz", "misses", "same"), [(2, 2, True), (2, 3, False), (10, 15, True), (10, 18, False)]
)
def test_a_track_coasts_through_empty_frames_until_it_is_too_old(client, hertz, misses, same):
    end = (misses + 1) / hertz
    empty = [frame((i + 1) / hertz) for i in range(misses)]
    frames = [frame(0, ("car", 0, 0, 20, 0)), *empty, frame(end, ("car", 20 * end, 0, 20, 0))]
    assert ids(track(client, frames)) == [[0], *[[]] * misses, [0 if same else 1]]


def test_the_keys_choose_gates_scores_and_ages(client):
    first = frame(0, ("car", 0, 0), ("cone", 5, 0), ("car", 9, 0))
    later = [
        frame(0.1, ("car", 0.4, 0)),
        frame(0.2, ("car", 1, 0)),
        frame(0.4),
        frame(0.6, ("car", 1, 0)),
    ]
    assert ids(track(client, [first, *later], "chosen")) == [[0, -1, -1], [0], [1], [], [2]]


JUMP = np.eye(4) + np.eye(4, k=3) * 500


@pytest.mark.parametrize(
    ("seconds", "fields", "warning"),
    [
        (0.1, {"reset_history": True}, None),
        (-0.5, {}, "not after the last"),
        (2, {}, "max_age_seconds allows a pause of 1.75"),
        (0.1, {"pose": JUMP}, "500 m from where it was"),
    ],
)
def test_a_new_scene_uses_no_id_again(client, seconds, fields, warning):
    results = track(client, [frame(0, ("car", 0, 0)), frame(seconds, ("car", 0, 0), **fields)])
    assert ids(results) == [[0], [1]]
    warned = [w.message for w in results[1].warnings if w.code == "history_reset"]
    assert [warning in message for message in warned] == ([True] if warning else [])


def test_frames_whose_ids_could_not_be_right_are_refused(client):
    car = "car", 0, 0
    in_microseconds = [replace(frame(0, car), timestamp_ns=100_000 * i) for i in range(1, 40)]
    for frames, text in [
        (in_microseconds, "give nanoseconds"),
        ([replace(frame(0, car), timestamp_ns=0)] * 2, "it is missing"),
        ([frame(t, car) for t in (0, 5, 10)], "frames are coming 5 s apart"),
        ([frame(0, car, rig=MOVING)], "unless the rig is `stationary`"),
        ([frame(0, car, tracker_state=b"rot"), frame(1, car)], "tracker_state: the last one sent"),
    ]:
        assert text in track(client, frames)[-1].error.message
    with pytest.raises(ServerError, match="its ids would be wrong"):
        client.infer_frame("usual", frame(0, car), outputs=OUTPUTS)
    with pytest.raises(ServerError, match="tracks goes with boxes"):
        client.infer_frame("usual", frame(0, car, reset_history=True), outputs=["tracks"])
    assert (
        client.infer_frame("usual", frame(0, car, rig=MOVING), outputs=["boxes"]).boxes.track
        is None
    )


def wandering(count):
    random = np.random.default_rng(1)
    return [
        frame(
            i / 5,
            *((random.choice(CLASSES), *random.normal(0, 3, 4)) for _ in range(random.integers(8))),
        )
        for i in range(count)
    ]


def test_a_results_state_continues_its_ids_on_another_stream(client):
    frames = wandering(30)
    whole = track(client, frames)
    state = whole[11].tracker_state
    resumed = track(client, [replace(frames[12], tracker_state=state), *frames[13:]])
    assert ids(resumed) == ids(whole[12:])
    # It applies even from a frame that fails.
    failing = Frame(STILL, tracker_state=state, timestamp_ns=1)
    assert ids(track(client, [failing, *frames[12:]])[1:]) == ids(whole[12:])

    used = max(map(max, filter(None, ids(whole[:12]))))
    car = frame(2.4, ("car", 0, 0), tracker_state=state)
    assert ids(track(client, [replace(car, reset_history=True)])) == [[used + 1]]
    (other,) = track(client, [car], "chosen")
    assert ids([other]) == [[used + 1]]
    assert "another model's" in repr(other)


def test_a_damaged_state_is_refused_or_harmless(client):
    *_, last = track(client, wandering(10))
    random, refused = np.random.default_rng(2), 0
    for _ in range(100):
        state = bytearray(last.tracker_state)
        state[random.integers(len(state))] = random.integers(256)
        cut = state[: random.choice([len(state), random.integers(1, len(state))])]
        (result,) = track(client, [frame(2, ("car", 0, 0), tracker_state=bytes(cut))])
        refused += bool(result.error)
        assert result.error or result.boxes.track[0] >= 0
    assert refused


def test_ids_reach_shared_memory(backend, tmp_path):
    config = test_boxes.write_config(tmp_path, {"usual": tracking_model(tmp_path)})
    flags = "--backend", backend, "--config", config, "--shared-memory-socket", tmp_path / "s"
    with Server(*flags) as server, Client(server.target) as client:
        room = client.shared_memory(1 << 20).array(1 << 16)
        frames = [frame(t, ("car", 0, 0), ("cone", 9, 9), reply_to=room) for t in (0, 0.1)]
        found = [r.boxes.track.tolist() for r in client.stream("usual", frames, outputs=OUTPUTS)]
    assert found == [[0, 1]] * 2


def test_a_reload_uses_no_id_again(backend, tmp_path):
    config = test_boxes.write_config(tmp_path, {"m": tracking_model(tmp_path)})
    with (
        Server("--backend", backend, "--config", config) as server,
        Client(server.target) as client,
    ):
        frames = queue.SimpleQueue()
        results = client.stream("m", iter(frames.get, None), outputs=OUTPUTS)
        frames.put(frame(0, ("car", 0, 0)))
        before = next(results)
        test_boxes.write_config(tmp_path, {"m": tracking_model(tmp_path, gates=3)})
        reload(server)
        frames.put(frame(0.1, ("car", 0, 0)))
        frames.put(None)
        (after,) = results
    assert ids([before, after]) == [[0], [1]]
    assert "the tracks were forgotten: the model was reloaded" in repr(after)


@pytest.mark.parametrize(
    ("change", "text"),
    [
        ({"tracks": {"gates": {"lorry": 3}}}, '"lorry" is not among the classes, car, pedestrian'),
        ({"tracks": {"gates": -1}}, "gates: -1 is not between"),
        ({"tracks": {"max_age": 3}}, 'unknown key "max_age"'),
        ({"boxes": None}, "tracks: they need `boxes`"),
    ],
)
def test_wrong_keys_stop_the_server(tmp_path, change, text):
    model = {k: v for k, v in (tracking_model(tmp_path) | change).items() if v is not None}
    with pytest.raises(RuntimeError, match=text):
        Server("--backend", "cpu", "--config", test_boxes.write_config(tmp_path, {"m": model}))
