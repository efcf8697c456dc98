"""Feature maps: from states to sparse rows of numbers. A state's value is its row times the weights."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from os import PathLike
from typing import Any, TypeAlias

import numpy as np
import polars as pl
import scipy.sparse as sp
from numpy.typing import ArrayLike

from statevalue._support.arrays import Array, Floats, Ints
from statevalue._support.graphs import Sparse
from statevalue._support.keywords import public
from statevalue._support.label_codes import Labels
from statevalue._support.labels import Label, Positions, to_python
from statevalue.errors import InputError, check_whole, plural, quoted
from statevalue.tables.kinds import FilePath, Frame, TableSource
from statevalue.tables.small import read_small

State: TypeAlias = Label  # or, with features, an array of numbers
ManyStates: TypeAlias = pl.Series | Sequence[State] | Array

_NOT_A_MATRIX = "`--features` must be a feature map, a function, or a matrix with one row for each state."


class FeatureMap(ABC):
    @abstractmethod
    def rows(self, states: ManyStates) -> Sparse:
        """Return one row of features for each state."""


Features: TypeAlias = FeatureMap | Callable[[State], object] | ArrayLike | Sparse | FilePath | Frame


def listed(states: ManyStates) -> Sequence[State] | Array:
    if isinstance(states, pl.Series):
        return to_python(states)
    return states


def as_points(states: ManyStates, dimensions: int | None = None) -> Floats:
    """Return states as rows of numbers. A label made of several columns, such as "52.5|34", is a point too."""
    if not isinstance(states, pl.Series) and len(states) and isinstance(states[0], str):
        states = pl.Series(states)
    numbers: object = states
    if isinstance(states, pl.Series):
        numbers = _numbers_in(states)
    try:
        points = np.asarray(numbers, np.float64).reshape(len(states), -1)
    except (TypeError, ValueError):
        raise InputError("These features need every state to be the same number of numbers.") from None
    is_finite = np.isfinite(points).all(axis=1)
    if not is_finite.all():
        faulty = quoted(listed(states)[int(is_finite.argmin())])
        raise InputError(f"These features need states that are finite numbers, not {faulty}.")
    if dimensions not in (None, points.shape[1]):
        raise InputError(f"These features need {dimensions} numbers for each state, not {points.shape[1]}.")
    return points


def _numbers_in(labels: pl.Series) -> object:
    if labels.dtype == pl.String:
        labels = labels.str.replace_all(",", ".").str.split("|")
    if not labels.dtype.is_nested():
        return labels.cast(pl.Float64, strict=False).to_numpy()
    parts = labels.cast(pl.List(pl.Float64), strict=False)
    if parts.list.len().n_unique() == 1:
        return parts.explode().to_numpy()
    return parts.to_list()


def _even_rows(columns: Ints, values: Floats, size: int) -> Sparse:
    indptr = np.arange(len(columns) + 1) * columns.shape[1]
    return sp.csr_array((values.ravel(), columns.ravel(), indptr), (len(columns), size))


def _check_bounds(low: ArrayLike, high: ArrayLike) -> tuple[Floats, Floats]:
    lows = np.array(low, np.float64).ravel()
    highs = np.array(high, np.float64).ravel()
    if lows.shape != highs.shape or not (np.isfinite(highs - lows) & (lows < highs)).all():
        raise InputError("Features need finite bounds, with `low` below `high` in every dimension.")
    return lows, highs


class Interpolation(FeatureMap):
    """Boyan's features: `size` evenly spaced knots from `low` to `high`, and a state shared between its two nearest."""

    @public
    def __init__(self, low: float, high: float, size: int) -> None:
        _check_bounds(low, high)
        self.low = low
        self.high = high
        self.size = check_whole("size", size, 2)

    def __repr__(self) -> str:
        return f"Interpolation(low={self.low}, high={self.high}, size={self.size})"

    def rows(self, states: ManyStates) -> Sparse:
        place = np.clip((as_points(states, 1) - self.low) * (self.size - 1) / (self.high - self.low), 0, self.size - 1)
        left = np.minimum(place.astype(np.int64), self.size - 2)
        return _even_rows(left + np.arange(2), np.hstack([1 - (place - left), place - left]), self.size)


class TileCoding(FeatureMap):
    """`tilings` grids of `tiles` cells a side over a box, each shifted a little. A point sets one cell in each.

    Points outside the box count as on its edge. If there are more than `max_size` cells, they are hashed.
    """

    @public
    def __init__(
        self, low: ArrayLike, high: ArrayLike, tiles: ArrayLike = 8, tilings: int = 8, max_size: int = 1 << 20
    ) -> None:
        self.low, self.high = _check_bounds(low, high)
        self.tilings = check_whole("tilings", tilings)
        self.max_size = check_whole("max-size", max_size)
        if np.size(tiles) not in (1, len(self.low)):
            raise InputError(f"`--tiles` needs one number, or one for each of the {len(self.low)} dimensions.")
        self.tiles = np.broadcast_to([check_whole("tiles", each) for each in np.ravel(tiles).tolist()], self.low.shape)
        cells = tilings * np.prod(self.tiles + 1.0)
        self.is_hashed = bool(cells > max_size)
        self.size = int(min(cells, max_size))
        # Shifting by odd multiples keeps the grids from lining up along the diagonal (Miller and Glanz).
        self._shifts = np.outer(np.arange(tilings), 2 * np.arange(len(self.low)) + 1) % tilings / tilings

    def __repr__(self) -> str:
        box = f"low={self.low.tolist()}, high={self.high.tolist()}"
        return f"TileCoding({box}, tiles={self.tiles.tolist()}, tilings={self.tilings})"

    def rows(self, states: ManyStates) -> Sparse:
        in_box = (as_points(states, len(self.low)) - self.low) / (self.high - self.low)
        scaled = np.clip(in_box, 0, 1 - 1e-12) * self.tiles
        cell = np.tile(np.arange(self.tilings, dtype=np.uint64), (len(scaled), 1))
        for axis, tiles in enumerate(self.tiles):
            coordinate = (scaled[:, axis, None] + self._shifts[:, axis]).astype(np.uint64)
            if self.is_hashed:
                cell = _scrambled(cell) + coordinate
            else:
                cell = cell * np.uint64(tiles + 1) + coordinate
        if self.is_hashed:
            cell = _scrambled(cell) % np.uint64(self.size)
        return _even_rows(cell.astype(np.int64), np.ones(cell.shape), self.size)


