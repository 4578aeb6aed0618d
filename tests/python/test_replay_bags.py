"""The file formats of bags, whole and damaged."""

import shutil
import sqlite3
from contextlib import closing
from functools import partial

import numpy as np
import pytest
import zstandard
from mcap.reader import make_reader

from bevserve import Camera
from tests.python import logs
from tests.python.logs import PERIOD, START
from tests.python.replaying import (
    RIG,
    TOO_LARGE,
    by_number,
    grid_of,
    grids,
    motion,
    picture,
    replay,
    server,
)

__all__ = ["grid_of", "replay", "server"]

FRONT = RIG.cameras[0]


@pytest.fixture
def assert_frames(tmp_path, grid_of):
    def check(numbers, moving=True):
        wanted = {n: grid_of(n, ego_motion=motion(n) if moving else None) for n in numbers}
        np.testing.assert_equal(by_number(tmp_path), wanted)

    return check


class ConvertedLog(logs.Ros2Log):
    """As rosbags-convert leaves a ROS 1 bag, with K in upper case."""

    def schema(self, kind):
        name, encoding, text = super().schema(kind)
        for key in b"dkrp":
            text = text.replace(b"] %c\n" % key, (b"] %c\n" % key).upper())
        assert (b"] K\n" in text) == name.endswith("CameraInfo")
        return name, encoding, text


KINDS = {
    "ros2.mcap": logs.Ros2Log,
    "unchunked.mcap": partial(logs.Ros2Log, use_chunking=False),
    "ros1.mcap": logs.Ros1Log,
    "converted.mcap": ConvertedLog,
    "protobuf.mcap": logs.FoxgloveLog,
    "json.mcap": logs.FoxgloveJsonLog,
    "plain.bag": logs.Ros1Bag,
    "lz4.bag": partial(logs.Ros1Bag, compression="LZ4"),
    "bz2.bag": partial(logs.Ros1Bag, compression="BZ2"),
    "sqlite with #odd?%20name": logs.Ros2Bag,
    "sqlite-zstd-files": partial(logs.Ros2Bag, compression="FILE"),
    "sqlite-zstd-messages": partial(logs.Ros2Bag, compression="MESSAGE"),
    "mcap": partial(logs.Ros2Bag, storage="MCAP"),
    "mcap-zstd-files": partial(logs.Ros2Bag, storage="MCAP", compression="FILE"),
}


@pytest.mark.parametrize("name", KINDS)
def test_each_kind_of_bag(replay, grid_of, tmp_path, name):
    path = logs.write_bag(tmp_path / "bag", RIG, picture, 6, KINDS[name]).rename(tmp_path / name)
    done = replay(path)
    assert (done.returncode, done.stderr) == (0, "")
    wanted = {str(START + n * PERIOD): grid_of(n, ego_motion=motion(n)) for n in range(6)}
    np.testing.assert_equal(grids(tmp_path), wanted)


def test_a_lone_db3_file_with_no_definitions(replay, assert_frames, tmp_path):
    file = logs.write_bag(tmp_path / "bag", RIG, picture, 2, logs.Ros2Bag) / "bag.db3"
    with closing(sqlite3.connect(file)) as database:
        database.execute("DROP TABLE message_definitions")
    assert replay(file).stderr == ""
    assert_frames(range(2))


def test_the_write_ahead_log_of_a_killed_recorder_is_read(replay, assert_frames, tmp_path):
    file = logs.write_bag(tmp_path / "bag", RIG, picture, 2, logs.Ros2Bag) / "bag.db3"
    with closing(sqlite3.connect(file, isolation_level=None)) as database:
        rows = database.execute("SELECT * FROM messages").fetchall()
        database.execute("DELETE FROM messages")
        database.execute("PRAGMA journal_mode = WAL")
        database.executemany("INSERT INTO messages VALUES (?, ?, ?, ?)", rows)
        shutil.copytree(file.parent, tmp_path / "killed")
    assert replay(tmp_path / "killed").returncode == 0
    assert_frames(range(2))


