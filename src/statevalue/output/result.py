"""The value of each state, and what was read to get it."""

import html
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from copy import copy
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, cast

import numpy as np
import polars as pl

from statevalue._support.arrays import Array, Floats
from statevalue._support.forks import check_polars_works
from statevalue._support.labels import Label, Positions, sort_order, text_of, to_python
from statevalue._support.summary import Summary
from statevalue._support.threads import read_ahead
from statevalue.errors import InputError, quoted
from statevalue.logs.schema.spans import Span
from statevalue.markov.criterion import HorizonName
from statevalue.output.formatting import ShownColumn, shown_columns
from statevalue.tables.formats.typed import UserData, to_series

if TYPE_CHECKING:
    import pandas as pd

ROWS_SHOWN = 25

_IN_UNITS_OF_VALUE = ("value", "changed", "difference", "advantage", "effect")


class Tabular:
    """A result that is a table with a summary. It prints well, in a console and in a notebook."""

    is_chance = False  # values are chances, and are shown as percentages

    def __init__(self, table: pl.DataFrame, summary: Summary, title: str) -> None:
        self._table = table
        self.summary = summary
        self.title = title

    def __len__(self) -> int:
        return self._table.height

    @property
    def chance_columns(self) -> Collection[str]:
        return _IN_UNITS_OF_VALUE if self.is_chance else ()

    def to_polars(self) -> pl.DataFrame:
        return self._table.clone()

    def pieces(self) -> Iterator[pl.DataFrame]:
        """Yield the table in order, in pieces. A table with a row for each step is then never in memory whole."""
        yield self.to_polars()

    def to_pandas(self) -> "pd.DataFrame":
        import pandas as pd

        # Built from plain arrays, because Polars' own conversion needs pyarrow.
        return pd.DataFrame({column.name: _plain_cells(column) for column in self._table})

    def preview(self, rows: int = ROWS_SHOWN) -> tuple[pl.DataFrame, str]:
        """Return the rows most worth showing, and a line that says which were left out."""
        left_out = ""
        if len(self) > rows:
            left_out = f"The first {rows} of {len(self):,} rows."
        return self._head(rows), left_out

    def _head(self, rows: int) -> pl.DataFrame:
        pieces = []
        for piece in self.pieces():
            pieces.append(piece)
            if sum(map(len, pieces)) >= rows:
                break
        return pl.concat(pieces).head(rows)

    def __repr__(self) -> str:
        check_polars_works()
        table, left_out = self.preview()
        columns = [_padded_cells(column) for column in shown_columns(table, self.chance_columns)]
        rows = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
        lines = [self.title, *rows, left_out, str(self.summary)]
        return "\n".join(line for line in lines if line)

    def _repr_html_(self) -> str:
        check_polars_works()
        table, left_out = self.preview()
        columns = [_html_cells(column) for column in shown_columns(table, self.chance_columns)]
        head, *rows = [f"<tr>{''.join(row)}</tr>" for row in zip(*columns, strict=True)]
        lines = [left_out, *str(self.summary).splitlines()]
        below = "<br>".join(html.escape(line) for line in lines if line)
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><b>{html.escape(self.title)}</b><table><thead>{head}</thead>'
            f"<tbody>{''.join(rows)}</tbody></table><small>{below}</small></div>"
        )


class Keyed(Tabular):
    """`result[label]` is the main figure of that label's row, or NaN if it has none."""

    _key: ClassVar[str] = "state"
    _figure: ClassVar[str] = "value"
    _row_of_several: ClassVar[Literal["first", "last"]] = "first"

    @cached_property
    def _positions(self) -> Positions:
        return Positions(to_python(self._rows_by_label[self._key]))

    @cached_property
    def _rows_by_label(self) -> pl.DataFrame:
        return self._table.unique(self._key, keep=self._row_of_several, maintain_order=True)

    def __getitem__(self, label: object) -> float:
        row = self._positions.get(label)
        if row is None:
            raise KeyError(label)
        figure = self._rows_by_label[self._figure][row]
        return np.nan if figure is None else float(figure)

    def __contains__(self, label: object) -> bool:
        return self._positions.get(label) is not None

    def __iter__(self) -> Iterator[Label]:
        return iter(self._positions.labels)

    def preview(self, rows: int = ROWS_SHOWN) -> tuple[pl.DataFrame, str]:
        ranked = self._table.sort(pl.col(self._figure).abs(), descending=True, nulls_last=True, maintain_order=True)
        if len(self) <= rows:
            return ranked, ""
        return ranked.head(rows), f"The {rows} largest of {len(self):,} rows."


class Streamed(Tabular):
    """A table whose rows are made when they are asked for."""

    def __init__(self, make: Callable[[], Iterator[pl.DataFrame]], rows: int, summary: Summary, title: str) -> None:
        self._make = make
        self._rows = rows
        self.summary = summary
        self.title = title

    @cached_property
    def _table(self) -> pl.DataFrame:  # type: ignore[override]
        check_polars_works()
        return pl.concat(self._make())

    def __len__(self) -> int:
        return self._rows

    def pieces(self) -> Iterator[pl.DataFrame]:
        check_polars_works()
        return read_ahead(self._make(), len)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Tabular, (self._table, self.summary, self.title)


def _plain_cells(column: pl.Series) -> Array | list[Label]:
    if column.dtype.is_nested():
        return to_python(column)
    return column.to_numpy()


def _padded_cells(column: ShownColumn) -> list[str]:
    name, cells, _ = column.padded()
    width = max(map(len, [name, *cells]))
    return [cell.ljust(width) for cell in [name, *cells]]


