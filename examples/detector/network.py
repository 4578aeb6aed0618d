"""A small BEVDet4D: an image encoder, pooling, one earlier frame, and a CenterPoint head."""

import io
from typing import Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from bevserve_torch import BevPool, Calibration
from examples.detector.rig import HEIGHT, INTRINSICS, WIDTH

INPUT_HEIGHT, INPUT_WIDTH, STRIDE = 224, 640, 8
RESIZE_SCALE = INPUT_WIDTH / WIDTH
CROPPED_ROWS = int(HEIGHT * RESIZE_SCALE) - INPUT_HEIGHT  # of sky, after the resize
NEAREST_DEPTH, DEPTH_BINS = 1, 59  # a metre apart
GRID_LOW, CELL, CELLS = -51.2, 0.8, 128
CHANNELS = 32

# Each task has maps of its own. Its classes are consecutive in CLASSES.
TASKS = [["car", "truck"], ["pedestrian"]]
BOX_MAPS = {"reg": 2, "height": 1, "dim": 3, "rot": 2, "vel": 2}
HEAD_OUTPUTS = {
    f"{task}.{name}": channels
    for task, classes in enumerate(TASKS)
    for name, channels in {"heatmap": len(classes), **BOX_MAPS}.items()
}
_VELOCITY_UNIT = 4.0  # metres a second, so that the last layer's outputs are all of a size
_HEATMAP_PRIOR = -4.0  # the logit that an untrained head gives


def input_pixels(jpegs: list[bytes]) -> Tensor:
    """Decodes, resizes and crops as BEVDet's data set does. Gives RGB bytes, [N,H,W,3]."""
    size = INPUT_WIDTH, CROPPED_ROWS + INPUT_HEIGHT
    images = (Image.open(io.BytesIO(jpeg)).resize(size, Image.Resampling.BICUBIC) for jpeg in jpegs)
    return torch.from_numpy(np.stack([np.asarray(image)[CROPPED_ROWS:] for image in images]))


class ConvNorm(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> None:
        super().__init__()
        padding = (kernel - stride + 1) // 2
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=False)
        self.norm: nn.Module = nn.BatchNorm2d(outputs)

    def forward(self, maps: Tensor) -> Tensor:
        normalised: Tensor = self.norm(self.conv(maps))
        return normalised

    def fold_norm(self) -> None:
        if isinstance(self.norm, nn.BatchNorm2d):
            self.conv, self.norm = fuse_conv_bn_eval(self.conv, self.norm), nn.Identity()


