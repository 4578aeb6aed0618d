"""Measures how near the server comes to what its networks can do alone, beside the targets.

Run from the top folder, after `python3 -m examples.bevdet_r50 EXAMPLE_DIR --formats torchscript`:
python3 -m benchmarks.executor_bench EXAMPLE_DIR STREET [--baseline BIN_DIR] [--rows ROW ...]

The encoder and the head alone are their files in the LibTorch plug-in. Decoding alone is the
median of the server's own `decode` stage, for one client that calls back to back. Calibration is
new in every frame. With `--backend cpu` it runs without a GPU, but the targets are for one.
"""

import argparse
import contextlib
import copy
import functools
import math
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.example import read_entries, serve, time_alone
from benchmarks.scale_bench import write_channels
from examples.local_server import BIN, Server

_EXAMPLE = "torchscript"
_RIG_HZ = 10
_RIG_P99_MS = 20
_RIG_TRIALS = 5


@dataclass(frozen=True)
class Figure:
    value: float
    detail: str


@dataclass(frozen=True)
class Line:
    """A line of the table. If `over_baseline`, its ratio is one build's figure over the other's."""

    what: str
    target: float
    higher_is_better: bool = False
    over_baseline: bool = False


Figures = Iterator[tuple[Line, Figure]]


class Floors:
    """The networks' times alone, in milliseconds by the frames in a batch."""

    def __init__(self, example: Path, entry: Any) -> None:
        self.encoder = time_alone(example, entry, "encoder", (1, 2, 3, 4, 8))
        self.head = time_alone(example, entry, "head", (1, 2, 4))
        best = (min(ms / n for n, ms in times.items()) for times in (self.encoder, self.head))
        self.frames_per_second = 1e3 / sum(best)

    def __str__(self) -> str:
        encoder, head = (
            ", ".join(f"{n}: {ms:.2f}" for n, ms in times.items())
            for times in (self.encoder, self.head)
        )
        return (
            f"Alone, in ms by frames in a batch, the encoder takes {encoder}; the head {head}. "
            f"At their best batches they make {self.frames_per_second:.0f} frames/s."
        )


