"""Small networks in every form that the server takes. Those of one kind compute the same."""

import copy

import torch
from torch import nn

from examples.bevdet_r50.export import save

DEPTHS, CHANNELS, HEIGHT, WIDTH, STRIDE = 10, 6, 64, 96, 16
VIEW = {
    "preset": "bevdet-r50",
    "colour_order": "bgr",
    "input_size": [HEIGHT, WIDTH],
    "fit": "cover",
    "depth": [1, 21, 2],
    "grid": {"x_range": [-16, 16, 1], "y_range": [-12, 12, 1]},
}
GRID = (1, CHANNELS, 24, 32)

torch.manual_seed(0)
CONV = nn.Conv2d(3, DEPTHS + CHANNELS, STRIDE, STRIDE).requires_grad_(False)


class Net(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.conv, self.function = copy.deepcopy(CONV), function

    def forward(self, *inputs):
        return self.function(self.conv, *inputs)


def split(conv, x):
    return conv(x)[:, :DEPTHS], conv(x)[:, DEPTHS:]


def probabilities(conv, x):
    depth, features = split(conv, x)
    return torch.cat([depth.softmax(1), features], 1)


def with_extras(conv, x, lidar, calibration):
    """Its features are the calibration, then the lidar image's mean in each block."""
    depth, _ = split(conv, x)
    numbers = calibration[:, :, None, None].expand(-1, -1, *depth.shape[2:])
    return depth, torch.cat([numbers, nn.functional.avg_pool2d(lidar, STRIDE)], 1)


def numbered(conv, x, lidar):
    rows = torch.ones_like(lidar).cumsum(0) - 1
    return split(conv, x)[0], nn.functional.avg_pool2d(torch.cat([rows, lidar], 1), STRIDE)


def head(_, grid):
    return grid[:, :2] * 2, grid.flatten(2).argmax(2), grid.sum(1) > 0


IMAGES = {"images": torch.zeros(4, 3, HEIGHT, WIDTH)}
EXTRAS = {"lidar": torch.zeros(4, 1, HEIGHT, WIDTH), "calibration": torch.zeros(4, 27)}
NHWC = {"images": IMAGES["images"].permute(0, 2, 3, 1)}

# The function, its example inputs, and the keys that describe it.
ENCODERS = {
    "joined": (lambda conv, x: conv(x), IMAGES, {}),
    "two": (split, IMAGES, {}),
    "swapped": (lambda c, x: split(c, x)[::-1], IMAGES, {"outputs": ["features", "depth"]}),
    "probabilities": (probabilities, IMAGES, {"depth": "probabilities"}),
    "nhwc": (
        lambda conv, x: conv(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1),
        NHWC,
        {"layout": "nhwc", "output_layout": "nhwc"},
    ),
    "fp16": (lambda conv, x: conv(x), {"images": IMAGES["images"].half()}, {"dtype": "fp16"}),
    "fixed": (lambda conv, x: conv(x.view(4, 3, HEIGHT, WIDTH)), IMAGES, {"batch": 4}),
    "eager": (lambda conv, x: conv(x), IMAGES, {"cuda_graphs": False, "batch": [1, 3, 9]}),
}


def write(folder, name, runtime, function, inputs, batched=True):
    """Gives the network's mapping for models.yaml."""
    path = folder / f"{name}.{runtime}"
    save(Net(function).to(next(iter(inputs.values())).dtype).eval(), inputs, path, batched)
    return {"path": path.name} | ({"provider": "cpu"} if runtime == "onnx" else {})


def models(folder, runtime):
    entries = {}
    for name, (function, inputs, keys) in ENCODERS.items():
        network = write(folder, name, runtime, function, inputs, batched=name != "fixed")
        # An ONNX file declares these itself.
        declared = runtime == "onnx" and name in ("fp16", "fixed")
        entries[name] = {"encoder": network | ({} if declared else keys)}
    joined = entries["joined"]
    entries["rgb"] = joined | {"colour_order": "rgb", "mean": [5, 0, 0], "deviation": [125, 1, 2]}
    extras = [
        {"name": "lidar", "shape": [1, HEIGHT, WIDTH]},
        {"name": "calibration", "from": "calibration"},
    ]
    network = write(folder, "extras", runtime, with_extras, IMAGES | EXTRAS)
    entries["extras"] = {"encoder": network | {"inputs": extras}}
    three = {"images": IMAGES["images"][:3], "lidar": EXTRAS["lidar"][:3]}
    network = write(folder, "numbered", runtime, numbered, three, batched=False)
    entries["numbered"] = {
        "encoder": network | {"inputs": extras[:1], "batch": 3},
        "cameras": ["camera 2", "camera 0", "camera 1"],
    }
    network = write(folder, "head", runtime, head, {"grid": torch.zeros(GRID)}, batched=False)
    entries["head"] = joined | {"head": network | {"outputs": ["twice", "peaks", "positive"]}}
    return [{"name": name, **VIEW, **entry} for name, entry in entries.items()]
