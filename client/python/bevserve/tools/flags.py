"""Flags that several commands take."""

import argparse
import math
from collections.abc import Iterable
from dataclasses import replace
from typing import get_args

from bevserve import Client, Model, Tls
from bevserve.calibration.code_bases import CODE_BASES, EgoFrame
from bevserve.errors import InputError
from bevserve.images import ExifOrientation
from bevserve.logs.lidar import bevfusion_bounds
from bevserve.logs.nuscenes import NuscenesOptions
from bevserve.rig import LENS_MODELS


def add_server(parser: argparse.ArgumentParser, retries: int) -> None:
    """As bevctl's."""
    parser.add_argument("--model", required=True, help="one that `bevctl models` lists")
    add = parser.add_argument_group("the server").add_argument
    add("--target", help="HOST:PORT; the default is $BEVSERVE_SERVER, or 127.0.0.1:50051")
    add("--timeout", type=float, default=60, help="seconds allowed for each call")
    add("--retries", type=int, default=retries, help="while it is unreachable, busy or stopping")
    add("--tls", action="store_true", help="use TLS, trusting the system's roots")
    add("--tls-ca", help="use TLS, trusting these certificates")
    add("--tls-cert", help="this client's certificate")
    add("--tls-key", help="its private key")
    add("--tls-server-name", help="the name in the server's certificate, if not the target's")
    add("--token-file", help="send the first bearer token in it")
    add("--cleartext-token", action="store_true", help="send it even to another host without TLS")


def connect(args: argparse.Namespace) -> Client:
    files = args.tls_ca, args.tls_cert, args.tls_key, args.tls_server_name
    tls = Tls(*files) if args.tls or any(files) else None
    return Client(
        args.target,
        timeout=args.timeout,
        retries=args.retries,
        tls=tls,
        token_file=args.token_file,
        cleartext_token=args.cleartext_token,
    )


def add_stationary(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--stationary",
        action="store_true",
        help="the rig never moves, so history and tracks need no poses",
    )


def add_reference(parser: argparse._ActionsContainer) -> None:
    """choose_ego_frame() reads these flags."""
    parser.add_argument(
        "--for",
        dest="code_base",
        choices=CODE_BASES,
        help="the code base that trained the model, unless it names its own; it sets the next two",
    )
    parser.add_argument(
        "--reference",
        metavar="SENSOR",
        help="the ego frame is the vehicle's as this fired (default LIDAR_TOP); "
        "`none` leaves out the vehicle's motion",
    )
    parser.add_argument(
        "--lidar-grid",
        action="store_true",
        help="put the grid in the lidar's frame, as BEVFusion does",
    )


def choose_ego_frame(args: argparse.Namespace, models_own: str = "") -> EgoFrame:
    """`models_own` is the code base that the model names, which the flags overrule."""
    if args.code_base is None:
        usual = CODE_BASES.get(models_own, EgoFrame.at())
        lidar_grid = args.lidar_grid or usual.lidar_grid
        if args.reference in (None, usual.reference):
            return replace(usual, lidar_grid=lidar_grid)
        return EgoFrame.at(args.reference, lidar_grid)
    chosen = CODE_BASES[args.code_base]
    other_grid = args.lidar_grid and not chosen.lidar_grid
    if other_grid or args.reference not in (None, chosen.reference):
        raise InputError(
            f"--for {args.code_base} means {chosen.as_flags()}; leave out either it, or "
            "--reference and --lidar-grid"
        )
    return chosen


def data_set_options(args: argparse.Namespace, model: Model) -> tuple[EgoFrame, NuscenesOptions]:
    """How to read a data set's frames as the model's code base does."""
    ego = choose_ego_frame(args, model.code_base)
    is_cropped = (args.code_base or model.code_base) == "bevfusion"
    bounds = bevfusion_bounds(model.grid) if is_cropped else None
    return ego, NuscenesOptions(
        ego.to_world, points=model.takes_points, point_bounds=bounds, lens=args.lens
    )


def notes_on_ego_frame(args: argparse.Namespace, models_own: str = "") -> list[str]:
    """They say which was chosen, unless --reference named it."""
    chosen = choose_ego_frame(args, models_own).as_flags()
    if args.code_base:
        return [f"--for {args.code_base} means {chosen}"]
    if args.reference:
        return []
    if models_own in CODE_BASES:
        return [f"using {chosen}, since the model is from {models_own}"]
    return [
        f"using {chosen}. A checkpoint needs the ego frame that it was trained in, which --for "
        f"{'|'.join(CODE_BASES)} picks"
    ]


def add_cameras(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--cameras", type=names, metavar="A,B", help="just these, in this order")


def add_sample(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--sample", default="0", help="a token or an index; the default is 0")


def add_images(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--images", choices=("raw", "rectified"), help="which kind will be sent")


def add_image_files(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--bit-depth",
        type=int,
        choices=range(8, 17),
        metavar="8..16",
        help="how many low bits of a 16-bit sample are in use",
    )
    parser.add_argument(
        "--exif-orientation",
        choices=get_args(ExifOrientation),
        help="what to do with an image's EXIF orientation, or a video's display matrix",
    )


def add_lens(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--lens", choices=LENS_MODELS, help="where the calibration names none, or the wrong one"
    )


def number(text: str) -> float:
    """NaN, which fails any test of its range, for what is no number."""
    try:
        return float(text)
    except ValueError:
        return math.nan


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def by_name(pairs: Iterable[str], form: str) -> dict[str, str]:
    """From arguments of the form NAME=VALUE."""
    values: dict[str, str] = {}
    for pair in pairs:
        name, _, value = pair.partition("=")
        if not name or not value:
            raise InputError(f"got {pair!r}; give {form}")
        if name in values:
            raise InputError(f"{name!r} is given twice")
        values[name] = value
    return values


def count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"got {text!r}; give a number of frames, from 1 up")
    return int(text)
