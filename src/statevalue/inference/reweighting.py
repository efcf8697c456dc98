"""Replicates in which some of the log's steps count a little more or less: the infinitesimal jackknife.

A fitted row is three ratios of sums over its steps: the chance of going on, the shares of the successors, and the mean
reward. `Derivatives` holds their derivatives, which are the only ones that a chain of counts needs.

Efron (1982), "The Jackknife, the Bootstrap and Other Resampling Plans".
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from statevalue._support.arrays import Array, Columns, Flags, Floats, Ints, gathered, ratio, sum_by
from statevalue._support.graphs import Sparse
from statevalue._support.key_index import KeyIndex
from statevalue._support.sparse_sum import SparseSum
from statevalue._support.threads import read_ahead
from statevalue._support.tuple_index import TupleIndex
from statevalue.counts.transitions import Transitions, keys_of, parts_of
from statevalue.inference.perturbations import Backup, DistinctEdges, EdgeErrors, Perturbation, Totals
from statevalue.inference.scatter import add_at
from statevalue.inference.uncertain import Estimator
from statevalue.logs.steps import CENSORED, ENDED, Steps
from statevalue.markov.matrix import TransitionMatrix

DRAWS_IN_CACHE = 1 << 15

_MOST_KEPT = 1 << 21  # draws; any more are made again for each pass
_SUMS = ("steps", "moves", "carried", "shown", "excess")


@dataclass
class WeightChanges(Columns):
    """Each entry, or draw, adds to the sums of one row and outcome, in one replicate."""

    row: Ints
    outcome: Ints
    replicate: Ints
    steps: Floats
    moves: Floats  # the steps times their Kaplan-Meier weights
    carried: Floats  # and times their factors too
    shown: Floats  # the steps that count in the mean reward
    excess: Floats  # what those pay beyond that mean

    @classmethod
    def of_steps(cls, row: Ints, outcome: Ints, replicate: Ints, steps: Floats, factor: float = 1.0) -> Self:
        """Steps that say nothing about rewards."""
        nothing = np.zeros(len(row))
        return cls(row, outcome, replicate, steps, steps, factor * steps, nothing, nothing)

    def merged(self) -> Self:
        """Add up the entries that differ in nothing but their amounts."""
        entry, first = TupleIndex(3).add([self.row, self.outcome - CENSORED, self.replicate])
        sums = (sum_by(entry, getattr(self, name), len(first)) for name in _SUMS)
        return type(self)(self.row[first], self.outcome[first], self.replicate[first], *sums)


class RowPerturbations(NamedTuple):
    """What each of some draws does to its row, to first order."""

    draws: WeightChanges
    reward: Floats
    going_on: Floats
    added: Floats  # to the probability of its own move, times the move's factor
    rescaling: Floats  # added to the probability of going on to the row's usual successors


@dataclass(frozen=True, eq=False)
class RowMix:
    """Under a policy, a state's backup is a weighted mean of those of some rows: one for each action."""

    state: Ints  # of each row
    share: Floats
    follows_log: Flags  # by state: the shares are the log's own, and so have errors too

    def mean(self, by_row: Array) -> Floats:
        return sum_by(self.state, self.share * by_row, len(self.follows_log))

    def advantages(self, backup: Backup) -> Floats | None:
        """Return what one more step of each row does through the shares, as if it were a change in its backup."""
        if not self.follows_log.any():
            return None
        advantage = (backup.values - self.mean(backup.values)[self.state]) * self.follows_log[self.state]
        return ratio(advantage, backup.matrix.totals.known)


