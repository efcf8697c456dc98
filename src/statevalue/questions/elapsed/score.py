"""`score` for changes of status: what is still to come from each open episode, given its wait and its age?"""

from collections.abc import Sequence

import numpy as np

from statevalue._support.arrays import Floats, ratio
from statevalue._support.deferred import Deferred
from statevalue.inference.intervals import LEVEL
from statevalue.logs.steps import rewarded
from statevalue.markov.criterion import Criterion
from statevalue.models.durations.chain import DurationChain, Terms
from statevalue.models.durations.waiting import Waiting
from statevalue.models.simulation import Origins, Simulator, some_episodes
from statevalue.questions.elapsed.inquiry import DurationInquiry
from statevalue.questions.quantiles import columns_of
from statevalue.questions.scored import Scored, of_all


class DurationScoring:
    def __init__(self, inquiry: DurationInquiry) -> None:
        assert inquiry.evidence.current is not None
        self._inquiry = inquiry
        self.evidence = inquiry.evidence
        self._steps = inquiry.evidence.current.steps
        self._waiting = Waiting(inquiry.layout, self._steps, inquiry.time_spec)

    def scored(self, criterion: Criterion, quantiles: Sequence[float]) -> Scored:
        inquiry, waiting = self._inquiry, self._waiting
        terms, level = inquiry.terms(criterion), inquiry.level or LEVEL
        limits = inquiry.limits(terms)
        chain = inquiry.fit.chain(terms)
        ahead, mixture = waiting.ahead(chain), waiting.mixture(chain)
        typical = mixture @ ahead.value
        values = np.clip(typical + extra_rate(inquiry, waiting) * (mixture @ ahead.time), *limits) + 0.0
        has_value = np.isfinite(values)
        scale = np.where(has_value, np.abs(ratio(values, typical, 1.0)), 0.0)
        weights = scale @ mixture / max(has_value.sum(), 1)

        def at_probes(other: DurationChain) -> list[Floats]:
            found = ahead.value if other is chain else waiting.ahead(other).value
            return [found, np.array([weights @ np.nan_to_num(found)])]

        (of_probes, of_mean), if_stopped = inquiry.ask(at_probes, terms, [limits] * 2)
        _, *bounds = of_probes.bounds(level)
        lower, upper = (np.clip(values + scale * (mixture @ (each - of_probes.values)), *limits) for each in bounds)
        summary = inquiry.summary({})
        inquiry.allow_for_tails(summary, terms, of_mean, if_stopped[1])

        def variance() -> float:
            episode = some_episodes(has_value)
            origins = origins_of(waiting, chain).take(mixture.indices[mixture.indptr[episode]])
            simulator = Simulator.of_durations(chain, self.evidence)
            return float(has_value.sum() * simulator.variance(origins, origins, scale[episode]))

        columns = {}
        if quantiles:
            may_stay = inquiry.fit.chain(terms._replace(stuck="stay"))
            probes = np.arange(len(waiting.row))[:, None]
            simulator = Simulator.of_durations(may_stay, self.evidence)
            found = simulator.quantiles(origins_of(waiting, may_stay), probes, np.ones(probes.shape), quantiles)
            columns = columns_of(scale[:, None] * (mixture @ found), quantiles, values)
        total = of_all(of_mean, values, level)
        return Scored(values, lower, upper, total, limits, Deferred(variance), summary, columns, [])


def origins_of(waiting: Waiting, chain: DurationChain) -> Origins:
    """One for each probe."""
    by_slot = chain.by_slot.reshape(len(chain.never), -1)
    before = (np.cumsum(by_slot, axis=1) - by_slot).ravel()[waiting.first_slot]
    steps = np.inf if chain.terms.moves is None else 1 + waiting.steps_after(chain, chain.terms.moves)
    zeros = np.zeros(len(before))
    cut = chain.by_slot[waiting.first_slot]
    return Origins(waiting.row, before, cut, waiting.share_of_first, waiting.wait, zeros, zeros + steps, zeros)


def extra_rate(inquiry: DurationInquiry, waiting: Waiting) -> Floats:
    """What each open episode pays for a unit of time, beyond its state's mean, for as long as that state lasts."""
    assert inquiry.evidence.current is not None
    steps, time_spec = inquiry.evidence.current.steps, inquiry.time_spec
    if time_spec.reward_per is None:
        return np.zeros(len(steps))
    usual = inquiry.fit.chain(Terms()).rate[inquiry.layout.first_row[waiting.state]]
    return (steps.reward * time_spec.rate_scale - usual) * (steps.outcome < 0) * rewarded(steps.has_reward, len(steps))
