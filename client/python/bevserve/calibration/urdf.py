"""The frames of a robot description. Only fixed joints place a frame."""

from functools import partial
from pathlib import Path
from xml.etree import ElementTree

from bevserve._arrays import Matrix
from bevserve._text import read_text
from bevserve.calibration._files import numbers_at, parse_xml, reading
from bevserve.calibration.frames import FrameTree, Mounting
from bevserve.calibration.poses import from_rpy
from bevserve.errors import InputError

_EXPAND = "it is a xacro file; expand it first, with `xacro FILE > robot.urdf`"


def _link(joint: ElementTree.Element, end: str) -> str:
    if (node := joint.find(end)) is None or "link" not in node.attrib:
        raise InputError(f'joint {joint.get("name")!r} has no <{end} link="...">; add one')
    return node.attrib["link"]


def _read_pose(joint: ElementTree.Element) -> Matrix:
    if (kind := joint.get("type")) != "fixed":
        child, parent = _link(joint, "child"), _link(joint, "parent")
        raise InputError(
            f"its type is {kind!r}, so the file does not say where it stands; give --pose "
            f"{child}=NUMBERS@{parent}"
        )
    origin = {"xyz": "0 0 0", "rpy": "0 0 0"}
    for node in joint.findall("origin")[:1]:
        origin |= node.attrib
    if any("$" in value for value in origin.values()):
        raise InputError(_EXPAND)
    for key in origin.keys() - {"xyz", "rpy"}:
        raise InputError(f"its origin has {key}, which is not read; give xyz and rpy")
    return from_rpy(numbers_at(origin, "rpy", 3), numbers_at(origin, "xyz", 3))


def read(path: Path) -> FrameTree:
    with reading(path, "a URDF file"):
        robot, tree = parse_xml(read_text(path)), FrameTree()
        if any("xacro" in node.tag for node in robot.iter()):
            raise InputError(_EXPAND)
        if robot.tag != "robot" or robot.find("joint") is None:
            raise InputError("it has no <robot> with a <joint>; is it a URDF file?")
        for joint in robot.findall("joint"):
            source = f"{path}: joint {joint.get('name')}"
            mounting = Mounting(_link(joint, "parent"), partial(_read_pose, joint), source)
            tree.add(_link(joint, "child"), mounting)
        return tree
