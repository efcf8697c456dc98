"""Gives kernels the features of states, as rows of one sparse matrix."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from itertools import repeat
from typing import NamedTuple, Self, cast

import numpy as np
import polars as pl
import scipy.sparse as sp

from statevalue._support.arrays import Flags, Floats, Ints, grown
from statevalue._support.graphs import Sparse
from statevalue._support.labels import Positions, as_text, key_of, sort_order, to_python
from statevalue.errors import InputError, quoted
from statevalue.learners.features import (
    FeatureFunction,
    FeatureMap,
    Features,
    FeatureTable,
    ManyStates,
    State,
    checked_rows,
    is_table,
)
from statevalue.storage.packing import Fields
from statevalue.tables.kinds import TableSource
from statevalue.tables.typed import to_series

MOST_REMEMBERED = 200_000

WeightsAt = Callable[[Ints], tuple[Floats, Flags]]  # from features to their weights, and which have been seen


class Phi(NamedTuple):
    """Rows of features, as in a CSR matrix. The arrays may have room to spare."""

    indptr: Ints
    indices: Ints
    data: Floats

    @classmethod
    def of(cls, matrix: Sparse) -> Self:
        return cls(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False), matrix.data)

    @classmethod
    def empty(cls) -> Self:
        return cls(np.zeros(1, np.int64), np.zeros(0, np.int32), np.zeros(0))


class Space(ABC):
    """`phi` holds a row for each state met so far, and there are `size` features."""

    phi: Phi
    size: int
    known_rows: dict[Hashable, int]  # the quick way to the row of a state that was met before
    is_full = False  # if so, it is time to `forget`

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def features(self) -> Features | None:
        """What `space_of` would make this space from."""

    @abstractmethod
    def row(self, state: State) -> int:
        """Return the row of one state, adding it if it is new."""

    @abstractmethod
    def rows(self, labels: pl.Series) -> Ints:
        """Return the rows of many different states."""

    @abstractmethod
    def label(self, row: int) -> Hashable: ...

    @abstractmethod
    def features_of(self, states: ManyStates) -> Phi:
        """Return the features of some states, without taking note of them."""

    def batch(self, labels: pl.Series) -> tuple[Ints, Phi]:
        """Like `rows`, with a matrix that need not outlast the batch."""
        return self.rows(labels), self.phi

    def forget(self) -> None:  # noqa: B027 (most spaces have nothing to forget)
        """Drop the rows that were only remembered. Their numbers then mean nothing."""

    def feature_order(self) -> Ints:
        """The order in which a user sees the features."""
        return np.arange(self.size)

    def values(self, states: ManyStates, weights_at: WeightsAt) -> Floats:
        """A state is worth NaN if none of its features was seen, and 0 if it has none."""
        phi = self.features_of(states)
        lengths = phi.indptr[1:] - phi.indptr[:-1]
        owner = np.arange(len(states)).repeat(lengths)
        weights, seen = weights_at(phi.indices)
        has_value = (np.bincount(owner, seen, len(states)) > 0) | (lengths == 0)
        return np.where(has_value, np.bincount(owner, phi.data * weights, len(states)), np.nan)

    def matrix(self, phi: Phi) -> Sparse:
        """Return this space's own rows, or those of a batch, without the spare room."""
        indptr = phi.indptr
        if phi is self.phi:
            indptr = indptr[: len(self) + 1]
        return sp.csr_array((phi.data[: indptr[-1]], phi.indices[: indptr[-1]], indptr), (len(indptr) - 1, self.size))

    def to_fields(self) -> Fields:
        """Return what the space has learnt about its features. Remembered rows can be made again, and are left out."""
        return {}

    def restore(self, fields: Fields) -> None:  # noqa: B027 (a matrix learns nothing)
        """Undo `to_fields`."""


class Lookup(Space):
    """One feature for each state."""

    def __init__(self) -> None:
        self.phi = Phi.empty()
        self.restore({"states": []})

    def __len__(self) -> int:
        return self.size

    @property
    def features(self) -> None:
        return None

    @property
    def labels(self) -> pl.Series:
        return to_series("state", self._positions.labels)

    def row(self, state: State) -> int:
        place = self._positions.add(state)
        if place == self.size:
            self._grow()
        return place

    def find(self, state: State) -> int | None:
        """Return the row of a state, if it has one."""
        return self._positions.get(state)

    def rows(self, labels: pl.Series) -> Ints:
        places = self._positions.add_all(labels)
        self._grow()
        return places

    def label(self, row: int) -> Hashable:
        return self._positions.labels[row]

    def features_of(self, states: ManyStates) -> Phi:
        return Phi(np.arange(len(states) + 1), self._places(states), np.ones(len(states)))

    def feature_order(self) -> Ints:
        if not self.size:
            return np.arange(0)
        return sort_order(self.labels)

    def values(self, states: ManyStates, weights_at: WeightsAt) -> Floats:
        places = self._places(states)
        is_known = places < self.size
        values = np.full(len(places), np.nan)
        weights, seen = weights_at(places[is_known])
        values[is_known] = np.where(seen, weights, np.nan)
        return values

    def to_fields(self) -> Fields:
        return {"states": self._positions.labels}

    def restore(self, fields: Fields) -> None:
        self._positions = Positions(fields["states"])
        self.known_rows = self._positions.exact
        self._grow()

    def _places(self, states: ManyStates) -> Ints:
        """A state never met gets one more feature, which was never seen."""
        if isinstance(states, pl.Series):  # its labels are plain values, so most are found in one quick sweep
            states = to_python(states)
            places = np.fromiter(map(self.known_rows.get, states, repeat(self.size)), np.int64, len(states))
            for missed in np.flatnonzero(places == self.size).tolist():
                places[missed] = self._place(states[missed])
            return places
        return np.array(list(map(self._place, states)))

    def _place(self, state: State) -> int:
        place = self._positions.get(state)
        if place is None:
            return self.size
        return place

    def _grow(self) -> None:
        self.size = len(self._positions.labels)
        if self.size > len(self.phi.indices):
            room = max(self.size, 2 * len(self.phi.indices))
            self.phi = Phi(np.arange(room + 1, dtype=np.int64), np.arange(room, dtype=np.int32), np.ones(room))


