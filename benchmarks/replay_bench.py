"""Measures how fast replay reads each kind of recording, and its memory as the recording grows.

Run from the top folder: PYTHONPATH=client/python python3 -m benchmarks.replay_bench SAMPLE

A fresh process does all that replay does for a frame short of sending it: it indexes the log, and
then looks up the calibration, reads or decodes the images, and encodes and hashes the request.
"""

import argparse
import multiprocessing
import re
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import av

from benchmarks.recordings import KINDS, Drive, load_drive
from bevserve.logs.cameras import CameraChooser
from bevserve.logs.options import RecordingOptions
from bevserve.logs.recorded import RecordedLog
from bevserve.tools.frame_reader import digest_of, read_frame
from bevserve.tools.recording_flags import open_recording

_SMALL_SIZE = 64, 36  # of the images in the logs for memory, which would otherwise fill the disk
_SHORTER = {"rgb8": 20, "h264": 4}  # divides --frames, to spare the disk and the time


class Reading(NamedTuple):
    cpu_seconds: float
    peak_mib: float


def _read(path: Path, options: RecordingOptions, frames: int) -> Reading:
    start = time.process_time()
    recording = open_recording(path, options, print)
    log = RecordedLog(recording, CameraChooser(recording, options).choose(), options)
    if len(log) != frames:
        raise SystemExit(f"{path} has {len(log)} frames, not {frames}: {log.faults}")
    for entry in log:
        digest_of(read_frame(entry, None, 1 << 31))
    # Unlike getrusage's, this peak does not start from the parent's.
    peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return Reading(time.process_time() - start, int(peak) / 1024)


def measure(kind: str, drive: Drive, frames: int) -> Reading:
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child,
    ):
        options = KINDS[kind](Path(folder, "log"), drive, frames)
        return child.submit(_read, Path(folder, "log"), options, frames).result()


def decoder_rate(drive: Drive, frames: int) -> float:
    """Frames a CPU second, for FFmpeg's decoder alone."""
    start = time.process_time()
    for packets in drive.packets.values():
        decoder = av.CodecContext.create("h264", "r")
        for n in range(frames):
            decoder.decode(av.Packet(packets[n % len(packets)]))
    return frames / (time.process_time() - start)


def _rows(args: argparse.Namespace) -> Iterator[str]:
    full, small = load_drive(args.sample), load_drive(args.sample, _SMALL_SIZE)
    headings = ["source", "frames a CPU second", *(f"MiB at {n:,} frames" for n in args.lengths)]
    yield f"| {' | '.join(headings)} |\n|---|{'--:|' * (len(headings) - 1)}"
    for kind in args.kinds:
        frames = args.frames // _SHORTER.get(kind.partition("-")[0], 1)
        rate = frames / measure(kind, full, frames).cpu_seconds
        peaks = (measure(kind, small, length).peak_mib for length in args.lengths)
        yield f"| {kind} | {' | '.join(f'{value:.0f}' for value in (rate, *peaks))} |"
    decoder = decoder_rate(full, args.frames // _SHORTER["h264"])
    yield f"\nH.264's decoder alone: {decoder:.0f} frames a CPU second"
    yield f"A frame has {sum(map(len, full.jpegs.values())) / 1e6:.2f} MB of JPEGs"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sample", type=Path, help="a sample of images, which every frame repeats")
    parser.add_argument("--frames", type=int, default=1000, help="in the logs for speed")
    parser.add_argument("--lengths", type=int, nargs="*", default=[2000, 10000], help="for memory")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    for row in _rows(parser.parse_args()):
        print(row, flush=True)


if __name__ == "__main__":
    main()
