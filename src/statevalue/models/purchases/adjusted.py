"""The model of purchases with covariates, which move each customer's priors: for their rate, leaving and amount.

The regression on recency knows no covariates. Its forecast is multiplied by the ratio that they make in the other one.
"""

import math
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from statevalue._support.arrays import Floats, Ints, ratio, sum_by
from statevalue._support.summary import Summary
from statevalue._support.threads import limited_blas
from statevalue.logs.coding.covariates import Covariates
from statevalue.logs.kinds.purchases import Purchases
from statevalue.models.purchases.effects import Effects
from statevalue.models.purchases.histories import Histories
from statevalue.models.purchases.model import BuyingModel, Customers, FiguresOf, Newcomers, Parameters
from statevalue.models.purchases.rates import derivatives
from statevalue.models.regression.design import Design, Setting
from statevalue.models.regression.profiles import Population
from statevalue.models.regression.ratios import describe_covariates

# A judgement. The regression's ratio is that of the purchase days in so many coming periods. So many days are added to
# both sides, since a ratio between two customers who have almost surely left says little.
_LIFT_PERIODS, _FEW_DAYS = 12, 0.05
# A judgement. Numbers are winsorised at so many standard deviations. Otherwise a skewed one, such as the size of the
# first order, would multiply the rates of the few largest customers many times over.
_FAR_OUT = 3.0
# A judgement. The shares of the covariates' effect on amounts among which the best is taken.
_SHARES_OF_EFFECT = (1.0, 0.5, 0.0)
# For speed. Staying is interpolated between shifts of the log odds of leaving that are so far apart, and go so far.
_SHIFTS_APART, _FARTHEST_SHIFT = 0.125, 8.0
# For speed. New customers are so many profiles, and errors come from so many periods of customers.
_PROFILES, _PERIODS_FOR_ERRORS = 64, 10_000
_NUDGE = 1e-3  # of a standard error, for derivatives

_FITTED: "WeakKeyDictionary[Purchases, dict[float, AdjustedModel]]" = WeakKeyDictionary()


