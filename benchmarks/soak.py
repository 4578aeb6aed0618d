"""Soaks a server with reconnecting clients, checks every reply, and watches its memory.

Run from the top folder: python3 -m benchmarks.soak SAMPLE_DIR (a folder with rig.json). It fails if
a frame is wrong or lost, or if any kind of memory grows by over 2% after the warm-up.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

from examples.local_server import BIN, Server

CLIENTS, ROUNDS, MOST_GROWTH = 8, 10, 0.02


def memory(server: Server) -> dict[str, float]:
    metrics = server.metrics()
    pinned = sum(
        value for name, value in metrics.items() if name.startswith("bevserve_pinned_bytes")
    )
    device = metrics["bevserve_device_pool_reserved_bytes"]
    return {"host": server.memory_mib("VmRSS"), "pinned": pinned / 2**20, "device": device / 2**20}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sample", type=Path)
    parser.add_argument("--frames", type=int, default=100_000, help="after the warm-up")
    parser.add_argument("--backend", default="cuda")
    args = parser.parse_args()

    print("| round | right | wrong | lost | frames/s | host MiB | pinned MiB | device MiB |")
    print("|---|" + "--:|" * 7)
    bad, levels = 0, []
    with Server("--backend", args.backend) as server:
        command = [str(BIN / "soak_client"), server.target, str(args.sample)]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as load:
            assert load.stdin
            assert load.stdout
            for number in range(ROUNDS + 1):
                # Buffers grow to the most ever needed at once, so the warm-up has more clients.
                clients = CLIENTS if number else 3 * CLIENTS
                start = time.monotonic()
                print(clients, args.frames // ROUNDS, file=load.stdin, flush=True)
                right, wrong, lost = map(int, load.stdout.readline().split())
                rate = right / (time.monotonic() - start)
                bad += wrong + lost
                levels.append(memory(server))
                cells = (
                    f"{value:.0f}" for value in (right, wrong, lost, rate, *levels[-1].values())
                )
                print(f"| {number or 'warm-up'} |", " | ".join(cells), "|", flush=True)
        hits = server.metrics()['bevserve_plan_cache_lookups_total{result="hit"}']

    growth = {
        kind: max(level[kind] for level in levels) / warm - 1
        for kind, warm in levels[0].items()
        if warm
    }
    print("\nGrowth after the warm-up:", ", ".join(f"{kind} {g:.1%}" for kind, g in growth.items()))
    print(f"Frames with a cached plan: {hits:.0f}")
    if bad or max(growth.values()) > MOST_GROWTH:
        sys.exit("error: the soak failed")


if __name__ == "__main__":
    main()
