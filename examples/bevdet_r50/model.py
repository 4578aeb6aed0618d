"""BEVDet-R50's layers at their published sizes, with seeded weights, cut in two at the pooling."""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional

DEPTHS, CHANNELS = 59, 64
TASKS = [
    ["car"],
    ["truck", "construction_vehicle"],
    ["bus", "trailer"],
    ["barrier"],
    ["motorcycle", "bicycle"],
    ["pedestrian", "traffic_cone"],
]
_REGRESSIONS = {"reg": 2, "height": 1, "dim": 3, "rot": 2, "vel": 2}
# Each output's channels, by the name that the server's `boxes` looks for.
HEAD_OUTPUTS = {
    f"{task}.{name}": planes
    for task, classes in enumerate(TASKS)
    for name, planes in {"heatmap": len(classes), **_REGRESSIONS}.items()
}


def conv_norm(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs, momentum=None))


def conv_norm_relu(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    return conv_norm(inputs, outputs, kernel, stride).append(nn.ReLU(inplace=True))


class Residual(nn.Module):
    def __init__(self, body: nn.Sequential, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.body, self.shortcut = body, shortcut or nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        y = self.body(x)
        y += self.shortcut(x)
        return functional.relu(y, inplace=True)


def bottleneck(inputs: int, inner: int, stride: int) -> Residual:
    last = conv_norm(inner, 4 * inner, 1)
    # Small residuals, as training leaves them. At full size a random ResNet is chaotic.
    nn.init.constant_(last.get_parameter("1.weight"), 0.1)
    body = conv_norm_relu(inputs, inner, 1) + conv_norm_relu(inner, inner, 3, stride) + last
    return Residual(body, None if inputs == 4 * inner else conv_norm(inputs, 4 * inner, 1, stride))


def bottlenecks(inputs: int, inner: int, blocks: int, stride: int) -> nn.Sequential:
    rest = (bottleneck(4 * inner, inner, 1) for _ in range(blocks - 1))
    return nn.Sequential(bottleneck(inputs, inner, stride), *rest)


class Encoder(nn.Module):
    """Images [N,3,H,W] to depth logits and features [N,D+C,H/16,W/16]: ResNet-50 and an FPN."""

    def __init__(self, width: int = CHANNELS, blocks: tuple[int, ...] = (3, 4, 6, 3)) -> None:
        super().__init__()
        self.to_stride_16 = nn.Sequential(
            conv_norm_relu(3, width, 7, 2),
            nn.MaxPool2d(3, 2, 1),
            bottlenecks(width, width, blocks[0], 1),
            bottlenecks(4 * width, 2 * width, blocks[1], 2),
            bottlenecks(8 * width, 4 * width, blocks[2], 2),
        )
        self.to_stride_32 = bottlenecks(16 * width, 8 * width, blocks[3], 2)
        self.fine_lateral = nn.Conv2d(16 * width, 4 * width, 1)
        self.coarse_lateral = nn.Conv2d(32 * width, 4 * width, 1)
        self.smooth = nn.Conv2d(4 * width, 4 * width, 3, padding=1)
        self.depth_net = nn.Conv2d(4 * width, DEPTHS + width, 1)

    def forward(self, images: Tensor) -> Tensor:
        fine = self.to_stride_16(images)
        merged, coarse = self.fine_lateral(fine), self.coarse_lateral(self.to_stride_32(fine))
        merged += functional.interpolate(coarse, size=fine.shape[2:])
        out: Tensor = self.depth_net(self.smooth(merged))
        return out


def halving_stage(inputs: int, outputs: int) -> nn.Sequential:
    """Two of ResNet's basic blocks."""
    first = conv_norm_relu(inputs, outputs, stride=2) + conv_norm(outputs, outputs, 3)
    second = conv_norm_relu(outputs, outputs) + conv_norm(outputs, outputs, 3)
    return nn.Sequential(Residual(first, nn.Conv2d(inputs, outputs, 3, 2, 1)), Residual(second))


def upsampling(factor: int) -> nn.Module:
    return nn.Upsample(scale_factor=factor, mode="bilinear", align_corners=True)


class Head(nn.Module):
    """Joined grids [1,grids*C,Y,X] to HEAD_OUTPUTS: a small ResNet, a neck and CenterHead."""

    def __init__(self, width: int = CHANNELS, grids: int = 1) -> None:
        super().__init__()
        self.fine = halving_stage(grids * width, 2 * width)
        self.coarse = halving_stage(2 * width, 4 * width) + halving_stage(4 * width, 8 * width)
        self.coarse.append(upsampling(4))
        self.shared = nn.Sequential(
            conv_norm_relu(10 * width, 8 * width),
            conv_norm_relu(8 * width, 8 * width),
            upsampling(2),
            conv_norm_relu(8 * width, 4 * width),
            nn.Conv2d(4 * width, 4 * width, 1),
            conv_norm_relu(4 * width, width),
        )
        self.branches = nn.ModuleList(
            conv_norm_relu(width, width).append(nn.Conv2d(width, planes, 3, padding=1))
            for planes in HEAD_OUTPUTS.values()
        )

    def forward(self, grid: Tensor) -> tuple[Tensor, ...]:
        fine = self.fine(grid)
        shared = self.shared(torch.cat([fine, self.coarse(fine)], 1))
        return tuple(branch(shared) for branch in self.branches)


def for_inference(network: nn.Module, like: Tensor) -> nn.Module:
    """A copy with the device and dtype of `like`."""
    return copy.deepcopy(network).to(like)


def make(tiny: bool = False) -> tuple[Encoder, Head]:
    """The weights, with normalisation statistics still to be gathered: see Detector."""
    torch.manual_seed(0)
    return (Encoder(8, (1, 1, 1, 1)), Head(8)) if tiny else (Encoder(), Head())
