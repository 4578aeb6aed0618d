"""What a bag or a set of video files holds, indexed in temporary files."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from av import VideoFrame

from bevserve.images import RawImage
from bevserve.logs import orientation
from bevserve.logs.coded_image import Group
from bevserve.logs.options import PixelOptions, RecordingOptions
from bevserve.logs.orientation import UPRIGHT, Orientation
from bevserve.logs.pixels import Pixels, from_video, is_plain_420
from bevserve.logs.timeline import END_OF_TIME, START_OF_TIME, Timeline
from bevserve.logs.transforms import Moment, Transforms
from bevserve.logs.video import Decoded, VideoCursor
from bevserve.logs.video_index import VideoIndex
from bevserve.logs.video_packets import CODECS, AnnexB, PacketSource

# A recording that starts between key frames has nothing to show until the next. If that takes
# longer than this, the pictures before it count as frames that are lost.
_LONGEST_LEAD_IN_NS = 5 * 10**9


@dataclass
class ImageTopic:
    """As its first message describes it. A video file is a topic too, named as the file is."""

    format: str
    frame: str = ""  # in tf
    size: tuple[int, int] | None = None  # width and height, if they could be read
    is_depth: bool = False
    is_grey: bool = False
    is_video: bool = False
    orientation: Orientation = UPRIGHT  # of a video, as it is applied
    lead_in: int = 0  # nanoseconds of video before its first image, which cannot be decoded
    other_frame: str = ""  # one that its images name beside `frame`
    fault: str = ""  # what keeps it from being a camera


class Recording(ABC):
    """One thread at a time may use it."""

    def __init__(self, files: Sequence[Path], options: RecordingOptions) -> None:
        self.files, self._options = files, options
        self.notes: list[str] = []
        self.cut_short: list[str] = []  # the names of the files that are
        self.topics: dict[str, ImageTopic] = {}
        self.images = Timeline()  # by topic and stamp: a list that starts with the log time
        self.info_frames: dict[str, str] = {}  # by topic of camera info
        self.infos = Timeline()  # by topic and stamp
        self.tf: dict[str, Transforms] = {}  # by topic; a tf topic's includes its tf_static
        self.transforms = Transforms(options.tolerance_ns)  # those that choose_tf() chose
        self._cursors: dict[str, VideoCursor[VideoFrame]] = {}
        self._packets: dict[str, PacketSource] = {}  # of the videos that a server may decode

    def moment_near(self, topic: str, stamp: int) -> Moment:
        """That of the topic's nearest image."""
        found, (log_time, *_) = self.images.nearest(topic, stamp)
        return Moment(found, log_time)

    def ends_of(self, topic: str) -> tuple[Moment, Moment]:
        """Those of the topic's first and last images."""
        return self.moment_near(topic, START_OF_TIME), self.moment_near(topic, END_OF_TIME)

    def read_odometry(self) -> dict[str, Transforms]:
        """By topic of Odometry messages. It may read the whole recording again."""
        return {}

    def _start_video(
        self,
        topic: str,
        index: VideoIndex,
        decode: Callable[[], Decoded],
        read: Callable[[], AnnexB],
    ) -> bool:
        """Leaves out what comes before the first whole picture. False if there is none."""
        first = next(decode(), None)
        if first is None or not self.images.count(topic):
            return False
        (stamp, frame), described = first, self.topics[topic]
        self._cursors[topic] = VideoCursor(decode)
        if self._options.pixels.orientation != "ignore":
            described.orientation = orientation.of_video(frame)
        described.size = described.orientation.size_of((frame.width, frame.height))
        if 0 < (lead_in := stamp - self.ends_of(topic)[0].stamp) <= _LONGEST_LEAD_IN_NS:
            described.lead_in, count = lead_in, self.images.remove_before(topic, stamp)
            self.notes.append(f"{count} packets of {topic!r} come before its first key frame")
        is_plain = index.codec in CODECS and not index.has_b_frames
        if self._options.video_packets and is_plain and described.orientation == UPRIGHT:
            self._start_packets(topic, index, read, first)
        return True

    def _start_packets(
        self,
        topic: str,
        index: VideoIndex,
        read: Callable[[], AnnexB],
        first: tuple[int, VideoFrame],
    ) -> None:
        stamp, frame = first
        if not is_plain_420(frame, self.topics[topic].format):
            return
        image = from_video(frame, "", UPRIGHT, self._options.pixels).image
        assert isinstance(image, RawImage)
        source = PacketSource(index, read, image)
        # A file may have its parameter sets only in its header, in a form that is not put back.
        if next(source.decode(), (None,))[0] == stamp:
            self._packets[topic] = source

    def group_at(self, topic: str, stamp: int) -> Group:
        """Empty unless a server may be left to decode this picture."""
        return self._packets[topic].group_at(stamp) if topic in self._packets else Group()

    def _read_video(self, topic: str, stamp: int, options: PixelOptions) -> Pixels:
        described, cursor = self.topics[topic], self._cursors[topic]
        if source := self._packets.get(topic):
            source.group_at(stamp)
            # The first picture's colours may have come from the file's header.
            options = replace(options, yuv_matrix=source.matrix, full_range=source.full_range)
            cursor = source.decoded
        return from_video(
            cursor.picture_at(stamp), described.format, described.orientation, options
        )

    @abstractmethod
    def read(self, topic: str, stamp: int, options: PixelOptions) -> Pixels:
        """For video, this is quick only while each topic's stamps rise."""
