"""Encoders in the forms that others export: five axes, a layout for each output, more outputs."""

import numpy as np
import pytest
import torch
import yaml

from examples.local_server import Server
from tests.e2e import networks
from tests.e2e.conftest import serve
from tests.e2e.networks import DEPTHS, HEIGHT, IMAGES, VIEW, split
from tests.e2e.test_network_loading import start
from tests.e2e.test_networks import Scene, assert_close, outputs
from tests.e2e.wire import Client, grid_of, tensor

pytestmark = pytest.mark.filterwarnings(
    "ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning"
)

FIVE = {"images": IMAGES["images"][None]}


def last(maps):
    return maps.permute(0, 2, 3, 1)


def as_nvidia(conv, x):
    depth, features = split(conv, x.flatten(0, 1))
    return last(features), depth.softmax(1)


def all_by_frame(conv, x, gain):
    """Every input and output has the frame axis, and the last output has only three axes."""
    maps = conv(x[0].permute(0, 3, 1, 2))[None]
    return maps[:, :, :DEPTHS], maps[:, :, DEPTHS:], maps.mean((3, 4)) * gain


def with_2d_head(conv, x):
    depth, features = split(conv, x)
    return features.tanh(), features, depth


def models(folder, runtime):
    def write(name, function, examples, layout=None, **keys):
        """An ONNX file declares its frame axis and its batch size itself."""
        network = networks.write(folder, name, runtime, function, examples, batched=not layout)
        if layout == "bnhwc" or (layout and runtime == "pt"):
            network["layout"] = layout
        return network | keys

    nvidia = write(
        "nvidia", as_nvidia, FIVE, "bnchw", outputs=["features", "depth"], depth="probabilities"
    )
    by_frame = {"images": last(IMAGES["images"])[None], "gain": torch.zeros(1, 4, 1)}
    gain = [{"name": "gain", "shape": [1]}]
    spare = write("spare", with_2d_head, IMAGES, outputs=["heat", "features", "depth"])
    encoders = {
        "joined": write("joined", lambda conv, x: conv(x), IMAGES),
        "nvidia": nvidia,
        "stated": nvidia | {"output_layout": {"depth": "nchw", "features": "nhwc"}},
        "by-frame": write(
            "frame",
            all_by_frame,
            by_frame,
            "bnhwc",
            outputs=["depth", "features", "means"],
            inputs=gain,
        ),
        "spare": spare,
        "labels": write(
            "labels",
            lambda conv, x: (conv(x), (x[:, 0] > 0).long()),
            IMAGES,
            outputs=["depth_and_features", "labels"],
            batch=4,
        ),
    }
    entries = [{"name": name, **VIEW, "encoder": encoder} for name, encoder in encoders.items()]
    cameras = ["camera 2", "camera 0", "camera 1"]
    return [*entries, {"name": "ordered", **VIEW, "encoder": spare, "cameras": cameras}]


@pytest.fixture(scope="module", params=["onnx", "pt"])
def server(backend, request, tmp_path_factory):
    config = tmp_path_factory.mktemp("exported") / "models.yaml"
    config.write_text(yaml.safe_dump({"models": models(config.parent, request.param)}))
    yield from serve("--backend", backend, "--config", config)


@pytest.fixture(scope="module")
def client(server):
    return Client(server)


@pytest.mark.parametrize("cameras", [1, 7])
@pytest.mark.parametrize("model", ["nvidia", "stated", "spare", "labels"])
def test_each_form_gives_pytorchs_stages(client, model, cameras):
    scene = Scene(cameras)
    expected = scene.stages(client)
    for name, array in outputs(client, model, scene.frame(), *expected).items():
        assert_close(array, expected[name])
    assert_close(grid_of(client.infer(model, scene.frame())), expected["grid"])


@pytest.mark.parametrize("cameras", [1, 7])
def test_other_inputs_and_outputs_may_have_the_frame_axis(client, cameras):
    scene = Scene(cameras)
    expected = scene.stages(client)
    gain = np.arange(1, cameras + 1, dtype=np.float32)[:, None]
    found = outputs(client, "by-frame", scene.frame(tensor("gain", gain)), "grid", "means")
    assert_close(found["grid"], expected["grid"])
    means = networks.CONV(torch.tensor(expected["input"])).mean((2, 3)).numpy()
    assert_close(found["means"], means * gain)


@pytest.mark.parametrize("model", ["spare", "ordered"])
def test_a_further_output_has_a_row_for_each_camera_in_the_rigs_order(client, model):
    scene = Scene(3)
    expected = np.tanh(scene.stages(client)["features"]).transpose(0, 3, 1, 2)
    assert_close(outputs(client, model, scene.frame(), "heat")["heat"], expected)


