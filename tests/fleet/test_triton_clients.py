"""Triton's own client and perf_analyzer, by the Open Inference Protocol."""

import asyncio
import json
import os
import queue
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import numpy as np
import pytest
import torch
import tritonclient.grpc as triton
import tritonclient.grpc.aio as triton_aio
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from bevserve import Client, EgoMotion, Frame, load_sample
from examples.local_server import BIN, ROOT, Server
from tests.e2e import networks, vehicle, wire
from tests.e2e.conftest import serve
from tests.e2e.stage import until
from tests.e2e.test_reload import reload

RIG_TEXT = vehicle.RIG.to_json()
PLANES = {"heatmap": 2, "reg": 2, "height": 1, "dim": 3, "rot": 2}
COLOUR = vehicle.VIEW | {"encoder": "colour"}


def write_config(folder, **changes):
    def head(_, joined):
        mixed = joined[:, :4] - joined[:, 4:]
        return (mixed / 100).tanh().repeat(1, 3, 1, 1)[:, :10].split(list(PLANES.values()), 1)

    network = networks.write(folder, "head", "pt", head, {"grid": torch.zeros(1, 8, 24, 32)})
    temporal = {
        "history": {"frames": 1},
        "head": network | {"outputs": [f"0.{name}" for name in PLANES]},
        "boxes": {
            "tasks": [["car", "bus"]],
            "heatmap": "logits",
            "coder": {"pc_range": [-8, -6], "voxel_size": [0.5, 0.5], "out_size_factor": 1},
            "test_cfg": {"nms_type": "circle", "min_radius": 1, "score_threshold": 0.51},
        },
    }
    alone = networks.write(
        folder,
        "alone",
        "pt",
        lambda _, grid: head(_, torch.cat([grid, grid.flip(3)], 1)),
        {"grid": torch.zeros(1, 4, 24, 32)},
    )
    tracker = {"head": temporal["head"] | alone, "boxes": temporal["boxes"], "tracks": {}}
    models = [
        {"name": "bevdet-r50", "preset": "bevdet-r50"},
        {"name": "colour", **COLOUR, "cameras": vehicle.RIG.names, "strict_cameras": False},
        {"name": "tracker", **COLOUR, **tracker},
        {"name": "temporal", **COLOUR, **temporal, **changes},
    ]
    (folder / "models.yaml").write_text(json.dumps({"models": models}))
    return folder / "models.yaml"


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return write_config(tmp_path_factory.mktemp("fleet"))


@pytest.fixture(scope="module")
def server(backend, config):
    yield from serve("--backend", backend, "--config", config)


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.target) as connected:
        yield connected


@pytest.fixture(scope="module")
def ours(server):
    with Client(server.target) as connected:
        yield connected


def inputs_of(**arrays):
    inputs = []
    for name, value in arrays.items():
        array = np.array(value, object) if isinstance(value, list) else value
        tensor = triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
        inputs.append(tensor.set_data_from_numpy(array))
    return inputs


def pictures(n):
    return [vehicle.picture(n, camera) for camera in vehicle.RIG.names]


def drive(n):
    """Frame n of a drive, as tensors."""
    return inputs_of(
        rig=[RIG_TEXT],
        images=pictures(n),
        reference_to_world=vehicle.ego_pose(n / 2),
        ego_to_world=np.stack([vehicle.ego_pose(n / 2 + lag) for lag in (0, 0.01, 0.02)]),
        timestamp_ns=np.array([(n + 1) * 10**8]),
    )


def frame(n):
    """The same frame, for our own client."""
    poses = {name: vehicle.ego_pose(n / 2 + i / 100) for i, name in enumerate(vehicle.RIG.names)}
    motion = EgoMotion(vehicle.ego_pose(n / 2), poses)
    return Frame(vehicle.RIG, pictures(n), ego_motion=motion, timestamp_ns=(n + 1) * 10**8)


@pytest.fixture(scope="module")
def drives_boxes(ours):
    """Of the drive's first three frames, by our own protocol."""
    boxes = [r["boxes"] for r in ours.stream("temporal", map(frame, range(3)), outputs=["boxes"])]
    assert min(map(len, boxes[1:])) > 0
    return boxes


