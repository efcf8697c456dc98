"""The hidden chain of buying rates, and its fit by the forward algorithm.

A customer is gone, or has one of 21 rates that stand for a lognormal distribution. After the first purchase they are
gone with the chance p₀. At the age of a periods they leave with the chance δ / (1 + β(a − 1)), and otherwise draw a new
rate with the chance ρ. Their purchase days in a period are binomial, out of the most that any customer had.

Covariates add one linear predictor to the logarithm of every rate, and another to the log odds of both p₀ and δ.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from statevalue._support.arrays import Array, Floats, Ints, gathered
from statevalue._support.threads import Workers
from statevalue.models.purchases.histories import Histories

_NODES = np.linspace(-3.0, 4.5, 21)  # they reach far up, since the few who buy most often bring much of the total
_WEIGHTS = np.exp(-(_NODES**2) / 2) / np.exp(-(_NODES**2) / 2).sum()
# A judgement. The means of normal priors for log σ, logit δ, log β, logit p₀ and logit ρ, and the standard deviation
# of these and of the prior for μ, whose mean is the log of the usual rate.
_PRIOR, PRIOR_SPREAD = (0.0, -2.5, -1.5, -2.0, -4.0), 2.0
SHARED = 1 + len(_PRIOR)  # the parameters that come before any slopes
_NUDGE = 1e-4  # of a parameter, for derivatives
_MOST_STEPS, _SHARES_OF_A_STEP = 30, (1.0, 0.5, 0.2, 0.05)
# For speed. A step that gains less log-likelihood is the last. It leaves the parameters well within a standard error.
_CLOSE_ENOUGH = 0.7
_TINY = 1e-30
_FARTHEST = 30.0  # of a linear predictor


class Filtered(NamedTuple):
    """What each customer's history says of them at the end of the log."""

    log_likelihood: Floats
    active: Floats
    rate: Floats  # the mean purchase days in a period, counting 0 if they are gone
    mean_rate: Floats  # of one that is drawn anew


@dataclass(frozen=True, eq=False)
class Rates:
    """Its figures have an axis for each that the shifts have, and then any for the rates."""

    parameters: Floats  # μ, log σ, logit δ, log β, logit p₀ and logit ρ, and the slopes of buying and then of leaving
    most_days: int
    buying_shift: Floats = field(default_factory=lambda: np.zeros(()))
    leaving_shift: Floats = field(default_factory=lambda: np.zeros(()))

    @property
    def slopes(self) -> Floats:
        return self.parameters[SHARED:].reshape(2, -1)

    def at(self, terms: Floats) -> Self:
        """For some rows of the design matrix."""
        buying, leaving = np.clip(self.slopes @ terms.T, -_FARTHEST, _FARTHEST)
        return replace(self, buying_shift=buying, leaving_shift=leaving)

    @cached_property
    def daily(self) -> Floats:
        """At each rate, the chance of a purchase on one of the `most_days`."""
        rates = np.exp(self.parameters[0] + np.exp(self.parameters[1]) * _NODES) / self.most_days
        return np.asarray(np.clip(-np.expm1(np.multiply.outer(np.exp(self.buying_shift), -rates)), 1e-12, 1 - 1e-6))

    @property
    def means(self) -> Floats:
        return self.most_days * self.daily

    @property
    def weights(self) -> Floats:
        return np.asarray(_WEIGHTS)

    @property
    def mean(self) -> Floats:
        return np.asarray(self.daily @ _WEIGHTS * self.most_days)

    @property
    def gone_at_once(self) -> Floats:
        return _logistic(self.parameters[4] + self.leaving_shift)

    @property
    def redrawn(self) -> float:
        return float(_logistic(self.parameters[5]))

    @cached_property
    def first_leaving(self) -> Floats:
        return _logistic(self.parameters[2] + self.leaving_shift)

    def easing(self, age: Array) -> Floats:
        """The chance of leaving at an age, as a share of that at the age of 1."""
        return np.asarray(1 / (1 + np.exp(self.parameters[3]) * (age - 1)))

    def leaving(self, age: Array) -> Floats:
        return np.asarray(np.multiply.outer(self.first_leaving, self.easing(age)))

    def survival(self, periods: int) -> Floats:
        """The chance that a new customer is active at each age from 0."""
        leaving = np.concatenate([self.gone_at_once[..., None], self.leaving(np.arange(1.0, periods))], axis=-1)
        return np.asarray(np.cumprod(1 - leaving, axis=-1))

    def each_age(self, histories: Histories) -> Iterator[tuple[Floats, Floats]]:
        """Yield, for each node of each level, the chance of each rate and the log-likelihood so far.

        These rates must be those `at` the kinds of the histories. The chances are overwritten by the next step.
        """
        first, *levels = histories.levels
        daily = gathered(self.daily, first.kind) * histories.shares[first.parent, None]
        chances = _binomial(self.most_days - 1, daily, np.arange(len(daily)), first.days) * _WEIGHTS
        gone = self.gone_at_once[first.kind]
        # Factors that are common to a node's rates are kept in `scale`, which saves passes over its chances.
        scale, gone = 1 - gone, gone * (first.days == 0)
        log_likelihood = np.zeros(len(gone))
        pairs, ones = histories.emissions, np.ones(len(_NODES))
        emission = _binomial(self.most_days, self.daily, pairs.kind, pairs.days)
        redrawing = self.redrawn / (1 - self.redrawn) * _WEIGHTS
        easing = self.easing(np.arange(1.0, len(levels) + 1))
        for age, level in enumerate([*levels, None]):
            active = scale * (chances @ ones)
            likelihood = active + gone + _TINY
            chances *= (scale / likelihood)[:, None]
            log_likelihood = log_likelihood + np.log(likelihood)
            yield chances, log_likelihood
            if level is not None:
                leaving = (self.first_leaving * easing[age])[level.kind]
                scale = (1 - leaving) * (1 - self.redrawn)
                gone = (leaving + (1 - leaving) * (gone / likelihood)[level.parent]) * (level.days == 0)
                chances += np.outer(active / likelihood, redrawing)
                chances = gathered(chances, level.parent)
                chances *= gathered(emission, pairs.of_nodes[age + 1])
                log_likelihood = log_likelihood[level.parent]

    def filtered(self, histories: Histories) -> Filtered:
        points, kind = histories.kinds
        rates = self.at(points)
        log_likelihood, chances = np.empty(len(histories)), np.empty((len(histories), len(_NODES)))
        for level, (of_nodes, so_far) in zip(histories.levels, rates.each_age(histories), strict=True):
            own, node = slice(level.ending, len(level.node)), level.node[level.ending :]
            log_likelihood[own], chances[own] = so_far[node], gathered(of_nodes, node)
        daily = np.einsum("ij,ij->i", chances, gathered(rates.daily, kind))
        return Filtered(log_likelihood, chances @ np.ones(len(_NODES)), self.most_days * daily, rates.mean[kind])

    def nudged(self) -> list[Self]:
        """Along each of the parameters that are no slopes."""
        nudges = _NUDGE * np.eye(SHARED, len(self.parameters))
        return [replace(self, parameters=each) for each in self.parameters + nudges]


