import copy
import json
import os
import re
import shutil
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from grpc import StatusCode
from PIL import Image

from bevserve import Camera, Rig
from bevserve._calls import stream_result
from bevserve._wire import pb
from bevserve.calibration import nuscenes
from tests.e2e import wire
from tests.e2e.stage import until
from tests.python import logs
from tests.python.programs import BEVTOOLS, ENVIRONMENT
from tests.python.replaying import (
    RIG,
    TOO_LARGE,
    by_number,
    grid_of,
    grids,
    motion,
    picture,
    replay,
    server,
)

__all__ = ["grid_of", "replay", "server"]

MOVED = Rig(RIG.cameras, [[1, 0, 0, 2], [0, 1, 0, 0], [0, 0, 1, 0]])


def write_folder(folder, frames):
    for n in range(frames):
        (folder / f"f{n}").mkdir(parents=True)
        for name in RIG.names:
            (folder / f"f{n}/{name}.jpg").write_bytes(picture(n, name))
    RIG.save(folder / "rig.json")
    return folder


def test_a_folder_in_shards(replay, grid_of, tmp_path):
    log = write_folder(tmp_path / "log", 12)
    assert replay(log, "--shard", "1/5").stdout == "3 frames written, 0 already there, 0 failed\n"
    assert set(grids(tmp_path)) == {"f1", "f6", "f11"}
    for shard in (0, 2, 3):
        assert replay(log, "--shard", f"{shard}/5").returncode == 0
    assert replay(log).stdout == "2 frames written, 10 already there, 0 failed\n"
    np.testing.assert_equal(grids(tmp_path), {f"f{n}": grid_of(n) for n in range(12)})
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        ".inputs",
        "grid",
        "replay.json",
    ]
    assert "with i from 0" in replay(log, "--shard", "5/5").stderr


def test_a_bad_frame_fails_alone_and_is_tried_again(replay, tmp_path):
    log = write_folder(tmp_path / "log", 5)
    (log / "f1/left.jpg").write_bytes(picture(1, "left")[:900])
    (log / "f2/left.jpg").write_bytes(b"words")
    (log / "f3/left.jpg").unlink()
    (log / "f4").rename(log / "a\nb c")
    done = replay(log)
    assert (done.returncode, sorted(grids(tmp_path))) == (1, ["a%0Ab%20c", "f0"])
    assert sorted(line[:10] for line in done.stderr.splitlines()) == [
        f"f{n}: error:" for n in (1, 2, 3)
    ]
    for n in (1, 2, 3):
        (log / f"f{n}/left.jpg").write_bytes(picture(n, "left"))
    assert replay(log).stdout == "3 frames written, 2 already there, 0 failed\n"


def npy(header):
    return b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header.encode()


def of_shape(shape):
    return npy(str({"descr": "<f4", "fortran_order": False, "shape": shape}))


def write_tensors(sample, features, size=None):
    """Makes it a sample of tensors. The zeros that pad `features` to `size` take no disk."""
    for image in sample.iterdir():
        image.unlink()
    np.save(sample / "depth.npy", np.ones((3, 16, 12, 16), np.float32))
    (sample / "features.npy").write_bytes(features)
    os.truncate(sample / "features.npy", size or len(features))


def write_rig(sample, copies=1, **changes):
    cameras = json.loads(RIG.to_json())["cameras"]
    cameras[0] |= changes
    (sample / "rig.json").write_text(json.dumps({"cameras": cameras * copies}))


def fill_the_message(sample):
    """The images alone are just within the limit."""
    others = sum((sample / f"{name}.jpg").stat().st_size for name in ("front", "right"))
    os.truncate(sample / "left.jpg", (16 << 20) - others)


def replace_with_link(sample, target):
    shutil.rmtree(sample)
    sample.symlink_to(target)


