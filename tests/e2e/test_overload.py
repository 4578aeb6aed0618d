"""More work than the server has room for."""

import contextlib
import subprocess

import grpc
import pytest
from grpc import StatusCode

from examples.local_server import BIN
from tests.e2e.http2 import RawCall, prefix
from tests.e2e.scenes import axis_rig, point_frame, point_tensors
from tests.e2e.stage import ONE_SLOT, Stream, Unary, code_of, frame, until, value_in
from tests.e2e.wire import Client, pb, write_sample

QUEUED = "bevserve_queue_frames"
REFUSED = "bevserve_calls_total", "RESOURCE_EXHAUSTED"


def test_the_excess_is_refused_while_the_lanes_are_stuck_and_a_greedy_client_leaves_room(start):
    stage = start(*ONE_SLOT, "--queue-frames", "16")
    first = stage.hold()
    greedy = [Unary(stage.client, frame(i)) for i in range(40)]
    until(lambda: sum(unary.call.done() for unary in greedy) == 28)
    stage.await_total(12, QUEUED)
    refused = [unary.call for unary in greedy if unary.call.done()]
    assert {call.code() for call in refused} == {StatusCode.RESOURCE_EXHAUSTED}
    assert ("bevserve-retry", "later") in refused[0].trailing_metadata()

    polite = Unary(Client(stage), frame(99))
    stage.await_total(13, QUEUED)
    stage.release()
    assert (value_in(first.result()), value_in(polite.result())) == (1, 99)
    for i, unary in enumerate(greedy):
        assert unary.call in refused or value_in(unary.result()) == i
    stage.await_idle()


def test_a_full_queue_refuses_a_call_before_its_message_is_sent(start):
    stage = start(*ONE_SLOT, "--queue-frames", "1")
    arriving = RawCall(stage, "Infer")
    stage.await_total(1, "bevserve_queue_arriving_calls")
    RawCall(stage, "Infer").await_end()
    assert stage.total(*REFUSED) == 1
    arriving.die()
    stage.await_idle()


def test_the_queue_is_bounded_in_bytes(start):
    stage = start(*ONE_SLOT, "--queue-mib", "1")
    stage.order("hold").touch()
    infer, one = stage.client.method("unary_unary", "Infer"), [point_frame(axis_rig())]
    held = infer.future(pb.InferRequest(model="wide", frames=one, outputs=[{"name": "zero"}]))
    until(stage.order("held").exists)
    queued = infer.future(pb.InferRequest(model="wide", frames=one * 4))  # 0.64 MiB
    stage.await_total(4, QUEUED)
    with pytest.raises(grpc.RpcError, match="the server is busy"):
        Client(stage).batch("wide", one * 4)
    stage.release()
    assert [result.status.code for result in held.result().results] == [0]
    assert [result.status.code for result in queued.result().results] == [0] * 4


@pytest.mark.parametrize("method", ["Infer", "InferStream"])
def test_a_message_that_never_ends_is_cut_off_at_the_cap_on_received_bytes(start, method):
    stage = start("--receive-mib", "32", "--max-message-mib", "16")
    endless = RawCall(stage, method)
    mebibytes = 0
    with contextlib.suppress(ConnectionError):
        endless.send(prefix(2**31 - 1))
        while endless.send(bytes(2**20)):
            mebibytes += 1
            assert mebibytes < 128
    stage.await_idle()
    until(lambda: code_of(stage.client.models) == StatusCode.OK)  # it has paused new connections
    assert value_in(Unary(stage.client, frame(3)).result()) == 3


def test_streams_are_limited_in_number(start):
    stage = start("--max-streams", "1")
    first = Stream(stage.client, frame(1))
    assert value_in(first.result()) == 1
    assert code_of(Stream(Client(stage), frame(2)).result) == StatusCode.RESOURCE_EXHAUSTED
    first.close()
    stage.await_idle()
    assert value_in(Stream(stage.client, frame(3)).result()) == 3


def test_a_lossless_stream_outwaits_a_full_queue_and_a_bad_frame(start):
    stage = start(*ONE_SLOT, "--queue-frames", "2")
    stream = stage.hold(Stream)
    for i in range(2, 50):
        stream.send(pb.Frame() if i == 20 else frame(i))
    stream.close()
    stage.await_total(1, QUEUED)
    stage.release()
    results = [reply.result for reply in stream.call]
    assert results.pop(19).status.code == StatusCode.INVALID_ARGUMENT.value[0]
    assert list(map(value_in, results)) == [i for i in range(1, 50) if i != 20]


def test_bevctl_retries_a_busy_server_but_not_a_message_that_is_too_large(start, tmp_path):
    stage = start(*ONE_SLOT, "--queue-frames", "1", "--max-message-mib", "1")
    depth, features = point_tensors()
    sample = write_sample(tmp_path / "small", axis_rig(), depth=depth, features=features)
    command = [BIN / "bevctl", "infer", "--model", "bevdet-r50", "--target", stage.target]
    calls = stage.hold(), Unary(stage.client, frame())
    stage.await_total(1, QUEUED)
    with subprocess.Popen(
        [*command, sample, "--retries", "100"], stdout=subprocess.PIPE
    ) as patient:
        until(lambda: stage.total(*REFUSED) >= 3)
        stage.release()
        assert b"in the grid" in patient.communicate()[0]
    assert [value_in(call.result()) for call in calls] == [1, 1]

    before = stage.total("bevserve_calls_total", 'method="Infer"')
    large = write_sample(
        tmp_path / "large", axis_rig(), depth=depth, features=features.repeat(999, 3)
    )
    assert "larger than max" in stage.bevctl("infer", large, "--model", "bevdet-r50").stderr
    stage.await_idle()
    assert stage.total("bevserve_calls_total", 'method="Infer"') == before + 1
