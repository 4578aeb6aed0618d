"""A head's outputs as boxes and class maps, and what stops a model with those from loading."""

import json

import numpy as np
import pytest
import torch

from bevserve import Client, Frame, Rig, ServerError
from examples.local_server import Server
from tests.e2e import networks
from tests.e2e.conftest import serve
from tests.e2e.scenes import axis_rig

VIEW = {
    "input_size": [1, 1],
    "stride": 1,
    "depth": [1, 2, 1],
    "grid": {"x_range": [0, 4, 1], "y_range": [-3, 3, 2], "z_range": [0, 2, 2]},
    "channels": 1,
}
GRID = torch.zeros(1, 1, 3, 4)
PLANES = {"heatmap": 2, "reg": 2, "height": 1, "dim": 3, "rot": 2}
BOXES = {
    "tasks": [["car", "bus"]],
    "heatmap": "logits",
    "coder": {"pc_range": [0, -3], "voxel_size": [1, 2], "out_size_factor": 1},
    "test_cfg": {"nms_type": "circle", "min_radius": 1, "score_threshold": 0.1},
}
MAPS = [
    {"name": "best", "from": "0.dim", "axes": "cyx", "reduce": "argmax", "classes": list("abc")},
    {"name": "mask", "from": "0.dim", "axes": "cyx", "reduce": "threshold", "threshold": 0.25},
    {"name": "0.height", "axes": "cyx", "grid": {"x_range": [10, 12]}},
]


def frame(**inputs):
    ones = np.ones((1, 1, 1, 1), np.float32)
    rig = Rig.from_dict(axis_rig())
    return Frame(rig, depth=ones, features=ones, features_layout="nhwc", inputs=inputs)


def echoing_head(folder, planes, cells):
    """It takes its outputs from the request, as the one input `maps`."""
    shape = sum(planes.values()), *cells

    def split(_, grid, maps):
        return (maps + grid.sum((1, 2, 3), keepdim=True) * 0).split(list(planes.values()), 1)

    head = networks.write(folder, "head", "pt", split, {"a": GRID, "b": torch.zeros(1, *shape)})
    return head | {"outputs": list(planes), "inputs": [{"name": "maps", "shape": shape}]}


def write_config(folder, models):
    entries = [{"name": name, **VIEW, **entry} for name, entry in models.items()]
    (folder / "models.yaml").write_text(json.dumps({"models": entries}))
    return folder / "models.yaml"


def small_model(folder):
    head = echoing_head(folder, {f"0.{name}": n for name, n in PLANES.items()}, (3, 4))
    return {"head": head, "boxes": BOXES, "maps": MAPS}


@pytest.fixture(scope="module")
def server(backend, tmp_path_factory):
    folder = tmp_path_factory.mktemp("boxes")
    model = small_model(folder)
    models = {"fp32": model, "fp16": model | {"head": model["head"] | {"dtype": "fp16"}}}
    yield from serve("--backend", backend, "--config", write_config(folder, models))


@pytest.fixture(scope="module")
def client(server):
    with Client(server.target) as connected:
        yield connected


def test_a_trained_heads_maps_give_bevdets_own_boxes(backend, samples, tmp_path):
    expected = json.loads((samples / "bevdet-detections/expected.json").read_text())
    maps = dict(np.load(samples / "bevdet-detections/maps.npz"))
    head = echoing_head(tmp_path, {name: len(m) for name, m in maps.items()}, (128, 128))
    shared = {key: expected[key] for key in ("tasks", "coder")}
    shared |= {"heatmap": "logits", "grid": dict.fromkeys(["x_range", "y_range"], (-51.2, 51.2))}
    models = {
        name: {"head": head, "boxes": shared | {"test_cfg": case["test_cfg"]}}
        for name, case in expected["cases"].items()
    }
    inputs = frame(maps=np.concatenate(list(maps.values()))[None])
    with (
        Server("--backend", backend, "--config", write_config(tmp_path, models)) as server,
        Client(server.target) as client,
    ):
        found = [client.infer_frame(name, inputs, outputs=["boxes"]).boxes for name in models]
    assert list(map(len, found)) == [103, 107, 668]
    for boxes, case in zip(found, expected["cases"].values(), strict=True):
        assert boxes.names == [row[0] for row in case["boxes"]]
        rows = np.column_stack([boxes.score, boxes.centre, boxes.size, boxes.yaw])
        np.testing.assert_allclose(rows, [row[1:] for row in case["boxes"]], rtol=0, atol=1e-3)


