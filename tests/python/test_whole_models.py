"""Boxes, maps, points and a head's inputs, through the client and into replay's summary files."""

import json
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from mcap.reader import make_reader
from mcap_protobuf.decoder import DecoderFactory
from scipy.spatial.transform import Rotation

from bevserve import Boxes, Client, InputError, TensorAxis, load_sample
from bevserve.tools import nuscenes_results
from bevserve.tools.foxglove import _classes_from_above
from tests.e2e import networks
from tests.e2e.conftest import serve
from tests.e2e.vehicle import RIG, VIEW, picture
from tests.python import drives
from tests.python.drives import LIDAR_TO_EGO, pose_of
from tests.python.programs import bevtools

CLASSES = ["car", "pedestrian"]
BOX_MAPS = [f"0.{name}" for name in ("heatmap", "reg", "height", "dim", "rot", "vel")]
GRID = torch.zeros(1, 4, 24, 32)


def detect(_, grid):
    """A car at (2.25, -3.25, 0.8) that drives along its yaw of 0.5, and a voxel map of a wall."""
    zero = grid[:, :1] * 0

    def everywhere(*values):
        return zero + torch.tensor(values)[:, None, None]

    heat, voxels = torch.full((2, 24, 32), -9.0), torch.zeros(32, 24, 2, 3)
    heat[0, 5, 20] = 2
    voxels[..., 2], voxels[:, :12, 0, 0], voxels[20, :, 1, 1] = 1, 2, 2
    sin, cos = float(np.sin(0.5)), float(np.cos(0.5))
    return (
        zero + heat,
        everywhere(0.5, 0.5),
        everywhere(0.8),
        everywhere(4.0, 2.0, 1.5).log(),
        everywhere(sin, cos),
        everywhere(3 * cos, 3 * sin),
        zero.permute(0, 3, 2, 1)[..., None] + voxels,
    )


def encode_lidar(_, images, lidar):
    pooled = torch.nn.functional.avg_pool2d(torch.cat([images, lidar], 1), 2)
    return pooled[:, :1].expand(-1, 16, -1, -1) * 0, pooled[:, 3:]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")

    def network(function, **inputs):
        return networks.write(folder, function.__name__, "pt", function, inputs)

    def fuse(_, grid, lidar_grid):
        return grid[:, :1] + lidar_grid

    coder = {"pc_range": [-8, -6], "voxel_size": [0.5, 0.5], "out_size_factor": 1}
    coder |= {"score_threshold": 0.1, "post_center_range": [-9, -9, -9, 9, 9, 9]}
    test_cfg = {"nms_type": "circle", "min_radius": 1, "post_max_size": 83}
    voxels = {"name": "voxels", "from": "logits", "axes": "xyzc", "reduce": "argmax"}
    lidar = network(encode_lidar, images=torch.zeros(3, 3, 24, 32), lidar=torch.zeros(3, 1, 24, 32))
    models = {
        "detector": {
            "encoder": "colour",
            "head": network(detect, grid=GRID) | {"outputs": [*BOX_MAPS, "logits"]},
            "boxes": {"tasks": [CLASSES], "coder": coder, "test_cfg": test_cfg},
            "maps": [voxels | {"classes": ["road", "wall", "free"]}],
        },
        "lidar": {"encoder": lidar | {"batch": 3, "inputs": [{"name": "lidar", "from": "points"}]}},
        "fused": {
            "channels": 4,
            "head": network(fuse, grid=GRID, lidar_grid=GRID[:, :1])
            | {"outputs": ["sum"], "inputs": [{"name": "lidar_grid", "shape": [1, 24, 32]}]},
        },
    }
    entries = [{"name": name, **VIEW, **entry} for name, entry in models.items()]
    (folder / "models.yaml").write_text(json.dumps({"models": entries}))
    yield from serve("--backend", "cpu", "--config", folder / "models.yaml")


@pytest.fixture(scope="module")
def client(server):
    with Client(server.target) as connected:
        yield connected


@pytest.fixture
def sample(tmp_path):
    (folder := tmp_path / "log/f0").mkdir(parents=True)
    RIG.save(folder / "rig.json")
    for name in RIG.names:
        (folder / f"{name}.jpg").write_bytes(picture(0, name))
    return folder


@pytest.fixture
def replay(server, tmp_path):
    data_set = drives.write_drives(tmp_path / "set", "aab")

    def run(*flags, model="detector", outputs="boxes,voxels", log=data_set):
        where = "--out", tmp_path / "out", "--target", server.target
        return bevtools("replay", log, *where, "--model", model, "--outputs", outputs, *flags)

    return run


