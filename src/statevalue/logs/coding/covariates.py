"""Reads the columns of `--covariate` into one array, in which a category is its code and a blank is NaN."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Self

import numpy as np
import polars as pl

from statevalue._support.arrays import Floats
from statevalue._support.keywords import one_or_many
from statevalue._support.label_codes import Labels, labels_of
from statevalue._support.labels import BLANK, as_text, plain_labels
from statevalue.errors import InputError, option_with, quoted
from statevalue.tables.batch import Batch
from statevalue.tables.cells.numbers import Numbers, is_blank

MOST_LEVELS = 1_000

# A judgement. A column with words and up to so many different numbers, such as 0, 1, 2 and 3+, is a category.
_NUMBERS_AS_LEVELS = 20


@dataclass(frozen=True, eq=False)
class Covariates:
    """What the columns of `Steps.covariates` stand for, and how a question is to use them."""

    names: list[str]
    levels: list[pl.Series | None]  # a category's labels, as text; None for a number
    at: Mapping[str, object] = field(default_factory=dict)  # as the user gave them
    ridge: float = 1.0  # times the usual shrinkage

    def with_settings(self, at: object, ridge: object) -> Self:
        """`at` is a mapping, or words such as "age=30"."""
        if ridge is not None and (not isinstance(ridge, Real) or not 0 <= float(ridge) < np.inf):
            raise InputError(f"`--ridge` takes a number from 0 up, not {quoted(ridge)}.")
        pairs = at.items() if isinstance(at, Mapping) else map(_as_pair, one_or_many(at))
        values: dict[str, object] = {}
        for name, value in pairs:
            if values.setdefault(self._named(str(name)), value) is not value:
                raise InputError(f"`--at` gives {quoted(name)} twice. To compare its values, use `effects`.")
        return replace(self, at=values, ridge=self.ridge if ridge is None else float(ridge))

    def _named(self, name: str) -> str:
        for own in sorted(self.names, key=name.__ne__):
            if own.strip().casefold() == name.strip().casefold():
                return own
        raise InputError(
            f"`--at` names {quoted(name)}, and the covariates are {', '.join(map(quoted, self.names))}. Name one of "
            f"those, or add {option_with('covariate', name)}."
        )


def _as_pair(words: object) -> tuple[str, str]:
    name, sign, value = str(words).partition("=")
    if not sign:
        raise InputError(f"`--at` takes COLUMN=VALUE, as in age=30, and not {quoted(words)}.")
    return name, value


def stored_names(count: int) -> list[str]:
    return [f"covariate_{number}" for number in range(count)]


class CovariateCoder:
    """The first cells that are not blank say whether a column holds numbers or a category."""

    def __init__(self, names: list[str]) -> None:
        self._names = names
        self._categories: dict[int, Labels | None] = {}

    def described(self) -> Covariates:
        categories = map(self._categories.get, range(len(self._names)))
        return Covariates(self._names, [None if each is None else each.series.rechunk() for each in categories])

    def encode(self, batch: Batch, columns: list[str], numbers: Numbers, *, strip: bool, is_stored: bool) -> Floats:
        values = np.empty((len(columns), len(batch)))
        for place, name in enumerate(columns):
            column = batch.frame[name]
            if place not in self._categories and _has_cells(column):
                is_number = column.dtype.is_numeric() or (not is_stored and _holds_numbers(batch, name, numbers))
                self._categories[place] = None if is_number else Labels()
            labels = self._categories.get(place)
            if labels is None:
                values[place] = numbers.finite(batch, name, blank=np.nan)
                continue
            codes = labels.encode(as_text(plain_labels(column)), strip=strip)
            if len(labels) > MOST_LEVELS:
                raise InputError(
                    f"The covariate {quoted(self._names[place])} has over {MOST_LEVELS:,} different values, as an id "
                    "or a date does. Group them into fewer, turn them into a number, or leave out "
                    f"{option_with('covariate', self._names[place])}."
                )
            values[place] = np.append(_first_spellings(labels.series), np.nan)[codes]
        return values.T

    def labelled(self, values: Floats) -> dict[str, pl.Series]:
        """The columns that stored counts keep."""
        columns = [
            pl.Series(own, nan_to_null=True)
            if levels is None
            else labels_of(np.nan_to_num(own, nan=BLANK).astype(np.int32), levels)
            for own, levels in zip(values.T, self.described().levels, strict=True)
        ]
        return dict(zip(stored_names(len(columns)), columns, strict=True))


def _first_spellings(levels: pl.Series) -> Floats:
    """Give levels that differ only in their letter case, such as Yes and yes, the code of the first."""
    first: dict[str, int] = {}
    return np.array([first.setdefault(level.casefold(), code) for code, level in enumerate(levels)], np.float64)


def _has_cells(column: pl.Series) -> bool:
    if column.dtype == pl.String:
        return not is_blank(column.head(1)).all() or not is_blank(column).all()
    return bool((column.fill_nan(None) if column.dtype.is_float() else column).count())


def _holds_numbers(batch: Batch, name: str, numbers: Numbers) -> bool:
    column = batch.frame[name]
    if column.dtype != pl.String:
        return False
    is_new = column.is_first_distinct()
    distinct = batch.filter((is_new & (is_new.cum_sum() <= MOST_LEVELS)).to_numpy())
    if distinct.frame[name].str.contains(r"^\s*0\d+\s*$").any():  # a code, such as 02134
        return False
    parsed = numbers.parse(distinct, name)
    return bool(is_blank(distinct.frame[name].filter(parsed.is_null())).all()) or parsed.n_unique() > _NUMBERS_AS_LEVELS
