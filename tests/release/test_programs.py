"""The new bevserve and bevctl keep the release's protocol, flags, keys, hashes and metrics."""

import numpy as np
import pytest
import yaml

from examples.local_server import ROOT, Server
from tests.release import facts
from tests.release.drive import IMAGE_MODELS, grid_from_bevctl, serve
from tests.release.release import RECORDED, STORED, assert_kept, output_of


def test_the_protocol(release):
    rules = release / "proto/buf.yaml"
    output_of("buf", "breaking", ROOT / "proto", "--against", release / "proto", "--config", rules)


def test_flags():
    assert_kept(facts.recorded("flags"), facts.flags("bevserve") | facts.flags("bevctl"))


def test_model_hashes(server):
    with Server("--backend", "cpu") as presets:
        assert_kept(facts.recorded("hashes"), facts.hashes(presets) | facts.hashes(server))


def test_metric_names_and_labels():
    # A server of its own, since a series that appears only after a frame cannot be alerted on.
    with serve() as server:
        assert_kept(facts.recorded("metrics"), facts.metrics(server))


def test_the_stored_models_are_told_their_upgrade_step():
    with pytest.raises(RuntimeError, match="colour_order is missing: give bgr"):
        serve(config=STORED / "models.yaml").stop()


@pytest.mark.parametrize("model", IMAGE_MODELS)
def test_stored_models_and_rig_give_the_same_grid(server, sample, tmp_path, model):
    grid = grid_from_bevctl(server, sample, model, tmp_path / "grid.npy")
    np.testing.assert_allclose(grid, np.load(RECORDED / f"grids/{model}.npy"), atol=1e-4)


@pytest.mark.parametrize(
    "keys", [{"provider": "cuda"}, {"provider": "tensorrt", "engine_cache": "engines"}]
)
def test_keys_for_a_gpu_are_read(tmp_path, keys):
    """They get past the file's reader, to fail where the provider is opened."""
    head = {"path": str(STORED / "head.onnx"), **keys}
    model = {"name": "mine", "preset": "lss", "channels": 2, "head": head}
    (tmp_path / "models.yaml").write_text(yaml.safe_dump({"models": [model]}))
    with pytest.raises(RuntimeError, match=rf"head\.onnx: provider {keys['provider']}"):
        serve(config=tmp_path / "models.yaml").stop()
