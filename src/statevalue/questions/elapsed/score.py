"""`score` for changes of status: what is still to come from each open episode, given its wait and its age?"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from statevalue._support.arrays import Floats
from statevalue._support.deferred import Deferred
from statevalue.inference.intervals import LEVEL, UNBOUNDED, Figures, Limits
from statevalue.logs.steps import rewarded
from statevalue.markov.criterion import Criterion
from statevalue.models.durations.chain import DurationChain, Terms
from statevalue.models.durations.waiting import Waiting
from statevalue.models.simulation import Origins, Simulator, some_episodes
from statevalue.questions.elapsed.inquiry import DurationInquiry
from statevalue.questions.quantiles import columns_of
from statevalue.questions.scored import Scored, checked_amounts, episodes_of, limits_times, of_all

_RATES = 7  # at which quantiles are found, where the open stays pay rates of their own


class DurationScoring:
    def __init__(self, inquiry: DurationInquiry) -> None:
        assert inquiry.evidence.current is not None
        self._inquiry = inquiry
        self.evidence = inquiry.evidence
        self._steps = inquiry.evidence.current.steps
        self._amounts = checked_amounts(self._steps.amount, inquiry.evidence.current.ids, inquiry.evidence)
        self._waiting = Waiting(inquiry.layout, self._steps, inquiry.time_spec, inquiry.fit.profile_of(self._steps))

    def scored(self, criterion: Criterion, quantiles: Sequence[float]) -> Scored:
        inquiry, waiting = self._inquiry, self._waiting
        terms, level = inquiry.terms(criterion), inquiry.level or LEVEL
        limits = inquiry.limits(terms)
        chain = inquiry.fit.chain(terms)
        ahead, mixture = waiting.ahead(chain), waiting.mixture(chain)
        extra = extra_rate(inquiry, waiting)
        values = np.clip(mixture @ ahead.value + extra * (mixture @ ahead.time), *limits) + 0.0
        values = self._with_own_covariates(values, terms, limits)
        has_value = np.isfinite(values)
        # Where stays pay rates of their own, those are known, and only the time that they have left is unsure.
        is_own = bool(extra.any())
        own_rate = (mixture @ chain.rate[waiting.row] + extra) * is_own
        amounts = self._amounts * has_value
        weights, of_rates = (each @ mixture / max(has_value.sum(), 1) for each in (amounts, amounts * own_rate))

        def at_probes(other: DurationChain) -> list[Floats]:
            value, time = ahead if other is chain else waiting.ahead(other)
            rest = value - is_own * other.rate[waiting.row] * time
            return [rest, time, np.array([weights @ np.nan_to_num(rest) + of_rates @ time])]

        each_limits = [
            UNBOUNDED if is_own else limits,
            (0.0, terms.time or np.inf),
            limits_times(limits, self._amounts),
        ]
        (of_probes, of_time, of_mean), if_stopped = inquiry.ask(at_probes, terms, each_limits)
        arms = arms_of(of_probes, mixture, level)
        if is_own:
            arms += np.sort(own_rate * arms_of(of_time, mixture, level), axis=0)
        lower, upper = np.sort(np.clip(values + arms, *limits) * self._amounts, axis=0)
        summary = inquiry.summary({})
        inquiry.allow_for_tails(summary, terms, of_mean, if_stopped[2])

        def variance() -> float:
            if not amounts.any():
                return 0.0
            episode = some_episodes(amounts**2)
            origins = origins_of(waiting, chain).take(mixture.indices[mixture.indptr[episode]])
            origins.extra_rate = extra[episode]
            return float(amounts @ amounts * Simulator.of_durations(chain, self.evidence).variance(origins, origins))

        columns = {}
        if quantiles:
            found = self._quantiles(terms, mixture, extra, quantiles)
            if (amounts < 0).any():  # which turn the order of the totals round
                turned = self._quantiles(terms, mixture, extra, [1 - level for level in quantiles])
                found = np.where(amounts[:, None] < 0, turned, found)
            columns = columns_of(found * amounts[:, None], quantiles, values)
        values = values * self._amounts
        episodes, total = episodes_of(self.evidence, np.ones(len(values))), of_all(of_mean, values, level)
        return Scored(episodes, values, lower, upper, total, each_limits[2], Deferred(variance), summary, columns, [])

    def _with_own_covariates(self, values: Floats, terms: Terms, limits: Limits) -> Floats:
        """Correct the values at each episode's profile, for how far its own covariates are from that."""
        inquiry, waiting, profiles = self._inquiry, self._waiting, self._inquiry.fit.profiles
        if profiles is None:
            return values
        plain = replace(inquiry.model.chain(terms), is_rough=True)

        def at(points: Floats) -> Floats:
            chain = profiles.applied_to(plain, points=points)
            ahead, mixture = waiting.ahead(chain), waiting.mixture(chain)
            return np.asarray(mixture @ ahead.value + extra_rate(inquiry, waiting, chain) * (mixture @ ahead.time))

        return profiles.population.profiles.own_figures(profiles.rows.matrix_of(self._steps), values, at, limits)

    def _quantiles(self, terms: Terms, mixture: sp.csr_array, extra: Floats, levels: Sequence[float]) -> Floats:
        """Those of an episode lie between those of its probes, at the rates just below and above its own."""
        chain = self._inquiry.fit.chain(terms._replace(stuck="stay"))
        simulator, origins = Simulator.of_durations(chain, self.evidence), origins_of(self._waiting, chain)
        rates = np.unique(np.quantile(extra, np.linspace(0, 1, _RATES), method="nearest"))
        probes, found = np.arange(len(origins))[:, None], np.zeros((len(extra), len(levels)))
        for rate, is_own in zip(rates, np.eye(len(rates)), strict=True):
            at_rate = replace(origins, extra_rate=origins.extra_rate + rate)
            weight = np.interp(extra, rates, is_own)[:, None]
            own = mixture @ simulator.quantiles(at_rate, probes, np.ones(probes.shape), levels)
            found += weight * np.where(weight > 0, own, 0.0)
        return found


def arms_of(figures: Figures, mixture: sp.csr_array, level: float) -> Floats:
    """How far each episode's interval reaches down and up."""
    return np.array([mixture @ (bound - figures.values) for bound in figures.bounds(level)[1:]])


def origins_of(waiting: Waiting, chain: DurationChain) -> Origins:
    """One for each probe."""
    by_slot = chain.by_slot.reshape(len(chain.never), -1)
    before = (np.cumsum(by_slot, axis=1) - by_slot).ravel()[waiting.first_slot]
    steps = np.inf if chain.terms.moves is None else 1 + waiting.steps_after(chain, chain.terms.moves)
    zeros = np.zeros(len(before))
    cut = chain.by_slot[waiting.first_slot]
    return Origins(waiting.row, before, cut, waiting.share_of_first, waiting.wait, zeros, zeros + steps, zeros, zeros)


def extra_rate(inquiry: DurationInquiry, waiting: Waiting, chain: DurationChain | None = None) -> Floats:
    """What each open episode pays for a unit of time, beyond its state's mean, for as long as that state lasts."""
    assert inquiry.evidence.current is not None
    steps, time_spec = inquiry.evidence.current.steps, inquiry.time_spec
    if time_spec.reward_per is None:
        return np.zeros(len(steps))
    usual = (chain or inquiry.fit.chain(Terms())).rate[waiting.own_row]
    return (steps.reward * time_spec.rate_scale - usual) * (steps.outcome < 0) * rewarded(steps.has_reward, len(steps))
