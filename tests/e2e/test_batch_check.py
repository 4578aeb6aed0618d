"""A network whose rows depend on the batch is found at start-up, under each runtime."""

import pytest
import torch
import yaml

from examples.local_server import Server
from tests.e2e import networks
from tests.e2e.networks import HEIGHT, VIEW, WIDTH
from tests.e2e.test_networks import Scene, assert_close, outputs
from tests.e2e.wire import Client, array_of

pytestmark = [
    pytest.mark.parametrize("runtime", ["onnx", "pt"]),
    pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning"),
]


def swin(conv, x):
    """Cuts the maps into 2 x 2 windows and joins them again, in the way of Swin's own code."""
    maps = conv(x).repeat(1, 3, 1, 1).permute(0, 2, 3, 1)  # so that 6 divides the channels
    rows, channels = maps.shape[0], maps.shape[3]
    windows = maps.reshape(rows, 2, 2, 3, 2, channels).transpose(2, 3).reshape(-1, 2, 2, channels)
    traced_rows = int(windows.shape[0] / 6)
    maps = windows.reshape(traced_rows, 2, 3, 2, 2, -1).transpose(2, 3)
    return maps.reshape(rows, 4, 6, channels).permute(0, 3, 1, 2)[:, : conv.out_channels]


def across_cameras(conv, x):
    return conv(x) + conv(x).mean(0, keepdim=True)


def whole_pairs(conv, x):
    return conv(x.reshape(-1, 2, 3, HEIGHT, WIDTH).flatten(0, 1))


@pytest.fixture
def serve(backend, runtime, tmp_path):
    def start(function, **keys):
        six = {"images": torch.zeros(6, 3, HEIGHT, WIDTH)}
        encoder = networks.write(tmp_path, "encoder", runtime, function, six) | keys
        config = tmp_path / "models.yaml"
        config.write_text(
            yaml.safe_dump({"models": [{"name": "joined", **VIEW, "encoder": encoder}]})
        )
        return Server("--backend", backend, "--config", config)

    return start


def assert_gives_pytorchs_features(server, cameras):
    client, scene = Client(server), Scene(cameras)
    features = outputs(client, "joined", scene.frame(), "features")["features"]
    assert_close(features, scene.stages(client)["features"])


@pytest.mark.parametrize("keys", [{}, {"batch": [6, 12]}], ids=["default", "list"])
@pytest.mark.parametrize("function", [swin, across_cameras])
def test_a_batch_dependent_encoder_is_refused(serve, function, keys):
    with pytest.raises(RuntimeError, match=r"a sample's output .* such as `batch: 6`"):
        serve(function, **keys)


def test_a_swin_is_right_for_any_rig_at_the_size_that_it_was_traced_at(serve):
    with serve(swin, batch=6) as server:
        assert_gives_pytorchs_features(server, 7)


def test_the_default_keeps_the_sizes_that_are_right(serve):
    with serve(whole_pairs) as server:
        assert_gives_pytorchs_features(server, 3)
    assert "model joined: encoder: it will run only in batches of 2" in "".join(server.log)


@pytest.fixture
def serve_head(backend, runtime, tmp_path):
    def start(function, **keys):
        encoder = networks.write(tmp_path, "encoder", runtime, lambda c, x: c(x), networks.IMAGES)
        grids = {"grid": torch.zeros(2, *networks.GRID[1:])}
        head = networks.write(tmp_path, "head", runtime, function, grids)
        entry = {"name": "m", **VIEW, "encoder": encoder, "head": head | {"outputs": ["y"]} | keys}
        config = tmp_path / "models.yaml"
        config.write_text(yaml.safe_dump({"models": [entry]}))
        return Server("--backend", backend, "--config", config)

    return start


def mixes_grids(_, grid):
    return grid + grid.sum(0, keepdim=True)


def assert_each_frame_gets_twice_its_grid(server):
    frames = [Scene(2, seed).frame() for seed in range(24)]
    for result in Client(server).batch("m", frames, ["grid", "y"]):
        grid, twice = map(array_of, result.outputs)
        assert grid.any()
        assert_close(twice, 2 * grid[None])


@pytest.mark.parametrize("keys", [{}, {"batch": [1, 3]}], ids=["default", "list"])
def test_frames_that_share_a_heads_batch_get_their_own_rows(serve_head, keys):
    with serve_head(lambda _, grid: 2 * grid, **keys) as server:
        assert_each_frame_gets_twice_its_grid(server)


def test_a_head_that_mixes_its_grids_takes_one_at_a_time(serve_head):
    with pytest.raises(RuntimeError, match=r"head.*a sample's output .* 1 for a head"):
        serve_head(mixes_grids, batch=[1, 2])
    with serve_head(mixes_grids) as server:
        assert_each_frame_gets_twice_its_grid(server)
