"""Finite-horizon values, by backward induction."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np

from statevalue._support.arrays import Floats
from statevalue.errors import NO_VALUES, InputError, plural
from statevalue.markov.matrix import TransitionMatrix
from statevalue.markov.solved import InfiniteHorizon, SolverOptions


class FiniteHorizon:
    """vₕ = r + γP̂vₕ₋₁, for h from 1 to the number of steps."""

    error_bound = rounding = 0.0

    def __init__(
        self, matrix: TransitionMatrix, discount: float, steps: int, start: Floats, options: SolverOptions
    ) -> None:
        """`start` is what a state is worth with no step left: 1 for a goal, and otherwise 0."""
        if not matrix.has_value.any():
            raise InputError(NO_VALUES)
        self.matrix = matrix
        self.discount = discount
        self.steps = steps
        self.options = options
        self._start = start
        self.next_values = self.values = start  # the first is what the next state is worth, with a step less to go
        for values in self.each_next_values():
            self.next_values = values
        if steps:
            self.values = matrix.backup(self.next_values, discount)

    @property
    def method(self) -> str:
        return f"backward induction over {plural(self.steps, 'step')}"

    @property
    def reported(self) -> Floats:
        return np.where(self.matrix.has_value, self.values + 0.0, np.nan)

    @cached_property
    def imputed(self) -> Floats:
        imputed = np.zeros(len(self.values))
        for _ in range(self.steps * self.matrix.unseen.any()):
            imputed = self.discount * (self.matrix.unseen + self.matrix.moves @ imputed)
        return imputed

    def each_next_values(self) -> Iterator[Floats]:
        """Yield the values that each backup starts from, the first with no step left."""
        values = self._start
        for step in range(self.steps):
            if step:
                values = self.matrix.backup(values, self.discount)
            yield values

    def like(self, matrix: TransitionMatrix) -> Self:
        """The matrix may have several blocks, each over these same states."""
        return type(self)(matrix, self.discount, self.steps, np.resize(self._start, len(matrix)), self.options)

    def with_steps(self, steps: int) -> Self:
        return type(self)(self.matrix, self.discount, steps, self._start, self.options)

    def each_occupancy(self, starts: Floats) -> Iterator[Floats]:
        """Yield the discounted number of episodes in each state, at each step."""
        occupancy = starts
        for _ in range(self.steps):
            yield occupancy
            occupancy = self.discount * self.matrix.moved_on(occupancy)

    def visits_from(self, starts: Floats) -> Floats:
        return sum(self.each_occupancy(starts), np.zeros(len(starts)))

    def steps_within(self) -> Floats:
        """How many steps an episode may take from each state."""
        return np.full(len(self.matrix), float(self.steps))

    def steps_left(self) -> Floats:
        """The discounted number of steps from each state."""
        return self.like(replace(self.matrix, reward=np.ones(len(self.matrix)))).values


Solved: TypeAlias = InfiniteHorizon | FiniteHorizon
