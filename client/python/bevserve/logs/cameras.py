"""Decides which of a recording's topics are its cameras, and which camera info each has."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass

from bevserve.errors import InputError, unknown
from bevserve.logs.options import RecordingOptions
from bevserve.logs.picture import DEPTH_TOPICS
from bevserve.logs.recording import Recording
from bevserve.rig import Rig

_TRANSPORT = re.compile(r"/(compressed|compressedDepth|ffmpeg|foxglove|h26[45]|compressed_video)$")
_NOT_PICTURES = re.compile("segmentation|semantic|optical_flow|dvs", re.IGNORECASE)
CHOOSE = "choose with --camera NAME=TOPIC"
GIVE_RIG = "take the calibration from a file with --rig FILE, which `bevtools import` makes"


@dataclass(frozen=True)
class Source:
    """Where a camera is in a recording."""

    name: str
    topic: str  # of its images
    info: str = ""  # the topic of its camera info; empty if a rig stands in
    frame: str = ""  # in tf


def _parts(topic: str) -> list[str]:
    return topic.strip("/").split("/")


def _shared(a: str, b: str) -> list[str]:
    return list(os.path.commonprefix([_parts(a), _parts(b)]))


def _base(topic: str) -> str:
    """Without image_transport's suffix."""
    return _TRANSPORT.sub("", topic)


def _listing(topics: Iterable[str]) -> str:
    return ", ".join(map(repr, topics))


def _claim(topic: str, info: str) -> int:
    """2 if the camera info is beside the images, 1 if it is on the way to them, and else 0."""
    if _parts(info)[:-1] in (_parts(_base(topic))[:-1], _parts(_base(topic))):
        return 2
    return int(len(_shared(topic, info)) >= len(_parts(info)) - 1)


def info_topic(recording: Recording, topic: str) -> str | None:
    """The nearest by name, provided that it lies on the way to the images or has their frame."""
    frame = recording.topics[topic].frame
    ranks = {
        info: (len(_shared(topic, info)), own == frame, _claim(topic, info))
        for info, own in recording.info_frames.items()
    }
    best = [info for info, rank in ranks.items() if rank == max(ranks.values())]
    return best[0] if len(best) == 1 and any(ranks[best[0]][1:]) else None


