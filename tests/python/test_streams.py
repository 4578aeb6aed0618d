"""Each test runs with the blocking client and with the one for asyncio."""

import asyncio
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import grpc
import numpy as np
import pytest
from grpc import StatusCode

from bevserve import AsyncClient, Client, Frame, InputError, ServerError
from examples.local_server import Server
from tests.e2e.scenes import axis_rig, point_tensors
from tests.e2e.stage import ONE_SLOT, until


def blocking(target, model, frames, retries=8, **options):
    with Client(target, retries=retries) as client:
        yield from client.stream(model, frames, **options)


def with_asyncio(target, model, frames, retries=8, **options):
    async def source():
        rest = iter(frames)
        while frame := await asyncio.to_thread(next, rest, None):
            yield frame

    async def results():
        async with AsyncClient(target, retries=retries) as client:
            async for result in client.stream(model, source(), **options):
                yield result

    with asyncio.Runner() as runner:
        rest = results()

        async def step():
            return await anext(rest, None)

        while result := runner.run(step()):
            yield result


@pytest.fixture(params=[blocking, with_asyncio])
def stream(request):
    return request.param


def frame(n):
    depth, features = point_tensors()
    return Frame(axis_rig(), depth=depth, features=features / 5 * n, id=str(n))


def values(results):
    return [(int(result.id), result.array.sum()) for result in results]


def test_results_come_in_order_and_a_bad_frame_fails_alone(server, stream):
    frames = [frame(n) for n in range(20)]
    frames[7].depth = frames[7].depth[:, :3]
    results = list(stream(server.target, "bevdet-r50", frames))
    assert results[7].error.code == StatusCode.INVALID_ARGUMENT
    with pytest.raises(ServerError, match="shape"):
        np.asarray(results.pop(7))
    assert values(results) == [(n, n) for n in range(20) if n != 7]
    assert list(stream(server.target, "bevdet-r50", [])) == []


@pytest.mark.parametrize("image", [b"", None, b"?", np.zeros((0, 0, 3), np.uint8)], ids=repr)
def test_an_image_that_cannot_be_read_fails_its_frame_alone(server, stream, image):
    frames = [frame(1), Frame(axis_rig(), {"front": image}, id="2"), frame(3)]
    first, failed, last = stream(server.target, "bevdet-r50", frames)
    assert (failed.id, failed.error.code) == ("2", StatusCode.INVALID_ARGUMENT)
    assert "front" in str(failed.error)
    assert values([first, last]) == [(1, 1), (3, 3)]


def test_a_results_repr_shows_its_warnings(client):
    result = client.infer_frame("bevdet-r50", replace(frame(1), rig=axis_rig((500, 400, 1500))))
    assert result.warnings[0].message in repr(result)


def test_a_result_does_not_wait_for_the_next_frame(server, stream):
    answered = threading.Semaphore(0)

    def frames():
        for n in range(3):
            yield frame(n)
            assert answered.acquire(timeout=60)

    for n, result in enumerate(stream(server.target, "bevdet-r50", frames())):
        assert result.id == str(n)
        answered.release()


def test_no_more_than_the_window_is_drawn(server, stream):
    drawn = []
    endless = (drawn.append(n) or frame(n) for n in itertools.count())
    results = stream(server.target, "bevdet-r50", endless, window=3)
    for answered, _ in enumerate(itertools.islice(results, 30), 1):
        assert len(drawn) <= answered + 3
    results.close()
    until(
        lambda: (
            not any(v for k, v in server.metrics().items() if k.startswith("bevserve_open_calls"))
        )
    )


@pytest.mark.parametrize(("rooms", "window"), [(1, 1), (1, 8), (3, 3), (4, 3)])
def test_frames_may_share_a_reply_to(sharing, stream, rooms, window):
    with Client(sharing.target) as client:
        memory = client.shared_memory(rooms << 17)
        arrays = [memory.array(1 << 17) for _ in range(rooms)]
        frames = [replace(frame(n), reply_to=arrays[n % rooms]) for n in range(12)]
        seen = []
        for result in stream(sharing.target, "bevdet-r50", frames, window=window):
            # A later frame that had been sent too soon would be written by the end of this call.
            client.infer_frame("bevdet-r50", frame(0))
            seen += values([result])
    assert seen == [(n, n) for n in range(12)]


def test_the_sources_error_follows_the_results_before_it(server, stream):
    results = stream(server.target, "bevdet-r50", [frame(1), frame(2), Frame(axis_rig(), [7])])
    assert values(itertools.islice(results, 2)) == [(1, 1), (2, 2)]
    with pytest.raises(InputError, match="front"):
        next(results)
    # The refusal races with the frames that follow the settings.
    for _ in range(20):
        with pytest.raises(ServerError, match="is not among"):
            list(stream(server.target, "nope", map(frame, range(8))))


def test_asyncio_finds_the_status_behind_an_internal_error_whatever_its_text():
    endings = iter([(StatusCode.INTERNAL, "any words"), (StatusCode.NOT_FOUND, "the real cause")])
    method = grpc.stream_stream_rpc_method_handler(lambda _, call: call.abort(*next(endings)))
    service = grpc.method_handlers_generic_handler(
        "bevserve.v1.BevService", {"InferStream": method}
    )
    stand_in = grpc.server(ThreadPoolExecutor(1), [service])
    port = stand_in.add_insecure_port("127.0.0.1:0")
    stand_in.start()
    try:
        with pytest.raises(ServerError, match="the real cause"):
            list(with_asyncio(f"127.0.0.1:{port}", "m", [frame(1)]))
    finally:
        stand_in.stop(None).wait()


def test_it_moves_to_another_server(stream):
    with Server("--backend", "cpu") as first:
        results = stream(first.target, "bevdet-r50", map(frame, range(40)), retries=100)
        seen = values(itertools.islice(results, 5))
        first.process.kill()
    with Server("--backend", "cpu", listen=first.target):
        assert seen + values(results) == [(n, n) for n in range(40)]


def test_it_gives_up_when_no_server_comes(stream):
    with Server("--backend", "cpu") as server:
        pass
    with pytest.raises(ServerError, match="no bevserve answered"):
        list(stream(server.target, "bevdet-r50", [frame(1)], retries=2))


def test_a_live_stream_reports_what_it_drops(start, stream):
    stage = start(*ONE_SLOT)
    held = stage.hold()

    def frames():
        for n in range(5):
            yield Frame(
                axis_rig(), depth=np.ones((1, 1, 1, 1)), features=np.ones((1, 1, 1, 1)), id=str(n)
            )
        stage.await_total(2, "bevserve_frames_total", "ABORTED")
        stage.release()

    results = stream(stage.target, "row", frames(), live=True)
    dropped = [
        result.id for result in results if result.error and result.error.code == StatusCode.ABORTED
    ]
    assert dropped == ["2", "3"]
    assert held.result().status.code == 0
