"""Find the first stage at which the server differs from your own code, and how to mend it."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np
from PIL import Image, ImageOps

from bevserve import Client, EgoMotion, Frame, Model, Result, Rig, load_sample
from bevserve._arrays import Matrix, to_array, without_batch
from bevserve.calibration.code_bases import lacks_lidar_grid
from bevserve.comparison import boxes, classes, dump, ego_frame, encoder, pixels, pooling
from bevserve.comparison.measures import HEAD_ROOM, Verdict, camera_order, relative_error
from bevserve.errors import InputError, printable
from bevserve.frame import find_layout
from bevserve.logs.discovery import FoundLog
from bevserve.logs.nuscenes import NuscenesLog
from bevserve.rig import to_rig
from bevserve.tools import flags
from bevserve.tools.reporter import Reporter


def _load_frame(args: argparse.Namespace, model: Model) -> Frame:
    """Only its rig, if the model has no encoder for its images."""
    if FoundLog.at(args.path).kind == "nuscenes":
        Reporter().notes(flags.notes_on_ego_frame(args, model.code_base))
        ego, options = flags.data_set_options(args, model)
        log = NuscenesLog(args.path, args.cameras or (), ego.reference, ego.lidar_grid, options)
        frame = log.frame_of(args.sample)
    elif any((args.code_base, args.reference, args.lidar_grid, args.cameras, args.lens)):
        raise InputError(
            "a sample's rig.json is used as it is; give those flags to `bevtools import`"
        )
    elif model.encoder == "network":
        frame = load_sample(args.path, model)
    else:
        frame = Frame(Rig.load(args.path / "rig.json"))
    return replace(frame, bit_depth=args.bit_depth, exif_orientation=args.exif_orientation)


class _Comparison:
    def __init__(
        self, client: Client, model: Model, frame: Frame, path: Path, tolerance: float
    ) -> None:
        self._client, self._model, self._tolerance = client, model, tolerance
        theirs, self._rig = dump.load(path, model), to_rig(frame.rig)
        self._dumped = theirs
        if model.encoder == "network":
            self._frame = frame
        elif "depth" in theirs and "features" in theirs:
            self._frame = Frame(self._rig, depth=theirs["depth"], features=theirs["features"])
        else:
            raise InputError(
                f"{model.name} has no encoder network, so the dump needs depth and features"
            )
        self._files = cast(dict[str, Path], self._frame.images or {})
        ran_encoder = self._frame.images is not None
        reasons = dict.fromkeys(model.stateful_outputs, "it depends on earlier frames")
        reasons |= dict.fromkeys(() if ran_encoder else dump.STAGES[:3], "no encoder ran")
        names = [name for name in theirs if name not in reasons]
        if not names:
            raise InputError("the dump has no grid, and no encoder runs to give an earlier stage")
        self.unchecked = {name: reasons[name] for name in theirs if name in reasons}
        self._result = result = self._infer(self._frame, names)
        # Boxes and classes are made from the head's other outputs, so they come after those.
        names.sort(key=lambda name: self._is_boxes(name) or self._holds_classes(name))
        self.served = {name: result[name].astype(np.float64) for name in names}
        self.served |= {
            n: rows.reshape(-1, 11) for n, rows in self.served.items() if self._is_boxes(n)
        }
        self.theirs = {name: dump.like(self.served[name], theirs[name]) for name in names}

    def _infer(self, frame: Frame, outputs: list[str]) -> Result:
        """A model with history needs a pose and a time, which for a first frame can be any."""
        still = EgoMotion(np.eye(4), dict.fromkeys(self._rig.names, np.eye(4)))
        frame = replace(
            frame, ego_motion=frame.ego_motion or still, timestamp_ns=1, reset_history=True
        )
        return self._client.infer_frame(self._model.name, frame, outputs=outputs)

    def _holds_classes(self, stage: str) -> bool:
        return self._result.outputs[stage].dtype.kind != "f"

    def _is_boxes(self, stage: str) -> bool:
        """The server's own, which have class names; or an exported TransFusion's."""
        if stage == "proposals":
            return self._result.outputs[stage].shape[::2] == (1, 11)
        return stage == "boxes" and stage in self._result.classes

    def judge(self, stage: str) -> Verdict:
        served, theirs = self.served[stage], self.theirs[stage]
        if self._is_boxes(stage):
            return boxes.judge(served, theirs, self._tolerance)
        if self._holds_classes(stage):
            return classes.judge(served, theirs, self._tolerance)
        error = relative_error(served, theirs)
        if stage == "grid":
            return Verdict(error, pooling.agrees(served, theirs, self._tolerance))
        room = 1 if stage in dump.STAGES else HEAD_ROOM
        return Verdict(error, error <= room * self._tolerance)

    def _mixes_images(self, stage: str) -> bool:
        """Whether the other cameras' outputs change when the first goes last, and is made black."""
        first, *others = self._rig.cameras
        size = self._model.input_size if first.image_to_input is not None else None
        black = np.zeros((*(size or (first.height, first.width)), 3), np.uint8)
        if not others or len(self._files) != len(self._rig.cameras):
            return False
        inputs = {
            name: np.roll(to_array(value), -1, 0)
            if self._model.extra_inputs[name][0] == -1
            else value
            for name, value in self._frame.inputs.items()
        }
        rig = replace(self._rig, cameras=[*others, first])
        frame = replace(
            self._frame, rig=rig, images={**self._files, first.name: black}, inputs=inputs
        )
        again = self._infer(frame, [stage])[stage].astype(np.float64)
        return max(map(relative_error, again[:-1], self.served[stage][1:])) > self._tolerance

    def _find_ego_frame(self) -> str | None:
        if self._frame.images is None:
            depth, features = (without_batch(self._dumped[name], 4) for name in dump.STAGES[1:3])
            if find_layout(features, depth, "nhwc") == "nchw":
                features = np.moveaxis(features, 1, -1)
        else:
            depth, features = self._infer(self._frame, ["depth", "features"]).outputs.values()
        if len(depth) != len(self._rig.cameras):
            return None

        def pool(rig: Rig, mixed: Matrix) -> Matrix:
            frame = Frame(rig, depth=depth, features=mixed, features_layout="nhwc")
            return self._infer(replace(frame, ego_motion=self._frame.ego_motion), ["grid"]).array

        theirs, code_base = self.theirs["grid"], self._model.code_base
        return ego_frame.explain(pool, self._rig, features, theirs, self._result.grid, code_base)

    def _pool_with(self, change: Matrix) -> Matrix:
        before = np.eye(4) if self._rig.ego_to_grid is None else self._rig.ego_to_grid
        frame = replace(self._frame, rig=replace(self._rig, ego_to_grid=change @ before))
        return self._infer(frame, ["grid"]).array.astype(np.float64)

    def _explain_input(self) -> str:
        served, theirs = self.served["input"], self.theirs["input"]
        if theirs.ndim != 4 or len(theirs) != len(served) or 3 not in theirs.shape[1::2]:
            return f"the server has {list(served.shape)} and you {list(theirs.shape)}"
        served, theirs = (a if a.shape[1] == 3 else np.moveaxis(a, 3, 1) for a in (served, theirs))
        if served.shape != theirs.shape:
            return f"in models.yaml, set input_size: {list(theirs.shape[2:])}"
        worst = int(np.argmax([relative_error(*pair) for pair in zip(served, theirs, strict=True)]))
        camera = [camera for camera in self._rig.cameras if camera.name in self._files][worst]
        with Image.open(self._files[camera.name]) as file:
            image = (
                ImageOps.exif_transpose(file) if self._frame.exif_orientation == "apply" else file
            )
            cropped = camera.image_to_input is not None
            return pixels.explain(
                image, theirs[worst], self._model.preprocessing, self._tolerance, cropped
            )

    def explain(self, stage: str) -> str:
        served, theirs = self.served[stage], self.theirs[stage]
        names = self._result.classes.get(stage, ())
        if self._is_boxes(stage):
            return boxes.explain(served, theirs, names, self._tolerance)
        if (frames := dump.frames_in(served, theirs)) > 1:
            return f"the batch size is wrong: your dump has {frames} frames; save just the sample's"
        if self._holds_classes(stage):
            return classes.explain(served, theirs, names, self._tolerance)
        if stage == "grid":
            return lacks_lidar_grid(self._model.code_base, self._rig) or pooling.explain(
                served,
                theirs,
                self._result.grid,
                self._tolerance,
                self._pool_with,
                self._find_ego_frame,
            )
        if stage == "joined_grid":
            return (
                "the sample is a first frame, with no earlier ones: check grid_network, and "
                "history's frames, order and missing"
            )
        if stage not in dump.STAGES:
            return "the exported head is not your network: check its weights, dtype and `outputs`"
        if advice := camera_order(served, theirs, self._rig.names, self._tolerance):
            return advice
        if stage == "input":
            return self._explain_input()
        return encoder.explain(
            stage, self.served, self.theirs, self._tolerance, lambda: self._mixes_images(stage)
        )


