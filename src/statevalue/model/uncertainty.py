"""How uncertain some quantities are, in a form that carries over to any linear function of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np

from statevalue._support import progress
from statevalue._support.arrays import Array, Floats
from statevalue.errors import InputError, check_fraction

LEVEL = 0.95
UNBOUNDED = (-np.inf, np.inf)

_ENTRIES_AT_ONCE = 1 << 21
_PROBES_TOGETHER = 8  # solvers take this many right-hand sides in one pass


def check_level(level: object) -> float:
    checked = check_fraction("level", level)
    if not 0 < checked < 1:
        raise InputError("`--level` must lie between 0 and 1, such as 0.95.")
    return checked


def level_if_asked(stderr: bool, level: object) -> float | None:
    """Return the level of the intervals, or None for no intervals."""
    if not stderr:
        return None
    return check_level(level)


def t_quantile(level: float, freedom: float) -> float:
    """Return the multiple of a standard error that makes a two-sided interval."""
    if freedom < 100:
        from scipy.special import stdtrit  # slow to load

        return float(stdtrit(max(freedom, 1), (1 + level) / 2))
    z = NormalDist().inv_cdf((1 + level) / 2)
    return z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)


@dataclass(frozen=True)
class Interval:
    value: float
    stderr: float
    lower: float
    upper: float
    level: float

    def __str__(self) -> str:
        if np.isnan(self.stderr) or not self.stderr:
            return f"{self.value:,.6g}"
        decimals = max(0, 1 - int(np.floor(np.log10(self.stderr))))
        value, lower, upper = (f"{number:,.{decimals}f}" for number in (self.value, self.lower, self.upper))
        return f"{value} ({self.level * 100:g}% interval {lower} to {upper})"


class Bounds(NamedTuple):
    stderr: Floats
    lower: Floats
    upper: Floats


@dataclass(frozen=True, eq=False)
class Account:
    """One way to reckon the errors: their covariance is scale² · probesᵀ · probes, on so many degrees of freedom."""

    probes: Array  # a row for each probe, with an entry for each quantity; single precision, to halve the memory
    scale: float
    freedom: float
    is_by_episode: bool = False  # episode k is source k of the probes

    @classmethod
    def of(cls, errors: Floats, freedom: float, *, is_by_episode: bool = False) -> Self:
        scale = float(max(errors.max(), -errors.min())) or 1.0
        probes = np.empty(errors.shape, np.float32)
        np.divide(errors, scale, out=probes, casting="same_kind")
        return cls(probes, scale, freedom, is_by_episode)

    def errors(self) -> Floats:
        return self.scale * self.probes.astype(np.float64)

    def stderr(self) -> Floats:
        return np.asarray(self.scale * np.sqrt(np.einsum("pq,pq->q", self.probes, self.probes), dtype=np.float64))

    def mapped(self, linear: Callable[[Floats], Floats]) -> Self:
        count, size = self.probes.shape
        at_once = _PROBES_TOGETHER * max(1, _ENTRIES_AT_ONCE // size // _PROBES_TOGETHER)
        probes = np.empty((count, 0), np.float32)
        for start in range(0, count, at_once):
            piece = linear(self.probes[start : start + at_once].astype(np.float64))
            if start == 0:
                probes = np.empty((count, piece.shape[1]), np.float32)
            probes[start : start + at_once] = piece
            progress.report("Error bars", (start + len(piece)) / count)
        return replace(self, probes=probes)


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """Of several accounts of the error, the largest is taken. With none, the data say nothing about spread."""

    accounts: list[Account]
    description: str

    def mapped(self, linear: Callable[[Floats], Floats]) -> Self:
        """Return the uncertainty of a linear function of the quantities. It is given a row for each probe."""
        return replace(self, accounts=[account.mapped(linear) for account in self.accounts])

    def of_sum(self, weights: Floats) -> Self:
        used = np.flatnonzero(weights)
        return self.mapped(lambda probes: probes[:, used] @ weights[used, None])

    def bounds(self, values: Floats, level: float, limits: tuple[float, float] = UNBOUNDED) -> Bounds:
        """Return the standard error and interval of each quantity, kept within what it can be."""
        stderr = np.full(len(values), np.nan)
        half_width = stderr
        if self.accounts:
            errors = np.array([account.stderr() for account in self.accounts])
            multiples = np.array([t_quantile(level, account.freedom) for account in self.accounts])
            stderr = np.where(np.isnan(values), np.nan, errors.max(axis=0))
            half_width = stderr * multiples[errors.argmax(axis=0)]
        return Bounds(stderr, np.clip(values - half_width, *limits), np.clip(values + half_width, *limits))

    def interval(self, value: float, level: float, limits: tuple[float, float] = UNBOUNDED) -> Interval:
        """The same for one quantity."""
        stderr, lower, upper = self.bounds(np.array([value]), level, limits)
        return Interval(value, stderr.item(), lower.item(), upper.item(), level)


NO_SPREAD = Uncertainty([], "none, as the data show no spread")
NOT_ASKED = Uncertainty([], "")
