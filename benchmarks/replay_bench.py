"""Measures how fast replay reads each kind of recording, and its memory as the recording grows.

Run from the top folder: PYTHONPATH=client/python python3 -m benchmarks.replay_bench SAMPLE

A fresh process does all that replay does for a frame short of sending it: it indexes the log, and
then looks up the calibration, reads the images or packets, and encodes and hashes the request.
Memory over many logs is that of the whole command, with a server on the CPU.
"""

import argparse
import multiprocessing
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from dataclasses import replace
from io import StringIO
from pathlib import Path
from typing import Any, NamedTuple

import av

from benchmarks.recordings import KINDS, Drive, load_drive
from bevserve.logs.discovery import FoundLog
from bevserve.logs.options import RecordingOptions
from bevserve.logs.recorded import RecordedLog
from bevserve.logs.selection import ChosenFrames, Selection
from bevserve.tools.frame_reader import FrameReader, digest_of
from bevserve.tools.recording_flags import open_recording
from bevserve.tools.reporter import Reporter
from bevserve.tools.rig_diagnosis import RigCheck
from examples.local_server import Server

_SMALL_SIZE = 64, 36  # of the images in the logs for memory, which would otherwise fill the disk
_SHORTER = {"rgb8": 20, "decoded": 4}  # divides --frames, to spare the disk and the time
_FLEET_KINDS, _FLEET_FRAMES = ("jpeg-mcap", "jpeg-sqlite", "h264-mcap"), 10
_SMALL_MODEL = """models: [{name: small, encoder: colour, input_size: [32, 64], stride: 4,
  depth: [1, 9, 1], grid: {x_range: [-8, 8, 1], y_range: [-8, 8, 1], z_range: [-3, 3, 6]}}]"""


class Reading(NamedTuple):
    cpu_seconds: float
    peak_mib: float


def _reading_since(start: float) -> Reading:
    # Unlike getrusage's, this peak does not start from the parent's.
    peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return Reading(time.process_time() - start, int(peak) / 1024)


def _read(path: Path, options: RecordingOptions, frames: int, codecs: tuple[str, ...]) -> Reading:
    start, options = time.process_time(), replace(options, video_packets=True)
    log = RecordedLog(open_recording(FoundLog.at(path), options, print), options)
    if len(log) != frames:
        raise SystemExit(f"{path} has {len(log)} frames, not {frames}: {log.faults}")
    # The server would be asked about this rig just once.
    check = RigCheck(lambda _: [], "", (), {}, Reporter()).check
    reader = FrameReader(1 << 31, check, video_codecs=codecs)
    for entry in ChosenFrames(log, Selection(), None):
        digest_of(reader.read(entry))
    return _reading_since(start)


def _replay(*arguments: object) -> Reading:
    # Here, so that the other commands' libraries do not count toward the memory of reading.
    from bevserve.tools.main import main as bevtools

    start, sys.argv = time.process_time(), ["bevtools", "replay", *map(str, arguments)]
    with redirect_stdout(StringIO()):
        bevtools()
    return _reading_since(start)


def _in_fresh_process(function: Callable[..., Reading], *arguments: Any) -> Reading:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        return child.submit(function, *arguments).result()


def measure(kind: str, drive: Drive, frames: int, codecs: tuple[str, ...] = ("h264",)) -> Reading:
    with tempfile.TemporaryDirectory() as folder:
        options = KINDS[kind](Path(folder, "log"), drive, frames)
        return _in_fresh_process(_read, Path(folder, "log"), options, frames, codecs)


def measure_fleet(drive: Drive, logs: int) -> tuple[Reading, Reading]:
    """The first run, and a second that finds every log finished."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for kind in _FLEET_KINDS:
            KINDS[kind](folder / kind, drive, _FLEET_FRAMES)
        for n in range(logs):
            shutil.copytree(folder / _FLEET_KINDS[n % len(_FLEET_KINDS)], folder / f"logs/{n}")
        (config := folder / "models.yaml").write_text(_SMALL_MODEL)
        with Server("--backend", "cpu", "--config", config) as server:
            flags = "--out", folder / "out", "--target", server.target, "--model", "small"
            first = _in_fresh_process(_replay, folder / "logs", *flags)
            return first, _in_fresh_process(_replay, folder / "logs", *flags)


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
    frames = args.frames // _SHORTER["decoded"]
    rate = frames / measure("h264-mcap", full, frames, codecs=()).cpu_seconds
    yield f"\nh264-mcap, for a server with no decoder: {rate:.0f} frames a CPU second"
    decoder = decoder_rate(full, frames)
    yield f"H.264's decoder alone: {decoder:.0f} frames a CPU second"
    yield f"A frame has {sum(map(len, full.jpegs.values())) / 1e6:.2f} MB of JPEGs"
    yield "\n| logs | MiB | CPU seconds | and to resume |\n|--:|--:|--:|--:|"
    for logs in args.logs:
        first, again = measure_fleet(small, logs)
        seconds = f"{first.cpu_seconds:.1f} | {again.cpu_seconds:.1f}"
        yield f"| {logs} | {first.peak_mib:.0f} | {seconds} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sample", type=Path, help="a sample of images, which every frame repeats")
    parser.add_argument("--frames", type=int, default=1000, help="in the logs for speed")
    parser.add_argument("--lengths", type=int, nargs="*", default=[2000, 10000], help="for memory")
    parser.add_argument("--logs", type=int, nargs="*", default=[30, 1000], help="in one command")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    for row in _rows(parser.parse_args()):
        print(row, flush=True)


if __name__ == "__main__":
    main()
