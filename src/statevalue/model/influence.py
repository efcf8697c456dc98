"""The one source of a fitted chain's error: how far each state's mean of r + γw(s′) may be from the truth.

That mean is called a backup of w. To first order, the error in any quantity of the chain is a linear function of the
errors in some backup. For the values it is (I − γP̂)⁻¹ times those in the backup of the values themselves.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from statevalue._support.arrays import Flags, Floats, Ints, ratio, sum_by
from statevalue.counts.transitions import Transitions
from statevalue.logs.steps import CUT, ENDED, WENT_ON, Steps
from statevalue.model.chain import FittedChain

_KINDS = 4  # of outcome: a move is kind 0, and any other is minus its code


@dataclass(frozen=True, eq=False)
class Backup:
    """r + γw(s′), where w is `next_values`. Without `counts_rewards`, r is a known number and has no error."""

    next_values: Floats
    discount: float
    counts_rewards: bool = True
    rounding: float = 0.0  # the numerical error in w, which must not be taken for spread


def step_influences(chain: FittedChain, backup: Backup, transitions: Transitions, steps: Steps) -> Floats:
    """Return how much each step moves its state's backup."""
    influence = Influence(chain, backup, transitions)
    return influence.unit * influence.of(steps.state, steps.outcome, steps.reward, steps.has_reward)


class Influence:
    """How much one step moves its state's backup. With no step out of sight, that is its surprise over n.

    It moves three estimates: the mean reward, the mean value of the successors, and the chance of going on.
    It is given in multiples of `unit`, so that its fourth power is within range.
    """

    def __init__(self, chain: FittedChain, backup: Backup, transitions: Transitions) -> None:
        totals = chain.totals
        size = len(totals.known)
        self.size = size
        self.unit = float(max(np.abs(backup.next_values).max(), np.abs(chain.shown_reward).max())) or 1.0
        is_estimated = ~chain.is_exact / self.unit
        going_on = ratio(totals.known - totals.ended, totals.known)

        self._mean_reward = chain.shown_reward
        shown = sum_by(transitions.state, transitions.count * transitions.has_reward, size)
        paying_share = 1 - (1 - going_on) * totals.unpaid_share
        self._per_reward = ratio(paying_share * is_estimated * backup.counts_rewards, shown)

        # A step that is no move selects one of the zeros at the end.
        self._next_value = np.append(backup.discount * backup.next_values, np.zeros(-CUT))
        pooled_next = backup.discount * chain.successors.pooled_mean(backup.next_values)
        mean_next = ratio(totals.moves @ self._next_value[:size], totals.moved, pooled_next)
        self._per_move = ratio(going_on * is_estimated, totals.moved)

        worth_of_going_on = mean_next + backup.counts_rewards * totals.unpaid_share * chain.shown_reward
        per_known_step = ratio(worth_of_going_on * is_estimated, totals.known)
        by_kind = np.zeros((size, _KINDS))
        by_kind[:, 0] = (1 - going_on) * per_known_step - self._per_move * mean_next
        by_kind[:, -WENT_ON] = (1 - going_on) * per_known_step
        by_kind[:, -ENDED] = -going_on * per_known_step
        self._by_kind = by_kind.reshape(-1)

    def of(self, state: Ints, outcome: Ints, reward: Floats, has_reward: Flags | None) -> Floats:
        state = state.astype(np.intp)
        amounts = reward - self._mean_reward.take(state)
        amounts *= self._per_reward.take(state)
        if has_reward is not None:
            amounts *= has_reward
        amounts += self._per_move.take(state) * self._next_value.take(outcome)
        amounts += self._by_kind.take(_KINDS * state - np.minimum(outcome, 0))
        return amounts

    def powers_of(self, transitions: Transitions) -> "Powers":
        """Counts keep only the spread of their rewards, which are taken as normal within each transition."""
        assert transitions.spread is not None
        state = transitions.state
        of_mean = self.of(state, transitions.outcome, transitions.reward, transitions.has_reward) ** 2
        of_spread = ratio(transitions.spread, transitions.count) * self._per_reward[state] ** 2
        squares = of_mean + of_spread
        fourth_powers = of_mean**2 + 6 * of_mean * of_spread + 3 * of_spread**2
        return Powers(*(sum_by(state, transitions.count * each, self.size) for each in (squares, fourth_powers)))


class Powers(NamedTuple):
    """Sums of the influences of each state's steps."""

    squares: Floats
    fourth_powers: Floats
