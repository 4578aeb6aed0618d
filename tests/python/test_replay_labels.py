"""A whole detector over logs: its labels, its head's inputs, and its code base's ego frame."""

import json

import numpy as np
import pandas
import pytest
from scipy.spatial.transform import Rotation

from bevserve import Client, Rig
from bevserve.calibration.poses import make_pose
from bevserve.grid import TensorAxis
from bevserve.tools import labels
from bevserve.tools.foxglove import _classes_from_above
from bevserve.tools.results_folder import Description
from tests.e2e import networks
from tests.e2e.conftest import serve
from tests.e2e.vehicle import RIG, VIEW, ego_pose, picture
from tests.python import drives, logs
from tests.python.drives import LIDAR_TO_EGO
from tests.python.logs import PERIOD, START
from tests.python.programs import bevtools
from tests.python.test_whole_models import BOX_MAPS, CLASSES, GRID, detect

CAR, YAW, SPEED = np.array([2.25, -3.25, 0.8, 1]), 0.5, 3  # as detect() finds it


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labels")

    def fuse(_, grid, lidar_grid):
        return grid[:, 4:5] + lidar_grid  # a channel of the earlier frame

    coder = {"pc_range": [-8, -6], "voxel_size": [0.5, 0.5], "out_size_factor": 1}
    coder |= {"score_threshold": 0.1, "post_center_range": [-9, -9, -9, 9, 9, 9]}
    test_cfg = {"nms_type": "circle", "min_radius": 1, "post_max_size": 83}
    head = networks.write(folder, "detect", "pt", detect, {"grid": GRID})
    inputs = {"grid": GRID.repeat(1, 2, 1, 1), "lidar_grid": GRID[:, :1]}
    detector = {
        "head": head | {"outputs": [*BOX_MAPS, "logits"]},
        "boxes": {"tasks": [CLASSES], "coder": coder, "test_cfg": test_cfg},
    }
    models = {
        "detector": detector,
        "fusion": detector | {"code_base": "bevfusion"},
        "bevdet": detector | {"code_base": "bevdet"},
        "fused": {
            "history": {"frames": 1},
            "head": networks.write(folder, "fuse", "pt", fuse, inputs)
            | {"outputs": ["sum"], "inputs": [{"name": "lidar_grid", "shape": [1, 24, 32]}]},
        },
    }
    entries = [{"name": n, "encoder": "colour", **VIEW, **entry} for n, entry in models.items()]
    (folder / "models.yaml").write_text(json.dumps({"models": entries}))
    yield from serve("--backend", "cpu", "--config", folder / "models.yaml")


@pytest.fixture
def replay(server, tmp_path):
    def run(log, *flags, model="detector", out="out"):
        where = "--out", tmp_path / out, "--target", server.target
        return bevtools("replay", log, *where, "--model", model, *flags)

    return run


def write_bag(path, frames=3, posed=range(3), lidar="velodyne"):
    path.parent.mkdir(exist_ok=True)
    with logs.Ros2Log(path) as log:
        log.tf("/tf_static", 0, lidar, "base_link", LIDAR_TO_EGO)
        for n in range(frames):
            if n in posed:
                log.tf("/tf", START + n * PERIOD, "base_link", "odom", ego_pose(n / 10))
            for camera in RIG.cameras:
                log.mount(camera)
                log.image(camera.name, START + n * PERIOD, picture(n, camera.name))
    return path


def write_samples(folder, frames=3):
    for n in range(frames):
        (sample := folder / f"f{n}").mkdir(parents=True)
        for name in RIG.names:
            (sample / f"{name}.jpg").write_bytes(picture(n, name))
        motion = {
            "timestamp_ns": (int, str)[n % 2](START + n * PERIOD),
            "ego_to_world": ego_pose(n / 10).tolist(),
        }
        (sample / "motion.json").write_text(json.dumps(motion))
    RIG.save(folder / "rig.json")
    return folder


def assert_placed(row, grid_to_world):
    turn = grid_to_world[:3, :3]
    heading = turn @ [np.cos(YAW), np.sin(YAW), 0]
    wanted = [*(grid_to_world @ CAR)[:3], np.arctan2(heading[1], heading[0]), *SPEED * heading[:2]]
    found = row[[f"world_{part}" for part in ("x", "y", "z", "yaw", "vx", "vy")]]
    np.testing.assert_allclose(found.to_numpy(float), wanted, rtol=0, atol=1e-5)
    pose = row[[f"pose_{part}" for part in ("x", "y", "z", "qx", "qy", "qz", "qw")]].to_numpy(float)
    found = make_pose(Rotation.from_quat(pose[3:]).as_matrix(), pose[:3])
    np.testing.assert_allclose(found, grid_to_world, rtol=0, atol=1e-6)


