"""Starting, describing, logging and metrics."""

import json
import os
import subprocess

import grpc
import pytest

from examples.local_server import BIN, Server
from tests.e2e.scenes import axis_rig, point_frame
from tests.e2e.wire import Client, pb


def refusal(*flags):
    """What the server says as it fails to start, with no environment and so no GPU in sight."""
    ports = {"--listen": "127.0.0.1:0", "--metrics-listen": "127.0.0.1:0"}
    defaults = [word for flag in ports if flag not in flags for word in (flag, ports[flag])]
    done = subprocess.run(
        [BIN / "bevserve", *defaults, *flags],
        env={"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        timeout=60,
        check=False,
    )
    assert done.returncode > 0
    return done.stderr


def test_asking_for_cuda_without_a_gpu_fails():
    assert "the cuda back end cannot start" in refusal("--backend", "cuda")


def test_auto_says_which_back_end_it_chose(backend, monkeypatch):
    if backend == "cpu":
        monkeypatch.setitem(os.environ, "CUDA_VISIBLE_DEVICES", "")
    with Server() as server:
        (info,) = (name for name in server.metrics() if name.startswith("bevserve_backend_info"))
        assert server.metrics()["bevserve_cpu_fallback"] == (backend == "cpu")
    log = "".join(server.log)
    assert f'backend="{backend}"' in info
    assert f"back end {backend} on" in log
    assert ("computed on the CPU" in log) == (backend == "cpu")


def test_a_step_that_does_not_divide_its_range_is_refused(tmp_path):
    config = tmp_path / "models.yaml"
    config.write_text("models: [{name: a, preset: lss, grid: {x_range: [-14.4, 36.8, 0.399]}}]")
    assert "models[0] (a): grid.x_range: [-14.4, 36.8, 0.399]" in refusal("--config", config)


def test_a_port_in_use_is_an_error(server):
    assert f"cannot listen on {server.target}" in refusal("--listen", server.target)
    assert f"cannot listen on {server.http}" in refusal("--metrics-listen", server.http)


def test_probes_health_and_reflection(server, client):
    assert server.get("/livez") == server.get("/readyz") == "ok\n"
    name = b"bevserve.v1.BevService"
    check = client.channel.unary_unary("/grpc.health.v1.Health/Check")
    serving = b"\x08\x01"
    assert check(b"") == check(b"\x0a" + bytes([len(name)]) + name) == serving
    reflect = client.channel.stream_stream(
        "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"
    )
    list_services, file_containing_symbol = b"\x3a\x00", b"\x22" + bytes([len(name)]) + name
    services, file = reflect(iter([list_services, file_containing_symbol]))
    assert name in services
    assert b"InferStreamRequest" in file


def test_the_server_describes_its_models(backend, preset_client):
    reply = preset_client.models()
    models = {model.name: model for model in reply.models}
    assert len({model.hash for model in reply.models}) == len(models) == 18
    fusion = models["bevfusion"]
    assert (fusion.feature_height, fusion.feature_width, len(fusion.depths)) == (32, 88, 118)
    assert (fusion.grid.axes, fusion.grid.x.cells) == (pb.AXES_XY, 360)
    assert [name for name in models if "image" in models[name].inputs] == ["surround"]
    assert reply.capabilities.backend == backend
    assert pb.ENCODING_JPEG in reply.capabilities.image_encodings
    assert reply.capabilities.limits.cameras == 32


def test_metrics_follow_the_calls_and_ignore_users_text(backend, config):
    with Server("--backend", backend, "--config", config) as server:
        client, before = Client(server), server.metrics()
        client.infer("xy", point_frame(axis_rig()))
        client.stream(
            "xy", [point_frame(axis_rig()), point_frame(axis_rig((0, 0, 99))), pb.Frame()]
        )
        with pytest.raises(grpc.RpcError):
            client.infer('evil"} 1\n', pb.Frame())
        # A call is counted once its reply is written, which may be after the client has it.
        calls = [
            'bevserve_calls_total{code="OK",method="Infer",model="xy"}',
            'bevserve_calls_total{code="OK",method="InferStream",model="xy"}',
            'bevserve_calls_total{code="NOT_FOUND",method="Infer",model=""}',
        ]
        after = next(
            metrics
            for metrics in (server.metrics() for _ in range(1000))
            if [metrics[name] for name in calls] == [1, 1, 1]
            and metrics["bevserve_output_leased_bytes"] == 0
        )

    assert after.keys() == before.keys()
    assert after['bevserve_frames_total{code="OK",model="xy"}'] == 3
    assert after['bevserve_frames_total{code="INVALID_ARGUMENT",model="xy"}'] == 1
    assert after['bevserve_warnings_total{code="empty_grid",model="xy"}'] == 1
    assert after['bevserve_plan_cache_lookups_total{result="hit"}'] == 1
    assert after['bevserve_plan_cache_lookups_total{result="miss"}'] == 2
    assert after['bevserve_call_duration_seconds_count{model="xy"}'] == 1
    assert 'bevserve_call_duration_seconds_bucket{model="xy",le="1e-05"}' in after
    for stage in ("queue", "decode", "upload", "plan", "encode", "pool", "download"):
        ran = backend == "cuda" or stage not in ("upload", "download")
        assert (
            after[f'bevserve_stage_duration_seconds_count{{model="xy",stage="{stage}"}}'] == 3 * ran
        )
    for name in ('bevserve_pinned_bytes{use="input"}', 'bevserve_pinned_bytes{use="output"}'):
        assert after[name] > before[name]
    lanes = [name for name in after if name.startswith("bevserve_lane_busy_seconds_total")]
    assert sum(after[name] - before[name] for name in lanes) > 0
    assert (after["bevserve_device_pool_used_bytes"] > 0) == (backend == "cuda")
    assert after["bevserve_queue_frames"] == 0


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_users_text_stays_on_its_log_line(log_format):
    with Server("--backend", "cpu", "--log-format", log_format, "--log-level", "debug") as server:
        Client(server).infer("lss", pb.Frame(id='a"}\nforged {} %v \x1b[2J'))
    (line,) = (line for line in server.log if "forged" in line)
    if log_format == "json":
        assert all(json.loads(entry).keys() == {"time", "level", "message"} for entry in server.log)
        line = json.loads(line)["message"]
    assert r'frame "a\"}\nforged {} %v \033[2J" of lss' in line
