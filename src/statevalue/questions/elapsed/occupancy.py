"""`visits` and `transitions --horizon` for changes of status: where is an episode after some time, and for how long?"""

from typing import TypeVar

import numpy as np
import polars as pl

from statevalue._support.arrays import Floats
from statevalue._support.deferred import Deferred
from statevalue.errors import InputError
from statevalue.inference.intervals import CHANCE, LEVEL, NOT_NEGATIVE
from statevalue.logs.steps import ENDED
from statevalue.markov.criterion import Criterion
from statevalue.models.durations.chain import DurationChain, Terms
from statevalue.output.answers import Answer, ChainTable, TimeInStates, Visits
from statevalue.output.titles import extent_of
from statevalue.questions.elapsed.curves import curves_of, whereabouts
from statevalue.questions.elapsed.inquiry import DurationInquiry
from statevalue.questions.elapsed.misses import CORRECTED, corrected, corrections_of_whereabouts

SomeAnswer = TypeVar("SomeAnswer", bound=Answer)

MOST_IN_A_MATRIX = 300  # states; each takes a pass of its own, in every refit

_COLUMNS_AT_ONCE = 16
_NO_CHANCE = 1e-9


def visits(chain: DurationChain) -> list[Floats]:
    """Return a new episode's entries into each state, its time in each and in all, and where it ends or stays."""
    layout, terms = chain.layout, chain.terms
    goes_on = ~layout.is_terminal
    ends = layout.by_row(chain.chance * (layout.outcome == ENDED))
    if terms.time is None:
        is_trapped = (chain.near or chain).is_trapped
        stays = chain.visits * np.where(is_trapped, 1.0, chain.never)
        entered = np.where(is_trapped & chain.is_reached, np.nan, chain.visits)
        time = np.where(stays > _NO_CHANCE, np.nan, entered * chain.mean_wait)
        stays[np.isnan(entered)] = np.nan
    else:
        grid, start = chain.grid(terms.time), layout.of_new(chain.starts)
        # The equations are linear, so starting the integral of the episodes gives the integral of their whereabouts.
        entering = np.stack([np.outer(np.ones(grid.steps + 1), start), np.outer(grid.times, start)], axis=2)
        flows = chain.flows(grid, entering, stride=grid.steps)
        entered = flows.entered[-1, :, 0]
        stays, time = (flows.entered[-1] - flows.left[-1]).T * goes_on
    time = layout.by_state(time)
    return [
        layout.by_state(entered),
        np.append(time, time.sum()),
        layout.by_state(np.nan_to_num(entered) * ends),
        layout.by_state(stays),
    ]


