"""Tensors that stay on the GPU, in memory that the server exports."""

import ctypes
import gc
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from bevserve import Client, EgoMotion, Frame, GpuArray, InputError
from examples.local_server import ROOT, Server
from tests.e2e import vehicle, wire
from tests.e2e.scenes import random_tensors, ring_rig
from tests.e2e.stage import until
from tests.e2e.test_same_host import Region

RIG = ring_rig(2)
DEPTH, FEATURES = random_tensors(2, 80, dtype=np.float16)
HELD = "bevserve_shared_gpu_memory_bytes"
MODELS = """
models:
  - {name: bevdet-r50, preset: bevdet-r50}
  - {name: temporal, preset: bevdet-r50, history: {frames: 1}}
  - {name: surround, preset: surround}
"""
only_cuda = pytest.mark.parametrize("backend", ["cuda"], indirect=True)


@contextmanager
def sharing(backend, *flags):
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        socket = f"{folder}/memory"
        with (
            Server("--backend", backend, "--shared-memory-socket", socket, *flags) as server,
            Client(server.target) as client,
        ):
            yield SimpleNamespace(server=server, client=client, socket=socket)
        assert server.process.returncode == 0


@pytest.fixture
def local(backend, tmp_path):
    (tmp_path / "models.yaml").write_text(MODELS)
    flags = "--config", tmp_path / "models.yaml", "--shared-gpu-memory-mib", "32"
    with sharing(backend, *flags) as running:
        yield running
        gc.collect()
        until(lambda: running.server.metrics()[HELD] == 0)


def put(memory, values):
    tensor = torch.from_dlpack(memory.array(values.shape, values.dtype))
    return tensor.copy_(torch.from_numpy(values))


def test_it_is_off_by_default(backend):
    with sharing(backend) as running, pytest.raises(InputError, match="gpu-memory-mib leaves 0"):
        running.client.gpu_memory(1)


def test_a_server_on_the_cpu_says_so():
    with (
        sharing("cpu", "--shared-gpu-memory-mib", "8") as running,
        pytest.raises(InputError, match="computes on the CPU"),
    ):
        running.client.gpu_memory(1)


def test_a_capsule_describes_the_array_without_touching_it():
    region = SimpleNamespace(address=4096, mapping=SimpleNamespace(device=3))
    capsule = GpuArray(region, 256, (2, 5), np.float16).__dlpack__()
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    # A DLTensor: the data's address in two halves, the device's type and number, and the rank.
    assert list((ctypes.c_int32 * 5).from_address(address)) == [4352, 0, 2, 3, 2]


@only_cuda
def test_tensors_and_images_give_the_same_bytes_by_reference(local):
    client, memory = local.client, local.client.gpu_memory(24 << 20)
    room = memory.array(16 << 20)
    assert not torch.from_dlpack(room).any()
    tensors = {"depth": put(memory, DEPTH), "features": put(memory, FEATURES)}
    grid = torch.from_dlpack(client.infer("bevdet-r50", RIG, **tensors, reply_to=room).array)
    wanted = client.infer("bevdet-r50", RIG, depth=DEPTH, features=FEATURES).array
    assert (grid.is_cuda, grid.data_ptr()) == (True, torch.from_dlpack(room).data_ptr())
    np.testing.assert_array_equal(grid.cpu().numpy(), wanted, strict=True)

    pixels = np.random.default_rng(0).integers(0, 256, (3, 48, 64, 3), np.uint8)
    result = client.infer("surround", vehicle.RIG, put(memory, pixels), reply_to=room)
    np.testing.assert_array_equal(np.asarray(result), client.infer("surround", vehicle.RIG, pixels))


