"""How closely one column goes with an outcome, with no model."""

import numpy as np
import polars as pl

from statevalue._support.arrays import Array, Flags, Floats, ratio, sum_by
from statevalue.counts.covariates.histories import Column

FEWEST = 20  # rows, for a pattern to be more than chance

_ROWS_FOR_A_LEVEL = 5  # with fewer, levels fit any outcome by chance


def correlation(first: Array, second: Array) -> float:
    """Its size, or 0 if either is constant."""
    if len(first) < 3:
        return 0.0
    first, second = first - first.mean(), second - second.mean()
    return float(np.abs(ratio(first @ second, np.sqrt((first @ first) * (second @ second)))))


def ranks(numbers: Floats) -> Array:
    return pl.Series(numbers).rank().to_numpy()


def rank_correlation(column: Column, rows: Flags, outcome: Floats) -> float:
    """The size of Spearman's, among some rows. `outcome` is for those."""
    is_given = ~np.isnan(outcome) & (column.is_category | ~np.isnan(column.cells[rows]))
    if is_given.sum() < FEWEST:
        return 0.0
    outcome = ranks(outcome[is_given])
    return correlation(
        ranks(_scores(column._replace(cells=column.cells[rows][is_given]), outcome, len(outcome))), outcome
    )


def area_under_curve(column: Column, rows: Flags, happened: Flags) -> float:
    """That of the ROC curve, for whichever order of the column does better. `happened` is for the rows."""
    events, others = int(happened.sum()), int((~happened).sum())
    if min(events, others) < FEWEST:
        return 0.5
    scores = _scores(column._replace(cells=column.cells[rows]), happened, min(events, others))
    area = float(ranks(scores)[happened].mean() - (events + 1) / 2) / others
    return max(area, 1 - area)


def levels_of(cells: Floats) -> Array:
    """A category's codes, from 1, with 0 for a blank."""
    return np.nan_to_num(cells, nan=-1).astype(np.intp) + 1


def _scores(column: Column, outcome: Array, telling_rows: int) -> Floats:
    """A number is its own score, and a level has its mean outcome."""
    if not column.is_category:
        return np.nan_to_num(column.cells, nan=-np.inf)
    level = levels_of(column.cells)
    rows = sum_by(level, None, 0)
    if np.count_nonzero(rows) * _ROWS_FOR_A_LEVEL > telling_rows:
        return np.zeros(len(level))
    return np.asarray(ratio(sum_by(level, outcome, 0), rows)[level])
