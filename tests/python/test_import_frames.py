"""Poses that are chained: through --pose, a URDF, Autoware's sensor kits and Apollo's folders."""

import numpy as np
import pytest
import yaml
from scipy.spatial.transform import Rotation

from bevserve._arrays import invert
from bevserve.calibration.poses import make_pose
from examples.demo.street import camera_pose
from tests.python.test_import import imported, refusal
from tests.python.test_import_data_sets import assert_placed
from tests.python.test_import_lenses import OPENVINS, K

QUARTER = np.pi / 2
# The kit is at (1, 0, 2) and faces left. The camera is 0.5 m ahead of it, 0.3 m lower, and looks
# down by 0.2 radians.
WANTED = camera_pose((1, 0.5, 1.7), 90, np.degrees(0.2))
INFO = {"width": 640, "height": 480, "distortion_model": "plumb_bob", "D": [0] * 5, "K": K}


@pytest.fixture
def info(tmp_path):
    header = {"header": {"frame_id": "/left_optical"}}
    (tmp_path / "info.yaml").write_text(yaml.safe_dump(INFO | header))
    return tmp_path / "info.yaml"


def test_a_pose_can_be_given_in_another_poses_frame(info):
    arguments = "ros", f"a={info}", "--angles", "radians", "--axes", "body"
    camera, kit = "--pose=a=0.5,0,-0.3,0,0.2,0@kit", f"--pose=kit=1,0,2,0,0,{QUARTER}"
    assert_placed(imported(*arguments, camera, kit).cameras[0], WANTED)
    assert "nothing joins a -> kit to the ego frame" in refusal(*arguments, camera)
    assert "loop, a -> kit -> a" in refusal(*arguments, camera, f"{kit}@a")
    assert "unknown --pose 'kit'" in refusal(*arguments, "--pose=a=0,0,1,0,0,0", kit)


def joint(parent, child, origin, kind="fixed"):
    ends = f'<parent link="{parent}"/><child link="{child}"/>'
    return f'<joint name="to_{child}" type="{kind}">{ends}{origin}</joint>'


URDF = f"""
<?xml version="1.0" encoding="utf-8"?>
<robot name="car" xmlns:xacro="http://www.ros.org/wiki/xacro">
  <!-- <xacro:include filename="sensors.xacro"/> -->
  {joint("world", "base_link", "", "floating")}
  {joint("base_link", "footprint", '<origin xyz="0 0 -0.25"/>')}
  {joint("base_link", "kit", f'<origin xyz="1 0 2" rpy="0 0 {QUARTER}"/>')}
  {joint("kit", "bracket", "")}
  {joint("bracket", "left", '<origin xyz=" 0.5  0 -0.3" rpy="0 0.2 0"/>')}
  {joint("left", "left_optical", f'<origin rpy="{-QUARTER} 0 {-QUARTER}"/>')}
  <transmission name="steering"><joint name="to_wheel"/></transmission>
</robot>"""


@pytest.fixture
def urdf(tmp_path):
    def write(old="", new=""):
        (tmp_path / "car.urdf").write_text(URDF.replace(old, new), "utf-8-sig", newline="\r\n")
        return "--urdf", tmp_path / "car.urdf"

    return write


def test_a_urdf_places_a_camera_by_its_frame_id_its_name_or_a_flag(info, urdf, tmp_path):
    (tmp_path / "chain.yaml").write_text(OPENVINS)
    for arguments in (
        ("ros", f"a={info}"),
        ("ros", f"a={info}", "--axes", "body"),
        ("ros", f"a={info}", "--frame", "a=left", "--axes", "body"),
        ("opencv", f"left={info}", "--axes", "body"),
        ("kalibr", tmp_path / "chain.yaml", "--frame", "cam0=left_optical"),
    ):
        assert_placed(imported(*arguments, *urdf()).cameras[0], WANTED)
    assert "give --axes" in refusal("opencv", f"left={info}", *urdf())
    assert "did you mean 'left'" in refusal("opencv", f"lft={info}", *urdf())


def test_a_stereo_cameras_frame_id_is_not_trusted(info, urdf):
    info.write_text(info.read_text() + "P: [400, 0, 320, -48, 0, 400, 240, 0, 0, 0, 1, 0]\n")
    arguments = "ros", f"a={info}", *urdf()
    assert "may be the other camera's frame" in refusal(*arguments)
    beside = "--pose", "a=0.12,0,0,0,0,0@left_optical", "--axes", "optical"
    (camera,) = imported(*arguments, *beside).cameras
    assert_placed(camera, WANTED @ make_pose(np.eye(3), [0.12, 0, 0]))


