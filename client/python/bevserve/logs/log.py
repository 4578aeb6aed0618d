from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from bevserve._arrays import Matrix
from bevserve.frame import Frame


class Place(NamedTuple):
    """When a frame was taken, and where its results lie."""

    timestamp_ns: int
    world_frame: str  # its name in tf
    grid_to_world: Matrix | None  # None if the log has no pose at this time
    is_in_world: bool = True  # False if the log has no odometry, and that frame is the vehicle's


class Entry(NamedTuple):
    """A frame that has not been read yet, so that other shards' frames cost little to pass over."""

    id: str  # differs from the log's others
    load: Callable[[], Frame]
    locate: Callable[[], Place | None]  # reads no image; None if the log has no times
    time: int | None = None  # in nanoseconds, to choose frames by
    scene: str = ""  # in a log for a temporal model, the frames of each scene come together
    is_wanted: bool = True  # False if it is there only to be a later frame's history


class Log(Protocol):
    """Gives the same entries in the same order each time. One thread at a time may use it."""

    notes: list[str]  # what it leaves out

    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Entry]: ...
