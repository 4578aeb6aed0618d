"""A user's code differs in one way, and the advice must make the server match it."""

import re

import numpy as np
import pytest
import torch
import yaml
from PIL import Image
from scipy.spatial.transform import Rotation

from bevserve import Client, Rig, load_sample
from bevserve.calibration.poses import make_pose
from examples.local_server import Server
from tests.e2e import networks
from tests.python import drives
from tests.python.programs import bevtools

STAGES = ["input", "depth", "features", "grid"]
VIEW = networks.VIEW | {"fit": "width", "input_size": [48, 96]}
GRID = VIEW["grid"]
CHANGES = {
    "colour_order": {"colour_order": "rgb"},
    "mean": {"mean": [0, 0, 0], "deviation": [255, 255, 255]},
    "bottom_margin": {"bottom_margin": 0.11},
    "resize_scale": {"resize_scale": 0.075},
    "several": {"colour_order": "rgb", "resize_scale": 0.08, "bottom_margin": 0.2},
    "axes": {"axes": "xy"},
    "rounding": {"rounding": "floor"},
    "x_range": {"grid": GRID | {"x_range": [-11, 21, 1]}},
}


def windows(conv, x):
    """As a Swin transformer traced at six images: at another size, it scrambles them."""
    out = conv(x)
    return out.reshape(6, -1).flip(1).view_as(out)


@pytest.fixture(scope="module")
def encoders(tmp_path_factory):
    folder, images = tmp_path_factory.mktemp("compare"), {"images": torch.zeros(4, 3, 48, 96)}
    functions = {
        "logits": lambda c, x: c(x),
        "positive": lambda c, x: c(x).abs(),
        "other": lambda c, x: c(x.flip(2)),
        "windows": windows,
    }
    paths = {k: networks.write(folder, k, "onnx", f, images)["path"] for k, f in functions.items()}
    grid = {"grid": torch.zeros(networks.GRID)}
    paths["head"] = networks.write(folder, "head", "onnx", networks.head, grid, False)["path"]
    return {name: {"path": str(folder / path)} for name, path in paths.items()}


def serving(folder, encoders, changes):
    entries = [
        {"name": name, **VIEW, "encoder": encoders["logits"], **keys}
        for name, keys in changes.items()
    ]
    (folder / "models.yaml").write_text(yaml.safe_dump({"models": entries}))
    return Server("--backend", "cpu", "--config", folder / "models.yaml")


@pytest.fixture(scope="module")
def server(encoders, tmp_path_factory):
    others = {
        "mine": {},
        "fusion": {"code_base": "bevfusion"},
        "bevdet": {"code_base": "bevdet"},
        "temporal": {"history": {"frames": 1, "spacing_seconds": 0.5}},
        "positive": {"encoder": encoders["positive"] | {"depth": "logits"}},
        "never": {"encoder": encoders["positive"] | {"depth": "probabilities"}},
        "other": {"encoder": encoders["other"]},
        "tensors": {"encoder": "none"},
        "far": {"depth": [3, 33, 3]},
        "windows": {"encoder": encoders["windows"] | {"batch": 6}},
        "scrambled": {"encoder": encoders["windows"] | {"batch": 4}},
        "head": {"head": encoders["head"] | {"outputs": ["twice", "peaks", "positive"]}},
    }
    with serving(tmp_path_factory.mktemp("compare"), encoders, CHANGES | others) as running:
        yield running


@pytest.fixture
def stages(server, street):
    def run(model, rig=None, outputs=STAGES):
        frame = load_sample(street)
        frame.rig = rig or frame.rig
        with Client(server.target) as client:
            return client.infer_frame(model, frame, outputs=outputs).outputs

    return run


@pytest.fixture
def compare(server, street, tmp_path):
    def run(dump, model="mine", target=server.target):
        np.savez(tmp_path / "dump.npz", **dump)
        return bevtools(
            "compare", street, tmp_path / "dump.npz", "--model", model, "--target", target
        )

    return run


