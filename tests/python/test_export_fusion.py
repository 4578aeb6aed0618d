"""What export_bevfusion() and export_bevdepth() write is served, and agrees with the model."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
import yaml

from bevserve import Client, EgoMotion, Rig, load_sample
from bevserve.calibration.poses import from_xyzw
from bevserve.export import ExportError, export_bevdepth, export_bevfusion
from examples.local_server import Server
from tests.python import fusion_models as models
from tests.python.programs import bevtools

STAGES = {"input", "depth", "features", "grid"}
CENTER_MAPS = {f"0.{name}" for name in ("heatmap", "reg", "height", "dim", "rot", "vel")}
TRANSFUSION = {"dense_heatmap", "proposals", "boxes"}
# Whether it has a lidar, its heads, and what its dump holds beyond the stages.
BEVFUSIONS = {
    "camera detector": (False, {"object": models.CenterHead}, {*CENTER_MAPS, "boxes"}),
    "camera map": (False, {"map": models.MapHead}, {"map_scores", "map"}),
    "fusion detector": (True, {"object": models.TransFusionHead}, TRANSFUSION),
    "fusion map": (True, {"map": models.MapHead}, {"map_scores", "map"}),
}
EGO_TO_LIDAR = from_xyzw([0, 0, 0.7, 0.714], [0.03, -0.94, -1.84])
EARLIER_TO_NOW = from_xyzw([0, 0, 0.03, 1], [-4.3, 0.2, 0])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def sample(street, tmp_path):
    """The street, with its cameras at no round angle, so that no point is on a cell's border."""
    folder = shutil.copytree(street, tmp_path / "sample")
    rig = Rig.load(folder / "rig.json")
    for camera in rig.cameras:
        camera.camera_to_ego = from_xyzw([0.003, 0.002, 0.01, 1], [0, 0, 0]) @ camera.camera_to_ego
    rig.save(folder / "rig.json")
    return folder


@pytest.fixture
def fusion_batch(sample):
    rig = Rig(Rig.load(sample / "rig.json").cameras, EGO_TO_LIDAR)
    rig.save(sample / "rig.json")
    return models.bevfusion_batch(sample, rig)


@pytest.fixture
def depth_batch(sample):
    return models.bevdepth_batch(sample, Rig.load(sample / "rig.json"), EARLIER_TO_NOW)


def agreeing_stages(server, config, sample, fp16):
    """Those that `bevtools compare` lists, all of which must agree."""
    for file in config.parent.glob("*.npy"):
        shutil.copy(file, sample)
    flags = "--model", "mine", "--target", server.target, "--tolerance", 0.03 if fp16 else 0.005
    done = bevtools("compare", sample, config.with_name("dump.npz"), *flags)
    assert done.returncode == 0, done.stdout + done.stderr
    return {line.split()[0] for line in done.stdout.splitlines()[1:]}


@pytest.mark.parametrize("fp16", [False, True])
@pytest.mark.parametrize("kind", BEVFUSIONS)
def test_bevfusion(sample, fusion_batch, tmp_path, kind, fp16):
    lidar, heads, answers = BEVFUSIONS[kind]
    model, settings = models.BEVFusion(lidar, **heads), models.bevfusion_config()
    config = export_bevfusion(model, settings, fusion_batch, tmp_path, name="mine", fp16=fp16)
    brought = {file.stem for file in tmp_path.glob("*.npy")}
    assert brought == ({"points", "lidar_grid"} if lidar else set())
    with Server("--backend", "cpu", "--config", config) as server:
        assert agreeing_stages(server, config, sample, fp16) == STAGES | answers


def test_mmdet3ds_bevfusion(sample, fusion_batch, tmp_path):
    model, (settings, batch) = models.Mmdet3dBEVFusion(), models.for_mmdet3d(fusion_batch)
    config = export_bevfusion(model, settings, batch, tmp_path, name="mine")
    assert yaml.safe_load(config.read_text())["models"][0]["boxes"]["classes"] == models.CLASSES
    with Server("--backend", "cpu", "--config", config) as server:
        assert agreeing_stages(server, config, sample, False) == STAGES | TRANSFUSION


