"""Measures how old a live stream's answers are, on links that are slow or long.

Run from the top folder: PYTHONPATH=client/python python3 -m benchmarks.live_bench SAMPLE
"""

import argparse
import json
import math
import statistics
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import grpc

from benchmarks.slow_link import SlowLink
from bevserve import Client, Frame, Rig
from examples.local_server import Server

_HERTZ = 10
# Each has its share of the bandwidth that the rig needs, and the seconds added to a round trip.
_LINKS = {
    "all the bandwidth": (1, 0),
    "half of it": (0.5, 0),
    "a tenth of it": (0.1, 0),
    "wide, with 300 ms of delay": (math.inf, 0.3),
}
# It has no network and a small grid, so that the link is what is measured.
_MODEL = {
    "name": "light",
    "encoder": "colour",
    "input_size": [64, 176],
    "stride": 16,
    "depth": [1, 41, 4],
    "grid": {"x_range": [-40, 40, 4], "y_range": [-40, 40, 4], "z_range": [-5, 3, 8]},
}


def exposures(frame: Frame, seconds: float) -> Iterator[Frame]:
    """Each is stamped when it was due, so that a stream that reads late gains nothing."""
    start = time.monotonic_ns()
    for n in range(round(seconds * _HERTZ)):
        due = start + n * 10**9 // _HERTZ
        time.sleep(max(due - time.monotonic_ns(), 0) / 1e9)
        yield replace(frame, timestamp_ns=due)


def measure(target: str, frame: Frame, seconds: float) -> str:
    ages = []
    with Client(target) as client:
        client.models()  # connects
        start = time.monotonic()
        for result in client.stream("light", exposures(frame, seconds), live=True):
            if result.error is None:
                ages.append((time.monotonic_ns() - result.timestamp_ns) / 1e9)
            elif result.error.code != grpc.StatusCode.ABORTED:
                raise result.error
        rate = len(ages) / max(time.monotonic() - start, seconds)
    return f"{rate:.1f} | {statistics.median(ages):.2f} | {max(ages):.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sample", type=Path, help="a folder with rig.json and NAME.jpg by camera")
    parser.add_argument("--seconds", type=float, default=15, help="on each link")
    args = parser.parse_args()
    rig = Rig.load(args.sample / "rig.json")
    images = {name: (args.sample / f"{name}.jpg").read_bytes() for name in rig.names}
    frame, needed = Frame(rig, images), _HERTZ * sum(map(len, images.values()))
    print(f"{len(images)} JPEG files at {_HERTZ} Hz need {8 * needed / 1e6:.0f} Mbit/s")
    print("| link | answers/s | p50 age, s | worst age, s |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "models.yaml")
        config.write_text(json.dumps({"models": [_MODEL]}))
        with Server("--backend", "cpu", "--config", config) as server:
            port = int(server.target.rpartition(":")[2])
            for name, (share, delay) in _LINKS.items():
                with SlowLink(port, share * needed, delay) as link:
                    print(f"| {name} | {measure(link.target, frame, args.seconds)} |", flush=True)


if __name__ == "__main__":
    main()
