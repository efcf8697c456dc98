"""The tables of `visits` and `transitions --horizon`, for any model in which time is continuous."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np
import polars as pl

from statevalue._support.arrays import Floats
from statevalue._support.summary import Summary
from statevalue.counts.evidence import Evidence
from statevalue.inference.intervals import LEVEL, Figures
from statevalue.markov.criterion import Criterion
from statevalue.output.answers import ChainTable, TimeInStates
from statevalue.output.titles import extent_of

_NO_CHANCE = 1e-9


class TimedInquiry(Protocol):
    evidence: Evidence
    level: float | None

    def summary(self, facts: dict[str, str], intervals: str = "") -> Summary: ...


def times_in_states(inquiry: TimedInquiry, criterion: Criterion, by_name: Mapping[str, Figures]) -> TimeInStates:
    """Take the figures of each column. Those of "time" are in the steps' own unit, and end with their total."""
    time_spec, labels, level = inquiry.evidence.time_spec, inquiry.evidence.states.labels, inquiry.level or LEVEL
    unit, size = time_spec.shown_unit, len(labels)
    scale = 1 / time_spec.length_of(unit)
    time = by_name["time"].like(by_name["time"].estimate * scale).with_limits_times(scale)
    columns: dict[str, Floats] = {}
    for name, figures in {**by_name, "time": time[:size]}.items():
        _, lower, upper = figures.bounds(level)
        columns |= {name: figures.values, f"{name}_lower": lower, f"{name}_upper": upper}
    table = pl.DataFrame({"state": labels, **columns}, nan_to_null=True)
    total = time[size:].interval(level)
    summary = inquiry.summary(
        {} if np.isnan(total.value) else {"Time in all": f"{total} {unit.counted()}"}, time.description
    )
    if np.isnan(total.value):
        summary.notes.append("Some episodes never end, so some states have no total time. Give a `--horizon` for one.")
    within = extent_of(criterion, time_spec, ", within", "") or ""
    title = f"A new episode's {unit.counted()} in each state, and its chance of ending there{within}"
    return TimeInStates(table, summary, title, inquiry.level, [], total)


def chances_after(inquiry: TimedInquiry, criterion: Criterion, chances: Figures) -> ChainTable:
    """From each state there is a chance of each state, and then one of having ended in none."""
    states = inquiry.evidence.states
    size, labels, absorbing = len(states), states.labels.rechunk(), states.absorbing
    _, lower, upper = chances.bounds(inquiry.level or LEVEL)
    state, outcome = np.divmod(np.arange(size * (size + 1)), size + 1)
    has_ended = (outcome == size) | absorbing.is_terminal[state]
    columns = {
        "state": labels.gather(state),
        "next_state": labels.gather(pl.Series(outcome % size).set(pl.Series(has_ended), None)),
        "probability": chances.values,
        "reward": absorbing.goal_rewards(state),
        "terminated": has_ended,
        "count": pl.repeat(None, len(state), dtype=pl.Int64, eager=True),
    }
    table = pl.DataFrame(columns | {"lower": lower, "upper": upper}, nan_to_null=True).filter(
        chances.values > _NO_CHANCE
    )
    after = extent_of(criterion, inquiry.evidence.time_spec, "after", "")
    title = f"The chance of being in each state {after}, from entering one"
    summary = inquiry.summary({}, chances.description)
    return ChainTable(table, summary, title, inquiry.level, [], labels.filter(absorbing.is_terminal))
