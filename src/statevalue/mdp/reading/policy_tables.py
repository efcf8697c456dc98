"""Turns a policy, however it is given, into a table of state, action and probability."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple, TypeAlias, TypeGuard, cast

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from statevalue._support.arrays import Floats, Ints, sum_by
from statevalue._support.label_codes import Labels
from statevalue._support.labels import Label, Positions, as_text, key_of, parts_of, to_python
from statevalue.errors import InputError, quoted
from statevalue.logs.inputs import LogHeader
from statevalue.mdp.choices import NO_ROW
from statevalue.mdp.reading.chances import misses_one, without_fractions
from statevalue.output.result import Tabular
from statevalue.solvers.solution import Solution
from statevalue.tables.batch import Batch
from statevalue.tables.formats.typed import is_series
from statevalue.tables.kinds import TableSource
from statevalue.tables.small import read_small

# A label can be of any type, and a Mapping of Hashable would not accept a dict[str, …].
ByState: TypeAlias = Mapping[Any, object]
Policy: TypeAlias = TableSource | ByState | Callable[[Any], object] | ArrayLike | Tabular | Solution

UNKNOWN = -1

_SEGMENT = "(segment)"
_NEEDS_CHANCES = "The policy needs a chance for each of {:,} actions"


class PolicyAxes(NamedTuple):
    """What the places of an array stand for, and which states a function is asked about."""

    states: pl.Series
    asked: pl.Series
    actions: pl.Series
    are_some: bool = False  # a log may lack some, and then whole numbers are places
    header: LogHeader | None = None  # the log's, whose names a table may use too
    segment: tuple[str, Label] | None = None  # its column and label, if the log is one segment of a larger one
    may_lack_segment: bool = False

    @property
    def has_compound_actions(self) -> bool:
        return self.actions.dtype.is_nested() or len(self._columns_of("action")) > 1

    def other_names(self) -> dict[str, list[list[str]]]:
        own = {role: [self._columns_of(role)] for role in ("state", "action") if self._columns_of(role)}
        return own | {"probability": [["prob"], ["chance"], ["p"]]}

    def as_observed(self) -> list[Label]:
        """Return the asked states as a function expects them: a file's numbers as numbers, and a point as an array."""
        states = to_python(self.asked)
        if self.asked.dtype == pl.String and len(self._columns_of("state")) > 1:
            states = list(zip(*map(_with_types, parts_of(self.asked)), strict=True))
        elif self.asked.dtype == pl.String and self.header is not None and self.header.lost_types:
            states = _with_types(self.asked)
        return [np.array(state) if _is_a_point(state) else state for state in states]

    def _columns_of(self, role: str) -> list[str]:
        return [] if self.header is None else self.header.roles.get(role, [])

    def in_order(self, labels: pl.Series, count: int, needs: str) -> list[Label]:
        if self.are_some:
            numbers = labels.cast(pl.Int64, strict=False) if not labels.dtype.is_nested() else pl.Series([None])
            if not (numbers.has_nulls() or labels.dtype.is_float()) and numbers.is_between(0, count - 1).all():
                return list(range(count))
        if count != len(labels):
            raise InputError(f"{needs.format(len(labels))}, not {count:,}.")
        return to_python(labels)

    def by_state(self, entries: Any, name: str) -> dict[Label, Any]:
        needs = f"As an array, the {name} needs an entry for each of {{:,}} states"
        return dict(zip(self.in_order(self.states, len(entries), needs), entries, strict=True))


def policy_table(policy: Policy, names: PolicyAxes, unused: list[str] | None = None) -> Batch:
    """Rows with no action, as for a state that has no choice, are left out. Other columns are added to `unused`."""
    source = _as_source(policy, names)
    labels, other_names = ["state", "action"], names.other_names()
    if names.segment is not None:
        labels.append(_SEGMENT)
        other_names[_SEGMENT] = _ways_to_name(names.segment[0], other_names)
    may_be_blank = ["action", _SEGMENT]
    table = read_small(
        source, labels, {"probability": 1.0}, may_be_blank, without_fractions, other_names, [_SEGMENT], unused
    )
    if names.segment is not None and _SEGMENT in table.frame.columns:
        table = _rows_for(names.segment, table, may_be_none=names.may_lack_segment)
    table = table.filter(table.frame["action"].is_not_null().to_numpy())
    check_not_negative(table)
    return table


def _ways_to_name(segment: str, other_names: Mapping[str, list[list[str]]]) -> list[list[str]]:
    """These are the columns that `improve --by` writes, and those of the log."""
    taken = ["state", "action", "probability", *(name for (name,) in other_names["probability"])]
    if segment.casefold() in taken:
        return [[f"by_{segment}"]]
    return [[segment], segment.split("|")]


