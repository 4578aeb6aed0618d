"""Works out, from an image and what a user's code made of it, the settings that do the same."""

from dataclasses import dataclass

import numpy as np
import scipy  # which loads scipy.signal only when it is used
from PIL import Image

from bevserve._arrays import Matrix
from bevserve.comparison.measures import relative_error
from bevserve.model import Preprocessing

_FILTERS = {
    "bicubic": Image.Resampling.BICUBIC,
    "nearest": Image.Resampling.NEAREST,
    "bilinear": Image.Resampling.BILINEAR,
    "Lanczos": Image.Resampling.LANCZOS,
}
_SERVED_FILTERS = "bicubic", "bilinear"
_SEND_PIXELS = "send the resized and cropped images, with image_to_input in the rig"


@dataclass(frozen=True)
class _Crop:
    scale: float
    top: int

    def resized(self, image: Image.Image) -> tuple[int, int]:
        return int(image.width * self.scale), int(image.height * self.scale)

    def of(self, image: Image.Image, size: tuple[int, ...], kind: str = "bicubic") -> Matrix:
        """[3,H,W]."""
        left = max(0, self.resized(image)[0] - size[1]) // 2
        box = left, self.top, left + size[1], self.top + size[0]
        pixels = image.resize(self.resized(image), _FILTERS[kind]).crop(box)
        return np.asarray(pixels, np.float64).transpose(2, 0, 1)


def _best_top(grey: Image.Image, wanted: Matrix, scale: float) -> tuple[float, _Crop]:
    """The crop at this scale that correlates best, and how well. It may reach beyond the image."""
    (height, width), crop = wanted.shape, _Crop(scale, 0)
    resized = crop.resized(grey)
    left, above = max(0, resized[0] - width) // 2, height // 2
    box = left, -above, left + width, max(resized[1], height)
    strip = np.asarray(grey.resize(resized, Image.Resampling.BICUBIC).crop(box), np.float32)
    # A few columns tell as much as all.
    strip, wanted = strip[:, ::8], wanted[:, ::8] - wanted[:, ::8].mean()
    sums, squares = (
        np.convolve((strip**n).sum(1, np.float64), np.ones(height), "valid") for n in (1, 2)
    )
    spread = np.sqrt(np.maximum(squares - sums**2 / wanted.size, 1e-9)) * np.linalg.norm(wanted)
    scores = scipy.signal.correlate(strip, wanted, "valid")[:, 0] / np.maximum(spread, 1e-9)
    return float(scores.max()), _Crop(scale, int(scores.argmax()) - above)


def _find_crop(image: Image.Image, theirs: Matrix, known_scales: list[float]) -> _Crop:
    grey = image.convert("L")
    wanted = (theirs / np.maximum(theirs.std((1, 2), keepdims=True), 1e-9)).mean(0)
    least = min(known_scales)
    coarse = max(
        (_best_top(grey, wanted, least * s) for s in np.arange(0.8, 1.6, 0.008)), key=lambda x: x[0]
    )[1]
    # Of scales that give the same size, the first is kept: a known one, or else the roundest.
    near = np.round(coarse.scale, 3) + np.arange(-0.006, 0.0061, 0.0005)
    scales = known_scales + sorted((round(float(s), 4) for s in near), key=lambda s: len(str(s)))
    return max((_best_top(grey, wanted, scale) for scale in scales), key=lambda x: x[0])[1]


def _fit_planes(pixels: Matrix, theirs: Matrix) -> tuple[float, Matrix, Matrix]:
    """The error that the best mean and deviation leave, and those."""
    fits = [np.polyfit(p.ravel(), t.ravel(), 1) for p, t in zip(pixels, theirs, strict=True)]
    gain, offset = np.array(fits).T
    fitted = pixels * gain[:, None, None] + offset[:, None, None]
    return relative_error(fitted, theirs), -offset / gain, 1 / gain


def _crop_settings(
    image: Image.Image, crop: _Crop, height: int, fits: dict[str, float], now: Preprocessing
) -> list[str]:
    settings = []
    if crop.scale != (now.resize_scale or fits[now.fit]):
        fit = next((name for name, scale in fits.items() if scale == crop.scale), None)
        settings = [f"fit: {fit}", "resize_scale: null"] if fit else [f"resize_scale: {crop.scale}"]
    rows = crop.resized(image)[1]
    if int((1 - now.bottom_margin) * rows) - height != crop.top:
        margins = (round(max(0, 1 - (crop.top + height + 0.5) / rows), n) for n in (1, 2, 3, 4, 5))
        exact = (m for m in margins if int((1 - m) * rows) - height == crop.top)
        settings.append(f"bottom_margin: {next(exact, 0):g}")
    return settings


def explain(
    image: Image.Image, theirs: Matrix, now: Preprocessing, tolerance: float, cropped: bool
) -> str:
    """`theirs` is [3,H,W]. `cropped` says that the server gets `image` at that size already."""
    image, size = image.convert("RGB"), theirs.shape[1:]
    ratios = size[1] / image.width, size[0] / image.height
    fits = {"width": ratios[0], "cover": max(ratios)}
    known = [now.resize_scale or fits[now.fit], *fits.values()]
    crop = _Crop(1, 0) if cropped else _find_crop(image, theirs, known)
    trials = [
        (
            *_fit_planes(crop.of(image, size, kind)[:: 1 if order == "rgb" else -1], theirs),
            order,
            kind,
        )
        for kind in _FILTERS
        for order in ("rgb", "bgr")
    ]
    error, mean, deviation, order, kind = min(trials, key=lambda trial: trial[0])
    if error > max(tolerance, 0.2):
        return "no resize and crop of this image gives yours; is it this frame, unaugmented?"
    settings = [] if cropped else _crop_settings(image, crop, size[0], fits, now)
    if order != now.colour_order:
        settings.append(f"colour_order: {order}")
    # A filter that was not found blurs the fit.
    slack = 0.003 + 4 * error**2
    for key, found, current in (("mean", mean, now.mean), ("deviation", deviation, now.deviation)):
        if (np.abs(found - current) > slack * np.abs(deviation)).any():
            settings.append(f"{key}: [{', '.join(f'{round(value, 3) + 0:g}' for value in found)}]")
    is_served = error <= tolerance and kind in _SERVED_FILTERS
    if is_served and kind != now.resize_filter:
        settings.append(f"resize_filter: {kind}")
    advice = [f"in models.yaml, set {', '.join(settings)}"] if settings else []
    if not is_served or not settings:
        yours = f"Pillow's {kind}" if error <= tolerance and not is_served else "another"
        advice.append(f"your resize is {yours}, not Pillow's {now.resize_filter}: {_SEND_PIXELS}")
    return "; and ".join(advice)
