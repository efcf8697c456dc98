"""Feature maps: from states to sparse rows of numbers. A state's value is its row times the weights."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
import scipy.sparse as sp

from statevalue._support.arrays import Floats
from statevalue._support.graphs import Sparse
from statevalue._support.labels import Labels, Positions, to_python
from statevalue.errors import InputError, check_whole, quoted
from statevalue.tables.small import read_small

States = pl.Series | Sequence[Any] | np.ndarray


class FeatureMap(ABC):
    @abstractmethod
    def rows(self, states: States) -> Sparse:
        """Return one row of features for each state."""


def _listed(states: States) -> Sequence[Any] | np.ndarray:
    return to_python(states) if isinstance(states, pl.Series) else states


def as_points(states: States, dimensions: int | None = None) -> Floats:
    """Return states as rows of numbers. A label made of several columns, such as "52.5|34", is a point too."""
    if not isinstance(states, pl.Series) and len(states) and isinstance(states[0], str):
        states = pl.Series(states)
    if isinstance(states, pl.Series):
        parts = states.str.replace_all(",", ".").str.split("|") if states.dtype == pl.String else states
        parts = parts.cast(pl.List(pl.Float64) if parts.dtype.is_nested() else pl.Float64, strict=False)
        is_even = not parts.dtype.is_nested() or parts.list.len().n_unique() == 1
        numbers: Any = parts.explode().to_numpy() if is_even else parts.to_list()
    else:
        numbers = states
    try:
        points = np.asarray(numbers, np.float64).reshape(len(states), -1)
    except (TypeError, ValueError):
        raise InputError("These features need every state to be the same number of numbers.") from None
    if not (finite := np.isfinite(points).all(axis=1)).all():
        raise InputError(
            f"These features need states that are finite numbers, not {quoted(_listed(states)[int(finite.argmin())])}."
        )
    if dimensions not in (None, points.shape[1]):
        raise InputError(f"These features need {dimensions} numbers for each state, not {points.shape[1]}.")
    return points


def _even_rows(columns: np.ndarray, values: np.ndarray, size: int) -> Sparse:
    indptr = np.arange(len(columns) + 1) * columns.shape[1]
    return sp.csr_array((values.ravel(), columns.ravel(), indptr), (len(columns), size))


def _check_bounds(low: Any, high: Any) -> tuple[Floats, Floats]:
    lows, highs = np.asarray(low, np.float64).ravel(), np.asarray(high, np.float64).ravel()
    if lows.shape != highs.shape or not (np.isfinite(highs - lows) & (lows < highs)).all():
        raise InputError("Features need finite bounds, with `low` below `high` in every dimension.")
    return lows, highs


class Interpolation(FeatureMap):
    """Boyan's features: `size` evenly spaced knots from `low` to `high`, and a state shared between its two nearest."""

    def __init__(self, low: float, high: float, size: int) -> None:
        _check_bounds(low, high)
        self.low, self.high, self.size = low, high, check_whole("size", size, 2)

    def rows(self, states: States) -> Sparse:
        place = np.clip((as_points(states, 1) - self.low) * (self.size - 1) / (self.high - self.low), 0, self.size - 1)
        left = np.minimum(place.astype(np.int64), self.size - 2)
        return _even_rows(left + np.arange(2), np.hstack([1 - (place - left), place - left]), self.size)


class TileCoding(FeatureMap):
    """`tilings` grids of `tiles` cells a side over a box, each shifted a little. A point sets one cell in each.

    Points outside the box count as on its edge. If there are more than `max_size` cells, they are hashed.
    """

    def __init__(self, low: Any, high: Any, tiles: Any = 8, tilings: int = 8, max_size: int = 1 << 20) -> None:
        self.low, self.high = _check_bounds(low, high)
        self.tilings, self.max_size = check_whole("tilings", tilings), check_whole("max-size", max_size)
        if np.size(tiles) not in (1, len(self.low)):
            raise InputError(f"`--tiles` needs one number, or one for each of the {len(self.low)} dimensions.")
        self.tiles = np.broadcast_to([check_whole("tiles", each) for each in np.ravel(tiles).tolist()], self.low.shape)
        cells = tilings * np.prod(self.tiles + 1.0)
        self.is_hashed, self.size = bool(cells > max_size), int(min(cells, max_size))
        # Shifting by odd multiples keeps the grids from lining up along the diagonal (Miller and Glanz).
        self._shifts = np.outer(np.arange(tilings), 2 * np.arange(len(self.low)) + 1) % tilings / tilings

    def rows(self, states: States) -> Sparse:
        scaled = (
            np.clip((as_points(states, len(self.low)) - self.low) / (self.high - self.low), 0, 1 - 1e-12) * self.tiles
        )
        cell = np.tile(np.arange(self.tilings, dtype=np.uint64), (len(scaled), 1))
        for axis, tiles in enumerate(self.tiles):
            coordinate = (scaled[:, axis, None] + self._shifts[:, axis]).astype(np.uint64)
            cell = (_scrambled(cell) if self.is_hashed else cell * np.uint64(tiles + 1)) + coordinate
        columns = _scrambled(cell) % np.uint64(self.size) if self.is_hashed else cell
        return _even_rows(columns.astype(np.int64), np.ones(cell.shape), self.size)


