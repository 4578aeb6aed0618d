"""Sends requests that ask for much memory, and measures what a server takes and then keeps.

Run from the top folder: PYTHONPATH=client/python python3 -m benchmarks.memory_bench
"""

import argparse
import io
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

import bevserve
from examples.demo.street import camera_pose
from examples.local_server import Server

SETTLING_SECONDS = 8  # the server keeps idle buffers for five


@dataclass
class Case:
    label: str
    frame: bevserve.Frame
    streams: int
    frames: int = 1  # on each stream


def frame_of(image: Any, width: int, height: int, cameras: int = 1) -> bevserve.Frame:
    intrinsics = [[width, 0, width / 2], [0, width, height / 2], [0, 0, 1]]
    poses = (camera_pose((0, 0, 1.5), 360 * i / cameras) for i in range(cameras))
    rig = [bevserve.Camera(str(i), width, height, intrinsics, pose) for i, pose in enumerate(poses)]
    return bevserve.Frame(bevserve.Rig(rig), [image] * cameras)


def huge_file(kind: str, **options: Any) -> bevserve.Frame:
    size, file = (16384, 10922), io.BytesIO()
    Image.new("RGB", size, "grey").save(file, kind, **options)
    return frame_of(file.getvalue(), *size)


def cases() -> list[Case]:
    tiny = np.zeros((6, 11, 3), np.uint8)
    crowded = frame_of(tiny, 11, 6, cameras=32)
    assert isinstance(crowded.rig, bevserve.Rig)
    crowded.rig.ego_to_grid = np.diag([1e-3, 1e-3, 1e-3, 1])
    long_id = replace(frame_of(tiny, 11, 6), id="x" * ((8 << 20) - 1024))
    raw = frame_of(np.zeros((900, 1600, 3), np.uint8), 1600, 900, cameras=6)
    return [
        Case("8 frames of 32 cameras, with every point in the grid", crowded, 8),
        Case("8 PNGs of 16,384 x 10,922", huge_file("PNG"), 8),
        Case(
            "the same as progressive JPEGs", huge_file("JPEG", progressive=True, subsampling=0), 8
        ),
        Case("50 streams of frames with 8 MiB ids", long_id, 50, 10),
        Case("100 streams of six raw 1600 x 900 images", raw, 100, 3),
    ]


def run(server: Server, case: Case) -> Counter[str]:
    """Counts the frames by their outcome."""

    def stream(_: int) -> list[str]:
        with bevserve.Client(server.target, retries=0, timeout=600) as client:
            try:
                return [
                    "ok" if result.error is None else result.error.code.name
                    for result in client.stream("surround", [case.frame] * case.frames)
                ]
            except bevserve.ServerError as error:
                return [f"a stream failed: {error.code.name}"]

    with ThreadPoolExecutor(case.streams) as pool:
        return sum(map(Counter, pool.map(stream, range(case.streams))), Counter())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="auto")
    backend = parser.parse_args().backend
    print("| requests | peak MiB | MiB afterwards | outcomes |\n|---|--:|--:|---|")
    for case in cases():
        with Server("--backend", backend) as server:
            outcomes = ", ".join(f"{count} {what}" for what, count in run(server, case).items())
            time.sleep(SETTLING_SECONDS)
            peak, kept = (server.memory_mib(field) for field in ("VmHWM", "VmRSS"))
        print(f"| {case.label} | {peak:.0f} | {kept:.0f} | {outcomes} |", flush=True)


if __name__ == "__main__":
    main()
