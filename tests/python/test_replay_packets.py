"""Replay gives the same results whether the server or the client decodes its video."""

import json

import pytest

from bevserve import Client, Rig
from bevserve.logs import coded_image
from bevserve.tools import log_replay, open_log, replay_record
from examples.local_server import Server
from tests.e2e.vehicle import VIEW
from tests.python import logs, videos
from tests.python.logs import PERIOD, START
from tests.python.programs import bevtools
from tests.python.test_replay_video import COUNT, FRONT, PICTURES, by_unit, stream


@pytest.fixture(scope="module")
def server_flags(tmp_path_factory):
    plain = {"name": "plain", "encoder": "colour", **VIEW}
    config = tmp_path_factory.mktemp("packets") / "models.yaml"
    temporal = plain | {"name": "temporal", "history": {"frames": 2}}
    config.write_text(json.dumps({"models": [plain, temporal]}))
    return "--backend", "cpu", "--config", config


@pytest.fixture(scope="module")
def server(server_flags):
    with Server(*server_flags) as running:
        yield running


@pytest.fixture
def replay(server, tmp_path, monkeypatch):
    """Gives the results and the errors by frame, what it printed, and the packets that it sent."""
    sent, stream_of_client = [], Client.stream

    def watched(client, model, frames, **options):
        def each():
            for frame in frames:
                sent.extend(packet.index for packet in frame.packets.get("front", ()))
                yield frame

        return stream_of_client(client, model, each(), **options)

    def without_packets(*arguments, video_packets):
        return open_log.open_log(*arguments)

    def run(log, *flags, out="out", pixels=False, target=server.target, model="plain"):
        """With `pixels`, it reads the log as format 3 did."""
        sent.clear()
        with monkeypatch.context() as patch:
            patch.setattr(Client, "stream", watched)
            if pixels:
                patch.setattr(log_replay, "open_log", without_packets)
                patch.setattr(replay_record, "FORMAT", 3)
            where = "--out", tmp_path / out, "--target", target, "--model", model
            done = bevtools("replay", log, *where, *flags)
        files = {f.name: f.read_bytes() for f in (tmp_path / out).glob("*/*.npy")}
        assert len(set(files.values())) == len(files) > 0, done.stderr
        errors = [line for line in done.stderr.splitlines() if "error" in line]
        return (files, errors), done, list(sent)

    return run


def write_bag(tmp_path, codec, messages):
    with logs.Ros2Log(tmp_path / "a.mcap") as log:
        log.mount(FRONT)
        for n, data in messages:
            log.video("front", START + n * PERIOD, data, codec)
    return tmp_path / "a.mcap"


def lose(place):
    return lambda packets: packets[:place] + packets[place + 1 :]


def lose_slice(packets):
    return [m for m in by_unit(packets) if m != (6, videos.units_of(packets[6][1])[-1])]


def with_parameter_sets_once(packets):
    return [(n, unit) for n, unit in by_unit(packets) if not n or unit[3] not in (0x67, 0x68)]


ALL = [*range(COUNT)]


@pytest.mark.parametrize(
    ("name", "change", "flags", "packets"),
    [
        ("h264", list, (), ALL),
        ("h265", list, ("--full-range", "--yuv-matrix=bt709"), ALL),
        ("h264", list, ("--full-range", "--yuv-matrix=bt709"), ALL),
        ("h264", with_parameter_sets_once, ("--start=0.7", "--every=9"), [5, 6, 7, 15, 16]),
        ("h265", list, ("--shard=1/3",), [0, 1, 2, 3, 4, 5, 6, 7, *range(10, 14), *range(15, 20)]),
        ("h264", lose(7), (), [*range(7), *range(9, 19)]),
        ("h265", lose(7), (), [*range(7), *range(9, 19)]),
        ("h265", lose(5), (), [*range(4), *range(9, 19)]),
        ("h264 slices", lose_slice, (), [*range(6), *range(10, 20)]),
        ("h264 refresh", lose(3), (), [0, 1, 2]),
        ("h264 B", list, (), []),
    ],
)
def test_the_results_are_those_of_the_pixels(tmp_path, replay, name, change, flags, packets):
    bag = write_bag(tmp_path, name[:4], change(stream(name)))
    results, done, sent = replay(bag, *flags)
    assert results == replay(bag, *flags, out="pixels", pixels=True)[0]
    assert (sent, "decoded here" in done.stderr) == (packets, False)


