"""One pass over a log's steps, which adds up their influences on one backup by row and by episode.

It is all that the values need of the log, and so the main cost of their intervals. For ordinary steps, it looks up
what `reweighting.influences` would give in a table with one cache line for each row.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, cast

import numpy as np

from statevalue._support.arrays import Array, Flags, Floats, Ints, aligned_zeros, gathered, ratio, sum_by
from statevalue._support.compiled import borrowing_kernel, inlined, prefetch, read_only, takes_twin
from statevalue._support.threads import read_ahead
from statevalue.counts.transitions import Transitions
from statevalue.inference.limits import RewardWatch
from statevalue.inference.perturbations import Backup
from statevalue.inference.replicates import EpisodeReplicates
from statevalue.inference.reweighting import Derivatives, RowMix, WeightChanges, influences
from statevalue.inference.scatter import add_at
from statevalue.logs.steps import CENSORED, ENDED, SURVIVED, Steps, rewarded

_STEPS_IN_CACHE = 1 << 15
_AHEAD = 48  # steps

# A move adds the entry at `_OF_KIND`, and any other outcome the one as far beyond it as its code is below 0.
_WIDTH = 8
_MEAN_REWARD, _PER_REWARD, _PER_MOVE, _OF_KIND = range(4)


class Powers(NamedTuple):
    """Sums of the influences of each row's steps."""

    squares: Floats
    fourth_powers: Floats


class Influence:
    """How much one step moves its row's backup, in multiples of `unit`, so that its fourth power is within range."""

    def __init__(self, derivatives: Derivatives, backup: Backup, mix: RowMix | None, unit: float) -> None:
        self.rows = len(derivatives.matrix)
        self.backup = backup
        self.unit = unit
        self._derivatives = derivatives
        self._advantages = None if mix is None else mix.advantages(backup)
        self._per_reward = derivatives.per_reward * (backup.counts_rewards / unit)

    def of_outcome(self, outcome: int, factor: float = 1.0) -> Floats:
        """For each row, that of a step with this outcome and the row's mean reward."""
        rows = np.arange(self.rows)
        return self._of(WeightChanges.of_steps(rows, np.full(self.rows, outcome), rows, np.ones(self.rows), factor))

    def of(self, steps: Steps | Transitions) -> Floats:
        return self._of(self._derivatives.draws(steps, steps.state, np.ones(len(steps))))

    def powers_of(self, transitions: Transitions) -> Powers:
        """Counts keep only the spread of their rewards, which are taken as normal within each transition."""
        assert transitions.spread is not None
        row = transitions.state
        of_mean = self.of(transitions) ** 2
        deviation = np.sqrt(ratio(transitions.spread, transitions.count))
        of_spread = (self._derivatives.reward_draws(transitions, row, deviation).excess * self._per_reward[row]) ** 2
        squares = of_mean + of_spread
        fourth_powers = of_mean**2 + 6 * of_mean * of_spread + 3 * of_spread**2
        return Powers(*(sum_by(row, transitions.count * each, self.rows) for each in (squares, fourth_powers)))

    def table(self) -> tuple[Floats, Floats]:
        """Return the table, and the discounted value of each outcome."""
        table = aligned_zeros((self.rows, _WIDTH))
        table[:, _MEAN_REWARD] = self._derivatives.matrix.shown_reward
        table[:, _PER_REWARD] = self._per_reward
        table[:, _PER_MOVE] = self._derivatives.per_move / self.unit
        table[:, _OF_KIND] = self.of_outcome(0, factor=0.0)
        for outcome in (ENDED, SURVIVED):
            table[:, _OF_KIND - outcome] = self.of_outcome(outcome)
        return table.reshape(-1), np.append(self.backup.discount * self.backup.next_values, np.zeros(-CENSORED))

    def _of(self, draws: WeightChanges) -> Floats:
        return influences(self._derivatives.changes(draws), self.backup, self._advantages) / self.unit


