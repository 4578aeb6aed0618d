"""Turns a recording's pictures into images that the server takes."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from typing import NamedTuple

import numpy as np
from av import VideoCodecContext, VideoFrame
from av.video.plane import VideoPlane
from av.video.reformatter import ColorRange, Colorspace
from PIL import Image, ImageOps

from bevserve._arrays import Array
from bevserve.errors import InputError
from bevserve.images import PixelFormat, RawImage, YuvMatrix
from bevserve.logs.options import PixelOptions
from bevserve.logs.orientation import UPRIGHT, Orientation
from bevserve.logs.picture import JPEG_MAGIC, PNG_MAGIC, Picture
from bevserve.logs.video import packet_of

# Other names for an encoding. OpenCV's types are taken to have its order of channels.
_ALIASES = {
    "8uc1": "mono8",
    "8uc3": "bgr8",
    "8uc4": "bgra8",
    "16uc1": "mono16",
    "16uc3": "bgr16",
    "16uc4": "bgra16",
    "yuv422": "uyvy",
    "yuv422_yuy2": "yuyv",
    "yuy2": "yuyv",
}
_INTERLEAVED = re.compile(r"(mono|rgba?|bgra?|bayer_(?:rggb|bggr|gbrg|grbg))(8|16)")
_ENCODINGS = "mono, rgb, bgr, rgba, bgra or Bayer in 8 or 16 bits, uyvy, yuyv, nv12, nv21 or nv24"
# By FFmpeg's AVColorSpace, which is also libswscale's number for a matrix.
_MATRICES: dict[int, YuvMatrix] = {1: "bt709", 5: "bt601", 6: "bt601"}
_UNSPECIFIED_MATRIX = 2
_PLANAR_420 = "yuv420p", "yuvj420p"
# ffmpeg_image_transport's third field is what it gave the encoder. A mosaic goes in as the luma.
_MOSAIC_IN_LUMA = re.compile(r"[^;]*;[^;]*;(bayer_(?:rggb|bggr|gbrg|grbg))8")
_BITS_PER_SAMPLE, _ORIENTATION = 258, 274  # tags of TIFF and EXIF


class Pixels(NamedTuple):
    image: RawImage | bytes  # or a JPEG or PNG file
    size: tuple[int, int] | None = None  # width and height; None for a file, which is not opened
    brightest: int | None = None  # the largest sample, if they had 16 bits


def _rows(picture: Picture, count: int, length: int, step: int, start: int = 0) -> Array:
    """[count,length] of bytes, without the padding."""
    if step < length or len(picture.data) < start + (count - 1) * step + length:
        raise InputError(
            f"its {len(picture.data)} bytes and step of {picture.step} are too few for a "
            f"{picture.format!r} image of {picture.size}; correct the driver that publishes it"
        )
    return np.ndarray((count, length), np.uint8, picture.data, start, (step, 1))


def _video_frame(name: str, width: int, height: int, *planes: Array) -> VideoFrame:
    frame = VideoFrame(width, height, name)
    for plane, rows in zip(frame.planes, planes, strict=True):
        np.ndarray(rows.shape, np.uint8, plane, 0, (plane.line_size, 1))[:] = rows
    return frame


def _demosaic(mosaic: Array, pattern: str) -> Array:
    height, width = mosaic.shape
    # libswscale works on whole 2x2 tiles, and reflection keeps the pattern.
    tiles = np.pad(mosaic, ((0, height % 2), (0, width % 2)), "reflect")
    frame = _video_frame(f"{pattern}8", tiles.shape[1], tiles.shape[0], tiles)
    return frame.to_ndarray(format="rgb24")[:height, :width]


def _from_samples(samples: Array, layout: str, options: PixelOptions) -> Pixels:
    """`samples` is [H,W,C], and `layout` an encoding without its bits, such as bgra."""
    brightest = None
    if samples.dtype.itemsize == 2:
        brightest = int(samples[..., :3].max())
        if brightest >> (depth := options.bit_depth or 16):
            raise InputError(f"a sample is {brightest}; raise --bit-depth from {depth}")
        samples = (samples >> (depth - 8)).astype(np.uint8)
    if layout.startswith("bayer"):
        samples, layout = _demosaic(samples[..., 0], layout), "rgb"
    name: PixelFormat = "grey8" if layout == "mono" else "bgr8" if layout[0] == "b" else "rgb8"
    return Pixels(RawImage(samples[..., :3], name), (samples.shape[1], samples.shape[0]), brightest)


def _plane(plane: VideoPlane) -> Array:
    """[H,W] of 8-bit samples."""
    return np.ndarray((plane.height, plane.width), np.uint8, plane, 0, (plane.line_size, 1))


def _fits_nv12(frame: VideoFrame) -> bool:
    is_420 = frame.format.name in _PLANAR_420 and not (frame.width % 2 or frame.height % 2)
    return is_420 and frame.colorspace in (_UNSPECIFIED_MATRIX, *_MATRICES)


def is_plain_420(frame: VideoFrame, message_format: str) -> bool:
    """Whether from_video() leaves its samples as they are."""
    return _fits_nv12(frame) and not _MOSAIC_IN_LUMA.match(message_format)


def from_video(
    frame: VideoFrame, message_format: str, orientation: Orientation, options: PixelOptions
) -> Pixels:
    """A picture of a stream, whose messages have this `format` or `encoding`."""
    if not (match := _MOSAIC_IN_LUMA.match(message_format)):
        return _from_frame(frame, options, orientation)
    if frame.format.name not in (*_PLANAR_420, "gray"):
        raise InputError(
            f"its Bayer mosaic is in {frame.format.name}; encode it as nv12 or yuv420p"
        )
    rgb = _demosaic(_plane(frame.planes[0]), match[1])
    return _from_samples(orientation.apply(rgb), "rgb", options)


def _from_frame(
    frame: VideoFrame, options: PixelOptions, orientation: Orientation = UPRIGHT
) -> Pixels:
    """`options` say what the frame leaves unspecified. Plain 4:2:0 goes as it is, in NV12."""
    size = width, height = orientation.size_of((frame.width, frame.height))
    space = frame.colorspace
    if space == _UNSPECIFIED_MATRIX:
        space = Colorspace.ITU709 if options.yuv_matrix == "bt709" else Colorspace.ITU601
    known_range = frame.color_range != ColorRange.UNSPECIFIED
    full_range = frame.color_range == ColorRange.JPEG if known_range else options.full_range
    if _fits_nv12(frame):
        y, u, v = (orientation.apply(_plane(plane)) for plane in frame.planes)
        nv12 = np.empty((height * 3 // 2, width), np.uint8)
        nv12[:height], nv12[height:, ::2], nv12[height:, 1::2] = y, u, v
        return Pixels(RawImage(nv12, "nv12", matrix=_MATRICES[space], full_range=full_range), size)
    frame.colorspace = space
    frame.color_range = ColorRange.JPEG if full_range else ColorRange.MPEG
    return Pixels(RawImage(orientation.apply(frame.to_ndarray(format="rgb24")), "rgb8"), size)


def _semi_planar(picture: Picture, encoding: str, options: PixelOptions) -> Pixels:
    assert picture.size
    width, height = picture.size
    # Some drivers give the whole size over the height as the step, and have no padding.
    step = picture.step if 0 < picture.step * height < len(picture.data) else width
    luma = _rows(picture, height, width, step)
    if encoding == "nv24":
        chroma = _rows(picture, height, 2 * width, 2 * step, height * step)
    else:
        chroma = _rows(picture, (height + 1) // 2, width + width % 2, step, height * step)
    if encoding == "nv12" and not width % 2:
        return _yuv(np.vstack([luma, chroma]), "nv12", picture.size, options)
    return _from_frame(_video_frame(encoding, width, height, luma, chroma), options)


def _yuv(data: Array, name: PixelFormat, size: tuple[int, int], options: PixelOptions) -> Pixels:
    image = RawImage(data, name, matrix=options.yuv_matrix, full_range=options.full_range)
    return Pixels(image, size)


def _from_raw(picture: Picture, options: PixelOptions) -> Pixels:
    assert picture.size
    width, height = picture.size
    if not width or not height:
        raise InputError(f"it is {width} x {height} pixels; correct the driver that publishes it")
    encoding = _ALIASES.get(picture.encoding, picture.encoding)
    if encoding in ("nv12", "nv21", "nv24"):
        return _semi_planar(picture, encoding, options)
    if encoding in ("uyvy", "yuyv"):
        rows = _rows(picture, height, 2 * width, picture.step or 2 * width)
        return _yuv(rows, "uyvy" if encoding == "uyvy" else "yuyv", picture.size, options)
    if not (match := _INTERLEAVED.fullmatch(encoding)):
        raise InputError(f"its encoding is {picture.format!r:.60}; publish it as {_ENCODINGS}")
    layout = match[1]
    channels = len(layout) if layout.startswith(("rgb", "bgr")) else 1
    sample = np.dtype(f"{'>' if picture.big_endian else '<'}u{int(match[2]) // 8}")
    length = width * channels * sample.itemsize
    rows = _rows(picture, height, length, picture.step or length)
    return _from_samples(rows.view(sample).reshape(height, width, channels), layout, options)


def _check_orientation(file: Image.Image, options: PixelOptions) -> bool:
    """Returns whether to apply the file's EXIF orientation."""
    orientation = file.getexif().get(_ORIENTATION, 1)
    if orientation in range(2, 9) and not options.orientation:
        raise InputError(
            f"its EXIF orientation is {orientation}, which some programs apply and others ignore; "
            "give --exif-orientation apply if the calibration is of the upright picture, or else "
            "--exif-orientation ignore"
        )
    return options.orientation == "apply"


