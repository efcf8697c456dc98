"""Reads numbers and flags as people write them."""

import numpy as np
import polars as pl

from statevalue._support.arrays import Array, Floats
from statevalue.errors import InputError, quoted
from statevalue.tables.batch import Batch

TRUE, FALSE, UNKNOWN = 1, 0, -1

_FLAG_WORDS = (
    dict.fromkeys(["true", "t", "yes", "y", "1", "1.0", "1,0"], TRUE)
    | dict.fromkeys(["false", "f", "no", "n", "0", "0.0", "0,0"], FALSE)
    | {"": UNKNOWN}
)
# With either mark, 1.234 is a valid number: about one, or over a thousand.
_AMBIGUOUS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_NUMBER = {
    ".": r"^[+-]?(\d*|[1-9]\d{0,2}([, ']\d{3})+)(\.\d*)?([eE][+-]?\d+)?$",
    ",": r"^[+-]?(\d*|[1-9]\d{0,2}([. ']\d{3})+)(,\d*)?([eE][+-]?\d+)?$",
}
_OTHER_MARK = {".": ",", ",": "."}


def flags(batch: Batch, name: str) -> Array:
    """Return TRUE, FALSE or, for a blank, UNKNOWN."""
    column = batch.frame[name]
    if column.dtype == pl.Boolean or column.dtype == pl.Null:
        return column.cast(pl.Int8).fill_null(UNKNOWN).to_numpy()
    if column.dtype.is_numeric():
        number = column.cast(pl.Float64).fill_nan(None)
        batch.refuse((~number.is_in([0.0, 1.0])).fill_null(False), lambda row: _not_a_flag(column, row))
        return number.fill_null(UNKNOWN).cast(pl.Int8).to_numpy()
    text = _as_string(column).fill_null("")
    found = np.full(len(text), UNKNOWN, np.int8)
    unread = np.ones(len(text), bool)
    while unread.any():  # a column uses few spellings, and comparing is faster than cleaning every cell
        row = int(unread.argmax())
        if (meaning := _FLAG_WORDS.get(text[row].strip().lower())) is None:
            batch.fail(row, lambda row: _not_a_flag(column, row))
        same = (text == text[row]).to_numpy()
        found += same * np.int8(meaning - UNKNOWN)
        unread &= ~same
    return found


def _not_a_flag(column: pl.Series, row: int) -> str:
    return f"{column.name!r} is {quoted(column[row])}. Write true or false, 1 or 0, or yes or no."


def _as_string(column: pl.Series) -> pl.Series:
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        raise InputError(f"The column {column.name!r} holds {column.dtype} values, where numbers or flags belong.")
    return column.cast(pl.String)


class Numbers:
    """Reads the numbers of one table, with the decimal mark that its cells show or that the user gave."""

    def __init__(self, separator: str | None, mark: str | None) -> None:
        self._mark = mark
        self._usual_mark = "," if separator == ";" else "."

    def finite(self, batch: Batch, name: str, *, blank: float | None = None, if_blank: str = "Fill it in.") -> Floats:
        """Read a column, and refuse any cell that is not a finite number. Blanks read as `blank`, if given."""
        column = batch.frame[name]
        numbers = self.parse(batch, name).to_numpy()
        if np.isfinite(numbers).all():
            return numbers
        if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
            is_blank = np.isnan(numbers)
        else:
            is_blank = (_as_string(column).str.strip_chars().fill_null("") == "").to_numpy()
        if blank is not None:
            numbers = np.where(is_blank, blank, numbers)

        def problem(row: int) -> str:
            if is_blank[row]:
                return f"{name!r} is blank. {if_blank}"
            return f"{name!r} is {quoted(column[row])}, which is not a finite number. Correct or remove the row."

        batch.refuse(~np.isfinite(numbers), problem)
        return numbers

    def parse(self, batch: Batch, name: str) -> pl.Series:
        """Read a column, with null for any cell that is not a number."""
        column = batch.frame[name]
        if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
            return column.cast(pl.Float64)
        text = _as_string(column)
        if (self._mark or self._usual_mark) == "." and not (plain := text.cast(pl.Float64, strict=False)).has_nulls():
            if self._mark is None and (plain != plain.floor()).any():
                self._mark = "."
            return plain
        text = text.str.strip_chars().str.replace_many(["\u2212", "\xa0", "\u202f", "\u2019"], ["-", " ", " ", "'"])
        self._mark = self._mark or self._mark_shown(batch, text)
        mark = self._mark or self._usual_mark
        fits = text.str.contains(_NUMBER[mark])
        batch.refuse(
            (~fits & text.str.contains(_NUMBER[_OTHER_MARK[mark]])).fill_null(False),
            lambda row: (
                f"{name!r} is {quoted(column[row])}, but the decimal mark here is {mark!r}. Write all numbers "
                f"one way, or pass `--decimal '{_OTHER_MARK[mark]}'`."
            ),
        )
        digits = text.str.replace_many([_OTHER_MARK[mark], " ", "'", mark], ["", "", "", "."])
        return digits.cast(pl.Float64, strict=False).set(~fits.fill_null(False), None)

    def _mark_shown(self, batch: Batch, text: pl.Series) -> str | None:
        point, comma = (text.str.contains(_NUMBER[mark]).fill_null(False) for mark in ".,")
        if (telling := point ^ comma).any():
            return "." if point[int(telling.to_numpy().argmax())] else ","
        ambiguous = text.str.contains(_AMBIGUOUS).fill_null(False)
        batch.refuse(
            ambiguous & text.str.contains(_OTHER_MARK[self._usual_mark], literal=True).fill_null(False),
            lambda row: (
                f"{text.name!r} is {quoted(text[row])}, which could be about one or over a thousand. Name the "
                "decimal mark: `--decimal '.'` or `--decimal ','`."
            ),
        )
        return self._usual_mark if ambiguous.any() else None