def in_sequence(n, sequence_id):
    return {
        "outputs": [triton.InferRequestedOutput("boxes")],
        "sequence_id": sequence_id,
        "sequence_start": n == 0,
        "sequence_end": n == 2,
    }


def parameter(result, name):
    return json.loads(result.get_response().parameters[name].string_param or "[]")


@contextmanager
def streaming(client):
    """Gives a function that waits for the next result or error."""
    answers = queue.SimpleQueue()
    client.start_stream(lambda result, error: answers.put(error or result))
    try:
        yield lambda: answers.get(timeout=90)
    finally:
        client.stop_stream()


def by_each_route(server, model, requests):
    """The results of blocking calls, of asyncio's, and of a stream of each kind."""

    async def with_asyncio():
        async def messages():
            for request in requests:
                yield {"model_name": model, **request}

        async with triton_aio.InferenceServerClient(server.target) as client:
            calls = [await client.infer(model, **request) for request in requests]
            return calls, [error or r async for r, error in client.stream_infer(messages())]

    with triton.InferenceServerClient(server.target) as client:
        yield [client.infer(model, **request) for request in requests]
        with streaming(client) as take:
            for request in requests:
                client.async_stream_infer(model, **request)
            yield [take() for _ in requests]
    yield from asyncio.run(with_asyncio())


def test_every_route_gives_bevdets_own_grid(server, ours, samples):
    sample = samples / "bevdet-golden"
    frame = load_sample(sample)
    wanted = ours.infer_frame("bevdet-r50", frame, dtype="fp32").array
    name = "depth" if frame.depth is not None else "depth_logits"
    tensors = {name: getattr(frame, name), "features": frame.features}
    request = {
        "inputs": inputs_of(
            rig=[(sample / "rig.json").read_bytes()],
            **{key: array.astype(np.float32) for key, array in tensors.items()},
        ),
        "request_id": "frame 7",
        "parameters": {"features_layout": frame.features_layout, "not ours": 3},
    }
    assert wanted.any()
    for (result,) in by_each_route(server, "bevdet-r50", [request]):
        np.testing.assert_array_equal(result.as_numpy("grid"), wanted, strict=True)
        response = result.get_response()
        assert (response.id, response.model_version) == ("frame 7", "1")
        assert response.parameters["model_hash"].string_param == ours.model("bevdet-r50").hash


@pytest.mark.parametrize("sequence_id", [7, "front rig"])
def test_every_route_gives_a_temporal_models_boxes(server, drives_boxes, sequence_id):
    requests = [{"inputs": drive(n), **in_sequence(n, sequence_id)} for n in range(3)]
    for results in by_each_route(server, "temporal", requests):
        for result, wanted in zip(results, drives_boxes, strict=True):
            np.testing.assert_array_equal(result.as_numpy("boxes"), wanted)
        earlier = [parameter(result, "earlier_frames") for result in results]
        assert earlier == [[None], [10**8], [2 * 10**8]]
    until(lambda: server.metrics()["bevserve_sequences"] == 0)


def test_every_route_gives_tracks_and_the_grids_pose(server, ours):
    names = ["boxes", "tracks"]
    wanted = [r["tracks"] for r in ours.stream("tracker", map(frame, range(3)), outputs=names)]
    assert set(wanted[1]) & set(wanted[2])
    outputs = {"outputs": list(map(triton.InferRequestedOutput, names))}
    requests = [{"inputs": drive(n), **in_sequence(n, 7), **outputs} for n in range(3)]
    for results in by_each_route(server, "tracker", requests):
        for n, (result, ids) in enumerate(zip(results, wanted, strict=True)):
            assert result.get_output("tracks").datatype == "INT64"
            np.testing.assert_array_equal(result.as_numpy("tracks"), ids, strict=True)
            pose = parameter(result, "grid_to_world")
            np.testing.assert_allclose(pose, vehicle.ego_pose(n / 2), rtol=0, atol=1e-9)


def test_a_stream_keeps_its_sequences_apart_and_survives_errors(client, drives_boxes):
    with streaming(client) as take:
        client.async_stream_infer("absent", drive(0), request_id="lost")
        assert "NOT_FOUND" in take().message()
        for n in range(3):
            for sequence_id in (1, "1", 0):
                options = in_sequence(n, sequence_id)
                client.async_stream_infer("temporal", drive(n), **options)
                np.testing.assert_array_equal(take().as_numpy("boxes"), drives_boxes[n])
        client.async_stream_infer("temporal", drive(1), **in_sequence(1, 1))
        assert "has ended" in take().message()


