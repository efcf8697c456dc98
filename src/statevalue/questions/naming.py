"""Finds the states that a user names."""

import os
from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Any, TypeAlias, cast

import numpy as np
import polars as pl

from statevalue._support.arrays import Floats, Ints
from statevalue._support.labels import as_text, name_of, to_python
from statevalue.counts.evidence import Evidence
from statevalue.errors import InputError, quoted, suggestion
from statevalue.logs.history import last_states
from statevalue.logs.states import among
from statevalue.tables.kinds import TableSource
from statevalue.tables.small import read_small
from statevalue.tables.typed import is_table

Start: TypeAlias = Hashable | Mapping[Any, float] | TableSource | None

_LABELS_SEARCHED = 10_000


class Names:
    def __init__(self, evidence: Evidence) -> None:
        self.labels = evidence.states.labels
        self._is_terminal = evidence.states.absorbing.is_terminal
        self._has_history = evidence.history > 1

    @cached_property
    def plain(self) -> pl.Series:
        """Each state's label without its history."""
        if not self._has_history:
            return self.labels
        return as_text(self.labels).zip_with(pl.Series(self._is_terminal), last_states(self.labels))

    def quoted(self, code: int | np.integer[Any]) -> str:
        return quoted(to_python(self.labels.slice(int(code), 1))[0])

    def all_of(self, name: object, option: str) -> Ints:
        """With a history, a plain state names every history that ends in it."""
        found = np.flatnonzero(among(self.plain, [name_of(name)]))
        if found.size:
            return found
        return np.array([self.one(name, option)])

    def one(self, name: object, option: str) -> int:
        found = np.flatnonzero(among(self.labels, [name_of(name)]))
        if found.size:
            return int(found[0])
        known = as_text(self.plain.head(_LABELS_SEARCHED)).unique(maintain_order=True).to_list()
        hint = suggestion(name_of(name), known) or f" States include {', '.join(map(quoted, known[:8]))}."
        raise InputError(f"`--{option}` names {quoted(name)}, which is no state.{hint}")

    def starts(self, start: Start) -> Floats:
        """Take a state, {state: number} or a table of `state,probability`. Return how many start in each state."""
        is_a_file = isinstance(start, str | os.PathLike) and os.path.isfile(start)
        is_by_state = isinstance(start, Mapping) and np.isscalar(start.get("state", 0))
        named: list[tuple[object, object]] = [(start, 1.0)]
        if is_by_state or type(start).__name__ == "Series":
            named = list(cast(Mapping[object, object], start).items())
        elif is_table(start) or (is_a_file and not among(self.labels, [str(start)]).any()):
            table = read_small(cast(TableSource, start), ["state"], {"probability": None}).frame
            named = list(zip(to_python(table["state"]), table["probability"], strict=True))
        code_of = dict(zip(as_text(self.labels), range(len(self.labels)), strict=True)) if len(named) > 1 else {}
        counts = np.zeros(len(self.labels))
        for name, number in named:
            if not isinstance(number, int | float | np.number) or not 0 <= number < np.inf:
                raise InputError(f"`--start` gives {quoted(name)} {quoted(number)}, which is no number of 0 or more.")
            counts[code_of.get(name_of(name)) or self.one(name, "start")] += number
        if not counts.any():
            raise InputError("`--start` gives no state a number above 0.")
        return counts
