"""export_model() on models that no exporter knows, served against their own forward passes."""

import numpy as np
import pytest
import torch
import yaml
from torch import nn

from bevserve import Client
from bevserve.comparison.measures import relative_error
from bevserve.export import ExportError, Input, export_model
from examples.local_server import Server
from tests.python import mimics
from tests.python.mimics import BINS, CHANNELS, GRID, STRIDE
from tests.python.programs import bevtools

SETTINGS = {
    "colour_order": "bgr",
    "depth": GRID["depth"],
    "grid": {f"{axis}_range": GRID[axis] for axis in "xyz"},
    "axes": "yx",
}


def splat(lifted, geometry):
    return mimics.splat(lifted, *geometry)[:, :, 0]


class Fork(nn.Module):
    """It pools with a plain function, and ends with code that cannot be traced."""

    def __init__(self):
        super().__init__()
        self.backbone, self.depth_net = (
            nn.Conv2d(3, 8, STRIDE, STRIDE),
            nn.Conv2d(8, BINS + CHANNELS, 1),
        )
        self.head, self.head_2d = nn.Conv2d(CHANNELS, 2, 3, padding=1), nn.Conv2d(8, 2, 1)

    def lift(self, logits, features):
        return mimics.lift(logits.softmax(1), features)

    def fuse(self, grid, _maps, _pose):
        return grid

    def forward(self, images, to_ego, poses, *calibration):
        maps = self.backbone(images.flatten(0, 1))
        geometry = [item[0] for item in (to_ego, *calibration[:3])]
        grid = splat(self.lift(*self.depth_net(maps).split([BINS, CHANNELS], 1)), geometry)
        self.head_2d(maps)
        logits = self.head(self.fuse(grid, maps, poses[:, 0]))
        return {"logits": logits, "best": torch.tensor([[logits.max().item()]])}


class WithEinsum(Fork):
    def lift(self, logits, features):
        depth = nn.functional.softmax(logits.permute(0, 2, 3, 1), -1)
        return torch.einsum("nchw,nhwd->ndhwc", features, depth)


class WithOwnSoftmax(Fork):
    def lift(self, logits, features):
        return mimics.lift(logits.exp() / logits.exp().sum(1, keepdim=True), features)


class WritesThroughViews(Fork):
    def fuse(self, grid, _maps, _pose):
        padded = torch.zeros(1, CHANNELS, 24, 32)
        for half in padded.chunk(2, 1):
            half[:, :, 1:] += grid[:, :2, :-1]
        return padded + grid


class Recurrent(Fork):
    """It warps its own memory by two poses, and starts a scene from the first grid."""

    def __init__(self):
        super().__init__()
        self.cell = nn.Sequential(nn.Conv2d(2 * CHANNELS, CHANNELS, 1), nn.Tanh())
        self.kept = None

    def align(self, memory, pose, earlier_pose):
        return mimics.warp(memory, (earlier_pose.inverse() @ pose)[0])

    def fuse(self, grid, _maps, pose):
        memory, earlier_pose = self.kept or (grid, pose)
        self.kept = self.cell(torch.cat([grid, self.align(memory, pose, earlier_pose)], 1)), pose
        return self.kept[0]


class WarpedOutside(Recurrent):
    """It starts a scene from zeros."""

    def join(self, grid, aligned):
        return self.cell(torch.cat([grid, aligned], 1))

    def fuse(self, grid, _maps, pose):
        aligned = self.align(self.kept[0], pose, self.kept[1]) if self.kept else grid * 0
        self.kept = self.join(grid, aligned), pose
        return self.kept[0]


def warps_itself(model):
    memory = Input("memory", (model.align, 0), "earlier", output=model.cell, warp=False)
    return [memory, Input("motion", (model.align, 1), "ego_motion", identities=[(model.align, 2)])]


def warped_by_the_server(model):
    return [Input("memory", (model.join, 1), "earlier", output=model.cell, warp=True)]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def drive(street):
    return mimics.Drive(street, 3)


@pytest.fixture
def export(drive, tmp_path):
    def run(model, inputs=None, **options):
        usual = {"pool": splat, "settings": SETTINGS, "outputs": {"logits": model.head}}
        inputs = drive.bevdet_batch(0) if inputs is None else inputs
        return export_model(model, inputs, tmp_path / "out", **usual | options)

    return run


def entry_of(path):
    return yaml.safe_load(path.read_text())["models"][0]


def assert_served_as_it_runs(path, model, drive, street, tolerance=1e-3):
    """Gives what `bevtools compare` prints."""
    with Server("--backend", "cpu", "--config", path) as server, Client(server.target) as client:
        flags = "--model", "model", "--target", server.target
        done = bevtools("compare", street, path.with_name("dump.npz"), *flags)
        assert done.returncode == 0, done.stdout + done.stderr
        results = list(client.stream("model", drive.frames, outputs=["logits"]))
    for index, result in enumerate(results):
        with torch.no_grad():
            expected = model(*drive.bevdet_batch(index))["logits"].numpy()
        assert relative_error(result.array.astype(float), expected) < tolerance, index
    return done.stdout


