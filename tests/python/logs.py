"""Writes small logs of each kind."""

import base64
import json
from functools import cache
from importlib import import_module
from types import SimpleNamespace

import numpy as np
from mcap.writer import Writer as McapWriter
from mcap_protobuf.writer import Writer as ProtobufWriter
from rosbags import rosbag1, rosbag2
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from scipy.spatial.transform import Rotation

LATENCY = 10**9  # from a message's stamp to its log time


def placed(pose):
    turn = Rotation.from_matrix(np.array(pose)[:3, :3]).as_quat(scalar_first=True)
    return {"rotation": turn.tolist(), "translation": np.array(pose)[:3, 3].tolist()}


def write_tables(root, rig, places, lidar_to_ego=None):
    """A sample for each mapping of channels to ego poses. Its images are IMAGES/CHANNEL.jpg."""
    lidar_to_ego = np.eye(4) if lidar_to_ego is None else lidar_to_ego
    tables = {name: [] for name in ("sensor", "calibrated_sensor", "ego_pose", "sample_data")}
    lidar = SimpleNamespace(
        name="LIDAR_TOP", width=0, height=0, camera_to_ego=lidar_to_ego, intrinsics=np.zeros(0)
    )
    for sensor in (*rig.cameras[::-1], lidar):
        name = sensor.name
        tables["sensor"].append(
            {"token": name, "channel": name, "modality": "camera" if sensor.width else "lidar"}
        )
        calibration = {
            "token": name,
            "sensor_token": name,
            "camera_intrinsic": sensor.intrinsics.tolist(),
        }
        tables["calibrated_sensor"].append(calibration | placed(sensor.camera_to_ego))
        for n, poses in reversed(list(enumerate(places))):
            tables["ego_pose"].append({"token": f"{name}{n}"} | placed(poses[name]))
            record = {"sample_token": f"s{n}", "timestamp": 10**15 + n, "is_key_frame": True}
            record |= {"calibrated_sensor_token": name, "ego_pose_token": f"{name}{n}"}
            record |= {
                "width": sensor.width,
                "height": sensor.height,
                "filename": f"IMAGES/{name}.jpg",
            }
            tables["sample_data"] += [record, record | {"is_key_frame": False, "filename": "sweep"}]
    (root / "v1.0-mini").mkdir(parents=True)
    for name, records in tables.items():
        (root / f"v1.0-mini/{name}.json").write_text(json.dumps(records, indent=0))


def _link(pose):
    link = placed(pose)
    return {
        "translation": dict(zip("xyz", link["translation"], strict=True)),
        "rotation": dict(zip("wxyz", link["rotation"], strict=True)),
    }


_STAMPED = "builtin_interfaces/Time timestamp\nstring frame_id\n"
_OTHER_TYPES = {
    "tf2_msgs/msg/TFMessage": "geometry_msgs/TransformStamped[] transforms",
    "foxglove_msgs/msg/CompressedImage": _STAMPED + "uint8[] data\nstring format",
    "foxglove_msgs/msg/CompressedVideo": _STAMPED + "uint8[] data\nstring format",
    "ffmpeg_image_transport_msgs/msg/FFMPEGPacket": "std_msgs/Header header\nint32 width\n"
    "int32 height\nstring encoding\nuint64 pts\nuint8 flags\nbool is_bigendian\nuint8[] data",
}


@cache
def typestore(ros):
    store = get_typestore(Stores.ROS1_NOETIC if ros == 1 else Stores.ROS2_HUMBLE)
    for name, text in _OTHER_TYPES.items():
        store.register(get_types_from_msg(text, name))
    return store


def _message(store, name, fields):
    """Keys are in lower case. A field that is left out is zero."""
    values = {}
    for key, (kind, detail) in store.fielddefs[name][1]:
        value = fields.get(key.lower())
        if kind == Nodetype.NAME:
            values[key] = _message(store, detail, value or {})
        elif kind == Nodetype.BASE:
            values[key] = value or ("" if detail[0] == "string" else 0)
        elif detail[0][0] == Nodetype.NAME:
            values[key] = [_message(store, detail[0][1], item) for item in value]
        else:
            values[key] = (
                np.frombuffer(value, np.uint8)
                if key == "data"
                else np.array(np.zeros(detail[1]) if value is None else value, float)
            )
    return store.types[name](**values)


