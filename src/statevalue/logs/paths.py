"""Logs with one path in each row, as attribution tools keep them: "search > email > buy"."""

from collections.abc import Iterator
from functools import partial

import polars as pl

from statevalue.errors import InputError
from statevalue.logs.columns import find_named, find_roles, unused_columns
from statevalue.logs.likely_columns import likely_endings
from statevalue.logs.options import LogOptions
from statevalue.tables.batch import Batch, Table

_AT_THE_END = ("reward", "terminated", "truncated")  # what a path's row says of its last step


class Paths:
    """Shows a table of paths as a table of steps, with the usual names."""

    is_text = True

    def __init__(self, table: Table, options: LogOptions) -> None:
        assert options.path is not None
        self.name = table.name
        self.separator = table.separator
        self._table = table
        self._between = options.path_separator
        self._path = find_named(table, "path", options.path)
        if any(options.column_names(role) for role in ("state", "next_state", "episode", "time")):
            raise InputError(
                "With `--path`, each row is an episode in order, so it takes no other state, episode or time."
            )
        found = find_roles(table, (*_AT_THE_END, "count"), options.reward_roles, options)
        self._own = {role: columns[0] for role, columns in found.items()}
        # Counted steps need their next state. Without counts, episodes keep every method and check open.
        self.roles = ["state", "episode", *self._own]
        if "count" in self._own:
            self.roles = ["state", "next_state", *self._own]
        flags = likely_endings(unused_columns(table, found))  # shown so that they can be asked about
        self._own |= {name: name for name in flags}
        self.columns = [*self.roles, *flags]
        self._last_states = []
        if options.after_end == "ignore":
            self._last_states = options.goals + options.terminals

    @property
    def encoding(self) -> str | None:
        return self._table.encoding

    def batches(self, columns: list[str], rows: int) -> Iterator[Batch]:
        done = 0
        for batch in self._table.batches(list(dict.fromkeys([self._path, *self._own.values()])), rows // 4 + 1):
            frame = self._steps(batch.frame).with_columns(episode=pl.col("row").cast(pl.Int64) + done)
            done += batch.frame.height
            yield Batch(frame.select(columns), partial(_locate, batch, frame["row"]), batch.share_read)

    def _steps(self, paths: pl.DataFrame) -> pl.DataFrame:
        path = paths[self._path]
        if not path.dtype.is_nested():
            path = path.cast(pl.String).str.split(self._between)
        own = {role: paths[name].cast(pl.String) for role, name in self._own.items()}
        steps = pl.DataFrame({"state": path.cast(pl.List(pl.String)), **own}).with_row_index("row").explode("state")
        if self._last_states:
            is_end = pl.col("state").str.strip_chars().is_in(self._last_states).fill_null(False)
            steps = steps.filter((is_end.cum_sum() - is_end).over("row") == 0)
        is_last = pl.col("row").is_last_distinct()
        at_the_end = {role: pl.when(is_last).then(role).otherwise(pl.lit("0")) for role in own if role != "count"}
        return steps.with_columns(**at_the_end, next_state=pl.when(~is_last).then(pl.col("state").shift(-1)))


def _locate(paths: Batch, row_of_step: pl.Series, step: int) -> str:
    return paths.locate(row_of_step[step])
