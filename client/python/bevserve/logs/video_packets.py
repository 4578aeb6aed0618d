"""A recorded video's packets as they are, for the pictures that a server can be left to decode."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from bevserve.images import RawImage
from bevserve.logs.coded_image import Group
from bevserve.logs.video import Decoded, VideoCursor, decode, new_decoder, packet_of
from bevserve.logs.video_index import CodedPicture, VideoIndex
from bevserve.video import ParameterSets, VideoCodec, VideoPacket

AnnexB = Iterator[tuple[CodedPicture, bytes]]  # in the order of decoding

CODECS: dict[str, VideoCodec] = {"h264": "h264", "hevc": "h265"}  # by FFmpeg's names


class _Position(NamedTuple):
    group: Group
    idr: int  # the number of the last whole IDR picture, before which nothing matters to this one


class PacketSource:
    """For H.264 or H.265 whose pictures are not reordered. `first` is its first picture, decoded.

    A server's decoder may not notice what FFmpeg does. So from any sign of a loss until the next
    key frame, pictures have no packets here, and are decoded in the client.
    """

    def __init__(self, index: VideoIndex, read: Callable[[], AnnexB], first: RawImage) -> None:
        self._index, self._read = index, read
        self.matrix, self.full_range = first.matrix, first.full_range
        self._positions = VideoCursor(self._follow)
        self._wanted_idr = 0
        self.decoded = VideoCursor(self.decode)

    def _packets(self) -> Iterator[tuple[CodedPicture, VideoPacket]]:
        sets, codec = ParameterSets(), CODECS[self._index.codec]
        for number, (picture, data) in enumerate(self._read()):
            packet = VideoPacket(data, codec, number, self.matrix, self.full_range)
            yield picture, sets.complete(packet)

    def _follow(self) -> Iterator[tuple[int, _Position]]:
        group, idr, last = Group(), 0, None
        for picture, packet in self._packets():
            is_sound = packet.data and not self._index.may_be_damaged(last, picture)
            group, last = group.followed_by(packet) if is_sound else Group(), picture
            if is_sound and picture.is_idr:
                idr = packet.index
            if picture.is_shown and picture.is_timed:
                yield picture.stamp, _Position(group, idr)

    def decode(self) -> Decoded:
        """It passes over whatever comes before the IDR picture that group_at() last found."""
        wanted = (
            (picture, packet_of(packet.data))
            for picture, packet in self._packets()
            if packet.index >= self._wanted_idr
        )
        return decode(new_decoder(self._index.codec), wanted)

    def group_at(self, stamp: int) -> Group:
        """Empty if the picture must be decoded here. Call it before asking `decoded`."""
        group, self._wanted_idr = self._positions.picture_at(stamp)
        return group
