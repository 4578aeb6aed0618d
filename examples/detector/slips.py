"""Mistakes that a deployment can make, each as a change to the data set or to replay's flags."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from examples.demo.street import Floats
from examples.detector.dataset import Scenes, by_token
from examples.detector.frames import Recording


def _exposures_to_ego(frame: Recording) -> Floats:
    return np.linalg.inv(frame.ego_to_world) @ frame.exposures_to_world


def _each_frame(scenes: Scenes, change: Callable[[Recording], Recording]) -> Scenes:
    return {name: [change(frame) for frame in frames] for name, frames in scenes.items()}


def freeze_plan(scenes: Scenes) -> Scenes:
    """Every frame gets the calibration of one, as when a plan is built into an engine.

    That one is the frame of median speed, which suits the others best.
    """
    calibrations = [_exposures_to_ego(frame) for frame in by_token(scenes).values()]
    calibrations.sort(key=lambda exposures: np.linalg.norm(exposures[:, :3, 3]))
    frozen = calibrations[len(calibrations) // 2]
    return _each_frame(
        scenes, lambda frame: replace(frame, exposures_to_world=frame.ego_to_world @ frozen)
    )


def forget_history(scenes: Scenes) -> Scenes:
    """Every frame is a scene of its own, so it stands in for its earlier frame."""
    return {token: [frame] for token, frame in by_token(scenes).items()}


def misalign_history(scenes: Scenes) -> Scenes:
    """The vehicle seems to stay at the origin, so the earlier grid is joined as it was.

    Labels are in the ego frame, and so they move to the origin with it.
    """
    return _each_frame(
        scenes,
        lambda frame: replace(
            frame, ego_to_world=np.eye(4), exposures_to_world=_exposures_to_ego(frame)
        ),
    )


class Slip(NamedTuple):
    change: Callable[[Scenes], Scenes] | None = None
    flags: tuple[str, ...] = ()


SLIPS = {
    "a frozen plan": Slip(freeze_plan),
    "no history": Slip(forget_history),
    "unaligned history": Slip(misalign_history),
    "the ego frame of `--for lss`": Slip(flags=("--for", "lss")),
    "the ego frame of `--for bevdet`": Slip(flags=("--for", "bevdet")),
    "the ego frame of `--for bevfusion`": Slip(flags=("--for", "bevfusion")),
}
