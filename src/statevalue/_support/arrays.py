"""Array types and helpers that every layer uses."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float64]
Ints = NDArray[np.signedinteger[Any]]
Flags = NDArray[np.bool_]
NumbaObject: TypeAlias = Any  # Numba declares no types

EPSILON = float(np.finfo(np.float64).eps)


def grown(array: Array, size: int, fill: float = 0) -> Array:
    """Return `array` with room for `size` rows. Growth is O(1) a row, and zeroed room is free until used."""
    if size <= len(array):
        return array
    growth = 4
    if fill:
        growth = 2  # filled room takes memory at once
    rows = max(size, growth * len(array))
    larger = np.zeros((rows, *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    if fill:
        larger[len(array) :] = fill
    return larger


def ratio(numerator: Array, denominator: Array, otherwise: float = 0.0) -> Floats:
    """Divide, giving `otherwise` where the denominator is zero."""
    quotient = np.full(np.broadcast_shapes(numerator.shape, denominator.shape), otherwise, np.float64)
    return np.divide(numerator, denominator, out=quotient, where=denominator != 0)


def first_of_runs(numbers: Ints) -> Flags:
    """Mark each entry that differs from the one before, such as an episode's first step."""
    return np.append(True, numbers[1:] != numbers[:-1])


def sum_by(group: Ints, weights: Array | None, size: int) -> Floats:
    """Add up `weights` within each of `size` groups. No weights means one each."""
    return np.bincount(group, weights, size).astype(np.float64, copy=False)


@dataclass
class Columns:
    """Base of dataclasses whose fields are arrays of one length, or None for a column that is absent."""

    def arrays(self) -> dict[str, Array]:
        columns = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: array for name, array in columns.items() if array is not None}

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))

    def take(self, which: Array | slice) -> Self:
        if isinstance(which, slice):
            return replace(self, **{name: array[which] for name, array in self.arrays().items()})
        if which.dtype == bool:
            which = np.flatnonzero(which)
        return replace(self, **{name: array.take(which, axis=0) for name, array in self.arrays().items()})

    @classmethod
    def concatenate(cls, parts: list[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        joined = {}
        for name in parts[0].arrays():
            joined[name] = np.concatenate([getattr(part, name) for part in parts])
        return cls(**joined)
