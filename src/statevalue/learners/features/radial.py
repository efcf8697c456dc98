"""Gaussian bumps on a grid."""

import math

import numpy as np
from numpy.typing import ArrayLike

from statevalue._support.arrays import Floats
from statevalue._support.keywords import public
from statevalue.errors import check_positive
from statevalue.learners.features.points import DenseMap, check_few_enough, checked_box, for_each_dimension


class RadialBasis(DenseMap):
    """exp(−d² / 2·width²) for each of a grid of `centres` a side, from corner to corner of the box.

    The distance d is in units of the grid's spacing, so by default a bump reaches about as far as its neighbours.
    """

    @public
    def __init__(self, low: ArrayLike, high: ArrayLike, centres: ArrayLike = 6, width: float = 1.0) -> None:
        self.low, self.high = checked_box(low, high)
        self.dimensions = len(self.low)
        self.centres = for_each_dimension("centres", centres, self.dimensions, least=2)
        self.width = check_positive("width", width)
        self.size = check_few_enough(math.prod(self.centres), "centres")
        unit = self.width * math.sqrt(2)
        self._stretch = (np.array(self.centres) - 1) / (self.high - self.low) / unit
        self._ticks = [np.arange(count) / unit for count in self.centres]

    def __repr__(self) -> str:
        box = f"low={self.low.tolist()}, high={self.high.tolist()}"
        return f"RadialBasis({box}, centres={self.centres}, width={self.width})"

    def at(self, points: Floats) -> Floats:
        """A bump is a product of one for each dimension, which spares most of the exponentials."""
        place = (points - self.low) * self._stretch
        many = points.shape[:-1]
        bumps = np.ones((*many, 1))
        for axis, ticks in enumerate(self._ticks):
            along = np.exp(-np.square(place[..., axis, None] - ticks))
            bumps = (bumps[..., None] * along[..., None, :]).reshape(*many, -1)
        return bumps
