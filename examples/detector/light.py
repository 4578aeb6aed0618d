"""The light of a drive: from noon to dusk, and from a clear sky to an overcast one."""

from dataclasses import dataclass

import numpy as np

from examples.demo.street import Floats

# For each hour: sunlight, ambient light, the sky overhead and the sky at the horizon, as RGB.
_NOON = [(0.50, 0.48, 0.42), (0.66, 0.69, 0.76), (0.30, 0.54, 0.90), (0.78, 0.87, 0.96)]
_EVENING = [(0.72, 0.50, 0.26), (0.60, 0.59, 0.68), (0.36, 0.52, 0.82), (1.00, 0.84, 0.66)]
_DUSK = [(0.16, 0.09, 0.07), (0.33, 0.34, 0.48), (0.10, 0.13, 0.32), (0.72, 0.46, 0.44)]
_OVERCAST = [(0.06, 0.06, 0.06), (0.80, 0.81, 0.84), (0.62, 0.65, 0.70), (0.82, 0.83, 0.85)]


@dataclass(frozen=True)
class Light:
    to_sun: Floats  # a unit vector in the world
    sunlight: Floats
    ambient: Floats
    zenith: Floats
    horizon: Floats
    visibility: float  # the metres over which haze leaves 1/e of a colour
    lamps: float  # how brightly lamps and windows shine, from 0 to 1

    @classmethod
    def random(cls, random: np.random.Generator) -> "Light":
        hour, cloud = random.uniform(0, 2), random.uniform() ** 3
        weights = np.maximum(1 - np.abs(hour - np.arange(3)), 0)
        clear = np.tensordot(weights, [_NOON, _EVENING, _DUSK], 1)
        overcast = np.multiply(_OVERCAST, weights @ [1, 0.85, 0.5])
        sunlight, ambient, zenith, horizon = (1 - cloud) * clear + cloud * overcast
        elevation, azimuth = np.radians(weights @ [62, 32, 24]), random.uniform(0, 2 * np.pi)
        to_sun = np.array([np.cos(azimuth), np.sin(azimuth), np.tan(elevation)]) * np.cos(elevation)
        return cls(to_sun, sunlight, ambient, zenith, horizon, 420 - 300 * cloud, weights[2])

    def shade(self, colours: Floats, normals: Floats, glow: Floats, distances: Floats) -> Floats:
        """What a camera sees of flat faces, in 0..255. A face's `glow` is its own light."""
        direct = np.maximum(normals @ self.to_sun, 0)[:, None] * self.sunlight
        # The sky lights a roof more than a wall, and walls differ so that corners show in shade.
        ambient = (0.88 + normals @ [0.05, 0.03, 0.12])[:, None] * self.ambient
        lit = colours * (direct + ambient) + self.lamps * glow
        clarity = np.exp(-distances / self.visibility)[:, None]
        return np.clip(clarity * lit + (1 - clarity) * 255 * self.horizon, 0, 255)

    @property
    def shadow_opacity(self) -> float:
        """The share of the ground's light that comes straight from the sun."""
        direct = self.sunlight.mean() * self.to_sun[2]
        return float(direct / (direct + self.ambient.mean()))
