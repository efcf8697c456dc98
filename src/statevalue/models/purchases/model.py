"""What each customer will spend: their expected purchase days, times their own amount, times the season's factor.

The purchase days are the mean of two forecasts, from `rates` and from `regression`. On real shops that is closer than
either.
"""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import scipy.sparse as sp

from statevalue._support import progress
from statevalue._support.arrays import Floats, Ints, first_of_runs, ratio, sum_by
from statevalue._support.graphs import Sparse
from statevalue._support.threads import Workers, limited_blas
from statevalue.inference.prediction import with_model_error
from statevalue.inference.uncertain import Uncertain
from statevalue.logs.kinds.purchases import Purchases
from statevalue.logs.schema.spans import MONTH
from statevalue.models.amounts import Credibility
from statevalue.models.purchases.cohorts import Cohorts
from statevalue.models.purchases.histories import Histories
from statevalue.models.purchases.rates import RateFit, Rates
from statevalue.models.purchases.regression import RecencyChain, Recent

# For speed. The fit starts on a sample of so many periods of customers, and ends on one of so many. The amounts are
# fitted to so many entries, and customers are filtered so many at a time.
_FIRST_SAMPLE, _LAST_SAMPLE, _MOST_AMOUNTS, _AT_ONCE = 20_000, 500_000, 40_000, 20_000
# A judgement. What is left of an amount's weight a period later.
_DECAY = 0.9

_FITTED: "WeakKeyDictionary[Purchases, BuyingModel]" = WeakKeyDictionary()


class Customers(NamedTuple):
    """All that their futures depend on."""

    age: Ints
    active: Floats
    rate: Floats
    amount: Floats  # of a purchase day
    recency: Floats
    frequency: Floats


class Worth(NamedTuple):
    """By age, or by age and coming period: what a customer's rate and their chance of being active are each worth."""

    of_rate: Floats
    of_active: Floats
    staying: Floats


