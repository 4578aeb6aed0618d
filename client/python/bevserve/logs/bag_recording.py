"""The images, camera info and tf of a bag."""

import sqlite3
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from bevserve.errors import InputError, printable, unknown
from bevserve.logs import messages, pixels
from bevserve.logs.bag import Bag, payload_of
from bevserve.logs.coded_image import Group
from bevserve.logs.decoders import Decoder, decoder_for
from bevserve.logs.drives import OverlapCheck
from bevserve.logs.options import PixelOptions, RecordingOptions
from bevserve.logs.picture import Picture
from bevserve.logs.pixels import Pixels
from bevserve.logs.recording import ImageTopic, Recording
from bevserve.logs.storage import Channel, Record, Report
from bevserve.logs.timeline import Timeline
from bevserve.logs.transforms import Moment, Transforms
from bevserve.logs.video import Decoded, decode, new_decoder, packet_of
from bevserve.logs.video_headers import reader_for
from bevserve.logs.video_index import VideoIndex
from bevserve.logs.video_packets import AnnexB

# B-frames put a video's stamps out of order, but by less than this.
_MOST_REORDERING_NS = 2 * 10**9


@dataclass
class _OpenChannel:
    channel: Channel
    number: int
    role: messages.Role
    decode: Decoder
    bad_messages: int = 0
    first_bad_time: int = 0


class _Video:
    def __init__(self, codec: str, options: RecordingOptions) -> None:
        self.codec, self.index = codec, VideoIndex(codec, "video_gap" not in options.accept)
        self._read_header = reader_for(codec)
        self._last: tuple[int, bytes] | None = None

    def add(self, moment: Moment, data: memoryview, place: list[int]) -> None:
        # A message that was recorded twice would be decoded twice.
        last, self._last = self._last, (moment.stamp, bytes(data))
        if last != self._last:
            self.index.add_message(*moment, self._read_header(data), place)


def _with_static(topic: str) -> str:
    """The name that a tf topic shares with its tf_static."""
    return topic.removesuffix("_static") if topic.endswith("tf_static") else topic


