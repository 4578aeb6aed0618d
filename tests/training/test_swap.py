"""swap_in, on modules with the attributes of BEVDet's and LSS's, but no pooling of their own."""

import copy

import pytest
import torch
from torch import nn

from bevserve_torch import swap_in
from tests.training.batches import (
    DEPTHS,
    SETTINGS,
    assert_near,
    expected_grid,
    random_calibration,
    random_inputs,
)


def their_augmentation(calibration):
    post_rots = calibration.image_to_input.clone()
    post_rots[..., :2, 2] = 0
    return post_rots, calibration.image_to_input[..., 2] * torch.tensor([1, 1, 0])


class BevdetViewTransformer(nn.Module):
    voxel_pooling_v2 = view_transform = None
    downsample = 16

    def __init__(self, collapse_z):
        super().__init__()
        self.collapse_z = collapse_z
        self.grid_config = {key[0]: r for key, r in SETTINGS["grid"].items()}
        self.grid_config["depth"] = SETTINGS["depth"]
        self.frustum = torch.tensor([159.0, 95, 1]).view(1, 1, 1, 3)  # its last point alone


class Lss(nn.Module):
    get_voxels = None
    downsample = 16

    def __init__(self):
        super().__init__()
        self.data_aug_conf = {"final_dim": (96, 160)}
        self.grid_conf = {f"{key[0]}bound": r for key, r in SETTINGS["grid"].items()}
        self.grid_conf["dbound"] = SETTINGS["depth"]
        self.camencode = nn.Module()
        self.camencode.D, self.camencode.C = DEPTHS, 8
        self.camencode.get_eff_depth = self.camencode.depthnet = nn.Identity()


@pytest.mark.parametrize("collapse_z", [True, False])
def test_bevdet_keeps_its_arguments_and_results(collapse_z):
    model = nn.Sequential(BevdetViewTransformer(collapse_z))
    swap_in(model, splat="bilinear")
    assert not model.state_dict()
    c, (depth, features) = random_calibration("cpu"), random_inputs("cpu")
    c.ego_to_grid[:, :3, 3] = 0
    inputs = (
        None,
        c.camera_to_ego,
        None,
        c.intrinsics,
        *their_augmentation(c),
        c.ego_to_grid[:, :3, :3],
    )
    flat_depth = depth.flatten(0, 1)
    grid, same_depth = model[0].view_transform(inputs, flat_depth, features.flatten(0, 1))
    expected = expected_grid(SETTINGS | {"splat": "bilinear"}, depth.double(), features.double(), c)
    assert same_depth is flat_depth
    assert_near(grid, expected if collapse_z else torch.stack(expected.chunk(3, 1), 2), 1e-5)


def test_lss_pools_its_encoders_logits_and_so_does_a_copy():
    model = Lss()
    assert swap_in(model).settings()["axes"] == "xy"
    twin = copy.deepcopy(model)
    model.camencode = None
    c, (logits, features) = random_calibration("cpu"), random_inputs("cpu")
    c.ego_to_grid[:] = torch.eye(4)
    pose = c.camera_to_ego[..., :3, :3], c.camera_to_ego[..., :3, 3]
    grid = twin.get_voxels(
        torch.cat([logits, features], 2), *pose, c.intrinsics, *their_augmentation(c)
    )
    weights = logits.double().softmax(2)
    assert_near(grid, expected_grid(SETTINGS | {"axes": "xy"}, weights, features.double(), c), 1e-5)


def test_another_model_is_refused():
    with pytest.raises(ValueError, match="Linear has neither"):
        swap_in(nn.Linear(1, 1))
