"""Reads a side table, such as a policy or a list of features, whole."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from statevalue._support.labels import BLANK, Labels
from statevalue.errors import InputError, quoted
from statevalue.tables.batch import Batch
from statevalue.tables.cells import Numbers
from statevalue.tables.sources import open_sources


def read_small(source: Any, labels: list[str], numbers: Mapping[str, float | None]) -> Batch:
    """Return the named columns, checked. A column of `numbers` may be absent if it has a default."""
    with open_sources(source, {*labels, *numbers}, None) as sources:
        table, *others = (table for group in sources.groups for table in group)
        named = {column.casefold(): column for column in table.columns}
        needed = [*labels, *(name for name, default in numbers.items() if default is None)]
        if others or not set(needed) <= named.keys():
            found = ", ".join(map(quoted, table.columns[:30]))
            raise InputError(f"{table.name} must be one table with the columns {', '.join(needed)}. It has {found}.")
        batches = list(table.batches([named[name] for name in (*labels, *numbers) if name in named], 1 << 25))
    if not batches:
        raise InputError(f"{table.name} has a header but no rows.")
    whole, columns = Batch.join(batches), {}
    for name in labels:
        known = Labels()
        codes = known.encode(whole.frame[named[name]], strip=table.is_text)
        whole.refuse(codes == BLANK, lambda _, name=name: f"the {name} is blank.")  # type: ignore[misc]
        columns[name] = known.series.gather(codes)
    reader = Numbers(table.separator, None)
    for name, default in numbers.items():
        columns[name] = pl.Series(reader.finite(whole, named[name]) if name in named else np.full(len(codes), default))
    return Batch(pl.DataFrame(columns), whole.locate, 1.0)
