"""Reads times, as numbers or as dates, into numbers that sort rightly."""

import re
from itertools import product

import numpy as np
import polars as pl

from statevalue._support.arrays import Floats
from statevalue.errors import InputError, quoted
from statevalue.tables.batch import Batch
from statevalue.tables.cells import Numbers

MICROSECONDS = {"ms": 1e3, "s": 1e6, "m": 60e6, "h": 3600e6, "d": 86400e6, "w": 7 * 86400e6}

NUMBERS = "numbers"
_TIMES_OF_DAY = "times of day"

_CLOCKS = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"]
_NAMED_MONTHS = ["%d %B %Y", "%d-%b-%Y", "%B %d, %Y", "%B %d %Y", "%B %Y", "%b-%Y"]
_DAY_AND_MONTH = r"^(\d{1,2})[-/.](\d{1,2})[-/.](\d{4}|\d{2})\b"
_HUGE = 2**48


def _date_formats(example: str, day_first: bool | None) -> list[str]:
    year_first = re.match(r"\d{4}([-/.])", example)
    if year_first:
        mark = year_first[1]
        return [mark.join(["%Y", "%m", "%d"]), mark.join(["%Y", "%m"])]
    year_last = re.match(r"\d{1,2}([-/.])\d{1,2}\1(\d+)", example)
    if year_last:
        parts = ["%m", "%d", "%Y"]
        if day_first:
            parts[:2] = ["%d", "%m"]
        if len(year_last[2]) <= 2:
            parts[2] = "%y"
        return [year_last[1].join(parts)]
    if re.search(r"\d{4}", example):
        return _NAMED_MONTHS
    return [date.replace("%Y", "%y") for date in _NAMED_MONTHS[:4]]


def _formats(example: str, day_first: bool | None) -> list[str]:
    """List the formats that a date like the example may have."""
    dates = _date_formats(example, day_first)
    if ":" not in example:
        return dates
    return ["".join(parts) for parts in product(dates, ["T", " ", ", "], _CLOCKS, ["", "%#z", " %#z", " UTC"])]


def _kind_of_dates(time_zone: str | None) -> str:
    if time_zone:
        return "dates with a time zone"
    return "dates with no time zone"


