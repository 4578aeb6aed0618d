"""ONNX Runtime's CUDA provider. These need a GPU, and `scripts/install-runtime onnx`."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import yaml

from examples.local_server import Server
from tests.e2e import networks
from tests.e2e.conftest import has_gpu, serve
from tests.e2e.test_networks import Scene, assert_close, outputs
from tests.e2e.test_reload import reload
from tests.e2e.wire import Client, grid_of

pytestmark = pytest.mark.skipif(not has_gpu(), reason="needs a GPU")
ENCODERS = "joined", "two", "nhwc", "fp16", "fixed", "eager"


def write_config(folder, entries):
    """With the default provider."""
    for entry in entries:
        for role in {"encoder", "head"} & entry.keys():
            entry[role].pop("provider", None)
    (folder / "models.yaml").write_text(yaml.safe_dump({"models": entries}))
    return "--backend", "cuda", "--config", folder / "models.yaml"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("onnx")
    entries = [e for e in networks.models(folder, "onnx") if e["name"] in (*ENCODERS, "head")]
    yield from serve(*write_config(folder, entries))


@pytest.mark.parametrize("model", ENCODERS)
def test_each_new_frame_gets_pytorchs_stages(server, model):
    client = Client(server)
    for scene in (Scene(7), Scene(7, seed=1), Scene(1)):
        expected = scene.stages(client)
        del expected["input"]
        for name, array in outputs(client, model, scene.frame(), *expected).items():
            assert_close(array, expected[name])
    assert not [line for line in server.log if f"model {model}:" in line and "no CUDA" in line]


def test_a_head_with_integer_outputs(server):
    for seed in range(2):
        both = outputs(Client(server), "head", Scene(4, seed).frame(), "grid", "twice", "positive")
        np.testing.assert_array_equal(both["twice"][0], both["grid"][:2] * 2)
        np.testing.assert_array_equal(both["positive"][0], both["grid"].sum(0) > 0)


def test_concurrent_frames_each_get_their_own_grid(server):
    scenes = [Scene(1 + seed % 5, seed) for seed in range(12)]
    with ThreadPoolExecutor(len(scenes)) as threads:
        crowded = list(threads.map(lambda s: Client(server).batch("two", [s.frame()] * 6), scenes))
    for scene, results in zip(scenes, crowded, strict=True):
        for result in results:
            assert_close(grid_of(result), scene.stages(Client(server))["grid"])


def counts_its_cells(_, grid):
    return grid[:, :1] * 0 + (grid >= 0).nonzero()[:, 0].add(1).sum()


def test_work_on_the_host_is_not_recorded_and_a_reload_harms_no_frame(tmp_path):
    encoder = networks.write(tmp_path, "e", "onnx", lambda conv, x: conv(x), networks.IMAGES)
    grid = {"grid": torch.zeros(networks.GRID)}
    head = networks.write(tmp_path, "h", "onnx", counts_its_cells, grid, batched=False)
    entry = {"name": "m", **networks.VIEW, "encoder": encoder, "head": head | {"outputs": ["n"]}}
    with Server(*write_config(tmp_path, [entry])) as server, ThreadPoolExecutor() as threads:
        write_config(tmp_path, [entry | {"rounding": "floor"}])
        reloading, seed = threads.submit(reload, server), 0
        while seed < 3 or not reloading.done():
            both = outputs(Client(server), "m", Scene(2, seed := seed + 1).frame(), "grid", "n")
            assert both["n"].flat[0] == (both["grid"] >= 0).sum() < both["grid"].size
        reloading.result()
    assert "head: it does some of its work on the host" in "".join(server.log)