@pytest.mark.parametrize(("suffix", "count"), [("mp4", COUNT), ("mkv", COUNT), ("ts", COUNT - 1)])
def test_files_are_sent_as_packets(tmp_path, replay, suffix, count):
    (folder := tmp_path / "log").mkdir()
    Rig([FRONT]).save(folder / "rig.json")
    videos.write_file(folder / f"front.{suffix}", PICTURES, "libx265", b_frames=0)
    results, _, sent = replay(folder)
    assert (results, sent) == (replay(folder, out="pixels", pixels=True)[0], ALL[:count])


TEMPORAL = "--outputs=joined_grid", "--stationary"


@pytest.mark.parametrize(("model", "flags"), [("plain", ()), ("temporal", TEMPORAL)])
def test_the_client_decodes_what_the_server_refuses(tmp_path, replay, model, flags):
    """One packet is lost, which the client sees. A later one is cut, which only a decoder sees."""
    packets = list(stream("h264"))
    packets[11] = 11, packets[11][1][: len(packets[11][1]) // 2]
    bag = write_bag(tmp_path, "h264", lose(2)(packets))
    results, done, _ = replay(bag, *flags, model=model)
    wanted, plain, _ = replay(bag, *flags, model=model, out="pixels", pixels=True)
    assert (results, done.stdout) == (wanted, plain.stdout)
    assert "its video is decoded here, since the server says" in done.stderr


@pytest.mark.parametrize(("model", "more"), [("plain", ()), ("temporal", TEMPORAL)])
@pytest.mark.parametrize("begun", ["by the server", "by the client", "in format 3"])
def test_a_replay_resumes_whoever_decoded_it(tmp_path, server_flags, replay, begun, model, more):
    bag = write_bag(tmp_path, "h265", stream("h265"))
    wanted = replay(bag, *more, model=model, out="whole")[0]
    first = {"model": model, "pixels": begun == "in format 3"}
    if begun == "by the client":
        with Server(*server_flags, "--plugin-dir", tmp_path) as bare:
            assert not replay(bag, *more, "--end=1.3", target=bare.target, **first)[2]
    else:
        replay(bag, *more, "--end=1.3", **first)
    results, done, sent = replay(bag, *more, model=model)
    assert (results, sent) == (wanted, [] if first["pixels"] else ALL[10:])
    assert done.stdout.startswith("7 frames written, 13 already there")


def test_a_replica_with_no_decoder(tmp_path, server_flags, replay, monkeypatch):
    bag = write_bag(tmp_path, "h265", stream("h265"))
    monkeypatch.setattr(Client, "video_codecs", lambda _: ("h265",))  # as another replica says
    with Server(*server_flags, "--plugin-dir", tmp_path) as bare:
        results, done, _ = replay(bag, target=bare.target)
    assert (results, done.returncode) == (replay(bag, out="pixels", pixels=True)[0], 0)


def test_an_earlier_packet_that_changes_makes_later_results_stale(tmp_path, replay):
    packets = list(stream("h264"))
    replay(write_bag(tmp_path, "h264", packets))
    packets[7] = 7, packets[7][1] + b"\0\0\1\x0c\xff\x80"  # filler data
    assert "3 results were replaced" in replay(write_bag(tmp_path, "h264", packets))[1].stdout


def test_pictures_far_from_a_key_frame_are_decoded_in_the_client(tmp_path, replay, monkeypatch):
    monkeypatch.setattr(coded_image, "MOST_GROUP_PACKETS", 4)
    results, _, sent = replay(bag := write_bag(tmp_path, "h265", stream("h265")))
    assert results == replay(bag, out="pixels", pixels=True)[0]
    assert sent == [n for n in ALL if n % 5 < 4]
