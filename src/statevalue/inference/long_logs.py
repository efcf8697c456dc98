"""Replicates by episode for a log whose steps are too many to keep, and are read again for each step of a horizon.

A replicate changes the matrix by δP = diag(m)·A + diag(c)·Q. Here A has the replicate's own moves, m is each row's
probability for one move, and Q has its shares of successors. The sums c and δr are kept, so a pass needs only A.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial

import numpy as np

from statevalue._support.arrays import Array, Floats, aligned_zeros, gathered
from statevalue._support.threads import read_ahead
from statevalue.inference.perturbations import Backup
from statevalue.inference.replicates import EpisodeReplicates
from statevalue.inference.reweighting import DRAWS_IN_CACHE, Derivatives, Reweighting, WeightChanges
from statevalue.inference.scatter import add_at
from statevalue.inference.uncertain import largest_of
from statevalue.logs.steps import CENSORED, Steps, weights_of


def draws_by_episode(
    derivatives: Derivatives, batches: Callable[[], Iterable[Steps]], replicates: EpisodeReplicates
) -> Iterator[WeightChanges]:
    for batch in batches():
        for steps in batch.in_slices(DRAWS_IN_CACHE):
            weight = weights_of(steps.weight, len(steps)) * replicates.weights(steps.episode)
            yield derivatives.draws(steps, gathered(replicates.replicate, steps.episode), weight)


class StreamedReweighting(Reweighting):
    def __init__(
        self, derivatives: Derivatives, batches: Callable[[], Iterable[Steps]], replicates: EpisodeReplicates
    ) -> None:
        draws = partial(draws_by_episode, derivatives, batches, replicates)
        super().__init__(replicates.estimator, derivatives, draws, np.inf)
        self._batches = batches
        self._replicates = replicates
        self._reward_unit = largest_of(derivatives.matrix.shown_reward)

    def add_to_backup(self, backup: Backup, errors: Array, unit: float) -> None:
        rescaling, reward = self._row_sums
        scale = backup.discount / unit
        if backup.counts_rewards:
            errors += reward * np.float32(self._reward_unit / unit)
        if scale and backup.next_values.any():
            errors += rescaling * (scale * backup.mean_next).astype(np.float32)[:, None]
            self._add_moves(errors, self.derivatives.per_move, scale * backup.next_values, at_origin=True)

    def add_to_flow(self, occupancy: Floats, going_on: Array, arriving: Array) -> None:
        rescaling, _ = self._row_sums
        going_on += rescaling * occupancy.astype(np.float32)[:, None]
        self._add_moves(arriving, occupancy * self.derivatives.per_move, np.ones(len(arriving)), at_origin=False)

    @cached_property
    def _row_sums(self) -> tuple[Array, Array]:
        """c and δr, by row and replicate."""
        shape = (len(self.derivatives.matrix), self.estimator.replicates)
        rescaling, reward = aligned_zeros(shape, np.float32), aligned_zeros(shape, np.float32)
        for changes in self._each_batch():
            add_at(rescaling, changes.draws.row, changes.draws.replicate, changes.rescaling)
            add_at(reward, changes.draws.row, changes.draws.replicate, changes.reward / self._reward_unit)
        return rescaling, reward

    def _add_moves(self, errors: Array, of_origin: Floats, of_destination: Floats, *, at_origin: bool) -> None:
        """Add each move's weight, times a number for its origin and one for its destination, at either of the two."""
        by_state = of_origin.astype(np.float32)
        by_outcome = np.append(of_destination, np.zeros(-CENSORED)).astype(np.float32)
        for steps in read_ahead(iter(self._batches()), len):
            amounts = gathered(by_state, steps.state) * gathered(by_outcome, steps.outcome)
            for column in (steps.weight, steps.km_weight, steps.factor, self._replicates.weights(steps.episode)):
                if column is not None:
                    amounts *= np.asarray(column, np.float32)
            figure = steps.state if at_origin else np.maximum(steps.outcome, 0)
            add_at(errors, figure, gathered(self._replicates.replicate, steps.episode), amounts)
