"""Other people's programs, on loopback."""

import contextlib
import socket
import subprocess

from examples.local_server import ROOT

CHART = ROOT / "deploy/helm/bevserve"


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [held.getsockname()[1] for held in sockets]


@contextlib.contextmanager
def running(*command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def run(*command, given=None):
    return subprocess.run(command, input=given, capture_output=True, text=True, check=False)


def output_of(*command, given=None):
    done = run(*command, given=given)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
