"""A head whose output is its input at the next frame."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional

from bevserve import Client, ServerError
from bevserve.frame import EncodedFrame
from bevserve.tools.frame_reader import with_fields
from examples.local_server import Server
from tests import reference
from tests.e2e import networks
from tests.e2e.conftest import serve
from tests.e2e.test_history import GRID, RIG, VIEW, frame, pose

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")

MEMORY = {"name": "memory", "from": "earlier", "output": "state", "warp": True}
NUMBERS = [
    {"name": "motion", "from": "ego_motion"},
    {"name": "step", "from": "time_step"},
    {"name": "valid", "from": "has_earlier"},
]
SHAPE = GRID.shape[1:]
COARSE = {"grid": VIEW["grid"] | {"x_range": [-12, 16, 1], "y_range": [-10, 10, 1]}}
TO_GRID = np.array(RIG["ego_to_grid"])


def remember(_, grid, memory):
    """It never forgets, so a frame that is lost from it shows for ever."""
    state = grid + memory
    return state, 2 * state


def write_head(folder, name, function, shape, runtime="pt", grid=GRID, others=(), **memory):
    examples = {"grid": grid, "memory": torch.zeros(1, *shape)}
    examples |= {other["name"]: torch.zeros(1, *size) for other, size in others}
    inputs = [MEMORY | {"shape": list(shape)} | memory, *(other for other, _ in others)]
    head = networks.write(folder, name, runtime, function, examples)
    return head | {"outputs": ["state", "answer"], "inputs": inputs}


def write_config(folder, models):
    entries = [{"name": n, **VIEW, "history": {"frames": 0}, **e} for n, e in models.items()]
    (folder / "models.yaml").write_text(json.dumps({"models": entries}))
    return folder / "models.yaml"


def all_models(folder):
    def coarse(conv, grid, memory):
        return remember(conv, functional.avg_pool2d(grid, 2), memory)

    def numbers(_, grid, memory, motion, step, valid):
        return grid + memory, torch.cat([motion.flatten(1), step, valid], 1)

    def joined(conv, grid, memory):
        return remember(conv, grid[:, :6] + 3 * grid[:, 6:], memory)

    def divided(conv, grid, memory, by):
        return remember(conv, grid / by[:, :, None, None], memory)

    def write(name, *arguments, **keys):
        return {"head": write_head(folder, name, *arguments, **keys)}

    warped = write("warped", remember, SHAPE)
    last = write("last", remember, (40, 56, 6), grid=GRID.permute(0, 2, 3, 1))
    sized = list(zip(NUMBERS, [(4, 4), (1,), (1,)], strict=True))
    by = [({"name": "by", "shape": [1]}, (1,))]
    return {
        "warped": warped,
        "onnx": write("onnx", remember, SHAPE, "onnx"),
        "fp16": {"head": warped["head"] | {"dtype": "fp16"}},
        "nhwc": {"head": last["head"] | {"layout": "nhwc"}},
        "xy": write("xy", coarse, (6, 28, 20), grid=GRID.mT) | {"axes": "xy"},
        "coarse": write("coarse", coarse, (6, 20, 28)),
        "still": write("still", remember, SHAPE, warp=False),
        "spaced": warped | {"history": {"frames": 0, "spacing_seconds": 0.2}},
        "short": warped | {"history": {"frames": 0, "rebuild_frames": 3}},
        "numbers": write("numbers", numbers, SHAPE, others=sized),
        "told": write("numbers", numbers, SHAPE, others=sized)
        | {"history": {"frames": 0, "spacing_seconds": 0.12}},
        "joined": write("joined", joined, SHAPE, grid=GRID.repeat(1, 2, 1, 1))
        | {"history": {"frames": 1}},
        "divided": write("divided", divided, SHAPE, others=by),
    }


@pytest.fixture(scope="module")
def server(backend, tmp_path_factory):
    folder = tmp_path_factory.mktemp("memory")
    yield from serve("--backend", backend, "--config", write_config(folder, all_models(folder)))


@pytest.fixture(scope="module")
def client(server):
    with Client(server.target) as connected:
        yield connected


def run(client, model, frames, output="answer"):
    return list(client.stream(model, frames, outputs=[output]))


def warnings_of(results):
    return [[warning.code for warning in result.warnings] for result in results]


def now_to_then(n, m):
    return TO_GRID @ np.linalg.inv(pose(m)) @ pose(n) @ np.linalg.inv(TO_GRID)


def expected_states(name, frames, earlier):
    """`earlier` has the frame that each one remembers, or None."""
    model = VIEW | ({"axes": "xy"} if name == "xy" else {})
    is_coarse, states = name in ("coarse", "xy"), []
    for n, (item, m) in enumerate(zip(frames, earlier, strict=True)):
        state = reference.pool(model, RIG, item.depth, item.features)
        if is_coarse:
            state = functional.avg_pool2d(torch.tensor(state), 2).numpy()
        if m is not None and name == "still":
            state = state + states[m]
        elif m is not None:
            cells = model | COARSE if is_coarse else model
            state = state + reference.warp(cells, states[m], now_to_then(n, m))
        states.append(state)
    return states


@pytest.mark.parametrize(
    "name", ["warped", "onnx", "fp16", "nhwc", "xy", "coarse", "still", "spaced"]
)
@pytest.mark.parametrize(("output", "factor"), [("answer", 2), ("state", 1)])
def test_the_memory_is_the_references(client, name, output, factor):
    frames = [frame(n) for n in range(5)]
    earlier = [None, 0, 0, 1, 2] if name == "spaced" else [None, 0, 1, 2, 3]
    results = run(client, name, frames, output)
    for result, state in zip(results, expected_states(name, frames, earlier), strict=True):
        found = result.array[0].transpose(2, 0, 1) if name == "nhwc" else result.array[0]
        reference.assert_agrees(found.astype(np.float32), factor * state, 4e-3)
    assert warnings_of(results) == [[]] * 5


def test_the_head_gets_the_motion_and_the_time_step(client):
    first, second = run(client, "numbers", [frame(0), frame(3)])
    np.testing.assert_array_equal(first.array[0], [*np.eye(4).ravel(), 0, 0])
    np.testing.assert_allclose(second.array[0], [*now_to_then(3, 0).ravel(), 0.3, 1], atol=1e-5)


def test_a_time_step_needs_timestamps(client):
    untimed = [replace(frame(n), timestamp_ns=0) for n in range(2)]
    assert "timestamp_ns: it is missing" in run(client, "numbers", untimed)[1].error.message
    assert run(client, "warped", untimed)[1].error is None


def test_velocities_are_scaled_unless_the_head_knows_the_time(client):
    frames = [frame(0), frame(1)]
    assert run(client, "spaced", frames)[1].history.velocity_scale == pytest.approx(2)
    assert run(client, "told", frames)[1].history.velocity_scale == 1


def test_it_is_reset_as_history_is(client):
    frames = [frame(0), frame(1), replace(frame(2), reset_history=True), frame(3), frame(30)]
    results = run(client, "still", frames, "state")
    states = expected_states("still", frames, [None, 0, None, 2, None])
    for result, state in zip(results, states, strict=True):
        reference.assert_agrees(result.array[0], state, 2e-3)
    assert warnings_of(results) == [[], [], [], [], ["history_reset"]]
    assert [result.history.frames_to_rebuild for result in results] == [1, 2, 1, 2, 1]
    with pytest.raises(ServerError, match="a frame that is sent alone"):
        client.infer_frame("still", frame(0), outputs=["answer"])


def divided_by(n, by):
    return replace(frame(n), inputs={"by": np.full((1, 1), by, np.float32)})


def test_a_memory_with_nan_fails_its_frame_and_is_not_kept(client):
    frames = [divided_by(0, 1), divided_by(1, 0), divided_by(2, 1)]
    _, failed, after = run(client, "divided", frames)
    assert "the head returned NaN or infinity" in failed.error.message
    np.testing.assert_array_equal(after.array, run(client, "divided", frames[::2])[1].array)
    assert warnings_of([after]) == [["history_gap"]]


def rebuilt(client, model, frames, cut):
    """The results from frame `cut` on: of one stream, and of another that takes over there."""
    whole = run(client, model, frames)
    count = whole[cut - 1].history.frames_to_rebuild
    resent = [
        with_fields(EncodedFrame.of(item), history_only=True) for item in frames[cut - count : cut]
    ]
    return whole[cut:], run(client, model, resent + frames[cut:])[count:]


@pytest.mark.parametrize(
    ("model", "cut"), [("warped", 6), ("spaced", 6), ("joined", 6), ("divided", 6), ("short", 2)]
)
def test_a_rebuild_from_the_whole_scene_is_exact(client, model, cut):
    frames = [divided_by(n, n + 1) if model == "divided" else frame(n) for n in range(8)]
    whole, moved = rebuilt(client, model, frames, cut)
    assert [r.array.tobytes() for r in moved] == [r.array.tobytes() for r in whole]
    assert not any(warnings_of(moved))


def test_a_rebuild_from_part_of_the_scene_says_so(client):
    frames = [frame(n) for n in range(8)]
    whole, moved = rebuilt(client, "short", frames, 6)
    assert [r.history.frames_to_rebuild for r in whole + moved] == [3] * 4
    assert warnings_of(whole + moved) == [[], [], ["history_gap"], []]
    assert "rebuilt from 3 frames" in moved[0].warnings[0].message
    np.testing.assert_array_equal(moved[0].array, run(client, "short", frames[3:])[3].array)


def test_it_is_charged_against_the_history_budget(backend, tmp_path):
    def wide(_, grid, memory):
        return memory + grid[:, :1], grid + 0

    head = write_head(tmp_path, "wide", wide, (150, 40, 56))
    config = write_config(tmp_path, {"m": {"head": head}})
    with (
        Server("--backend", backend, "--config", config, "--history-mib", "1") as server,
        Client(server.target) as client,
    ):
        assert "--history-mib" in run(client, "m", [frame(0)])[0].error.message


@pytest.mark.parametrize(
    ("shape", "memory", "keys", "text"),
    [
        (SHAPE, {}, {"history": None}, "head: an input from the earlier frame needs `history`"),
        (SHAPE, {"warp": None}, {}, "warp is missing"),
        (SHAPE, {"output": "other"}, {}, "it has no output named other"),
        (SHAPE, {"from": "camera_motion"}, {}, "is only for an encoder"),
        (SHAPE, {"output": "answer"}, {}, r"the output answer is fp32 \[1\]"),
        ((40, 56, 6), {}, {}, "warp: it needs a map of the whole grid"),
        ((7,), {}, {}, "warp: it needs a map of the whole grid"),
        (
            SHAPE,
            {"from": "request", "output": None, "warp": None},
            {"history": {"frames": 1, "rebuild_frames": 9}},
            "rebuild_frames: it is for",
        ),
    ],
)
def test_a_memory_that_cannot_work_is_refused(tmp_path, shape, memory, keys, text):
    def given(mapping):
        return {key: value for key, value in mapping.items() if value is not None}

    def any_shape(_, grid, memory):
        return memory + 1, grid.sum((1, 2, 3))

    head = write_head(tmp_path, "head", any_shape, shape, **memory)
    head["inputs"] = [given(head["inputs"][0])]
    model = given({"name": "m", **VIEW, "head": head, "history": {"frames": 0}} | keys)
    (tmp_path / "models.yaml").write_text(json.dumps({"models": [model]}))
    with pytest.raises(RuntimeError, match=text):
        Server("--backend", "cpu", "--config", tmp_path / "models.yaml")