class CameraChooser:
    """`notes` say which image topics are left out, and why.

    `doubts` say why the choice may lack a camera or many of its images. --camera settles them.
    """

    def __init__(self, recording: Recording, options: RecordingOptions) -> None:
        self._recording, self._options = recording, options
        self.notes: list[str] = []
        self.doubts: list[str] = []

    def choose(self) -> list[Source]:
        recording, options = self._recording, self._options
        if not recording.topics:
            raise InputError(
                "it has no images; record a topic of Image, CompressedImage, CompressedVideo or "
                "FFMPEGPacket messages"
            )
        for topic in options.cameras.values():
            if topic not in recording.topics:
                raise unknown("image topic", topic, recording.topics)
        if options.rig:
            return self._from_rig(options.rig)
        if not recording.info_frames:
            raise InputError(f"it has no camera info; {GIVE_RIG}")
        if options.cameras:
            return [self._with_info(topic, name) for name, topic in options.cameras.items()]
        sources = [self._with_info(topic) for topic in self._one_for_each_info()]
        for source in sources:
            if len(alike := [other.topic for other in sources if other.name == source.name]) > 1:
                raise InputError(f"{_listing(alike)} would all be named {source.name!r}; {CHOOSE}")
        self._look_for_dead_cameras()
        return sources

    def _look_for_dead_cameras(self) -> None:
        recording = self._recording
        for info in sorted(recording.info_frames):
            has_images = any(
                info_topic(recording, topic) == info or _claim(topic, info) == 2
                for topic in recording.topics
            )
            if not (has_images or DEPTH_TOPICS.search(info) or _NOT_PICTURES.search(info)):
                self.doubts.append(
                    f"{info!r} has no images that can be read, so a camera may be dead. To go on "
                    f"without it, {CHOOSE}"
                )

    def _leave_out(self, topic: str, why: str) -> None:
        self.notes.append(f"{topic!r} is left out: {why}")

    def _with_info(self, topic: str, name: str = "") -> Source:
        if not (info := info_topic(self._recording, topic)):
            raise InputError(
                f"none of {_listing(self._recording.info_frames)} is clearly the camera info of "
                f"{topic!r}; {GIVE_RIG}"
            )
        frame = self._recording.topics[topic].frame or self._recording.info_frames[info]
        return Source(name or "/".join(_shared(topic, info)) or frame, topic, info, frame)

    def _pictures(self) -> list[str]:
        """The topics that hold neither depth nor a simulator's labels."""
        topics = []
        for topic, described in sorted(self._recording.topics.items()):
            if described.is_depth:
                self._leave_out(
                    topic,
                    f"it is a depth image, in {described.format!r}. If it is a 16-bit grey camera, "
                    "name it with --camera NAME=TOPIC",
                )
            elif match := _NOT_PICTURES.search(topic):
                self._leave_out(topic, f"{match[0]!r} in its name says that it shows no picture")
            else:
                topics.append(topic)
        if not topics:
            raise InputError(
                f"it has only depth images or labels, on {_listing(self._recording.topics)}; if "
                "one is a camera, as in 16-bit grey, name it with --camera NAME=TOPIC"
            )
        return topics

    def _one_of(self, topics: list[str]) -> str:
        """Of the topics that one camera publishes."""
        is_rectified = self._options.images == "rectified"
        of_kind = [t for t in topics if ("rect" in _parts(_base(t))[-1]) == is_rectified]
        choices = of_kind if self._options.images and of_kind else topics
        if len(set(map(_base, choices))) > 1:
            raise InputError(f"one camera has all of {_listing(choices)}; {CHOOSE}")
        counts = {topic: self._recording.images.count(topic) for topic in choices}
        chosen = max(choices, key=lambda t: (not self._recording.topics[t].is_grey, counts[t]))
        if 2 * counts[chosen] < counts[fullest := max(choices, key=counts.__getitem__)]:
            self.doubts.append(
                f"{chosen!r} has only {counts[chosen]} images, and {fullest!r} has "
                f"{counts[fullest]} but is grey; {CHOOSE}"
            )
        for topic in topics:
            if topic != chosen:
                self._leave_out(topic, f"it shows the same camera as {chosen!r}")
        return chosen

    def _one_for_each_info(self) -> list[str]:
        topics = self._pictures()
        infos = {topic: info_topic(self._recording, topic) for topic in topics}
        by_info: dict[str, list[str]] = {}
        for topic, info in infos.items():
            rivals = (other for other in topics if infos[other] == info)
            if info and _claim(topic, info) == max(_claim(other, info) for other in rivals):
                by_info.setdefault(info, []).append(topic)
            else:
                self._leave_out(topic, "it has no camera info of its own")
        # If none has any, the first one's refusal says so.
        return sorted(map(self._one_of, by_info.values())) or topics

    def _from_rig(self, rig: Rig) -> list[Source]:
        if cameras := self._options.cameras:
            return [Source(rig.camera(name).name, topic) for name, topic in cameras.items()]
        topics = self._pictures()
        matches = {name: self._topics_named(name, topics) for name in rig.names}
        if len(matches) == 1 and len(set(map(_base, topics))) == 1:
            matches = {rig.names[0]: topics}
        for name, found in matches.items():
            if not found:
                raise InputError(
                    f"the rig's camera {name!r} is named in none of {_listing(topics)}; {CHOOSE}"
                )
        for topic in topics:
            names = [name for name, found in matches.items() if topic in found]
            if len(names) > 1:
                raise InputError(f"{topic!r} could be any of {_listing(names)}; {CHOOSE}")
            if not names:
                self._leave_out(topic, "the rig has no camera of its name")
        return [Source(name, self._one_of(found)) for name, found in matches.items()]

    def _topics_named(self, name: str, topics: list[str]) -> list[str]:
        """Those with the name in their path, or else as their frame."""
        in_path = [topic for topic in topics if f"/{name.strip('/')}/" in f"/{topic}/"]
        return in_path or [topic for topic in topics if self._recording.topics[topic].frame == name]
