"""H.264 and H.265 packets, which stand for a camera's images in a stream."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from typing import Literal, get_args

from bevserve._bits import Bits
from bevserve._wire import Buffer, as_field, pb
from bevserve.errors import ImageError, InputError, unknown
from bevserve.images import YuvMatrix, yuv_fields

VideoCodec = Literal["h264", "h265"]
ENCODINGS: dict[VideoCodec, int] = {"h264": pb.ENCODING_H264, "h265": pb.ENCODING_H265}

_START_CODE = b"\0\0\1"
_VPS, _SPS, _PPS, _KEY_SLICE = range(4)  # parameter sets are in the order that decoders need
# By nal_unit_type.
_KINDS = {
    "h264": {5: _KEY_SLICE, 7: _SPS, 8: _PPS},
    "h265": {**dict.fromkeys(range(16, 22), _KEY_SLICE), 32: _VPS, 33: _SPS, 34: _PPS},
}
_MOST_SET_BYTES = 8 << 10  # far more than any real parameter set has


@dataclass(frozen=True)
class VideoPacket:
    """One coded picture in Annex B. `index` counts the camera's packets, lost ones included."""

    data: bytes = field(repr=False)
    codec: VideoCodec
    index: int
    # For video that does not state its colours.
    matrix: YuvMatrix = "bt601"
    full_range: bool = False

    def __post_init__(self) -> None:
        if self.codec not in get_args(VideoCodec):
            raise unknown("codec", str(self.codec), get_args(VideoCodec))
        if not isinstance(self.index, Integral) or not 0 <= self.index < 2**63:
            raise InputError(f"index: got {self.index!r:.60}; give an integer from 0 to 2**63")
        yuv_fields(self.matrix, self.full_range)
        if not isinstance(self.data, bytes):  # a driver may refill its buffer
            try:
                object.__setattr__(self, "data", memoryview(self.data).tobytes())
            except TypeError:
                raise InputError(f"data: got {type(self.data).__name__}; give bytes") from None

    @cached_property
    def is_key_frame(self) -> bool:
        """Whether decoding can start here."""
        return any(kind == _KEY_SLICE for kind, _ in self._units)

    @cached_property
    def _units(self) -> list[tuple[int, slice]]:
        """The kind and the place of each parameter set or key frame's slice, from its header on."""
        units, start = [], self.data.find(_START_CODE) + 3
        while 3 <= start < len(self.data) - 1:
            end = self.data.find(_START_CODE, start)
            first, second = self.data[start : start + 2]
            is_base_layer = self.codec == "h264" or not (first & 1 or second >> 3)
            kind = _KINDS[self.codec].get(first & 31 if self.codec == "h264" else first >> 1 & 63)
            if kind is not None and is_base_layer:
                units.append((kind, slice(start, end if end > 0 else len(self.data))))
            start = end + 3
        return units


# By camera, in order. The last of each is the frame's image, and the others are only decoded.
Packets = Mapping[str, tuple[VideoPacket, ...]]


def packets_in(image: object) -> tuple[VideoPacket, ...]:
    """Empty for any image that is not a packet, or a list of them."""
    packets = tuple(image) if isinstance(image, list | tuple) else (image,)
    if not any(isinstance(packet, VideoPacket) for packet in packets):
        return ()
    for packet in packets:
        if not isinstance(packet, VideoPacket):
            raise InputError(f"got {type(packet).__name__} among packets; give only VideoPackets")
        if not packet.data:
            raise ImageError(f"packet {packet.index} is empty")
    return packets


def as_inputs(packets: Packets) -> Iterator[Buffer]:
    """As pieces of a Frame message."""
    for camera, own in packets.items():
        for packet in own:
            header = pb.Tensor(
                name="image",
                camera=camera,
                encoding=ENCODINGS[packet.codec],
                packet_index=packet.index,
                **yuv_fields(packet.matrix, packet.full_range),
            )
            data = as_field(pb.Tensor.DATA_FIELD_NUMBER, [packet.data])
            yield from as_field(pb.Frame.INPUTS_FIELD_NUMBER, [header.SerializeToString(), *data])


def _pps_id(payload: bytes) -> int:
    """Every invalid one is 256."""
    try:
        return min(Bits(payload[:3]).golomb(), 256)
    except ValueError:
        return 256


class ParameterSets:
    """One camera's latest VPS and SPS, and the PPSs that followed. Some send them only once."""

    def __init__(self) -> None:
        self._codec = ""
        self._sets: dict[tuple[int, int], bytes] = {}  # by kind, and a PPS's id

    def complete(self, packet: VideoPacket) -> VideoPacket:
        """Takes each packet in turn, and gives a key frame the sets that it lacks."""
        if packet.codec != self._codec:
            self._codec, self._sets = packet.codec, {}
        earlier, own = dict(self._sets), set()
        for kind, place in packet._units:
            if kind == _KEY_SLICE or place.stop - place.start > _MOST_SET_BYTES:
                continue
            content = packet.data[place].rstrip(b"\0")
            key = kind, _pps_id(content[1 if packet.codec == "h264" else 2 :]) * (kind == _PPS)
            if kind == _SPS and self._sets.get(key, content) != content:
                self._sets = {k: v for k, v in self._sets.items() if k[0] != _PPS}
            self._sets[key] = content
            own.add(key)
        if not packet.is_key_frame or own == self._sets.keys():
            return packet
        sets = b"".join(_START_CODE + earlier[key] for key in sorted(earlier))
        return replace(packet, data=sets + packet.data)