NOT_NPY = "not a whole .npy"
LENS = {"model": "plumb_bob", "coefficients": [0] * (1 << 20)}
BAD_SAMPLES = [
    (lambda s: write_tensors(s, npy("{'descr': '<f4', 'shape': (3,")), NOT_NPY),
    (lambda s: write_tensors(s, npy("{[]: 1}")), NOT_NPY),
    (lambda s: write_tensors(s, of_shape((10**15,))), NOT_NPY),
    (lambda s: write_tensors(s, of_shape((10**30,))), NOT_NPY),
    (lambda s: write_tensors(s, b""), NOT_NPY),
    (lambda s: write_tensors(s, of_shape((3, 12, 16, 8192)), 20 << 20), TOO_LARGE),
    (lambda s: write_tensors(s, of_shape((1 << 28,)), 1 << 31), "too many to send"),
    (lambda s: os.truncate(s / "left.jpg", 1 << 31), TOO_LARGE),
    (fill_the_message, TOO_LARGE),
    (lambda s: write_rig(s, distortion=LENS), "its calibration takes"),
    (lambda s: write_rig(s, width=10**400), "give numbers"),
    (lambda s: write_rig(s, copies=20), "INVALID_ARGUMENT"),
    (lambda s: (s / "rig.json").write_text("9" * 5000), "not valid JSON"),
    (lambda s: replace_with_link(s, "nowhere"), "No such file"),
    (lambda s: replace_with_link(s, s.name), "levels of symbolic links"),
]


def test_no_sample_ends_the_replay(replay, grid_of, tmp_path):
    count = len(BAD_SAMPLES)
    log = write_folder(tmp_path / "log", count + 1)
    for n, (damage, _) in enumerate(BAD_SAMPLES):
        damage(log / f"f{n}")
    done = replay(log)
    assert done.stdout == f"1 frame written, 0 already there, {count} failed\n"
    assert done.returncode == 1
    errors = dict(line.split(": error: ") for line in done.stderr.splitlines())
    for n, (_, text) in enumerate(BAD_SAMPLES):
        assert text in errors[f"f{n}"]
    np.testing.assert_equal(grids(tmp_path), {f"f{count}": grid_of(count)})


def test_a_frame_that_the_server_has_no_memory_for_fails_alone(replay, tmp_path, monkeypatch):
    def refuse_one(reply):
        message = pb.InferStreamResponse.FromString(reply)
        answered.append(message.result.id)
        if message.result.id == "f1":
            message.result.status.code = StatusCode.RESOURCE_EXHAUSTED.value[0]
        return stream_result(message.SerializeToString())

    answered = []
    monkeypatch.setattr("bevserve._backlog.stream_result", refuse_one)
    done = replay(write_folder(tmp_path / "log", 3))
    assert (done.returncode, done.stderr) == (1, "f1: error:  (RESOURCE_EXHAUSTED)\n")
    assert (answered, sorted(grids(tmp_path))) == (["f0", "f1", "f2"], ["f0", "f2"])


def test_long_names(replay, grid_of, tmp_path):
    whole = {"a" * 251: "a" * 251, "路" * 27: "%E8%B7%AF" * 27, "路" * 40 + " ": "路" * 40 + "%20"}
    cut = ["路" * 84 + "a", "路" * 84 + "b", "a" * 252, os.fsdecode(b"\xff" * 255)]
    log = write_folder(tmp_path / "log", 7)
    for n, name in enumerate([*whole, *cut]):
        (log / f"f{n}").rename(log / name)
    assert replay(log).stdout == "7 frames written, 0 already there, 0 failed\n"
    assert replay(log).stdout == "0 frames written, 7 already there, 0 failed\n"
    found = grids(tmp_path)
    for n, name in enumerate(whole.values()):
        np.testing.assert_equal(found.pop(name), grid_of(n))
    assert {g.tobytes() for g in found.values()} == {grid_of(n).tobytes() for n in range(3, 7)}


