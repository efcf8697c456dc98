"""Models that are a square table, with a row and a column for each state."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

from statevalue._support.labels import as_text, text_of
from statevalue.errors import InputError, quoted
from statevalue.solvers.labelled import FromPandas, is_from_pandas
from statevalue.tables.batch import Batch, Table
from statevalue.tables.cells import is_blank

_ROWS_IN_A_GLANCE = 1000
_CELLS_AT_ONCE = 1 << 20
_NOTHING = ["-", "–", "—", "."]
_TOTALS = ("total", "sum", "all")


class Square:
    """Shows it as a table of `state,next_state,probability[,reward]`."""

    def __init__(self, table: Table) -> None:
        self.name = table.name
        self.separator = table.separator
        self.is_text = table.is_text
        self._table = table
        self._labels, *others = table.columns
        self._rewards = [name for name in others if name.strip().casefold() == "reward"]
        self._targets = [name for name in others if name not in self._rewards]
        self.columns = ["state", "next_state", "probability", *["reward"] * bool(self._rewards)]

    @property
    def encoding(self) -> str | None:
        return self._table.encoding

    def batches(self, columns: list[str], rows: int) -> Iterator[Batch]:
        names = pl.Series([name.removesuffix(".0") for name in self._targets])
        for batch in self._table.batches(self._table.columns, _CELLS_AT_ONCE // len(names) + 1):
            frame = batch.frame
            states = as_text(frame[self._labels])
            _check_are_no_totals(self.name, states.tail(1).append(names.tail(1)))
            cells = frame.select(self._targets)
            if set(cells.dtypes) <= {pl.Float64, pl.Int64}:
                chances = pl.Series(cells.to_numpy().ravel(), dtype=pl.Float64).fill_nan(0)
            else:  # text keeps the digits of single precision as they are
                text = pl.concat(cells.cast(pl.String).get_columns())[
                    np.arange(cells.height * cells.width).reshape(cells.width, -1).T.ravel()
                ]
                chances = text.set(
                    pl.Series(is_blank(text)) | text.str.strip_chars().is_in(_NOTHING).fill_null(True), "0"
                )
            row = np.arange(frame.height).repeat(len(names))
            long = {"state": states[row], "next_state": names[np.tile(np.arange(len(names)), frame.height)]}
            long["probability"] = chances
            if self._rewards:
                long["reward"] = frame[self._rewards[0]][row]
            yield Batch(pl.DataFrame(long).select(columns), partial(_locate, batch, len(names)), batch.share_read)


def _check_are_no_totals(name: str, labels: pl.Series) -> None:
    totals = labels.filter(labels.str.strip_chars().str.to_lowercase().is_in(_TOTALS))
    if len(totals):
        raise InputError(f"In {name}, {quoted(totals[0])} looks like a total, which is no state. Delete or rename it.")


def _locate(batch: Batch, width: int, cell: int) -> str:
    return batch.locate(cell // width)


def is_square(table: Table) -> bool:
    """It is if its first column names some of the others."""
    names = {name.strip().casefold().replace(" ", "_") for name in table.columns}
    if len(names) < 2 or "next_state" in names:
        return False
    first = next(table.batches(table.columns[:1], _ROWS_IN_A_GLANCE), None)
    if first is None or first.frame.dtypes[0].is_nested():
        return False
    labels = as_text(first.frame.to_series()).str.strip_chars()
    return bool(labels.is_in([name.removesuffix(".0") for name in table.columns[1:]]).any())


def with_labels_first(frame: FromPandas) -> FromPandas:
    """A square pandas frame has its rows' labels in its index."""
    if not is_from_pandas(frame) or frame.ndim != 2:
        return frame
    if not set(map(text_of, frame.index)) & set(map(text_of, frame.columns)):
        return frame
    return {" ": frame.index.to_series(), **{text_of(name): frame[name] for name in frame.columns}}