def test_the_labels_of_many_logs(server, replay, tmp_path, monkeypatch):
    monkeypatch.setattr(labels, "_GROUP_FRAMES", 4)
    day, path = tmp_path / "day", tmp_path / "labels.parquet"
    write_bag(day / "a.mcap", frames=4)  # its odometry ends before its last frame
    write_bag(day / "b.mcap", posed=())
    (day / "c.mcap").write_text("words")
    (write_samples(day / "d") / "f0/CAM_BACK.jpg").unlink()
    assert "without --shard" in replay(day, "--labels", path, "--shard", "0/2").stderr
    assert replay(day, "--outputs", "boxes", "--shard", "0/4").returncode == 0
    done = replay(day, "--labels", path)
    assert (done.returncode, f"9 of 10 frames are in {path}" in done.stdout) == (1, True)
    table = pandas.read_parquet(path)
    assert list(table["log"]) == ["a.mcap"] * 4 + ["b.mcap"] * 3 + ["d"] * 2
    assert list(table["timestamp_ns"]) == [START + n * PERIOD for n in (0, 1, 2, 3, 0, 1, 2, 1, 2)]
    assert list(table["frame"][[1, 8]]) == [str(START + PERIOD), "f2"]
    with Client(server.target) as client:
        assert set(table["model_hash"]) == {client.model("detector").hash}
    assert (set(table["class"]), set(table["warnings"])) == ({"car"}, {""})
    box = [*CAR[:3], 4, 2, 1.5, YAW, SPEED * np.cos(YAW), SPEED * np.sin(YAW), 1 / (1 + np.exp(-2))]
    columns = ["x", "y", "z", "length", "width", "height", "yaw", "vx", "vy", "score"]
    np.testing.assert_allclose(table[columns], [box] * 9, atol=1e-5)
    for row, n in (1, 1), (2, 2), (8, 2):
        assert_placed(table.iloc[row], ego_pose(n / 10))
    assert list(table["world_frame"].fillna("")) == ["odom"] * 4 + [""] * 3 + ["world"] * 2
    assert table.filter(regex="^(world_[^f]|pose_)").iloc[3:7].isna().all(axis=None)


@pytest.mark.parametrize("flag", ["--grid-frame", "--rig"])
def test_a_grid_in_the_lidars_frame_is_placed_in_the_world(replay, tmp_path, flag):
    Rig(RIG.cameras, np.linalg.inv(LIDAR_TO_EGO)).save(rig := tmp_path / "rig.json")
    flags = flag, rig if flag == "--rig" else "velodyne", "--labels", tmp_path / "l.parquet"
    assert replay(write_bag(tmp_path / "a.mcap"), *flags).returncode == 0
    row = pandas.read_parquet(tmp_path / "l.parquet").iloc[1]
    assert row["log"] == "a.mcap"
    assert_placed(row, ego_pose(0.1) @ LIDAR_TO_EGO)


@pytest.mark.parametrize(("model", "code_base"), [("fusion", "bevfusion"), ("bevdet", "bevdet")])
def test_a_data_set_is_read_in_the_models_own_ego_frame(replay, tmp_path, model, code_base):
    data_set = drives.write_drives(tmp_path / "set", "a")

    def results(out, model, *flags):
        flags += "--outputs", "grid,boxes", "--labels", tmp_path / "l.parquet"
        assert replay(data_set, *flags, model=model, out=out).returncode == 0
        places = pandas.read_parquet(flags[-1]).filter(like="pose_").to_numpy()
        return (tmp_path / out / "grid/s0.npy").read_bytes(), places.tobytes()

    told = results("told", "detector", "--for", code_base)
    assert results("own", model) == told != results("plain", "detector")
    assert results("overruled", model, "--for", "lss") == results("lss", "detector", "--for", "lss")


def test_bevfusion_is_never_given_the_vehicles_frame(replay, tmp_path):
    for log in write_samples(tmp_path / "log"), write_bag(tmp_path / "a.mcap"):
        done = replay(log, model="fusion")
        assert (done.returncode, "whose grid is in the lidar's frame" in done.stderr) == (1, True)
    assert "--grid-frame" in done.stderr
    log = write_bag(tmp_path / "a.mcap", lidar="LIDAR_TOP")
    assert replay(log, "--labels", tmp_path / "l.parquet", model="fusion").returncode == 0
    assert_placed(pandas.read_parquet(tmp_path / "l.parquet").iloc[1], ego_pose(0.1) @ LIDAR_TO_EGO)


