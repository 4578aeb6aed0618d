"""Cut a whole ONNX model at its pooling node, and write its networks and a models.yaml."""

import argparse
import re
from pathlib import Path

from bevserve.errors import InputError, printable, within
from bevserve.export import ExportError
from bevserve.export._entry import to_yaml
from bevserve.splitting import metres
from bevserve.tools import flags
from bevserve.tools.whole_files import whole_file

_HEADING = "# Written by `bevtools split`.\n"


def _run(args: argparse.Namespace) -> None:
    # These need onnx, which is an extra.
    from bevserve.splitting.cut import Cut
    from bevserve.splitting.graph import Graph

    path = args.out / "models.yaml"
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,64}", args.name):
        raise InputError(f"--name is {args.name!r}; give up to 64 letters, digits, ., _ and -")
    if path.exists() and not path.read_bytes().startswith(_HEADING.encode()):
        raise InputError(f"{path} is not from an earlier split; give another --out")
    try:
        given = metres.from_preset(args.preset) if args.preset else metres.from_config(args.config)
        with within(args.model):
            cut = Cut(Graph(args.model), given, args.classes, args.key_frame_seconds)
    except ExportError as error:
        raise InputError(str(error)) from None
    notes = "".join(f"# It could not tell {printable(text)}.\n" for text in cut.assumed)
    text = to_yaml({"name": args.name, "colour_order": args.colour_order, **cut.entry})
    files = {args.out / f"{role}.onnx": model for role, model in cut.networks.items()}
    if args.model.resolve() in map(Path.resolve, files):
        raise InputError(f"{args.model} would be overwritten; give another --out")
    args.out.mkdir(parents=True, exist_ok=True)
    for name, model in files.items():
        with whole_file(name) as file:
            file.write(model.SerializeToString())
    with whole_file(path) as file:
        file.write((_HEADING + notes + text).encode())
    print(notes.replace("# ", ""), end="")
    print(f"Wrote {path}, with {', '.join(name.name for name in files)}.")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_run)
    add, source = parser.add_argument, parser.add_mutually_exclusive_group(required=True)
    add("model", type=Path, metavar="MODEL.onnx", help="from BEVDet's or LCH1238's export")
    source.add_argument("--preset", help="that has the model's resize, depths and grid")
    source.add_argument(
        "--config", type=Path, help="or the mmdet3d configuration, which is run as Python"
    )
    add("--colour-order", choices=("rgb", "bgr"), required=True, help="BEVDet's loader gives bgr")
    add("--name", required=True, help="the served model's")
    add("--out", type=Path, required=True, metavar="DIR")
    add(
        "--classes",
        type=flags.names,
        default=(),
        metavar="A,B",
        help="in order, across tasks",
    )
    add("--key-frame-seconds", type=float, help="between training samples; default 0.5")
