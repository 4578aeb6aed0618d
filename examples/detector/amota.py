"""Scores the server's ids by the rules of nuScenes' tracking task, with nuscenes-devkit's code.

Run from the top folder: python3 -m examples.detector.amota
"""

import argparse
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from nuscenes.eval.common.config import config_factory
from nuscenes.eval.common.data_classes import EvalBoxes
from nuscenes.eval.tracking.data_classes import TrackingBox
from nuscenes.eval.tracking.evaluate import TrackingEval
from nuscenes.eval.tracking.loaders import create_tracks
from nuscenes.utils import splits

from bevserve import Boxes, Client
from bevserve.tools.nuscenes_results import tracking_records
from examples.detector import trained
from examples.detector.dataset import Scenes, by_token, token_of
from examples.detector.drive import Drive
from examples.detector.frames import KEY_FRAME_SECONDS, Recording, Split, record, request_for
from examples.detector.score import drop_far_boxes
from examples.detector.shapes import CLASSES
from examples.local_server import Server

_RULES = config_factory("tracking_nips_2019")
_SECONDS = 10
_FRAMES_PER_KEY_FRAME = 3  # at the higher rate


class Score(NamedTuple):
    """Each mean is over those of the detector's three classes that have labels."""

    amota: float
    amotp: float  # in metres
    id_switches: int
    class_amotas: list[float]


class _Tables:
    """The records of scenes and samples that the devkit looks up, in place of its NuScenes."""

    def __init__(self, scenes: Scenes) -> None:
        self._records: dict[tuple[str, str], dict[str, Any]] = {}
        for name, frames in scenes.items():
            self._records["scene", name] = {
                "name": splits.val[0],  # the devkit leaves out scenes that are not in the split
                "first_sample_token": token_of(name, 0),
                "last_sample_token": token_of(name, len(frames) - 1),
            }
            for index, frame in enumerate(frames):
                self._records["sample", token_of(name, index)] = {
                    "scene_token": name,
                    "timestamp": round(frame.seconds * 1e6),
                    "next": token_of(name, index + 1),
                }

    def get(self, table: str, token: str) -> dict[str, Any]:
        return self._records[table, token]


def labels_of(frame: Recording) -> Boxes:
    return Boxes.from_rows(frame.labels, CLASSES, np.array(frame.bodies, int))


def _tracks(scenes: Scenes, boxes: dict[str, Boxes], are_labels: bool) -> Any:
    frames = by_token(scenes)
    records = {
        token: tracking_records(token, boxes[token].transformed(frame.ego_to_world))
        for token, frame in frames.items()
    }
    loaded = EvalBoxes.deserialize(records, TrackingBox)
    drop_far_boxes(frames, loaded, lambda box: _RULES.class_range[box.tracking_name])
    return create_tracks(loaded, _Tables(scenes), "val", gt=are_labels)


def score_tracks(scenes: Scenes, boxes: dict[str, Boxes]) -> Score:
    """Takes each key frame's boxes in its ego frame, with their ids, by its token."""
    labels = {token: labels_of(frame) for token, frame in by_token(scenes).items()}
    evaluation = TrackingEval.__new__(TrackingEval)  # its constructor reads a whole nuScenes
    vars(evaluation).update(cfg=_RULES, verbose=False, output_dir=None, render_classes=None)
    evaluation.tracks_gt = _tracks(scenes, labels, are_labels=True)
    evaluation.tracks_pred = _tracks(scenes, boxes, are_labels=False)
    metric = evaluation.evaluate()[0].compute_metric
    by_class = [metric("amota", name) for name in CLASSES]
    return Score(metric("amota"), metric("amotp"), round(metric("ids")), by_class)


def served_tracks(
    client: Client, name: str, frames: list[Recording], step: int
) -> dict[str, Boxes]:
    """Streams all of a drive's frames, of which every `step`th is a key frame."""
    outputs = ["boxes", "tracks"]
    results = client.stream(trained.MODEL_NAME, map(request_for, frames), outputs=outputs)
    boxes = [result.boxes for result in results]
    return {token_of(name, index): found for index, found in enumerate(boxes[::step])}


def run_drives(client: Client, count: int) -> tuple[Scenes, dict[float, dict[str, Boxes]]]:
    """The key frames, and their boxes by the rate at which the server got frames."""
    scenes: Scenes = {}
    runs: dict[float, dict[str, Boxes]] = {}
    period = KEY_FRAME_SECONDS / _FRAMES_PER_KEY_FRAME
    for number in range(count):
        name, drive = f"drive-{number:03d}", Drive((Split.VALIDATION, number), _SECONDS)
        frames = [record(drive, index * period)[0] for index in range(round(_SECONDS / period))]
        key_frames = frames[::_FRAMES_PER_KEY_FRAME]
        scenes[name] = [replace(frame, jpegs=[]) for frame in key_frames]
        for sent, step in (key_frames, 1), (frames, _FRAMES_PER_KEY_FRAME):
            run = runs.setdefault(step / KEY_FRAME_SECONDS, {})
            run |= served_tracks(client, name, sent, step)
    return scenes, runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--drives", type=int, default=5, help=f"of {_SECONDS} s each")
    args = parser.parse_args()
    if args.drives < 1:
        parser.error("give at least one drive")
    with (
        Server("--backend", "cpu", "--config", trained.FOLDER / "models.yaml") as server,
        Client(server.target) as client,
    ):
        scenes, runs = run_drives(client, args.drives)
    titles = ["rate, Hz", "AMOTA", *CLASSES, "AMOTP, m", "id switches"]
    print(f"| {' | '.join(titles)} |\n|{'--:|' * len(titles)}")
    for hertz, boxes in runs.items():
        score = score_tracks(scenes, boxes)
        cells = (f"{value:.3f}" for value in (*score.class_amotas, score.amotp))
        print(f"| {hertz:g} | {score.amota:.4f} | {' | '.join(cells)} | {score.id_switches} |")


if __name__ == "__main__":
    main()
