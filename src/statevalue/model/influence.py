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
from statevalue._support.arrays import Array, Flags, Floats, Ints, ratio, sum_by
from statevalue._support.threads import read_ahead
from statevalue.counts.evidence import Episodes, Evidence
from statevalue.counts.transitions import Transitions
from statevalue.errors import plural
from statevalue.logs.first_states import NO_STATE
from statevalue.logs.steps import CUT, ENDED, WENT_ON, Steps
from statevalue.model.chain import FittedChain
from statevalue.model.probes import deal, probes_for
from statevalue.model.rewards import RewardWatch
from statevalue.model.solved import SolvedChain
from statevalue.model.spread import Moments, spread_of
from statevalue.model.uncertainty import CHANCE, NO_SPREAD, UNBOUNDED, Account, Limits, Uncertainty

_STEPS_IN_CACHE = 1 << 15
_MOST_TAILS = 32
_KINDS = 4  # of outcome: a move is kind 0, and any other is minus its code


@dataclass(frozen=True, eq=False)
class Backup:
    """r + γw(s′), where w is `next_values`. Without `counts_rewards`, r is a known number and has no error."""

    next_values: Floats
    discount: float
    counts_rewards: bool = True
    rounding: float = 0.0  # the numerical error in w, which must not be taken for spread


def value_errors(evidence: Evidence, solved: SolvedChain, level: float) -> Uncertainty:
    chain = solved.chain
    backup = Backup(solved.values, solved.discount, rounding=solved.error_bound)
    errors = backup_errors(evidence, chain, backup)
    if errors.accounts and chain.loops.false.any():
        errors = replace(errors, tails=_longest_stays(chain, backup, level))
    return errors.mapped(solved.propagate)


def backup_errors(evidence: Evidence, chain: FittedChain, backup: Backup) -> Uncertainty:
    progress.report("Error bars")
    influence = _Influence(chain, backup, evidence.transitions)
    rewards = RewardWatch(chain.is_exact & chain.is_terminal)
    episodes = evidence.episodes()
    if episodes is not None:
        powers, by_episode = _replay(episodes, influence, rewards)
    if episodes is None or episodes.share < 1:
        powers = influence.powers_of(evidence.transitions)
        rewards.see_counts(evidence.transitions, has_seen_a_sample=episodes is not None)
    limits = rewards.limits
    if evidence.states.absorbing.has_goal:
        limits = CHANCE
    errors = _by_step(evidence, chain, backup, powers, influence.unit, limits)
    if limits == UNBOUNDED and errors.accounts:
        size = np.where(chain.is_exact, 0.0, rewards.sizes(chain.reward, chain.visits))
        errors = replace(errors, size=size, lean=float(ratio(chain.visits @ chain.reward, chain.visits @ size)))
    if episodes is None or not errors.accounts:
        return errors

    count = int(np.count_nonzero(episodes.first_states != NO_STATE))
    if count == 1:
        return replace(errors, description="by step")
    scale = influence.unit * np.sqrt(count / (count - 1) / min(episodes.share, 1))
    description = f"the larger of those by step and by episode, over {plural(count, 'episode')}"
    if episodes.share < 1:
        description += " in a sample"
    shows_skew = episodes.share >= 1 and len(by_episode) >= len(episodes.first_states)
    account = Account(by_episode, scale, min(count - 1, len(by_episode)), is_by_episode=True, shows_skew=shows_skew)
    return replace(errors, accounts=[*errors.accounts, account], description=description)


def step_influences(chain: FittedChain, backup: Backup, transitions: Transitions, steps: Steps) -> Floats:
    """Return how much each step moves its state's backup."""
    influence = _Influence(chain, backup, transitions)
    return influence.unit * influence.of(steps.state, steps.outcome, steps.reward, steps.has_reward)


class _Influence:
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

    def powers_of(self, transitions: Transitions) -> "_Powers":
        """Counts keep only the spread of their rewards, which are taken as normal within each transition."""
        assert transitions.spread is not None
        state = transitions.state
        of_mean = self.of(state, transitions.outcome, transitions.reward, transitions.has_reward) ** 2
        of_spread = ratio(transitions.spread, transitions.count) * self._per_reward[state] ** 2
        squares = of_mean + of_spread
        fourth_powers = of_mean**2 + 6 * of_mean * of_spread + 3 * of_spread**2
        return _Powers(*(sum_by(state, transitions.count * each, self.size) for each in (squares, fourth_powers)))


class _Powers(NamedTuple):
    """Sums of the influences of each state's steps."""

    squares: Floats
    fourth_powers: Floats


class _Shares(NamedTuple):
    """What some steps add to the errors."""

    state: Ints
    powers: Array  # the square and the fourth power, as one complex number so that one pass adds both
    place: Ints  # among the sums for each state and probe
    signed: Array


def _replay(episodes: Episodes, influence: _Influence, rewards: RewardWatch) -> tuple[_Powers, Array]:
    """Go through the steps once. Return each state's powers, and its sum over each probe's episodes."""
    size = influence.size
    probes = probes_for(len(episodes.first_states), size)
    powers = np.zeros(size, complex)
    sums = np.zeros((size, probes), np.float32)
    for batch in read_ahead(_shares(episodes, influence, rewards, probes)):
        for shares in batch:
            np.add.at(powers, shares.state, shares.powers)
            np.add.at(sums.reshape(-1), shares.place, shares.signed)
    return _Powers(powers.real, powers.imag), sums.T


