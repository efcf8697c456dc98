"""The states of a log or a model: their labels, and which of them are terminal or goals."""

import difflib
from dataclasses import dataclass

import numpy as np
import polars as pl

from statevalue._support.arrays import Flags, Ints, grown
from statevalue._support.labels import Labels, as_text
from statevalue.errors import InputError, quoted
from statevalue.logs.options import TableOptions


@dataclass(frozen=True)
class Rules:
    """What the steps alone do not say."""

    is_terminal: Flags  # goals included
    is_goal: Flags
    reward_on_arrival: bool = False


class States:
    def __init__(self, options: TableOptions) -> None:
        self._labels = Labels()
        self._options = options
        # Each has a spare false entry at the end, which a blank's code of −1 selects.
        self.is_goal: Flags = np.zeros(1, bool)
        self.is_terminal: Flags = np.zeros(1, bool)  # goals included

    def __len__(self) -> int:
        return len(self._labels)

    @property
    def labels(self) -> pl.Series:
        return self._labels.series

    def encode(self, column: pl.Series, *, strip: bool = False) -> Ints:
        known = len(self)
        codes = self._labels.encode(column, strip=strip)
        self.is_goal, self.is_terminal = grown(self.is_goal, len(self) + 1), grown(self.is_terminal, len(self) + 1)
        if len(self) > known and (self._options.goals or self._options.terminals):
            new = self.labels[known:]
            self.is_goal[known : len(self)] = _among(new, self._options.goals)
            self.is_terminal[known : len(self)] = _among(new, self._options.goals + self._options.terminals)
        return codes

    def rules(self, reward_on: str) -> Rules:
        return Rules(self.is_terminal[: len(self)], self.is_goal[: len(self)], reward_on == "arrive")

    def check_named_labels(self) -> list[str]:
        """Refuse a goal or terminal label that looks mistyped. Return a note for any other that never occurs."""
        notes = []
        for option, names in (("goal", self._options.goals), ("terminal", self._options.terminals)):
            absent = [name for name in names if not _among(self.labels, [name]).any()]
            for name in absent:
                spelled = {label.casefold(): label for label in as_text(self.labels).head(100_000)}
                if len(absent) < len(names) and name.casefold() not in spelled:
                    notes.append(f"The `--{option}` label {quoted(name)} never occurs.")
                    continue
                similar = difflib.get_close_matches(name.casefold(), spelled, 1)
                examples = ", ".join(map(quoted, list(spelled.values())[:8]))
                hint = f"Did you mean {quoted(spelled[similar[0]])}?" if similar else f"States include {examples}."
                raise InputError(f"The `--{option}` label {quoted(name)} never occurs as a state. {hint}")
        return notes

    def lookalike_notes(self) -> list[str]:
        """Point out labels that differ only in letter case, which is more often a slip than a choice."""
        if self.labels.dtype != pl.String or (folded := self.labels.str.to_lowercase()).equals(self.labels):
            return []
        if not (twins := folded.is_duplicated()).any():
            return []
        first, second = self.labels.filter(folded == folded.filter(twins)[0]).head(2)
        return [f"{quoted(first)} and {quoted(second)} are different states. If they are one, spell them alike."]


def _among(labels: pl.Series, names: list[str]) -> Flags:
    if labels.dtype.is_numeric():
        names = [name.removesuffix(".0") for name in names]
    return as_text(labels).is_in([*names, *(name.strip() for name in names)]).to_numpy()
