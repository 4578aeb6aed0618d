"""Many logs in one command."""

import os
import shutil
from unittest import mock

import numpy as np
import pytest
import yaml

from bevserve import Rig
from bevserve.logs.recording import Recording
from examples.local_server import ROOT
from tests.python import logs, videos
from tests.python.logs import PERIOD, START
from tests.python.programs import bevtools
from tests.python.replaying import RIG, grid_of, picture, replay, server
from tests.python.test_replay import write_data_set, write_folder
from tests.python.test_replay_images import SCENES

__all__ = ["grid_of", "replay", "server"]


def write_log(path, numbers=range(2), kind=logs.Ros2Log, shown=0, mounts=True):
    """Frame n shows picture n + `shown`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with kind(path) as log:
        for camera in RIG.cameras if mounts else ():
            log.mount(camera)
        for n in numbers:
            for name in RIG.names:
                log.image(name, START + n * PERIOD, picture(n + shown, name))
    return path


def counts(out):
    """Of results, by log."""
    return {str(p.parent.relative_to(out)): len(list(p.iterdir())) for p in out.rglob("grid")}


def test_a_folder_of_every_kind_of_log(replay, tmp_path):
    week = tmp_path / "week"
    write_log(week / "mon/a.mcap")
    write_log(week / "mon/b.bag", range(3), logs.Ros1Bag)
    write_log(week / "tue/car 1/bag", kind=logs.Ros2Bag)
    (week / "tue/car 1/thumbnail.jpg").touch()
    write_folder(week / "samples", 4)
    write_data_set(week / "set", 2)
    (week / "clips").mkdir()
    Rig(RIG.cameras[:1]).save(week / "clips/rig.json")
    videos.write_file(week / "clips/front.mp4", SCENES[:5], "libx264")
    (week / "notes").mkdir()
    (week / "mon/loop").symlink_to(week)
    done = replay(week, "--tolerance-ms", "40", "--for", "lss")
    assert done.returncode == 0, done.stderr
    wanted = {
        "clips": 5,
        "mon/a.mcap": 2,
        "mon/b.bag": 3,
        "samples": 4,
        "set": 2,
        "tue/car 1/bag": 2,
    }
    assert done.stdout.splitlines() == [
        *(
            f"[{i}/6] {name}: {n} frames written, 0 already there, 0 failed"
            for i, (name, n) in enumerate(wanted.items(), 1)
        ),
        "6 logs done, 0 failed",
    ]
    assert counts(tmp_path / "out") == {name.replace(" ", "%20"): n for name, n in wanted.items()}
    assert "--for is for a nuScenes" in replay(week / "tue", "--for", "lss").stderr


@pytest.mark.parametrize("suffix", ["mcap", "bag", "db3", "cut.mcap"])
def test_the_files_in_one_folder_are_grouped_into_drives(replay, grid_of, tmp_path, suffix):
    """Two vehicles at the same time, each split in two, and one of them again later."""
    kind = {"bag": logs.Ros1Bag, "db3": logs.Ros2Bag}.get(suffix, logs.Ros2Log)
    parts = {"a_0": 0, "a_1": 3, "a_2": 900, "b_0": 0, "b_1": 3}
    (folder := tmp_path / "day").mkdir()
    for name, first in parts.items():
        shown = 50 * name.startswith("b")
        path = write_log(tmp_path / name, range(first, first + 3), kind, shown, mounts=first != 3)
        path = next(path.glob("*.db3"), path).rename(folder / f"{name}.{suffix}")
        if "cut" in suffix:
            os.truncate(path, path.stat().st_size - 20)
    assert replay(folder, "--accept", "cut_short").returncode == 0
    assert counts(tmp_path / "out") == {f"a_0.{suffix}": 6, f"a_2.{suffix}": 3, f"b_0.{suffix}": 6}
    last = np.load(tmp_path / f"out/b_0.{suffix}/grid/{START + 5 * PERIOD}.npy")
    np.testing.assert_equal(last, grid_of(55))


def test_bad_logs_stop_no_other_and_end_in_a_table(replay, tmp_path):
    day = tmp_path / "day"
    write_log(day / "b.mcap")
    (day / "a\x1b.mcap").write_text("words")
    write_log(day / "c.mcap", mounts=False)
    (write_folder(day / "d", 2) / "f1/left.jpg").unlink()
    (day / "e.mcap").touch()
    write_log(day / "f.mcap")
    done = replay(day, tmp_path / "day/missing")
    summary, _, heading, *rows = done.stdout.splitlines()[7:]
    assert (done.returncode, summary) == (1, "2 logs done, 5 failed")
    assert heading.split() == ["log", "frames", "failed", "why"]
    wanted = [
        "a\\x1b.mcap all it is not an MCAP file",
        "c.mcap all it has no camera info",
        "e.mcap all it is empty",
        f"d 1 {day}/d/f1: no .jpg",
        "missing all there is no such file",
    ]
    assert [" ".join(row.split())[: len(w)] for row, w in zip(rows, wanted, strict=True)] == wanted
    assert "d: f1: error: " in done.stderr
    assert counts(tmp_path / "out") == {"b.mcap": 2, "d": 1, "f.mcap": 2}


def test_samples_that_have_lost_their_rig_are_not_passed_over(replay, tmp_path):
    write_folder(tmp_path / "day/a", 1)
    (write_folder(tmp_path / "day/b", 1) / "rig.json").unlink()
    assert "1 log done, 1 failed" in replay(tmp_path / "day").stdout


def test_a_full_disk_stops_them_all(replay, tmp_path):
    paths = [write_log(tmp_path / f"{name}.mcap") for name in "ab"]
    real = os.fsync

    def fsync(descriptor):
        if (tmp_path / "out/a.mcap").exists():
            raise OSError(28, "No space left on device")
        real(descriptor)

    with mock.patch("os.fsync", fsync):
        done = replay(*paths)
    assert (done.returncode, done.stdout) == (1, "0 logs done, 0 failed, 2 to do\n")
    assert done.stderr.endswith("No space left on device")


def test_a_finished_log_is_read_again_only_if_something_changed(replay, grid_of, tmp_path):
    day = tmp_path / "day"
    for name in "abc":
        write_log(day / f"{name}.mcap")
    assert replay(day).returncode == 0

    def opened(*flags):
        with mock.patch.object(
            Recording, "__init__", autospec=True, side_effect=Recording.__init__
        ) as spy:
            assert replay(day, *flags).returncode == 0
        return [call.args[1][0].stem for call in spy.call_args_list]

    assert opened() == opened("--accept", "cut_short") == []
    write_log(day / "a.mcap", shown=7)
    os.truncate(tmp_path / f"out/c.mcap/grid/{START}.npy", 200)
    assert opened() == ["a", "c"]
    np.testing.assert_equal(np.load(tmp_path / f"out/a.mcap/grid/{START}.npy"), grid_of(7))
    assert opened("--every", "2") == ["a", "b", "c"]


def test_a_log_keeps_its_folder_however_it_is_named(replay, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "mon/a", "mon/b", "tue/a":
        write_log(tmp_path / f"logs/{name}.mcap")
    listing = '\ufeff# Monday\r\nlogs/mon/a.mcap \r\n\r\n"logs/mon/b.mcap"\r\nlogs/mon/a.mcap\r\n'
    (tmp_path / "list.txt").write_text(listing, newline="")
    assert replay("list.txt").stdout.endswith("2 logs done, 0 failed\n")
    assert replay("logs/mon/b.mcap").stdout.startswith("[1/1] b.mcap: 0 frames written, 2 already")
    shutil.move("logs", "moved")
    assert replay("moved/mon").stdout.count("0 frames written, 2 already") == 2
    assert replay("moved").stdout.count("0 frames written, 2 already") == 2
    assert counts(tmp_path / "out") == {"a.mcap": 2, "b.mcap": 2, "%2E./tue/a.mcap": 2}


def test_a_list_gives_one_log_flags_of_its_own(replay, tmp_path):
    day, mends = tmp_path / "a day", tmp_path / "mends.txt"
    write_log(day / "a.mcap")
    os.truncate(path := write_log(day / "b.mcap", range(4)), path.stat().st_size - 20)
    assert "1 log done, 1 failed" in replay(day, "--every", "2").stdout
    mends.write_text(f"{path}  --accept 'cut_short' --every 1  # its recorder was killed\n")
    assert replay(day, mends, "--every", "2").stdout.endswith("2 logs done, 0 failed\n")
    assert counts(tmp_path / "out") == {"a.mcap": 1, "b.mcap": 4}
    for flags, cause in {
        "--for lss": "--for is for a nuScenes",
        "--dtype fp16": "unrecognized arguments: --dtype",
        "--tf '/tf": "a quote in its flags has no end",
    }.items():
        mends.write_text(f"# mends\n{path} {flags}\n")
        assert f"mends.txt: line 2: {cause}" in replay(day, mends).stderr


def test_the_results_of_one_log_are_not_mixed_with_many(replay, tmp_path):
    first = write_log(tmp_path / "day/a.mcap")
    assert replay(first.parent).stdout == "2 frames written, 0 already there, 0 failed\n"
    second = write_log(tmp_path / "day/b.mcap", range(900, 902))
    for paths in [first.parent], [first, second]:
        assert "it holds the results of one log" in replay(*paths).stderr
    # Under format 2 they were one log, which must still resume.
    record = tmp_path / "out/replay.json"
    record.write_text(record.read_text().replace('"format": 4', '"format": 2'))
    assert replay(first.parent).stdout == "2 frames written, 2 already there, 0 failed\n"


def test_the_pods_of_the_example_job_share_the_logs_between_them(server, tmp_path):
    job = yaml.safe_load((ROOT / "deploy/replay-job.yaml").read_text())["spec"]
    (container,) = job["template"]["spec"]["containers"]
    for n in range(9):
        write_log(tmp_path / f"logs/drive{n}.mcap")
    here = "--target", server.target, "--model", "small"
    for index in range(job["completions"]):
        words = (
            w.replace("$(SHARD)", str(index)).replace("/data", str(tmp_path))
            for w in container["args"]
        )
        done = bevtools(*words, *here)
        assert f"drive{index}.mcap: 2 frames written" in done.stdout
        assert done.stdout.endswith(f"{'1 log' if index else '2 logs'} done, 0 failed\n")
    assert counts(tmp_path / "results") == {f"drive{n}.mcap": 2 for n in range(9)}