class Derivatives:
    """Of each row's estimates, with respect to its sums. They are 0 for a row whose value is known."""

    def __init__(self, matrix: TransitionMatrix, *, weighs_rewards: bool, is_given_survival: bool = False) -> None:
        totals = matrix.totals
        is_estimated = ~matrix.is_exact
        self.matrix = matrix
        # An imputed row counts as one step, which a prior's steps can then move.
        is_imputed = totals.known == 0
        self.going_on = np.where(is_imputed, matrix.going_on, ratio(totals.known - totals.ended, totals.known))
        self.per_step = is_estimated / np.where(is_imputed, 1.0, totals.known)
        if is_given_survival:
            self.going_on = np.ones(len(matrix))
            self.per_step = np.zeros(len(matrix))
        # In a row with no moves, a first one would take the place of an ending.
        self.per_move = np.where(totals.moved > 0, ratio(self.going_on * is_estimated, totals.moved), self.per_step)
        self.per_reward = ratio((1 - (1 - self.going_on) * totals.unpaid_share) * is_estimated, totals.shown)
        self.reward_of_going_on = totals.unpaid_share * matrix.shown_reward
        self.weighs_rewards = weighs_rewards

    def draws(self, steps: Steps | Transitions, replicate: Ints, weight: Floats) -> WeightChanges:
        """So many more steps like each of these."""
        moves = carried = shown = weight
        if steps.km_weight is not None:
            moves = carried = weight * steps.km_weight
        if steps.factor is not None:
            carried = moves * steps.factor
        if self.weighs_rewards:
            shown = moves
        if steps.has_reward is not None:
            shown = shown * steps.has_reward
        excess = shown * (steps.reward - gathered(self.matrix.shown_reward, steps.state))
        return WeightChanges(steps.state, steps.outcome, replicate, weight, moves, carried, shown, excess)

    def reward_draws(self, transitions: Transitions, replicate: Ints, amount: Floats) -> WeightChanges:
        """So much more reward on the steps that there are."""
        if self.weighs_rewards and transitions.km_weight is not None:
            amount = amount * transitions.km_weight
        nothing = WeightChanges.of_steps(transitions.state, transitions.outcome, replicate, np.zeros(len(amount)))
        return replace(nothing, excess=amount)

    def changes(self, draws: WeightChanges) -> RowPerturbations:
        row = draws.row
        going_on = (draws.outcome != ENDED) - gathered(self.going_on, row)
        going_on *= gathered(self.per_step, row)
        going_on *= draws.steps * (draws.outcome != CENSORED)
        per_move = gathered(self.per_move, row) * (draws.outcome >= 0)
        reward = draws.excess * gathered(self.per_reward, row)
        if self._has_unpaid_endings:
            reward += going_on * gathered(self.reward_of_going_on, row)
        return RowPerturbations(draws, reward, going_on, draws.carried * per_move, going_on - draws.moves * per_move)

    @cached_property
    def _has_unpaid_endings(self) -> bool:
        return bool(self.reward_of_going_on.any())


def influences(changes: RowPerturbations, backup: Backup, advantages: Floats | None = None) -> Floats:
    """Return how much each draw moves its row's backup. For one ordinary step, that is its TD error over n."""
    draws = changes.draws
    amounts = changes.added * gathered(backup.next_values, draws.outcome)  # only a move adds anything
    amounts += changes.rescaling * gathered(backup.mean_next, draws.row)
    amounts *= backup.discount
    if backup.counts_rewards:
        amounts += changes.reward
    if advantages is not None:
        amounts += draws.steps * (draws.outcome != CENSORED) * gathered(advantages, draws.row)
    return amounts


