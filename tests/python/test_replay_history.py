"""Replay of a temporal model gives the files of one unbroken run, however it is cut up."""

import json
import os
import subprocess

import numpy as np
import pytest

from bevserve import Client, EgoMotion, Frame
from tests.e2e.conftest import serve
from tests.e2e.stage import until
from tests.e2e.vehicle import RIG, VIEW, picture
from tests.python import drives, logs
from tests.python.drives import pose_of
from tests.python.programs import BEVTOOLS, ENVIRONMENT, bevtools

SCENES = "a" * 9 + "b" * 4 + "c" * 3
HISTORIES = {"consecutive": {"frames": 2}, "spaced": {"frames": 2, "spacing_seconds": 1}}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    config = tmp_path_factory.mktemp("replay") / "models.yaml"
    models = [{"name": n, "encoder": "colour", "history": h, **VIEW} for n, h in HISTORIES.items()]
    config.write_text(json.dumps({"models": models}))
    yield from serve("--backend", "cpu", "--config", config)


@pytest.fixture
def data_set(tmp_path):
    return drives.write_drives(tmp_path / "set", SCENES)


@pytest.fixture
def command(server, tmp_path):
    def words(log, *flags, model="consecutive", out="out"):
        where = "--out", tmp_path / out, "--target", server.target
        return "replay", log, *where, "--model", model, "--outputs", "joined_grid", *flags

    return words


def files(tmp_path, out="out"):
    return {file.stem: file.read_bytes() for file in (tmp_path / out / "joined_grid").iterdir()}


def inodes(tmp_path):
    """A file that is written again gets a new one, as long as the old one is still linked."""
    found = {}
    for file in (tmp_path / "out/joined_grid").iterdir():
        found[file.stem] = inode = file.stat().st_ino
        if not (link := tmp_path / f"link-{inode}").exists():
            os.link(file, link)
    return found


def unbroken(command, tmp_path, log, *flags, **options):
    bevtools(*command(log, *flags, out="unbroken", **options))
    return files(tmp_path, "unbroken")


def bevdet_frame(n):
    poses = {name: pose_of(n, name) for name in RIG.names}
    return Frame(
        RIG,
        {name: picture(n, name) for name in RIG.names},
        ego_motion=EgoMotion(poses["CAM_FRONT_LEFT"], poses),
    )


def test_each_scene_is_a_stream_of_its_own(server, command, data_set, tmp_path):
    """The scenes follow each other with no gap, so only a reset keeps them apart."""
    done = bevtools(*command(data_set, "--for", "bevdet"))
    assert done.stdout == "16 frames written, 0 already there, 0 failed\n"
    with Client(server.target) as client:
        for samples in (range(9), range(9, 13), range(13, 16)):
            frames = map(bevdet_frame, samples)
            results = client.stream("consecutive", frames, outputs=["joined_grid"])
            for n, result in zip(samples, results, strict=True):
                found = np.load(tmp_path / f"out/joined_grid/s{n}.npy")
                np.testing.assert_allclose(found, result.array, atol=1e-5)


def test_shards_take_whole_scenes(command, data_set, tmp_path):
    assert bevtools(*command(data_set, "--shard", "1/2")).returncode == 0
    assert set(files(tmp_path)) == {"s9", "s10", "s11", "s12"}
    assert bevtools(*command(data_set, "--shard", "0/2")).returncode == 0
    assert files(tmp_path) == unbroken(command, tmp_path, data_set)
    assert "none is left" in bevtools(*command(data_set, "--shard", "3/4")).stderr


@pytest.mark.parametrize(("model", "most_sent_again"), [("consecutive", 2), ("spaced", 6)])
def test_it_resumes_after_a_kill(server, command, data_set, tmp_path, model, most_sent_again):
    def frames_answered():
        return server.metrics()[f'bevserve_frames_total{{code="OK",model="{model}"}}']

    # A pipe with no writer holds the replay at this frame.
    held = data_set / "FILES/s8-CAM_BACK.jpg"
    held.unlink()
    os.mkfifo(held)
    with subprocess.Popen([*BEVTOOLS, *command(data_set, model=model)], env=ENVIRONMENT) as process:
        try:
            until((tmp_path / "out/joined_grid/s7.npy").exists)
        finally:
            process.kill()
    held.unlink()
    held.write_bytes(picture(8, "CAM_BACK"))
    before, answered = inodes(tmp_path), frames_answered()
    done = bevtools(*command(data_set, model=model))
    assert done.stdout == "8 frames written, 8 already there, 0 failed\n"
    assert frames_answered() - answered <= 8 + most_sent_again
    assert before.items() <= inodes(tmp_path).items()
    assert files(tmp_path) == unbroken(command, tmp_path, data_set, model=model)
    answered = frames_answered()
    assert "16 already there" in bevtools(*command(data_set, model=model)).stdout
    assert frames_answered() == answered


def test_a_lost_result_is_made_again_and_no_other(command, data_set, tmp_path):
    bevtools(*command(data_set))
    wanted, before = files(tmp_path), inodes(tmp_path)
    for lost in ("s4", "s9"):
        (tmp_path / f"out/joined_grid/{lost}.npy").unlink()
        del before[lost]
    assert bevtools(*command(data_set)).stdout == "2 frames written, 14 already there, 0 failed\n"
    assert before.items() <= inodes(tmp_path).items()
    assert files(tmp_path) == wanted


@pytest.mark.parametrize("sample", [5, 9])
@pytest.mark.parametrize("length", [1, 900], ids=["unreadable", "refused"])
def test_a_mended_frame_redoes_the_rest_of_its_scene(command, data_set, tmp_path, sample, length):
    wanted = unbroken(command, tmp_path, data_set)
    image, whole = data_set / f"FILES/s{sample}-CAM_BACK.jpg", picture(sample, "CAM_BACK")
    image.write_bytes(whole[:length])
    assert bevtools(*command(data_set)).returncode == 1
    assert files(tmp_path)[f"s{sample + 1}"] != wanted[f"s{sample + 1}"]
    assert bevtools(*command(data_set)).stdout.startswith("0 frames written, 15 already there, 1 f")
    image.write_bytes(whole)
    done = bevtools(*command(data_set))
    assert done.stdout.startswith("4 frames written, 12 already there, 0 failed\n3 results were")
    assert files(tmp_path) == wanted


def test_an_mcap_log_is_one_scene(command, tmp_path):
    log = tmp_path / "a.mcap"
    logs.write_bag(log, RIG, picture, 6)
    assert "give --world-frame" in bevtools(*command(log)).stderr
    wanted = unbroken(command, tmp_path, log, "--world-frame", "odom")
    bevtools(*command(log, "--world-frame", "odom"))
    (tmp_path / f"out/joined_grid/{max(wanted)}.npy").unlink()
    assert "1 frames written, 5 already" in bevtools(*command(log, "--world-frame", "odom")).stdout
    assert files(tmp_path) == wanted


def test_a_log_without_poses_or_scenes_is_refused(command, data_set):
    assert "has no ego motion" in bevtools(*command(data_set / "FILES")).stderr
    (data_set / "v1.0-mini/sample.json").unlink()
    done = bevtools(*command(data_set))
    assert (done.returncode, "sample.json" in done.stderr) == (1, True)
