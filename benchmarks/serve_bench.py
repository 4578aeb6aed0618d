"""Measures whole calls over loopback with `bevctl bench`, and the server's peak host memory.

Run from the top folder: python3 -m benchmarks.serve_bench TENSOR_SAMPLE [IMAGE_SAMPLE]
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

from examples.local_server import Server

_STAGES = ("queue", "decode", "upload", "plan", "encode", "pool", "download", "server")


@dataclass(frozen=True)
class Run:
    clients: int
    dtype: str = "fp16"
    calibration: str = "moving"
    lanes: int = 4
    slots: int = 2
    model: str = "bevdet-r50"


_TENSOR_RUNS = (
    Run(1),
    Run(8),
    Run(1, calibration="fixed"),
    Run(1, dtype="fp32"),
    Run(8, dtype="fp32"),
    Run(8, lanes=1, slots=1),
    Run(8, lanes=1),
    Run(8, lanes=2),
)
_IMAGE_RUNS = (Run(1, model="surround"), Run(8, model="surround"))


def measure(run: Run, sample: Path, backend: str, seconds: str) -> tuple[str, str]:
    """Gives the run's rows in the two tables. Each run has a server of its own."""
    shape = ["--lanes", str(run.lanes), "--slots-per-lane", str(run.slots)]
    load = ["--clients", str(run.clients), "--calibration", run.calibration, "--seconds", seconds]
    with Server("--backend", backend, *shape) as server:
        result = server.bench(sample, "--model", run.model, "--dtype", run.dtype, *load)
        peak_mib = server.memory_mib("VmHWM")
    label = f"| {run.model} {run.dtype} | {run.calibration} | {run.clients} |"
    latency, medians = result["latency_ms"], result["median_ms"]
    return (
        f"{label} {run.lanes} x {run.slots} | {latency['p50']:.2f} | {latency['p99']:.2f} | "
        f"{result['frames_per_second']:.0f} | {peak_mib:.0f} |",
        label + "".join(f" {1e3 * medians.get(stage, 0):.0f} |" for stage in _STAGES),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tensors", type=Path, help="a sample of tensors for bevdet-r50")
    parser.add_argument("images", type=Path, nargs="?", help="a sample of images for surround")
    parser.add_argument("--backend", default="cuda")
    parser.add_argument("--seconds", default="5")
    args = parser.parse_args()
    runs = [(run, args.tensors) for run in _TENSOR_RUNS]
    runs += [(run, args.images) for run in _IMAGE_RUNS if args.images]

    head, rule = "| model | calibration | clients |", "|---|---|--:|"
    print(head, "lanes x slots | p50 ms | p99 ms | frames/s | server MiB |")
    print(rule + "--:|" * 5)
    stage_rows = []
    for run, sample in runs:
        row, stage_row = measure(run, sample, args.backend, args.seconds)
        print(row, flush=True)
        if run.clients == 1:
            stage_rows.append(stage_row)
    print(f"\n{head} {' | '.join(_STAGES)} |\n{rule}{'--:|' * len(_STAGES)}", *stage_rows, sep="\n")


if __name__ == "__main__":
    main()
