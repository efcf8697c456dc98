"""Markov reward processes in continuous time, and the operations that questions are written with.

With a rate of discount ρ, the discounted time in each state up to T is N = ∫₀ᵀ exp((Q − ρ)t) dt, and the values are Nr.
Van Loan (1978), "Computing integrals involving the matrix exponential".
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import expm

from statevalue._support.arrays import Flags, Floats
from statevalue.logs.schema.absorbing import Absorbing
from statevalue.models.checkups.moves import Moves
from statevalue.models.durations.chain import Terms

_NOT_ZERO = 1e-300  # for a wait so long that the chance of getting through it underflows


@dataclass(frozen=True, eq=False)
class ContinuousChains:
    """One chain for each profile of covariates, which is the first axis of every array."""

    moves: Moves  # those that can happen
    rates: Floats
    reward: Floats  # of each state, for a unit of time; a goal pays 1 in its place
    starts: Floats  # the share of new episodes that have each profile and first state
    absorbing: Absorbing

    @cached_property
    def generators(self) -> Floats:
        return self.moves.generators(self.rates)

    @cached_property
    def income(self) -> Floats:
        """What each state earns in a unit of time. With a goal, that is its rate of reaching one."""
        is_open = ~self.absorbing.is_terminal
        if self.absorbing.has_goal:
            return np.asarray(self.generators @ self.absorbing.is_goal * is_open)
        return np.asarray(self.reward * is_open)

    def chances(self, time: float | None) -> Floats:
        """The chance of being in each state so long after being in each. With no time, it is the limit."""
        if time is not None:
            return np.where(self.moves.reaches, np.maximum(expm(self.generators * time), 0), 0.0)
        is_closed, together = self.moves.is_closed, self.moves.reaches * self.moves.is_closed[:, None]
        entering = (np.eye(self.moves.size) + self._time_until_closed @ self.generators) * is_closed
        # In each closed class, πQ = 0 and π sums to 1.
        balance = self.generators * is_closed[:, None] + together + np.diag(~is_closed)
        stationary = is_closed @ np.linalg.inv(balance)
        return np.asarray(entering @ together * stationary[:, None])

    def since_a_visit(self, waits: Floats, is_exact: Flags) -> Floats:
        """By profile, wait and state seen: the chance of each state now, given that no exact one has been entered."""
        unseen = self.moves.avoiding(is_exact)
        chances = np.maximum(expm(unseen.generators(self.rates)[:, None] * waits[:, None, None]), 0) * unseen.reaches
        chances += _NOT_ZERO * np.eye(self.moves.size)
        return np.asarray(chances / chances.sum(axis=3, keepdims=True))

    def time_in_states(self, terms: Terms) -> Floats:
        """N, from each state to each that is not terminal. It is NaN where it has no limit."""
        is_open = ~self.absorbing.is_terminal
        fading = self.generators - terms.rate * np.eye(self.moves.size)
        if terms.time is not None:
            time = terms.time * integrals_of(fading * terms.time, 1)[1]
        elif terms.rate:
            time = np.asarray(np.linalg.inv(-fading))
        else:
            time = np.where(self.moves.is_closed, np.nan, self._time_until_closed)
        return np.where(self.moves.reaches & is_open, np.maximum(time, 0), 0.0)

    def values(self, terms: Terms) -> Floats:
        return np.asarray(self.absorbing.is_goal + _paid(self.time_in_states(terms), self.income))

    def second_moments(self, terms: Terms) -> Floats:
        """E[X²] of the total X from each state, which is 2∫ exp((Q − 2ρ)t)·(r ∘ v(T − t)) dt."""
        doubled = terms._replace(rate=2 * terms.rate)
        if self.absorbing.has_goal:
            return self.values(doubled)
        if terms.time is None:
            return _paid(self.time_in_states(doubled), 2 * self.income * np.nan_to_num(self.values(terms)))
        size, identity = self.moves.size, np.eye(self.moves.size)
        scale = np.abs(self.income).max() or 1.0
        blocks = np.zeros((len(self.rates), 2 * size + 1, 2 * size + 1))
        blocks[:, :size, :size] = (self.generators - doubled.rate * identity) * terms.time
        blocks[:, :size, size:-1] = self.income[:, None] / scale * identity
        blocks[:, size:-1, size:-1] = (self.generators - terms.rate * identity) * terms.time
        blocks[:, size:-1, -1] = self.income / scale
        return np.asarray(2 * (scale * terms.time) ** 2 * expm(blocks)[:, :size, -1])

    @cached_property
    def _time_until_closed(self) -> Floats:
        """The fundamental matrix: the time in each state before a closed class is entered."""
        passes: Flags = ~self.moves.is_closed
        among = np.outer(passes, passes)
        return np.asarray(np.linalg.inv(np.where(among, -self.generators, np.eye(self.moves.size))) * among)


def integrals_of(matrices: Floats, order: int) -> list[Floats]:
    """Return exp(At) at t = 1, its integral from 0, the integral of that, and so on."""
    size = matrices.shape[1]
    blocks = np.tile(np.eye((order + 1) * size, k=size), (len(matrices), 1, 1))
    blocks[:, :size, :size] = matrices
    return np.split(expm(blocks)[:, :size], order + 1, axis=2)


def _paid(time: Floats, income: Floats) -> Floats:
    """A state that pays nothing may last for ever."""
    return np.asarray(np.where(income[:, None] == 0, 0.0, time * income[:, None]).sum(axis=2))
