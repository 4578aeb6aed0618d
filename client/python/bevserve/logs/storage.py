"""What the file formats of bags have in common."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

Report = Callable[[str], object]
Address = tuple[int, ...]  # where a message lies in its file

# Enough for each camera to have its own, since a converter may write them one after another.
CACHED_CHUNKS = 16


class Channel(NamedTuple):
    topic: str
    type: str  # such as sensor_msgs/msg/Image; empty if the file does not say
    encoding: str  # of its messages, such as cdr
    definition: bytes | None = None  # of its type; None if the file format has no place for one
    definition_encoding: str = ""  # such as ros2msg


class Record(NamedTuple):
    """A message that has not been decoded."""

    channel: Channel
    log_time: int  # when the recorder received it, in nanoseconds
    address: Address
    data: bytes


class Outline(NamedTuple):
    """What a file's index says of it."""

    channels: list[Channel]
    last_log_time: int


class Storage(Protocol):
    """One file. It is read in the order of writing, so no index of it is held in memory."""

    cut_short: bool  # known once scan() has ended

    def scan(self, wanted: Callable[[Channel], bool], report_damage: Report) -> Iterator[Record]:
        """`report_damage` hears of each part that cannot be read, and is left out."""

    def outline(self) -> Outline | None:
        """None if the file has no sound index, as when its recorder was killed."""

    def read(self, address: Address) -> bytes:
        """The data of a record that scan() gave."""

    def share_before(self, address: Address) -> float:
        """How much of the file lies before a record, from 0 to 1."""
