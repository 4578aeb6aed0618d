"""Streams a rendered drive through the trained detector, and draws what it finds."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tqdm import tqdm

from bevserve import Boxes, Client, Frame
from examples.detector import trained
from examples.detector.drive import Drive
from examples.detector.frames import Recording, Split, record, request_for
from examples.detector.picture import draw_frame
from examples.detector.shapes import CLASSES
from examples.local_server import Server

# The server picks each frame's earlier one by its time, so any multiple of 2 Hz suits the model.
FRAME_RATE = 6
NEARBY, MATCH_DISTANCE = 30, 1  # metres
_DRIVE = Split.DEMO, 147  # a sunny one, with a long bend
# The road's length shapes the whole drive, so a short demo is the start of one this long.
_LEAST_DRIVE_SECONDS = 10
_LEAST_SCORE = 0.4  # of a box that is drawn


def _nearby_labels_found(frame: Recording, boxes: Boxes) -> list[bool]:
    labels = Boxes.from_rows(frame.labels, CLASSES)
    labels = labels[np.hypot(*labels.centre[:, :2].T) < NEARBY]
    distances = np.linalg.norm(labels.centre[:, None, :2] - boxes.centre[:, :2], axis=2)
    return list(((distances < MATCH_DISTANCE) & (labels.label[:, None] == boxes.label)).any(1))


def animate_drive(path: Path, count: int, backend: str, config: Path) -> float:
    """Writes `count` frames as an animated WebP. Returns the share of nearby labels it found."""
    drive = Drive(_DRIVE, max(count / FRAME_RATE, _LEAST_DRIVE_SECONDS))
    frames: list[Recording] = []

    def requests() -> Iterator[Frame]:
        for index in range(count):
            frames.append(record(drive, index / FRAME_RATE)[0])
            yield request_for(frames[index])

    pictures, found = [], []
    with (
        Server("--backend", backend, "--config", config) as server,
        Client(server.target) as client,
    ):
        outputs = ["boxes", "tracks"]
        results = client.stream(trained.MODEL_NAME, requests(), window=2, outputs=outputs)
        for index, result in enumerate(tqdm(results, total=count, unit=" frames", disable=None)):
            if result.error:
                raise result.error
            boxes = result.boxes[result.boxes.score > _LEAST_SCORE]
            pictures.append(draw_frame(frames[index], drive.ground, boxes))
            found += _nearby_labels_found(frames[index], boxes)
    first, *rest = pictures
    first.save(path, append_images=rest, duration=1000 // FRAME_RATE, quality=85, method=2)
    return float(np.mean(found))
