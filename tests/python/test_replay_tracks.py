"""Replay with `tracks` gives the ids of one unbroken run, however it is cut up."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas
import pytest
from nuscenes.eval.common.config import config_factory
from nuscenes.eval.common.loaders import load_prediction
from nuscenes.eval.tracking.data_classes import TrackingBox

from bevserve import Client, EgoMotion, Frame, Rig, load_sample
from bevserve.frame import EncodedFrame
from bevserve.tools import quantise, tracking_replayer
from tests.e2e import networks
from tests.e2e.conftest import serve
from tests.e2e.vehicle import RIG, VIEW, ego_pose, picture
from tests.python import drives, logs, test_stream_video, videos
from tests.python.logs import PERIOD, START
from tests.python.programs import bevtools, kill_while_reading
from tests.python.test_history import across_kills
from tests.python.test_replay_labels import write_bag, write_samples
from tests.python.test_streams import blocking
from tests.python.test_whole_models import BOX_MAPS, GRID, read_topics

CLASSES = ["car", "barrier", "pedestrian"]
STILL = Rig(RIG.cameras, stationary=True)
FRAMES = 40  # more than lie between two checkpoints
either_model = pytest.mark.parametrize("model", ["plain", "temporal"])


def flicker(_, grid):
    """Boxes that come and go with the images, in every frame of the history."""
    noise = (grid.sum(1, keepdim=True) * 12.9898).sin()
    heat = (noise.repeat(1, 3, 1, 1) * GRID.new_tensor([9, 17, 31])[:, None, None]).sin()
    zero = (noise * 0).repeat(1, 3, 1, 1)
    return (heat - 0.99) * 200, zero[:, :2], zero[:, :1], zero, zero[:, :2] + 1, zero[:, :2]


@pytest.fixture(scope="module")
def server_flags(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tracks")
    boxes = {
        "tasks": [CLASSES],
        "heatmap": "logits",
        "coder": {"pc_range": [-8, -6], "voxel_size": [0.5, 0.5], "out_size_factor": 1},
        "test_cfg": {"nms_type": "circle", "min_radius": 1, "score_threshold": 0.5},
    }
    common = {"encoder": "colour", **VIEW, "boxes": boxes}
    common["tracks"] = {"gates": {"car": 1, "barrier": 1, "pedestrian": None}}
    models = []
    temporal = {"history": {"frames": 2, "spacing_seconds": 0.5}}
    for name, frames, keys in ("plain", 1, {}), ("temporal", 3, temporal):
        head = networks.write(folder, name, "pt", flicker, {"grid": GRID.repeat(1, frames, 1, 1)})
        models.append({"name": name, "head": head | {"outputs": BOX_MAPS}, **common, **keys})
    (folder / "models.yaml").write_text(json.dumps({"models": models}))
    return "--backend", "cpu", "--config", folder / "models.yaml"


@pytest.fixture(scope="module")
def server(server_flags):
    yield from serve(*server_flags)


@pytest.fixture
def model():
    return "plain"


@pytest.fixture
def command(server, tmp_path, model):
    def words(log, *flags, out="out"):
        where = "--out", tmp_path / out, "--target", server.target
        return "replay", log, *where, "--model", model, "--outputs", "boxes,tracks", *flags

    return words


@pytest.fixture
def ids(command, tmp_path):
    """Replays a log, and gives each stored frame's ids."""

    def run(log, *flags, out="out", code=0):
        done = bevtools(*command(log, *flags, out=out))
        assert done.returncode == code, done.stderr
        return {file.stem: np.load(file).tolist() for file in (tmp_path / out).rglob("tracks/*")}

    return run


@pytest.fixture
def answered(server, model):
    return lambda: server.metrics()[f'bevserve_frames_total{{code="OK",model="{model}"}}']


@pytest.fixture
def log(tmp_path):
    return write_samples(tmp_path / "log", FRAMES)