def test_pytorchs_own_shapes_agree(stages, server, street, tmp_path):
    ours = {name: torch.tensor(array) for name, array in stages("mine").items()}
    encoded = networks.CONV(ours["input"])
    dump = {"input": ours["input"][None], "grid": ours["grid"][None].bfloat16()}
    dump |= {
        "depth_logits": encoded[:, : networks.DEPTHS],
        "features": encoded[:, networks.DEPTHS :],
    }
    torch.save(dump, tmp_path / "dump.pt")
    for model, agreeing in (("mine", 4), ("tensors", 1)):
        done = bevtools(
            "compare", street, tmp_path / "dump.pt", "--model", model, "--target", server.target
        )
        assert (done.returncode, done.stdout.count("agrees")) == (0, agreeing), done.stderr


@pytest.mark.parametrize("change", CHANGES)
def test_the_advice_mends_it(stages, compare, encoders, tmp_path, change):
    done = compare(stages(change))
    first = "grid" if change in ("axes", "rounding", "x_range") else "input"
    advice = re.fullmatch(
        f"{first} is the first stage that differs: in models.yaml, (under grid, )?set (.*)",
        done.stderr,
    )
    assert advice, done.stderr
    keys = yaml.safe_load(f"{{{advice[2]}}}")
    keys = {"grid": GRID | keys} if advice[1] else keys
    assert keys.keys() == CHANGES[change].keys()
    with serving(tmp_path, encoders, {"mine": keys}) as mended:
        assert compare(stages(change), target=mended.target).stdout.count("agrees") == 4


@pytest.mark.parametrize(
    ("model", "text"),
    [
        ("never", "set depth: logits"),
        ("other", "not your network"),
    ],
)
def test_the_encoder(stages, compare, model, text):
    done = compare(stages("positive"), model)
    assert (done.stderr.startswith("depth is the first"), text in done.stderr) == (True, True)


def test_the_rig(stages, compare, street):
    rig = Rig.load(street / "rig.json")
    assert (
        f"in this order: {', '.join(rig.names[::-1])}"
        in compare(stages("mine", rig.select(rig.names[::-1]))).stderr
    )
    rig.ego_to_grid = np.diag([1.0, -1, 1, 1])
    assert "give the rig an ego_to_grid" in compare(stages("mine", rig)).stderr
    rig.ego_to_grid = None
    rig.cameras[1].camera_to_ego[0, 3] += 0.4
    assert "ego motion" in compare(stages("mine", rig)).stderr


def test_another_resize_and_other_dumps(compare, street):
    files = (street / f"{name}.jpg" for name in Rig.load(street / "rig.json").names)
    images = [Image.open(file) for file in files]
    for kind, advice in (
        (Image.BILINEAR, "in models.yaml, set resize_filter: bilinear"),
        (Image.NEAREST, "your resize is Pillow's nearest"),
    ):
        crops = [np.asarray(image.resize((96, 54), kind))[6:, :, ::-1] for image in images]
        normalised = (np.array(crops) - [123.675, 116.28, 103.53]) / [58.395, 57.12, 57.375]
        assert f"differs: {advice}" in compare({"input": normalised}).stderr
    assert (
        "set input_size: [40, 96]"
        in compare({"input": normalised[:, 8:].transpose(0, 3, 1, 2)}).stderr
    )
    assert "did you mean 'features'" in compare({"feature": normalised}).stderr


def moved(street, change):
    """The street's rig, with `change(i)` applied to the pose of camera i."""
    rig = Rig.load(street / "rig.json")
    for i, camera in enumerate(rig.cameras):
        camera.camera_to_ego = change(i) @ camera.camera_to_ego
    return rig


def pose(x, y=0.0, z=0.0, degrees=(0, 0, 0)):
    return make_pose(Rotation.from_euler("xyz", degrees, degrees=True).as_matrix(), (x, y, z))


