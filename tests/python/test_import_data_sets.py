"""Waymo, KITTI-360, WoodScape, NVIDIA and Basalt, from small files in each one's layout."""

import gzip
import json
import struct

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet
from scipy.spatial.transform import Rotation

from bevserve._wire import as_field
from bevserve.calibration.poses import OPTICAL_TO_BODY, make_pose
from examples.demo.street import camera_pose
from tests.python.test_import import LEVEL, imported, numbers, refusal

LEFT = camera_pose((1.4, 0.3, 2.1), 50, 7, 2)  # yaw, pitch and roll in degrees
LEFT_WITH_X_FORWARD = LEFT @ OPTICAL_TO_BODY.T


def assert_placed(camera, pose):
    np.testing.assert_allclose(camera.camera_to_ego, pose, atol=1e-9)


WAYMO_OPTICS = [2050, 2060, 940, 640, 0.04, -0.3, 0.001, -0.002, 0]


def waymo_record(*camera_numbers):
    def message(number, *parts):
        return b"".join(as_field(number, parts))

    def doubles(number, values):
        return b"".join(struct.pack("<Bd", number << 3 | 1, value) for value in values)

    size = b"\x20\x80\x0f\x28\x80\x0a"  # fields 4 and 5: 1920 and 1280
    pose = message(3, doubles(1, LEFT_WITH_X_FORWARD.ravel()))
    cameras = [
        message(2, bytes([8, number]), doubles(2, WAYMO_OPTICS), pose, size)
        for number in camera_numbers
    ]
    frame = message(1, message(1, b"a segment"), *cameras) + message(4, b"an image")
    return struct.pack("<QI", len(frame), 0) + frame + bytes(4)


def test_waymos_frames_and_its_parquet(tmp_path):
    (tmp_path / "a.tfrecord").write_bytes(waymo_record(4, 2) * 2)
    keys = "f_u", "f_v", "c_u", "c_v", "k1", "k2", "p1", "p2", "k3"
    row = {f"intrinsic.{key}": value for key, value in zip(keys, WAYMO_OPTICS, strict=True)}
    row |= {"extrinsic.transform": LEFT_WITH_X_FORWARD.ravel(), "width": 1920, "height": 1280}
    row = {f"[CameraCalibrationComponent].{key}": value for key, value in row.items()}
    rows = [row | {"key.camera_name": number} for number in (4, 2)]
    parquet.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    for name in ("a.tfrecord", "a.parquet"):
        rig = imported("waymo", tmp_path / name)
        assert rig.names == ["FRONT_LEFT", "SIDE_LEFT"]
        camera = rig.cameras[0]
        assert (camera.width, camera.height) == (1920, 1280)
        assert camera.intrinsics.tolist() == [[2050, 0, 940], [0, 2060, 640], [0, 0, 1]]
        assert vars(camera.distortion) == {"model": "plumb_bob", "coefficients": WAYMO_OPTICS[4:]}
        assert_placed(camera, LEFT)
    parquet.write_table(pa.table({"key.camera_name": [1]}), tmp_path / "a.parquet")
    assert "give the file in camera_calibration" in refusal("waymo", tmp_path / "a.parquet")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (waymo_record(1)[:100], "cut short"),
        (waymo_record(), "holds no camera's calibration"),
        (gzip.compress(waymo_record(1)), "gunzip"),
        (struct.pack("<QI", 2, 0) + b"\xff" * 6, "not a Frame"),
    ],
    ids=["cut short", "no cameras", "gzip", "another message"],
)
def test_a_tfrecord_without_calibration_is_explained(tmp_path, content, cause):
    (tmp_path / "a").write_bytes(content)
    assert cause in refusal("waymo", tmp_path / "a")


MEI = """%YAML:1.0
---
model_type: MEI
camera_name: image_02
image_width: 1400
image_height: 1400
mirror_parameters:
   xi: 2.2
distortion_parameters:
   k1: 1.7e-02
   k2: 1.65
   p1: 4.e-04
   p2: 5.e-04
projection_parameters:
   gamma1: 1336.
   gamma2: 1335.
   u0: 717.
   v0:706.
"""