def _rows_for(segment: tuple[str, Label], table: Batch, *, may_be_none: bool) -> Batch:
    column, label = segment
    named = table.frame[_SEGMENT]
    is_own = named.is_null().to_numpy() if label is None else codes_of(named, pl.Series([label])) == 0
    if not is_own.any() and not may_be_none:
        others = ", ".join(map(quoted, as_text(named).drop_nulls().unique(maintain_order=True).head(8)))
        own = "a blank" if label is None else quoted(label)
        raise InputError(
            f"The policy has no rows for {own} in its column {quoted(column)}, which has {others}. To do as the log "
            "did there, pass `--elsewhere logged`."
        )
    return table.filter(is_own)


def check_not_negative(table: Batch) -> None:
    named = table.frame["state"]
    table.refuse(table.frame["probability"] < 0, lambda row: f"state {quoted(named[row])} has a negative probability.")


def check_sums_to_one(state: Ints, chances: Floats, labels: pl.Series, hint: str = "") -> Floats:
    """Return the total of each state, which is 0 for one that has no row."""
    total = sum_by(state, chances, len(labels))
    if (np.abs(total[state] - 1) > 1e-9).any():
        is_off = misses_one(chances, state, len(labels)) & (total > 0)
        if is_off.any():
            faulty = int(is_off.argmax())
            label = quoted(labels[faulty])
            raise InputError(
                f"The policy's probabilities for state {label} sum to {total[faulty]:.12g}, not 1. Mend them, or give "
                f"the rest to another action. A row with no probability counts as 1. {hint}".rstrip()
            )
    return total


def codes_of(named: pl.Series, known: pl.Series) -> Ints:
    """Return the place of each label among the known ones, or UNKNOWN."""
    distinct = Labels()
    own = distinct.encode(_typed_like(known, named))
    places = Positions(to_python(known))
    found = (places.get(label) for label in to_python(distinct.series))
    return np.array([UNKNOWN if place is None else place for place in [*found, None]], np.int64)[own]


def _typed_like(known: pl.Series, named: pl.Series) -> pl.Series:
    """A text file spells fractions and times in many ways, so they are compared by value."""
    if named.dtype == pl.String and known.dtype.is_float():
        return named.cast(known.dtype, strict=False)
    if named.dtype == pl.String and isinstance(known.dtype, pl.Datetime):
        with suppress(pl.exceptions.ComputeError):  # none of them is a time
            return named.str.to_datetime(time_zone=known.dtype.time_zone, strict=False)
    return named


def is_by_state(source: object) -> TypeGuard[ByState]:
    """Tell {state: …} from a table, which as a dict has a column 'state'."""
    return isinstance(source, Mapping) and np.ndim(source.get("state", 0)) == 0


def _as_source(policy: Policy, names: PolicyAxes) -> TableSource:
    if isinstance(policy, Solution):
        if policy.policy is None:
            raise InputError("This solution has no policy. Take one that was found with `--optimal`.")
        policy = np.array([None if action == NO_ROW else action for action in policy.policy.tolist()])
    if isinstance(policy, pl.Series) or (
        isinstance(policy, list | tuple) and not isinstance(next(iter(policy), 0), dict | os.PathLike)
    ):
        return _columns(names.by_state(policy, "policy"), names)
    if isinstance(policy, np.ndarray):
        return _columns(names.by_state(policy.tolist(), "policy"), names)
    if is_series(policy):
        return _columns(dict(policy.items()), names)
    if callable(policy):
        return _columns(dict(zip(to_python(names.asked), map(policy, names.as_observed()), strict=True)), names)
    return _columns(policy, names) if is_by_state(policy) else cast(TableSource, policy)


def _with_types(texts: pl.Series) -> list[Label]:
    """A code such as 007 stays text."""
    if texts.str.to_lowercase().is_in(["true", "false"]).all():
        return (texts.str.to_lowercase() == "true").to_list()
    for dtype in (pl.Int64, pl.Float64):
        numbers = texts.cast(dtype, strict=False)
        if not numbers.has_nulls() and not texts.str.contains(r"^0\d").any():
            return numbers.to_list()
    return texts.to_list()


def _is_a_point(state: Label) -> bool:
    if not isinstance(state, tuple):
        return False
    return any(isinstance(part, float) for part in state) and not any(isinstance(part, str) for part in state)


def _columns(policy: ByState, names: PolicyAxes) -> dict[str, list[object]]:
    columns: dict[str, list[object]] = {"state": [], "action": [], "probability": []}
    in_order = cache(lambda count: names.in_order(names.actions, count, _NEEDS_CHANCES))
    are_compound = names.has_compound_actions
    for state, actions in policy.items():
        if isinstance(actions, set):
            raise InputError(f"The policy has a set for state {quoted(state)}. Give an action, or {{action: chance}}.")
        if isinstance(actions, list | tuple | np.ndarray) and not are_compound:
            entries = np.ravel(actions).tolist()
            is_an_action = len(entries) == 1 and (len(names.actions) > 1 or not np.ndim(actions))
            actions = entries[0] if is_an_action else dict(zip(in_order(len(entries)), entries, strict=True))
        if not isinstance(actions, Mapping):
            actions = {key_of(actions) if isinstance(actions, list | np.ndarray) else actions: 1.0}
        for action, chance in actions.items():
            columns["state"].append(state)
            columns["action"].append(action)
            columns["probability"].append(chance)
    return columns
