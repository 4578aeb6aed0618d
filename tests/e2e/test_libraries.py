"""`libraries` loads a network's custom operators: here, torchvision's deformable convolution."""

import shutil
import subprocess
from pathlib import Path

import pytest
import torch
import torchvision
import yaml

from bevserve import Client, load_sample
from examples.demo.street import Street
from examples.local_server import Server
from tests.e2e import networks
from tests.e2e.stage import until
from tests.e2e.test_reload import FAILED, reload

(LIBRARY,) = Path(torchvision.__file__).parent.glob("_C.*so")

PLANES = networks.DEPTHS + networks.CHANNELS
WEIGHT = torch.randn(PLANES, PLANES // 2, 3, 3, generator=torch.Generator().manual_seed(0)) / 8
BIAS = torch.linspace(-1, 1, PLANES)


def deformable(conv, images):
    """The offsets depend on the image, and the weights are in two groups, as in BEVDepth."""
    maps = conv(images)
    offsets = torch.cat([maps, maps], 1)[:, :18]
    # Without a bias and a mask torchvision makes its own, on the device that it was traced on.
    mask = maps[:, :9].sigmoid()
    return torchvision.ops.deform_conv2d(maps, offsets, WEIGHT, BIAS, padding=1, mask=mask)


@pytest.fixture
def serve(tmp_path):
    encoder = networks.write(tmp_path, "encoder", "pt", deformable, networks.IMAGES)

    def start(backend="cpu", **keys):
        entry = {"name": "mine", **networks.VIEW, "encoder": encoder | keys}
        (tmp_path / "models.yaml").write_text(yaml.safe_dump({"models": [entry]}))
        return Server("--backend", backend, "--config", tmp_path / "models.yaml")

    return start


def test_a_deformable_convolution_gives_pytorchs_numbers(serve, backend, tmp_path):
    Street().write_sample(tmp_path / "street")
    with serve(backend, libraries=[str(LIBRARY)]) as server, Client(server.target) as client:
        frame = load_sample(tmp_path / "street")
        result = client.infer_frame("mine", frame, outputs=["input", "depth", "features"])
    depth, features = deformable(networks.CONV, torch.tensor(result["input"])).split(
        [networks.DEPTHS, networks.CHANNELS], 1
    )
    close = {"atol": 1e-4 if backend == "cpu" else 2e-2, "rtol": 1e-4}  # cuDNN may use TF32
    torch.testing.assert_close(torch.tensor(result["depth"]), depth.softmax(1), **close)
    torch.testing.assert_close(torch.tensor(result["features"]).movedim(3, 1), features, **close)


def test_a_library_may_be_linked_with_pytorchs_python_bindings(serve, tmp_path):
    """As every extension that PyTorch builds is, and so PyPI's torchvision."""
    library = shutil.copy(LIBRARY, tmp_path / "operators.so")
    subprocess.run(["patchelf", "--add-needed", "libtorch_python.so", library], check=True)
    with serve(libraries=["operators.so"]) as server, Client(server.target) as client:
        assert list(client.models()) == ["mine"]


def test_a_library_that_is_written_over_goes_on_serving_and_cannot_be_reloaded(serve, tmp_path):
    library = Path(shutil.copy(LIBRARY, tmp_path / "operators.so"))
    Street().write_sample(tmp_path / "street")
    frame = load_sample(tmp_path / "street")
    with serve(libraries=["operators.so"]) as server, Client(server.target) as client:
        before = client.infer_frame("mine", frame)
        library.write_bytes(b"another build")
        reload(server, FAILED)
        after = client.infer_frame("mine", frame)
        until(lambda: any("restart the server" in line for line in server.log))
    assert (after.model_hash, after.array.tobytes()) == (before.model_hash, before.array.tobytes())


def test_without_the_library_the_error_names_the_operator(serve):
    with pytest.raises(RuntimeError, match="torchvision::deform_conv2d"):
        serve()


@pytest.mark.parametrize("name", ["absent.so", "encoder.pt"])
def test_a_library_that_cannot_be_loaded_is_named(serve, name):
    with pytest.raises(RuntimeError, match=f"did not start(.|\n)*{name}"):
        serve(libraries=[str(LIBRARY), name])
