"""The images, camera info and tf of a bag."""

import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bevserve.errors import InputError, printable
from bevserve.logs import messages, pixels
from bevserve.logs.bag import Bag, payload_of
from bevserve.logs.decoders import Decoder, decoder_for
from bevserve.logs.options import PixelOptions
from bevserve.logs.picture import Picture
from bevserve.logs.pixels import Pixels
from bevserve.logs.recording import ImageTopic, Recording
from bevserve.logs.storage import Channel, Record, Report
from bevserve.logs.timeline import Timeline
from bevserve.logs.transforms import Moment
from bevserve.logs.video import Decoded, decode_packets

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


@dataclass
class _Video:
    codec: str
    packets: int = 0
    latest_stamp: int = 0
    turns_back_at: int | None = None  # the log time at which its stamps first go far back


class BagRecording(Recording):
    """Reads the bag once. `progress` hears what share of it has been read.

    `report_damage` hears of each part that cannot be read, and is left out.
    """

    def __init__(
        self, path: Path, patience: int, report_damage: Report, progress: Callable[[float], object]
    ) -> None:
        self._bag = Bag(path)
        super().__init__(self._bag.files, patience)
        self._by_channel: dict[Channel, _OpenChannel | None] = {}  # None if it is not read
        self._channels: list[_OpenChannel] = []
        self._videos: dict[str, _Video] = {}
        self._packets = Timeline()  # by topic, and numbered in the order of decoding
        self._repeats: Counter[str] = Counter()
        self._changing_frames: set[str] = set()  # topics whose images name more than one
        for record in self._bag.scan(self._is_wanted, report_damage, progress):
            self._index(record)
        for channel in self._channels:
            if channel.bad_messages:
                report_damage(self._describe_damage(channel))
        for topic, video in self._videos.items():
            self._open_video(topic, video)
        self.notes += self._bag.notes + self.transforms.notes_on_ignored()
        for topic in sorted(self._changing_frames & self.topics.keys()):
            self.notes.append(
                f"the images of {topic!r} name more than one frame, and all are taken to be in "
                f"the last, {self.topics[topic].frame!r}"
            )
        for topic, count in self._repeats.items():
            self.notes.append(f"{count} images of {topic!r} repeat the stamp of an earlier one")

    def _is_wanted(self, channel: Channel) -> bool:
        if channel not in self._by_channel:
            self._by_channel[channel] = self._open_channel(channel)
        return self._by_channel[channel] is not None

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
            if opened.role == "tf":
                self._index_tf(record, message)
            elif opened.role == "info":
                self._index_info(record, message)
            else:
                self._index_image(record, message, opened.number)
        except sqlite3.Error:  # the index's, and no fault of the message
            raise
        except Exception:  # each decoder has errors of its own
            opened.first_bad_time = opened.first_bad_time or record.log_time
            opened.bad_messages += 1

    def _index_tf(self, record: Record, message: Any) -> None:
        static = record.channel.topic.endswith("tf_static")
        for child, stamp, link in messages.links_of(message):
            self.transforms.add(child, link, Moment(stamp, record.log_time), static)

    def _index_info(self, record: Record, message: Any) -> None:
        topic, frame = record.channel.topic, messages.frame_of(message)
        stamp = messages.stamp_of(message) or record.log_time
        self.infos.add(topic, stamp, messages.info_of(message))
        self.info_frames[topic] = frame

    def _index_image(self, record: Record, message: Any, channel: int) -> None:
        topic, picture = record.channel.topic, messages.picture_of(message)
        stamp, frame = messages.stamp_of(message) or record.log_time, messages.frame_of(message)
        is_new = self.images.add(topic, stamp, [record.log_time, channel, *record.address])
        if topic not in self.topics:
            self._describe_topic(topic, picture)
        elif self.topics[topic].frame not in ("", frame):
            self._changing_frames.add(topic)
        self.topics[topic].frame = frame
        if video := self._videos.get(topic):
            self._packets.add(topic, video.packets, [stamp, channel, *record.address])
            video.packets += 1
            if stamp < video.latest_stamp - _MOST_REORDERING_NS:
                video.turns_back_at = video.turns_back_at or record.log_time
            video.latest_stamp = max(stamp, video.latest_stamp)
        elif not is_new:
            self._repeats[topic] += 1

    def _describe_topic(self, topic: str, first: Picture) -> None:
        self.topics[topic] = ImageTopic(first.format, is_depth=first.is_depth(topic))
        if codec := first.codec:
            self._videos[topic] = _Video(codec)
            self.topics[topic].is_video = True
        else:
            self.topics[topic].size = first.size or pixels.size_of_file(first.data)
        if first.compressed_encoding.startswith("rgb"):
            self.notes.append(
                f"{topic!r} has the format {first.format!r}. Its files are read as they stand, "
                "whereas image_transport would swap red and blue"
            )

    def _open_video(self, topic: str, video: _Video) -> None:
        def decode() -> Decoded:
            return decode_packets(video.codec, self._packets_of(topic))

        if not self._start_video(topic, decode):
            self.notes.append(
                f"{topic!r} is left out: it has no key frame with parameter sets that decodes as "
                f"{self.topics.pop(topic).format!r}; start recording before the encoder starts"
            )

    def _packets_of(self, topic: str) -> Iterator[tuple[int, memoryview]]:
        for _, (stamp, *place) in self._packets.each(topic):
            yield stamp, self._picture(*place).data

    def _picture(self, channel: int, *address: int) -> Picture:
        opened = self._channels[channel]
        data = payload_of(opened.channel, self._bag.read(address))
        return messages.picture_of(opened.decode(data))

    def read(self, topic: str, stamp: int, options: PixelOptions) -> Pixels:
        if topic not in self._videos:
            _, (_, *place) = self.images.latest(topic, stamp)
            return pixels.from_picture(self._picture(*place), options)
        if time := self._videos[topic].turns_back_at:
            raise InputError(f"the video's stamps go back at log time {time}; split the log there")
        return self._read_video(topic, stamp, options)
