"""Networks that the LibTorch plug-in rewrites give PyTorch's numbers, or run as they were saved."""

import re

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torchvision import models

from bevserve import Client, ServerError
from examples.bevdet_r50 import model as example
from examples.local_server import Server
from tests.e2e import test_boxes
from tests.e2e.conftest import serve

pytestmark = pytest.mark.filterwarnings(
    "ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning"
)
SHAPE = 32, 21, 38  # no tile or run of pixels divides it


class Net(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def conv(inputs=32, outputs=32, size=3, **options):
    return nn.Conv2d(inputs, outputs, size, **{"padding": size // 2} | options)


def side_by_side(*layers):
    return Net(lambda x, *each: tuple(layer(x) for layer in each), *layers)


def first_layers():
    windows = (7, 2, 3), (3, 2, 1), (3, 2, 0), (4, 4, 0), (5, 3, 2), (3, 1, 1), (4, 2, 2), (9, 2, 5)
    layers = [nn.Conv2d(3, 40, *window) for window in windows]
    return Net(lambda x, *each: tuple(layer(x[:, :3]) for layer in each), *layers)


def activations():
    kinds = nn.ReLU, nn.ReLU6, nn.SiLU, nn.Hardswish, nn.Hardsigmoid, nn.GELU, nn.Sigmoid
    functions = [*(kind() for kind in kinds), Net(lambda x: x * x.sigmoid()), nn.LeakyReLU()]
    return side_by_side(*(nn.Sequential(conv(32, 40), function) for function in functions))


def depthwise():
    windows = [{"size": size, "stride": stride} for size in (3, 5, 7) for stride in (1, 2)]
    windows += [{"size": 9}, {"dilation": 2}, {"padding": 0}]
    return side_by_side(*(nn.Sequential(conv(groups=32, **w), nn.SiLU()) for w in windows))


def odd_convolutions():
    return side_by_side(
        nn.Sequential(conv(32, 35), nn.ReLU(), conv(35, 43)),
        nn.Sequential(conv(groups=4), nn.ReLU()),
        conv(32, 64, groups=32),
        conv(32, 36, groups=4),
        nn.Sequential(conv(32, 72), conv(72, 72, groups=3, stride=2), nn.ReLU()),
        conv(32, 40, dilation=3),
        nn.Conv2d(32, 40, (1, 5), (2, 1), (0, 2), bias=False),
    )


def branches():
    def branch(planes, *more):
        idle_cast = Net(lambda x: x.to(x.dtype))
        return nn.Sequential(idle_cast, conv(), nn.ReLU(), conv(32, planes), *more)

    plain = [branch(planes) for planes in (1, 3, 8, 2)]
    plain += [nn.Sequential(conv(32, 128), nn.ReLU(), conv(128, planes)) for planes in (2, 5)]
    return side_by_side(*plain, branch(2, nn.Sigmoid()), branch(1, nn.Sigmoid()), branch(12))


def resampling():
    pools = [nn.MaxPool2d(3, 2, 1), nn.MaxPool2d(2), nn.MaxPool2d(3, 2, ceil_mode=True)]
    modes = [("nearest", None), ("bilinear", False), ("bilinear", True)]
    sizes = [(None, 2), (None, 3), ((50, 41), None), ((9, 1), None), (None, 1.3)]
    return side_by_side(*pools, *(nn.Upsample(*size, *mode) for size in sizes for mode in modes))


def squeeze_and_excite(x, spread, squeeze, excite, norm):
    y = spread(x)
    y = y * excite(functional.silu(squeeze(y.mean((2, 3), keepdim=True)))).sigmoid()
    many = functional.adaptive_avg_pool2d(functional.interpolate(x.relu(), scale_factor=3), 1)
    return functional.relu(norm(y) + x), functional.relu(x + y), many


def writes_through_views(x, one, two):
    y, z = one(x), two(x)
    before = y + z
    y.view(1, -1)[:, ::3] = 7
    z.flatten(1).mul_(2)
    return before, y, z, two(y).view(1, -1)


def windows_of(x, embed):
    y = embed(x)
    height, width = y.shape[2] // 2, y.shape[3] // 2
    ramp = torch.arange(width * 2, dtype=x.dtype, device=x.device) / width
    return (y + ramp)[:, :, : 2 * height].reshape(1, -1, height, 2, width, 2).amax((3, 5))


def tiny_swin():
    swin = models.SwinTransformer([2, 2], 16, [2, 2], [2, 2], [4, 4], stochastic_depth_prob=0)
    return Net(lambda x, trunk: trunk(x[:, :3]), swin.features)


# Each network, and how many convolutions the log should say were fused and joined.
NETWORKS = {
    "resnet": (lambda: example.bottlenecks(32, 16, 2, 2), 7, 0),
    "first-layers": (first_layers, 8, 0),
    "activations": (activations, 9, 0),
    "depthwise": (depthwise, 9, 0),
    "odd-convolutions": (odd_convolutions, 9, 0),
    "branches": (branches, 2, 16),
    "resampling": (resampling, 0, 0),
    "squeeze-and-excite": (
        lambda: Net(squeeze_and_excite, conv(), conv(32, 6, 1), conv(6, 32, 1), nn.BatchNorm2d(32)),
        3,
        0,
    ),
    "views": (lambda: Net(writes_through_views, conv(), conv(32, 32, 1)), 2, 0),
    "shape-arithmetic": (lambda: Net(windows_of, conv()), 1, 0),
    "swin": (tiny_swin, 1, 0),
}


def maps(seed):
    return torch.randn(1, *SHAPE, generator=torch.Generator().manual_seed(seed)) * 3


def trained(make):
    torch.manual_seed(0)
    network = make().requires_grad_(False)
    network(maps(0))  # which gives normalisation its statistics
    return network.eval()


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


class AsHead(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, _grid, x):
        return self.network(x)


def entry_for(path, **keys):
    head = {"path": path.name, "inputs": [{"name": "x", "shape": SHAPE}], "batch": 1}
    head["optimise"] = True  # which on a CPU is not the default
    return {"head": head | keys}


def write_head(path, network, dtype="fp32", device="cpu", **keys):
    like = torch.zeros(0, dtype={"fp32": torch.float, "fp16": torch.half}[dtype], device=device)
    inputs = test_boxes.GRID.to(like), maps(0).to(like)
    torch.jit.trace(example.for_inference(AsHead(network), like), inputs, check_trace=False).save(
        path
    )
    return entry_for(path, dtype=dtype, **keys)


def answers(server, model, x):
    with Client(server.target) as client:
        names = [name for name in client.model(model).outputs if name != "grid"]
        result = client.infer_frame(model, test_boxes.frame(x=x), outputs=names)
    return [result[name] for name in names]


def assert_agrees(served, network, x, tolerance):
    for i, (found, wanted) in enumerate(zip(served, as_tuple(network(x)), strict=True)):
        assert found.shape == wanted.shape
        assert np.abs(found - wanted.numpy()).max() < tolerance * wanted.abs().max(), f"output {i}"


def log_of(server, model):
    return "".join(line for line in server.log if f"model {model}: head" in line)


@pytest.fixture(scope="module", params=["fp32", "fp16"])
def dtype(request):
    return request.param


@pytest.fixture(scope="module")
def server(backend, dtype, tmp_path_factory):
    """The fp32 networks are traced on the CPU, and the others where they are served."""
    folder, device = tmp_path_factory.mktemp("optimiser"), "cpu" if dtype == "fp32" else backend
    entries = {
        name: write_head(folder / f"{name}.pt", trained(make), dtype, device)
        for name, (make, *_) in NETWORKS.items()
    }
    entries["off"] = {"head": entries["swin"]["head"] | {"optimise": False}}
    yield from serve("--backend", backend, "--config", test_boxes.write_config(folder, entries))


@pytest.mark.parametrize("name", NETWORKS)
def test_an_optimised_network_gives_pytorchs_numbers(server, backend, dtype, name):
    make, fused, joined = NETWORKS[name]
    assert re.search(f"fused {fused} .* joined {joined} ", log_of(server, name)), server.log
    tolerance = 1e-5 if (backend, dtype) == ("cpu", "fp32") else 8e-3
    assert_agrees(answers(server, name, maps(1)), trained(make), maps(1), tolerance)


def test_a_key_turns_it_off_and_keeps_the_hash(server):
    assert log_of(server, "off") == ""
    assert_agrees(answers(server, "off", maps(1)), trained(tiny_swin), maps(1), 8e-3)
    with Client(server.target) as client:
        assert client.model("off").hash == client.model("swin").hash


def start(backend, folder, **entries):
    return Server("--backend", backend, "--config", test_boxes.write_config(folder, entries))


def test_a_network_that_would_differ_runs_as_it_was_saved(backend, tmp_path):
    """It makes noise of its first layer's rounding."""
    chaotic = trained(lambda: Net(lambda x, c: (c(x[:, :3]) * 1e8).sin(), conv(3, 32, 7, stride=2)))
    entry = write_head(tmp_path / "head.pt", chaotic)
    with start(
        backend, tmp_path, on=entry, off={"head": entry["head"] | {"optimise": False}}
    ) as server:
        np.testing.assert_array_equal(*(answers(server, name, maps(1)) for name in ("on", "off")))
    assert re.search("warning: .* as the network was saved.* differs by", log_of(server, "on"))


class CountsItsInput(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = conv()

    def forward(self, _grid, x):
        y = self.conv(x)
        if y.dim() == 4:
            y = y.relu()
        return y + torch.nonzero(x > 9).size(0)


def test_a_shape_that_depends_on_values_is_not_made_a_constant(backend, tmp_path):
    network = CountsItsInput().requires_grad_(False).eval()
    torch.jit.script(network).save(tmp_path / "head.pt")
    with start(backend, tmp_path, m=entry_for(tmp_path / "head.pt", cuda_graphs=False)) as server:
        assert_agrees(answers(server, "m", maps(1)), lambda x: network(None, x), maps(1), 2e-3)
    assert "fused 1 " in log_of(server, "m")


def test_an_overflow_inside_a_fused_network_still_shows(backend, tmp_path):
    layers = [layer for _ in range(4) for layer in (conv(), nn.ReLU())]
    layers[0].weight.data *= 1e4
    entry = write_head(tmp_path / "head.pt", trained(lambda: nn.Sequential(*layers)), "fp16")
    entry["maps"] = [{"name": "best", "from": "output0", "axes": "cyx", "reduce": "argmax"}]
    with (
        start(backend, tmp_path, m=entry) as server,
        Client(server.target) as client,
        pytest.raises(ServerError, match="NaN or infinity"),
    ):
        client.infer_frame("m", test_boxes.frame(x=maps(1) * 100), outputs=["best"])
    assert "fused 4 " in log_of(server, "m")


def test_a_restart_gives_the_same_bytes(backend, tmp_path):
    """Its layers are large enough for their engines to be chosen by timing."""
    layers = [
        nn.Upsample(scale_factor=2),
        example.bottlenecks(32, 64, 2, 1),
        conv(256, 512, stride=2),
    ]
    dtype = "fp16" if backend == "cuda" else "fp32"  # a CPU takes seconds over them in fp16
    entry = write_head(tmp_path / "head.pt", trained(lambda: nn.Sequential(*layers)), dtype)
    runs = []
    for _ in range(2):
        with start(backend, tmp_path, a=entry, b=entry, c=entry) as server:
            runs += [answers(server, name, maps(1))[0].tobytes() for name in "abc"]
    assert len(set(runs)) == 1