def replay(
    batches: Iterable[Steps],
    influence: Influence,
    rewards: RewardWatch,
    episodes: EpisodeReplicates | None,
    mix: RowMix | None,
) -> tuple[Powers, Array]:
    """Also return the backup's errors by episode, if there are `episodes`."""
    powers = aligned_zeros((influence.rows, 2))
    replicates = 0 if episodes is None else episodes.estimator.replicates
    errors = aligned_zeros((influence.rows if mix is None else len(mix.follows_log), replicates), np.float32)
    for steps, amounts in read_ahead(_influences(batches, influence, powers), lambda pair: len(pair[0])):
        rewards.see_steps(steps.state, steps.outcome, steps.reward)
        if episodes is None:
            continue
        state = steps.state
        if mix is not None:
            state = gathered(mix.state, steps.state)
            amounts *= gathered(mix.share, steps.state)
        amounts *= np.asarray(episodes.weights(steps.episode), np.float32)
        add_at(errors, state, gathered(episodes.replicate, steps.episode), amounts)
    return Powers(*powers.T), errors


def _influences(batches: Iterable[Steps], influence: Influence, powers: Floats) -> Iterator[tuple[Steps, Array]]:
    """Yield each step's influence in single precision, and add to the `powers` on the way."""
    table, next_value = influence.table()
    for batch in batches:
        amounts = np.empty(len(batch), np.float32)
        is_ordinary = batch.factor is None and batch.km_weight is None
        if is_ordinary and takes_twin(len(batch)):
            weight = np.zeros(0) if batch.weight is None else batch.weight
            columns = (batch.state, batch.outcome, batch.reward, rewarded(batch.has_reward, len(batch)), weight)
            _weigh_each(table, next_value, powers, amounts, *map(read_only, columns))
            yield batch, amounts
            continue
        for start in range(0, len(batch), _STEPS_IN_CACHE):
            piece = slice(start, start + _STEPS_IN_CACHE)
            steps = batch.take(piece)
            if is_ordinary:
                is_shown = rewarded(steps.has_reward, len(steps))
                own = _looked_up(
                    table, next_value, steps.state * np.intp(_WIDTH), steps.outcome, steps.reward, is_shown
                )
            else:
                own = influence.of(steps)
            squares = own * own
            copies = 1.0 if steps.weight is None else steps.weight
            np.add.at(powers[:, 0], steps.state, copies * squares)
            np.add.at(powers[:, 1], steps.state, copies * squares * squares)
            amounts[piece] = copies * own
        yield batch, amounts


def _looked_up(table: Floats, next_value: Floats, row: Ints, outcome: Ints, reward: Floats, is_shown: Flags) -> Floats:
    """It takes arrays of steps or, within a kernel, one step."""
    of_reward = (reward - table[row + _MEAN_REWARD]) * table[row + _PER_REWARD] * is_shown
    return of_reward + table[row + _PER_MOVE] * next_value[outcome] + table[row + _OF_KIND - np.minimum(outcome, 0)]


_one_looked_up = inlined(cast(Callable[..., float], _looked_up))


@borrowing_kernel
def _weigh_each(
    table: Floats,
    next_value: Floats,
    powers: Floats,
    amounts: Array,
    state: Ints,
    outcome: Ints,
    reward: Floats,
    has_reward: Flags,
    weight: Floats,
) -> None:
    """With no `weight`, each is 1."""
    for step in range(len(state)):
        soon = min(step + _AHEAD, len(state) - 1)
        prefetch(table, np.int64(state[soon]) * _WIDTH)
        prefetch(powers, np.int64(state[soon]) * 2)
        prefetch(next_value, outcome[soon])
        row = np.int64(state[step]) * _WIDTH
        amount = _one_looked_up(table, next_value, row, outcome[step], reward[step], has_reward[step])
        copies = weight[step] if len(weight) else 1.0
        amounts[step] = copies * amount
        square = amount * amount
        powers[state[step], 0] += copies * square
        powers[state[step], 1] += copies * square * square
