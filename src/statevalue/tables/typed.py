"""Tables whose columns have types: Parquet files, data frames and dicts of columns."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from statevalue.errors import InputError
from statevalue.tables.batch import Batch


class Lazy:
    """A Polars query, such as a scan of a Parquet file."""

    is_text = False
    separator: str | None = None

    def __init__(self, query: pl.LazyFrame, name: str, rows: int | None = None) -> None:
        self.name, self._query, self.rows = name, query, rows
        self.columns = query.collect_schema().names()

    def batches(self, columns: list[str], rows: int) -> Iterator[Batch]:
        done = 0
        try:
            for frame in self._query.select(pl.selectors.by_name(columns)).collect_batches(chunk_size=rows):
                if frame.height:
                    share_read = (done + frame.height) / self.rows if self.rows else 0.0
                    yield Batch(frame, partial(_locate, self.name, done + 1), share_read)
                done += frame.height
        except pl.exceptions.PolarsError as error:
            raise InputError(f"{self.name} cannot be read: {_first_line(error)}") from None


def parquet(path: Path, name: str) -> Lazy:
    try:
        query = pl.scan_parquet(path, glob=False)
        return Lazy(query, name, query.select(pl.len()).collect().item())
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{name} is not a whole Parquet file ({_first_line(error)}). Write it again.") from None


class InMemory:
    """A pandas or Polars frame, an Arrow table, or a dict of columns. Only the columns asked for are converted."""

    is_text = False
    separator: str | None = None

    def __init__(self, table: Any, name: str = "the table") -> None:
        self.name = name
        self._column: Callable[[str], Any]
        if isinstance(table, Mapping) or hasattr(table, "iloc"):
            keys = list(table.keys())
            self.columns = [str(key) for key in keys]
            self._column = lambda name: table[keys[self.columns.index(name)]]
        else:
            frame = table if isinstance(table, pl.DataFrame) else pl.DataFrame(table)
            self.columns, self._column = frame.columns, frame.get_column

    def batches(self, columns: list[str], rows: int) -> Iterator[Batch]:
        series = [to_series(name, self._column(name)) for name in columns]
        if len({len(column) for column in series}) > 1:
            lengths = ", ".join(f"{column.name!r} has {len(column):,}" for column in series)
            raise InputError(f"The columns need one entry for each step, but {lengths}.")
        frame = pl.DataFrame(series)
        for start in range(0, frame.height, rows):
            piece = frame.slice(start, rows)
            yield Batch(piece, partial(_locate, self.name, start + 1), (start + piece.height) / frame.height)


class Pieces:
    """A table that comes as a series of frames, such as the partitions of a Dask DataFrame."""

    name = "the table"
    is_text = False
    separator: str | None = None

    def __init__(self, first: Any, again: Callable[[], Iterable[Any]]) -> None:
        self.columns, self._again = InMemory(first).columns, again

    @classmethod
    def once(cls, frames: Iterator[Any]) -> "Pieces":
        first: Any = next(frames, {})
        unread = [[first]]

        def again() -> Iterable[Any]:
            if not unread:
                raise InputError("A stream of frames can be read only once, so its rows must be in order of time.")
            return chain(unread.pop(), frames)

        return cls(first, again)

    def batches(self, columns: list[str], rows: int) -> Iterator[Batch]:
        for number, frame in enumerate(self._again(), 1):
            for batch in InMemory(frame, f"frame {number}").batches(columns, rows):
                yield Batch(batch.frame, batch.locate, 0.0)


def to_series(name: str, values: Any) -> pl.Series:
    """Convert one column from any of the usual containers."""
    if isinstance(values, pl.Series):
        return values.alias(name)
    if isinstance(values, str) or not hasattr(values, "__len__"):
        raise InputError(f"The column {name!r} must be a list or an array, with one entry for each step.")
    if hasattr(values, "iloc"):
        if isinstance(values.dtype, np.dtype) and values.dtype != object:
            values = values.to_numpy()
        elif getattr(values.dtype, "storage", None) == "pyarrow":
            return pl.Series(name, values)
        else:  # Polars needs pyarrow for these, and pandas' users may not have it
            values = values.astype(object).where(values.notna(), None).tolist()
    if isinstance(values, np.ndarray) and values.dtype.kind == "M" and values.dtype != "M8[ns]":
        values = values.astype("M8[us]")
    if isinstance(values, np.ndarray) and values.dtype.kind == "m" and values.dtype != "m8[ns]":
        values = values.astype("m8[us]")
    if isinstance(values, np.ndarray) and values.ndim > 2:
        values = values.reshape(len(values), -1)
    if isinstance(values, list | tuple) or (isinstance(values, np.ndarray) and values.dtype == object):
        return _from_objects(name, list(values))
    return pl.Series(name, values)


def _from_objects(name: str, values: list[Any]) -> pl.Series:
    kinds = set(map(type, values))
    if not kinds <= {int, str, bool, type(None)}:
        values = [_plain(value) for value in values]
    if kinds & {list, tuple, np.ndarray}:
        parts = {type(part) for value in values if isinstance(value, list) for part in value}
        if float in parts and parts <= {int, float, bool}:  # Polars would take the type of the first row
            return pl.Series(name, values, pl.List(pl.Float64), strict=False)
    return pl.Series(name, values, strict=False)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, tuple | list):
        return [part.item() if isinstance(part, np.generic) else part for part in value]
    return None if value != value else value


def _locate(name: str, first_row: int, row: int) -> str:
    return f"{name}, row {first_row + row}"


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
