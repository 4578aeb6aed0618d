"""Times the example's networks in fp16 and in int8: alone, and from JPEG files to boxes.

Run from the top folder on a GPU host, after `python3 -m examples.bevdet_r50 EXAMPLE_DIR`:
python3 -m benchmarks.int8_bench EXAMPLE_DIR JPEG_SAMPLE
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.example import read_entries, serve, time_alone
from benchmarks.model_bench import print_heading, print_served
from examples.local_server import BIN

_MODEL = "torchscript"


def _quantise(example: Path, sample: Path) -> None:
    """On a log of the one sample. Every layer is taken, since the weights are random."""
    with tempfile.TemporaryDirectory() as log:
        Path(log, "frame").symlink_to(sample.resolve())
        command = [sys.executable, "-m", "bevserve.tools", "quantise", log, f"--model={_MODEL}"]
        command += [f"--config={example}/models.yaml", f"--server-program={BIN}/bevserve"]
        subprocess.run([*command, "--tolerance=1"], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("example", type=Path)
    parser.add_argument("sample", type=Path)
    args = parser.parse_args()
    files = {"fp16": "models.yaml", "int8": f"{_MODEL}.int8.yaml"}
    if not (args.example / files["int8"]).exists():
        _quantise(args.example, args.sample)
    entries = {name: read_entries(args.example, file)[_MODEL] for name, file in files.items()}

    print("| precision | network | ms a frame: one | in batches of four |\n|---|---|--:|--:|")
    for name, entry in entries.items():
        for role in ("encoder", "head"):
            ms = time_alone(args.example, entry, role, (1, 4))
            print(f"| {name} | {role} | {ms[1]:.3f} | {ms[4] / 4:.3f} |", flush=True)
    print()
    print_heading()
    for name, entry in entries.items():
        start = time.perf_counter()
        with serve(args.example, [entry], "--backend", "cuda") as server:
            what = f"{name}, ready in {time.perf_counter() - start:.0f} s"
            for load in ("--rigs=1", "--clients=32"):
                flags = "--model", _MODEL, "--outputs=boxes", "--warmup=0.2", "--seconds=1.5"
                print_served(what, load, server.bench(args.sample, *flags, load))


if __name__ == "__main__":
    main()
