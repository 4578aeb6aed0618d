"""Boxes and classes are compared as such, and not as arrays of numbers."""

import numpy as np
import pytest
import torch
import yaml

from bevserve import Client, load_sample
from bevserve.comparison import boxes, classes
from examples.local_server import Server
from tests.e2e import networks
from tests.python.programs import bevtools

NAMES = ["car", "bus", "free"]
MAPS = {"heatmap": 2, "reg": 2, "height": 1, "dim": 3, "rot": 2}


@pytest.fixture
def rows():
    """Forty boxes, the best first."""
    random = np.random.default_rng(0)
    made = random.uniform(0.5, 3, (40, 11))
    made[:, :2] = random.uniform(-50, 50, (40, 2))
    made[:, 9], made[:, 10] = np.linspace(0.9, 0.1, 40), np.arange(40) % 2
    return made


def test_boxes_agree_in_any_order_and_after_rounding(rows):
    theirs = rows[::-1].astype(np.float16).astype(float)
    theirs[:, 6] -= 2 * np.pi
    assert boxes.judge(rows, theirs, 0.01).error == 0
    assert boxes.judge(rows[:0], rows[:0], 0.01).agrees


def test_only_a_box_at_the_threshold_may_be_missing_from_a_few(rows):
    assert boxes.judge(rows[-4:], rows[-4:-1], 0.01).agrees
    assert not boxes.judge(rows[-4:], rows[-3:], 0.01).agrees
    assert not boxes.judge(rows[-1:], rows[:0], 0.01).agrees


@pytest.mark.parametrize("column", range(11))
def test_every_number_of_a_box_counts(rows, column):
    assert boxes.judge(rows, rows + np.eye(11)[column], 0.01).error == 1


def changed(rows, columns, values):
    rows = rows.copy()
    rows[:, columns] = values
    return rows


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        (lambda r: changed(r, 2, r[:, 2] - r[:, 5] / 2), "add half the height"),
        (
            lambda r: changed(r, [3, 4, 6], np.c_[r[:, 4], r[:, 3], -r[:, 6] - np.pi / 2]),
            "convention: v0",
        ),
        (lambda r: changed(r, 10, 1 - r[:, 10]), "only the classes differ"),
        (lambda r: changed(r, 0, r[:, 0] + 2), "pc_range"),
        (lambda r: r[:20], "only the server has 10 car, 10 bus; these have the lowest scores"),
        (lambda r: r[::2], "only the server has 20 bus; check test_cfg's NMS"),
        (lambda r: r[:0], "score_threshold"),
        (lambda r: r[:, :9], "you have [40, 9]; save [n,11]"),
    ],
)
def test_why_boxes_differ(rows, change, advice):
    assert not boxes.judge(rows, change(rows), 0.01).agrees
    assert advice in boxes.explain(rows, change(rows), NAMES, 0.01)


def test_free_space_does_not_hide_a_wrong_class():
    served = np.full((100, 100, 4), 2.0)
    served[:10, :10, 0] = 0
    theirs = served.copy()
    theirs[0, 0, 0] = 1
    assert classes.judge(served, theirs, 0.01).agrees
    theirs[:5, :10, 0] = 1
    assert classes.judge(served, theirs, 0.01).error == 0.5
    assert "50 cells, the server has car and you bus" in classes.explain(
        served, theirs, NAMES, 0.01
    )
    assert "holds scores" in classes.explain(served, served / 3, NAMES, 0.01)


def centre_head(_, grid):
    maps = torch.cat([grid, grid], 1).sin()[:, : sum(MAPS.values())].split(list(MAPS.values()), 1)
    return (*maps, grid[:, :3].sin())


def test_a_served_models_boxes_and_classes(street, tmp_path):
    grid = {"grid": torch.zeros(networks.GRID)}
    head = networks.write(tmp_path, "head", "onnx", centre_head, grid, batched=False)
    entry = {
        "name": "mine",
        **networks.VIEW,
        "encoder": networks.write(tmp_path, "encoder", "onnx", *networks.ENCODERS["joined"][:2]),
        "head": head | {"outputs": [*(f"0.{name}" for name in MAPS), "logits"]},
        "boxes": {
            "tasks": [NAMES[:2]],
            "coder": {"pc_range": [-16, -12], "voxel_size": [1, 1], "out_size_factor": 1},
            "test_cfg": {"nms_type": "circle", "min_radius": 1, "post_max_size": 83},
        },
        "maps": [
            {"name": "map", "from": "logits", "axes": "cyx", "reduce": "argmax", "classes": NAMES}
        ],
    }
    (tmp_path / "models.yaml").write_text(yaml.safe_dump({"models": [entry]}))
    with Server("--backend", "cpu", "--config", tmp_path / "models.yaml") as server:

        def compare(**dump):
            np.savez(tmp_path / "dump.npz", **dump)
            flags = "--model", "mine", "--target", server.target
            return bevtools("compare", street, tmp_path / "dump.npz", *flags)

        with Client(server.target) as client:
            ours = client.infer_frame("mine", load_sample(street), outputs=["boxes", "logits"])
        logits, count = ours["logits"][0], len(ours.boxes)
        done = compare(boxes=ours["boxes"][::-1], map=logits.argmax(0), logits=logits)
        assert (done.returncode, done.stdout.count("agrees")) == (0, 3), done.stderr
        assert f"{count} pairs among" in done.stdout
        assert count > 10
        assert "car, bus" in compare(boxes=changed(ours["boxes"], 10, 2)).stderr
        assert compare(map=logits.argmin(0), logits=-logits).stderr.startswith(
            "logits is the first"
        )
