"""The example from JPEG files to boxes in one PyTorch process, as fast as we can make it there.

nvJPEG decodes the files. All the rest is one CUDA graph in fp16, with the networks compiled by
Inductor. Earlier grids are warped, which costs PyTorch less than pooling them again. Its NMS is
cheaper than the real one: a box is dropped even if the better one near it was dropped too.
"""

import time

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.io import decode_jpeg

from benchmarks.example import CAMERAS, as_cuda_graph, with_inductor
from examples.bevdet_r50.detector import CELLS, Detector, Sample, resize_and_crop
from examples.bevdet_r50.export import BOXES
from examples.bevdet_r50.model import CHANNELS, DEPTHS, TASKS

_MAPS_IN_TASK = 6


class PytorchDetector:
    """Takes `frames` frames at once. `head` takes each one's grid and `earlier` more."""

    @torch.no_grad()
    def __init__(
        self, detector: Detector, sample: Sample, head: nn.Module, frames: int = 1, earlier: int = 0
    ) -> None:
        self.detector, self.frames = detector, frames
        self.files = [
            torch.frombuffer(bytearray(file), dtype=torch.uint8) for file in sample.files * frames
        ]
        self.pixels = torch.stack(decode_jpeg(self.files, device="cuda"))
        to_grid = sample.camera_to_grid[:, :3].repeat(frames, 1, 1)
        to_grid[..., :3] @= sample.pixel_to_camera.repeat(frames, 1, 1)
        # Each frame uploads its calibration and its motion, though their values stay the same.
        motion = torch.tensor([[1, -0.01, 0.02], [0.01, 1, 0]]).repeat(frames * earlier, 1, 1)
        self.on_host = [to_grid.pin_memory(), motion.pin_memory()]
        self.to_grid, self.motion = (values.cuda() for values in self.on_host)
        self.kept = self.to_grid.new_zeros(frames, earlier, CHANNELS, CELLS, CELLS).half()
        self.encoder, self.head = (with_inductor(n, self.kept) for n in (detector.encoder, head))
        self.boxes = self.to_grid.new_empty(frames, len(TASKS), BOXES["coder"]["max_num"], 11)
        self.replay = as_cuda_graph(self._detect)

    def _pool(self, encoded: Tensor) -> Tensor:
        """With fixed shapes: a point outside the grid adds 0 to some cell."""
        detector = self.detector
        position = detector.frustum @ self.to_grid[..., :3].mT + self.to_grid[:, None, :, 3]
        index = ((position - detector.low) / detector.step).long()
        inside = ((index >= 0) & (index < detector.cells)).all(2)
        frame = torch.arange(len(index), device="cuda")[:, None] // CAMERAS
        cells = (index[..., 1] * CELLS + index[..., 0]) % CELLS**2 + frame * CELLS**2
        depth = encoded[:, :DEPTHS].softmax(1)
        weights = depth * inside.view_as(depth)
        lifted = (weights[..., None] * encoded[:, None, DEPTHS:].movedim(2, -1)).flatten(0, 3)
        sums = lifted.new_zeros(self.frames * CELLS**2, CHANNELS)
        return (
            sums.index_add_(0, cells.flatten(), lifted)
            .view(-1, CELLS, CELLS, CHANNELS)
            .movedim(3, 1)
        )

    def _join(self, grids: Tensor) -> Tensor:
        kept = self.kept.flatten(0, 1)
        places = functional.affine_grid(self.motion.half(), list(kept.shape), True)
        warped = functional.grid_sample(kept, places, align_corners=True).view_as(self.kept)
        self.kept.copy_(torch.cat([grids[:, None], self.kept[:, :-1]], 1))
        return torch.cat([grids[:, None], warped], 1).flatten(1, 2)

    def _decode(self, maps: tuple[Tensor, ...]) -> Tensor:
        """All tasks at once. A box that NMS drops gets a score of 0."""
        tasks = [maps[i : i + _MAPS_IN_TASK] for i in range(0, len(maps), _MAPS_IN_TASK)]
        heat = torch.stack([task[0].expand(-1, 2, -1, -1).flatten(1) for task in tasks], 1)
        logits, index = heat.topk(self.boxes.shape[2])
        cell, label = index % CELLS**2, index // CELLS**2
        planes = torch.cat([m for task in tasks for m in task[1:]], 1).flatten(2)
        planes = planes.unflatten(1, (len(tasks), -1)).movedim(2, 0)
        values = planes.take_along_dim(cell[None], 3).float()
        centre = (torch.stack([cell % CELLS, cell // CELLS]) + values[:2]) * 0.8 - 51.2
        distances = (centre[..., None] - centre[..., None, :]).square().sum(0)
        is_dropped = (distances <= BOXES["test_cfg"]["min_radius"]).tril(-1).any(3)
        yaw, score = torch.atan2(values[6], values[7]), logits.float().sigmoid() * ~is_dropped
        return torch.stack(
            [*centre, values[2], *values[3:6].exp(), yaw, *values[8:], score, label], 3
        )

    def _detect(self) -> None:
        _, size, top = resize_and_crop(self.pixels.shape[3], self.pixels.shape[2])
        resized = functional.interpolate(
            self.pixels.half(), size[::-1], mode="bicubic", antialias=True
        )
        images = self.detector.normalise(resized[:, :, top:])
        grids = self._pool(self.encoder(images.to(torch.half, memory_format=torch.channels_last)))
        self.boxes.copy_(self._decode(self.head(self._join(grids) if self.kept.numel() else grids)))

    def __call__(self) -> Tensor:
        torch.stack(decode_jpeg(self.files, device="cuda"), out=self.pixels)
        for on_device, values in zip((self.to_grid, self.motion), self.on_host, strict=True):
            on_device.copy_(values, non_blocking=True)
        self.replay()
        return self.boxes.cpu()

    def print_row(self, seconds: float) -> None:
        """Times it back to back: the load, p50 and p99 in milliseconds, and frames a second."""
        for _ in range(3):
            self()
        times: list[float] = []
        while sum(times) < seconds:
            start = time.perf_counter()
            self()
            times.append(time.perf_counter() - start)
        p50, p99 = 1e3 * np.percentile(times, [50, 99])
        rate = self.frames * len(times) / sum(times)
        print(f"| PyTorch | batches of {self.frames} | {p50:.2f} | {p99:.2f} | {rate:.0f} | | |")