def test_a_frame_outside_a_sequence_is_refused_unless_it_asks_for_a_reset(client, drives_boxes):
    boxes = {"outputs": [triton.InferRequestedOutput("boxes")]}
    with pytest.raises(InferenceServerException, match="reset_history"):
        client.infer("temporal", drive(0), **boxes)
    result = client.infer("temporal", drive(0), **boxes, parameters={"reset_history": True})
    np.testing.assert_array_equal(result.as_numpy("boxes"), drives_boxes[0])


def test_stream_replies_say_that_they_are_final(client):
    with streaming(client) as take:
        client.async_stream_infer("colour", drive(0))
        assert take().get_response().parameters["triton_final_response"].bool_param


def test_a_failed_frame_leaves_a_gap_that_the_next_one_warns_of(client):
    client.infer("temporal", drive(0), **in_sequence(0, 9))
    with pytest.raises(InferenceServerException, match="rig is missing"):
        client.infer("temporal", drive(1)[1:], **in_sequence(1, 9))
    result = client.infer("temporal", drive(2), **in_sequence(2, 9))
    assert [warning["code"] for warning in parameter(result, "warnings")] == ["history_gap"]


def test_sequences_are_bounded_and_expire_when_idle(backend, config):
    flags = "--backend", backend, "--config", config, "--max-sequences", "1"
    with (
        Server(*flags, "--sequence-idle-seconds", "2") as server,
        triton.InferenceServerClient(server.target) as client,
    ):
        with streaming(client) as take:
            for sequence_id in (1, 2):
                client.async_stream_infer("temporal", drive(0), **in_sequence(0, sequence_id))
            assert (take().get_output("boxes").name, "--max-sequences" in take().message()) == (
                "boxes",
                True,
            )
        until(lambda: server.metrics()["bevserve_sequences"] == 0)
        client.infer("temporal", drive(0), **in_sequence(0, 3))
        until(lambda: server.metrics()["bevserve_history_bytes"] == 0)
        with pytest.raises(InferenceServerException, match="expired"):
            client.infer("temporal", drive(1), **in_sequence(1, 3))


def test_the_connections_age_ends_no_stream_that_cannot_move(config):
    flags = "--max-connection-age-seconds", "0.1", "--stall-seconds", "2"
    with (
        Server("--backend", "cpu", "--config", config, *flags) as server,
        triton.InferenceServerClient(server.target) as client,
        streaming(client) as take,
        Client(server.target) as ours,
    ):
        feeds = {model: queue.SimpleQueue() for model in ("temporal", "colour")}
        live = ours.stream(
            "temporal", iter(feeds["temporal"].get, None), outputs=["boxes"], live=True
        )
        stateless = ours.stream("colour", iter(feeds["colour"].get, None))
        ended = 'bevserve_calls_total{code="UNAVAILABLE",method="InferStream",model="colour"}'
        for n in range(2):
            client.async_stream_infer("temporal", drive(n), **in_sequence(n, 1))
            assert parameter(take(), "earlier_frames") == [n * 10**8 or None]
            for feed in feeds.values():
                feed.put(frame(n))
            assert ([w.code for w in next(live).warnings], next(stateless).error) == ([], None)
            # The stream that was opened last has been told to move, so the others are as old.
            until(lambda: server.metrics().get(ended, 0) > 0)
        for feed in feeds.values():
            feed.put(None)


