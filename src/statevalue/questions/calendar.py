"""The times at which a log can be cut, and their names."""

import math

import numpy as np

from statevalue._support.arrays import Floats
from statevalue.counts.evidence import Evidence
from statevalue.errors import InputError
from statevalue.logs.schema.as_of import LATEST, AsOf, spelled_as_of
from statevalue.logs.schema.spans import DAY, PeriodClock, Span
from statevalue.tables.cells.times import Clock

# A judgement. A log starts at this quantile of its times, so that a stray early row does not stretch it.
_EARLY = 0.005
_FEWEST_DAYS = 8  # a shorter log is cut at any time of day
_TIMES_TRIED = 4096


class Calendar:
    """Times are the steps' own. A cut at a time keeps the rows that have it."""

    def __init__(self, evidence: Evidence, times: Floats) -> None:
        self._time_spec = evidence.time_spec
        self._clock = evidence.provenance.clock
        self._first, self._last = float(times.min()), float(times.max())
        self._start = float(np.quantile(times, _EARLY, method="lower"))
        self._end = self._last
        is_watched = self._time_spec.is_of_changes or (not isinstance(self._clock, PeriodClock) and evidence.purchases)
        if is_watched and self._time_spec.end is not None:
            self._end = self._time_spec.end
        self._has_days = self._clock.has_dates and not isinstance(self._clock, PeriodClock)
        self._unit = DAY if self._has_days else 1.0
        self._origin = self._time_spec.local_origin * self._has_days
        self._are_whole = not ((times + self._origin) % self._unit).any()

    @property
    def span(self) -> float:
        """In elapsed time."""
        return self.until_the_end(self._start)

    def until_the_end(self, time: float) -> float:
        return self._time_spec.between(np.array([time]), self._end).item()

    def has_rows_by(self, time: float) -> bool:
        return time >= self._first

    def before_the_end(self, elapsed: float) -> float:
        """Return the last time to cut at that leaves so much of the log after it."""
        times = np.linspace(self._end, 2 * self._first - self._end - self._unit, _TIMES_TRIED)
        time = float(np.interp(elapsed, self._time_spec.between(times, self._end), times))
        if not self._are_whole and not (self._has_days and self._end - self._start > _FEWEST_DAYS * DAY):
            return time
        whole = math.floor((time + self._origin) / self._unit + 1e-6) * self._unit - self._origin
        return whole if self._are_whole else whole - 1  # the last microsecond of the day before

    def round_span(self, elapsed: float) -> Span:
        """Return a length that is easy to say, and no longer than this."""
        if elapsed <= 0:
            raise InputError("All the log's rows have the same time, so there is no past to test on.")
        units = [None] if self._time_spec.times_are_numbers else ["day", "hour", "minute", "second", "millisecond"]
        for unit in units:
            number = elapsed / self._time_spec.length_of(Span(1.0, unit)) * (1 + 1e-9)
            if number >= 1:
                return Span(float(math.floor(number)), unit)
        return Span(float(f"{number:.2g}"), unit)

    def time_of(self, date: object) -> float:
        """Read a date as `--as-of` does."""
        if date == LATEST:
            self.check_is_inside(self._end, LATEST)
        clock = self._clock
        own = Clock(clock.kind) if isinstance(clock, PeriodClock) else clock
        try:
            as_of = AsOf(spelled_as_of(date), None)
            as_of.keeps(np.array([self._first]), None, own)
        except InputError as refusal:
            raise InputError(
                refusal.args[0]
                .split(", or use")[0]
                .replace(", a number or 'latest'", " or a number")
                .replace("--as-of", "--date")
                .rstrip(".")
                + "."
            ) from None
        time = as_of.named_last
        if isinstance(clock, PeriodClock):  # the last period that is over by then
            time = float(clock.every.periods_of(np.array([time + 1]))[0] - 1)
        elif self._has_days:
            time -= self._origin - clock.origin
            time -= (time + self._origin) % DAY * self._are_whole
        self.check_is_inside(time, spelled_as_of(date))
        return time

    def check_is_inside(self, time: float, named: str = "") -> None:
        if not self._first <= time < self._end:
            side = "before" if time < self._first else "after"
            raise InputError(
                f"The log has nothing {side} `--date {named}`. Name one from {self.spelled(self._first)} on, "
                f"and before {self.spelled(self._end)}."
            )

    def spelled(self, time: float) -> str:
        clock = self._clock
        if isinstance(clock, PeriodClock) and clock.has_dates and clock.every.size >= DAY:
            return Clock(clock.kind).spelled(clock.every.start_of(int(time) + 1) - DAY)[:10]
        if self._has_days and (time + self._origin + 1) % DAY in (0, 1):
            return clock.spelled(time + self._origin - clock.origin)[:10]
        return clock.spelled(time) if clock.has_dates or clock.origin else clock.spelled(float(f"{time:.10g}"))
