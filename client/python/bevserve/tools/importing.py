"""Make rig.json from another tool's calibration."""

import argparse
import itertools
import re
import sys
from collections.abc import Callable
from pathlib import Path

from bevserve._arrays import Matrix
from bevserve.calibration import kalibr, kitti, mmdet3d, nuscenes, opencv, ros
from bevserve.calibration.poses import Conventions
from bevserve.errors import InputError, printable, unknown, within
from bevserve.rig import Rig
from bevserve.tools import flags

_POSE = "NAME=x,y,z,roll,pitch,yaw"


def _size(text: str) -> tuple[int, int]:
    if match := re.fullmatch(r"([1-9]\d*)[xX]([1-9]\d*)", text):
        return int(match[1]), int(match[2])
    raise argparse.ArgumentTypeError(f"got {text!r}; give WIDTHxHEIGHT")


def _poses(args: argparse.Namespace, not_a_camera: str = "") -> dict[str, Matrix]:
    conventions, poses = Conventions(args.quaternion, args.angles, args.axes), {}
    for name, text in flags.by_name(args.pose, _POSE).items():
        with within(f"--pose {name}"):
            read = conventions.pose if name == not_a_camera else conventions.camera_pose
            poses[name] = read(text.replace(",", " ").split())
    return poses


def _files_and_poses(args: argparse.Namespace) -> list[tuple[str, Path, Matrix]]:
    files, poses = flags.by_name(args.files, "NAME=FILE"), _poses(args)
    for name in poses.keys() - files.keys():
        raise unknown("--pose", name, files)
    for name in files.keys() - poses.keys():
        raise InputError(f"the file does not say where {name!r} is mounted; give --pose {_POSE}")
    return [(name, Path(file), poses[name]) for name, file in files.items()]


def _nuscenes(args: argparse.Namespace) -> Rig:
    tables, sample = nuscenes.Tables(args.path), args.sample
    if sample.isdecimal() and int(sample) < len(tables):
        sample = next(itertools.islice(tables.samples(), int(sample), None))
    ego = flags.choose_ego_frame(args)
    return tables.rig(sample, ego.reference, ego.lidar_grid)


def _mmdet3d(args: argparse.Namespace) -> Rig:
    ego = flags.choose_ego_frame(args)
    return mmdet3d.read(args.path, args.image_size, args.sample, ego.reference, ego.lidar_grid)


def _kitti(args: argparse.Namespace) -> Rig:
    return kitti.read(args.path, args.image_size, args.lidar_height).select(
        args.cameras or ["image_2"]
    )


def _ros(args: argparse.Namespace) -> Rig:
    return Rig([ros.read(*camera, args.images, args.lens) for camera in _files_and_poses(args)])


def _opencv(args: argparse.Namespace) -> Rig:
    return Rig(
        [opencv.read(*camera, args.lens, args.image_size) for camera in _files_and_poses(args)]
    )


def _kalibr(args: argparse.Namespace) -> Rig:
    poses = _poses(args, not_a_camera="imu")
    if len(poses) != 1:
        raise InputError(
            "a camchain does not say where it is on the vehicle; give one --pose, of imu or of a "
            "camera. With --pose imu=0,0,0,0,0,0 the IMU's frame is the ego frame"
        )
    return kalibr.read(args.path, *poses.popitem(), args.lens)


def _av2(args: argparse.Namespace) -> Rig:
    from bevserve.calibration import av2  # needs an extra

    rig = av2.read(args.path)
    return rig.select(args.cameras or [name for name in rig.names if name.startswith("ring_")])


def _run(args: argparse.Namespace) -> None:
    rig = args.read(args)
    rig = rig.select(args.cameras or rig.names)
    if not rig.cameras:
        raise InputError("there is no camera in it")
    rig.validate()
    if "reference" in args:
        flags.announce_ego_frame(args)
    if args.out is None:
        sys.stdout.write(rig.to_json())
        return
    rig.save(args.out)
    print(
        printable(f"Wrote {', '.join(rig.names)}. Next: bevctl check {args.out}"), file=sys.stderr
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    formats = parser.add_subparsers(required=True, metavar="FORMAT")

    def add(
        name: str, read: Callable[[argparse.Namespace], Rig], what: str, *aliases: str
    ) -> argparse.ArgumentParser:
        command = formats.add_parser(name, aliases=aliases, help=what)
        command.set_defaults(run=_run, read=read)
        if read in (_ros, _opencv):
            command.add_argument("files", nargs="+", metavar="NAME=FILE", help=what)
        else:
            command.add_argument("path", type=Path, help=what)
        command.add_argument("--out", type=Path, help="the default is standard output")
        command.add_argument(
            "--cameras", type=flags.names, metavar="A,B", help="just these, in this order"
        )
        return command

    tables = add(
        "nuscenes", _nuscenes, "the folder of a nuScenes or Lyft data set's tables", "lyft"
    )
    infos = add("mmdet3d", _mmdet3d, "an info .pkl, of mmdet3d or BEVDepth")
    text = add(
        "kitti", _kitti, "a calib .txt, or a raw day's folder; the default camera is image_2"
    )
    camera_info = add("ros", _ros, "camera_info YAML for each camera")
    storage = add("opencv", _opencv, "a FileStorage file for each camera")
    chain = add("kalibr", _kalibr, "a camchain .yaml")
    add("av2", _av2, "an Argoverse 2 log's folder; the default cameras are the ring's")

    for command in (tables, infos):
        command.add_argument("--sample", default="0", help="a token or an index; the default is 0")
        flags.add_reference(command)
    for command in (infos, text, storage):
        command.add_argument(
            "--image-size", type=_size, metavar="WxH", help="where the file has none"
        )
    text.add_argument(
        "--lidar-height",
        type=float,
        default=kitti.LIDAR_HEIGHT,
        help="in metres; default %(default)s",
    )
    flags.add_images(camera_info)
    for command in (camera_info, storage, chain):
        flags.add_lens(command)
        command.add_argument(
            "--pose",
            action="append",
            default=[],
            metavar="NAME=NUMBERS",
            help="x,y,z in metres, then roll,pitch,yaw or a quaternion; or a matrix",
        )
        command.add_argument(
            "--quaternion", choices=("xyzw", "wxyz"), help="the order of its parts"
        )
        command.add_argument("--angles", choices=("degrees", "radians"))
        command.add_argument(
            "--axes",
            choices=("optical", "body"),
            help="of a camera's pose: z forward, or x forward",
        )
