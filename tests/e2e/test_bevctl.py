import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from examples.demo.street import Street
from examples.local_server import ROOT, Server
from tests.e2e.scenes import axis_rig, point_tensors, random_tensors, ring_rig
from tests.e2e.wire import write_sample

RIG = ring_rig(2)
DEPTH, FEATURES = random_tensors(2, 3)


def infer(server, sample, *flags, model="bevdet-r50"):
    done = server.bevctl("infer", sample, "--model", model, "--out", sample / "grid.npy", *flags)
    assert done.returncode == 0, done.stderr
    return np.load(sample / "grid.npy")


@pytest.fixture
def sample(tmp_path):
    return write_sample(tmp_path / "a sample", RIG, depth=DEPTH, features=FEATURES)


def rewritten(edit):
    return json.dumps({"cameras": [edit(camera) for camera in RIG["cameras"]]}).encode()


RIG_FILES = {
    "windows": b"\xef\xbb\xbf" + json.dumps(RIG, indent=1).replace("\n", "\r\n").encode(),
    "upper-case keys": rewritten(lambda c: {key.upper(): value for key, value in c.items()}),
    "flat": rewritten(lambda c: {**c, "intrinsics": np.ravel(c["intrinsics"]).tolist()}),
    "3x4": rewritten(lambda c: {**c, "camera_to_ego": c["camera_to_ego"][:3]}),
    "float and text sizes": rewritten(
        lambda c: {**c, "width": c["width"] * 1.0, "height": str(c["height"])}
    ),
}
FEATURE_FILES = {
    "fortran": np.asfortranarray(FEATURES),
    "float64": FEATURES.astype(float),
    "big-endian": FEATURES.astype(">f4"),
    "batch of one": FEATURES[None],
    "channels first": FEATURES.transpose(0, 3, 1, 2),
}


@pytest.mark.parametrize("variant", [*RIG_FILES, *FEATURE_FILES])
def test_files_as_people_save_them_read_like_clean_ones(server, sample, variant):
    clean = infer(server, sample)
    if variant in RIG_FILES:
        (sample / "rig.json").write_bytes(RIG_FILES[variant])
    else:
        np.save(sample / "features.npy", FEATURE_FILES[variant])
    assert clean.any()
    np.testing.assert_array_equal(infer(server, sample), clean)


def test_images_are_found_by_name_and_read_by_content(server, tmp_path):
    rig = axis_rig()
    sample = write_sample(tmp_path / "sample", rig)
    Image.new("RGB", (704, 256), "red").save(sample / "front.JPEG", "PNG")
    Image.new("RGB", (704, 256), "red").save(tmp_path / "front.png")
    assert infer(server, sample, model="pixels").shape == (4, 40, 64)
    rig["cameras"].append({**rig["cameras"][0], "name": "../front"})
    done = server.bevctl("infer", write_sample(sample, rig), "--model", "pixels")
    assert "cameras[1] (../front): the sample has no .jpg" in done.stderr


def test_failures_exit_non_zero_with_the_reason(server, sample):
    def error(*arguments, model="bevdet-r50"):
        done = server.bevctl(*arguments, "--model", model)
        assert done.returncode == 1
        return done.stderr

    assert '"nope" is not among' in error("infer", sample, model="nope")
    assert "inputs[0] (depth).shape" in error("bench", sample, model="one-cell")
    assert "cannot write" in error("infer", sample, "--out", sample / "no" / "grid.npy")
    assert "rig.json: No such file" in error("infer", sample / "missing")
    (sample / "rig.json").write_bytes(
        rewritten(lambda c: {**c, "intrinsics": [np.nan] * 6 + [0, 0, 1]})
    )
    assert "cameras[0] (camera 0).intrinsics: row 0, column 0 is nan" in error("infer", sample)


def test_a_stopped_server_is_named():
    with Server("--backend", "cpu") as server:
        pass
    done = server.bevctl("models")
    assert (done.returncode, f"no bevserve answered at {server.target}" in done.stderr) == (1, True)


def test_models_lists_each_with_its_hash(server):
    table = server.bevctl("models").stdout
    for model in json.loads(server.bevctl("models", "--json").stdout)["models"]:
        assert any(
            line.startswith(model["name"]) and line.endswith(model["hash"][:12])
            for line in table.splitlines()
        )


@pytest.mark.parametrize(
    ("model", "flags", "ego_to_grid"),
    [
        ("bevdet-r50", [], None),
        ("xy", ["--channels-last", "--dtype", "fp16"], None),
        ("xy", [], [[0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0]]),
    ],
)
def test_the_picture_has_forward_up_and_left_to_the_left(
    server, tmp_path, model, flags, ego_to_grid
):
    depth, features = point_tensors()
    rig = {**axis_rig((20.5, 10.1, 1.5)), "ego_to_grid": ego_to_grid}
    sample = write_sample(tmp_path, rig, depth=depth, features=features)
    infer(server, sample, "--png", tmp_path / "grid.png", *flags, model=model)
    picture = np.asarray(Image.open(tmp_path / "grid.png"))
    side = picture.shape[1]
    row, column = np.argwhere(picture[:side, :, 0] > 200).mean(axis=0)
    assert 51.2 - 102.4 * np.array([row, column]) / side == pytest.approx([30.5, 10.1], abs=0.5)
    # The scale bar is 20 m long.
    assert np.count_nonzero(picture[side + 14, : side // 2, 0]) == round(20 * side / 102.4)


@pytest.mark.parametrize("calibration", ["moving", "fixed"])
def test_bench_in_a_closed_loop(server, sample, calibration):
    flags = ["--clients", "2", "--seconds", "0.5", "--warmup", "0", "--calibration", calibration]
    result = json.loads(server.bevctl("bench", sample, "--model", "xy", "--json", *flags).stdout)
    assert result["frames"] > 0
    assert result["cached_plans"] == (result["frames"] if calibration == "fixed" else 0)
    assert 0 < result["latency_ms"]["p50"] <= result["latency_ms"]["p99"]
    assert result["failures"] == {}


def test_bench_at_a_fixed_rate_accounts_for_every_frame_due(server, sample):
    flags = ["--rate", "20", "--seconds", "0.5", "--warmup", "0.25"]
    result = json.loads(server.bevctl("bench", sample, "--model", "xy", "--json", *flags).stdout)
    assert result["frames"] + result["unsent"] == 10


def test_the_demo_recovers_its_street_and_would_notice_a_wrong_grid(backend, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "client/python"))
    command = [sys.executable, "-m", "examples.demo.demo", "--backend", backend, "--out", tmp_path]
    command += ["--drive-frames", "4"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "pool" in done.stdout
    assert Image.open(tmp_path / "demo.png").width > Image.open(tmp_path / "grid.png").width
    grid, street = np.load(tmp_path / "grid.npy"), Street()
    for wrong in (grid[:, ::-1], grid[:, :, ::-1], grid.swapaxes(1, 2), np.roll(grid, 3, axis=1)):
        assert street.agreement(wrong, low=-16, step=0.2) < 0.8