@pytest.mark.parametrize(
    ("kind", "depth"),
    [(WithEinsum, "logits"), (WithOwnSoftmax, "probabilities"), (WritesThroughViews, "logits")],
)
def test_it_finds_the_halves(export, drive, street, kind, depth):
    model = kind()
    path = export(model, encoder_outputs={"heat2d": model.head_2d})
    entry = entry_of(path)
    assert (entry["input_size"], entry["stride"], entry["channels"]) == ([48, 96], STRIDE, CHANNELS)
    assert (entry["encoder"]["depth"], "batch" in entry["encoder"]) == (depth, False)
    assert "heat2d" in assert_served_as_it_runs(path, model, drive, street)


@pytest.mark.parametrize("fp16", [False, True])
@pytest.mark.parametrize(
    ("kind", "inputs_of"), [(Recurrent, warps_itself), (WarpedOutside, warped_by_the_server)]
)
def test_a_head_with_memory(export, drive, street, kind, inputs_of, fp16):
    model = kind()
    path = export(model, other_inputs=inputs_of(model), fp16=fp16)
    assert_served_as_it_runs(path, model, drive, street, 5e-3 if fp16 else 1e-3)


def test_the_geometry_is_left_out_and_the_weights_are_fp16(export):
    model = Fork()
    for role in ("encoder", "head"):
        graph = torch.jit.load(export(model, fp16=True).with_name(f"{role}.pt")).graph
        kinds = {node.kind() for node in graph.nodes()}
        assert not kinds & {"aten::to", "aten::inverse", "aten::linalg_inv", "aten::softmax"}


def test_named_layers_stay_in_fp32(export):
    model = Fork()
    model.head.weight.data.fill_(6e4)
    with pytest.raises(ExportError, match=r"head: logits differs.*name the layers that need fp32"):
        export(model, fp16=True)
    head = torch.jit.load(export(model, fp16=True, fp32=[model.head]).with_name("head.pt"))
    assert head(torch.ones(1, CHANNELS, 24, 32).half())[0].dtype == torch.float32


def test_keywords_and_another_method(export, drive):
    class Tested(Fork):
        def simple_test(self, *, batch):
            return [self(*batch)["logits"]]

    model, inputs = Tested(), {"batch": drive.bevdet_batch(0)}
    path = export(model, inputs, forward=model.simple_test, outputs=None)
    assert entry_of(path)["head"]["outputs"] == ["output0"]
    assert np.load(path.with_name("dump.npz"))["output0"].shape == (1, 2, 24, 32)


class WithShortcut(Fork):
    def fuse(self, grid, maps, _pose):
        return grid + maps.std()


class WithPose(Fork):
    def fuse(self, grid, _maps, pose):
        return grid * pose[0, 0, 0]


class WithEmbedding(Fork):
    def lift(self, logits, features):
        return super().lift(logits, features) + 0.01


class PoolsTwice(Fork):
    def forward(self, *inputs):
        return [Fork.forward(self, *inputs) for _ in range(2)]


def changed(**settings):
    return lambda _: {"settings": SETTINGS | settings}


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (Fork, lambda _: {"outputs": None}, "head: best differs.*became a Python number"),
        (WithShortcut, lambda _: {}, "head: logits differs.*besides its inputs"),
        (WithPose, lambda _: {}, "head: logits differs.*besides its inputs"),
        (WithEmbedding, lambda _: {}, "Nothing can be added to that product"),
        (PoolsTwice, lambda _: {}, "pool: it ran 2 times"),
        (Fork, lambda _: {"pool": Fork().head}, "never called Conv2d"),
        (Fork, lambda _: {"pool": "splat"}, "'splat' is no module, method or function"),
        (Fork, lambda model: {"pool": model.head}, r"pool: it is given tensors of \[\[1, 4, 24"),
        (Fork, lambda _: {"settings": {"preset": "lss"}}, "settings: give colour_order"),
        (Fork, changed(axes="xy"), r"it gives \[1, 4, 24, 32\].*make \[1, 4, 32, 24\]"),
        (Fork, changed(depth=[1, 60, 1]), "depth has 59 bins, but the model has 7"),
        (Fork, changed(stride=8), "stride is 8, but the model's is 16"),
        (Fork, lambda m: {"other_inputs": [Input("x", (m.head, 3))]}, r"no tensor at \[3\]"),
        (Fork, lambda m: {"other_inputs": [Input("x", m.head, "points")]}, "only before the pool"),
        (Fork, lambda m: {"other_inputs": [Input("x", m.head, "time_step")]}, "the server gives"),
        (Fork, lambda m: {"other_inputs": [Input("x", m.head, "earlier")]}, "go together"),
        (Fork, lambda m: {"other_inputs": [Input("x", m.head, "earlier", m.head)]}, "give warp="),
        (Recurrent, lambda m: {"other_inputs": warps_itself(m)[:1]}, "besides its inputs"),
        (Recurrent, lambda m: {}, "takes or remembers"),
    ],
)
def test_what_would_be_served_wrongly_is_refused(export, tmp_path, kind, options, message):
    model = kind()
    with pytest.raises(ExportError, match=message):
        export(model, **options(model))
    assert not (tmp_path / "out").exists()


def test_a_batch_of_two_is_refused(export, drive):
    with pytest.raises(ExportError, match=r"they are \[2, 6, 3, 48, 96\]; give a batch of one"):
        export(Fork(), [torch.cat([item] * 2) for item in drive.bevdet_batch(0)])
