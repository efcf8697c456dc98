"""Fits on part of a log, and measures on the rest."""

import numpy as np

from statevalue._support.arrays import Flags, Floats, Ints, sum_by
from statevalue.counts.counter import count_steps
from statevalue.errors import InputError
from statevalue.learners.monte_carlo import discounted_sums
from statevalue.learners.walks import Walks
from statevalue.model.likelihood import Fit, fit


def fit_on(walks: Walks, which: Flags | slice, discount: float) -> Fit:
    return fit(count_steps(walks.steps.take(which)), walks.states.rules(walks.log.options.reward_on), discount)


def units_of(walks: Walks, discount: float) -> Ints:
    """Return the stretch that each step is in: its episode or, in a log of few episodes, a block of steps."""
    if walks.steps.are_aggregated:
        raise InputError("Rows with a count have lost the order of their steps, which this needs. Pass the log itself.")
    return walks.units(shortest_block=5 / (1 - discount) if discount < 1 else 200)[0]


def folds_of(unit: Ints, count: int) -> Ints:
    """Deal whole units out at random, the same way every time."""
    return (np.random.default_rng(0).permutation(int(unit.max()) + 1) % count)[unit]


def return_errors(fitted: Fit, walks: Walks, which: Flags, unit: Ints) -> Floats:
    """Return what some steps earned from there on, less their value. Where a walk is cut, the value of the state
    that it stopped in stands for the rest, so cut walks pull neither way."""
    breaks = (walks.starts | np.append(True, unit[1:] != unit[:-1]))[which]
    return discounted_sums(fitted.surprises(walks.steps.take(which)), breaks, fitted.valuation.discount)


def clustered_mean(numbers: Floats, unit: Ints) -> tuple[float, float, int]:
    """Return a mean, its standard error with units independent, and the number of units."""
    units = int(np.count_nonzero(np.bincount(unit)))
    if units < 2:
        return float(numbers.mean()) if units else np.nan, np.nan, units
    totals = sum_by(unit, numbers - numbers.mean(), 0)
    return float(numbers.mean()), float(np.sqrt((totals**2).sum() * units / (units - 1)) / len(numbers)), units
