"""What each customer will spend: their expected purchase days, times their own amount, times the season's factor.

The purchase days are the mean of two forecasts, from `rates` and from `regression`. On real shops that is closer than
either.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
import scipy.sparse as sp

from statevalue._support import progress
from statevalue._support.arrays import Flags, Floats, Ints, first_of_runs, ratio, sum_by
from statevalue._support.graphs import Sparse
from statevalue._support.threads import Workers, limited_blas
from statevalue.inference.prediction import with_model_error
from statevalue.inference.uncertain import Uncertain
from statevalue.logs.kinds.purchases import Purchases
from statevalue.logs.schema.spans import MONTH
from statevalue.models.amounts import Credibility, Fitting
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
    mean_rate: Floats  # of one that is drawn anew
    amount: Floats  # of a purchase day
    recency: Floats
    frequency: Floats
    leaving_shift: Floats
    lift: Floats  # what covariates multiply the regression's forecast by

    def without(self, has_left: Flags) -> "Customers":
        stays = ~has_left
        return self._replace(active=self.active * stays, rate=self.rate * stays, amount=self.amount * stays)


class Parameters(NamedTuple):
    """All that is fitted and has errors."""

    rates: Rates
    first_amount: Floats  # the coefficients of its regression on any covariates
    amount: Floats  # the same for a later purchase day


class Newcomers(NamedTuple):
    """New customers as profiles of their covariates. Each row of `shares` is a mix of the profiles."""

    rates: Rates
    first_amount: Floats
    amount: Floats  # of a later purchase day
    shares: Floats


class Staying(NamedTuple):
    """By cell and coming period: the chance of staying with the same rate, with a new one, and with either."""

    same_rate: Floats
    new_rate: Floats
    either: Floats


# It takes the parameters, some customers, and which of them those are.
FiguresOf: TypeAlias = Callable[[Parameters, Customers, Ints | slice], Floats]


class BuyingModel:
    def __init__(self, purchases: Purchases) -> None:
        self._has_left = purchases.has_left
        self.first_amount = float(purchases.amount[purchases.first].mean())
        self._days: Floats = np.zeros((0, 0))
        self._leaving_shifts = np.zeros(1)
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
        self.parameters = Parameters(self.fit.rates, np.zeros(0), np.zeros(0))
        self.amounts = self._fit_amounts(np.ones(len(self.sample)))

    def _fit_amounts(self, factor: Floats) -> Fitting:
        spending = self.sample.spending
        spending = spending.take(spending.episode % (len(spending) // _MOST_AMOUNTS + 1) == 0)
        return Credibility.fitted(spending, [_DECAY], is_scaled=True, factor=factor[spending.episode])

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
        found = np.empty((len(Customers._fields) - 1, len(histories)))

        def fill(block: Ints) -> None:
            own = histories.take(block)
            found[:, block] = self._customers_of(own).without(self._has_left[block])[1:]

        with limited_blas(1):
            Workers().map(fill, np.array_split(histories.order, len(histories) // _AT_ONCE + 1))
        return Customers(histories.age, *found)

    def _customers_of(self, histories: Histories) -> Customers:
        amount = self.amounts.credibility.levels(histories.spending, self.periods.count - 1, len(histories))
        _, active, rate, mean_rate = self.fit.rates.filtered(histories)
        recency, frequency, age = Recent.of(histories)
        shift, lift = np.zeros(len(age)), np.ones(len(age))
        return Customers(age, np.minimum(active, 1.0), rate, mean_rate, amount, recency, frequency, shift, lift)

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

    def _staying(self, rates: Rates, periods: int) -> Staying:
        """A cell is a pair of one of the `_leaving_shifts` and an age."""
        coming = np.arange(1.0, periods + 1)
        ages = np.arange(self.periods.count)[:, None] + coming
        leaving = replace(rates, leaving_shift=self._leaving_shifts).leaving(ages).reshape(-1, periods)
        staying: Floats = np.cumprod(1 - leaving, axis=1, dtype=float)
        same_rate = (1 - rates.redrawn) ** coming
        return Staying(staying * same_rate, staying * (1 - same_rate), staying)

    def _cells(self, customers: Customers) -> list[tuple[Ints, Floats | float]]:
        """The cells that each customer is shared among, with the shares."""
        return [(customers.age, 1.0)]

    def _purchase_days(self, rates: Rates, customers: Customers, weights: Floats) -> Floats:
        """As the rates alone expect them."""
        same_rate, new_rate, _ = (each @ weights for each in self._staying(rates, len(weights)))
        redrawn = customers.active * customers.mean_rate
        cells = self._cells(customers)
        return np.asarray(
            sum(share * (customers.rate * same_rate[cell] + redrawn * new_rate[cell]) for cell, share in cells)
        )

    def values(self, rates: Rates, customers: Customers, weights: Floats) -> Floats:
        days = self._purchase_days(rates, customers, weights)
        of_nodes = weights @ self._chain_days(len(weights))
        by_regression = np.concatenate([on_grid @ of_nodes for _, on_grid in self._on_the_grid(customers)])
        return np.asarray(customers.amount * (days + customers.lift * by_regression) / 2)

    def by_period(
        self, rates: Rates, customers: Customers, group: Ints, groups: int, periods: int
    ) -> tuple[Floats, Floats]:
        """How many of each group of customers are active in each coming period, and what they spend out of season."""
        staying, cells = self._staying(rates, periods), self._cells(customers)
        size = len(staying.either)

        def summed(each: Floats) -> Floats:
            by_cell = sum(sum_by(group * size + cell, share * each, groups * size) for cell, share in cells)
            return np.reshape(by_cell, (groups, size))

        spent = summed(customers.amount * customers.rate) @ staying.same_rate
        spent += summed(customers.amount * customers.active * customers.mean_rate) @ staying.new_rate
        lifted = customers.amount * customers.lift
        amounts = sp.csc_array((lifted, (group, np.arange(len(group)))), (groups, len(group)))
        for own, on_grid in self._on_the_grid(customers):
            spent += (amounts[:, own] @ on_grid) @ self._chain_days(periods).T
        return summed(customers.active) @ staying.either, spent / 2

    def _chain_days(self, periods: int) -> Floats:
        if periods > len(self._days):
            self._days = self._chain.days(periods)
        return self._days[:periods]

    def _on_the_grid(self, customers: Customers) -> Iterator[tuple[slice, Sparse]]:
        for start in range(0, len(customers.age), _AT_ONCE):
            own = slice(start, start + _AT_ONCE)
            yield own, Recent(customers.recency[own], customers.frequency[own], customers.age[own]).on_the_grid()

    @cached_property
    def _repeat_amount(self) -> float:
        repeats = self.sample.spending.take(~first_of_runs(self.sample.spending.episode))
        return float(ratio(repeats.paid.sum(), repeats.usual.sum(), self.first_amount))

    def newcomers(self, settings: Sequence[Mapping[int, float]] = ({},)) -> Callable[[Parameters], Newcomers]:
        """They spend as recent customers do. There is a mix for each setting of the covariates."""
        first, later = np.array([[self.first_amount], [self._repeat_amount * self._cohorts.of_recent()]])
        shares = np.ones((len(settings), 1))
        return lambda parameters: Newcomers(parameters.rates.at(np.zeros((1, 0))), first, later, shares)

    def repeat_spending(self, new: Newcomers, start: Floats, stop: Floats, fading: float = 0.0) -> Floats:
        """What each mix of newcomers spends between each of some pairs of times after a first purchase."""
        half = self.periods.length / 2  # of the first period is over, on average
        weights = self.weights(start, stop, fading, early=half)
        by_age = new.shares * (new.amount * new.rates.mean) @ new.rates.survival(weights.shape[-1])
        return np.asarray(by_age @ weights.T)

    def uncertain(self, figures: FiguresOf, reach: float, observed: Floats | float = 0.0) -> Uncertain:
        """Work out some figures from all the customers, and their errors from a sample.

        They `reach` so many times as far ahead as the log goes back. The part of them that is `observed` rests on no
        model.
        """
        values = figures(self.parameters, self.customers, slice(None)) - observed
        errors = np.column_stack([self._errors(figures), values * self.amounts.error])
        return with_model_error(values, errors, reach) + observed

    def _errors(self, figures: FiguresOf) -> Floats:
        sampled = Customers._make(each[self.sampled] for each in self.customers)
        found = []
        for rates, (_, active, rate, mean_rate) in self.fit.nearby:
            nudged = sampled._replace(active=active, rate=rate, mean_rate=mean_rate)
            parameters = self.parameters._replace(rates=rates)
            found.append(figures(parameters, nudged.without(self._has_left[self.sampled]), self.sampled))
        nearby = np.column_stack(found)
        # Only half of a forecast is from the rates. The other half is taken to err with it.
        return np.asarray(2 * (nearby[:, 1:] - nearby[:, :1]) @ self.fit.to_errors)
