"""An interval for what will actually happen, and not only for what can be expected.

Three errors are added in squares: that of the estimate, chance itself, and what the model has missed by in backtests
beyond those two.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from statevalue._support.arrays import ratio
from statevalue.inference.intervals import Interval, Limits, t_quantile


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


def _excess_error(record: Sequence[Miss], error_of_estimate: float) -> float:
    """The root mean square of the relative misses, less what chance and the estimate's own error explain."""
    if not record:
        return 0.0
    predicted, actual, variance = np.array(record).T
    size = (np.abs(predicted) + np.abs(actual)) / 2
    unexplained = ratio((actual - predicted) ** 2 - variance, size**2).mean() - error_of_estimate**2
    return float(np.sqrt(max(unexplained, 0.0)))
