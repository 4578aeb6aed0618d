"""What a server says of a temporal model's earlier frames."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class History:
    """Which earlier frames a model uses."""

    frames: int  # how many are joined to the current one; 0 if only a network looks back
    spacing_seconds: float | None  # None if they are consecutive
    key_frame_step: int = 1  # how many key frames that spacing was in training
    has_memory: bool = False  # whether its head depends on every earlier frame of a scene


@dataclass(frozen=True)
class EarlierFrame:
    sequence: int  # its position among the stream's frames, from 0
    timestamp_ns: int


@dataclass(frozen=True)
class HistoryReport:
    """Which earlier frames a result was made with."""

    frames: tuple[EarlierFrame | None, ...]  # the newest first; None where one was missing
    frames_to_rebuild: int  # how many of the latest frames that succeeded later ones can depend on
    velocity_scale: float = (
        1  # what the boxes' velocities were multiplied by, for the real interval
    )

    def renumbered(self, sequence_of: Callable[[int], int]) -> "HistoryReport":
        frames = (f and replace(f, sequence=sequence_of(f.sequence)) for f in self.frames)
        return replace(self, frames=tuple(frames))


def read_history(message: Any) -> History:
    spacing = message.spacing_seconds or None
    return History(message.frames, spacing, message.key_frame_step, message.rebuild_frames > 0)


def read_history_report(message: Any) -> HistoryReport:
    frames = (
        None if f.missing else EarlierFrame(f.sequence, f.timestamp_ns) for f in message.frames
    )
    return HistoryReport(tuple(frames), message.frames_to_rebuild, message.velocity_scale)
