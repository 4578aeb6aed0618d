"""The API's messages, and a way to carry payloads past protobuf, which would copy each three times.

The classes come from descriptors rather than generated code, so any recent protobuf runs them.
"""

from collections.abc import Iterator, Sequence
from importlib import resources
from types import SimpleNamespace
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Buffer = bytes | memoryview  # of single bytes


def _load() -> SimpleNamespace:
    descriptors = resources.files("bevserve").joinpath("bevserve.binpb").read_bytes()
    files = descriptor_pb2.FileDescriptorSet.FromString(descriptors).file
    # A pool of our own leaves users free to load stubs that they generated.
    messages = message_factory.GetMessages(files, descriptor_pool.DescriptorPool())
    return SimpleNamespace(
        **{name.rpartition(".")[2]: message for name, message in messages.items()},
        **{value.name: value.number for f in files for enum in f.enum_type for value in enum.value},
    )


pb = _load()  # every message class and enum value, by its name


def word_for(message: Any, field: str) -> str:
    """An enum field's value as a word: "queue" for STAGE_QUEUE; a number if it is too new."""
    values, number = message.DESCRIPTOR.fields_by_name[field].enum_type, getattr(message, field)
    if number not in values.values_by_number:
        return str(number)
    prefix = values.values_by_number[0].name.removesuffix("UNSPECIFIED")
    return str(values.values_by_number[number].name.removeprefix(prefix).lower())


def _varint(value: int) -> bytes:
    out = bytearray()
    while value > 0x7F:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes(out) + bytes([value])


def as_field(number: int, pieces: Sequence[Buffer]) -> list[Buffer]:
    """`pieces` as one length-delimited field. Fields may follow any encoding of their message."""
    return [_varint(number << 3 | 2) + _varint(sum(map(len, pieces))), *pieces]


def _fields(view: memoryview) -> Iterator[tuple[int, memoryview, memoryview]]:
    """For each field: its number, its whole encoding, and its content if it has a length."""
    at = 0

    def read_varint() -> int:
        nonlocal at
        value = shift = 0
        while True:
            byte = view[at]
            at, value, shift = at + 1, value | (byte & 0x7F) << shift, shift + 7
            if byte < 0x80:
                return value

    while at < len(view):
        start, tag = at, read_varint()
        length = {1: 8, 5: 4}.get(tag & 7) or read_varint()
        content = at
        at += length if tag & 7 else 0
        yield tag >> 3, view[start:at], view[content:at]


def take_fields(view: memoryview, number: int) -> tuple[list[memoryview], bytes]:
    """The contents of the fields with this number, in place, and the message without them."""
    taken, rest = [], []
    for found, whole, content in _fields(view):
        if found == number:
            taken.append(content)
        else:
            rest.append(whole)
    return taken, b"".join(rest)
