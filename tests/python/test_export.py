"""What the exporters write, and what they refuse. No server runs here."""

import ast
import copy
import os
import pickle
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import yaml
from torch import nn

from bevserve import export
from bevserve.export import ExportError, export_bevdet, export_flashocc, export_lss
from examples.local_server import ROOT
from tests.python import mimics

FOLDER = Path(export.__file__).parent
# The mimics import bevserve, so it is put out of reach only after the model is read.
WITHOUT_THE_PACKAGE = """
import pickle, sys
model, inputs = pickle.load(sys.stdin.buffer)
sys.modules.update({name: None for name in sys.modules if name.split(".")[0] == "bevserve"})
from copied import export_bevdet
export_bevdet(model, model.config, inputs, "by-the-copy")
"""


@pytest.fixture(scope="module")
def drive(street):
    return mimics.Drive(street, 3)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def exported(drive, tmp_path):
    """Exports a BEVDet into tmp_path/out, and gives its entry."""

    def run(model, inputs=None, **options):
        if inputs is None:
            inputs = drive.bevdet_batch(2, getattr(model, "num_frame", 1))
        path = export_bevdet(model, model.config, inputs, tmp_path / "out", **options)
        (entry,) = yaml.safe_load(path.read_text())["models"]
        return entry

    return run


def test_its_files_parse_as_python_3_8():
    files = list(FOLDER.glob("*.py"))
    assert files
    for file in files:
        ast.parse(file.read_text(), file, feature_version=(3, 8))


def test_a_copy_of_its_folder_works_alone_under_another_name(exported, drive, tmp_path):
    shutil.copytree(FOLDER, tmp_path / "copied")
    model, inputs = mimics.BEVDet(), drive.bevdet_batch(2)
    subprocess.run(
        [sys.executable, "-c", WITHOUT_THE_PACKAGE],
        input=pickle.dumps((model, inputs)),
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": f"{ROOT}:{ROOT}/client/python"},
        check=True,
    )
    (entry,) = yaml.safe_load((tmp_path / "by-the-copy/models.yaml").read_text())["models"]
    assert entry == exported(model, inputs)


def test_the_callers_model_is_left_alone(exported):
    model = mimics.BEVDet(earlier=1, stereo=True).train()
    before = copy.deepcopy(model.state_dict())
    exported(model, fp16=True)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model.training
    assert model.img_backbone.with_cp


def test_each_file_has_only_its_own_weights(exported, tmp_path):
    model = mimics.BEVDet(earlier=1)
    exported(model)
    sizes = [file.stat().st_size for file in (tmp_path / "out").glob("*.pt")]
    assert len(sizes) == 3
    assert max(sizes) < model.training_only.weight.nbytes / 10


def test_fp16_keeps_a_calibration_whose_variance_overflows(exported, drive, tmp_path):
    model = mimics.BEVDet(depth_aware=True)
    assert exported(model, fp16=True)["encoder"]["dtype"] == "fp16"
    encoder, images = torch.jit.load(tmp_path / "out/encoder.pt"), drive.bevdet_batch(0)[0][0]
    focal_length = torch.zeros(6, 27).index_fill(1, torch.tensor(0), 760)
    depths = [encoder(images.half(), numbers)[0] for numbers in (focal_length, torch.zeros(6, 27))]
    assert depths[0].dtype == torch.float16
    assert not torch.allclose(*depths, atol=1e-2)


class WindowMSA(nn.Module):
    def forward(self, x, mask=None):
        return (x[..., :1, :] * 0 + mask).softmax(-1).mT.sum(-2, keepdim=True) @ x[..., :1, :] + x


class MasksInFloat32(nn.Module):
    """As a Swin's shifted windows do."""

    def __init__(self):
        super().__init__()
        self.attention = WindowMSA()

    def forward(self, x):
        return self.attention(x, mask=torch.zeros(1))


def test_fp16_casts_a_swins_mask(exported):
    model = mimics.BEVDet()
    model.img_backbone.first = nn.Sequential(model.img_backbone.first, MasksInFloat32())
    assert exported(model, fp16=True)["encoder"]["dtype"] == "fp16"


def test_a_network_that_overflows_fp16_is_refused(exported, tmp_path):
    model = mimics.BEVDet()
    model.img_backbone.first.weight.data *= 1e5
    with pytest.raises(ExportError, match=r"encoder: depth differs.*try without fp16"):
        exported(model, fp16=True)
    assert not (tmp_path / "out").exists()


def test_a_batch_size_that_tracing_fixed_is_stated(exported):
    model = mimics.BEVDet()
    assert "batch" not in exported(model)["encoder"]
    model.img_backbone = mimics.FixedBatchBackbone()
    assert exported(model)["encoder"]["batch"] == 6


