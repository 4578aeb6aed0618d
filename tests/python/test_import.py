import json
import os
import pickle

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from bevserve import InputError, Rig
from bevserve.calibration import safe_pickle
from bevserve.calibration.poses import make_pose
from examples.demo.street import camera_pose
from tests.python.logs import write_tables
from tests.python.programs import bevtools, check

LEVEL = "--pose", "a=0,0,1,0,0,0", "--axes", "body"


def imported(*arguments):
    done = bevtools("import", *arguments)
    assert done.returncode == 0, done.stderr
    return Rig.from_dict(json.loads(done.stdout))


def refusal(*arguments):
    done = bevtools("import", *arguments)
    assert (done.returncode, done.stdout) == (1, "")
    return done.stderr


def assert_same(rig, other, metres=1e-6):
    assert rig.names == other.names
    for a, b in zip(rig.cameras, other.cameras, strict=True):
        assert (a.width, a.height, a.distortion) == (b.width, b.height, b.distortion)
        np.testing.assert_allclose(a.intrinsics, b.intrinsics, atol=1e-6)
        np.testing.assert_allclose(a.camera_to_ego, b.camera_to_ego, atol=metres)


def headings(rig):
    return {c.name: np.degrees(np.arctan2(*c.camera_to_ego[1::-1, 2])) for c in rig.cameras}


def numbers(*parts):
    return ",".join(map(repr, np.concatenate([np.ravel(part) for part in parts]).tolist()))


def test_mmdet3ds_new_schema(calibrations, samples):
    arguments = "mmdet3d", calibrations / "mmdet3d/infos_v2.pkl"
    assert "give --image-size" in refusal(*arguments)
    arguments += "--image-size", "1600x900"
    assert_same(imported(*arguments), Rig.load(samples / "nuscenes-street/rig.json"), 1e-5)
    poses = json.loads((samples / "nuscenes-street/poses.json").read_text())
    still = imported(*arguments, "--reference", "none", "--lidar-grid")
    for camera in poses["cameras"]:
        np.testing.assert_allclose(
            still.camera(camera["name"]).camera_to_ego, camera["camera_to_ego_static"], atol=1e-6
        )
    np.testing.assert_allclose(still.ego_to_grid @ poses["lidar_to_ego"], np.eye(4), atol=1e-6)
    front = imported(*arguments, "--reference", "CAM_FRONT").camera("CAM_FRONT")
    np.testing.assert_allclose(
        front.camera_to_ego, still.camera("CAM_FRONT").camera_to_ego, atol=1e-6
    )


def test_mmdet3ds_old_schema(calibrations, samples):
    arguments = "mmdet3d", calibrations / "mmdet3d/infos_v1.pkl", "--image-size", "1600x900"
    # The same car on another day, and nearly standing still.
    street = Rig.load(samples / "nuscenes-street/rig.json")
    mounted = imported(*arguments, "--reference", "none")
    assert headings(mounted) == pytest.approx(headings(street), abs=0.1)
    assert headings(mounted)["CAM_BACK_LEFT"] == pytest.approx(108.6, abs=0.1)
    assert_same(imported(*arguments, "--sample", "fd8420396768425eabec9bdddf7e64b6"), mounted, 0.02)
    assert "one of 2 samples" in refusal(*arguments, "--sample", "2")


def test_nuscenes_tables(samples, tmp_path):
    poses = json.loads((samples / "nuscenes-street/poses.json").read_text())
    street = Rig.load(samples / "nuscenes-street/rig.json")
    mounted = Rig.load(samples / "nuscenes-street/rig.json")
    for camera in poses["cameras"]:
        mounted.camera(camera["name"]).camera_to_ego = np.array(camera["camera_to_ego_static"])
    places = {c["name"]: c["ego_to_global"] for c in poses["cameras"]} | {
        "LIDAR_TOP": poses["ego_to_global"]
    }
    write_tables(tmp_path, mounted, [places])
    assert_same(imported("nuscenes", tmp_path), street, 1e-5)
    assert_same(imported("nuscenes", tmp_path, "--reference", "none"), mounted)