def test_results_of_different_runs_are_never_mixed(replay, tmp_path):
    log = write_folder(tmp_path / "log", 1)
    assert replay(log).returncode == 0
    assert "begun with dtype None, not 'fp16'" in replay(log, "--dtype", "fp16").stderr
    assert "begun with model 'small'" in replay(log, model="named").stderr
    assert "begun with log 'log'" in replay(write_folder(tmp_path / "other", 1)).stderr
    assert "--world-frame is for a bag" in replay(log, "--world-frame", "odom").stderr
    (tmp_path / "out/replay.json").unlink()
    assert "files that no replay wrote" in replay(log).stderr


@pytest.mark.parametrize("names", [("f0", "f1"), ("g0", "g1")])
def test_another_log_of_the_same_name_is_refused(replay, grid_of, tmp_path, names):
    monday = write_folder(tmp_path / "mon/drive", 2)
    tuesday = write_folder(tmp_path / "tue/drive", 4)
    for n, name in enumerate(names):
        shutil.rmtree(tuesday / f"f{n}")
        (tuesday / f"f{n + 2}").rename(tuesday / name)
    assert replay(monday, "--shard", "0/2").returncode == 0
    for shard in ("0/1", "1/2"):
        done = replay(tuesday, "--shard", shard)
        assert (done.returncode, done.stdout) == (1, "")
        assert f"it holds the results of '{monday}'" in done.stderr
    np.testing.assert_equal(grids(tmp_path), {"f0": grid_of(0)})


def test_a_log_that_has_moved_resumes_but_replaces_nothing(replay, grid_of, tmp_path):
    assert replay(write_folder(tmp_path / "a/drive", 3), "--shard", "0/2").returncode == 0
    log = (tmp_path / "a").rename(tmp_path / "b") / "drive"
    assert replay(log).stdout == "1 frame written, 2 already there, 0 failed\n"
    (log / "f0/left.jpg").unlink()
    MOVED.save(log / "f2/rig.json")
    done = replay(log)
    assert (done.returncode, done.stdout) == (1, "0 frames written, 1 already there, 2 failed\n")
    assert "f2: error: its results are of other inputs" in done.stderr
    np.testing.assert_equal(grids(tmp_path), {f"f{n}": grid_of(n) for n in range(3)})


def test_a_corrected_input_is_replayed(replay, grid_of, tmp_path):
    log = write_folder(tmp_path / "log", 3)
    assert replay(log).returncode == 0
    MOVED.save(log / "rig.json")
    assert "3 results were replaced" in replay(log).stdout
    wanted = {f"f{n}": grid_of(n, rig=MOVED) for n in range(3)}
    assert not np.array_equal(wanted["f0"], grid_of(0))
    np.testing.assert_equal(grids(tmp_path), wanted)

    for name in RIG.names:
        (log / f"f1/{name}.jpg").write_bytes(picture(7, name))
    write_rig(log / "f2", width=0)
    assert replay(log).stdout.startswith("1 frame written, 1 already there, 1 failed\n")
    np.testing.assert_equal(grids(tmp_path), wanted | {"f1": grid_of(7, rig=MOVED)})
    (log / "f2/rig.json").unlink()
    assert replay(log).stdout == "0 frames written, 3 already there, 0 failed\n"


def test_corrected_calibration_is_replayed_from_every_kind_of_log(replay, tmp_path):
    def replay_with(camera, name, write):
        shutil.rmtree(tmp_path / "set", ignore_errors=True)
        write(Rig([camera, *RIG.cameras[1:]]))
        return replay(tmp_path / name).stdout

    corrected = Camera("front", 64, 48, [45, 0, 31, 0, 45, 25], RIG.cameras[0].camera_to_ego)
    for name, write in {
        "set": lambda rig: write_data_set(tmp_path / "set", 2, rig),
        "a.mcap": lambda rig: logs.write_bag(tmp_path / "a.mcap", rig, picture, 2),
    }.items():
        assert "2 frames written" in replay_with(RIG.cameras[0], name, write)
        assert "2 already there" in replay_with(RIG.cameras[0], name, write)
        assert "2 results were replaced" in replay_with(corrected, name, write)
        shutil.rmtree(tmp_path / "out")


