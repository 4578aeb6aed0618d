"""From a calibration file to the grid, each pixel gets the ray that its lens's makers give it."""

import json

import numpy as np
import pytest

from bevserve.calibration import basalt, kalibr, nvidia, opencv, ros, woodscape
from bevserve.rig import Rig
from examples.local_server import Server
from tests.e2e import makers_rays
from tests.e2e.wire import Client, grid_of, tensor_frame

CELLS = 32  # along each side of the grid, which is a cube of unit cells about the origin
SIDE = [-CELLS // 2, CELLS // 2, 1]
ONE_POINT = {
    "input_size": [1, 1],
    "stride": 1,
    "depth": [1, 2, 1],
    "rounding": "floor",
    "grid": {"x_range": SIDE, "y_range": SIDE, "z_range": SIDE},
}
MODELS = [ONE_POINT | {"name": along, "depth_along": along} for along in ("ray", "axis")]
TOLERANCE = 1e-5  # radians, which is under a hundredth of a pixel for each lens here
AT_ORIGIN = np.eye(4)


@pytest.fixture(scope="module")
def client(backend, tmp_path_factory):
    config = tmp_path_factory.mktemp("lenses") / "models.yaml"
    config.write_text(json.dumps({"models": MODELS}))
    with Server("--backend", backend, "--config", config) as server:
        yield Client(server)


def lift(client, camera, pixel, depth_along="ray"):
    """Where the server puts a pixel at a depth of 1, in the camera's frame. None if nowhere.

    Each frame lights one cell, and the next frame's ego_to_grid magnifies that cell.
    """
    rig = json.loads(Rig([camera]).to_json())
    to_input = [[1, 0, -pixel[0]], [0, 1, -pixel[1]]]
    rig["cameras"][0] |= {"camera_to_ego": AT_ORIGIN, "image_to_input": to_input}
    centre, cell, one = np.zeros(3), 1.0, np.ones((1, 1, 1, 1))
    while cell > TOLERANCE / 100:
        rig["ego_to_grid"] = np.c_[np.eye(3), -centre] / cell
        grid = grid_of(client.infer(depth_along, tensor_frame(rig, one, one)))
        if not grid.any():
            return None
        ((z, y, x),) = np.argwhere(grid)
        centre += (np.array([x, y, z]) + 0.5 - CELLS / 2) * cell
        cell *= 2 / CELLS
    return centre


def unit_ray(off_axis, around):
    theta, phi = np.radians([off_axis, around])
    return np.array([np.sin(theta) * np.cos(phi), np.sin(theta) * np.sin(phi), np.cos(theta)])


def written(folder, content):
    """JSON is also YAML."""
    (folder / "calibration").write_text(json.dumps(content))
    return folder / "calibration"


def from_opencv(matrix, coefficients, **keys):
    content = {"camera_matrix": matrix, "distortion_coefficients": coefficients} | keys
    return lambda folder: opencv.read("c", written(folder, content), AT_ORIGIN, size=(1280, 960))


def from_ros(size, fx, fy, cx, cy, coefficients, lens=None, **keys):
    content = {"width": size[0], "height": size[1], "k": [fx, 0, cx, 0, fy, cy, 0, 0, 1]}
    content |= {"d": coefficients} | keys
    return lambda folder: ros.read("c", written(folder, content), AT_ORIGIN, "raw", lens)


def from_camodocal(kind, **sections):
    sizes = {"image_width": 1400, "image_height": 1400}
    content = {f"{name}_parameters": values for name, values in sections.items()}
    content |= {"model_type": kind} | sizes
    return lambda folder: opencv.read("c", written(folder, content), AT_ORIGIN)


def from_kalibr(model, intrinsics, distortion, coefficients):
    entry = {"camera_model": model, "intrinsics": intrinsics, "resolution": [1280, 960]}
    content = {"cam0": entry | {"distortion_model": distortion, "distortion_coeffs": coefficients}}
    return lambda folder: kalibr.read(written(folder, content), "cam0", AT_ORIGIN).cameras[0]


def from_basalt(kind, **intrinsics):
    pose = dict.fromkeys(["px", "py", "pz", "qx", "qy", "qz"], 0) | {"qw": 1}
    optics = {"camera_type": kind, "intrinsics": intrinsics}
    content = {"value0": {"T_imu_cam": [pose], "intrinsics": [optics], "resolution": [[848, 800]]}}
    return lambda folder: basalt.read(written(folder, content), "imu", AT_ORIGIN).cameras[0]


def from_woodscape(**optics):
    optics |= {"model": "radial_poly", "poly_order": 4, "width": 1280, "height": 966}
    pose = {"quaternion": [0, 0, 0, 1], "translation": [0, 0, 0]}
    content = {"name": "FV", "extrinsic": pose, "intrinsic": optics}
    return lambda folder: woodscape.read(written(folder, content))


def from_nvidia(kind, polynomial):
    optics = {"Model": "ftheta", "width": 1920, "height": 1208, "cx": 957.5, "cy": 603.25}
    optics |= {"linear-c": 1.002, "linear-d": 0.003, "linear-e": -0.001}
    optics |= {"polynomial-type": kind, "polynomial": polynomial}
    pose = {"roll-pitch-yaw": [0, 0, 0], "t": [0, 0, 0]}
    sensor = {"name": "camera:front", "properties": optics, "nominalSensor2Rig_FLU": pose}
    return lambda folder: nvidia.read(written(folder, {"rig": {"sensors": [sensor]}})).cameras[0]


OMNIDIR = from_opencv([830, 0, 642, 0, 832, 481, 0, 0, 1], [-0.15, 0.07, 0.002, 0.001], xi=1.85)
WIDE = [700, 0, 645, 0, 702, 478, 0, 0, 1]
RATIONAL = [0.42, -0.11, 0.001, -0.002, 0.01, 0.75, -0.05, 0.02]
PRISM, TILT = [0.004, -0.001, -0.003, 0.0015], [0.02, -0.035]
# The numerator and the denominator of this fitted lens are both zero near 37 degrees.
CANCELLED_POLE = from_ros(
    (250, 250),
    *(196.7876739501953, 196.7876739501953, 123.86207580566406, 127.05023193359375),
    [
        *(-4.0933966636657715, 9.190781593322754, 0.0012543922057375312, -0.0010304413735866547),
        *(-8.917245864868164, -4.187956809997559, 9.556831359863281, -9.303533554077148),
    ],
    distortion_model="rational_polynomial",
)
LENSES = {
    "opencv omnidir": (OMNIDIR, makers_rays.OMNIDIR),
    "opencv omnidir with skew": (
        from_opencv([390, 1.5, 642, 0, 392, 481, 0, 0, 1], [-0.2, 0.04, 0.002, -0.001], xi=0.9),
        makers_rays.OMNIDIR_WITH_SKEW,
    ),
    "kalibr omni": (
        from_kalibr("omni", [1.85, 830, 832, 642, 481], "radtan", [-0.15, 0.07, 0.002, 0.001]),
        makers_rays.OMNIDIR,
    ),
    "opencv thin prism": (from_opencv(WIDE, RATIONAL + PRISM), makers_rays.THIN_PRISM),
    "opencv tilted": (from_opencv(WIDE, RATIONAL + PRISM + TILT), makers_rays.TILTED),
    "ros cancelled pole": (CANCELLED_POLE, makers_rays.CANCELLED_POLE),
    "camodocal kannala-brandt": (
        from_camodocal(
            "KANNALA_BRANDT",
            projection={"mu": 285, "mv": 286, "u0": 424, "v0": 408}
            | {"k2": -0.002, "k3": 0.037, "k4": -0.036, "k5": 0.006},
        ),
        makers_rays.KANNALA_BRANDT,
    ),
    "basalt kb4": (
        from_basalt(
            "kb4", fx=285, fy=286, cx=424, cy=408, k1=-0.002, k2=0.037, k3=-0.036, k4=0.006
        ),
        makers_rays.KANNALA_BRANDT,
    ),
    "kitti-360 mei": (
        from_camodocal(
            "MEI",
            mirror={"xi": 2.2},
            distortion={"k1": 0.017, "k2": 1.65, "p1": 0, "p2": 0},
            projection={"gamma1": 1336, "gamma2": 1335, "u0": 717, "v0": 706},
        ),
        makers_rays.KITTI_360,
    ),
    "kalibr double sphere": (
        from_kalibr("ds", [-0.17, 0.59, 158, 159, 255, 257], "none", []),
        makers_rays.DOUBLE_SPHERE,
    ),
    "basalt double sphere": (
        from_basalt("ds", fx=158, fy=159, cx=255, cy=257, xi=-0.17, alpha=0.59),
        makers_rays.DOUBLE_SPHERE,
    ),
    "woodscape": (
        from_woodscape(
            k1=340, k2=-32, k3=48, k4=-7, cx_offset=4.5, cy_offset=-3.25, aspect_ratio=1.01
        ),
        makers_rays.WOODSCAPE,
    ),
    "nvidia backward": (
        from_nvidia("pixeldistance-to-angle", "0 1.7e-3 2e-8 1.5e-10 -6e-14 1e-17"),
        makers_rays.FTHETA_BACKWARD,
    ),
    "nvidia forward": (
        from_nvidia("angle-to-pixeldistance", "0 590 -8 -25 4 0.5"),
        makers_rays.FTHETA_FORWARD,
    ),
}


@pytest.mark.parametrize("lens", LENSES)
def test_depth_along_the_ray_gives_the_makers_unit_ray(client, tmp_path, lens):
    read, pairs = LENSES[lens]
    camera = read(tmp_path)
    for u, v, *angles in pairs:
        point = lift(client, camera, (u, v))
        assert point is not None, angles
        assert np.linalg.norm(point - unit_ray(*angles)) < TOLERANCE, angles


@pytest.mark.parametrize("lens", LENSES)
def test_depth_along_the_axis_gives_the_same_ray_but_none_behind(client, tmp_path, lens):
    read, pairs = LENSES[lens]
    camera = read(tmp_path)
    for u, v, *angles in pairs:
        point = lift(client, camera, (u, v), "axis")
        if angles[0] > 90:
            assert point is None, angles
            continue
        assert point is not None, angles
        assert point[2] == pytest.approx(1, abs=TOLERANCE)
        assert np.linalg.norm(point / np.linalg.norm(point) - unit_ray(*angles)) < TOLERANCE, angles


def test_basalts_unified_lens_is_a_double_sphere_whose_spheres_coincide(client, tmp_path):
    shared = {"fx": 158, "fy": 159, "cx": 255, "cy": 257, "alpha": 0.63}
    unified = from_basalt("ucm", **shared)(tmp_path)
    double = from_basalt("ds", xi=0, **shared)(tmp_path)
    for pixel in (300, 280), (60, 80):
        np.testing.assert_allclose(
            lift(client, unified, pixel), lift(client, double, pixel), atol=TOLERANCE
        )


FISHEYE_UNDER_ANOTHER_KEY = from_ros(
    (1280, 800), 402.1, 401.7, 641.3, 398.6, [-0.021, 0.012, -0.006, 0.001], camera_model="fisheye"
)
MISLABELLED_FISHEYE = from_ros(
    (848, 800),
    *(285.6467, 286.685, 424.574, 408.199),
    [-0.0021744559, 0.03760552, -0.0364043, 0.00593686, 0],
    lens="equidistant",
    distortion_model="plumb_bob",
)


@pytest.mark.parametrize(
    ("read", "pixel", "degrees"),
    [
        pytest.param(FISHEYE_UNDER_ANOTHER_KEY, (1041, 399), 57.8, id="another key"),
        pytest.param(MISLABELLED_FISHEYE, (710, 408), 57.0, id="mislabelled"),
        pytest.param(OMNIDIR, (869.2, 481.1), 45.0, id="omnidir"),
        pytest.param(CANCELLED_POLE, (0, 249), 42.45, id="past a cancelled pole"),
    ],
)
def test_lenses_that_are_easily_misread(client, tmp_path, read, pixel, degrees):
    point = lift(client, read(tmp_path), pixel)
    assert np.degrees(np.arccos(point[2])) == pytest.approx(degrees, abs=0.05)
