"""Times fp16 tensor calls by each route and in each form, beside gRPC echoes of the same sizes.

Run from the top folder: python3 -m benchmarks.wire_bench GOLDEN
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.echo import echo
from examples.local_server import Server

_SHARED = "--shared-memory-mib=32"


def _echoes(sizes: tuple[int, int], socket: Path, seconds: str, every: bool) -> None:
    ours = "--tuned", "--keep-memory"
    rows = (
        {"defaults": ()}
        if not every
        else {
            "defaults": (),
            "large frames and windows": ours[:1],
            "memory kept": ours[1:],
            "both, as bevserve has": ours,
            "both, large reads": (
                *ours,
                "--set",
                "grpc.experimental.tcp_min_read_chunk_size",
                "1048576",
            ),
            "both, one channel for all": (*ours, "--channels", "1"),
            "both, Unix socket": (*ours, "--unix", str(socket)),
        }
    )
    for label, flags in rows.items():
        one, eight = (echo(*sizes, "--seconds", seconds, "--clients", n, *flags) for n in "18")
        print(
            f"| echo: {label} | {sizes[1] / 1e6:.2f} | {one['p50']:.2f} | "
            f"{eight['per_second']:.0f} | | |",
            flush=True,
        )


def _calls(
    server: Server, sample: Path, model: str, rows: dict[str, list[str]], seconds: str
) -> None:
    load = "--model", model, "--dtype", "fp16", "--seconds", seconds, "--warmup", "0.4"
    tcp = server.target
    for label, flags in rows.items():
        server.target = next((flag for flag in flags if flag.startswith("unix:")), tcp)
        rest = [flag for flag in flags if flag != server.target]
        one, eight = (server.bench(sample, *load, "--clients", n, *rest) for n in "18")
        rig = server.bench(sample, *load, "--rigs=1", "--hz=20", *rest)
        cells = f"{one['reply_bytes'] / 1e6:.2f} | {one['latency_ms']['p50']:.2f} | "
        cells += f"{eight['frames_per_second']:.0f} | {rig['latency_ms']['p50']:.2f}"
        stages = ", ".join(f"{name} {ms:.2f}" for name, ms in one["median_ms"].items())
        print(f"| {model}: {label} | {cells} | {stages} |", flush=True)
    server.target = tcp


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tensors", type=Path, help="a sample of tensors for bevdet-r50")
    parser.add_argument("--backend", default="cuda")
    parser.add_argument("--seconds", default="2")
    args = parser.parse_args()
    print(
        "| call | reply MB | one client, p50 ms | eight clients, per second "
        "| a rig at 20 Hz, p50 ms | median stages, ms |"
    )
    print("|---|--:|--:|--:|--:|---|")
    with tempfile.TemporaryDirectory() as name:
        folder, random = Path(name), np.random.default_rng(0)
        shutil.copy(args.tensors / "rig.json", folder)
        np.save(folder / "depth.npy", random.random((6, 118, 32, 88), np.float32))
        np.save(folder / "features.npy", random.random((6, 32, 88, 80), np.float32))
        sockets = f"--unix-socket={folder}/rpc", f"--shared-memory-socket={folder}/memory"
        unix = f"unix:{folder}/rpc"
        routes = {"TCP": [], "shared memory": [_SHARED, unix, "--stream"]}
        others = {
            "Unix socket": [unix],
            "shared memory, calls over TCP": [_SHARED],
            "sparse": ["--sparse"],
            "int8": ["--int8"],
            "a quarter": ["--region=0,51.2,-25.6,25.6"],
        }
        with Server("--backend", args.backend, *sockets) as server:
            for model, sample, rays, depths, cells in (
                ("bevdet-r50", args.tensors, 6 * 16 * 44, 59, 128**2),
                ("bevfusion", folder, 6 * 32 * 88, 118, 360**2),
            ):
                small = model == "bevdet-r50"
                _echoes(
                    (2 * rays * (depths + 80), 2 * 80 * cells), folder / "echo", args.seconds, small
                )
                _calls(server, sample, model, routes | (others if small else {}), args.seconds)
        _echoes((1000, 1000), folder / "echo", args.seconds, every=False)


if __name__ == "__main__":
    main()
