"""Writes a sample as a recording of any length, in each of the kinds that replay reads."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, partial
from io import BytesIO
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from scipy.spatial.transform import Rotation

from bevserve import Camera, Rig
from bevserve._arrays import Array, Matrix
from bevserve.calibration.poses import make_pose
from bevserve.logs.options import RecordingOptions
from bevserve.sample import find_images
from examples.video import encode_video

_RATE, _START = 10, 1_700_000_000 * 10**9
_POSES_PER_FRAME = 5  # on /tf


@dataclass(frozen=True)
class Drive:
    """Each mapping is by camera."""

    rig: Rig
    jpegs: dict[str, bytes]
    pixels: dict[str, Array]

    @cached_property
    def packets(self) -> dict[str, list[bytes]]:
        """A second of H.264 that starts with a key frame."""
        return {name: pan(array) for name, array in self.pixels.items()}


def pan(pixels: Array, count: int = _RATE, bits_per_second: int = 0) -> list[bytes]:
    """H.264 that starts with its only key frame."""
    pictures = (np.roll(pixels, 3 * n, 1) for n in range(count))
    return encode_video(pictures, "h264", _RATE, count, bits_per_second)


def load_drive(sample: Path, size: tuple[int, int] | None = None) -> Drive:
    """`size` shrinks the images."""
    rig = Rig.load(sample / "rig.json")
    jpegs = {name: path.read_bytes() for name, path in find_images(sample, rig).items()}
    pixels = {}
    for camera in rig.cameras:
        image = Image.open(BytesIO(jpegs[camera.name])).convert("RGB")
        if size:
            camera.intrinsics[:2] *= np.divide(size, image.size)[:, None]
            camera.width, camera.height = size
            image = image.resize(size)
            image.save(file := BytesIO(), "JPEG")
            jpegs[camera.name] = file.getvalue()
        pixels[camera.name] = np.asarray(image)
    return Drive(rig, jpegs, pixels)


class _Messages:
    """Of a drive, in ROS 1's types or in ROS 2's."""

    def __init__(self, drive: Drive, form: str, is_ros1: bool) -> None:
        self.store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)
        tf = get_types_from_msg(
            "geometry_msgs/TransformStamped[] transforms", "tf2_msgs/msg/TFMessage"
        )
        self.store.register(tf)
        self._drive, self._form, self._is_ros1 = drive, form, is_ros1

    def _make(self, name: str, *fields: Any) -> Any:
        return self.store.types[name.replace("/", "/msg/")](*fields)

    def _header(self, time: int, frame: str) -> Any:
        stamp = self._make("builtin_interfaces/Time", *divmod(time, 10**9))
        return self._make("std_msgs/Header", *[0] * self._is_ros1, stamp, frame)

    def _tf(self, time: int, child: str, parent: str, pose: Matrix) -> Any:
        at = self._make("geometry_msgs/Vector3", *pose[:3, 3])
        turn = self._make("geometry_msgs/Quaternion", *Rotation.from_matrix(pose[:3, :3]).as_quat())
        fields = self._header(time, parent), child, self._make("geometry_msgs/Transform", at, turn)
        return self._make(
            "tf2_msgs/TFMessage", [self._make("geometry_msgs/TransformStamped", *fields)]
        )

    def _info(self, header: Any, camera: Camera) -> Any:
        projection = np.column_stack([camera.intrinsics, np.zeros(3)])
        matrices = map(np.ravel, (np.zeros(5), camera.intrinsics, np.eye(3), projection))
        region = self._make("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
        fields = header, camera.height, camera.width, "plumb_bob", *matrices, 0, 0, region
        return self._make("sensor_msgs/CameraInfo", *fields)

    def _image(self, header: Any, camera: Camera, n: int) -> Any:
        drive, name = self._drive, camera.name
        if self._form == "rgb8":
            layout = camera.height, camera.width, "rgb8", 0, 3 * camera.width
            return self._make("sensor_msgs/Image", header, *layout, drive.pixels[name].ravel())
        data = drive.jpegs[name] if self._form == "jpeg" else drive.packets[name][n % _RATE]
        return self._make(
            "sensor_msgs/CompressedImage", header, self._form, np.frombuffer(data, "u1")
        )

    def each(self, frames: int) -> Iterator[tuple[str, int, Any]]:
        """With their topics and times. The cameras fire a millisecond apart."""
        cameras, period = self._drive.rig.cameras, 10**9 // _RATE
        for camera in cameras:
            yield "/tf_static", _START, self._tf(0, camera.name, "base_link", camera.camera_to_ego)
        for n in range(frames):
            for index, camera in enumerate(cameras):
                header = self._header(time := _START + n * period + index * 10**6, camera.name)
                yield f"/{camera.name}/camera_info", time, self._info(header, camera)
                yield f"/{camera.name}/image", time, self._image(header, camera, n)
            for step in range(n * _POSES_PER_FRAME, (n + 1) * _POSES_PER_FRAME):
                time = _START + step * period // _POSES_PER_FRAME
                pose = make_pose(
                    Rotation.from_rotvec([0, 0, step / 1e3]).as_matrix(), (step / 5, 0, 0)
                )
                yield "/tf", time, self._tf(time, "base_link", "odom", pose)


def _write_bag(
    storage: str, compression: str, form: str, path: Path, drive: Drive, frames: int
) -> RecordingOptions:
    messages, connections = _Messages(drive, form, storage == "ROS1"), {}
    writer: Any
    if storage == "ROS1":
        writer, serialize = rosbag1.Writer(path), messages.store.serialize_ros1
    else:
        writer = rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin[storage])
        writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
        serialize = messages.store.serialize_cdr
    with writer:
        for topic, time, message in messages.each(frames):
            kind = message.__msgtype__
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, kind, typestore=messages.store)
            writer.write(connections[topic], time, serialize(message, kind))
    return RecordingOptions()


def _write_videos(path: Path, drive: Drive, frames: int) -> RecordingOptions:
    path.mkdir()
    for name, packets in drive.packets.items():
        with (
            av.open(BytesIO(b"".join(packets)), "r", "h264") as source,
            av.open(str(path / f"{name}.mp4"), "w") as file,
        ):
            stream = file.add_stream_from_template(source.streams.video[0])
            for n in range(frames):
                packet: Any = av.Packet(packets[n % _RATE])
                packet.stream, packet.time_base = stream, Fraction(1, _RATE)
                packet.pts, packet.dts, packet.duration = n, n, 1
                packet.is_keyframe = n % _RATE == 0
                file.mux(packet)
    return RecordingOptions(rig=drive.rig)


# Each writes so many frames at a path, and returns the options that read them.
KINDS: dict[str, Callable[[Path, Drive, int], RecordingOptions]] = {
    "jpeg-mcap": partial(_write_bag, "MCAP", "STORAGE", "jpeg"),
    "jpeg-sqlite": partial(_write_bag, "SQLITE3", "NONE", "jpeg"),
    "jpeg-sqlite-zstd": partial(_write_bag, "SQLITE3", "FILE", "jpeg"),
    "jpeg-ros1": partial(_write_bag, "ROS1", "NONE", "jpeg"),
    "rgb8-mcap": partial(_write_bag, "MCAP", "NONE", "rgb8"),
    "h264-mcap": partial(_write_bag, "MCAP", "NONE", "h264"),
    "h264-mp4": _write_videos,
}
