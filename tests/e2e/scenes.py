"""Inputs whose answers are known without the reference implementation."""

import numpy as np

from examples.demo.street import camera_pose
from tests.e2e.wire import pb, rig_message, tensor_frame

MODELS = """
models:
  - {name: bevdet-r50, preset: bevdet-r50}
  - {name: xy, preset: bevdet-r50, axes: xy}
  - {name: strip, preset: bevdet-r50, grid: {x_range: [0, 40, 1], y_range: [-4, 4, 1]}}
  - {name: offset, preset: bevdet-r50, grid: {x_range: [-14.4, 36.8, 0.4]}}
  - {name: levels, preset: bevdet-r50, axes: xy, grid: {y_range: [-8, 16, 1], z_range: [-2, 4, 2]}}
  - name: one-cell
    input_size: [64, 64]
    stride: 1
    depth: [5, 6, 1]
    grid: {x_range: [-50, 50, 100], y_range: [-50, 50, 100], z_range: [-50, 50, 100]}
  - name: pixels
    encoder: colour
    input_size: [40, 64]
    fit: width
    stride: 1
    depth: [1, 2, 1]
    grid: {x_range: [-0.5, 63.5, 1], y_range: [-0.5, 39.5, 1], z_range: [0, 2, 2]}
"""


def axis_rig(position=(0.5, 0.4, 1.5), **angles):
    """One camera whose first feature pixel lies on its optical axis."""
    camera = {
        "name": "front",
        "width": 704,
        "height": 256,
        "intrinsics": [[500, 0, 0], [0, 500, 0], [0, 0, 1]],
        "camera_to_ego": camera_pose(position, **angles).tolist(),
    }
    return {"cameras": [camera]}


def point_tensors():
    """For bevdet-r50: one point of value 5, at 10 m along the first feature pixel's ray."""
    depth = np.zeros((1, 59, 16, 44), np.float32)
    depth[0, 9, 0, 0] = 1
    return depth, np.full((1, 16, 44, 1), 5, np.float32)


def point_frame(rig, **fields):
    return tensor_frame(rig, *point_tensors(), **fields)


def occupied(grid):
    return {tuple(index.tolist()): float(grid[*index]) for index in np.argwhere(grid)}


def ring_rig(cameras, seed=0):
    """Cameras of mixed sizes and lenses, in irregular poses around the vehicle."""
    random = np.random.default_rng(seed)
    lenses = [
        None,
        {"model": "plumb_bob", "coefficients": [-0.28, 0.07, 0.002, -0.001, -0.008]},
        {"model": "equidistant", "coefficients": [-0.04, 0.02, -0.02, 0.008]},
        {"model": "rational_polynomial", "coefficients": [0.5, -2.6, 1e-3, 0, 1.5, 0.4, -2.4, 1.4]},
    ]
    rig = []
    for i in range(cameras):
        width, height = (int(side) for side in random.integers((1200, 700), (1900, 1100)))
        focal = width * random.uniform(0.45, 0.8)
        position = tuple(random.uniform((-1, -1, 1.2), (2, 1, 2)))
        angles = random.uniform(-6, 6, 3) + np.array([360 * i / cameras, 0, 0])
        rig.append(
            {
                "name": f"camera {i}",
                "width": width,
                "height": height,
                "intrinsics": [[focal, 0.3, width * 0.51], [0, focal, height * 0.48], [0, 0, 1]],
                "camera_to_ego": camera_pose(position, *angles).tolist(),
                "distortion": lenses[(i + seed) % len(lenses)],
            }
        )
    return {"cameras": rig}


def random_tensors(cameras, channels, frustum=(59, 16, 44), dtype=np.float32):
    random = np.random.default_rng(cameras * channels)
    depth = random.random((cameras, *frustum), np.float32)
    features = random.standard_normal((cameras, *frustum[1:], channels), np.float32)
    return depth.astype(dtype), features.astype(dtype)


def pixel_frame(image, width, height):
    """For the model `pixels`: each input pixel lands in its own cell, so the grid is the input."""
    scale = 64 / width
    top = int(height * scale) - 40
    camera = {
        "name": image.camera,
        "width": width,
        "height": height,
        "intrinsics": [[1 / scale, 0, 0], [0, 1 / scale, top / scale], [0, 0, 1]],
        "camera_to_ego": np.eye(4),
    }
    return pb.Frame(rig=rig_message({"cameras": [camera]}), inputs=[image])