def test_a_result_of_inputs_that_have_changed_is_no_label(replay, tmp_path):
    log, flags = write_samples(tmp_path / "log"), ("--labels", tmp_path / "l.parquet")
    assert replay(log, *flags).returncode == 0
    (log / "f1/CAM_BACK.jpg").write_bytes(picture(7, "CAM_BACK")[:900])
    assert replay(log, *flags).returncode == 1
    assert list(pandas.read_parquet(flags[1])["frame"]) == ["f0", "f2"]


@pytest.mark.parametrize("kind", ["samples", "bag", "data set"])
def test_a_temporal_model_with_a_head_input(server, replay, tmp_path, kind):
    if kind == "samples":
        log, ids, flags = write_samples(tmp_path / "log"), ["f0", "f1", "f2"], []
        paths = [log / name / "lidar_grid.npy" for name in ids]
    else:
        if kind == "bag":
            log, ids = write_bag(tmp_path / "a.mcap"), [str(START + n * PERIOD) for n in range(3)]
        else:
            log, ids = drives.write_drives(tmp_path / "set", "aaa"), ["s0", "s1", "s2"]
        assert "give --inputs DIR" in replay(log, "--outputs", "sum", model="fused").stderr
        (folder := tmp_path / "inputs/lidar_grid").mkdir(parents=True)
        paths, flags = [folder / f"{name}.npy" for name in ids], ["--inputs", folder.parent]
    assert replay(log, "--outputs", "joined_grid", model="fused", out="joined").returncode == 0
    for n in (0, 2):
        np.save(paths[n], np.full((1, 24, 32), 1000 * n, np.float32))
    done = replay(log, "--outputs", "sum", "--every", "2", *flags, model="fused")
    assert done.stdout == "2 frames written, 0 already there, 0 failed\n"
    earlier = np.load(tmp_path / f"joined/joined_grid/{ids[2]}.npy")[4]
    np.testing.assert_equal(np.load(tmp_path / f"out/sum/{ids[2]}.npy")[0, 0], earlier + 2000)
    done = replay(log, "--outputs", "sum", *flags, model="fused")
    assert (done.returncode, f"{ids[1]}: error: " in done.stderr) == (1, True)
    assert "lidar_grid" in done.stderr


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"timestamp_ns": 1.7e9, "ego_to_world": np.eye(4).tolist()}, "a whole number of nanosec"),
        ({"timestamp_ns": START, "ego_to_world": ego_pose(0).T.tolist()}, "is it transposed?"),
        ({"timestamp_ns": START}, "it has no 'ego_to_world'"),
    ],
)
def test_a_samples_motion_is_checked(replay, tmp_path, content, cause):
    (write_samples(tmp_path / "log") / "f1/motion.json").write_text(json.dumps(content))
    done = replay(tmp_path / "log", "--outputs", "joined_grid", model="fused")
    assert (cause in done.stderr, done.stdout[:9]) == (True, "2 frames ")


@pytest.mark.parametrize(
    ("axes", "classes", "values", "shown"),
    [
        ("cyx", ["road"], [[[-3.0, 2.5]]], [-1, 0]),
        ("cyx", [], [[[0.2, 0.9]]], [-1, 0]),
        ("yx", ["road"], [[0.0, 1.0]], [-1, 0]),
        ("yx", [], [[-0.5, 0.5]], [-1, 0]),
        ("yx", ["road"], np.uint8([[0, 1]]), [-1, 0]),
        ("yx", ["road", "lane"], np.uint8([[0, 1]]), [0, 1]),
        ("cyx", ["road", "lane"], [[[0.1, 0.6]], [[0.2, 0.8]]], [-1, 1]),
        ("cyx", ["a", "b", "c"], [[[0.4, 0.3]], [[0.3, 0.3]], [[0.3, 0.4]]], [0, 2]),
    ],
)
def test_foxglove_paints_only_the_cells_that_have_a_class(axes, classes, values, shown):
    axes = [TensorAxis({"c": "class"}.get(letter, letter), 0, 1) for letter in axes]
    assert _classes_from_above(np.array(values), Description(classes, axes)).tolist() == [shown]
