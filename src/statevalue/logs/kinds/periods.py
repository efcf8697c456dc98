"""Turns rows at any times into a row for each period. A run of silent periods is one row with a count."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from statevalue._support.arrays import Flags, Floats, Ints, first_of_runs, gathered, places_within
from statevalue.logs.rows import Rows
from statevalue.logs.schema.as_of import AsOf, local_time
from statevalue.logs.schema.spans import Span
from statevalue.logs.states import StateCoder
from statevalue.tables.cells.times import Clock

_ROWS_AT_ONCE = 1 << 17


class Ageing(Protocol):
    """Says what state an episode is in, so many periods after the last one in which it had rows."""

    @property
    def edges(self) -> Ints:
        """Where each stretch of periods with one state begins: 0, 1, …"""

    def state(self, own: Ints, stretch: Ints) -> Ints: ...


@dataclass(frozen=True)
class Staying:
    """The state stays as it was last seen. A run begins only once the history has settled too."""

    history: int

    @property
    def edges(self) -> Ints:
        return np.arange(self.history + 1)

    def state(self, own: Ints, stretch: Ints) -> Ints:
        return own


@dataclass(frozen=True)
class Calendar:
    every: Span
    clock: Clock
    as_of: AsOf | None

    def periods_of(self, rows: Rows) -> Ints:
        assert rows.time is not None
        periods = self.every.periods_of(local_time(rows.time, rows.utc_offset) + self.clock.origin)
        if rows.utc_offset is not None:  # a change of zone or of clocks must not take an episode back
            above = (rows.episode - rows.episode[0]) * (np.ptp(periods) + 1)
            periods = np.maximum.accumulate(periods + above) - above
        return periods

    @property
    def unfinished(self) -> int | None:
        """The first period that had not finished at `--as-of`."""
        if self.as_of is None:
            return None
        return int(self.every.periods_of(np.array([self.as_of.local_end + self.clock.origin]))[0])

    @property
    def stops_within_a_period(self) -> bool:
        if self.as_of is None or self.unfinished is None:
            return False
        return self.as_of.local_end + self.clock.origin > self.every.start_of(self.unfinished)


def closes_walk(rows: Rows, states: StateCoder) -> Flags:
    closes = rows.is_terminated() | rows.is_truncated()
    if states.has_terminals:
        closes |= states.absorbing.is_terminal[rows.state]
    return closes


def by_period(batches: Iterable[Rows], calendar: Calendar, states: StateCoder) -> Iterator[Rows]:
    """Keep each period's last row, with the sum of its rewards. A row that ends a walk ends its period too.

    Rows come by episode and then by time. Doing this twice changes nothing, so the result can stand for the log.
    """
    held = None
    for batch in batches:
        rows = batch if held is None else Rows.concatenate([held, batch])
        is_first = first_of_runs(rows.episode) | first_of_runs(calendar.periods_of(rows))
        is_first[1:] |= closes_walk(rows, states)[:-1]
        first = np.flatnonzero(is_first)
        summed = replace(rows.take(np.append(first[1:], len(rows)) - 1), reward=np.add.reduceat(rows.reward, first))
        held = summed.take(slice(-1, None))  # the next batch may add to it
        if len(summed) > 1:
            yield summed.take(slice(-1))
    if held is not None:
        yield held


def without_late_returns(batches: Iterable[Rows], calendar: Calendar) -> Iterator[Rows]:
    """Leave out the rows of an unfinished period, unless an episode has no other.

    Those who have not bought in it yet may still do so. To count the others' purchases alone would flatter the total.
    """
    previous = -1
    for rows in batches:
        is_first = np.diff(rows.episode, prepend=previous) != 0
        previous = rows.episode[-1]
        is_kept = is_first | (calendar.periods_of(rows) != calendar.unfinished)
        if is_kept.any():
            yield rows if is_kept.all() else rows.take(is_kept)


class Filling:
    """Adds the silent periods. Times become the numbers of periods, and positions start afresh.

    The row of an unfinished period has the count 0, so that it shows where an episode is and teaches nothing.
    """

    def __init__(self, calendar: Calendar, states: StateCoder, ageing: Ageing) -> None:
        self._calendar = calendar
        self._states = states
        self._ageing = ageing
        self._position = 0

    def filled(self, batches: Iterable[Rows]) -> Iterator[Rows]:
        """Take what `by_period` gives."""
        held = None
        for batch in batches:
            for piece in batch.in_slices(_ROWS_AT_ONCE):
                rows = piece if held is None else Rows.concatenate([held, piece])
                held = rows.take(slice(-1, None))
                if len(rows) > 1:
                    yield self._spread(rows, len(rows) - 1)
        if held is not None:
            yield self._spread(held, 1)

    def _spread(self, rows: Rows, size: int) -> Rows:
        """Return the periods of the first `size` rows. Any row after those only shows where they stop."""
        period = self._calendar.periods_of(rows)
        is_followed = np.append(rows.episode[1:] == rows.episode[:-1], False)[:size]
        stop = np.append(period[1:], 0)[:size]
        rows = rows.take(slice(size))
        period = period[:size]
        unfinished = self._calendar.unfinished
        stop = np.where(is_followed, stop, period if unfinished is None else unfinished)
        closes = closes_walk(rows, self._states)
        periods = np.where(closes, 1, np.maximum(stop - period, 1))

        row, stretch, first, count = self._stretches(periods)
        time = gathered(period, row) + first
        is_own = first == 0
        is_last_seen = np.zeros(len(row), bool)
        if unfinished is not None:
            is_last_seen = (time == unfinished - 1) & gathered(is_followed & ~closes, row)
            count[time >= unfinished] = 0
        self._position += len(row)
        return Rows(
            state=self._ageing.state(gathered(rows.state, row), stretch),
            reward=gathered(rows.reward, row) * is_own,
            episode=gathered(rows.episode, row),
            position=np.arange(self._position - len(row), self._position),
            time=time.astype(np.float64),
            terminated=None if rows.terminated is None else gathered(rows.terminated, row),
            truncated=((gathered(rows.is_truncated(), row) & is_own) | is_last_seen).view(np.int8),
            count=count,
            segment=None if rows.segment is None else gathered(rows.segment, row),
            covariates=None if rows.covariates is None else gathered(rows.covariates, row),
        )

    def _stretches(self, periods: Ints) -> tuple[Ints, Ints, Ints, Floats]:
        """Cut each row's periods into runs. Return each run's row, stretch, first period after the row's, and length.

        A run repeats one step, so the step that leaves a stretch is a run of its own.
        """
        edges = self._ageing.edges
        stretches = np.searchsorted(edges, periods)
        row = np.arange(len(periods)).repeat(stretches)
        stretch = places_within(stretches)
        first = gathered(edges, stretch)
        length = np.minimum(gathered(np.append(edges[1:], periods.max()), stretch), gathered(periods, row)) - first
        runs = np.minimum(length, 2)
        if runs.max() == 1:
            return row, stretch, first, np.ones(len(row))
        place = places_within(runs)
        row, stretch, first, length, runs = (each.repeat(runs) for each in (row, stretch, first, length, runs))
        is_run = place == 0
        first = np.where(is_run, first, first + length - runs + place)
        return row, stretch, first, np.where(is_run, length - runs + 1.0, 1.0)
