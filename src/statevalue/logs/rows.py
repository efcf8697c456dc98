"""Checks the cells of a table and turns them into arrays of numbers."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from statevalue._support.arrays import Array, Columns, Flags, Floats, Ints, grown
from statevalue._support.labels import BLANK, combine
from statevalue.errors import quoted
from statevalue.logs.columns import Roles
from statevalue.logs.options import TableOptions
from statevalue.logs.states import States
from statevalue.tables import cells
from statevalue.tables.batch import Batch, Table


@dataclass
class Rows(Columns):
    """Rows of a log, checked and coded but not yet linked into steps."""

    state: Ints
    reward: Floats
    episode: Ints
    position: Ints  # the row's number in the whole log, from 0
    time: Floats | None = None
    next_state: Ints | None = None
    terminated: Array | None = None  # TRUE, FALSE or UNKNOWN
    truncated: Array | None = None
    count: Floats | None = None
    counted: Flags | None = None  # the row's step is in stored counts already


class RowSlots:
    """Rows kept by number, such as the last one of each episode."""

    def __init__(self) -> None:
        self._columns: dict[str, Array] = {}

    def put(self, slots: Ints, rows: Rows) -> None:
        for name, array in rows.arrays().items():
            self._columns[name] = grown(self._columns.get(name, array[:0]), int(slots.max()) + 1)
            self._columns[name][slots] = array

    def get(self, slots: Ints) -> Rows:
        return Rows(**{name: array[slots] for name, array in self._columns.items()})


@dataclass(frozen=True)
class OpenRows:
    """The last rows of the episodes that a piece of a log left open."""

    roles: list[str]
    episode: pl.Series | None
    state: pl.Series
    reward: Floats
    time: Floats | None
    time_origin: int | None


class CellReader:
    """Reads the cells of one table by their role."""

    def __init__(self, table: Table, roles: Roles, options: TableOptions, states: States) -> None:
        self.table, self.roles = table, roles
        self.columns = list(dict.fromkeys(column for columns in roles.values() for column in columns))
        self.numbers = cells.Numbers(table.separator, options.decimal)
        self._options, self._states = options, states
        self._next_state_is_float: dict[str, bool] = {}

    def state(self, batch: Batch) -> Ints:
        names = self.roles["state"]
        codes = self._encode([batch.frame[name] for name in names])
        batch.refuse(
            codes == BLANK,
            lambda _: f"the state ({' or '.join(map(repr, names))}) is blank. Give it a label, or remove the row.",
        )
        if self._options.goals and len(self.columns) > 1 and set(batch.frame.dtypes) == {pl.String}:
            # With no rewards, there is no number for a second header to fail on.
            is_header = pl.select(pl.all_horizontal(batch.frame[name] == name for name in self.columns)).to_series()
            batch.refuse(is_header.fill_null(False), lambda _: "this repeats the header. Remove the line.")
        return codes

    def next_state(self, batch: Batch) -> Ints | None:
        if "next_state" not in self.roles:
            return None
        pairs = zip(self.roles["state"], self.roles["next_state"], strict=True)
        return self._encode([self._without_float_suffix(batch, state, following) for state, following in pairs])

    def reward(self, batch: Batch, state: Ints) -> Floats:
        if self._options.goals:
            return self._states.is_goal[state].astype(np.float64)
        advice = "Fill it in, or read blanks as 0 with `--blank-reward 0`."
        return self.numbers.finite(batch, self.roles["reward"][0], blank=self._options.blank_reward, if_blank=advice)

    def flag(self, batch: Batch, role: str) -> Array | None:
        return cells.flags(batch, self.roles[role][0]) if role in self.roles else None

    def amount(self, batch: Batch, role: str) -> Floats:
        """Read a column that cannot be negative: a count or a probability."""
        name = self.roles[role][0]
        amounts = self.numbers.finite(batch, name)
        batch.refuse(amounts < 0, lambda row: f"{name!r} is {amounts[row]:g}, but a {role} cannot be negative.")
        return amounts

    def _encode(self, columns: list[pl.Series]) -> Ints:
        return self._states.encode(combine(columns, strip=self.table.is_text), strip=self.table.is_text)

    def _without_float_suffix(self, batch: Batch, state_name: str, next_name: str) -> pl.Series:
        """Undo what pandas does to a column of whole numbers with blanks: 101 becomes 101.0."""
        following = batch.frame[next_name]
        if not self.table.is_text or self._next_state_is_float.get(next_name) is False:
            return following
        text = following.str.strip_chars().replace("", None)
        is_float = text.str.contains(r"\d[.,]0$")
        if next_name not in self._next_state_is_float and is_float.count():
            states_are_floats = batch.frame[state_name].str.contains(r"\d[.,]0\s*$").any()
            self._next_state_is_float[next_name] = is_float.all() and not states_are_floats
        if not self._next_state_is_float.get(next_name):
            return following
        batch.refuse(
            (~is_float).fill_null(False),
            lambda row: (
                f"{next_name!r} is {quoted(text[row])}, but earlier ones all end in .0 and were read as whole "
                "numbers. Spell the labels one way throughout."
            ),
        )
        return text.str.head(-2)
