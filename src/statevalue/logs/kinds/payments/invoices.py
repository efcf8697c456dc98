"""Adds up rows of a billing export. They come by episode and then by time."""

from dataclasses import replace

import numpy as np
import polars as pl

from statevalue._support.arrays import Array, Flags, Floats, Ints, first_of_runs
from statevalue.logs.rows import Rows
from statevalue.logs.schema.as_of import local_time
from statevalue.logs.schema.spans import DAY
from statevalue.logs.states import StateCoder
from statevalue.tables.cells.numbers import TRUE
from statevalue.tables.cells.times import Clock


def by_date(lines: Rows, states: StateCoder, clock: Clock) -> Rows:
    """The lines of one date add up, under the state of the largest. A row in a terminal state stays apart, and last."""
    assert lines.time is not None
    date = lines.time
    if clock.has_dates:
        date = (local_time(date, lines.utc_offset) + clock.origin) // DAY
    is_new_date = first_of_runs(lines.episode) | first_of_runs(date)
    if is_new_date.all():
        return lines
    is_terminal = states.absorbing.is_terminal[lines.state]
    # Between equal lines the label decides, so that the order of the log does not.
    label = states.labels.rank("ordinal").to_numpy()[lines.state]
    order = np.lexsort((label, -lines.reward, is_terminal, np.cumsum(is_new_date)))
    lines = replace(lines.take(order), time=lines.time, position=lines.position)
    return folded(lines, ~is_new_date & ~first_of_runs(is_terminal[order]))


def folded(rows: Rows, joins: Flags) -> Rows:
    """Add the marked rows to the one before them, which also takes on their flags."""
    if not joins.any():
        return rows
    first = np.flatnonzero(~joins)

    def flags(column: Array | None, is_true: Flags) -> Array | None:
        if column is None:
            return None
        return np.where(np.logical_or.reduceat(is_true, first), TRUE, column[first]).astype(column.dtype)

    return replace(
        rows.take(first),
        reward=np.add.reduceat(rows.reward, first),
        terminated=flags(rows.terminated, rows.is_terminated()),
        truncated=flags(rows.truncated, rows.is_truncated()),
    )


def gaps_around(rows: Rows) -> tuple[Floats, Floats]:
    """The time since each row's previous one, and until its next. It is infinite where there is none."""
    assert rows.time is not None
    before = np.where(first_of_runs(rows.episode), np.inf, np.diff(rows.time, prepend=0.0))
    return before, np.roll(before, -1)


def as_table(rows: Rows) -> pl.DataFrame:
    return pl.DataFrame({"episode": rows.episode, "state": rows.state, "time": rows.time, "paid": rows.reward})


def by_state(table: pl.DataFrame, states: int) -> Floats:
    """Take a column of states and one of figures. Any other state gets 0."""
    figures = np.zeros(states)
    state: Ints = table["state"].to_numpy()
    figures[state] = table[:, 1].fill_null(0).to_numpy()
    return figures
