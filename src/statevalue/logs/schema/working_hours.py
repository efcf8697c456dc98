"""A clock that runs only during working hours."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from statevalue._support.arrays import Floats
from statevalue.errors import InputError, quoted
from statevalue.logs.schema.spans import DAY, Span
from statevalue.tables.batch import Batch
from statevalue.tables.cells.numbers import AmbiguousCells, Numbers
from statevalue.tables.cells.times import MICROSECONDS, Times
from statevalue.tables.sources import open_sources

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_MINUTES_IN_A_DAY = 24 * 60
_HOURS = re.compile(r"(\d\d?)(?::([0-5]\d))?\s*-\s*(\d\d?)(?::([0-5]\d))?")
_MOST_HOLIDAYS = 100_000


class _Shift(NamedTuple):
    days: tuple[bool, ...]  # from Monday; one that runs past midnight belongs to the day on which it starts
    start: int  # in minutes
    length: int


@dataclass(frozen=True)
class WorkingHours:
    shifts: tuple[_Shift, ...]
    holidays: tuple[str, ...]  # as 2024-12-25, in order

    @classmethod
    def parse(cls, text: object, holidays: object, date_order: str | None) -> Self:
        """Read such as 'Mon-Fri 09:00-12:00, 13:00-17:00; Sat 09:00-12:00'."""
        try:
            shifts = tuple(shift for part in str(text).lower().replace("–", "-").split(";") for shift in _shifts(part))
        except ValueError:
            raise InputError(
                f"`--working-hours` cannot be read from {quoted(text)}. Give days and then hours on the 24-hour clock, "
                "as in 'Mon-Fri 09:00-17:00' or 'Mon-Thu 08:00-12:00, 13:00-17:00; Fri 08:00-12:00'."
            ) from None
        minutes = [
            (day * _MINUTES_IN_A_DAY + shift.start + np.arange(shift.length)) % (7 * _MINUTES_IN_A_DAY)
            for shift in shifts
            for day in np.flatnonzero(shift.days)
        ]
        if np.bincount(np.concatenate(minutes)).max() > 1:
            raise InputError(f"`--working-hours` {quoted(text)} names some hours twice. Give each once.")
        return cls(shifts, _holidays(holidays, date_order))

    def __str__(self) -> str:
        """It parses to the same hours."""

        def spelled(minute: int) -> str:
            return f"{minute // 60 % 24:02}:{minute % 60:02}"

        return "; ".join(
            ",".join(_DAYS[day][:3].title() for day in np.flatnonzero(shift.days))
            + f" {spelled(shift.start)}-{spelled(shift.start + shift.length)}"
            for shift in sorted(self.shifts)
        )

    def worked_by(self, local_time: Floats) -> Floats:
        """Return the working microseconds from 1970 until each time."""
        worked = np.zeros(len(local_time))
        for shift in self.shifts if len(local_time) else ():
            calendar = np.busdaycalendar(shift.days, np.array(self.holidays, "M8[D]"))
            day, within = np.divmod(local_time - shift.start * MICROSECONDS["m"], DAY)
            days = np.arange(day.min(), day.max() + 1).astype(np.int64).astype("M8[D]")
            is_worked = np.is_busday(days, busdaycal=calendar)
            before = np.busday_count(np.datetime64(0, "D"), days[0], busdaycal=calendar) + np.cumsum(is_worked)
            place = (day - day.min()).astype(np.intp)
            length = shift.length * MICROSECONDS["m"]
            worked += before[place] * float(length) - is_worked[place] * np.maximum(length - within, 0)
        return worked

    def size_of(self, span: Span) -> float:
        """A day is a mean working day. A week, a month or a year has its usual share of working time."""
        week = sum(sum(shift.days) * shift.length for shift in self.shifts) * MICROSECONDS["m"]
        if span.unit == "day":
            return span.number * week / np.count_nonzero(np.any([shift.days for shift in self.shifts], axis=0))
        if span.unit == "week" or span.months:
            return span.size * week / MICROSECONDS["w"]
        return span.size


def _shifts(text: str) -> list[_Shift]:
    found = re.fullmatch(r"\s*([a-z][a-z,\s-]*)(\d.*?)\s*", text)
    if found is None:
        raise ValueError
    days = np.zeros(7, bool)
    for named in found[1].split(","):
        first, _, last = named.partition("-")
        start, stop = _day_of(first), _day_of(last or first)
        days[np.arange(start, start + (stop - start) % 7 + 1) % 7] = True
    shifts = []
    for hours in found[2].split(","):
        times = _HOURS.fullmatch(hours.strip())
        if times is None:
            raise ValueError
        start, stop = (60 * int(times[place]) + int(times[place + 1] or 0) for place in (1, 3))
        is_on_a_short_clock = stop < start < 13 * 60  # 9-5 is no shift of 20 hours
        if max(start, stop) > _MINUTES_IN_A_DAY or is_on_a_short_clock:
            raise ValueError
        shifts.append(
            _Shift(tuple(days.tolist()), start % _MINUTES_IN_A_DAY, (stop - start - 1) % _MINUTES_IN_A_DAY + 1)
        )
    return shifts


def _day_of(name: str) -> int:
    (day,) = (number for number, day in enumerate(_DAYS) if len(name.strip()) > 1 and day.startswith(name.strip()))
    return day


def _holidays(named: object, date_order: str | None) -> tuple[str, ...]:
    """Each is a date, or a file with a column of dates."""
    if named is None:
        return ()
    days: set[str] = set()
    for each in named if isinstance(named, Iterable) and not isinstance(named, str) else [named]:
        if isinstance(each, date | np.datetime64) or re.fullmatch(r"\d{4}-\d\d-\d\d", str(each)):
            days.update(_dates_in(pl.Series([str(each)[:10]]), date_order, str(each)))
        elif isinstance(each, str | os.PathLike):
            days.update(_dates_in(_column_of(each), date_order, os.fspath(each)))
        else:
            raise InputError(f"`--holidays` takes a file of dates, or dates such as 2024-12-25, not {quoted(each)}.")
    return tuple(sorted(days))


def _column_of(path: "str | os.PathLike[str]") -> pl.Series:
    """Take the column 'date', or else the first. A list with no header has its first date in that place."""
    with open_sources(path, {"date"}, None) as sources:
        table = sources.tables()[0]
        name = next((name for name in table.columns if name.strip().casefold() == "date"), table.columns[0])
        cells = [batch.frame[name].cast(pl.String) for batch in table.batches([name], _MOST_HOLIDAYS)]
    return pl.concat([pl.Series([name] * any(map(str.isdigit, name)), dtype=pl.String), *cells]).drop_nulls()


def _dates_in(cells: pl.Series, date_order: str | None, source: str) -> list[str]:
    times = Times(date_order, needs_dates=True)
    try:
        time = times.read(Batch(pl.DataFrame({"date": cells}), lambda _: source, 1.0), "date", Numbers(",", "."))
    except AmbiguousCells:
        raise InputError(
            f"The `--holidays` in {source} could have the day or the month first. Pass `--date-order`."
        ) from None
    except (InputError, IndexError):
        time = np.zeros(0)
    if not len(time) or not times.clock.has_dates:
        raise InputError(f"`--holidays` needs dates such as 2024-12-25, one on each line, which {source} is not.")
    return [str(day) for day in ((time + times.clock.origin) // DAY).astype(np.int64).astype("M8[D]")]
