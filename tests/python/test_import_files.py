"""Files as people save them read like clean ones, and any other is refused in plain words."""

import json
import re

import pytest

from tests.python.test_import import LEVEL, assert_same, imported, refusal
from tests.python.test_import_lenses import K

CLEAN = f"""image_width: 640
image_height: 480
camera_matrix:
  data: {K}
distortion_model: equidistant
distortion_coefficients:
  data: [0.1, 0, 0, 0]
"""
PYTHONS_WORDS = re.compile(
    r"Errno|Traceback|object |NoneType|indices|reshape|unpack|<unicode|Error|choices are $"
)


@pytest.fixture(params=["ros", "opencv"])
def saved(request, tmp_path):
    """Saves a camera's file, and gives the arguments that import it."""

    def save(text, encoding="utf-8"):
        (tmp_path / "a").write_bytes(text.encode(encoding))
        raw = ["--images", "raw"] if request.param == "ros" else []
        return request.param, f"a={tmp_path}/a", *LEVEL, *raw

    return save


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "# \u524d\u89c6\n%YAML:1.0\n---\n" + CLEAN.replace("\n", " # checked\n"),
        CLEAN.replace(": ", ":\t").replace("\n", "\t\n") + "\t\n\t# the end\n",
        CLEAN.replace("width: ", "width:").replace("640", "640.0"),
        "---\n---\n" + CLEAN + "---\nimage_width: [",
        CLEAN + "image_width: 640\n",
        "shared: &size {image_width: 640}\n" + CLEAN.replace("image_width: 640", "<<: *size"),
    ],
    ids=["windows", "comments", "tabs", "loose", "documents", "repeated", "merged"],
)
def test_an_untidy_file_reads_like_a_clean_one(saved, text):
    assert_same(imported(*saved(text)), imported(*saved(CLEAN)))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("  data: [0.1", "\tdata: [0.1", "line 7; indent with spaces"),
        ("0, 0]", "0, 0", "not valid YAML at line 7"),
        ("0, 0]\n", "0, 0]\ndistortion_model: plumb_bob\n", "on line 8, is given again"),
        ("[400, 0, ", "[", "camera_matrix: got 7 numbers; give 9"),
        ("[0.1,", "[0;1,", "distortion_coefficients: got"),
        ("[0.1,", "[nan,", "must be finite"),
        (str(K), "[400, 0, 0, 0, 400, 0, 320, 240, 1]", "transposed"),
        ("640", "0", "width: 0 is not between 1 and"),
    ],
)
def test_a_slip_is_named(saved, old, new, cause):
    assert cause in refusal(*saved(CLEAN.replace(old, new)))


def test_utf_16_is_named(saved):
    assert "UTF-16" in refusal(*saved(CLEAN, "utf-16"))


@pytest.mark.parametrize(
    "content",
    [
        None,
        b"",
        b"a: [1",
        b"just words",
        b"\x80\x04\xff\xfe",
        b"[{}]",
        b"<a/>",
        b"PAR1 and no more",
        b'{"cam0": 1, "rig": {"sensors": [1]}, "value0": [], "intrinsic": 1, "extrinsic": 1}',
    ],
)
def test_a_file_of_another_kind_is_named(tmp_path, content):
    file = tmp_path / "a"
    in_folders = "sample_data.json", "egovehicle_SE3_sensor.feather", "calib_cam_to_pose.txt"
    if content is not None:
        for name in ("a", *in_folders, "a_intrinsics.yaml", "a_extrinsics.yaml"):
            (tmp_path / name).write_bytes(content)
    for path in (file, tmp_path):
        for arguments in (
            *((kind, path) for kind in ("nuscenes", "av2", "kitti360", "apollo", "mmdet3d")),
            *((kind, path) for kind in ("kitti", "waymo", "woodscape", "nvidia")),
            *((kind, path, *LEVEL) for kind in ("kalibr", "basalt")),
            *((kind, f"a={path}", *LEVEL) for kind in ("ros", "opencv")),
            ("ros", f"a={path}", "--urdf", path),
            ("autoware", path, f"a={path}"),
        ):
            message = refusal(*arguments)
            assert str(tmp_path) in message.split(": ")[1], arguments
            assert not PYTHONS_WORDS.search(message.replace(str(tmp_path), "")), arguments


def test_nothing_is_written_of_a_rig_that_the_server_would_refuse(saved, tmp_path):
    out = tmp_path / "rig.json"
    assert "would refuse" in refusal(*saved(CLEAN.replace("640", "20000")), "--out", out)
    assert not out.exists()
    assert "give another --out" in refusal(*saved(CLEAN), "--out", tmp_path / "none/rig.json")


def test_the_flag_and_added_keys_reach_a_data_set_of_pinholes(calibrations, tmp_path):
    kitti = "kitti", calibrations / "kitti/000001.txt", "--image-size", "1242x375"
    assert imported(*kitti, "--lens", "equidistant").cameras[0].distortion.model == "equidistant"
    av2 = imported("av2", calibrations / "av2", "--lens", "plumb_bob").cameras[0]
    assert av2.distortion.coefficients[0] < 0

    for table in (calibrations / "lyft_nuscenes_schema").iterdir():
        records = json.loads(table.read_text())
        if table.name == "calibrated_sensor.json":
            records = [record | {"camera_distortion": [0.1, 0.2, 0, 0]} for record in records]
        (tmp_path / table.name).write_text(json.dumps(records))
    assert "four coefficients fit two" in refusal("nuscenes", tmp_path)
    lens = imported("nuscenes", tmp_path, "--lens", "plumb_bob").cameras[0].distortion
    assert lens.coefficients == [0.1, 0.2, 0, 0]
