"""Measures what the Python client adds to a call, and replay's memory as a log grows.

Run from the top folder: PYTHONPATH=client/python python3 -m benchmarks.python_bench GOLDEN STREET
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import grpc

from bevserve import Client, Frame, load_sample
from bevserve._calls import infer_request
from bevserve._connection import Connection
from bevserve._wire import pb
from examples.local_server import Server

_ROUNDS = 300


def compare_calls(server: Server, model: str, frame: Frame) -> str:
    """The bare calls have the client's channel settings, and a request that is ready made."""
    request = infer_request(model, frame, {"dtype": "fp16"})
    message = pb.InferRequest.FromString(request)
    bare = Connection(grpc, server.target, None, None, None, False).methods().infer
    client = Client(server.target)
    calls: list[Callable[[], object]] = [
        lambda: bare(request),
        lambda: (
            pb.InferResponse.FromString(bare(message.SerializeToString()))
            .results[0]
            .outputs[0]
            .data
        ),
        lambda: client.infer_frame(model, frame, dtype="fp16"),
    ]
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(_ROUNDS):
        for call, own in zip(calls, times, strict=True):
            start = time.perf_counter()
            call()
            own.append(1e3 * (time.perf_counter() - start))
    raw, parsed, ours = map(statistics.median, times)
    added = f"{ours / raw - 1:+.0%} | {ours / parsed - 1:+.0%}"
    return f"| {model} | {raw:.2f} | {parsed:.2f} | {ours:.2f} | {added} |"


def replay_peak_mib(server: Server, sample: Path, frames: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        log.mkdir()
        for n in range(frames):
            (log / str(n)).symlink_to(sample.resolve())
        command = [
            sys.executable,
            "-m",
            "bevserve.tools",
            "replay",
            str(log),
            f"--out={folder}/out",
        ]
        command += ["--model=surround", "--dtype=fp16", f"--target={server.target}"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit("the replay failed")
        return usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tensors", type=Path, help="a sample of tensors for bevdet-r50")
    parser.add_argument("images", type=Path, help="a sample of images for surround")
    parser.add_argument("--backend", default="cuda")
    parser.add_argument("--frames", type=int, nargs="*", default=[300, 3000], help="of the logs")
    args = parser.parse_args()
    tensors, images = load_sample(args.tensors), load_sample(args.images)
    tensors.depth, tensors.features = (
        a.astype("f2") for a in (tensors.depth, tensors.features) if a is not None
    )
    if isinstance(images.images, dict):
        images.images = {name: path.read_bytes() for name, path in images.images.items()}
    with Server("--backend", args.backend) as server:
        # First: a child's peak is at least its parent's memory.
        peaks = {n: replay_peak_mib(server, args.images, n) for n in args.frames}
        print("| model | bytes ms | messages ms | client ms | over bytes | over messages |")
        print("|---|--:|--:|--:|--:|--:|")
        print(compare_calls(server, "bevdet-r50", tensors))
        print(compare_calls(server, "surround", images))
    for frames, peak in peaks.items():
        print(f"replay of {frames} frames: {peak:.0f} MiB at most")


if __name__ == "__main__":
    main()
