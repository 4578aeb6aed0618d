import json
import os
import shutil
import subprocess
from unittest import mock

import numpy as np
import pytest
import yaml
from grpc import StatusCode

from bevserve import Camera, Rig
from bevserve._calls import stream_result
from bevserve._wire import pb
from bevserve.calibration import nuscenes
from scripts.lib.server import ROOT
from tests.e2e import wire
from tests.e2e.stage import until
from tests.python import logs
from tests.python.programs import BEVTOOLS, ENVIRONMENT, bevtools
from tests.python.replaying import RIG, TOO_LARGE, grid_of, grids, motion, picture, replay, server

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
    assert done.stdout == f"1 frames written, 0 already there, {count} failed\n"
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
    assert replay(log).stdout == "1 frames written, 2 already there, 0 failed\n"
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
    assert replay(log).stdout.startswith("1 frames written, 1 already there, 1 failed\n")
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


def test_a_folder_of_format_1_is_resumed(replay, server, tmp_path):
    (model, _) = wire.Client(server).models().models
    (tmp_path / "out/grid").mkdir(parents=True)
    manifest = {"format": 1, "outputs": ["grid"], "log": "log", "model": "small"}
    manifest |= {"model_hash": model.hash, "dtype": None, "channels_last": False}
    (tmp_path / "out/replay.json").write_text(json.dumps(manifest))
    np.save(tmp_path / "out/grid/f0.npy", 0)
    log = write_folder(tmp_path / "log", 2)
    unchecked = "1 results are in format 1, and cannot be checked against this log\n"
    assert replay(log).stdout == "1 frames written, 1 already there, 0 failed\n" + unchecked
    assert replay(log).stdout == "0 frames written, 2 already there, 0 failed\n" + unchecked
    assert json.loads((tmp_path / "out/replay.json").read_text()) == manifest
    MOVED.save(log / "rig.json")
    assert "this log's frames differ" in replay(log).stderr
    assert grids(tmp_path)["f0"] == 0
    (tmp_path / "out/replay.json").write_text(json.dumps(manifest | {"format": 3}))
    assert "its format is 3" in replay(log).stderr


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


def test_the_pods_of_the_example_job_share_a_log_between_them(server, tmp_path):
    job = yaml.safe_load((ROOT / "deploy/replay-job.yaml").read_text())["spec"]
    (container,) = job["template"]["spec"]["containers"]
    write_folder(tmp_path / "log", 19)
    here = "--target", server.target, "--model", "small"
    for index in range(job["completions"]):
        words = (
            w.replace("$(SHARD)", str(index)).replace("/data", str(tmp_path))
            for w in container["args"]
        )
        assert "0 already there, 0 failed" in bevtools(*words, *here).stdout
    assert len(list((tmp_path / "results/grid").iterdir())) == 19
