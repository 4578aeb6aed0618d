"""Spans, as an OTLP receiver decodes them with OpenTelemetry's own messages."""

import asyncio
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry import propagate, trace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from bevserve import Client, Frame, ServerError
from bevserve.aio import AsyncClient
from examples.local_server import Server
from tests.e2e import vehicle
from tests.e2e.stage import until

TRACE_ID, PARENT_ID = 0x4BF92F3577B34DA6A3CE929D0E0E4736, 0x00F067AA0BA902B7
EXPORTED, DROPPED = (f'bevserve_spans_total{{result="{word}"}}' for word in ("exported", "dropped"))
FRAME = Frame(vehicle.RIG, [vehicle.picture(0, name) for name in vehicle.RIG.names], id="first")


class Collector(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.spans, self.resources, self.status, self.first_statuses = [], [], 200, []
        self.answering = threading.Event()
        self.answering.set()

    def frames(self):
        return [span for span in self.spans if span.kind == span.SPAN_KIND_SERVER]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, collector = self.rfile.read(int(self.headers["Content-Length"])), self.server
        status = collector.status if self.path == "/v1/traces" else 404
        status = collector.first_statuses.pop() if collector.first_statuses else status
        if not collector.answering.is_set():
            collector.answering.wait(90)
            return
        for group in ExportTraceServiceRequest.FromString(body * (status == 200)).resource_spans:
            collector.resources.append(group.resource)
            collector.spans += [span for scope in group.scope_spans for span in scope.spans]
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def collector():
    with Collector() as running:
        threading.Thread(target=running.serve_forever).start()
        yield running
        running.answering.set()
        running.shutdown()


@pytest.fixture
def traced(backend, collector, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    flags = "--backend", backend, "--otlp-endpoint", collector.url, "--log-level", "debug"
    return lambda *more: Server(*flags, *more)


def in_trace(sampled=True):
    flags = trace.TraceFlags(trace.TraceFlags.SAMPLED if sampled else 0)
    return trace.use_span(
        trace.NonRecordingSpan(trace.SpanContext(TRACE_ID, PARENT_ID, False, flags))
    )


def attributes(message):
    return {entry.key: entry.value.string_value for entry in message.attributes}


def test_each_stage_is_a_span_with_the_replys_time(traced, collector):
    with traced() as server, Client(server.target, trace_context=propagate.inject) as client:
        with in_trace():
            result = client.infer_frame("surround", FRAME)
        until(lambda: server.metrics()[EXPORTED] == 1 + len(result.timings))
    (frame,) = collector.frames()
    assert (frame.name, int.from_bytes(frame.parent_span_id)) == ("Infer", PARENT_ID)
    assert {int.from_bytes(span.trace_id) for span in collector.spans} == {TRACE_ID}
    assert (
        attributes(frame).items()
        >= {"bevserve.model": "surround", "bevserve.frame.id": "first"}.items()
    )
    assert attributes(collector.resources[0])["service.name"] == "bevserve"
    assert any(f"in trace {TRACE_ID:032x}" in line for line in server.log)

    stages = {span.name: span for span in collector.spans if span.parent_span_id == frame.span_id}
    seconds = {k: (v.end_time_unix_nano - v.start_time_unix_nano) / 1e9 for k, v in stages.items()}
    assert seconds == pytest.approx(result.timings, abs=1e-8)
    order = [stages[name] for name in ("queue", "decode", "encode", "pool")]
    starts = [span.start_time_unix_nano for span in (frame, *order)]
    assert starts == sorted(starts)
    assert order[-1].end_time_unix_nano <= frame.end_time_unix_nano


def test_streams_and_asyncio_pass_the_context_on(traced, collector):
    async def with_asyncio(target):
        async with AsyncClient(target, trace_context=propagate.inject) as client:
            await client.infer_frame("surround", FRAME)
            return [result async for result in client.stream("surround", [FRAME])]

    with traced() as server, Client(server.target, trace_context=propagate.inject) as client:
        with in_trace():
            results = client.stream("surround", [FRAME] * 2)
            asyncio.run(with_asyncio(server.target))
        assert len(list(results)) == 2
    # The server sends what it has as it stops.
    assert sorted(span.name for span in collector.frames()) == ["Infer"] + ["InferStream"] * 3
    assert {int.from_bytes(span.trace_id) for span in collector.spans} == {TRACE_ID}


def test_the_caller_decides_on_sampling_and_the_ratio_does_otherwise(traced, collector):
    with (
        traced("--trace-ratio", "0") as server,
        Client(server.target, trace_context=propagate.inject) as client,
        Client(server.target, trace_context=lambda h: h.update(traceparent="nonsense")) as confused,
    ):
        client.infer_frame("surround", FRAME)
        confused.infer_frame("surround", FRAME)
        with in_trace(sampled=False):
            client.infer_frame("surround", FRAME)
        with in_trace(), pytest.raises(ServerError):
            client.infer("surround", vehicle.RIG, [b"\xff\xd8"] * 3)
    (failed,) = collector.spans
    assert failed.status.code == failed.status.STATUS_CODE_ERROR
    assert attributes(failed)["bevserve.status"] == "INVALID_ARGUMENT"


@pytest.mark.parametrize(
    ("variables", "frames"),
    [
        ({"EXPORTER_OTLP_ENDPOINT": "{}"}, 1),
        ({"EXPORTER_OTLP_ENDPOINT": "{}/v1/traces"}, 1),
        ({"EXPORTER_OTLP_TRACES_ENDPOINT": "{}/v1/traces", "EXPORTER_OTLP_ENDPOINT": "{}/no"}, 1),
        ({"EXPORTER_OTLP_ENDPOINT": "{}", "SDK_DISABLED": "TRUE"}, 0),
        ({"EXPORTER_OTLP_ENDPOINT": "{}", "TRACES_EXPORTER": "none"}, 0),
        ({"EXPORTER_OTLP_ENDPOINT": "{}", "TRACES_SAMPLER": "always_off"}, 0),
        (
            {
                "EXPORTER_OTLP_ENDPOINT": "{}",
                "TRACES_SAMPLER": "parentbased_traceidratio",
                "TRACES_SAMPLER_ARG": "0",
            },
            0,
        ),
    ],
)
def test_opentelemetrys_variables_are_followed(collector, monkeypatch, variables, frames):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name, value in variables.items():
        monkeypatch.setenv(f"OTEL_{name}", value.format(collector.url))
    with Server("--backend", "cpu") as server, Client(server.target) as client:
        client.infer_frame("surround", FRAME)
    assert len(collector.frames()) == frames


def test_a_batch_is_sent_again_after_a_503(traced, collector):
    collector.first_statuses = [503]
    with traced() as server, Client(server.target) as client:
        client.infer_frame("surround", FRAME)
        until(lambda: server.metrics()[EXPORTED] > 0)
        assert (server.metrics()[DROPPED], len(collector.frames())) == (0, 1)


@pytest.mark.parametrize("trouble", ["hangs", "refuses"])
def test_a_collector_in_trouble_costs_no_frame(traced, collector, trouble):
    if trouble == "hangs":
        collector.answering.clear()
    collector.status = 503
    with traced() as server, Client(server.target) as client:
        until(lambda: client.infer_frame("surround", FRAME) and server.metrics()[DROPPED] > 0)
        assert server.metrics()[EXPORTED] == 0
        collector.status = 200
        collector.answering.set()
        until(lambda: client.infer_frame("surround", FRAME) and server.metrics()[EXPORTED] > 0)
    assert sum("does not take spans" in line for line in server.log) == 1


def test_a_server_whose_collector_is_gone_serves_and_stops(traced, collector):
    collector.shutdown()
    collector.server_close()
    with traced() as server, Client(server.target) as client:
        until(lambda: client.infer_frame("surround", FRAME) and server.metrics()[DROPPED] > 0)
    assert server.process.returncode == 0
