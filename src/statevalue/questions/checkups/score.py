"""`score` for check-ups: what is still to come from each open episode, from its last visit or from `--as-of`?"""

from collections.abc import Sequence

import numpy as np

from statevalue._support.arrays import Floats, ratio
from statevalue._support.deferred import Deferred
from statevalue.inference.intervals import LEVEL, Figures
from statevalue.markov.criterion import Criterion
from statevalue.models.checkups.chain import ContinuousChains
from statevalue.models.checkups.lifetimes import quantiles_of, survival
from statevalue.questions.checkups.inquiry import CheckupInquiry
from statevalue.questions.checkups.open_episodes import OpenCheckups
from statevalue.questions.checkups.values import check_are_of_time
from statevalue.questions.elapsed.score import arms_of
from statevalue.questions.quantiles import columns_of
from statevalue.questions.scored import Scored, checked_amounts, episodes_of, limits_times, of_all


class CheckupScoring:
    def __init__(self, inquiry: CheckupInquiry) -> None:
        self._inquiry, self.evidence = inquiry, inquiry.evidence
        assert self.evidence.current is not None
        steps, ids = self.evidence.current
        self._amounts = checked_amounts(steps.amount, ids, self.evidence)
        self._open = OpenCheckups(inquiry)

    def scored(self, criterion: Criterion, quantiles: Sequence[float]) -> Scored:
        inquiry, episodes, mixture = self._inquiry, self._open, self._open.mixture
        check_are_of_time(inquiry, quantiles)
        terms, level = inquiry.terms(criterion), inquiry.level or LEVEL
        limits, chains = inquiry.limits(terms), inquiry.model.chains(episodes.audience())

        def at_probes(chains: ContinuousChains) -> Floats:
            return episodes.at_probes(chains, chains.values(terms))

        def if_profiles_were(points: Floats) -> Floats:
            return np.asarray(mixture @ at_probes(inquiry.model.chains(episodes.audience(points))).ravel())

        of_probes = inquiry.ask(at_probes, limits, episodes.audience())
        values = of_profiles = np.clip(mixture @ of_probes.values, *limits)
        if episodes.population is not None:
            values = episodes.population.profiles.own_figures(episodes.matrix, values, if_profiles_were, limits)
        lower, upper = np.sort(np.clip(values + arms_of(of_probes, mixture, level), *limits) * self._amounts, axis=0)
        has_value = np.isfinite(values)
        amounts = self._amounts * has_value
        mean = of_probes.estimate.dot(amounts @ mixture / max(has_value.sum(), 1))
        of_mean = Figures(mean, limits_times(limits, self._amounts))

        def variance() -> float:
            squares = mixture @ episodes.at_probes(chains, chains.second_moments(terms)).ravel()
            return float(amounts**2 @ np.nan_to_num(np.maximum(squares - of_profiles**2, 0)))

        def quantiles_at(levels: Sequence[float]) -> Floats:
            times, going_on = survival(chains)
            curves = (episodes.whereabouts(chains) @ going_on).reshape(-1, len(times))
            found = (mixture @ quantiles_of(times, curves, levels, terms)) * ratio(values, of_profiles, 1.0)[:, None]
            return np.asarray(np.minimum(found, limits[1]) * amounts[:, None])

        columns = {}
        if quantiles:
            found = quantiles_at(quantiles)
            if (amounts < 0).any():  # which turn the order of the totals round
                found = np.where(amounts[:, None] < 0, quantiles_at([1 - each for each in quantiles]), found)
            columns = columns_of(found, quantiles, values)
        summary = inquiry.summary({})
        if inquiry.time_spec.as_of is None:
            summary.notes.append("Each episode is scored from its own last visit. For one date, give `--as-of`.")
        has_ended = mixture @ (episodes.whereabouts(chains) @ inquiry.absorbing.is_terminal).ravel()
        values = values * self._amounts
        table, total = episodes_of(self.evidence, 1 - has_ended), of_all(of_mean, values, level)
        return Scored(table, values, lower, upper, total, of_mean.limits, Deferred(variance), summary, columns, [])
