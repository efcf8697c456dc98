"""The Fourier basis (Konidaris, Osentoski and Thomas)."""

import math

import numpy as np
from numpy.typing import ArrayLike

from statevalue._support.arrays import Floats
from statevalue._support.keywords import public
from statevalue.learners.features.points import DenseMap, check_few_enough, checked_box, for_each_dimension


class Fourier(DenseMap):
    """cos(π c·x) for each vector c of whole numbers from 0 to `order`, where x is the state's place in the box."""

    @public
    def __init__(self, low: ArrayLike, high: ArrayLike, order: ArrayLike = 3) -> None:
        self.low, self.high = checked_box(low, high)
        self.dimensions = len(self.low)
        self.order = for_each_dimension("order", order, self.dimensions, least=0)
        sides = [each + 1 for each in self.order]
        self.size = check_few_enough(math.prod(sides), "order")
        frequencies = np.array(np.unravel_index(np.arange(self.size), sides))
        self._angles = np.pi * frequencies / (self.high - self.low)[:, None]

    def __repr__(self) -> str:
        return f"Fourier(low={self.low.tolist()}, high={self.high.tolist()}, order={self.order})"

    def at(self, points: Floats) -> Floats:
        angles: Floats = (points - self.low).dot(self._angles)
        return np.cos(angles, out=angles)
