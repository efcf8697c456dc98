"""A second forecast of purchase days, from a Markov chain on recency, decayed frequency and age.

The chance of buying in a period is a logistic regression on the logarithms of those three, and the further purchase
days in such a period are a Poisson regression. The chain runs on a grid, and interpolates between its nodes.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from statevalue._support.arrays import Array, Floats, sum_by
from statevalue._support.graphs import Sparse
from statevalue.models.purchases.histories import Histories

# A judgement. What is left of a purchase day's weight in the frequency a period later.
_DECAY = 0.9
# A judgement. These are added before taking logarithms of the recency, the frequency and the age.
_OFFSETS = np.array([1.0, 0.05, 1.0])
_PERIODS = np.array([0.0, 1, 2, 3, 4, 6, 9, 13, 19, 28, 42, 64, 100, 160, 400])
_GRID = (_PERIODS, np.append(0.0, np.geomspace(0.02, 320, 23)), _PERIODS)
_MOST_STEPS, _CLOSE_ENOUGH = 25, 0.01
# For speed. The regressions are fitted to about so many periods of customers.
_MOST_PERIODS = 120_000


class Recent(NamedTuple):
    """Where some customers stand."""

    recency: Array
    frequency: Array
    age: Array

    @classmethod
    def of(cls, histories: Histories) -> "Recent":
        spending, now = histories.spending, histories.periods.count - 1
        frequency = sum_by(spending.episode, spending.usual * _DECAY ** (now - spending.time), len(histories))
        return cls(now - spending.time[histories.first + histories.entries - 1], frequency, histories.age)

    def features(self) -> Floats:
        return np.vstack([np.ones(len(self.age)), np.log(np.array(self) + _OFFSETS[:, None])])

    def on_the_grid(self) -> Sparse:
        """Share each customer among the eight nodes around them."""
        sides = []
        for place, nodes in zip(self, _GRID, strict=True):
            between = np.interp(place, nodes, np.arange(len(nodes)))
            below = np.minimum(between.astype(np.int32), len(nodes) - 2)
            sides.append([(below, 1 + below - between), (below + 1, between - below)])
        shape = tuple(map(len, _GRID))
        corners = list(product(*sides))
        node = np.column_stack([np.ravel_multi_index([each for each, _ in corner], shape) for corner in corners])
        share = np.column_stack([np.prod([each for _, each in corner], axis=0) for corner in corners])
        return sp.csr_array(
            (share.ravel(), node.ravel(), np.arange(0, node.size + 1, len(corners))), (len(node), np.prod(shape))
        )


class RecencyChain:
    def __init__(self, sample: Histories) -> None:
        before, days = _each_period(sample)
        features, bought = before.features(), days > 0
        buying = _regression(features, bought.astype(np.float64), is_logistic=True)
        more = _regression(features[:, bought], days[bought] - 1, is_logistic=False)

        nodes = Recent(*(each.ravel() for each in np.meshgrid(*_GRID, indexing="ij")))
        chance = 1 / (1 + np.exp(-buying @ nodes.features()))
        if_buying = np.minimum(1 + np.exp(more @ nodes.features()), days.max(initial=1))
        self._days = chance * if_buying
        silent = Recent(nodes.recency + 1, _DECAY * nodes.frequency, nodes.age + 1)
        active = Recent(0 * nodes.recency, silent.frequency + if_buying, silent.age)
        self._moves = sp.diags_array(1 - chance) @ silent.on_the_grid() + sp.diags_array(chance) @ active.on_the_grid()

    def days(self, periods: int) -> Floats:
        """The expected purchase days in each coming period, from each node."""
        days = [self._days]
        for _ in range(periods - 1):
            days.append(self._moves @ days[-1])
        return np.array(days)


def _each_period(sample: Histories) -> tuple[Recent, Floats]:
    """How each customer stood before each period after their first, and their purchase days in it."""
    stride = int(sample.age.sum() // _MOST_PERIODS + 1)
    sample = sample.take(np.arange(stride // 2, len(sample), stride))
    spending, count = sample.spending, sample.periods.count
    days = np.zeros((count, len(sample)))
    days[spending.time, spending.episode] = spending.usual
    recency, frequency = np.zeros((2, count, len(sample)))
    for period in range(1, count):
        recency[period] = (recency[period - 1] + 1) * (days[period - 1] == 0)
        frequency[period] = _DECAY * frequency[period - 1] + days[period - 1]
    age = sample.age - np.arange(count, 0, -1)[:, None]
    return Recent(recency[age >= 0], frequency[age >= 0], age[age >= 0]), days[age >= 0]


def _regression(features: Floats, outcome: Floats, *, is_logistic: bool) -> Floats:
    """Newton's method, with a standard normal prior for each slope."""
    precision = np.diag([0.01, *np.ones(len(features) - 1)])
    weights = np.zeros(len(features))
    weights[0] = np.log((outcome.sum() + 0.5) / (len(outcome) + 1))
    for _ in range(_MOST_STEPS):
        mean = variance = np.exp(weights @ features)
        if is_logistic:
            mean = mean / (1 + mean)
            variance = mean * (1 - mean)
        gradient = features @ (outcome - mean) - precision @ weights
        change = np.linalg.solve(features * variance @ features.T + precision, gradient)
        weights += change / max(1.0, np.abs(change).max() / 2)
        if gradient @ change < _CLOSE_ENOUGH:
            break
    return weights
