"""The unit of a data set's timestamps. The schema says microseconds, but converters differ."""

import math
from collections.abc import Sequence
from fractions import Fraction
from itertools import pairwise
from statistics import median_low

from bevserve.errors import InputError
from bevserve.logs.timeline import END_OF_TIME

NANOSECONDS = {"us": 10**3, "ms": 10**6, "ns": 1, "s": 10**9}  # in each unit, the likeliest first
_NAMES = {"ms": "milliseconds", "ns": "nanoseconds", "s": "seconds"}
_DATES = 9e8, 4.2e9  # seconds since 1970: about the years 2000 to 2100
_INTERVALS = 0.005, 30  # seconds between key frames


def _unit_that_fits(value: float, seconds: tuple[float, float]) -> str | None:
    fitting = (u for u, ns in NANOSECONDS.items() if seconds[0] <= value * ns / 1e9 <= seconds[1])
    return next(fitting, None)


def choose_unit(times: Sequence[float], matters: bool) -> str:
    """From the first samples' times, which rise. Refuses a doubtful one, if it `matters`."""
    if not times:
        return "us"
    intervals = [later - earlier for earlier, later in pairwise(times) if later > earlier]
    unit = _unit_that_fits(median_low(times), _DATES)
    if unit == "ns":  # as microseconds, they would be 50,000 years from now
        return unit
    if unit is None and intervals:
        unit = _unit_that_fits(median_low(intervals), _INTERVALS)
    if unit in _NAMES and matters:
        raise InputError(
            f"its timestamps, such as {times[0]}, look like {_NAMES[unit]}, and the schema has "
            f"microseconds; give --time-unit {unit}, or --time-unit us if they are microseconds"
        )
    return "us"


def to_nanoseconds(time: object, unit: str) -> int | None:
    """None for what is no time. A fraction of a microsecond is only a float's rounding."""
    if not isinstance(time, int | float) or (isinstance(time, float) and not math.isfinite(time)):
        return None
    step = min(NANOSECONDS[unit], NANOSECONDS["us"])
    nanoseconds = round(Fraction(time) * NANOSECONDS[unit] / step) * step
    return nanoseconds if abs(nanoseconds) < END_OF_TIME else None
