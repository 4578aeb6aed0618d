"""The things in a street. Each stands on z = 0, is centred on the origin, and faces along x."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from examples.demo.street import Colour, Floats
from examples.detector.mesh import BACK, FRONT, LEFT, RIGHT, TOP, Mesh, Span, block, decals, lathe

CLASSES = ("car", "truck", "pedestrian")
SCENERY = -1

_TYRE, _HUB, _GLASS, _STEEL = (26, 26, 30), (176, 180, 186), (44, 62, 82), (92, 98, 106)
_PAINTS = [
    (236, 236, 234), (178, 184, 192), (48, 50, 58), (198, 44, 42), (38, 92, 182),
    (238, 186, 44), (44, 132, 112), (226, 112, 40), (112, 118, 128), (120, 170, 214),
]  # fmt: skip
_WALLS = [
    (226, 204, 170), (196, 116, 90), (232, 226, 214), (164, 182, 196), (222, 172, 116),
    (170, 100, 84), (186, 198, 172),
]  # fmt: skip
_SKINS = [(240, 200, 170), (206, 152, 112), (140, 94, 64), (96, 64, 46)]
_HAIRS = [(34, 28, 26), (92, 60, 36), (204, 170, 96), (170, 170, 170)]
_TROUSERS = [(40, 52, 88), (36, 36, 40), (150, 130, 100), (76, 104, 148)]
_LEAVES = [(84, 148, 66), (62, 126, 68), (128, 164, 62), (206, 148, 56)]


class Shape(NamedTuple):
    mesh: Mesh
    size: tuple[float, float, float]  # length, width and height
    label: int = SCENERY  # or an index into CLASSES


def _pick(random: Generator, colours: list[Colour]) -> Floats:
    colour = colours[random.integers(len(colours))]
    return np.asarray(np.clip(colour + random.normal(0, 7, 3), 0, 255))


def _centred(extent: float) -> Span:
    return -extent / 2, extent / 2


def _tyres(axles: list[float], width: float, radius: float) -> Mesh:
    """The treads, which show beneath a body from ahead and from behind."""
    return Mesh.join(
        block((x - 0.6 * radius, x + 0.6 * radius), y, (0, radius), _TYRE)
        for x in axles
        for y in ((-width / 2, 0.26 - width / 2), (width / 2 - 0.26, width / 2))
    )


def _underside(x: Span, width: float) -> Mesh:
    """The dark ground beneath a vehicle, which the sky does not light."""
    return Mesh.of(block(x, _centred(width), (0, 0), 0).corners[TOP], (36, 37, 44))


def _wheels(axles: list[float], width: float, radius: float) -> Mesh:
    """Decagons on both flanks, of four quadrilaterals each."""
    angles = np.radians(36) * np.array([[i, i + 1, 8 - i, 9 - i] for i in range(4)])
    circle = np.stack([np.sin(angles), np.zeros_like(angles), np.cos(angles)], -1)
    return Mesh.join(
        Mesh.of(circle * [side, 1, 1] * share * radius + [x, side * width / 2, radius], colour)
        for share, colour in ((1.05, _TYRE), (0.55, _HUB))
        for x in axles
        for side in (1, -1)
    )


def _lamps(solid: Mesh, face: int, up: Span) -> Mesh:
    colour, glow = ((250, 246, 220), 190) if face == FRONT else ((190, 24, 24), (190, 20, 10))
    return decals(solid, [face], [(0.04, 0.25), (0.75, 0.96)], [up], colour, glow)


def car(random: Generator) -> Shape:
    scale = random.uniform()
    length, width = 3.9 + 0.9 * scale + random.uniform(0, 0.15), 1.72 + 0.2 * scale
    height = 1.42 + 0.2 * scale + random.uniform(0, 0.12)
    paint, waist, axles = _pick(random, _PAINTS), 0.6 * height, [-0.3 * length, 0.31 * length]
    body = block(
        _centred(length), _centred(width), (0.22, waist), paint, (-0.49 * length, 0.47 * length)
    )
    rear = (-0.48 if random.uniform() < 0.5 else -0.36) * length  # a hatchback, or a saloon
    cabin = block(
        (rear, 0.24 * length),
        _centred(width - 0.06),
        (waist, height),
        paint,
        top_x=(rear + 0.1 * length, 0.08 * length),
        inset=0.16,
    )
    meshes = [
        _underside(_centred(length), width),
        _tyres(axles, width, 0.33),
        body,
        decals(body, [FRONT, BACK], [(0, 1)], [(0, 0.2)], paint * 0.45),
        decals(body, [FRONT], [(0.31, 0.69)], [(0.42, 0.78)], _TYRE),
        decals(body, [BACK], [(0.38, 0.62)], [(0.34, 0.54)], (232, 228, 206)),
        _lamps(body, FRONT, (0.56, 0.84)),
        _lamps(body, BACK, (0.6, 0.86)),
        _wheels(axles, width, 0.33),
        cabin,
        decals(cabin, [FRONT, BACK], [(0.06, 0.94)], [(0.08, 0.9)], _GLASS),
        decals(cabin, [LEFT, RIGHT], [(0.06, 0.48), (0.52, 0.94)], [(0.08, 0.86)], _GLASS),
    ]
    return Shape(Mesh.join(meshes), (length, width, height), CLASSES.index("car"))


def truck(random: Generator) -> Shape:
    scale = random.uniform()
    length, width = 5.8 + 2.4 * scale + random.uniform(0, 0.3), 2.15 + 0.3 * scale
    height = 2.7 + 0.6 * scale + random.uniform(0, 0.15)
    nose, y = length / 2, _centred(width)
    split, front_axle, rear_axle = nose - 1.9, [nose - 1.0], [1.5 - nose]
    cab = block(
        (split, nose), y, (0.4, 0.78 * height), _pick(random, _PAINTS), (split, nose - 0.3), 0.05
    )
    front = [
        _underside((split, nose), width),
        _tyres(front_axle, width, 0.46),
        cab,
        decals(cab, [FRONT], [(0.06, 0.94)], [(0.54, 0.92)], _GLASS),
        decals(cab, [LEFT, RIGHT], [(0.18, 0.82)], [(0.56, 0.9)], _GLASS),
        decals(cab, [FRONT], [(0.3, 0.7)], [(0.1, 0.4)], _TYRE),
        _lamps(cab, FRONT, (0.14, 0.26)),
        _wheels(front_axle, width, 0.46),
    ]
    chassis = block((-nose, split), _centred(width - 0.1), (0.42, 0.95), (52, 54, 60))
    cargo = block((-nose, split - 0.1), y, (0.95, height), _pick(random, _PAINTS[:2] + _WALLS[:1]))
    back = [
        _underside((-nose, split), width),
        _tyres(rear_axle, width, 0.46),
        chassis,
        _lamps(chassis, BACK, (0.3, 0.7)),
        cargo,
        decals(cargo, [LEFT, RIGHT], [(0, 1)], [(0.2, 0.44)], _pick(random, _PAINTS[3:])),
        decals(cargo, [BACK], [(0.49, 0.51)], [(0.02, 0.98)], _STEEL),
        _wheels(rear_axle, width, 0.46),
    ]
    parts = Mesh.join(front).as_part(split + 1, 0), Mesh.join(back).as_part(split - 1, 0)
    return Shape(Mesh.join(parts), (length, width, height), CLASSES.index("truck"))


def pedestrian(random: Generator, walking: bool) -> Shape:
    height = random.uniform(1.6, 1.9)
    hip, shoulder, step = 0.48 * height, 0.83 * height, 0.24 * walking
    shirt, trousers = _pick(random, _PAINTS), _pick(random, _TROUSERS)
    legs, arms = [], []
    for side in (1, -1):
        foot, hand = side * step, -0.7 * side * step
        leg_y, arm_y = ((side * y - r, side * y + r) for y, r in ((0.11, 0.09), (0.28, 0.055)))
        legs.append(block((foot - 0.08, foot + 0.1), leg_y, (0, hip), trousers, (-0.11, 0.11)))
        arm = block((hand - 0.05, hand + 0.05), arm_y, (hip, shoulder), 0.85 * shirt, (-0.07, 0.07))
        arms.append(arm.as_part(0, side * 0.05))
    torso = block((-0.13, 0.13), (-0.22, 0.22), (hip, shoulder + 0.02), shirt)
    head = block((-0.11, 0.11), (-0.1, 0.1), (shoulder + 0.02, height), _pick(random, _HAIRS))
    skin = _pick(random, _SKINS)
    face = [
        decals(head, [FRONT], [(0, 1)], [(0, 0.78)], skin),
        decals(head, [LEFT, RIGHT], [(0, 1)], [(0, 0.5)], skin),
    ]
    mesh = Mesh.join([*legs, torso, head, *face, *arms])
    return Shape(mesh, (0.7, 0.67, height), CLASSES.index("pedestrian"))


def tree(random: Generator) -> Shape:
    radius, fork = random.uniform(1.2, 1.9), random.uniform(2.3, 3)
    heights = fork + radius * np.array([0, 0.45, 1.15, 1.85, 2.2])
    crown = lathe(radius * np.array([0, 0.8, 1, 0.66, 0]), heights, 7, _pick(random, _LEAVES))
    trunk = lathe([0.18, 0.12], [0, fork + 0.2], 5, (104, 78, 56))
    return Shape(Mesh.join([trunk, crown]), (1, 1, heights[-1]))


def street_lamp() -> Shape:
    pole = lathe([0.08, 0.05], [0, 5.2], 4, _STEEL)
    lantern = lathe([0.06, 0.24, 0.24, 0.03], [5.2, 5.35, 5.6, 5.8], 5, (236, 232, 210))
    lit = Mesh.of(lantern.corners, lantern.colours, (200, 170, 90))
    return Shape(Mesh.join([pole, lit]), (0.3, 0.3, 5.8))


def building(random: Generator) -> Shape:
    length, depth, floors = random.uniform(8, 15), random.uniform(7, 9), int(random.integers(2, 5))
    height, colour = 3.1 * floors, _pick(random, _WALLS)
    walls = block(_centred(length), _centred(depth), (0, height), colour)
    meshes = [walls, decals(walls, [FRONT, LEFT, BACK, RIGHT], [(0, 1)], [(0.96, 1)], 0.7 * colour)]
    up = [((floor + 0.3) / floors, (floor + 0.75) / floors) for floor in range(floors)]
    for faces, extent in (([LEFT, RIGHT], length), ([FRONT, BACK], depth)):
        bays = int(extent / 2.8)
        across = [((bay + 0.27) / bays, (bay + 0.73) / bays) for bay in range(bays)]
        is_lit = random.uniform(size=(len(faces) * floors * bays, 1)) < 0.45
        meshes.append(decals(walls, faces, across, up, (76, 102, 130), is_lit * [210, 160, 50]))
    return Shape(Mesh.join(meshes), (length, depth, height))
