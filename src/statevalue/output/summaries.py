"""Puts what was solved into words."""

import math
from collections.abc import Sequence

import polars as pl

from statevalue._support.arrays import Ints
from statevalue.model.chain import Status
from statevalue.solvers.method import Stage

NOTES = {
    Status.ENDLESS: "no value: can reach a loop that never ends and keeps paying",
    Status.ONLY_NEXT_STATE: "no value: seen only as a next state",
    Status.NO_KNOWN_OUTCOME: "no value: no step of known outcome",
    Status.FREE_LOOP: "never ends and pays nothing",
    Status.FALSE_LOOP: "a loop seen too little to be real; its ending and successors are pooled",
    Status.POOLED_SUCCESSOR: "no successor seen; pooled ones used",
    Status.FEATURES_UNSEEN: "no value: its features were never seen in a step of known outcome",
    Status.NO_WHOLE_RETURN: "no value: no whole return",
    Status.SEEN: None,
}


def notes_for(status: Ints) -> pl.Series:
    return pl.Series("note", [NOTES[each] for each in Status], pl.String).gather(status)


def solver_used(stages: Sequence[Stage], error_bound: float) -> str:
    methods = " + ".join(dict.fromkeys(stage.method for stage in stages if not stage.abandoned))
    if math.isfinite(error_bound):
        return f"{methods}; numerical error at most {error_bound:.1e}"
    return methods


def title_for(discount: float, *, has_goal: bool) -> str:
    if has_goal and discount == 1:
        return "Chance of reaching the goal"
    return f"Value at discount {discount:.12g}"
