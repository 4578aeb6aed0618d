"""Images in the forms that users hold them."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from bevserve._arrays import Array, ArrayLike, bytes_of, to_array
from bevserve._wire import Buffer, pb
from bevserve.errors import InputError, unknown, within

PixelFormat = Literal["rgb8", "bgr8", "grey8", "nv12", "yuyv", "uyvy"]
YuvMatrix = Literal["bt601", "bt709"]


@dataclass(frozen=True)
class RawImage:
    """Pixels that are not RGB, such as OpenCV's: RawImage(cv2.imread(path), "bgr8")."""

    data: Buffer | ArrayLike
    format: PixelFormat
    row_stride: int = 0  # bytes from one row to the next, if rows are padded
    # For nv12, yuyv and uyvy: their standard, and whether they use all 256 levels.
    matrix: YuvMatrix = "bt601"
    full_range: bool = False


# A JPEG or PNG file's path or bytes; a Pillow image; or an RGB, RGBA or grey array.
ImageLike = str | os.PathLike[str] | Buffer | RawImage | ArrayLike


def _file(content: Buffer) -> tuple[Any, Buffer]:
    """Goes by the content, since files are often misnamed."""
    for magic, encoding in ((b"\xff\xd8", pb.ENCODING_JPEG), (b"\x89PNG", pb.ENCODING_PNG)):
        if content[: len(magic)] == magic:
            return pb.Tensor(encoding=encoding), content
    raise InputError("it is neither a JPEG nor a PNG; give raw pixels as an array or a RawImage")


def _raw(image: RawImage) -> tuple[Any, Buffer]:
    if image.format not in get_args(PixelFormat):
        raise unknown("format", image.format, get_args(PixelFormat))
    if image.matrix not in get_args(YuvMatrix):
        raise unknown("matrix", image.matrix, get_args(YuvMatrix))
    pixels = to_array(memoryview(image.data) if isinstance(image.data, bytes) else image.data)
    if pixels.dtype != np.uint8:
        raise InputError(f"got {pixels.dtype}; give uint8")
    header = pb.Tensor(encoding="ENCODING_" + image.format.upper(), row_stride=image.row_stride)
    header.full_range = image.full_range
    if image.matrix == "bt709":
        header.yuv_matrix = pb.YUV_MATRIX_BT709
    if pixels.ndim == 3 and not image.row_stride:
        header.shape.extend(pixels.shape[:2])
    return header, bytes_of(pixels)


def _pixels(pixels: Array) -> tuple[Any, Buffer]:
    if pixels.dtype.kind == "u" and pixels.dtype.itemsize == 2:
        pixels = (pixels >> 8).astype(np.uint8)
    if pixels.dtype != np.uint8:
        raise InputError(f"got {pixels.dtype}; give uint8 pixels, which the server normalises")
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.ndim == 3 and pixels.shape[2] > 4:
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim != 3 or not 1 <= pixels.shape[2] <= 4:
        raise InputError("give [H,W], or [H,W,C] or [C,H,W] with up to 4 channels")
    colour = pixels.shape[2] >= 3
    return _raw(RawImage(pixels[..., : 3 if colour else 1], "rgb8" if colour else "grey8"))


def encode_image(image: ImageLike) -> tuple[Any, Buffer]:
    """A Tensor message without its data, and the data."""
    if isinstance(image, str | os.PathLike):
        with within(image):
            return _file(Path(image).read_bytes())
    if isinstance(image, bytes | bytearray | memoryview):
        return _file(memoryview(image).cast("B"))
    if isinstance(image, RawImage):
        return _raw(image)
    # Pillow's own conversion would clip 16-bit values, and without it a palette would be lost.
    if hasattr(image, "convert") and not image.mode.startswith("I;16"):
        image = image.convert("RGB")
    array = to_array(image)
    return _file(bytes_of(array)) if array.ndim == 1 else _pixels(array)
