"""Rig.validate() refuses what the server's own reader, which `bevctl check` shares, refuses."""

import json
import subprocess

import numpy as np
import pytest

from bevserve import InputError, Rig
from scripts.lib.server import BIN
from scripts.lib.street import camera_pose

POSE = camera_pose((1.5, 0, 1.5))
CAMERA = {
    "name": "front",
    "width": 640,
    "height": 480,
    "intrinsics": [[400, 0, 320], [0, 400, 240], [0, 0, 1]],
    "camera_to_ego": POSE.tolist(),
}


def rig_with(**keys):
    return {"cameras": [CAMERA | keys]}


def lens(model, *coefficients):
    return rig_with(distortion={"model": model, "coefficients": coefficients})


def bevctl_reads(rig, folder):
    (folder / "rig.json").write_text(json.dumps(rig))
    command = [BIN / "bevctl", "check", folder / "rig.json", "--json"]
    return bool(subprocess.run(command, capture_output=True, check=False).stdout)


@pytest.mark.parametrize(
    ("rig", "cause"),
    [
        ({"cameras": []}, "a rig has 1 to 32"),
        ({"cameras": [CAMERA | {"name": str(i)} for i in range(33)]}, "a rig has 1 to 32"),
        ({"cameras": [CAMERA, CAMERA]}, "names must differ"),
        (rig_with(name="\u00e9" * 65), "130 bytes"),
        (rig_with(width=0), r"\(front\): width: 0 is not between"),
        (rig_with(height=16385), "height: 16385"),
        (rig_with(intrinsics=np.diag([0, 0, 1]).tolist()), "intrinsics: the matrix is singular"),
        (rig_with(camera_to_ego=POSE.T.tolist()), "transposed"),
        (rig_with(image_to_input=[1, 1, 0, 1, 1, 0]), "image_to_input: the matrix is singular"),
        (rig_with() | {"ego_to_grid": [0] * 12}, "ego_to_grid: the matrix is singular"),
        (rig_with(intrinsics=[1, 0, np.nan, 0, 1, 0, 0, 0, 1]), "row 0, column 2 is nan"),
        (lens("plumb_bob", *[0] * 8), "got 8 coefficients"),
        (lens("equidistant", 0, 0, 0, np.inf), "must be finite"),
        (lens("rational_polynomial", *[0] * 10), "got 10 coefficients"),
        (lens("rational_polynomial", *[0] * 12, 2, 0), "give it in radians"),
        (lens("unified", -0.5), "must not be negative"),
        (lens("double_sphere", 0.2, 1.5), "alpha, from 0 to 1"),
        (lens("ftheta", 0, 1), "constant term"),
        (lens("radial_polynomial", *[1] * 7), "got 7 coefficients"),
    ],
)
def test_what_the_server_refuses_is_refused(rig, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        Rig.from_dict(rig).validate()
    assert not bevctl_reads(rig, tmp_path)


@pytest.mark.parametrize(
    "rig",
    [
        rig_with(name="\u00e9" * 64, width=16384),
        rig_with(camera_to_ego=(POSE @ np.diag([2, -2, 2, 1])).tolist()),
        lens("plumb_bob", -0.2, 0, 0, 0),
    ],
)
def test_what_the_server_takes_is_taken(rig, tmp_path):
    Rig.from_dict(rig).validate()
    assert bevctl_reads(rig, tmp_path)


def test_an_error_never_lists_no_choices():
    with pytest.raises(InputError, match="unknown camera 'front'; there is none to choose from"):
        Rig([]).camera("front")
