"""Sees that a live rig's video packets reach the decoder, even those that are in no frame."""

from collections.abc import Mapping

from bevserve._kept_video import KeptVideo
from bevserve.frame import StreamImage
from bevserve.video import VideoPacket


class PushedPackets(tuple[VideoPacket, ...]):
    """A camera's image, while it waits for its frame."""

    number: int  # counts the pushes of all cameras


class RigVideo:
    """Not thread-safe."""

    def __init__(self) -> None:
        self._kept, self._pushes = KeptVideo(), 0

    def prepare(self, camera: str, packets: tuple[VideoPacket, ...]) -> PushedPackets:
        pushed = PushedPackets(self._kept.complete({camera: packets})[camera])
        pushed.number = self._pushes = self._pushes + 1
        return pushed

    def keep(self, camera: str, pushed: PushedPackets) -> None:
        """Once its stamp has been admitted."""
        self._kept.add(pushed.number, {camera: pushed})

    def with_earlier_packets(self, images: Mapping[str, StreamImage]) -> dict[str, StreamImage]:
        """Takes the images of each frame that is sent, in order."""
        whole = dict(images)
        for camera, image in images.items():
            if isinstance(image, PushedPackets):
                whole.update(self._kept.take(image.number, {camera: image}))
                self._kept.release(image.number, [camera])
        return whole
