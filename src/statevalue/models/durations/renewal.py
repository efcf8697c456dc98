"""Solves Markov renewal equations on a grid of times, for waits that are uniform in bands.

Each unknown X is taken as 0 before the time 0, and as linear between the grid's times. Its mean over a band is then a
difference of its integral, so a step costs the same however long the waits are.

Çinlar (1969), "Markov renewal theory".
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from statevalue._support.arrays import Floats, Ints, ratio
from statevalue.models.durations.bands import ROUNDING
from statevalue.models.durations.blocks import BlockSolver

NEARLY_ONE = 1 - 1e-14  # keeps a loop that takes no time from making a system singular


class Grid(NamedTuple):
    end: float
    steps: int

    @property
    def spacing(self) -> float:
        return self.end / self.steps

    @property
    def times(self) -> Floats:
        return np.linspace(0, self.end, self.steps + 1)


class Lags(NamedTuple):
    """The mean of X(t − τ) over a band of τ is a sum of two terms, one for each end of the band.

    Each is `of_integral`·∫X + `of_first`·X at the grid time that is `lag` steps back, plus `of_next`·X a step later.
    """

    lag: Ints
    of_integral: Floats
    of_first: Floats
    of_next: Floats

    @classmethod
    def of(cls, low: Floats, high: Floats, grid: Grid) -> "Lags":
        back = np.minimum(np.stack([low, high]) / grid.spacing, grid.steps + 2)
        lag = np.ceil(back * (1 - ROUNDING))
        past = np.maximum(lag - back, 0)
        is_point = high - low <= ROUNDING * grid.spacing
        slope = ratio(np.array([[1.0], [-1.0]]), np.where(is_point, 0.0, high - low))
        of_next = slope * grid.spacing * past**2 / 2
        of_first = slope * grid.spacing * past - of_next
        of_first[0, is_point], of_next[0, is_point] = 1 - past[0, is_point], past[0, is_point]
        return cls(lag.astype(np.intp), slope, of_first, of_next)


@dataclass(frozen=True, eq=False)
class Curves:
    """Functions of time, by grid time, slot and column."""

    grid: Grid
    heights: Floats  # with a spare time at the end
    integrals: Floats

    @classmethod
    def of(cls, grid: Grid, heights: Floats) -> "Curves":
        integrals = (np.cumsum(heights, axis=0) - (heights + heights[0]) / 2) * grid.spacing
        return cls(grid, np.concatenate([heights, heights[-1:]]), integrals)

    def means(self, slot: Ints, lags: Lags, step: int) -> Floats:
        """Return the mean of X(t − τ) for some slots, each with a band of τ, at one of the grid's times t."""
        slots, columns = self.heights.shape[1:]
        back = step - lags.lag
        place = np.maximum(back, 0) * slots + slot
        heights, integrals = self.heights.reshape(-1, columns), self.integrals.reshape(-1, columns)
        terms = lags.of_integral[..., None] * integrals.take(place, axis=0)
        terms += lags.of_first[..., None] * heights.take(place, axis=0)
        terms += lags.of_next[..., None] * heights.take(place + slots, axis=0)
        terms *= back[..., None] >= 0
        return np.asarray(terms[0] + terms[1])


class Renewal(NamedTuple):
    """X(t) = f(t) + B·U̅(t), where U(t) = A·X(t) + g(t), and U̅ is each slot's mean of U(t − τ) over its band."""

    into_slots: sp.csr_array  # A
    out_of_slots: sp.csr_array  # B
    low: Floats
    high: Floats
    level: Ints  # of each row, as `BlockSolver` takes it

    def solve(
        self, grid: Grid, forcing: Floats, of_slots: Callable[[int], Floats | float] = lambda _: 0.0
    ) -> tuple[Floats, Curves]:
        """Take f by grid time, row and column, and g for each step. Return X in the shape of f, and U."""
        lags = Lags.of(self.low, self.high, grid)
        shape = (len(self.low), forcing.shape[2])
        curves = Curves(grid, np.zeros((grid.steps + 2, *shape)), np.zeros((grid.steps + 1, *shape)))
        slots = np.arange(len(self.low))
        solved = np.empty_like(forcing)
        for step in range(grid.steps + 1):
            half_step = grid.spacing / 2 * (step > 0)
            if step < 2:  # a wait shorter than a step ties X(t) to itself, in the same way from the second time on
                tied = (lags.lag == 0) * (lags.of_integral * half_step + lags.of_first)
                tied = (tied + (lags.lag == 1) * lags.of_next * step).sum(axis=0)
                loop = self.out_of_slots @ sp.diags_array(tied * NEARLY_ONE) @ self.into_slots
                factors = BlockSolver(loop, self.level)
            curves.heights[step] = of_slots(step)
            earlier = curves.integrals[step - 1] + half_step * curves.heights[step - 1] if step else 0.0
            curves.integrals[step] = earlier + half_step * curves.heights[step]
            solved[step] = factors.solve(forcing[step] + self.out_of_slots @ curves.means(slots, lags, step))
            curves.heights[step] += self.into_slots @ solved[step]
            curves.integrals[step] = earlier + half_step * curves.heights[step]
        return solved, curves