def _samples_of(file: Image.Image, data: memoryview, options: PixelOptions) -> Array:
    if file.mode.startswith("RGB") and 16 in getattr(file, "tag_v2", {}).get(_BITS_PER_SAMPLE, ()):
        # Pillow would keep only the top 8 bits of this TIFF.
        (frame,) = VideoCodecContext.create("tiff", "r").decode(packet_of(bytes(data)))
        return frame.to_ndarray(format="rgb48le")
    file.load()
    if _check_orientation(file, options):
        file = ImageOps.exif_transpose(file)
    if file.mode.startswith("I"):
        return np.asarray(file).astype(np.uint16)[..., None]
    return np.atleast_3d(np.asarray(file if file.mode == "L" else file.convert("RGB")))


@contextmanager
def _opened(content: bytes | memoryview, form: str) -> Iterator[Image.Image]:
    try:
        with Image.open(BytesIO(content)) as file:
            yield file
    except InputError:
        raise
    except Exception:  # each of Pillow's readers has errors of its own
        raise InputError(
            f"its format is {form!r:.60}, and its data is no whole JPEG, PNG, TIFF or WebP image; "
            "record the camera in one of those, raw, or as H.264 or H.265"
        ) from None


def size_as_served(content: bytes, form: str, options: PixelOptions) -> tuple[int, int]:
    """Of a file that goes to the server as it is."""
    with _opened(content, form) as file:
        return (ImageOps.exif_transpose(file) if _check_orientation(file, options) else file).size