def write_split(folder, suffix):
    """Only the first file has the calibration, and each frame's images lie in two files."""
    folder.mkdir()
    names = [f"drive_{n}.{suffix}" for n in range(12)]
    kind = {"mcap": logs.Ros2Log, "db3": logs.Ros2Bag, "bag": logs.Ros1Bag}[suffix]
    for n, name in enumerate(names):
        with kind(folder / "part") as log:
            for camera in RIG.cameras:
                if n == 0:
                    log.mount(camera)
                if 0 <= (frame := n - (camera is not FRONT)) < 11:
                    log.image(camera.name, START + frame * PERIOD, picture(frame, camera.name))
        (folder / ("part/part.db3" if suffix == "db3" else "part")).rename(folder / name)
        shutil.rmtree(folder / "part", ignore_errors=True)
    return names


@pytest.mark.parametrize("suffix", ["mcap", "db3", "bag"])
def test_a_split_bag_with_no_metadata(replay, assert_frames, tmp_path, suffix):
    write_split(tmp_path / "drive", suffix)
    (tmp_path / f"drive/drive_12.{suffix}").touch()
    done = replay(tmp_path / "drive")
    assert (done.returncode, done.stderr) == (0, f"note: drive_12.{suffix} is empty\n")
    assert_frames(range(11), moving=False)


def test_the_metadata_names_a_split_bags_files(replay, assert_frames, tmp_path):
    names = [f"drive/{name}" for name in write_split(tmp_path / "drive", "mcap")]
    metadata = tmp_path / "drive/metadata.yaml"
    metadata.write_text(f"rosbag2_bagfile_information: {{relative_file_paths: {names[:3]}}}")
    assert replay(tmp_path / "drive").returncode == 0
    assert_frames(range(2), moving=False)
    assert "it has no camera info" in replay(tmp_path / names[1]).stderr
    (tmp_path / names[1]).write_text("words")
    assert "drive_1.mcap: it is not an MCAP file" in replay(tmp_path / "drive").stderr
    (tmp_path / names[1]).unlink()
    assert "it lists 'drive_1.mcap', which is missing" in replay(tmp_path / "drive").stderr
    metadata.write_text("[")
    assert "run `ros2 bag reindex`" in replay(tmp_path / "drive").stderr


def write_vehicle(path, names, x=0, lag=0):
    with logs.Ros2Log(path) as log:
        for n in range(4):
            time = START + n * PERIOD + lag
            log.tf("/tf", time, "base_link", "odom", logs.ego_pose(time + x * 10**8))
            for name in names:
                log.mount(RIG.camera(name), time)
                log.image(name, time, picture(n, name))


@pytest.mark.parametrize(
    ("names", "x", "cause"),
    [
        (RIG.names, 0, "'a.mcap' and 'b.mcap' both have images of '/front/image_raw/compressed'"),
        (["left", "right"], 30, "'b.mcap' and an earlier file put 'base_link' in two places"),
        (["left", "right"], 0, None),  # two recorders on one vehicle
    ],
)
def test_two_vehicles_files_are_not_one_drive(replay, assert_frames, tmp_path, names, x, cause):
    (folder := tmp_path / "drive").mkdir()
    write_vehicle(folder / "a.mcap", ["front"])
    write_vehicle(folder / "b.mcap", names, x, lag=7 * 10**6 * bool(cause))
    listing = "rosbag2_bagfile_information: {relative_file_paths: [a.mcap, b.mcap]}"
    (folder / "metadata.yaml").write_text(listing)
    done = replay(folder)
    assert cause in done.stderr if cause else done.returncode == 0
    assert_frames([] if cause else range(4), moving=False)


