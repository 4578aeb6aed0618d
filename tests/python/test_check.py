"""`bevctl check`, on rigs that the Python package bends."""

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from bevserve import Camera, Rig, ServerError
from bevserve.calibration.poses import OPTICAL_TO_BODY
from examples.demo.street import camera_pose
from tests.e2e.scenes import ring_rig
from tests.python.programs import check

REAL = ["bevdet-golden", "nuscenes-street", "fisheye-parking", "kitti-mono", "argoverse-rig"]


def reordered(places):
    def slip(camera):
        quaternion = Rotation.from_matrix(camera.camera_to_ego[:3, :3]).as_quat()
        camera.camera_to_ego[:3, :3] = Rotation.from_quat(np.roll(quaternion, places)).as_matrix()

    return slip


def in_millimetres(camera):
    camera.camera_to_ego[:3, 3] *= 1000


def inverted(camera):
    camera.camera_to_ego = np.linalg.inv(camera.camera_to_ego)


def x_forward(camera):
    camera.camera_to_ego = camera.camera_to_ego @ OPTICAL_TO_BODY.T


def scaled(factor):
    def slip(camera):
        camera.intrinsics[:2] *= factor

    return slip


def mirrored(camera):
    camera.camera_to_ego[:3, 0] *= -1


SLIPS = {
    "millimetres": (in_millimetres, "millimetres", "millimetres"),
    "inverted": (inverted, "inverted", "inverted"),
    "wxyz as xyzw": (reordered(1), "quaternion", "w,x,y,z quaternion that was read as x,y,z,w"),
    "xyzw as wxyz": (reordered(-1), "quaternion", "x,y,z,w quaternion that was read as w,x,y,z"),
    "x forward": (x_forward, "axes", "x forward"),
    "halved": (scaled(0.5), "resolution", "another resolution"),
    "1920 for 1600": (scaled(1.25), "resolution", "another resolution"),
    "mirrored": (mirrored, "rotation", "mirrors"),
}


def causes(rig, folder):
    """The findings but that of a camera outside the grid, which is only a symptom."""
    rig.save(folder / "rig.json")
    code, report = check(folder / "rig.json")
    assert code == any(finding["is_problem"] for finding in report["findings"])
    return [finding for finding in report["findings"] if finding["cause"] != "outside"]


@pytest.mark.parametrize("name", REAL)
def test_real_samples_raise_no_alarm(samples, name):
    code, report = check(samples / name)
    assert (code, report["findings"]) == (0, [])


def test_nor_do_other_sound_rigs(street, tmp_path):
    assert check(street)[1]["findings"] == []
    for seed in range(5):
        assert causes(Rig.from_dict(ring_rig(8, seed)), tmp_path) == []
    down = Camera("down", 64, 48, [50, 0, 32, 0, 50, 24], camera_pose((0.3, 0, 1), 170, 89.5, 20))
    assert causes(Rig([down]), tmp_path) == []


@pytest.mark.parametrize("slip", SLIPS)
@pytest.mark.parametrize("name", REAL)
def test_a_slip_in_a_whole_rig_is_named(samples, tmp_path, name, slip):
    rig, (make, cause, text) = Rig.load(samples / name / "rig.json"), SLIPS[slip]
    for camera in rig.cameras:
        make(camera)
    found = causes(rig, tmp_path)
    if (name, cause) == ("kitti-mono", "quaternion"):
        assert found == []  # a level front camera's quaternion is the same in either order
        return
    assert {(f["cause"], text in f["message"]) for f in found} == {(cause, True)}
    assert sorted(camera for f in found for camera in f["cameras"]) == sorted(rig.names)


@pytest.mark.parametrize("slip", SLIPS)
@pytest.mark.parametrize(
    "name", ["CAM_FRONT_LEFT", "CAM_BACK_LEFT", "CAM_FRONT_RIGHT", "CAM_BACK_RIGHT"]
)
def test_a_slip_in_one_side_camera_is_named(samples, tmp_path, name, slip):
    rig, (make, cause, _) = Rig.load(samples / "nuscenes-street/rig.json"), SLIPS[slip]
    make(rig.camera(name))
    assert [(f["cause"], f["cameras"]) for f in causes(rig, tmp_path)] == [(cause, [name])]


@pytest.mark.parametrize(
    ("centre", "height", "cause"),
    [
        ((965, 245), 2.11, "crop"),  # as Waymo's side cameras are
        ((965, 640), 2.11, "crop"),
        ((1280, 443), 2.11, "crop"),
        ((960, 443), -0.28, "underground"),
    ],
)
def test_what_may_be_right_is_only_a_note(tmp_path, centre, height, cause):
    intrinsics = [2070, 0, centre[0], 0, 2070, centre[1]]
    rig = Rig([Camera("c", 1920, 886, intrinsics, camera_pose((0.1, 0, height), 0, 1, 0))])
    assert [(f["cause"], f["is_problem"]) for f in causes(rig, tmp_path)] == [(cause, False)]


def seen_from(position, pitch, ego_to_grid=None):
    pose = camera_pose(position, 170, pitch, 0)
    return Rig([Camera("left", 1920, 1200, [2790, 0, 960, 0, 2790, 600], pose)], ego_to_grid)


def shift(x, y, z):
    return [[1, 0, 0, x], [0, 1, 0, y], [0, 0, 1, z]]


