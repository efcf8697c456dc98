"""Replicates for a model that has no scores of its own: it is fitted again, with random weights for the episodes.

This is a weighted bootstrap whose weights are so near 1 that each refit is close to a derivative, as in the
infinitesimal jackknife. It allows for any dependence within an episode.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from statevalue._support.arrays import Array, Floats, Ints
from statevalue.inference.constants import REFITS, WEIGHT_CHANGE
from statevalue.inference.perturbations import Backup, DistinctEdges, EdgeErrors, Perturbation, Totals
from statevalue.inference.uncertain import Estimator, Uncertain
from statevalue.markov.matrix import TransitionMatrix

_SCALE = 1 / (WEIGHT_CHANGE * REFITS**0.5)  # makes the squares of the refits' changes add up to a variance


class Refits:
    def __init__(self, rank: Ints, description: str = "by episode") -> None:
        """`rank` numbers the episodes. If their steps alone decide it, the order of the log changes no error."""
        signs = np.random.default_rng(1).choice([-1.0, 1.0], (len(rank), REFITS))
        self.weights: Floats = 1 + WEIGHT_CHANGE * signs[rank]  # a row for each episode, a column for each refit
        self.estimator = Estimator(REFITS, description=description, freedom=REFITS, rank=2)

    def of_matrix(self, matrix: TransitionMatrix, refitted: Iterable[TransitionMatrix]) -> Perturbation:
        """There is one refitted matrix for each column of the weights. They are gone through many times."""
        return _Refitted(self.estimator, matrix, refitted)

    def of_numbers(self, numbers: Floats, refitted: Floats) -> Uncertain:
        """There is one column of refitted numbers for each column of the weights."""
        return self.of_changes(numbers, refitted - numbers[:, None])

    def of_changes(self, numbers: Floats, changes: Floats) -> Uncertain:
        """The same, given what each refit adds to the numbers."""
        return Uncertain(numbers, {self.estimator: _SCALE * changes})


@dataclass(frozen=True, eq=False)
class _Refitted(Perturbation):
    estimator: Estimator
    matrix: TransitionMatrix
    refitted: Iterable[TransitionMatrix]

    def add_to_backup(self, backup: Backup, errors: Array, unit: float) -> None:
        for replicate, matrix in enumerate(self.refitted):
            values = Backup(matrix, backup.next_values, backup.discount, backup.counts_rewards).values
            errors[:, replicate] += (values - backup.values) * (_SCALE / unit)

    def of_totals(self, totals: Totals) -> Floats:
        def totals_under(matrix: TransitionMatrix) -> Floats:
            going_on = totals.discount * matrix.going_on[:, None]
            each = [x * (matrix.reward[:, None] + going_on * matrix.successors.mean(w)) for x, w in totals.stages]
            return np.asarray(np.sum(each, axis=(0, 1)))

        refitted = np.column_stack(list(map(totals_under, self.refitted)))
        return np.asarray(_SCALE * (refitted - totals_under(self.matrix)[:, None]))

    def add_to_flow(self, occupancy: Floats, going_on: Array, arriving: Array) -> None:
        usual = self.matrix.moved_on(occupancy)
        for replicate, matrix in enumerate(self.refitted):
            arriving[:, replicate] += _SCALE * (matrix.moved_on(occupancy) - usual)

    def add_to_edges(self, wanted: DistinctEdges, errors: EdgeErrors, unit: float) -> None:
        """A refit moves all of a state's rewards alike."""
        edges = wanted.edges
        usual = edges.chances_under(self.matrix)
        for replicate, matrix in enumerate(self.refitted):
            errors.chance[:, replicate] += _SCALE * (edges.chances_under(matrix) - usual)
            if errors.reward is not None:
                errors.reward[:, replicate] += _SCALE / unit * (matrix.reward - self.matrix.reward)[edges.state]
