"""Requests that ask for far more memory than they take. benchmarks/memory_bench.py measures it."""

import resource
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from examples.local_server import Server
from tests.e2e.http2 import RawCall, prefix
from tests.e2e.scenes import axis_rig, pixel_frame, point_frame, ring_rig
from tests.e2e.stage import ONE_SLOT, Stream, Unary, frame, until, value_in
from tests.e2e.wire import RESOURCE_EXHAUSTED, Client, encode, grid_of, image, pb, rig_message


def crowded_frame():
    """For `surround`: 32 tiny cameras, with all of their 86 million points in the grid."""
    rig = ring_rig(32) | {"ego_to_grid": np.diag([1e-3, 1e-3, 1e-3, 1])}
    for camera in rig["cameras"]:
        camera.update(width=11, height=6, distortion=None)
    images = [image(camera["name"], "GREY8", bytes(66)) for camera in rig["cameras"]]
    return pb.Frame(rig=rig_message(rig), inputs=images)


def grey_frame(side, kind="PNG", **options):
    file = encode(Image.new("L", (side, side), "grey"), kind, **options)
    return pixel_frame(image("c", kind, file), side, side)


@pytest.mark.parametrize(("kind", "side"), [("PNG", 5000), ("JPEG", 3000)])
def test_a_frame_that_can_never_fit_fails_alone(backend, config, kind, side):
    with Server("--backend", backend, "--config", config, "--work-mib", "64") as server:
        frames = [grey_frame(100), grey_frame(side, kind), grey_frame(100)]
        client = Client(server)
        for results in client.batch("pixels", frames), client.stream("pixels", frames):
            assert [result.status.code for result in results] == [0, RESOURCE_EXHAUSTED, 0]
            assert "--work-mib is 64" in results[1].status.message


def test_a_cpu_plan_is_charged_too():
    with Server("--backend", "cpu", "--work-mib", "512") as server:
        assert Client(server).infer("surround", crowded_frame()).status.code == RESOURCE_EXHAUSTED


def test_large_frames_take_turns_and_their_buffers_are_given_back(backend, config):
    with Server("--backend", backend, "--config", config, "--work-mib", "256") as server:
        for result in Client(server).batch("pixels", [grey_frame(7000)] * 3):
            assert grid_of(result).any()
        assert server.metrics()['bevserve_pinned_allocations_total{use="input"}'] == 1
        until(lambda: server.metrics()['bevserve_pinned_bytes{use="input"}'] == 0)


@pytest.mark.parametrize("model", ["pixels", "surround"])
def test_running_out_of_memory_fails_only_that_frame(config, model):
    if model == "pixels":  # its pixels fit, and then the decoder's coefficients do not
        flags, hungry = ("--config", config), grey_frame(9000, "JPEG", progressive=True)
    else:
        flags, hungry = (), crowded_frame()
    with Server("--backend", "cpu", *ONE_SLOT, *flags) as server:
        client = Client(server)
        assert grid_of(client.infer("bevdet-r50", point_frame(axis_rig()))).any()
        cap = int(server.memory_mib("VmSize") + 300) << 20
        resource.prlimit(server.process.pid, resource.RLIMIT_AS, (cap, cap))
        assert client.infer(model, hungry).status.code == RESOURCE_EXHAUSTED
        assert grid_of(client.infer("bevdet-r50", point_frame(axis_rig()))).any()


def test_a_stream_is_not_read_while_its_unsent_replies_hold_long_ids(start):
    stage = start(*ONE_SLOT)
    stream = stage.hold(Stream)
    message = frame(2)
    message.id = "x" * (2 << 20)
    for _ in range(5):
        stream.send(message)
    stage.await_total(1, "bevserve_queue_frames")
    until(lambda: stage.total("bevserve_receive_bytes") // 2**20 == 6)  # the request, and two ids
    assert stage.total("bevserve_queue_frames") == 1
    stage.release()
    assert [len(stream.result().id) for _ in range(6)] == [0] + [2 << 20] * 5


def test_streams_wait_for_room_and_a_bystander_is_served(backend, config):
    side, streams = 1500, 20  # with nine frames in the server for each, over four times the quota
    message = pixel_frame(image("c", "RGB8", bytes([99]) * (3 * side * side)), side, side)
    messages = [pb.InferStreamRequest(settings={"model": "pixels"}, frame=message)] * 10
    flags = "--receive-mib", "256", "--max-message-mib", "16"
    with Server("--backend", backend, "--config", config, *flags) as server:

        def send():
            return [reply.result.status.code for reply in Client(server).stream_messages(messages)]

        with ThreadPoolExecutor(streams) as pool:
            sent = [pool.submit(send) for _ in range(streams)]
            bystander = Client(server)
            while not all(stream.done() for stream in sent):
                assert grid_of(bystander.infer("pixels", grey_frame(100))).any()
        assert [stream.result() for stream in sent] == [[0] * 10] * streams
        until(lambda: server.metrics()["bevserve_receive_bytes"] == 0)


def test_calls_that_stay_silent_do_not_keep_the_room_they_reserved(start):
    stage = start()
    silent = [RawCall(stage, "InferStream") for _ in range(40)]
    silent[0].send(prefix(100))
    stage.await_total(40, "bevserve_open_calls")
    assert value_in(Stream(stage.client, frame(3)).result()) == 3
    for call in silent:
        call.die()


def test_a_call_that_waits_for_room_can_be_cancelled(start):
    stage = start(*ONE_SLOT, "--receive-mib", "32")
    message = frame(2)
    message.id = "x" * (7 << 20)
    calls = [stage.hold()]
    for queued in (1, 2):
        calls.append(Unary(stage.client, message))
        stage.await_total(queued, "bevserve_queue_frames")
    waiting = [Unary(stage.client, frame()), Stream(stage.client, frame())]
    stage.await_total(2, "bevserve_receive_waiting_calls")
    for call in waiting:
        call.call.cancel()
    stage.await_total(3, "bevserve_open_calls")
    stage.release()
    assert [value_in(call.result()) for call in calls] == [1, 2, 2]
    stage.await_idle()
