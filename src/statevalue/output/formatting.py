"""Spells numbers and labels for people to read."""

import math
import re
from collections.abc import Callable, Collection
from typing import Literal, NamedTuple

import polars as pl

from statevalue._shell import printable
from statevalue._support.digits import exact_percent, places_for, to_places
from statevalue._support.labels import as_text

ENDED_LABEL = "(ended)"

_LONGEST_LABEL = 60
# The first of these that a table has is what its bounds are of.
_BOUNDED = ("difference", "removal_effect", "probability", "credit", "value", "rate")
_CHANCES = ("staying", "probability", "removal_effect", "share", "ending", "long_run")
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

    def padded(self) -> "ShownColumn":
        """Give the numbers and their heading one width."""
        if not self.is_number:
            return self
        width = max(map(len, [self.name, *self.cells]))
        return ShownColumn(self.name.rjust(width), [cell.rjust(width) for cell in self.cells], self.is_number)


def shortened(label: str, longest: int = _LONGEST_LABEL) -> str:
    if len(label) > longest:
        label = f"{label[: longest // 2]}…{label[longest // 2 - longest + 1 :]}"  # addresses differ at their ends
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


def about(number: float | None, *, is_chance: bool = False) -> str:
    """Give a number to three digits, with no exponent unless it is extreme."""
    if number is None:
        return ""
    if is_chance and math.isfinite(number):
        return exact_percent(number)
    if 1e-5 <= abs(number) < 1e13:
        return format(number, _fixed_point_format(abs(number), digits=3))
    return f"{number:.3g}"


def about_a_gap(size: float, *, is_chance: bool) -> str:
    """A gap between chances is in points, since a percentage would read as a share of them."""
    if is_chance:
        return f"{about(100 * size)} points"
    return about(size)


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


_SPELLING_OF_COLUMN: dict[str, Callable[[float], str]] = {"p_value": _p_value, "coefficient": "{:.4g}".format}
_SPELLING_OF_COLUMN |= dict.fromkeys(["imputed", "first_touch", "last_touch", "even"], percent)


def _each_number(column: pl.Series, spell: Callable[[float], str]) -> list[str]:
    cells = []
    for number in column:
        if number is None:
            cells.append("")
        else:
            cells.append(spell(number))
    return cells


def _figure_of(name: str, table: pl.DataFrame) -> tuple[str, list[str]]:
    """Return the figure that a column is about, and the columns of its bounds, if it has any."""
    plain = next((each for each in _BOUNDED if table.schema.get(each) == pl.Float64), None)
    figure = name.removesuffix("_lower").removesuffix("_upper")
    if plain and (name in ("stderr", "lower", "upper") or (name in ("value", "changed") and plain == "difference")):
        figure = plain
    if table.schema.get(figure) != pl.Float64:
        return name, []
    bounds = ["lower", "upper"] if figure == plain else [f"{figure}_lower", f"{figure}_upper"]
    return figure, bounds if all(table.schema.get(bound) == pl.Float64 for bound in bounds) else []


def _figures(column: pl.Series, table: pl.DataFrame, chances: Collection[str]) -> list[str]:
    figure, bounds = _figure_of(column.name, table)
    # A log's own column, which `credit` carries along, may have such a name too.
    is_chance = figure in chances or (figure in _CHANCES and (bool(bounds) or table[figure].is_between(0, 1).all()))
    if column.name in ("value", "changed") and figure == "difference":  # whose bounds say nothing of them
        return _each_number(column, lambda number: about(number, is_chance=is_chance))
    form = number_format(table[figure])
    intervals = table.select(figure, *bounds).fill_null(math.nan).rows()
    cells = []
    for number, interval in zip(column, intervals, strict=True):
        places = places_for(*interval, is_chance=is_chance) if bounds else None
        if number is None:
            cells.append("")
        elif places is not None:
            cells.append(to_places(number, places, is_chance=is_chance))
        elif is_chance or figure == "effect":
            cells.append(about(number, is_chance=is_chance))
        else:
            cells.append(format(number + 0, form))  # adding 0 turns −0.0 into 0.0
    return cells


def spelled(column: pl.Series, table: pl.DataFrame, chances: Collection[str] = ()) -> list[str]:
    if column.name in _LABELS:
        return [shortened(text) for text in as_text(column).fill_null("")]
    if column.name in _SPELLING_OF_COLUMN and column.dtype.is_float():
        return _each_number(column, _SPELLING_OF_COLUMN[column.name])
    if column.name == "now" and "lever" in table.columns:
        return [
            about(now, is_chance=lever in ("chance", "ending"))
            for now, lever in zip(column, table["lever"], strict=True)
        ]
    if column.dtype.is_nested():
        return [printable(str(cell)) for cell in column.to_list()]
    if not column.dtype.is_numeric():
        return [printable(text) for text in as_text(column).fill_null("")]
    if column.dtype.is_integer():
        return _each_number(column, "{:,}".format)
    return _figures(column, table, chances)


def _with_points_in_line(cells: list[str]) -> list[str]:
    after = [len(re.sub(r"^[<>-]?[\d,]*", "", cell)) for cell in cells]
    return [cell + " " * (max(after) - own) for cell, own in zip(cells, after, strict=True)]


def shown_columns(table: pl.DataFrame, chances: Collection[str]) -> list[ShownColumn]:
    """Spell the values, and each other column that is not empty. `chances` names more columns of percentages."""
    shown = []
    for column in table:
        if column.name == "value" or column.null_count() < len(column):
            is_number = column.dtype.is_numeric() and column.name not in _LABELS
            cells = spelled(column, table, chances)
            if is_number:
                cells = _with_points_in_line(cells)
            shown.append(ShownColumn(printable(column.name), cells, is_number))
    return shown
