"""A lens is never guessed: what a file says of it is understood, or refused."""

import json

import pytest

from tests.python.test_import import LEVEL, imported, refusal

FOUR = [-0.02, 0.01, -0.006, 0.001]
K, P = [400, 0, 320, 0, 400, 240, 0, 0, 1], [400, 0, 320, 0, 0, 400, 240, 0, 0, 0, 1, 0]


@pytest.fixture(params=["ros", "opencv"])
def camera_file(request, tmp_path):
    """Writes one camera in a format, and gives the arguments that import it."""

    def write(coefficients, **keys):
        fields = {"image_width": 640, "image_height": 480, "K": K, "D": coefficients}
        fields |= {"R": [1, 0, 0, 0, 1, 0, 0, 0, 1], "P": P} | keys
        (tmp_path / "a.yaml").write_text(
            "".join(f"{k}: {json.dumps(v)}\n" for k, v in fields.items())
        )
        raw = ["--images", "raw"] if request.param == "ros" else []
        return request.param, f"a={tmp_path}/a.yaml", *LEVEL, *raw

    return write


@pytest.mark.parametrize(
    ("keys", "given", "model", "count"),
    [
        ({"camera_model": "fisheye"}, FOUR, "equidistant", 4),
        ({"model": "Kannala-Brandt"}, FOUR, "equidistant", 4),
        ({"distortion_model": "equidistant"}, [*FOUR, 0], "equidistant", 4),
        ({"distortion_model": "equidistant"}, [], "equidistant", 4),
        ({"distortion_model": "radtan", "camera_model": "pinhole"}, FOUR, "plumb_bob", 4),
        ({"DistModel": "Brown Conrady"}, [*FOUR, 0.1, 0, 0, 0], "plumb_bob", 5),
        ({"model": "IMX390", "xi": 0}, [*FOUR, 0.1], "plumb_bob", 5),
        ({"distortion_model": "rational_polynomial"}, FOUR * 2 + [0] * 6, "rational_polynomial", 8),
        ({"distortion_model": "rational_polynomial"}, [*FOUR, 0.1], "rational_polynomial", 8),
        ({}, FOUR * 3 + [0, 0], "rational_polynomial", 12),
        ({}, [*FOUR * 3, 0.01, 0], "rational_polynomial", 14),
        ({"is_fisheye": True}, FOUR, "equidistant", 4),
        ({"fisheye_model": 0}, FOUR, "plumb_bob", 4),
        ({"lens": {"type": "fisheye"}}, FOUR, "equidistant", 4),
        ({"camera_name": "fisheye", "camera_type": "usb"}, [*FOUR, 0], "plumb_bob", 5),
        ({"distortion_model": "ds"}, [-0.2, 0.6, 0, 0, 0], "double_sphere", 2),
        ({"distortion_model": "f-theta"}, [1, 0.1, 0], "ftheta", 2),
    ],
)
def test_other_spellings_and_zero_padding(camera_file, keys, given, model, count):
    lens = imported(*camera_file(given, **keys)).cameras[0].distortion
    assert (lens.model, lens.coefficients) == (model, [*given, 0, 0, 0, 0][:count])


@pytest.mark.parametrize(
    ("keys", "given", "cause"),
    [
        ({}, FOUR, "four coefficients fit two"),
        ({"camera_model": "double_sphere"}, FOUR, "do not fit double_sphere, which takes xi alpha"),
        ({"camera_model": "hyperbolic"}, FOUR, "camera_model is 'hyperbolic'"),
        ({"lens": {"model": "hyperbolic"}}, FOUR, "lens.model is 'hyperbolic'"),
        ({"distortion_model": "inverse_brown_conrady"}, [*FOUR, 0], "no lens that bevserve knows"),
        ({"fisheye_model": 2}, [*FOUR, 0], "its fisheye_model is"),
        ({"model": "EUCM"}, [0.6, 1.1], "the extended unified model"),
        ({"alpha": 0.6, "beta": 1.1}, [], "extended unified"),
        ({"distortion_model": "fov"}, [0.9], "the field-of-view model"),
        ({"camera_type": "OCam"}, [0] * 5, "Scaramuzza's model"),
        (
            {"camera_model": "fisheye", "distortion_model": "plumb_bob"},
            FOUR,
            "says equidistant and",
        ),
        ({"distortion_model": "plumb_bob"}, FOUR * 2, "8 coefficients do not fit plumb_bob"),
        ({"distortion_model": "omni"}, [0] * 5, "but not what each coefficient is"),
        ({"distortion_model": "ftheta"}, [0, 5e-4], "give --lens ftheta"),
        ({"xi": 0.9}, [*FOUR, 0.1], "do not fit unified"),
        ({"xi": 0.9, "distortion_model": "equidistant"}, FOUR, "xi says unified"),
        ({"xi": -0.9}, FOUR, "must not be negative"),
        ({"k4": 0.3}, [*FOUR, 0.1], "its k4 is 0.3"),
        ({"skew": 0.3}, [*FOUR, 0.1], "its skew is 0.3"),
        ({}, [*FOUR, 0.1, 0.1], "6 coefficients do not fit"),
        ({}, FOUR * 4, "16 coefficients do not fit"),
    ],
)
def test_what_is_unclear_is_refused(camera_file, keys, given, cause):
    assert cause in refusal(*camera_file(given, **keys))


