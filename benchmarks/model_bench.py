"""Times the example from JPEG files to boxes: through the server, and in PyTorch in one process.

Run from the top folder on a GPU host, after `python3 -m examples.bevdet_r50 EXAMPLE_DIR`:
python3 -m benchmarks.model_bench EXAMPLE_DIR JPEG_SAMPLE. It needs torchvision.
"""

import argparse
import subprocess
import time
from pathlib import Path
from typing import Any

from benchmarks.example import read_entries, serve
from benchmarks.pytorch_detector import PytorchDetector
from examples.bevdet_r50.detector import Detector, read_sample

_LOADS = "--rigs=1", "--clients=1", "--clients=32"


def gpu_memory_mib() -> int:
    query = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return int(subprocess.check_output(query))


def print_served(what: str, load: str, result: Any) -> None:
    latency, inside = result["latency_ms"], result["server_ms"]["p50"]
    stages = ", ".join(f"{name} {ms:.2f}" for name, ms in result["median_ms"].items())
    print(
        f"| bevserve, {what} | {load} | {latency['p50']:.2f} | {latency['p99']:.2f} | "
        f"{result['frames_per_second']:.0f} | {inside:.2f} | {stages} |",
        flush=True,
    )


def print_heading() -> None:
    print("| what | load | p50 ms | p99 ms | frames/s | in the server, ms | median stages, ms |")
    print("|---|--:|--:|--:|--:|--:|---|")


def _time_server(what: str, entry: Any, args: argparse.Namespace, rigs: list[int]) -> str:
    """Returns a line about its start and its memory."""
    before, start = gpu_memory_mib(), time.perf_counter()
    with serve(args.example, [entry], "--backend", "cuda") as server:
        seconds = time.perf_counter() - start
        # The rigs go first, so that they show anything that the first frames pay for.
        for load in (*(f"--rigs={count}" for count in rigs), *_LOADS):
            flags = "--model", entry["name"], "--outputs=boxes", "--warmup=0.2"
            result = server.bench(args.sample, *flags, load, f"--seconds={args.seconds}")
            print_served(what, load, result)
        return f"{what}: ready in {seconds:.1f} s; {gpu_memory_mib() - before} MiB of GPU memory"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("example", type=Path)
    parser.add_argument("sample", type=Path)
    parser.add_argument("--seconds", type=float, default=2)
    args = parser.parse_args()

    print_heading()
    entry = read_entries(args.example)["torchscript"]
    plain = entry | {role: entry[role] | {"optimise": False} for role in ("encoder", "head")}
    notes = [
        _time_server("default", entry, args, [8, 30, 40, 50]),
        _time_server("optimise: false", plain, args, [8, 16]),
    ]
    sample = read_sample(args.sample)
    detector = Detector(sample, "cuda")
    for frames in (1, 4):
        PytorchDetector(detector, sample, detector.head, frames).print_row(args.seconds)
    print("", *notes, sep="\n")


if __name__ == "__main__":
    main()
