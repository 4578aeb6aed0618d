"""Make rig.json from another tool's calibration."""

import argparse
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from bevserve._arrays import Matrix
from bevserve.calibration import (
    apollo,
    autoware,
    basalt,
    kalibr,
    kitti,
    kitti360,
    mmdet3d,
    nuscenes,
    nvidia,
    opencv,
    ros,
    urdf,
    waymo,
    woodscape,
)
from bevserve.calibration.frames import FrameTree
from bevserve.calibration.placement import POSE_FORM, Placement
from bevserve.calibration.poses import Conventions
from bevserve.errors import InputError, printable, unknown, within
from bevserve.rig import Rig
from bevserve.tools import flags, import_log, recording_flags
from bevserve.tools.reporter import Reporter


def _size(text: str) -> tuple[int, int]:
    if match := re.fullmatch(r"([1-9]\d*)[xX]([1-9]\d*)", text):
        return int(match[1]), int(match[2])
    raise argparse.ArgumentTypeError(f"got {text!r}; give WIDTHxHEIGHT")


def _placement(args: argparse.Namespace, tree: FrameTree | None = None) -> Placement:
    """From --pose, on top of `tree` or else of --urdf."""
    if tree is None:
        tree = urdf.read(args.urdf) if args.urdf else FrameTree()
    conventions = Conventions(args.quaternion, args.angles, args.axes)
    return Placement(tree, flags.by_name(args.pose, POSE_FORM), conventions, args.ego_frame)


def _files_and_poses(
    args: argparse.Namespace,
    placement: Placement,
    usual_frame: Callable[[str, Path], str],
    usual_axes: str | None = None,
) -> Iterator[tuple[str, Path, Matrix]]:
    """`usual_frame` gives the frame of a camera that neither --frame nor --pose names."""
    files, frames = flags.by_name(args.files, "NAME=FILE"), flags.by_name(args.frame, "NAME=FRAME")
    for name in frames.keys() - files.keys():
        raise unknown("--frame", name, files)
    posed = flags.by_name(args.pose, POSE_FORM)
    for name, file in files.items():
        if name not in frames:
            frames[name] = name if name in posed else usual_frame(name, Path(file))
    for name in set(placement.loose_ends()) - set(frames.values()):
        raise unknown("--pose", name, files)
    for name, file in files.items():
        yield name, Path(file), placement.camera_pose(name, frames[name], usual_axes)


def _anchor(args: argparse.Namespace) -> tuple[str, Matrix]:
    """For a file that places its sensors only among themselves: one of them, and its pose."""
    placement = _placement(args)
    frames = flags.by_name(args.frame, "NAME=FRAME") or {n: n for n in placement.loose_ends()}
    if len(frames) != 1:
        raise InputError(
            "the file does not say where it is on the vehicle; give one --pose, of imu or of a "
            "camera, or --urdf and one --frame. With --pose imu=0,0,0,0,0,0 the IMU's frame is the "
            "ego frame"
        )
    name, frame = frames.popitem()
    return name, placement.pose(frame) if name == "imu" else placement.camera_pose(name, frame)


def _nuscenes(args: argparse.Namespace) -> Rig:
    tables, ego = nuscenes.Tables(args.path), flags.choose_ego_frame(args)
    return tables.rig(tables.token_of(args.sample), ego.reference, ego.lidar_grid, args.lens)


def _mmdet3d(args: argparse.Namespace) -> Rig:
    ego = flags.choose_ego_frame(args)
    return mmdet3d.read(
        args.path, args.image_size, args.sample, ego.reference, ego.lidar_grid, args.lens
    )


def _kitti(args: argparse.Namespace) -> Rig:
    names = args.cameras or ["image_2"]
    return kitti.read(args.path, args.image_size, args.lidar_height, args.lens, names)


def _kitti360(args: argparse.Namespace) -> Rig:
    return kitti360.read(args.path, args.images, args.lens, args.cameras, args.imu_height)


def _ros(args: argparse.Namespace) -> Rig:
    placement = _placement(args)

    def usual_frame(name: str, file: Path) -> str:
        if placement.has(name) or not args.urdf:
            return name
        return ros.read_frame_id(name, file) or name

    cameras = _files_and_poses(args, placement, usual_frame)
    return Rig([ros.read(*camera, args.images, args.lens) for camera in cameras])


def _opencv(args: argparse.Namespace) -> Rig:
    cameras = _files_and_poses(args, _placement(args), lambda name, _: name)
    return Rig([opencv.read(*camera, args.lens, args.image_size) for camera in cameras])


def _autoware(args: argparse.Namespace) -> Rig:
    tree = autoware.read_frames(args.path)
    cameras = _files_and_poses(
        args, _placement(args, tree), lambda name, _: autoware.find_camera_frame(tree, name), "body"
    )
    return Rig([ros.read(*camera, args.images, args.lens) for camera in cameras])


def _apollo(args: argparse.Namespace) -> Rig:
    return apollo.read(
        args.path, args.images, args.lens, args.cameras, args.ego_frame, args.imu_height
    )


def _kalibr(args: argparse.Namespace) -> Rig:
    return kalibr.read(args.path, *_anchor(args), args.lens, args.cameras)


def _basalt(args: argparse.Namespace) -> Rig:
    return basalt.read(args.path, *_anchor(args), args.lens, args.cameras)


def _waymo(args: argparse.Namespace) -> Rig:
    return waymo.read(args.path, args.lens)


def _woodscape(args: argparse.Namespace) -> Rig:
    return Rig([woodscape.read(path, args.lens) for path in args.paths])


