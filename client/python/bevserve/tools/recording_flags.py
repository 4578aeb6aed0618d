"""The flags that say how to read a bag or video files, which several commands take."""

import argparse
import math
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from tqdm import tqdm

from bevserve.errors import InputError, printable, within
from bevserve.images import YuvMatrix
from bevserve.logs.kinds import kind_of
from bevserve.logs.options import PixelOptions, RecordingOptions
from bevserve.logs.storage import Report
from bevserve.rig import Rig
from bevserve.tools import flags

if TYPE_CHECKING:
    from bevserve.logs.recording import Recording

LOG_HELP = "an MCAP file, a rosbag2 folder or .db3 file, a ROS 1 bag, or a folder of video files"
_OFFSET_FORM = "NAME=SECONDS"
_MOST_SECONDS = 4e9  # more than the time since 1970, and within 64 bits as nanoseconds


def _milliseconds(text: str) -> float:
    if not 0 <= (value := _number(text)) <= 1e3 * _MOST_SECONDS:
        raise argparse.ArgumentTypeError(f"got {text!r}; give milliseconds, from 0 up")
    return value


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def add_camera(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--camera",
        action="append",
        default=[],
        metavar="NAME=TOPIC",
        help="once for each, of which the first sets the frames' times; the default is all",
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """options_from() reads these flags."""
    group = parser.add_argument_group("for a bag or video files")
    add = group.add_argument
    add_camera(group)
    add("--rig", type=Path, metavar="FILE", help="use this calibration, and not camera info or tf")
    add("--ego-frame", default="base_link", help="in tf; default %(default)s")
    add("--world-frame", help="such as odom, to make up for motion between exposures")
    add(
        "--axes", choices=("optical", "body"), help="of the images' frames: z forward, or x forward"
    )
    flags.add_images(group)
    flags.add_lens(group)
    add(
        "--tolerance-ms",
        type=_milliseconds,
        default=50,
        help="between a frame's images; default %(default)s",
    )
    add(
        "--clock-offset",
        action="append",
        default=[],
        metavar=_OFFSET_FORM,
        help="how far a camera's clock is ahead; once for each such camera",
    )
    add(
        "--bit-depth",
        type=int,
        choices=range(8, 17),
        default=16,
        metavar="8..16",
        help="how many low bits of a 16-bit sample are in use; default %(default)s",
    )
    add(
        "--yuv-matrix",
        choices=get_args(YuvMatrix),
        default="bt601",
        help="for YUV images and video that do not say; default %(default)s",
    )
    add("--full-range", action="store_true", help="those use levels 0 to 255, and not 16 to 235")


def _clock_offsets(pairs: Iterable[str]) -> dict[str, float]:
    offsets = {}
    for name, text in flags.by_name(pairs, _OFFSET_FORM).items():
        offsets[name] = _number(text)
        if not abs(offsets[name]) <= _MOST_SECONDS:
            raise InputError(f"--clock-offset: got {text!r} for {name!r}; give {_OFFSET_FORM}")
    return offsets


def _rig(args: argparse.Namespace) -> Rig | None:
    """Video files have no calibration of their own, so a rig.json beside them serves."""
    path = args.rig
    if not path and kind_of(args.log) == "videos":
        beside = (args.log if args.log.is_dir() else args.log.parent) / "rig.json"
        path = beside if beside.exists() else None
    if not path:
        return None
    for flag in ("axes", "images", "lens"):
        if getattr(args, flag):
            raise InputError(f"--{flag} does not apply to {path}; give it to `bevtools import`")
    rig = Rig.load(path)
    with within(path):
        rig.validate()
    return rig


def options_from(args: argparse.Namespace) -> RecordingOptions:
    return RecordingOptions(
        cameras=flags.by_name(args.camera, "NAME=TOPIC"),
        rig=_rig(args),
        ego_frame=args.ego_frame.lstrip("/"),
        world_frame=args.world_frame and args.world_frame.lstrip("/"),
        axes=args.axes,
        images=args.images,
        lens=args.lens,
        tolerance_ms=args.tolerance_ms,
        clock_offsets=_clock_offsets(args.clock_offset),
        pixels=PixelOptions(args.bit_depth, args.yuv_matrix, args.full_range),
    )


def open_recording(path: Path, options: RecordingOptions, report_damage: Report) -> "Recording":
    """Indexes it, with a progress bar."""
    # These need an extra.
    from bevserve.logs.bag_recording import BagRecording
    from bevserve.logs.video_recording import VideoRecording

    if not path.exists():
        raise InputError(f"there is no {str(path)!r}; give {LOG_HELP}")
    if (kind := kind_of(path)) not in ("bag", "videos"):
        raise InputError(f"{str(path)!r} is a folder with no bag or videos; give {LOG_HELP}")
    recording = BagRecording if kind == "bag" else VideoRecording
    bar_format = "indexing: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    with within(path), tqdm(total=1, bar_format=bar_format, leave=False, disable=None) as bar:
        return recording(
            path, options.tolerance_ns, report_damage, lambda share: bar.update(share - bar.n)
        )


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(f"note: {printable(note)}", file=sys.stderr)
