"""Opens a log of any kind, as the flags and the model say."""

import argparse
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from bevserve import Model
from bevserve._text import read_text
from bevserve.calibration.code_bases import LIDAR, has_lidar_grid
from bevserve.errors import InputError, within
from bevserve.history import History
from bevserve.logs.discovery import FoundLog
from bevserve.logs.folder import MOTION_FILE, FolderLog
from bevserve.logs.kinds import Kind
from bevserve.logs.log import Log
from bevserve.logs.nuscenes import NuscenesLog
from bevserve.tools import flags, recording_flags
from bevserve.tools.reporter import Reporter
from bevserve.tools.rig_diagnosis import BAG_MENDS

# The logs give scenes, times and poses to a model with history. Tracks need just the same.
_NO_EARLIER_FRAMES = History(frames=0, spacing_seconds=None)


@dataclass(frozen=True)
class _Flags:
    """Those that belong to one kind of log, as argparse names them."""

    kind: str  # for messages
    settings: tuple[str, ...] = ()  # as ReplayRecord takes these, and the next
    corrections: tuple[str, ...] = ()
    others: tuple[str, ...] = ()

    @property
    def all(self) -> tuple[str, ...]:
        return self.settings + self.corrections + self.others


_OF_IMAGES = "bit_depth", "exif_orientation", "inputs"
_OF_RECORDINGS = _Flags(
    "a bag or video files",
    ("camera", "tolerance_ms", "ego_frame", "world_frame", "images", "lens"),
    (
        *("rig", "axes", "clock_offset", "tf", "odometry", "grid_frame", "stationary"),
        *("encoding", "yuv_matrix", "full_range", *_OF_IMAGES),
    ),
)
_FLAGS: dict[Kind, _Flags] = {
    "folder": _Flags("a folder of samples", corrections=_OF_IMAGES),
    "nuscenes": _Flags(
        "a nuScenes-schema data set",
        ("cameras", "reference", "lidar_grid", "lens"),
        ("time_unit", *_OF_IMAGES),
        ("code_base", "scenes", "nuscenes_results", "nuscenes_tracks"),
    ),
    "bag": _OF_RECORDINGS,
    "videos": _OF_RECORDINGS,
}


def _spelling(flag: str) -> str:
    return "--for" if flag == "code_base" else f"--{flag.replace('_', '-')}"


def _is_given(args: argparse.Namespace, flag: str) -> bool:
    return getattr(args, flag, None) not in (None, args.default_of(flag))


def check_flags(args: argparse.Namespace, kinds: Collection[Kind]) -> None:
    """Refuses a flag that is for none of these kinds of log."""
    for flag in dict.fromkeys(flag for each in _FLAGS.values() for flag in each.all):
        if _is_given(args, flag) and not any(flag in _FLAGS[kind].all for kind in kinds):
            uses = dict.fromkeys(each.kind for each in _FLAGS.values() if flag in each.all)
            found = " and ".join(sorted({_FLAGS[kind].kind for kind in kinds}))
            raise InputError(
                f"{_spelling(flag)} is for {', or for '.join(uses)}, and this is {found}; leave "
                "it out"
            )


def corrections_of(args: argparse.Namespace, kind: Kind) -> dict[str, Any]:
    given = {f: getattr(args, f) for f in _FLAGS[kind].corrections if _is_given(args, f)}
    return {
        _spelling(flag): str(value.resolve()) if isinstance(value, Path) else value
        for flag, value in given.items()
    }


@dataclass
class OpenLog:
    log: Log
    code_base: str = ""  # whose grid each rig must be checked for
    # For the record, beside what the flags give.
    settings: dict[str, Any] = field(default_factory=dict)
    corrections: dict[str, Any] = field(default_factory=dict)
    mends: Mapping[str, str] = field(default_factory=dict)  # for its calibration, by cause
    damage: int = 0  # parts that cannot be read, and belong to no known frame
    trusts_format_1: bool = True  # False if its frames had other inputs under that format


