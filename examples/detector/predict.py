"""Runs the detector in PyTorch alone, from JPEG files to boxes."""

from collections.abc import Iterator

import torch

from examples.demo.street import Floats
from examples.detector.dataset import Scenes, token_of
from examples.detector.decode import decode
from examples.detector.frames import Recording
from examples.detector.network import Detector, input_pixels


def _boxes_of_scene(detector: Detector, frames: list[Recording]) -> Iterator[Floats]:
    device, earlier = detector.mean.device, None
    for frame in frames:
        current = frame, detector.encode(input_pixels(frame.jpegs)[None].to(device))
        grids = (
            detector.lift(encoded, torch.tensor(source.cameras_in(frame), device=device)[None])
            for source, encoded in (current, earlier or current)
        )
        yield decode(detector.detect(*grids))
        earlier = current


def predict(detector: Detector, scenes: Scenes) -> dict[str, Floats]:
    """Each key frame's boxes in its ego frame, by its token. It computes in true fp32."""
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        return {
            token_of(name, index): boxes
            for name, frames in scenes.items()
            for index, boxes in enumerate(_boxes_of_scene(detector, frames))
        }
