"""Refuses covariates that can say nothing, and asks about those that seem to give the ending away."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np
import polars as pl

from statevalue._support.arrays import Array, Flags, Floats, first_of_runs, ratio, sum_by
from statevalue.counts.episodes import Sample
from statevalue.errors import InputError, option_with, quoted
from statevalue.logs.coding.covariates import Covariates
from statevalue.logs.kinds.purchases import Purchases
from statevalue.logs.schema.absorbing import Absorbing
from statevalue.logs.schema.asking import Choice, OpenQuestions, Question
from statevalue.logs.schema.columns import Roles
from statevalue.logs.schema.likely_columns import likely_ids
from statevalue.logs.steps import CENSORED, ENDED, ends_or_enters

_MOST_ROWS = 30_000  # that are looked at, for speed
_FEWEST = 20  # episodes on each side, for a pattern to be more than chance
# A judgement. No honest covariate orders the episodes that ended by their length so well, or matches a total, or tells
# the endings from the rest.
_WITH_LENGTH, _WITH_A_TOTAL, _NEARLY_ALWAYS = 0.85, 0.97, 0.98
_SOMEWHAT, _MOSTLY, _UNLIKELY = 0.4, 0.9, 1e-5
_AS_GOOD_AS_EQUAL = 1 - 1e-9


class _Column(NamedTuple):
    name: str
    is_category: bool
    cells: Floats


class Histories(NamedTuple):
    """What became of some episodes. All but `is_first` and `ends` are by episode."""

    values: Floats  # the covariates of each row
    is_first: Flags
    ends: dict[str, tuple[Flags, Flags]]  # by what happened: the rows at which it did, among those where it could
    length: Floats  # NaN if it has not ended
    totals: dict[str, tuple[Floats, Floats]]  # by what is added up: the total, and what the first row showed of it

    @classmethod
    def of_steps(cls, sample: Sample, absorbing: Absorbing) -> "Histories":
        steps = sample.steps.take(sample.steps.episode % (len(sample.steps) // _MOST_ROWS + 1) == 0)
        assert steps.covariates is not None
        is_first = first_of_runs(steps.episode)
        episode = np.cumsum(is_first) - 1
        is_known = (steps.outcome != CENSORED) & ~absorbing.is_terminal[steps.state]
        ends = {"ended": (ends_or_enters(steps.outcome, absorbing.is_terminal) & is_known, is_known)}
        if absorbing.has_goal:
            ends["reached the goal"] = (
                ends_or_enters(steps.outcome, absorbing.is_goal) & (steps.outcome != ENDED),
                is_known,
            )
        length = sum_by(episode, None if steps.elapsed is None else np.nan_to_num(steps.elapsed), 0)
        length[sum_by(episode, ends["ended"][0], 0) == 0] = np.nan
        totals = {"total reward": (sum_by(episode, steps.reward, 0), steps.reward[is_first])}
        if steps.elapsed is not None:
            totals["reward times its length"] = (
                sum_by(episode, steps.reward * np.nan_to_num(steps.elapsed), 0),
                steps.reward[is_first],
            )
        return cls(steps.covariates, is_first, ends, length, totals)

    @classmethod
    def of_purchases(cls, purchases: Purchases) -> "Histories":
        assert purchases.covariates is not None
        some = slice(None, None, len(purchases.ids) // _MOST_ROWS + 1)
        first, days = purchases.first, np.bincount(purchases.customer).astype(np.float64)
        totals = {
            "total spend": (np.add.reduceat(purchases.amount, first)[some], purchases.amount[first][some]),
            "number of purchases": (days[some], 0 * days[some]),
            "last purchase": (purchases.time[purchases.last][some], purchases.time[first][some]),
        }
        everyone, has_left = np.ones(len(days), bool)[some], purchases.has_left[some]
        return cls(purchases.covariates[some], everyone, {"left": (has_left, everyone)}, np.nan * days[some], totals)


def check_covariates(
    covariates: Covariates, values: Floats, histories: Histories, roles: Roles, *, is_whole: bool
) -> None:
    """`values` are those of all the rows that will be fitted, which may be the `is_whole` log."""
    for name, levels, cells in zip(covariates.names, covariates.levels, values.T, strict=True):
        is_constant = np.isnan(cells).all() or cells.min() == cells.max()
        if is_constant and (is_whole or (levels is not None and len(levels) < 2)):
            raise _refusal(
                name, f"is {'blank' if np.isnan(cells[0]) else 'the same'} in every row, so it can explain nothing"
            )
    for role, names in roles.items():
        if (
            role in ("episode", "state", "next_state", "terminated")
            and len(names) == 1
            and names[0] in roles["covariate"]
        ):
            raise _refusal(names[0], f"is also the column for `--{role.replace('_', '-')}`")
    columns = _columns(covariates, histories)
    for column in columns:
        if _is_an_id(column, histories.is_first):
            raise _refusal(column.name, "has another value for nearly every episode, as an id does")
    for first, second in combinations(columns, 2) if is_whole else ():
        if _repeats(first, second) and _repeats(
            *(each._replace(cells=values[:, covariates.names.index(each.name)]) for each in (first, second))
        ):
            raise _refusal(second.name, f"only repeats {quoted(first.name)}, so their effects cannot be told apart")


def ask_about_leaks(covariates: Covariates, histories: Histories, trusted: list[str]) -> None:
    for column in _columns(covariates, histories):
        sign = next(_signs_of_a_leak(column, histories), None)
        if sign is not None and column.name.casefold() not in map(str.casefold, trusted):
            others = tuple(name for name in covariates.names if name != column.name)
            choices = [
                Choice("covariate", others or "", f"leave out {quoted(column.name)}"),
                Choice("trust", (*trusted, column.name), "it really was known at the time of each row"),
            ]
            text = f"The covariate {quoted(column.name)} {sign}. If it was filled in later, it gives the answer away."
            raise OpenQuestions(Question(text, choices))


def _columns(covariates: Covariates, histories: Histories) -> list[_Column]:
    described = zip(covariates.names, covariates.levels, histories.values.T, strict=True)
    return [_Column(name, levels is not None, cells) for name, levels, cells in described]


def _refusal(name: str, cause: str) -> InputError:
    return InputError(f"The covariate {quoted(name)} {cause}. Leave out {option_with('covariate', name)}.")


def _is_an_id(column: _Column, is_first: Flags) -> bool:
    """A number may well differ for everyone, so it is an id only if it is named like one, or counts the episodes."""
    cells = column.cells[is_first]
    distinct = len(np.unique(cells[~np.isnan(cells)]))
    if distinct < max(len(cells) / 2, _FEWEST):
        return False
    is_whole = not (cells % 1).any()
    return column.is_category or (
        is_whole and (bool(likely_ids([column.name])) or np.ptp(cells) + 1 == distinct == len(cells))
    )


def _repeats(first: _Column, second: _Column) -> bool:
    """Whether each decides the other: level by level or, for two numbers, along a line."""
    one, other = first.cells, second.cells
    if first.is_category or second.is_category:
        pairs = pl.DataFrame({"one": one, "other": other})
        levels = pairs["one"].n_unique()
        return levels < len(one) / 2 and levels == pairs["other"].n_unique() == pairs.n_unique()
    is_given = ~np.isnan(one)
    return (
        np.array_equal(is_given, ~np.isnan(other)) and _correlation(one[is_given], other[is_given]) > _AS_GOOD_AS_EQUAL
    )


def _signs_of_a_leak(column: _Column, histories: Histories) -> Iterator[str]:
    is_first, cells = histories.is_first, column.cells
    episode = np.cumsum(is_first) - 1
    is_filled = sum_by(episode, ~np.isnan(cells), 0) > 0
    for event, (happens, is_known) in histories.ends.items():
        happened = sum_by(episode, happens, 0) > 0
        for how, which in {"filled in": is_filled, "blank": ~is_filled}.items():
            is_beyond_chance = happened.mean() ** which.sum() < _UNLIKELY and happened.mean() < _MOSTLY
            if is_beyond_chance and happened[which].mean() >= _NEARLY_ALWAYS:
                yield f"is {how} only for episodes that {event}"
        if _separates(column, is_first, happened):
            yield f"tells almost without fail which episodes {event}"
        if _separates(column, is_known, happens[is_known]):
            yield f"tells almost without fail at which row an episode {event}"
    if column.is_category:
        return
    at_first = cells[is_first]
    with_length = _rank_correlation(at_first, histories.length)
    if with_length > _WITH_LENGTH:
        yield "tells almost exactly how long the episodes that ended lasted"
    for other in histories.values[is_first].T if with_length > _SOMEWHAT else ():
        if _is_a_total(at_first, other * histories.length, other):
            yield "is as good as another covariate times each episode's length"
    for what, (total, shown) in histories.totals.items():
        is_more = total != shown
        if _is_a_total(at_first[is_more], total[is_more], shown[is_more]):
            yield f"is as good as each episode's {what}"


def _is_a_total(cells: Floats, total: Floats, shown: Floats) -> bool:
    """Whether they match a total far better than does what was `shown` of it at the start."""
    return _rank_correlation(cells, total) > _WITH_A_TOTAL and _rank_correlation(shown, total) < _MOSTLY


def _separates(column: _Column, rows: Flags, happened: Flags) -> bool:
    """By the area under the ROC curve. A level counts as its share of the events, and a blank as a level."""
    events, others = int(happened.sum()), int((~happened).sum())
    if min(events, others) < _FEWEST:
        return False
    score = np.nan_to_num(column.cells[rows], nan=-1 if column.is_category else -np.inf)
    if column.is_category:
        level = score.astype(np.intp) + 1
        if len(np.unique(level)) * 5 > min(events, others):  # so many levels fit by chance
            return False
        score = ratio(sum_by(level, happened, 0), sum_by(level, None, 0))[level]
    area = (_ranks(score)[happened].mean() - (events + 1) / 2) / others
    return bool(max(area, 1 - area) >= _NEARLY_ALWAYS)


def _rank_correlation(first: Floats, second: Floats) -> float:
    is_known = ~np.isnan(first + second)
    return _correlation(_ranks(first[is_known]), _ranks(second[is_known])) if is_known.sum() >= _FEWEST else 0.0


def _ranks(numbers: Floats) -> Array:
    return pl.Series(numbers).rank().to_numpy()


def _correlation(first: Array, second: Array) -> float:
    """Its size, or 0 if either is constant."""
    if len(first) < 3:
        return 0.0
    first, second = first - first.mean(), second - second.mean()
    return float(np.abs(ratio(first @ second, np.sqrt((first @ first) * (second @ second)))))