def test_lyfts_tables(calibrations, tmp_path):
    folder = calibrations / "lyft_nuscenes_schema"
    rig = imported("lyft", folder)
    assert len(rig.cameras) == 7
    wanted = {"CAM_FRONT": 0, "CAM_FRONT_LEFT": 60, "CAM_BACK_LEFT": 120, "CAM_BACK_RIGHT": -120}
    assert {name: headings(rig)[name] for name in wanted} == pytest.approx(wanted, abs=3)
    rig.save(tmp_path / "rig.json")
    assert check(tmp_path)[1]["findings"] == []
    assert "did you mean 'CAM_FRONT'" in refusal("lyft", folder, "--cameras", "cam_frnt")


def test_kitti(calibrations, samples, tmp_path):
    file, wanted = calibrations / "kitti/000001.txt", Rig.load(samples / "kitti-mono/rig.json")
    assert "give --image-size" in refusal("kitti", file)
    assert_same(imported("kitti", file, "--image-size", "1242x375"), wanted)
    tracking = (
        file.read_text().replace("R0_rect:", "R_rect").replace("Tr_velo_to_cam:", "Tr_velo_cam")
    )
    (tmp_path / "a.txt").write_text(tracking, "utf-8-sig", newline="\r\n")
    pair = imported(
        "kitti", tmp_path / "a.txt", "--image-size", "1242x375", "--cameras", "image_2,image_3"
    )
    assert_same(pair.select(["image_2"]), wanted)
    assert (pair.cameras[0].camera_to_ego - pair.cameras[1].camera_to_ego)[1, 3] == pytest.approx(
        0.53, abs=0.01
    )


def test_kittis_raw_folder_and_its_infos_agree_with_its_object_set(calibrations, samples, tmp_path):
    wanted = Rig.load(samples / "kitti-mono/rig.json")
    lines = (calibrations / "kitti/000001.txt").read_text().strip().splitlines()
    rows = {key: np.array(text.split(), float) for key, text in (line.split(":") for line in lines)}
    lidar = rows["Tr_velo_to_cam"].reshape(3, 4)

    def write(name, values):
        text = "".join(f"{k}: {numbers(v).replace(',', ' ')}\n" for k, v in values.items())
        (tmp_path / name).write_text("calib_time: 09-Jan-2012 13:57:47\n" + text)

    cameras = {f"P_rect_0{i}": rows[f"P{i}"] for i in range(4)} | {"R_rect_00": rows["R0_rect"]}
    write("calib_cam_to_cam.txt", cameras | {f"S_rect_0{i}": [1242.0, 375] for i in range(4)})
    assert "calib_velo_to_cam.txt must be beside it" in refusal("kitti", tmp_path)
    write("calib_velo_to_cam.txt", {"R": lidar[:, :3], "T": lidar[:, 3]})
    for path in (tmp_path, *tmp_path.iterdir()):
        assert_same(imported("kitti", path), wanted)

    projection = np.vstack([rows["P2"].reshape(3, 4), [0, 0, 0, 1]])
    entry = {"width": 1242, "height": 375, "cam2img": projection}
    entry["lidar2cam"] = rows["R0_rect"].reshape(3, 3) @ lidar
    info = {"lidar_points": {}, "images": {"image_2": entry, "R0_rect": np.eye(4)}}
    info["images"]["without images"] = {"cam2img": projection}
    (tmp_path / "infos.pkl").write_bytes(pickle.dumps({"data_list": [info]}))
    wanted.cameras[0].camera_to_ego[2, 3] -= 1.73
    assert_same(imported("mmdet3d", tmp_path / "infos.pkl"), wanted)

    rectify = make_pose(rows["R0_rect"], np.zeros(3))
    info = {"calib": {"P2": projection, "R0_rect": rectify, "Tr_velo_to_cam": lidar}}
    info["image"] = {"image_path": "training/image_2/7.png", "image_shape": np.array([375, 1242])}
    (tmp_path / "infos.pkl").write_bytes(pickle.dumps([info]))
    wanted.cameras[0].name = "CAM2"
    assert_same(imported("mmdet3d", tmp_path / "infos.pkl"), wanted)


