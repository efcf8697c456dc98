"""Turns estimates with their errors into score intervals.

Wilson (1927), "Probable inference, the law of succession, and statistical inference".
Satterthwaite (1946), "An approximate distribution of estimates of variance components".
"""

from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from statevalue._support.arrays import Array, Floats, ratio
from statevalue._support.digits import exact_percent, places_for, to_places
from statevalue.errors import InputError, check_fraction
from statevalue.inference.constants import (
    ERRORS_FOR_A_SURE_SIGN,
    FEWEST_FOR_HEAVY_TAILS,
    LEAST_REACH,
    MOST_BIAS,
    NEARLY_THE_LARGEST,
)
from statevalue.inference.constants import LEVEL as LEVEL
from statevalue.inference.uncertain import BIAS, GROSS, REACH, Estimator, Role, Uncertain

Limits: TypeAlias = tuple[float, float]  # the least and the most that a quantity can be
UNBOUNDED = (-np.inf, np.inf)
CHANCE = (0.0, 1.0)
NOT_NEGATIVE = (0.0, np.inf)

NO_SPREAD = "none, as the data show no spread"

_ROUNDING = 1e-6  # of errors in single precision, as a share of their figures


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
    return float(_t_quantiles(level, np.array([freedom]))[0])


def _t_quantiles(level: float, freedom: Floats) -> Floats:
    if freedom.min() < 50:
        from scipy.special import stdtrit  # slow to load

        return np.asarray(stdtrit(np.maximum(freedom, 1), (1 + level) / 2))
    return _t_series(level, freedom)


def _t_series(level: float, freedom: Floats) -> Floats:
    """The Cornish-Fisher expansion of Student's quantile, to the second order in 1 / freedom."""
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
        return self.spelled(is_chance=False)

    def spelled(self, *, is_chance: bool) -> str:
        places = places_for(self.value, self.lower, self.upper, is_chance=is_chance)
        if places is None:
            return exact_percent(self.value) if is_chance and np.isfinite(self.value) else f"{self.value:,.6g}"
        figures = (self.value, self.lower, self.upper)
        value, lower, upper = (to_places(figure, places, is_chance=is_chance) for figure in figures)
        return f"{value} ({self.level * 100:g}% interval {lower} to {upper})"

    def spelled_as_gap(self, *, is_chance: bool) -> str:
        """A gap between chances is in points, since 2% would read as a proportion."""
        if not is_chance:
            return str(self)
        in_points = replace(self, value=100 * self.value, lower=100 * self.lower, upper=100 * self.upper)
        value, _, interval = str(in_points).partition(" ")
        return f"{value} points {interval}".rstrip()


class Bounds(NamedTuple):
    stderr: Floats
    lower: Floats
    upper: Floats

    def interval(self, values: Floats, place: int, level: float) -> Interval:
        value, stderr, lower, upper = (float(each[place]) for each in (values, *self))
        return Interval(value, stderr, lower, upper, level)


class _Arms(NamedTuple):
    """How far an interval reaches on either side."""

    stderr: Floats
    below: Floats
    above: Floats


