"""A rig from the arguments of BEVDet's view transformer."""

from collections.abc import Sequence

import numpy as np

from bevserve._arrays import ArrayLike, Matrix, to_numbers, without_batch
from bevserve.errors import InputError, within
from bevserve.rig import Camera, Rig


def _shaped(name: str, value: ArrayLike, *shapes: tuple[int, ...]) -> Matrix:
    with within(name):
        numbers = without_batch(to_numbers(value), len(shapes[0]))
        if numbers.shape not in shapes:
            wanted = " or ".join(str(list(shape)) for shape in shapes)
            raise InputError(f"got {list(numbers.shape)}; give {wanted}, for one sample")
        return numbers


def rig_from_bevdet(
    sensor2ego: ArrayLike,
    intrinsics: ArrayLike,
    post_rots: ArrayLike,
    post_trans: ArrayLike,
    bda: ArrayLike | None = None,
    *,
    names: Sequence[str] | None = None,
    image_size: tuple[int, int] | None = None,
) -> Rig:
    """Takes [N,4,4], [N,3,3], [N,3,3], [N,3] and [3,3] or [4,4], each with or without a batch axis.

    Images sent with this rig are the ones already resized and cropped. So `image_size`, the
    original (width, height), changes no result; by default it is twice the principal point.
    """
    with within("sensor2ego"):
        count = len(np.atleast_1d(without_batch(to_numbers(sensor2ego), 3)))
    poses = _shaped("sensor2ego", sensor2ego, (count, 4, 4))
    matrices = _shaped("intrinsics", intrinsics, (count, 3, 3))
    turns = _shaped("post_rots", post_rots, (count, 3, 3))
    shifts = _shaped("post_trans", post_trans, (count, 3))
    names = [f"camera{i}" for i in range(count)] if names is None else names
    if len(names) != count:
        raise InputError(f"names: got {len(names)} for {count} cameras")
    cameras = []
    for name, pose, matrix, turn, shift in zip(names, poses, matrices, turns, shifts, strict=True):
        width, height = image_size or np.maximum(np.rint(2 * matrix[:2, 2]), 1)
        to_input = np.column_stack([turn[:2, :2], shift[:2]])
        cameras.append(Camera(name, width, height, matrix, pose, image_to_input=to_input))
    if bda is None:
        return Rig(cameras)
    augmentation, ego_to_grid = _shaped("bda", bda, (3, 3), (4, 4)), np.eye(4)
    ego_to_grid[:3, : len(augmentation)] = augmentation[:3]
    return Rig(cameras, ego_to_grid)