def test_bevdepths_infos(samples, tmp_path):
    poses = json.loads((samples / "nuscenes-street/poses.json").read_text())
    street = Rig.load(samples / "nuscenes-street/rig.json")

    def record(matrix):
        turn = Rotation.from_matrix(np.array(matrix)[:3, :3])
        return {"rotation": turn.as_quat(scalar_first=True), "translation": np.array(matrix)[:3, 3]}

    def sensor(mounted, ego, **more):
        return {"calibrated_sensor": record(mounted) | more, "ego_pose": record(ego)}

    cameras = {
        c["name"]: sensor(
            c["camera_to_ego_static"],
            c["ego_to_global"],
            camera_intrinsic=street.camera(c["name"]).intrinsics,
        )
        for c in poses["cameras"]
    }
    lidar = {"LIDAR_TOP": sensor(poses["lidar_to_ego"], poses["ego_to_global"])}
    info = {"sample_token": "abc", "cam_infos": cameras, "lidar_infos": lidar}
    (tmp_path / "infos.pkl").write_bytes(pickle.dumps([info]))
    flags = "--sample", "abc", "--image-size", "1600x900"
    assert_same(imported("mmdet3d", tmp_path / "infos.pkl", *flags), street, 1e-5)


def test_argoverse(calibrations, samples):
    assert_same(imported("av2", calibrations / "av2"), Rig.load(samples / "argoverse-rig/rig.json"))


def test_opencv_fisheyes(calibrations, samples):
    wanted, arguments = Rig.load(samples / "fisheye-parking/rig.json"), ["opencv"]
    arguments += [f"{name}={calibrations}/opencv/fisheye_{name}.yaml" for name in wanted.names]
    assert "give --pose" in refusal(*arguments)
    arguments += [f"--pose={c.name}={numbers(c.camera_to_ego)}" for c in wanted.cameras]
    assert "--lens equidistant" in refusal(*arguments, "--axes", "optical")
    assert_same(imported(*arguments, "--axes", "optical", "--lens", "equidistant"), wanted)


XML = """<?xml version="1.0"?><opencv_storage><image_width>640</image_width>
<image_height>480</image_height><fisheye_model>1</fisheye_model>
<camera_matrix type_id="opencv-matrix"><data>5. 0. 3. 0. 5. 2. 0. 0. 1.</data></camera_matrix>
<distortion_coefficients><data>1e-2 0 0 0</data></distortion_coefficients></opencv_storage>"""


def test_opencvs_own_samples(calibrations, tmp_path):
    file = f"a={calibrations}/opencv/left_intrinsics.yml"
    (camera,) = imported("opencv", file, *LEVEL).cameras
    assert (camera.width, camera.height, camera.distortion.model) == (640, 480, "plumb_bob")
    assert camera.distortion.coefficients[4] == pytest.approx(0.2383915)
    assert "5 coefficients do not fit" in refusal("opencv", file, *LEVEL, "--lens", "equidistant")
    (tmp_path / "a.xml").write_text(XML)
    (camera,) = imported("opencv", f"a={tmp_path}/a.xml", *LEVEL).cameras
    assert (camera.distortion.model, camera.intrinsics[1, 2]) == ("equidistant", 2)


def test_ros(calibrations, tmp_path):
    for model, count in (("plumb_bob", 5), ("equidistant", 4)):
        file = f"a={calibrations}/ros/{model}.yaml"
        assert "--images raw" in refusal("ros", file, *LEVEL)
        lens = imported("ros", file, *LEVEL, "--images", "raw").cameras[0].distortion
        assert (lens.model, len(lens.coefficients)) == (model, count)
    echo = (
        "height: 48\nwidth: 64\ndistortion_model: plumb_bob\nD: [1e-1, 0, 0, 0, 0]\nbinning_x: 2\n"
    )
    echo += "K: [50,0,32,0,50,24,0,0,1]\nR: [0,0,1,0,1,0,-1,0,0]\n"
    echo += "P: [40,0,30,-4,0,40,20,0,0,0,1,0]\n---\n"
    (tmp_path / "echo").write_text(echo)
    (camera,) = imported("ros", f"a={tmp_path}/echo", *LEVEL, "--images", "rectified").cameras
    assert (camera.width, camera.distortion) == (32, None)
    assert camera.intrinsics.tolist() == [[20, 0, 15], [0, 40, 20], [0, 0, 1]]
    # The raw camera's forward is the rectified one's right, so that one looks left.
    assert headings(Rig([camera]))["a"] == pytest.approx(90)


