"""The one source of a fitted chain's error: how far each state's mean of r + γw(s′) may be from the truth.

That mean is called a backup of w. To first order, the error in any quantity of the chain is a linear function of the
errors in some backup. For the values it is (I − γP̂)⁻¹ times those in the backup of the values themselves.

One account takes steps as independent. Another takes episodes as independent, which allows for rewards that are
correlated within one.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from statevalue._support import progress
from statevalue._support.arrays import Flags, Floats, Ints, ratio, sum_by
from statevalue._support.threads import read_ahead
from statevalue.counts.evidence import Evidence
from statevalue.counts.transitions import Transitions
from statevalue.errors import plural
from statevalue.logs.first_states import NO_STATE
from statevalue.logs.steps import CUT, ENDED, WENT_ON
from statevalue.model.chain import FittedChain
from statevalue.model.probes import deal, probes_for
from statevalue.model.solved import SolvedChain
from statevalue.model.uncertainty import NO_SPREAD, Account, Uncertainty

PRIOR_STEPS = 4  # each state's variance is shrunk toward the pooled one, as if by this many more steps

_STEPS_IN_CACHE = 1 << 15
_KINDS = 4  # of outcome: a move is kind 0, and any other is minus its code


@dataclass(frozen=True, eq=False)
class Backup:
    """r + γw(s′), where w is `next_values`. Without `counts_rewards`, r is a known number and has no error."""

    next_values: Floats
    discount: float
    counts_rewards: bool = True
    rounding: float = 0.0  # the numerical error in w, which must not be taken for spread


def value_errors(evidence: Evidence, solved: SolvedChain) -> Uncertainty:
    backup = Backup(solved.values, solved.discount, rounding=solved.error_bound)
    return backup_errors(evidence, solved.chain, backup).mapped(solved.propagate)


def backup_errors(evidence: Evidence, chain: FittedChain, backup: Backup) -> Uncertainty:
    progress.report("Error bars")
    influence = _Influence(chain, backup, evidence.transitions)
    if evidence.has_episodes:
        squares, by_episode = _replay(evidence, influence)
    else:
        squares = influence.squares_of(evidence.transitions)
        by_episode = None
    by_step = _by_step(chain, backup, squares, evidence.listed)
    if by_step is None:
        return NO_SPREAD
    if evidence.first_states is None or by_episode is None:
        return Uncertainty([by_step], "by step only, as counts keep no episodes")
    episodes = int(np.count_nonzero(evidence.first_states != NO_STATE))
    if episodes == 1:
        return Uncertainty([by_step], "by step")
    account = Account.of(by_episode, min(episodes - 1, len(by_episode)), is_by_episode=True)
    account = replace(account, scale=account.scale * np.sqrt(episodes / (episodes - 1)))
    description = f"the larger of those by step and by episode, over {plural(episodes, 'episode')}"
    return Uncertainty([by_step, account], description)


class _Influence:
    """How much one step moves its state's backup. With no step out of sight, that is its surprise over n.

    It moves three estimates: the mean reward, the mean value of the successors, and the chance of going on.
    """

    def __init__(self, chain: FittedChain, backup: Backup, transitions: Transitions) -> None:
        totals = chain.totals
        size = len(totals.known)
        is_estimated = ~chain.is_exact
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

    def squares_of(self, transitions: Transitions) -> Floats:
        """Sum the squares of each state's steps, from counts that kept the spread of their rewards."""
        assert transitions.spread is not None
        state = transitions.state
        amounts = self.of(state, transitions.outcome, transitions.reward, transitions.has_reward)
        squares = transitions.count * amounts**2 + transitions.spread * self._per_reward[state] ** 2
        return sum_by(state, squares, len(self._per_reward))


class _Shares(NamedTuple):
    """What some steps add to the errors."""

    state: Ints
    squares: Floats
    place: Ints  # among the sums for each state and probe
    signed: Floats


def _replay(evidence: Evidence, influence: _Influence) -> tuple[Floats, Floats]:
    """Go through the steps once. Return each state's sum of squares, and its sum over each probe's episodes."""
    assert evidence.first_states is not None
    size = len(evidence.states)
    probes = probes_for(len(evidence.first_states), size)
    squares = np.zeros(size)
    sums = np.zeros((size, probes))
    for batch in read_ahead(_shares(evidence, influence, probes)):
        for shares in batch:
            np.add.at(squares, shares.state, shares.squares)
            np.add.at(sums.reshape(-1), shares.place, shares.signed)
    return squares, sums.T


def _shares(evidence: Evidence, influence: _Influence, probes: int) -> Iterator[list[_Shares]]:
    for batch in evidence.steps_by_episode():
        pieces = []
        for start in range(0, len(batch), _STEPS_IN_CACHE):
            steps = batch.take(slice(start, start + _STEPS_IN_CACHE))
            amounts = influence.of(steps.state, steps.outcome, steps.reward, steps.has_reward)
            runs = np.flatnonzero(np.diff(steps.episode, prepend=-1))
            lengths = np.diff(runs, append=len(steps))
            probe, sign = deal(steps.episode[runs], probes)
            place = steps.state * np.intp(probes) + probe.repeat(lengths)
            pieces.append(_Shares(steps.state, amounts**2, place, amounts * sign.repeat(lengths)))
        yield pieces


def _by_step(chain: FittedChain, backup: Backup, squares: Floats, listed: Flags) -> Account | None:
    """Return None if the steps show no spread at all."""
    known = chain.totals.known
    values = backup.next_values
    surprise_squares = known**2 * squares
    freedom = float(np.maximum(known - 1, 0)[~chain.is_exact].sum())
    if not freedom:
        return None
    pooled = float(surprise_squares.sum()) / freedom
    if not np.sqrt(pooled) > 4 * backup.rounding + 1e-14 * np.abs(values).max():
        return None
    variance = ratio(surprise_squares + PRIOR_STEPS * pooled, (known + PRIOR_STEPS - 1) * known, pooled)
    # Where the successors are pooled, the true ones may be worth anything that other states are.
    spread_of_values = chain.successors.pooled_mean((values - chain.successors.pooled_mean(values)) ** 2)
    variance += spread_of_values * np.where(chain.is_unknown, 1.0, (backup.discount * chain.unseen) ** 2)
    noise = np.sqrt(np.where(chain.is_exact | ~listed, 0.0, variance))

    size = len(noise)
    probes = probes_for(size, size)
    probe, sign = deal(np.arange(size), probes)
    scale = float(noise.max())
    errors = np.zeros((probes, size), np.float32)
    errors[probe, np.arange(size)] = sign * noise / scale
    if probes < size:
        freedom = min(freedom, probes)
    return Account(errors, scale, freedom)
