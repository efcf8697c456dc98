"""Spells numbers and labels for people to read."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import polars as pl

from statevalue._support.labels import as_text

_LONGEST_LABEL = 60
_BOUNDED = ("difference", "removal_effect", "probability", "value")  # the first that a table has is what bounds are of
_LABELS = ("state", "next_state", "episode")


class ShownColumn(NamedTuple):
    name: str
    cells: list[str]
    is_number: bool

    @property
    def alignment(self) -> Literal["left", "right"]:
        if self.is_number:
            return "right"
        return "left"


def printable(text: str) -> str:
    """Escape control characters, so that a label cannot move a terminal's cursor or change its colours."""
    if text.isprintable():
        return text
    return "".join(map(_escaped, text))


def _escaped(character: str) -> str:
    if character.isprintable():
        return character
    return repr(character)[1:-1]


def shortened(label: str, longest: int = _LONGEST_LABEL) -> str:
    if len(label) > longest:
        label = label[: longest - 1] + "…"
    return printable(label)


def _fixed_point_format(size: float, digits: int) -> str:
    """Return the format that shows a number of this size to so many digits, or whole if it has more."""
    whole_digits = math.floor(math.log10(size)) + 1
    decimals = max(0, digits - whole_digits)
    return f",.{decimals}f"


def number_format(numbers: pl.Series) -> str:
    """Choose one format for a column, which gives a typical entry about four digits."""
    sizes = numbers.abs().filter(numbers != 0).cast(pl.Float64)
    typical = sizes.median()
    largest = sizes.max()
    if not isinstance(typical, float) or not isinstance(largest, float):
        return ",.0f"
    if typical < 1e-5 or largest >= 1e13:
        return ".3e"
    return _fixed_point_format(typical, digits=4)


def about(number: float | None) -> str:
    """Give a number to three digits, with no exponent unless it is extreme."""
    if number is None:
        return ""
    if 1e-5 <= abs(number) < 1e13:
        return format(number, _fixed_point_format(abs(number), digits=3))
    return f"{number:.3g}"


def percent(share: float) -> str:
    if not share:
        return "0%"
    if 0 < share < 0.0005:
        return "<0.1%"
    return f"{share:.1%}"


def _p_value(p: float) -> str:
    if p < 0.001:
        return "<0.001"
    return f"{p:.3f}"


_SPELLING_OF_COLUMN: dict[str, Callable[[float], str]] = {"effect": about, "now": about, "p_value": _p_value}
_SPELLING_OF_COLUMN |= dict.fromkeys(["imputed", "share", "first_touch", "last_touch", "even"], percent)


def _each_number(column: pl.Series, spell: Callable[[float], str]) -> list[str]:
    cells = []
    for number in column:
        if number is None:
            cells.append("")
        else:
            cells.append(spell(number))
    return cells


def _column_format(column: pl.Series, table: pl.DataFrame) -> str:
    if column.dtype.is_integer():
        return ","
    figures = [column.name.removesuffix("_lower").removesuffix("_upper")]
    if column.name in ("stderr", "lower", "upper"):
        figures = list(_BOUNDED)
    elif column.name == "changed":
        figures = ["value"]
    return number_format(next((table[name] for name in figures if table.schema.get(name) == pl.Float64), column))


def spelled(column: pl.Series, table: pl.DataFrame) -> list[str]:
    if column.name in _LABELS:
        return [shortened(text) for text in as_text(column).fill_null("")]
    if column.name in _SPELLING_OF_COLUMN and column.dtype.is_float():
        return _each_number(column, _SPELLING_OF_COLUMN[column.name])
    if column.dtype.is_nested():
        return [printable(str(cell)) for cell in column.to_list()]
    if not column.dtype.is_numeric():
        return [printable(text) for text in as_text(column).fill_null("")]
    form = _column_format(column, table)
    return _each_number(column, lambda number: format(number + 0, form))  # adding 0 turns −0.0 into 0.0


def shown_columns(table: pl.DataFrame) -> list[ShownColumn]:
    """Spell the values, and each other column that is not empty."""
    shown = []
    for column in table:
        if column.name == "value" or column.null_count() < len(column):
            is_number = column.dtype.is_numeric() and column.name not in _LABELS
            shown.append(ShownColumn(printable(column.name), spelled(column, table), is_number))
    return shown
