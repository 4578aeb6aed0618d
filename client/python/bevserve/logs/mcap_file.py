"""The messages of an MCAP file that describe cameras, from ROS 1, ROS 2 or Foxglove's schemas."""

import struct
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from mcap.exceptions import EndOfFile, InvalidMagic
from mcap.records import Channel, Chunk, McapRecord, Message, Schema
from mcap.stream_reader import StreamReader, breakup_chunk
from mcap_protobuf.decoder import DecoderFactory as ProtobufDecoders
from mcap_ros1.decoder import DecoderFactory as Ros1Decoders
from mcap_ros2.decoder import DecoderFactory as Ros2Decoders

from bevserve.errors import InputError

_KINDS = {
    "CompressedImage": "image",
    "CameraInfo": "info",
    "CameraCalibration": "info",
    "TFMessage": "tf",
    "tfMessage": "tf",
    "FrameTransform": "tf",
    "FrameTransforms": "tf",
}


class Item(NamedTuple):
    kind: str  # "image", "info" or "tf"
    topic: str
    log_time: int
    place: tuple[int, int]  # its record's offset in the file, and its index within that
    message: Any


def stamp_of(message: Any) -> int:
    """In nanoseconds."""
    if hasattr(message, "timestamp"):
        return int(message.timestamp.ToNanoseconds())
    stamp = message.header.stamp
    parts = (stamp.sec, stamp.nanosec) if hasattr(stamp, "sec") else (stamp.secs, stamp.nsecs)
    return int(parts[0] * 10**9 + parts[1])


def frame_of(message: Any) -> str:
    return str(getattr(message, "header", message).frame_id).lstrip("/")


def info_of(message: Any) -> dict[str, Any]:
    """As calibration.ros.from_info() takes it."""
    info = {k: list(getattr(message, k if hasattr(message, k) else k.upper())) for k in "kdrp"}
    for key in ("width", "height", "distortion_model", "binning_x", "binning_y"):
        if hasattr(message, key):
            info[key] = getattr(message, key)
    if region := getattr(message, "roi", None):
        return info | {
            "roi": {k: getattr(region, k) for k in ("x_offset", "y_offset", "width", "height")}
        }
    return info


def links_of(message: Any) -> Iterator[tuple[str, str, int, list[float]]]:
    """For each transform: the child frame, its parent, the time, and x, y, z, qx, qy, qz, qw."""
    for link in getattr(message, "transforms", [message]):
        parent = link.parent_frame_id if hasattr(link, "parent_frame_id") else frame_of(link)
        at, turn = (
            getattr(getattr(link, "transform", link), k) for k in ("translation", "rotation")
        )
        numbers = [at.x, at.y, at.z, turn.x, turn.y, turn.z, turn.w]
        yield link.child_frame_id.lstrip("/"), parent.lstrip("/"), stamp_of(link), numbers


def _contents(record: McapRecord) -> list[McapRecord]:
    return breakup_chunk(record, validate_crc=True) if isinstance(record, Chunk) else [record]


class McapFile:
    """Reads from the front, and not by the summary, which grows with the log and may be missing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.cut_short = False
        self._schemas: dict[int, Schema] = {}
        self._channels: dict[int, tuple[str, str, Callable[[bytes], Any]]] = {}
        self._decoders = Ros2Decoders(), Ros1Decoders(), ProtobufDecoders()
        self._recent_contents = lru_cache(8)(self._contents_at)

    def _add_channel(self, channel: Channel) -> None:
        schema = self._schemas.get(channel.schema_id)
        kind = schema and _KINDS.get(schema.name.replace(".", "/").rpartition("/")[2])
        if not kind:
            return
        for decoders in self._decoders:
            if decode := decoders.decoder_for(channel.message_encoding, schema):
                self._channels[channel.id] = kind, channel.topic, decode
                return
        raise InputError(
            f"{channel.topic!r} is in {channel.message_encoding!r}, not ROS or protobuf"
        )

    def _items(self, record: McapRecord, offset: int) -> Iterator[Item]:
        for index, inner in enumerate(_contents(record)):
            if isinstance(inner, Schema):
                self._schemas[inner.id] = inner
            elif isinstance(inner, Channel):
                self._add_channel(inner)
            elif isinstance(inner, Message) and inner.channel_id in self._channels:
                kind, topic, decode = self._channels[inner.channel_id]
                yield Item(kind, topic, inner.log_time, (offset, index), decode(inner.data))

    def scan(self) -> Iterator[Item]:
        offset = 0
        with self.path.open("rb") as file:
            try:
                for record in StreamReader(file, emit_chunks=True).records:
                    try:
                        yield from self._items(record, offset)
                    except Exception:
                        # A record that the file's end cuts off is read short, not refused.
                        if file.peek(1):
                            raise
                        raise EndOfFile from None
                    offset = file.tell()
            except (EndOfFile, struct.error, InvalidMagic) as error:
                if offset == 0:
                    raise InputError(
                        "it is not an MCAP file; `mcap convert` makes one from a bag"
                    ) from None
                if file.peek(1):
                    raise InputError(f"it is damaged after byte {offset}: {error!r}") from None
                self.cut_short = True
            except InputError:
                raise
            except Exception as error:  # each codec and decoder has errors of its own
                raise InputError(f"it is damaged after byte {offset}: {error!r}") from None

    def _contents_at(self, offset: int) -> list[McapRecord]:
        with self.path.open("rb") as file:
            file.seek(offset)
            return _contents(next(StreamReader(file, skip_magic=True, emit_chunks=True).records))

    def message_at(self, offset: int, index: int) -> Any:
        """One that scan() gave."""
        record: Any = self._recent_contents(offset)[index]
        return self._channels[record.channel_id][2](record.data)
