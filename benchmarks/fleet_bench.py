"""Times the Open Inference Protocol, tracing and GPU memory by reference, and reloads under load.

Run from the top folder on a GPU host: python3 -m benchmarks.fleet_bench GOLDEN
"""

import argparse
import itertools
import json
import signal
import statistics
import struct
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import grpc
import numpy as np
import torch
from torch.utils.dlpack import from_dlpack

from bevserve import Client, EgoMotion, Frame, Rig
from bevserve._calls import infer_request
from bevserve._connection import _CHANNEL_OPTIONS
from bevserve._wire import as_field
from examples.local_server import Server

_SHAPES = {"bevdet-r50": (59, 16, 44), "bevfusion": (118, 32, 88)}


def _tensors(model: str) -> dict[str, Any]:
    random, (depths, *size) = np.random.default_rng(0), _SHAPES[model]
    shapes = {"depth": (6, depths, *size), "features": (6, *size, 80)}
    return {name: random.random(shape).astype(np.float16) for name, shape in shapes.items()}


def _moving(rig: Rig, n: int) -> EgoMotion:
    """Each frame's cameras fire at other poses, so it needs a new plan."""
    reference, exposed = np.eye(4), np.eye(4)
    reference[0, 3], exposed[0, 3] = n, n + n % 1000 / 1e4
    return EgoMotion(reference, dict.fromkeys(rig.names, exposed))


def _field(number: int, *pieces: bytes) -> bytes:
    return b"".join(as_field(number, pieces))


def _model_infer_request(model: str, rig: Rig, tensors: dict[str, Any]) -> bytes:
    """By the numbers in proto/inference/inference.proto."""
    text = rig.to_json().encode()
    inputs = [_field(1, b"rig") + _field(2, b"BYTES")]
    for name, array in tensors.items():
        assert max(array.shape) < 128  # so that each is a varint as it is
        inputs.append(_field(1, name.encode()) + _field(2, b"FP16") + _field(3, bytes(array.shape)))
    raw = [struct.pack("<I", len(text)) + text, *(array.tobytes() for array in tensors.values())]
    fp16 = _field(4, _field(1, b"grid_dtype"), _field(2, _field(3, b"fp16")))
    listed = [_field(5, entry) for entry in inputs] + [_field(7, entry) for entry in raw]
    return b"".join([_field(1, model.encode()), fp16, *listed])


def _milliseconds(call: Callable[[bytes], object], request: bytes) -> float:
    start = time.perf_counter()
    call(request)
    return 1e3 * (time.perf_counter() - start)


def compare_protocols(server: Server, rig: Rig) -> None:
    """Both take turns on one grpcio channel, with ready bytes."""
    with grpc.insecure_channel(server.target, list(_CHANNEL_OPTIONS.items())) as channel:
        ours = channel.unary_unary("/bevserve.v1.BevService/Infer")
        theirs = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")
        for model, calls in (("bevdet-r50", 500), ("bevfusion", 50)):
            tensors = _tensors(model)
            request = infer_request(model, Frame(rig, **tensors), {"dtype": "fp16"}).message
            routes = (ours, request), (theirs, _model_infer_request(model, rig, tensors))
            times = [[_milliseconds(*route) for route in routes] for _ in range(calls)]
            own, open_protocol = np.median(times, 0)
            print(f"{model}: Infer {own:.2f} ms, ModelInfer {open_protocol:.2f} ms")


def compare_memories(client: Client, rig: Rig) -> None:
    for model in _SHAPES:
        for memory in client.shared_memory(32 << 20), client.gpu_memory(32 << 20):
            places: dict[str, Any] = {"reply_to": memory.array(22 << 20)}
            for name, values in _tensors(model).items():
                places[name] = memory.array(values.shape, values.dtype)
                from_dlpack(places[name]).copy_(torch.from_numpy(values))
            times = []
            for n in range(300):
                start = time.perf_counter()
                result = client.infer(
                    model, rig, ego_motion=_moving(rig, n), dtype="fp16", **places
                )
                times.append((result.server_seconds, time.perf_counter() - start))
            inside, whole = 1e3 * np.median(times, 0)
            print(
                f"{model}, {type(memory).__name__}: {inside:.3f} ms in the server, of {whole:.2f}"
            )


