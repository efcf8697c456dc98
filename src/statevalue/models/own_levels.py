"""How much each open episode of a chain of steps pays, as a multiple of what is usual in its states."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from statevalue._support.arrays import Flags, Floats, Ints, first_of_runs, places_within, ratio, sum_by
from statevalue._support.one_offs import large_among, one_offs
from statevalue.counts.episodes import Sample
from statevalue.counts.evidence import Evidence
from statevalue.logs.episodes.walks import in_order
from statevalue.logs.steps import Steps, rewarded
from statevalue.models.amounts import Credibility, Fitting, Spending
from statevalue.models.fit import Fitted
from statevalue.models.kaplan_meier import Timed
from statevalue.models.tabular import solve_in_time

# A judgement. What is left of a payment's weight one step later: from little beside the latest price, to all of it.
_DECAYS = (0.01, 0.6, 0.9, 1.0)
# By convention. Own levels are used if they predict better by so many standard errors.
_CLEARLY = 2.58
# For speed. Credibility is fitted to about so many steps.
_MOST_STEPS = 30_000
# A judgement. A state has rewards of both signs if their mean is under this share of their mean size.
_MOSTLY = 0.8
_ROUNDING = 1e-6
# A judgement. With fewer steps in the sample, a state's usual reward is its mean in the whole log.
_ENOUGH_STEPS = 200


class OwnLevels(NamedTuple):
    level: Floats  # by open episode
    of_new: float  # that of an episode with no history
    error: float  # of their mean, as a share of it
    sample: Sample  # whose rewards vary only as they do within an episode


def with_own_levels(fitted: Fitted) -> tuple[Fitted, OwnLevels | None]:
    """If episodes differ in what they pay, return their levels, and a chain whose steps pay exactly what is usual.

    That chain's errors and latent classes are then only about how long episodes last.
    """
    evidence = fitted.timed.evidence
    sample, matrix = evidence.sample, fitted.solved.matrix
    if evidence.current is None or sample is None or evidence.states.absorbing.has_goal or evidence.time_spec.measure:
        return fitted, None
    mean = matrix.with_classes_open().shown_reward * ~matrix.is_terminal
    pays = rewarded(sample.steps.has_reward, len(sample.steps)) & ~matrix.is_terminal[sample.steps.state]
    if np.allclose(sample.steps.reward[pays], mean[sample.steps.state[pays]]):
        return fitted, None
    # Where a state's gains and losses cancel, levels beside their mean size may do as well as those beside their mean.
    tried = [
        _Fitted.of(sample, usual) for usual in _usual_rewards(sample.steps.take(pays), mean, is_whole=sample.is_whole)
    ]
    least = min(each.found.loss for each in tried)
    usual, large, own, stride, found = next(each for each in tried if each.found.loss <= least + _ROUNDING * abs(least))
    if found.gain < _CLEARLY and not evidence.time_spec.is_of_payments:
        return fitted, None

    last = evidence.current.steps
    histories = _spending(_histories(evidence, sample, last), usual).without_one_offs(large)
    next_step = sum_by(histories.episode, None, len(last))[histories.episode]
    level = found.credibility.levels(histories, next_step, len(last))
    steps, own = sample.steps, own[sample.steps.episode]
    within = np.where(pays & (own != 0), ratio(steps.reward, own), steps.reward)
    levels = OwnLevels(
        level,
        found.credibility.typical,
        found.error / stride**0.5,
        replace(sample, steps=replace(steps, reward=within)),
    )
    timed = replace(fitted.timed, evidence=_paying(evidence, usual))
    return Fitted.as_solved(timed, solve_in_time(timed, fitted.solved.options)), levels


class _Fitted(NamedTuple):
    usual: Floats  # by state
    large: float
    level: Floats  # by episode of the sample, with no shrinkage
    stride: int  # one in so many of them was used
    found: Fitting

    @classmethod
    def of(cls, sample: Sample, usual: Floats) -> "_Fitted":
        spending = _spending(sample.steps, usual)
        large = spending.large()
        spending = spending.without_one_offs(large)
        paid, expected = (sum_by(spending.episode, each, sample.episodes) for each in (spending.paid, spending.usual))
        rank = np.argsort(np.lexsort((paid, expected)))  # which does not depend on the order of the log
        stride = len(spending) // _MOST_STEPS + 1
        found = Credibility.fitted(spending.take(rank[spending.episode] % stride == 0), _DECAYS, is_scaled=False)
        return cls(usual, large, ratio(paid, expected), stride, found)


def _usual_rewards(steps: Steps, mean: Floats, *, is_whole: bool) -> list[Floats]:
    """Each state's mean size of reward if some have both signs, and then its mean. One-offs are capped."""
    states, reward = len(mean), steps.reward.copy()
    places, factors = one_offs(steps.episode, np.abs(reward), large_among(np.abs(reward)))
    reward[places] *= factors
    count, totals, sizes = (sum_by(steps.state, each, states) for each in (None, reward, np.abs(reward)))
    is_shown = (count >= _ENOUGH_STEPS) | (is_whole & (count > 0))
    tried = [np.copysign(sizes, totals), totals] if (np.abs(totals) < _MOSTLY * sizes).any() else [totals]
    return [np.where(is_shown, ratio(each, count), mean) for each in tried]


def _paying(evidence: Evidence, usual: Floats) -> Evidence:
    is_terminal, retimed = evidence.states.absorbing.is_terminal, evidence.retimed

    def as_usual(steps: Timed) -> Timed:
        is_set = rewarded(steps.has_reward, len(steps)) & ~is_terminal[steps.state]
        return replace(steps, reward=np.where(is_set, usual[steps.state], steps.reward))

    counted = as_usual(evidence.transitions)
    if counted.spread is not None:
        counted.spread = counted.spread * is_terminal[counted.state]
    assert evidence.sample is not None
    return replace(
        evidence,
        transitions=counted,
        sample=replace(evidence.sample, steps=as_usual(evidence.sample.steps)),
        retimed=lambda steps: as_usual(retimed(steps) if retimed else steps),
    )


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
