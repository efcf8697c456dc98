"""Reads numbers and flags as people write them."""

from functools import partial

import numpy as np
import polars as pl

from statevalue._support.arrays import Array, Flags, Floats
from statevalue.errors import InputError, quoted
from statevalue.tables.batch import Batch

TRUE = 1
FALSE = 0
UNKNOWN = -1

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
# A true minus sign, two spaces that do not break, and a curly apostrophe.
_TYPESET = {"\u2212": "-", "\xa0": " ", "\u202f": " ", "\u2019": "'"}


def flags(batch: Batch, name: str) -> Array:
    """Return TRUE, FALSE or, for a blank, UNKNOWN."""
    column = batch.frame[name]
    if column.dtype == pl.Boolean or column.dtype == pl.Null:
        return column.cast(pl.Int8).fill_null(UNKNOWN).to_numpy()
    if column.dtype.is_numeric():
        number = column.cast(pl.Float64).fill_nan(None)
        is_other = ~number.is_in([0.0, 1.0])
        batch.refuse(is_other.fill_null(False), partial(_not_a_flag, column))
        return number.fill_null(UNKNOWN).cast(pl.Int8).to_numpy()
    return _flags_from_words(batch, column)


def _flags_from_words(batch: Batch, column: pl.Series) -> Array:
    """A column uses few spellings, so comparing it with each is faster than cleaning every cell."""
    text = _as_string(column).fill_null("")
    is_true = np.zeros(len(text), bool)
    is_blank = np.zeros(len(text), bool)
    unread = np.ones(len(text), bool)
    while unread.any():
        row = int(unread.argmax())
        meaning = _FLAG_WORDS.get(text[row].strip().lower())
        if meaning is None:
            batch.fail(row, partial(_not_a_flag, column))
        same = (text == text[row]).to_numpy()
        if meaning == TRUE:
            is_true |= same
        elif meaning == UNKNOWN:
            is_blank |= same
        unread &= ~same
    found = is_true.astype(np.int8)
    found[is_blank] = UNKNOWN
    return found


def _not_a_flag(column: pl.Series, row: int) -> str:
    return f"{column.name!r} is {quoted(column[row])}. Write true or false, 1 or 0, or yes or no."


def _as_string(column: pl.Series) -> pl.Series:
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        raise InputError(f"The column {column.name!r} holds {column.dtype} values, where numbers or flags belong.")
    return column.cast(pl.String)


def _holds_numbers(column: pl.Series) -> bool:
    return column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null)


def _blank_cells(column: pl.Series, numbers: Floats) -> Flags:
    if _holds_numbers(column):
        return np.isnan(numbers)
    text = _as_string(column).str.strip_chars().fill_null("")
    return (text == "").to_numpy()


def _matches(text: pl.Series, pattern: str) -> pl.Series:
    return text.str.contains(pattern).fill_null(False)


class Numbers:
    """Reads the numbers of one table, with the decimal mark that its cells show or that the user gave."""

    def __init__(self, separator: str | None, mark: str | None) -> None:
        self._mark = mark
        self._usual_mark = "."
        if separator == ";":
            self._usual_mark = ","

    def finite(self, batch: Batch, name: str, *, blank: float | None = None, if_blank: str = "Fill it in.") -> Floats:
        """Read a column, and refuse any cell that is not a finite number. Blanks read as `blank`, if given."""
        column = batch.frame[name]
        numbers = self.parse(batch, name).to_numpy()
        if np.isfinite(numbers).all():
            return numbers
        is_blank = _blank_cells(column, numbers)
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
        if _holds_numbers(column):
            return column.cast(pl.Float64)
        text = _as_string(column)
        plain = self._parse_plain(text)
        if plain is not None:
            return plain
        text = text.str.strip_chars().str.replace_many(_TYPESET)
        if not self._mark:
            self._mark = self._mark_shown(batch, text)
        return _parse_with_mark(batch, column, text, self._mark or self._usual_mark)

    def _parse_plain(self, text: pl.Series) -> pl.Series | None:
        """Read a column whose every cell is written as a program would write it, or return None."""
        mark = self._mark or self._usual_mark
        if mark != ".":
            return None
        numbers = text.cast(pl.Float64, strict=False)
        if numbers.has_nulls():
            return None
        if self._mark is None and (numbers != numbers.floor()).any():
            self._mark = "."
        return numbers

    def _mark_shown(self, batch: Batch, text: pl.Series) -> str | None:
        """Return the decimal mark that the cells call for, or None if either would read them the same."""
        fits_point = _matches(text, _NUMBER["."])
        fits_comma = _matches(text, _NUMBER[","])
        telling = fits_point ^ fits_comma
        if telling.any():
            first = int(telling.to_numpy().argmax())
            if fits_point[first]:
                return "."
            return ","

        def problem(row: int) -> str:
            return (
                f"{text.name!r} is {quoted(text[row])}, which could be about one or over a thousand. Name the "
                "decimal mark: `--decimal '.'` or `--decimal ','`."
            )

        ambiguous = _matches(text, _AMBIGUOUS)
        has_unusual_mark = text.str.contains(_OTHER_MARK[self._usual_mark], literal=True).fill_null(False)
        batch.refuse(ambiguous & has_unusual_mark, problem)
        if ambiguous.any():
            return self._usual_mark
        return None


def _parse_with_mark(batch: Batch, column: pl.Series, text: pl.Series, mark: str) -> pl.Series:
    """Read `text`, the cleaned cells of `column`, and refuse a number that is written with the other mark."""
    other = _OTHER_MARK[mark]

    def problem(row: int) -> str:
        return (
            f"{column.name!r} is {quoted(column[row])}, but the decimal mark here is {mark!r}. Write all numbers "
            f"one way, or pass `--decimal '{other}'`."
        )

    fits = _matches(text, _NUMBER[mark])
    batch.refuse(~fits & _matches(text, _NUMBER[other]), problem)
    digits = text.str.replace_many({other: "", " ": "", "'": "", mark: "."})
    return digits.cast(pl.Float64, strict=False).set(~fits, None)