@dataclass(frozen=True, eq=False)
class Figures:
    """Estimates, with all that their intervals depend on. Of several variance estimators, the largest is used.

    The interval is a score interval: it holds each θ that is within t standard errors of the estimate, by the error
    that θ itself would have. The variance is taken to grow with the distance from the limits. For one chance that is
    Wilson's interval, and for a count, or a lifetime that is one over a count, it is the Poisson score interval.
    Where a few episodes count for much, it reaches as far as their skew shows.
    """

    estimate: Uncertain
    limits: Limits = UNBOUNDED
    # For a sum of gains and losses, whose variance grows with the `GROSS` total. From −1 to 1, it says whether such a
    # sum is taken to be of losses or of gains, where it shows neither.
    balance: float | None = None
    why_no_errors: str = ""
    method: str = ""  # how the errors were found, if their estimators do not say

    @property
    def values(self) -> Floats:
        return self.estimate.value

    @property
    def has_errors(self) -> bool:
        return bool(self._estimators(Role.VARIANCE))

    @property
    def description(self) -> str:
        if not self.has_errors:
            return self.why_no_errors
        return self.method or max(self._estimators(Role.VARIANCE), key=lambda estimator: estimator.rank).description

    def like(self, estimate: Uncertain) -> Self:
        return replace(self, estimate=estimate)

    def with_values(self, values: Floats) -> Self:
        return self.like(self.estimate.with_value(values))

    def with_limits_times(self, factor: float) -> Self:
        """For figures that are so many times what the limits and the balance were found for."""
        lowest, highest = sorted(limit and factor * limit for limit in self.limits)
        return replace(self, limits=(lowest, highest), balance=self.balance and self.balance * np.sign(factor))

    def __getitem__(self, which: Array | slice) -> Self:
        return self.like(self.estimate[which])

    def stderr(self) -> Floats:
        return np.asarray(self._each_stderr().max(axis=0))

    def unless_nil(self, size: float) -> Self:
        """Drop errors that are only the rounding of numbers of this size."""
        if not self.has_errors or self.stderr().max(initial=0) > _ROUNDING * size:
            return self
        return replace(self, estimate=self.estimate.exact(), why_no_errors=NO_SPREAD)

    def bounds(self, level: float) -> Bounds:
        """Return the standard error and interval of each figure."""
        if not self.has_errors:
            return Bounds(*np.full((3, self.estimate.size), np.nan))
        arms = self._with_bias_and_tails(self._by_chance(level))
        lower = np.clip(self.values - arms.below, *self.limits)
        return Bounds(arms.stderr, lower, np.clip(self.values + arms.above, *self.limits))

    def interval(self, level: float) -> Interval:
        """The same for a single figure."""
        return self.bounds(level).interval(self.values, 0, level)

    def difference(self, first: int, second: int, level: float) -> Interval:
        """A difference takes on the skew of each figure, by the share of its variance that goes with that one.

        For two that are independent, this is Newcombe's method.
        """
        pair = self[np.array([first, second])]
        signs = np.array([1.0, -1.0])
        of_gap = Figures(pair.estimate.dot(signs))
        gap = float(of_gap.values[0])
        if not self.has_errors:
            return Interval(gap, np.nan, np.nan, np.nan, level)
        own = of_gap._by_chance(level)
        each = pair._by_chance(level)
        errors = pair.estimate.along(of_gap._estimators(Role.VARIANCE)[of_gap._each_stderr().argmax()])
        correlation = ratio(errors @ (signs @ errors), own.stderr * np.linalg.norm(errors, axis=1))
        shares = correlation**2 / max(1.0, float((correlation**2).sum()))

        def arm(if_alone: Floats, if_together: Floats, if_opposed: Floats) -> Floats:
            borrowed = own.stderr * ratio(np.where(correlation > 0, if_together, if_opposed), each.stderr)
            return np.asarray(np.sqrt(shares @ borrowed**2 + max(1 - shares.sum(), 0) * if_alone**2))

        arms = _Arms(own.stderr, arm(own.below, each.below, each.above), arm(own.above, each.above, each.below))
        stderr, below, above = of_gap._with_bias_and_tails(arms)
        widest = self.limits[1] - self.limits[0]
        return Interval(gap, stderr.item(), max(gap - below.item(), -widest), min(gap + above.item(), widest), level)

    def _estimators(self, role: Role) -> list[Estimator]:
        return [estimator for estimator in self.estimate.errors if estimator.role is role]

    def _each_stderr(self) -> Floats:
        each = [self.estimate.errors[estimator] for estimator in self._estimators(Role.VARIANCE)]
        return self.estimate.unit * np.sqrt(
            [np.einsum("fr,fr->f", errors, errors) for errors in each], dtype=np.float64
        )

    def _by_chance(self, level: float) -> _Arms:
        each_stderr = self._each_stderr()
        stderr = np.where(np.isnan(self.values), np.nan, each_stderr.max(axis=0))
        multiples = []
        skew = np.zeros(len(stderr))
        for estimator in self._estimators(Role.VARIANCE):
            multiple = self._multiples(estimator, level)
            if estimator.shows_skew:
                errors = self.estimate.errors[estimator]
                scaled = errors * ratio(np.array(self.estimate.unit), stderr).astype(errors.dtype)[:, None]
                squares = np.square(scaled)
                skew += np.einsum("fr,fr->f", squares, scaled)
                if self.limits != CHANCE:
                    multiple = np.maximum(multiple, _multiples_for_heavy_tails(squares, level))
            multiples.append(multiple)
        # The multiple is that of the largest variance. It fades in, so that near a tie rounding decides nothing.
        nearness = np.clip((ratio(each_stderr, stderr, 1.0) - NEARLY_THE_LARGEST) / (1 - NEARLY_THE_LARGEST), 0, 1)
        multiple = np.max([each * own for each, own in zip(multiples, nearness, strict=True)], axis=0)

        slope, bend = self._growth_of_variance(stderr)
        skew = np.where((skew * slope >= 0) & (bend == 0), skew, slope)  # it may lengthen the long arm, and no more
        below = stderr * _distance(multiple, -np.minimum(slope, np.where(skew < 0, skew, slope)), bend)
        above = stderr * _distance(multiple, np.maximum(slope, np.where(skew > 0, skew, slope)), bend)
        return _Arms(stderr, below, above)

    def _multiples(self, estimator: Estimator, level: float) -> Floats:
        freedom = estimator.freedom
        if self.limits == CHANCE and estimator.freedom_of_chances is not None:
            freedom = estimator.freedom_of_chances
        return _t_quantiles(level, np.atleast_1d(freedom))

    def _with_bias_and_tails(self, arms: _Arms) -> _Arms:
        stderr, below, above = arms
        if BIAS in self.estimate.errors:
            bias = np.clip(self.estimate.along(BIAS)[:, 0], -MOST_BIAS * below, MOST_BIAS * above)
            below = below - np.minimum(bias, 0)
            above = above + np.maximum(bias, 0)
        tails = self._estimators(Role.TAIL)
        if tails:
            shifts = np.hstack([self.estimate.along(estimator) for estimator in tails])
            below = np.maximum(below, np.linalg.norm(np.minimum(shifts, 0), axis=1))
            above = np.maximum(above, np.linalg.norm(np.maximum(shifts, 0), axis=1))
        for estimator in self._estimators(Role.SCENARIO):
            shift = self.estimate.along(estimator)[:, 0]
            below, above = np.hypot(below, np.minimum(shift, 0)), np.hypot(above, np.maximum(shift, 0))
        return _Arms(stderr, below, above)

    def _growth_of_variance(self, stderr: Floats) -> tuple[Floats, Floats]:
        """Return the slope and the bend of the variance as a function of θ, in standard errors."""
        values = self.values
        reach = np.abs(self.estimate.along(REACH)[:, 0])
        # An estimate at its limit is taken to be this far from it.
        nearest = np.where(reach > 0, np.clip(reach, LEAST_REACH * stderr, stderr), stderr)
        if self.balance is not None:
            gross = np.maximum(np.abs(values + self.estimate.along(GROSS)[:, 0]), np.abs(values))
            balance = ratio(values + self.balance * nearest, gross + nearest)
            return balance * ratio(stderr, np.maximum(gross, nearest)), np.zeros(len(values))
        lowest, highest = self.limits
        from_below = ratio(stderr, np.maximum(values - lowest, nearest))
        from_above = ratio(stderr, np.maximum(highest - values, nearest))
        return from_below - from_above, from_below * from_above