def test_a_python_operator_is_named(exported):
    model, trunk = mimics.BEVDet(), mimics.LiftSplatShoot().camencode.trunk
    model.img_bev_encoder_backbone.register_forward_hook(lambda _, __, x: [trunk.swish(x[0])])
    with pytest.raises(ExportError, match=r"(?s)head: it cannot be saved.*_PythonSwish"):
        exported(model)


def test_settings_come_from_the_model_and_its_configuration(exported):
    model = mimics.BEVDet(earlier=2)
    model.align_after_view_transfromation, model.img_view_transformer.sid = True, True
    model.config["data_config"].update(resize_test=0.04, crop_h=(0.0, 0.2))
    model.config["multi_adj_frame_id_cfg"] = (2, 5, 2)
    entry = exported(model, name="mine", key_frame_seconds=0.1)
    assert (entry["name"], entry["depth_spacing"]) == ("mine", "log")
    assert (entry["resize_scale"], entry["bottom_margin"]) == pytest.approx((0.1, 0.1))
    assert entry["history"] == {
        "frames": 2,
        "spacing_seconds": 0.2,
        "key_frame_step": 2,
        "align": "warp",
        "order": "newest_first",
        "missing": "current",
    }
    assert entry["boxes"]["tasks"] == [["car"], ["truck", "bus"]]
    assert entry["boxes"]["test_cfg"] == {
        "nms_type": "circle",
        "min_radius": [4, 1],
        "post_max_size": 1,
    }


def test_a_swapped_in_operators_form_of_pooling_is_kept(exported):
    model, form = mimics.BEVDet(), {"splat": "bilinear", "depth_threshold": 0.001}
    view = model.img_view_transformer
    view.bev_pool = SimpleNamespace(settings=form.copy)
    view.view_transform = partial(type(view).view_transform, view)  # as swap_in() leaves it
    assert form.items() <= exported(model).items()


def test_the_dump_is_of_the_first_sample_at_a_scenes_start(drive, tmp_path):
    model = mimics.BEVDet(earlier=1, head="occupancy").eval()
    samples = zip(drive.bevdet_batch(2, 2), drive.bevdet_batch(1, 2), strict=True)
    batch = {"img_inputs": [[torch.cat(pair) for pair in samples]]}
    export_flashocc(nn.DataParallel(model), model.config, batch, tmp_path)
    alone = copy.copy(drive)
    alone.frames = drive.frames[2:]
    with np.load(tmp_path / "dump.npz") as dump:
        assert list(dump) == ["input", "depth", "features", "grid", "logits", "occupancy"]
        expected = model(alone.bevdet_batch(0, 2))["logits"]
        np.testing.assert_allclose(dump["logits"], expected, atol=1e-5)


def test_a_panoptic_model_says_what_is_left_out(exported):
    model = mimics.BEVDet(head="occupancy")
    model.aux_centerness_head = nn.Identity()
    with pytest.warns(UserWarning, match="panoptic step is left out"):
        exported(model)


@pytest.mark.parametrize(
    ("index", "change", "message"),
    [
        (0, lambda images: images[0], r"imgs is \[12, 3, 48, 96\]"),
        (0, lambda images: images[:, 1:], "11 images do not divide into the model's 2 frames"),
        (0, lambda images: images[..., :80], r"the images are \[48, 80\]"),
        (4, lambda post_rots: -post_rots, "flipped or turned"),
        (6, lambda bda: bda * 1.05, "bda is not the identity"),
        (6, lambda _: None, "give a batch from the test loader: imgs, sensor2egos"),
    ],
)
def test_a_bad_sample_is_refused(exported, drive, index, change, message):
    inputs = drive.bevdet_batch(1, 2)
    inputs[index] = change(inputs[index])
    with pytest.raises(ExportError, match=message):
        exported(mimics.BEVDet(earlier=1), inputs)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda m: m.config.pop("data_config"), {}, "config: data_config is missing"),
        (lambda m: m.config.update(multi_adj_frame_id_cfg=(1, 9, 1)), {}, "1 earlier frames"),
        (lambda m: m.config.update(multi_adj_frame_id_cfg=(2, 3, 1)), {}, "evenly spaced"),
        (lambda m: m.half(), {}, "bn.running_var holds NaN or infinity"),
        (lambda m: delattr(m, "occ_head"), {}, "none of pts_bbox_head"),
        (lambda _: None, {"classes": ["car"]}, "got 1 names, but the model has 18"),
        (lambda _: None, {"key_frame_seconds": 0}, "must be positive"),
    ],
)
def test_a_bad_model_or_setting_is_refused(exported, change, options, message):
    model = mimics.BEVDet(earlier=1, depth_aware=True, head="occupancy")
    change(model)
    with pytest.raises(ExportError, match=message):
        exported(model, **options)


def test_another_code_bases_model_is_refused(drive, tmp_path):
    with pytest.raises(ExportError, match="BEVDet has no camencode; is it from LSS"):
        export_lss(mimics.BEVDet(), {}, drive.lss_batch(0), tmp_path)