@only_cuda
def test_a_copy_outlasts_the_next_reply(local):
    room = local.client.gpu_memory(16 << 20).array(12 << 20)

    def infer(features):
        return local.client.infer("bevdet-r50", RIG, depth=DEPTH, features=features, reply_to=room)

    first = infer(FEATURES).array
    wanted, copy = np.asarray(first), torch.from_dlpack(first, copy=True)
    assert not np.asarray(infer(FEATURES * 0).array).any()
    assert (copy.is_cuda, wanted.any()) == (True, True)
    np.testing.assert_array_equal(copy.cpu().numpy(), wanted)


@only_cuda
@pytest.mark.parametrize("named", [True, False])
def test_a_frame_waits_for_the_clients_stream(local, named):
    stream = torch.cuda.Stream()
    memory = local.client.gpu_memory(16 << 20, stream.cuda_stream if named else None)
    depth, features, room = put(memory, DEPTH), put(memory, FEATURES), memory.array(12 << 20)
    source, still = (
        features.clone(),
        EgoMotion(np.eye(4), {c["name"]: np.eye(4) for c in RIG["cameras"]}),
    )
    once = local.client.infer("bevdet-r50", RIG, depth=DEPTH, features=FEATURES).array
    torch.cuda.synchronize()

    def frames():
        for n in (1, 2):
            with torch.cuda.stream(stream):
                torch.cuda._sleep(10**8)
                features.copy_(source * 2**n)
            yield Frame(
                RIG,
                depth=depth,
                features=features,
                reply_to=room,
                ego_motion=still,
                timestamp_ns=n * 10**8,
            )

    results = local.client.stream("temporal", frames(), window=1, outputs=["joined_grid"])
    joined = [np.asarray(result) for result in results]
    np.testing.assert_allclose(joined[1], np.concatenate([4 * once, 2 * once]), atol=1e-3)
    result = local.client.infer_frame("bevdet-r50", next(frames()))
    np.testing.assert_allclose(np.asarray(result), 2 * once, atol=1e-3)


@only_cuda
def test_what_cannot_be_read_on_the_gpu_is_refused(local):
    region, client = Region(local.socket, b"gpu 4096"), wire.Client(local.server)
    frame = wire.tensor_frame(RIG, DEPTH, FEATURES, reply_to=region.range(1 << 20, 8 << 20))
    assert "do not lie in a region of 2097152" in client.infer("bevdet-r50", frame).status.message
    file = wire.image("camera 0", "JPEG", b"", shared=region.range(0, 4096))
    frame = wire.pb.Frame(rig=wire.rig_message(RIG), inputs=[file])
    assert "can be in GPU memory" in client.infer("surround", frame).status.message
    with pytest.raises(InputError, match="leaves 31457280 bytes"):
        local.client.gpu_memory(31 << 20)
    features = put(local.client.gpu_memory(1 << 20), FEATURES)
    with pytest.raises(InputError, match="contiguous"):
        local.client.infer("bevdet-r50", RIG, depth=DEPTH, features=features.permute(0, 3, 1, 2))
    region.connection.close()


DYING_CLIENT = """
import itertools, os, sys
import bevserve
from tests.e2e.scenes import ring_rig
client = bevserve.Client(sys.argv[1])
memory = client.gpu_memory(30 << 20)
depth, features = memory.array((2, 59, 16, 44), "f2"), memory.array((2, 16, 44, 80), "f2")
tensors = {"depth": depth, "features": features}
frames = [bevserve.Frame(ring_rig(2), **tensors, reply_to=memory.array(6 << 20)) for _ in range(4)]
for n, result in enumerate(client.stream("bevdet-r50", itertools.cycle(frames))):
    if n == 50:
        os._exit(7 if result.error is None else 1)
"""


@only_cuda
def test_a_client_that_dies_with_frames_under_way_harms_nothing(local, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"{ROOT}:{ROOT}/client/python")
    command = sys.executable, "-c", DYING_CLIENT, local.server.target
    assert subprocess.run(command, check=False).returncode == 7
    until(lambda: local.server.metrics()[HELD] == 0)
    assert local.client.infer("bevdet-r50", RIG, depth=DEPTH, features=FEATURES).array.any()