def _open_recording(
    found: FoundLog, args: argparse.Namespace, model: Model, reporter: Reporter, video_packets: bool
) -> OpenLog:
    from bevserve.logs.recorded import RecordedLog  # needs an extra

    if model.takes_points:
        raise InputError(
            f"{model.name} takes lidar points, which are not read from a bag or video files; give "
            "a nuScenes-schema data set, or samples with points.npy"
        )
    options = replace(
        recording_flags.options_from(args, found),
        video_packets=video_packets,
        allow_missing=model.allows_missing_cameras,
        temporal=model.history is not None,
    )
    damage = 0

    def report_damage(message: str) -> None:
        nonlocal damage
        damage += 1
        reporter.error("", message)

    recording = recording_flags.open_recording(found, options, report_damage)
    has_lidar = any(LIDAR in tree.frames for tree in recording.tf.values())
    if has_lidar_grid(model.code_base) and has_lidar and not options.rig:
        options = replace(options, grid_frame=options.grid_frame or LIDAR)
    log = RecordedLog(recording, options)
    reporter.notes(log.notes)
    for message in recording_flags.describe_cuts(recording, options):
        report_damage(message)
    if log.faults:
        with within(found.path):
            raise InputError(log.faults[0])
    return OpenLog(
        log,
        model.code_base,
        # The order of a rig's cameras decides the frames' ids.
        corrections={"cameras": options.rig.names} if options.rig else {},
        mends=BAG_MENDS if found.kind == "bag" and not options.rig else {},
        damage=damage,
        trusts_format_1=not log.follows_motion_unasked,
    )


def _open_nuscenes(
    found: FoundLog, args: argparse.Namespace, model: Model, timed: bool, reporter: Reporter
) -> OpenLog:
    reporter.notes(flags.notes_on_ego_frame(args, model.code_base))
    ego, options = flags.data_set_options(args, model)
    with within("--scenes"):
        scenes = set(read_text(args.scenes).split()) if args.scenes else None
    options = replace(
        options,
        scenes=scenes,
        history=model.history,
        time_unit=args.time_unit,
        timed=timed or bool(args.labels or args.foxglove),
    )
    log = NuscenesLog(found.path, args.cameras or (), ego.reference, ego.lidar_grid, options)
    return OpenLog(log, settings={"reference": ego.reference, "lidar_grid": ego.lidar_grid})


def _open_folder(found: FoundLog, model: Model, message_bytes: int, timed: bool) -> OpenLog:
    log = FolderLog(found.path, model, message_bytes, timed or model.history is not None)
    if model.history and not any(found.path.glob(f"*/{MOTION_FILE}")):
        raise InputError(
            f"history and tracks need poses, and this folder has no ego motion; put a "
            f"{MOTION_FILE} with timestamp_ns and ego_to_world in each sample, or only "
            "timestamp_ns if its rig is stationary"
        )
    return OpenLog(log, model.code_base)


def open_log(
    found: FoundLog,
    args: argparse.Namespace,
    model: Model,
    message_bytes: int,
    timed: bool,
    reporter: Reporter,
    is_tracked: bool = False,
    video_packets: bool = False,
) -> OpenLog:
    """`timed` says whether frames will be chosen by their times.

    With `video_packets`, they must be read through a FrameReader.
    """
    if is_tracked and not model.history:
        model = replace(model, history=_NO_EARLIER_FRAMES)
    if found.kind == "nuscenes":
        opened = _open_nuscenes(found, args, model, timed, reporter)
    elif found.kind == "folder":
        opened = _open_folder(found, model, message_bytes, timed)
    else:
        opened = _open_recording(found, args, model, reporter, video_packets)
    if not len(opened.log):
        raise InputError(f"{str(found.path)!r} holds no frames; one sample goes to `bevctl infer`")
    given = {flag: getattr(args, flag) for flag in _FLAGS[found.kind].settings}
    opened.settings = given | opened.settings
    return opened
