"""Records a drive as frames: JPEG files, poses, and labels from the renderer."""

import io
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from bevserve import EgoMotion, Frame
from examples.demo.street import Floats
from examples.detector.drive import Drive
from examples.detector.render import NOTHING, photograph
from examples.detector.rig import CAMERA_TO_EGO, EXPOSURE_DELAYS, RIG

KEY_FRAME_SECONDS = 0.5  # as in nuScenes
# The columns of the server's `boxes`, which labels have too.
CENTRE, SIZE, YAW, VELOCITY, SCORE, CLASS = slice(0, 3), slice(3, 6), 6, slice(7, 9), 9, 10
BOX_COLUMNS = 11


class Split(IntEnum):
    """The first number of a drive's seed, so that no drive is in two splits."""

    TRAINING = 0
    VALIDATION = 1
    DEMO = 2


@dataclass(frozen=True)
class Recording:
    """One frame. Its lists and arrays follow the rig's order of cameras."""

    seconds: float
    ego_to_world: Floats  # at the reference sensor's time
    exposures_to_world: Floats  # [N,4,4]: the ego pose as each camera fired
    jpegs: list[bytes]
    labels: Floats  # [n,11], in the ego frame: each car, truck and pedestrian that a probe hit
    bodies: tuple[int, ...] = ()  # each label's number in its drive; a data set does not store them

    def cameras_in(self, frame: "Recording") -> Floats:
        """Where this frame's cameras were, in the ego frame of `frame`: [N,4,4]."""
        return np.linalg.inv(frame.ego_to_world) @ self.exposures_to_world @ CAMERA_TO_EGO


def request_for(frame: Recording) -> Frame:
    exposures = dict(zip(RIG.names, frame.exposures_to_world, strict=True))
    return Frame(
        RIG,
        frame.jpegs,
        ego_motion=EgoMotion(frame.ego_to_world, exposures),
        timestamp_ns=round(frame.seconds * 1e9),
    )


def _labels(drive: Drive, seconds: float) -> Floats:
    """Of every body, in the ego frame."""
    pose = drive.ego_to_world(seconds)
    rotation = pose[:3, :3]
    positions, yaws = drive.bodies_at(seconds)
    headings = np.column_stack([np.cos(yaws), np.sin(yaws), np.zeros_like(yaws)]) @ rotation
    labels = np.ones((len(yaws), BOX_COLUMNS))
    labels[:, CENTRE] = (positions + drive.sizes * [0, 0, 0.5] - pose[:3, 3]) @ rotation
    labels[:, SIZE] = drive.sizes
    labels[:, YAW] = np.arctan2(headings[:, 1], headings[:, 0])
    labels[:, VELOCITY] = (drive.velocities_at(seconds) @ rotation)[:, :2]
    labels[:, CLASS] = drive.labels
    return labels


def record(drive: Drive, seconds: float) -> tuple[Recording, Floats]:
    """Also gives each probe's depth: that of the centre of the body that it hit, or infinity."""
    exposures, jpegs, probes, depths = [], [], [], []
    for camera_to_ego, delay in zip(CAMERA_TO_EGO, EXPOSURE_DELAYS, strict=True):
        exposures.append(drive.ego_to_world(seconds + delay))
        pose = exposures[-1] @ camera_to_ego
        image, hits = photograph(drive, pose, seconds + delay)
        image.save(file := io.BytesIO(), "JPEG", quality=90)
        jpegs.append(file.getvalue())
        probes.append(hits[hits != NOTHING])
        centres = drive.bodies_at(seconds + delay)[0] + drive.sizes * [0, 0, 0.5]
        centre_depths = (centres - pose[:3, 3]) @ pose[:3, 2]
        depths.append(np.where(hits == NOTHING, np.inf, centre_depths[hits]))
    bodies, pose = np.unique(np.concatenate(probes)), drive.ego_to_world(seconds)
    labels = _labels(drive, seconds)[bodies]
    frame = Recording(seconds, pose, np.array(exposures), jpegs, labels, tuple(bodies.tolist()))
    return frame, np.array(depths)
