"""Measures how old a live stream's answers are, on links that are slow or long.

Run from the top folder: PYTHONPATH=client/python python3 -m benchmarks.live_bench SAMPLE
"""

import argparse
import json
import math
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import grpc
import numpy as np
from PIL import Image

from benchmarks.recordings import pan
from benchmarks.slow_link import SlowLink
from bevserve import Client, Frame, Rig, VideoPacket
from examples.local_server import Server

_HERTZ = 10
_KEY_INTERVAL, _BITS_PER_SECOND = 20, 2_000_000  # of each camera's video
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


def _jpeg_source(sample: Path, rig: Rig) -> tuple[Callable[[int], Frame], float]:
    """Each frame by its number, and the bytes a second that they need."""
    images = {name: (sample / f"{name}.jpg").read_bytes() for name in rig.names}
    return lambda _: Frame(rig, images), _HERTZ * sum(map(len, images.values()))


def _video_source(sample: Path, rig: Rig) -> tuple[Callable[[int], Frame], float]:
    pixels = {name: np.asarray(Image.open(sample / f"{name}.jpg")) for name in rig.names}
    videos = {name: pan(own, _KEY_INTERVAL, _BITS_PER_SECOND) for name, own in pixels.items()}

    def frame(n: int) -> Frame:
        return Frame(rig, [VideoPacket(v[n % _KEY_INTERVAL], "h264", n) for v in videos.values()])

    return frame, _HERTZ * sum(len(b"".join(video)) for video in videos.values()) / _KEY_INTERVAL


def exposures(frame: Callable[[int], Frame], seconds: float) -> Iterator[Frame]:
    """Each is stamped when it was due, so that a stream that reads late gains nothing."""
    start = time.monotonic_ns()
    for n in range(round(seconds * _HERTZ)):
        due = start + n * 10**9 // _HERTZ
        time.sleep(max(due - time.monotonic_ns(), 0) / 1e9)
        yield replace(frame(n), timestamp_ns=due)


def measure(target: str, frame: Callable[[int], Frame], seconds: float) -> str:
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
    parser.add_argument("--video", action="store_true", help="send H.264 that pans over them")
    args = parser.parse_args()
    rig = Rig.load(args.sample / "rig.json")
    frame, needed = (_video_source if args.video else _jpeg_source)(args.sample, rig)
    print(f"{len(rig.names)} cameras at {_HERTZ} Hz need {8 * needed / 1e6:.0f} Mbit/s")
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
