"""Agreement with the float64 reference implementation."""

import json

import numpy as np
import pytest

from examples.demo.street import camera_pose
from tests import reference
from tests.e2e.scenes import random_tensors, ring_rig
from tests.e2e.wire import Client, grid_of, pb, read_rig, tensor_frame

# The others differ from these only in their numbers, which test_presets.py checks.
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


def compare(server, name, rig, channels, dtype=np.float32):
    model = reference.PRESETS[name]
    tensors = random_tensors(len(rig["cameras"]), channels, reference.frustum_shape(model), dtype)
    grid = grid_of(Client(server).infer(name, tensor_frame(rig, *tensors)))
    reference.assert_agrees(grid, reference.pool(model, rig, *tensors))


@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_on_a_real_rig(preset_server, samples, name):
    compare(preset_server, name, read_rig(samples / "nuscenes-street"), 8)


def test_the_reference_gives_a_trained_checkpoints_grid(samples):
    golden = samples / "bevdet-golden"
    grid = reference.grid_of_sample(reference.PRESETS["bevdet-r50"], golden)
    np.testing.assert_allclose(grid, np.load(golden / "expected.npy"), atol=2e-4, rtol=0)


@pytest.mark.parametrize("name", ["bevdet-r50", "bevfusion", "lss"])
@pytest.mark.parametrize("sample", ["argoverse-rig", "fisheye-parking", "kitti-mono"])
def test_mixed_sizes_fisheyes_and_one_odd_camera(preset_server, samples, sample, name):
    compare(preset_server, name, read_rig(samples / sample), 3)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("channels", [1, 64, 81])
@pytest.mark.parametrize("cameras", [1, 4, 7])
def test_cameras_channels_and_lenses(preset_server, cameras, channels, dtype):
    compare(preset_server, "bevdet-r50", ring_rig(cameras, channels), channels, dtype)


def test_augmentation_of_images_and_of_the_grid(preset_server):
    rig = ring_rig(4)
    rig["ego_to_grid"] = np.diag([1.04, -1.04, 1.04, 1]) @ camera_pose((1, 2, 0), yaw=17)
    rig["ego_to_grid"] = rig["ego_to_grid"] @ np.linalg.inv(camera_pose((0, 0, 0)))
    rig["cameras"][1]["image_to_input"] = [[-0.45, 0.02, 690], [0.02, 0.45, -150]]
    compare(preset_server, "occupancy", rig, 5)


@pytest.mark.parametrize("sample", ["nuscenes-street", "fisheye-parking", "kitti-mono"])
def test_surround_on_real_images(preset_server, samples, sample, tmp_path):
    out = tmp_path / "grid.npy"
    done = preset_server.bevctl("infer", samples / sample, "--model", "surround", "--out", out)
    assert done.returncode == 0, done.stderr
    expected = reference.grid_of_sample(reference.PRESETS["surround"], samples / sample)
    reference.assert_agrees(np.load(out), expected, 1e-4 if sample == "kitti-mono" else 3e-2)


def test_ego_poses_give_the_compensated_rigs_grid(client, samples):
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
    model = reference.PRESETS["bevdet-r50"]
    reference.assert_agrees(grid_of(moved), reference.pool(model, compensated, *tensors))
    reference.assert_agrees(grid_of(unmoved), reference.pool(model, static, *tensors))