class BagRecording(Recording):
    """Reads the bag once. `progress` hears what share of it has been read.

    `report_damage` hears of each part that cannot be read, and is left out.
    """

    def __init__(
        self,
        files: Sequence[Path],
        options: RecordingOptions,
        report_damage: Report,
        progress: Callable[[float], object],
    ) -> None:
        super().__init__(files, options)
        self._bag, self._report_damage = Bag(files), report_damage
        self._by_channel: dict[Channel, _OpenChannel | None] = {}  # None if it is not read
        self._channels: list[_OpenChannel] = []
        self._videos: dict[str, _Video] = {}
        self._latest: dict[str, Moment] = {}  # by image topic
        self._shared_stamps = Timeline()  # by topic: those that different images have
        self._has_shared_stamps = False
        self._overlaps = OverlapCheck(files)
        self._links: dict[str, Transforms] = defaultdict(partial(Transforms, options.tolerance_ns))
        self._scan(("image", "info", "tf"), report_damage, progress)
        self.notes += self._bag.notes
        self.cut_short += self._bag.cut_short
        self._keep_tf()
        self._overlaps.check()
        for topic, video in self._videos.items():
            self._open_video(topic, video)

    def _scan(
        self, roles: Sequence[str], report_damage: Report, progress: Callable[[float], object]
    ) -> None:
        def is_wanted(channel: Channel) -> bool:
            if channel not in self._by_channel:
                self._by_channel[channel] = self._open_channel(channel)
            return (opened := self._by_channel[channel]) is not None and opened.role in roles

        for record in self._bag.scan(is_wanted, report_damage, progress):
            self._index(record)
        for channel in self._channels:
            if channel.bad_messages and channel.role in roles:
                self._report_damage(self._describe_damage(channel))

    def _keep_tf(self) -> None:
        named = [_with_static(topic) for topic in self._options.tf]
        for topic in named:
            if topic not in self._links:
                raise unknown("topic in --tf", topic, self._links)
        self.tf = {topic: self._links[topic] for topic in named or self._links}
        self._links.clear()
        self.notes += (note for tree in self.tf.values() for note in tree.notes_on_ignored())

    def read_odometry(self) -> dict[str, Transforms]:
        if not self._links and any(channel.role == "odometry" for channel in self._channels):
            self._scan(("odometry",), lambda _: None, lambda _: None)  # damage has been reported
        return dict(self._links)

    def _open_channel(self, channel: Channel) -> _OpenChannel | None:
        if not channel.type and channel.encoding != "json":
            self.notes.append(f"{channel.topic!r} is left out: it has no schema to name its type")
        if not (role := messages.role_of(channel.type)):
            return None
        try:
            decode = decoder_for(channel)
        except InputError as error:
            self.notes.append(f"{channel.topic!r} is left out: {error}")
            return None
        if channel.definition == b"" and channel.encoding != "json":
            self.notes.append(
                f"{channel.topic!r} has an empty schema, so it is read with the standard "
                f"definition of {printable(channel.type)}"
            )
        self._channels.append(_OpenChannel(channel, len(self._channels), role, decode))
        return self._channels[-1]

    @staticmethod
    def _describe_damage(opened: _OpenChannel) -> str:
        channel = opened.channel
        definition = "its schema" if channel.definition else "the standard definition"
        return (
            f"{opened.bad_messages} messages of {channel.topic!r} do not decode as "
            f"{channel.type} by {definition}; the first is at log time {opened.first_bad_time}"
        )

    def _index(self, record: Record) -> None:
        opened = self._by_channel[record.channel]
        assert opened
        try:
            message = opened.decode(payload_of(record.channel, record.data))
            if opened.role == "image":
                self._index_image(record, message, opened.number)
            elif opened.role == "info":
                self._index_info(record, message)
            else:
                self._index_links(record, message)
        except sqlite3.Error:  # the index's, and no fault of the message
            raise
        except Exception:  # each decoder has errors of its own
            opened.first_bad_time = opened.first_bad_time or record.log_time
            opened.bad_messages += 1

    def _index_links(self, record: Record, message: Any) -> None:
        topic = _with_static(record.channel.topic)
        is_static = topic != record.channel.topic
        for child, stamp, link in messages.links_of(message):
            moment, tree = Moment(stamp, record.log_time), self._links[topic]
            if len(self.files) > 1 and not is_static and child in tree.edges:
                self._overlaps.add_link(tree.edges[child], record.address[0], moment, link)
            tree.add(child, link, moment, is_static)

    def _index_info(self, record: Record, message: Any) -> None:
        topic, frame = record.channel.topic, messages.frame_of(message)
        stamp = messages.stamp_of(message) or record.log_time
        self.infos.add(topic, stamp, messages.info_of(message))
        self.info_frames[topic] = frame

    def _index_image(self, record: Record, message: Any, channel: int) -> None:
        topic, picture = record.channel.topic, messages.picture_of(message)
        moment = Moment(messages.stamp_of(message) or record.log_time, record.log_time)
        if topic not in self.topics:
            self._describe_topic(topic, picture)
        self._follow_topic(topic, moment, messages.frame_of(message))
        if len(self.files) > 1:
            self._overlaps.add_image(topic, record.address[0], moment)
        place = [channel, *record.address]
        if video := self._videos.get(topic):
            video.add(moment, picture.data, place)
            return
        is_new = self.images.add(topic, moment.stamp, [moment.log_time, *place])
        # Nothing is lost if the same image was recorded twice.
        if not is_new and self._still(topic, moment.stamp).data != picture.data:
            self._has_shared_stamps |= self._shared_stamps.add(topic, moment.stamp, None)

    def _follow_topic(self, topic: str, moment: Moment, frame: str) -> None:
        described, latest = self.topics[topic], self._latest.setdefault(topic, moment)
        if frame and described.frame not in ("", frame):
            described.other_frame = described.frame
        described.frame = frame or described.frame
        if moment.stamp >= latest.stamp:
            self._latest[topic] = moment
        elif latest.stamp - moment.stamp > _MOST_REORDERING_NS and not described.fault:
            # A converter may write still images in any order, each with its own log time.
            is_out_of_order = not described.is_video and moment.log_time < latest.log_time
            if not is_out_of_order:
                described.fault = (
                    f"its stamps go back at log time {moment.log_time}; split the log there"
                )

    def _describe_topic(self, topic: str, first: Picture) -> None:
        described = self.topics[topic] = ImageTopic(first.format, is_depth=first.is_depth(topic))
        if codec := first.codec:
            self._videos[topic], described.is_video = _Video(codec, self._options), True
        else:
            described.size, described.is_grey = pixels.describe(first)
        if first.compressed_encoding.startswith("rgb"):
            self.notes.append(
                f"{topic!r} has the format {first.format!r}. Its files are read as they stand, "
                "whereas image_transport would swap red and blue"
            )

    def _open_video(self, topic: str, video: _Video) -> None:
        video.index.finish()
        for picture in video.index.pictures():
            if not self.images.add(topic, picture.stamp, [picture.log_time]):
                self._has_shared_stamps |= self._shared_stamps.add(topic, picture.stamp, None)
        readers = partial(self._decode, video), partial(self._coded, video)
        if not self._start_video(topic, video.index, *readers):
            self.notes.append(
                f"{topic!r} is left out: it has no key frame with parameter sets that decodes as "
                f"{self.topics.pop(topic).format!r}; start recording before the encoder starts"
            )

    def _coded(self, video: _Video) -> AnnexB:
        for picture in video.index.pictures():
            yield picture, b"".join(self._picture(*place).data for place in picture.parts)

    def _decode(self, video: _Video) -> Decoded:
        packets = ((picture, packet_of(data)) for picture, data in self._coded(video))
        return decode(new_decoder(video.codec), packets)

    def _picture(self, channel: int, *address: int) -> Picture:
        opened = self._channels[channel]
        data = payload_of(opened.channel, self._bag.read(address))
        return messages.picture_of(opened.decode(data))

    def _still(self, topic: str, stamp: int) -> Picture:
        _, (_, *place) = self.images.latest(topic, stamp)
        return self._picture(*place)

    def _is_shared(self, topic: str, stamp: int) -> bool:
        return self._has_shared_stamps and self._shared_stamps.has(topic, stamp)

    def group_at(self, topic: str, stamp: int) -> Group:
        return Group() if self._is_shared(topic, stamp) else super().group_at(topic, stamp)

    def read(self, topic: str, stamp: int, options: PixelOptions) -> Pixels:
        if self._is_shared(topic, stamp):
            raise InputError("different images have this stamp; correct the driver's clock")
        if topic in self._videos:
            return self._read_video(topic, stamp, options)
        return pixels.from_picture(self._still(topic, stamp), options)