@dataclass(frozen=True)
class Build:
    """One build's running servers, with a method for each row."""

    server: Server
    unix_socket: str
    cpu_decoding: Server | None
    tensors: Path
    floors: Callable[[], Floors]
    args: argparse.Namespace

    @property
    def through_head(self) -> list[Any]:
        return [self.args.sample, "--model", _EXAMPLE, "--outputs", "boxes"]

    @property
    def tensor_call(self) -> list[Any]:
        return [self.tensors, "--model", "bevdet-r50", "--dtype", "fp16"]

    def bench(self, *load: Any, server: Server | None = None, longer: int = 1) -> Any:
        timing = f"--warmup={self.args.warmup}", f"--seconds={longer * self.args.seconds}"
        result = (server or self.server).bench(*load, *timing)
        if not result["frames"]:
            raise SystemExit("error: no call of the timed run succeeded; raise --seconds")
        return result

    def rate(self, *load: Any, server: Server | None = None) -> float:
        rate: float = self.bench(*load, server=server)["frames_per_second"]
        if not rate:
            raise SystemExit("error: no answer came during the timed run; raise --seconds")
        return rate

    def warm_up(self) -> None:
        """Has the servers make the buffers that a full load needs, before anything is timed."""
        for server in filter(None, (self.server, self.cpu_decoding)):
            server.bench(*self.through_head, "--clients=32", "--warmup=0", "--seconds=0.3")

    def throughput(self) -> Figures:
        rates = {n: self.rate(*self.through_head, f"--clients={n}") for n in (16, 32)}
        detail = ", ".join(f"{rate:.0f}/s with {n} clients" for n, rate in rates.items())
        line = Line(
            "frames/s through the head, over the networks alone", 0.85, higher_is_better=True
        )
        yield line, Figure(max(rates.values()) / self.floors().frames_per_second, detail)

    def one_rig(self) -> Figures:
        decode = self.bench(*self.through_head)["median_ms"]["decode"]
        encoder, head = self.floors().encoder[1], self.floors().head[1]
        rig = self.bench(*self.through_head, "--rigs=1", f"--hz={_RIG_HZ}", longer=2)
        inside = rig["server_ms"]["p50"]
        detail = f"{inside:.2f} ms over {decode:.2f} + {encoder:.2f} + {head:.2f}; "
        detail += f"the call takes {rig['latency_ms']['p50']:.2f}"
        line = Line("one rig: time in the server, over decoding + encoder + head", 1.2)
        yield line, Figure(inside / (decode + encoder + head), detail)

    def rigs(self) -> Figures:
        """Bisects for the most rigs, starting at the target."""
        line = Line(
            f"rigs with p99 under {_RIG_P99_MS} ms, over the networks' capacity",
            0.75,
            higher_is_better=True,
        )
        capacity = self.floors().frames_per_second / _RIG_HZ
        served, too_many = 0, math.ceil(capacity) + 1
        count = math.ceil(line.target * capacity)
        trials: list[str] = []
        while len(trials) < _RIG_TRIALS and served < count < too_many:
            run = self.bench(*self.through_head, f"--rigs={count}", f"--hz={_RIG_HZ}")
            p99, lost = run["latency_ms"]["p99"], run["unsent"] + sum(run["failures"].values())
            trials.append(f"{count}: {p99:.1f}" + (f" and {lost} lost" if lost else ""))
            if p99 < _RIG_P99_MS and not lost:
                served = count
            else:
                too_many = count
            count = (served + too_many) // 2
        detail = f"{served} of {capacity:.1f}; p99 by rigs: {', '.join(trials)}"
        yield line, Figure(served / capacity, detail)

    def isolation(self) -> Figures:
        on_cpu = self.args.backend == "cpu"
        heavy = [self.args.sample, "--model", "surround"] if on_cpu else self.through_head
        for route, target in (("TCP", self.server.target), ("Unix socket", self.unix_socket)):
            server = copy.copy(self.server)
            server.target = target
            alone = self.bench(*self.tensor_call, server=server)["latency_ms"]["p50"]
            for clients in (16, 100):
                with _backlog(server, heavy, clients):
                    # With no warm-up, a call that outlasts the whole run still counts.
                    timing = "--warmup=0", f"--seconds={self.args.seconds}"
                    run = server.bench(*self.tensor_call, *timing)
                latency, refused = run["latency_ms"], sum(run["failures"].values())
                detail = f"{latency['p50']:.2f} ms over {alone:.2f}; p99 {latency['p99']:.2f}"
                detail += f"; {refused} refused" if refused else ""
                line = Line(f"a light model beside {clients} heavy calls, over alone: {route}", 5)
                yield line, Figure(math.inf if refused else latency["p50"] / alone, detail)

    def packing(self) -> Figures:
        dense = self.bench(*self.tensor_call)["server_ms"]["p50"]
        for form in ("sparse", "int8"):
            packed = self.bench(*self.tensor_call, f"--{form}")["server_ms"]["p50"]
            line = Line(f"time in the server: {form}, over dense", 1.1)
            yield line, Figure(packed / dense, f"{packed:.3f} ms over {dense:.3f}")

    def cpu_decoder(self) -> Figures:
        rate = self.rate(*self.through_head, "--clients=16", server=self.cpu_decoding)
        line = Line(
            "frames/s with --jpeg-decoder cpu, over the baseline",
            1.25,
            higher_is_better=True,
            over_baseline=True,
        )
        yield line, Figure(rate, f"{rate:.0f}/s")

    def tensor_calls(self) -> Figures:
        p50 = self.bench(*self.tensor_call)["latency_ms"]["p50"]
        line = Line("a tensor call's latency, over the baseline", 1.05, over_baseline=True)
        yield line, Figure(p50, f"{p50:.2f} ms")
        rate = self.rate(*self.tensor_call, "--clients=8")
        line = Line(
            "tensor calls/s from 8 clients, over the baseline",
            0.95,
            higher_is_better=True,
            over_baseline=True,
        )
        yield line, Figure(rate, f"{rate:.0f}/s")


_ROWS: dict[str, Callable[[Build], Figures]] = {
    "throughput": Build.throughput,
    "one-rig": Build.one_rig,
    "rigs": Build.rigs,
    "isolation": Build.isolation,
    "packing": Build.packing,
    "cpu-decoder": Build.cpu_decoder,
    "tensors": Build.tensor_calls,
}


