"""Keeps a spreadsheet from running a cell of a CSV or TSV file as a formula, in a way that can be undone.

An apostrophe goes before such a cell. One that would be a formula without its own apostrophes gets one more, so
`=x` and `'=x` stay apart as `'=x` and `''=x`.
"""

import polars as pl

GUARD = "'"

_FORMULA = r"^'*(?:[\t\r\n]|\s*[=+\-@＝＋－＠])"
_SIGNED_NUMBER = r"^'* *[+-][$€£]?[.,]?[0-9][0-9., ]*(?:[eE][+-]?[0-9]+)? *[%€]?$"


def _needs_guard(cells: pl.Expr) -> pl.Expr:
    return cells.str.contains(_FORMULA) & ~cells.str.contains(_SIGNED_NUMBER)


def guarded(table: pl.DataFrame) -> pl.DataFrame:
    """Guard the cells of every column of text."""
    suspects = table.select(pl.col(pl.String).str.contains(_FORMULA).any())
    cells = pl.selectors.by_name([column.name for column in suspects if column.any()]).as_expr()
    return table.with_columns(pl.when(_needs_guard(cells)).then(GUARD + cells).otherwise(cells).name.keep())


def unguarded(table: pl.DataFrame) -> pl.DataFrame:
    """Undo `guarded`."""
    cells = pl.col(pl.String)
    if not table.select(cells.str.starts_with(GUARD).any()).to_numpy().any():
        return table
    return table.with_columns(pl.when(_needs_guard(cells)).then(cells.str.strip_prefix(GUARD)).otherwise(cells))


def guarded_names(names: list[str]) -> list[str]:
    return guarded(_as_column(names)).to_series().to_list()


def unguarded_names(names: list[str]) -> list[str]:
    if not any(name.startswith(GUARD) for name in names):
        return names
    return unguarded(_as_column(names)).to_series().to_list()


def _as_column(names: list[str]) -> pl.DataFrame:
    return pl.Series("name", names, pl.String).to_frame()
