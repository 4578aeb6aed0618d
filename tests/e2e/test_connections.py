"""Frozen peers, idle ones, and more connections than there are descriptors."""

import contextlib
import resource
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from grpc import StatusCode

from examples.local_server import BIN, Server
from tests.e2e.http2 import RawCall
from tests.e2e.scenes import axis_rig, point_frame
from tests.e2e.stage import Stage, Stream, code_of, frame, until, value_in
from tests.e2e.test_endings import is_ready
from tests.e2e.wire import Client, grid_of, write_sample

OPEN = 'bevserve_connections{listener="tcp"}'
LIMIT = 'bevserve_connection_limit{listener="tcp"}'


def ulimit(option, files):
    """A launcher that limits open files: `-Sn` sets the soft limit, and `-n` the hard one too."""
    return "sh", "-c", f'ulimit {option} {files} && exec "$@"', "sh"


def descriptors_of(process):
    """What each open descriptor refers to."""
    targets = []
    for link in Path(f"/proc/{process.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            targets.append(str(link.readlink()))
    return targets


@pytest.fixture
def connect():
    """Opens a TCP connection to HOST:PORT, which lasts until the test ends."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    with contextlib.ExitStack() as stack:
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))

        def connect_to(address):
            host, port = address.split(":")
            return stack.enter_context(socket.create_connection((host, int(port)), timeout=90))

        yield connect_to


def read_to_end(connection):
    with contextlib.suppress(ConnectionResetError):
        return b"".join(iter(lambda: connection.recv(65536), b""))
    return b""


def test_frozen_clients_are_disconnected_and_idle_ones_are_not(tmp_path, connect):
    with Stage("cpu", tmp_path, "--stall-seconds", "1") as stage, ThreadPoolExecutor() as threads:
        stream, idle = Stream(stage.client, frame(1)), RawCall(stage)
        assert value_in(stream.result()) == 1
        # These answer nothing. One has no call, one has a call, and one never starts its handshake.
        frozen = RawCall(stage).socket, RawCall(stage, "InferStream").socket, connect(stage.target)
        endings = [threads.submit(read_to_end, connection) for connection in frozen]
        # The server pings three times a second, and gRPC's own timeouts are a minute or more.
        for _ in range(30):
            idle.ping()
            assert idle.answer_pings(5)
            if all(ending.done() for ending in endings):
                break
        for ending in endings:
            ending.result(timeout=0)
        stream.send(frame(2))
        assert value_in(stream.result()) == 2
        stream.close()
        idle.die()


def test_the_cpp_client_drops_a_frozen_server_with_or_without_a_call(tmp_path):
    rig = axis_rig()
    rig["cameras"][0].update(width=1, height=1)
    ones = np.ones((1, 1, 1, 1), np.float32)
    sample = write_sample(tmp_path / "sample", rig, depth=ones, features=ones)
    with Stage("cpu", tmp_path) as stage, contextlib.ExitStack() as stack:

        def bevctl(verb, *flags):
            command = [BIN / "bevctl", verb, sample, "--model", "row", "--outputs", "zero"]
            command += ["--target", stage.target, "--retries", "0", *flags]
            process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        # It sends two frames, and then has no call for 1,000 s.
        idle = bevctl("bench", "--clients", "1", "--rate", "0.001", "--seconds", "2000")
        stage.await_total(2, "bevserve_calls_total", '"Infer"')
        sockets = {target for target in descriptors_of(idle) if target.startswith("socket:")}
        stage.order("hold").touch()
        stack.callback(stage.release)
        # With gRPC's own ping timeout of a minute, this deadline would come first.
        calling = bevctl("infer", "--timeout", "58")
        until(stage.order("held").exists)
        stage.process.send_signal(signal.SIGSTOP)
        stack.callback(stage.process.send_signal, signal.SIGCONT)
        assert "(UNAVAILABLE)" in calling.communicate()[1]
        until(lambda: not sockets.issubset(descriptors_of(idle)))
        assert idle.poll() is None


def test_a_low_soft_limit_on_descriptors_does_not_limit_connections(connect):
    with Server("--backend", "cpu", launcher=ulimit("-Sn", 1024)) as server:
        for _ in range(1100):
            connect(server.target)
        until(lambda: server.metrics()[OPEN] == 1100)
        assert Client(server).models().models
        assert is_ready(server)


def test_too_few_descriptors_stop_the_start():
    with (
        pytest.raises(RuntimeError, match="128 open files leaves none for connections"),
        Server("--backend", "cpu", launcher=ulimit("-n", 128)),
    ):
        pass


def test_a_full_server_serves_its_clients_and_is_not_ready(backend, config, connect):
    flags = "--backend", backend, "--config", config, "--stall-seconds", "600"
    with Server(*flags, launcher=ulimit("-n", 400)) as server:
        working = Client(server)
        working.models()
        limit = int(server.metrics()[LIMIT])
        idle = [RawCall(server) for _ in range(limit - 1)]
        for _ in range(400):
            connect(server.http)
        until(lambda: not is_ready(server))
        assert server.get("/livez") == "ok\n"
        assert server.metrics()[OPEN] == limit
        assert code_of(Client(server).models) == StatusCode.UNAVAILABLE
        assert grid_of(working.infer("xy", point_frame(axis_rig()))).any()

        for connection in idle:
            connection.die()
        until(lambda: is_ready(server))
        assert Client(server).models().models
    log = "".join(server.log)
    for text in ("leaves room for only", "new ones are refused", "accepting connections again"):
        assert text in log


def test_idle_connections_are_closed_where_descriptors_are_scarce():
    with Server("--backend", "cpu", "--stall-seconds", "1", launcher=ulimit("-n", 400)) as server:
        watch = Client(server).channel.unary_stream("/grpc.health.v1.Health/Watch")(b"")
        next(watch)
        idle = RawCall(server)
        assert not idle.answer_pings(100)
        assert watch.is_active()
        watch.cancel()
        idle.die()


def test_connections_to_the_unix_socket_are_counted(tmp_path_factory):
    path = tmp_path_factory.mktemp("unix") / "s"
    with Server("--backend", "cpu", "--unix-socket", path) as server:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(path))
            until(lambda: server.metrics()['bevserve_connections{listener="unix"}'] == 1)
        assert server.metrics()[OPEN] == 0


@pytest.mark.parametrize(
    "sent", [b"", b"GET /livez HTTP/1.1\r\nHost: a", b"GET /metrics HTTP/1.1\r\n\r\n"]
)
def test_probes_do_not_wait_for_other_connections(connect, sent):
    with Server("--backend", "cpu") as server:
        before = len(descriptors_of(server.process))
        for _ in range(400):
            connect(server.http).sendall(sent)
        trickling = [connect(server.http) for _ in range(12)]
        for byte in b"GET /livez HTTP/1.1\r\n\r":
            for connection in trickling:
                connection.sendall(bytes([byte]))
            assert server.get("/livez") == server.get("/readyz") == "ok\n"
        assert len(descriptors_of(server.process)) <= before + 128 + 2  # and two for housekeeping
        # The probes were answered without waiting for these to finish or to be closed.
        for connection in trickling:
            connection.sendall(b"\n")
            assert read_to_end(connection).endswith(b"\r\n\r\nok\n")


def test_odd_requests_to_the_metrics_port(connect):
    with Server("--backend", "cpu") as server:
        for request, status in (
            (b"HEAD /livez HTTP/1.0\r\n\r\n", b"200"),
            (b"GET /readyz?verbose HTTP/1.1\r\n\r\n", b"200"),
            (b"GET /other HTTP/1.1\r\n\r\n", b"404"),
            (b"POST /livez HTTP/1.1\r\nContent-Length: 9\r\n\r\n", b"400"),
            (b"\r\n\r\n", b"400"),
            (b"GET /livez HTTP/1.1\r\nA: " + b"a" * 33_000, b""),
        ):
            connection = connect(server.http)
            connection.sendall(request)
            assert read_to_end(connection)[9:12] == status, request[:40]
