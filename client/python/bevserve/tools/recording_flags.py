"""The flags that say how to read a bag or video files, which several commands take."""

import argparse
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from tqdm import tqdm

from bevserve.errors import InputError, within
from bevserve.images import YuvMatrix
from bevserve.logs.discovery import FoundLog
from bevserve.logs.kinds import VIDEO_SUFFIXES, files_in
from bevserve.logs.options import EVERY_CAMERA, NO_WORLD, PixelOptions, RecordingOptions
from bevserve.logs.storage import Report
from bevserve.rig import Rig
from bevserve.tools import accepting, flags

if TYPE_CHECKING:
    from bevserve.logs.recording import Recording

LOG_HELP = "an MCAP file, a rosbag2 folder or .db3 file, a ROS 1 bag, or a folder of video files"
_OFFSET_FORM = "NAME=SECONDS"
_MOST_SECONDS = 4e9  # more than the time since 1970, and within 64 bits as nanoseconds


def _milliseconds(text: str) -> float:
    if not 0 <= (value := flags.number(text)) <= 1e3 * _MOST_SECONDS:
        raise argparse.ArgumentTypeError(f"got {text!r}; give milliseconds, from 0 up")
    return value


def add_camera(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--camera",
        action="append",
        default=[],
        metavar="NAME=TOPIC",
        help="once for each, of which the first sets the frames' times; the default is all",
    )


def add_tf(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--tf",
        action="append",
        default=[],
        metavar="TOPIC",
        help="once for each of the vehicle's own tf topics, where the bag has others'",
    )


def _add_pixel_arguments(group: argparse._ActionsContainer) -> None:
    add = group.add_argument
    add(
        "--encoding",
        action="append",
        default=[],
        metavar="[NAME=]ENCODING",
        help="of raw images whose driver names the wrong one; of one camera's, or of all",
    )
    add(
        "--yuv-matrix", choices=get_args(YuvMatrix), help="for YUV that does not say; default bt601"
    )
    add("--full-range", action="store_true", help="that uses levels 0 to 255, and not 16 to 235")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """options_from() reads these flags."""
    accepting.add_argument(parser)
    flags.add_image_files(parser.add_argument_group("for the images of any log"))
    group = parser.add_argument_group("for a bag or video files")
    add = group.add_argument
    add_camera(group)
    add("--rig", type=Path, metavar="FILE", help="use this calibration, and not camera info or tf")
    add("--ego-frame", default="base_link", help="in tf; default %(default)s")
    add("--world-frame", help=f"such as odom, or {NO_WORLD}; the default is the ego frame's root")
    flags.add_stationary(group)
    add("--grid-frame", help="such as a lidar's, for a model whose grid is not in the ego frame")
    add_tf(group)
    add(
        "--odometry", metavar="TOPIC", help="take the vehicle's motion from these Odometry messages"
    )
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
    _add_pixel_arguments(group)


def _clock_offsets(pairs: Iterable[str]) -> dict[str, float]:
    offsets = {}
    for name, text in flags.by_name(pairs, _OFFSET_FORM).items():
        offsets[name] = flags.number(text)
        if not abs(offsets[name]) <= _MOST_SECONDS:
            raise InputError(f"--clock-offset: got {text!r} for {name!r}; give {_OFFSET_FORM}")
    return offsets


def _encodings(pairs: Sequence[str]) -> dict[str, str]:
    named = flags.by_name((pair for pair in pairs if "=" in pair), "NAME=ENCODING")
    unnamed = [pair for pair in pairs if "=" not in pair]
    return named | ({EVERY_CAMERA: unnamed[-1]} if unnamed else {})


def rig_file(args: argparse.Namespace, log: FoundLog) -> Path | None:
    """Video files have no calibration of their own, so a rig.json beside them serves."""
    path: Path | None = args.rig
    if path or log.kind != "videos":
        return path
    beside = (log.path if log.path.is_dir() else log.path.parent) / "rig.json"
    return beside if beside.exists() else None


def _rig(args: argparse.Namespace, log: FoundLog) -> Rig | None:
    if not (path := rig_file(args, log)):
        return None
    for flag in ("axes", "images", "lens"):
        if getattr(args, flag):
            raise InputError(f"--{flag} does not apply to {path}; give it to `bevtools import`")
    rig = Rig.load(path)
    with within(path):
        rig.validate()
    return rig


def options_from(args: argparse.Namespace, log: FoundLog) -> RecordingOptions:
    rig = _rig(args, log)
    return RecordingOptions(
        cameras=flags.by_name(args.camera, "NAME=TOPIC"),
        rig=rig,
        ego_frame=args.ego_frame.lstrip("/"),
        world_frame=args.world_frame and args.world_frame.lstrip("/"),
        stationary=args.stationary or bool(rig and rig.stationary),
        grid_frame=args.grid_frame and args.grid_frame.lstrip("/"),
        tf=args.tf,
        odometry=args.odometry,
        axes=args.axes,
        images=args.images,
        lens=args.lens,
        tolerance_ms=args.tolerance_ms,
        clock_offsets=_clock_offsets(args.clock_offset),
        accept=args.accept,
        encodings=_encodings(args.encoding),
        pixels=PixelOptions(
            args.bit_depth, args.yuv_matrix or "bt601", args.full_range, args.exif_orientation
        ),
    )


def files_of(log: FoundLog) -> Sequence[Path]:
    from bevserve.logs import bag  # needs an extra

    path = log.path
    if not path.exists():
        raise InputError(f"there is no such file; give {LOG_HELP}")
    if log.kind not in ("bag", "videos"):
        raise InputError(f"it is a folder with no bag or videos; give {LOG_HELP}")
    if log.kind == "bag":
        return log.parts or bag.files_of(path)
    return files_in(path, VIDEO_SUFFIXES) if path.is_dir() else [path]


def open_recording(log: FoundLog, options: RecordingOptions, report_damage: Report) -> "Recording":
    """Indexes it, with a progress bar."""
    # These need an extra.
    from bevserve.logs.bag_recording import BagRecording
    from bevserve.logs.video_recording import VideoRecording

    recording = BagRecording if log.kind == "bag" else VideoRecording
    bar_format = "indexing: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    with within(log.path), tqdm(total=1, bar_format=bar_format, leave=False, disable=None) as bar:
        return recording(
            files_of(log), options, report_damage, lambda share: bar.update(share - bar.n)
        )


def describe_cuts(recording: "Recording", options: RecordingOptions) -> list[str]:
    """Unless they are accepted."""
    return [
        f"{name} is cut short, and is read as far as it is whole; copy it again, or if its "
        "recorder was killed, give --accept cut_short"
        for name in recording.cut_short
        if "cut_short" not in options.accept
    ]
