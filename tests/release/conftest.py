"""These tests use the CPU alone: no interface depends on the back end."""

import shutil
import tempfile

import pytest

from examples.local_server import BUILD
from tests.release.drive import FRAMES, serve, write_drive
from tests.release.release import unpack


@pytest.fixture(scope="session")
def work():
    """An empty folder. Its path is the same in each run, so that ccache finds its objects."""
    folder = BUILD / "release-checks"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


@pytest.fixture(scope="session")
def release(work):
    """The release's sources."""
    return unpack(work / "release")


@pytest.fixture(scope="session")
def drive(tmp_path_factory):
    return write_drive(tmp_path_factory.mktemp("log"))


@pytest.fixture(scope="session")
def sample(drive):
    """The frame whose grids are in recorded/grids."""
    return drive / FRAMES[0]


@pytest.fixture(scope="session")
def server():
    """The new build, serving stored/models.yaml."""
    # A socket's path may be only 107 bytes long, which one under tmp_path can exceed.
    with (
        tempfile.TemporaryDirectory() as folder,
        serve("--shared-memory-socket", f"{folder}/memory") as running,
    ):
        yield running