@contextlib.contextmanager
def _backlog(server: Server, load: list[Any], clients: int) -> Iterator[None]:
    """Keeps `clients` calls open. It enters once most have reached the server."""
    command = [BIN / "bevctl", "bench", *load, "--target", server.target]
    command += [f"--clients={clients}", "--warmup=0", "--seconds=300"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as heavy:
        try:
            while heavy.poll() is None and _open_calls(server) < 0.75 * clients:
                time.sleep(0.02)
            if heavy.poll() is None:
                yield
            ended_early = heavy.poll() is not None
        finally:
            heavy.send_signal(signal.SIGINT)
            errors = heavy.communicate()[1].decode()
    if ended_early or (heavy.returncode and "the server is busy" not in errors):
        raise SystemExit(f"error: the backlog of {clients} calls did not hold: {errors}")


def _open_calls(server: Server) -> float:
    return sum(v for name, v in server.metrics().items() if name.startswith("bevserve_open_calls"))


def _start(args: argparse.Namespace, stack: contextlib.ExitStack) -> list[Build]:
    """Starts every server at once, since loading the networks takes longer than most rows."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    write_channels(args.sample, 1, folder)
    entry = read_entries(args.example)[_EXAMPLE]
    entries = [entry, *({"name": name, "preset": name} for name in ("bevdet-r50", "surround"))]

    @functools.cache
    def floors() -> Floors:
        return Floors(args.example, entry)

    def start(programs: Path, *flags: str | Path) -> Server:
        flags = "--backend", args.backend, *flags
        return stack.enter_context(serve(args.example, entries, *flags, folder=programs))

    def start_build(name: str, programs: Path, *flags: str | Path) -> Build:
        socket = folder / name
        with ThreadPoolExecutor() as pool:
            main = pool.submit(start, programs, *flags, "--unix-socket", socket)
            wanted = "cpu-decoder" in args.rows
            decoding = start(programs, *flags, "--jpeg-decoder", "cpu") if wanted else None
        build = Build(main.result(), f"unix:{socket}", decoding, folder, floors, args)
        build.warm_up()
        return build

    with ThreadPoolExecutor() as pool:
        builds = [pool.submit(start_build, "this", BIN)]
        if args.baseline:
            plugins = ("--plugin-dir", args.plugin_dir) if args.plugin_dir else ()
            builds.append(pool.submit(start_build, "baseline", args.baseline, *plugins))
    return [build.result() for build in builds]


def _format(line: Line, figures: list[Figure]) -> str:
    """`figures` has this build's, and then any baseline's."""
    ratios = [figure.value for figure in figures]
    if line.over_baseline:
        ratios = [ratio / ratios[1] for ratio in ratios] if len(ratios) > 1 else []
    cells = [line.what, f"{'>=' if line.higher_is_better else '<='} {line.target:.2f}"]
    if not ratios:
        return f"| {' | '.join(cells)} | needs --baseline | ({figures[0].detail}) |"
    met = ratios[0] >= line.target if line.higher_is_better else ratios[0] <= line.target
    cells.append("met" if met else "MISSED")
    cells += [f"{r:.2f} ({figure.detail})" for r, figure in zip(ratios, figures, strict=True)]
    return f"| {' | '.join(cells)} |"


def _print_row(row: str, builds: list[Build]) -> bool:
    """False if it failed, which need not cost the other rows their turn on the GPU."""
    try:
        # The builds take turns line by line, so that a drift in the host affects both alike.
        for measured in zip(*map(_ROWS[row], builds), strict=True):
            print(_format(measured[0][0], [figure for _, figure in measured]), flush=True)
    except SystemExit as error:
        print(f"{row}: {error}", file=sys.stderr, flush=True)
        return False
    return True


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("example", type=Path)
    parser.add_argument("sample", type=Path, help="six cameras, with a JPEG file for each")
    parser.add_argument("--baseline", type=Path, help="the folder of another build's bevserve")
    parser.add_argument("--plugin-dir", type=Path, help="the baseline's, if not its own ../lib")
    parser.add_argument("--rows", nargs="+", choices=_ROWS, default=list(_ROWS))
    parser.add_argument("--backend", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--seconds", type=float, default=1, help="of each timed run")
    parser.add_argument("--warmup", type=float, default=0.25, help="seconds before each")
    args = parser.parse_args()
    if _EXAMPLE not in read_entries(args.example):
        parser.error(f"{args.example}/models.yaml has no model named {_EXAMPLE}")

    with contextlib.ExitStack() as stack:
        builds = _start(args, stack)
        if {"throughput", "one-rig", "rigs"} & set(args.rows):
            print(builds[0].floors(), end="\n\n")
        columns = ["what", "target", "", "this build", "baseline"][: 3 + len(builds)]
        print(f"| {' | '.join(columns)} |\n|{'---|' * len(columns)}")
        failed = [row for row in args.rows if not _print_row(row, builds)]
    if failed:
        raise SystemExit(f"error: these rows were not measured: {', '.join(failed)}")


if __name__ == "__main__":
    main()
