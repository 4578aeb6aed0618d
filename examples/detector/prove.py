"""Scores the detector in PyTorch, through the server, and through the server with each slip.

Run from the top folder: python3 -m examples.detector.prove DATA_SET
"""

import argparse
import subprocess
import sys
import tempfile
from concurrent.futures import Future, ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import torch

from examples.detector import dataset, trained, weights
from examples.detector.predict import predict
from examples.detector.score import Score, score_results, score_rows, table
from examples.detector.slips import SLIPS
from examples.local_server import BIN, Server

# How far a served model may be from PyTorch: in mAP, and in metres a second of velocity error.
MAP_TOLERANCE, VELOCITY_TOLERANCE = 0.005, 0.02
INT8_MAP_TOLERANCE = 0.01
_PYTORCH, _INT8 = "PyTorch, fp32", "the server on a GPU, int8"


def agrees(served: Score, pytorch: Score) -> bool:
    return (
        abs(served.mean_ap - pytorch.mean_ap) <= MAP_TOLERANCE
        and abs(served.velocity_error - pytorch.velocity_error) <= VELOCITY_TOLERANCE
    )


def _bevtools(*arguments: str | Path) -> None:
    command = sys.executable, "-m", "bevserve.tools", *arguments, "--model", trained.MODEL_NAME
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"bevtools {arguments[0]} failed:\n{done.stderr}")


def quantise(config: Path, data_set: Path) -> Path:
    """Runs `bevtools quantise` on some of the frames, and returns the int8 model's file."""
    _bevtools("quantise", data_set, "--config", config, "--server-program", BIN / "bevserve")
    return config.with_name(f"{trained.MODEL_NAME}.int8.yaml")


def replay(server: Server, data_set: Path, out: Path, *flags: str) -> Path:
    """Runs `bevtools replay`, and returns its file of results."""
    results = out / "results.json"
    outputs = "--outputs", "boxes", "--out", out, "--nuscenes-results", results
    _bevtools("replay", data_set, *flags, "--target", server.target, *outputs)
    return results


def _run_all(data_set: Path, model: Path, scratch: Path) -> dict[str, Score]:
    scenes, detector = dataset.read(data_set), weights.load_onnx(model)
    servers = {"the server on the CPU, fp32": ("cpu", model / "models.yaml")}
    if torch.cuda.is_available():
        config = weights.save_torchscript(detector, scratch / "fp16")
        servers[_INT8] = "cuda", quantise(config, data_set)
        servers["the server on a GPU, fp16"] = "cuda", config
        detector.cuda()

    scores: dict[str, Future[Score]] = {}
    # The devkit is slow, so each run is scored while the next ones go on.
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as scorers:

        def serve(run: str, server: Server, log: Path, *flags: str) -> None:
            print(f"Running: {run}", file=sys.stderr)
            results = replay(server, log, scratch / f"results-{len(scores)}", *flags)
            scores[run] = scorers.submit(score_results, log, results)

        print(f"Running: {_PYTORCH}", file=sys.stderr)
        scores[_PYTORCH] = scorers.submit(score_rows, scenes, predict(detector, scenes))
        for run, (backend, config) in servers.items():
            with Server("--backend", backend, "--config", config) as server:
                serve(run, server, data_set)
                if run != list(servers)[-1]:
                    continue  # the slips run on the last server
                for name, (change, flags) in SLIPS.items():
                    log = dataset.write(scratch / name, change(scenes)) if change else data_set
                    serve(name, server, log, *flags)
        return {run: score.result() for run, score in scores.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_set", type=Path, help="from examples.detector.dataset")
    parser.add_argument(
        "--model",
        type=Path,
        default=trained.FOLDER,
        help="a folder from examples.detector.train; the default is the committed one",
    )
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        scores = _run_all(args.data_set, args.model, Path(scratch))
    print(table(scores))
    for run, score in scores.items():
        is_near = run == _INT8 and scores[_PYTORCH].mean_ap - score.mean_ap <= INT8_MAP_TOLERANCE
        if not (run in SLIPS or is_near or agrees(score, scores[_PYTORCH])):
            sys.exit(f"error: {run} does not score as PyTorch does")


if __name__ == "__main__":
    main()