def test_kitti_360(tmp_path):
    (folder := tmp_path / "calibration").mkdir()
    right = camera_pose((1.6, -0.6, 1.55), 0, 6)
    ego_to_imu = make_pose(np.diag([1, -1, -1]), [0, 0, 0.9])
    rectify = Rotation.from_euler("y", 1, True).as_matrix()

    def write(name, rows):
        text = "".join(f"{k}: {numbers(v).replace(',', ' ')} \n" for k, v in rows.items())
        (folder / name).write_text(text)

    poses = {"image_01": (ego_to_imu @ right)[:3], "image_02": (ego_to_imu @ LEFT)[:3]}
    write("calib_cam_to_pose.txt", poses)
    rows = {"S_01": [1392, 512], "K_01": [785, 0, 686, 0, 782, 321, 0, 0, 0]}
    rows |= {"D_01": [-0.35, 0.16, 0, 0, -0.04], "S_rect_01": [1408, 376], "R_rect_01": rectify}
    write("perspective.txt", rows | {"P_rect_01": [552, 0, 682, -328, 0, 552, 238, 0, 0, 0, 1, 0]})
    assert "image_02.yaml: there is no such file" in refusal("kitti360", tmp_path)
    (folder / "image_02.yaml").write_text(MEI)

    stereo, fisheye = imported("kitti360", tmp_path).cameras
    assert (stereo.width, stereo.intrinsics[0, 0], stereo.distortion) == (1408, 552, None)
    # The baseline in P must not move it a second time.
    assert_placed(stereo, right @ make_pose(rectify.T, np.zeros(3)))
    assert_placed(fisheye, LEFT)
    assert fisheye.intrinsics[:2].tolist() == [[1336, 0, 717], [0, 1335, 706]]
    assert fisheye.distortion.coefficients == [2.2, 0.017, 1.65, 4e-4, 5e-4]
    (raw,) = imported("kitti360", folder, "--images", "raw", "--cameras", "image_01").cameras
    assert (raw.width, raw.intrinsics[2, 2], raw.distortion.coefficients[0]) == (1392, 1, -0.35)
    assert_placed(raw, right)
    assert "`import kitti360`" in refusal("kitti", folder)


@pytest.mark.parametrize(
    ("old", "new", "flags", "cause"),
    [
        ("MEI", "scaramuzza", (), "Scaramuzza's model"),
        ("MEI", "PINHOLE", (), "a PINHOLE lens has no"),
        ("   p2:", "   k3: 0.1\n   p2:", (), "a MEI lens has no k3"),
        ("   p2: 5.e-04\n", "", (), "it has no 'p2'"),
        ("", "", ("--lens", "plumb_bob"), "leave out --lens plumb_bob"),
    ],
)
def test_a_camodocal_file_is_understood_whole_or_refused(tmp_path, old, new, flags, cause):
    (tmp_path / "a.yaml").write_text(MEI.replace(old, new))
    assert cause in refusal("camodocal", f"a={tmp_path}/a.yaml", *LEVEL, *flags)


def test_woodscape(tmp_path):
    def write(**keys):
        optics = {"model": "radial_poly", "poly_order": 4, "width": 1280.0, "height": 966.0}
        optics |= {"k1": 340, "k2": -34, "k3": 68, "k4": -17, "aspect_ratio": 1.5}
        optics |= {"cx_offset": 4, "cy_offset": -3}
        turn = Rotation.from_matrix(LEFT[:3, :3]).as_quat()
        pose = {"quaternion": turn.tolist(), "translation": LEFT[:3, 3].tolist()}
        content = {"name": "MVL", "intrinsic": optics | keys, "extrinsic": pose}
        (tmp_path / "a.json").write_text(json.dumps(content))
        return tmp_path / "a.json"

    camera = imported("woodscape", write()).camera("MVL")
    assert camera.intrinsics[:2].tolist() == [[340, 0, 643.5], [0, 510, 479.5]]
    assert camera.distortion.coefficients == [1, -0.1, 0.2, -0.05]
    assert_placed(camera, LEFT)
    assert "names must differ" in refusal("woodscape", write(), write())
    assert "has no k5" in refusal("woodscape", write(k5=1))
    assert "its model is 'other'" in refusal("woodscape", write(model="other"))
    assert "must be positive" in refusal("woodscape", write(k1=0))


