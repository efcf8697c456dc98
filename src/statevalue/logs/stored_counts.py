"""The layout of stored counts, and the rules that they were made under. docs/scale.md describes both."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from statevalue.errors import InputError
from statevalue.logs.options import LogOptions
from statevalue.storage.files import Stored
from statevalue.tables.batch import Table
from statevalue.tables.typed import InMemory

OUTCOMES = pl.Enum(["moved", "ended", "went on", "cut"])  # each at the place that is minus its code
KINDS = pl.Enum(["transition", "row"])  # all transitions come before all rows
ROW = "row_"  # the prefix of the columns of fringe rows

_DEFAULTS = LogOptions()


def rules_of(options: LogOptions) -> dict[str, Any]:
    """Return the options that shape counts, in a form that JSON keeps and that compares equal when it should."""
    gap = options.gap and (f"{options.gap.size / 1e6!r}s" if options.gap.has_unit else options.gap.size)
    return {
        "terminal": sorted(set(options.terminals)) or None,
        "goal": sorted(set(options.goals)) or None,
        "reward_on": options.reward_on,
        "history": options.history,
        "ends_after": gap,
        "terminated_means": options.terminated_means,
        "last_row": options.last_row,
    }


def stored_among(tables: Sequence[Table]) -> list[Stored]:
    found = [table for table in tables if isinstance(table, Stored)]
    for table in found:
        if table.description["kind"] != "counts":
            raise InputError(f"{table.name} is a saved learner, not a log. Open it with statevalue.load in Python.")
    return found


def under_stored_rules(options: LogOptions, stored: list[Stored]) -> LogOptions:
    """Take the rules of stored counts for the whole run, and refuse any that conflict."""
    given = rules_of(options)
    rules = {name: (value, "this run") for name, value in given.items() if value != getattr(_DEFAULTS, name)}
    for table in stored:
        for name, value in table.description["rules"].items():
            # Last rows that are linked by order stay open, so their meaning can still be chosen.
            is_open = name == "last_row" and "next_state" not in table.description["roles"]
            if (is_open and (value is None or options.last_row)) or (
                name == "terminated_means" and value is None and options.terminated_means != "episode"
            ):
                continue
            earlier, source = rules.setdefault(name, (value, table.name))
            if earlier != value:
                spelled = [
                    f"`--{name.replace('_', '-')}` {'not set' if each is None else repr(each)}"
                    for each in (value, earlier)
                ]
                raise InputError(
                    f"{table.name} was counted with {spelled[0]}, and {source} has {spelled[1]}. Counts made under "
                    "different rules do not add up. Count the logs again under the same ones."
                )
    return replace(options, **{name: value for name, (value, _) in rules.items()})


def transitions_in(table: Stored) -> pl.DataFrame:
    return table.frame.head(int((table.frame["kind"] == "transition").sum()))


def outcome_codes(transitions: pl.DataFrame) -> np.ndarray:
    """Return each transition's outcome, with 0 for a move."""
    return -transitions["outcome"].cast(OUTCOMES).to_physical().cast(pl.Int32).to_numpy()


def fringe_tables(table: Stored) -> list[InMemory]:
    """Return the fringe as a log, or as several whose episodes are separate."""
    rows = table.frame.filter(pl.col("kind") == "row").select(
        pl.selectors.starts_with(ROW).name.map(lambda name: name.removeprefix(ROW))
    )
    return [InMemory(part, table.name) for part in rows.partition_by("source", maintain_order=True)]
