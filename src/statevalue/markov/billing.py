"""Values over a length of time, where a step lasts as long as its plan's billing interval.

Time is counted in a unit that divides the intervals. With w(s, l) the chance that a step from s lasts l units,

    vₙ(s) = r(s) + Σₗ w(s, l) · (γP vₙ₋ₗ)(s),   and vₙ = 0 for n ≤ 0.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np

from statevalue._support.arrays import Floats, Ints
from statevalue.logs.kinds.gaps import Gaps
from statevalue.markov.horizon import FiniteHorizon
from statevalue.markov.matrix import TransitionMatrix
from statevalue.markov.solved import SolverOptions

Vector = TypeVar("Vector")

# For speed. Beside each plan's usual interval, only so many of the commonest lengths are told apart.
_OTHER_LENGTHS = 12


@dataclass(frozen=True, eq=False)
class Intervals:
    """How many units of time a step lasts."""

    lengths: Ints
    chance: Floats  # by length and state

    @classmethod
    def of(cls, gaps: Gaps, unit: float) -> Self:
        length = np.maximum(np.round(gaps.edges / unit), 1).astype(np.int64)
        common = np.argsort(-np.bincount(length, gaps.chance.sum(axis=0)), kind="stable")[:_OTHER_LENGTHS]
        lengths = np.union1d(length[gaps.band_at(0.5)], np.intersect1d(common, length))
        nearest = np.abs(length[:, None] - lengths).argmin(axis=1)
        chance = np.where(gaps.chance.any(axis=1, keepdims=True), gaps.chance, gaps.chance[0])
        chance[~chance.any(axis=1), 0] = 1.0
        return cls(lengths, (chance @ np.eye(len(lengths))[nearest])[gaps.group].T)

    @classmethod
    def of_steps(cls, states: int) -> Self:
        return cls(np.ones(1, np.int64), np.ones((1, states)))

    def each(self, size: int) -> list[tuple[int, Floats]]:
        """Each length with its chances, for a matrix that may have several blocks over the states."""
        return [(int(length), np.resize(each, size)) for length, each in zip(self.lengths, self.chance, strict=True)]

    def usual(self, size: int) -> Ints:
        return np.resize(self.lengths[self.chance.argmax(axis=0)], size)


class TimeHorizon(FiniteHorizon):
    """Its `steps` are units of time."""

    def __init__(
        self, matrix: TransitionMatrix, discount: float, steps: int, intervals: Intervals, options: SolverOptions
    ) -> None:
        super().__init__(matrix, discount, 0, np.zeros(len(matrix)), options)
        self.steps = steps
        self.intervals = intervals
        self.values, self.onward = self.induced(
            matrix.reward, lambda values: discount * matrix.going_on * matrix.successors.mean(values)
        )
        self.next_values = self.values

    def induced(self, reward: Vector, step: Callable[[Vector], Vector]) -> tuple[Vector, list[Vector]]:
        """Return the values, and γPvₙ for n from 1 on. The vectors may carry errors."""
        onward: list[Vector] = []
        values = reward
        lengths = self.intervals.each(len(self.matrix))
        for units in range(self.steps):
            values = reward
            for length, chance in lengths:
                if length <= units:
                    values = values + onward[units - length] * chance  # type: ignore[operator]
            onward.append(step(values))
        return values, onward

    def steps_within(self) -> Floats:
        """About how many steps an episode takes from each state."""
        return np.asarray(np.ceil(self.steps / self.intervals.usual(len(self.matrix))))

    def like(self, matrix: TransitionMatrix) -> Self:
        return type(self)(matrix, self.discount, self.steps, self.intervals, self.options)

    def with_steps(self, steps: int) -> Self:
        return type(self)(self.matrix, self.discount, steps, self.intervals, self.options)
