"""One client, and several servers behind one name."""

import contextlib
import json
import signal
import socket
import socketserver
import struct
import subprocess
import threading

import pytest

from examples.local_server import BIN, Server
from tests.deploy.processes import free_ports, running
from tests.e2e.scenes import axis_rig, point_tensors
from tests.e2e.stage import until
from tests.e2e.wire import write_sample


class NameServer(socketserver.BaseRequestHandler):
    """Gives the server's `hosts` for any name, as a headless Service gives its pods."""

    def handle(self):
        query, connection = self.request
        question = query[12 : query.index(0, 12) + 5]
        hosts = list(self.server.hosts) if question[-4:-2] == b"\0\1" else []  # A records only
        reply = query[:2] + struct.pack(">5H", 0x8580, 1, len(hosts), 0, 0) + question
        for host in hosts:
            reply += struct.pack(">3HIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(host)
        connection.sendto(reply, self.client_address)


class Fleet:
    def __init__(self, stack, sample):
        self.stack, self.sample, self.servers = stack, sample, {}
        (self.port,) = free_ports(1)
        self.dns = stack.enter_context(socketserver.UDPServer(("127.0.0.1", 0), NameServer))
        self.dns.hosts = self.servers.keys()
        threading.Thread(target=self.dns.serve_forever, daemon=True).start()
        stack.callback(self.dns.shutdown)

    def start(self, number, *flags):
        host = f"127.0.0.{number}"
        server = Server("--backend", "cpu", *flags, listen=f"{host}:{self.port}")
        self.servers[host] = self.stack.enter_context(server)
        return server

    @contextlib.contextmanager
    def load(self, *flags):
        """Every frame sent inside the block must be answered."""
        target = f"dns://127.0.0.1:{self.dns.server_address[1]}/bevserve.test:{self.port}"
        command = [BIN / "bevctl", "bench", self.sample, "--target", target, "--model=bevdet-r50"]
        command += ["--json", "--warmup=0", "--seconds=300", "--retries=8", *flags]
        with running(*command, stdout=subprocess.PIPE) as bench:
            yield
            bench.send_signal(signal.SIGINT)
            result = json.loads(bench.communicate()[0])
        assert (bench.returncode, result["failures"]) == (0, {})
        assert result["frames"] > 0


@pytest.fixture
def fleet(tmp_path):
    depth, features = point_tensors()
    with contextlib.ExitStack() as stack:
        yield Fleet(stack, write_sample(tmp_path, axis_rig(), depth=depth, features=features))


def served(*servers):
    return sum(s.metrics()['bevserve_frames_total{code="OK",model="bevdet-r50"}'] for s in servers)


def await_more(*servers):
    before = served(*servers)
    until(lambda: served(*servers) > before + 20)


def test_three_servers_share_one_clients_calls(fleet):
    servers = [fleet.start(number) for number in (1, 2, 3)]
    with fleet.load():
        until(lambda: served(*servers) > 900)
    shares = [3 * served(server) / served(*servers) for server in servers]
    assert all(0.8 < share < 1.2 for share in shares), shares


@pytest.mark.parametrize("flags", [[], ["--stream"]], ids=["unary", "streams"])
def test_no_frame_is_lost_to_restarts_or_a_kill(fleet, flags):
    servers = [fleet.start(number) for number in (1, 2, 3)]
    with fleet.load("--clients=6", *flags):
        for i in range(3):
            await_more(*servers)
            assert servers[i].stop() == 0
            servers[i] = fleet.start(i + 1)
        await_more(*servers)
        busiest = max(servers, key=served)
        busiest.process.kill()
        servers.remove(busiest)
        await_more(*servers)


@pytest.mark.parametrize("flags", [[], ["--stream"]], ids=["unary", "streams"])
def test_a_new_replica_is_found(fleet, flags):
    first = fleet.start(1, "--max-connection-age-seconds", "1")
    with fleet.load(*flags):
        await_more(first)
        await_more(fleet.start(2))
