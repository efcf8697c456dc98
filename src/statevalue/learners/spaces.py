"""Gives kernels the features of states, as rows of one sparse matrix."""

from abc import ABC, abstractmethod
from os import PathLike
from typing import Any

import numpy as np
import polars as pl
import scipy.sparse as sp

from statevalue._support.arrays import Floats, Ints, grown
from statevalue._support.graphs import Sparse
from statevalue._support.labels import Positions, as_text, key_of, to_python
from statevalue.errors import InputError, quoted
from statevalue.learners.features import FeatureFunction, FeatureMap, FeatureTable, checked_rows
from statevalue.tables.typed import to_series

Phi = tuple[Ints, Ints, Floats]  # indptr, indices and data, each perhaps with room to spare

MOST_REMEMBERED = 200_000


def phi_of(matrix: Sparse) -> Phi:
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False), matrix.data


class Space(ABC):
    """`phi` holds a row for each state met so far, and there are `size` features."""

    phi: Phi
    size = 0

    @abstractmethod
    def row(self, state: Any) -> int:
        """Return the row of one state, adding it if it is new."""

    @abstractmethod
    def rows(self, labels: pl.Series) -> Ints:
        """Return the rows of many different states."""

    @abstractmethod
    def features(self, states: Any) -> Phi:
        """Return the features of some states, without taking note of them."""

    @abstractmethod
    def __len__(self) -> int: ...

    def batch(self, labels: pl.Series) -> tuple[Ints, Phi]:
        """Like `rows`, with a matrix that need not outlast the batch."""
        return self.rows(labels), self.phi

    def forget_if_full(self, keep: int) -> int:
        """Drop remembered rows if there are too many. Return the new place of row `keep`."""
        return keep

    def matrix(self, phi: Phi | None = None) -> Sparse:
        indptr, indices, data = phi or self.phi
        indptr = indptr[: len(self) + 1] if phi is None or phi is self.phi else indptr
        return sp.csr_array((data[: indptr[-1]], indices[: indptr[-1]], indptr), (len(indptr) - 1, self.size))


class Lookup(Space):
    """One feature for each state."""

    def __init__(self) -> None:
        self.positions = Positions()
        self.phi = np.zeros(1, np.int64), np.zeros(0, np.int32), np.zeros(0)

    def __len__(self) -> int:
        return self.size

    def row(self, state: Any) -> int:
        try:
            return self.positions.exact[state]
        except (KeyError, TypeError):
            place = self.positions.add(state)
            self._grow()
            return place

    def rows(self, labels: pl.Series) -> Ints:
        places = self.positions.add_all(labels)
        self._grow()
        return places

    def features(self, states: Any) -> Phi:
        listed = to_python(states) if isinstance(states, pl.Series) else states
        # A state never met gets one more feature, which was never seen.
        places = [self.size if (place := self.positions.get(state)) is None else place for state in listed]
        return np.arange(len(places) + 1), np.array(places), np.ones(len(places))

    def _grow(self) -> None:
        self.size = len(self.positions.labels)
        if self.size > len(self.phi[1]):
            room = max(self.size, 2 * len(self.phi[1]))
            self.phi = np.arange(room + 1, dtype=np.int64), np.arange(room, dtype=np.int32), np.ones(room)


class Matrix(Space):
    """Row i of the user's matrix belongs to state i."""

    def __init__(self, matrix: Any) -> None:
        self._matrix = checked_rows(matrix)
        self._states, self.size = self._matrix.shape
        self.phi = phi_of(self._matrix)

    def __len__(self) -> int:
        return int(self._states)

    def row(self, state: Any) -> int:
        if type(state) is int and 0 <= state < self._states:
            return state
        if isinstance(state, np.integer) and 0 <= state < self._states:
            return int(state)
        return int(self.rows(to_series("state", [key_of(state)]))[0])

    def rows(self, labels: pl.Series) -> Ints:
        numbers = labels if labels.dtype.is_numeric() else as_text(labels)
        places = numbers.cast(pl.Float64, strict=False).to_numpy()
        if not (valid := (places >= 0) & (places < self._states) & (places == np.floor(places))).all():
            raise InputError(
                f"State {quoted(labels[int(valid.argmin())])} has no row in the matrix of features. Its states are the "
                f"whole numbers from 0 to {self._states - 1}."
            )
        return places.astype(np.int32)

    def features(self, states: Any) -> Phi:
        if len(states) == 1 and not isinstance(states, pl.Series):  # in a loop, SciPy's indexing would dominate
            indptr, indices, data = self.phi
            entries = slice(indptr[row := self.row(states[0])], indptr[row + 1])
            return np.array([0, len(data[entries])]), indices[entries], data[entries]
        return phi_of(self._matrix[self.rows(to_series("state", states))])


class Mapped(Space):
    """Rows come from a feature map, and are remembered for states that `update` meets again."""

    def __init__(self, feature_map: FeatureMap) -> None:
        self.map = feature_map
        self._clear()

    def _clear(self) -> None:
        self.positions = Positions()
        self.phi = np.zeros(1, np.int64), np.zeros(0, np.int32), np.zeros(0)

    def __len__(self) -> int:
        return len(self.positions.labels)

    def row(self, state: Any) -> int:
        if (place := self.positions.exact.get(state := key_of(state))) is None:
            self._append([state], self._mapped([state]))
            return len(self) - 1
        return place

    def rows(self, labels: pl.Series) -> Ints:
        keys = to_python(labels)
        if new := [key for key in keys if key not in self.positions.exact]:
            self._append(new, self._mapped(new))
        return np.array([self.positions.exact[key] for key in keys], np.int32)

    def batch(self, labels: pl.Series) -> tuple[Ints, Phi]:
        return np.arange(len(labels), dtype=np.int32), self.features(labels)

    def features(self, states: Any) -> Phi:
        return phi_of(self._mapped(states))

    def _mapped(self, states: Any) -> Sparse:
        rows = checked_rows(self.map.rows(states), states)
        self.size = max(self.size, rows.shape[1])
        return rows

    def forget_if_full(self, keep: int) -> int:
        if len(self) < MOST_REMEMBERED:
            return keep
        labels = self.positions.labels
        self._clear()
        return self.row(labels[keep]) if keep >= 0 else keep

    def _append(self, states: list[Any], rows: Sparse) -> None:
        known, used = len(self), int(self.phi[0][len(self)])
        indptr = grown(self.phi[0], known + len(states) + 1)
        indices, data = (grown(array, used + rows.nnz) for array in self.phi[1:])
        indptr[known : known + len(states) + 1] = rows.indptr + np.int64(used)
        indices[used : used + rows.nnz], data[used : used + rows.nnz] = rows.indices, rows.data
        self.phi = indptr, indices, data
        self.positions.labels += states
        self.positions.exact.update(zip(states, range(known, len(self)), strict=True))


def space_of(features: Any) -> Space:
    if features is None:
        return Lookup()
    if isinstance(features, FeatureMap):
        return Mapped(features)
    if isinstance(features, str | PathLike) or "feature" in getattr(features, "columns", ()):
        return Mapped(FeatureTable(features))
    return Mapped(FeatureFunction(features)) if callable(features) else Matrix(features)
