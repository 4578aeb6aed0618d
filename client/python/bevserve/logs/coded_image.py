"""A recorded picture that has not been decoded."""

import hashlib
from collections.abc import Callable
from typing import NamedTuple

from bevserve._kept_video import MOST_BYTES, MOST_PACKETS
from bevserve.images import RawImage
from bevserve.video import VideoPacket

# Half of what a stream keeps for a reconnection. The rest is for the frames of a history.
MOST_GROUP_PACKETS, MOST_GROUP_BYTES = MOST_PACKETS // 2, MOST_BYTES // 2


class Group(NamedTuple):
    """The packets from a key frame to a picture."""

    packets: tuple[VideoPacket, ...] = ()
    size: int = 0  # in bytes
    digest: bytes = b""  # of all that the picture's pixels depend on

    def followed_by(self, packet: VideoPacket) -> "Group":
        """Empty if decoding cannot get this far."""
        start = Group() if packet.is_key_frame else self
        size = start.size + len(packet.data)
        is_too_long = len(start.packets) == MOST_GROUP_PACKETS or size > MOST_GROUP_BYTES
        if is_too_long or not (start.packets or packet.is_key_frame):
            return Group()
        digest = hashlib.sha256(start.digest or f"{packet.matrix} {packet.full_range}".encode())
        digest.update(packet.data)
        return Group((*start.packets, packet), size, digest.digest())


class CodedImage(tuple[VideoPacket, ...]):
    """A frame's image, as the packets of its group."""

    group: Group
    decode: Callable[[], RawImage | bytes]  # in the client. Call it before the next frame is read

    @classmethod
    def of(cls, group: Group, decode: Callable[[], RawImage | bytes]) -> "CodedImage":
        image = cls(group.packets)
        image.group, image.decode = group, decode
        return image
