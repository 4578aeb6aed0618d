"""Agreement with the float64 reference implementation."""

import json
from pathlib import Path

import numpy as np
import pytest

from examples.demo.street import camera_pose
from examples.local_server import Server
from tests.e2e.scenes import random_tensors, ring_rig
from tests.e2e.wire import Client, grid_of, pb, read_rig, tensor_frame

# Those that the reference lists. test_presets.py has the others.
PRESETS = [
    "bevdet-r50",
    "bevdet-depth",
    "bevdet-hires",
    "bevdet-sid",
    "bevfusion",
    "lss",
    "occupancy",
    "surround",
]


def assert_agrees(reference, grid, expected, tolerance=1e-4):
    assert np.count_nonzero(expected.any(axis=0)) > 100
    agrees, summary = reference.check(grid, expected, tolerance)
    assert agrees, summary


def compare(reference, server, name, rig, channels, dtype=np.float32):
    model = reference.load_model(name)
    size = [side // model["stride"] for side in model["input_size"]]
    frustum = (len(reference.depth_bins(model)), *size)
    tensors = random_tensors(len(rig["cameras"]), channels, frustum, dtype)
    grid = grid_of(Client(server).infer(name, tensor_frame(rig, *tensors)))
    assert_agrees(reference, grid, reference.pool(model, rig, *tensors))


@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_on_a_real_rig(preset_server, reference, samples, name):
    compare(reference, preset_server, name, read_rig(samples / "nuscenes-street"), 8)


def test_the_presets_are_those_of_the_reference(backend, preset_server, reference):
    listed = Path(reference.__file__).with_name("models.yaml")
    with Server("--backend", backend, "--config", listed) as other:
        theirs = list(Client(other).models().models)
    assert [
        model for model in Client(preset_server).models().models if model.name in PRESETS
    ] == theirs
    assert [model.name for model in theirs] == PRESETS


@pytest.mark.parametrize("name", ["bevdet-r50", "bevfusion", "lss"])
@pytest.mark.parametrize("sample", ["argoverse-rig", "fisheye-parking", "kitti-mono"])
def test_mixed_sizes_fisheyes_and_one_odd_camera(preset_server, reference, samples, sample, name):
    compare(reference, preset_server, name, read_rig(samples / sample), 3)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("channels", [1, 64, 81])
@pytest.mark.parametrize("cameras", [1, 4, 7])
def test_cameras_channels_and_lenses(preset_server, reference, cameras, channels, dtype):
    compare(reference, preset_server, "bevdet-r50", ring_rig(cameras, channels), channels, dtype)


def test_augmentation_of_images_and_of_the_grid(preset_server, reference):
    rig = ring_rig(4)
    rig["ego_to_grid"] = np.diag([1.04, -1.04, 1.04, 1]) @ camera_pose((1, 2, 0), yaw=17)
    rig["ego_to_grid"] = rig["ego_to_grid"] @ np.linalg.inv(camera_pose((0, 0, 0)))
    rig["cameras"][1]["image_to_input"] = [[-0.45, 0.02, 690], [0.02, 0.45, -150]]
    compare(reference, preset_server, "occupancy", rig, 5)


@pytest.mark.parametrize("sample", ["nuscenes-street", "fisheye-parking", "kitti-mono"])
def test_surround_on_real_images(preset_server, reference, samples, sample, tmp_path):
    out = tmp_path / "grid.npy"
    done = preset_server.bevctl("infer", samples / sample, "--model", "surround", "--out", out)
    assert done.returncode == 0, done.stderr
    expected = reference.expected_grid(reference.load_model("surround"), samples / sample)
    assert_agrees(reference, np.load(out), expected, 1e-4 if sample == "kitti-mono" else 3e-2)


def test_ego_poses_give_the_compensated_rigs_grid(client, reference, samples):
    folder = samples / "nuscenes-street"
    poses = json.loads((folder / "poses.json").read_text())
    compensated, static = read_rig(folder), read_rig(folder)
    # As large as UTM coordinates, which float32 would round to half a metre.
    far = np.zeros((4, 4))
    far[:2, 3] = 4.1e5, 5.3e6
    motion = pb.EgoMotion(reference_to_world=np.ravel(poses["ego_to_global"] + far))
    for pose in reversed(poses["cameras"]):
        (camera,) = (camera for camera in static["cameras"] if camera["name"] == pose["name"])
        camera["camera_to_ego"] = pose["camera_to_ego_static"]
        motion.cameras.add(camera=pose["name"], ego_to_world=np.ravel(pose["ego_to_global"] + far))

    tensors = random_tensors(6, 4)
    frames = [tensor_frame(static, *tensors, ego_motion=motion), tensor_frame(None, *tensors)]
    moved, unmoved = client.stream("bevdet-r50", frames)
    model = reference.load_model("bevdet-r50")
    assert_agrees(reference, grid_of(moved), reference.pool(model, compensated, *tensors))
    assert_agrees(reference, grid_of(unmoved), reference.pool(model, static, *tensors))
