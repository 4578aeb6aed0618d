"""Nothing here depends on the back end, so these tests use the CPU alone."""

import sys
import tempfile

import pytest

from bevserve import Client
from examples.demo.street import Street
from examples.local_server import BIN, Server
from tests.e2e.conftest import config, preset_server, samples, server, start
from tests.e2e.test_access import pki

__all__ = ["config", "pki", "preset_server", "samples", "server", "start"]

# scripts/test installs the PyTorch operator, which the detector pools with, beside the programs.
sys.path.insert(0, str(BIN.parent / "python"))


@pytest.fixture(scope="session")
def backend():
    return "cpu"


@pytest.fixture(scope="session")
def client(server):
    with Client(server.target) as connected:
        yield connected


@pytest.fixture(scope="session")
def sharing():
    """A server with shared memory. A socket's path must be shorter than pytest's are."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Server("--backend", "cpu", "--shared-memory-socket", f"{folder}/memory") as running,
    ):
        yield running


@pytest.fixture(scope="session")
def calibrations(samples):
    return samples.parent / "calibrations"


@pytest.fixture(scope="session")
def street(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo") / "street"
    Street().write_sample(folder)
    return folder