def test_the_ego_frame_may_be_on_another_branch(info, urdf):
    (camera,) = imported("ros", f"a={info}", *urdf(), "--ego-frame", "footprint").cameras
    assert_placed(camera, make_pose(np.eye(3), [0, 0, 0.25]) @ WANTED)


def test_a_joint_that_moves_needs_a_pose(info, urdf):
    arguments = "ros", f"a={info}", *urdf('bracket" type="fixed', 'bracket" type="revolute')
    assert "give --pose bracket=NUMBERS@kit" in refusal(*arguments)
    assert_placed(imported(*arguments, "--pose", "bracket=0,0,0,0,0,0@kit").cameras[0], WANTED)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("<transmission ", "<xacro:lidar/><transmission ", "expand it first"),
        ("0 0.2 0", "0 ${tilt} 0", "expand it first"),
        ("0 0.2 0", "0 0.2", "joint to_left: rpy: got 2 numbers; give 3"),
        ('rpy="0 0.2 0"', 'quat_xyzw="0 0 0 1"', "give xyz and rpy"),
        ("</robot>", joint("base_link", "left", "") + "</robot>", "place 'left' differently"),
        ("</robot>", "</robt>", "not valid XML at line 12"),
        ('"base_link"', '"chassis"', "give another --ego-frame"),
    ],
)
def test_a_urdf_that_cannot_place_the_camera_says_why(info, urdf, old, new, cause):
    assert cause in refusal("ros", f"a={info}", *urdf(old, new))


def test_autowares_sensor_kit(info, tmp_path):
    def write(name, parent, child, *pose):
        entry = dict(zip(["x", "y", "z", "roll", "pitch", "yaw"], pose, strict=True))
        (folder / name).write_text(yaml.safe_dump({parent: {child: entry}}))

    (folder := tmp_path / "kit_description/config").mkdir(parents=True)
    arguments = "autoware", folder.parent, f"camera0={info}"
    write("sensor_kit_calibration.yaml", "kit", "camera0/camera_link", 0.5, 0, -0.3, 0, 0.2, 0)
    # By the kit's file alone, the camera would be underground.
    assert "nothing joins camera0/camera_link -> kit" in refusal(*arguments)
    write("sensors_calibration.yaml", "base_link", "kit", 1, 0, 2, 0, 0, QUARTER)
    assert_placed(imported(*arguments).camera("camera0"), WANTED)
    assert "the choices are camera0" in refusal("autoware", folder, f"front={info}")
    optical = "camera0/camera_optical_link", 0.5, 0, -0.3, -QUARTER - 0.2, 0, -QUARTER
    write("sensor_kit_calibration.yaml", "kit", *optical)
    assert_placed(imported(*arguments).camera("camera0"), WANTED)


def test_apollos_folder(tmp_path):
    def write(name, content):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(yaml.safe_dump(content))

    def place(name, parent, child, pose):
        turn = Rotation.from_matrix(pose[:3, :3]).as_quat().tolist()
        transform = {"rotation": dict(zip("xyzw", turn, strict=True))}
        transform["translation"] = dict(zip("xyz", pose[:3, 3].tolist(), strict=True))
        write(
            name, {"header": {"frame_id": parent}, "child_frame_id": child, "transform": transform}
        )

    # The lidar has x forward and is 1 m ahead of the IMU, whose y is forward.
    lidar_to_imu = make_pose(Rotation.from_euler("z", QUARTER).as_matrix(), [0, 1, 1.6])
    to_lidar = invert(make_pose(np.eye(3), [1, 0, 2])) @ WANTED
    unfilled = {"R": [0] * 8 + [1], "P": [0] * 10 + [1, 0], "D": [0] * 8}
    write("camera_params/left_intrinsics.yaml", INFO | unfilled)
    write("vehicle_params/vehicle_imu_extrinsics.yaml", {"transform": {}})
    place("camera_params/left_extrinsics.yaml", "lidar", "left_6mm", to_lidar)
    for name, parent in ("radar", "lidar"), ("old_radar", "novatel"):
        place(f"radar_params/{name}_extrinsics.yaml", parent, "radar", np.eye(4))
    assert "nothing joins left_6mm -> lidar" in refusal("apollo", tmp_path)
    assert_placed(imported("apollo", tmp_path, "--ego-frame", "lidar").camera("left"), to_lidar)
    place("lidar_params/lidar_novatel_extrinsics.yaml", "novatel", "lidar", lidar_to_imu)
    for folder in (tmp_path, tmp_path / "camera_params"):
        assert_placed(imported("apollo", folder, "--imu-height", "0.4").camera("left"), WANTED)
