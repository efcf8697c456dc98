"""Array types and helpers that every layer uses."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Floats = NDArray[np.float64]
Ints = NDArray[np.signedinteger[Any]]
Flags = NDArray[np.bool_]
NumbaObject: TypeAlias = Any  # Numba declares no types

EPSILON = float(np.finfo(np.float64).eps)
_CACHE_LINE = 64  # bytes


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> Array:
    """Return zeros that start where a cache line does, so that no row spans more lines than it must."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


def grown(array: Array, size: int, fill: float = 0) -> Array:
    """Return `array` with room for `size` rows. Growth is O(1) a row, and zeroed room is free until used."""
    if size <= len(array):
        return array
    growth = 4
    if fill:
        growth = 2  # filled room takes memory at once
    rows = max(size, growth * len(array))
    larger = np.zeros(rows, array.dtype) if array.ndim == 1 else aligned_zeros((rows, *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    if fill:
        larger[len(array) :] = fill
    return larger


def widened(rows: Floats, width: int) -> Floats:
    """Return rows with zeros added, up to `width`."""
    wider = np.zeros((len(rows), width))
    wider[:, : rows.shape[1]] = rows
    return wider


def gathered(array: Array, places: Array) -> Array:
    """Return `array[places]` up to twice as fast, for places that are known to be within it."""
    return array.take(places, axis=0, mode="wrap")


def ratio(numerator: Array, denominator: Array, otherwise: float = 0.0) -> Floats:
    """Divide, giving `otherwise` where the denominator is zero."""
    quotient = np.full(np.broadcast(numerator, denominator).shape, otherwise, np.float64)
    return np.divide(numerator, denominator, out=quotient, where=denominator != 0)


def packed(first: Ints, second: Ints) -> Ints:
    """Return one number for each pair of numbers from 0 to 2³¹, in the order of the pairs."""
    return first.astype(np.int64, copy=False) << 32 | second


def unpacked(pairs: Ints) -> tuple[Ints, Ints]:
    return pairs >> 32, pairs & 0xFFFFFFFF


def first_of_runs(numbers: Array) -> Flags:
    """Mark each entry that differs from the one before, such as an episode's first step."""
    return np.append(True, numbers[1:] != numbers[:-1])


def places_within(lengths: Ints) -> Ints:
    """Return 0, 1, … up to each length in turn."""
    return np.asarray(np.arange(lengths.sum()) - (np.cumsum(lengths) - lengths).repeat(lengths))


def sum_by(group: Ints, weights: Array | None, size: int) -> Floats:
    """Add up `weights` within each of `size` groups. No weights means one each."""
    return np.bincount(group, weights, size).astype(np.float64, copy=False)


@dataclass
class Columns:
    """Base of dataclasses whose fields are arrays of one length, or None for a column that is absent."""

    def arrays(self) -> dict[str, Array]:
        return {name: array for name, array in vars(self).items() if array is not None}

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def take(self, which: Array | slice) -> Self:
        if isinstance(which, slice):
            return type(self)(**vars(self) | {name: array[which] for name, array in self.arrays().items()})
        if which.dtype == bool:
            which = np.flatnonzero(which)
        return type(self)(**vars(self) | {name: gathered(array, which) for name, array in self.arrays().items()})

    def in_slices(self, size: int) -> Iterator[Self]:
        return (self.take(slice(start, start + size)) for start in range(0, len(self), size))

    @classmethod
    def concatenate(cls, parts: list[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        joined = {}
        for name in parts[0].arrays():
            joined[name] = np.concatenate([getattr(part, name) for part in parts])
        return cls(**joined)