def test_a_result_describes_its_maps_and_its_resize(client, sample):
    result = client.infer_frame("detector", load_sample(sample), outputs=["boxes", "voxels"])
    result = pickle.loads(pickle.dumps(result))
    axes = TensorAxis("x", -8, 0.5), TensorAxis("y", -6, 0.5), TensorAxis("z", -3, 3)
    assert (result.axes, result.boxes.names) == ({"voxels": axes}, ["car"])
    np.testing.assert_equal(result.image_to_input, dict.fromkeys(RIG.names, np.diag([0.5, 0.5, 1])))


def test_points_come_from_a_sample_and_go_as_fp32(client, sample):
    model = client.model("lidar")
    assert (model.takes_points, client.model("detector").takes_points) == (True, False)
    with pytest.raises(OSError, match=r"points\.npy"):
        load_sample(sample, model)
    np.save(sample / "points.npy", np.array([[5, 0.2, 1, 7]], np.float64))
    frame = load_sample(sample, model)
    assert client.infer_frame("lidar", frame, dtype="fp16").array.sum() > 0
    assert not client.infer("lidar", RIG, frame.images, points=np.zeros((0, 3))).array.any()
    with pytest.raises(InputError, match=r"points: got shape \[4, 2\]"):
        client.infer("lidar", RIG, frame.images, points=np.zeros((4, 2)))


@pytest.mark.parametrize("shape", [(1, 24, 32), (1, 1, 24, 32)])
def test_a_sample_of_tensors_brings_its_heads_inputs(client, sample, shape):
    np.save(sample / "depth.npy", np.zeros((3, 16, 12, 16), np.float32))
    np.save(sample / "features.npy", np.zeros((3, 12, 16, 4), np.float32))
    model = client.model("fused")
    assert client.infer_frame("fused", load_sample(sample, model)).shape == (4, 24, 32)
    np.save(sample / "lidar_grid.npy", np.full(shape, 7, np.float32))
    result = client.infer_frame("fused", load_sample(sample, model), outputs=["sum"])
    assert set(result.array.ravel()) == {7}


def test_replay_sends_a_data_sets_points(replay, tmp_path):
    assert replay("--for", "bevfusion", model="lidar", outputs="grid").returncode == 0
    one_sweep, seven = (np.load(tmp_path / f"out/grid/s{n}.npy").sum() for n in (0, 1))
    assert 0 < 2 * one_sweep < seven


@pytest.mark.parametrize(
    ("code_base", "to_world"),
    [("bevdet", pose_of(1, "CAM_FRONT")), ("bevfusion", pose_of(1, "LIDAR_TOP") @ LIDAR_TO_EGO)],
)
def test_nuscenes_results_come_from_all_shards(replay, tmp_path, code_base, to_world):
    path, flags = tmp_path / "results.json", ("--for", code_base)
    assert "without --shard" in replay(*flags, "--shard", "0/2", "--nuscenes-results", path).stderr
    for shard in ("0/2", "1/2"):
        assert replay(*flags, "--shard", shard).returncode == 0
    done = replay(*flags, "--nuscenes-results", path)
    assert done.stdout.endswith(f"3 already there, 0 failed\n3 of 3 frames are in {path}\n")
    content = json.loads(path.read_text())
    assert (list(content["results"]), content["meta"]["use_lidar"]) == (["s0", "s1", "s2"], False)
    (box,) = content["results"]["s1"]
    turn = to_world[:3, :3] @ Rotation.from_euler("z", 0.5).as_matrix()
    found = Rotation.from_quat(box.pop("rotation"), scalar_first=True).as_matrix()
    np.testing.assert_allclose(found, turn, atol=1e-5)
    assert box == {
        "sample_token": "s1",
        "translation": pytest.approx((to_world @ [2.25, -3.25, 0.8, 1])[:3], abs=1e-5),
        "size": pytest.approx([2, 4, 1.5]),
        "velocity": pytest.approx(3 * turn[:2, 0], abs=1e-5),
        "detection_name": "car",
        "detection_score": pytest.approx(1 / (1 + np.exp(-2))),
        "attribute_name": "vehicle.moving",
    }


def test_nuscenes_results_of_some_scenes_and_of_a_failed_frame(replay, tmp_path):
    (tmp_path / "val.txt").write_text("scene-a\n")
    (tmp_path / "set/FILES/s0-CAM_BACK.jpg").unlink()
    done = replay("--scenes", tmp_path / "val.txt", "--nuscenes-results", tmp_path / "r.json")
    assert (done.returncode, "1 of 2 frames is in" in done.stdout) == (1, True)
    assert list(json.loads((tmp_path / "r.json").read_text())["results"]) == ["s1"]


