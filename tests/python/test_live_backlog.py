"""Which of a live stream's frames are sent whole, and when its source is read."""

from collections import deque
from types import SimpleNamespace

import pytest
from grpc import StatusCode

from bevserve import Frame, ServerError, VideoPacket, _calls, _live_backlog
from bevserve._connection import Retries
from bevserve._live_backlog import LiveBacklog
from bevserve._live_window import LiveWindow
from bevserve._wire import pb
from bevserve.shared import Range
from tests.e2e.scenes import axis_rig
from tests.python.test_streams import frame

ANSWER = pb.InferStreamResponse(result={"id": "any"}).SerializeToString()


def backlog_of(window=8):
    return LiveBacklog(window, Retries("nowhere", 8))


def add(backlog, *numbers, **fields):
    for n in numbers:
        backlog.add(_calls.stream_request(frame(n), {})._replace(**fields))


def sent(backlog):
    """The frames that may go now. Those that were dropped are in brackets."""
    names = []
    while backlog.can_take(backlog.call):
        message = pb.InferStreamRequest.FromString(backlog.take(backlog.call)).frame
        assert not (message.dropped and message.inputs)
        names.append(f"({message.id})" if message.dropped else message.id)
    return " ".join(names)


def test_a_newer_frame_replaces_one_beyond_the_window():
    backlog = backlog_of()
    add(backlog, *range(5))
    assert sent(backlog) == "0 1 (2) (3)"
    backlog.answer(ANSWER)
    assert sent(backlog) == "4"


def test_an_unreadable_frame_replaces_none():
    backlog = backlog_of(2)
    add(backlog, 0, 1)
    backlog.add(_calls.stream_request(Frame(axis_rig(), [b"?"], id="bad"), {}))
    assert sent(backlog) == "0"
    backlog.answer(ANSWER)
    assert sent(backlog) == "1 bad"


def test_only_the_newest_frame_is_whole_after_a_reconnection():
    backlog = backlog_of()
    add(backlog, 0, 1)
    assert sent(backlog) == "0 1"
    backlog.end_call(ServerError(StatusCode.UNAVAILABLE, "gone"))
    add(backlog, 2)
    assert sent(backlog) == "(0) (1) 2"


def test_an_endless_source_is_paced_and_then_stopped():
    backlog, request, count = backlog_of(), _calls.stream_request(frame(0), {}), 0
    while backlog.has_room() and count < 5000:
        backlog.add(request)
        count += 1
        assert bool(backlog.rest_seconds()) == (count > 2)
    assert count == 4096
    assert sum(len(each.message) for each in backlog._requests) < 4 * len(request.message)


def test_a_source_cannot_come_round_to_shared_memory_that_is_in_use():
    backlog = backlog_of(4)
    add(backlog, *range(4), regions=frozenset("r"))
    assert sent(backlog) == "0 1 (2)"
    for _ in range(2):
        assert not backlog.has_room()
        backlog.answer(ANSWER)
        assert backlog.has_room()
        add(backlog, 4, regions=frozenset("r"))
    assert backlog.has_room()  # frame 2 is unanswered, but has given its memory back


def test_a_frame_that_waits_for_its_reply_to_is_replaced_and_gives_it_back():
    backlog = backlog_of()
    add(backlog, 0, 1, 2, reply_to=Range("r", 0, 16))
    assert sent(backlog) == "0 (1)"
    backlog.answer(ANSWER)
    assert not sent(backlog)
    backlog.release_result()
    assert sent(backlog) == "2"


@pytest.mark.parametrize(
    ("seconds", "sizes"), [(lambda n: 0.3, {7}), (lambda n: 0.2 * n, {1, 2})], ids=["long", "slow"]
)
def test_the_window_opens_on_a_long_link_and_not_on_a_slow_one(seconds, sizes):
    window, seen = LiveWindow(7), []
    window.note_answer(seconds(1), 1)
    for _ in range(100):
        window.note_answer(seconds(window.size), window.size)
        seen.append(window.size)
    assert set(seen[10:]) == sizes


def send_video(monkeypatch, bytes_per_second, round_trip, key_interval=20):
    """A 10 Hz camera that needs 100 kB/s, on a simulated link. Gives the answers' ages."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(_live_backlog, "time", clock)
    backlog, under_way, ages, link_is_free, decoded = backlog_of(), deque(), [], 0, -1
    for tick in range(3000):
        clock.now = tick / 100
        if not tick % 10:
            kind = b"\x41" if (n := tick // 10) % key_interval else b"\x65"
            packet = VideoPacket(b"\0\0\1" + kind * 10_000, "h264", n)
            backlog.add(_calls.stream_request(Frame(axis_rig(), [packet]), {}))
        while under_way and under_way[0][0] <= clock.now:
            message = under_way.popleft()[1]
            status = {"code": StatusCode.ABORTED.value[0] * message.dropped}
            reply = pb.InferStreamResponse(result={"status": status})
            result = backlog.answer(reply.SerializeToString())
            assert result.needs_key_frame == ("front",) * ("skips" in str(result.error))
            for packet in message.inputs:
                assert packet.packet_index == decoded + 1 or not packet.packet_index % key_interval
                decoded = packet.packet_index
            ages += [] if message.dropped else [clock.now - decoded / 10]
        while backlog.can_take(0):
            request = backlog.take(0)
            link_is_free = max(link_is_free, clock.now) + len(request) / bytes_per_second
            message = pb.InferStreamRequest.FromString(request).frame
            under_way.append((link_is_free + round_trip, message))
    return ages


@pytest.mark.parametrize("key_interval", [20, 100])
@pytest.mark.parametrize(("share", "oldest"), [(0.8, 1.5), (0.5, 1.5), (0.1, 3)])
def test_video_on_a_slow_link_skips_to_key_frames(monkeypatch, share, oldest, key_interval):
    ages = send_video(monkeypatch, share * 1e5, 0.01, key_interval)
    assert len(ages) >= 300 / key_interval
    assert max(ages) < oldest


def test_video_on_a_long_wide_link_soon_loses_no_frame(monkeypatch):
    ages = send_video(monkeypatch, 1e7, 0.3)
    assert len(ages) > 250
    assert max(ages[-250:]) < 0.35
