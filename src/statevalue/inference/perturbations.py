"""How the fitted matrix differs in each replicate. A chain's few operations ask only this of a transition model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from statevalue._support.arrays import Array, Floats, Ints
from statevalue._support.key_index import KeyIndex
from statevalue.counts.transitions import keys_of
from statevalue.inference.scatter import add_at
from statevalue.inference.uncertain import Estimator
from statevalue.markov.edges import Edges
from statevalue.markov.matrix import TransitionMatrix


@dataclass(frozen=True, eq=False)
class Backup:
    """Each row's mean of r + γw(s′), the Bellman backup of w. Any error of a chain starts as one of these."""

    matrix: TransitionMatrix
    next_values: Floats
    discount: float
    counts_rewards: bool = True

    @cached_property
    def mean_next(self) -> Floats:
        return self.matrix.successors.mean(self.next_values)

    @cached_property
    def values(self) -> Floats:
        return self.counts_rewards * self.matrix.reward + self.discount * self.matrix.going_on * self.mean_next

    @cached_property
    def unit(self) -> float:
        """About the size of its largest term."""
        largest_reward = self.counts_rewards * np.abs(self.matrix.shown_reward).max()
        return float(max(np.abs(self.next_values).max(), largest_reward)) or 1.0


class DistinctEdges:
    """Some edges without their repeats, and the rows of the matrix that they leave."""

    def __init__(self, listed: Edges, matrix: TransitionMatrix) -> None:
        self._index = KeyIndex()
        self.of_listed, first = self._index.add(keys_of(listed.state, listed.outcome).view(np.uint64))
        self.edges = listed.take(first)
        self.rows, self.row_of_edge = np.unique(self.edges.state, return_inverse=True)
        self.place_of_row = np.full(len(matrix), -1)
        self.place_of_row[self.rows] = np.arange(len(self.rows))

    def find(self, row: Ints, outcome: Ints) -> Ints:
        """Return the number of each edge, or −1."""
        return self._index.find(keys_of(row, outcome).view(np.uint64))


class EdgeErrors(NamedTuple):
    going_on: Array  # by row
    rescaling: Array  # by row: added to the chance of going on to its usual successors
    chance: Array  # by edge: added on top of those two
    reward: Array | None  # by edge, in a given unit; None if it is not wanted
    factor: Array | None


class Totals(NamedTuple):
    """Some sums Σ xᵀ(r + γPw), each over several stages. Both x and w have a column for each sum."""

    stages: Sequence[tuple[Floats, Floats]]
    discount: float


class Perturbation(ABC):
    """Each method adds to arrays that have a column for each replicate. By default, moves do not change."""

    estimator: Estimator

    @abstractmethod
    def add_to_backup(self, backup: Backup, errors: Array, unit: float) -> None:
        """Add δr + γ·δP·w."""

    @abstractmethod
    def of_totals(self, totals: Totals) -> Floats:
        """Return the errors of the sums, in double precision, since they are taken from one another."""

    def add_to_flow(self, occupancy: Floats, going_on: Array, arriving: Array) -> None:  # noqa: B027
        """Add δPᵀx: to the episodes that go on to their state's usual successors, or to those that arrive."""

    def add_to_edges(self, wanted: DistinctEdges, errors: EdgeErrors, unit: float) -> None:  # noqa: B027
        """Add the errors of some edges' probabilities, mean rewards and factors."""


@dataclass(frozen=True, eq=False)
class Shifts(Perturbation):
    """Fixed amounts that are added to some states' backups, as a change in their rewards would be."""

    estimator: Estimator
    state: Ints
    replicate: Ints
    amount: Floats
    counts_rewards: bool = True  # as the backups do that they apply to

    def add_to_backup(self, backup: Backup, errors: Array, unit: float) -> None:
        if backup.counts_rewards == self.counts_rewards:
            add_at(errors, self.state, self.replicate, self.amount / unit)

    def of_totals(self, totals: Totals) -> Floats:
        occupancy = sum((x for x, _ in totals.stages[1:]), totals.stages[0][0])
        shape = (self.estimator.replicates, len(occupancy))
        return np.asarray(sp.coo_array((self.amount, (self.replicate, self.state)), shape) @ occupancy).T