def test_a_replacement_that_is_cut_off_is_not_taken_for_done(replay, grid_of, tmp_path):
    log = write_folder(tmp_path / "log", 1)
    assert replay(log).returncode == 0
    MOVED.save(log / "rig.json")
    with mock.patch("numpy.save", side_effect=OSError("the disk is full")):
        assert "the disk is full" in replay(log).stderr
    assert replay(log).returncode == 0
    np.testing.assert_equal(grids(tmp_path), {"f0": grid_of(0, rig=MOVED)})


def test_a_full_disk_leaves_no_cut_file(replay, server, grid_of, tmp_path):
    log, size = write_folder(tmp_path / "log", 2), grid_of(0).nbytes
    where = "--out", tmp_path / "out", "--model", "small", "--target", server.target
    # The limit falls within the last buffer, whose loss only closing the file reports.
    limited = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, [{size + 64}] * 2)"
    program = f"{limited}; from bevserve.tools.main import main; main()"
    command = [sys.executable, "-c", program, "replay", log, *where]
    done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, check=False)
    assert (done.returncode, "f0.npy: File too large" in done.stderr) == (1, True)
    assert (grids(tmp_path), list(tmp_path.glob("out/.partial*"))) == ({}, [])
    assert replay(log).stdout == "2 frames written, 0 already there, 0 failed\n"


@pytest.mark.parametrize("size", [0, 40, 5120])
def test_a_result_that_is_cut_is_made_again(replay, grid_of, tmp_path, size):
    assert replay(log := write_folder(tmp_path / "log", 2)).returncode == 0
    os.truncate(tmp_path / "out/grid/f1.npy", size)
    assert replay(log).stdout == "1 frame written, 1 already there, 0 failed\n"
    np.testing.assert_equal(grids(tmp_path)["f1"], grid_of(1))


def in_millimetres(rig):
    cameras = copy.deepcopy(rig.cameras)
    for camera in cameras:
        camera.camera_to_ego[:3, 3] *= 1000
    return Rig(cameras)


def test_a_wrong_rig_is_refused_before_anything_is_written(replay, tmp_path):
    log = write_folder(tmp_path / "log", 3)
    in_millimetres(RIG).save(log / "rig.json")
    done = replay(log)
    assert (done.returncode, "give --accept millimetres" in done.stderr) == (1, True)
    assert not (tmp_path / "out").exists()
    # The server's warnings then fail the frames, and a run that wrote nothing binds no other.
    done = replay(log, "--accept", "millimetres", "--dtype", "fp16")
    assert (done.returncode, "so it is all zeros" in done.stderr, grids(tmp_path)) == (1, True, {})
    assert replay(log, "--accept", "millimetres,outside").returncode == 0
    assert replay(log, "--accept", "millimetres").stdout.startswith("0 frames written, 0 al")
    assert "did you mean 'outside'" in replay(log, "--accept", "outsid").stderr


@pytest.mark.parametrize("wrong", [0, 2])
def test_a_frame_with_a_wrong_rig_of_its_own_fails_alone(replay, tmp_path, wrong):
    log = write_folder(tmp_path / "log", 3)
    in_millimetres(RIG).save(log / f"f{wrong}/rig.json")
    assert f"f{wrong}: error: the calibration looks wrong: millimetres" in replay(log).stderr
    assert set(grids(tmp_path)) == {"f0", "f1", "f2"} - {f"f{wrong}"}


@pytest.mark.parametrize(
    "flag",
    [
        "--lens equidistant",
        "--axes optical",
        "--full-range",
        "--bit-depth 12",
        "--tf /tf",
        "--rig r",
    ],
)
def test_a_flag_that_a_folder_was_begun_with_cannot_be_left_out(
    replay, tmp_path, monkeypatch, flag
):
    monkeypatch.chdir(tmp_path)
    MOVED.save("r")
    flags = flag.split()
    log = logs.write_bag(tmp_path / "a.mcap", RIG, picture, 2)
    common = ["--images", "raw"] * (flags[0] == "--lens")
    assert replay(log, *common, *flags).returncode == 0
    before = {file: file.read_bytes() for file in tmp_path.glob("out/**/*") if file.is_file()}
    done = replay(log, *common)
    assert (done.returncode, re.search(f"begun with -*{flags[0][2:]}", done.stderr) is None) == (
        1,
        False,
    )
    assert {file: file.read_bytes() for file in before} == before


