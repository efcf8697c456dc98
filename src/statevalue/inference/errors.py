"""All that is known of a chain's errors, and what they do to each of its operations."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from statevalue._support.arrays import Array, Floats, aligned_zeros, gathered, ratio, sum_by
from statevalue.inference.intervals import UNBOUNDED, Limits
from statevalue.inference.perturbations import Backup, DistinctEdges, EdgeErrors, Perturbation, Totals
from statevalue.inference.replicates import StartChanges, summed
from statevalue.inference.uncertain import Estimator, Uncertain, largest_of
from statevalue.logs.steps import ENDED
from statevalue.markov.edges import Edges
from statevalue.markov.matrix import TransitionMatrix
from statevalue.solvers.products import add_product


class UncertainEdges(NamedTuple):
    chance: Uncertain
    reward: Uncertain
    factor: Uncertain


class Replayed(NamedTuple):
    """The errors of one backup under one perturbation, which the pass for the priors gave as well."""

    backup: Backup
    perturbation: Perturbation
    errors: Array


@dataclass(frozen=True, eq=False)
class StartShares:
    """Where new episodes start. The shares are a multinomial sample, unless they were given."""

    count: Floats  # by state
    draws: Mapping[Estimator, StartChanges]

    @property
    def shares(self) -> Floats:
        return np.asarray(self.count / self.count.sum())

    def uncertain(self) -> Uncertain:
        count = Uncertain(self.count)
        for estimator, (state, replicate, episodes) in self.draws.items():
            count += summed(estimator, state, replicate, episodes * (self.count > 0)[state], 0 * self.count)
        return count / count.sum()

    def mean(self, values: Uncertain) -> Uncertain:
        """The same as `values.dot(uncertain())`, without an array of errors for all the states."""
        mean = values.dot(self.shares)
        deviation = np.where(self.count > 0, values.value - mean.value, 0.0) / self.count.sum()
        errors = {
            estimator: sum_by(replicate, episodes * gathered(deviation, state), estimator.replicates)[None]
            for estimator, (state, replicate, episodes) in self.draws.items()
        }
        return mean + Uncertain.with_errors(np.zeros(1), errors)


@dataclass(eq=False)
class ChainErrors:
    """With no perturbations, the chain is taken as exact."""

    perturbations: Sequence[Perturbation] = ()
    limits: Limits = UNBOUNDED  # of a sum of rewards, and
    balance: float | None = None  # as in `Figures`
    shows_spread: bool = True  # if not, errors that are 0 do not show that a figure is exact
    variance_of_a_step: Floats | None = None  # of each state's TD errors, with the priors
    replayed: Replayed | None = None
    start_draws: Callable[[Floats], Mapping[Estimator, StartChanges]] = lambda _: {}  # from the counts by state

    def of_backup(self, backup: Backup) -> Uncertain:
        """r + γPw, for a w that has no errors."""
        if not self.perturbations:
            return Uncertain(backup.values)
        errors: dict[Estimator, Array] = {}
        done = None
        if self.replayed is not None and _are_alike(self.replayed.backup, backup):
            _, done, errors[self.replayed.perturbation.estimator] = self.replayed
            self.replayed = None  # its array is about to be used up
        for perturbation in self.perturbations:
            estimator = perturbation.estimator
            if estimator not in errors:
                errors[estimator] = aligned_zeros((len(backup.matrix), estimator.replicates), np.float32)
            if perturbation is not done:
                perturbation.add_to_backup(backup, errors[estimator], backup.unit)
        return Uncertain(backup.values, errors, backup.unit)

    def add_to_flow(self, estimator: Estimator, occupancy: Floats, going_on: Array, arriving: Array) -> None:
        for perturbation in self.perturbations:
            if perturbation.estimator is estimator:
                perturbation.add_to_flow(occupancy, going_on, arriving)

    def of_edges(self, edges: Edges, matrix: TransitionMatrix, *, has_rewards: bool) -> UncertainEdges:
        """Without `has_rewards`, only the chances get errors."""
        wanted = DistinctEdges(edges, matrix)
        unit = largest_of(edges.reward)
        has_factors = has_rewards and matrix.successors.factor is not None
        chance: dict[Estimator, Array] = {}
        reward: dict[Estimator, Array] = {}
        factor: dict[Estimator, Array] = {}
        for estimator in self.estimators if len(edges) else ():
            by_row = (len(wanted.rows), estimator.replicates)
            by_edge = (len(wanted.edges), estimator.replicates)
            chance[estimator] = np.zeros(by_edge, np.float32)
            if has_rewards:
                reward[estimator] = np.zeros(by_edge, np.float32)
            if has_factors:
                factor[estimator] = np.zeros(by_edge, np.float32)
            of_rows = (np.zeros(by_row, np.float32), np.zeros(by_row, np.float32))
            errors = EdgeErrors(*of_rows, chance[estimator], reward.get(estimator), factor.get(estimator))
            for perturbation in self.perturbations:
                if perturbation.estimator is estimator:
                    perturbation.add_to_edges(wanted, errors, unit)
            _share_out(errors, wanted, matrix)

        def as_listed(value: Floats, errors: dict[Estimator, Array], unit: float = 1.0) -> Uncertain:
            if len(wanted.edges) < len(edges):
                errors = {estimator: each[wanted.of_listed] for estimator, each in errors.items()}
            return Uncertain(value, errors, unit)

        return UncertainEdges(
            as_listed(edges.chance, chance), as_listed(edges.reward, reward, unit), as_listed(edges.factor, factor)
        )

    def of_totals(self, totals: Totals, value: Floats) -> Uncertain:
        errors = {estimator: np.zeros((len(value), estimator.replicates)) for estimator in self.estimators}
        for perturbation in self.perturbations:
            errors[perturbation.estimator] += perturbation.of_totals(totals)
        return Uncertain.with_errors(value, errors)

    @property
    def estimators(self) -> list[Estimator]:
        return list(dict.fromkeys(perturbation.estimator for perturbation in self.perturbations))


def _share_out(errors: EdgeErrors, wanted: DistinctEdges, matrix: TransitionMatrix) -> None:
    """Add the errors of whole rows to the chances of their edges."""
    edges = wanted.edges
    has_ended = edges.outcome == ENDED
    errors.chance[has_ended] -= errors.going_on[wanted.row_of_edge[has_ended]]
    share = ratio(edges.chance * ~has_ended, matrix.going_on[edges.state]).astype(np.float32)
    by_row = sp.csr_array((share, wanted.row_of_edge, np.arange(len(edges) + 1)), (len(edges), len(wanted.rows)))
    add_product(by_row, errors.rescaling, errors.chance)


def _are_alike(first: Backup, second: Backup) -> bool:
    has_same_terms = (first.discount, first.counts_rewards) == (second.discount, second.counts_rewards)
    return has_same_terms and first.matrix is second.matrix and np.array_equal(first.next_values, second.next_values)