class BuyingModel:
    def __init__(self, purchases: Purchases) -> None:
        self._has_left = purchases.has_left
        self.first_amount = float(purchases.amount[purchases.first].mean())
        self._days: Floats = np.zeros((0, 0))
        progress.report("Fitting")
        self._fit_rates(Histories.of(purchases))
        self.periods, self.seasons = self.histories.periods, self._cohorts.seasons()
        is_closed = self._cohorts.closures & (self.periods.length == MONTH)
        is_closed &= np.logical_or.accumulate(~is_closed[::-1])[::-1]  # and was seen to open again
        self.closures = self.periods.starts[:-1][is_closed]  # the start of each month that was closed for once
        if is_closed.any():  # nobody could buy then, so their silence says nothing
            self._fit_rates(Histories.of(purchases, is_closed))
        with limited_blas(1):
            self._chain = RecencyChain(self.sample)
        spending = self.sample.spending
        self.amounts = Credibility.fitted(
            spending.take(spending.episode % (len(spending) // _MOST_AMOUNTS + 1) == 0), [_DECAY], is_scaled=True
        )

    def _fit_rates(self, histories: Histories) -> None:
        self.histories = histories
        self.sampled = histories.sample(_LAST_SAMPLE)
        self.sample = histories.take(self.sampled)
        samples = [self.sample]
        if self.sample.age.sum() > 2 * _FIRST_SAMPLE:
            samples.insert(0, histories.take(histories.sample(_FIRST_SAMPLE)))
        with limited_blas(1):  # the products are small, and the threads are busy already
            self.fit = RateFit.of(samples, int(histories.spending.usual.max()))
        self._cohorts = Cohorts(histories, self.fit.rates)

    @staticmethod
    def of(purchases: Purchases) -> "BuyingModel":
        """The questions that are asked of one log share its fit."""
        if purchases not in _FITTED:
            _FITTED[purchases] = BuyingModel(purchases)
        return _FITTED[purchases]

    @cached_property
    def customers(self) -> Customers:
        histories = self.histories
        found = np.empty((5, len(histories)))

        def fill(block: Ints) -> None:
            own = histories.take(block)
            amount = self.amounts.credibility.levels(own.spending, self.periods.count - 1, len(own))
            filtered = self.fit.rates.filtered(own)
            found[:, block] = np.minimum(filtered.active, 1.0), filtered.rate, amount, *Recent.of(own)[:2]

        with limited_blas(1):
            Workers().map(fill, np.array_split(histories.order, len(histories) // _AT_ONCE + 1))
        found[:3] *= ~self._has_left
        return Customers(histories.age, *found)

    def weights(self, start: Floats | float, stop: Floats | float, fading: float = 0.0, early: float = 0.0) -> Floats:
        """How much of each coming period lies between two times, discounted at the rate `fading`.

        The first period began so much `early`.
        """
        length = self.periods.length
        edges = length * np.arange(math.ceil((np.max(stop) + early) / length - 1e-9) + 1) - early
        low, high = (
            np.clip(each, np.expand_dims(start, -1), np.expand_dims(stop, -1)) for each in (edges[:-1], edges[1:])
        )
        if not fading:
            return np.asarray((high - low) / length)
        return np.asarray(np.exp(-fading * low) * -np.expm1(-fading * (high - low)) / (fading * length))

    def in_season(self, weights: Floats) -> Floats:
        return np.asarray(weights * np.resize(self.seasons, weights.shape[-1]))

    def ahead(self, rates: Rates, periods: int) -> Worth:
        coming = np.arange(1.0, periods + 1)
        staying: Floats = np.cumprod(
            1 - rates.leaving(np.arange(self.periods.count)[:, None] + coming), axis=1, dtype=float
        )
        same_rate = (1 - rates.redrawn) ** coming
        return Worth(staying * same_rate, staying * (1 - same_rate) * rates.mean, staying)

    def values(self, rates: Rates, customers: Customers, weights: Floats) -> Floats:
        ahead = self.ahead(rates, len(weights))
        days = customers.rate * (ahead.of_rate @ weights)[customers.age]
        days += customers.active * (ahead.of_active @ weights)[customers.age]
        of_nodes = weights @ self._chain_days(len(weights))
        by_regression = np.concatenate([on_grid @ of_nodes for _, on_grid in self._on_the_grid(customers)])
        return np.asarray(customers.amount * (days + by_regression) / 2)

    def by_period(
        self, rates: Rates, customers: Customers, group: Ints, groups: int, periods: int
    ) -> tuple[Floats, Floats]:
        """How many of each group of customers are active in each coming period, and what they spend out of season."""
        ahead, ages = self.ahead(rates, periods), self.periods.count

        def summed(each: Floats) -> Floats:
            return sum_by(group * ages + customers.age, each, groups * ages).reshape(-1, ages)

        spent = summed(customers.amount * customers.rate) @ ahead.of_rate
        spent += summed(customers.amount * customers.active) @ ahead.of_active
        amounts = sp.csc_array((customers.amount, (group, np.arange(len(group)))), (groups, len(group)))
        for own, on_grid in self._on_the_grid(customers):
            spent += (amounts[:, own] @ on_grid) @ self._chain_days(periods).T
        return summed(customers.active) @ ahead.staying, spent / 2

    def _chain_days(self, periods: int) -> Floats:
        if periods > len(self._days):
            self._days = self._chain.days(periods)
        return self._days[:periods]

    def _on_the_grid(self, customers: Customers) -> Iterator[tuple[slice, Sparse]]:
        for start in range(0, len(customers.age), _AT_ONCE):
            own = slice(start, start + _AT_ONCE)
            yield own, Recent(customers.recency[own], customers.frequency[own], customers.age[own]).on_the_grid()

    def of_new_customer(self, rates: Rates, start: Floats, stop: Floats, fading: float = 0.0) -> Floats:
        """What is spent between each of some pairs of times after a first purchase, as recent customers do."""
        repeats = self.sample.spending.take(~first_of_runs(self.sample.spending.episode))
        amount = ratio(repeats.paid.sum(), repeats.usual.sum(), self.first_amount) * self._cohorts.of_recent()
        half = self.periods.length / 2  # of the first period is over, on average
        weights = self.weights(start, stop, fading, early=half)
        staying = np.append(1.0, self.ahead(rates, weights.shape[-1] - 1).staying[0])
        return np.asarray(amount * (1 - rates.gone_at_once) * rates.mean * (weights @ staying))

    def uncertain(self, figures: Callable[[Rates, Customers, Ints | slice], Floats], reach: float) -> Uncertain:
        """Work out some figures from all the customers, and their errors from the sample.

        `figures` takes the rates, some customers, and which of them those are. They `reach` so many times as far ahead
        as the log goes back.
        """
        everyone = self.customers
        sampled = Customers._make(each[self.sampled] for each in everyone)
        stays = ~self._has_left[self.sampled]
        nearby = np.column_stack(
            [
                figures(rates, sampled._replace(active=each.active * stays, rate=each.rate * stays), self.sampled)
                for rates, each in self.fit.nearby
            ]
        )
        values = figures(self.fit.rates, everyone, slice(None))
        # Only half of a forecast is from the rates. The other half is taken to err with it.
        errors = 2 * (nearby[:, 1:] - nearby[:, :1]) @ self.fit.to_errors
        return with_model_error(values, np.column_stack([errors, values * self.amounts.error]), reach)
