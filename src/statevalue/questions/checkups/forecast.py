"""`forecast` for check-ups: where will the open episodes be in each coming period, and what will they pay?"""

from collections.abc import Iterator

import numpy as np

from statevalue._support.arrays import Floats
from statevalue._support.summary import Summary
from statevalue.counts.evidence import Evidence
from statevalue.errors import InputError
from statevalue.inference.intervals import CHANCE, Figures
from statevalue.logs.schema.spans import Span
from statevalue.markov.criterion import Criterion
from statevalue.models.checkups.chain import ContinuousChains, integrals_of
from statevalue.models.checkups.model import Audience
from statevalue.models.classes.heterogeneity import HiddenType
from statevalue.questions.ahead import Ahead
from statevalue.questions.checkups.inquiry import CheckupInquiry
from statevalue.questions.checkups.open_episodes import OpenCheckups
from statevalue.questions.inquiry import Asked

MOST_PERIODS = 1_000  # each error follows the episodes through all of them

_ARRIVALS = 8  # times at which new episodes are taken to come, for the variance of their total


class FollowingCheckups:
    """The profiles are those of the log's episodes, for `--new` and `--now`, and then those of the open ones."""

    def __init__(self, evidence: Evidence, ahead: Ahead, asked: Asked) -> None:
        period = evidence.time_spec.forecast_step or evidence.time_spec.per
        if period is None:
            raise InputError("Say how long a step of the forecast is, as in `--every year`.")
        if ahead.steps > MOST_PERIODS:
            raise InputError(f"For check-ups, `--steps` can be at most {MOST_PERIODS:,}. Use a longer `--every`.")
        self.period: Span | None = period
        self.types: list[HiddenType] = []
        self._inquiry = inquiry = CheckupInquiry(evidence, asked.level, asked.start, asked.types)
        self.evidence, self.level, self._ahead = inquiry.evidence, inquiry.level, ahead
        span = period.times(ahead.steps)
        self.criterion = Criterion(1.0, spans=(span,), names=(span.short,))
        self._terms, self._length = inquiry.terms(self.criterion), inquiry.time_spec.length_of(period)
        if ahead.new:
            inquiry.check_has_starts()

        points, _, starts, counted = inquiry.audience
        self._now, self._open = 0 * starts, None
        current = self.evidence.current
        self.episodes = 0.0
        if ahead.now is not None:
            numbers = inquiry.names.numbers(ahead.now, "now")
            self._now, self.episodes = inquiry.entering * numbers, float(numbers.sum())
        elif current is not None and len(current.ids):
            self._open, self.episodes = OpenCheckups(inquiry), float(len(current.ids))
            points = np.vstack([points, self._open.points])
            starts = np.vstack([starts, self._open.audience().starts])
        self._audience = Audience(points, np.zeros(len(points), np.int64), starts, counted)

    def each_figures(self) -> Iterator[Figures]:
        inquiry, width = self._inquiry, self._inquiry.size + 2
        both = inquiry.model.ask(self._figures, self._audience, self.level)
        limits = [CHANCE, inquiry.limits(self._terms)]
        for number, start in enumerate(range(0, both.size, width)):
            yield Figures(both[start : start + width], limits[number % 2])

    def summary(self, facts: dict[str, str], intervals: str) -> Summary:
        summary = self._inquiry.summary(facts, intervals)
        if self._open is not None and self._inquiry.time_spec.as_of is None:
            summary.notes.append("Each episode is followed from its own last visit. For one date, give `--as-of`.")
        return summary

    def variance(self) -> float:
        chains, ahead = self._inquiry.model.chains(self._audience), self._ahead
        whole = self._length * ahead.steps
        groups = [(self._present(chains), whole)]
        for share in (np.arange(_ARRIVALS) + 0.5) / _ARRIVALS:
            groups.append((chains.starts * ahead.new * ahead.steps / _ARRIVALS, share * whole))
        variance = 0.0
        for episodes, time in groups:
            terms = self._terms._replace(time=time)
            variance += float((episodes * (chains.second_moments(terms) - chains.values(terms) ** 2)).sum())
        if self._open is not None:  # it is not known where each is now, either
            values = chains.values(self._terms)
            means, squares = (self._open.at_probes(chains, each)[len(self._now) :] for each in (values, values**2))
            variance += float(self._open.mixture.sum(axis=0) @ (squares - means**2).ravel())
        return max(variance, 0.0)

    def _present(self, chains: ContinuousChains) -> Floats:
        """How many episodes there are now, by profile and state."""
        if self._open is None:
            return self._now
        whereabouts = self._open.whereabouts(chains)[len(self._now) :]
        at_probes = self._open.mixture.sum(axis=0).reshape(len(whereabouts), -1)
        return np.vstack([self._now, np.einsum("kp,kps->ks", at_probes, whereabouts)])

    def _figures(self, chains: ContinuousChains) -> Floats:
        """New episodes come evenly through each period. A terminal state holds those that reached it in the period."""
        absorbing, new = chains.absorbing, self._ahead.new * chains.starts
        after, mean, mean_of_new = integrals_of(chains.generators * self._length, 2)
        present, so_far, figures = self._present(chains), 0.0, []
        for followed in self._ahead.followed(self.episodes):
            time = self._length * (_moved(present, mean) + _moved(new, mean_of_new))
            episodes = _moved(present, after) + _moved(new, mean)
            present = episodes * ~absorbing.is_terminal
            paid = episodes * absorbing.is_goal if absorbing.has_goal else time * chains.income
            going, so_far = present.sum(axis=1), so_far + paid.sum(axis=1)
            figures.append(np.column_stack([episodes, going, 0 * going, paid, paid.sum(axis=1), so_far]) / followed)
        return np.hstack(figures)


def _moved(episodes: Floats, chances: Floats) -> Floats:
    return np.asarray(np.einsum("ki,kij->kj", episodes, np.maximum(chances, 0)))
