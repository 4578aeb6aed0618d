"""The small files in field-cases, beside the samples, give the values that its README lists.

tests/e2e/test_lenses.py has those that are angles of pixels.
"""

import numpy as np
import pytest

from examples.demo.street import camera_pose
from tests.python.test_import import headings, imported

POSE = "--pose", "c=1.53,0.02,1.47,0.3,11.2,0.7", "--angles", "degrees", "--axes", "body"
CONTROL = camera_pose((1.53, 0.02, 1.47), 0.7, 11.2, 0.3)
AT_IMU = "--pose", "imu=0,0,0,0,0,0"
RAW = "--images", "raw"


@pytest.fixture(scope="module")
def cases(samples):
    return samples.parent / "field-cases"


@pytest.mark.parametrize(
    ("kind", "file", "flags", "model", "coefficients"),
    [
        ("ros", "lens-key/front.yaml", RAW, "equidistant", [-0.021, 0.012, -0.006, 0.001]),
        ("ros", "radtan-ros/front.yaml", RAW, "plumb_bob", [-0.05, 0.014, -0.0004, 0.0004]),
        ("ros", "plumb-bob-8/front.txt", RAW, "plumb_bob", [-0.031, 0.035, -1e-4, -2e-4, -0.012]),
        (
            "ros",
            "lens-mislabelled/front.txt",
            (*RAW, "--lens", "equidistant"),
            "equidistant",
            [-0.0021744559, 0.03760552, -0.0364043, 0.00593686],
        ),
        (
            "opencv",
            "omnidir/front.xml",
            ("--image-size", "1280x960"),
            "unified",
            [1.85, -0.15, 0.07, 0.002, 0.001],
        ),
        ("opencv", "autoware-ai/front.yaml", (), "plumb_bob", [-0.3, 0.08, 0, 0, 0]),
    ],
)
def test_lenses(cases, kind, file, flags, model, coefficients):
    (camera,) = imported(kind, f"c={cases / file}", *POSE, *flags).cameras
    assert (camera.distortion.model, camera.distortion.coefficients) == (model, coefficients)
    np.testing.assert_allclose(camera.camera_to_ego, CONTROL, atol=1e-9)


def test_autoware_ais_matrix(cases):
    (camera,) = imported("opencv", f"c={cases}/autoware-ai/front.yaml", *POSE).cameras
    assert camera.intrinsics[0, 0] == 421.3


@pytest.mark.parametrize(
    ("kind", "file", "flags"),
    [
        ("kalibr", "kalibr-header/camchain.yaml", AT_IMU),
        ("kalibr", "kalibr-imu-cam/camchain.yaml", AT_IMU),
        ("mmdet3d", "infos-no-cam2ego/infos.pkl", ()),
        ("mmdet3d", "infos-list/infos.pkl", ()),
    ],
)
def test_the_first_camera_has_the_controls_pose(cases, kind, file, flags):
    camera = imported(kind, cases / file, *flags).cameras[0]
    np.testing.assert_allclose(camera.camera_to_ego, CONTROL, atol=1e-6)


def test_openvins_second_camera_faces_back(cases):
    rig = imported("kalibr", cases / "kalibr-imu-cam/camchain.yaml", *AT_IMU)
    assert rig.camera("cam1").camera_to_ego[:3, 3] == pytest.approx([-1, 0, 1.2])
    assert abs(headings(rig)["cam1"]) == pytest.approx(180)


def test_kittis_raw_folder(cases):
    camera = imported("kitti", cases / "kitti-raw").camera("image_2")
    assert (camera.width, camera.height) == (1242, 375)
    assert camera.camera_to_ego[:3, 3] == pytest.approx([0.27, 0.06, 1.65])