def duration_visits(inquiry: DurationInquiry, criterion: Criterion) -> Visits | None:
    """Unless the user named changes or a time, steps lead, and a chain with a long run is left to that of steps."""
    inquiry.check_has_starts()
    time_spec, size = inquiry.time_spec, inquiry.model.size
    criterion = criterion.under(time_spec)
    terms = inquiry.terms(criterion, is_of_time=True)
    if terms.time is None:  # unless some are stuck, every continuation has to give the stays a length
        is_stuck = bool(inquiry.model.tails.is_stuck.any())
        terms = terms._replace(stuck="stay" if is_stuck else "end")
    leads_with_steps = not time_spec.names_changes and terms.time is None
    if leads_with_steps and inquiry.fit.chain(terms).is_trapped.any():
        return None
    limits = [NOT_NEGATIVE, (0.0, terms.time or np.inf), CHANCE, CHANCE]
    (steps, time, ending, staying), if_stopped = inquiry.ask(visits, terms, limits)
    unit = time_spec.shown_unit
    time = time.like(time.estimate * (1 / time_spec.length_of(unit))).with_limits_times(1 / time_spec.length_of(unit))
    is_terminal = inquiry.model.absorbing.is_terminal
    fitted = np.where(is_terminal, ending.values, staying.values)
    correction = None
    if inquiry.has_curves:
        fitted = np.append(fitted, 1 - fitted.sum())[None]
        correction = corrections_of_whereabouts(inquiry, criterion, terms, fitted, of_new=True)
    if correction is not None:
        shift, stderr = (each[0, :size] for each in correction)
        steps, ending = (corrected(each, shift * is_terminal, stderr * is_terminal) for each in (steps, ending))
        staying = corrected(staying, shift * ~is_terminal, stderr * ~is_terminal)
    level = inquiry.level or LEVEL
    columns: dict[str, Floats] = {}
    for name, figures in {"time": time[:size], "steps": steps, "ending": ending, "staying": staying}.items():
        _, lower, upper = figures.bounds(level)
        columns |= {name: figures.values, f"{name}_lower": lower, f"{name}_upper": upper}
    table = pl.DataFrame({"state": inquiry.names.labels, **columns}, nan_to_null=True)
    total = time[size:].interval(level)
    summary = inquiry.summary(
        {} if np.isnan(total.value) else {"Time in all": f"{total} {unit.counted()}"}, time.description
    )
    summary.notes += [CORRECTED] * (correction is not None)
    if np.isnan(total.value):
        summary.notes.append("Some episodes never end, so some states have no total time. Give a `--horizon` for one.")
    else:
        inquiry.allow_for_tails(summary, terms, time[size:], if_stopped[1][size:] / time_spec.length_of(unit))
    within = extent_of(criterion, time_spec, ", within", "") or ""
    title = f"A new episode's {unit.counted()} in each state, and its chance of ending there{within}"
    result: Visits = TimeInStates(table, summary, title, inquiry.level, [], total)
    if leads_with_steps:
        table = table.select(pl.exclude("^time.*$"), pl.col("^time.*$")).rename(
            lambda name: name.replace("staying", "long_run")
        )
        in_all = steps.like(steps.estimate.dot(~is_terminal)).interval(level)
        summary.lead_with("Steps in all", str(in_all))
        title = f"A new episode's steps and {unit.counted()} in each state, and its chance of ending there"
        result = Visits(table, summary, title, inquiry.level, [], in_all)
    return _with_curves(result, inquiry, terms)


def migrations(chain: DurationChain) -> list[Floats]:
    """The chance of being in each state, or of having ended, some time after entering each state."""
    layout, time = chain.layout, chain.terms.time
    assert time is not None
    found = []
    grid = chain.grid(time, columns=layout.size)
    for first in range(0, layout.size, _COLUMNS_AT_ONCE):
        states = np.arange(first, min(first + _COLUMNS_AT_ONCE, layout.size))
        start = (layout.state[:, None] == states) * layout.entering[:, None]
        flows = chain.flows(grid, np.tile(start, (grid.steps + 1, 1, 1)), stride=grid.steps)
        found.append(whereabouts(chain, flows)[:, -1].T)
    return [np.concatenate(found).ravel()]


def duration_transitions(inquiry: DurationInquiry, criterion: Criterion) -> ChainTable:
    size, labels = inquiry.model.size, inquiry.names.labels.rechunk()
    if size > MOST_IN_A_MATRIX:
        raise InputError(
            f"`transitions` over a length of time takes at most {MOST_IN_A_MATRIX} states, and there are {size:,}. "
            "Merge some, or ask `visits` with `--start STATE` for one."
        )
    criterion = criterion.under(inquiry.time_spec)
    terms = inquiry.terms(criterion, is_of_time=False)
    (chances,), _ = inquiry.ask(migrations, terms, [CHANCE])
    correction = corrections_of_whereabouts(inquiry, criterion, terms, chances.values.reshape(size, -1), of_new=False)
    if correction is not None:
        chances = corrected(chances, *map(np.ravel, correction))
    _, lower, upper = chances.bounds(inquiry.level or LEVEL)
    state, outcome = np.divmod(np.arange(size * (size + 1)), size + 1)
    absorbing = inquiry.model.absorbing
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
    title = (
        f"The chance of being in each state {extent_of(criterion, inquiry.time_spec, 'after', '')}, from entering one"
    )
    summary = inquiry.summary({}, chances.description)
    summary.notes += [CORRECTED] * (correction is not None)
    result = ChainTable(table, summary, title, inquiry.level, [], labels.filter(absorbing.is_terminal))
    return _with_curves(result, inquiry, terms)


def _with_curves(result: SomeAnswer, inquiry: DurationInquiry, terms: Terms) -> SomeAnswer:
    if inquiry.has_curves:
        result.curves = Deferred(lambda: curves_of(inquiry, terms.time))
    return result