class Times:
    """Reads the time column of one log. Dates become microseconds; all must be of one kind."""

    def __init__(self, date_order: str | None) -> None:
        self.kind: str | None = None
        self._day_first = {None: None, "day-first": True, "month-first": False}[date_order]
        self._origin: int | None = None

    def read(self, batch: Batch, name: str, numbers: Numbers) -> Floats:
        column = batch.frame[name]
        if column.dtype in (pl.String, pl.Categorical, pl.Enum):
            column = self._parse(batch, column.cast(pl.String), numbers)
        is_blank = column.is_null()
        if column.dtype.is_float():
            is_blank |= ~column.is_finite()
        batch.refuse(is_blank.fill_null(True), lambda row: _not_a_time(batch, name, row))
        if column.dtype.is_numeric():
            self._keep_kind(batch, name, NUMBERS)
            return self._from_origin(column)
        if column.dtype in (pl.Time, pl.Duration):
            self._keep_kind(batch, name, _TIMES_OF_DAY)
            return self._from_origin(column.cast(pl.Duration("us")).to_physical())
        if not column.dtype.is_temporal():
            raise InputError(f"The column {name!r} holds {column.dtype} values. Times are numbers or dates.")
        time_zone = getattr(column.dtype, "time_zone", None)
        self._keep_kind(batch, name, _kind_of_dates(time_zone))
        times = self._from_origin(column.dt.epoch("us"))
        if column.dtype == pl.Datetime("ns", time_zone):
            times = times + column.to_physical().to_numpy() % 1000 / 1000
        return times

    def to_absolute(self, times: Floats) -> pl.Series:
        """Return times as numbers that mean the same in any log: dates are microseconds since 1970."""
        if not self._origin:
            return pl.Series(times)
        return pl.Series(np.floor(times).astype(np.int64) + self._origin)

    def read_absolute(self, batch: Batch, name: str, kind: str | None) -> Floats:
        """Undo `to_absolute`, for times that were of this kind, if that is known."""
        if kind is not None:
            self._keep_kind(batch, name, kind)
        return self._from_origin(batch.frame[name])

    def _keep_kind(self, batch: Batch, name: str, kind: str, row: int = 0) -> None:
        if self.kind not in (None, kind):
            batch.fail(row, lambda _: f"{name!r} mixes {self.kind} and {kind}. Write all times one way.")
        self.kind = kind

    def _from_origin(self, column: pl.Series) -> Floats:
        """Count from the first time if it is huge, since a float cannot tell nanoseconds since 1970 apart."""
        if self._origin is None:
            self._origin = 0
            if column.dtype.is_integer() and abs(column[0]) > _HUGE:
                self._origin = int(column[0])
        if self._origin and column.dtype.is_integer():
            return np.asarray(column.cast(pl.Int64).to_numpy() - self._origin, np.float64)
        return np.asarray(column.cast(pl.Float64).to_numpy() - self._origin)

    def _parse(self, batch: Batch, text: pl.Series, numbers: Numbers) -> pl.Series:
        example = (text[0] or "").strip()
        if re.fullmatch(r"[+-]?[\d.,]+([eE][+-]?\d+)?", example) and not re.match(r"\d+\.\d\d?\.\d+$", example):
            whole = text.cast(pl.Int64, strict=False)
            if whole.has_nulls():
                return numbers.parse(batch, text.name)
            return whole
        text = text.str.strip_chars()
        if re.match(r"\d\d?:", example):
            return pl.select(pl.coalesce(text.str.to_time(clock, strict=False) for clock in _CLOCKS)).to_series()
        return self._parse_dates(batch, text)

    def _parse_dates(self, batch: Batch, text: pl.Series) -> pl.Series:
        dates = pl.Series(text.name, np.zeros(len(text), np.int64))
        unread = np.arange(len(text))
        time_zone = None
        while unread.size:
            row = int(unread[0])
            rest = text.gather(unread)
            form = self._format_of(batch, rest, row)
            time_zone = None
            if form.endswith(("z", "UTC")):
                time_zone = "UTC"
            self._keep_kind(batch, text.name, _kind_of_dates(time_zone), row)
            parsed = rest.str.to_datetime(form, strict=False, time_unit="us").to_physical()
            dates.scatter(unread, parsed)
            unread = unread[parsed.is_null().to_numpy()]
        return dates.cast(pl.Datetime("us", time_zone))

    def _format_of(self, batch: Batch, text: pl.Series, row: int) -> str:
        example = text[0] or ""
        if self._day_first is None and re.match(_DAY_AND_MONTH, example):
            self._day_first = self._day_comes_first(batch, text, row)
        for form in _formats(example, self._day_first):
            if text.head(1).str.to_datetime(form, strict=False, time_unit="us").is_not_null().all():
                return form
        batch.fail(row, lambda row: _not_a_time(batch, text.name, row))

    def _day_comes_first(self, batch: Batch, text: pl.Series, row: int) -> bool:
        parts = text.unique().str.extract_groups(_DAY_AND_MONTH).struct.unnest().cast(pl.Int32)
        first_is_day, second_is_day = (bool((parts[:, place] > 12).any()) for place in (0, 1))
        if first_is_day == second_is_day:
            batch.fail(
                row,
                lambda _: (
                    f"{text.name!r} is {quoted(text[0])}, and the dates do not show whether the day or the month "
                    "comes first. Pass `--date-order day-first` or `--date-order month-first`."
                ),
            )
        return first_is_day


def are_packed_dates(times: Floats) -> bool:
    """Tell whether numbers are all YYYYMM or all YYYYMMDD, and cross from one year or month into another."""
    are_months = 190001 <= times.min() < times.max() <= 210012
    are_days = 19000101 <= times.min() < times.max() <= 21001231
    if not (are_months or are_days):
        return False
    larger, last = np.divmod(times, 100)
    is_date = (last >= 1) & (last <= 12)
    if are_days:
        is_date = (last >= 1) & (last <= 31) & (larger % 100 <= 12)
    return bool(is_date.all() and np.ptp(larger) > 0)


def _not_a_time(batch: Batch, name: str, row: int) -> str:
    cell = batch.frame[name][row]
    shown = "blank"
    if cell is not None:
        shown = quoted(cell)
    return (
        f"{name!r} is {shown}. Write every time as a number, or every time as a date such as 2024-01-31 or "
        "2024-01-31T09:30:00. To keep the rows in file order, pass `--time ''`."
    )