@pytest.mark.parametrize("deformable", [False, True])
@pytest.mark.parametrize("fp16", [False, True])
def test_bevdepth_over_two_frames(sample, depth_batch, tmp_path, deformable, fp16):
    model, experiment = models.BEVDepth(deformable).eval(), models.bevdepth_experiment()
    config = export_bevdepth(model, experiment, depth_batch, tmp_path, name="mine", fp16=fp16)
    assert ("libraries" in yaml.safe_load(config.read_text())["models"][0]["encoder"]) == deformable
    frame = load_sample(sample)
    drive = [
        replace(
            frame,
            ego_motion=EgoMotion(pose, dict.fromkeys(frame.rig.names, pose)),
            timestamp_ns=time,
        )
        for pose, time in ((EARLIER_TO_NOW, 500_000_000), (np.eye(4), 1_000_000_000))
    ]
    with Server("--backend", "cpu", "--config", config) as server, Client(server.target) as client:
        assert agreeing_stages(server, config, sample, fp16) == {*STAGES, *CENTER_MAPS, "boxes"}
        _, second = client.stream("mine", drive, outputs=["0.heatmap"])
    expected = model(*depth_batch[:2])[0][0]["heatmap"].detach().numpy()
    assert np.linalg.norm(second.array - expected) < 0.02 * np.linalg.norm(expected)


def with_nms(model):
    model.heads["object"].test_cfg["nms_type"] = "circle"


@pytest.mark.parametrize(
    ("spoil", "text"),
    [
        (lambda model, _, __: model.encoders.pop("camera"), "no camera encoder"),
        (lambda model, _, __: model.encoders.update({"radar": torch.nn.ReLU()}), "only a camera"),
        (lambda model, _, __: with_nms(model), "nms_type: null"),
        (lambda model, _, __: setattr(model, "forward", lambda depths: 0), "check out db75150"),
        (lambda _, config, __: config["data"]["test"]["pipeline"].pop(), "no ImageNormalize"),
        (lambda _, __, batch: batch.pop("points"), "points is missing"),
        (lambda _, __, batch: batch["lidar_aug_matrix"].data[0].mul_(1.1), "use the test loader"),
        (lambda _, __, batch: batch["img_aug_matrix"].data[0][..., 0, 0].neg_(), "flipped"),
    ],
)
def test_what_bevfusion_cannot_export(fusion_batch, tmp_path, spoil, text):
    arguments = models.BEVFusion(True, object=models.TransFusionHead), models.bevfusion_config()
    spoil(*arguments, fusion_batch)
    with pytest.raises(ExportError, match=text):
        export_bevfusion(*arguments, fusion_batch, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("spoil", "text"),
    [
        (lambda model, _, __: setattr(model.backbone, "use_da", True), "use_da"),
        (lambda model, _, __: model.head.test_cfg.update(nms_type="size_aware"), "nms_type"),
        (lambda _, config, __: config.key_idxes.append(-3), "even steps"),
        (lambda _, config, __: config.sweep_idxes.append(4), "sweep_idxes"),
        (lambda _, __, batch: batch.pop(0), "batch from the test loader"),
        (lambda _, __, batch: batch[1]["bda_mat"].neg_(), "bda_mat is not the identity"),
    ],
)
def test_what_bevdepth_cannot_export(depth_batch, tmp_path, spoil, text):
    arguments = models.BEVDepth(), models.bevdepth_experiment()
    spoil(*arguments, depth_batch)
    with pytest.raises(ExportError, match=text):
        export_bevdepth(*arguments, depth_batch, tmp_path / "out")
    assert not (tmp_path / "out").exists()