@pytest.mark.parametrize("yaw", [55.0, 110.0, -110.0])
def test_every_way_to_give_a_side_cameras_pose(tmp_path, yaw):
    (tmp_path / "a.xml").write_text(XML)
    file, at, wanted = (
        ("opencv", f"a={tmp_path}/a.xml"),
        (-1.2, 0.5, 1.6),
        camera_pose((-1.2, 0.5, 1.6), yaw, 7, 2),
    )
    optical = Rotation.from_matrix(wanted[:3, :3])
    body = (
        Rotation.from_euler("z", yaw, True)
        * Rotation.from_euler("y", 7, True)
        * Rotation.from_euler("x", 2, True)
    )
    for turn, flags in (
        ([2, 7, yaw], "--angles degrees --axes body"),
        (optical.as_euler("xyz"), "--angles radians --axes optical"),
        (body.as_quat(), "--quaternion xyzw --axes body"),
        (optical.as_quat(scalar_first=True), "--quaternion wxyz --axes optical"),
    ):
        given = *file, "--pose", f"a={numbers(at, turn)}"
        np.testing.assert_allclose(
            imported(*given, *flags.split()).cameras[0].camera_to_ego, wanted, atol=1e-9
        )
        assert f"give {flags.split()[0]}" in refusal(*given, *flags.split()[2:])
        assert "give --axes" in refusal(*given, *flags.split()[:2])
    assert "not a unit quaternion" in refusal(
        *file, "--pose", "a=0,0,0,0,0,0,0", "--quaternion", "xyzw"
    )


def test_kalibr(calibrations, tmp_path):
    file = calibrations / "kalibr/euroc_camchain.yaml"
    assert "give one --pose" in refusal("kalibr", file)
    rig = imported("kalibr", file, "--pose", "imu=0,0,0,0,0,0")
    assert [camera.distortion.model for camera in rig.cameras] == ["equidistant"] * 2
    # EuRoC's cameras are 11 cm apart along its IMU's y.
    np.testing.assert_allclose(
        [c.camera_to_ego[1, 3] for c in rig.cameras], [-0.0655, 0.0445], atol=1e-3
    )
    (tmp_path / "chain.yaml").write_text(file.read_text().replace("T_cam_imu", "unused"))
    anchor = "--pose", f"cam1={numbers(rig.cameras[1].camera_to_ego)}", "--axes", "optical"
    assert_same(imported("kalibr", tmp_path / "chain.yaml", *anchor), rig)
    (tmp_path / "omni.yaml").write_text(file.read_text().replace("pinhole", "omni"))
    assert "omni takes xi fu fv pu pv" in refusal("kalibr", tmp_path / "omni.yaml", *anchor)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_the_unpickler_reads_arrays_and_containers(tmp_path, protocol):
    matrix = np.arange(6.0).reshape(2, 3)
    content = {
        "arrays": [matrix, matrix.T, matrix.astype(">f4"), np.zeros((0, 7)), np.array(["a", "bc"])],
        "objects": np.array([1, "a"], object),
        "others": (np.float32(1.5), np.str_("car"), np.bool_(True), b"", b"\xff", {1}, None),
    }
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(content, protocol))
    np.testing.assert_equal(safe_pickle.load(tmp_path / "a.pkl"), content)


def test_the_unpickler_runs_nothing(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    for content in (MakesAFolder(), np.array([MakesAFolder()])):
        (tmp_path / "a.pkl").write_bytes(pickle.dumps({"infos": content}))
        with pytest.raises(InputError, match="only arrays and containers"):
            safe_pickle.load(tmp_path / "a.pkl")
    assert not (tmp_path / "made").exists()
