"""Video as a live camera makes it, for the examples and the benchmarks. It needs PyAV."""

from collections.abc import Iterable
from fractions import Fraction
from typing import Any

import av

from bevserve import RawImage
from bevserve._arrays import Array
from bevserve.video import VideoCodec

_ENCODERS = {"h264": "libx264", "h265": "libx265"}


def decode_video(packets: Iterable[bytes], codec: VideoCodec) -> list[RawImage]:
    """The pixels that a server should find in them."""
    decoder: Any = av.CodecContext.create("hevc" if codec == "h265" else codec, "r")
    pictures = (picture for data in (*packets, None) for picture in decoder.decode(av.Packet(data)))
    return [RawImage(picture.to_ndarray(format="nv12"), "nv12") for picture in pictures]


def encode_video(
    pictures: Iterable[Array],
    codec: VideoCodec,
    hertz: int,
    key_interval: int,
    bits_per_second: int = 0,
) -> list[bytes]:
    """A packet for each RGB picture, in BT.601. Without a rate, the quality is the default one."""
    encoder: Any = av.CodecContext.create(_ENCODERS[codec], "w")
    encoder.pix_fmt, encoder.time_base, encoder.framerate = "yuv420p", Fraction(1, hertz), hertz
    settings = f"bframes=0:keyint={key_interval}:scenecut=0"
    if kilobits := bits_per_second // 1000:
        settings += f":bitrate={kilobits}:vbv-maxrate={kilobits}:vbv-bufsize={kilobits}"
    quiet = ":log-level=none" if codec == "h265" else ""
    encoder.options = {"preset": "veryfast", f"x{codec[1:]}-params": settings + quiet}
    packets = []
    for n, pixels in enumerate(pictures):
        if not n:
            encoder.height, encoder.width = pixels.shape[:2]
        frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
        frame.pts = n
        packets += encoder.encode(frame)
    return [bytes(packet) for packet in [*packets, *encoder.encode(None)]]