def test_a_further_output_may_hold_integers(client):
    scene = Scene(5)
    found = outputs(client, "labels", scene.frame(), "input", "labels")
    assert found["labels"].dtype == np.int64
    np.testing.assert_array_equal(found["labels"], found["input"][:, 0] > 0)


@pytest.mark.parametrize("runtime", ["onnx", "pt"])
def test_five_axes_keep_their_batch_sizes_and_the_optimiser(backend, tmp_path, runtime):
    network = networks.Net(lambda conv, x: conv(x.flatten(0, 1))[None]).eval()
    encoder = {"path": f"free.{runtime}", "layout": "bnchw", "batch": [1, 2, 6], "optimise": True}
    if runtime == "pt":
        torch.jit.trace(network, FIVE["images"]).save(tmp_path / encoder["path"])
    else:
        encoder["provider"] = "cpu"
        free = {"input_names": ["images"], "dynamic_axes": {"images": {1: "cameras"}}}
        torch.onnx.export(network, FIVE["images"], tmp_path / encoder["path"], dynamo=False, **free)
    config = tmp_path / "models.yaml"
    config.write_text(yaml.safe_dump({"models": [{"name": "joined", **VIEW, "encoder": encoder}]}))
    with Server("--backend", backend, "--config", config) as server:
        client = Client(server)
        for scene in map(Scene, (1, 2, 5)):
            assert_close(
                grid_of(client.infer("joined", scene.frame())), scene.stages(client)["grid"]
            )
    log = "".join(server.log)
    assert "warm for batches of 1, 2, 6" in log
    assert ("its outputs differ by" in log) == (runtime == "pt")
    assert "could not be optimised" not in log


def test_cameras_that_are_mixed_under_a_frame_axis_are_never_split(tmp_path):
    def mixed(conv, x):
        return conv((x + x.mean(1, keepdim=True)).flatten(0, 1))

    encoder = networks.write(tmp_path, "mixed", "pt", mixed, FIVE) | {"layout": "bnchw"}
    with pytest.raises(RuntimeError, match="give `batch` one number"):
        start(tmp_path, encoder=encoder)


def test_a_trace_of_five_axes_is_told_its_layout(tmp_path):
    with pytest.raises(RuntimeError, match="give `layout: bnchw`"):
        start(tmp_path, encoder=networks.write(tmp_path, "e", "pt", as_nvidia, FIVE))


def with_integers(conv, x):
    return *split(conv, x), x.argmax(1)


@pytest.mark.parametrize(
    ("function", "keys", "text"),
    [
        (with_2d_head, {}, "name two of them depth and features"),
        (with_2d_head, {"outputs": ["grid", "features", "depth"]}, "grid. is taken"),
        (split, {"output_layout": {"features": "nhwc"}}, r"and features \[1, 4, 6, C\]"),
        (split, {"output_layout": {"feature": "nhwc"}}, "unknown key"),
        (split, {"inputs": [{"name": "a", "from": "time_step"}]}, "is only for a head"),
        (
            with_integers,
            {"outputs": ["depth", "features", "best"], "batch": [1, 2]},
            "best is not floating-point",
        ),
        (
            lambda conv, x: (*split(conv, x), x.sum()),
            {"outputs": ["depth", "features", "total"], "batch": 1},
            "its first axis must be the images",
        ),
    ],
)
def test_an_encoder_that_cannot_be_read_is_refused(tmp_path, function, keys, text):
    with pytest.raises(RuntimeError, match=text):
        start(tmp_path, encoder=networks.write(tmp_path, "e", "pt", function, IMAGES) | keys)


def test_a_layout_that_the_shapes_cannot_tell_must_be_given(tmp_path):
    def square(conv, x):
        depth, features = split(conv, x)
        return last(depth), features[:, :4]

    images = {"images": torch.zeros(1, 3, HEIGHT, HEIGHT)}
    encoder = networks.write(tmp_path, "e", "pt", square, images)
    with pytest.raises(RuntimeError, match="output_layout: the shapes"):
        start(tmp_path, encoder=encoder, input_size=[HEIGHT, HEIGHT])
    encoder["output_layout"] = {"features": "nchw"}
    with start(tmp_path, encoder=encoder, input_size=[HEIGHT, HEIGHT]) as server:
        assert "an encoder of 10 depths and 4 channels" in "".join(server.log)


@pytest.mark.parametrize("name", ["encoder.pt2", "encoder.pt"])
def test_a_program_from_torch_export_is_told_to_be_compiled(tmp_path, name):
    with (tmp_path / name).open("wb") as file:
        torch.export.save(torch.export.export(networks.CONV, (IMAGES["images"],)), file)
    with pytest.raises(RuntimeError, match=r"from torch\.export\.save.*aoti_compile_and_package"):
        start(tmp_path, encoder={"path": name})