@pytest.mark.parametrize(
    ("rig", "wanted"),
    [
        (seen_from((435, -13, 7.8), 13, shift(-390, 0, 0)), []),
        (seen_from((691_045, 5_334_987, 486), 13, shift(-691_000, -5_335_000, -480)), []),
        (seen_from((45, -13, 7.8), 13), []),
        (seen_from((435, -13, 7.8), 13), ["centimetres"]),
        (seen_from((120, 40, 150), 13, shift(-1, 0, 0)), ["centimetres"]),
        (seen_from((120, 40, 5), 0), ["centimetres"]),
        (seen_from((435_000, -13_000, 7800), 13, shift(-390, 0, 0)), ["millimetres"]),
    ],
)
def test_a_roadside_camera_is_told_from_other_units(tmp_path, rig, wanted):
    assert [finding["cause"] for finding in causes(rig, tmp_path)] == wanted


def looking(headings, side=0.5):
    """A camera for each name, on the side that it looks to."""
    places = {name: (0, side * np.sin(np.radians(to)), 1.6) for name, to in headings.items()}
    poses = {name: camera_pose(places[name], to, 0, 0) for name, to in headings.items()}
    return Rig([Camera(n, 64, 48, [50, 0, 32, 0, 50, 24], pose) for n, pose in poses.items()])


@pytest.mark.parametrize(
    ("rig", "mirrored"),
    [
        (looking({"CAM_FRONT": 0, "CAM_FRONT_LEFT": -55, "CAM_BACK_RIGHT": 110}), 2),
        (looking({"rgbLeft": -60, "rgbRight": 60}, side=0), 2),
        (looking({"front": 0, "left": 60, "right": -60}), 0),
        (looking({"left": -90, "right": -90}), 0),  # a stereo pair
        (looking({"left": -40, "right": 40}, side=-1), 0),  # they look across the vehicle
        (looking({"front": 180, "left": -90, "right": 90}), 0),  # in a frame with x backward
    ],
)
def test_a_left_handed_rig_is_told_by_its_names(tmp_path, rig, mirrored):
    found = [
        (f["cause"], len(f["cameras"]), "signs of y" in f["message"]) for f in causes(rig, tmp_path)
    ]
    assert found == [("mirrored", mirrored, True)] * bool(mirrored)


def test_the_size_of_an_image_that_the_client_resized_is_no_problem(tmp_path):
    camera = Camera("c", 48, 32, [58, 0, 51, 0, 58, 37], camera_pose((1, 0, 1.5)))
    assert [finding["cause"] for finding in causes(Rig([camera]), tmp_path)] == ["resolution"]
    camera.image_to_input = np.diag([0.5, 0.5, 1])
    assert causes(Rig([camera]), tmp_path) == []


def test_the_server_finds_what_bevctl_does(client, tmp_path):
    rig = Rig.from_dict(ring_rig(4, 1))
    assert client.check_rig(rig) == []
    in_millimetres(rig.cameras[2])
    (finding,) = client.check_rig(rig)
    assert (finding.cause, finding.cameras) == ("millimetres", (rig.names[2],))
    assert (finding.message, finding.is_problem) == (causes(rig, tmp_path)[0]["message"], True)
    rig.cameras[0].intrinsics[:2] = 0
    with pytest.raises(ServerError, match="intrinsics: the matrix is singular"):
        client.check_rig(rig)


def test_an_inverted_rig_still_fills_the_grid(samples, tmp_path):
    rig = Rig.load(samples / "bevdet-golden/rig.json")
    for points in (179442, 141615):
        rig.save(tmp_path / "rig.json")
        assert sum(c["points_in_grid"] for c in check(tmp_path)[1]["cameras"]) == points
        for camera in rig.cameras:
            inverted(camera)


def test_an_exif_orientation_is_named_and_is_no_other_resolution(tmp_path):
    looking({"front": 0}).save(tmp_path / "rig.json")
    (exif := Image.Exif())[274] = 6
    Image.new("RGB", (48, 64)).save(tmp_path / "front.jpg", exif=exif)
    code, report = check(tmp_path)
    assert (code, [finding["cause"] for finding in report["findings"]]) == (0, ["orientation"])


def test_the_table_the_picture_and_the_images(server, client, tmp_path):
    camera = Camera(
        "left", 200, 100, [100, 0, 100, 0, 100, 50], camera_pose((1, 0.5, 1.5), 80, 5, -3)
    )
    Rig([camera]).save(tmp_path / "rig.json")
    (row,) = check(tmp_path, "--png", tmp_path / "coverage.png")[1]["cameras"]
    assert [*row["position"], row["heading"], row["pitch"], row["roll"]] == pytest.approx(
        [1, 0.5, 1.5, 80, 5, -3]
    )
    assert row["field_of_view"] == pytest.approx([90, 53.13], abs=0.01)
    red = np.asarray(Image.open(tmp_path / "coverage.png"))[:768].astype(int) @ [1, -1, 0] > 100
    assert (red[:, :384].sum() > 10000, red[:, 384:].sum()) == (True, 0)

    depth, features = np.ones((1, 59, 16, 44)), np.ones((1, 16, 44, 1))
    served = client.infer("strip", Rig([camera]), depth=depth, features=features).points_in_grid
    (row,) = check(tmp_path, "--model", "strip", "--target", server.target)[1]["cameras"]
    assert row["points_in_grid"] == served["left"] > 0

    for file in ("left.JPG", "left.png"):
        Image.new("RGB", (100, 50)).save(tmp_path / file)
        done = server.bevctl("check", tmp_path)
        assert (done.returncode, "problem: left: the image is 100x50" in done.stdout) == (1, True)
        (tmp_path / file).unlink()


def test_the_default_geometry_is_the_presets(street, preset_server):
    assert check(street) == check(street, "--model", "bevdet-r50", "--target", preset_server.target)