@pytest.mark.parametrize("backend", ["cpu"], indirect=True)
def test_a_sequence_does_not_expire_while_its_frame_is_in_the_head(backend, tmp_path):
    (tmp_path / "head.onnx").touch()
    config = write_config(tmp_path, head={"path": "head.onnx", "provider": "cpu"})
    models = json.loads(config.read_text())
    models["models"] = models["models"][-1:]
    del models["models"][0]["boxes"]
    config.write_text(json.dumps(models))
    flags = "--backend", backend, "--config", config, "--plugin-dir", BIN.parent / "lib/scripted"
    with (
        Server(*flags, "--sequence-idle-seconds", "2", "--stall-seconds", "1") as server,
        triton.InferenceServerClient(server.target) as client,
        ThreadPoolExecutor() as threads,
    ):

        def infer(sequence_id, n, output):
            options = in_sequence(n, sequence_id) | {
                "outputs": [triton.InferRequestedOutput(output)]
            }
            return client.infer("temporal", drive(n), **options)

        (tmp_path / "head.onnx.hold").touch()
        slow = threads.submit(infer, 1, 0, "zero")
        try:
            until((tmp_path / "head.onnx.held").exists)
            infer(2, 0, "joined_grid")  # a later sequence, whose expiry shows that the time is up
            until(lambda: server.metrics()["bevserve_sequences"] <= 1)
        finally:
            (tmp_path / "head.onnx.hold").unlink()
        slow.result()
        assert parameter(infer(1, 1, "joined_grid"), "earlier_frames") == [10**8]


def test_a_sequence_goes_on_across_a_reload_with_a_new_history(backend, tmp_path):
    with (
        Server("--backend", backend, "--config", write_config(tmp_path)) as server,
        triton.InferenceServerClient(server.target) as client,
    ):
        client.infer("temporal", drive(0), **in_sequence(0, 1))
        write_config(tmp_path, rounding="floor")
        reload(server)
        until(lambda: server.metrics()["bevserve_history_bytes"] == 0)
        result = client.infer("temporal", drive(1), **in_sequence(1, 1))
        assert parameter(result, "earlier_frames") == [None]
        assert "reloaded" in parameter(result, "warnings")[0]["message"]


def test_images_as_pixels_as_png_and_with_one_missing(client, ours):
    pixels = np.random.default_rng(0).integers(0, 256, (3, 48, 64, 3), np.uint8)
    wanted = ours.infer("colour", vehicle.RIG, pixels).array

    def infer(images, **parameters):
        return client.infer(
            "colour", inputs_of(rig=[RIG_TEXT], images=images), parameters=parameters
        )

    files = [wire.encode(image, "PNG") for image in pixels]
    for result in (infer(pixels), infer(files), infer(pixels[..., ::-1], image_encoding="BGR8")):
        np.testing.assert_array_equal(result.as_numpy("grid"), wanted)
    last = infer(pixels, grid_dtype="fp16", grid_layout="nhwc").as_numpy("grid")
    np.testing.assert_array_equal(last, wanted.transpose(1, 2, 0).astype(np.float16), strict=True)
    (warning,) = parameter(infer([files[0], b"", files[2]]), "warnings")
    assert (warning["code"], warning["camera"]) == ("missing_camera", "CAM_FRONT")


def test_a_leading_batch_axis_and_files_as_uint8(client, ours):
    files = pictures(0)
    wanted = ours.infer("colour", vehicle.RIG, files).array
    rows = np.zeros((3, max(map(len, files))), np.uint8)
    for row, file in zip(rows, files, strict=True):
        row[: len(file)] = np.frombuffer(file, np.uint8)
    for images in (rows, rows[None], [files]):
        result = client.infer("colour", inputs_of(rig=[[RIG_TEXT]], images=images))
        np.testing.assert_array_equal(result.as_numpy("grid"), wanted)

    arrays = {"depth": np.ones((3, 16, 12, 16), "f4"), "features": np.ones((3, 12, 16, 2), "f4")}
    batched = inputs_of(rig=[RIG_TEXT], **{name: array[None] for name, array in arrays.items()})
    wanted = ours.infer("colour", vehicle.RIG, **arrays).array
    np.testing.assert_array_equal(client.infer("colour", batched).as_numpy("grid"), wanted)


def model_infer(server, request):
    with grpc.insecure_channel(server.target) as channel:
        return service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(request)


def test_typed_contents_as_kserves_client_sends_them(server, ours):
    random = np.random.default_rng(0)
    arrays = {"depth": random.random((3, 16, 12, 16)), "features": random.random((3, 12, 16, 2))}
    request = service_pb2.ModelInferRequest(model_name="colour")
    request.inputs.add(
        name="rig", datatype="BYTES", contents={"bytes_contents": [RIG_TEXT.encode()]}
    )
    for name, array in arrays.items():
        contents = {"fp32_contents": array.ravel()}
        request.inputs.add(name=name, datatype="FP32", shape=array.shape, contents=contents)
    (raw,) = model_infer(server, request).raw_output_contents
    assert raw == ours.infer("colour", vehicle.RIG, **arrays).array.tobytes()

    pixels = random.integers(0, 256, (3, 48, 64, 3), np.uint8)
    del request.inputs[1:]
    contents = {"uint_contents": pixels.ravel()}
    request.inputs.add(name="images", datatype="UINT8", shape=pixels.shape, contents=contents)
    (raw,) = model_infer(server, request).raw_output_contents
    assert raw == ours.infer("colour", vehicle.RIG, pixels).array.tobytes()