def with_gross_size(differences: Uncertain, gross: Floats) -> Uncertain:
    """A difference whose sign is sure has the skew of an amount. Any other is the net of `gross` gains and losses."""
    if not Figures(differences).has_errors:
        return differences
    net = np.abs(differences.value)
    sureness = np.interp(ratio(net, Figures(differences).stderr(), np.inf), ERRORS_FOR_A_SURE_SIGN, (0, 1))
    size = net**sureness * gross ** (1 - sureness)
    return differences.without(GROSS).moved_along(GROSS, size - differences.value)


def _multiples_for_heavy_tails(squares: Array, level: float) -> Floats:
    """A variance that a few large episodes make up has fewer degrees of freedom (Satterthwaite's rule)."""
    variance = squares.sum(axis=1)
    its_variance = np.einsum("fr,fr->f", squares, squares) - variance**2 / squares.shape[1]
    freedom = ratio(2 * variance**2, np.maximum(its_variance, 0), np.inf)
    return _t_series(level, np.maximum(freedom, FEWEST_FOR_HEAVY_TAILS))


def _distance(multiple: Floats, slope: Floats, bend: Floats) -> Floats:
    """Return the x > 0, in standard errors, at which x² = multiple² · (1 + slope·x − bend·x²)."""
    square = 1 / multiple**2 + bend
    return np.asarray((slope + np.sqrt(slope**2 + 4 * square)) / (2 * square))
