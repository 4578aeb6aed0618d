"""Scores boxes by the rules of nuScenes' detection task, with nuscenes-devkit's metric code.

Run from the top folder: python3 -m examples.detector.score DATA_SET RESULTS_JSON
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from nuscenes.eval.common.config import config_factory
from nuscenes.eval.common.data_classes import EvalBoxes
from nuscenes.eval.common.loaders import load_prediction
from nuscenes.eval.detection.algo import accumulate, calc_ap, calc_tp
from nuscenes.eval.detection.data_classes import DetectionBox
from scipy.spatial.transform import Rotation

from examples.demo.street import Floats
from examples.detector import dataset
from examples.detector.dataset import Scenes, by_token, pose_fields
from examples.detector.frames import CENTRE, CLASS, SCORE, SIZE, VELOCITY, YAW, Recording
from examples.detector.shapes import CLASSES

_RULES = config_factory("detection_cvpr_2019")


class Score(NamedTuple):
    """Each mean is over the detector's three classes, where nuScenes has ten."""

    mean_ap: float
    translation_error: float  # mATE, in metres
    orientation_error: float  # mAOE, in radians
    velocity_error: float  # mAVE, in metres a second
    class_aps: list[float]


def _in_world(token: str, row: Floats, ego_to_world: Floats) -> Any:
    box_to_ego = np.eye(4)
    box_to_ego[:3, :3] = Rotation.from_euler("z", row[YAW]).as_matrix()
    box_to_ego[:3, 3] = row[CENTRE]
    length, width, height = row[SIZE]
    return DetectionBox(
        token,
        **pose_fields(ego_to_world @ box_to_ego),
        size=(width, length, height),
        velocity=tuple(ego_to_world[:2, :2] @ row[VELOCITY]),
        detection_name=CLASSES[int(row[CLASS])],
        detection_score=float(row[SCORE]),
    )


def _from_rows(frames: dict[str, Recording], rows: dict[str, Floats]) -> Any:
    boxes = EvalBoxes()
    for token, of_frame in rows.items():
        pose = frames[token].ego_to_world
        boxes.add_boxes(token, [_in_world(token, row, pose) for row in of_frame])
    return boxes


def drop_far_boxes(
    frames: dict[str, Recording], boxes: Any, range_of: Callable[[Any], float]
) -> None:
    for token, frame in frames.items():
        for box in boxes[token]:
            box.ego_translation = tuple(box.translation - frame.ego_to_world[:3, 3])
        boxes.boxes[token] = [box for box in boxes[token] if box.ego_dist < range_of(box)]


def _score(frames: dict[str, Recording], predictions: Any) -> Score:
    if odd := frames.keys() ^ set(predictions.sample_tokens):
        raise ValueError(f"{min(odd)} is in only one of the data set and the results")
    labels = _from_rows(frames, {token: frame.labels for token, frame in frames.items()})
    for boxes in (labels, predictions):
        drop_far_boxes(frames, boxes, lambda box: _RULES.class_range[box.detection_name])
    aps, errors = [], []
    for name in CLASSES:
        curves = {
            distance: accumulate(labels, predictions, name, _RULES.dist_fcn_callable, distance)
            for distance in _RULES.dist_ths
        }
        at_distances = [
            calc_ap(c, _RULES.min_recall, _RULES.min_precision) for c in curves.values()
        ]
        aps.append(float(np.mean(at_distances)))
        matches = curves[_RULES.dist_th_tp]
        kinds = "trans_err", "orient_err", "vel_err"
        errors.append([calc_tp(matches, _RULES.min_recall, kind) for kind in kinds])
    translation, orientation, velocity = np.mean(errors, 0).tolist()
    return Score(float(np.mean(aps)), translation, orientation, velocity, aps)


def score_rows(scenes: Scenes, boxes: dict[str, Floats]) -> Score:
    """Takes each key frame's boxes in its ego frame, by its token."""
    frames = by_token(scenes)
    return _score(frames, _from_rows(frames, boxes))


def score_results(data_set: Path, results: Path) -> Score:
    """Takes the file that `bevtools replay --nuscenes-results` wrote."""
    predictions, _ = load_prediction(results, _RULES.max_boxes_per_sample, DetectionBox)
    return _score(by_token(dataset.read(data_set)), predictions)


def table(scores: dict[str, Score]) -> str:
    """In Markdown."""
    titles = ["mAP", *CLASSES, "mATE, m", "mAOE, rad", "mAVE, m/s"]
    lines = [f"| run | {' | '.join(titles)} |", "|---|" + "--:|" * len(titles)]
    for run, (mean_ap, *errors, class_aps) in scores.items():
        cells = [f"{mean_ap:.4f}", *(f"{value:.3f}" for value in (*class_aps, *errors))]
        lines.append(f"| {run} | {' | '.join(cells)} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_set", type=Path, help="from examples.detector.dataset")
    parser.add_argument("results", type=Path, help="from `bevtools replay --nuscenes-results`")
    args = parser.parse_args()
    try:
        print(table({args.results.stem: score_results(args.data_set, args.results)}))
    except (OSError, ValueError) as error:
        raise SystemExit(f"error: {error}") from None


if __name__ == "__main__":
    main()
