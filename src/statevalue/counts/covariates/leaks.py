"""Asks about a covariate that seems to have been filled in after the fact, or that only counts an episode's age."""

from collections.abc import Iterator

import numpy as np

from statevalue._support.arrays import Flags, sum_by
from statevalue.counts.covariates.association import FEWEST, area_under_curve, levels_of, rank_correlation, ranks
from statevalue.counts.covariates.histories import Column, Histories, Total
from statevalue.errors import quoted
from statevalue.logs.schema.asking import Choice, OpenQuestions, Question

# Judgements, as rank correlations. An honest covariate does not order the episodes that ended by their length so well,
# nor both those and the open ones, and does not match a total.
_WITH_LENGTH, _WITH_ALL_LENGTHS, _WITH_A_TOTAL = 0.85, 0.7, 0.97
_SOMEWHAT, _CLOSELY = 0.4, 0.8
_NEARLY_ALWAYS, _MOSTLY = 0.98, 0.9
_UNLIKELY = 1e-5
# A judgement. A level that is just risky ends early, so its episodes' mean rank by length is below this.
_NOT_EARLY = 0.4

_LEAKS = "If it was filled in later, it gives the answer away."
_AGES = "Looking ahead it would keep its value, as if nobody grew older. The model allows for age without it."


def ask_about_leaks(columns: list[Column], histories: Histories, trusted: list[str]) -> None:
    for column in columns:
        sign = (
            None
            if column.name.casefold() in map(str.casefold, trusted)
            else next(_signs(column, columns, histories), None)
        )
        if sign is not None:
            others = tuple(other.name for other in columns if other is not column)
            choices = [
                Choice("covariate", others or "", f"leave out {quoted(column.name)}"),
                Choice("trust", (*trusted, column.name), "use it as it is: it was known at the time of each row"),
            ]
            raise OpenQuestions(Question(f"The covariate {quoted(column.name)} {sign}", choices))


def _signs(column: Column, columns: list[Column], histories: Histories) -> Iterator[str]:
    for sign in _signs_in_endings(column, histories):
        yield f"{sign}. {_LEAKS}"
    for sign in _signs_in_totals(column, columns, histories):
        yield f"{sign}. {_LEAKS}"
    if _counts_age(column, histories):
        yield f"mostly counts how far an episode has got. {_AGES}"


def _counts_age(column: Column, histories: Histories) -> bool:
    change = np.diff(column.cells)[~histories.is_first[1:]]
    if column.is_category or not change.size or max((change > 0).mean(), (change < 0).mean()) < _MOSTLY:
        return False
    return rank_correlation(column, np.ones(len(column.cells), bool), histories.age) > _CLOSELY


def _signs_in_endings(column: Column, histories: Histories) -> Iterator[str]:
    is_filled = histories.with_any(~np.isnan(column.cells))
    # Recent episodes are still open, so anything that dates them tells which have ended.
    is_a_cohort = rank_correlation(column, histories.is_first, histories.start) > _CLOSELY
    for event, rows in histories.events.items():
        happened = histories.with_any(rows)
        if area_under_curve(column, histories.is_known, rows[histories.is_known]) >= _NEARLY_ALWAYS:
            yield f"tells almost without fail at which row an episode {event}"
        if is_a_cohort:
            continue
        for how, which in {"filled in": is_filled, "blank": ~is_filled}.items():
            if _only_if(happened, which):
                yield f"is {how} only for episodes that {event}"
        if area_under_curve(column, histories.is_first, happened) >= _NEARLY_ALWAYS:
            yield f"tells almost without fail which episodes {event}"
        if column.is_category and _has_levels_only_if(happened, column, histories):
            yield f"has levels that only episodes that {event} have"


def _only_if(happened: Flags, which: Flags) -> bool:
    usual = happened.mean()
    return bool(usual < _MOSTLY and usual ** which.sum() < _UNLIKELY and happened[which].mean() >= _NEARLY_ALWAYS)


def _has_levels_only_if(happened: Flags, column: Column, histories: Histories) -> bool:
    """As reasons for leaving are, beside a level such as "not given"."""
    level = levels_of(column.cells[histories.is_first])
    episodes = sum_by(level, None, 0)
    which = ((sum_by(level, happened, 0) == episodes) & (episodes >= FEWEST))[level]
    if not _only_if(happened, which):
        return False
    return bool(ranks(histories.length[happened])[which[happened]].mean() > _NOT_EARLY * happened.sum())


def _signs_in_totals(column: Column, columns: list[Column], histories: Histories) -> Iterator[str]:
    is_first, has_ended = histories.is_first, histories.with_any(next(iter(histories.events.values())))
    if_ended, if_open = (
        rank_correlation(column, is_first, np.where(which, histories.length, np.nan))
        for which in (has_ended, ~has_ended)
    )
    is_a_flag = len(np.unique(column.cells)) <= 2  # such as a trial, which most leave at once
    if (if_ended > _WITH_LENGTH and not is_a_flag) or min(if_ended, if_open) > _WITH_ALL_LENGTHS:
        yield "tells very closely how long each episode has lasted"
    if column.is_category:
        return
    totals = dict(histories.totals)
    for other in columns if if_ended > _SOMEWHAT else ():
        if other is not column and not other.is_category:
            totals[f"{quoted(other.name)} times its length"] = Total(
                other.cells[is_first] * histories.length, other.cells[is_first]
            )
    for name, (in_all, at_first) in totals.items():
        in_all = np.where((in_all == at_first) & (at_first != 0), np.nan, in_all)  # known from the first row
        by_first_row = rank_correlation(Column(name, False, at_first), np.ones(len(at_first), bool), in_all)
        if rank_correlation(column, is_first, in_all) > _WITH_A_TOTAL and by_first_row < _MOSTLY:
            yield f"is as good as each episode's {name}"
