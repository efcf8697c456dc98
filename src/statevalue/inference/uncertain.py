"""Numbers that carry their errors through a calculation: the delta method, by forward-mode differentiation.

Each number has its derivative along each of some replicates. The replicates are scaled so that the squares of those
derivatives add up to the number's variance.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Self, TypeAlias

import numpy as np

from statevalue._support import progress
from statevalue._support.arrays import Array, Floats, ratio
from statevalue._support.graphs import Sparse

_ENTRIES_AT_ONCE = 1 << 23
_TINY = 1e-300
_FAR_APART = 1e9
_SOLVED_TOGETHER = 8  # solvers take this many right-hand sides in one pass


class Role(Enum):
    VARIANCE = auto()  # the squares add up to a variance; of several such estimators, the largest is used
    TAIL = auto()  # shifts that go one way only, and that an interval has to hold
    SCENARIO = auto()  # the same, for a doubt that is independent of chance, and so adds to it
    SUMMARY = auto()  # one of the three single directions below


@dataclass(frozen=True, eq=False)
class Estimator:
    """A set of replicates. Errors under the same one are paired, so they cancel where the errors themselves do."""

    replicates: int
    role: Role = Role.VARIANCE
    description: str = ""
    freedom: float | Floats = np.inf
    freedom_of_chances: float | None = None  # if that differs
    shows_skew: bool = False  # each replicate is a sum of whole episodes' scores
    rank: int = 0  # the description of the highest stands for all


REACH = Estimator(1, Role.SUMMARY)  # the change if the events that the priors allow for had happened
GROSS = Estimator(1, Role.SUMMARY)  # the change if losses counted as gains
BIAS = Estimator(1, Role.SUMMARY)  # how far the model itself may fall short, on top of chance

Operand: TypeAlias = "Uncertain | Array | float"


@dataclass(frozen=True, eq=False)
class Uncertain:
    """A vector with its errors. It supports +, −, ×, ÷, indexing, sums and linear maps, as an array does."""

    value: Floats
    errors: Mapping[Estimator, Array] = field(
        default_factory=dict
    )  # a row for each number, a column for each replicate
    unit: float = 1.0  # of the errors, so that single precision holds them whatever the size of the rewards

    __array_ufunc__ = None  # makes NumPy leave `array * uncertain` to this class

    @classmethod
    def of(cls, value: Operand) -> "Uncertain":
        if isinstance(value, Uncertain):
            return value
        return cls(np.atleast_1d(np.asarray(value, np.float64)))

    @classmethod
    def with_errors(cls, value: Floats, errors: Mapping[Estimator, Floats]) -> Self:
        """Take errors in the units of the value."""
        unit = max(map(largest_of, errors.values()), default=1.0)
        return cls(value, {estimator: each / unit for estimator, each in errors.items()}, unit)

    @classmethod
    def concatenate(cls, parts: Sequence["Uncertain"]) -> "Uncertain":
        unit = _common_unit(parts)
        errors = {}
        for estimator in dict.fromkeys(estimator for part in parts for estimator in part.errors):
            errors[estimator] = np.concatenate([part.errors_in(estimator, unit) for part in parts])
        return cls(np.concatenate([part.value for part in parts]), errors, unit)

    @property
    def size(self) -> int:
        return len(self.value)

    def with_value(self, value: Floats) -> Self:
        """Keep the errors, for the same numbers worked out with less rounding."""
        return replace(self, value=value)

    def exact(self) -> Self:
        return type(self)(self.value)

    def without(self, *estimators: Estimator) -> Self:
        return replace(self, errors={key: each for key, each in self.errors.items() if key not in estimators})

    def errors_in(self, estimator: Estimator, unit: float) -> Array:
        errors = self.errors.get(estimator)
        if errors is None:
            return np.zeros((self.size, estimator.replicates), np.float32)
        if unit == self.unit or (self.unit > _FAR_APART * unit and not errors.any()):
            return errors
        return errors * (self.unit / unit)

    def along(self, estimator: Estimator) -> Floats:
        """Return the errors under one estimator, in the units of the value."""
        return self.unit * self.errors_in(estimator, self.unit).astype(np.float64)

    def moved_along(self, estimator: Estimator, shift: Floats) -> "Uncertain":
        """Add to the errors of an estimator that has one replicate."""
        column = (np.nan_to_num(shift) / self.unit).astype(np.float64)[:, None]
        return replace(self, errors={**self.errors, estimator: self.errors.get(estimator, 0) + column})

    def __getitem__(self, which: Array | slice) -> Self:
        return type(self)(self.value[which], {key: each[which] for key, each in self.errors.items()}, self.unit)

    def __add__(self, other: Operand) -> "Uncertain":
        other = self.of(other)
        value = self.value + other.value
        unit = _common_unit([self, other])
        errors = {}
        for estimator in {**self.errors, **other.errors}:
            terms = [each.errors_in(estimator, unit) for each in (self, other) if estimator in each.errors]
            total = sum(terms[1:], terms[0])
            errors[estimator] = total if len(total) == len(value) else total.repeat(len(value), axis=0)
        return Uncertain(value, errors, unit)

    def __mul__(self, other: Operand) -> "Uncertain":
        other = self.of(other)
        return (self._times(other.value) + other._times(self.value)).with_value(self.value * other.value)

    def __truediv__(self, other: Operand) -> "Uncertain":
        """Gives 0 where the denominator is 0."""
        other = self.of(other)
        quotient = ratio(self.value, other.value)
        remainder = self + other._times(-quotient)
        return remainder._times(ratio(np.ones(1), other.value)).with_value(quotient)

    def __neg__(self) -> "Uncertain":
        return self * -1.0

    def __sub__(self, other: Operand) -> "Uncertain":
        return self + -self.of(other)

    def __rsub__(self, other: Operand) -> "Uncertain":
        return -self + other

    def __rtruediv__(self, other: Operand) -> "Uncertain":
        return self.of(other) / self

    __radd__ = __add__
    __rmul__ = __mul__

    def sum(self) -> "Uncertain":
        return self.dot(np.ones(self.size))

    def dot(self, weights: Operand) -> "Uncertain":
        """Return the weighted sum, as a vector of one number. Numbers with the weight 0 may be NaN."""
        weights = self.of(weights)
        used = weights.value != 0
        total = np.array([self.value[used] @ weights.value[used]])
        return (self._weighted(weights.value) + weights._weighted(np.nan_to_num(self.value))).with_value(total)

    def mapped(self, matrix: Sparse) -> Self:
        """Return `matrix @ self`."""
        errors = {key: matrix.astype(each.dtype, copy=False) @ each for key, each in self.errors.items()}
        return type(self)(matrix @ self.value, errors, self.unit)

    def solved(self, value: Floats, solve: Callable[[Array], Array], *, overwrite: bool = False) -> Self:
        """Return `value`, which solves a linear system with this right-hand side. `solve` takes one in each row.

        With `overwrite`, the solutions take the place of these errors, which saves as much memory again.
        """
        errors = {}
        for estimator, sides in self.errors.items():
            errors[estimator] = sides if overwrite else np.empty((len(value), estimator.replicates), sides.dtype)
            _solve_in_pieces(solve, sides.T, errors[estimator].T)
        return type(self)(value, errors, self.unit)

    def _times(self, factors: Floats) -> "Uncertain":
        """Scale the errors alone."""
        if not self.errors:
            return self
        largest = largest_of(factors)
        shares = np.nan_to_num(factors / largest)
        if len(shares) == 1 and shares[0] == 1:
            return replace(self, unit=max(self.unit * largest, _TINY))
        errors = {key: each * shares.astype(each.dtype)[:, None] for key, each in self.errors.items()}
        return Uncertain(np.broadcast_arrays(self.value, factors)[0], errors, max(self.unit * largest, _TINY))

    def _weighted(self, weights: Floats) -> "Uncertain":
        largest = largest_of(weights)
        errors = {key: ((weights / largest).astype(each.dtype) @ each)[None] for key, each in self.errors.items()}
        return Uncertain(np.zeros(1), errors, max(self.unit * largest, _TINY))


def _common_unit(parts: Sequence[Uncertain]) -> float:
    """The largest. The unit of errors that are all 0 means nothing, and must not make the others underflow."""
    parts = [part for part in parts if part.errors]
    units = [part.unit for part in parts] or [1.0]
    if max(units) > _FAR_APART * min(units):
        units = [part.unit for part in parts if any(errors.any() for errors in part.errors.values())] or units
    return max(units)


def largest_of(numbers: Floats) -> float:
    """The largest finite size, or 1 if there is none but 0."""
    return float(np.abs(numbers).max(initial=0.0, where=np.isfinite(numbers))) or 1.0


def _solve_in_pieces(solve: Callable[[Array], Array], rows: Array, out: Array) -> None:
    """Solvers work in double precision, which would double the memory of all the rows at once."""
    count, size = rows.shape
    at_once = _SOLVED_TOGETHER * max(1, _ENTRIES_AT_ONCE // size // _SOLVED_TOGETHER)
    for start in range(0, count, at_once):
        out[start : start + at_once] = solve(rows[start : start + at_once])
        if count > at_once:
            progress.report("Error bars", min(start + at_once, count) / count)
