"""Python's reader of rig.json agrees with the server's, which `bevctl check` shares."""

import json
import subprocess

import numpy as np
import pytest

from bevserve import InputError, Rig
from examples.demo.street import camera_pose
from examples.local_server import BIN
from tests.python.programs import check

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


def text_with(**keys):
    return json.dumps(rig_with(**keys)).encode()


PLAIN, K = text_with(), CAMERA["intrinsics"]
UNIFIED = json.dumps(lens("unified", 0.9)).encode()
BARREL = json.dumps(lens("plumb_bob", -0.2, 0.1, 0, 0)).encode()
# For each file, the clean one that it must read like, or else a text that both refusals have.
FILES = {
    "2x3 intrinsics": (text_with(intrinsics=K[:2]), PLAIN),
    "six flat intrinsics": (text_with(intrinsics=K[0] + K[1]), PLAIN),
    "a batch of one": (text_with(intrinsics=[K], camera_to_ego=[[POSE.tolist()]]), PLAIN),
    "rows and loose numbers": (text_with(intrinsics=[K[0], *K[1], *K[2]]), PLAIN),
    "numbers as text": (
        text_with(width=" +6.4e2 ", intrinsics=[["400", 0, "320."], *K[1:]]),
        PLAIN,
    ),
    **{f"distortion {v!r}": (text_with(distortion=v), PLAIN) for v in ({}, [], None, False, 0, "")},
    **{f"image_to_input {v}": (text_with(image_to_input=v), PLAIN) for v in ([], [[]], None)},
    "a lone coefficient": (UNIFIED.replace(b"[0.9]", b"0.9"), UNIFIED),
    "a column of coefficients": (
        BARREL.replace(b"-0.2, 0.1, 0, 0", b"[-0.2], [0.1], [0], [0]"),
        BARREL,
    ),
    "ragged coefficients": (BARREL.replace(b"-0.2, 0.1, 0, 0", b"[-0.2], [0.1, 0, 0]"), BARREL),
    "a long integer": (UNIFIED.replace(b"0.9", b"1" + b"0" * 20), UNIFIED.replace(b"0.9", b"1e20")),
    "a quote in a comment": (b'// 7" lens\n' + text_with(name="NaN 1"), text_with(name="NaN 1")),
    "Latin-1 in a comment": (b"/* 90\xb0 */" + PLAIN + b"// \xe9\r", PLAIN),
    "slashes in a name": (text_with(name="a//b/*c") + b"/**/", text_with(name="a//b/*c")),
    "NaN as a name": (text_with(name=np.nan), text_with(name="NaN")),
    "true for 1": (text_with(intrinsics=[*K[:2], [0, 0, True]]), "where a number belongs"),
    "null for 0": (text_with(intrinsics=[*K[:2], [0, None, 1]]), "intrinsics: "),
    "hexadecimal": (text_with(width="0x280"), "width: "),
    "an underscore": (text_with(width="6_40"), "where a number belongs"),
    "wide digits": (text_with(width="\uff16\uff14\uff10"), "where a number belongs"),
    "a width in a list": (text_with(width=[640]), "where a number belongs"),
    "nine in a row": (text_with(intrinsics=[np.ravel(K).tolist()]), "a row has 9 values, not 3"),
    "rows in lists": (text_with(intrinsics=[[row] for row in K]), "a row has 1 values, not 3"),
    "a lone number": (text_with(intrinsics=400), "intrinsics: "),
    "distortion true": (text_with(distortion=True), "give an object"),
    "half a surrogate pair": (text_with(name="a\ud800"), "surrogate"),
    "Latin-1 in a name": (PLAIN.replace(b"front", b"fr\xf6nt"), "UTF-8"),
    "a comment in a number": (PLAIN.replace(b"640", b"6/**/40"), "not valid JSON"),
    "a comment with no end": (PLAIN + b"/* ", "not valid JSON"),
    "a no-break space": (PLAIN.replace(b": 640", b":\xc2\xa0640"), "no-break space"),
    "two byte-order marks": (b"\xef\xbb\xbf" * 2 + PLAIN, ""),
    "too large a number": (PLAIN.replace(b"320", b"1e999"), ""),
    "deep nesting": (PLAIN.replace(b"640", b"[" * 100_000 + b"]" * 100_000), ""),
}


@pytest.mark.parametrize("case", FILES)
def test_both_readers_make_the_same_of_a_file(case, tmp_path):
    (content, wanted), path, clean = FILES[case], tmp_path / "rig.json", tmp_path / "clean.json"
    path.write_bytes(content)
    if isinstance(wanted, bytes):
        clean.write_bytes(wanted)
        assert Rig.load(path).to_json() == Rig.load(clean).to_json()
        assert check(path) == check(clean)
        return
    with pytest.raises(InputError, match=wanted or None):
        Rig.load(path).validate()
    done = subprocess.run([BIN / "bevctl", "check", path], capture_output=True, check=False)
    assert (done.returncode, done.stdout) == (1, b"")
    assert wanted.encode() in done.stderr


def test_an_error_never_lists_no_choices():
    with pytest.raises(InputError, match="unknown camera 'front'; there is none to choose from"):
        Rig([]).camera("front")
