"""`visits` and `transitions` for check-ups: the time in each state, the rates, and the chances after some time."""

import numpy as np
import polars as pl

from statevalue._support.arrays import Floats
from statevalue.counts.evidence import Evidence
from statevalue.inference.intervals import CHANCE, LEVEL, NOT_NEGATIVE, Figures
from statevalue.markov.criterion import Criterion
from statevalue.models.checkups.chain import ContinuousChains
from statevalue.output.answers import ChainTable, RateTable, TimeInStates
from statevalue.questions.checkups.inquiry import CheckupInquiry, mixed
from statevalue.questions.inquiry import Asked
from statevalue.questions.time_tables import chances_after, times_in_states


def checkup_visits(evidence: Evidence, criterion: Criterion, asked: Asked) -> TimeInStates:
    inquiry = CheckupInquiry(evidence, asked.level, asked.start, asked.types)
    inquiry.check_has_starts()
    criterion = criterion.under(inquiry.time_spec)
    terms, is_terminal = inquiry.terms(criterion), inquiry.absorbing.is_terminal

    def time(chains: ContinuousChains) -> Floats:
        by_state = mixed(chains.starts, chains.time_in_states(terms))
        return np.column_stack([by_state, by_state.sum(axis=1)])

    def entries(chains: ContinuousChains) -> Floats:
        moves = chains.moves
        entered = chains.starts.copy()
        np.add.at(entered.T, moves.target, (time(chains)[:, moves.source] * chains.rates).T)
        return entered

    def whereabouts(chains: ContinuousChains) -> Floats:
        chances = mixed(chains.starts, chains.chances(terms.time))
        return np.hstack([chances * is_terminal, chances * ~is_terminal])

    at_the_end, size = inquiry.ask(whereabouts, CHANCE), inquiry.size
    figures = {
        "time": inquiry.ask(time, (0.0, terms.time or np.inf)),
        "steps": inquiry.ask(entries, NOT_NEGATIVE),
        "ending": at_the_end[:size],
        "staying": at_the_end[size:],
    }
    return times_in_states(inquiry, criterion, figures)


def checkup_transitions(evidence: Evidence, criterion: Criterion, asked: Asked) -> ChainTable:
    """With covariates, each state's figures are means over those who are first seen in it."""
    inquiry = CheckupInquiry(evidence, asked.level, types=asked.types)
    criterion = criterion.under(inquiry.time_spec)
    if not criterion.spans:
        return _rates(inquiry)
    time = inquiry.terms(criterion).time

    def migrations(chains: ContinuousChains) -> Floats:
        chances = chains.chances(time) * inquiry.entering[..., None]
        return np.pad(chances, [(0, 0), (0, 0), (0, 1)]).reshape(len(chances), -1)  # none ends in no state

    return chances_after(inquiry, criterion, inquiry.ask(migrations, CHANCE))


def _rates(inquiry: CheckupInquiry) -> RateTable:
    """A state with no move gets one row, with the rate 0."""
    time_spec, absorbing, allowed = inquiry.time_spec, inquiry.absorbing, inquiry.model.allowed
    unit = time_spec.shown_unit
    length = time_spec.length_of(unit)
    still = np.flatnonzero(~allowed.leaves.any(axis=1))
    order = np.argsort(np.append(allowed.source, still), kind="stable")
    state, target = (np.append(each, still)[order] for each in (allowed.source, allowed.target))

    def rates(chains: ContinuousChains) -> Floats:
        return np.asarray(chains.generators[:, state, target] * inquiry.entering[:, state] * length + 0.0)

    figures = inquiry.ask(rates, NOT_NEGATIVE)
    level = inquiry.level or LEVEL
    _, lower, upper = (np.where(state == target, np.nan, each) for each in figures.bounds(level))
    # A move can be mistaken for a detour, so its error does not vanish with its rate, as that of a count does.
    has_detour, is_too_fast = (
        np.pad(each, (0, len(still)))[order] for each in (allowed.has_detour, inquiry.model.is_too_fast)
    )
    lower = np.where(has_detour, np.clip(Figures(figures.estimate).bounds(level).lower, 0, lower), lower)
    upper[is_too_fast] = np.nan
    reward = absorbing.is_goal.astype(np.float64)
    if not absorbing.has_goal and not time_spec.lacks_rewards:
        inquiry.check_rewards_have_a_unit()
        reward = (inquiry.model.chains(inquiry.audience).income * inquiry.entering).sum(axis=0)
        reward *= 1 if time_spec.measure else length
    labels, has_ended = inquiry.names.labels.rechunk(), pl.Series(absorbing.is_terminal[state])
    columns = {
        "state": labels.gather(state),
        "next_state": labels.gather(pl.Series(target).set(has_ended, None)),
        "rate": figures.values,
        "reward": reward[state],
        "terminated": has_ended,
    }
    table = pl.DataFrame(columns | {"lower": lower, "upper": upper}, nan_to_null=True)
    summary = inquiry.summary({}, figures.description)
    if len(inquiry.audience.points) > 1:
        summary.notes.append(
            "These are mean rates, so `solve` gives other values than `estimate` does. For one chain, give every "
            "covariate a value with `--at`."
        )
    title = f"The rate of each move, for each {unit.name}"
    return RateTable(table, summary, title, inquiry.level, [], labels.filter(absorbing.is_terminal))
