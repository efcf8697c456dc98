"""The hidden chain of buying rates, and its fit by the forward algorithm.

A customer is gone, or has one of 21 rates that stand for a lognormal distribution. After the first purchase they are
gone with the chance p₀. At the age of a periods they leave with the chance δ / (1 + β(a − 1)), and otherwise draw a new
rate with the chance ρ. Their purchase days in a period are binomial, out of the most that any customer had.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from statevalue._support.arrays import Array, Floats, gathered
from statevalue._support.threads import Workers
from statevalue.models.purchases.histories import Histories

_NODES = np.linspace(-3.0, 4.5, 21)  # they reach far up, since the few who buy most often bring much of the total
_WEIGHTS = np.exp(-(_NODES**2) / 2) / np.exp(-(_NODES**2) / 2).sum()
# A judgement. The means of normal priors for log σ, logit δ, log β, logit p₀ and logit ρ, and the standard deviation
# of these and of the prior for μ, whose mean is the log of the usual rate.
_PRIOR, _PRIOR_SPREAD = (0.0, -2.5, -1.5, -2.0, -4.0), 2.0
_NUDGE = 1e-4  # of a parameter, for derivatives
_MOST_STEPS, _SHARES_OF_A_STEP = 30, (1.0, 0.5, 0.2, 0.05)
# For speed. A step that gains less log-likelihood is the last. It leaves the parameters well within a standard error.
_CLOSE_ENOUGH = 0.7
_TINY = 1e-30


class Filtered(NamedTuple):
    """What each customer's history says of them at the end of the log."""

    log_likelihood: Floats
    active: Floats
    rate: Floats  # the mean purchase days in a period, counting 0 if they are gone


@dataclass(frozen=True, eq=False)
class Rates:
    parameters: Floats  # μ, log σ, logit δ, log β, logit p₀ and logit ρ
    most_days: int

    @cached_property
    def daily(self) -> Floats:
        """At each rate, the chance of a purchase on one of the `most_days`."""
        rates = np.exp(self.parameters[0] + np.exp(self.parameters[1]) * _NODES)
        return np.asarray(np.clip(-np.expm1(-rates / self.most_days), 1e-12, 1 - 1e-6))

    @property
    def means(self) -> Floats:
        return self.most_days * self.daily

    @property
    def weights(self) -> Floats:
        return np.asarray(_WEIGHTS)

    @property
    def mean(self) -> float:
        return float(_WEIGHTS @ self.means)

    @property
    def gone_at_once(self) -> float:
        return _logistic(self.parameters[4])

    @property
    def redrawn(self) -> float:
        return _logistic(self.parameters[5])

    def leaving(self, age: Array) -> Floats:
        return np.asarray(_logistic(self.parameters[2]) / (1 + np.exp(self.parameters[3]) * (age - 1)))

    def each_age(self, histories: Histories) -> Iterator[tuple[Floats, Floats]]:
        """Yield, for each node of each level, the chance of each rate and the log-likelihood so far."""
        first, *levels = histories.levels
        extra = _binomial(self.most_days - 1, np.outer(histories.shares, self.daily))
        chances = (1 - self.gone_at_once) * _WEIGHTS * extra[first.days, first.parent]
        gone = self.gone_at_once * (first.days == 0)
        log_likelihood = np.zeros(len(gone))
        emission, ones = _binomial(self.most_days, self.daily), np.ones(len(_NODES))
        moves = (1 - self.redrawn) * np.eye(len(ones)) + self.redrawn * _WEIGHTS
        for level, leaving in zip([*levels, None], self.leaving(np.arange(1.0, len(levels) + 2)), strict=True):
            likelihood = chances @ ones + gone + _TINY
            chances *= (1 / likelihood)[:, None]
            log_likelihood = log_likelihood + np.log(likelihood)
            yield chances, log_likelihood
            if level is not None:
                gone = (leaving + (1 - leaving) * gone / likelihood)[level.parent] * (level.days == 0)
                chances = gathered(chances @ ((1 - leaving) * moves), level.parent)
                chances *= gathered(emission, level.days)
                log_likelihood = log_likelihood[level.parent]

    def filtered(self, histories: Histories) -> Filtered:
        found = np.empty((len(histories), 3))
        summed = np.column_stack([np.ones(len(_NODES)), self.means])
        for level, (chances, log_likelihood) in zip(histories.levels, self.each_age(histories), strict=True):
            own, node = slice(level.ending, len(level.node)), level.node[level.ending :]
            found[own, 0], found[own, 1:] = log_likelihood[node], gathered(chances, node) @ summed
        return Filtered(*found.T)

    def nudged(self) -> list[Self]:
        return [type(self)(each, self.most_days) for each in self.parameters + _NUDGE * np.eye(len(self.parameters))]


class RateFit(NamedTuple):
    """The fitted rates, and how what they say of the last sample depends on the parameters."""

    rates: Rates
    # For derivatives: the rates before the last step and a neighbour along each parameter, with what they say.
    nearby: list[tuple[Rates, Filtered]]
    to_errors: Floats  # turns the changes under the neighbours into independent errors

    @classmethod
    def of(cls, samples: list[Histories], most_days: int) -> Self:
        """Maximise the posterior on each sample in turn, by Newton steps with the BHHH information."""
        first = samples[0]
        usual = (first.spending.usual.sum() - len(first)) / (first.age.sum() + len(first) / 2)
        prior = np.array([math.log(usual + 0.02), *_PRIOR])

        def log_posterior(rates: Rates, filtered: Filtered) -> float:
            return float(filtered.log_likelihood.sum() - (((rates.parameters - prior) / _PRIOR_SPREAD) ** 2).sum() / 2)

        rates, workers = Rates(prior, most_days), Workers()
        for sample in samples:
            filtered = rates.filtered(sample)
            for _ in range(_MOST_STEPS):
                nudged = rates.nudged()
                found = workers.map(partial(Rates.filtered, histories=sample), nudged)
                nearby = [(rates, filtered), *zip(nudged, found, strict=True)]
                scores = np.array([each.log_likelihood - filtered.log_likelihood for each in found]) / _NUDGE
                information = scores @ scores.T + np.eye(len(prior)) / _PRIOR_SPREAD**2
                gradient = scores.sum(axis=1) - (rates.parameters - prior) / _PRIOR_SPREAD**2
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
        return cls(rates, nearby, np.linalg.cholesky(np.linalg.inv(information)) / _NUDGE)


def _logistic(logit: float) -> float:
    return 1 / (1 + math.exp(-logit))


def _binomial(trials: int, chance: Floats) -> Floats:
    """The chance of each number of successes, along a new first axis."""
    number = np.arange(trials + 1).reshape(-1, *[1] * chance.ndim)
    ways = np.array(
        [math.lgamma(trials + 1) - math.lgamma(n + 1) - math.lgamma(trials - n + 1) for n in range(trials + 1)]
    )
    return np.asarray(
        np.exp(ways.reshape(number.shape) + number * np.log(chance) + (trials - number) * np.log1p(-chance))
    )