@pytest.mark.parametrize("model", ["fp32", "fp16"])
def test_a_reply_has_only_the_boxes_that_were_found(client, model):
    maps = np.zeros((1, 10, 3, 4), np.float32)
    maps[0, :2] = -9
    assert client.infer_frame(model, frame(maps=maps), outputs=["boxes"]).shape == (0, 11)
    maps[0, :, 2, 1] = -9, 0, 0.5, 0.25, -1, 0, 0, 0, 1, 0
    result = client.infer_frame(model, frame(maps=maps), outputs=["boxes"])
    np.testing.assert_allclose(result.array, [[1.5, 1.5, -1, 1, 1, 1, np.pi / 2, 0, 0, 0.5, 1]])
    assert result.boxes.names == ["bus"]
    maps[0, 5, 2, 1] = 1000  # the logarithm of a size
    with pytest.raises(ServerError, match="the head returned NaN or infinity"):
        client.infer_frame(model, frame(maps=maps), outputs=["boxes"])


@pytest.mark.parametrize("model", ["fp32", "fp16"])
def test_maps_are_reduced_and_described(client, model):
    maps = np.random.default_rng(0).standard_normal((1, 10, 3, 4)).astype(np.float16)
    result = client.infer_frame(model, frame(maps=maps), outputs=["best", "mask", "0.height"])
    assert (result["best"].dtype, result.classes["best"]) == (np.uint8, ("a", "b", "c"))
    np.testing.assert_array_equal(result["best"], maps[0, 5:8].argmax(0))
    np.testing.assert_array_equal(result["mask"], maps[0, 5:8] > 0.25)
    described = {
        name: [tuple(vars(a).values()) for a in axes] for name, axes in result.axes.items()
    }
    assert described["best"] == [("y", -3, 2), ("x", 0, 1)]
    assert [axis[0] for axis in described["0.height"]] == ["batch", "class", "y", "x"]
    assert described["0.height"][3] == ("x", 10, 0.5)


def test_a_heads_input_is_needed_only_for_its_outputs(client):
    assert client.infer_frame("fp32", frame()).shape == GRID.shape[1:]
    with pytest.raises(ServerError, match="maps is missing"):
        client.infer_frame("fp32", frame(), outputs=["boxes"])
    with pytest.raises(ServerError, match=r"\[1, 10, 3, 4\]"):
        client.infer_frame("fp32", frame(maps=np.zeros((1, 10, 4, 3), "f4")), outputs=["boxes"])


@pytest.mark.parametrize(
    ("keys", "text"),
    [
        ({"boxes": BOXES | {"tasks": [["car"]]}}, "0.heatmap is fp32 [1, 2, 3, 4]"),
        ({"boxes": BOXES | {"tasks": [["car", "bus"], ["cone"]]}}, "no output named 1.heatmap"),
        ({"boxes": BOXES | {"test_cfg": {"nms_type": "soft"}}}, "nms_type"),
        ({"boxes": BOXES | {"test_cfg": {"nms_type": "rotate"}}}, "nms_thr"),
        ({"boxes": BOXES | {"coder": BOXES["coder"] | {"max_num": 2000}}}, "max_num"),
        ({"maps": [MAPS[0] | {"axes": "cxyz"}]}, "classes: got 3"),
        ({"maps": [MAPS[0] | {"axes": "cx"}]}, "axes: got cx"),
        ({"maps": [MAPS[0] | {"name": "grid"}]}, "the name grid is taken"),
        ({"maps": [MAPS[0] | {"grid": {"x_range": [0, 3, 1]}}]}, "in the right order"),
        ({"head": None}, "they need a `head`"),
        ({"history": {"frames": 17}}, "17 is not between 0 and 16"),
        ({"history": {"frames": 0}}, "0 is only for"),
        ({"history": {"frames": 1, "spacing_seconds": 1, "max_gap_seconds": 2}}, "consecutive"),
    ],
)
def test_a_wrong_setting_stops_the_server_and_is_named(tmp_path, keys, text):
    model = {key: value for key, value in (small_model(tmp_path) | keys).items() if value}
    with pytest.raises(RuntimeError, match="mine") as refusal:
        Server("--backend", "cpu", "--config", write_config(tmp_path, {"mine": model}))
    assert text in str(refusal.value)
