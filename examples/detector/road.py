"""A winding road. A place on it is a station along its centre line, and an offset to the left."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from examples.demo.street import ASPHALT, PAVING, RED, WHITE, YELLOW, Floats
from examples.detector.mesh import Mesh, Span

LANE_WIDTH, PAVEMENT_WIDTH = 3.5, 4.2
_SEGMENT = 4.0  # metres of road that are painted as one straight piece
_MARGIN = 1000.0  # metres of centre line beyond each end of the paint, for traffic that is to come


@dataclass(frozen=True)
class Side:
    """One half of the cross-section. Distances are from the centre line."""

    sign: int  # 1 for the left, and -1 for the right
    lanes: int
    cycle_lane: float  # its width, or 0
    nose_in: bool  # whether cars park across the road's direction

    @property
    def bays(self) -> Span:
        start = self.lanes * LANE_WIDTH + self.cycle_lane
        return start, start + (5.4 if self.nose_in else 2.7)

    @property
    def kerb(self) -> float:
        return self.bays[1]


class Road:
    """It is painted between the stations `extent`. Traffic keeps to the right."""

    def __init__(self, random: Generator, extent: Span) -> None:
        self.extent = extent
        self.sides = [
            Side(
                sign,
                int(random.integers(1, 3)),
                float(random.choice([0, 1.5])),
                random.uniform() < 0.3,
            )
            for sign in (1, -1)
        ]
        # The tightest bend has a radius of 40 m.
        swing, wavelength = random.uniform(0.1, 0.75), random.uniform(190, 300)
        bearing, phase = random.uniform(0, 2 * np.pi, 2)
        self._stations = np.arange(extent[0] - _MARGIN, extent[1] + _MARGIN, 0.25)
        self._headings = bearing + swing * np.sin(2 * np.pi * self._stations / wavelength + phase)
        self._centre = 0.25 * np.cumsum(np.exp(1j * self._headings))
        self._asphalt = np.multiply(ASPHALT, random.uniform(0.95, 1.5))
        self._paving = np.multiply(PAVING, random.uniform(0.95, 1.2))

    def heading(self, station: ArrayLike) -> Floats:
        return np.asarray(np.interp(np.asarray(station, float), self._stations, self._headings))

    def position(self, station: ArrayLike, offset: ArrayLike) -> Floats:
        """In the world, [...,3]."""
        centre = np.interp(np.asarray(station, float), self._stations, self._centre)
        point = centre + 1j * np.exp(1j * self.heading(station)) * np.asarray(offset)
        return np.stack([point.real, point.imag, np.zeros_like(point.real)], -1)

    def advance(self, station: float, offset: float, metres: float) -> float:
        """The station `metres` further on, for a path that is shorter on the inside of a bend."""
        curvature = self.heading(station + metres / 2 + 1) - self.heading(station + metres / 2)
        return float(station + metres / max(1 - float(curvature) * offset, 0.4))

    def bay_stations(self, side: Side) -> Floats:
        """Where the lines between parking bays are."""
        stations = [self.extent[0]]
        while stations[-1] < self.extent[1]:
            middle = side.sign * sum(side.bays) / 2
            stations.append(self.advance(stations[-1], middle, 2.9 if side.nose_in else 6.2))
        return np.array(stations)

    def _patches(self, starts: Floats, length: float, offsets: Span, colour: ArrayLike) -> Mesh:
        right, left = sorted(offsets)
        stations = starts[:, None] + [0, length, length, 0]
        return Mesh.of(self.position(stations, [right, right, left, left]), colour)

    def _strip(self, offsets: Span, colour: ArrayLike) -> Mesh:
        return self._patches(np.arange(*self.extent, _SEGMENT), _SEGMENT, offsets, colour)

    def _markings(self, side: Side) -> list[Mesh]:
        def between(near: float, far: float) -> Span:
            return side.sign * near, side.sign * far

        edge = side.lanes * LANE_WIDTH
        meshes = [self._strip(between(edge, side.bays[0]), RED)] if side.cycle_lane else []
        meshes += [
            self._strip(between(side.kerb, side.kerb + 0.25), 1.2 * self._paving),
            self._strip(between(edge - 0.07, edge + 0.07), WHITE),
            self._patches(self.bay_stations(side), 0.12, between(*side.bays), WHITE),
        ]
        if side.lanes == 2:
            line = between(LANE_WIDTH - 0.07, LANE_WIDTH + 0.07)
            meshes.append(self._patches(np.arange(*self.extent, 6.0), 2.5, line, WHITE))
        return meshes

    def paint(self, random: Generator) -> Mesh:
        """The ground's faces, in the world and in the order to paint them."""
        left, right = self.sides
        meshes = [
            self._strip((-right.kerb - PAVEMENT_WIDTH, left.kerb + PAVEMENT_WIDTH), self._paving),
            self._strip((-right.kerb, left.kerb), self._asphalt),
            *self._markings(left),
            *self._markings(right),
            self._strip((-0.1, 0.1), YELLOW),
        ]
        crossings = np.arange(self.extent[0] + random.uniform(0, 90), self.extent[1], 90)
        lanes = -right.lanes * LANE_WIDTH + 0.2, left.lanes * LANE_WIDTH - 0.2
        meshes.append(self._patches(crossings - 0.6, 4.7, lanes, self._asphalt))
        for offset in np.arange(lanes[0] + 0.2, lanes[1] - 0.5, 1.1):
            meshes.append(self._patches(crossings, 3.5, (offset, offset + 0.55), WHITE))
        return Mesh.join(meshes)
