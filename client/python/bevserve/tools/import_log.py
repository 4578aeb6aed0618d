"""Makes a rig from a log's camera info and tf."""

import argparse
from dataclasses import replace
from typing import TYPE_CHECKING

from bevserve._arrays import Matrix
from bevserve.calibration._files import pick_cameras
from bevserve.calibration.placement import POSE_FORM, Placement
from bevserve.errors import InputError, unknown, within
from bevserve.logs.discovery import FoundLog
from bevserve.logs.options import NO_WORLD, RecordingOptions
from bevserve.rig import Rig
from bevserve.tools import flags, recording_flags
from bevserve.tools.reporter import Reporter

if TYPE_CHECKING:
    from bevserve.logs.cameras import Source

HELP = "a bag with camera info; the poses are tf's, unless --pose or --urdf gives them"


def _given_poses(
    args: argparse.Namespace, placement: Placement, sources: "list[Source]"
) -> dict[str, Matrix]:
    """By camera. With --urdf, a camera is at the link that its images name."""
    names, posed = [source.name for source in sources], flags.by_name(args.pose, POSE_FORM)
    frames = {source.name: source.frame for source in sources if args.urdf or source.frame in posed}
    frames |= {name: name for name in names if name in posed}
    frames |= flags.by_name(args.frame, "NAME=FRAME")
    for name in (frames.keys() - set(names)) | (set(placement.loose_ends()) - set(frames.values())):
        raise unknown("camera", name, names)
    for frame in frames.values():
        if len(sharing := [name for name in frames if frames[name] == frame]) > 1:
            raise InputError(
                f"{' and '.join(map(repr, sharing))} would be at the same frame, {frame!r}; give "
                "each its own with --frame NAME=FRAME"
            )
    return {name: placement.camera_pose(name, frame) for name, frame in frames.items()}


def read(args: argparse.Namespace, placement: Placement) -> Rig:
    """Each camera is as it was at its first image that has a calibration."""
    # These need an extra.
    from bevserve.logs.camera_track import CameraTrack
    from bevserve.logs.cameras import CameraChooser
    from bevserve.logs.tf_choice import choose_tf

    options = RecordingOptions(
        cameras=flags.by_name(args.camera, "NAME=TOPIC"),
        ego_frame=args.ego_frame.lstrip("/"),
        world_frame=NO_WORLD,
        tf=args.tf,
        axes=args.axes,
        images=args.images,
        lens=args.lens,
    )
    reporter, unreadable = Reporter(), list[str]()
    recording = recording_flags.open_recording(FoundLog.at(args.path), options, unreadable.append)
    reporter.notes(unreadable + recording.notes)
    chooser, cameras = CameraChooser(recording, options), []
    with within(args.path):
        sources = chooser.choose()
        reporter.notes(chooser.notes)
        choose_tf(recording, sources, options)
        options = replace(options, poses=_given_poses(args, placement, sources))
        for source in pick_cameras({each.name: each for each in sources}, args.cameras).values():
            track = CameraTrack(recording, source, options)
            track.check_pose()
            cameras.append(track.first_success(track.camera_at))
            reporter.notes(track.notes)
    return Rig(cameras)
