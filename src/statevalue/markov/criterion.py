"""The discount γ and the horizon H, which define a value as E[Σ γᵗrₜ] over the steps t < H."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Self, TypeAlias

import numpy as np

from statevalue._support.keywords import one_or_many
from statevalue.errors import InputError, check_fraction, quoted
from statevalue.logs.schema.spans import Span
from statevalue.logs.schema.time_spec import TimeSpec

Discount: TypeAlias = float | str | None
Horizon: TypeAlias = float | str | timedelta | Sequence[float | str | timedelta] | None
HorizonName: TypeAlias = float | str  # as the column `horizon` has it

LONGEST_HORIZON = 10_000
_MOST_HORIZONS = 400
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Criterion:
    discount: float
    horizons: tuple[int, ...] = ()  # in order
    rate: str | None = None  # such as 3%, if the discount was given so
    spans: tuple[Span, ...] = ()  # horizons in elapsed time, in order, in place of those in steps; payments have both
    names: tuple[HorizonName, ...] = ()  # of the horizons, once it is known what the log makes of them

    @classmethod
    def of(cls, discount: object, horizon: object = None, *, may_be_time: bool = False) -> Self:
        """If a horizon may be in time, `under` has to settle that once the log has been read."""
        spans = _checked_spans(horizon) if may_be_time else ()
        if spans:
            return replace(cls.of(1 if discount is None else discount), spans=spans)
        horizons = _checked_horizons(horizon)
        if discount is None and not horizons:
            raise InputError(
                "`--discount` is needed: it says what a reward one step later is worth now. Use `--discount 1` for a "
                "plain total or a chance, a number such as `--discount 0.99` or a rate such as `--discount 3%` to "
                "make the far future count less, or `--horizon N` to count only N steps."
            )
        if isinstance(discount, str):
            return cls._of_text(discount.strip(), horizons)
        return cls(_checked_factor(1 if discount is None else discount), horizons)

    @classmethod
    def _of_text(cls, text: str, horizons: tuple[int, ...]) -> Self:
        try:
            number = float(text.removesuffix("%"))
        except ValueError:
            raise InputError(
                f"`--discount` must be a number from 0 to 1, or a rate such as 3%, not {quoted(text)}."
            ) from None
        if not text.endswith("%"):
            return cls(_checked_factor(number), horizons)
        if not 0 <= number < math.inf:
            raise InputError(f"`--discount` as a rate must be 0% or more, not {quoted(text)}.")
        return cls(1 / (1 + number / 100), horizons, f"{number:.12g}%")

    @property
    def horizon(self) -> int | None:
        """The longest horizon, or None if there is none."""
        return max(self.horizons, default=None)

    def give_chances(self, *, has_goal: bool) -> bool:
        """Whether values are probabilities of reaching a goal. With a discount they are not."""
        return has_goal and self.discount == 1

    @property
    def has_horizon(self) -> bool:
        return bool(self.horizons or self.spans)

    @property
    def name(self) -> HorizonName:
        """That of the longest horizon."""
        return (self.names or self.horizons)[-1]

    def under(self, time_spec: TimeSpec) -> Self:
        """Make the horizons steps or elapsed time, as this log has them."""
        if self.names or not (self.spans or (self.horizons and time_spec.horizon_is_time)):
            return self
        given = self.spans or tuple(Span(float(steps), None) for steps in self.horizons)
        is_timed = time_spec.is_of_changes or time_spec.is_of_checkups or time_spec.billing_unit > 0
        if time_spec.is_of_purchases and time_spec.every is not None:
            periods = np.array([span.size / time_spec.every.size for span in given if span.unit])
            is_timed = not np.allclose(periods, np.round(periods))
            time_spec = replace(time_spec, forecast_step=time_spec.every)
        if not is_timed:
            steps = _checked_horizons([_in_periods(span, time_spec.every) for span in given])
            return replace(self, horizons=steps, spans=())
        by_size = {_in_time(span, time_spec).size: span for span in given}
        given = tuple(by_size[size] for size in sorted(by_size))
        spans = tuple(_in_time(span, time_spec) for span in given)
        names = given if all(span.unit is None for span in given) else spans
        units = tuple(_in_units(span, time_spec.billing_unit) for span in spans if time_spec.billing_unit)
        return replace(self, horizons=units, spans=spans, names=tuple(span.short for span in names))

    def each(self) -> list[Self]:
        """Return a criterion for each horizon, the longest first."""
        if self.spans:
            places = [slice(place, place + 1) for place in reversed(range(len(self.spans)))]
            return [
                replace(self, horizons=self.horizons[own], spans=self.spans[own], names=self.names[own])
                for own in places
            ]
        return [replace(self, horizons=(horizon,)) for horizon in reversed(self.horizons)] or [self]

    def single(self, job: str) -> Self:
        count = len(self.horizons or self.spans)
        if count > 1:
            raise InputError(f"{job} takes one `--horizon`, not {count}. Run it for each.")
        return self


def _in_time(span: Span, time_spec: TimeSpec) -> Span:
    if span.unit is None and time_spec.forecast_step is not None:
        return time_spec.forecast_step.times(span.number)
    if span.unit is None and not time_spec.times_are_numbers:
        raise InputError(
            f"The log's times are dates, so `--horizon {span}` needs a unit, as in `--horizon {span}d` or "
            f"`--horizon {span}mo`."
        )
    if span.unit is not None and time_spec.times_are_numbers:
        raise InputError(
            f"The log's times are plain numbers, so `--horizon {span.short}` takes no unit. Give it in the unit of "
            "those times, with `--rows changes`."
        )
    return span


def _in_units(span: Span, unit: float) -> int:
    units = math.ceil(span.size / unit - _ROUNDING)
    if units > LONGEST_HORIZON:
        raise InputError(f"`--horizon {span.short}` is too long for these payments. Leave it out to count them all.")
    return max(units, 1)


def _in_periods(span: Span, every: Span | None) -> float:
    if span.unit is None:
        return span.number if span.number % 1 else int(span.number)
    if every is None or every.unit is None:
        raise InputError(
            f"`--horizon {span.short}` is a length of time, and these rows are taken as steps. Give a number of "
            "steps, or say what a row is with `--rows changes` or `--rows payments`, or make periods with `--every`."
        )
    periods = span.size / every.size
    if not math.isclose(periods, round(periods)):
        raise InputError(
            f"`--horizon {span.short}` is no whole number of {every.counted()}. Give it as a number of those."
        )
    return round(periods)


def _each_named(horizon: object) -> list[object]:
    return one_or_many(horizon.tolist() if isinstance(horizon, np.ndarray) else horizon)


def _checked_spans(horizon: object) -> tuple[Span, ...]:
    """Return none if all could be numbers of steps."""
    spans: list[Span] = []
    are_steps = True
    for each in _each_named(horizon):
        try:
            spans += [Span(float(steps), None) for steps in _steps_in(each)]
        except InputError as refusal:
            try:
                spans.append(Span.parse("horizon", each if isinstance(each, timedelta) else str(each)))
            except InputError:
                raise refusal from None
            are_steps = False
    _check_are_few(len(set(spans)))
    return () if are_steps else tuple(spans)


def _check_are_few(horizons: int) -> None:
    if horizons > _MOST_HORIZONS:
        raise InputError(f"`--horizon` can be given at most {_MOST_HORIZONS} times, not {horizons:,}.")


def _checked_factor(discount: object) -> float:
    if isinstance(discount, int | float) and 1 < discount < math.inf:
        raise InputError(
            f"`--discount` must be a number from 0 to 1, not {discount:g}. For a rate, write {discount:g}%."
        )
    return check_fraction("discount", discount)


def _checked_horizons(horizon: object) -> tuple[int, ...]:
    horizons = sorted({steps for each in _each_named(horizon) for steps in _steps_in(each)})
    _check_are_few(len(horizons))
    return tuple(horizons)


def _steps_in(horizon: object) -> range:
    """Read a number, or a range such as 1-12."""
    text = str(horizon).strip()
    found = re.fullmatch(r"([0-9]{1,18})(?:\.0*)?(?:-([0-9]{1,18}))?", text)
    if found is None or not 1 <= int(found[1]) <= int(found[2] or found[1]):
        raise InputError(
            "`--horizon` is a whole number of steps, at least 1, or for changes of status a length of time above 0, "
            f"such as 30d, 6mo or 1y. It cannot be {quoted(horizon)}."
        )
    last = int(found[2] or found[1])
    if last > LONGEST_HORIZON:
        raise InputError(
            f"`--horizon` can be at most {LONGEST_HORIZON:,} steps. Leave it out to count them all, or make the steps "
            "longer with `--every`."
        )
    return range(int(found[1]), last + 1)
