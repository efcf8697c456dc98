"""Reads a side table, such as a policy or a list of features, whole."""

from collections.abc import Callable, Collection, Mapping

import numpy as np
import polars as pl

from statevalue._support.arrays import Floats
from statevalue._support.label_codes import Labels
from statevalue._support.labels import BLANK, combine
from statevalue.errors import InputError, quoted
from statevalue.tables.batch import Batch, Table
from statevalue.tables.cells.numbers import Numbers
from statevalue.tables.kinds import TableSource
from statevalue.tables.sources import open_sources

_ROWS_IN_A_BATCH = 1 << 25


def read_small(
    source: TableSource,
    labels: list[str],
    numbers: Mapping[str, float | None],
    may_be_blank: Collection[str] = (),
    tidy: Callable[[Batch, str], tuple[Batch, Floats | float]] = lambda batch, _: (batch, 0.0),
    other_names: Mapping[str, list[list[str]]] | None = None,
    may_be_absent: Collection[str] = (),
    unused: list[str] | None = None,
) -> Batch:
    """Return the named columns, checked. A column of `numbers` may be absent if it has a default.

    `tidy` takes numbers of other spellings out of a column, and returns them to be added back. `other_names`
    has the columns that may stand for one, alone or combined. The table's other columns are added to `unused`.
    """
    wanted = [*labels, *numbers]
    needed = [name for name in labels if name not in may_be_absent]
    needed += [name for name, default in numbers.items() if default is None]
    ways = {name: [[name], *(other_names or {}).get(name, [])] for name in wanted}
    known = {part.casefold() for name in wanted for way in ways[name] for part in way}
    with open_sources(source, known, None) as sources:
        table, *others = sources.tables()
        spelling = _found_in(table, ways)
        if others or not set(needed) <= spelling.keys():
            found = ", ".join(map(quoted, table.columns[:30]))
            raise InputError(f"{table.name} must be one table with the columns {', '.join(needed)}. It has {found}.")
        used = list(dict.fromkeys(part for parts in spelling.values() for part in parts))
        if unused is not None:
            unused += [name for name in table.columns if name not in used]
        whole = _read_whole(table, used)
    columns = {}
    for name in filter(spelling.__contains__, labels):
        parts = [whole.frame[part] for part in spelling[name]]
        columns[name] = _read_labels(combine(parts, strip=table.is_text), strip=table.is_text)
        if name not in may_be_blank:
            _check_is_filled(whole, columns[name], name)
    reader = Numbers(table.separator, None)
    for name, default in numbers.items():
        if name in spelling:
            plain, taken_out = tidy(whole, spelling[name][0])
            columns[name] = pl.Series(reader.finite(plain, spelling[name][0]) + taken_out)
        else:
            columns[name] = pl.Series(np.full(whole.frame.height, default))
    return Batch(pl.DataFrame(columns), whole.locate, 1.0)


def _found_in(table: Table, ways: Mapping[str, list[list[str]]]) -> dict[str, list[str]]:
    """Return the table's own spelling of the fullest way to name each column that it has."""
    own = {column.casefold(): column for column in table.columns}
    found: dict[str, list[str]] = {}
    for name, choices in ways.items():
        for parts in sorted(choices, key=len, reverse=True):
            if all(part.casefold() in own for part in parts):
                found.setdefault(name, [own[part.casefold()] for part in parts])
    return found


def _read_whole(table: Table, columns: list[str]) -> Batch:
    batches = list(table.batches(columns, _ROWS_IN_A_BATCH))
    if not batches:
        raise InputError(f"{table.name} has a header but no rows.")
    return Batch.join(batches)


def _check_is_filled(batch: Batch, labels: pl.Series, role: str) -> None:
    batch.refuse(labels.is_null(), lambda _: f"the {role} is blank.")


def _read_labels(column: pl.Series, *, strip: bool) -> pl.Series:
    known = Labels()
    codes = known.encode(column, strip=strip)
    return known.series.gather(pl.Series(codes).replace(BLANK, None))
