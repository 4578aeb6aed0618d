"""`bevtools split` on small files of BEVDet's and LCH1238's forms, served against PyTorch."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
import yaml
from torch import nn

from bevserve import Client
from bevserve.comparison.measures import relative_error
from examples.local_server import ROOT, Server
from tests.python import mimics
from tests.python.mimics import BINS, CHANNELS, GRID, SIZE
from tests.python.programs import ENVIRONMENT, bevtools
from tests.python.test_export_model import drive, seeded

__all__ = ["drive", "seeded"]
pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning"
)
INDICES = ["ranks_depth", "ranks_feat", "ranks_bev", "interval_starts", "interval_lengths"]
MAPS = {"reg": 2, "height": 1, "dim": 3, "rot": 2, "vel": 2, "heatmap": 2}
ROWS, COLUMNS, EARLIER = 24, 32, 2
BASE = f"""
data_config = dict(input_size={SIZE}, src_size=(900, 1600), crop_h=(0.0, 0.0))
model = dict(img_view_transformer=dict(grid_config={GRID}, downsample=8))
"""
CONFIG = f"""
_base_ = ["base.py", "../_base_/default_runtime.py"]
multi_adj_frame_id_cfg = (1, {EARLIER} + 1, 1)
model = dict(
    img_view_transformer=dict(downsample=16),
    pts_bbox_head=dict(
        tasks=[dict(class_names=["car", "bus"])],
        bbox_coder=dict(pc_range=[-16, -12], voxel_size=[0.5, 0.5], out_size_factor=2, max_num=9),
    ),
    test_cfg=dict(pts=dict(nms_type="circle", min_radius=[4, 12], post_max_size=3)),
)
"""


def operator(kind, shape, *inputs, **attributes):
    """A node for the file. Its values do not matter there."""

    class Operator(torch.autograd.Function):
        @staticmethod
        def symbolic(graph, *values):
            return graph.op(kind, *values, **attributes)

        @staticmethod
        def forward(_, *__):
            return torch.zeros(shape)

    return Operator.apply(*inputs)


class Layers(nn.Module):
    def __init__(self, frames=1, sigmoid=False, bins=BINS, stride=16):
        super().__init__()
        self.fine, self.coarse = nn.Conv2d(3, 8, stride, stride), nn.Conv2d(8, 8, 3, 2, 1)
        self.depth_net, self.gate = nn.Conv2d(8, bins + CHANNELS, 1), nn.Linear(27, 8)
        self.head = nn.Conv2d(frames * CHANNELS, sum(MAPS.values()), 3, padding=1)
        self.sigmoid = sigmoid

    def encode(self, images, numbers=None):
        """As in an FPN, a size is computed from a shape."""
        maps = self.fine(images)
        maps = maps + nn.functional.interpolate(self.coarse(maps), size=maps.shape[2:])
        if numbers is not None:
            maps = maps * self.gate(numbers.reshape(-1, 27) / 1000)[:, :, None, None]
        maps = self.depth_net(maps)
        return maps[:, :-CHANNELS].softmax(1), maps[:, -CHANNELS:]

    def decode(self, grid):
        *others, heatmap = self.head(grid).split(list(MAPS.values()), 1)
        return [*others, heatmap.sigmoid() if self.sigmoid else heatmap]


class BEVDetForm(Layers):
    cells = ROWS, COLUMNS

    def forward(self, images, *indices):
        depth, features = self.encode(images)
        cells = dict(zip(("out_height_i", "out_width_i"), self.cells, strict=True))
        inputs = depth, features.permute(0, 2, 3, 1), *indices
        grid = operator("mmdeploy::bev_pool_v2", (1, *self.cells, CHANNELS), *inputs, **cells)
        return self.decode(grid.permute(0, 3, 1, 2))

    def save(self, path, size=SIZE, opset=11, **options):
        inputs = torch.zeros(6, 3, *size), *(torch.zeros(9, dtype=torch.int32) for _ in INDICES)
        names = {
            "input_names": ["img", *INDICES],
            "output_names": [f"output_{j}" for j in range(6)],
        }
        torch.onnx.export(self, inputs, path, dynamo=False, opset_version=opset, **names | options)
        return path


class LCHForm(Layers):
    def forward(self, pixels, mean, std, numbers, earlier, transforms, flag, *indices):
        resize = {"crop_h_i": 6, "crop_w_i": 0, "resize_radio_f": 0.06}
        images = operator("bevdet::Preprocess", (6, 3, *SIZE), pixels, mean, std, **resize)
        inputs, cells = (
            (*self.encode(images, numbers), *indices),
            {"bev_h_i": ROWS, "bev_w_i": COLUMNS},
        )
        grid = operator("bevdet::BEVPool", (1, CHANNELS, ROWS, COLUMNS), *inputs, **cells)
        aligned = operator(
            "bevdet::AlignBEV", (1, EARLIER, CHANNELS, ROWS, COLUMNS), earlier, transforms
        )
        joined = (1, (EARLIER + 1) * CHANNELS, ROWS, COLUMNS)
        return *self.decode(operator("bevdet::GatherBEV", joined, aligned, grid, flag)), grid

    def save(self, path):
        shapes = {
            "images": (6, 3, 900, 400),
            "mean": (3,),
            "std": (3,),
            "cam_params": (1, 6, 27),
            "adj_feats": (1, EARLIER, CHANNELS, ROWS, COLUMNS),
            "transforms": (1, EARLIER, 6),
            "flag": (1, 1),
            **dict.fromkeys(INDICES, (9,)),
        }
        outputs = [*(f"{name}_0" for name in MAPS), "curr_bevfeat"]
        names = {"input_names": list(shapes), "output_names": outputs}
        inputs = tuple(map(torch.zeros, shapes.values()))
        torch.onnx.export(self, inputs, path, dynamo=False, opset_version=13, **names)
        return path


@pytest.fixture
def split(tmp_path):
    """Splits into tmp_path/out, by default with the configuration."""
    (tmp_path / "base.py").write_text(BASE)
    (tmp_path / "config.py").write_text(CONFIG)

    def run(file, *flags):
        source = () if "--preset" in flags else ("--config", tmp_path / "config.py")
        usual = "--colour-order", "bgr", "--name", "mine", "--out", tmp_path / "out"
        done = bevtools("split", file, *source, *usual, *flags)
        if not done.returncode:
            (done.entry,) = yaml.safe_load((tmp_path / "out/models.yaml").read_text())["models"]
        return done

    return run


def served(folder, drive, outputs):
    with (
        Server("--backend", "cpu", "--config", folder / "out/models.yaml") as server,
        Client(server.target) as client,
    ):
        return list(client.stream("mine", drive.frames, outputs=outputs))


@torch.no_grad()
def own_grid(model, drive, index, takes_numbers=False):
    images, to_ego, _, *calibration, _ = (item[0] for item in drive.bevdet_batch(index))
    numbers = mimics.calibration_numbers(to_ego, *calibration) if takes_numbers else None
    return mimics.splat(mimics.lift(*model.encode(images, numbers)), to_ego, *calibration)[:, :, 0]


def assert_agrees(result, model, grid):
    for name, values in zip(MAPS, model.decode(grid), strict=True):
        assert relative_error(result[f"0.{name}"], values.detach().numpy()) < 1e-3, name


def test_its_presets_are_the_servers():
    theirs, ours = ROOT / "server/model/models.yaml", ROOT / "client/python/bevserve/presets.yaml"
    assert ours.read_text() == theirs.read_text(), f"copy {theirs} to {ours}"


@pytest.mark.parametrize(
    ("sigmoid", "options"),
    [(False, {}), (True, {"opset": 17, "dynamic_axes": {"img": {0: "cameras"}}})],
)
def test_bevdets_form(split, drive, tmp_path, sigmoid, options):
    model = BEVDetForm(sigmoid=sigmoid)
    done = split(model.save(tmp_path / "whole.onnx", **options))
    assert "could not tell" not in done.stdout
    assert done.entry["encoder"]["depth"] == "logits"
    assert done.entry["boxes"]["heatmap"] == ("scores" if sigmoid else "logits")
    inputs = onnx.load(tmp_path / "out/encoder.onnx").graph.input
    assert [each.name for each in inputs] == ["img"]
    result = served(tmp_path, drive, [*(f"0.{name}" for name in MAPS), "boxes"])[1]
    assert_agrees(result, model, own_grid(model, drive, 1))
    best = float(result["0.heatmap"].max())
    assert result.boxes.score[0] == pytest.approx(best if sigmoid else 1 / (1 + np.exp(-best)))
    assert (len(result.boxes.names), result.classes["boxes"]) == (3, ("car", "bus"))


def test_lch1238s_form_with_its_history(split, drive, tmp_path):
    model = LCHForm(frames=EARLIER + 1)
    done = split(model.save(tmp_path / "whole.onnx"))
    for untold in ("the ego frame", "mean and deviation", "the time between key frames"):
        assert f"It could not tell {untold}" in done.stdout
    first, _, last = served(tmp_path, drive, [f"0.{name}" for name in MAPS])
    grids = [own_grid(model, drive, index, takes_numbers=True) for index in range(3)]
    assert_agrees(first, model, grids[0].repeat(1, EARLIER + 1, 1, 1))
    earlier = [mimics.warp(grids[index], drive.motion(2, index)) for index in (1, 0)]
    assert_agrees(last, model, torch.cat([grids[2], *earlier], 1))


def test_a_preset_gives_the_metres_and_it_says_what_is_left(split, drive, tmp_path):
    model = BEVDetForm(bins=59)
    model.cells = 128, 128
    file = model.save(tmp_path / "whole.onnx", (256, 704))
    done = split(file, "--preset", "bevdet-r50")
    assert "could not tell the boxes' threshold and NMS" in done.stdout
    assert "could not tell the classes' names" in (tmp_path / "out/models.yaml").read_text()
    assert "classes' names" not in split(file, "--preset", "bevdet-r50", "--classes", "a,b").stdout
    result = served(tmp_path, drive, ["0.heatmap", "0.reg", "boxes"])[0]
    label, row, column = np.unravel_index(result["0.heatmap"].argmax(), (2, 128, 128))
    centre = (result["0.reg"][0, :, row, column] + [column, row]) * 0.8 - 51.2
    np.testing.assert_allclose(result.boxes.centre[0, :2], centre, atol=1e-4)
    assert result.boxes.names[0] == "ab"[label]


def test_outputs_of_another_head_are_served_as_they_are(split, drive, tmp_path):
    model, names = BEVDetForm(), [f"lane{index}" for index in range(6)]
    done = split(model.save(tmp_path / "whole.onnx", output_names=names))
    assert "could not tell what the head's outputs mean" in done.stdout
    expected = model.decode(own_grid(model, drive, 0))[2].detach().numpy()
    assert relative_error(served(tmp_path, drive, ["lane2"])[0].array, expected) < 1e-3


class WithPlugin(BEVDetForm):
    def decode(self, grid):
        return super().decode(operator("mmdeploy::TRTDeformConv", (1, CHANNELS, *self.cells), grid))


class WithShortcut(BEVDetForm):
    def forward(self, images, *indices):
        return [maps + images.mean() for maps in super().forward(images, *indices)]


class WithoutPooling(BEVDetForm):
    def forward(self, images, *_):
        return [*self.encode(images)] * 3


@pytest.mark.parametrize(
    ("make", "change", "flags", "message"),
    [
        (BEVDetForm, None, ["--preset", "bevdet-r50"], "input_size of [256, 704], but the graph"),
        (BEVDetForm, None, ["--preset", "bevdet-r5"], "did you mean 'bevdet-r50'"),
        (lambda: BEVDetForm(bins=9), None, [], "depth bins of 7, but the graph has 9"),
        (lambda: BEVDetForm(stride=8), None, [], "feature maps of [3, 6], but the graph has [6,"),
        (BEVDetForm, ("[-12, 12, 1]", "[-16, 16, 1]"), [], "of [1, 32, 32], but the graph has"),
        (BEVDetForm, ('"car", ', ""), [], "tasks of [1] classes, and the graph of [2]"),
        (BEVDetForm, ("data_config", "data"), [], "config: data_config is missing"),
        (BEVDetForm, ("max_num=9", "max_num=_base_.n"), [], "does not run as plain Python"),
        (BEVDetForm, None, ["--classes", "car"], "--classes has 1 names, and the graph 2"),
        (BEVDetForm, None, ["--name", "a b"], "--name is 'a b'"),
        (WithPlugin, None, [], "mmdeploy::TRTDeformConv, which ONNX Runtime cannot run"),
        (WithShortcut, None, [], "its head reaches img past the pooling"),
        (WithoutPooling, None, [], "it has no pooling node"),
    ],
)
def test_what_does_not_fit_is_refused(split, tmp_path, make, change, flags, message):
    for file in tmp_path.glob("*.py") if change else ():
        file.write_text(file.read_text().replace(*change))
    done = split(make().save(tmp_path / "whole.onnx"), *flags)
    assert done.returncode == 1
    assert message in done.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 a checkpoint"])
def test_another_kind_of_file_is_refused(split, tmp_path, content):
    (tmp_path / "whole.onnx").write_bytes(content)
    assert "it is not an ONNX file" in split(tmp_path / "whole.onnx").stderr


def test_it_overwrites_only_its_own_models_yaml(split, tmp_path):
    file, config = BEVDetForm().save(tmp_path / "whole.onnx"), tmp_path / "out/models.yaml"
    assert [split(file).returncode for _ in range(2)] == [0, 0]
    config.write_text("models: []")
    assert "is not from an earlier split" in split(file).stderr
    assert config.read_text() == "models: []"


def test_it_needs_no_pytorch():
    code = "import sys; sys.modules['torch'] = None; import bevserve.splitting.cut"
    subprocess.run([sys.executable, "-c", code], env=ENVIRONMENT, check=True)
