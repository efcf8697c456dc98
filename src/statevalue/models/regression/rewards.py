"""What covariates do to each state's mean reward.

They multiply it, as in a quasi-Poisson regression, or add to it, as in least squares. The one that fits better is used.
A mean never leaves the range of the rewards that its state was seen to pay.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from statevalue._support.arrays import Flags, Floats, Ints, ratio, sum_by
from statevalue.inference.constants import REFITS
from statevalue.models.regression.blocks import Block, Regression, busiest_blocks, rows_by_block, with_intercept
from statevalue.models.regression.design import Design
from statevalue.models.regression.fitting import Coefficients, Evaluation

_MOST_STATES = 30  # with a block of their own
_LEAST_LEFT = 1e-6  # of a state's variance, even where covariates decide its reward
_FARTHEST = 30.0  # of a logarithm


@dataclass
class _Added(Block):
    """Rewards are in units of their state's mean size, less their mean."""

    y: Floats
    weight: Floats  # one over the dispersion

    def means(self, coefficients: Floats) -> Floats:
        return np.asarray(self.x @ coefficients[0])

    def log_likelihood(self, coefficients: Floats) -> float:
        return -self.squared_errors(coefficients) / 2

    def squared_errors(self, coefficients: Floats) -> float:
        return float(self.weight @ (self.y - self.means(coefficients)) ** 2)

    def gain(self, coefficients: Floats) -> float:
        """For normal errors, whose variance is fitted along with each set of coefficients."""
        before, left = self.squared_errors(0 * coefficients), self.squared_errors(coefficients)
        return float(len(self) / 2 * np.log(before / (left + _LEAST_LEFT * before))) if before else 0.0

    def variances(self, means: Floats) -> Floats:
        """For a dispersion of 1."""
        return np.ones(len(means))

    def evaluate(self, coefficients: Floats) -> Evaluation:
        means = self.means(coefficients)
        information = self.x.T * (self.weight * self.variances(means)) @ self.x
        return Evaluation(self.log_likelihood(coefficients), self.weight * (self.y - means) @ self.x, information)

    def scores(self, coefficients: Floats, groups: int) -> Floats:
        return np.asarray(self.by_group(self.weight * (self.y - self.means(coefficients)), groups) @ self.x)


@dataclass
class _Multiplied(_Added):
    """Rewards are in units of their state's mean."""

    def means(self, coefficients: Floats) -> Floats:
        return np.asarray(np.exp(np.minimum(self.x @ coefficients[0], _FARTHEST)))

    def log_likelihood(self, coefficients: Floats) -> float:
        return float(self.weight @ (self.y * (self.x @ coefficients[0]) - self.means(coefficients)))

    def variances(self, means: Floats) -> Floats:
        return means


class RewardChange(NamedTuple):
    """A state's mean reward becomes `times` as large, and then has `plus` added. Both are by profile and state."""

    times: Floats
    plus: Floats


class _Seen(NamedTuple):
    """Each state's rewards."""

    mean: Floats
    size: Floats
    least: Floats
    most: Floats

    @property
    def has_one_sign(self) -> Flags:
        return np.asarray(self.least * self.most >= 0)


@dataclass(frozen=True, eq=False)
class RewardRegression:
    regression: Regression
    _block: Ints  # of each state, or −1 if its reward never varies
    _seen: _Seen
    _multiplies: bool

    @classmethod
    def of(
        cls, design: Design, matrix: Floats, group: Ints, state: Ints, reward: Floats, weight: Floats, size: int
    ) -> Self | None:
        """Take rows with their `weight`, which is 0 if they show no reward. Return None if no state's varies."""
        shown = np.flatnonzero(weight > 0)
        least, most = np.full(size, np.inf), np.full(size, -np.inf)
        np.minimum.at(least, state[shown], reward[shown])
        np.maximum.at(most, state[shown], reward[shown])
        varies = least < most
        if not varies.any():
            return None
        count, rows = sum_by(state, weight, size), sum_by(state[shown], None, size)
        mean, sizes = (ratio(sum_by(state, weight * each, size), count) for each in (reward, np.abs(reward)))
        seen = _Seen(mean, sizes, np.where(varies, least, mean), np.where(varies, most, mean))
        block = busiest_blocks(rows, varies, _MOST_STATES)
        weight = weight * ratio(rows, count)[state]
        places = rows_by_block(np.where(weight > 0, block[state], -1), block.max() + 1)
        added = ratio(reward - mean[state], sizes[state])
        blocks = [_Added(with_intercept(matrix[own]), group[own], added[own], weight[own]) for own in places]
        kinds = [blocks]
        if seen.has_one_sign.all():
            times = ratio(reward, mean[state])
            kinds.append(
                [
                    _Multiplied(each.x, each.group, times[own], each.weight)
                    for each, own in zip(blocks, places, strict=True)
                ]
            )
        cells = np.arange(len(blocks))
        tried = []
        for kind in kinds:
            regression = Regression(kind, cells, 0 * cells, np.array(list(map(len, kind)), float), design)
            tried.append(_with_dispersion(regression, kind, np.zeros(len(regression.precision))))
        errors = [_squared_errors(each, kind, each.maximum[0]).sum() for each, kind in zip(tried, kinds, strict=True)]
        best = int(np.argmin(errors))
        return cls(
            _with_dispersion(tried[best], kinds[best], tried[best].maximum[0]).with_prior_fitted(),
            block,
            seen,
            bool(best),
        )

    @property
    def estimate(self) -> Floats:
        return self.regression.maximum[0]

    @property
    def slopes(self) -> Floats:
        """For `Profiles`: each state's, by its share of the rows."""
        rows = np.array(list(map(len, self.regression.blocks)))
        return np.asarray(self.regression.by_cell(self.estimate)[:, :-1] * np.sqrt(rows / rows.sum())[:, None])

    def refits(self, share: float) -> Floats:
        """The parameters in each replicate. With a `share` of 0, they leave out the errors of the states' own means."""
        coefficients: Coefficients = self.regression.of_sample(self.regression.coefficients, share)
        return coefficients.refits(first_row=REFITS - len(self.estimate))

    def change(self, points: Floats, parameters: Floats | None = None) -> RewardChange:
        by_cell = self.regression.by_cell(self.estimate if parameters is None else parameters)
        predictor = (with_intercept(points) @ by_cell.T)[:, self._block]
        mean, size, least, most = self._seen
        new = mean * np.exp(np.minimum(predictor, _FARTHEST)) if self._multiplies else mean + size * predictor
        new = np.clip(new, least, most)
        has_one_sign = self._seen.has_one_sign
        return RewardChange(np.where(has_one_sign, ratio(new, mean, 1.0), 1.0), (new - mean) * ~has_one_sign)


def _squared_errors(regression: Regression, blocks: list[_Added], parameters: Floats) -> Floats:
    pairs = zip(blocks, regression.by_cell(parameters), strict=True)
    return np.array([block.squared_errors(own[None]) for block, own in pairs])


def _with_dispersion(regression: Regression, blocks: list[_Added], parameters: Floats) -> Regression:
    """A block's dispersion is that of its errors at these parameters. With few rows, a close fit may be chance."""
    before, left = (_squared_errors(regression, blocks, each) for each in (0 * parameters, parameters))
    rows = np.array(list(map(len, blocks)))
    dispersion = (left + before * np.maximum(_LEAST_LEFT, (regression.terms + 1) ** 2 / rows**2)) / rows
    return regression.with_blocks(
        [replace(each, weight=each.weight / own) for each, own in zip(blocks, dispersion, strict=True)]
    )