@either_model
def test_the_ids_are_those_of_one_stream(server, ids, log, model, answered):
    def frame(n):
        motion = EgoMotion(pose := ego_pose(n / 10), dict.fromkeys(RIG.names, pose))
        sample = load_sample(log / f"f{n}", rig=RIG)
        return replace(sample, ego_motion=motion, timestamp_ns=START + n * PERIOD)

    with Client(server.target) as client:
        results = client.stream(model, map(frame, range(FRAMES)), outputs=["boxes", "tracks"])
        wanted = {result.id: result["tracks"].tolist() for result in results}
    # Some objects go on, and some are new.
    assert {-1} < set(wanted["f38"]) & set(wanted["f39"]) < set(wanted["f39"])
    assert ids(log) == wanted
    before = answered()
    assert (ids(log), answered()) == (wanted, before)


@either_model
def test_it_resumes_from_a_checkpoint_after_a_kill(command, ids, log, tmp_path, model, answered):
    wanted = ids(log, out="unbroken")
    kill_while_reading(log / "f36/CAM_BACK.jpg", command(log), tmp_path / "out/tracks/f35.npy")
    before = answered()
    assert bevtools(*command(log)).stdout == "4 frames written, 36 already there, 0 failed\n"
    as_history = answered() - before - 8
    assert 10 <= as_history < 20 if model == "temporal" else as_history == 0
    assert ids(log) == wanted
    states = [f.name for f in (tmp_path / "out/.tracker").iterdir() if f.stat().st_size > 200]
    assert states == ["f31"]


@either_model
@pytest.mark.parametrize("lost", ["tracks/f3.npy", "boxes/f32.npy", ".tracker/f31", ".tracker/f35"])
def test_a_damaged_file_changes_no_id(command, ids, log, tmp_path, lost):
    wanted, file = ids(log), tmp_path / "out" / lost
    whole = file.read_bytes()
    file.write_bytes(whole[:-3])
    assert bevtools(*command(log)).stdout.startswith(("1 frame ", "0 frames ")[lost[0] == "."])
    assert (file.read_bytes(), ids(log)) == (whole, wanted)


@either_model
@pytest.mark.parametrize("sample", [0, 5, 32])
@pytest.mark.parametrize("length", [1, 900], ids=["unreadable", "refused"])
def test_a_frame_that_fails_or_is_mended_changes_the_later_ids(ids, log, sample, length):
    wanted, image = ids(log), log / f"f{sample}/CAM_BACK.jpg"
    image.write_bytes(picture(sample, "CAM_BACK")[:length])
    without = ids(log, out="fresh", code=1)
    assert without["f39"] != wanted["f39"]
    assert ids(log, code=1).items() >= without.items()
    image.write_bytes(picture(sample, "CAM_BACK"))
    assert ids(log) == wanted


def test_a_run_whose_ids_came_out_otherwise_is_not_mixed_with_the_last(
    ids, log, tmp_path, monkeypatch
):
    """The server is made to answer the same inputs with other ids, and that run stops early."""
    ids(log)
    (tmp_path / "out/tracks/f31.npy").unlink()
    with_fields = tracking_replayer.with_fields
    state = (tmp_path / "out/.tracker/f31").read_bytes().partition(b"\n")[2]
    with monkeypatch.context() as patch:
        patch.setattr(
            tracking_replayer,
            "with_fields",
            lambda frame, **fields: with_fields(frame, **fields | {"tracker_state": state}),
        )
        mixed = ids(log, "--end", "3.15")
    finished = ids(log)
    assert finished["f31"] == mixed["f31"]
    assert set(finished["f31"]) & set(finished["f32"]) > {-1}
    assert set(mixed["f31"]) & set(mixed["f32"]) == {-1}


