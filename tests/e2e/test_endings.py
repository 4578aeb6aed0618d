"""However a call ends, its slot and bytes come back, and the next frame is right."""

import signal
import urllib.error
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from grpc import StatusCode

from tests.e2e.http2 import RawCall, prefix
from tests.e2e.scenes import random_tensors, ring_rig
from tests.e2e.stage import ONE_SLOT, Stream, Unary, code_of, frame, until, value_in
from tests.e2e.wire import Client, grid_of, pb, read_rig, tensor_frame

both_kinds = pytest.mark.parametrize("kind", [Unary, Stream])
METHODS = {Unary: "Infer", Stream: "InferStream"}


def assert_healthy(stage):
    stage.await_idle()
    assert value_in(Unary(stage.client, frame(42)).result()) == 42


def is_ready(stage):
    try:
        return stage.get("/readyz") == "ok\n"
    except urllib.error.HTTPError:
        return False


@both_kinds
def test_success(start, kind):
    stage = start()
    call = kind(stage.client, frame(7))
    assert value_in(call.result()) == 7
    if kind is Stream:
        call.close()
    assert call.call.code() == StatusCode.OK
    assert_healthy(stage)


@both_kinds
def test_an_error_fails_its_frame_alone(start, kind):
    stage = start()
    stage.order("fail").touch()
    call = kind(stage.client, frame())
    assert "the head failed: told to fail" in call.result().status.message
    stage.order("fail").unlink()
    if kind is Stream:
        call.send(frame(2))
        assert value_in(call.result()) == 2
        call.close()
    assert_healthy(stage)


@both_kinds
def test_cancelled_while_running_and_while_queued(start, kind):
    stage = start(*ONE_SLOT)
    running, queued = stage.hold(kind), kind(stage.client, frame())
    stage.await_total(1, "bevserve_queue_frames")
    running.call.cancel()
    queued.call.cancel()
    # A call that starts later on the same connection is handled after the cancellation.
    stage.client.models()
    stage.release()
    assert_healthy(stage)
    assert stage.total("bevserve_frames_total") == 3


@both_kinds
def test_expired_work_never_runs(start, kind):
    stage = start(*ONE_SLOT)
    running = stage.hold()
    stage.client.models()
    expiring = kind(stage.client, frame(), timeout=1)
    assert code_of(expiring.result) == StatusCode.DEADLINE_EXCEEDED
    stage.client.models()
    stage.release()
    assert value_in(running.result()) == 1
    assert_healthy(stage)
    assert stage.total("bevserve_plan_cache_lookups_total") == 2


@both_kinds
def test_shutdown_finishes_accepted_work(start, kind):
    stage = start(*ONE_SLOT, "--grace-seconds", "600")
    running, queued = stage.hold(kind, 1), kind(stage.client, frame(2))
    idle = Stream(stage.client, None)
    watch = stage.client.channel.unary_stream("/grpc.health.v1.Health/Watch")(b"")
    serving, not_serving = b"\x08\x01", b"\x08\x02"
    assert next(watch) == serving
    stage.await_total(1, "bevserve_queue_frames")
    stage.await_total(3, "bevserve_open_calls")

    stage.process.send_signal(signal.SIGTERM)
    assert code_of(idle.result) == StatusCode.UNAVAILABLE
    assert next(watch) == not_serving
    assert not is_ready(stage)
    assert code_of(Unary(Client(stage), frame()).result) == StatusCode.UNAVAILABLE
    stage.release()
    assert [value_in(call.result()) for call in (running, queued)] == [1, 2]
    if kind is Stream:
        assert code_of(running.result) == StatusCode.UNAVAILABLE
    assert stage.process.wait(90) == 0


def never_read(stage, kind):
    call = RawCall(stage, METHODS[kind])
    if kind is Unary:
        messages = [pb.InferRequest(model="big", frames=[frame()] * 16)]
    else:
        messages = [pb.InferStreamRequest(settings={"model": "big"}, frame=frame())] * 40
    data = b"".join(prefix(m.ByteSize()) + m.SerializeToString() for m in messages)
    call.send(data, last=kind is Unary)
    until(lambda: stage.total("bevserve_frames_total", "OK") > 0)
    return call


@both_kinds
def test_shutdown_does_not_wait_past_its_grace_for_a_client(start, kind):
    stage = start("--grace-seconds", "0.2", "--stall-seconds", "600")
    call = never_read(stage, kind)
    assert stage.stop() == 0
    assert "cancelling the calls that are still open" in "".join(stage.log)
    call.die()


@both_kinds
def test_a_client_that_never_reads_is_disconnected(start, kind):
    stage = start(*ONE_SLOT, "--stall-seconds", "2")
    call = never_read(stage, kind)
    assert value_in(Unary(stage.client, frame(5)).result()) == 5
    assert_healthy(stage)
    call.die()


def test_a_live_client_that_leaves_its_replies_unread_is_cancelled(start):
    stage = start("--stall-seconds", "0.5")
    message = pb.InferStreamRequest(settings={"model": "big"}, frame=frame())
    replies = stage.client.stream_messages([message] * 100)
    stage.await_total(1, "bevserve_stalled_calls_total")
    assert_healthy(stage)
    assert code_of(lambda: list(replies)) == StatusCode.CANCELLED


def test_a_request_that_stalls_loses_its_place(start):
    stage = start("--stall-seconds", "0.2")
    call = RawCall(stage, "Infer")
    call.send(prefix(1000) + bytes(10))
    call.await_end()
    assert_healthy(stage)


def test_the_checkpoints_grid_survives_deadlines_and_dead_clients(start, samples):
    stage = start("--stall-seconds", "2")
    folder = samples / "bevdet-golden"
    golden = tensor_frame(
        read_rig(folder), np.load(folder / "depth.npy"), np.load(folder / "features.npy")
    )
    deaf = never_read(stage, Stream)
    small = tensor_frame(ring_rig(1), *random_tensors(1, 8, dtype=np.float16))
    request = pb.InferRequest(model="bevdet-r50", frames=[small]).SerializeToString()
    infer = stage.client.channel.unary_unary("/bevserve.v1.BevService/Infer")

    def hurried(i):
        if i % 100 == 0:
            dying = RawCall(stage, ("Infer", "InferStream")[i // 100 % 2])
            dying.send(prefix(len(request)) + request[: i * len(request) // 10_000])
            dying.die()
        return code_of(lambda: infer(request, timeout=(1 + i % 4) / 1000))

    with ThreadPoolExecutor(8) as threads:
        codes = set(threads.map(hurried, range(10_000)))
    assert StatusCode.DEADLINE_EXCEEDED in codes
    stage.await_idle()
    deaf.die()
    grid = grid_of(stage.client.infer("bevdet-r50", golden))
    assert np.abs(grid - np.load(folder / "expected.npy")).max() <= 2e-4
