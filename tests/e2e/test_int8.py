"""`bevtools quantise`, and the int8 networks that its scales make."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from torch import nn

from bevserve.tools.quantise import _scales_name
from examples.bevdet_r50 import model as example
from examples.local_server import BIN, ROOT, Server
from tests.e2e import test_boxes, wire
from tests.e2e.scenes import axis_rig
from tests.e2e.test_optimiser import Net, answers, conv, log_of, maps, trained, write_head


def wide_network():
    """Its residuals and outputs are int8 in some layers and floating-point in others."""

    def forward(x, widen, trunk, last, side):
        wide = trunk(widen(x).relu())
        return last(wide).relu(), side(wide)

    return Net(
        forward, conv(32, 64), example.bottlenecks(64, 64, 3, 2), conv(256, 64), conv(256, 64, 1)
    )


def quantise(folder, *flags):
    command = [sys.executable, "-m", "bevserve.tools", "quantise", folder / "log", "--model=m"]
    command += ["--config", folder / "models.yaml", "--server-program", BIN / "bevserve"]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "client/python")}
    return subprocess.run(
        [*command, "--accept=resolution,outside", *flags],
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )


@pytest.fixture(scope="module")
def folder(backend, tmp_path_factory):
    folder = tmp_path_factory.mktemp("int8")
    entry = write_head(folder / "head.pt", trained(wide_network), "fp16", provider=backend)
    test_boxes.write_config(folder, {"m": entry})
    (folder / "log").mkdir()
    ones = np.ones((1, 1, 1, 1), np.float32)
    for seed in range(2, 6):
        inputs = {"depth": ones, "features": ones, "x": maps(seed).numpy()}
        wire.write_sample(folder / f"log/{seed}", axis_rig(), **inputs)
    return folder


@pytest.fixture(scope="module")
def report(folder):
    done = quantise(folder, "--out", folder / "out")
    assert done.returncode == 0, done.stderr
    return done.stdout


def int8_entry(folder):
    (entry,) = yaml.safe_load((folder / "out/m.int8.yaml").read_text())["models"]
    return entry


def serve(backend, folder, *entries):
    (folder / "out/both.yaml").write_text(yaml.safe_dump({"models": entries}))
    return Server("--backend", backend, "--config", folder / "out/both.yaml")


def test_int8_is_as_near_on_a_new_frame_as_was_reported_and_has_its_own_hash(
    backend, folder, report
):
    entry = int8_entry(folder)
    assert (entry["head"]["path"], entry["head"]["scales"]) == ("../head.pt", "head.scales.json")
    head = {
        key: value for key, value in entry["head"].items() if key not in ("precision", "scales")
    }
    with serve(backend, folder, entry, entry | {"name": "plain", "head": head}) as server:
        served = answers(server, "m", maps(1))
        assert len({model.hash for model in wire.Client(server).models().models}) == 2
    assert "12 convolutions are in int8" in log_of(server, "m")
    reported = [float(text) / 100 for text in re.findall(r"output\d +([\d.]+)%", report)]
    for found, wanted, said in zip(served, trained(wide_network)(maps(1)), reported, strict=True):
        error = float((torch.tensor(found) - wanted).norm() / wanted.norm())
        assert 0.005 < said < 0.06
        assert error == pytest.approx(said, rel=0.3)


@pytest.mark.parametrize("backend", ["cpu"], indirect=True)
def test_a_tighter_tolerance_leaves_the_worst_layers_in_floating_point(folder, report):
    worst = float(re.findall(r"off by ([\d.]+)%", report)[0]) / 100
    done = quantise(folder, "--out", folder / "tight", f"--tolerance={0.8 * worst}")
    assert done.returncode == 0, done.stderr
    every, some = (
        json.loads((folder / out / "head.scales.json").read_text())["layers"]
        for out in ("out", "tight")
    )
    assert max(row["error"] for row in some) <= min(
        row["error"] for row in every if row not in some
    )
    refused = quantise(folder, "--out", folder / "none", "--tolerance=0.0001")
    assert ("within --tolerance" in refused.stderr, (folder / "none").exists()) == (True, False)


@pytest.mark.parametrize("backend", ["cpu"], indirect=True)
@pytest.mark.parametrize(
    ("keys", "change", "text"),
    [
        ({"precision": "float"}, {}, "`precision: int8` and `scales` together"),
        ({"optimise": False}, {}, "only for a TorchScript file that is optimised"),
        ({}, {"network": "0" * 64}, "for another file of the network"),
        ({}, {"format": 2}, "only format 1"),
        ({}, {"layers": [{"convolution": 1, "scale": -1}]}, "a scale above 0"),
        ({}, {"layers": [{"convolution": 1}]}, "key 'scale' not found"),
    ],
)
def test_scales_that_do_not_fit_are_refused(folder, report, keys, change, text):
    entry, scales = int8_entry(folder), json.loads((folder / "out/head.scales.json").read_text())
    (folder / "out/changed.json").write_text(json.dumps(scales | change))
    entry["head"] |= keys | {"scales": "changed.json"}
    with pytest.raises(RuntimeError, match=text):
        serve("cpu", folder, entry)


@pytest.mark.parametrize("backend", ["cpu"], indirect=True)
def test_it_counts_its_frames(folder, report):
    assert report.startswith("4 frames; ")
    assert quantise(folder, "--out", folder / "one", "--frames=1").stdout.startswith("1 frame; ")


def test_a_network_that_int8_would_not_speed_up_is_told_so(tmp_path):
    test_boxes.write_config(
        tmp_path, {"m": write_head(tmp_path / "h.pt", trained(lambda: nn.Sequential(conv())))}
    )
    (tmp_path / "log").mkdir()
    ones = np.ones((1, 1, 1, 1), np.float32)
    wire.write_sample(tmp_path / "log/0", axis_rig(), depth=ones, features=ones, x=maps(0).numpy())
    assert "no convolution that int8 would speed up" in quantise(tmp_path).stderr


def test_networks_of_one_name_get_scales_files_of_their_own():
    config = Path("site/models.yaml")
    networks = "site/head.pt", "site/head/model.pt", "site/encoder/model.pt", "other/model.pt"
    assert [_scales_name(Path(network), config) for network in networks] == [
        f"{name}.scales.json" for name in ("head", "head.model", "encoder.model", "other.model")
    ]