def derivatives(nearby: Sequence[Floats], terms: Floats) -> Floats:
    """Take a figure of each customer under some rates and their `nudged`. Return a row for each parameter.

    A predictor acts on a customer as the parameters that it is added to do, so its slopes need no nudges.
    """
    shared = (np.array(nearby[1:]) - nearby[0]) / _NUDGE
    return np.vstack([shared, terms.T * shared[0], terms.T * (shared[2] + shared[4])])


class RateFit(NamedTuple):
    """The fitted rates, and how what they say of the last sample depends on the parameters."""

    rates: Rates
    # For derivatives: the rates before the last step and a neighbour along each parameter, with what they say.
    nearby: list[tuple[Rates, Filtered]]
    to_errors: Floats  # turns the changes under the neighbours into independent errors
    prior: Floats  # its means

    @classmethod
    def of(cls, samples: list[Histories], most_days: int) -> Self:
        """Maximise the posterior on each sample in turn, by Newton steps with the BHHH information."""
        first = samples[0]
        usual = (first.spending.usual.sum() - len(first)) / (first.age.sum() + len(first) / 2)
        prior = np.array([math.log(usual + 0.02), *_PRIOR])

        def log_posterior(rates: Rates, filtered: Filtered) -> float:
            return float(filtered.log_likelihood.sum() - (((rates.parameters - prior) / PRIOR_SPREAD) ** 2).sum() / 2)

        rates, workers = Rates(prior, most_days), Workers()
        for sample in samples:
            filtered = rates.filtered(sample)
            for _ in range(_MOST_STEPS):
                nudged = rates.nudged()
                found = workers.map(partial(Rates.filtered, histories=sample), nudged)
                nearby = [(rates, filtered), *zip(nudged, found, strict=True)]
                scores = derivatives([each.log_likelihood for _, each in nearby], sample.terms)
                information = scores @ scores.T + np.eye(len(prior)) / PRIOR_SPREAD**2
                gradient = scores.sum(axis=1) - (rates.parameters - prior) / PRIOR_SPREAD**2
                change = np.linalg.solve(information, gradient)
                before, gain = log_posterior(rates, filtered), 0.0
                for share in np.array(_SHARES_OF_A_STEP) / max(1.0, np.abs(change).max()):
                    tried = Rates(rates.parameters + share * change, most_days)
                    then = tried.filtered(sample)
                    if log_posterior(tried, then) > before:
                        rates, filtered, gain = tried, then, log_posterior(tried, then) - before
                        break
                if gain < _CLOSE_ENOUGH:
                    break
        return cls(rates, nearby, np.linalg.cholesky(np.linalg.inv(information)) / _NUDGE, prior)


def _logistic(logit: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(-logit)))


def _binomial(trials: int, chances: Floats, row: Ints, successes: Ints) -> Floats:
    """The probability of each number of `successes`, at each of the chances in its `row`."""
    ways = np.array(
        [math.lgamma(trials + 1) - math.lgamma(n + 1) - math.lgamma(trials - n + 1) for n in range(trials + 1)]
    )
    failing = np.log(1 - chances)
    logs = gathered(np.log(chances) - failing, row) * successes[:, None].astype(np.float64)
    logs += gathered(trials * failing, row)
    logs += ways[successes, None]
    return np.asarray(np.exp(logs, out=logs))