def test_a_bag_beside_samples_is_not_the_log(replay, tmp_path):
    (tmp_path / "log/f0").mkdir(parents=True)
    for name in RIG.names:
        (tmp_path / f"log/f0/{name}.jpg").write_bytes(picture(0, name))
    RIG.save(tmp_path / "log/rig.json")
    logs.write_bag(tmp_path / "log/view.mcap", RIG, picture, 2)
    assert replay(tmp_path / "log").returncode == 0
    assert list(grids(tmp_path)) == ["f0"]


def with_schema(change):
    class Log(logs.Ros2Log):
        def schema(self, kind):
            schema = super().schema(kind)
            return change(*schema) if kind.endswith("CameraInfo") else schema

    return Log


def test_an_empty_schema_is_named_and_made_up_for(replay, assert_frames, tmp_path):
    kind = with_schema(lambda name, encoding, _: (name, encoding, b""))
    done = replay(logs.write_bag(tmp_path / "a.mcap", RIG, picture, 2, kind))
    assert "'/front/camera_info' has an empty schema" in done.stderr
    assert_frames(range(2))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda n, e, text: ("my_msgs/msg/CameraInfo", e, b""), "its schema is empty, and 'my_"),
        (lambda n, e, text: (n, e, text.split(b"==")[0]), "not a whole definition"),
        (lambda n, e, text: (n, e, b"?!"), "not a whole definition"),
        (lambda n, e, text: (n, e, b"uint8 data"), "do not decode as sensor_msgs/msg/CameraInfo"),
    ],
)
def test_a_schema_that_cannot_serve_is_named(replay, tmp_path, change, cause):
    done = replay(logs.write_bag(tmp_path / "a.mcap", RIG, picture, 1, with_schema(change)))
    assert cause in done.stderr
    assert "it has no camera info; take the calibration from a file with --rig" in done.stderr


