"""An image message's content, and what its `format` or `encoding` says of it."""

import re
from typing import NamedTuple

# FFmpeg's decoders, by what a codec's or an encoder's name holds, as libx264 or hevc_nvenc.
_CODECS = {"264": "h264", "265": "hevc", "hevc": "hevc", "vp9": "vp9", "av1": "libdav1d"}
# REP 118 gives these encodings to depth.
_DEPTH_FORMATS = re.compile(r"(16[us]c1|32[sf]c1|64fc1)\b|.*compresseddepth")
DEPTH_TOPICS = re.compile("depth|disparity", re.IGNORECASE)
_FILE_FORMATS = "jpeg", "jpg", "mjpeg", "png"
PNG_MAGIC, JPEG_MAGIC = b"\x89PNG", b"\xff\xd8"


class Picture(NamedTuple):
    format: str  # as the message has it, such as "bgr8", "h264" or "rgb8; jpeg compressed bgr8"
    data: memoryview
    size: tuple[int, int] | None = None  # the width and height, if the message's type has them
    step: int = 0  # bytes from one row of raw pixels to the next
    big_endian: bool = False

    @property
    def encoding(self) -> str:
        """Of the pixels, before any compression."""
        return self.format.partition(";")[0].strip().lower()

    @property
    def compressed_encoding(self) -> str:
        """What compressed_image_transport converted the pixels to; empty if it left them alone."""
        return self.format.lower().partition(" compressed")[2].strip()

    @property
    def codec(self) -> str | None:
        """The decoder for a packet of video; None for a still image."""
        return next((codec for word, codec in _CODECS.items() if word in self.encoding), None)

    @property
    def is_raw(self) -> bool:
        """Some drivers put a file, or a packet of video, in a message that is meant for pixels."""
        return self.size is not None and self.encoding not in _FILE_FORMATS and not self.codec

    @property
    def is_mosaic(self) -> bool:
        """One that the transport converted, as to mono8, is a mosaic no longer."""
        is_converted = self.compressed_encoding.startswith(("mono", "bgr", "rgb"))
        return self.encoding.startswith("bayer_") and not is_converted

    @property
    def is_16_bit_png(self) -> bool:
        """And grey: its IHDR chunk has a bit depth of 16 and a colour type of 0."""
        start = bytes(self.data[:26])
        return not self.is_raw and start.startswith(PNG_MAGIC) and start[24:] == b"\x10\0"

    def is_depth(self, topic: str) -> bool:
        """Some drivers call depth mono16, and then only the topic's name tells."""
        if _DEPTH_FORMATS.match(self.format.lower()):
            return True
        is_16_bit_grey = self.encoding == "mono16" or self.is_16_bit_png
        return is_16_bit_grey and bool(DEPTH_TOPICS.search(topic))
