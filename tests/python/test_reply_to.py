"""Frames whose reply_to is in use. A stub server decides when that is, and when calls break."""

import asyncio
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import grpc
import pytest
from grpc import StatusCode

from bevserve import AsyncClient, Client, ServerError
from bevserve._wire import pb
from examples.local_server import Server
from tests.python.test_streams import blocking, frame, with_asyncio

OK, IN_USE = StatusCode.OK, StatusCode.FAILED_PRECONDITION
LOST, TIMED_OUT = StatusCode.UNAVAILABLE, StatusCode.DEADLINE_EXCEEDED


@pytest.fixture
def stub():
    """Each frame takes the next of `outcomes`. LOST and TIMED_OUT end its call unanswered."""
    outcomes = []

    def answer(context):
        code = outcomes.pop(0)
        if code in (LOST, TIMED_OUT):
            context.abort(code, "as the test asked")
        return {"status": {"code": code.value[0]}}

    def infer(_, context):
        return pb.InferResponse(results=[answer(context)]).SerializeToString()

    def stream(requests, context):
        next(requests)
        for _ in requests:
            yield pb.InferStreamResponse(result=answer(context)).SerializeToString()

    methods = {
        "Infer": grpc.unary_unary_rpc_method_handler(infer),
        "InferStream": grpc.stream_stream_rpc_method_handler(stream),
    }
    service = grpc.method_handlers_generic_handler("bevserve.v1.BevService", methods)
    server = grpc.server(ThreadPoolExecutor(4), [service])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield SimpleNamespace(target=f"127.0.0.1:{port}", outcomes=outcomes)
    server.stop(None)


def shared_frame(server):
    with Client(server.target) as client:
        return replace(frame(1), reply_to=client.shared_memory(4096).array(4096))


def unary(target, model, frames):
    with Client(target) as client:
        return [client.infer_frame(model, *frames)]


def unary_with_asyncio(target, model, frames):
    async def call():
        async with AsyncClient(target) as client:
            return [await client.infer_frame(model, *frames)]

    return asyncio.run(call())


@pytest.fixture(params=[unary, unary_with_asyncio, blocking, with_asyncio])
def send(request, stub):
    """Gives the code that the caller sees, once the stub has used up `outcomes`."""

    def send_frame(message, *outcomes):
        stub.outcomes.extend(outcomes)
        try:
            (result,) = request.param(stub.target, "model", [message])
            error = result.error
        except ServerError as raised:
            error = raised
        assert not stub.outcomes
        return error.code if error else OK

    return send_frame


def test_a_frame_waits_only_for_an_abandoned_one(sharing, send):
    message = shared_frame(sharing)
    assert send(message, IN_USE) == IN_USE
    assert send(message, LOST, IN_USE, OK) == OK
    assert send(message, IN_USE) == IN_USE
    assert send(message, TIMED_OUT) == TIMED_OUT
    assert send(shared_frame(sharing), IN_USE) == IN_USE
    assert send(message, IN_USE, IN_USE, OK) == OK


def test_nothing_waits_for_a_region_whose_server_has_gone(send):
    with (
        tempfile.TemporaryDirectory() as folder,
        Server("--backend", "cpu", "--shared-memory-socket", f"{folder}/memory") as server,
    ):
        message = shared_frame(server)
    assert send(message, LOST, IN_USE) == IN_USE
