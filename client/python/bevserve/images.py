"""Images in the forms that users hold them."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from bevserve._arrays import Array, ArrayLike, bytes_of, to_array
from bevserve._wire import Buffer, pb
from bevserve.errors import ImageError, InputError, unknown, within

PixelFormat = Literal["rgb8", "bgr8", "grey8", "nv12", "yuyv", "uyvy"]
YuvMatrix = Literal["bt601", "bt709"]
ExifOrientation = Literal["apply", "ignore"]

_ORIENTATION_TAG = 274
_WIDEST_SENSOR_BITS = 14  # as in the server's reader of PNG files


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
    if not len(content):
        raise ImageError("it is empty")
    if bytes(content[:4]).startswith((b"\0\0\1", b"\0\0\0\1")):
        raise ImageError("it looks like video; give a stream a VideoPacket(data, codec, index)")
    raise ImageError("it is neither a JPEG nor a PNG; give raw pixels as an array or a RawImage")


def yuv_fields(matrix: YuvMatrix, full_range: bool) -> dict[str, Any]:
    """Those of a Tensor message."""
    if matrix not in get_args(YuvMatrix):
        raise unknown("matrix", matrix, get_args(YuvMatrix))
    number = pb.YUV_MATRIX_BT709 if matrix == "bt709" else None
    return {"yuv_matrix": number, "full_range": full_range}


def _raw(image: RawImage) -> tuple[Any, Buffer]:
    if image.format not in get_args(PixelFormat):
        raise unknown("format", image.format, get_args(PixelFormat))
    colours = yuv_fields(image.matrix, image.full_range)
    pixels = to_array(memoryview(image.data) if isinstance(image.data, bytes) else image.data)
    if pixels.dtype != np.uint8:
        raise InputError(f"got {pixels.dtype}; give uint8")
    encoding = "ENCODING_" + image.format.upper()
    header = pb.Tensor(encoding=encoding, row_stride=image.row_stride, **colours)
    if pixels.ndim == 3 and not image.row_stride:
        header.shape.extend(pixels.shape[:2])
    return header, bytes_of(pixels)


def _to_bytes(pixels: Array, bit_depth: int | None) -> Array:
    """Cameras leave 10, 12 or 14 bits at the low end of 16, where they would read as black."""
    used = int(pixels.max()).bit_length()
    if bit_depth is None and 0 < used <= _WIDEST_SENSOR_BITS:
        raise ImageError(
            f"it has 16 bits, but its values take only {used}; give bit_depth: the camera's, "
            "such as 12, or 16 if the picture is that dark"
        )
    if bit_depth is not None and used > bit_depth:
        raise ImageError(f"bit_depth is {bit_depth}, but its values take {used} bits")
    return (pixels >> (bit_depth or 16) - 8).astype(np.uint8)


def _pixels(pixels: Array, bit_depth: int | None) -> tuple[Any, Buffer]:
    if not pixels.size:
        raise ImageError("it is empty")
    if pixels.dtype != np.uint8 and (pixels.dtype.kind, pixels.dtype.itemsize) != ("u", 2):
        raise InputError(f"got {pixels.dtype}; give uint8 pixels, which the server normalises")
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.ndim == 3 and pixels.shape[2] > 4:
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim != 3 or not 1 <= pixels.shape[2] <= 4:
        raise InputError("give [H,W], or [H,W,C] or [C,H,W] with up to 4 channels")
    colour = pixels.shape[2] >= 3
    pixels = pixels[..., : 3 if colour else 1]
    if pixels.dtype != np.uint8:
        pixels = _to_bytes(pixels, bit_depth)
    return _raw(RawImage(pixels, "rgb8" if colour else "grey8"))


def _from_pillow(image: Any, exif_orientation: ExifOrientation | None) -> Array:
    from PIL import ImageOps  # whoever has such an image has Pillow

    orientation = image.getexif().get(_ORIENTATION_TAG)
    if orientation in range(2, 9) and exif_orientation is None:
        raise ImageError(
            f"its EXIF orientation is {orientation}; give exif_orientation: 'apply' if the "
            "calibration is of the turned picture, or 'ignore' if it is of the stored one"
        )
    if exif_orientation == "apply":
        image = ImageOps.exif_transpose(image)
    # Pillow's own conversion would clip 16-bit values, and without it a palette would be lost.
    return (
        np.asarray(image, np.uint16) if image.mode[0] == "I" else np.asarray(image.convert("RGB"))
    )


def _encode(
    image: ImageLike, bit_depth: int | None, exif_orientation: ExifOrientation | None
) -> tuple[Any, Buffer]:
    if image is None:  # as OpenCV gives for a file or a camera that it cannot read
        raise ImageError("it is None")
    if isinstance(image, str | os.PathLike):
        with within(image):
            return _file(Path(image).read_bytes())
    if isinstance(image, bytes | bytearray | memoryview):
        return _file(memoryview(image).cast("B") if len(image) else b"")
    if isinstance(image, RawImage):
        return _raw(image)
    array = _from_pillow(image, exif_orientation) if hasattr(image, "getexif") else to_array(image)
    return _file(bytes_of(array)) if array.ndim == 1 else _pixels(array, bit_depth)


def encode_image(
    image: ImageLike, bit_depth: int | None = None, exif_orientation: ExifOrientation | None = None
) -> tuple[Any, Buffer]:
    """A Tensor message without its data, and the data."""
    if bit_depth not in (None, *range(8, 17)):
        raise InputError(f"bit_depth: got {bit_depth!r}; give 8 to 16")
    if exif_orientation not in (None, *get_args(ExifOrientation)):
        raise unknown("exif_orientation", str(exif_orientation), get_args(ExifOrientation))
    header, data = _encode(image, bit_depth, exif_orientation)
    header.bit_depth = bit_depth or 0
    if exif_orientation:
        header.exif_orientation = getattr(pb, "EXIF_ORIENTATION_" + exif_orientation.upper())
    return header, data
