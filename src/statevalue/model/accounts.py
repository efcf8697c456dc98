"""The errors of a fitted chain.

One account takes steps as independent. Another takes episodes as independent, which allows for rewards that are
correlated within one.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from statevalue._support import progress
from statevalue._support.arrays import Array, Ints, ratio
from statevalue._support.threads import read_ahead
from statevalue.counts.evidence import Episodes, Evidence
from statevalue.errors import plural
from statevalue.logs.first_states import NO_STATE
from statevalue.model.by_step import errors_by_step, longest_stays
from statevalue.model.chain import FittedChain
from statevalue.model.influence import Backup, Influence, Powers
from statevalue.model.probes import deal, probes_for
from statevalue.model.rewards import RewardWatch
from statevalue.model.solved import SolvedChain
from statevalue.model.uncertainty import CHANCE, UNBOUNDED, Account, Uncertainty

_STEPS_IN_CACHE = 1 << 15
_FEWEST_RETURNS = 4


def value_errors(evidence: Evidence, solved: SolvedChain, level: float) -> Uncertainty:
    chain = solved.chain
    backup = Backup(solved.values, solved.discount, rounding=solved.error_bound)
    errors = backup_errors(evidence, chain, backup)
    if errors.accounts and chain.loops.false.any():
        errors = replace(errors, tails=longest_stays(chain, backup, level))
    return errors.mapped(solved.propagate)


def backup_errors(evidence: Evidence, chain: FittedChain, backup: Backup) -> Uncertainty:
    progress.report("Error bars")
    influence = Influence(chain, backup, evidence.transitions)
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
    errors = errors_by_step(evidence, chain, backup, powers, influence.unit, limits)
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
    (by_step,) = errors.accounts
    if limits != CHANCE:  # however many steps there are, they make up only so many independent returns
        returns = max(count / min(episodes.share, 1) - 1, chain.visits.sum() * (1 - backup.discount), _FEWEST_RETURNS)
        by_step = replace(by_step, freedom=min(by_step.freedom, returns))
    return replace(errors, accounts=[by_step, account], description=description)


class _Shares(NamedTuple):
    """What some steps add to the errors."""

    state: Ints
    powers: Array  # the square and the fourth power, as one complex number so that one pass adds both
    place: Ints  # among the sums for each state and probe
    signed: Array


def _replay(episodes: Episodes, influence: Influence, rewards: RewardWatch) -> tuple[Powers, Array]:
    """Go through the steps once. Return each state's powers, and its sum over each probe's episodes."""
    size = influence.size
    probes = probes_for(len(episodes.first_states), size)
    powers = np.zeros(size, complex)
    sums = np.zeros((size, probes), np.float32)
    for batch in read_ahead(_shares(episodes, influence, rewards, probes)):
        for shares in batch:
            np.add.at(powers, shares.state, shares.powers)
            np.add.at(sums.reshape(-1), shares.place, shares.signed)
    return Powers(powers.real, powers.imag), sums.T


def _shares(episodes: Episodes, influence: Influence, rewards: RewardWatch, probes: int) -> Iterator[list[_Shares]]:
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
