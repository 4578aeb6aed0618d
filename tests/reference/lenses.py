"""The ray that a lens shows at a point of its image.

A point (x, y) in normalised coordinates is the complex number x + iy, and so is the ray (x, y, 1).
NaN stands for no ray.
"""

import numpy as np
from numpy.polynomial import Polynomial

WIDEST_FISHEYE_ANGLE = np.radians(89)
WIDEST_PERSPECTIVE_RADIUS = 4


def _in_squares(*coefficients):
    """1 + c1 t^2 + c2 t^4 + ..."""
    return Polynomial([1, *coefficients])(Polynomial([0, 0, 1]))


def _first_root(polynomial, limit):
    """The least positive one, or `limit` if that is less."""
    roots = polynomial.trim().roots()
    return min([limit, *roots[np.isreal(roots) & (roots.real > 0)].real])


class _Curve:
    """t * above(t) / below(t), from 0 to `end`, where it stops rising or reaches `limit`."""

    def __init__(self, above, below, limit):
        self._above, self._below = above, below
        top = above * Polynomial([0, 1])
        self.end = _first_root(top.deriv() * below - top * below.deriv(), limit)
        if _first_root(below, limit) < limit:
            raise NotImplementedError("the reference does not bridge a lens's poles")

    def gain(self, t):
        return self._above(t) / self._below(t)

    def solve(self, values):
        """By bisection. A value that the curve never reaches gives NaN."""
        t = np.zeros(values.shape)
        for halvings in range(1, 54):
            further = t + self.end / 2**halvings
            t = np.where(further * self.gain(further) <= values, further, t)
        return np.where(values <= self.end * self.gain(self.end), t, np.nan)


def _direction(points):
    return np.exp(1j * np.angle(points))


def _fisheye(points, *k):
    curve = _Curve(_in_squares(*k), _in_squares(), WIDEST_FISHEYE_ANGLE)
    return np.tan(curve.solve(abs(points))) * _direction(points)


def _perspective(points, k1, k2, p1, p2, k3=0, k4=0, k5=0, k6=0):
    curve = _Curve(_in_squares(k1, k2, k3), _in_squares(k4, k5, k6), WIDEST_PERSPECTIVE_RADIUS)
    tangential = complex(p2, p1)

    def miss(rays):
        """How far from `points` OpenCV's model shows these rays."""
        shift = 2 * tangential * abs(rays) ** 2 + tangential.conjugate() * rays**2
        return rays * curve.gain(abs(rays)) + shift - points

    def cross(a, b):
        return (a.conjugate() * b).imag

    # Newton's method, from the rays that the radial terms alone would give. The tangential ones
    # can leave a pixel near the curve's end with no ray, and the last line drops what it found.
    rays, nudge = curve.solve(abs(points)) * _direction(points), 1e-7
    with np.errstate(all="ignore"):
        for _ in range(12):
            error = miss(rays)
            by_x, by_y = ((miss(rays + step) - error) / nudge for step in (nudge, nudge * 1j))
            rays = rays - (cross(error, by_y) + 1j * cross(by_x, error)) / cross(by_x, by_y)
        return np.where((abs(miss(rays)) < 1e-10) & (abs(rays) <= curve.end), rays, np.nan)


_MODELS = {"equidistant": _fisheye, "plumb_bob": _perspective, "rational_polynomial": _perspective}


def rays_at(points, lens):
    """`lens` is a camera's `distortion`, or None for a pinhole."""
    return _MODELS[lens["model"]](points, *lens["coefficients"]) if lens else points