def test_a_rig_with_another_first_camera_leaves_no_old_frames(replay, tmp_path):
    log, path = logs.write_bag(tmp_path / "a.mcap", RIG, picture, 2), tmp_path / "rig.json"
    for names in RIG.names, RIG.names[::-1]:
        RIG.select(names).save(path)
        assert replay(log, "--rig", path).returncode == 0
    assert set(grids(tmp_path)) == {
        str(logs.START + n * logs.PERIOD + 2 * logs.LAG) for n in (0, 1)
    }


def test_a_samples_files_are_read_as_the_flags_say(replay, grid_of, tmp_path):
    log = write_folder(tmp_path / "log", 1)
    (exif := Image.Exif())[274] = 3
    upright = np.asarray(Image.open(log / "f0/left.jpg"))
    (log / "f0/left.jpg").unlink()
    Image.fromarray(upright[::-1, ::-1]).save(log / "f0/left.png", exif=exif)
    assert (replay(log).returncode, grids(tmp_path)) == (1, {})
    assert replay(log, "--exif-orientation", "apply").returncode == 0
    np.testing.assert_allclose(grids(tmp_path)["f0"], grid_of(0), atol=0.05)


def test_frames_are_chosen_by_count_or_by_time(replay, tmp_path):
    log = write_folder(tmp_path / "log", 7)
    assert "need times, and its frames have none" in replay(log, "--start", "1").stderr
    assert replay(log, "--every", "3", "--shard", "1/2").returncode == 0
    assert set(grids(tmp_path)) == {"f3"}
    for n in range(7):
        content = {"timestamp_ns": 10**18 + n * 10**9, "ego_to_world": np.eye(4).tolist()}
        (log / f"f{n}/motion.json").write_text(json.dumps(content))
    done = replay(log, "--start", "1", "--end", "6", "--every", "2")
    assert done.stdout == "2 frames written, 1 already there, 0 failed\n"
    assert set(grids(tmp_path)) == {"f1", "f3", "f5"}
    assert "none of its frames is between" in replay(log, "--start", "7").stderr
    assert "give seconds from the log's first" in replay(log, "--start", "1700000000").stderr
    assert "from 1 up" in replay(log, "--every", "0").stderr


@pytest.mark.parametrize("number", [1, 2])
def test_an_old_folder_that_ignored_the_odometry_is_mended(replay, grid_of, tmp_path, number):
    log = logs.write_bag(tmp_path / "a.mcap", RIG, picture, 2)
    assert replay(log, "--world-frame", "none").returncode == 0
    record = json.loads((path := tmp_path / "out/replay.json").read_text())
    gone = {"corrections", "lens", *["log_path"] * (number == 1)}
    record = {key: value for key, value in record.items() if key not in gone}
    path.write_text(json.dumps(record | {"format": number, "world_frame": None}))
    if number == 1:
        shutil.rmtree(tmp_path / "out/.inputs")
    assert replay(log).stdout.startswith("2 frames written, 0 already there, 0 failed")
    wanted = {n: grid_of(n, ego_motion=motion(n)) for n in range(2)}
    np.testing.assert_equal(by_number(tmp_path), wanted)


