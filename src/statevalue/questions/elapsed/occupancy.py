"""`visits` and `transitions --horizon` for changes of status: where is an episode after some time, and for how long?"""

from dataclasses import replace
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
from statevalue.output.answers import Answer, ChainTable, Visits
from statevalue.questions.elapsed.curves import curves_of, whereabouts
from statevalue.questions.elapsed.inquiry import DurationInquiry
from statevalue.questions.elapsed.misses import CORRECTED, corrected, corrections_of_whereabouts
from statevalue.questions.time_tables import chances_after, times_in_states

SomeAnswer = TypeVar("SomeAnswer", bound=Answer)

MOST_IN_A_MATRIX = 300  # states; each takes a pass of its own, in every refit

_COLUMNS_AT_ONCE = 16
_NO_CHANCE = 1e-9


def visits(chain: DurationChain) -> list[Floats]:
    """Return a new episode's entries into each state, its time in each and in all, and where it ends or stays."""
    layout, terms = chain.layout, chain.terms
    goes_on = ~layout.is_terminal
    is_ending = (layout.outcome == ENDED).astype(np.float64)
    if terms.time is None:
        ended = np.nan_to_num(chain.visits) * layout.by_row(chain.chance * is_ending)
        is_trapped = (chain.near or chain).is_trapped
        stays = chain.visits * np.where(is_trapped, 1.0, chain.never)
        entered = np.where(is_trapped & chain.is_reached, np.nan, chain.visits)
        time = np.where(stays > _NO_CHANCE, np.nan, entered * chain.mean_wait)
        stays[np.isnan(entered)] = np.nan
    else:
        grid, start = chain.grid(terms.time), layout.of_new(chain.starts)
        # The equations are linear, so starting the integral of the episodes gives the integral of their whereabouts.
        entering = np.stack([np.outer(np.ones(grid.steps + 1), start), np.outer(grid.times, start)], axis=2)
        flows = replace(chain, arrival=is_ending).flows(grid, entering, stride=grid.steps)  # which counts the endings
        entered, ended = flows.entered[-1, :, 0], flows.paid_on_leaving[-1, :, 0]
        stays, time = (flows.entered[-1] - flows.left[-1]).T * goes_on
    time = layout.by_state(time)
    return [
        layout.by_state(entered),
        np.append(time, time.sum()),
        layout.by_state(ended),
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
    figures = {"time": time, "steps": steps, "ending": ending, "staying": staying}
    result: Visits = times_in_states(inquiry, criterion, figures)
    summary = result.summary
    summary.notes += [CORRECTED] * (correction is not None)
    if not np.isnan(result.total.value):
        inquiry.allow_for_tails(summary, terms, time[size:], if_stopped[1][size:])
    if leads_with_steps:
        table = result.to_polars().select(pl.exclude("^time.*$"), pl.col("^time.*$"))
        table = table.rename(lambda name: name.replace("staying", "long_run"))
        in_all = steps.like(steps.estimate.dot(~is_terminal)).interval(inquiry.level or LEVEL)
        summary.lead_with("Steps in all", str(in_all))
        units = time_spec.shown_unit.counted()
        title = f"A new episode's steps and {units} in each state, and its chance of ending there"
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
    size = inquiry.model.size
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
    result = chances_after(inquiry, criterion, chances)
    result.summary.notes += [CORRECTED] * (correction is not None)
    return _with_curves(result, inquiry, terms)


def _with_curves(result: SomeAnswer, inquiry: DurationInquiry, terms: Terms) -> SomeAnswer:
    if inquiry.has_curves:
        result.curves = Deferred(lambda: curves_of(inquiry, terms.time))
    return result
