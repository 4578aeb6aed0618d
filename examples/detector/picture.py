"""Draws a frame's cameras and its view from above, with boxes, their ids and velocities."""

import io
from itertools import product

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from bevserve import Boxes
from examples.demo.street import Colour, Floats
from examples.detector.frames import Recording
from examples.detector.mesh import Mesh
from examples.detector.rig import HEIGHT, INTRINSICS, RIG, WIDTH
from examples.detector.shapes import CLASSES

_COLOURS = dict(zip(CLASSES, [(64, 224, 255), (255, 176, 48), (255, 96, 200)], strict=True))
_BACKGROUND, _LABEL, _RING, _TEXT = (18, 22, 30), (150, 156, 168), (70, 80, 98), (240, 242, 246)
_LAYOUT = [
    ["CAM_FRONT", "CAM_BACK"],
    ["CAM_FRONT_LEFT", "CAM_FRONT_RIGHT"],
    ["CAM_BACK_LEFT", "CAM_BACK_RIGHT"],
]
_TILE, _GAP = (WIDTH * 3 // 5, HEIGHT * 3 // 5), 4
_MAP_SIDE = len(_LAYOUT) * (_TILE[1] + _GAP) - _GAP
_MAP_REACH = 42.0  # metres from the vehicle to each edge of the view from above
_SUPERSAMPLING = 2
_ID_FONT = 11  # pixels
_NEAR_PLANE = 0.3  # metres
_ARROW_SECONDS = 0.5  # an arrow ends where its box will be after this long
_LEAST_ARROW_SPEED = 0.7  # metres a second

_CORNERS = np.array(list(product((0.5, -0.5), repeat=3)))
_EDGES = [(a, b) for a in range(8) for b in range(a) if (a ^ b).bit_count() == 1]
_FLOOR = [1, 3, 7, 5]
_EGO_OUTLINE = np.array([[2.6, 0, 0], [1.7, 1, 0], [-2, 1, 0], [-2, -1, 0], [1.7, -1, 0]])


def _corners(boxes: Boxes) -> Floats:
    """[n,8,3]"""
    return np.asarray(boxes.centre[:, None] + (_CORNERS * boxes.size[:, None]) @ boxes.rotation.mT)


def _arrow(boxes: Boxes, index: int) -> Floats:
    """Its shaft and its two barbs, on the ground: [3,2,3], or nothing for a box at rest."""
    velocity = boxes.velocity[index]
    speed = np.linalg.norm(velocity)
    if speed < _LEAST_ARROW_SPEED:
        return np.empty((0, 2, 3))
    ahead = velocity / speed
    aside = np.cross(ahead, [0, 0, 1])
    tail = boxes.centre[index] * [1, 1, 0] + ahead * boxes.size[index, 0] / 2
    tip, barb = tail + velocity * _ARROW_SECONDS, min(0.9, 0.3 * float(speed))
    ends = [tail, *(tip - barb * (ahead + side * 0.55 * aside) for side in (1, -1))]
    return np.array([[tip, end] for end in ends])


def _write(
    image: Image.Image, place: tuple[float, float], text: str, colour: Colour, size: int = 14
) -> None:
    font = ImageFont.load_default(size)
    ImageDraw.Draw(image).text(place, text, colour, font, stroke_width=2, stroke_fill=_BACKGROUND)


def _camera_view(frame: Recording, name: str, boxes: Boxes) -> Image.Image:
    camera = RIG.names.index(name)
    image = Image.open(io.BytesIO(frame.jpegs[camera]))
    draw, pose, corners = ImageDraw.Draw(image), frame.cameras_in(frame)[camera], _corners(boxes)
    for index, class_name in enumerate(boxes.names):
        lines = np.concatenate([corners[index, _EDGES], _arrow(boxes, index)])
        for ends in (lines - pose[:3, 3]) @ pose[:3, :3] @ INTRINSICS.T:
            near, far = ends[np.argsort(ends[:, 2])]
            if far[2] > _NEAR_PLANE:
                if near[2] < _NEAR_PLANE:
                    near += (far - near) * (_NEAR_PLANE - near[2]) / (far[2] - near[2])
                draw.line([*near[:2] / near[2], *far[:2] / far[2]], _COLOURS[class_name], 2)
    tile = image.resize(_TILE, Image.Resampling.BICUBIC)
    _write(tile, (8, 6), name.removeprefix("CAM_").replace("_", " ").lower(), _TEXT)
    return tile


def _on_map(points: Floats) -> list[list[float]]:
    """Shapes [n,k,3] of the ego frame, as Pillow's lists of coordinates. Forward is up."""
    pixels = (_MAP_REACH - points[..., 1::-1]) * _MAP_SIDE * _SUPERSAMPLING / (2 * _MAP_REACH)
    return [shape.ravel().tolist() for shape in pixels]


def _top_view(frame: Recording, ground: Mesh, boxes: Boxes) -> Image.Image:
    image = Image.new("RGB", (_MAP_SIDE * _SUPERSAMPLING,) * 2, _BACKGROUND)
    draw = ImageDraw.Draw(image)
    road = (ground.corners - frame.ego_to_world[:3, 3]) @ frame.ego_to_world[:3, :3]
    dimmed = (0.26 * ground.colours + _BACKGROUND).astype(int).tolist()
    for outline, colour in zip(_on_map(road), dimmed, strict=True):
        draw.polygon(outline, tuple(colour))
    for radius in (20, 40):
        draw.ellipse(_on_map(radius * np.array([[[1.0, 1, 0], [-1, -1, 0]]]))[0], None, _RING, 2)
    draw.polygon(_on_map(_EGO_OUTLINE[None])[0], _TEXT)
    for outline in _on_map(_corners(Boxes.from_rows(frame.labels, CLASSES))[:, _FLOOR]):
        draw.polygon(outline, _LABEL)
    outlines = _on_map(_corners(boxes)[:, _FLOOR + _FLOOR[:2]])
    for index, name in enumerate(boxes.names):
        for line in (outlines[index], *_on_map(_arrow(boxes, index))):
            draw.line(line, _COLOURS[name], 4, "curve")

    image = image.reduce(_SUPERSAMPLING)
    if boxes.track is not None:
        corners = np.reshape(outlines, (-1, len(_FLOOR) + 2, 2)) / _SUPERSAMPLING
        for track, name, outline in zip(boxes.track, boxes.names, corners, strict=True):
            place = outline[:, 0].max() + 3, outline[:, 1].mean() - _ID_FONT / 2
            _write(image, place, str(track), _COLOURS[name], _ID_FONT)
    legend = [*_COLOURS.items(), ("the renderer's label", _LABEL), ("numbers are track ids", _TEXT)]
    for row, (text, colour) in enumerate(legend):
        _write(image, (10, 6 + 19 * row), text, colour)
    note = f"{frame.seconds:.1f} s. Rings are 20 m apart; arrows show {_ARROW_SECONDS} s of travel."
    _write(image, (10, _MAP_SIDE - 24), note, _TEXT)
    return image


def draw_frame(frame: Recording, ground: Mesh, boxes: Boxes) -> Image.Image:
    """`ground` is the road in the world, and `boxes` are in the frame's ego frame."""
    step_x, step_y = _TILE[0] + _GAP, _TILE[1] + _GAP
    map_left = len(_LAYOUT[0]) * step_x
    picture = Image.new("RGB", (map_left + _MAP_SIDE, _MAP_SIDE), _BACKGROUND)
    for row, names in enumerate(_LAYOUT):
        for column, name in enumerate(names):
            picture.paste(_camera_view(frame, name, boxes), (column * step_x, row * step_y))
    picture.paste(_top_view(frame, ground, boxes), (map_left, 0))
    return picture
