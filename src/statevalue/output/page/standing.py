"""Which figures stand out from the rest, once luck among so many is allowed for?"""

from typing import NamedTuple

import numpy as np
import polars as pl

from statevalue._support.arrays import Floats, Ints
from statevalue.model.uncertainty import t_quantile

_FEWEST_VISITS = 10


class Standing(NamedTuple):
    side: Ints  # 1 for clearly above the average, −1 for clearly below, and otherwise 0
    highest: int | None  # the row that is clearly above every other
    average: float | None
    judged: int  # how many had enough data


def standing_of(table: pl.DataFrame, level: float) -> Standing:
    """Take `value,stderr,visits`. If all are alike, any stands out with a chance of at most 1 − `level`."""
    value, stderr, visits = (table[name].cast(pl.Float64).to_numpy() for name in ("value", "stderr", "visits"))
    judged = np.flatnonzero((visits >= _FEWEST_VISITS) & np.isfinite(stderr))
    side = np.zeros(len(value), np.int64)
    if len(judged) < 2:
        return Standing(side, None, None, len(judged))
    value, visits = value[judged], visits[judged]
    tests = len(judged) if len(judged) > 2 else 1
    margin = _errors(stderr[judged], visits) * t_quantile(1 - (1 - level) / tests, float(np.median(visits)) - 1)
    margin += 1e-9 * np.abs(value).max()
    weight = visits / visits.sum()
    average = float(weight @ value)
    from_average = np.sqrt(margin**2 * (1 - 2 * weight) + weight**2 @ margin**2)  # each is a part of that
    side[judged] = np.sign(value - average) * (np.abs(value - average) > from_average)
    top = int(value.argmax())
    leads = np.count_nonzero(value[top] - value <= np.hypot(margin[top], margin)) == 1
    return Standing(side, int(judged[top]) if leads and side[judged[top]] > 0 else None, average, len(judged))


def _errors(stderr: Floats, visits: Floats) -> Floats:
    """A run of luck can shrink a figure's own error, so it gets at least the usual one for so many visits."""
    usual = np.average(stderr**2 * visits, weights=visits)
    return np.maximum(stderr, np.sqrt(usual / visits))