def _layer(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(ConvNorm(inputs, outputs, kernel, stride), nn.ReLU(inplace=True))


class BasicBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.residual = nn.Sequential(_layer(channels, channels), ConvNorm(channels, channels))

    def forward(self, maps: Tensor) -> Tensor:
        return functional.relu(maps + self.residual(maps))


class UNet(nn.Module):
    """Halves the maps once for each further width, and merges each level into the one above."""

    def __init__(self, fine: int, coarse: int, *coarser: int) -> None:
        super().__init__()
        self.down = nn.Sequential(_layer(fine, coarse, stride=2), BasicBlock(coarse))
        self.inner = UNet(coarse, *coarser) if coarser else nn.Identity()
        self.lateral = ConvNorm(coarse, fine, kernel=1)
        self.smooth = _layer(fine, fine)

    def forward(self, maps: Tensor) -> Tensor:
        coarse = self.lateral(self.inner(self.down(maps)))
        with torch.autocast(maps.device.type, enabled=False):  # which would upsample in fp32
            upsampled = functional.interpolate(coarse, scale_factor=2.0)
        merged: Tensor = self.smooth(maps + upsampled)
        return merged


class Encoder(nn.Module):
    """Normalised images [N,3,H,W] to depth logits and features, [N,D+C,H/8,W/8]."""

    def __init__(self) -> None:
        super().__init__()
        width, rows = 64, INPUT_HEIGHT // STRIDE
        self.stem = nn.Sequential(
            _layer(3, 32, kernel=8, stride=4), _layer(32, 32), _layer(32, width, stride=2)
        )
        # The row where a wheel meets the road gives its depth, and a convolution cannot see rows.
        waves = torch.outer(torch.linspace(0.5, 8, width), torch.linspace(0, torch.pi, rows))
        self.row_embedding = nn.Parameter(0.5 * waves.cos()[None, :, :, None])
        self.trunk = nn.Sequential(BasicBlock(width), UNet(width, 96, 128), _layer(width, 96))
        self.depth_net = nn.Conv2d(96, DEPTH_BINS + CHANNELS, 1)

    def forward(self, images: Tensor) -> Tensor:
        maps = self.stem(images)
        encoded: Tensor = self.depth_net(self.trunk((maps + self.row_embedding).to(maps.dtype)))
        return encoded


class Head(nn.Module):
    """The current grid and the earlier one, [B,2*C,Y,X], to the maps of HEAD_OUTPUTS."""

    def __init__(self) -> None:
        super().__init__()
        self.trunk = nn.Sequential(_layer(2 * CHANNELS, 48), UNet(48, 80, 96, 112), _layer(48, 64))
        self.maps = nn.Conv2d(64, sum(HEAD_OUTPUTS.values()), 1)
        priors = [
            _HEATMAP_PRIOR * name.endswith("heatmap")
            for name, channels in HEAD_OUTPUTS.items()
            for _ in range(channels)
        ]
        self.maps.bias = nn.Parameter(torch.tensor(priors))

    def forward(self, grids: Tensor) -> tuple[Tensor, ...]:
        # A near car gives a cell hundreds of rays, and a far one only a few.
        shared = self.trunk(grids / (1 + grids.abs()).sqrt())
        maps = self.maps(shared).split(list(HEAD_OUTPUTS.values()), 1)
        return tuple(
            values * _VELOCITY_UNIT if name.endswith("vel") else values
            for name, values in zip(HEAD_OUTPUTS, maps, strict=True)
        )


class Detector(nn.Module):
    """The whole model. The server runs `encoder` and `head`, and does the rest itself."""

    mean: Tensor
    deviation: Tensor
    intrinsics: Tensor
    image_to_input: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.encoder, self.head = Encoder(), Head()
        across = [GRID_LOW, -GRID_LOW, CELL]
        self.pool = BevPool(
            input_size=[INPUT_HEIGHT, INPUT_WIDTH],
            stride=STRIDE,
            depth=[NEAREST_DEPTH, NEAREST_DEPTH + DEPTH_BINS, 1],
            grid={"x_range": across, "y_range": across, "z_range": [-3, 5, 8]},
            splat="bilinear",
        )
        to_input = [[RESIZE_SCALE, 0, 0], [0, RESIZE_SCALE, -CROPPED_ROWS], [0, 0, 1]]
        for name, values in {
            "mean": torch.tensor([123.675, 116.28, 103.53]),  # the server's defaults
            "deviation": torch.tensor([58.395, 57.12, 57.375]),
            "intrinsics": torch.tensor(INTRINSICS),
            "image_to_input": torch.tensor(to_input, dtype=torch.float64),
        }.items():
            self.register_buffer(name, values, persistent=False)

    def encode(self, pixels: Tensor) -> Tensor:
        """RGB bytes [B,N,H,W,3] to depth logits and features, [B,N,D+C,H/8,W/8]."""
        images = ((pixels - self.mean) / self.deviation).flatten(0, 1).permute(0, 3, 1, 2)
        encoded: Tensor = self.encoder(images).unflatten(0, pixels.shape[:2])
        return encoded

    def lift(self, encoded: Tensor, camera_to_ego: Tensor) -> Tensor:
        """Pools into the ego frame that `camera_to_ego`, [B,N,4,4], leads to."""
        shape = *camera_to_ego.shape[:2], 3, 3
        calibration = Calibration(
            self.intrinsics.expand(shape), camera_to_ego, self.image_to_input.expand(shape)
        )
        logits, features = encoded.split([DEPTH_BINS, CHANNELS], 2)
        grid: Tensor = self.pool(logits, features, calibration, logits=True, channels_last=True)
        return grid

    def detect(self, grid: Tensor, earlier_grid: Tensor) -> dict[str, Tensor]:
        maps = self.head(torch.cat([grid, earlier_grid], 1))
        return {name: values.float() for name, values in zip(HEAD_OUTPUTS, maps, strict=True)}

    def fold_norms(self) -> Self:
        """Makes it ready for inference, with each batch normalisation inside its convolution."""
        for module in list(self.eval().modules()):
            if isinstance(module, ConvNorm):
                module.fold_norm()
        return self.requires_grad_(False)
