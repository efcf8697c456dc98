"""How far from 1 the sum of chances can be, if they were rounded for print."""

import numpy as np

from statevalue._support.arrays import Floats, Ints, sum_by
from statevalue.solvers.inputs import SUMS_TO_ONE

MOST_ROUNDING = 0.02

_FEWEST_DIGITS = 2
_FEWEST_SIGNIFICANT = 3
_MOST_DIGITS = 6


def rounding_of(chance: Floats, row: Ints) -> Floats:
    """Return by how much each row's sum may miss 1, if its chances were rounded to the most digits that one has.

    Digits are counted from the decimal point, or from the first that is not 0.
    """
    decimals = _most_digits(chance, row)
    # A zero among many may hide something small, but then as a rule only one does.
    entries = sum_by(row, chance > 0, 0) + (sum_by(row, chance == 0, 0) > 0) * (decimals > _FEWEST_DIGITS)
    unit = 10.0 ** np.ceil(np.log10(np.where(chance > 1e-300, chance, 1.0)))
    significant = np.maximum(_most_digits(chance / unit, row), _FEWEST_SIGNIFICANT)
    allowed = np.maximum(entries * 10.0**-decimals, sum_by(row, unit * (chance > 0), 0) * 10.0**-significant) / 2
    return np.asarray(np.minimum(allowed, MOST_ROUNDING) - SUMS_TO_ONE)


def _most_digits(numbers: Floats, row: Ints) -> Ints:
    decimals = np.full(len(numbers), _MOST_DIGITS)
    for digits in reversed(range(_FEWEST_DIGITS, _MOST_DIGITS)):
        decimals[np.abs(numbers - numbers.round(digits)) < 1e-14] = digits
    most = np.zeros(row.max() + 1, int)
    np.maximum.at(most, row, decimals)
    return most
