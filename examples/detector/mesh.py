"""Flat-coloured quadrilaterals, and the solids that are made of them."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from examples.demo.street import Floats

type Span = tuple[float, float]

# The faces of a block, in the order that block() gives them.
FRONT, LEFT, BACK, RIGHT, TOP = range(5)
_BLOCK_FACES = [[0, 1, 5, 4], [1, 2, 6, 5], [2, 3, 7, 6], [3, 0, 4, 7], [4, 5, 6, 7]]


@dataclass(frozen=True)
class Mesh:
    """Faces are painted in order, except that the parts of a body go from far to near."""

    corners: Floats  # [F,4,3], anticlockwise as seen from outside
    colours: Floats  # [F,3], in 0..255
    glow: Floats  # [F,3]: the light that a face gives after dark
    part_centres: Floats  # [F,3]: the point by which its part is sorted
    casts_shadow: NDArray[np.bool_]  # [F]

    @classmethod
    def of(
        cls, corners: ArrayLike, colour: ArrayLike, glow: ArrayLike = 0, casts_shadow: bool = False
    ) -> "Mesh":
        faces = np.asarray(corners, float).reshape(-1, 4, 3)
        zeros = np.zeros((len(faces), 3))
        colours, glows = (zeros + np.asarray(rgb, float) for rgb in (colour, glow))
        return cls(faces, colours, glows, zeros, np.full(len(faces), casts_shadow))

    @classmethod
    def join(cls, meshes: Iterable["Mesh"]) -> "Mesh":
        columns = zip(*(vars(mesh).values() for mesh in meshes), strict=True)
        return cls(*map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(self.corners)

    def __getitem__(self, faces: Any) -> "Mesh":
        return Mesh(*(getattr(self, field.name)[faces] for field in fields(self)))

    def as_part(self, x: float, y: float) -> "Mesh":
        """Two parts sort correctly if their centres mirror each other in a plane between them."""
        return replace(self, part_centres=np.zeros_like(self.part_centres) + np.array([x, y, 0]))

    def normals(self) -> Floats:
        first, second, third, fourth = self.corners.swapaxes(0, 1)
        normals = np.cross(third - first, fourth - second)
        return np.asarray(normals / np.linalg.norm(normals, axis=1, keepdims=True))


def block(
    x: Span, y: Span, z: Span, colour: ArrayLike, top_x: Span | None = None, inset: float = 0
) -> Mesh:
    """A box without a floor. Its top can span `top_x`, and be narrower by `inset` on each side."""
    levels = (x, y, z[0]), (top_x or x, (y[0] + inset, y[1] - inset), z[1])
    corners = np.array(
        [
            (xs[i], ys[j], height)
            for xs, ys, height in levels
            for i, j in ((1, 0), (1, 1), (0, 1), (0, 0))
        ]
    )
    return Mesh.of(corners[_BLOCK_FACES], colour, casts_shadow=True)


def decals(
    solid: Mesh,
    faces: list[int],
    across: list[Span],
    up: list[Span],
    colour: ArrayLike,
    glow: ArrayLike = 0,
) -> Mesh:
    """A grid of patches on each of `faces`. Spans are shares of a face's width and height."""
    u = np.array(across)[None, :, [0, 1, 1, 0]]
    v = np.array(up)[:, None, [0, 0, 1, 1]]
    weights = np.stack([(1 - u) * (1 - v), u * (1 - v), u * v, (1 - u) * v], -1)
    return Mesh.of(weights.reshape(-1, 4) @ solid.corners[faces], colour, glow)


def lathe(
    radii: Floats | list[float], heights: Floats | list[float], sides: int, colour: ArrayLike
) -> Mesh:
    """A solid of revolution about z, from the bottom up."""
    angles = np.linspace(0, 2 * np.pi, sides + 1)
    x, y = np.outer(radii, np.cos(angles)), np.outer(radii, np.sin(angles))
    rings = np.stack([x, y, np.outer(heights, np.ones(sides + 1))], -1)
    corners = np.stack([rings[:-1, :-1], rings[:-1, 1:], rings[1:, 1:], rings[1:, :-1]], 2)
    return Mesh.of(corners, colour, casts_shadow=True)
