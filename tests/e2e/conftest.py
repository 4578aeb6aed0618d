import ctypes
import os
from pathlib import Path

import pytest

from examples.local_server import Server
from tests.e2e.scenes import MODELS
from tests.e2e.stage import Stage
from tests.e2e.wire import Client

# For the tests that compile AOTInductor packages: PyTorch need not try out the compiler on each
# instruction set, nor optimise the code that calls the kernels.
os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "1")
os.environ.setdefault("AOT_INDUCTOR_COMPILE_WRAPPER_OPT_LEVEL", "O0")


def has_gpu():
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def backend(request):
    if request.param == "cuda" and not has_gpu():
        pytest.skip("needs a GPU")
    return request.param


@pytest.fixture(scope="session")
def config(tmp_path_factory):
    path = tmp_path_factory.mktemp("config") / "models.yaml"
    path.write_text(MODELS)
    return path


def serve(*flags):
    server = Server(*flags)
    yield server
    assert server.stop() == 0, "".join(server.log)


@pytest.fixture(scope="session")
def server(backend, config):
    """Serves scenes.MODELS."""
    yield from serve("--backend", backend, "--config", config)


@pytest.fixture(scope="session")
def preset_server(backend):
    yield from serve("--backend", backend)


@pytest.fixture
def start(backend, tmp_path):
    """Starts a Stage with these flags. A sanitizer's report would show in its exit code."""
    stages = []

    def start_one(*flags):
        stages.append(Stage(backend, tmp_path, *flags))
        return stages[-1]

    yield start_one
    for stage in stages:
        stage.release()
        assert stage.stop() == stage.expected_exit, "".join(stage.log)


@pytest.fixture(scope="session")
def client(server):
    return Client(server)


@pytest.fixture(scope="session")
def preset_client(preset_server):
    return Client(preset_server)


@pytest.fixture(scope="session")
def samples():
    if not os.environ.get("BEVSERVE_SAMPLES"):
        pytest.skip("needs $BEVSERVE_SAMPLES")
    return Path(os.environ["BEVSERVE_SAMPLES"]).resolve(strict=True)
