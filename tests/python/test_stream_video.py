"""Video packets in a stream. The right answers are those for the same pixels, sent raw."""

import json
import pickle
import signal
import threading
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from grpc import StatusCode

from bevserve import (
    Client,
    EgoMotion,
    EncodedFrame,
    Frame,
    InputError,
    LiveRig,
    Rig,
    ServerError,
    VideoPacket,
    _kept_video,
)
from examples.local_server import Server
from examples.video import decode_video
from tests.e2e.test_video import packets_of
from tests.e2e.vehicle import RIG, VIEW, ego_pose
from tests.python import videos
from tests.python.test_history import PERIOD_NS, across_kills, answers
from tests.python.test_streams import stream

__all__ = ["stream"]

COUNT, GRID = 16, {"outputs": ["grid"]}
# The cameras differ in their codecs, and in when their key frames come.
ENCODERS = dict(zip(RIG.names, [("h264", 5), ("h265", 5), ("h265", 7)], strict=True))
BACK, FRONT, LEFT = RIG.names


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    common = {"encoder": "colour", "cameras": RIG.names, "strict_cameras": False, **VIEW}
    models = [common | {"name": "plain"}, common | {"name": "temporal", "history": {"frames": 3}}]
    config = tmp_path_factory.mktemp("video") / "models.yaml"
    config.write_text(json.dumps({"models": models}))
    return "--backend", "cpu", "--config", config


@pytest.fixture(scope="module")
def server(flags):
    with Server(*flags) as running:
        yield running


def is_parameter_set(codec, unit):
    return unit[3] & 31 in (7, 8) if codec == "h264" else unit[3] >> 1 in (32, 33, 34)


@cache
def video(name):
    """Only its first packet has parameter sets."""
    codec, interval = ENCODERS[name]
    first, *rest = packets_of(codec.upper(), COUNT, len(name), (64, 48), more=f"keyint={interval}")
    rest = [b"".join(u for u in videos.units_of(p) if not is_parameter_set(codec, u)) for p in rest]
    return [VideoPacket(data, codec, 100 + n) for n, data in enumerate([first, *rest])]


@cache
def pixels(name):
    return decode_video((packet.data for packet in video(name)), ENCODERS[name][0])


def frame(n, source=video, **others):
    """`others` stand in for a camera's image, or with None leave it out."""
    images = {name: others.get(name, source(name)[n]) for name in RIG.names}
    pose = ego_pose(n * PERIOD_NS / 1e9)
    return Frame(
        RIG,
        {name: image for name, image in images.items() if image is not None},
        ego_motion=EgoMotion(pose, dict.fromkeys(RIG.names, pose)),
        id=str(n),
        timestamp_ns=(n + 1) * PERIOD_NS,
    )


@pytest.fixture(scope="module")
def shown(server):
    """For each result, the frame whose grid it has, or else its code and the cameras that wait."""
    with Client(server.target) as client:
        results = client.stream("plain", (frame(n, pixels) for n in range(COUNT)))
        numbers = {result.array.tobytes(): n for n, result in enumerate(results)}
    assert len(numbers) == COUNT

    def read(results):
        return [
            (r.error.code, *r.needs_key_frame) if r.error else numbers[r.array.tobytes()]
            for r in results
        ]

    return read


def test_a_lost_packet_fails_frames_until_a_key_frame(server, stream, shown):
    frames = [frame(n) for n in range(10) if n != 2]
    both = [(StatusCode.FAILED_PRECONDITION, *RIG.names)] * 2
    one = [(StatusCode.FAILED_PRECONDITION, LEFT)] * 2
    assert shown(stream(server.target, "plain", frames)) == [0, 1, *both, *one, 7, 8, 9]


def test_a_frame_may_bring_several_packets_or_fail_in_the_client(server, stream, shown):
    batch = frame(2, **{name: video(name)[:3] for name in RIG.names})
    unreadable = frame(3, **{FRONT: b"?"})
    late = frame(4, **{FRONT: video(FRONT)[3:5]})
    frames = [pickle.loads(pickle.dumps(EncodedFrame.of(batch))), unreadable, late]
    assert shown(stream(server.target, "plain", frames)) == [2, (StatusCode.INVALID_ARGUMENT,), 4]


