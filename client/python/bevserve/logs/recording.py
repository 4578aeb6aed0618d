"""What a bag or a set of video files holds, indexed in temporary files."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bevserve.logs.options import PixelOptions
from bevserve.logs.pixels import Pixels, from_video
from bevserve.logs.timeline import END_OF_TIME, START_OF_TIME, Timeline
from bevserve.logs.transforms import Moment, Transforms
from bevserve.logs.video import Decoded, VideoCursor


@dataclass
class ImageTopic:
    """As its first message describes it. A video file is a topic too, named as the file is."""

    format: str
    frame: str = ""  # in tf
    size: tuple[int, int] | None = None  # width and height, if they could be read
    is_depth: bool = False
    is_video: bool = False


class Recording(ABC):
    """One thread at a time may use it."""

    def __init__(self, files: list[Path], patience: int) -> None:
        self.files = files
        self.notes: list[str] = []
        self.topics: dict[str, ImageTopic] = {}
        self.images = Timeline()  # by topic and stamp: a list that starts with the log time
        self.info_frames: dict[str, str] = {}  # by topic of camera info
        self.infos = Timeline()  # by topic and stamp
        self.transforms = Transforms(patience)
        self._cursors: dict[str, VideoCursor] = {}

    def moment_near(self, topic: str, stamp: int) -> Moment:
        """That of the topic's nearest image."""
        found, (log_time, *_) = self.images.nearest(topic, stamp)
        return Moment(found, log_time)

    def ends_of(self, topic: str) -> tuple[Moment, Moment]:
        """Those of the topic's first and last images."""
        return self.moment_near(topic, START_OF_TIME), self.moment_near(topic, END_OF_TIME)

    def _start_video(self, topic: str, decode: Callable[[], Decoded]) -> bool:
        """Leaves out what comes before the first whole picture. False if there is none."""
        first = next(decode(), None)
        if first is None:
            return False
        stamp, frame = first
        self._cursors[topic] = VideoCursor(decode)
        self.topics[topic].size = frame.width, frame.height
        if count := self.images.remove_before(topic, stamp):
            self.notes.append(f"{count} packets of {topic!r} come before its first key frame")
        return True

    def _read_video(self, topic: str, stamp: int, options: PixelOptions) -> Pixels:
        return from_video(
            self._cursors[topic].picture_at(stamp), self.topics[topic].format, options
        )

    @abstractmethod
    def read(self, topic: str, stamp: int, options: PixelOptions) -> Pixels:
        """For video, this is quick only while each topic's stamps rise."""
