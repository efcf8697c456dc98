"""Chances as they are published: rounded, as fractions, or in percent."""

from dataclasses import replace

import numpy as np
import polars as pl

from statevalue._support.arrays import Flags, Floats, Ints, sum_by
from statevalue.solvers.inputs import SUMS_TO_ONE
from statevalue.tables.batch import Batch

_FRACTION = r"^\s*(\d+)\s*/\s*(0*[1-9]\d*)\s*$"
_MINUS_INFINITY = r"(?i)^\s*[-−](inf|infinity|∞)\s*$"
_FEWEST_DECIMALS = 2
_MOST_DECIMALS = 6  # beyond these, digits may be counted from the first that is not 0
_MOST_ROUNDING = 0.02


def without_fractions(batch: Batch, name: str) -> tuple[Batch, Floats]:
    """Return the batch with 0 in place of each cell such as 1/3, and what is to be added to make up for that."""
    cells = batch.frame[name]
    if cells.dtype == pl.Float32:  # its shortest spelling has the digits that were meant
        return _with(batch, cells.cast(pl.String).cast(pl.Float64)), np.zeros(len(batch))
    if cells.dtype != pl.String or not cells.str.contains("/", literal=True).any():
        return batch, np.zeros(len(batch))
    above, below = (cells.str.extract(_FRACTION, group).cast(pl.Float64) for group in (1, 2))
    return _with(batch, cells.set(above.is_not_null(), "0")), (above / below).fill_null(0).to_numpy()


def without_bans(batch: Batch, name: str) -> tuple[Batch, Flags]:
    """Return the batch with 0 in place of each −inf, and which cells those were."""
    cells = batch.frame[name]
    if cells.dtype == pl.String:
        is_banned = cells.str.contains(_MINUS_INFINITY).fill_null(False)
        return _with(batch, cells.set(is_banned, "0")), is_banned.to_numpy()
    if cells.dtype.is_float():
        is_banned = (cells == -np.inf).fill_null(False)
        return _with(batch, cells.set(is_banned, 0.0)), is_banned.to_numpy()
    return batch, np.zeros(len(batch), bool)


def _with(batch: Batch, column: pl.Series) -> Batch:
    return replace(batch, frame=batch.frame.with_columns(column))


def are_in_percent(total: Floats) -> bool:
    return bool((np.abs(total / 100 - 1) < _MOST_ROUNDING).all())


def rounding_of(chance: Floats, row: Ints) -> Floats:
    """Return by how much each row's sum may miss 1, if its chances were rounded to the most digits that one has."""
    decimals = np.full(len(chance), _MOST_DECIMALS)
    for digits in reversed(range(_FEWEST_DECIMALS, _MOST_DECIMALS)):
        decimals[np.abs(chance - chance.round(digits)) < 1e-14] = digits
    most = np.zeros(row.max() + 1, int)
    np.maximum.at(most, row, decimals)
    # A zero among many may hide something small, but then as a rule only one does.
    entries = sum_by(row, chance > 0, 0) + (sum_by(row, chance == 0, 0) > 0) * (most > _FEWEST_DECIMALS)
    return np.asarray(np.minimum(entries * 10.0**-most / 2, _MOST_ROUNDING) - SUMS_TO_ONE)
