"""Boxes that a head decodes itself."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from bevserve import Client, ServerError
from examples.local_server import Server
from tests.e2e import networks, test_boxes
from tests.e2e.conftest import serve
from tests.e2e.test_tracks import STILL

ROWS = 1500  # more than a block has threads
BOXES = {"from": "proposals", "classes": ["car", "bus"], "z": "centre"}
CAR = [1, 2, 3, 4, 2, 1.5, 0.25, 7, -2, 0.5, 0]


def echoing_head(folder, channels=1):
    """Its proposals come from the request. The server's made-up ones at start-up score 0."""

    def echo(_, grid, rows, hide):
        return rows * (hide[:, None] == 0) + grid.sum((1, 2, 3))[:, None, None] * 0

    shapes = (1, channels, 3, 4), (1, ROWS, 11), (1, 1)
    examples = dict(enumerate(map(torch.zeros, shapes)))
    head = networks.write(folder, f"echo{channels}", "pt", echo, examples)
    inputs = [{"name": "rows", "shape": [ROWS, 11]}, {"name": "hide", "shape": [1]}]
    return head | {"outputs": ["proposals"], "inputs": inputs}


@pytest.fixture(scope="module")
def server(backend, tmp_path_factory):
    folder = tmp_path_factory.mktemp("proposals")
    head = echoing_head(folder)
    chosen = {"score_threshold": 0.25, "post_center_range": [-5, -5, -5, 5, 5, 5]}
    models = {
        "plain": {"head": head, "boxes": BOXES, "tracks": {}},
        "fp32": {"head": head, "boxes": BOXES | chosen},
        "fp16": {"head": head | {"dtype": "fp16"}, "boxes": BOXES | chosen},
        "bottom": {"head": head, "boxes": BOXES | {"z": "bottom"}},
        "v0": {"head": head, "boxes": BOXES | {"z": "top", "convention": "v0"}},
        "temporal": {
            "head": echoing_head(folder, 2),
            "boxes": BOXES,
            "history": {"frames": 1, "spacing_seconds": 0.5},
        },
    }
    yield from serve("--backend", backend, "--config", test_boxes.write_config(folder, models))


@pytest.fixture(scope="module")
def client(server):
    with Client(server.target) as connected:
        yield connected


def frame(rows, seconds=0):
    padded = np.zeros((1, ROWS, 11), np.float32)
    padded[0, : len(rows)] = np.reshape(rows, (-1, 11))
    plain = test_boxes.frame(rows=padded, hide=np.zeros((1, 1), np.float32))
    return replace(plain, rig=STILL, timestamp_ns=round(1e9 + seconds * 1e9))


def boxes_of(client, model, rows):
    return client.infer_frame(model, frame(rows), outputs=["boxes"])


@pytest.mark.parametrize("model", ["fp32", "fp16"])
def test_rows_are_filtered_and_sorted_by_score(client, model):
    random = np.random.default_rng(0)
    rows = random.integers(-48, 49, (ROWS, 11)) / 8
    rows[:, 3:6] = abs(rows[:, 3:6])
    rows[:, 9:] = random.integers(0, [65, 2], (ROWS, 2)) / [64, 1]
    kept = rows[(rows[:, 9] > 0.25) & (abs(rows[:, :3]) <= 5).all(1)]
    expected = kept[np.argsort(-kept[:, 9], kind="stable")]
    result = boxes_of(client, model, rows)
    np.testing.assert_array_equal(result.array, expected)
    assert result.boxes.names == [BOXES["classes"][int(label)] for label in expected[:, 10]]
    assert boxes_of(client, model, []).shape == (0, 11)


@pytest.mark.parametrize(
    ("model", "start"),
    [
        ("plain", CAR[:7]),
        ("bottom", [1, 2, 3.75, 4, 2, 1.5, 0.25]),
        ("v0", [1, 2, 2.25, 2, 4, 1.5, -np.pi / 2 - 0.25]),
    ],
)
def test_a_heads_convention_becomes_the_servers(client, model, start):
    np.testing.assert_allclose(boxes_of(client, model, [CAR]).array, [start + CAR[7:]], rtol=1e-6)


def test_they_are_tracked(client):
    def cars(t):
        return [[1 + 7 * t, 2 - 2 * t, *CAR[2:9], 0.9 - t, 0], [30, 0, *CAR[2:7], 0, 0, 0.6, 0]]

    frames = [frame(cars(t), t) for t in (0, 0.5)]
    results = client.stream("plain", frames, outputs=["boxes", "tracks"])
    assert [result.boxes.track.tolist() for result in results] == [[0, 1], [1, 0]]


def test_velocities_are_corrected_for_the_real_interval(client):
    _, result = client.stream("temporal", [frame([CAR], t) for t in (0, 0.4)], outputs=["boxes"])
    np.testing.assert_allclose(result.array[0, 7:9], [8.75, -2.5])


@pytest.mark.parametrize(
    ("column", "value", "text"),
    [
        (9, 1.5, "a score outside 0..1"),
        (9, -1, "a score outside 0..1"),
        (10, 2, "not a whole number from 0 to 1"),
        (10, -1, "not a whole number from 0 to 1"),
        (10, 0.5, "not a whole number from 0 to 1"),
        (4, -0.5, "a negative size"),
    ],
)
def test_a_row_that_is_no_box_fails_its_frame(client, column, value, text):
    with pytest.raises(ServerError, match=text):
        boxes_of(client, "plain", [CAR, [*CAR[:column], value, *CAR[column + 1 :]]])
    assert len(boxes_of(client, "plain", [CAR]).array) == 1


@pytest.mark.parametrize(
    ("row", "boxes", "history", "text"),
    [
        (CAR, {"from": "proposals", "classes": ["car"]}, None, "z is missing"),
        (CAR, BOXES | {"from": "rows"}, None, "from: the head has no output named rows"),
        (CAR[:9], BOXES, None, r"is fp32 \[1, 1, 9\]; it must be"),
        ([*CAR[:9], -2, 0], BOXES, None, "lacked a sigmoid"),
        ([*CAR[:9], 1, 0.5], BOXES, None, "not a whole number"),
        ([*CAR[:3], -1, *CAR[4:]], BOXES, None, "lacked an exp"),
        (CAR, BOXES, {"frames": 1}, "give the model's history the spacing_seconds"),
    ],
)
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_a_head_whose_boxes_would_be_wrong_does_not_start(tmp_path, row, boxes, history, text):
    def constant(_, grid):
        return torch.tensor([[row]]) + grid.sum() * 0

    head = networks.write(tmp_path, "head", "pt", constant, {"grid": test_boxes.GRID})
    model = {"head": head | {"outputs": ["proposals"]}, "boxes": boxes}
    config = test_boxes.write_config(
        tmp_path, {"m": model | ({"history": history} if history else {})}
    )
    with pytest.raises(RuntimeError, match=text):
        Server("--backend", "cpu", "--config", config)
