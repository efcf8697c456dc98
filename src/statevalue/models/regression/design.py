"""The design matrix: covariates as centred terms, with the prior that shrinks their coefficients."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import NamedTuple, Self, TypeAlias

import numpy as np
import polars as pl
from scipy.linalg import block_diag

from statevalue._support.arrays import Flags, Floats, Ints, ratio, sum_by
from statevalue._support.labels import name_of
from statevalue.errors import InputError, quoted, suggestion
from statevalue.logs.coding.covariates import Covariates
from statevalue.models.regression.fitting import FEWEST_EPISODES
from statevalue.models.regression.scales import Response, Scale, best_scales

# Some covariates' values, by their places, and coded as in `Steps.covariates`.
Setting: TypeAlias = Mapping[int, float]

BLANK_LEVEL, DOUBLED, CAPPED = "(blank)", "(doubled)", "(capped)"
MOST_TERMS = 200
# For speed. Any rarer levels of a category are taken to be average.
MOST_OWN_LEVELS = 50

# A judgement. The prior standard deviations of a log odds or log hazard: for one level, and for a number's own
# standard deviation.
_OF_A_LEVEL, _OF_A_NUMBER = 0.7, 0.5
# Even with `--ridge 0` so much of the prior is kept, which leaves a perfect separation finite and changes nothing else.
_LEAST_RIDGE = 1e-5
# A judgement. `--at` may pass the numbers in the log by this share of their range.
_MOST_BEYOND = 0.5
_NEARLY_THE_SAME, _ROWS_COMPARED = 0.99, 20_000
_LEVELS_LISTED = 8
_DIGITS = 3  # to which the gap between the quartiles is rounded

_CHANGING = (
    "Within episodes, the log shows changes in {}. The figures take each covariate to keep its value from now on, so "
    "over a long horizon they can be far from what will happen."
)
_WITH_BLANKS = "Rows with a blank in {} were kept. Being blank has an effect of its own, as a level does."
_SKEWED = "The numbers in {} are very skewed, so each doubling of them is taken to have the same effect."
_WITH_OUTLIERS = "A few numbers in {} lie far beyond the rest. They count as if they were at the edge of those."
_WITH_MANY_LEVELS = (
    f"Only the {MOST_OWN_LEVELS} commonest levels of {{}} have effects of their own. Others count as average."
)
_OVERLAPPING = "{} nearly always go together, so the log hardly tells their effects apart. Leave out one of the two."


class Term(NamedTuple):
    covariate: str
    level: str | None  # None for a number itself
    unit: float  # how much of the covariate makes 1 of the term


class Contrast(NamedTuple):
    """Two values of a covariate to compare, and what they are called."""

    place: int
    base: float
    other: float
    base_name: str
    other_name: str


@dataclass(frozen=True, eq=False)
class _Number:
    """A blank counts as the mean, and has a term of its own."""

    name: str
    scales: list[Scale]  # each has a term
    mean: Floats  # on each scale, as the spread is
    spread: Floats
    share_blank: float
    quantiles: Floats  # the least, the three quartiles and the most

    @classmethod
    def of(cls, name: str, cells: Floats, is_first: Flags, responses: Sequence[Response] | None) -> Self:
        """With `responses` of None, the number is taken as it is."""
        is_blank = np.isnan(cells)
        numbers, of_episodes = cells[~is_blank], cells[is_first & ~is_blank]
        if not numbers.size:
            return cls(name, [Scale()], np.zeros(1), np.ones(1), 0.0, np.zeros(5))
        lower, median, upper = np.quantile(
            of_episodes if of_episodes.size else numbers, [0.25, 0.5, 0.75], method="nearest"
        )
        others = numbers[numbers != median]
        if (
            lower == upper and others.size
        ):  # as for a rare flag, so the usual value is compared with a typical other one
            lower, upper = sorted([median, np.quantile(others, 0.5, method="nearest")])
        scales = [Scale()] if responses is None else best_scales(cells, responses)
        scaled = np.array([scale.of(numbers) for scale in scales])
        spread = scaled.std(axis=1) if others.size else np.ones(1)
        quantiles = np.array([numbers.min(), lower, median, upper, numbers.max()])
        return cls(name, scales, scaled.mean(axis=1), spread, float(is_blank.mean()), quantiles)

    @property
    def terms(self) -> list[Term]:
        own = [
            Term(self.name, DOUBLED, spread / math.log(2)) if scale.knee else Term(self.name, None, spread)
            for scale, spread in zip(self.scales, self.spread.tolist(), strict=True)
        ]
        if len(own) > 1 and own[1].level is None:
            own[1] = own[1]._replace(level=CAPPED)
        return [*own, Term(self.name, BLANK_LEVEL, 1.0)] if self.share_blank else own

    @property
    def precision(self) -> Floats:
        return np.diag([(_OF_A_LEVEL if term.level == BLANK_LEVEL else _OF_A_NUMBER) ** -2 for term in self.terms])

    def columns(self, cells: Floats) -> Floats:
        is_blank = np.isnan(cells)
        scaled = np.array([scale.of(cells) for scale in self.scales])
        standard = np.where(is_blank, 0.0, (scaled - self.mean[:, None]) / self.spread[:, None])
        return np.vstack([standard, is_blank - self.share_blank]) if self.share_blank else standard

    def code_of(self, value: object) -> float:
        if value in (None, "") and self.share_blank:
            return np.nan
        try:
            number = float(value if isinstance(value, int | float | np.number) else str(value))
        except ValueError:
            raise InputError(f"{quoted(self.name)} is a number, and `--at` gives it {quoted(value)}.") from None
        least, most = self.quantiles[[0, -1]]
        beyond = _MOST_BEYOND * (most - least) or np.inf
        if not least - beyond < number < most + beyond or number < 0 <= least < most:
            raise InputError(
                f"`--at` gives {quoted(self.name)} the value {number:g}, and the log has only {least:g} to {most:g}, "
                "so it cannot say what happens there. Check the unit, or give a value in that range."
            )
        return number

    def contrasts(self, place: int) -> list[Contrast]:
        base, median, other = self.quantiles[1:-1].tolist()
        places = _DIGITS - math.ceil(math.log10(other - base or 1.0))
        pairs = [(base, other)] if base < other else []
        if self.share_blank:
            pairs.append((median, np.nan))
        rounded = np.round(pairs, max(places, 0)).tolist()
        return [Contrast(place, low, high, _spelled(low), _spelled(high)) for low, high in rounded]


def _spelled(number: float) -> str:
    return BLANK_LEVEL if math.isnan(number) else f"{number + 0:.15g}"


@dataclass(frozen=True, eq=False)
class _Category:
    """Each level but the commonest has a term. A blank is a level, whose code here is the last."""

    name: str
    labels: list[str]
    own: Ints  # the levels that the fit tells apart, the commonest first
    shares: Floats  # of their rows

    @classmethod
    def of(cls, name: str, levels: pl.Series, cells: Floats, is_first: Flags) -> Self:
        labels = [*levels.to_list(), BLANK_LEVEL]
        code = np.nan_to_num(cells, nan=len(levels)).astype(np.intp)
        rows, episodes = sum_by(code, None, len(labels)), sum_by(code[is_first], None, len(labels))
        episodes[-1] = min(episodes[-1], 0.5)  # nobody wants to compare with a blank
        own = np.lexsort((np.array(labels), -rows, -episodes))
        own = own[rows[own] > 0][:MOST_OWN_LEVELS]
        return cls(name, labels, own, rows[own] / rows[own].sum())

    def with_level(self, code: int) -> Self:
        """Give a level a term even if these rows hardly have it. What is known of it is then mostly its prior."""
        if code in self.own:
            return self
        return replace(self, own=np.append(self.own, code), shares=np.append(self.shares, 0.0))

    @property
    def terms(self) -> list[Term]:
        return [Term(self.name, self.labels[code], 1.0) for code in self.own[1:]]

    @property
    def precision(self) -> Floats:
        """All levels have the same prior, so a rare one is shrunk toward their mean and not toward the commonest."""
        return np.asarray((np.eye(len(self.own) - 1) - 1 / len(self.own)) / _OF_A_LEVEL**2)

    def columns(self, cells: Floats) -> Floats:
        of_levels = np.zeros((len(self.own) - 1, len(self.labels)))
        of_levels[:, self.own] = np.eye(len(self.own))[1:] - self.shares[1:, None]
        return of_levels.take(np.nan_to_num(cells, nan=len(self.labels) - 1).astype(np.intp), axis=1)

    def code_of(self, value: object) -> float:
        name = BLANK_LEVEL if value in (None, "") else name_of(value)
        known = self.labels if len(self.labels) - 1 in self.own else self.labels[:-1]
        for code, label in enumerate(known):
            if label.strip().casefold() == name.strip().casefold():
                return float(code)
        listed = ", ".join(quoted(self.labels[code]) for code in self.own[:_LEVELS_LISTED])
        if len(known) > _LEVELS_LISTED:
            listed += " and others"
        raise InputError(
            f"`--at` gives {quoted(self.name)} the value {quoted(name)}, which is not in the log. It has "
            f"{listed}.{suggestion(name, known)}"
        )

    def contrasts(self, place: int) -> list[Contrast]:
        base, *others = self.own.tolist()
        return [Contrast(place, base, other, self.labels[base], self.labels[other]) for other in others]


@dataclass(frozen=True, eq=False)
class Design:
    covariates: Covariates
    _columns: list[_Number | _Category]
    changing: list[str]  # the covariates that change within episodes
    _some_values: Floats

    @classmethod
    def of(cls, covariates: Covariates, values: Floats, is_first: Flags, responses: Sequence[Response] = ()) -> Self:
        """`values` are those of the rows that will be fitted, among which `is_first` marks each episode's first."""
        differs = np.nan_to_num(values[1:]) != np.nan_to_num(values[:-1])
        changing = list(compress(covariates.names, differs[~is_first[1:]].any(axis=0)))
        if np.count_nonzero(is_first) < FEWEST_EPISODES:  # too few to say what is usual
            is_first = np.ones(len(values), bool)
        columns = [
            _Number.of(name, cells, is_first, responses if covariates.ridge else None)
            if levels is None
            else _Category.of(name, levels, cells, is_first)
            for name, levels, cells in zip(covariates.names, covariates.levels, values.T.copy(), strict=True)
        ]
        for place, (name, column) in enumerate(zip(covariates.names, columns, strict=True)):
            if isinstance(column, _Category) and name in covariates.at:
                columns[place] = column.with_level(int(column.code_of(covariates.at[name])))
        design = cls(covariates, columns, changing, values[:: len(values) // _ROWS_COMPARED + 1])
        if len(design.terms) > MOST_TERMS:
            raise InputError(
                f"The covariates have {len(design.terms)} numbers and levels in all, and at most {MOST_TERMS} can be "
                "fitted. Leave some out, or group their levels."
            )
        return design

    @cached_property
    def terms(self) -> list[Term]:
        return [term for column in self._columns for term in column.terms]

    @cached_property
    def precision(self) -> Floats:
        """Of the prior for one move's coefficients: a matrix with a row and a column for each term."""
        usual = block_diag(*(column.precision for column in self._columns))
        return np.asarray(usual * max(self.covariates.ridge, _LEAST_RIDGE))

    @cached_property
    def at(self) -> Setting:
        """What `--at` says."""
        places = map(self.covariates.names.index, self.covariates.at)
        return {
            place: self._columns[place].code_of(self.covariates.at[self.covariates.names[place]]) for place in places
        }

    def matrix(self, values: Floats, setting: Setting | None = None) -> Floats:
        """Return a row for each row of values, and a column for each term. A `setting` overrides some covariates."""
        by_term = np.concatenate([each.columns(cells) for each, cells in zip(self._columns, values.T, strict=True)])
        return self.under(by_term.T, setting or {})

    def under(self, matrix: Floats, setting: Setting) -> Floats:
        """Override some covariates in rows of the design matrix."""
        if not setting:
            return matrix
        matrix = matrix.copy()
        starts = np.cumsum([0, *(len(column.terms) for column in self._columns)])
        for place, value in setting.items():
            matrix[:, starts[place] : starts[place + 1]] = self._columns[place].columns(np.array([value], float)).T
        return matrix

    def contrasts(self) -> list[Contrast]:
        """Each level against the commonest, and each number from its lower to its upper quartile."""
        return [contrast for place, column in enumerate(self._columns) for contrast in column.contrasts(place)]

    @property
    def notes(self) -> list[str]:
        """How the covariates were treated, where that is not as they are."""
        numbers = [each for each in self._columns if isinstance(each, _Number)]
        categories = [each for each in self._columns if isinstance(each, _Category)]
        named = {
            _CHANGING: self.changing,
            _WITH_BLANKS: [term.covariate for term in self.terms if term.level == BLANK_LEVEL],
            _SKEWED: [each.name for each in numbers if each.scales[0].knee],
            _WITH_OUTLIERS: [each.name for each in numbers if each.scales[0].caps(each.quantiles)],
            _WITH_MANY_LEVELS: [each.name for each in categories if len(each.own) >= MOST_OWN_LEVELS],
            _OVERLAPPING: self.overlapping,
        }
        return [note.format(" and ".join(map(quoted, names))) for note, names in named.items() if names]

    @cached_property
    def overlapping(self) -> list[str]:
        """Two terms of different covariates that are nearly the same, if there are any."""
        matrix = self.matrix(self._some_values)
        matrix = matrix - matrix.mean(axis=0)
        matrix *= ratio(np.ones(1), np.linalg.norm(matrix, axis=0))
        names = np.array([term.covariate for term in self.terms])
        pairs = np.argwhere((np.abs(matrix.T @ matrix) > _NEARLY_THE_SAME) & (names[:, None] != names))
        terms = [self.terms[place] for place in pairs[:1].ravel()]
        return [
            term.covariate if term.level in (None, DOUBLED, CAPPED) else f"{term.covariate} = {term.level}"
            for term in terms
        ]
