"""What each episode's own steps say about its hidden type, and about how much it spends."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from statevalue._support.arrays import Floats, Ints, first_of_runs, ratio, sum_by
from statevalue._support.key_index import KeyIndex
from statevalue.logs.steps import CUT, ENDED, WENT_ON, Steps, rewarded, weights_of
from statevalue.model.chain import FittedChain
from statevalue.model.types.valuation import FittedTypes

_LEAST_CHANCE = 1e-12  # a step that no type was seen to take speaks for none
_PRIOR_PAYMENTS = np.array([0.125, 0.25, 0.5, 1, 2, 4, 8, 16, 32])


class Histories(NamedTuple):
    """A row for each of some episodes."""

    chances: Floats  # of each type
    level: Floats  # its rewards, as a multiple of those of its type
    are_all_known: bool


class _Usual(NamedTuple):
    """The rewards that an episode's are held against, by state and type.

    The state of a purchase only says that there was one. So those are held against what the state before led one to
    expect, and the level then also says how much more often the episode buys.
    """

    of_first: Floats  # at an episode's first step
    of_own: Floats  # at each step in the state
    of_next: Floats  # at the step after it

    @classmethod
    def of(cls, chains: list[FittedChain], *, is_of_purchases: bool) -> Self:
        own = np.column_stack([chain.shown_reward for chain in chains])
        nothing = np.zeros_like(own)
        if not is_of_purchases:
            return cls(nothing, own, nothing)
        return cls(own, nothing, np.column_stack([chain.successors.mean(chain.shown_reward) for chain in chains]))


def histories_of(types: FittedTypes, chains: list[FittedChain], episodes: Ints) -> Histories:
    """Take episodes by their numbers in the log. Of stored counts, only those in the sample have a history."""
    evidence = types.evidence
    sample = types.sample
    replayed = evidence.episodes()
    assert replayed is not None
    assert evidence.first_states is not None
    batches = replayed.batches
    if evidence.log is None:
        batches = [replace(sample.steps, episode=sample.codes[sample.steps.episode])]
    usual = _Usual.of(chains, is_of_purchases=evidence.reckoning.is_of_purchases)
    sums = _sums(batches, chains, usual, len(evidence.first_states))[episodes]
    log_likelihood, expected, earned = np.split(sums, [len(chains), 2 * len(chains)], axis=1)
    expected += usual.of_first[evidence.first_states[episodes]]

    membership = types.fitter.fit_of(types.mixture).membership[..., 0]
    chances = np.exp(log_likelihood - log_likelihood.max(axis=1, keepdims=True))
    chances *= _priors(types, membership, evidence.first_states[episodes])
    chances /= chances.sum(axis=1, keepdims=True)

    level = np.ones(len(episodes))
    pays = not (evidence.states.absorbing.has_goal or evidence.reckoning.measure)
    if pays and np.mean(sample.steps.reward < 0) < 0.1:  # a few refunds do not make a level meaningless
        prior = _prior_weight(sample.steps, membership, usual)
        if prior is not None:
            level = np.maximum(earned[:, 0] + prior, 0) / (np.maximum((chances * expected).sum(axis=1), 0) + prior)
    return Histories(chances, level, evidence.log is not None or sample.is_whole)


def _sums(batches: Iterable[Steps], chains: list[FittedChain], usual: _Usual, episodes: int) -> Floats:
    """Return each episode's log-likelihood under each type, what each type would have earned, and what it did."""
    moves = chains[0].successors.moves
    size = moves.shape[0]
    origin = np.arange(size).repeat(np.diff(moves.indptr))
    index = KeyIndex()
    index.add((origin << 32 | moves.indices).view(np.uint64))
    by_option = np.column_stack([_log_chances(chain, origin) for chain in chains])
    by_state = np.vstack([usual.of_own, usual.of_own + usual.of_next])  # for steps with no next one, and with one

    sums = np.zeros((episodes, 2 * len(chains) + 1))
    for steps in batches:
        state = steps.state.astype(np.int64)
        move = index.find((state << 32 | np.maximum(steps.outcome, 0)).view(np.uint64))
        other = moves.nnz + state + size * (np.minimum(steps.outcome, ENDED) - CUT)
        option = np.where((steps.outcome >= 0) & (move >= 0), move, np.where(steps.outcome >= 0, moves.nnz, other))
        runs = np.flatnonzero(first_of_runs(steps.episode))
        bounds = np.append(runs, len(steps))
        weight = weights_of(steps.weight, len(steps))
        shown = weight * rewarded(steps.has_reward, len(steps))
        of_runs = [
            sp.csr_array((weight, option, bounds), (len(runs), len(by_option))) @ by_option,
            sp.csr_array((shown, state + size * (steps.outcome >= 0), bounds), (len(runs), 2 * size)) @ by_state,
            np.add.reduceat(shown * steps.reward, runs),
        ]
        np.add.at(sums, steps.episode[runs], np.column_stack(of_runs))
    return sums


def _log_chances(chain: FittedChain, origin: Ints) -> Floats:
    """For each move, and then for each state's being cut, going on out of sight, and ending."""
    successors = chain.successors
    of_moves = successors.moves.data * ratio(chain.going_on, successors.moved)[origin]
    by_outcome = {CUT: np.ones(len(chain.ending)), WENT_ON: chain.going_on, ENDED: chain.ending}
    return np.log(np.concatenate([of_moves, *by_outcome.values()]) + _LEAST_CHANCE)


def _priors(types: FittedTypes, membership: Floats, first_states: Ints) -> Floats:
    """Return the shares of the types among the sample's episodes that began alike."""

    def start_of(first_states: Ints) -> Ints:
        return np.where(first_states >= 0, types.cells.group[first_states] + 1, 0)

    starts = start_of(types.sample.first_states)
    seen = np.column_stack([sum_by(starts, each, types.cells.group.max() + 2) for each in membership.T])
    return np.asarray(seen + membership.mean(axis=0))[start_of(first_states)]


def _prior_weight(steps: Steps, membership: Floats, usual: _Usual) -> float | None:
    """Return how much spending at its type's level an episode is credited with, beside its own.

    It is the amount with which earlier rewards best predict later ones, or None if they do not help.
    """
    is_first = first_of_runs(steps.episode)[:, None]
    by_type = np.where(is_first, usual.of_first[steps.state], usual.of_next[np.roll(steps.state, 1)])
    expected = ((by_type + usual.of_own[steps.state]) * membership[steps.episode]).sum(axis=1)
    pays = np.flatnonzero((expected > 0) & rewarded(steps.has_reward, len(steps)))
    if not pays.size:
        return None
    expected = expected[pays]
    earned = np.maximum(steps.reward[pays], 0)
    first = np.maximum.accumulate(np.arange(len(pays)) * first_of_runs(steps.episode[pays]))
    earned_before, expected_before = (
        np.maximum(sums - sums[first], 0) for sums in (np.cumsum(each) - each for each in (earned, expected))
    )

    def deviance(predicted: Floats) -> float:  # Poisson's, which a few huge rewards do not rule as they would squares
        return float((predicted - earned * np.log(predicted)).sum())

    priors = _PRIOR_PAYMENTS * (expected @ expected) / expected.sum()
    losses = [deviance(expected * (earned_before + prior) / (expected_before + prior)) for prior in priors]
    if min(losses) >= deviance(expected):
        return None
    return float(priors[np.argmin(losses)])
