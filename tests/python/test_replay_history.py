"""Replay of a temporal model gives the files of one unbroken run, however it is cut up."""

import json
import os

import numpy as np
import pytest

from bevserve import Client, EgoMotion, Frame
from tests.e2e.conftest import serve
from tests.e2e.vehicle import RIG, VIEW, ego_pose, picture
from tests.python import drives, logs
from tests.python.drives import pose_of
from tests.python.logs import PERIOD, START
from tests.python.programs import bevtools, kill_while_reading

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


@pytest.fixture(scope="module")
def long_drive(server, tmp_path_factory):
    """A bag of 13 s, and each model's files for the whole of it."""
    folder = tmp_path_factory.mktemp("long")
    log = logs.write_bag(folder / "a.mcap", RIG.select(["CAM_FRONT"]), picture, 130)
    for model in HISTORIES:
        where = "--out", folder / model, "--target", server.target
        bevtools("replay", log, *where, "--model", model, "--outputs", "joined_grid")
    return log, {model: files(folder, model) for model in HISTORIES}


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

    held, last = data_set / "FILES/s8-CAM_BACK.jpg", tmp_path / "out/joined_grid/s7.npy"
    kill_while_reading(held, command(data_set, model=model), last)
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
    assert (
        "need the motion of 'base_link'" in bevtools(*command(log, "--world-frame", "none")).stderr
    )
    wanted = unbroken(command, tmp_path, log, "--world-frame", "odom")
    bevtools(*command(log))
    (tmp_path / f"out/joined_grid/{max(wanted)}.npy").unlink()
    assert "1 frame written, 5 already" in bevtools(*command(log)).stdout
    assert files(tmp_path) == wanted


@pytest.mark.parametrize("model", HISTORIES)
@pytest.mark.parametrize(
    ("flags", "numbers"),
    [
        ("--every 7", range(0, 130, 7)),
        ("--start 9.05 --end 9.5", range(91, 95)),
        ("--start -0.1", range(128, 130)),
        ("--start 0.5 --end -1 --every 55", (5, 60, 115)),
    ],
)
def test_chosen_frames_get_their_history(
    server, command, long_drive, tmp_path, model, flags, numbers
):
    log, whole = long_drive
    counter = f'bevserve_frames_total{{code="OK",model="{model}"}}'
    wanted = {str(START + n * PERIOD): whole[model][str(START + n * PERIOD)] for n in numbers}
    before, words = server.metrics()[counter], command(log, *flags.split(), model=model)
    assert bevtools(*words).stdout == f"{len(numbers)} frames written, 0 already there, 0 failed\n"
    assert files(tmp_path) == wanted
    assert server.metrics()[counter] - before <= len(numbers) * (42 if model == "spaced" else 5)
    (tmp_path / f"out/joined_grid/{max(wanted)}.npy").unlink()
    assert (
        bevtools(*words).stdout == f"1 frame written, {len(numbers) - 1} already there, 0 failed\n"
    )
    assert files(tmp_path) == wanted


def test_outputs_that_need_no_history_can_be_chosen_and_resumed(command, data_set, tmp_path):
    words = command(data_set, "--outputs", "grid", "--every", "2")
    assert bevtools(*words).stdout == "8 frames written, 0 already there, 0 failed\n"
    (tmp_path / "out/grid/s4.npy").unlink()
    assert bevtools(*words).stdout == "1 frame written, 7 already there, 0 failed\n"


def test_a_log_whose_history_keeps_being_reset_is_not_passed(command, tmp_path):
    with logs.Ros2Log(log := tmp_path / "a.mcap") as bag:
        bag.mount(RIG.cameras[0])
        for n in range(4):
            bag.tf("/tf", time := START + n * PERIOD, "base_link", "odom", ego_pose(10 * (n % 2)))
            bag.image(RIG.names[0], time, picture(n, RIG.names[0]))
    for _ in range(2):
        done = bevtools(*command(log))
        assert (done.returncode, "was reset at 3 of its 4 frames" in done.stderr) == (1, True)
    assert bevtools(*command(log, "--accept", "history")).returncode == 0


def retime(data_set, change):
    table = data_set / "v1.0-mini/sample_data.json"
    records = json.loads(table.read_text())
    table.write_text(json.dumps([r | {"timestamp": change(r["timestamp"])} for r in records]))


@pytest.mark.parametrize(
    ("seconds", "earlier"),
    [([0, 1, 2.3, 3.6, 5.4, 7, 8], (5, 4)), (np.arange(7) / 2, (4, 2))],
    ids=["uneven", "twice as many"],
)
def test_key_frames_are_counted_back_if_they_are_like_the_trainings(
    server, command, tmp_path, seconds, earlier
):
    data_set = drives.write_drives(tmp_path / "set", "a" * 7)
    retime(data_set, lambda t: drives.timestamp_us(seconds[round((t - drives.START_US) / 5e5)]))
    done = bevtools(*command(data_set, "--for", "bevdet", model="spaced"))
    assert done.stdout == "7 frames written, 0 already there, 0 failed\n"
    with Client(server.target) as client:
        frames = map(bevdet_frame, (*earlier[::-1], 6))
        *_, wanted = client.stream("consecutive", frames, outputs=["joined_grid"])
    np.testing.assert_allclose(
        np.load(tmp_path / "out/joined_grid/s6.npy"), wanted.array, atol=1e-5
    )


@pytest.mark.parametrize("start", [0, drives.START_US - 10**6], ids=["since 1970", "since boot"])
@pytest.mark.parametrize(("unit", "factor"), [("s", 1e-6), ("ms", 1e-3), ("ns", 1000)])
def test_timestamps_in_another_unit(command, data_set, tmp_path, unit, factor, start):
    wanted = unbroken(command, tmp_path, data_set, model="spaced")
    retime(data_set, lambda time: (time - start) * factor)
    done = bevtools(*command(data_set, model="spaced"))
    if (unit, start) != ("ns", 0):  # which can be nothing else
        assert (done.returncode, f"give --time-unit {unit}," in done.stderr) == (1, True)
        assert bevtools(*command(data_set, "--time-unit", unit, model="spaced")).returncode == 0
    assert files(tmp_path) == wanted


def test_a_log_without_poses_or_scenes_is_refused(command, data_set):
    assert "has no ego motion" in bevtools(*command(data_set / "FILES")).stderr
    (data_set / "v1.0-mini/sample.json").unlink()
    done = bevtools(*command(data_set))
    assert (done.returncode, "sample.json" in done.stderr) == (1, True)