def _shares(episodes: Episodes, influence: _Influence, rewards: RewardWatch, probes: int) -> Iterator[list[_Shares]]:
    for batch in episodes.batches:
        rewards.see_steps(batch.state, batch.outcome, batch.reward)
        pieces = []
        for start in range(0, len(batch), _STEPS_IN_CACHE):
            steps = batch.take(slice(start, start + _STEPS_IN_CACHE))
            amounts = influence.of(steps.state, steps.outcome, steps.reward, steps.has_reward)
            powers = np.empty(len(steps), complex)
            np.square(amounts, out=powers.real)
            np.square(powers.real, out=powers.imag)
            runs = np.flatnonzero(np.diff(steps.episode, prepend=-1))
            lengths = np.diff(runs, append=len(steps))
            probe, sign = deal(steps.episode[runs], probes)
            place = steps.state * np.intp(probes) + probe.repeat(lengths)
            pieces.append(_Shares(steps.state, powers, place, amounts.astype(np.float32) * sign.repeat(lengths)))
        yield pieces


def _by_step(
    evidence: Evidence, chain: FittedChain, backup: Backup, powers: _Powers, unit: float, limits: Limits
) -> Uncertainty:
    known = chain.totals.known
    values = backup.next_values / unit
    is_estimated = ~chain.is_exact & evidence.listed
    if evidence.states.absorbing.has_goal:
        is_estimated &= ~chain.is_terminal
    steps = np.where(is_estimated, known, 0.0)
    moments = Moments(steps, steps**2 * powers.squares, steps**4 * powers.fourth_powers)
    varies = (steps > 1) & (moments.squares > steps * (4 * backup.rounding / unit + 1e-14) ** 2)
    if not varies.any() and limits != CHANCE and not chain.loops.false.any():
        return NO_SPREAD

    onward = backup.discount * chain.successors.mean(values)
    unseen_event = np.abs(backup.counts_rewards * chain.reward / unit + chain.going_on * onward)
    if limits == CHANCE:
        unseen_event = np.maximum(unseen_event, 1 / unit - unseen_event)
    variance, reach = spread_of(moments, varies, unseen_event)
    # Where the successors are pooled, the true ones may be worth anything that other states are.
    spread_of_values = chain.successors.pooled_mean((values - chain.successors.pooled_mean(values)) ** 2)
    variance += spread_of_values * np.where(chain.is_unknown, 1.0, (backup.discount * chain.unseen) ** 2)
    if backup.counts_rewards:
        variance += _variance_if_it_stays(chain, backup.discount, values, unit)
    variance += _variance_of_guessed_endings(chain) * onward**2
    noise = np.sqrt(variance) * is_estimated
    if not noise.any():
        return NO_SPREAD

    size = len(noise)
    probes = probes_for(size, size)
    probe, sign = deal(np.arange(size), probes)
    scale = float(noise.max())
    errors = np.zeros((probes, size), np.float32)
    errors[probe, np.arange(size)] = sign * noise / scale
    freedom = float(np.maximum(steps - 1, 0).sum())
    if limits == CHANCE:  # a chance's variance follows from the chance itself
        freedom = np.inf
    if probes < size:
        freedom = min(freedom, probes)
    account = Account(errors, scale * unit, freedom)
    return Uncertainty(
        [account], "by step only, as too few whole episodes were kept", limits, unit * reach * is_estimated
    )


def _variance_if_it_stays(chain: FittedChain, discount: float, values: Floats, unit: float) -> Floats:
    """A state with no successor seen may stay where it is, as often as others do, and go on earning its own reward."""
    totals = chain.totals
    ending = float(chain.ending @ totals.known / totals.known.sum())
    if not chain.unseen.any() or not totals.moved.any() or not (ending or discount < 1):
        return np.zeros(len(values))
    staying = totals.moves.diagonal().sum() / totals.moved.sum()
    gain = chain.reward / unit / (1 - discount + discount * ending) - chain.successors.pooled_mean(values)
    return np.asarray((staying * discount * chain.unseen * gain) ** 2)


def _variance_of_guessed_endings(chain: FittedChain) -> Floats:
    """A prior worth one ending is as uncertain as it is large. The states of a set share that by their steps."""
    loops = chain.loops
    known = chain.totals.known * loops.false
    in_set = sum_by(loops.false_set + 1, known, 0)[loops.false_set + 1]
    return loops.false_ending**2 * ratio(in_set, known)


def _longest_stays(chain: FittedChain, backup: Backup, level: float) -> Account:
    """Return, for each loop whose ending is a guess, the backup's shift if endings are as rare as the prior allows."""
    states = np.flatnonzero(chain.loops.false)
    ending = chain.loops.false_ending[states]
    rarest = -np.log((1 + level) / 2) * ending
    discount = backup.discount
    stretch = (1 - discount + discount * ending) / (1 - discount + discount * rarest)
    onward = discount * chain.successors.mean(backup.next_values)[states]
    _, row = np.unique(chain.loops.false_set[states] % _MOST_TAILS, return_inverse=True)
    shifts = np.zeros((row.max() + 1, len(chain.ending)))
    shifts[row, states] = (ending - rarest) * onward * stretch
    return Account.of(shifts, np.inf)
