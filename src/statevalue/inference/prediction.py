"""An interval for what will actually happen, and not only for what can be expected.

Three errors are added in squares: that of the estimate, chance itself, and what the model has missed by in backtests
beyond those two.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from statevalue._support.arrays import Floats, ratio
from statevalue.inference.constants import SHARE_OF_MISSES, SHOPS_CHANGE
from statevalue.inference.intervals import Interval, Limits, t_quantile
from statevalue.inference.uncertain import Estimator, Uncertain


@cache
def _of_purchases(replicates: int) -> Estimator:
    return Estimator(replicates, description="by customer, with an allowance for changes that no log shows")


class Miss(NamedTuple):
    """The outcome of one backtest."""

    predicted: float
    actual: float
    variance: float  # that chance alone gives the actual total


def prediction_of(expected: Interval, variance: float, record: Sequence[Miss], limits: Limits) -> Interval:
    """`variance` is that of the total by chance, if the model is right."""
    value = expected.value
    by_chance = t_quantile(expected.level, np.inf) * np.sqrt(variance)
    excess = _excess_error(record, expected.stderr / max(abs(value), expected.stderr, 1e-300))
    reach = t_quantile(expected.level, max(len(record), 1)) * excess
    # A model is off by some factor, so it can fall short by more than it can overshoot.
    down, up = np.sort(value * np.expm1([-reach, reach])) if np.isfinite(limits).any() else 2 * [abs(value) * reach]
    lower = value - np.linalg.norm([value - expected.lower, by_chance, down])
    upper = value + np.linalg.norm([expected.upper - value, by_chance, up])
    stderr = np.linalg.norm([expected.stderr, np.sqrt(variance), value * excess])
    return replace(
        expected, stderr=float(stderr), lower=float(max(lower, limits[0])), upper=float(min(upper, limits[1]))
    )


def with_model_error(values: Floats, errors: Floats, reach: float) -> Uncertain:
    """Add the error that a model of purchases makes however large the log is. `errors` has independent columns.

    It grows like a random walk once the figures `reach` ahead by more than twice the log's length.
    """
    of_model = SHOPS_CHANGE * max(reach / 2, 1.0) ** 0.5 * values
    errors = np.column_stack([errors, of_model])
    return Uncertain.with_errors(values, {_of_purchases(errors.shape[1]): errors})


def prediction_by_record(expected: Interval, record: Sequence[Miss]) -> Interval:
    """For purchases, whose model's own variance is far too small. Chance is judged by the customers' past misses."""
    if not record:
        return expected
    predicted, actual, variance = np.array(record).T
    size = (np.abs(predicted) + np.abs(actual)) / 2
    misses = ratio(actual - predicted, size)
    spread = np.sqrt(SHARE_OF_MISSES * np.mean(misses**2) + ratio(variance, size**2).min())
    return _widened(expected, t_quantile(expected.level, np.inf), float(spread))


def _widened(expected: Interval, multiple: float, spread: float) -> Interval:
    """A model is off by some factor, so errors add in squares on the scale of logarithms."""
    value = expected.value
    stderr = float(np.hypot(expected.stderr, value * spread))
    ends = np.array([expected.lower, expected.upper])
    if (ends * value > 0).all():
        logs = np.log(ends / value)
        lower, upper = value * np.exp(np.copysign(np.hypot(logs, multiple * spread), logs))
    else:
        lower, upper = value + np.hypot(ends - value, multiple * spread * value) * [-1, 1]
    return replace(expected, stderr=stderr, lower=float(lower), upper=float(upper))


def _excess_error(record: Sequence[Miss], error_of_estimate: float) -> float:
    """The root mean square of the relative misses, less what chance and the estimate's own error explain."""
    if not record:
        return 0.0
    predicted, actual, variance = np.array(record).T
    size = (np.abs(predicted) + np.abs(actual)) / 2
    unexplained = ratio((actual - predicted) ** 2 - variance, size**2).mean() - error_of_estimate**2
    return float(np.sqrt(max(unexplained, 0.0)))
