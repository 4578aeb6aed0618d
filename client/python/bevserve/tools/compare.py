"""Find the first stage at which the server differs from your own code, and how to mend it."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from bevserve import Client, Frame, Model, Rig, load_sample
from bevserve._arrays import Matrix
from bevserve.comparison import dump, encoder, pixels, pooling
from bevserve.comparison.measures import camera_order, relative_error
from bevserve.errors import InputError, printable
from bevserve.sample import find_images
from bevserve.tools import flags


class _Comparison:
    def __init__(
        self, client: Client, model: Model, sample: Path, path: Path, tolerance: float
    ) -> None:
        self._client, self._model, self._sample, self._tolerance = client, model, sample, tolerance
        theirs, self._rig = dump.load(path, model), Rig.load(sample / "rig.json")
        if model.encoder == "network":
            self._frame = load_sample(sample, model)
        elif "depth" in theirs and "features" in theirs:
            self._frame = Frame(self._rig, depth=theirs["depth"], features=theirs["features"])
        else:
            raise InputError(
                f"{model.name} has no encoder network, so the dump needs depth and features"
            )
        ran_encoder = self._frame.images is not None
        names = [name for name in theirs if ran_encoder or name not in dump.STAGES[:3]]
        if not names:
            raise InputError("the dump has no grid, and no encoder runs to give an earlier stage")
        self.unchecked = [name for name in theirs if name not in names]
        result = client.infer_frame(model.name, self._frame, outputs=names)
        self._grid = result.grid
        self.served = {name: result[name].astype(np.float64) for name in names}
        self.theirs = {name: dump.like(self.served[name], theirs[name]) for name in names}

    def agrees(self, stage: str) -> bool:
        if stage == "grid":
            return pooling.agrees(self.served[stage], self.theirs[stage], self._tolerance)
        # Rounding adds up from layer to layer, so a head gets more room.
        room = 1 if stage in dump.STAGES else 3
        return relative_error(self.served[stage], self.theirs[stage]) <= room * self._tolerance

    def _pool_with(self, change: Matrix) -> Matrix:
        before = np.eye(4) if self._rig.ego_to_grid is None else self._rig.ego_to_grid
        frame = replace(self._frame, rig=Rig(self._rig.cameras, change @ before))
        return self._client.infer_frame(self._model.name, frame).array.astype(np.float64)

    def _explain_input(self) -> str:
        served, theirs = self.served["input"], self.theirs["input"]
        if theirs.ndim != 4 or len(theirs) != len(served) or 3 not in theirs.shape[1::2]:
            return f"the server has {list(served.shape)} and you {list(theirs.shape)}"
        served, theirs = (a if a.shape[1] == 3 else np.moveaxis(a, 3, 1) for a in (served, theirs))
        if served.shape != theirs.shape:
            return f"in models.yaml, set input_size: {list(theirs.shape[2:])}"
        worst = int(np.argmax([relative_error(*pair) for pair in zip(served, theirs, strict=True)]))
        files = find_images(self._sample, self._rig)
        camera = [camera for camera in self._rig.cameras if camera.name in files][worst]
        with Image.open(files[camera.name]) as image:
            cropped = camera.image_to_input is not None
            return pixels.explain(
                image, theirs[worst], self._model.preprocessing, self._tolerance, cropped
            )

    def explain(self, stage: str) -> str:
        served, theirs = self.served[stage], self.theirs[stage]
        if stage == "grid":
            return pooling.explain(served, theirs, self._grid, self._tolerance, self._pool_with)
        if stage not in dump.STAGES:
            return "the exported head is not your network: check its weights, dtype and `outputs`"
        if advice := camera_order(served, theirs, self._rig.names, self._tolerance):
            return advice
        if stage == "input":
            return self._explain_input()
        return encoder.explain(stage, self.served, self.theirs, self._tolerance)


def _run(args: argparse.Namespace) -> None:
    with flags.connect(args) as client:
        model = client.model(args.model)
        comparison = _Comparison(client, model, args.sample, args.dump, args.tolerance)
        print(f"{'STAGE':<16}RELATIVE ERROR")
        for stage in comparison.unchecked:
            print(f"{stage:<16}{'':<10}not compared: no encoder ran")
        for stage, served in comparison.served.items():
            error = relative_error(served, comparison.theirs[stage])
            verdict = "agrees" if comparison.agrees(stage) else "differs"
            print(f"{printable(stage):<16}{error:<10.1e}{verdict}")
        first = next((stage for stage in comparison.served if not comparison.agrees(stage)), None)
        if first:
            sys.exit(
                printable(f"{first} is the first stage that differs: {comparison.explain(first)}")
            )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_run)
    parser.add_argument("sample", type=Path, help="rig.json, with the images that your code read")
    parser.add_argument(
        "dump",
        type=Path,
        help="a .pt or .npz, or a folder of .npy, with any of input, depth, features and grid",
    )
    flags.add_server(parser, retries=4)
    parser.add_argument(
        "--tolerance", type=float, default=1e-2, help="relative; default %(default)s"
    )
