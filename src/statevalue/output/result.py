"""The value of each state, and what was read to get it."""

import html
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from statevalue._support.arrays import Array, Floats
from statevalue._support.labels import Positions, sort_order, to_python
from statevalue._support.summary import Summary
from statevalue.output.formatting import shown_columns

if TYPE_CHECKING:
    import pandas as pd

ROWS_SHOWN = 25


class Tabular:
    """A result that is a table with a summary. It prints well, in a console and in a notebook."""

    def __init__(self, table: pl.DataFrame, summary: Summary, title: str) -> None:
        self._table, self.summary, self.title = table, summary, title

    def __len__(self) -> int:
        return self._table.height

    def to_polars(self) -> pl.DataFrame:
        return self._table.clone()

    def to_pandas(self) -> "pd.DataFrame":
        import pandas as pd

        # Built from plain arrays, because Polars' own conversion needs pyarrow.
        return pd.DataFrame({c.name: to_python(c) if c.dtype.is_nested() else c.to_numpy() for c in self._table})

    def preview(self, rows: int = ROWS_SHOWN) -> tuple[pl.DataFrame, str]:
        """Return the rows most worth showing, and a line that says which were left out."""
        return self._table.head(rows), f"The first {rows} of {len(self):,} rows." if len(self) > rows else ""

    def __repr__(self) -> str:
        table, left_out = self.preview()
        columns = []
        for name, cells, is_number in shown_columns(table):
            width = max(map(len, [name, *cells]))
            columns.append([cell.rjust(width) if is_number else cell.ljust(width) for cell in [name, *cells]])
        lines = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
        return "\n".join(filter(None, [self.title, *lines, left_out, str(self.summary)]))

    def _repr_html_(self) -> str:
        table, left_out = self.preview()
        columns = [
            [
                f'<{tag} style="text-align:{"right" if is_number else "left"}">{html.escape(cell)}</{tag}>'
                for tag, cell in [("th", name), *(("td", cell) for cell in cells)]
            ]
            for name, cells, is_number in shown_columns(table)
        ]
        head, *rows = (f"<tr>{''.join(row)}</tr>" for row in zip(*columns, strict=True))
        below = "<br>".join(map(html.escape, filter(None, [left_out, *str(self.summary).splitlines()])))
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><b>{html.escape(self.title)}</b><table><thead>{head}</thead>'
            f"<tbody>{''.join(rows)}</tbody></table><small>{below}</small></div>"
        )


class Result(Tabular):
    """One row for each state, in order of label. `result[state]` is a value, or NaN if the state has none."""

    def __init__(
        self, labels: pl.Series, columns: Mapping[str, Array | pl.Series], summary: Summary, title: str
    ) -> None:
        table = pl.DataFrame({"state": labels, **columns}, nan_to_null=True)
        self._order = sort_order(labels)
        super().__init__(table[self._order], summary, title)
        self.error_bound = self.start_value = np.nan

    @cached_property
    def states(self) -> list[Any]:
        return to_python(self._table["state"])

    @property
    def values(self) -> Floats:
        return self._table["value"].to_numpy(writable=True)

    @cached_property
    def _positions(self) -> Positions:
        return Positions(self.states)

    def __getitem__(self, state: Any) -> float:
        if (place := self._positions.get(state)) is None:
            raise KeyError(state)
        value = self._table["value"][place]
        return np.nan if value is None else float(value)

    def __contains__(self, state: Any) -> bool:
        return self._positions.get(state) is not None

    def __iter__(self) -> Iterator[Any]:
        return iter(self.states)

    def preview(self, rows: int = ROWS_SHOWN) -> tuple[pl.DataFrame, str]:
        if "visits" not in self._table.columns:
            return super().preview(rows)
        table = self._table.sort("visits", descending=True, maintain_order=True).head(rows)
        if "imputed" in table.columns and not table["imputed"].max():
            table = table.drop("imputed")
        table = table.drop("stderr") if "lower" in table.columns else table  # the interval says it better
        return table, f"The {rows} most visited of {len(self):,} states." if len(self) > rows else ""


def notes_column(size: int, notes: Mapping[str, Array]) -> pl.Series:
    """Give each state the first note whose mask marks it."""
    which = np.select([*notes.values(), np.ones(size, bool)], range(len(notes) + 1))
    return pl.Series("note", [*notes, None], pl.String).gather(which)