def _scrambled(keys: np.ndarray) -> np.ndarray:
    """A fixed hash, so that weights mean the same in every process."""
    for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9):
        keys = (keys + np.uint64(1)) * np.uint64(multiplier)
        keys ^= keys >> np.uint64(31)
    return keys


class FeatureTable(FeatureMap):
    """Features from a file or frame with the columns `state,feature,weight`. `names` lists the features."""

    def __init__(self, table: Any) -> None:
        rows = read_small(table, ["state", "feature"], {"weight": None})
        rows.refuse(
            ~rows.frame.select(pl.struct("state", "feature").is_first_distinct()).to_series(),
            lambda _: "this state has this feature on an earlier row too. Keep one.",
        )
        states, names = Labels(), Labels()
        places = states.encode(rows.frame["state"]), names.encode(rows.frame["feature"])
        self.names, self._states = to_python(names.series), Positions(to_python(states.series))
        self._matrix = sp.csr_array((rows.frame["weight"].to_numpy(), places), (len(states), len(names)))

    def rows(self, states: States) -> Sparse:
        places = [self._states.get(state) for state in _listed(states)]
        if None in places:
            absent = quoted(_listed(states)[places.index(None)])
            raise InputError(f"The table of features has no row for state {absent}. Add one; its weight may be 0.")
        return self._matrix[np.array(places, np.int64)]


class FeatureFunction(FeatureMap):
    """Wraps a function from a state to a vector, a sparse row or a dict of {feature: value}."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function, self.names = function, Positions()
        self._width: int | None = None

    def rows(self, states: States) -> Sparse:
        columns, values, width = [], [], self._width
        for state in _listed(states):
            row: Any = self._function(np.array(state) if isinstance(state, tuple) else state)
            if isinstance(row, Mapping):
                columns.append(np.array([self.names.add(name) for name in row], np.int64))
                values.append(np.array(list(row.values()), np.float64))
                continue
            row = sp.coo_array(row.reshape(1, -1)) if sp.issparse(row) else np.asarray(row, np.float64).reshape(1, -1)
            if (width := width or row.shape[1]) != row.shape[1]:
                raise InputError(f"State {quoted(state)} has {row.shape[1]} features, where earlier ones had {width}.")
            columns.append(row.col if sp.issparse(row) else np.flatnonzero(row))
            values.append(row.data if sp.issparse(row) else row[0, columns[-1]])
        indptr = np.cumsum([0, *map(len, columns)])
        shape = (len(states), width or len(self.names.labels))
        matrix = sp.csr_array((np.concatenate(values), np.concatenate(columns), indptr), shape)
        if np.isfinite(matrix.data).all():
            self._width = width
        return matrix


def checked_rows(matrix: Any, states: States | None = None) -> Sparse:
    """Return a copy of feature rows with no repeated or zero entry, and refuse any that is not finite."""
    try:
        rows = sp.csr_array(
            matrix if sp.issparse(matrix) else np.asarray(matrix, np.float64), dtype=np.float64, copy=True
        )
    except (TypeError, ValueError):
        rows = None
    if rows is None or rows.ndim != 2:
        raise InputError("`--features` must be a feature map, a function, or a matrix with one row for each state.")
    rows.sum_duplicates()
    rows.eliminate_zeros()
    if not (finite := np.isfinite(rows.data)).all():
        row = int(np.searchsorted(rows.indptr, finite.argmin(), side="right")) - 1
        raise InputError(
            f"The features of state {quoted(row if states is None else _listed(states)[row])} are not finite."
        )
    return rows
