"""No client gets bytes that are another's, or that nothing wrote."""

import mmap
import os
import tempfile
from pathlib import Path

import numpy as np
import pytest

from examples.local_server import Server
from tests.e2e.scenes import pixel_frame, random_tensors, ring_rig
from tests.e2e.stage import ONE_SLOT, Stream, Unary, frame, until
from tests.e2e.test_same_host import Region
from tests.e2e.wire import (
    FAILED_PRECONDITION,
    INVALID_ARGUMENT,
    Client,
    encode,
    grid_of,
    image,
    pb,
    read_rig,
    rig_message,
    tensor_frame,
)

POISON = b"\xa5"


@pytest.fixture
def socket_path():
    """A socket's path must be short."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder, "memory")


def assert_refused_and_unwritten(client, model, message, socket_path):
    size = 1 << 20
    region = Region(socket_path, str(size).encode())
    message.reply_to.CopyFrom(region.range(0, size))
    with mmap.mmap(region.files[0], size) as memory:
        memory[:] = POISON * size
        assert client.infer(model, message).status.code == INVALID_ARGUMENT
        assert memory[:].count(POISON) == size


def without_its_scan(file, kept):
    start = file.rindex(b"\xff\xda") + 14
    return file[: start + int(kept * (len(file) - start))] + b"\xff\xd9"


@pytest.mark.parametrize("threads", ["1", "4"])
def test_a_refused_jpeg_leaves_the_region_unwritten(backend, config, socket_path, threads):
    pixels = np.random.default_rng(0).integers(0, 256, (400, 640, 3), np.uint8)
    file = encode(pixels, "JPEG")
    flags = "--config", config, "--threads", threads, "--shared-memory-socket", socket_path
    with Server("--backend", backend, *ONE_SLOT, *flags) as server:
        for kept in (0, 0.001, 0.5, 0.99):
            good = pixel_frame(image("c", "JPEG", file), 640, 400)
            assert grid_of(Client(server).infer("pixels", good)).any()
            bad = pixel_frame(image("c", "JPEG", without_its_scan(file, kept)), 640, 400)
            assert_refused_and_unwritten(Client(server), "pixels", bad, socket_path)


def test_nor_does_it_hold_another_clients_street(backend, samples, socket_path):
    street = samples / "nuscenes-street"
    rig = read_rig(street)
    files = {c["name"]: (street / f"{c['name']}.jpg").read_bytes() for c in rig["cameras"]}

    def street_frame(change):
        images = [image(name, "JPEG", change(file)) for name, file in files.items()]
        return pb.Frame(rig=rig_message(rig), inputs=images)

    with Server("--backend", backend, *ONE_SLOT, "--shared-memory-socket", socket_path) as server:
        for _ in range(20 if backend == "cuda" else 1):
            assert grid_of(Client(server).infer("surround", street_frame(bytes))).any()
            cut = street_frame(lambda file: without_its_scan(file, 0.0001))
            assert_refused_and_unwritten(Client(server), "surround", cut, socket_path)


def test_a_frame_that_fails_after_pooling_leaves_the_region_unwritten(start, socket_path):
    stage = start(*ONE_SLOT, "--shared-memory-socket", socket_path)
    region = Region(socket_path)
    os.pwrite(region.files[0], POISON * 1024, 256)
    stage.order("fail").touch()
    assert "told to fail" in Unary(stage.client, region.frame(7)).result().status.message
    assert os.pread(region.files[0], 1024, 256) == POISON * 1024


@pytest.mark.parametrize("channels", [5, 80])
def test_every_byte_of_a_reused_buffer_is_written(backend, config, monkeypatch, channels):
    """A frame of NaN fills every buffer, and the next must answer as on a new server."""
    monkeypatch.setenv("MALLOC_PERTURB_", "90")  # glibc then poisons what it hands out
    depth, features = random_tensors(6, channels)
    poison = tensor_frame(ring_rig(6), depth * np.nan, features * np.nan)
    lone = ring_rig(1)
    nowhere = lone | {"ego_to_grid": np.eye(4) + 1e4 * np.eye(4, k=3)}
    frames = [tensor_frame(rig, depth[:1], features[:1]) for rig in (lone, nowhere)]
    forms = [
        {},
        {"dtype": pb.DATA_TYPE_FP16, "layout": pb.LAYOUT_CHANNELS_LAST},
        {"dtype": pb.DATA_TYPE_INT8},
        {"encoding": pb.ENCODING_SPARSE},
        {"region": {"x_low": 0, "x_high": 9, "y_low": -3, "y_high": 3}},
    ]
    cases = [(frame, form) for frame in frames for form in forms]
    with Server("--backend", backend, "--config", config, *ONE_SLOT) as server:
        client = Client(server)
        clean = [client.infer("levels", frame, **form).outputs[0] for frame, form in cases]
        assert not any(clean[len(forms)].data)
        for (frame, form), expected in zip(cases, clean, strict=True):
            assert "NaN" in client.infer("levels", poison, **form).status.message
            assert client.infer("levels", frame, **form).outputs[0] == expected


@pytest.mark.parametrize("kind", [Unary, Stream])
def test_shared_memory_that_an_unanswered_frame_uses_is_not_written(start, socket_path, kind):
    stage = start("--shared-memory-socket", socket_path)
    region = Region(socket_path)
    stage.order("hold").touch()
    first = kind(stage.client, region.frame(7))
    until(stage.order("held").exists)

    same_reply, onto_input, from_reply = (frame(8) for _ in range(3))
    same_reply.reply_to.CopyFrom(region.range(256 + 16, 1024))
    onto_input.reply_to.CopyFrom(region.range(0, 512))
    from_reply.inputs[0].ClearField("data")
    from_reply.inputs[0].shared.CopyFrom(region.range(256, 4))
    for message in (same_reply, onto_input, from_reply):
        status = kind(Client(stage), message).result().status
        assert (status.code, "not yet answered" in status.message) == (FAILED_PRECONDITION, True)

    stage.release()
    assert first.result().status.code == 0
    assert np.frombuffer(os.pread(region.files[0], 256, 256), np.float32)[10] == 7
    assert kind(stage.client, same_reply).result().status.code == 0


def test_two_frames_of_a_batch_cannot_share_a_reply_to(start, socket_path):
    stage = start("--shared-memory-socket", socket_path)
    region = Region(socket_path)
    results = stage.client.batch("row", [region.frame(7), region.frame(7)])
    assert [result.status.code for result in results] == [0, FAILED_PRECONDITION]
