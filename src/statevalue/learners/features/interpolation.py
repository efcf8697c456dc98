"""Boyan's features."""

import numpy as np
import scipy.sparse as sp

from statevalue._support.graphs import Sparse
from statevalue._support.keywords import public
from statevalue.errors import check_whole
from statevalue.learners.features.maps import FeatureMap, ManyStates
from statevalue.learners.features.points import as_points, checked_box


class Interpolation(FeatureMap):
    """Boyan's features: `size` evenly spaced knots from `low` to `high`, and a state shared between its two nearest."""

    @public
    def __init__(self, low: float, high: float, size: int) -> None:
        checked_box(low, high)
        self.low = low
        self.high = high
        self.size = check_whole("size", size, 2)

    def __repr__(self) -> str:
        return f"Interpolation(low={self.low}, high={self.high}, size={self.size})"

    def rows(self, states: ManyStates) -> Sparse:
        place = np.clip((as_points(states, 1) - self.low) * (self.size - 1) / (self.high - self.low), 0, self.size - 1)
        left = np.minimum(place.astype(np.int64), self.size - 2)
        shares = np.hstack([1 - (place - left), place - left])
        knots = left + np.arange(2)
        return sp.csr_array((shares.ravel(), knots.ravel(), np.arange(len(place) + 1) * 2), (len(place), self.size))
