"""Unix sockets and shared memory."""

import contextlib
import gc
import mmap
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import bevserve
from examples.local_server import Server
from tests.e2e.conftest import serve
from tests.e2e.scenes import random_tensors, ring_rig
from tests.e2e.stage import ONE_SLOT, Unary, frame, until, value_in
from tests.e2e.test_bevctl import infer
from tests.e2e.wire import FAILED_PRECONDITION, INVALID_ARGUMENT, Client, encode, pb, write_sample

RIG = ring_rig(2)
DEPTH, FEATURES = random_tensors(2, 80)
HELD = "bevserve_shared_memory_bytes"


@pytest.fixture(scope="module")
def sockets():
    """A socket's path must be short."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@pytest.fixture(scope="module")
def sharing(backend, config, sockets):
    flags = "--shared-memory-socket", sockets / "memory", "--unix-socket", sockets / "rpc"
    yield from serve("--backend", backend, "--config", config, "--shared-memory-mib", "32", *flags)


@pytest.fixture
def local(sharing, sockets):
    with bevserve.Client(f"unix:{sockets}/rpc") as client:
        yield client
    gc.collect()
    until(lambda: sharing.metrics()[HELD] == 0)


class Region:
    """As a client in another language would get one."""

    def __init__(self, path, request=b"4096"):
        self.connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.connection.connect(str(path))
        self.connection.send(request)
        name, self.files, _, _ = socket.recv_fds(self.connection, 512, 1)
        self.name = name.decode()

    def range(self, offset, size):
        return pb.SharedRange(region=self.name, offset=offset, size=size)

    def frame(self, value):
        """For the model `row`, with its features and its reply in here."""
        os.pwrite(self.files[0], np.float32(value).tobytes(), 0)
        message = frame()
        message.inputs[1].ClearField("data")
        message.inputs[1].shared.CopyFrom(self.range(0, 4))
        message.reply_to.CopyFrom(self.range(256, 1024))
        return message

    def value(self):
        return np.frombuffer(os.pread(self.files[0], 256, 256), np.float32)[10]


def test_tensors_and_the_grid_need_no_copy(local):
    memory = local.shared_memory(16 << 20)
    depth, features = memory.array(DEPTH.shape, "f4"), memory.array(FEATURES.shape, "f4")
    depth[:], room = DEPTH, memory.array(6 << 20)
    for gain in (1, 2):
        features[:] = gain * FEATURES
        expected = local.infer("bevdet-r50", RIG, depth=DEPTH, features=gain * FEATURES).array
        message = bevserve.Frame(RIG, depth=depth, features=features, reply_to=room)
        assert sum(map(len, bevserve.EncodedFrame.of(message).pieces)) < 1000
        result = local.infer_frame("bevdet-r50", message)
        assert np.shares_memory(result.array, room)
        np.testing.assert_array_equal(result, expected)
        mixed = bevserve.Frame(RIG, depth=DEPTH, features=features)
        np.testing.assert_array_equal(
            list(local.stream("bevdet-r50", [mixed, message])), [expected] * 2
        )


def test_images_raw_and_encoded(local):
    rig = ring_rig(3)
    for camera in rig["cameras"]:
        camera.update(
            width=64, height=40, distortion=None, camera_to_ego=np.eye(4), intrinsics=np.eye(3)
        )
    pixels = np.random.default_rng(0).integers(0, 256, (3, 40, 64, 3), np.uint8)
    file, memory = encode(pixels[1], "JPEG"), local.shared_memory(1 << 20)
    raw, packed = memory.array(pixels[0].shape), memory.array(len(file))
    raw[:], packed[:] = pixels[0], list(file)
    expected = local.infer("pixels", rig, [pixels[0], file, pixels[2]])
    np.testing.assert_array_equal(local.infer("pixels", rig, [raw, packed, pixels[2]]), expected)


def test_bevctl(sharing, tmp_path):
    sample, flag = (
        write_sample(tmp_path, RIG, depth=DEPTH, features=FEATURES),
        "--shared-memory-mib",
    )
    np.testing.assert_array_equal(infer(sharing, sample, flag, "8"), infer(sharing, sample))
    assert (
        "the outputs take 5242880"
        in sharing.bevctl("infer", sample, "--model", "xy", flag, "2").stderr
    )
    load = "--model", "xy", "--clients", "2", "--seconds", "0.5", "--warmup", "0"
    assert 0 < sharing.bench(sample, *load, flag, "8")["reply_bytes"] < 1000


def test_it_is_off_by_default(server):
    with pytest.raises(bevserve.InputError, match="no --shared-memory-socket"):
        bevserve.Client(server.target).shared_memory(1)
    message = frame()
    message.inputs[0].CopyFrom(pb.Tensor(name="depth", shared={"region": "a", "size": 4}))
    assert "no --shared-memory-socket" in Client(server).infer("xy", message).status.message


def test_the_cap_and_bad_requests(local, sockets):
    first = local.shared_memory(20 << 20)
    with pytest.raises(bevserve.InputError, match="--shared-memory-mib leaves 12582912"):
        local.shared_memory(20 << 20)
    del first
    assert local.shared_memory(32 << 20).array(32 << 20).size
    for request in (b"0", b"-5", b"many", b"9223372036854775807", b"\xff" * 600):
        assert Region(sockets / "memory", request).files == []


@pytest.fixture
def stage(start, sockets):
    return start(*ONE_SLOT, "--shared-memory-socket", sockets / "stage")


def test_ranges_are_checked_and_fail_alone(stage, sockets):
    region = Region(sockets / "stage")
    for field, offset, size, text in [
        ("input", 4096, 4, "do not lie in a region of 4096"),
        ("input", -16, 4, "offset: -16"),
        ("input", 4, 4, "multiple of 16"),
        ("input", 0, 8, "got 8 bytes"),
        ("input", 2**62, 2**62, "do not lie"),
        ("reply", 3840, 1024, "do not lie"),
        ("reply", 256, -1, "do not lie"),
        ("reply", 256, 255, "the outputs take 256"),
        ("reply", 0, 1024, "overlaps an input"),
    ]:
        bad = region.frame(3)
        (bad.reply_to if field == "reply" else bad.inputs[1].shared).CopyFrom(
            region.range(offset, size)
        )
        failed, after = stage.client.batch("row", [bad, frame(2)])
        assert (failed.status.code, text in failed.status.message) == (INVALID_ARGUMENT, True), (
            failed
        )
        assert (value_in(after), region.value()) == (2, 0)
    assert (
        "whole, dense"
        in stage.client.infer("row", region.frame(3), dtype=pb.DATA_TYPE_INT8).status.message
    )
    (output,) = stage.client.infer("row", region.frame(3)).outputs
    assert (output.shared, output.data, region.value()) == (region.range(256, 256), b"", 3)


def test_one_region_too_many_is_refused_with_the_reason(sharing, sockets):
    regions = [Region(sockets / "memory") for _ in range(257)]
    assert [len(region.files) for region in regions] == [1] * 256 + [0]
    assert regions[-1].name == "the server has 256 regions open already"
    for region in regions:
        region.connection.close()
        for file in region.files:
            os.close(file)
    until(lambda: sharing.metrics()[HELD] == 0)


def test_a_region_cannot_shrink_and_outlasts_being_dropped_mid_call(stage, sockets):
    region, held = Region(sockets / "stage"), stage.hold()
    call = Unary(stage.client, region.frame(7))
    stage.await_total(1, "bevserve_queue_frames")
    with pytest.raises(PermissionError):
        os.ftruncate(region.files[0], 0)
    region.connection.close()
    probe = region.frame(7)
    probe.reply_to.size = 1  # refused either way, so it never queues
    until(lambda: stage.client.infer("row", probe).status.code == FAILED_PRECONDITION)
    assert stage.total(HELD) == 4096
    stage.release()
    assert (held.result().status.code, call.result().status.code, region.value()) == (0, 0, 7)
    stage.await_total(0, HELD)


def test_a_client_that_dies_mid_call_or_empties_its_region_harms_no_one(stage, sockets):
    region, held = Region(sockets / "stage"), stage.hold()
    holder = subprocess.Popen(
        [sys.executable, "-c", "input()"],
        stdin=subprocess.PIPE,
        pass_fds=[region.connection.fileno()],
    )
    call = Unary(Client(stage), region.frame(7))
    stage.await_total(1, "bevserve_queue_frames")
    region.connection.close()
    with mmap.mmap(region.files[0], 4096) as mapped, contextlib.suppress(OSError):
        mapped.madvise(mmap.MADV_REMOVE)  # not every kernel has it
    os.close(region.files[0])
    holder.kill()
    holder.communicate()
    stage.release()
    assert (held.result().status.code, call.result().status.code) == (0, 0)
    stage.await_total(0, HELD)
    assert value_in(Unary(stage.client, frame(4)).result()) == 4


@pytest.mark.parametrize("flag", ["--unix-socket", "--shared-memory-socket"])
def test_a_sockets_path_is_taken_only_from_a_dead_server(tmp_path, sockets, flag):
    flags = "--backend", "cpu", flag
    with Server(*flags, sockets / "one") as first:
        with pytest.raises(RuntimeError, match="is in use"):
            Server(*flags, sockets / "one")
        first.process.kill()
    assert Server(*flags, sockets / "one").stop() == 0
    (sockets / "file").touch()
    for path, text in ((sockets / "file", "is not a socket"), (tmp_path / ("x" * 99), "up to 107")):
        with pytest.raises(RuntimeError, match=text):
            Server(*flags, path)