@pytest.mark.parametrize("model", ["mine", "tensors"])
def test_the_vehicle_at_another_moment(stages, compare, street, model):
    rig = moved(street, lambda _: pose(0.4, -0.1, degrees=(0, 0, 0.1)))
    advice = compare(stages("mine", rig), model).stderr
    assert "every camera is moved by 0.40 m in x and -0.10 m in y" in advice
    assert "--for" in advice


def test_a_rig_without_ego_motion(stages, compare, street):
    rig = moved(street, lambda i: pose(0.15 * i))
    advice = compare(stages("mine", rig)).stderr
    assert "motion between exposures" in advice
    found = dict(re.findall(r"(\w+) by ([\d.]+) m", advice))
    assert list(found) == rig.names[1:]
    wanted = 0.15 * np.arange(1, len(rig.names))
    np.testing.assert_allclose([float(metres) for metres in found.values()], wanted, atol=0.02)


def test_a_lidars_frame(stages, compare, street):
    rig = Rig.load(street / "rig.json")
    rig.ego_to_grid = np.linalg.inv(pose(0.94, 0, 1.84, (-1.4, 0.3, -90)))
    advice = compare(stages("mine", rig)).stderr
    assert re.search("turned by (89|90|91) degrees.*give the rig an ego_to_grid", advice), advice


@pytest.mark.parametrize(("model", "code_base"), [("fusion", "bevfusion"), ("bevdet", "bevdet")])
def test_a_data_sets_sample_is_put_in_the_models_own_ego_frame(server, tmp_path, model, code_base):
    data_set, rig = drives.write_drives(tmp_path / "set", "aa"), tmp_path / "rig.json"
    bevtools("import", "nuscenes", data_set, "--sample", "1", "--for", code_base, "--out", rig)
    images = {name: data_set / f"FILES/s1-{name}.jpg" for name in Rig.load(rig).names}
    with Client(server.target) as client:
        np.savez(tmp_path / "dump.npz", grid=client.infer("mine", rig, images).array)
    words = "compare", data_set, tmp_path / "dump.npz", "--sample", "s1", "--target", server.target
    assert bevtools(*words, "--model", model).returncode == 0
    assert bevtools(*words, "--model", "mine", "--for", code_base).returncode == 0
    assert "differs" in bevtools(*words, "--model", model, "--for", "lss").stdout


def test_the_advice_names_the_models_own_code_base(stages, compare, street):
    rig = moved(street, lambda _: pose(0.4))
    assert compare(stages("mine", rig), "bevdet").stderr.endswith("again with --for bevdet")
    assert "the model is from bevfusion" in compare(stages("mine", rig), "fusion").stderr


def test_a_temporal_model_is_given_a_first_frame(stages, compare):
    joined = np.concatenate([stages("mine")["grid"]] * 2)
    assert compare({"joined_grid": joined}, "temporal").returncode == 0


def test_other_depths_are_not_called_an_ego_frame(stages, compare):
    assert "the points fall in other cells" in compare({"grid": stages("far")["grid"]}).stderr


def test_an_encoder_at_another_batch_size(stages, compare):
    assert compare(stages("windows"), "windows").returncode == 0
    assert "the batch size is wrong" in compare(stages("windows"), "scrambled").stderr


@pytest.mark.parametrize("join", [np.stack, np.concatenate])
def test_a_dump_of_a_whole_batch(stages, compare, join):
    assert (
        "your dump has 3 frames" in compare({"depth": join([stages("mine")["depth"]] * 3)}).stderr
    )


def test_a_heads_outputs_need_no_batch_axis(stages, compare):
    ours = stages("head", outputs=["twice", "peaks", "positive"])
    done = compare({name: array[0] for name, array in ours.items()}, "head")
    assert (done.returncode, done.stdout.count("agrees")) == (0, 3), done.stderr
    done = compare({"positive": ~ours["positive"][0]}, "head")
    assert "768 of 768 cells differ" in done.stdout
    assert (
        "axes in the order [0, 2, 1]" in compare({"positive": ours["positive"].mT}, "head").stderr
    )
