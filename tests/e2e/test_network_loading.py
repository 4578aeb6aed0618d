"""What stops a network from being served is said at start-up. And the worked example runs."""

import subprocess
import sys

import onnx
import pytest
import torch
import yaml

from examples.local_server import ROOT, Server
from tests.e2e import networks
from tests.e2e.networks import GRID, IMAGES, VIEW
from tests.e2e.wire import Client


def start(folder, *flags, **keys):
    config = folder / "models.yaml"
    config.write_text(yaml.safe_dump({"models": [{"name": "mine", **VIEW, **keys}]}))
    return Server("--backend", "cpu", "--config", config, *flags)


def joined(folder, runtime):
    return networks.write(folder, "encoder", runtime, *networks.ENCODERS["joined"][:2])


@pytest.mark.parametrize("runtime", ["onnx", "pt"])
@pytest.mark.parametrize(
    ("keys", "texts"),
    [
        ({"stride": 8}, ["fp32 [1, 16, 4, 6]", "[1, 10 + C, 8, 12]"]),
        ({"channels": 7}, ["fp32 [1, 16, 4, 6]", "[1, 10 + 7, 4, 6]"]),
        ({"depth": [1, 60, 1]}, ["fp32 [1, 16, 4, 6]", "[1, 59 + C, 4, 6]"]),
    ],
)
def test_outputs_that_disagree_give_both_shapes(tmp_path, runtime, keys, texts):
    with pytest.raises(RuntimeError, match="model mine: encoder") as refusal:
        start(tmp_path, encoder=joined(tmp_path, runtime), **keys)
    assert all(text in str(refusal.value) for text in texts), refusal.value


@pytest.mark.parametrize(
    ("runtime", "keys", "text"),
    [
        (
            "onnx",
            {"layout": "nhwc"},
            "[?, 3, 64, 96], but the configuration makes fp32 [1, 64, 96, 3]",
        ),
        ("onnx", {"dtype": "fp16"}, "is fp32 [?, 3, 64, 96], but the configuration makes fp16"),
        ("onnx", {"inputs": [{"name": "k", "from": "calibration"}]}, "gives it 2 inputs"),
        ("onnx", {"provider": "cuda"}, "provider cuda: it needs the cuda back end"),
        ("onnx", {"path": "absent.onnx"}, "absent.onnx"),
        ("onnx", {"path": "models.yaml"}, "its extension must be"),
        ("onnx", {"engine_cache": "engines"}, "only `provider: tensorrt` has one"),
        ("pt", {"layout": "nhwc"}, "given fp32 [1, 64, 96, 3]"),
        ("pt", {"outputs": ["depth", "features"]}, "`outputs` has 2 names"),
    ],
)
def test_a_wrong_description_is_refused(tmp_path, runtime, keys, text):
    with pytest.raises(RuntimeError) as refusal:
        start(tmp_path, encoder=joined(tmp_path, runtime) | keys)
    assert text in str(refusal.value)


@pytest.mark.parametrize("provider", ["cuda", "tensorrt"])
def test_a_provider_that_onnx_runtime_lacks_is_an_error(backend, tmp_path, provider, monkeypatch):
    monkeypatch.setenv("BEVSERVE_ONNXRUNTIME", "libonnxruntime.so.1")  # the server's own
    text = "lacks .*ExecutionProvider" if backend == "cuda" else "it needs the cuda back end"
    config = tmp_path / "models.yaml"
    encoder = joined(tmp_path, "onnx") | {"provider": provider}
    config.write_text(yaml.safe_dump({"models": [{"name": "a", **VIEW, "encoder": encoder}]}))
    with pytest.raises(RuntimeError, match=text):
        Server("--backend", backend, "--config", config)


def test_a_checkpoint_is_not_an_exported_network(tmp_path):
    torch.save(networks.CONV.state_dict(), tmp_path / "weights.pt")
    with pytest.raises(RuntimeError, match="is it a checkpoint"):
        start(tmp_path, encoder={"path": "weights.pt"})


def test_a_missing_plug_in_says_how_to_get_it(tmp_path):
    with pytest.raises(RuntimeError, match="run scripts/build-torch-runtime"):
        start(tmp_path, "--plugin-dir", tmp_path, encoder=joined(tmp_path, "pt"))


def test_a_head_for_another_grid_gives_both_shapes(tmp_path):
    grid = {"grid": torch.zeros(1, 6, 32, 24)}
    head = networks.write(tmp_path, "head", "onnx", networks.head, grid, batched=False)
    with pytest.raises(RuntimeError, match=r"\[1, 6, 32, 24\], but .* \[1, 6, 24, 32\]"):
        start(tmp_path, channels=6, head=head)


def test_a_heads_dicts_name_its_outputs(tmp_path):
    def tasks(_, grid):
        return {"heat": grid[:, :1], "size": grid[:, 1:]}, {"heat": grid * 2}, grid

    head = networks.write(tmp_path, "head", "pt", tasks, {"grid": torch.zeros(GRID)})
    with start(tmp_path, channels=6, head=head) as server:
        (model,) = Client(server).models().models
    assert model.outputs == ["grid", "0.heat", "0.size", "1.heat", "output3"]


def test_an_onnx_output_that_would_stay_unwritten_is_refused(tmp_path):
    grid = onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, GRID)
    graph = onnx.helper.make_graph([], "head", [grid], [grid])
    opsets = [onnx.helper.make_opsetid("", 18)]
    onnx.save(onnx.helper.make_model_gen_version(graph, opset_imports=opsets), tmp_path / "h.onnx")
    with pytest.raises(RuntimeError, match="its input x is also an output"):
        start(tmp_path, channels=6, head={"path": "h.onnx"})


def test_other_weights_change_the_hash(tmp_path):
    hashes = set()
    for gain in (1, 2):
        encoder = networks.write(tmp_path, "e", "onnx", lambda c, x, g=gain: c(x) * g, IMAGES)
        with start(tmp_path, encoder=encoder) as server:
            hashes.add(Client(server).models().models[0].hash)
    assert len(hashes) == 2


def test_the_example_agrees_with_pytorch(backend, tmp_path):
    # Compiling for a GPU takes minutes, so it is left to the example itself.
    formats = ["onnx", "torchscript"] + ["aotinductor"] * (backend == "cpu")
    command = [sys.executable, "-m", "examples.bevdet_r50", tmp_path, "--tiny", "--device", backend]
    done = subprocess.run(
        [*command, "--formats", *formats], cwd=ROOT, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("| same pixels |") == len(formats)