@either_model
def test_chosen_frames_have_the_ids_of_a_whole_replay(ids, tmp_path, answered):
    logs.write_bag(log := tmp_path / "a.mcap", RIG, picture, FRAMES)
    whole, before = ids(log, out="whole"), answered()
    chosen = ids(log, "--start", "2", "--every", "7")
    assert chosen == {key: whole[key] for key in sorted(whole)[20::7]}
    assert answered() - before == 35
    assert ids(log, "--start", "3.5").items() <= whole.items()
    assert ids(log) == whole


@either_model
def test_each_scene_has_its_own_ids_in_any_shard(ids, tmp_path):
    data_set = drives.write_drives(tmp_path / "set", "aaabbbcc")
    whole = ids(data_set, out="whole")
    assert all(0 in whole[first] for first in ("s0", "s3", "s6"))
    assert ids(data_set, "--shard", "1/2") == {key: whole[key] for key in ("s3", "s4", "s5")}
    assert ids(data_set, "--shard", "0/2") == whole
    assert ids(data_set, "--every", "4", out="some") == {key: whole[key] for key in ("s0", "s4")}


def test_one_scene_is_never_split_and_logs_do_not_share_ids(command, ids, tmp_path):
    alone = ids(log := write_bag(tmp_path / "day/a.mcap"), out="alone")
    assert "none is left" in bevtools(*command(log, "--shard", "1/2", out="none")).stderr
    shutil.copy(log, tmp_path / "day/b.mcap")
    ids(log.parent, "--labels", tmp_path / "l.parquet")
    tracked = [track for frame in sorted(alone) for track in alone[frame]]
    table = pandas.read_parquet(tmp_path / "l.parquet")
    assert list(table["track"].fillna(-1)) == tracked * 2
    assert table["scene"].isna().all()


def test_a_log_that_has_moved_is_told_from_another(command, ids, log, tmp_path):
    wanted = ids(log, "--start", "1")
    (tmp_path / "moved").mkdir()
    log = log.rename(tmp_path / "moved/log")
    assert ids(log, "--start", "1") == wanted
    (log / "f2/CAM_BACK.jpg").write_bytes(picture(99, "CAM_BACK"))
    assert "frames differ" in bevtools(*command(log, "--start", "1")).stderr


@either_model
def test_stationary_samples_need_only_times(command, ids, tmp_path):
    log, labels = write_samples(tmp_path / "log"), tmp_path / "l.parquet"

    def write_motion(**pose):
        for n in range(3):
            motion = {"timestamp_ns": START + n * PERIOD, **pose}
            (log / f"f{n}/motion.json").write_text(json.dumps(motion))

    write_motion(ego_to_world=np.eye(4).tolist())
    wanted = ids(log, out="posed")
    write_motion()
    assert "no 'ego_to_world'" in bevtools(*command(log)).stderr
    STILL.save(log / "rig.json")
    assert ids(log, "--labels", labels) == wanted
    table = pandas.read_parquet(labels)
    np.testing.assert_array_equal(table["world_x"], table["x"])


@either_model
def test_a_recording_without_poses_must_be_stationary(command, ids, tmp_path, model):
    bag, labels = write_bag(tmp_path / "a.mcap", posed=()), tmp_path / "l.parquet"
    refusal = bevtools(*command(bag)).stderr
    assert "give --stationary" in refusal
    assert "history and tracks need" in refusal
    wanted = ids(bag, "--stationary", "--labels", labels)
    assert set(pandas.read_parquet(labels)["world_frame"]) == {"base_link"}
    assert bevtools("import", "log", bag, "--stationary", "--out", tmp_path / "r").returncode == 0
    assert ids(bag, "--rig", tmp_path / "r", out="rig") == wanted

    moving = write_bag(tmp_path / "b.mcap")
    assert ids(moving, "--stationary", out="told") == ids(moving, out="moving")

    (folder := tmp_path / "videos").mkdir()
    STILL.select(["CAM_FRONT"]).save(folder / "rig.json")
    pictures = np.random.default_rng(0).integers(0, 256, (4, 48, 64, 3), np.uint8)
    videos.write_file(folder / "CAM_FRONT.mp4", pictures, "libx264")
    assert len(ids(folder, out="video")) == 4


