"""The pooling module, and the calibration that it takes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from bevserve_torch import _library

# The fewest and the most coefficients of each lens model, in the order of the kernels' LensModel.
_COEFFICIENTS = {
    "pinhole": (0,),
    "plumb_bob": (4, 5),
    "rational_polynomial": (8, 14),
    "equidistant": (4,),
    "unified": (1, 5),
    "double_sphere": (2,),
    "radial_polynomial": (1, 6),
    "ftheta": (1, 6),
}
_CHANNEL_MULTIPLE = 8  # that the kernels take
_AXES = "x_range", "y_range", "z_range"


class Calibration(NamedTuple):
    """The fields of rig.json, for B samples of N cameras, in float32 or float64."""

    intrinsics: Tensor  # [B,N,3,3]
    camera_to_ego: Tensor  # [B,N,4,4]
    image_to_input: Tensor  # [B,N,3,3]: each image's resize, crop and augmentation
    ego_to_grid: Tensor | None = None  # [B,4,4] or [B,3,3]: the augmentation of the grid
    lens: str | Sequence[str] = "pinhole"  # a distortion model, or one for each camera
    distortion: Tensor | None = None  # [B,N,K]: its coefficients, padded with zeros to the longest


def _one_of(key: str, value: str, *choices: str) -> str:
    if value not in choices:
        raise ValueError(f"{key}: got {value!r}; give one of {', '.join(choices)}")
    return value


def _count_steps(key: str, values: Sequence[float]) -> float:
    if len(values) != 3 or not (values[0] < values[1] and values[2] > 0):
        raise ValueError(f"{key}: {values} must be [low, high, step] with low < high and step > 0")
    return (values[1] - values[0]) / values[2]


def _count_cells(key: str, values: Sequence[float]) -> int:
    steps = _count_steps(key, values)
    if abs(steps - round(steps)) > 1e-3:
        raise ValueError(f"{key}: {values} spans {steps:g} cells; choose a step that divides it")
    return round(steps)


def _lens_models(calibration: Calibration) -> list[int]:
    names = [calibration.lens] if isinstance(calibration.lens, str) else calibration.lens
    counts = [_COEFFICIENTS[_one_of("lens", name, *_COEFFICIENTS)] for name in names]
    given = 0 if calibration.distortion is None else calibration.distortion.shape[-1]
    if not max([c[0] for c in counts]) <= given <= max([c[-1] for c in counts]):
        raise ValueError(
            f"distortion: {given} coefficients do not suit the lens {calibration.lens}"
        )
    return [list(_COEFFICIENTS).index(name) for name in names]


class BevPool(nn.Module):
    """Sums depth x feature into a grid, exactly where the server would.

    The arguments are the keys of models.yaml. The module has no parameters and no buffers.
    """

    def __init__(
        self,
        *,
        input_size: Sequence[int],
        stride: int,
        depth: Sequence[float],
        grid: Mapping[str, Sequence[float]],
        depth_spacing: str = "linear",
        axes: str = "yx",
        rounding: str = "truncate",
        splat: str = "nearest",
        depth_threshold: float | None = None,
        depth_along: str = "axis",
    ) -> None:
        super().__init__()
        if len(input_size) != 2 or not 1 <= stride <= min(input_size):
            raise ValueError(
                f"input_size: {input_size} must be [height, width], each at least the stride"
            )
        if sorted(grid) != list(_AXES):
            raise ValueError(f"grid: got the keys {list(grid)}; give {', '.join(_AXES)}")
        if depth_threshold is not None and not 0 <= depth_threshold <= 1:
            raise ValueError(f"depth_threshold: {depth_threshold} must be from 0 to 1")
        self.bins = math.ceil(_count_steps("depth", depth) - 1e-9)
        if depth_spacing == "log" and not 0 < depth[0] < depth[1] - 1:
            raise ValueError(f"depth: {depth} needs 0 < low < high - 1 for log spacing")
        self.feature_size = [side // stride for side in input_size]
        self._cells = [_count_cells(f"grid.{key}", grid[key]) for key in _AXES]
        self._settings: dict[str, Any] = {
            "input_size": list(input_size),
            "stride": stride,
            "depth": [float(value) for value in depth],
            "grid": {key: [float(value) for value in grid[key]] for key in _AXES},
            "depth_spacing": _one_of("depth_spacing", depth_spacing, "linear", "log"),
            "axes": _one_of("axes", axes, "yx", "xy"),
            "rounding": _one_of("rounding", rounding, "truncate", "floor"),
            "splat": _one_of("splat", splat, "nearest", "bilinear"),
            "depth_threshold": depth_threshold,
        }
        # Left out at its default, so that `settings()` also suits a server without this key.
        if _one_of("depth_along", depth_along, "axis", "ray") == "ray":
            self._settings["depth_along"] = depth_along

    def settings(self) -> dict[str, Any]:
        """The keys of a models.yaml entry that pools as this does."""
        return dict(self._settings)

    def extra_repr(self) -> str:
        return ", ".join(f"{key}={value!r}" for key, value in self._settings.items())

    def trace_rays(self, calibration: Calibration) -> tuple[Tensor, Tensor]:
        """Each feature pixel's origin and direction, [B,N,H,W,6], and the bins' depths, [D]."""
        c, settings = calibration, self._settings
        tensors = c.intrinsics, c.camera_to_ego, c.image_to_input, c.ego_to_grid, c.distortion
        # With a nearest splat that gradient is zero, as in BEVDet, so nothing is lost.
        if settings["splat"] == "bilinear" and any(
            t is not None and t.requires_grad for t in tensors
        ):
            raise ValueError("calibration: it requires a gradient, and gets none; detach it")
        rays, depths = _library.trace_rays(
            *tensors,
            _lens_models(c),
            settings["input_size"],
            self.feature_size,
            settings["depth"],
            self.bins,
            settings["depth_spacing"] == "log",
            settings.get("depth_along") == "ray",
        )
        return rays, depths

    def forward(
        self,
        depth: Tensor,
        features: Tensor,
        calibration: Calibration,
        *,
        logits: bool = False,
        fp32: bool = False,
        channels_last: bool = False,
    ) -> Tensor:
        """Pools depth [B,N,D,H,W] and features [B,N,C,H,W] into a grid [B,Z*C,rows,columns].

        With `logits`, it takes the softmax of `depth` first. Sums are fp32, and the grid has the
        features' dtype unless `fp32` is set. `channels_last` is the grid's memory format.
        """
        if features.dim() != 5:
            raise ValueError(
                f"features: got the shape {list(features.shape)}; give [B, N, C, H, W]"
            )
        if logits:
            depth = depth.softmax(2, dtype=torch.float32)
        channels = features.shape[2]
        padding = -channels % _CHANNEL_MULTIPLE
        if padding:
            features = nn.functional.pad(features, (0, 0, 0, 0, 0, padding))
        settings = self._settings
        ranges = [settings["grid"][key] for key in _AXES]
        grid: Tensor = _library.pool(
            depth,
            features,
            *self.trace_rays(calibration),
            [low for low, _, _ in ranges],
            [step for _, _, step in ranges],
            self._cells,
            settings["axes"] == "xy",
            settings["rounding"] == "floor",
            settings["splat"] == "bilinear",
            settings["depth_threshold"],
            fp32,
            channels_last,
        )
        if not padding:
            return grid
        grid = grid.unflatten(1, (-1, channels + padding))[:, :, :channels].flatten(1, 2)
        return grid.contiguous(
            memory_format=torch.channels_last if channels_last else torch.contiguous_format
        )
