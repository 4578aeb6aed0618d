"""The training data: short drives that are rendered on the CPU while the GPU trains."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.data import Dataset

from examples.demo.street import Floats
from examples.detector.drive import Drive
from examples.detector.frames import BOX_COLUMNS, CLASS, KEY_FRAME_SECONDS, Split, record
from examples.detector.network import CROPPED_ROWS, RESIZE_SCALE, STRIDE, input_pixels
from examples.detector.render import PROBE_SPACING

CLIP_FRAMES = 8
_MOST_LABELS = 80
_LABEL_RANGE = 56.0  # metres, which is within the depth bins and beyond nuScenes' ranges

type Tensors = dict[str, Tensor]


def padded_labels(labels: Floats) -> Tensor:
    """The nearest labels, followed by rows of the class -1."""
    distances = np.hypot(*labels[:, :2].T)
    nearest = np.argsort(distances)[: min(_MOST_LABELS, (distances < _LABEL_RANGE).sum())]
    rows = torch.ones(_MOST_LABELS, BOX_COLUMNS)
    rows[:, CLASS] = -1
    rows[: len(nearest)] = torch.from_numpy(labels[nearest])
    return rows


def _feature_depths(probe_depths: Floats) -> Tensor:
    """The least depth within each feature pixel."""
    spacing = round(PROBE_SPACING * RESIZE_SCALE)
    cropped = torch.from_numpy(probe_depths[:, CROPPED_ROWS // spacing :]).float()
    return -functional.max_pool2d(-cropped, STRIDE // spacing)


class Clips(Dataset[Tensors]):
    """Each item is a drive of its own, and its tensors have a row for each key frame."""

    def __init__(self, seed: int, count: int) -> None:
        self._seed, self._count = seed, count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Tensors:
        drive = Drive((Split.TRAINING, self._seed, index), CLIP_FRAMES * KEY_FRAME_SECONDS)
        recorded = [record(drive, i * KEY_FRAME_SECONDS) for i in range(CLIP_FRAMES)]
        frames = [frame for frame, _ in recorded]
        # The first frame stands in for the one before it, as under the server's `missing: current`.
        pairs = zip(frames[:1] + frames[:-1], frames, strict=True)
        return {
            "pixels": torch.stack([input_pixels(frame.jpegs) for frame in frames]),
            "cameras": torch.tensor(np.array([frame.cameras_in(frame) for frame in frames])),
            "earlier_cameras": torch.tensor(
                np.array([then.cameras_in(now) for then, now in pairs])
            ),
            "depths": torch.stack([_feature_depths(depths) for _, depths in recorded]),
            "labels": torch.stack([padded_labels(frame.labels) for frame in frames]),
        }


class ClipBuffer:
    """Holds the latest `capacity` clips on a device, and draws batches of frames from them."""

    def __init__(self, capacity: int, device: torch.device) -> None:
        self._capacity, self._device, self._added = capacity, device, 0
        self._tensors: Tensors = {}

    def add(self, clip: Tensors) -> None:
        for name, values in clip.items():
            if name not in self._tensors:
                shape = self._capacity, *values.shape
                self._tensors[name] = values.new_empty(shape, device=self._device)
            self._tensors[name][self._added % self._capacity].copy_(values, non_blocking=True)
        self._added += 1

    def sample(self, size: int) -> Tensors:
        clips = torch.randint(min(self._added, self._capacity), [size], device=self._device)
        frames = torch.randint(CLIP_FRAMES, [size], device=self._device)
        batch = {name: values[clips, frames] for name, values in self._tensors.items()}
        return batch | {"earlier_pixels": self._tensors["pixels"][clips, (frames - 1).clamp(min=0)]}
