"""The example from end to end in PyTorch, under the preset bevdet-r50, for pinhole rigs."""

import io
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from examples.bevdet_r50.model import DEPTHS, HEAD_OUTPUTS, make

HEIGHT, WIDTH, STRIDE = 256, 704, 16
CELLS = 128


@dataclass(frozen=True)
class Sample:
    rig: str
    names: list[str]
    files: list[bytes]
    pixel_to_camera: Tensor  # [N,3,3], from the encoder's input
    camera_to_grid: Tensor  # [N,4,4]


def resize_and_crop(width: int, height: int) -> tuple[float, tuple[int, int], int]:
    """The scale, the size after it, and the first row that is kept."""
    scale = WIDTH / width
    size = int(width * scale), int(height * scale)
    return scale, size, size[1] - HEIGHT


def read_sample(folder: Path) -> Sample:
    text = (folder / "rig.json").read_text(encoding="utf-8-sig")
    rig = json.loads(text)
    images = {p.stem: p for p in folder.iterdir() if p.suffix.lower() in (".jpg", ".jpeg", ".png")}
    names, inverses, poses = [], [], []
    for camera in rig["cameras"]:
        if camera.get("distortion") or camera.get("image_to_input") or camera["name"] not in images:
            raise SystemExit(
                f"error: {camera['name']!r} must be a pinhole camera with a whole image"
            )
        scale, _, top = resize_and_crop(camera["width"], camera["height"])
        to_input = np.array([[scale, 0, 0], [0, scale, -top], [0, 0, 1]])
        names.append(camera["name"])
        inverses.append(np.linalg.inv(to_input @ np.reshape(camera["intrinsics"], (3, 3))))
        poses.append(np.array(rig.get("ego_to_grid", np.eye(4))) @ camera["camera_to_ego"])
    files = [images[name].read_bytes() for name in names]
    return Sample(
        text, names, files, *(torch.tensor(np.array(m)).float() for m in (inverses, poses))
    )


def pillow_pixels(files: list[bytes]) -> Tensor:
    """RGB bytes, [N,3,H,W]."""
    crops = []
    for file in files:
        image = Image.open(io.BytesIO(file)).convert("RGB")
        _, size, top = resize_and_crop(*image.size)
        resized = image.resize(size, Image.Resampling.BICUBIC)
        crops.append(np.asarray(resized.crop((0, top, WIDTH, top + HEIGHT))))
    return torch.from_numpy(np.stack(crops)).permute(0, 3, 1, 2)


class Detector:
    """Its normalisation layers take their statistics from `sample`, as training would give them."""

    def __init__(self, sample: Sample, device: str, tiny: bool = False) -> None:
        self.device = torch.device(device)
        encoder, head = make(tiny)
        self.encoder, self.head = encoder.to(self.device), head.to(self.device)
        self.mean = torch.tensor([123.675, 116.28, 103.53], device=device).view(3, 1, 1)
        self.deviation = torch.tensor([58.395, 57.12, 57.375], device=device).view(3, 1, 1)
        self.low = torch.tensor([-51.2, -51.2, -5], device=device)
        self.step = torch.tensor([0.8, 0.8, 8], device=device)
        self.cells = torch.tensor([CELLS, CELLS, 1], device=device)
        depth, v, u = torch.meshgrid(
            torch.arange(1.0, DEPTHS + 1),
            torch.linspace(0, HEIGHT - 1, HEIGHT // STRIDE),
            torch.linspace(0, WIDTH - 1, WIDTH // STRIDE),
            indexing="ij",
        )
        self.frustum = torch.stack([u * depth, v * depth, depth], -1).view(-1, 3).to(self.device)
        self.stages(sample)
        for network in (self.encoder, self.head):
            network.eval().requires_grad_(False)

    def normalise(self, rgb: Tensor) -> Tensor:
        """BEVDet's way: planes in the order B, G, R, with constants in the order R, G, B."""
        return (rgb.to(self.device).flip(1) - self.mean) / self.deviation

    def plan(self, sample: Sample) -> tuple[Tensor, Tensor]:
        """The points in the grid, ordered by cell, and where each cell's points start."""
        pose = sample.camera_to_grid.to(self.device)
        to_grid = pose[:, :3, :3] @ sample.pixel_to_camera.to(self.device)
        position = self.frustum @ to_grid.mT + pose[:, None, :3, 3]
        index = ((position - self.low) / self.step).long().view(-1, 3)
        points = ((index >= 0) & (index < self.cells)).all(1).nonzero()[:, 0]
        cells, order = (index[points, 1] * CELLS + index[points, 0]).sort()
        return points[order], torch.searchsorted(cells, torch.arange(CELLS**2, device=self.device))

    def pool(self, sample: Sample, encoded: Tensor) -> dict[str, Tensor]:
        depth = encoded[:, :DEPTHS].softmax(1)
        features = encoded[:, DEPTHS:].permute(0, 2, 3, 1).contiguous()
        points, starts = self.plan(sample)
        pixels = depth[0, 0].numel()
        rays = points // (DEPTHS * pixels) * pixels + points % pixels
        # A weighted sum of rows for each cell: BEVPool v2's work, in one of PyTorch's own kernels.
        sums = functional.embedding_bag(
            rays,
            features.flatten(0, 2),
            starts,
            mode="sum",
            per_sample_weights=depth.flatten()[points],
        )
        return {"depth": depth, "features": features, "grid": sums.T.reshape(-1, CELLS, CELLS)}

    @torch.no_grad()
    def stages(self, sample: Sample) -> dict[str, Tensor]:
        """Every tensor that the server can return, by its name there."""
        images = self.normalise(pillow_pixels(sample.files))
        stages = {"input": images, **self.pool(sample, self.encoder(images))}
        return stages | dict(zip(HEAD_OUTPUTS, self.head(stages["grid"][None]), strict=True))
