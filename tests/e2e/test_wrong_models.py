"""A model that would give wrong answers does not start, and the mend that is named is right."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from bevserve import Client
from examples.bevdet_r50.export import save
from examples.local_server import Server
from tests.e2e import networks, test_boxes, wire
from tests.e2e.networks import CHANNELS, DEPTHS, IMAGES
from tests.e2e.test_network_loading import joined, start
from tests.e2e.test_networks import Scene, assert_close, outputs

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")

# A car in cell (1, 2) of test_boxes.VIEW: each map's planes, as a CenterPoint head gives them.
CAR = {
    "heatmap": [2.0],
    "reg": [0.5, 0.25],
    "height": [1.0],
    "dim": np.log([4, 2, 1.5]).tolist(),
    "rot": [np.sin(0.3), np.cos(0.3)],
    "vel": [7.0, 2.0],
}
CARS_ROW = [1.5, 1.5, 1, 4, 2, 1.5, 0.3, 7, 2, 1 / (1 + np.exp(-2)), 0]
BOXES = {key: test_boxes.BOXES[key] for key in ("coder", "test_cfg")} | {"tasks": [["car"]]}


class Head(nn.Module):
    def __init__(self, car, scores):
        super().__init__()
        self.maps = {f"0.{name}": torch.zeros(1, len(planes), 3, 4) for name, planes in car.items()}
        self.maps["0.heatmap"] -= 9
        for maps, planes in zip(self.maps.values(), car.values(), strict=True):
            maps[0, :, 2, 1] = torch.tensor(planes)
        if scores:
            self.maps["0.heatmap"].sigmoid_()

    def forward(self, grid):
        return {name: maps + 0 * grid[:, :1] for name, maps in self.maps.items()}


@pytest.fixture
def detect(tmp_path):
    """Serves a head that always sees the car, and gives the rows of its boxes."""

    def rows(car=CAR, scores=False, boxes=(), head=(), history=None):
        grid = test_boxes.GRID.repeat(1, 2 if history else 1, 1, 1)
        torch.jit.trace(Head(car, scores).eval(), grid, strict=False).save(tmp_path / "head.pt")
        model = {"head": {"path": "head.pt", **dict(head)}, "boxes": BOXES | dict(boxes)}
        config = test_boxes.write_config(
            tmp_path, {"m": model | ({"history": history} if history else {})}
        )
        with Server("--backend", "cpu", "--config", config) as server, Client(server.target) as c:
            return c.infer_frame("m", test_boxes.frame(), outputs=["boxes"]).array

    return rows


def assert_is_the_car(rows):
    np.testing.assert_allclose(rows, [CARS_ROW], atol=1e-5)


def test_a_heat_map_of_scores_must_be_called_so(detect):
    with pytest.raises(RuntimeError, match="give `heatmap: scores`"):
        detect(scores=True)
    with pytest.raises(RuntimeError, match="give logits"):
        detect(boxes={"heatmap": "scores"})
    assert_is_the_car(detect(scores=True, boxes={"heatmap": "scores"}))


def test_outputs_that_the_file_names_are_not_relabelled(detect):
    names = [f"0.{name}" for name in CAR]
    assert_is_the_car(detect(head={"outputs": names[::-1]}))
    with pytest.raises(RuntimeError, match="another output than the file's own"):
        detect(head={"outputs": [*names[:4], "0.vel", "yaw"]})


def test_a_coder_must_span_the_grid_unless_the_head_changes_the_range(detect):
    halved = {"coder": BOXES["coder"] | {"voxel_size": [0.5, 2]}}
    with pytest.raises(RuntimeError, match=r"coder: .* grid: \{x_range: \[0, 2\]\}"):
        detect(boxes=halved)
    assert detect(boxes=halved | {"grid": {"x_range": [0, 2]}})[0, 0] == 0.75


def test_a_velocity_under_another_name_is_not_passed_over(detect):
    car = {name.replace("vel", "velocity"): planes for name, planes in CAR.items()}
    with pytest.raises(RuntimeError, match=r"0\.velocity is not used"):
        detect(car)
    assert_is_the_car(detect(car, head={"outputs": [f"0.{name}" for name in CAR]}))


def test_velocities_from_history_need_the_spacing_of_training(detect):
    with pytest.raises(RuntimeError, match="spacing_seconds that it was trained with"):
        detect(history={"frames": 1})


def test_openpcdet_gives_the_cosine_first(detect):
    car = CAR | {"rot": CAR["rot"][::-1]}
    assert_is_the_car(detect(car, boxes={"convention": "openpcdet"}))


def test_a_head_of_the_old_convention_must_say_what_its_height_is_of(detect):
    with pytest.raises(RuntimeError, match="z is missing"):
        detect(boxes={"convention": "v0"})
    heights = [detect(boxes={"convention": "v0", "z": z})[0, 2] for z in ("centre", "top")]
    assert heights == pytest.approx([1, 0.25])


def test_a_map_of_probabilities_needs_a_threshold(tmp_path):
    head = networks.write(
        tmp_path, "head", "pt", lambda _, x: x.sigmoid(), {"grid": torch.zeros(networks.GRID)}
    )
    road = {"name": "road", "from": "output0", "axes": "cyx", "reduce": "threshold"}
    with pytest.raises(RuntimeError, match="threshold is missing"):
        start(tmp_path, channels=6, head=head, maps=[road])


def sigmoid_depths(conv, x):
    return torch.cat([conv(x)[:, :DEPTHS].sigmoid(), conv(x)[:, DEPTHS:]], 1)


@pytest.mark.parametrize(
    ("function", "keys", "text"),
    [
        (networks.probabilities, {}, "already sum to 1"),
        (networks.probabilities, {"depth": "logits"}, "already sum to 1"),
        (sigmoid_depths, {}, r"are all in 0\.\.1"),
        (networks.split, {"depth": "probabilities"}, "returns negative values"),
    ],
)
def test_depths_take_exactly_one_softmax(tmp_path, function, keys, text):
    with pytest.raises(RuntimeError, match=text):
        start(tmp_path, encoder=networks.write(tmp_path, "e", "pt", function, IMAGES) | keys)


def test_a_preset_does_not_choose_a_networks_colour_order(tmp_path):
    model = {"preset": "bevdet-r50", "encoder": joined(tmp_path, "pt")}
    with pytest.raises(RuntimeError, match="colour_order is missing"):
        Server("--backend", "cpu", "--config", test_boxes.write_config(tmp_path, {"m": model}))


def test_a_mean_for_pixels_up_to_1_is_given_back_times_255(tmp_path):
    with pytest.raises(RuntimeError, match=r"give \[123\.675, 116\.28, 103\.53\]"):
        start(tmp_path, encoder=joined(tmp_path, "pt"), mean=[0.485, 0.456, 0.406])


STATISTICS = torch.zeros(DEPTHS + CHANNELS), torch.ones(DEPTHS + CHANNELS)


@pytest.mark.parametrize("keys", [{}, {"batch": 4}], ids=["default", "one size"])
@pytest.mark.parametrize(
    "layer",
    [functional.dropout, lambda x: functional.batch_norm(x, *STATISTICS, training=True)],
    ids=["dropout", "batch norm"],
)
def test_a_network_traced_in_training_is_refused_at_any_batch_size(tmp_path, layer, keys):
    encoder = networks.write(tmp_path, "e", "pt", lambda conv, x: layer(conv(x)), IMAGES)
    with pytest.raises(RuntimeError, match=r"eval\(\)"):
        start(tmp_path, encoder=encoder | keys)


def test_a_package_compiled_for_channels_last_gives_pytorchs_numbers(tmp_path):
    images = {"images": IMAGES["images"].contiguous(memory_format=torch.channels_last)}
    save(networks.CONV, images, tmp_path / "e.pt2", batched=True)
    with start(tmp_path, name="joined", encoder={"path": "e.pt2"}) as server:
        client, scene = wire.Client(server), Scene(3)
        features = outputs(client, "joined", scene.frame(), "features")["features"]
        assert_close(features, scene.stages(client)["features"])
