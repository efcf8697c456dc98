"""Lengths of time as users write them, and the periods of the calendar that they cut time into."""

import re
from dataclasses import dataclass
from datetime import timedelta
from typing import Self

import numpy as np

from statevalue._support.arrays import Floats, Ints
from statevalue.errors import InputError, plural, quoted
from statevalue.tables.cells.times import MICROSECONDS, Clock

DAY = MICROSECONDS["d"]

MONTH = 365.25 * DAY / 12
_MONDAY = 4 * DAY  # 1970 began on a Thursday
_UNITS = {  # each with its abbreviation and its length
    "millisecond": ("ms", MICROSECONDS["ms"]),
    "second": ("s", MICROSECONDS["s"]),
    "minute": ("m", MICROSECONDS["m"]),
    "hour": ("h", MICROSECONDS["h"]),
    "day": ("d", DAY),
    "week": ("w", MICROSECONDS["w"]),
    "month": ("mo", MONTH),
    "quarter": ("q", 3 * MONTH),
    "year": ("y", 12 * MONTH),
}
_UNIT_OF = {spelling: unit for unit, (short, _) in _UNITS.items() for spelling in (short, unit, f"{unit}s")}
_MOST_PERIODS = 2**52


@dataclass(frozen=True)
class Span:
    """So many of a unit or, with none, of whatever numbers the log's times are in. A year is 365.25 days."""

    number: float
    unit: str | None

    @classmethod
    def parse(cls, option: str, span: float | str | timedelta) -> Self:
        text = spelled_length(span)
        found = re.fullmatch(r"(\d*\.?\d+(?:e[+-]?\d+)?)?\s*([A-Za-z]*)", text)
        # 1M may be a month or a minute, so only whole words have any letter case.
        word = found and (found[2].lower() if len(found[2]) > 2 else found[2])
        if not text or not found or (word and word not in _UNIT_OF) or not 0 < float(found[1] or 1) < np.inf:
            raise InputError(
                f"`--{option}` takes day, week, month, quarter or year; or a number with a unit (s, m for minutes, h, "
                f"d, w, mo, y), such as 30d; or a plain number if the times are numbers. Got {quoted(span)}."
            )
        return cls(float(found[1] or 1), _UNIT_OF.get(word or ""))

    def __str__(self) -> str:
        """It parses to the same span."""
        if self.unit is None:
            return f"{self.number:.15g}"
        if self.number == 1:
            return self.unit
        return f"{self.number:.15g} {self.unit}s"

    @property
    def short(self) -> str | float:
        """Such as 30d, or a plain number."""
        if self.unit is None:
            return int(self.number) if self.number.is_integer() else self.number
        return f"{self.number:.15g}{_UNITS[self.unit][0]}"

    @property
    def in_words(self) -> str:
        return f"{self.number:,.15g} {self.unit or 'unit'}{'s' * (self.number != 1)}{' of time' * (self.unit is None)}"

    def times(self, number: float) -> Self:
        return type(self)(self.number * number, self.unit)

    @property
    def longest_size(self) -> float:
        """Months differ in length. This is the most that so many last, in any years."""
        if not self.months or self.months % 1:
            return self.size
        months = np.arange(48)
        start, stop = (
            each.astype("M8[M]").astype("M8[D]").astype(np.int64) for each in (months, months + int(self.months))
        )
        return float((stop - start).max() * DAY)

    @property
    def size(self) -> float:
        """In microseconds, if it has a unit."""
        if self.unit is None:
            return self.number
        return self.number * _UNITS[self.unit][1]

    @property
    def months(self) -> float:
        """0 for a span that is not counted in months."""
        if self.unit not in ("month", "quarter", "year"):
            return 0.0
        return round(self.size / MONTH, 9)

    @property
    def name(self) -> str:
        """A noun for one of them."""
        if self.unit is None:
            return "unit of time" if self.number == 1 else f"period of length {self}"
        return self.unit if self.number == 1 else f"period of {self}"

    def counted(self, number: int | None = None) -> str:
        """Spell so many of them or, with no number, the plural."""
        first, space, rest = self.name.partition(" ")
        return (f"{first}s" if number is None else plural(number, first)) + space + rest

    def periods_of(self, time: Floats) -> Ints:
        """Number the period that each time lies in. Dates are microseconds since 1970, and weeks start on Monday."""
        if self.months:
            day = np.floor(time / DAY).astype(np.int64)
            first = int(day.min())
            month_of_day = np.arange(first, day.max() + 1).astype("M8[D]").astype("M8[M]").astype(np.int64)
            return (month_of_day // int(self.months)).take(day - first)
        periods = (time - self._first_start) / self.size
        if not np.abs(periods).max() < _MOST_PERIODS:
            raise InputError(f"`--every {self}` is too short for times that are so large. Use a longer period.")
        if self.unit is None and self.number % 1:  # in floating point 0.3 / 0.1 is below 3
            periods += 4 * np.spacing(np.abs(periods))
        return np.floor(periods).astype(np.int64)

    def start_of(self, period: int) -> float:
        if self.months:
            return float(np.datetime64(period * int(self.months), "M").astype("M8[us]").astype(np.int64))
        return period * self.size + self._first_start

    @property
    def _first_start(self) -> float:
        return _MONDAY if self.unit == "week" else 0.0


@dataclass(frozen=True, kw_only=True)
class PeriodClock(Clock):
    """Its times are the numbers of periods."""

    every: Span

    def spelled(self, time: float) -> str:
        return Clock(self.kind).spelled(self.every.start_of(int(time))).removesuffix("Z").removesuffix("T00:00:00")


def spelled_length(length: float | str | timedelta) -> str:
    if not isinstance(length, timedelta):
        return str(length).strip()
    return f"{length.days}d" if length == timedelta(days=length.days) else f"{length.total_seconds()}s"