def test_a_summary_that_cannot_be_made_is_refused_before_the_replay(replay, sample, tmp_path):
    flags = "--nuscenes-results", tmp_path / "r.json"
    assert "needs --outputs boxes" in replay(*flags, outputs="grid").stderr
    assert "and this is a folder of samples" in replay(*flags, log=sample.parent).stderr
    assert "--for is for a nuScenes" in replay("--for", "lss", log=sample.parent).stderr
    assert "name a file to write" in replay("--nuscenes-results", tmp_path).stderr
    assert not (tmp_path / "out").exists()


def test_the_best_500_boxes_get_their_attributes(tmp_path):
    classes = "bus", "pedestrian", "bicycle", "barrier"
    rows = np.ones((608, 11))
    rows[:, 7:9], rows[:, 9], rows[:, 10] = 0.14, np.linspace(0, 1, 608), np.arange(608) % 4
    rows[-4:, 7:9] = 0.15
    samples = [
        (token, nuscenes_results.detection_records(token, Boxes.from_rows(some, classes)))
        for token, some in (("a", rows), ("b", rows[:0]))
    ]
    with (tmp_path / "r.json").open("wb") as file:
        nuscenes_results.write(file, samples, use_lidar=False)
    found, none = json.loads((tmp_path / "r.json").read_text())["results"].values()
    assert ([box["detection_score"] for box in found], none) == (rows[-500:, 9].tolist(), [])
    assert [box["attribute_name"] for box in found[-8:]] == [
        *("vehicle.stopped", "pedestrian.standing", "cycle.without_rider", ""),
        *("vehicle.moving", "pedestrian.moving", "cycle.with_rider", ""),
    ]
    with pytest.raises(InputError, match="did you mean 'traffic_cone'"):
        nuscenes_results.check_classes(["car", "traffic cone"], "--nuscenes-results")


def read_topics(path):
    topics = {}
    with path.open("rb") as file:
        reader = make_reader(file, decoder_factories=[DecoderFactory()])
        for schema, channel, _, message in reader.iter_decoded_messages():
            topics.setdefault((channel.topic, schema.name), []).append(message)
    return topics


def xyz(vector):
    return vector.x, vector.y, vector.z


def test_foxglove_gets_boxes_maps_and_transforms(replay, tmp_path):
    assert replay("--for", "bevdet", "--foxglove", tmp_path / "view.mcap").returncode == 0
    topics = read_topics(tmp_path / "view.mcap")
    assert {key: len(messages) for key, messages in topics.items()} == {
        ("/tf", "foxglove.FrameTransform"): 3,
        ("/bevserve/boxes", "foxglove.SceneUpdate"): 3,
        ("/bevserve/voxels", "foxglove.Grid"): 3,
    }
    link, update, grid = (messages[1] for messages in topics.values())
    (entity,) = update.entities
    assert (link.parent_frame_id, link.child_frame_id) == ("map", entity.frame_id)
    assert link.timestamp.nanos == entity.timestamp.nanos == grid.timestamp.nanos == 455_000_000
    turn = Rotation.from_quat([*xyz(link.rotation), link.rotation.w])
    centre = turn.apply(xyz(entity.cubes[0].pose.position)) + xyz(link.translation)
    wanted = pose_of(1, "CAM_FRONT") @ [2.25, -3.25, 0.8, 1]
    np.testing.assert_allclose(centre, wanted[:3], rtol=0, atol=1e-5)
    assert xyz(entity.cubes[0].size) == pytest.approx((4, 2, 1.5))
    assert entity.metadata[0].value == "car"

    assert (xyz(grid.pose.position), grid.cell_size.x) == ((-8, -6, 0), 0.5)
    cells = np.frombuffer(grid.data, np.uint8).reshape(-1, grid.column_count, grid.cell_stride)
    shown = np.where(cells[..., 3], cells[..., 4].astype(int), -1)
    from_above = np.full((24, 32), -1)
    from_above[:12], from_above[:, 20] = 0, 1
    np.testing.assert_equal(shown, from_above)


def test_foxglove_takes_a_log_without_poses(replay, sample, tmp_path):
    done = replay("--foxglove", tmp_path / "view.mcap", log=sample.parent, outputs="boxes,grid")
    assert done.returncode == 0
    assert list(read_topics(tmp_path / "view.mcap")) == [
        ("/bevserve/boxes", "foxglove.SceneUpdate")
    ]


@pytest.mark.parametrize(("classes", "seen"), [(("a", "b", "c"), 1), (("a", "Free", "c"), 2)])
def test_foxglove_sees_through_free_voxels_or_else_the_commonest(classes, seen):
    axes = [SimpleNamespace(name=name) for name in "xyz"]
    column = np.array([[[0, 1, 2, 2]]], np.uint8)
    assert _classes_from_above(column, SimpleNamespace(axes=axes, classes=classes)) == [[seen]]