def info_fields(camera):
    projection = np.column_stack([camera.intrinsics, np.zeros(3)])
    matrices = {"k": camera.intrinsics, "r": np.eye(3), "p": projection, "d": np.zeros(5)}
    sizes = {"width": camera.width, "height": camera.height, "distortion_model": "plumb_bob"}
    return sizes | {key: np.ravel(value).tolist() for key, value in matrices.items()}


def stamp(time):
    return {"sec": time // 10**9, "nanosec": time % 10**9}


class Ros2Log:
    """An MCAP file, to be used in a `with`. A camera's name is also its frame and its namespace."""

    ros = 2

    def __init__(self, path, chunk_size=1 << 14, **options):
        self.file, self.channels, self.latency = path.open("wb"), {}, LATENCY
        self.writer = McapWriter(self.file, chunk_size=chunk_size, **options)
        self.writer.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.writer.finish()
        self.file.close()

    def schema(self, kind):
        """Its name, encoding and data."""
        text, _ = typestore(self.ros).generate_msgdef(kind, ros_version=self.ros)
        name = kind.replace("/msg/", "/") if self.ros == 1 else kind
        return name, f"ros{self.ros}msg", text.encode()

    def add_channel(self, kind, topic):
        schema = self.writer.register_schema(*self.schema(kind))
        return self.writer.register_channel(topic, "ros1" if self.ros == 1 else "cdr", schema)

    def add_message(self, channel, log_time, data):
        self.writer.add_message(channel, log_time, data, log_time)

    def serialize(self, kind, fields):
        store = typestore(self.ros)
        serialize = store.serialize_ros1 if self.ros == 1 else store.serialize_cdr
        return bytes(serialize(_message(store, kind, fields), kind))

    def write(self, kind, topic, time, fields):
        if topic not in self.channels:
            self.channels[topic] = self.add_channel(kind, topic)
        self.add_message(self.channels[topic], time + self.latency, self.serialize(kind, fields))

    def header(self, time, frame):
        return {"stamp": stamp(time), "frame_id": "/" + frame if self.ros == 1 else frame}

    def image(self, name, time, data, form="jpeg", topic="image_raw/compressed", frame=None):
        fields = {"header": self.header(time, frame or name), "format": form, "data": data}
        self.write("sensor_msgs/msg/CompressedImage", f"/{name}/{topic}", time, fields)

    def raw_image(self, name, time, topic="image_raw", **fields):
        fields["header"] = self.header(time, name)
        self.write("sensor_msgs/msg/Image", f"/{name}/{topic}", time, fields)

    def video(self, name, time, data, codec):
        fields = {"timestamp": stamp(time), "frame_id": name, "format": codec, "data": data}
        self.write("foxglove_msgs/msg/CompressedVideo", f"/{name}/video", time, fields)

    def ffmpeg_packet(self, name, time, data, codec):
        fields = {"header": self.header(time, name), "encoding": codec, "data": data}
        kind = "ffmpeg_image_transport_msgs/msg/FFMPEGPacket"
        self.write(kind, f"/{name}/image_raw/ffmpeg", time, fields)

    def info(self, camera, time, frame=None, **changes):
        fields = {
            "header": self.header(time, frame or camera.name),
            **info_fields(camera),
            **changes,
        }
        self.write("sensor_msgs/msg/CameraInfo", f"/{camera.name}/camera_info", time, fields)

    def tf(self, topic, time, child, parent, pose, **changes):
        link = {"header": self.header(time, parent), "child_frame_id": child}
        link["transform"] = _link(pose) | changes
        self.write("tf2_msgs/msg/TFMessage", topic, time, {"transforms": [link]})

    def odometry(self, topic, time, child, parent, pose):
        pose = dict(zip(("position", "orientation"), _link(pose).values(), strict=True))
        fields = {"header": self.header(time, parent), "child_frame_id": child}
        self.write("nav_msgs/msg/Odometry", topic, time, fields | {"pose": {"pose": pose}})

    def mount(self, camera, time=0):
        """Writes its camera info and its static transform."""
        self.info(camera, time)
        self.tf("/tf_static", time, camera.name, "base_link", camera.camera_to_ego)


class Ros1Log(Ros2Log):
    ros = 1


class Ros2Bag(Ros2Log):
    """A rosbag2 folder."""

    def __init__(self, path, storage="SQLITE3", compression="NONE"):
        self.channels, self.latency = {}, LATENCY
        self.writer = rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin[storage])
        mode = rosbag2.CompressionMode[compression]
        self.writer.set_compression(mode, rosbag2.CompressionFormat.ZSTD)
        self.writer.open()

    def __exit__(self, *_):
        self.writer.close()

    def add_channel(self, kind, topic):
        return self.writer.add_connection(topic, kind, typestore=typestore(self.ros))

    def add_message(self, channel, log_time, data):
        self.writer.write(channel, log_time, data)