def _html_cells(column: ShownColumn) -> list[str]:
    style = f'style="text-align:{column.alignment}"'
    head = f"<th {style}>{html.escape(column.name)}</th>"
    body = [f"<td {style}>{html.escape(cell.strip() if column.is_number else cell)}</td>" for cell in column.cells]
    return [head, *body]


def with_horizons(tables: Mapping[Any, pl.DataFrame], after: str) -> pl.DataFrame:
    """Interleave tables that have the same rows, and add the column `horizon`."""
    marked = [
        table.clone().insert_column(table.get_column_index(after) + 1, _named(horizon).alias("horizon"))
        for horizon, table in tables.items()
    ]
    return pl.concat(marked, how="vertical_relaxed")[
        np.arange(len(marked) * marked[0].height).reshape(len(marked), -1).T.ravel()
    ]


def _named(horizon: HorizonName) -> pl.Expr:
    return pl.lit(horizon, pl.Int64 if isinstance(horizon, int) else None)


def shortest_first(horizons: Iterable[HorizonName]) -> list[HorizonName]:
    return sorted(horizons, key=lambda name: Span.parse("horizon", name).size)


class Result(Tabular):
    """One row for each state, in order of label. `result[state]` is a value, or NaN if the state has none."""

    def __init__(
        self,
        labels: pl.Series,
        columns: Mapping[str, Array | pl.Series],
        summary: Summary,
        title: str,
        *,
        error_bound: float = np.nan,
        start_value: float = np.nan,
    ) -> None:
        table = pl.DataFrame({"state": labels, **columns}, nan_to_null=True)
        self.order = sort_order(labels)  # for each row of the table, its index in `labels`
        if (np.diff(self.order) < 0).any():
            table = table[self.order]
        super().__init__(table, summary, title)
        self.error_bound = error_bound
        self.start_value = start_value
        self.action_values: Result | None = None  # of a known model with actions
        self._by_horizon: dict[HorizonName, Self] = {}

    @classmethod
    def stacked(cls, by_horizon: Mapping[Any, Self], title: str) -> Self:
        """Return one result with a row for each state and horizon. All else in it is the longest horizon's."""
        horizons = shortest_first(by_horizon)
        whole = copy(by_horizon[horizons[-1]])
        whole._table = with_horizons({horizon: by_horizon[horizon]._table for horizon in horizons}, after="state")
        whole._by_horizon = {horizon: by_horizon[horizon] for horizon in horizons}
        whole.title = title
        for cached in ("states", "_positions"):
            vars(whole).pop(cached, None)
        return whole

    @property
    def horizons(self) -> list[Any]:
        """Empty unless there are several."""
        return list(self._by_horizon)

    def at(self, horizon: HorizonName) -> Self:
        """Return the result for one of several horizons."""
        check_polars_works()
        if isinstance(horizon, str):
            horizon = Span.parse("horizon", horizon).short
        if horizon not in self._by_horizon:
            raise InputError(
                f"This result has no horizon {quoted(horizon)} among several. Its own are {self.horizons}."
            )
        return self._by_horizon[horizon]

    @cached_property
    def states(self) -> list[Label]:
        return to_python(self._table["state"])

    @property
    def values(self) -> Floats:
        return self._table["value"].to_numpy(writable=True)

    @cached_property
    def _positions(self) -> Positions:
        return Positions(self.states)

    def row_of(self, state: object) -> int | None:
        """Return the state's row in the table, or None if it has none."""
        labels = self._table["state"]
        if getattr(labels.dtype, "time_unit", None) == "ns" and type(state).__name__ in ("Timestamp", "Timedelta"):
            return labels.to_physical().index_of(cast(UserData, state).value)  # Python's own times drop nanoseconds
        row = self._positions.get(state)
        if row is None and (isinstance(state, tuple) or type(state).__name__ == "Period"):
            held = to_series("state", [state])  # a column holds (1, "a") as ("1", "a"), and a period as its start
            if held.dtype in (pl.List(pl.String), pl.Datetime):
                return self._positions.get(to_python(held)[0])
        return row

    def _row_of_action(self, pair: object) -> int | None:
        """A table by action has a row for each pair of state and action."""
        if not isinstance(pair, tuple) or len(pair) != 2:
            return None
        return self._pairs.get(text_of(pair))

    @cached_property
    def _pairs(self) -> dict[str, int]:
        pairs = zip(self.states, to_python(self._table["action"]), strict=True)
        return {text_of(pair): row for row, pair in enumerate(pairs)}

    def __getitem__(self, state: object) -> float:
        row = self._row_of_action(state) if "advantage" in self._table.columns else self.row_of(state)
        if row is None:
            raise KeyError(state)
        value = self._table["value"][row]
        if value is None:
            return np.nan
        return float(value)

    def __contains__(self, state: object) -> bool:
        if "advantage" in self._table.columns and self._row_of_action(state) is not None:
            return True
        return self.row_of(state) is not None

    def __iter__(self) -> Iterator[Label]:
        return iter(self.states)

    def preview(self, rows: int = ROWS_SHOWN) -> tuple[pl.DataFrame, str]:
        if "visits" not in self._table.columns:
            return super().preview(rows)
        table = self._table.sort("visits", descending=True, maintain_order=True).head(rows)
        left_out = ""
        if len(self) > rows:
            left_out = f"The {rows} most visited of {len(self):,} states."
        if len(self) > rows and self.horizons:
            left_out = f"The first {rows} of {len(self):,} rows, by how often their state was visited."
        return without_the_obvious(table), left_out


def without_the_obvious(table: pl.DataFrame) -> pl.DataFrame:
    if "imputed" in table.columns and not table["imputed"].max():
        table = table.drop("imputed")
    if "lower" in table.columns:
        table = table.drop("stderr")  # the interval says it better
    return table
