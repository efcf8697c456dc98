"""Spells numbers and labels for people to read."""

import math

import polars as pl

from statevalue._support.labels import as_text

_LONGEST_LABEL = 60
_IN_UNITS_OF_VALUE = ("value", "stderr", "lower", "upper")


def printable(text: str) -> str:
    """Escape control characters, so that a label cannot move a terminal's cursor or change its colours."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def shortened(label: str, longest: int = _LONGEST_LABEL) -> str:
    return printable(label if len(label) <= longest else label[: longest - 1] + "…")


def number_format(numbers: pl.Series) -> str:
    """Choose one format for a column, which gives a typical entry about four digits."""
    sizes = numbers.abs().filter(numbers != 0).cast(pl.Float64)
    typical, largest = sizes.median(), sizes.max()
    if not isinstance(typical, float) or not isinstance(largest, float):
        return ",.0f"
    if typical < 1e-5 or largest >= 1e13:
        return ".3e"
    return f",.{max(0, 3 - math.floor(math.log10(typical)))}f"


def about(number: float | None) -> str:
    """Give a number to three digits, with no exponent unless it is extreme."""
    if number is None or not 1e-5 <= abs(number) < 1e13:
        return "" if number is None else f"{number:.3g}"
    return f"{number:,.{max(0, 2 - math.floor(math.log10(abs(number))))}f}"


def percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}" if share else "0%"


def spelled(column: pl.Series, table: pl.DataFrame) -> list[str]:
    if column.name == "effect" and column.dtype.is_float():
        return list(map(about, column))
    if column.name == "imputed" and column.dtype.is_float():
        return ["" if share is None else percent(share) for share in column]
    if column.name == "p_value" and column.dtype.is_float():
        return ["" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}" for p in column]
    if column.dtype.is_nested() and column.name != "state":
        return [printable(str(cell)) for cell in column.to_list()]
    if column.name == "state" or not column.dtype.is_numeric():
        spell = shortened if column.name == "state" else printable
        return [spell(text or "") for text in as_text(column)]
    like = table["value"] if column.name in _IN_UNITS_OF_VALUE and table.schema.get("value") == pl.Float64 else column
    form = "," if column.dtype.is_integer() else number_format(like)
    return ["" if number is None else format(number + 0, form) for number in column]


def shown_columns(table: pl.DataFrame) -> list[tuple[str, list[str], bool]]:
    """Return the name and cells of each column that is not empty, and whether it holds numbers."""
    return [
        (printable(column.name), spelled(column, table), column.dtype.is_numeric() and column.name != "state")
        for column in table
        if column.name == "value" or column.null_count() < len(column)
    ]
