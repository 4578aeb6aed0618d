"""The trained detector, from JPEG files through the server and replay to nuScenes' metrics."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from bevserve import Client
from examples.detector import amota, dataset, rates, trained, weights
from examples.detector.clips import padded_labels
from examples.detector.decode import decode
from examples.detector.frames import CLASS, SCORE, VELOCITY
from examples.detector.loss import task_targets
from examples.detector.network import TASKS
from examples.detector.predict import predict
from examples.detector.prove import agrees, replay
from examples.detector.score import score_results, score_rows
from examples.detector.slips import SLIPS
from examples.local_server import ROOT, Server


@pytest.fixture(autouse=True)
def _subprocesses_find_the_same_packages(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))


@pytest.fixture(scope="module")
def scenes():
    """Two drives in which the vehicle moves."""
    return {f"drive-{number}": dataset.validation_drive(number, frames=6) for number in (1, 2)}


@pytest.fixture(scope="module")
def labels(scenes):
    return {token: frame.labels for token, frame in dataset.by_token(scenes).items()}


@pytest.fixture(scope="module")
def in_pytorch(scenes):
    return score_rows(scenes, predict(weights.load_onnx(trained.FOLDER), scenes))


@pytest.fixture(scope="module")
def server():
    with Server("--backend", "cpu", "--config", trained.FOLDER / "models.yaml") as running:
        yield running


@pytest.fixture(scope="module")
def served(server, tmp_path_factory):
    """Scores scenes as the server answers them."""

    def score(scenes):
        data_set = dataset.write(tmp_path_factory.mktemp("drives"), scenes)
        results = replay(server, data_set, tmp_path_factory.mktemp("results"))
        return score_results(data_set, results)

    return score


def test_the_weights_take_at_most_four_megabytes():
    assert 0 < sum(path.stat().st_size for path in trained.FOLDER.glob("*.onnx*")) <= 4_000_000


def test_the_served_detector_scores_as_it_does_in_pytorch(scenes, served, in_pytorch):
    score = served(scenes)
    assert agrees(score, in_pytorch), (score, in_pytorch)
    assert score.mean_ap > 0.8
    assert score.velocity_error < 0.7


@pytest.mark.parametrize("gap", [0.3, 0.6])
def test_velocities_do_not_follow_the_gap_between_frames(server, gap):
    with Client(server.target) as client:
        share = rates.share_of_truth(client, {drive: [0, gap, 2 * gap] for drive in (1, 2)})
    assert share == pytest.approx(1, abs=0.1)


def test_unaligned_history_would_fail_that_test(scenes, served, in_pytorch):
    score = served(SLIPS["unaligned history"].change(scenes))
    assert not agrees(score, in_pytorch)
    assert score.mean_ap < in_pytorch.mean_ap - 0.05
    assert score.velocity_error > 2 * in_pytorch.velocity_error


def test_a_head_that_gives_its_training_targets_scores_perfectly(scenes, labels):
    def boxes_from_targets(rows):
        maps = {}
        for task, classes in enumerate(TASKS):
            targets = task_targets(padded_labels(rows)[None], classes)
            targets["heatmap"] = targets["heatmap"].logit(eps=1e-4)
            maps |= {f"{task}.{name}": values for name, values in targets.items()}
        return decode(maps)

    score = score_rows(scenes, {token: boxes_from_targets(rows) for token, rows in labels.items()})
    assert score.mean_ap > 0.99
    assert max(score.translation_error, score.orientation_error, score.velocity_error) < 1e-3


def test_boxes_that_are_off_by_a_known_amount_get_the_score_that_the_rules_give(scenes, labels):
    def spoiled(rows):
        rows = rows.copy()
        rows[:, SCORE] = np.linspace(0.9, 0.5, len(rows))
        rows[:, VELOCITY] += [0.3, 0.4]
        return rows[rows[:, CLASS] != 1]

    score = score_rows(scenes, {token: spoiled(rows) for token, rows in labels.items()})
    assert score.class_aps == pytest.approx([1, 0, 1])
    # The devkit gives an error of 1 to a class that has no matches.
    assert score.velocity_error == pytest.approx((0.5 + 1 + 0.5) / 3, abs=1e-3)


def test_the_served_ids_score_well_and_shuffled_ones_do_not(scenes, server):
    drive = {"drive-1": scenes["drive-1"]}
    with Client(server.target) as client:
        boxes = amota.served_tracks(client, "drive-1", scenes["drive-1"], step=1)
    assert amota.score_tracks(drive, boxes).amota > 0.7
    shuffle = np.random.default_rng(0).permutation
    shuffled = {token: replace(b, track=shuffle(b.track)) for token, b in boxes.items()}
    assert amota.score_tracks(drive, shuffled).amota < 0.4


def test_results_that_lack_a_frame_are_refused(scenes, labels):
    with pytest.raises(ValueError, match="drive-1-000 is in only one"):
        score_rows(scenes, dict(list(labels.items())[1:]))


def test_training_writes_a_folder_like_the_committed_one(tmp_path):
    command = [sys.executable, "-m", "examples.detector.train", tmp_path, "--workers", "0"]
    subprocess.run([*command, "--steps", "2", "--batch", "1"], cwd=ROOT, check=True)
    assert (tmp_path / "models.yaml").read_text() == (trained.FOLDER / "models.yaml").read_text()

    # PyTorch gets back from the ONNX files what it trained, but for rounding to fp16.
    torch.testing.assert_close(
        weights.load_onnx(tmp_path).state_dict(),
        weights.load_checkpoint(tmp_path).fold_norms().state_dict(),
        rtol=1e-3,
        atol=1e-6,
    )