def test_the_ids_reach_the_files_that_other_tools_read(command, ids, tmp_path):
    data_set = drives.write_drives(tmp_path / "set", "aab")
    labels, view, results = (tmp_path / name for name in ("l.parquet", "v.mcap", "t.json"))
    found = ids(data_set, "--labels", labels, "--foxglove", view, "--nuscenes-tracks", results)
    table = pandas.read_parquet(labels)
    assert list(table["track"].fillna(-1)) == found["s0"] + found["s1"] + found["s2"]
    assert list(table.groupby("frame")["scene"].first()) == ["scene-a", "scene-a", "scene-b"]
    assert set(table["class"]) == set(CLASSES)

    most = config_factory("tracking_nips_2019").max_boxes_per_sample
    loaded, _ = load_prediction(results, most, TrackingBox)
    cars = table[table["class"] == "car"]  # a barrier is no tracking class
    assert [(b.sample_token, int(b.tracking_id), b.tracking_name) for b in loaded.all] == list(
        cars[["frame", "track", "class"]].itertuples(index=False)
    )
    np.testing.assert_allclose([b.translation[0] for b in loaded.all], cars["world_x"], 0, 1e-6)

    entities = read_topics(view)["/bevserve/boxes", "foxglove.SceneUpdate"][1].entities
    assert len({entity.id for entity in entities}) == len(entities)
    tracked = table[table["frame"] == "s1"].dropna(subset="track")
    assert [(e.id, e.texts[0].text) for e in entities if e.texts] == [
        (f"track {track:.0f}", f"{name} {track:.0f}")
        for name, track in zip(tracked["class"], tracked["track"], strict=True)
    ]
    done = bevtools(*command(data_set, "--outputs", "boxes", "--nuscenes-tracks", results))
    assert "needs --outputs boxes,tracks" in done.stderr


def test_the_other_tools_take_a_model_with_tracks(server, tmp_path):
    sample = write_samples(tmp_path / "log", 1) / "f0"
    RIG.save(sample / "rig.json")
    where = "--model", "plain", "--target", server.target
    assert bevtools("perf-input", sample, "--out", tmp_path / "in.json", *where).returncode == 0
    ((first, second, *_),) = json.loads((tmp_path / "in.json").read_text())["data"]
    assert first["timestamp_ns"] != second["timestamp_ns"]

    with Client(server.target) as client:
        frame = load_sample(sample)
        (answer,) = quantise._answers(client, "plain", [EncodedFrame.of(frame, None)])
        assert list(answer.outputs) == BOX_MAPS
        dump = {"depth": np.full((3, 16, 12, 16), 1 / 16), "features": np.ones((3, 12, 16, 4))}
        grid = client.infer_frame("plain", Frame(RIG, **dump, features_layout="nhwc")).array
    np.savez(tmp_path / "dump.npz", **dump, grid=grid, tracks=np.arange(3))
    done = bevtools("compare", sample, tmp_path / "dump.npz", *where)
    assert (done.returncode, "depends on earlier frames" in done.stdout) == (0, True), done.stderr


@either_model
def test_a_stream_of_video_keeps_its_ids_across_lost_servers(server, server_flags, model):
    def read(results):
        return [result["tracks"].tolist() for result in results]

    frame, outputs = test_stream_video.frame, ["boxes", "tracks"]
    raw = [frame(n, test_stream_video.pixels) for n in range(12)]
    wanted = read(blocking(server.target, model, raw, outputs=outputs))
    assert {-1} < set(wanted[8]) & set(wanted[9])
    frames = map(frame, range(12))
    seen = across_kills(blocking, server_flags, model, frames, [4, 9], read=read, outputs=outputs)
    assert seen == wanted
