"""Batches with random augmentation, and their grids by index_add in float64."""

import numpy as np
import torch

from bevserve_torch import Calibration
from examples.demo.street import camera_pose

SETTINGS = {
    "input_size": [96, 160],
    "stride": 16,
    "depth": [1, 19, 0.5],
    "grid": {"x_range": [-12, 12.6, 0.6], "y_range": [-9, 10, 1], "z_range": [-2, 4, 2]},
}
SAMPLES, CAMERAS, DEPTHS, HEIGHT, WIDTH = 2, 3, 36, 6, 10


def random_calibration(device, seed=0):
    random = np.random.default_rng(seed)
    intrinsics = np.tile([[300.0, 0, 200], [0, 300, 120], [0, 0, 1]], (SAMPLES, CAMERAS, 1, 1))
    poses = [
        [
            camera_pose(tuple(random.uniform(0.5, 2, 3)), *random.normal((120 * n, 0, 0), 4))
            for n in range(CAMERAS)
        ]
        for _ in range(SAMPLES)
    ]
    image_to_input = np.tile(np.diag([0.4, 0.4, 1]), (SAMPLES, CAMERAS, 1, 1))
    image_to_input[..., :2, :] += random.normal(0, (0.02, 0.02, 5), (SAMPLES, CAMERAS, 2, 3))
    ego_to_grid = np.stack([np.diag([1, (-1) ** b, 1, 1.0]) for b in range(SAMPLES)])
    ego_to_grid[:, :3] += random.normal(0, 0.05, (SAMPLES, 3, 4))
    arrays = intrinsics, np.array(poses), image_to_input, ego_to_grid
    return Calibration(*(torch.tensor(a, dtype=torch.float32, device=device) for a in arrays))


def random_inputs(device, channels=8, dtype=torch.float32, seed=0):
    generator = torch.Generator().manual_seed(seed)
    depth = torch.rand(SAMPLES, CAMERAS, DEPTHS, HEIGHT, WIDTH, generator=generator)
    features = torch.randn(SAMPLES, CAMERAS, channels, HEIGHT, WIDTH, generator=generator)
    return [tensor.to(device, dtype).requires_grad_() for tensor in (depth, features)]


def frustum_points(settings, calibration):
    """[B,N,D,H,W,3], for pinholes."""
    intrinsics, poses, image_to_input, ego_to_grid = (t.cpu().double() for t in calibration[:4])
    low, high, step = settings["depth"]
    depths = np.arange(low, high, step)
    if settings.get("depth_spacing") == "log":
        depths = np.geomspace(low, high - 1, len(depths))
    height, width = settings["input_size"]
    axes = depths, np.linspace(0, height - 1, HEIGHT), np.linspace(0, width - 1, WIDTH)
    d, v, u = torch.meshgrid(*map(torch.tensor, axes), indexing="ij")
    poses = ego_to_grid[:, None] @ poses
    linear = poses[..., :3, :3] @ (image_to_input @ intrinsics).inverse()
    points = torch.einsum("bnij,dhwj->bndhwi", linear, torch.stack([u * d, v * d, d], -1))
    return points + poses[:, :, None, None, None, :3, 3]


def expected_grid(settings, depth, features, calibration):
    """Takes float64 tensors on the CPU, and lets autograd through."""
    ranges = torch.tensor([settings["grid"][f"{axis}_range"] for axis in "xyz"], dtype=torch.double)
    cells = ((ranges[:, 1] - ranges[:, 0]) / ranges[:, 2]).round().long()
    position = (frustum_points(settings, calibration) - ranges[:, 0]) / ranges[:, 2]
    bilinear = settings.get("splat") == "bilinear"
    floors = bilinear or settings.get("rounding") == "floor"
    own = (position.floor() if floors else position.trunc()).long()
    kept = ((own >= 0) & (own < cells)).all(-1) & (depth >= settings.get("depth_threshold", -1))
    b, n, _, h, w = kept.nonzero(as_tuple=True)
    position, own = position[kept], own[kept]
    targets = [(own, torch.ones(len(own)))]
    if bilinear:
        first = (position[:, :2] - 0.5).floor().long()
        targets = []
        for offset in torch.tensor([(0, 0), (0, 1), (1, 0), (1, 1)]):
            cell = first + offset
            share = (1 - (position[:, :2] - 0.5 - cell).abs()) * ((cell >= 0) & (cell < cells[:2]))
            cell = cell.clamp(min=0).minimum(cells[:2] - 1)
            targets.append((torch.cat([cell, own[:, 2:]], 1), share.prod(1)))
    total = sum(share for _, share in targets)
    nx, ny, nz = cells.tolist()
    grid = features.new_zeros(SAMPLES * nz * ny * nx, features.shape[2])
    for cell, share in targets:
        index = ((b * nz + cell[:, 2]) * ny + cell[:, 1]) * nx + cell[:, 0]
        grid = grid.index_add(
            0, index, (depth[kept] * share / total)[:, None] * features[b, n, :, h, w]
        )
    grid = grid.view(SAMPLES, nz, ny, nx, -1).movedim(-1, 2).flatten(1, 2)
    return grid.mT if settings.get("axes") == "xy" else grid


def assert_near(actual, expected, tolerance):
    assert expected.count_nonzero() > 100
    actual, expected = actual.detach().cpu().double(), expected.detach().cpu().double()
    torch.testing.assert_close(
        actual, expected, rtol=tolerance, atol=tolerance * float(expected.std())
    )
