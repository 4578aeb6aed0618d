"""An MCAP log of compressed images, camera info and tf."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bevserve.calibration import ros
from bevserve.calibration._files import reading
from bevserve.errors import InputError, unknown, within
from bevserve.frame import Frame
from bevserve.logs.log import Entry, Place
from bevserve.logs.mcap_file import Item, McapFile, frame_of, info_of, links_of, stamp_of
from bevserve.logs.timeline import Timeline
from bevserve.logs.transforms import Transforms
from bevserve.rig import Camera, EgoMotion, Rig

_END_OF_TIME = 2**63 - 1


@dataclass(frozen=True)
class McapOptions:
    cameras: Mapping[str, str] = field(default_factory=dict)  # image topics by name; empty for all
    tolerance_ms: float = 50
    ego_frame: str = "base_link"
    world_frame: str | None = None  # a fixed frame, to make up for motion between exposures
    images: str | None = None  # "raw" or "rectified"
    allow_missing: bool = False  # whether a frame may lack cameras
    lens: str | None = None  # overrules what the camera info names


@dataclass(frozen=True)
class _Source:
    name: str
    images: str  # a topic, as is the next
    info: str
    frame: str


def _shared(a: str, b: str) -> list[str]:
    return list(os.path.commonprefix([a.strip("/").split("/"), b.strip("/").split("/")]))


class McapLog:
    """A frame is an image of the first camera, with the nearest in time of each other's.

    Its id is that image's stamp in nanoseconds. The log is read once, into an index in a temporary
    file; `progress` hears how many bytes of it have been. `report_damage` hears of each chunk or
    message that cannot be read, and is left out.
    """

    def __init__(
        self,
        path: Path,
        options: McapOptions,
        report_damage: Callable[[str], object],
        progress: Callable[[int], object] = int,
    ) -> None:
        self._file, self._options = McapFile(path, report_damage), options
        self._tolerance = round(options.tolerance_ms * 1e6)
        self._items, self._frames = Timeline(), Timeline()  # by topic; and all under ""
        self._transforms = Transforms(self._tolerance)
        self._frames_of: dict[str, dict[str, str]] = {"image": {}, "info": {}}  # by topic
        self.notes: list[str] = []
        with reading(path, "a log of ROS or Foxglove messages"):
            repeats = 0
            for item in self._file.scan():
                try:
                    repeats += self._index(item)
                except InputError:
                    raise
                except Exception as error:  # each decoder has errors of its own
                    report_damage(f"{item.topic} is damaged at log time {item.log_time}: {error!r}")
                progress(item.place[0])
            if repeats:
                self.notes.append(f"{repeats} images repeat the stamp of an earlier one")
            if self._file.cut_short:
                self.notes.append("the file is cut short, and is read as far as it is whole")
            self._sources = self._find_sources()
            self._match()

    def _index(self, item: Item) -> bool:
        """Whether it is an image that had to be left out."""
        message = item.decode()
        if item.kind == "tf":
            for link in links_of(message):
                self._transforms.add(*link, static=item.topic.endswith("tf_static"))
            return False
        frame = frame_of(message)
        content = item.place if item.kind == "image" else info_of(message)
        added = self._items.add(item.topic, stamp_of(message) or item.log_time, content)
        self._frames_of[item.kind][item.topic] = frame
        return item.kind == "image" and not added

    def _find_sources(self) -> list[_Source]:
        images, infos = self._frames_of["image"], self._frames_of["info"]
        if not images or not infos:
            raise InputError(f"it has no {'CameraInfo' if images else 'CompressedImage'} messages")
        sources = []
        for name, topic in self._options.cameras.items() or [("", t) for t in sorted(images)]:
            if topic not in images:
                raise unknown("image topic", topic, images)
            ranks = {t: (len(_shared(topic, t)), infos[t] == images[topic]) for t in infos}
            info = max(ranks, key=ranks.__getitem__)
            shared = _shared(topic, info)
            # It is this camera's if it lies on the way to the images, or has their frame.
            on_the_way = len(shared) >= info.strip("/").count("/")
            if list(ranks.values()).count(ranks[info]) > 1 or not (on_the_way or ranks[info][1]):
                raise InputError(
                    f"no camera info goes with {topic!r}; choose with --camera NAME=TOPIC"
                )
            frame = images[topic] or infos[info]
            self._transforms.path(frame, self._options.ego_frame)
            sources.append(_Source(name or "/".join(shared) or frame, topic, info, frame))
        if len({source.name for source in sources}) < len(sources):
            raise InputError(
                f"a camera has several of {sorted(images)}; choose with --camera NAME=TOPIC"
            )
        if self._options.world_frame:
            self._transforms.path(self._options.ego_frame, self._options.world_frame)
        for source in sources:
            self._check_info(source)
        return sources

    def _check_info(self, source: _Source) -> None:
        """A fault in both the first and the last camera info is taken to be in all of them."""
        try:
            self._camera(source, 0, posed=False)
        except ValueError:
            self._camera(source, _END_OF_TIME, posed=False)

    def _match(self) -> None:
        first, used, partial_frames = self._sources[0].images, 0, 0
        for time, _ in self._items.each(first):
            images = {}
            for source in self._sources:
                own, place = self._items.nearest(source.images, time)
                # Each must be the other's nearest, so no image serves two frames.
                if (
                    abs(own - time) <= self._tolerance
                    and self._items.nearest(first, own)[0] == time
                ):
                    images[source.name] = own, place
            if len(images) < len(self._sources) and not self._options.allow_missing:
                partial_frames += 1
                continue
            used += len(images)
            self._frames.add("", time, images)
        total = sum(self._items.count(source.images) for source in self._sources)
        if partial_frames:
            self.notes.append(f"{partial_frames} frames lack a camera within --tolerance-ms")
        if used < total:
            self.notes.append(f"{total - used} of {total} images are in no frame")

    def __len__(self) -> int:
        return self._frames.count("")

    def __iter__(self) -> Iterator[Entry]:
        for time, images in self._frames.each(""):
            yield Entry(str(time), partial(self._load, time, images), partial(self._locate, time))

    def _locate(self, time: int) -> Place:
        ego, world = self._options.ego_frame, self._options.world_frame
        if world is None:
            return Place(time, ego, np.eye(4))
        return Place(time, world, self._transforms.lookup(ego, world, time))

    def _camera(self, source: _Source, time: int, posed: bool = True) -> Camera:
        """Unposed, it serves to find a fault in the camera info before any frame is sent."""
        target = self._options.ego_frame if posed else source.frame
        pose = self._transforms.lookup(source.frame, target, time)
        with within(source.info):
            info = self._items.around(source.info, time)[0][1]
            return ros.from_info(source.name, info, pose, self._options.images, self._options.lens)

    def _load(self, time: int, images: dict[str, Any]) -> Frame:
        options = self._options
        times = {s.name: images[s.name][0] if s.name in images else time for s in self._sources}
        frame = Frame(
            Rig([self._camera(source, times[source.name]) for source in self._sources]),
            {
                name: bytes(self._file.message_at(*place).data)
                for name, (_, place) in images.items()
            },
            id=str(time),
            timestamp_ns=time,
        )
        if options.world_frame:
            pose_at = partial(self._transforms.lookup, options.ego_frame, options.world_frame)
            frame.ego_motion = EgoMotion(pose_at(time), {n: pose_at(t) for n, t in times.items()})
        return frame
