"""The direct moves of a chain in continuous time, which say where its generator matrix has rates."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from statevalue._support.arrays import Flags, Floats, Ints


@dataclass(frozen=True, eq=False)
class Moves:
    """They are in order of source, and then of target."""

    source: Ints
    target: Ints
    is_taboo: Flags  # by state: a walk that enters one is lost, and so counts in no chance

    @classmethod
    def among(cls, source: Ints, target: Ints, size: int) -> Self:
        """Keep each change of state once."""
        is_move = np.zeros((size, size), bool)
        is_move[source, target] = source != target
        sources, targets = np.nonzero(is_move)
        return cls(sources, targets, np.zeros(size, bool))

    def __len__(self) -> int:
        return len(self.source)

    @property
    def size(self) -> int:
        """The number of states."""
        return len(self.is_taboo)

    def take(self, which: Flags) -> Self:
        return replace(self, source=self.source[which], target=self.target[which])

    def avoiding(self, states: Flags) -> Self:
        return replace(self, is_taboo=states)

    @cached_property
    def leaves(self) -> Floats:
        """A row for each state, with 1 for each move out of it."""
        return np.eye(self.size)[:, self.source]

    @cached_property
    def change(self) -> Floats:
        """A row for each move, with −1 at its source and 1 at its target."""
        return np.asarray(np.diag(~self.is_taboo)[self.target] - self.leaves.T)

    @cached_property
    def distance(self) -> Floats:
        """The fewest moves from each state to each, by Floyd and Warshall. It is infinite if there is no way."""
        distance = np.where(np.eye(self.size), 0.0, np.inf)
        distance[self.source, self.target] = np.where(self.is_taboo[self.target], np.inf, 1)
        for by_way_of in range(self.size):
            distance = np.minimum(distance, distance[:, [by_way_of]] + distance[by_way_of])
        return distance

    @property
    def reaches(self) -> Flags:
        return np.isfinite(self.distance)

    @cached_property
    def is_closed(self) -> Flags:
        """Marks the states of closed classes: wherever they lead, there is a way back."""
        return np.asarray((self.reaches <= self.reaches.T).all(axis=1))

    @property
    def has_detour(self) -> Flags:
        """Marks the moves whose target can also be reached by way of other states."""
        others = ~np.eye(len(self), dtype=bool)
        return np.array(
            [
                self.take(kept).reaches[source, target]
                for kept, source, target in zip(others, self.source, self.target, strict=True)
            ]
        )

    def generators(self, rates: Floats) -> Floats:
        """Turn each row of rates into a generator matrix."""
        generators = np.zeros((len(rates), self.size, self.size))
        generators[:, self.source, self.target] = rates * ~self.is_taboo[self.target]
        diagonal = np.arange(self.size)
        generators[:, diagonal, diagonal] = -rates @ self.leaves.T
        return generators