@pytest.fixture
def nvidia_rig(tmp_path):
    """Writes a rig with a lidar and two cameras, and gives the arguments that import it."""

    def write(optics=None, pose=None):
        usual = {"Model": "ftheta", "width": "1920", "height": "1208", "cx": "960", "cy": "604"}
        good = {
            "name": "camera:left",
            "protocol": "camera.gmsl",
            "properties": usual | {"bw-poly": "0 2e-3 4e-7 0 0"},
        }
        level = {"nominalSensor2Rig_FLU": {"roll-pitch-yaw": [0, 0, 0], "t": [1, 0, 1]}}
        other = good | {"name": "camera:other"} | (pose or level)
        other |= {"properties": usual | optics} if optics else {}
        lidar = {"name": "lidar:top", "protocol": "lidar.socket", "properties": None}
        content = {"rig": {"sensors": [lidar, good | level, other]}}
        (tmp_path / "rig.json").write_text(json.dumps(content))
        return "nvidia", tmp_path / "rig.json"

    return write


@pytest.mark.parametrize(
    "pose",
    [
        {"nominalSensor2Rig_FLU": {"roll-pitch-yaw": [2, 7, 50], "t": [1.4, 0.3, 2.1]}},
        {
            "nominalSensor2Rig_FLU": {"roll-pitch-yaw": [0, 0, 50], "t": [1, 0.3, 2]},
            "correction_sensor_R_FLU": {"roll-pitch-yaw": [2, 7, 0]},
            "correction_rig_T": [0.4, 0, 0.1],
        },
        {
            "nominalSensor2Rig": {"quaternion": [0, 0, 0, 1], "t": [0, 0, 0]},
            "sensor2Rig": {
                "quaternion": Rotation.from_matrix(LEFT[:3, :3]).as_quat().tolist(),
                "t": [1.4, 0.3, 2.1],
            },
        },
    ],
)
def test_nvidias_poses(nvidia_rig, pose):
    rig = imported(*nvidia_rig(pose=pose))
    assert rig.names == ["camera:left", "camera:other"]
    camera = rig.cameras[1]
    assert_placed(camera, LEFT)
    assert (camera.intrinsics[0, 0], camera.distortion.model) == (500, "ftheta")
    assert camera.distortion.coefficients == pytest.approx([1, 0.1])


@pytest.mark.parametrize(
    ("optics", "cause"),
    [
        ({"Model": "ocam"}, "Scaramuzza's model"),
        ({"Model": "pinhole"}, "only ftheta is read"),
        ({"polynomial": "0 500"}, "give --lens ftheta"),
        ({"bw-poly": "0.1 2e-3"}, "constant term"),
        ({"bw-poly": "0 2e-3", "windshield-horizontal-polynomial": "0 1"}, "its windshield-"),
    ],
)
def test_an_nvidia_lens_that_is_refused_can_be_left_out(nvidia_rig, optics, cause):
    assert cause in refusal(*nvidia_rig(optics))
    assert imported(*nvidia_rig(optics), "--cameras", "camera:left").names == ["camera:left"]


def test_basalt(tmp_path):
    turn = Rotation.from_matrix(LEFT[:3, :3]).as_quat()
    pose = dict(zip(["px", "py", "pz", "qx", "qy", "qz", "qw"], [*LEFT[:3, 3], *turn], strict=True))
    pinhole = {"fx": 158, "fy": 159, "cx": 255, "cy": 257}
    optics = [
        {"camera_type": "pinhole", "intrinsics": pinhole},
        {"camera_type": "ucm", "intrinsics": pinhole | {"alpha": 0.75}},
        {"camera_type": "eucm", "intrinsics": pinhole | {"alpha": 0.6, "beta": 1.1}},
    ]
    content = {"T_imu_cam": [pose] * 3, "intrinsics": optics, "resolution": [[512, 500]] * 3}
    (tmp_path / "a.json").write_text(json.dumps({"value0": content}))
    arguments = "basalt", tmp_path / "a.json", "--pose", "imu=0,0,1,0,0,0"
    assert "cam2: its camera_type is 'eucm'" in refusal(*arguments)
    plain, unified = imported(*arguments, "--cameras", "cam0,cam1").cameras
    assert (plain.width, plain.height, plain.distortion) == (512, 500, None)
    assert_placed(plain, make_pose(np.eye(3), [0, 0, 1]) @ LEFT)
    assert (unified.intrinsics[0, 0], unified.distortion.coefficients) == (632, [3])
