"""Times networks alone on a GPU: as they were traced, under Inductor, and as the server runs them.

Run from the top folder, after scripts/build-torch-runtime: python3 -m benchmarks.network_bench

Each is under a CUDA graph, with seeded weights. A frame is six images of 256 x 704, or one grid.
The networks are compiled side by side, each in its own process, and are then timed one at a time.
"""

import argparse
import multiprocessing
import operator
import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torchvision import models

from benchmarks.example import as_cuda_graph, milliseconds, noise, with_inductor
from benchmarks.plugin import Network
from examples.bevdet_r50.export import save
from examples.bevdet_r50.model import Encoder, Head, for_inference

_NETWORKS: dict[str, Callable[[], nn.Module]] = {
    "encoder": Encoder,
    "head": Head,
    "efficientnet_b0": lambda: models.efficientnet_b0().features,
    "mobilenet_v3_large": lambda: models.mobilenet_v3_large().features,
    "regnet_y_1_6gf": lambda: nn.Sequential(*list(models.regnet_y_1_6gf().children())[:2]),
    "resnext50": lambda: nn.Sequential(*list(models.resnext50_32x4d().children())[:-2]),
    "convnext_tiny": lambda: models.convnext_tiny().features,
    "swin_t": lambda: models.swin_t().features,
}
_DTYPES = {"fp16": torch.half, "fp32": torch.float}


def _make(name: str, example: Tensor) -> nn.Module:
    """Its normalisation has the statistics of `example`."""
    torch.manual_seed(0)
    network = _NETWORKS[name]().cuda().requires_grad_(False)
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = None
    network(example)
    return network.eval()


def _error(outputs: list[Tensor], expected: Tensor | tuple[Tensor, ...]) -> float:
    wanted = torch.cat(expected, 1) if isinstance(expected, tuple) else expected
    return float((torch.cat(outputs, 1) - wanted).norm() / wanted.norm())


def _kernels(run: Callable[[], object]) -> str:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        run()
        torch.cuda.synchronize()
    kernels = sorted(profile.key_averages(), key=lambda kernel: -kernel.device_time_total)
    return "".join(f"\n{k.device_time_total:8.0f} us {k.count:4} x {k.key[:130]}" for k in kernels)


def _inductors_runs(network: nn.Module, batches: list[Tensor]) -> list[Callable[[], object]]:
    runs: list[Callable[[], object]] = [
        partial(with_inductor(network, x), x.contiguous(memory_format=torch.channels_last))
        for x in batches
    ]
    # Each thread times cuDNN's algorithms afresh. This one does so while the GPU is shared.
    with ThreadPoolExecutor(1) as thread:
        list(thread.map(torch.no_grad()(operator.call), runs))
    return runs


@torch.no_grad()
def _measure(name: str, args: argparse.Namespace, ready: Any, turn: Any) -> list[str]:
    warnings.simplefilter("ignore")
    role, dtype = "head" if name == "head" else "encoder", _DTYPES[args.dtype]
    try:
        network = _make(name, noise(role, 1, torch.float))
        batches = [noise(role, frames, dtype) for frames in args.frames]
        expected = [network(batch.float()) for batch in batches]
        compiled = _inductors_runs(network, batches)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"{name}.pt")
            save(for_inference(network, batches[0]), {"input": batches[0]}, path, batched=True)
            torch.cuda.synchronize()
            torch.cuda.set_stream(torch.cuda.Stream())
            served = Network(path, "cuda", optimise=False), Network(path, "cuda")
    finally:
        ready.wait()
    rows = []
    with turn:
        for frames, batch, wanted, peer in zip(
            args.frames, batches, expected, compiled, strict=True
        ):
            plain, optimised = (way.bind(batch) for way in served)
            with torch.backends.cudnn.flags(enabled=True, benchmark=False):  # as in the server
                plain()
            times = [milliseconds(run) / frames for run in (plain, as_cuda_graph(peer), optimised)]
            cells = [f"{ms:.2f}" for ms in times] + [f"{ms / times[2]:.2f}" for ms in times[:2]]
            cells += [f"{_error(run(), wanted):.1e}" for run in (plain, optimised)]
            rows.append(f"| {name} | {frames} | {' | '.join(cells)} |")
            rows[-1] += _kernels(optimised) if args.profile else ""
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--networks", nargs="+", choices=_NETWORKS, default=list(_NETWORKS))
    parser.add_argument("--frames", nargs="+", type=int, default=[1, 4], help="in a batch")
    parser.add_argument("--dtype", choices=_DTYPES, default="fp16")
    parser.add_argument("--profile", action="store_true", help="list the optimised kernels")
    args = parser.parse_args()
    print(
        "| network | frames | ms a frame: as traced | Inductor | optimised | over the trace | "
        "over Inductor | error against fp32: as traced | optimised |\n|---|" + "--:|" * 8
    )
    context, count = multiprocessing.get_context("spawn"), len(args.networks)
    with context.Manager() as shared, ProcessPoolExecutor(count, context) as processes:
        measure = partial(_measure, args=args, ready=shared.Barrier(count), turn=shared.Lock())
        for name, rows in [(name, processes.submit(measure, name)) for name in args.networks]:
            error = rows.exception()
            print(f"{name}: {error!r}" if error else "\n".join(rows.result()), flush=True)


if __name__ == "__main__":
    main()