@pytest.mark.parametrize(
    ("inputs", "options", "cause"),
    [
        ({"rig": ["{"]}, {}, "rig: it is not valid JSON"),
        ({"rig": [RIG_TEXT] * 2}, {}, "rig: got over 1 elements; give 1"),
        ({"images": pictures(0)[:2]}, {}, "images: got 2 elements; give 3"),
        ({"images": [b"GIF89a"] * 3}, {}, "JPEG"),
        ({"images": np.zeros((3, 64, 48, 3), np.uint8)}, {}, "shape"),
        ({"reference_to_world": np.eye(4, dtype=np.float32)}, {}, "give FP64"),
        ({"reference_to_world": np.eye(3)}, {}, r"got 72 bytes; give \[4,4\]"),
        ({"ego_to_world": np.zeros((3, 4, 4))}, {}, "needs reference_to_world"),
        ({"lidar": np.zeros(3, np.float32)}, {}, "name: give one of"),
        ({}, {"parameters": {"grid_dtype": "int8"}}, "grid_dtype: .* fp32, fp16"),
        ({}, {"parameters": {"model_hash": "abc"}}, "FAILED_PRECONDITION.*model_hash"),
        ({}, {"parameters": {"outputs": "grid, boxes"}}, "got .boxes.; this model has grid"),
        ({}, {"outputs": [triton.InferRequestedOutput("grid", class_count=3)]}, "classification"),
        ({}, {"model_version": "2"}, "NOT_FOUND.*model_version"),
    ],
)
def test_a_bad_request_is_told_why(client, inputs, options, cause):
    tensors = inputs_of(**{"rig": [RIG_TEXT], "images": pictures(0)} | inputs)
    with pytest.raises(InferenceServerException, match=cause):
        client.infer("colour", tensors, **options)


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        ([b"\xff\xff\xff\xff{}"], "cut short"),
        ([b"\1"], "cut short"),
        ([b""] * 2, "got 2 for 1"),
        ([b""] * 40000, "over 32768"),
    ],
)
def test_raw_contents_that_do_not_add_up(server, raw, cause):
    request = service_pb2.ModelInferRequest(
        model_name="colour", inputs=[{"name": "rig", "datatype": "BYTES"}], raw_input_contents=raw
    )
    with pytest.raises(grpc.RpcError, match=cause):
        model_infer(server, request)


def test_damaged_requests_are_each_answered_and_leave_the_stream_open(server):
    pixels = np.zeros((3, 48, 64, 3), np.uint8)
    seeds = [
        service_pb2.ModelInferRequest(
            model_name="temporal",
            parameters={"sequence_id": {"int64_param": 1}, "sequence_start": {"bool_param": True}},
            inputs=[tensor._get_tensor() for tensor in tensors],
            raw_input_contents=[tensor._get_content() for tensor in tensors],
        ).SerializeToString()
        for tensors in (drive(0), [drive(0)[0], *inputs_of(images=pixels), *drive(0)[2:]])
    ]
    random = np.random.default_rng(0)

    def damaged():
        message = bytearray(seeds[random.integers(2)])
        # The names and shapes are at the start, and the poses at the end.
        for place in random.integers(-600, 400, random.integers(1, 4)):
            message[place] = random.choice([0, 1, 127, 255, random.integers(256)])
        return bytes(message)

    with grpc.insecure_channel(server.target) as channel:
        method = channel.stream_stream(
            "/inference.GRPCInferenceService/ModelStreamInfer",
            response_deserializer=service_pb2.ModelStreamInferResponse.FromString,
        )
        *answers, last = method(iter([*(damaged() for _ in range(2000)), seeds[0]]), timeout=90)
    codes = {answer.error_message.partition(":")[0] for answer in answers}
    assert (len(answers), last.error_message) == (2000, "")
    assert (
        {"", "INVALID_ARGUMENT"}
        <= codes
        <= {"", "INVALID_ARGUMENT", "NOT_FOUND", "FAILED_PRECONDITION"}
    )


