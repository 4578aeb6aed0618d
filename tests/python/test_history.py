"""A temporal model's answers across a lost server, with the blocking client and with asyncio."""

import itertools
import json
import tempfile
import threading
from dataclasses import replace

import numpy as np
import pytest
from grpc import StatusCode

from bevserve import Client, EarlierFrame, EgoMotion, Frame, History, ServerError
from examples.local_server import Server
from tests.e2e.vehicle import RIG, VIEW, ego_pose
from tests.python.test_streams import stream

__all__ = ["stream"]

PERIOD_NS = 10**8
HISTORIES = {
    "consecutive": {"frames": 3},
    "spaced": {"frames": 2, "spacing_seconds": 0.3, "align": "warp"},
}
JOINED = {"outputs": ["joined_grid"], "retries": 100}


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    config = tmp_path_factory.mktemp("history") / "models.yaml"
    models = [{"name": name, "channels": 2, "history": h, **VIEW} for name, h in HISTORIES.items()]
    config.write_text(json.dumps({"models": models}))
    return "--backend", "cpu", "--config", config


@pytest.fixture(scope="module")
def server(flags):
    with Server(*flags) as running:
        yield running


def frame(n, bad=False, **fields):
    random, pose = np.random.default_rng(n), ego_pose(n * PERIOD_NS / 1e9)
    return Frame(
        RIG,
        depth=random.random((3, 3 if bad else 16, 12, 16), np.float32),
        features=random.random((3, 12, 16, 2), np.float32),
        ego_motion=EgoMotion(pose, dict.fromkeys(RIG.names, pose)),
        id=str(n),
        timestamp_ns=(n + 1) * PERIOD_NS,
        **fields,
    )


def answers(results):
    """All that must be the same as on an unbroken stream."""
    return [
        (
            r.id,
            r.error.code if r.error else r.array.tobytes(),
            r.history,
            [w.code for w in r.warnings],
        )
        for r in results
    ]


def across_kills(stream, flags, model, frames, cuts, later_flags=None, read=answers, **options):
    """Replaces the server before each of the frames `cuts`, once all earlier ones are answered."""
    replaced = threading.Semaphore(0)

    def source():
        for n, item in enumerate(frames):
            assert n not in cuts or replaced.acquire(timeout=120)
            yield item

    running, seen = Server(*flags), []
    try:
        results = stream(running.target, model, source(), **JOINED | options)
        for cut in cuts:
            seen += read(itertools.islice(results, cut - len(seen)))
            running.process.kill()
            running.stop()
            running = Server(*later_flags or flags, listen=running.target)
            replaced.release()
        return seen + read(results)
    finally:
        running.stop()


def test_a_model_and_its_results_describe_the_history(server):
    with Client(server.target) as client:
        assert client.model("consecutive").history == History(3, None)
        assert client.model("spaced").history == History(2, 0.3)
        frames = [frame(0), frame(1), frame(2), frame(3, reset_history=True)]
        reports = [r.history for r in client.stream("consecutive", frames, outputs=["joined_grid"])]
        assert client.infer_frame("consecutive", frame(0)).history is None
    assert reports[2].frames == (EarlierFrame(1, 2 * PERIOD_NS), EarlierFrame(0, PERIOD_NS), None)
    assert reports[3].frames == (None,) * 3


@pytest.mark.parametrize("model", HISTORIES)
def test_the_answers_are_those_of_an_unbroken_stream(server, flags, stream, model):
    """The cuts come early, just after failures, and twice within the reach of one history."""
    frames = [frame(n, bad=n in (9, 10, 15)) for n in range(24)]
    wanted = answers(stream(server.target, model, frames, **JOINED))
    assert all(wanted[-1][2].frames)
    assert across_kills(stream, flags, model, frames, [1, 11, 12, 17]) == wanted


def test_frames_under_way_at_the_kill_get_the_same_history(server, flags, stream):
    frames = [frame(n) for n in range(40)]
    with Server(*flags) as first:
        results = stream(first.target, "spaced", frames, **JOINED)
        seen = answers(itertools.islice(results, 12))
        first.process.kill()
    with Server(*flags, listen=first.target):
        seen += answers(results)
    assert seen == answers(stream(server.target, "spaced", frames, **JOINED))


@pytest.mark.parametrize("bad", [False, True])
def test_a_reset_outlives_the_server_even_if_its_frame_failed(server, flags, stream, bad):
    frames = [frame(n, bad=bad and n == 4, reset_history=n == 4) for n in range(8)]
    wanted = answers(stream(server.target, "consecutive", frames, **JOINED))
    assert wanted[5][2].frames[1:] == (None, None)
    assert across_kills(stream, flags, "consecutive", frames, [5]) == wanted


def test_shared_memory_may_be_reused_before_the_rebuild(server, flags, stream):
    def frames():
        with Client(address) as client:
            memory = client.shared_memory(1 << 20)
        depth, room = memory.array((3, 16, 12, 16), np.float32), memory.array(1 << 16)
        for n in range(4):
            depth[:] = frame(n).depth
            yield replace(frame(n), depth=depth, reply_to=room)
        depth[:] = 0
        yield from map(frame, range(4, 7))

    def stream_to(target, *arguments, **options):
        nonlocal address
        address = target
        return stream(target, *arguments, **options)

    address = None
    with tempfile.TemporaryDirectory() as folder:
        sharing = *flags, "--shared-memory-socket", f"{folder}/memory"
        seen = across_kills(stream_to, sharing, "consecutive", frames(), [4], window=1)
    assert seen == answers(stream(server.target, "consecutive", map(frame, range(7)), **JOINED))


def test_a_live_stream_starts_afresh_but_keeps_counting(flags, stream):
    frames = map(frame, range(6))
    seen = across_kills(stream, flags, "consecutive", frames, [4], live=True, window=1)
    assert seen[4][2].frames == (None,) * 3
    assert ["history_reset" in answer[3] for answer in seen] == [i == 4 for i in range(6)]
    assert seen[5][2].frames == (EarlierFrame(4, 5 * PERIOD_NS), None, None)


def test_a_history_that_the_new_server_refuses_ends_the_stream(flags, stream, tmp_path):
    other = tmp_path / "models.yaml"
    entry = VIEW | {"name": "consecutive", "channels": 2, "history": {"frames": 3}, "stride": 4}
    other.write_text(json.dumps({"models": [entry]}))
    with pytest.raises(ServerError, match="could not be rebuilt from frame 1") as caught:
        across_kills(stream, flags, "consecutive", map(frame, range(6)), [4], (*flags[:-1], other))
    assert caught.value.code == StatusCode.INVALID_ARGUMENT
