"""Offers a model up to four times what it can serve, and measures what gets through.

Run from the top folder: python3 -m benchmarks.overload_bench MODELS_YAML MODEL SAMPLE_DIR
"""

import argparse
from pathlib import Path

from examples.local_server import Server

# With the default flags, for six cameras: a frame for each of 8 slots, and three batches of four.
QUEUE_FRAMES, UNDER_WAY = 128, 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    parser.add_argument("model")
    parser.add_argument("sample", type=Path)
    parser.add_argument("--seconds", default="5")
    args = parser.parse_args()
    common = ["--model", args.model, "--dtype", "fp16", "--seconds", args.seconds]

    print("| load | offered/s | served/s | of the peak | p50 ms | longest ms | ", end="")
    print("longest in the server ms | queue's bound ms |")
    print("|---|" + "--:|" * 7)
    with Server("--config", args.config) as server:
        runs = {
            f"{n} clients": server.bench(args.sample, *common, "--clients", str(n)) for n in (8, 16)
        }
        capacity = max(run["frames_per_second"] for run in runs.values())
        for times in (2, 4):
            # More clients than the server can hold, so that some are always free to be refused.
            load = [
                "--clients",
                str(QUEUE_FRAMES * 3 // 2),
                "--rate",
                str(times * capacity),
                "--warmup",
                "2",
            ]
            runs[f"{times} x capacity"] = server.bench(args.sample, *common, *load)
    peak = max(run["frames_per_second"] for run in runs.values())
    for label, run in runs.items():
        served, latency = run["frames_per_second"], run["latency_ms"]
        offered = (run["frames"] + sum(run["failures"].values())) / run["seconds"]
        print(
            f"| {label} | {offered:.0f} | {served:.0f} | {served / peak:.0%} | "
            f"{latency['p50']:.0f} | {latency['max']:.0f} | {run['longest_in_server_ms']:.0f} | "
            f"{1e3 * (QUEUE_FRAMES + UNDER_WAY) / served:.0f} |"
        )


if __name__ == "__main__":
    main()
