"""A painted street, and six cameras that photograph it: a sample whose right answer is known."""

import json
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

type Floats = NDArray[np.float64]
type Colour = tuple[int, int, int]

_REACH = 60.0  # metres of painted ground in each direction
_PIXELS_PER_METRE = 30
_WIDTH, _HEIGHT, _FOCAL = 1600, 900, 760.0

ASPHALT, PAVING, GRASS = (66, 68, 74), (168, 160, 148), (78, 128, 62)
WHITE, YELLOW, _BLUE, RED = (240, 240, 235), (238, 196, 48), (46, 104, 196), (170, 72, 60)
_SKY = (176, 206, 236)

# Position in metres, then yaw, pitch and roll in degrees. None is round: a level rig of round
# numbers puts whole planes of points on the borders between cells.
_MOUNTS = {
    "front_left": ((1.13, 0.71, 2.87), (58.7, 27.4, 0.6)),
    "front": ((1.42, 0.03, 2.91), (0.8, 26.1, -0.4)),
    "front_right": ((1.09, -0.68, 2.88), (-61.2, 28.3, 0.9)),
    "back_left": ((-0.94, 0.73, 2.86), (121.6, 27.8, -0.7)),
    "back": ((-1.37, -0.02, 2.93), (179.1, 26.7, 0.3)),
    "back_right": ((-0.97, -0.69, 2.89), (-118.9, 28.6, -0.5)),
}


def _to_pixels(metres: float) -> float:
    return (_REACH - metres) * _PIXELS_PER_METRE


class Street:
    """The ground in the ego frame: x forward, y left, in metres."""

    def __init__(self) -> None:
        side = round(_to_pixels(-_REACH))
        image = Image.new("RGB", (side, side), GRASS)
        self._draw = ImageDraw.Draw(image)
        self._paint_road()
        self._paint_crossing()
        self._paint_parking()
        self._ground = np.asarray(image)

    def _polygon(self, corners: list[tuple[float, float]], colour: Colour) -> None:
        self._draw.polygon([(_to_pixels(y), _to_pixels(x)) for x, y in corners], colour)

    def _box(self, x: tuple[float, float], y: tuple[float, float], colour: Colour) -> None:
        self._polygon([(x[0], y[0]), (x[0], y[1]), (x[1], y[1]), (x[1], y[0])], colour)

    def _paint_road(self) -> None:
        length = (-_REACH, _REACH)
        self._box(length, (-10.6, 13.2), PAVING)
        self._box(length, (-8, 10.8), ASPHALT)
        self._box(length, (9.2, 10.8), RED)
        self._box(length, (1.8, 2.2), YELLOW)
        self._box(length, (-2.4, -2.1), WHITE)
        for x in range(-60, 60, 5):
            self._box((x, x + 2.5), (5.5, 5.8), WHITE)
        self._box((-10.5, -7.5), (-0.4, 0), WHITE)
        self._polygon([(-7.5, -1.1), (-7.5, 0.7), (-5.5, -0.2)], WHITE)

    def _paint_crossing(self) -> None:
        self._box((5.2, 11.5), (-8, 9.2), ASPHALT)
        self._box((5.2, 5.7), (-2.4, 1.8), WHITE)
        for stripe in range(11):
            y = -7.6 + 1.55 * stripe
            self._box((7, 10.6), (y, y + 0.8), WHITE)

    def _paint_parking(self) -> None:
        self._box((-1, 2), (-8, -2.8), _BLUE)
        for x in range(-58, 3, 3):
            self._box((x - 0.2, x + 0.2), (-8, -2.8), WHITE)

    def colour_at(self, x: Floats, y: Floats) -> NDArray[np.uint8]:
        def index(metres: Floats) -> NDArray[np.intp]:
            pixels = (_REACH - metres) * _PIXELS_PER_METRE
            return np.clip(pixels, 0, len(self._ground) - 1).astype(np.intp)

        return np.asarray(self._ground[index(x), index(y)], np.uint8)

    def _photograph(self, intrinsics: Floats, pose: Floats) -> Image.Image:
        u, v = np.meshgrid(np.arange(_WIDTH), np.arange(_HEIGHT))
        rays = np.stack([u, v, np.ones_like(u)], -1) @ (pose[:3, :3] @ np.linalg.inv(intrinsics)).T
        distance = pose[2, 3] / np.maximum(-rays[..., 2], 1e-6)
        ground = self.colour_at(*(pose[i, 3] + distance * rays[..., i] for i in (0, 1)))
        haze = np.clip((distance[..., None] - 25) / 40, 0, 1)
        return Image.fromarray((ground * (1 - haze) + haze * _SKY).astype(np.uint8))

    def write_sample(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        intrinsics = np.array([[_FOCAL, 0, 803.7], [0, _FOCAL, 446.2], [0, 0, 1]])
        cameras = []
        for name, (position, angles) in _MOUNTS.items():
            pose = camera_pose(position, *angles)
            self._photograph(intrinsics, pose).save(folder / f"{name}.jpg", quality=92)
            cameras.append(
                {
                    "name": name,
                    "width": _WIDTH,
                    "height": _HEIGHT,
                    "intrinsics": intrinsics.tolist(),
                    "camera_to_ego": pose.tolist(),
                }
            )
        (folder / "rig.json").write_text(json.dumps({"cameras": cameras}))

    def agreement(self, grid: Floats, low: float, step: float) -> float:
        """The correlation of a [4,Y,X] colour grid with the paint, over the cells seen."""
        x, y = np.meshgrid(*(low + step * (np.arange(n) + 0.5) for n in grid.shape[:0:-1]))
        seen = grid[3] > 0
        colours = (grid[:3, seen] / grid[3, seen]).T
        return float(np.corrcoef(colours.ravel(), self.colour_at(x, y)[seen].ravel())[0, 1])


def camera_pose(
    position: tuple[float, float, float], yaw: float = 0, pitch: float = 0, roll: float = 0
) -> Floats:
    """camera_to_ego for a camera along +x, turned left by yaw and down by pitch, in degrees."""
    pose = np.array([[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]], np.float64)
    for degrees, (a, b) in ((roll, (1, 2)), (pitch, (2, 0)), (yaw, (0, 1))):
        cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        pose[[a, b]] = np.array([[cos, -sin], [sin, cos]]) @ pose[[a, b]]
    pose[:3, 3] = position
    return pose


if __name__ == "__main__":
    Street().write_sample(Path(sys.argv[1]))
