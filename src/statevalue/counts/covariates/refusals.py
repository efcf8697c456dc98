"""Refuses covariates that can say nothing: constants, ids, and those that repeat another column."""

from itertools import combinations

import numpy as np
import polars as pl

from statevalue._support.arrays import Flags, Floats, Ints
from statevalue.counts.covariates.association import FEWEST, correlation
from statevalue.counts.covariates.histories import Column
from statevalue.errors import InputError, option_of, option_with, quoted
from statevalue.logs.schema.columns import Roles
from statevalue.logs.schema.likely_columns import likely_ids

_TAKEN_ROLES = ("episode", "state", "next_state", "terminated", "duration")
_AS_GOOD_AS_EQUAL = 1 - 1e-9
_NEARLY_ALL = 0.85
_A_GLANCE = 500  # rows, in which most columns already show that they differ


def check_have_no_other_role(roles: Roles) -> None:
    for role in _TAKEN_ROLES:
        if len(roles.get(role, [])) == 1 and roles[role][0] in roles.get("covariate", []):
            raise _refusal(roles[role][0], f"is also the column for `{option_of(role)}`")


def check_are_no_ids(columns: list[Column], is_first: Flags) -> None:
    """A number may well differ for everyone, so it is an id only if it is named like one, or counts the episodes."""
    for name, is_category, cells in columns:
        own = cells[is_first & ~np.isnan(cells)]
        distinct = len(np.unique(own))
        if distinct < max(_NEARLY_ALL * len(own), FEWEST):
            continue
        is_numbering = bool(likely_ids([name])) or np.ptp(own) + 1 == distinct == len(own)
        if is_category or (is_numbering and not (own % 1).any()):
            raise _refusal(name, "has another value for nearly every episode, as an id does")


def check_all_differ(columns: list[Column], state: Ints | None) -> None:
    """Take all the rows of a log, since a sample could miss the few in which a column does."""
    for name, _, cells in columns:
        if np.isnan(cells).all():
            raise _refusal(name, "is blank in every row, so it can explain nothing")
        if cells.min() == cells.max():
            raise _refusal(name, "is the same in every row, so it can explain nothing")
        if state is not None and _decides(state, cells):
            raise _refusal(
                name, "is the same in all the rows of each state, so it says nothing that the state does not"
            )
    for first, second in combinations(columns, 2):
        are_numbers = not first.is_category and not second.is_category
        if (_lie_on_a_line if are_numbers else _decide_each_other)(first.cells, second.cells):
            raise _refusal(second.name, f"only repeats {quoted(first.name)}, so their effects cannot be told apart")


def _refusal(name: str, cause: str) -> InputError:
    return InputError(f"The covariate {quoted(name)} {cause}. Leave out {option_with('covariate', name)}.")


def _decides(first: Floats | Ints, second: Floats | Ints) -> bool:
    """Whether rows that agree in the first always agree in the second, and enough rows do to show it."""
    pairs = pl.DataFrame({"first": first, "second": second})
    glance = pairs.head(_A_GLANCE)
    return (
        glance["first"].n_unique() == glance.n_unique()
        and pairs["first"].n_unique() == pairs.n_unique() < len(pairs) / 2
    )


def _decide_each_other(first: Floats, second: Floats) -> bool:
    return _decides(first, second) and _decides(second, first)


def _lie_on_a_line(first: Floats, second: Floats) -> bool:
    is_given = ~np.isnan(first)
    return (
        np.array_equal(is_given, ~np.isnan(second))
        and correlation(first[is_given], second[is_given]) > _AS_GOOD_AS_EQUAL
    )