class Matrix(Space):
    """Row i of the user's matrix belongs to state i."""

    def __init__(self, matrix: object) -> None:
        self._matrix = checked_rows(matrix)
        self.size = self._matrix.shape[1]
        self.phi = Phi.of(self._matrix)
        self.known_rows = {}

    def __len__(self) -> int:
        return len(self.phi.indptr) - 1

    @property
    def features(self) -> Sparse:
        return self._matrix

    def row(self, state: State) -> int:
        if not (isinstance(state, int | np.integer) and 0 <= state < len(self)):
            return int(self.rows(to_series("state", [key_of(state)]))[0])
        row = int(state)
        if len(self.known_rows) < MOST_REMEMBERED:
            self.known_rows[row] = row
        return row

    def rows(self, labels: pl.Series) -> Ints:
        numbers = labels
        if not labels.dtype.is_numeric():
            numbers = as_text(labels)
        places = numbers.cast(pl.Float64, strict=False).to_numpy()
        is_valid = (places >= 0) & (places < len(self)) & (places == np.floor(places))
        if not is_valid.all():
            raise InputError(
                f"State {quoted(labels[int(is_valid.argmin())])} has no row in the matrix of features. Its states are "
                f"the whole numbers from 0 to {len(self) - 1}."
            )
        return places.astype(np.int32)

    def label(self, row: int) -> Hashable:
        return row

    def features_of(self, states: ManyStates) -> Phi:
        if len(states) > 1 or isinstance(states, pl.Series):
            return Phi.of(self._matrix[self.rows(to_series("state", states))])
        # In a loop over single states, SciPy's indexing would dominate.
        row = self.row(states[0])
        start, stop = self.phi.indptr[row : row + 2]
        return Phi(np.array([0, stop - start]), self.phi.indices[start:stop], self.phi.data[start:stop])


class Mapped(Space):
    """Rows come from a feature map, and are remembered for states that `update` meets again."""

    def __init__(self, feature_map: FeatureMap) -> None:
        self._map = feature_map
        self.size = 0
        self.forget()

    def __len__(self) -> int:
        return len(self._labels)

    @property
    def features(self) -> Features:
        if isinstance(self._map, FeatureFunction):
            return self._map.function
        return self._map

    def row(self, state: State) -> int:
        key = key_of(state)
        if key not in self.known_rows:
            self._remember([key])
        return self.known_rows[key]

    def rows(self, labels: pl.Series) -> Ints:
        keys = to_python(labels)
        new = [key for key in keys if key not in self.known_rows]
        if new:
            self._remember(new)
        return np.array([self.known_rows[key] for key in keys], np.int32)

    def label(self, row: int) -> Hashable:
        return self._labels[row]

    def batch(self, labels: pl.Series) -> tuple[Ints, Phi]:
        return np.arange(len(labels), dtype=np.int32), self.features_of(labels)

    def features_of(self, states: ManyStates) -> Phi:
        return Phi.of(self._mapped(states))

    def forget(self) -> None:
        self._labels: list[Hashable] = []
        self.known_rows = {}
        self.phi = Phi.empty()
        self.is_full = False

    def to_fields(self) -> Fields:
        fields: Fields = {"size": self.size}
        if isinstance(self._map, FeatureFunction):
            fields |= {"names": self._map.names.labels, "width": self._map.width}
        return fields

    def restore(self, fields: Fields) -> None:
        self.size = fields["size"]
        if isinstance(self._map, FeatureFunction):
            self._map = FeatureFunction(self._map.function, fields.get("names", ()), fields.get("width"))

    def _mapped(self, states: ManyStates) -> Sparse:
        rows = checked_rows(self._map.rows(states), states)
        self.size = max(self.size, rows.shape[1])
        return rows

    def _remember(self, states: list[Hashable]) -> None:
        rows = self._mapped(states)
        known = len(self)
        used = int(self.phi.indptr[known])
        phi = Phi(
            grown(self.phi.indptr, known + len(states) + 1),
            grown(self.phi.indices, used + rows.nnz),
            grown(self.phi.data, used + rows.nnz),
        )
        phi.indptr[known : known + len(states) + 1] = rows.indptr + np.int64(used)
        phi.indices[used : used + rows.nnz] = rows.indices
        phi.data[used : used + rows.nnz] = rows.data
        self.phi = phi
        self._labels += states
        self.known_rows.update(zip(states, range(known, len(self)), strict=True))
        self.is_full = len(self) >= MOST_REMEMBERED


def space_of(features: Features | None) -> Space:
    if features is None:
        return Lookup()
    if isinstance(features, FeatureMap):
        return Mapped(features)
    if is_table(features):
        return Mapped(FeatureTable(cast(TableSource, features)))
    if callable(features):
        return Mapped(FeatureFunction(features))
    return Matrix(features)
