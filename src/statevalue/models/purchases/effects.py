"""The fit of what covariates do: to the rates of buying and of leaving, and to the amounts of purchases."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from scipy.linalg import block_diag

from statevalue._support.arrays import Flags, Floats, Ints, ratio
from statevalue._support.threads import Workers
from statevalue.models.purchases.histories import Histories
from statevalue.models.purchases.model import Parameters
from statevalue.models.purchases.rates import PRIOR_SPREAD, SHARED, RateFit, Rates, derivatives
from statevalue.models.regression.design import Design
from statevalue.models.regression.fitting import Coefficients, Evaluation, groups_by_content, held_out_gain, maximise
from statevalue.models.regression.ratios import Ratios
from statevalue.models.regression.rewards import RewardRegression

# For speed. A step that would gain less log-likelihood than this, for each parameter and customer, is so short that the
# likelihood is nearly quadratic along it. It is the last, and is not checked.
_CLOSE_ENOUGH = 1e-4
# Added to the information in each step. The scores of a level with one customer do not limit its slopes.
_DAMPING = 1.0


@dataclass(frozen=True, eq=False)
class RateRegression:
    """The rates with their slopes. The coefficients are the parameters, less the means of their priors."""

    coefficients: Coefficients
    held_out_gain: float
    _at_prior: Rates

    @classmethod
    def of(cls, design: Design, sample: Histories, group: Ints, plain: RateFit) -> Self:
        """Start from the `plain` fit, whose customers are the sample's. The information is that of BHHH."""
        no_slopes = np.zeros(2 * len(design.terms))
        at_prior = replace(plain.rates, parameters=np.append(plain.prior, no_slopes))
        precision = block_diag(np.eye(SHARED) / PRIOR_SPREAD**2, design.precision, design.precision)
        start = np.append(plain.nearby[0][0].parameters - plain.prior, no_slopes)
        workers = Workers()
        likelihoods = {start.tobytes(): [filtered.log_likelihood for _, filtered in plain.nearby]}

        def evaluate(coefficients: Floats) -> Evaluation:
            if coefficients.tobytes() not in likelihoods:
                rates = _moved(at_prior, coefficients)
                found = workers.map(partial(Rates.filtered, histories=sample), [rates, *rates.nudged()])
                likelihoods[coefficients.tobytes()] = [each.log_likelihood for each in found]
            nearby = likelihoods[coefficients.tobytes()]
            scores = derivatives(nearby, sample.terms)
            return Evaluation(float(nearby[0].sum()), scores.sum(axis=1), _damped(scores))

        near, _ = maximise(evaluate, precision, start, _CLOSE_ENOUGH * len(start) * len(sample))
        scores = derivatives(likelihoods[near.tobytes()], sample.terms)

        def last_step(own: Floats) -> Floats:
            return np.asarray(near + np.linalg.solve(_damped(own) + precision, own.sum(axis=1) - precision @ near))

        estimate = last_step(scores)
        without = plain.rates.filtered(sample.without_terms()).log_likelihood

        def gain(is_fitted: Flags) -> float:
            """Only the slopes are judged, so the other parameters suit all the customers, on both sides."""
            if is_fitted.all():
                return 0.0
            rates = _moved(at_prior, np.append(estimate[:SHARED], last_step(scores[:, is_fitted])[SHARED:]))
            held = np.flatnonzero(~is_fitted)
            return float((rates.filtered(sample.take(held)).log_likelihood - without[held]).sum())

        coefficients = Coefficients.of(estimate, scores @ scores.T, precision, scores.T)
        return cls(coefficients, held_out_gain(group, gain), at_prior)

    def rates(self, coefficients: Floats) -> Rates:
        return _moved(self._at_prior, coefficients)


def _damped(scores: Floats) -> Floats:
    return np.asarray(scores @ scores.T + _DAMPING * np.eye(len(scores)))


def _moved(rates: Rates, change: Floats) -> Rates:
    return replace(rates, parameters=rates.parameters + change)


