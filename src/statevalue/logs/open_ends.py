"""The rows at which a piece of a log can join other pieces. Stored counts and `partial_fit` both resume from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from statevalue._support.arrays import Flags, Ints
from statevalue.errors import InputError
from statevalue.logs.rows import ChosenRows, Rows
from statevalue.storage.packing import Fields


@dataclass(frozen=True, eq=False)
class SampledRows:
    """All the rows of some episodes, with the same columns as the open ends."""

    rows: pl.DataFrame
    thinnings: int  # 0 if no row is missing


@dataclass(frozen=True, eq=False)
class OpenEnds:
    """Read again beside the next piece, these rows give the steps that join the two.

    `rows` has a column for each role, by episode and in order, with labels and ids as the log had them. `source`
    tells apart sources whose episodes are separate. A row marked `context` has given its step already, and is here
    only to show its neighbours where they stand.
    """

    name: str
    roles: list[str]
    rows: pl.DataFrame
    time_kind: str | None  # None if it is not known
    flag_varies: bool = False  # `terminated` was seen to change within an episode
    blanked_words: Sequence[str] = ()  # such as NA, if they were taken for blank next states
    sample: SampledRows | None = None  # only counts have one

    def by_source(self, history: int) -> list[pl.DataFrame]:
        """Split the rows, and mark as `relied_on` each one that is context, or in the history of one that is."""
        relied_on = pl.col("context")
        if history > 1:
            episode = [name for name in ("source", "episode") if name in self.rows.columns]
            relied_on = relied_on.cast(pl.Int8).cum_max(reverse=True).over(episode).cast(pl.Boolean)
        return self.rows.with_columns(relied_on=relied_on).partition_by("source", maintain_order=True)

    def to_fields(self) -> Fields:
        return {
            "name": self.name,
            "roles": self.roles,
            "rows": self.rows.to_dict(),
            "time_kind": self.time_kind,
            "flag_varies": self.flag_varies,
            "blanked_words": list(self.blanked_words),
        }

    @classmethod
    def from_fields(cls, fields: Fields) -> Self:
        fields = dict(fields)
        rows = pl.DataFrame(fields.pop("rows"))
        return cls(rows=rows, **fields)


class _PositionSet:
    """Positions are added in order. One thread may add while another asks about earlier ones."""

    def __init__(self) -> None:
        self._positions: Ints = np.zeros(0, np.int64)

    def __bool__(self) -> bool:
        return bool(self._positions.size)

    def add(self, positions: Ints) -> None:
        self._positions = np.append(self._positions, positions)

    def holds(self, positions: Ints) -> Flags:
        known = self._positions
        if not known.size or not positions.size or positions.min() > known[-1]:
            return np.zeros(len(positions), bool)
        return np.equal(known.take(np.searchsorted(known, positions), mode="clip"), positions)


class Resumed:
    """What the steps that were settled earlier imply for the rows that are resumed."""

    def __init__(self) -> None:
        self.context = _PositionSet()  # the rows that give no step again
        self._relied_on = _PositionSet()  # the rows that a settled step took to be followed by the next one

    def add(self, positions: Ints, *, is_context: Flags, is_relied_on: Flags) -> None:
        self.context.add(positions[is_context])
        self._relied_on.add(positions[is_relied_on])

    def check_unbroken(self, earlier: Rows, later: ChosenRows) -> None:
        """Refuse a row that comes between two that a settled step took to be neighbours."""
        if not self._relied_on:
            return
        if (self._relied_on.holds(earlier.position) & (later.position != earlier.position + 1)).any():
            raise InputError(
                "An episode has rows from the midst of a period that stored counts cover already. Counts can be "
                "joined only to what came before or after them, so count these logs together."
            )
