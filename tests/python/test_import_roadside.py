"""The calibration of roadside cameras, and files that were copied from a web page."""

import json

import numpy as np
import pytest

from examples.demo.street import camera_pose
from tests.python.programs import bevtools
from tests.python.test_import import imported

POSE = "--pose", "c=0,0,8,0,20,0", "--angles", "degrees", "--axes", "body"
K = [[1400, 0, 960], [0, 1403, 582], [0, 0, 1]]
BARREL, FISHEYE = [-0.17, 0.12, 0, -0.002, -0.03], [-0.05, 0.09, -0.09, 0.03]
ZOD = {
    "camera_type": "kannala",
    "intrinsics": [[*row, 0] for row in K],
    "image_dimensions": [1920, 1200],
    "distortion": FISHEYE,
    "undistortion": [0.04, -0.06, 0.06, -0.02],
}
OTHER = ZOD | {"distortion": [0.1, 0, 0, 0]}


def run(tmp_path, content):
    (tmp_path / "c.json").write_text(json.dumps(content))
    return "opencv", f"c={tmp_path / 'c.json'}", *POSE


@pytest.mark.parametrize(
    ("content", "model", "coefficients"),
    [
        (
            {"width": "1920", "height": "1200", "cam_K": np.ravel(K).tolist(), "cam_D": BARREL},
            "plumb_bob",
            BARREL,
        ),
        (
            {
                "image_width": 1920,
                "image_height": 1200,
                "intrinsic_camera_matrix": K,
                "dist_coefficients": BARREL,
            },
            "plumb_bob",
            BARREL,
        ),
        ({"FC": ZOD}, "equidistant", FISHEYE),
        ({"a": OTHER, "C": ZOD}, "equidistant", FISHEYE),
    ],
    ids=["DAIR-V2X", "TUMTraf", "ZOD", "several cameras"],
)
def test_the_keys_of_other_data_sets(tmp_path, content, model, coefficients):
    (camera,) = imported(*run(tmp_path, content)).cameras
    assert (camera.width, camera.height, camera.intrinsics.tolist()) == (1920, 1200, K)
    assert (camera.distortion.model, camera.distortion.coefficients) == (model, coefficients)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"a": OTHER, "b": ZOD}, "unknown camera 'c'; the choices are a, b"),
        (ZOD | {"intrinsics": [[*row, 70] for row in K]}, "the last column holds an offset"),
    ],
)
def test_what_is_ambiguous_is_refused(tmp_path, content, cause):
    assert cause in bevtools("import", *run(tmp_path, content)).stderr


@pytest.mark.parametrize("others", ["P0 P1 P3", ""], ids=["zeros", "missing"])
def test_kitti_with_only_its_second_projection(tmp_path, others):
    pose = camera_pose((0, -2, 6.5), 0, 13, 0)
    rows = {name: np.zeros(12) for name in others.split()}
    rows |= {"P2": np.column_stack([K, np.zeros(3)]), "Tr_velo_to_cam": np.linalg.inv(pose)[:3]}
    lines = (f"{name}: {' '.join(map(str, row.ravel()))}\n" for name, row in rows.items())
    (path := tmp_path / "0.txt").write_text("".join(lines))
    flags = "--image-size", "1920x1200", "--lidar-height", "0"
    (camera,) = imported("kitti", path, *flags).cameras
    np.testing.assert_allclose(camera.camera_to_ego, pose, atol=1e-12)
    assert "P3" in bevtools("import", "kitti", path, *flags, "--cameras", "image_3").stderr


YAML = f"""name: front camera  # as it is mounted
width: 1920
height: 1200
camera_matrix:
  data: {np.ravel(K).tolist()}
distortion_coefficients: {BARREL}
"""


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("  data", "\xa0\xa0data", "line 5 has a no-break space (U+00A0)"),
        ("width: ", "width:\xa0", "line 2 has a no-break space (U+00A0)"),
        ("1200\n", "1200\u200b\n", "line 3 has a zero width space (U+200B)"),
        (", 0.12", ",\u202f0.12", "line 6 has a narrow no-break space (U+202F)"),
        ("front camera", "front\xa0camera", None),
        ("it is", "it \xa0 is", None),
    ],
)
def test_an_odd_space_in_yaml_is_named(tmp_path, old, new, cause):
    (tmp_path / "c.yaml").write_text(YAML.replace(old, new))
    done = bevtools("import", "opencv", f"c={tmp_path / 'c.yaml'}", *POSE)
    assert cause in done.stderr if cause else done.returncode == 0