def test_a_schema_in_idl(replay, assert_frames, tmp_path):
    structs = {
        "sensor_msgs/msg/CompressedImage": "std_msgs::msg::Header header; string format; "
        "sequence<uint8> data;",
        "std_msgs/msg/Header": "builtin_interfaces::msg::Time stamp; string frame_id;",
    }
    idl = "".join(
        f"{'=' * 80}\nIDL: {name}\n"
        "module {} {{ module {} {{ struct {} {{ {} }}; }}; }};\n".format(*name.split("/"), fields)
        for name, fields in structs.items()
    )

    class IdlLog(logs.Ros2Log):
        def schema(self, kind):
            return (kind, "ros2idl", idl.encode()) if kind in structs else super().schema(kind)

    assert replay(logs.write_bag(tmp_path / "a.mcap", RIG, picture, 2, IdlLog)).stderr == ""
    assert_frames(range(2))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b"#ROSBAG V1.2\n", "a ROS 1 bag of version 2.0"),
        (b"#ROSBAG V2.0\n\7", "its bag header is incomplete"),
        (b"SQLite format 3\0" + bytes(200), "no rosbag2 tables"),
        (b"\x28\xb5\x2f\xfd" + b"\xff" * 40, "does not decompress"),
        (zstandard.compress(b"SQLite format 3\0" * 9)[:-3], "its zstd stream is cut short"),
        (zstandard.compress(b"words") * 2 + b"\x28\xb5", "its zstd stream is cut short"),
        (b"\x89MCAP0\r\n", "it has no images"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_file_that_is_no_bag(replay, tmp_path, content, cause):
    (tmp_path / "a.mcap").write_bytes(content)
    done = replay(tmp_path / "a.mcap")
    assert (done.returncode, cause in done.stderr) == (1, True), done.stderr


def write_in_order(path, kind, frames):
    with kind(path) as log:
        for camera in RIG.cameras:
            log.mount(camera)
        for n in range(frames):
            for name in RIG.names:
                log.image(name, START + n * PERIOD, picture(n, name))
    return path


@pytest.mark.parametrize("name", ["ros2.mcap", "unchunked.mcap", "plain.bag", "lz4.bag"])
def test_a_bag_that_was_cut_short(replay, assert_frames, tmp_path, name):
    path = write_in_order(tmp_path / name, KINDS[name], 20)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    done = replay(path)
    assert (done.returncode, f"{name} is cut short" in done.stderr) == (1, True)
    assert replay(path, "--accept", "cut_short").returncode == 0
    assert 5 < len(grids(tmp_path)) < 12
    assert_frames(range(len(grids(tmp_path))), moving=False)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("lz4.bag", "the chunk at byte"), ("sqlite.db3", "SQLite cannot read the messages after row")],
)
def test_a_bag_with_a_hole(replay, assert_frames, tmp_path, name, cause):
    path = write_in_order(tmp_path / name, KINDS.get(name, logs.Ros2Bag), 20)
    content = bytearray((file := next(path.glob("*.db3"), path)).read_bytes())
    hole = content.index(b"\x04\x22\x4d\x18", len(content) // 2) if file == path else 24 * 4096
    content[hole : hole + 8192] = bytes(8192)
    file.write_bytes(content)
    done = replay(path)
    assert (done.returncode, cause in done.stderr) == (1, True)
    found = by_number(tmp_path)
    assert 3 < len(found) < 20
    assert_frames(found, moving=False)


class FaultyLog(logs.Ros2Log):
    """Frame 1 has an image that cannot be decoded, and frame 0 a camera info of zeros."""

    def image(self, name, time, data):
        if (name, time) == ("front", START + PERIOD):
            (channel,) = self.channels.values()
            self.add_message(channel, time, b"\0\1\0\0\7")
        else:
            super().image(name, time, data)

    def info(self, camera, time):
        super().info(Camera(camera.name, 64, 48, np.zeros((3, 3)), np.eye(4)), START)
        super().info(camera, time)


def test_no_message_ends_the_replay(replay, assert_frames, tmp_path):
    def pictures(*key):
        return picture(*key) + bytes(16 << 20 if key == (2, "left") else 0)

    done = replay(logs.write_bag(tmp_path / "a.mcap", RIG, pictures, 4, FaultyLog))
    assert "not calibrated" in done.stderr
    assert "1 messages of '/front/image_raw/compressed' do not decode" in done.stderr
    assert f"the first is at log time {START + PERIOD}" in done.stderr
    assert TOO_LARGE in done.stderr
    assert done.returncode == 1
    assert_frames([3])


@pytest.mark.parametrize("length", [None, 1 << 20, 1 << 60])
def test_an_mcap_log_is_read_as_far_as_damage_allows(replay, assert_frames, tmp_path, length):
    """The damage is in a chunk's data, or else gives a later record this length."""
    path = logs.write_bag(tmp_path / "a.mcap", RIG, picture, 20)
    with path.open("r+b") as file:
        chunks = make_reader(file).get_summary().chunk_indexes
        if length is None:
            file.seek(chunks[1].chunk_start_offset + 1000)
        else:
            file.seek(chunks[-1].chunk_start_offset + chunks[-1].chunk_length + 1)
        file.write((length or 0).to_bytes(8, "little"))
    done = replay(path)
    cause = "fails its checksum" if length is None else "is malformed, and hides the rest"
    assert (done.returncode, cause in done.stderr) == (1, True)
    found = by_number(tmp_path)
    assert done.stdout.endswith(
        f"{20 - len(found)} failed\n1 damaged part of the log was left out\n"
    )
    assert {0, 19} <= set(found)
    assert (len(found) < 20) == (length is None)
    assert_frames(found)


def test_a_lost_declaration_is_taken_from_the_summary(replay, assert_frames, tmp_path):
    path = logs.write_bag(tmp_path / "a.mcap", RIG, picture, 20)
    content = path.read_bytes()
    path.write_bytes(content := content[:5000] + bytes(99) + content[5099:])
    assert "fails its checksum" in replay(path).stderr
    found = by_number(tmp_path)
    assert 19 in found
    assert_frames(found)
    path.write_bytes(content[:-50])
    assert "the declaration of channel 1 was in the unreadable chunk" in replay(path).stderr