class _Collector(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


def compare_tracing(plain: Server, sample: Path) -> None:
    """The two servers take turns, five times for each load."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Collector) as collector:
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        with Server("--otlp-endpoint", f"http://127.0.0.1:{collector.server_port}") as traced:
            for clients in "1", "8":
                load = "--model=bevdet-r50", "--dtype=fp16", "--seconds=1", "--warmup=0.2"
                rates = [
                    [
                        s.bench(sample, *load, "--clients", clients)["frames_per_second"]
                        for s in (plain, traced)
                    ]
                    for _ in range(5)
                ]
                off, on = np.median(rates, 0)
                print(f"{clients} clients: {off:.0f} frames/s, and {on:.0f} with tracing")
            print({name: n for name, n in traced.metrics().items() if "spans_total" in name})
        collector.shutdown()


def _write_version(folder: Path, version: int) -> Path:
    """A temporal model, whose head has 5 MB of weights."""
    torch.manual_seed(version)
    layers = [torch.nn.Conv2d(a, b, 3, 2) for a, b in ((160, 256), (256, 384), (384, 1))]
    head = torch.jit.trace(torch.nn.Sequential(*layers).eval(), torch.zeros(1, 160, 128, 128))
    head.save(folder / "head.pt")
    network = {"path": "head.pt", "outputs": ["map"], "batch": [1]}
    model = {"name": "mine", "preset": "bevdet-r50", "channels": 80, "history": {"frames": 1}}
    (folder / "models.yaml").write_text(json.dumps({"models": [model | {"head": network}]}))
    return folder / "models.yaml"


def reload_under_load(folder: Path, rig: Rig) -> None:
    done, tensors = threading.Event(), _tensors("bevdet-r50")

    def frames() -> Iterator[Frame]:
        for n in itertools.takewhile(lambda _: not done.is_set(), itertools.count(1)):
            yield Frame(rig, **tensors, ego_motion=_moving(rig, n), timestamp_ns=n * 10**8)

    def stream(target: str) -> list[bool]:
        with Client(target, retries=0) as client:
            return [not r.error for r in client.stream("mine", frames(), outputs=["map"])]

    with Server("--config", _write_version(folder, 0)) as server, ThreadPoolExecutor() as threads:
        streams, seconds = [threads.submit(stream, server.target) for _ in range(2)], []
        try:
            for version in range(1, 101):
                _write_version(folder, version)
                start = time.perf_counter()
                server.process.send_signal(signal.SIGHUP)
                while (now := server.metrics())[
                    'bevserve_model_reloads_total{result="ok"}'
                ] < version:
                    if now["bevserve_last_model_reload_failed"]:
                        raise SystemExit(server.log[-1])
                    time.sleep(0.02)
                seconds.append(time.perf_counter() - start)
                if version in (10, 25, 50, 75, 100):
                    time.sleep(0.2)  # for the old model to be freed
                    free, total = torch.cuda.mem_get_info()
                    host = server.memory_mib("VmRSS")
                    print(f"reload {version}: host {host:.0f} MiB, GPU {(total - free) >> 20}")
        finally:
            done.set()
        answers = [answer for future in streams for answer in future.result()]
    print(f"{sum(answers)} of {len(answers)} frames succeeded")
    print(f"a reload took {statistics.median(seconds):.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sample", type=Path, help="of tensors for bevdet-r50, from six cameras")
    sample = parser.parse_args().sample
    rig = Rig.load(sample / "rig.json")
    with tempfile.TemporaryDirectory() as folder:
        sharing = f"--shared-memory-socket={folder}/memory", "--shared-gpu-memory-mib=128"
        with Server("--backend", "cuda", *sharing) as server, Client(server.target) as client:
            compare_protocols(server, rig)
            compare_tracing(server, sample)
            compare_memories(client, rig)
        reload_under_load(Path(folder), rig)


if __name__ == "__main__":
    main()