def _scrambled(keys: Array) -> Array:
    """A fixed hash, so that weights mean the same in every process."""
    for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9):
        keys = (keys + np.uint64(1)) * np.uint64(multiplier)
        keys ^= keys >> np.uint64(31)
    return keys


class FeatureTable(FeatureMap):
    """Features from a file or frame with the columns `state,feature,weight`. `names` lists the features."""

    @public
    def __init__(self, table: TableSource) -> None:
        rows = read_small(table, ["state", "feature"], {"weight": None})
        rows.refuse(
            ~rows.frame.select(pl.struct("state", "feature").is_first_distinct()).to_series(),
            lambda _: "this state has this feature on an earlier row too. Keep one.",
        )
        states = Labels()
        names = Labels()
        places = (states.encode(rows.frame["state"]), names.encode(rows.frame["feature"]))
        matrix = sp.csr_array((rows.frame["weight"].to_numpy(), places), (len(states), len(names)))
        self._hold(to_python(states.series), to_python(names.series), matrix)

    @classmethod
    def of_matrix(cls, states: list[Hashable], names: list[Hashable], matrix: Sparse) -> "FeatureTable":
        table = cls.__new__(cls)
        table._hold(states, names, matrix)
        return table

    def _hold(self, states: list[Hashable], names: list[Hashable], matrix: Sparse) -> None:
        self.states = Positions(states)
        self.names = names
        self.matrix = matrix

    def __repr__(self) -> str:
        return f"<FeatureTable of {plural(len(self.states.labels), 'state')} and {plural(len(self.names), 'feature')}>"

    def rows(self, states: ManyStates) -> Sparse:
        places = [self.states.get(state) for state in listed(states)]
        if None in places:
            absent = quoted(listed(states)[places.index(None)])
            raise InputError(f"The table of features has no row for state {absent}. Add one; its weight may be 0.")
        return self.matrix[np.array(places, np.int64)]


class FeatureFunction(FeatureMap):
    """Wraps a function from a state to a vector, a sparse row or a dict of {feature: value}."""

    def __init__(
        self, function: Callable[[State], object], names: Sequence[Hashable] = (), width: int | None = None
    ) -> None:
        self.function = function
        self.names = Positions(names)  # the keys of the dicts so far
        self.width = width  # of the vectors so far

    def rows(self, states: ManyStates) -> Sparse:
        columns = []
        values = []
        width = self.width
        for state in listed(states):
            own_columns, own_values, own_width = self._entries(state)
            width = width or own_width
            if own_width not in (None, width):
                raise InputError(f"State {quoted(state)} has {own_width} features, where earlier ones had {width}.")
            columns.append(own_columns)
            values.append(own_values)
        indptr = np.cumsum([0, *map(len, columns)])
        shape = (len(states), width or len(self.names.labels))
        matrix = sp.csr_array((np.concatenate(values), np.concatenate(columns), indptr), shape)
        if np.isfinite(matrix.data).all():  # rows that will be refused must change nothing
            self.width = width
        return matrix

    def _entries(self, state: State) -> tuple[Ints, Floats, int | None]:
        """Return the columns and values of a state's features, and their number if they come as a vector."""
        if isinstance(state, tuple):
            state = np.array(state)
        row: Any = self.function(state)
        if isinstance(row, Mapping):
            columns = np.array([self.names.add(name) for name in row], np.int64)
            return columns, np.array(list(row.values()), np.float64), None
        if sp.issparse(row):
            entries = sp.coo_array(row.reshape(1, -1))
            return entries.col, entries.data, entries.shape[1]
        vector = np.asarray(row, np.float64).ravel()
        columns = np.flatnonzero(vector)
        return columns, vector[columns], len(vector)


def is_table(features: object) -> bool:
    return isinstance(features, str | PathLike) or "feature" in getattr(features, "columns", ())


def checked_rows(matrix: object, states: ManyStates | None = None) -> Sparse:
    """Return a copy of feature rows with no repeated or zero entry, and refuse any that is not finite."""
    try:
        if not sp.issparse(matrix):
            matrix = np.asarray(matrix, np.float64)
        rows = sp.csr_array(matrix, dtype=np.float64, copy=True)
    except (TypeError, ValueError):
        raise InputError(_NOT_A_MATRIX) from None
    if rows.ndim != 2:
        raise InputError(_NOT_A_MATRIX)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    is_finite = np.isfinite(rows.data)
    if not is_finite.all():
        state = int(np.searchsorted(rows.indptr, is_finite.argmin(), side="right")) - 1
        if states is not None:
            state = listed(states)[state]
        raise InputError(f"The features of state {quoted(state)} are not finite.")
    return rows