class Reweighting(Perturbation):
    """With a `mix`, the rows are those of actions. Steps backward and forward are then defined, and edges are not."""

    def __init__(
        self,
        estimator: Estimator,
        derivatives: Derivatives,
        draws: Callable[[], Iterable[WeightChanges]],
        count: float,
        mix: RowMix | None = None,
    ) -> None:
        """`draws` makes about `count` of them, in batches."""
        self.estimator = estimator
        self.derivatives = derivatives
        self._matrix = derivatives.matrix
        self._draws = draws
        self._count = count
        self._mix = mix
        self._passes = 0

    def add_to_backup(self, backup: Backup, errors: Array, unit: float) -> None:
        mix = self._mix
        advantages = None
        if mix is not None:
            backup = replace(backup, matrix=self._matrix)
            advantages = mix.advantages(backup)
        for changes in self._each_batch():
            amounts = influences(changes, backup, advantages)
            figure = changes.draws.row
            if mix is not None:
                amounts *= gathered(mix.share, figure)
                figure = gathered(mix.state, figure)
            add_at(errors, figure, changes.draws.replicate, amounts / unit)

    def add_to_flow(self, occupancy: Floats, going_on: Array, arriving: Array) -> None:
        if self._mix is None:
            self._add_to_flow_of_rows(occupancy, going_on, arriving)
            return
        mix, matrix = self._mix, self._matrix
        of_rows = occupancy[mix.state] * mix.share
        going_on_by_row = np.zeros((len(matrix), self.estimator.replicates))
        self._add_to_flow_of_rows(of_rows, going_on_by_row, arriving)
        # Where the shares are the log's own, one more step of a row takes episodes from the state's other rows.
        per_step = ratio(of_rows * mix.follows_log[mix.state], matrix.totals.known)
        taken = per_step * matrix.going_on
        given_up = per_step * mix.mean(matrix.going_on)[mix.state]
        for changes in self._each_batch():
            draws = changes.draws
            steps = draws.steps * (draws.outcome != CENSORED)
            add_at(going_on_by_row, draws.row, draws.replicate, steps * taken[draws.row])
            add_at(going_on, mix.state[draws.row], draws.replicate, -steps * given_up[draws.row])
        arriving += np.column_stack([matrix.successors.arrivals(each) for each in going_on_by_row.T])

    def _add_to_flow_of_rows(self, occupancy: Floats, going_on: Array, arriving: Array) -> None:
        for changes in self._each_batch():
            draws = changes.draws
            leaving = gathered(occupancy, draws.row)
            add_at(going_on, draws.row, draws.replicate, leaving * changes.rescaling)
            add_at(arriving, np.maximum(draws.outcome, 0), draws.replicate, leaving * changes.added)

    def add_to_edges(self, wanted: DistinctEdges, errors: EdgeErrors, unit: float) -> None:
        self._check_rows_are_states()
        matrix, edges = self._matrix, wanted.edges
        if errors.reward is not None:
            moves = edges.count.copy()
            is_move = edges.outcome >= 0
            if is_move.any():
                moves[is_move] = matrix.totals.moves[edges.state[is_move], edges.outcome[is_move]]
            is_estimated = ~matrix.is_exact[edges.state]
            per_move = ratio(is_estimated, moves)
            per_reward = per_move if self.derivatives.weighs_rewards else ratio(is_estimated, edges.count)
        for changes in self._each_batch(wanted.place_of_row >= 0):
            draws = changes.draws
            row = gathered(wanted.place_of_row, draws.row)
            add_at(errors.going_on, row, draws.replicate, changes.going_on)
            add_at(errors.rescaling, row, draws.replicate, changes.rescaling)

            edge = wanted.find(draws.row, draws.outcome)
            is_wanted = edge >= 0
            edge *= is_wanted
            add_at(errors.chance, edge, draws.replicate, (changes.going_on - changes.rescaling) * is_wanted)
            if errors.reward is not None:
                excess = draws.excess - draws.shown * (edges.seen_reward[edge] - matrix.shown_reward[draws.row])
                add_at(errors.reward, edge, draws.replicate, excess * per_reward[edge] * is_wanted / unit)
            if errors.factor is not None:
                beyond = (draws.carried - draws.moves * edges.factor[edge]) * (draws.outcome >= 0)
                add_at(errors.factor, edge, draws.replicate, beyond * per_move[edge] * is_wanted)

    def of_totals(self, totals: Totals) -> Floats:
        self._check_rows_are_states()
        row, next_state, added, rescaling, reward = self._by_replicate
        of_moves = of_successors = occupancy = np.zeros(1)
        for x, w in totals.stages:
            x, w = np.ascontiguousarray(x), np.ascontiguousarray(w)
            of_moves = gathered(x, row) * gathered(w, next_state) + of_moves
            of_successors = x * self._matrix.successors.mean(w) + of_successors
            occupancy = x + occupancy
        return np.asarray(totals.discount * (of_moves.T @ added + of_successors.T @ rescaling) + occupancy.T @ reward)

    def _check_rows_are_states(self) -> None:
        if self._mix is not None:
            raise NotImplementedError("A policy's chain has no errors for single edges.")

    @cached_property
    def _by_replicate(self) -> tuple[Ints, Ints, Sparse, Sparse, Sparse]:
        """The distinct moves, and what each replicate adds to each of them, and to each row. Replicates are columns."""
        replicates, rows = self.estimator.replicates, len(self._matrix)
        index = KeyIndex()
        added, rescaling, reward = SparseSum(0, replicates), SparseSum(rows, replicates), SparseSum(rows, replicates)
        for changes in self._each_batch():
            draws = changes.draws
            move, _ = index.add(keys_of(draws.row, np.maximum(draws.outcome, 0)).view(np.uint64))
            added.add(move, draws.replicate, changes.added)
            rescaling.add(draws.row, draws.replicate, changes.rescaling)
            reward.add(draws.row, draws.replicate, changes.reward)
        return *parts_of(index.keys.view(np.int64)), added.total(), rescaling.total(), reward.total()

    def _each_batch(self, rows: Flags | None = None) -> Iterator[RowPerturbations]:
        """Yield the draws of all rows, or of those marked. The first pass keeps none, as the values need no other."""
        self._passes += 1
        is_kept = self._passes > 1 and self.fits_in_memory
        if rows is not None and not rows.all():
            batches = (changes.draws for changes in self._kept) if is_kept else read_ahead(iter(self._draws()), len)
            return (self.derivatives.changes(draws.take(gathered(rows, draws.row))) for draws in batches)
        if is_kept:
            return iter(self._kept)
        return read_ahead(map(self.derivatives.changes, self._draws()), lambda changes: len(changes.draws))

    @property
    def fits_in_memory(self) -> bool:
        return min(self._count, self._most_distinct) <= _MOST_KEPT

    @cached_property
    def _most_distinct(self) -> int:
        return int(self._matrix.totals.moves.nnz + len(self._matrix)) * self.estimator.replicates

    @cached_property
    def _kept(self) -> list[RowPerturbations]:
        batches: list[WeightChanges] = []
        for draws in self._draws():
            batches.append(draws)
            if 2 * self._most_distinct < self._count and sum(map(len, batches)) > 2 * self._most_distinct:
                batches = [WeightChanges.concatenate(batches).merged()]
        if len(batches) > 1 and sum(map(len, batches)) < 1 << 16:
            batches = [WeightChanges.concatenate(batches)]
        return list(map(self.derivatives.changes, batches))