def describe(picture: Picture) -> tuple[tuple[int, int] | None, bool]:
    """A still image's size, or None if that cannot be read, and whether it is grey."""
    if picture.is_raw:
        return picture.size, _ALIASES.get(picture.encoding, picture.encoding).startswith("mono")
    with suppress(InputError), _opened(picture.data, picture.format) as file:
        return file.size, file.mode.startswith(("L", "I")) and not picture.is_mosaic
    return None, False


def from_picture(picture: Picture, options: PixelOptions) -> Pixels:
    """For a still image. A JPEG or a PNG that needs no conversion is left for the server."""
    if picture.is_raw:
        return _from_raw(picture._replace(format=options.encoding or picture.format), options)
    is_plain = bytes(picture.data[:4]).startswith((JPEG_MAGIC, PNG_MAGIC))
    if is_plain and not picture.is_mosaic and not picture.is_16_bit_png:
        return Pixels(bytes(picture.data))
    with _opened(picture.data, picture.format) as file:
        samples = _samples_of(file, picture.data, options)
    if samples.shape[2] == 3:
        return _from_samples(samples, "rgb", options)
    mosaic = _INTERLEAVED.fullmatch(picture.encoding) if picture.is_mosaic else None
    return _from_samples(samples, mosaic[1] if mosaic else "mono", options)
