"""Photographs a drive, by painting flat-shaded polygons from the farthest to the nearest."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from examples.demo.street import GRASS, Floats
from examples.detector.drive import VIEW_DISTANCE, Drive
from examples.detector.light import Light
from examples.detector.mesh import Mesh
from examples.detector.rig import HEIGHT, INTRINSICS, WIDTH
from examples.detector.shapes import SCENERY

type Indices = NDArray[np.intp]

PROBE_SPACING = 5  # pixels between probes: half a degree, which is about a lidar's resolution
NOTHING = -1

_SUPERSAMPLING = 2
_CANVAS = WIDTH * _SUPERSAMPLING, HEIGHT * _SUPERSAMPLING
# Pillow rounds coordinates down, whereas the intrinsics put pixels' centres at whole numbers.
_TO_CANVAS = np.diag([_SUPERSAMPLING, _SUPERSAMPLING, 1]) @ (
    INTRINSICS + np.array([[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]])
)
_NEAR_PLANE = 0.3  # metres
_SHADOW_COLOUR = 8, 12, 34, 0
_SKY_BANDS = 48
_FOOTPRINT = np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]]) / 2


class Photograph(NamedTuple):
    image: Image.Image
    probes: Indices  # for every PROBE_SPACING-th pixel, the labelled body that shows, or NOTHING


def _clip(polygon: list[list[float]]) -> list[float]:
    """The pixels of the part of a homogeneous polygon that is beyond the near plane."""
    pixels = []
    for (x0, y0, z0), (x1, y1, z1) in zip(polygon, polygon[1:] + polygon[:1], strict=True):
        if z0 >= _NEAR_PLANE:
            pixels += [x0 / z0, y0 / z0]
        if (z0 >= _NEAR_PLANE) != (z1 >= _NEAR_PLANE):
            share = (_NEAR_PLANE - z0) / (z1 - z0)
            pixels += [(a + share * (b - a)) / _NEAR_PLANE for a, b in ((x0, x1), (y0, y1))]
    return pixels


class _View:
    """A camera at one instant."""

    def __init__(self, camera_to_world: Floats) -> None:
        self.eye, self.forward = camera_to_world[:3, 3], camera_to_world[:3, 2]
        self._projection = _TO_CANVAS @ camera_to_world[:3, :3].T

    def project(self, points: Floats) -> Floats:
        """To homogeneous pixels of the canvas, whose third coordinate is the depth."""
        return np.reshape((points.reshape(-1, 3) - self.eye) @ self._projection.T, points.shape)

    def may_see(self, centres: Floats, radii: Floats | float) -> NDArray[np.bool_]:
        """Whether each circle on the ground reaches into the field of view."""
        across, _, depth = self._projection
        sides = np.array([across, _CANVAS[0] * depth - across])
        offsets = centres - self.eye
        inside = offsets @ (sides / np.linalg.norm(sides, axis=1, keepdims=True)).T
        is_near = np.linalg.norm(offsets, axis=1) < VIEW_DISTANCE
        return np.asarray(is_near & (inside.min(1) > -radii))

    def fill(self, canvas: Image.Image, corners: Floats, inks: Floats) -> None:
        """Paints quadrilaterals of the world in order. An ink has a number for each band."""
        points = self.project(corners)
        x, y, z = points.T
        outside = [z < _NEAR_PLANE, x < 0, y < 0, x > _CANVAS[0] * z, y > _CANVAS[1] * z]
        shows = ~np.array(outside).all(1).any(0)
        points = points[shows]
        polygons = (points[..., :2] / np.maximum(points[..., 2:], _NEAR_PLANE)).reshape(-1, 8)
        outlines = polygons.tolist()
        for face in np.flatnonzero(outside[0].any(0)[shows]):
            outlines[face] = _clip(points[face].tolist())
        draw = ImageDraw.Draw(canvas)
        for outline, ink in zip(outlines, inks[shows].astype(int).tolist(), strict=True):
            draw.polygon(outline, tuple(ink))


def _turned(points: Floats, yaws: Floats) -> Floats:
    """Turns each row of points, [n,k,2 or 3], about z."""
    cos, sin = np.cos(yaws)[:, None], np.sin(yaws)[:, None]
    turned = points.copy()
    turned[..., 0] = cos * points[..., 0] - sin * points[..., 1]
    turned[..., 1] = sin * points[..., 0] + cos * points[..., 1]
    return turned


def _painting_order(view: _View, positions: Floats, yaws: Floats, sizes: Floats) -> Indices:
    """Each body's turn, which comes after that of every body that it may hide.

    Distance alone would put a long truck over a car beside its far end. Of two footprints that do
    not touch, one has an edge that separates them, and the one on the eye's side is in front.
    """
    centres = positions[:, :2] - view.eye[:2]
    corners = centres[:, None] + _turned(_FOOTPRINT * sizes[:, None, :2], yaws)
    outward = corners + np.roll(corners, 1, 1) - 2 * centres[:, None]  # [body,edge,2]
    edges = (outward * corners).sum(-1)
    beyond = (corners @ outward.reshape(-1, 2).T).min(1).reshape(-1, *edges.shape) > edges
    # [i,j]: body i is beyond an edge of body j, and the eye is beyond it too, or is not.
    in_front, behind = (beyond & (edges < 0)).any(2), (beyond & (edges >= 0)).any(2)
    bearings = np.angle((corners @ [1, 1j]) / (view.forward[:2] @ [1, 1j]))
    starts_before_end = bearings.min(1)[:, None] < bearings.max(1)
    hides = (in_front | behind.T) & starts_before_end & starts_before_end.T

    turns = np.zeros(len(centres), np.intp)
    waiting = np.ones(len(centres), bool)
    blockers = hides.sum(1) * 2 * VIEW_DISTANCE - np.linalg.norm(centres, axis=1)
    for turn in range(len(centres)):
        body = np.where(waiting, blockers, np.inf).argmin()
        turns[body], waiting[body] = turn, False
        blockers -= hides[:, body] * 2 * VIEW_DISTANCE
    return turns


def _inks(view: _View, light: Light, mesh: Mesh, normals: Floats, marks: Indices | int) -> Floats:
    """Red, green and blue, and in the fourth band a mark that says whose face it is."""
    distances = np.linalg.norm(mesh.corners[:, 0] - view.eye, axis=1)
    colours = light.shade(mesh.colours, normals, mesh.glow, distances)
    return np.column_stack([colours, np.broadcast_to(marks, len(mesh))])


def _paint_backdrop(view: _View, light: Light) -> Image.Image:
    """The sky and the grass, in bands above and below the horizon."""
    level = view.forward * [1, 1, 0]
    _, y, z = view.project(view.eye + level)
    rows = np.linspace(0, _CANVAS[1], 2 * _SKY_BANDS)
    drop = (rows - y / z) / _TO_CANVAS[1, 1]
    height = np.clip(-drop / 0.3, 0, 1)[:, None] ** 0.7
    sky = 255 * (height * light.zenith + (1 - height) * light.horizon)
    distances = view.eye[2] / np.maximum(drop, 1e-6)
    grass = light.shade(np.array([GRASS], float), np.eye(3)[2:], np.zeros(3), distances)
    canvas = Image.new("RGBX", _CANVAS, None)
    colours = np.where(drop[:, None] > 0, grass, sky).astype(int).tolist()
    tops = rows.astype(int).tolist()
    for top, bottom, colour in zip(tops, tops[1:], colours, strict=False):
        canvas.paste((*colour, 0), (0, top, _CANVAS[0], bottom))
    return canvas


def _paint_shadows(canvas: Image.Image, view: _View, light: Light, casters: Floats) -> None:
    on_ground = casters - casters[..., 2:] * light.to_sun / light.to_sun[2]
    mask = Image.new("L", _CANVAS)
    view.fill(mask, on_ground, np.full((len(casters), 1), 255 * light.shadow_opacity))
    if box := mask.getbbox():
        canvas.paste(_SHADOW_COLOUR, box, mask.crop(box))


def photograph(drive: Drive, camera_to_world: Floats, seconds: float) -> Photograph:
    view, light = _View(camera_to_world), drive.light
    canvas = _paint_backdrop(view, light)
    # No piece of the ground is wider than this many metres.
    ground = drive.ground[view.may_see(drive.ground.corners[:, 0], 40)]
    view.fill(canvas, ground.corners, _inks(view, light, ground, np.eye(3)[2:], 0))

    positions, yaws = drive.bodies_at(seconds)
    shadow_lengths = drive.sizes[:, 2] / light.to_sun[2]
    is_near = view.may_see(positions, drive.sizes[:, 0] + shadow_lengths)
    faces = np.flatnonzero(is_near[drive.body_of_face])
    mesh, owners = drive.mesh[faces], drive.body_of_face[faces]
    mesh = replace(
        mesh,
        corners=_turned(mesh.corners, yaws[owners]) + positions[owners, None],
        part_centres=_turned(mesh.part_centres[:, None], yaws[owners])[:, 0] + positions[owners],
    )
    normals = mesh.normals()
    _paint_shadows(
        canvas, view, light, mesh.corners[mesh.casts_shadow & (normals @ light.to_sun > 0)]
    )

    bodies = np.flatnonzero(is_near)
    turns, marks = np.zeros((2, len(positions)), np.intp)
    turns[bodies] = _painting_order(view, positions[bodies], yaws[bodies], drive.sizes[bodies])
    labelled = bodies[drive.labels[bodies] != SCENERY]
    marks[labelled] = 1 + np.arange(len(labelled))
    order = np.lexsort([-np.linalg.norm(mesh.part_centres - view.eye, axis=1), turns[owners]])
    order = order[((view.eye - mesh.corners[:, 0]) * normals).sum(1)[order] > 0]
    mesh = mesh[order]
    view.fill(canvas, mesh.corners, _inks(view, light, mesh, normals[order], marks[owners[order]]))

    sparse = canvas.resize(
        (WIDTH // PROBE_SPACING, HEIGHT // PROBE_SPACING), Image.Resampling.NEAREST
    )
    probes = np.append(NOTHING, labelled)[np.asarray(sparse.getchannel("X"))]
    return Photograph(canvas.reduce(_SUPERSAMPLING).convert("RGB"), probes)