@dataclass(frozen=True, eq=False)
class AmountRegression:
    """It has a row for each customer, since one customer's amounts are far from independent."""

    _fit: RewardRegression | None  # None if the amounts never vary
    _mean: Floats

    @classmethod
    def of(cls, design: Design, terms: Floats, group: Ints, amount: Floats, weight: Floats) -> Self:
        fit = RewardRegression.of(design, terms, group, np.zeros(len(amount), np.intp), amount, weight, 1)
        return cls(fit, ratio(amount @ weight, weight.sum()))

    @property
    def estimate(self) -> Floats:
        return np.zeros(0) if self._fit is None else self._fit.estimate

    @property
    def slopes(self) -> list[Floats]:
        return [] if self._fit is None else [self._fit.slopes]

    @property
    def held_out_gain(self) -> float:
        return 0.0 if self._fit is None else self._fit.regression.held_out_gain

    def nudged(self, share: float) -> list[Floats]:
        """The error of the intercept, which comes last, is allowed for with that of all amounts."""
        if self._fit is None:
            return []
        return list(self.estimate + share * self._fit.regression.coefficients.limited_directions.T[:-1])

    def factors(self, terms: Floats, coefficients: Floats) -> Floats:
        """What the mean amount is multiplied by."""
        if self._fit is None:
            return np.ones(len(terms))
        times, plus = self._fit.change(terms, coefficients)
        return np.asarray(times + ratio(plus, self._mean))[:, 0]


@dataclass(frozen=True, eq=False)
class Effects:
    of_rates: RateRegression
    of_first_amount: AmountRegression
    of_amount: AmountRegression  # of a later purchase day

    @classmethod
    def of(cls, design: Design, sample: Histories, first_amounts: Floats, plain: RateFit) -> Self:
        spending = sample.spending
        paid, days = (np.add.reduceat(each, sample.first) for each in (spending.paid, spending.usual))
        group = groups_by_content(np.cos(sample.kind_keys + np.arcsinh(paid) + sample.age) + days)
        # The first period's spending includes the first purchase, so it is left out.
        paid, days = paid - spending.paid[sample.first], days - spending.usual[sample.first]
        return cls(
            RateRegression.of(design, sample, group, plain),
            AmountRegression.of(design, sample.terms, group, first_amounts, np.ones(len(sample))),
            AmountRegression.of(design, sample.terms, group, ratio(paid, days), days / (days + 1)),
        )

    @property
    def parameters(self) -> Parameters:
        rates = self.of_rates.rates(self.of_rates.coefficients.estimate)
        return Parameters(rates, self.of_first_amount.estimate, self.of_amount.estimate)

    def nudged(self, share: float) -> list[Parameters]:
        """The parameters, moved by a share of each of their independent errors in turn."""
        fitted, coefficients = self.parameters, self.of_rates.coefficients
        moved = coefficients.estimate + share * coefficients.limited_directions.T
        return [
            *(fitted._replace(rates=self.of_rates.rates(each)) for each in moved),
            *(fitted._replace(first_amount=each) for each in self.of_first_amount.nudged(share)),
            *(fitted._replace(amount=each) for each in self.of_amount.nudged(share)),
        ]

    @property
    def slopes(self) -> Floats:
        """Of every linear predictor."""
        return np.vstack([self.parameters.rates.slopes, *self.of_first_amount.slopes, *self.of_amount.slopes])

    @property
    def held_out_gain(self) -> float:
        """The first purchase does not count, since it is known by the time that the covariates are."""
        return self.of_rates.held_out_gain + self.of_amount.held_out_gain

    def ratios(self) -> list[Ratios]:
        buying, leaving = self.parameters.rates.slopes[:, None]
        stderr = np.linalg.norm(self.of_rates.coefficients.directions[SHARED:], axis=1).reshape(2, 1, -1)
        return [
            Ratios("rate ratio", ["active"], ["buys"], buying, stderr[0]),
            Ratios("odds ratio", ["active"], [None], leaving, stderr[1]),
        ]