class AdjustedModel(BuyingModel):
    """Its `fit` is the one without covariates. Its `sample` has customers' own, and its `histories` those of `--at`."""

    def __init__(self, purchases: Purchases, design: Design) -> None:
        super().__init__(purchases)
        assert purchases.covariates is not None
        self.design = design
        terms = design.matrix(purchases.covariates)
        # Each limit is a value that occurs, so a rare flag is left as it is.
        self._limits = np.abs(terms).min(axis=0, where=np.abs(terms) > _FAR_OUT, initial=np.inf)
        self.histories = replace(self.histories, terms=self._winsorised(terms))
        self.sample = replace(self.sample, terms=self.histories.terms[self.sampled])
        with limited_blas(1):
            self.effects = Effects.of(design, self.sample, purchases.amount[purchases.first[self.sampled]], self.fit)
        self.parameters = self.effects.parameters
        # A customer's own amounts may already show what a covariate says of them.
        effect = self.effects.of_amount.factors(self.sample.terms, self.parameters.amount) - 1
        tried = [(share, self._fit_amounts(1 + share * effect)) for share in _SHARES_OF_EFFECT]
        self._share_of_effect, self.amounts = min(tried, key=lambda each: each[1].loss)
        self._leaving_shifts = self._shifts_around(self.histories)

    @staticmethod
    def with_covariates(purchases: Purchases, covariates: Covariates) -> "AdjustedModel":
        """Questions with the same `--ridge` share a fit, whatever their `--at`."""
        assert purchases.covariates is not None
        design = Design.of(covariates, purchases.covariates, np.ones(len(purchases.ids), bool))
        setting, fitted = design.at, _FITTED.setdefault(purchases, {})
        if covariates.ridge not in fitted:
            fitted[covariates.ridge] = AdjustedModel(purchases, replace(design, covariates=replace(covariates, at={})))
        if not setting:
            return fitted[covariates.ridge]
        model = copy(fitted[covariates.ridge])
        for cached in ("customers", "_replicates"):
            vars(model).pop(cached, None)
        model.design = design
        model.histories = replace(
            model.histories, terms=model._winsorised(design.under(model.histories.terms, setting))
        )
        model._leaving_shifts = model._shifts_around(model.histories)
        return model

    def describe(self, summary: Summary) -> None:
        sampled = len(self.sample) if len(self.sample) < len(self.histories) else None
        describe_covariates(summary, self.design, self.effects.held_out_gain, sampled)

    def _winsorised(self, terms: Floats) -> Floats:
        return np.clip(terms, -self._limits, self._limits)

    def _shifts_around(self, histories: Histories) -> Floats:
        """They include 0, for the model without covariates, and reach beyond the customers' own, for the replicates."""
        own = np.clip(self.parameters.rates.at(histories.terms).leaving_shift, -_FARTHEST_SHIFT, _FARTHEST_SHIFT)
        least, most = math.floor(own.min(initial=0) / _SHIFTS_APART), math.ceil(own.max(initial=0) / _SHIFTS_APART)
        return _SHIFTS_APART * np.arange(least - 1.0, most + 2.0)

    def _cells(self, customers: Customers) -> list[tuple[Ints, Floats | float]]:
        shifts, ages = self._leaving_shifts, self.periods.count
        place = np.clip((customers.leaving_shift - shifts[0]) / _SHIFTS_APART, 0, len(shifts) - 1)
        below = np.minimum(place.astype(np.intp), len(shifts) - 2)
        cell = below * ages + customers.age
        return [(cell, 1 + below - place), (cell + ages, place - below)]

    def _customers_of(self, histories: Histories) -> Customers:
        plain, plain_days = self._without_covariates(histories)
        figures = self.parameters.rates.filtered(histories)[1:]
        return self._adjust(plain, plain_days, histories, self.parameters, figures)

    def _without_covariates(self, histories: Histories) -> tuple[Customers, Floats]:
        """Also return the purchase days that a lift is measured against."""
        plain = super()._customers_of(histories.without_terms())
        return plain, self._purchase_days(self.fit.rates, plain, np.ones(_LIFT_PERIODS))

    def _adjust(
        self,
        plain: Customers,
        plain_days: Floats,
        histories: Histories,
        parameters: Parameters,
        figures: Sequence[Floats],
    ) -> Customers:
        """The `figures` are those of `Filtered` after the likelihood, under these parameters."""
        active, rate, mean_rate = figures
        factor = 1 + self._share_of_effect * (self.effects.of_amount.factors(histories.terms, parameters.amount) - 1)
        customers = plain._replace(
            active=np.minimum(active, 1.0),
            rate=rate,
            mean_rate=mean_rate,
            amount=self.amounts.credibility.levels(histories.spending, self.periods.count - 1, len(histories), factor),
            leaving_shift=parameters.rates.at(histories.terms).leaving_shift,
        )
        days = self._purchase_days(parameters.rates, customers, np.ones(_LIFT_PERIODS))
        return customers._replace(lift=(np.maximum(days, 0) + _FEW_DAYS) / (plain_days + _FEW_DAYS))

    @cached_property
    def _replicates(self) -> tuple[Ints, list[tuple[Parameters, Customers]]]:
        """Some customers as fitted, and then in each replicate. The filter is followed to the first order."""
        which = self.histories.sample(_PERIODS_FOR_ERRORS)
        histories, rates = self.histories.take(which), self.parameters.rates
        plain, plain_days = self._without_covariates(histories)
        nearby = [each.filtered(histories)[1:] for each in (rates, *rates.nudged())]
        slopes = np.array([derivatives(figure, histories.terms) for figure in zip(*nearby, strict=True)])
        found = []
        for parameters in (self.parameters, *self.effects.nudged(_NUDGE)):
            figures = nearby[0] + (parameters.rates.parameters - rates.parameters) @ slopes
            customers = self._adjust(plain, plain_days, histories, parameters, list(figures))
            found.append((parameters, customers.without(self._has_left[which])))
        return which, found

    def _errors(self, figures: FiguresOf) -> Floats:
        which, replicates = self._replicates
        found = np.column_stack([figures(parameters, customers, which) for parameters, customers in replicates])
        return np.asarray((found[:, 1:] - found[:, :1]) / _NUDGE)

    def newcomers(self, settings: Sequence[Setting] = ({},)) -> Callable[[Parameters], Newcomers]:
        """Covariates that a setting leaves open are as among all the customers."""
        sample = self.sample
        population = Population(self.design, sample.terms, self.effects.slopes, _PROFILES, settings)
        of_profiles = population.shares(np.zeros(len(sample), np.intp), np.ones(len(sample)), 1)[:, 0]
        shares = population.by_setting(1).toarray() * of_profiles
        points, usual = self._winsorised(population.points), self._usual_amounts()

        def under(parameters: Parameters) -> Newcomers:
            first, later = usual[:, None] * self._amount_factors(points, parameters)
            return Newcomers(parameters.rates.at(points), first, later, shares)

        return under

    def _amount_factors(self, terms: Floats, parameters: Parameters) -> Floats:
        """A row for the first purchase, and one for a later one."""
        first = self.effects.of_first_amount.factors(terms, parameters.first_amount)
        return np.array([first, self.effects.of_amount.factors(terms, parameters.amount)])

    def _usual_amounts(self) -> Floats:
        """Of a first and a later purchase at a factor of 1, such that the log's customers spend what they did."""
        sample, count = self.sample, self.periods.count
        first, later = self._amount_factors(sample.terms, self.parameters)
        repeats = sum_by(sample.spending.episode, sample.spending.usual, 0) - sample.spending.usual[sample.first]
        later_mean = ratio(later @ repeats, repeats.sum(), 1.0)

        is_recent = self._cohorts.is_recent(sample.age)
        rates, plain = self.parameters.rates.at(sample.terms[is_recent]), self.fit.rates
        is_past = (np.arange(count) > 0) & (np.arange(count) <= sample.age[is_recent, None])
        expected = (later[is_recent] * rates.mean) @ (rates.survival(count) * is_past).sum(axis=1)
        explained = ratio(expected, later_mean * plain.mean * (plain.survival(count) * is_past).sum(), 1.0)
        amounts = np.array([self.first_amount, self._repeat_amount * self._cohorts.of_recent(float(explained))])
        return ratio(amounts, np.array([first.mean(), later_mean]))
