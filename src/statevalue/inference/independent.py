"""The interval for the difference of two estimates from separate data, from their own intervals.

Newcombe (1998), "Interval estimation for the difference between independent proportions: comparison of eleven methods".
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from statevalue.inference.constants import FEWEST_TO_SHOW_SPREAD
from statevalue.inference.intervals import Interval


class _Reach(NamedTuple):
    stderr: float
    below: float
    above: float


def difference_of_independent(first: Interval, first_size: float, second: Interval, second_size: float) -> Interval:
    """The sizes are those of the two samples."""
    own = _reach(first, first_size, second, second_size)
    others = _reach(second, second_size, first, first_size)
    gap = first.value - second.value
    lower = gap - math.hypot(own.below, others.above)
    upper = gap + math.hypot(own.above, others.below)
    return Interval(gap, math.hypot(own.stderr, others.stderr), lower, upper, first.level)


def _reach(own: Interval, size: float, other: Interval, other_size: float) -> _Reach:
    """A sample that is tiny or shows no spread, such as one with no sale yet, may vary as much as the other does."""
    scale = math.sqrt(other_size / max(size, 1))
    if math.isnan(own.stderr) or (size < FEWEST_TO_SHOW_SPREAD and own.stderr < scale * other.stderr):
        return _Reach(scale * other.stderr, scale * (other.value - other.lower), scale * (other.upper - other.value))
    return _Reach(own.stderr, own.value - own.lower, own.upper - own.value)


def sum_of(parts: Sequence[Interval]) -> Interval:
    """The sum of figures whose errors may all go the same way."""
    figures = np.sum([(each.value, each.stderr, each.lower, each.upper) for each in parts], axis=0).tolist()
    return Interval(figures[0], figures[1], figures[2], figures[3], parts[0].level)
