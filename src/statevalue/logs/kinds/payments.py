"""Turns the lines of a billing export into one row for each payment."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from statevalue._support.arrays import Array, Flags, Ints, first_of_runs
from statevalue.errors import plural
from statevalue.logs.rows import Rows, in_whole_episodes
from statevalue.logs.schema.as_of import local_time
from statevalue.logs.schema.spans import DAY
from statevalue.logs.states import StateCoder
from statevalue.tables.cells.numbers import TRUE
from statevalue.tables.cells.times import Clock


class Invoices:
    """The lines of one date add up, under the state of the largest. A refund lessens the payment before it."""

    def __init__(self, states: StateCoder) -> None:
        self._states = states
        self._early_refunds = 0

    @property
    def notes(self) -> list[str]:
        if not self._early_refunds:
            return []
        return [f"Left out: {plural(self._early_refunds, 'refund')} with no earlier payment in the log."]

    def payments(self, batches: Iterable[Rows], clock: Callable[[], Clock]) -> Iterator[Rows]:
        """Take rows by episode and then by time."""
        return filter(len, (self._with_refunds_taken_off(rows, clock()) for rows in in_whole_episodes(batches)))

    def _with_refunds_taken_off(self, lines: Rows, clock: Clock) -> Rows:
        assert lines.time is not None
        date = lines.time
        if clock.has_dates:
            date = (local_time(date, lines.utc_offset) + clock.origin) // DAY
        is_terminal = self._states.absorbing.is_terminal[lines.state]
        starts = first_of_runs(lines.episode) | first_of_runs(date) | first_of_runs(is_terminal)
        first = np.flatnonzero(starts)
        main = self._largest_lines(lines, first)
        is_payment = (lines.reward[main] >= 0) | is_terminal[main]
        invoices = _added_up(lines, first, main)

        first = np.flatnonzero(is_payment | first_of_runs(invoices.episode))
        self._early_refunds += int(np.count_nonzero(~is_payment[first]))
        return _added_up(invoices, first, first).take(is_payment[first])

    def _largest_lines(self, lines: Rows, first: Ints) -> Ints:
        """Between equal lines the label decides, so that the order of the log does not."""
        if len(first) == len(lines):
            return first
        invoice = np.arange(len(first)).repeat(np.diff(first, append=len(lines)))
        label = self._states.labels.rank("ordinal").to_numpy()[lines.state]
        return np.asarray(np.lexsort((label, -lines.reward, invoice))[first])


def _added_up(rows: Rows, first: Ints, main: Ints) -> Rows:
    """Add up the runs that start at `first`. Each is otherwise like its `main` row, but has any flag of the others."""

    def flags(column: Array | None, is_true: Flags) -> Array | None:
        return (
            None
            if column is None
            else np.where(np.logical_or.reduceat(is_true, first), TRUE, column[main]).astype(column.dtype)
        )

    return replace(
        rows.take(main),
        reward=np.add.reduceat(rows.reward, first),
        terminated=flags(rows.terminated, rows.is_terminated()),
        truncated=flags(rows.truncated, rows.is_truncated()),
    )
