"""The time up to which a log is read, and until which its open episodes were watched."""

import re
from collections import Counter
from datetime import date

import numpy as np
import polars as pl

from statevalue._support.arrays import Array, Flags, Floats
from statevalue.errors import EmptyTable, InputError, plural, quoted
from statevalue.logs.schema.spans import DAY
from statevalue.tables.batch import Batch
from statevalue.tables.cells.numbers import AmbiguousCells, Numbers
from statevalue.tables.cells.times import MICROSECONDS, NUMBERS, ZONED, Clock, Times

LATEST = "latest"

# A judgement. A note says so if the silence before `--as-of` is over this share of the log's length.
_NOTICEABLE = 0.02
# A judgement. A month of days shows a log's weekends.
_RECENT_TIMES = 32


def spelled_as_of(as_of: object) -> str:
    if isinstance(as_of, date):
        midnight = re.compile(r"T00:00:00$")  # how pandas holds a date
        return midnight.sub("", as_of.isoformat())
    return str(as_of).strip()


def names_a_date(as_of: str) -> bool:
    is_packed = re.fullmatch(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d", as_of)
    return bool(is_packed) or not re.fullmatch(rf"{LATEST}|[+-]?\d*\.?\d*([eE][+-]?\d+)?", as_of)


def local_time(time: Floats, utc_offset: Array | None) -> Floats:
    if utc_offset is None:
        return time
    return time + utc_offset * MICROSECONDS["m"]


class AsOf:
    """Sees the log's times as they are read. A date, and a whole number among whole numbers, last until the next."""

    def __init__(self, text: str, date_order: str | None) -> None:
        self.rows_left_out = 0
        self._text = text
        self._first_time = np.inf
        self._latest = -np.inf
        self._offset_at_latest = 0.0
        self._recent: Floats = np.zeros(0)  # the latest distinct days, or numbers, that have rows
        self._are_whole = True
        self.rows_by_day: Counter[int] = Counter()  # since 1970, if the log is read to its last row
        self._clock = Clock()
        self._given: tuple[Clock, float] | None = None
        if text != LATEST:
            self._given = _parsed(text, date_order)

    def keeps(self, time: Floats, utc_offset: Array | None, clock: Clock) -> Flags:
        self._clock = clock
        self._first_time = min(self._first_time, float(time.min()))
        is_kept = np.ones(len(time), bool)
        if self._given is not None:
            self._check_kind()
            shown = time if self._given[0].kind == ZONED else local_time(time, utc_offset)
            is_kept = shown < self._named + DAY if self._names_a_day else shown <= self._named
            self.rows_left_out += int(np.count_nonzero(~is_kept))
        if is_kept.any():
            self._see(time[is_kept], local_time(time, utc_offset)[is_kept])
        return is_kept

    @property
    def end(self) -> float:
        """The first time that was not watched."""
        if self._names_a_day:
            return self._named + DAY - self._offset_at_latest
        return self._last_named + self.tick

    @property
    def named_last(self) -> float:
        """The last time that the text itself includes."""
        if self._given is None:
            return self._latest
        return self._named + (DAY - 1) * self._names_a_day

    @property
    def local_end(self) -> float:
        return self.end + self._offset_at_latest

    @property
    def last(self) -> float:
        """The last time at which the log could have had a row."""
        return max(self.end - self.tick, self._latest)

    @property
    def span(self) -> float:
        """From the first row to the end."""
        return self.end - self._first_time

    @property
    def spelled(self) -> str:
        if self._given is None:
            return self.spelled_latest
        return self._text

    @property
    def silence(self) -> float:
        """How long the whole log has no row before `--as-of`, if none of its recent pauses was longer."""
        if self.rows_left_out or not self._recent.size:
            return 0.0
        silence = self.last + self._offset_at_latest - self._recent[-1]
        longest_pause = np.diff(self._recent).max(initial=max(self.tick, DAY * self._clock.has_dates))
        return float(silence) if silence >= longest_pause else 0.0

    @property
    def spelled_latest(self) -> str:
        return self._clock.spelled(self._latest)

    @property
    def notes(self) -> list[str]:
        notes = []
        if self.rows_left_out:
            notes.append(f"Left out: {plural(self.rows_left_out, 'row')} after {self.spelled}.")
        if self.silence > _NOTICEABLE * (self._latest - self._first_time):
            notes.append(
                f"The log's last row is at {self.spelled_latest}, long before {self.spelled}. Episodes "
                "count as watched and silent all that time. If the log just stops, use `--as-of latest`."
            )
        return notes

    def nothing_left(self) -> EmptyTable:
        return EmptyTable(
            f"`--as-of` {self._text} is before the log's first row, at {self._clock.spelled(self._first_time)}. Name a "
            "later time, or use `--as-of latest`."
        )

    def _see(self, time: Floats, local: Floats) -> None:
        last = int(time.argmax())
        if time[last] > self._latest:
            self._latest = float(time[last])
            self._offset_at_latest = float(local[last] - time[last])
        if self._given is not None and not self.rows_left_out:
            self._see_recent(local)
        if self._given is None and self._clock.has_dates:
            day = np.floor((local + self._clock.origin) / DAY).astype(np.int64)
            rows = np.bincount(day - day.min())
            days = np.flatnonzero(rows)
            self.rows_by_day.update(dict(zip((days + day.min()).tolist(), rows[days].tolist(), strict=True)))
        if self._are_whole:
            units = (local + self._clock.origin) / self._unit
            self._are_whole = bool((units == np.floor(units)).all())

    def _see_recent(self, local: Floats) -> None:
        if self._clock.has_dates:
            local = local - (local + self._clock.origin) % DAY
        if len(self._recent) == _RECENT_TIMES:
            local = local[local > self._recent[0]]
        self._recent = np.union1d(self._recent, local)[-_RECENT_TIMES:]

    @property
    def _unit(self) -> float:
        return 1.0 if self._clock.kind == NUMBERS else DAY

    @property
    def tick(self) -> float:
        """The least step between the log's times, or 0 if they are not whole."""
        is_whole = (self._last_named + self._offset_at_latest + self._clock.origin) % self._unit == 0
        return self._unit * (self._are_whole and (is_whole or self._names_a_day))

    @property
    def _last_named(self) -> float:
        if self._given is None:
            return self._latest
        if self._given[0].kind == ZONED:
            return self._named
        return self._named - self._offset_at_latest

    @property
    def _named(self) -> float:
        assert self._given is not None
        clock, time = self._given
        return time + (clock.origin - self._clock.origin)

    @property
    def _names_a_day(self) -> bool:
        return self._given is not None and self._given[0].has_dates and not re.search(r":|\dT\d", self._text)

    def _check_kind(self) -> None:
        assert self._given is not None
        given = self._given[0]
        if given.kind != self._clock.kind and not (given.has_dates and self._clock.kind == ZONED):
            raise InputError(
                f"The log's times are {self._clock.kind}, and `--as-of` {quoted(self._text)} is not. Write it as they "
                f"are written, such as {self._clock.spelled(self._first_time)}, or use `--as-of latest`."
            )


def _parsed(text: str, date_order: str | None) -> tuple[Clock, float]:
    times = Times(date_order, needs_dates=names_a_date(text))
    batch = Batch(pl.DataFrame({"as_of": [text]}), lambda _: "", 1.0)
    try:
        (time,) = times.read(batch, "as_of", Numbers(",", "."))
    except AmbiguousCells:
        raise InputError(f"`--as-of` {quoted(text)} could be either of two days. Write it as 2024-01-31.") from None
    except InputError:
        raise InputError(
            f"`--as-of` takes a day that exists, such as 2024-01-31, a number or 'latest', not {quoted(text)}."
        ) from None
    if times.clock.has_dates and not _has_a_day(text):
        raise InputError(f"`--as-of` {quoted(text)} names no day. Give the last one to include, as in 2024-01-31.")
    return times.clock, float(time)


def _has_a_day(text: str) -> bool:
    return len(re.findall(r"\d+|[A-Za-z]{3,}", text)) >= 3 or bool(re.match(r"\d{8}", text))
