"""Times the example from video packets to boxes, beside JPEG files of the same scene.

Run from the top folder on a GPU host, after `python3 -m examples.bevdet_r50 EXAMPLE_DIR`:
python3 -m benchmarks.video_bench EXAMPLE_DIR JPEG_SAMPLE. It needs the Python package and PyAV.

Each camera's video zooms slowly into its image, at 10 Hz, with a key frame every two seconds.
"""

import argparse
import os
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, cast

import numpy as np
from PIL import Image

from benchmarks.example import read_entries, serve
from benchmarks.model_bench import gpu_memory_mib, print_heading, print_served
from bevserve.video import VideoCodec
from examples.local_server import Server
from examples.video import encode_video

_MODEL = "torchscript"
_HZ, _PICTURES, _BITS_PER_SECOND = 10, 20, 3_000_000


def _write_video(file: Path, video: Path) -> None:
    image = Image.open(file)
    margins = np.arange(_PICTURES)[:, None] * image.size / 200
    boxes = ((x, y, image.width - x, image.height - y) for x, y in margins)
    pictures = (np.asarray(image.resize(image.size, box=box)) for box in boxes)
    codec = cast(VideoCodec, video.suffix[1:])
    video.write_bytes(b"".join(encode_video(pictures, codec, _HZ, _PICTURES, _BITS_PER_SECOND)))


def _write_sample(sample: Path, folder: Path) -> Path:
    """The folder's name is the codec."""
    folder.mkdir()
    shutil.copy(sample / "rig.json", folder)
    files = sorted(sample.glob("*.jpg"))
    videos = [folder / f"{file.stem}.{folder.name}" for file in files]
    with ThreadPoolExecutor() as pool:
        list(pool.map(_write_video, files, videos))
    kilobytes = sum(video.stat().st_size for video in videos) / len(videos) / _PICTURES / 1e3
    print(f"{folder.name}: {kilobytes:.0f} kB a picture")
    return folder


def _cpu_seconds(server: Server) -> float:
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")  # user and system


def _bench(server: Server, sample: Path, load: str, warmup: float, seconds: float) -> Any:
    flags = "--model", _MODEL, "--outputs=boxes", "--stream", load
    result = server.bench(sample, *flags, f"--warmup={warmup}", f"--seconds={seconds}")
    if any(result["failures"].values()):
        raise SystemExit(f"error: frames of {sample} failed: {result['failures']}")
    return result


def _time_loads(server: Server, name: str, sample: Path, args: argparse.Namespace) -> list[str]:
    """Returns notes on the host's CPU."""
    notes = []
    for load in ("--rigs=1", "--clients=16", f"--rigs={args.rigs}"):
        times, used = [], []
        with ThreadPoolExecutor() as pool:
            running = pool.submit(_bench, server, sample, load, 0.2, args.seconds)
            while not wait([running], timeout=0.02).done:
                times.append(time.perf_counter())
                used.append(_cpu_seconds(server))
        result = running.result()
        print_served(name, load, result)
        # Within the timed part, which comes last.
        window = times[-1] - args.seconds * np.array([0.95, 0.15])
        cores = np.diff(np.interp(window, times, used)).item() / np.diff(window).item()
        cpu_ms = 1e3 * cores / result["frames_per_second"]
        notes.append(f"{name} {load}: {cpu_ms:.1f} ms of the server's CPU a frame")
    return notes


def _time_newcomer(server: Server, sample: Path, new: Path, args: argparse.Namespace) -> None:
    """The new rig has another codec, so the pool has no decoders for it."""
    with ThreadPoolExecutor() as pool:
        running = pool.submit(_bench, server, sample, f"--rigs={args.rigs}", 0.3, args.seconds)
        time.sleep(0.3 + args.seconds / 3)
        print_served("a new rig", "--rigs=1", _bench(server, new, "--rigs=1", 0, args.seconds / 3))
        print_served("the others meanwhile", f"--rigs={args.rigs}", running.result())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("example", type=Path)
    parser.add_argument("sample", type=Path)
    parser.add_argument("--rigs", type=int, default=40)
    parser.add_argument("--seconds", type=float, default=3)
    args = parser.parse_args()

    entry = read_entries(args.example)[_MODEL]
    with (
        tempfile.TemporaryDirectory() as work,
        serve(args.example, [entry], "--backend", "cuda") as server,
    ):
        h265, h264 = (_write_sample(args.sample, Path(work, codec)) for codec in ("h265", "h264"))
        print_heading()
        _bench(server, args.sample, "--clients=16", 0, 0.3)
        notes = _time_loads(server, "JPEG", args.sample, args)

        before, start = gpu_memory_mib(), time.perf_counter()
        _bench(server, h265, f"--clients={args.rigs}", 0, 0.3)  # it waits for each first answer
        opened = server.metrics()['bevserve_video_decoders_opened_total{decoder="hardware"}']
        notes.append(
            f"{opened:.0f} H.265 decoders took {time.perf_counter() - start:.1f} s to make, and "
            f"{(gpu_memory_mib() - before) / opened:.0f} MiB each"
        )
        notes += _time_loads(server, "H.265", h265, args)
        _time_newcomer(server, h265, h264, args)
        print_served("H.264", "--rigs=1", _bench(server, h264, "--rigs=1", 0.3, args.seconds))
    print("", *notes, sep="\n")


if __name__ == "__main__":
    main()
