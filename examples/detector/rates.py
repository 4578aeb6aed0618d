"""Measures the served detector's velocities at several frame rates, against the renderer's.

Run from the top folder: python3 -m examples.detector.rates
"""

import argparse
import functools
from collections.abc import Sequence

import numpy as np

from bevserve import Client, Result
from examples.demo.street import Floats
from examples.detector import trained
from examples.detector.drive import Drive
from examples.detector.frames import CENTRE, SCORE, VELOCITY, Recording, Split, record, request_for
from examples.local_server import Server

_HERTZ = 2, 3, 5, 10, 12.5
_SECONDS = 4
_LEAST_SCORE, _LEAST_SPEED, _MATCH_METRES = 0.4, 2, 2


@functools.cache
def _frame(drive: int, seconds: float) -> Recording:
    return record(Drive((Split.VALIDATION, drive), _SECONDS), seconds)[0]


def _moving_bodies(frame: Recording, result: Result) -> Floats:
    """The true and the served velocity of each that was found, as [n,2,2]."""
    labels = frame.labels[np.hypot(*frame.labels[:, VELOCITY].T) > _LEAST_SPEED]
    boxes = result["boxes"][result["boxes"][:, SCORE] > _LEAST_SCORE]
    distances = np.linalg.norm(labels[:, None, CENTRE] - boxes[:, CENTRE], axis=2)
    true, found = np.nonzero(distances < _MATCH_METRES)
    return np.stack([labels[true, VELOCITY], boxes[found, VELOCITY]], 1)


def share_of_truth(client: Client, times: dict[int, Sequence[float]]) -> float:
    """The slope of served against true velocities, over each validation drive at these times.

    Frames with no earlier one, such as a drive's first, have no velocities and are left out.
    """
    pairs = []
    for drive, seconds in times.items():
        frames = [_frame(drive, round(time, 6)) for time in seconds]
        results = client.stream(trained.MODEL_NAME, map(request_for, frames), outputs=["boxes"])
        for frame, result in zip(frames, results, strict=True):
            if result.error:
                raise result.error
            if result.history and all(result.history.frames):
                pairs.append(_moving_bodies(frame, result))
    true, served = np.concatenate(pairs).swapaxes(0, 1)
    return float((true * served).sum() / (true * true).sum())


def _times(drives: int, hertz: float, dropped: float) -> dict[int, Sequence[float]]:
    random, every = np.random.default_rng(0), np.arange(0, _SECONDS, 1 / hertz)
    kept = round(len(every) * (1 - dropped))
    return {n: sorted(random.choice(every, kept, replace=False)) for n in range(1, drives + 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--drives", type=int, default=4, help=f"of {_SECONDS} s each")
    args = parser.parse_args()
    print("| rate, Hz | every frame | a fifth dropped |\n|--:|--:|--:|")
    with (
        Server("--backend", "cpu", "--config", trained.FOLDER / "models.yaml") as server,
        Client(server.target) as client,
    ):
        for hertz in _HERTZ:
            whole, thinned = (
                share_of_truth(client, _times(args.drives, hertz, dropped)) for dropped in (0, 0.2)
            )
            print(f"| {hertz} | {whole:.3f} | {thinned:.3f} |", flush=True)


if __name__ == "__main__":
    main()