def test_a_folder_of_format_1_is_resumed(replay, server, tmp_path):
    (model, _) = wire.Client(server).models().models
    (tmp_path / "out/grid").mkdir(parents=True)
    manifest = {"format": 1, "outputs": ["grid"], "log": "log", "model": "small"}
    manifest |= {"model_hash": model.hash, "dtype": None, "channels_last": False}
    (tmp_path / "out/replay.json").write_text(json.dumps(manifest))
    np.save(tmp_path / "out/grid/f0.npy", 0)
    log = write_folder(tmp_path / "log", 2)
    unchecked = "1 result is in format 1, and cannot be checked against this log\n"
    assert replay(log).stdout == "1 frame written, 1 already there, 0 failed\n" + unchecked
    assert replay(log).stdout == "0 frames written, 2 already there, 0 failed\n" + unchecked
    assert json.loads((tmp_path / "out/replay.json").read_text()) == manifest
    MOVED.save(log / "rig.json")
    assert "this log's frames differ" in replay(log).stderr
    assert grids(tmp_path)["f0"] == 0
    (tmp_path / "out/replay.json").write_text(json.dumps(manifest | {"format": 5}))
    assert "its format is 5" in replay(log).stderr


def test_it_resumes_after_a_kill(replay, server, grid_of, tmp_path):
    log = write_folder(tmp_path / "log", 40)
    # A pipe with no writer holds the replay at this frame.
    (log / "f25/left.jpg").unlink()
    subprocess.run(["mkfifo", log / "f25/left.jpg"], check=True)
    command = [
        *BEVTOOLS,
        "replay",
        log,
        "--out",
        tmp_path / "out",
        "--model",
        "small",
        "--target",
        server.target,
    ]
    with subprocess.Popen(command, env=ENVIRONMENT) as process:
        try:
            until((tmp_path / "out/grid/f9.npy").exists)
        finally:
            process.kill()
    before = len(grids(tmp_path))
    (log / "f25/left.jpg").unlink()
    (log / "f25/left.jpg").write_bytes(picture(25, "left"))
    assert replay(log).stdout == f"{40 - before} frames written, {before} already there, 0 failed\n"
    np.testing.assert_equal(grids(tmp_path), {f"f{n}": grid_of(n) for n in range(40)})
    assert not list((tmp_path / "out").glob(".partial*"))


def write_data_set(root, frames, rig=RIG):
    places = [
        motion(n).ego_to_world | {"LIDAR_TOP": motion(n).reference_to_world} for n in range(frames)
    ]
    logs.write_tables(root, rig, places)
    (write_folder(root, 1) / "f0").rename(root / "IMAGES")
    return root


def test_no_nuscenes_sample_ends_the_replay(replay, tmp_path):
    faults = [{"timestamp": value} for value in (None, "noon", [], 10**18, 10**30, float("nan"))]
    faults += [{"filename": "a\0b"}, {"filename": "a" * 300}, {"ego_pose_token": []}, {"width": {}}]
    changes = {f"s{n}": fault for n, fault in enumerate(faults)}
    table = write_data_set(tmp_path / "set", len(faults) + 1) / "v1.0-mini/sample_data.json"
    records = json.loads(table.read_text())
    table.write_text(json.dumps([r | changes.get(r["sample_token"], {}) for r in records]))
    done = replay(tmp_path / "set")
    assert (done.returncode, list(grids(tmp_path))) == (1, [f"s{len(faults)}"])
    note, *errors = done.stderr.splitlines()
    assert note.startswith("note: using --reference LIDAR_TOP")
    assert {line.split(": error: ")[0] for line in errors} == set(changes)
    assert not [line for line in errors if "Error(" in line or "Errno" in line]
    table.write_text(json.dumps([*records, records[0] | {"sample_token": None}]))
    assert "sample_token is None" in replay(tmp_path / "set").stderr


def test_a_nuscenes_data_set(replay, grid_of, tmp_path, monkeypatch):
    monkeypatch.setattr(nuscenes, "_PIECE", 1000)  # so that records straddle pieces
    assert replay(write_data_set(tmp_path / "set", 3)).returncode == 0
    np.testing.assert_equal(
        grids(tmp_path), {f"s{n}": grid_of(0, ego_motion=motion(n)) for n in range(3)}
    )
    assert not np.array_equal(grids(tmp_path)["s0"], grid_of(0))