def test_mistakes_are_named(server, flags, tmp_path):
    with Client(server.target) as client:
        assert client.video_codecs() == ("h264", "h265")
        with pytest.raises(InputError, match="only a stream takes it"):
            client.infer_frame("plain", frame(0))
        with pytest.raises(InputError, match="give a stream a VideoPacket"):
            client.infer_frame("plain", frame(0, pixels, **{BACK: video(BACK)[0].data}))
    for fields in {"codec": "hevc"}, {"index": -1}, {"index": 0.5}, {"data": "a.h264"}:
        with pytest.raises(InputError, match=next(iter(fields))):
            replace(video(BACK)[0], **fields)
    with Server(*flags, "--plugin-dir", tmp_path) as bare, Client(bare.target) as client:
        (result,) = client.stream("plain", [frame(0)])
        assert (client.video_codecs(), result.error.code) == ((), StatusCode.UNIMPLEMENTED)


@pytest.mark.parametrize(("model", "output"), [("plain", "grid"), ("temporal", "joined_grid")])
def test_the_answers_are_those_of_an_unbroken_stream(server, flags, stream, model, output):
    """The server refuses frame 8, and 12 lacks a camera, whose packet comes with the next."""

    def frames(source, late):
        each = [frame(n, source) for n in range(COUNT)]
        each[8].inputs = {"unknown": np.zeros(1)}
        each[12:14] = frame(12, source, **{FRONT: None}), frame(13, source, **late)
        return each

    wanted = answers(stream(server.target, model, frames(pixels, {}), outputs=[output]))
    sent = frames(video, {FRONT: video(FRONT)[12:14]})
    assert across_kills(stream, flags, model, sent, [3, 9, 12], outputs=[output]) == wanted


def test_a_live_stream_goes_on_at_once_after_a_reconnection(flags, stream, shown):
    frames, options = [frame(n) for n in range(10)], {"live": True, "window": 1, **GRID}
    assert across_kills(stream, flags, "plain", frames, [8], read=shown, **options) == [*range(10)]


def test_past_the_bound_a_new_server_waits_for_a_key_frame(flags, stream, shown, monkeypatch):
    monkeypatch.setattr(_kept_video, "MOST_PACKETS", 5)
    frames = [frame(n) for n in range(8)]
    seen = across_kills(stream, flags, "plain", frames, [6], read=shown, **GRID)
    assert seen == [*range(6), (StatusCode.FAILED_PRECONDITION, LEFT), 7]
    with pytest.raises(ServerError, match=r"history could not be rebuilt .*key frame"):
        across_kills(stream, flags, "temporal", frames, [6])


def test_the_packets_of_dropped_frames_go_with_a_later_one(server, stream, shown):
    """Those before a key frame are never sent, though they had the only parameter sets."""

    def frames():
        server.process.send_signal(signal.SIGSTOP)
        try:
            yield frame(0, pixels)
            yield from map(frame, range(8))
        finally:
            server.process.send_signal(signal.SIGCONT)

    results = stream(server.target, "plain", frames(), live=True, window=2)
    assert shown(results) == [0, *[(StatusCode.ABORTED,)] * 7, 7]


def test_a_live_rig_decodes_the_packets_that_are_in_no_frame(server):
    """Two cameras are three times as quick as the first, and each pushes on its own thread."""
    rig, made = Rig(RIG.cameras, stationary=True), range(1, 14, 3)
    with Client(server.target) as client, LiveRig(client, "plain", rig, deadline_ms=1e4) as live:

        def push(name):
            for n, packet in enumerate(video(name)):
                live.push_image(name, (n + 1) * PERIOD_NS // 3, packet)

        threads = [threading.Thread(target=push, args=[name]) for name in (FRONT, LEFT)]
        for thread in threads:
            thread.start()
        for place, n in enumerate(made):
            live.push_image(BACK, (n + 1) * PERIOD_NS // 3, video(BACK)[place])
            images = [pixels(BACK)[place], pixels(FRONT)[n], pixels(LEFT)[n]]
            result = next(r for r in live if r.timestamp_ns == (n + 1) * PERIOD_NS // 3)
            np.testing.assert_array_equal(result, client.infer("plain", rig, images))
        for thread in threads:
            thread.join()
