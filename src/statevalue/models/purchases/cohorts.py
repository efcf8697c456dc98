"""What the table of repeat spending by cohort and period shows: the seasons, and how recent customers differ.

Spending is taken to be E(c, t) · a(c) · f(t), where E is what the chain of rates expects of cohort c in period t. The
cohorts need factors of their own, since those who show as a log begins are mostly old and frequent customers.
"""

from functools import cached_property

import numpy as np

from statevalue._support.arrays import Flags, Floats, Ints, first_of_runs, ratio, sum_by
from statevalue.logs.schema.spans import MONTH
from statevalue.models.purchases.histories import Histories
from statevalue.models.purchases.rates import Rates

_YEAR = 12
_SCALINGS = 30
# A judgement. A figure that rests on so many purchase days counts for half.
_HALF_SURE = 50.0
# Judgements. The ridge penalties on the trend for a year and on each calendar month, in months of data.
_AGAINST_TREND, _AGAINST_SEASONS = 0.5, 0.4
# A judgement. Customers' own rates and amounts reflect past seasons, with weights that fall so much each month.
_MEMORY = 0.8
_LEAST_AGAINST = 0.01
# A judgement. A shop was closed in a month with under this share of its usual orders, if those are so many.
_CLOSED, _FEWEST_MISSED = 0.2, 10


class Cohorts:
    def __init__(self, histories: Histories, rates: Rates) -> None:
        self._count = count = histories.periods.count
        self._has_seasons = histories.periods.length == MONTH and histories.age.max() >= _YEAR
        began = count - 1 - histories.age
        self._customers = sum_by(began, None, count)
        staying = rates.survival(count) * (np.arange(count) > 0)
        age = np.maximum(np.arange(count) - np.arange(count)[:, None], 0)
        self._expected = self._customers[:, None] * rates.mean * staying[age]
        spending = histories.spending
        is_repeat = ~first_of_runs(spending.episode)
        cell = began.astype(np.int32)[spending.episode] * count + spending.time
        # By size, since gains and losses that cancel would leave nothing to compare. It is scaled to purchase days.
        spent = sum_by(cell, np.abs(spending.paid) * is_repeat, count * count).reshape(count, count)
        self._spent = spent * ratio(np.sum(spending.usual, where=is_repeat, dtype=float), spent.sum())

    @cached_property
    def _by_period(self) -> tuple[Floats, Floats]:
        """The factor f, and the spending that it multiplies. They come from iterative proportional fitting."""
        of_period = np.ones(self._count)
        for _ in range(_SCALINGS):
            of_cohort = (self._spent.sum(axis=1) + 1) / (self._expected @ of_period + 1)
            expected = of_cohort @ self._expected
            of_period = (self._spent.sum(axis=0) + 1) / (expected + 1)
        return of_period, expected

    @cached_property
    def closures(self) -> Flags:
        """The periods with hardly any orders, unless that month is so in each of several years."""
        of_period, expected = self._by_period
        if not expected.any():
            return np.zeros(self._count, bool)
        is_closed = (of_period < _CLOSED * np.median(of_period[expected > 0])) & (expected > _FEWEST_MISSED)
        if not self._has_seasons:
            return np.asarray(is_closed)
        month = np.arange(self._count) % _YEAR
        seen, closed = (sum_by(month, each, _YEAR) for each in (expected > 0, is_closed))
        # A log that begins a year before a reopening shows that the shop was closed then too.
        first_year = np.flatnonzero(self._customers)[0] + np.arange(_YEAR)[::-1]
        years = seen.copy()
        years[month[first_year]] += np.logical_and.accumulate(is_closed[first_year])
        return np.asarray(is_closed & ~((closed == seen) & (years > 1))[month])

    def seasons(self) -> Floats:
        """The factor of each coming month of a year, beside the seasons that customers' histories reflect."""
        if not self._has_seasons:
            return np.ones(1)
        of_period, expected = self._by_period
        time = np.arange(self._count) - self._count
        features = np.vstack([np.ones(self._count), time / _YEAR, np.eye(_YEAR)[:, time % _YEAR]])
        weight = expected / (expected + _HALF_SURE) * ~self.closures
        logs = np.log(np.maximum(of_period, _CLOSED**3))

        def fitted(against_seasons: float) -> Floats:
            penalty = np.diag([1e-6, _AGAINST_TREND, *[against_seasons] * _YEAR])
            return np.asarray(np.linalg.solve(features * weight @ features.T + penalty, features * weight @ logs))

        # Seasons that repeat closely are shrunk less (empirical Bayes).
        free, freedom = fitted(_LEAST_AGAINST), max(weight.sum() - len(features), 0.0)
        noise = weight @ (logs - free @ features) ** 2 / (free[2:].var() + 1e-9)
        against = (noise + _YEAR / 2 * _AGAINST_SEASONS) / (freedom + _YEAR / 2)
        factors = np.exp(fitted(against)[2:])
        reflected = _MEMORY**-time * expected * ~self.closures + 1e-300
        return np.asarray(factors / np.average(factors[time % _YEAR], weights=reflected))

    def of_recent(self, explained: float = 1.0) -> float:
        """What the customers who came in the later half of the time spend, beside what is expected of all.

        A factor that is `explained` by their covariates is taken out.
        """
        recent = slice(self._first_recent, None)
        expected = explained * self._expected[recent].sum()
        return float((self._spent[recent].sum() + _HALF_SURE) / (expected + _HALF_SURE))

    def is_recent(self, age: Ints) -> Flags:
        return np.asarray(self._count - 1 - age >= self._first_recent)

    @property
    def _first_recent(self) -> int:
        cohorts = np.flatnonzero(self._customers)
        return int(cohorts[0] + cohorts[-1] + 1) // 2
