"""Turns a channel's bytes into messages, whose fields are attributes."""

import json
from collections.abc import Callable
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Any

from mcap.records import Schema
from mcap_protobuf.decoder import DecoderFactory
from rosbags.typesys import Stores, get_types_from_idl, get_types_from_msg, get_typestore
from rosbags.typesys.msg import normalize_msgtype
from rosbags.typesys.store import Typestore

from bevserve.errors import InputError
from bevserve.logs.storage import Channel

Decoder = Callable[[bytes], Any]

_FOXGLOVE_FIELDS = "builtin_interfaces/Time timestamp\nstring frame_id\nuint8[] data\nstring format"
# For bags that hold no definitions. rosbags has those of ROS's own types.
_OTHER_DEFINITIONS = {
    "foxglove_msgs/msg/CompressedImage": _FOXGLOVE_FIELDS,
    "foxglove_msgs/msg/CompressedVideo": _FOXGLOVE_FIELDS,
    "ffmpeg_image_transport_msgs/msg/FFMPEGPacket": "std_msgs/Header header\nint32 width\n"
    "int32 height\nstring encoding\nuint64 pts\nuint8 flags\nbool is_bigendian\nuint8[] data",
}
_IDL_SEPARATOR = "=" * 80 + "\nIDL: "  # the rest of its line is the type's name
_RECORD_AGAIN = "record or convert the log again, with the type's package installed"


def _standard_types(name: str, encoding: str) -> Typestore:
    store = get_typestore(Stores.ROS1_NOETIC if encoding == "ros1" else Stores.ROS2_HUMBLE)
    if name in _OTHER_DEFINITIONS:
        store.register(get_types_from_msg(_OTHER_DEFINITIONS[name], name))
    if name not in store.types:
        raise InputError(f"its schema is empty, and {name!r} is no standard type; {_RECORD_AGAIN}")
    return store


def _defined_types(name: str, text: str, language: str) -> Typestore:
    types = {}
    if language == "ros2idl":
        first, *others = text.split(_IDL_SEPARATOR)
        for part in filter(str.strip, [first, *(other.partition("\n")[2] for other in others)]):
            types.update(get_types_from_idl(part))
    else:
        types.update(get_types_from_msg(text, name))
    store = get_typestore(Stores.EMPTY)
    store.register(types)
    return store


def _ros_decoder(channel: Channel) -> Decoder:
    name = normalize_msgtype(channel.type)
    if text := (channel.definition or b"").decode(errors="replace").strip():
        store = _defined_types(name, text + "\n", channel.definition_encoding)
    else:
        store = _standard_types(name, channel.encoding)
    store.get_msgdef(name)  # fails now if a type that it uses is missing
    deserialize = store.deserialize_ros1 if channel.encoding == "ros1" else store.deserialize_cdr
    return lambda data: deserialize(memoryview(data), name)


def _protobuf_decoder(channel: Channel) -> Decoder:
    if not channel.definition:
        raise InputError(f"its schema is empty; {_RECORD_AGAIN}")
    schema = Schema(id=1, data=channel.definition, encoding="protobuf", name=channel.type)
    decoder = DecoderFactory().decoder_for("protobuf", schema)
    assert decoder
    return decoder


def _json_decoder(_: Channel) -> Decoder:
    return partial(json.loads, object_hook=lambda fields: SimpleNamespace(**fields))


_MAKERS = {
    "cdr": _ros_decoder,
    "ros1": _ros_decoder,
    "protobuf": _protobuf_decoder,
    "json": _json_decoder,
}


def decoder_for(channel: Channel) -> Decoder:
    return _decoder_for(channel._replace(topic=""))


@lru_cache(64)  # a fleet's logs have the same few types, and each takes a while to compile
def _decoder_for(channel: Channel) -> Decoder:
    if channel.encoding not in _MAKERS:
        raise InputError(
            f"its messages are in {channel.encoding!r}; convert them to one of {', '.join(_MAKERS)}"
        )
    try:
        return _MAKERS[channel.encoding](channel)
    except InputError:
        raise
    except Exception:  # each parser has errors of its own
        raise InputError(
            f"its schema is not a whole definition of {channel.type!r}; {_RECORD_AGAIN}"
        ) from None