def test_health_metadata_and_statistics(server, client):
    assert (client.is_server_live(), client.is_server_ready()) == (True, True)
    assert [client.is_model_ready(name) for name in ("colour", "absent")] == [True, False]
    assert client.get_server_metadata().name == "bevserve"
    index = client.get_model_repository_index().models
    assert [model.name for model in index] == ["bevdet-r50", "colour", "tracker", "temporal"]

    metadata = client.get_model_metadata("temporal")
    shapes = {tensor.name: list(tensor.shape) for tensor in (*metadata.inputs, *metadata.outputs)}
    assert (shapes["depth"], shapes["grid"], shapes["boxes"]) == (
        [-1, 16, 12, 16],
        [4, 24, 32],
        [-1, 11],
    )
    config = client.get_model_config("temporal").config
    assert [tensor.name for tensor in config.input if not tensor.optional] == ["rig"]
    assert config.sequence_batching.max_sequence_idle_microseconds == 30 * 10**6
    assert json.loads(config.parameters["model"].string_value)["history"]["frames"] == 1
    assert not client.get_model_config("colour").config.HasField("sequence_batching")

    def counts():
        (statistics,) = client.get_inference_statistics("colour").model_stats
        times = statistics.inference_stats
        counted = server.metrics()[
            'bevserve_calls_total{code="OK",method="ModelInfer",model="colour"}'
        ]
        return np.array([times.success.count, times.fail.count, times.compute_infer.ns, counted])

    before = counts()
    client.infer("colour", drive(0))
    with pytest.raises(InferenceServerException):
        client.infer("colour", drive(0)[1:])
    until(lambda: (counts() - before)[3] >= 1)
    assert (counts() - before).clip(max=1).tolist() == [1, 1, 1, 1]


def test_all_but_health_needs_the_token(tmp_path):
    (tmp_path / "tokens").write_text("secret")
    with (
        Server("--backend", "cpu", "--token-file", tmp_path / "tokens") as server,
        triton.InferenceServerClient(server.target) as client,
    ):
        assert client.is_server_ready()
        for call in (client.get_model_config, lambda m, **k: client.infer(m, drive(0), **k)):
            with pytest.raises(InferenceServerException, match="UNAUTHENTICATED"):
                call("surround")
            assert call("surround", headers={"authorization": "Bearer secret"})


@pytest.mark.parametrize("model", ["colour", "temporal", "tracker"])
@pytest.mark.parametrize(
    "mode", [["--sync"], ["--async"], ["--async", "--streaming"]], ids=" ".join
)
def test_perf_analyzer_runs_on_the_file_that_bevtools_writes(server, tmp_path, model, mode):
    sample, file = (
        wire.write_sample(tmp_path / "sample", json.loads(RIG_TEXT)),
        tmp_path / "in.json",
    )
    for camera, picture in zip(vehicle.RIG.names, pictures(0), strict=True):
        (sample / f"{camera}.jpg").write_bytes(picture)
    bevtools = sys.executable, "-m", "bevserve.tools", "perf-input", sample, "--out", file
    subprocess.run(
        [*bevtools, "--model", model, "--target", server.target],
        cwd=ROOT / "client/python",
        check=True,
    )

    def answered():
        frames = server.metrics().items()
        mine = {k: v for k, v in frames if k.startswith("bevserve_frames_") and model in k}
        return np.array(
            [sum(mine.values()), mine[f'bevserve_frames_total{{code="OK",model="{model}"}}']]
        )

    before = answered()
    command = [
        *shlex.split(os.environ.get("PERF_ANALYZER", "perf_analyzer")),
        "-i",
        "grpc",
        "-u",
        server.target,
        *mode,
    ]
    command += [
        "-m",
        model,
        "--input-data",
        file,
        "--request-count",
        "40",
        "--concurrency-range",
        "2",
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=90)
    assert (done.returncode, "Throughput" in done.stdout) == (0, True), done.stdout + done.stderr
    frames, succeeded = answered() - before
    assert frames == succeeded >= 40
