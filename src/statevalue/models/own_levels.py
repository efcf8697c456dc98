"""How much each open episode of a chain of steps pays, as a multiple of what is usual in its states."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from statevalue._support.arrays import Flags, Floats, Ints, first_of_runs, places_within, ratio, sum_by
from statevalue.counts.episodes import Sample
from statevalue.counts.evidence import Evidence
from statevalue.logs.episodes.walks import in_order
from statevalue.logs.steps import Steps, rewarded
from statevalue.markov.matrix import TransitionMatrix
from statevalue.models.amounts import Credibility, Spending

# A judgement. What is left of a payment's weight one step later: from all of it, to little beside the latest price.
_DECAYS = (1.0, 0.9, 0.6, 0.01)
# By convention. Own levels are used if they predict better by so many standard errors.
_CLEARLY = 2.58
# For speed. Credibility is fitted to about so many steps.
_MOST_STEPS = 30_000


class OwnLevels(NamedTuple):
    level: Floats  # by open episode
    sample: Sample  # whose rewards vary only as they do within an episode


def own_levels(evidence: Evidence, matrix: TransitionMatrix, last: Steps) -> OwnLevels | None:
    """Return None unless the log shows that episodes differ in what they pay."""
    sample, usual = evidence.sample, matrix.with_classes_open().shown_reward * ~matrix.is_terminal
    if sample is None or evidence.states.absorbing.has_goal or evidence.time_spec.measure:
        return None
    spending = _spending(sample.steps, usual)
    if np.allclose(spending.paid, spending.usual):
        return None
    large = spending.large()
    spending = spending.without_one_offs(large)
    paid, expected = (sum_by(spending.episode, each, sample.episodes) for each in (spending.paid, spending.usual))
    rank = np.argsort(np.lexsort((paid, expected)))  # which does not depend on the order of the log
    some = spending.take(rank[spending.episode] % (len(spending) // _MOST_STEPS + 1) == 0)
    credibility, gain, *_ = Credibility.fitted(some, _DECAYS, is_scaled=False)
    if gain < _CLEARLY and not evidence.time_spec.is_of_payments:
        return None

    histories = _spending(_histories(evidence, sample, last), usual).without_one_offs(large)
    steps = sum_by(histories.episode, None, len(last))
    level = credibility.levels(histories, steps[histories.episode] - 1, len(last))
    own = ratio(paid, expected, 1.0)[sample.steps.episode]
    within = replace(
        sample.steps, reward=np.where(own != 0, ratio(sample.steps.reward, own), usual[sample.steps.state])
    )
    return OwnLevels(level, replace(sample, steps=within))


def _histories(evidence: Evidence, sample: Sample, last: Steps) -> Steps:
    """The steps of the open episodes, which are numbered as in `last`.

    Stored counts may have only the last step of an episode that is not in their sample.
    """
    number = np.full(max(sample.codes.max(), last.episode.max()) + 2, -1)
    number[last.episode] = np.arange(len(last))

    def of_open(steps: Steps, code: Ints) -> Steps:
        episode = number[np.minimum(code, len(number) - 1)]
        kept = Steps(steps.state, steps.outcome, steps.reward, episode, steps.position, steps.closes, steps.time)
        kept = replace(kept, has_reward=rewarded(steps.has_reward, len(steps)))
        return kept.take(episode >= 0)

    if evidence.log is not None and not sample.is_whole and evidence.time_spec.every is None:
        return in_order(Steps.concatenate([of_open(steps, steps.episode) for steps in evidence.replayed()]))
    others = last.take(~np.isin(last.episode, sample.codes))
    parts = [of_open(sample.steps, sample.codes[sample.steps.episode]), of_open(others, others.episode)]
    steps = Steps.concatenate(parts)
    return steps.take(np.argsort(steps.episode, kind="stable"))


def _spending(steps: Steps, usual: Floats) -> Spending:
    """Costs count as payments do, so that an episode with twice the usual of either has the level 2."""
    pays: Flags = (usual[steps.state] != 0) & rewarded(steps.has_reward, len(steps))
    episode, expected = steps.episode[pays], usual[steps.state[pays]]
    lengths = np.diff(np.flatnonzero(first_of_runs(episode)[: len(episode)]), append=len(episode))
    return Spending(episode, places_within(lengths) * 1.0, steps.reward[pays] * np.sign(expected), np.abs(expected))
