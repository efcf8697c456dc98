"""Tables with one row for each episode, which says how long it lasted and whether it ended."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

from statevalue._support.arrays import Flags
from statevalue._support.labels import as_text, cleaned
from statevalue.errors import InputError
from statevalue.logs.coding.cells import ONLY_PLAN, whole_column
from statevalue.logs.schema.asking import Choice, OpenQuestions, Question
from statevalue.logs.schema.columns import find_named, find_roles, unused_columns
from statevalue.logs.schema.likely_columns import likely_endings
from statevalue.logs.schema.options import LogOptions
from statevalue.tables.batch import Batch, Table
from statevalue.tables.cells.numbers import FALSE, TRUE, Numbers, flags

_FEWEST_FOR_A_TOTAL = 10  # rows; among fewer, a sum can be chance
_OWN_ROLES = ("episode", "state", "reward", "next_state", "terminated", "truncated")
_MADE = {role: f"({role})" for role in ("episode", "time", "state", "terminated", "truncated")}


class Spells:
    """Shows such a table as changes of status: a row for each episode's start, and one for its end or last sighting."""

    def __init__(self, table: Table, options: LogOptions, needed: list[str]) -> None:
        self.name, self.separator, self.is_text = table.name, table.separator, table.is_text
        self.rows = 0  # that have been read
        self._table, self._options = table, options
        self._total = 0.0  # of their durations
        self._own = own = find_roles(table, _OWN_ROLES, needed, options)
        self._duration = find_named(table, "duration", options.duration)
        if "next_state" in own and [len(own.get(role, [])) for role in ("state", "next_state")] != [1, 1]:
            raise InputError("With `--duration`, `--next-state` takes one column, and needs one `--state`.")
        self.columns_used = own | {"duration": [self._duration]}
        if not own.keys() & {"terminated", "truncated", "next_state"} and options.last_row != "ends":
            likely = likely_endings(unused_columns(table, self.columns_used)) or ["COLUMN"]
            choices = [Choice("terminated", name, "this column is true for those that ended") for name in likely]
            text = "`--duration` needs to know which episodes have ended, and which are still running."
            raise OpenQuestions(Question(text, [*choices, Choice("last_row", "ends", "all have ended")]))
        kept = {role: own[role] for role in ("episode", "state", "reward") if role in own}
        if "next_state" in own:
            del kept["state"]
        self.roles = {role: [name] for role, name in _MADE.items()} | kept
        made = [name for role, name in _MADE.items() if role not in kept]
        self.columns = [*table.columns, *made]

    @property
    def encoding(self) -> str | None:
        return self._table.encoding

    def batches(self, columns: list[str], rows: int) -> Iterator[Batch]:
        wanted = [name for names in self.columns_used.values() for name in names]
        wanted = list(dict.fromkeys([*wanted, *(name for name in columns if name in self._table.columns)]))
        numbers = Numbers(self.separator, self._options.decimal, partial(whole_column, self._table), [self._duration])
        done, self._total = 0, 0.0
        for batch in self._table.batches(wanted, rows // 2 + 1):
            frame = self._in_pairs(batch, numbers, done).select(columns)
            done += len(batch)
            self.rows = max(self.rows, done)
            starts = None if batch.file_starts is None else 2 * batch.file_starts
            yield Batch(frame, partial(_locate, batch), batch.share_read, starts)

    def _in_pairs(self, batch: Batch, numbers: Numbers, done: int) -> pl.DataFrame:
        duration = numbers.finite(batch, self._duration)
        batch.refuse(duration < 0, lambda row: f"{self._duration!r} is {duration[row]:g}, but no stay can be negative.")
        self._total += duration.sum()
        if (
            done + len(batch) > _FEWEST_FOR_A_TOTAL
            and np.isclose(2 * duration[-1], self._total, rtol=1e-4)
            and duration[-1]
        ):
            batch.fail(
                len(batch) - 1,
                lambda _: f"{self._duration!r} is the sum of those above, as in a total. Delete that line.",
            )
        row = np.arange(len(batch)).repeat(2)
        is_second = np.tile([False, True], len(batch))
        has_ended = self._has_ended(batch)[row]
        frame, second = batch.frame[row], pl.Series(is_second)
        state = pl.repeat(ONLY_PLAN, len(row), eager=True)
        if "next_state" in self._own:
            first, later = (
                cleaned(as_text(frame[self._own[role][0]]), self.is_text) for role in ("state", "next_state")
            )
            state = later.zip_with(second & later.is_not_null(), first)
        if not self._options.rate_span:  # an amount that is no rate is paid once
            frame = frame.with_columns(_as_nothing(frame[name], second) for name in self._own.get("reward", []))
        made = [row + done, duration[row] * is_second, state, is_second & has_ended, is_second & ~has_ended]
        return frame.with_columns(pl.Series(name, cells) for name, cells in zip(_MADE.values(), made, strict=True))

    def _has_ended(self, batch: Batch) -> Flags:
        if "terminated" in self._own:
            return np.equal(flags(batch, self._own["terminated"][0]), TRUE)
        if "truncated" in self._own:
            return np.equal(flags(batch, self._own["truncated"][0]), FALSE)
        return np.full(len(batch), self._options.last_row == "ends")


def _as_nothing(amounts: pl.Series, which: pl.Series) -> pl.Series:
    return amounts.zip_with(~which, pl.zeros(len(amounts), pl.Int8, eager=True).cast(amounts.dtype))


def _locate(spells: Batch, change: int) -> str:
    return spells.locate(change // 2)
