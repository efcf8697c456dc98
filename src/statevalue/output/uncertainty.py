"""Standard errors and intervals, for values and for any weighted sum of them."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from statevalue._support.arrays import Array, Flags, Floats, Ints
from statevalue.errors import InputError, check_fraction

LEVEL = 0.95

_FEWEST_PROBES, _PROBE_ENTRIES = 64, 1 << 21


def check_level(level: object) -> float:
    if not 0 < (checked := check_fraction("level", level)) < 1:
        raise InputError("`--level` must lie between 0 and 1, such as 0.95.")
    return checked


def t_quantile(level: float, freedom: float) -> float:
    """Return the multiple of a standard error that makes a two-sided interval."""
    if freedom < 100:
        from scipy.special import stdtrit  # slow to load

        return float(stdtrit(max(freedom, 1), (1 + level) / 2))
    z = NormalDist().inv_cdf((1 + level) / 2)
    return z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)


def probes_for(sources: int, states: int) -> int:
    """Say how many columns a factor gets. With one for each source of error it is exact."""
    return max(1, min(sources, max(_FEWEST_PROBES, _PROBE_ENTRIES // states)))


def sketch(sources: Ints, probes: int) -> tuple[Ints, Array]:
    """Deal sources of error out to columns, with signs that make the cross terms average zero (a count sketch)."""
    mixed = sources.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9)
    return sources % probes, np.where(mixed >> np.uint64(63), np.float32(-1), np.float32(1))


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


@dataclass(frozen=True)
class Factor:
    """One account of the errors: their covariance is scale² · columnsᵀ · columns, on so many degrees of freedom."""

    columns: Array  # one row for each probe, and one entry in it for each state; single precision
    scale: float
    freedom: float
    start_error: Floats | None = None  # for each probe, the error from which states the episodes started in


@dataclass(frozen=True)
class Uncertainty:
    """Of several accounts of the error, the largest is taken. With none, the data say nothing about spread."""

    factors: list[Factor]
    description: str
    is_unknown: Flags | None = None

    def of_each(self, size: int, level: float) -> tuple[Floats, Floats]:
        """Return each state's standard error, and the half-width of its interval."""
        errors = [f.scale * np.sqrt(np.einsum("ps,ps->s", f.columns, f.columns), dtype=float) for f in self.factors]
        stderr, half_width = self._largest(errors, size, level)
        if self.is_unknown is not None:
            stderr[self.is_unknown] = half_width[self.is_unknown] = np.nan
        return stderr, half_width

    def of_sum(self, weights: Floats, level: float, start_variance: float | None = None) -> tuple[float, float]:
        """The same for Σ weights·values. `start_variance` adds the chance in a sample of starting states."""
        errors, used = [], np.flatnonzero(weights)
        for factor in self.factors:
            parts, extra = factor.scale * (factor.columns[:, used] @ weights[used]), start_variance or 0.0
            if start_variance is not None and factor.start_error is not None:
                parts, extra = parts + factor.start_error, 0.0
            errors.append(np.sqrt([parts @ parts + extra]))
        stderr, half_width = self._largest(errors, 1, level)
        return float(stderr[0]), float(half_width[0])

    def _largest(self, errors: list[Floats], size: int, level: float) -> tuple[Floats, Floats]:
        if not errors:
            return np.full(size, np.nan), np.full(size, np.nan)
        multiples = np.array([t_quantile(level, factor.freedom) for factor in self.factors])
        stderr = np.max(errors, axis=0)
        return stderr, stderr * multiples[np.argmax(errors, axis=0)]


def make_factor(rows: Floats, freedom: float, start_error: Floats | None = None) -> Factor:
    scale = float(max(rows.max(), -rows.min())) or 1.0
    return Factor((rows / scale).astype(np.float32), scale, freedom, start_error)


NO_SPREAD = Uncertainty([], "none, as the data show no spread")
NOT_ASKED = Uncertainty([], "")
