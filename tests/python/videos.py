"""Encodes pictures as H.264 or H.265."""

from fractions import Fraction

import av
import numpy as np

RATE, KEY_INTERVAL = 10, 5


def _configure(encoder, size, b_frames, more="", colorspace=2, color_range=0, pix_fmt="yuv420p"):
    """`more` are the encoder's own settings. By default the stream does not state its colours."""
    encoder.width, encoder.height = size
    encoder.pix_fmt, encoder.time_base, encoder.framerate = pix_fmt, Fraction(1, RATE), RATE
    encoder.colorspace, encoder.color_range = colorspace, color_range
    encoder.thread_count = 1
    settings = f"keyint={KEY_INTERVAL}:scenecut=0:open-gop=0:b-adapt=0:bframes={b_frames}:qp=8"
    settings += more and f":{more}"
    if encoder.name == "libx264":
        encoder.options = {"x264-params": settings}
    elif encoder.name == "libx265":
        encoder.options = {"x265-params": f"log-level=none:pools=none:{settings}"}
    else:
        encoder.gop_size, encoder.max_b_frames, encoder.qmax = KEY_INTERVAL, b_frames, 2


def _with_chroma(luma):
    return np.vstack([luma, np.full_like(luma[::2], 128)])


def _frames(pictures, encoder):
    for n, pixels in enumerate(pictures):
        # A picture with one channel becomes the luma, as it is.
        source = (pixels, "rgb24") if pixels.ndim == 3 else (_with_chroma(pixels), "yuv420p")
        frame = av.VideoFrame.from_ndarray(*source).reformat(
            format=encoder.pix_fmt,
            dst_colorspace="itu709" if encoder.colorspace == 1 else "itu601",
            dst_color_range="JPEG" if encoder.color_range == 2 else "MPEG",
        )
        frame.pts, frame.time_base = n, Fraction(1, RATE)
        yield frame
    yield None


def encode(pictures, name, b_frames=0, **settings):
    """Each packet in the order of decoding, after the number of its picture."""
    encoder = av.CodecContext.create(name, "w")
    _configure(encoder, pictures[0].shape[1::-1], b_frames, **settings)
    return [
        (p.pts, bytes(p)) for frame in _frames(pictures, encoder) for p in encoder.encode(frame)
    ]


def units_of(packet):
    """Its NAL units, each with its start code."""
    return [b"\0\0\1" + unit for unit in packet.split(b"\0\0\1")[1:]]


def write_file(path, pictures, name, b_frames=2, lose=(), turn=None, **options):
    """The packets of the pictures in `lose` are left out. `turn` is a display rotation."""
    with av.open(str(path), "w", options=options) as file:
        stream = file.add_stream(name, RATE)
        _configure(stream.codec_context, pictures[0].shape[1::-1], b_frames)
        if turn:
            stream.set_display_rotation(*turn)
        for frame in _frames(pictures, stream.codec_context):
            file.mux([packet for packet in stream.encode(frame) if packet.pts not in lose])
