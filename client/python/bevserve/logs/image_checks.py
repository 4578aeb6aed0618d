"""Finds, from a few of a camera's images, a fault that all of them have."""

from collections.abc import Collection
from functools import partial
from itertools import islice

import numpy as np

from bevserve.errors import InputError, within
from bevserve.images import RawImage
from bevserve.logs.camera_track import CameraTrack
from bevserve.logs.pixels import Pixels, size_as_served
from bevserve.logs.recording import ImageTopic
from bevserve.logs.transforms import Moment
from bevserve.rig import Camera

_DARK_BITS = 14  # a 16-bit camera whose images all stay within so many bits may have no more
_PACKED_YUV = {"uyvy": "yuyv", "yuyv": "uyvy"}  # each with the other order


def check_size(size: tuple[int, int] | None, camera: Camera, is_turned: bool = False) -> None:
    if size in (None, (camera.width, camera.height)) or camera.image_to_input is not None:
        return
    assert size
    mend = "give a calibration at the image's resolution with --rig FILE"
    if is_turned and size == (camera.height, camera.width):
        mend = "the file's orientation turns it, so give --exif-orientation ignore"
    raise InputError(
        f"its image is {size[0]} x {size[1]}, and its calibration is for {camera.width} x "
        f"{camera.height}; {mend}"
    )


def _has_chroma_for_luma(image: RawImage) -> bool:
    """Read in the wrong order, the luma is U and V in turn, and the chroma has the picture."""
    rows = np.asarray(image.data)[::8].astype(np.int16)
    first, second = rows[:, 0::2], rows[:, 1::2]
    luma, chroma = (first, second) if image.format == "yuyv" else (second, first)
    if luma.shape[1] < 3:
        return False
    next_door, next_but_one = (np.abs(luma[:, n:] - luma[:, :-n]).mean() for n in (1, 2))
    is_neutral = np.abs(luma - 128).mean() < 3 and chroma.std() > 4
    return bool(next_door > 2 * next_but_one + 1 or is_neutral)


def _try_still(track: CameraTrack, form: str, moment: Moment) -> Pixels:
    pixels, options = track.pixels_at(moment), track.pixel_options
    size = pixels.size
    if isinstance(pixels.image, bytes):
        size = size_as_served(pixels.image, form, options)
    check_size(size, track.unplaced_camera(moment), options.orientation == "apply")
    return pixels


def _check_stills(track: CameraTrack, topic: ImageTopic) -> None:
    options, name = track.pixel_options, track.source.name
    images = partial(track.successes, partial(_try_still, track, topic.format))
    first = next(images())
    lacks_depth = first.brightest is not None and options.bit_depth is None
    if lacks_depth and not any((pixels.brightest or 0) >> _DARK_BITS for pixels in images()):
        raise InputError(
            f"its 16-bit samples stay within {_DARK_BITS} bits, so it would be nearly black; give "
            "--bit-depth with the number of bits that the sensor fills, which may be 16"
        )
    form = first.image.format if isinstance(first.image, RawImage) else None
    if form in _PACKED_YUV and not options.encoding:
        raws = (pixels.image for pixels in islice(images(), 4))
        if any(isinstance(raw, RawImage) and _has_chroma_for_luma(raw) for raw in raws):
            raise InputError(
                f"its encoding, {topic.format!r}, means {form}, but its bytes look like "
                f"{_PACKED_YUV[form]}; give the right one as --encoding "
                f"{f'{name}={_PACKED_YUV[form]}'!r}"
            )


def check_images(track: CameraTrack, topic: ImageTopic, accept: Collection[str]) -> None:
    track.check_lens()
    with within(track.source.topic):
        if topic.fault:
            raise InputError(topic.fault)
        if topic.other_frame and track.source.frame and "frame_id" not in accept:
            raise InputError(
                f"its images name both {topic.other_frame!r} and {topic.frame!r}, as two cameras' "
                "would; if the second is right for all of them, give --accept frame_id"
            )
        if topic.is_video:
            camera = track.first_success(track.unplaced_camera)
            check_size(topic.size, camera, topic.orientation.swaps_axes)
        else:
            _check_stills(track, topic)
