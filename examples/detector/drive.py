"""A drive: a road, its light, everything on it, and the vehicle's path, all made from one seed."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from examples.demo.street import Floats
from examples.detector import shapes
from examples.detector.light import Light
from examples.detector.mesh import Mesh
from examples.detector.road import LANE_WIDTH, PAVEMENT_WIDTH, Road, Side
from examples.detector.shapes import Shape

VIEW_DISTANCE = 100.0  # metres; nothing further away is drawn
_TOP_SPEED = 14.0  # of a lane's traffic, in metres a second
_SURGE_RATE = 0.6  # radians a second: each vehicle speeds up and slows down every ten seconds
_SWAY_DEGREES = 0.15  # of the vehicle's pitch and roll


class Motion(NamedTuple):
    """A body's path along the road. The fields are numbers, or arrays for many bodies."""

    station: float
    offset: float
    yaw: float = 0  # from the road's heading
    speed: float = 0
    surge: float = 0  # how many metres it gains and loses on that steady speed
    phase: float = 0

    def at(self, road: Road, seconds: float) -> tuple[Floats, Floats]:
        """Its position and its yaw in the world."""
        surge = self.surge * np.sin(_SURGE_RATE * seconds + self.phase)
        station = self.station + self.speed * seconds + surge
        return road.position(station, self.offset), road.heading(station) + self.yaw


type Bodies = Iterator[tuple[Shape, Motion]]


def _driving(random: Generator, station: float, offset: float, speed: float) -> Motion:
    surge = random.uniform(0, min(2.5, abs(speed) / 2))
    return Motion(station, offset, np.pi * (offset > 0), speed, surge, random.uniform(0, 2 * np.pi))


def _lane_speed(random: Generator) -> float:
    """One lane in ten is at a standstill."""
    return random.uniform(2, _TOP_SPEED) if random.uniform() < 0.9 else 0


def _traffic(random: Generator, road: Road, side: Side, ego: Motion, seconds: float) -> Bodies:
    for lane in range(side.lanes):
        offset = side.sign * (lane + 0.5) * LANE_WIDTH
        is_ours = offset == ego.offset
        speed = ego.speed if is_ours else -side.sign * _lane_speed(random)
        station = road.extent[0] - max(speed, 0) * seconds
        while station < road.extent[1] - min(speed, 0) * seconds:
            station += 14 + random.exponential(20)
            if not (is_ours and abs(station - ego.station) < 13):
                make = shapes.truck if random.uniform() < 0.22 else shapes.car
                yield make(random), _driving(random, station, offset + random.normal(0, 0.2), speed)


def _parked(random: Generator, road: Road, side: Side) -> Bodies:
    lines, offset = road.bay_stations(side), side.sign * sum(side.bays) / 2
    occupancy = random.uniform(0.1, 0.35 if side.nose_in else 0.55)
    bay = 0
    while bay < len(lines) - 2:
        is_truck = not side.nose_in and random.uniform() < 0.15
        bays = 2 if is_truck else 1
        if random.uniform() < occupancy:
            turn = random.choice([-0.5, 0.5]) if side.nose_in else float(side.sign > 0)
            station = (lines[bay] + lines[bay + bays]) / 2 + random.normal(0, 0.1)
            place = Motion(station, offset, np.pi * turn + random.normal(0, 0.03))
            yield (shapes.truck if is_truck else shapes.car)(random), place
        bay += bays


def _pedestrians(random: Generator, road: Road, side: Side) -> Bodies:
    station, mean_gap = road.extent[0], random.uniform(6, 20)
    while (station := station + 2 + random.exponential(mean_gap)) < road.extent[1]:
        # They stand by the kerb, and walk each way on a line of its own.
        direction = int(random.integers(-1, 2))
        from_kerb = (0.8, 2.0, 3.3)[direction] + random.uniform(-0.25, 0.25)
        yaw = np.pi * (direction < 0) if direction else random.uniform(0, 2 * np.pi)
        speed = direction * random.uniform(0.9, 1.8)
        motion = Motion(station, side.sign * (side.kerb + from_kerb), yaw, speed)
        yield shapes.pedestrian(random, walking=direction != 0), motion


def _scenery(random: Generator, road: Road, side: Side) -> Bodies:
    verge = side.kerb + PAVEMENT_WIDTH
    station, offset = road.extent[0], side.sign * (verge + 1)
    while (station := road.advance(station, offset, random.uniform(6, 18))) < road.extent[1]:
        shape = shapes.tree(random) if random.uniform() < 0.7 else shapes.street_lamp()
        yield shape, Motion(station, offset)
    station, offset = road.extent[0], side.sign * (verge + random.uniform(8, 11))
    while station < road.extent[1]:
        shape = shapes.building(random)
        half_plot = shape.size[0] / 2 + random.uniform(1, 3)
        middle = road.advance(station, offset, half_plot)
        if random.uniform() < 0.85:
            yield shape, Motion(middle, offset)
        station = road.advance(middle, offset, half_plot)


class Drive:
    """It lasts from time 0 to `seconds`. Arrays have a row for each body."""

    def __init__(self, seed: Sequence[int], seconds: float) -> None:
        random = np.random.default_rng(seed)
        self.light = Light.random(random)
        speed = _lane_speed(random)
        self._road = road = Road(random, (-VIEW_DISTANCE, VIEW_DISTANCE + speed * seconds))
        self.ground = road.paint(random)
        lane = random.integers(road.sides[1].lanes)
        self._ego = _driving(random, 0, -(lane + 0.5) * LANE_WIDTH, speed)

        bodies: list[tuple[Shape, Motion]] = []
        for side in road.sides:
            bodies += _traffic(random, road, side, self._ego, seconds)
            for place in (_parked, _pedestrians, _scenery):
                bodies += place(random, road, side)
        self.sizes = np.array([shape.size for shape, _ in bodies])
        self.labels = np.array([shape.label for shape, _ in bodies])
        self.mesh = Mesh.join(shape.mesh for shape, _ in bodies)  # in each body's own frame
        self.body_of_face = np.repeat(range(len(bodies)), [len(shape.mesh) for shape, _ in bodies])
        self._motions = Motion(*np.array([motion for _, motion in bodies]).T)

    def bodies_at(self, seconds: float) -> tuple[Floats, Floats]:
        """Their positions on the ground, and their yaws, in the world."""
        return self._motions.at(self._road, seconds)

    def velocities_at(self, seconds: float) -> Floats:
        half_step = 0.05
        before, after = (self.bodies_at(seconds + step)[0] for step in (-half_step, half_step))
        return (after - before) / (2 * half_step)

    def ego_to_world(self, seconds: float) -> Floats:
        position, yaw = self._ego.at(self._road, seconds)
        sway = np.radians(_SWAY_DEGREES) * self._ego.speed / _TOP_SPEED
        pitch, roll = sway * np.sin(np.array([4.1, 2.9]) * seconds + self._ego.phase)
        pose = np.eye(4)
        pose[:3, :3] = Rotation.from_euler("ZYX", [yaw, pitch, roll]).as_matrix()
        pose[:3, 3] = position
        return pose