class Ros1Bag(Ros2Bag):
    ros = 1

    def __init__(self, path, compression=None, chunk_size=1 << 14):
        self.channels, self.latency, self.writer = {}, LATENCY, rosbag1.Writer(path)
        self.writer.chunk_threshold = chunk_size
        if compression:
            self.writer.set_compression(rosbag1.Writer.CompressionFormat[compression])
        self.writer.open()


class FoxgloveLog(Ros2Log):
    """Foxglove's own schemas, in protobuf."""

    def __init__(self, path):
        self.file = path.open("wb")
        self.writer = ProtobufWriter(self.file, chunk_size=1 << 14)

    def write(self, kind, topic, time, fields):
        message = getattr(import_module(f"foxglove_schemas_protobuf.{kind}_pb2"), kind)(**fields)
        message.timestamp.FromNanoseconds(time)
        self.writer.write_message(topic, message, time)

    def image(self, name, time, data):
        fields = {"frame_id": name, "data": data}
        self.write("CompressedImage", f"/{name}/image_rect_compressed", time, fields)

    def raw_image(self, name, time, **fields):
        self.write("RawImage", f"/{name}/image", time, {"frame_id": name, **fields})

    def video(self, name, time, data, codec):
        fields = {"frame_id": name, "data": data, "format": codec}
        self.write("CompressedVideo", f"/{name}/video", time, fields)

    def info(self, camera, time):
        fields = {
            k.upper() if len(k) == 1 else k: value for k, value in info_fields(camera).items()
        }
        fields["frame_id"] = camera.name
        self.write("CameraCalibration", f"/{camera.name}/camera_info", time, fields)

    def tf(self, _topic, time, child, parent, pose):
        fields = {"child_frame_id": child, "parent_frame_id": parent, **_link(pose)}
        self.write("FrameTransform", "/tf", time, fields)


class FoxgloveJsonLog(FoxgloveLog):
    __init__ = Ros2Log.__init__

    def write(self, kind, topic, time, fields):
        if topic not in self.channels:
            schema = self.writer.register_schema(f"foxglove.{kind}", "jsonschema", b"{}")
            self.channels[topic] = self.writer.register_channel(topic, "json", schema)
        fields = fields | {"timestamp": {"sec": time // 10**9, "nsec": time % 10**9}}
        text = json.dumps(fields, default=lambda data: base64.b64encode(data).decode())
        self.add_message(self.channels[topic], time, text.encode())


START, PERIOD, LAG = 1_700_000_000 * 10**9, 10**8, 2 * 10**7


def ego_pose(time):
    """Ten metres a second, along x."""
    pose = np.eye(4)
    pose[0, 3] = 5000 + (time - START) / 1e8
    return pose


def write_bag(path, rig, picture, frames, kind=Ros2Log, lag=LAG):
    """picture(n, name) is a file, or None if it was lost. Each camera fires `lag` after the last.

    It is written camera by camera, with its calibration at the end, as a converter may leave it.
    """
    with kind(path) as log:
        for index, camera in enumerate(rig.cameras):
            for n in range(frames):
                if data := picture(n, camera.name):
                    log.image(camera.name, START + n * PERIOD + index * lag, data)
        for n in range(-1, frames + 1):
            time = START + n * PERIOD + 7_000_000
            log.tf("/tf", time, "base_link", "odom", ego_pose(time))
        mast = np.eye(4)
        mast[2, 3] = 1
        log.tf("/tf_static", 0, "mast", "base_link", mast)
        for camera in rig.cameras:
            log.info(camera, START + PERIOD)
            log.tf("/tf_static", 0, camera.name, "mast", np.linalg.inv(mast) @ camera.camera_to_ego)
    return path
