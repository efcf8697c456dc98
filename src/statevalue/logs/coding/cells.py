"""Checks the cells of a table by their role, and turns them into arrays of numbers."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial

import numpy as np
import polars as pl

from statevalue._support.arrays import Array, Floats, Ints
from statevalue._support.label_codes import Labels
from statevalue._support.labels import BLANK, as_text, combine
from statevalue.errors import quoted
from statevalue.logs.coding.blanks import IF_NOTHING_WAS_EARNED
from statevalue.logs.schema.columns import Roles
from statevalue.logs.schema.options import TableOptions
from statevalue.logs.states import StateCoder
from statevalue.tables.batch import Batch, Table
from statevalue.tables.cells.numbers import BLANK_WORDS, Numbers, Scan, flags
from statevalue.tables.formats.delimited import Delimited
from statevalue.tables.formats.typed import Pieces

NO_PROPENSITY = (
    "A propensity is the chance that the logged action had of being taken, so it is above 0 and at most 1. Mend it, or "
    "pass `--propensity ''` to estimate them all from the log."
)

ONLY_PLAN = "customer"
_ROWS_SCANNED_AT_ONCE = 1 << 18
_FLOAT = r"\d[.,]0\s*$"
_FILL_IT_IN = "Fill it in, with a label such as 'unknown' if need be. Delete the line only if it is a total or a note."


def joined_time(batch: Batch, names: Sequence[str]) -> Batch:
    """Return a batch whose column `names[0]` holds the whole time: of a date and a clock, or of year, month and day."""
    if len(names) == 1:
        return batch
    first, *others = (as_text(batch.frame[name]).str.strip_chars() for name in names)
    for part in others:
        is_number = part.str.contains(r"^\d+$")
        first = first + pl.select(pl.when(is_number).then("-" + part.str.zfill(2)).otherwise(" " + part)).to_series()
    return Batch(first.to_frame(names[0]), batch.locate, batch.share_read)


class CellReader:
    """Reads the cells of one table. A role that the table lacks reads as None."""

    def __init__(self, table: Table, roles: Roles, options: TableOptions, states: StateCoder) -> None:
        self.table = table
        self.roles = roles
        self.columns = list(dict.fromkeys(column for columns in roles.values() for column in columns))
        scan: Scan | None = partial(whole_column, table)
        if isinstance(table, Pieces) and table.is_stream:
            scan = None
        amounts = [
            name
            for role in ("reward", "count", "probability", "ratio", "propensity", "amount", "covariate")
            for name in roles.get(role, [])
        ]
        self.numbers = Numbers(table.separator, options.decimal, scan, amounts)
        self._options = options
        self._states = states
        self._next_state_is_float: dict[str, bool] = {}

    def batches(self, columns: list[str], rows: int, as_written: Collection[str]) -> Iterator[Batch]:
        """Amounts that have been plain numbers so far may come as such, unless they are wanted `as_written` too."""
        if not isinstance(self.table, Delimited):
            return self.table.batches(columns, rows)
        amounts = ("reward", "covariate")
        in_other_roles = [name for role, names in self.roles.items() if role not in amounts for name in names]
        plain = {name for role in amounts for name in self.roles.get(role, [])}.difference(in_other_roles, as_written)
        return self.table.batches(columns, rows, lambda: self.numbers.plain_types(plain))

    def state(self, batch: Batch) -> Ints:
        if "state" not in self.roles:
            if self._options.rows == "payments":
                self._states.encode(pl.Series([ONLY_PLAN]))
            return np.zeros(len(batch), np.int32)  # the states of purchases are made later
        names = self.roles["state"]
        codes = self._encode([batch.frame[name] for name in names])
        batch.refuse(
            codes == BLANK,
            lambda _: f"the state ({' or '.join(map(repr, names))}) is blank. {_FILL_IT_IN}",
        )
        if "reward" not in self.roles:  # no number is read, on which a second header would fail
            self._refuse_second_header(batch)
        return codes

    def next_state(self, batch: Batch) -> Ints | None:
        if "next_state" not in self.roles:
            return None
        pairs = zip(self.roles["state"], self.roles["next_state"], strict=True)
        return self._encode([self._without_float_suffix(batch, state, following) for state, following in pairs])

    def reward(self, batch: Batch, state: Ints, *, may_be_blank: bool = False) -> Floats:
        """A blank that is let through reads as NaN."""
        if self._options.measure:
            return self._states.absorbing.step_rewards(state)
        if not {"reward", "state"} & self.roles.keys() and self._options.rows != "payments":
            return np.ones(len(state))  # orders are counted
        if "reward" not in self.roles:
            return self._states.absorbing.goal_rewards(state)
        blank = self._options.blank_reward
        if blank is None and may_be_blank:
            blank = np.nan
        first, *others = (
            self.numbers.finite(batch, name, blank=blank, if_blank=IF_NOTHING_WAS_EARNED)
            for name in self.roles["reward"]
        )
        return sum(others, start=first)

    def flag(self, batch: Batch, role: str) -> Array | None:
        if role not in self.roles:
            return None
        return flags(batch, self.roles[role][0])

    def amount(self, batch: Batch, role: str) -> Floats | None:
        """Read a column that cannot be negative: a count, a probability or a ratio."""
        if role not in self.roles:
            return None
        name = self.roles[role][0]
        amounts = self.numbers.finite(batch, name)
        batch.refuse(amounts < 0, lambda row: f"{name!r} is {amounts[row]:g}, but a {role} cannot be negative.")
        return amounts

    def action(self, batch: Batch, actions: Labels, *, may_be_blank: bool = False) -> Ints | None:
        if "action" not in self.roles:
            return None
        columns = [batch.frame[name] for name in self.roles["action"]]
        codes = actions.encode(combine(columns, strip=self.table.is_text), strip=self.table.is_text)
        if not may_be_blank:
            batch.refuse(codes == BLANK, lambda _: "the action is blank. Fill it in.")
        return codes

    def propensity(self, batch: Batch, action: Ints | None) -> Floats | None:
        if "propensity" not in self.roles:
            return None
        name = self.roles["propensity"][0]
        chances = self.numbers.finite(batch, name, blank=np.nan)
        batch.refuse(
            ~((chances > 0) & (chances <= 1)) & (action != BLANK),
            lambda row: f"{name!r} is {'blank' if np.isnan(chances[row]) else f'{chances[row]:g}'}. {NO_PROPENSITY}",
        )
        return chances

    def _encode(self, columns: list[pl.Series]) -> Ints:
        return self._states.encode(combine(columns, strip=self.table.is_text), strip=self.table.is_text)

    def _refuse_second_header(self, batch: Batch) -> None:
        if len(self.columns) == 1 or any(batch.frame[name].dtype != pl.String for name in self.columns):
            return
        is_header = pl.select(pl.all_horizontal(batch.frame[name] == name for name in self.columns)).to_series()
        batch.refuse(is_header.fill_null(False), lambda _: "this repeats the header. Remove the line.")

    def _without_float_suffix(self, batch: Batch, state_name: str, next_name: str) -> pl.Series:
        """Undo what pandas does to a column of whole numbers with blanks: 101 becomes 101.0."""
        following = batch.frame[next_name]
        if self.table.is_text and batch.file_starts is not None:
            return _without_float_suffix_by_file(batch, state_name, next_name)
        if not self.table.is_text or self._next_state_is_float.get(next_name) is False:
            return following
        text = _filled(following)
        is_float = text.str.contains(_FLOAT)
        if next_name not in self._next_state_is_float and is_float.count():
            states_are_floats = batch.frame[state_name].str.contains(_FLOAT).any()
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


def _filled(labels: pl.Series) -> pl.Series:
    return labels.str.strip_chars().replace(["", *BLANK_WORDS], None)


def _without_float_suffix_by_file(batch: Batch, state_name: str, next_name: str) -> pl.Series:
    """Only those of the files that have a blank were written so."""
    assert batch.file_starts is not None
    following = batch.frame[next_name]
    if not following.str.contains(_FLOAT).any():
        return following
    text = _filled(following)
    is_float = text.str.contains(_FLOAT)
    speaks_against = (~is_float).fill_null(False) | batch.frame[state_name].str.contains(_FLOAT).fill_null(False)
    is_as_written = np.logical_or.reduceat(speaks_against.to_numpy(), batch.file_starts)
    by_row = is_as_written.repeat(np.diff(batch.file_starts, append=len(batch)))
    return following.zip_with(pl.Series(by_row), text.str.head(-2))


def whole_column(table: Table, name: str) -> Iterator[pl.Series]:
    return (batch.frame[name] for batch in table.batches([name], _ROWS_SCANNED_AT_ONCE))
