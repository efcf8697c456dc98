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

_CLOCKS = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"]
_NAMED_MONTHS = ["%d %B %Y", "%d-%b-%Y", "%B %d, %Y", "%B %d %Y", "%B %Y", "%b-%Y"]
_DAY_AND_MONTH = r"^(\d{1,2})[-/.](\d{1,2})[-/.](\d{4}|\d{2})\b"


def _formats(example: str, day_first: bool | None) -> list[str]:
    """List the formats that a date like the example may have."""
    if found := re.match(r"\d{4}([-/.])", example):
        dates = [found[1].join(["%Y", "%m", "%d"]), found[1].join(["%Y", "%m"])]
    elif found := re.match(r"\d{1,2}([-/.])\d{1,2}\1(\d+)", example):
        dates = [found[1].join([*(["%d", "%m"] if day_first else ["%m", "%d"]), "%Y" if len(found[2]) > 2 else "%y"])]
    else:
        has_long_year = re.search(r"\d{4}", example)
        dates = _NAMED_MONTHS if has_long_year else [date.replace("%Y", "%y") for date in _NAMED_MONTHS[:4]]
    if ":" not in example:
        return dates
    return ["".join(parts) for parts in product(dates, ["T", " ", ", "], _CLOCKS, ["", "%#z", " %#z", " UTC"])]


class Times:
    """Reads the time column of one log. Dates become microseconds; all must be of one kind."""

    def __init__(self, date_order: str | None) -> None:
        self.kind: str | None = None
        self._day_first = None if date_order is None else date_order == "day-first"
        self.origin: int | None = None

    @property
    def are_dates(self) -> bool:
        return self.kind != "numbers"

    def read(self, batch: Batch, name: str, numbers: Numbers) -> Floats:
        column = batch.frame[name]
        if column.dtype in (pl.String, pl.Categorical, pl.Enum):
            column = self._parse(batch, column.cast(pl.String), numbers)
        blank = column.is_null() | (~column.is_finite() if column.dtype.is_float() else False)
        batch.refuse(blank.fill_null(True), lambda row: _not_a_time(batch, name, row))
        if column.dtype.is_numeric():
            self._keep_kind(batch, name, "numbers")
            return self._from_origin(column if column.dtype.is_integer() else column.cast(pl.Float64))
        if column.dtype in (pl.Time, pl.Duration):
            self._keep_kind(batch, name, "times of day")
            return self._from_origin(column.cast(pl.Duration("us")).to_physical())
        if not column.dtype.is_temporal():
            raise InputError(f"The column {name!r} holds {column.dtype} values. Times are numbers or dates.")
        zoned = getattr(column.dtype, "time_zone", None)
        self._keep_kind(batch, name, "dates with a time zone" if zoned else "dates with no time zone")
        times = self._from_origin(column.dt.epoch("us"))
        return (
            times + column.to_physical().to_numpy() % 1000 / 1000 if column.dtype == pl.Datetime("ns", zoned) else times
        )

    def restored(self, times: Floats) -> pl.Series:
        """Undo `read`, to the microsecond."""
        if self.kind == "numbers" and not self.origin:
            return pl.Series(times)
        whole = pl.Series(np.floor(times).astype(np.int64) + (self.origin or 0))
        if self.kind == "numbers":
            return whole
        zone = "UTC" if self.kind == "dates with a time zone" else None
        return whole.cast(pl.Duration("us") if self.kind == "times of day" else pl.Datetime("us", zone))

    def _keep_kind(self, batch: Batch, name: str, kind: str, row: int = 0) -> None:
        if self.kind not in (None, kind):
            batch.fail(row, lambda _: f"{name!r} mixes {self.kind} and {kind}. Write all times one way.")
        self.kind = kind

    def _from_origin(self, column: pl.Series) -> Floats:
        """Count from the first time if it is huge, since a float cannot tell nanoseconds since 1970 apart."""
        if self.origin is None:
            self.origin = int(column[0]) if abs(column[0]) > 2**48 and column.dtype.is_integer() else 0
        if self.origin and column.dtype.is_integer():
            return np.asarray(column.cast(pl.Int64).to_numpy() - self.origin, np.float64)
        return np.asarray(column.cast(pl.Float64).to_numpy() - self.origin)

    def _parse(self, batch: Batch, text: pl.Series, numbers: Numbers) -> pl.Series:
        example = (text[0] or "").strip()
        if re.fullmatch(r"[+-]?[\d.,]+([eE][+-]?\d+)?", example) and not re.match(r"\d+\.\d\d?\.\d+$", example):
            whole = text.cast(pl.Int64, strict=False)
            return numbers.parse(batch, text.name) if whole.has_nulls() else whole
        text = text.str.strip_chars()
        if re.match(r"\d\d?:", example):
            return pl.select(pl.coalesce(text.str.to_time(clock, strict=False) for clock in _CLOCKS)).to_series()
        dates = pl.Series(text.name, np.zeros(len(text), np.int64))
        unread = np.arange(len(text))
        while unread.size:
            row, rest = int(unread[0]), text.gather(unread)
            form = self._format_of(batch, rest, row)
            zoned = form.endswith(("z", "UTC"))
            self._keep_kind(batch, text.name, "dates with a time zone" if zoned else "dates with no time zone", row)
            parsed = rest.str.to_datetime(form, strict=False, time_unit="us").to_physical()
            dates.scatter(unread, parsed)
            unread = unread[parsed.is_null().to_numpy()]
        return dates.cast(pl.Datetime("us", "UTC" if zoned else None))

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
    if not (190001 <= times.min() < times.max() <= 210012 or 19000101 <= times.min() < times.max() <= 21001231):
        return False
    larger, last = np.divmod(times, 100)
    is_date = (last >= 1) & (last <= 12) if times.max() < 1e6 else (last >= 1) & (last <= 31) & (larger % 100 <= 12)
    return bool(is_date.all() and np.ptp(larger) > 0)


def _not_a_time(batch: Batch, name: str, row: int) -> str:
    cell = batch.frame[name][row]
    return (
        f"{name!r} is {'blank' if cell is None else quoted(cell)}. Write every time as a number, or every time as a "
        "date such as 2024-01-31 or 2024-01-31T09:30:00. To keep the rows in file order, pass `--time ''`."
    )
