"""A GPU that runs out of memory, dies or hangs."""

import numpy as np
import pytest
from grpc import StatusCode

from examples.local_server import Server
from tests.e2e.stage import ONE_SLOT, Stream, Unary, code_of, frame, value_in
from tests.e2e.wire import RESOURCE_EXHAUSTED, tensor

UNAVAILABLE = StatusCode.UNAVAILABLE.value[0]
on_a_gpu = pytest.mark.parametrize("backend", ["cuda"], indirect=True)


def assert_dies(stage, calls, text):
    for call in calls:
        status = call.result().status
        assert (status.code, text in status.message) == (UNAVAILABLE, True), status
    assert stage.process.wait(90) == 1
    stage.stop()
    assert text in stage.log[-1]
    stage.expected_exit = 1


def test_a_hung_lane_fails_what_is_in_flight_and_ends_the_process(start):
    stage = start(*ONE_SLOT, "--lane-timeout-seconds", "3")
    calls = stage.hold(), Unary(stage.client, frame()), Stream(stage.client, frame())
    watch = stage.client.channel.unary_stream("/grpc.health.v1.Health/Watch")(b"")
    assert [next(watch), next(watch)] == [b"\x08\x01", b"\x08\x02"]  # serving, and then not
    assert_dies(stage, calls, "a lane has hung")
    assert code_of(calls[2].result) == StatusCode.UNAVAILABLE


def test_waiting_for_a_slow_network_is_not_a_hang(start):
    stage = start("--lane-timeout-seconds", "3")
    stage.order("slow").touch()
    stream = Stream(stage.client, None)
    for value in range(8):  # the last waits for four seconds of others' runs
        stream.send(frame(value))
    assert [value_in(stream.result()) for _ in range(8)] == list(range(8))


def test_a_frame_that_outlasts_the_grace_does_not_keep_the_process(start):
    stage = start("--grace-seconds", "0")
    held = stage.hold()
    assert stage.stop() == 0
    assert "a frame that is still running" in stage.log[-1]
    assert code_of(held.result) != StatusCode.OK


@on_a_gpu
def test_a_sticky_error_does_likewise(start):
    stage = start(*ONE_SLOT)
    calls = stage.hold(), Unary(stage.client, frame()), Stream(stage.client, frame())
    stage.await_total(2, "bevserve_queue_frames")
    stage.order("trap").touch()
    stage.release()
    assert_dies(stage, calls, "the GPU has failed")


@on_a_gpu
def test_running_out_of_memory_fails_that_frame_alone(start):
    stage = start(*ONE_SLOT, "--device-pool-mib", "64")
    wide = frame()
    wide.inputs[1].CopyFrom(tensor("features", np.ones((1, 1, 1, 32))))
    before, failed, after = stage.client.batch("big", [frame(1), wide, frame(3)])
    assert (value_in(before), value_in(after)) == (1, 3)
    assert failed.status.code == RESOURCE_EXHAUSTED
    assert "--device-pool-mib" in failed.status.message
    stage.await_idle()


@on_a_gpu
def test_a_build_without_code_for_the_gpu_says_what_it_has(backend, monkeypatch):
    # With these the driver can use neither the machine code nor the PTX.
    monkeypatch.setenv("CUDA_FORCE_PTX_JIT", "1")
    monkeypatch.setenv("CUDA_DISABLE_PTX_JIT", "1")
    with pytest.raises(RuntimeError, match=r"this build has code for compute capability \d+\.\d"):
        Server("--backend", "auto")