def _run(args: argparse.Namespace) -> None:
    with flags.connect(args) as client:
        model = client.model(args.model)
        comparison = _Comparison(client, model, _load_frame(args, model), args.dump, args.tolerance)
        print(f"{'STAGE':<16}RELATIVE ERROR")
        for stage, why in comparison.unchecked.items():
            print(f"{stage:<16}{'':<10}not compared: {why}")
        verdicts = {stage: comparison.judge(stage) for stage in comparison.served}
        for stage, verdict in verdicts.items():
            word = "agrees" if verdict.agrees else "differs"
            line = f"{printable(stage):<16}{verdict.error:<10.1e}{word:<9}{verdict.note}"
            print(line.rstrip(), flush=True)
        first = next((stage for stage, verdict in verdicts.items() if not verdict.agrees), None)
        if first:
            sys.exit(
                printable(f"{first} is the first stage that differs: {comparison.explain(first)}")
            )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_run)
    parser.add_argument(
        "path",
        type=Path,
        metavar="sample",
        help="rig.json, with the images that your code read; or a data set",
    )
    parser.add_argument(
        "dump",
        type=Path,
        help="a .pt or .npz, or a folder of .npy, with any of the model's outputs",
    )
    flags.add_server(parser, retries=4)
    parser.add_argument(
        "--tolerance", type=float, default=1e-2, help="relative; default %(default)s"
    )
    flags.add_image_files(parser)
    tables = parser.add_argument_group("for a nuScenes-schema data set")
    for add in flags.add_sample, flags.add_cameras, flags.add_reference, flags.add_lens:
        add(tables)