def _nvidia(args: argparse.Namespace) -> Rig:
    return nvidia.read(args.path, args.lens, args.cameras)


def _av2(args: argparse.Namespace) -> Rig:
    from bevserve.calibration import av2  # needs an extra

    rig = av2.read(args.path, args.lens)
    return rig.select(args.cameras or [name for name in rig.names if name.startswith("ring_")])


def _run(args: argparse.Namespace) -> None:
    rig = args.read(args)
    if not rig.cameras:
        raise InputError("there is no camera in it; is it another tool's?")
    rig = rig.select(args.cameras or rig.names)
    rig.stationary |= args.stationary
    with within("the server would refuse this rig"):
        rig.validate()
    if args.lens and getattr(args, "images", None) == "rectified":
        print("note: --lens has no effect on rectified images", file=sys.stderr)
    if "reference" in args:
        Reporter().notes(flags.notes_on_ego_frame(args))
    if args.out is None:
        sys.stdout.write(rig.to_json())
        return
    try:
        rig.save(args.out)
    except OSError as error:
        raise InputError(f"cannot write {args.out}: {error.strerror}; give another --out") from None
    print(
        printable(f"Wrote {', '.join(rig.names)}. Next: bevctl check {args.out}"), file=sys.stderr
    )


def _add_placement(command: argparse.ArgumentParser, takes_urdf: bool) -> None:
    add = command.add_argument_group("where the cameras are mounted").add_argument
    add(
        "--pose",
        action="append",
        default=[],
        metavar="NAME=NUMBERS[@PARENT]",
        help="x,y,z in metres, then roll,pitch,yaw or a quaternion; or a matrix. It is in the ego "
        "frame, or in the frame PARENT",
    )
    add("--quaternion", choices=("xyzw", "wxyz"), help="the order of its parts")
    add("--angles", choices=("degrees", "radians"))
    add("--axes", choices=("optical", "body"), help="of a camera's pose: z forward, or x forward")
    if takes_urdf:
        add("--urdf", type=Path, help="a robot description, whose fixed joints give poses")
    add(
        "--frame",
        action="append",
        default=[],
        metavar="NAME=FRAME",
        help="the frame, such as a URDF link, that a camera is at",
    )
    add("--ego-frame", default="base_link", metavar="FRAME", help="default %(default)s")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    formats = parser.add_subparsers(required=True, metavar="FORMAT")

    def add(
        name: str, read: Callable[[argparse.Namespace], Rig], what: str, *aliases: str
    ) -> argparse.ArgumentParser:
        command = formats.add_parser(name, aliases=aliases, help=what)
        command.set_defaults(run=_run, read=read)
        if read in (_ros, _opencv):
            command.add_argument("files", nargs="+", metavar="NAME=FILE", help=what)
        elif read is _woodscape:
            command.add_argument("paths", nargs="+", type=Path, metavar="FILE", help=what)
        else:
            command.add_argument("path", type=Path, help=what)
        command.add_argument("--out", type=Path, help="the default is standard output")
        flags.add_cameras(command)
        flags.add_lens(command)
        flags.add_stationary(command)
        return command

    tables = add(
        "nuscenes", _nuscenes, "the folder of a nuScenes or Lyft data set's tables", "lyft"
    )
    infos = add("mmdet3d", _mmdet3d, "an info .pkl, of mmdet3d or BEVDepth")
    text = add(
        "kitti", _kitti, "a calib .txt, or a raw day's folder; the default camera is image_2"
    )
    folder_360 = add("kitti360", _kitti360, "KITTI-360's calibration folder")
    add("av2", _av2, "an Argoverse 2 log's folder; the default cameras are the ring's")
    add("waymo", _waymo, "a segment's .tfrecord, or its camera_calibration .parquet")
    add("woodscape", _woodscape, "WoodScape's .json for each camera")
    add("nvidia", _nvidia, "a DriveWorks rig .json with f-theta cameras")
    kit = add("autoware", _autoware, "the folder of sensors_calibration.yaml and its kits' files")
    vehicle = add("apollo", _apollo, "a vehicle's calibration folder, which holds camera_params")
    camera_info = add("ros", _ros, "camera_info YAML for each camera")
    storage = add(
        "opencv", _opencv, "a FileStorage file for each camera, or camodocal's", "camodocal"
    )
    chain = add("kalibr", _kalibr, "a camchain .yaml")
    stereo = add("basalt", _basalt, "Basalt's calibration .json")
    log = add("log", lambda args: import_log.read(args, _placement(args)), import_log.HELP)
    recording_flags.add_camera(log)
    recording_flags.add_tf(log)

    for command in (tables, infos):
        flags.add_sample(command)
        flags.add_reference(command)
    for command in (infos, text, storage):
        command.add_argument(
            "--image-size", type=_size, metavar="WxH", help="where the file has none"
        )
    for command, flag, height in (
        (text, "--lidar-height", kitti.LIDAR_HEIGHT),
        (folder_360, "--imu-height", kitti360.IMU_HEIGHT),
        (vehicle, "--imu-height", 0),
    ):
        command.add_argument(
            flag, type=float, default=height, help="in metres above the road; default %(default)s"
        )
    kit.add_argument("files", nargs="+", metavar="NAME=FILE", help="each camera's camera_info YAML")
    vehicle.add_argument(
        "--ego-frame", default=apollo.IMU_FRAME, metavar="FRAME", help="default %(default)s"
    )
    for command in (camera_info, kit, vehicle, folder_360, log):
        flags.add_images(command)
    for command in (camera_info, storage, chain, stereo, kit, log):
        _add_placement(command, takes_urdf=command is not kit)