@pytest.mark.parametrize(
    ("keys", "given", "flags", "model", "wanted"),
    [
        ({"xi": 1.85}, FOUR, (), "unified", [1.85, *FOUR]),
        ({"Xi": [1.85], "distortion_model": "radtan"}, [*FOUR, 0], (), "unified", [1.85, *FOUR]),
        ({"mirror": {"xi": 1.85}}, [0] * 4, (), "unified", [1.85]),
        ({"xi": -0.2, "alpha": 0.6}, [], (), "double_sphere", [-0.2, 0.6]),
        ({"model": "omni"}, [1.85, *FOUR], ("--lens", "unified"), "unified", [1.85, *FOUR]),
    ],
)
def test_xi_joins_the_coefficients(camera_file, keys, given, flags, model, wanted):
    lens = imported(*camera_file(given, **keys), *flags).cameras[0].distortion
    assert (lens.model, lens.coefficients) == (model, wanted)


def test_the_flag_corrects_a_wrong_name_but_cannot_drop_xi(camera_file):
    mislabelled = camera_file([*FOUR, 0], distortion_model="plumb_bob")
    lens = imported(*mislabelled, "--lens", "equidistant").cameras[0].distortion
    assert (lens.model, lens.coefficients) == ("equidistant", FOUR)
    assert "unified" in refusal(*camera_file(FOUR, xi=1.85), "--lens", "plumb_bob")


@pytest.mark.parametrize("camera_file", ["ros"], indirect=True)
def test_rectified_images_need_only_p(camera_file):
    arguments = camera_file(FOUR, K=[0] * 9, distortion_model="unheard of")
    assert "give --images rectified" in refusal(*arguments)
    (camera,) = imported(*arguments, "--images", "rectified").cameras
    assert (camera.intrinsics.ravel().tolist(), camera.distortion) == (K, None)


OPENVINS = """%YAML:1.0
cam0:
  T_imu_cam: [[0, 0, 1, 1.5], [-1, 0, 0, 0.2], [0, -1, 0, 1.4], [0, 0, 0, 1]]
  camera_model: pinhole
  distortion_model: radtan
  distortion_coeffs: [-0.02, 0.01, -0.006, 0.001]
  intrinsics: [400, 400, 320, 240]
  resolution: [640, 480]
"""


def test_a_camchain_as_openvins_writes_it(tmp_path):
    (tmp_path / "chain.yaml").write_text(OPENVINS)
    arguments = "kalibr", tmp_path / "chain.yaml", "--pose", "imu=0,0,0,0,0,0"
    (camera,) = imported(*arguments).cameras
    assert camera.camera_to_ego[:3, 2:].tolist() == [[1, 1.5], [0, 0.2], [0, 1.4]]
    assert camera.distortion.model == "plumb_bob"
    assert (
        imported(*arguments, "--lens", "equidistant").cameras[0].distortion.model == "equidistant"
    )


@pytest.mark.parametrize("camera_file", ["opencv"], indirect=True)
def test_autoware_ais_names(camera_file, tmp_path):
    arguments = camera_file([])
    text = f"%YAML 1.2\n---\nCameraMat: {K}\nDistCoeff: {FOUR}\nImageSize: [64, 48]\n"
    (tmp_path / "a.yaml").write_text(text + "DistModel: plumb_bob\n")
    (camera,) = imported(*arguments).cameras
    assert (camera.intrinsics[0, 0], camera.width, camera.distortion.coefficients) == (
        400,
        64,
        FOUR,
    )
