"""Tests whether a grouping of steps predicts anything that their state does not.

Within each state, pairs of steps in the same group are compared with all pairs. The statistic is Pearson's χ² where
counts are large. Its mean and variance under shuffling within states are exact for any counts, so a sparse table
raises no false alarm. They follow from U-centring the two pairwise kernels (Székely and Rizzo's term).
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from statevalue._support.arrays import Floats, Ints, ratio, sum_by
from statevalue._support.key_index import KeyIndex

_DAMPING = 5.0  # added to a category's count, so that one coincidence between rare ones cannot decide the test
_CLIP = 3.0  # standard deviations; heavy tails would do the same


@dataclass(frozen=True)
class Evidence:
    """A statistic of mean 0 and known variance if the grouping is idle. Evidence from separate tests adds up."""

    statistic: float = 0.0
    variance: float = 0.0
    steps: int = 0  # those that could have shown a difference

    def __add__(self, other: "Evidence") -> "Evidence":
        return Evidence(self.statistic + other.statistic, self.variance + other.variance, max(self.steps, other.steps))

    @property
    def p_value(self) -> float:
        freedom = self.variance / 2  # of the χ² with the same variance
        return float(chdtrc(freedom, max(self.statistic + freedom, 0.0))) if freedom > 1e-9 else 1.0


def cells_of(first: Ints, second: Ints) -> tuple[Ints, Ints]:
    """Number the distinct pairs. Return each entry's number, and one entry for each number."""
    return KeyIndex().add((first.astype(np.int64) << 32 | second.astype(np.uint32)).view(np.uint64))


@dataclass(frozen=True)
class _Kernel:
    """Sums of a symmetric function of two different steps of one state."""

    by_step: Floats  # over the other step
    total: Floats  # over all pairs, for each state
    squares: Floats


def _same_cell(state: Ints, cell: Ints, size: int) -> tuple[_Kernel, Floats]:
    members = sum_by(cell, None, 0)[cell]
    weight = 1 / (members + _DAMPING)
    by_step = weight * (members - 1)
    return _Kernel(by_step, sum_by(state, by_step, size), sum_by(state, weight * by_step, size)), weight


def _evidence(state: Ints, size: int, first: _Kernel, second: _Kernel, products: Floats) -> Evidence:
    steps = sum_by(state, None, size)
    n = np.maximum(steps, 4)

    def centred(pairs: Floats, one: _Kernel, other: _Kernel) -> Floats:
        mixed = sum_by(state, one.by_step * other.by_step, size)
        return np.asarray(pairs - 2 * mixed / (n - 2) + one.total * other.total / ((n - 1) * (n - 2)))

    own = [centred(kernel.squares, kernel, kernel) for kernel in (first, second)]
    usable = (steps >= 4) & (own[0] > 1e-9 * first.squares) & (own[1] > 1e-9 * second.squares)
    statistic, variance = n * centred(products, first, second), 2 * n * own[0] * own[1] / (n - 3)
    return Evidence(float(statistic[usable].sum()), float(variance[usable].sum()), int(steps[usable].sum()))


def on_categories(state: Ints, group: Ints, category: Ints) -> Evidence:
    if not len(state):
        return Evidence()
    size, group_cell = int(state.max()) + 1, cells_of(state, group)[0]
    (first, weight), (second, other_weight) = (
        _same_cell(state, group_cell, size),
        _same_cell(state, cells_of(state, category)[0], size),
    )
    both = cells_of(group_cell, category)[0]
    return _evidence(
        state, size, first, second, sum_by(state, weight * other_weight * (sum_by(both, None, 0)[both] - 1), size)
    )


def on_numbers(state: Ints, group: Ints, numbers: Floats) -> Evidence:
    if not len(state):
        return Evidence()
    size, cell = int(state.max()) + 1, cells_of(state, group)[0]
    steps = sum_by(state, None, size)

    def standardised(y: Floats) -> Floats:
        deviation = y - ratio(sum_by(state, y, size), steps)[state]
        squares = sum_by(state, deviation**2, size)
        return deviation * ratio(1.0 * (squares > 1e-24 * sum_by(state, y**2, size)), np.sqrt(squares))[state]

    limit = _CLIP / np.sqrt(steps[state])
    y = standardised(np.clip(standardised(numbers), -limit, limit))
    squares, (first, weight) = sum_by(state, y**2, size), _same_cell(state, cell, size)
    second = _Kernel(-(y**2), -squares, squares**2 - sum_by(state, y**4, size))
    return _evidence(state, size, first, second, sum_by(state, weight * y * (sum_by(cell, y, 0)[cell] - y), size))


def spread_of_group_means(state: Ints, group: Ints, numbers: Floats) -> float:
    """Return how far groups' true means lie from their state's, as a root mean square with the noise taken out."""
    cell, members = cells_of(state, group)
    size, in_cell = int(state.max()) + 1, sum_by(cell, None, 0)
    cell_mean, steps = (sum_by(cell, numbers, 0) / in_cell)[cell], sum_by(state, None, size)
    groups = sum_by(state[members], None, size)
    between = sum_by(state, (cell_mean - ratio(sum_by(state, numbers, size), steps)[state]) ** 2, size)
    noise = ratio(sum_by(state, (numbers - cell_mean) ** 2, size), steps - groups) * (groups - 1)
    usable = steps > groups
    return float(np.sqrt(max((between - noise)[usable].sum(), 0.0) / (steps[usable].sum() or 1.0)))
