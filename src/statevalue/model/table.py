"""From a counted log to the table of maximum-likelihood values."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from statevalue._support.labels import as_text, sort_order
from statevalue._support.summary import Summary
from statevalue.counts.counter import Transitions
from statevalue.counts.counting import Counted
from statevalue.errors import InputError, plural, quoted
from statevalue.logs.log import Log
from statevalue.logs.states import Rules
from statevalue.model.error_bars import ml_uncertainty
from statevalue.model.likelihood import ENDLESS, Fit, fit, listed_states
from statevalue.output.estimate import Estimate, Findings
from statevalue.output.formatting import percent
from statevalue.output.result import notes_column
from statevalue.output.summaries import solver_used, summarise_log, title_for
from statevalue.output.uncertainty import LEVEL, NOT_ASKED

_MOVES_TO_JUDGE_LABELS = 20


def check_labels_match(transitions: Transitions, rules: Rules, labels: pl.Series) -> None:
    """Refuse a log whose next states are spelled unlike its states, where every value would be imputed."""
    is_known = rules.is_terminal.copy()
    is_known[transitions.state] = True
    destinations = transitions.outcome[transitions.outcome >= 0]
    strangers = destinations[~is_known[destinations]]
    if not len(strangers) > 0.95 * len(destinations):
        return
    # With only a few moves it may be chance, unless the labels match once their spelling is loosened.
    loose = as_text(labels).str.to_lowercase().str.replace_all(r"^0+|[.,]0+$|[\W_]", "")
    if (
        len(destinations) >= _MOVES_TO_JUDGE_LABELS
        or loose.gather(strangers).is_in(loose.filter(is_known).implode()).mean() == 1
    ):
        state, stranger = (quoted(labels[int(code)]) for code in (transitions.state[0], strangers[0]))
        raise InputError(
            f"Hardly any next state occurs as a state, so nearly every value would be a guess: 'state' holds "
            f"{state} and the like, and 'next_state' holds {stranger}. Spell the two columns alike, and name any "
            "label that ends the process with `--terminal LABEL`."
        )


def estimate_from_counts(
    log: Log, counts: Counted, discount: float, level: float | None, **solving: Any
) -> tuple[Estimate, Fit]:
    """The fit's states are those of the table, in the same order."""
    labels, rules = log.states.labels, log.states.rules(log.options.reward_on)
    log.states.check_named_labels()
    check_labels_match(counts.transitions, rules, labels)
    # In order of label, the solver's work is the same however the log was ordered or split.
    codes = np.flatnonzero(listed_states(counts.transitions, rules))
    codes = codes[sort_order(labels.gather(codes))]
    counts = counts.renumbered(codes, len(labels))
    rules = replace(rules, is_terminal=rules.is_terminal[codes], is_goal=rules.is_goal[codes])
    fitted = fit(counts.transitions, rules, discount, **solving)
    return tabulate(fitted, labels.gather(codes), counts, level, summarise_log(log, len(codes))), fitted


def tabulate(fitted: Fit, labels: pl.Series, counts: Counted, level: float | None, summary: Summary) -> Estimate:
    """With no `level`, there are no error bars."""
    model, has_goal = fitted.model, bool(fitted.rules.is_goal.any())
    notes = {
        ENDLESS: model.endless,
        "no value: seen only as a next state": model.unknown & (model.visits == 0),
        "no value: no step of known outcome": model.unknown,
        "never ends and pays nothing": model.free_loop,
        "a loop seen too little to be real; its ending and successors are pooled": model.false_loop,
        "no successor seen; pooled ones used": model.unseen > 0,
    }
    summary.facts["Imputed"] = _imputed_in_words(fitted)
    summary.facts["Solver"] = solver_used(fitted.valuation.solver.stages(), fitted.solved.error_bound)
    if without := int(np.count_nonzero(fitted.listed & ~fitted.has_value)):
        summary.notes.append(f"No value for {plural(without, 'state')}. The column 'note' says why.")
    findings = Findings(
        labels=labels,
        listed=fitted.listed,
        values=np.clip(fitted.values, 0, 1) if has_goal else fitted.values,
        visits=model.visits,
        imputed=np.where(fitted.has_value, fitted.solved.imputed, np.nan),
        notes=notes_column(len(labels), notes),
        uncertainty=ml_uncertainty(fitted, counts.transitions, counts.spool, counts.first_states)
        if level
        else NOT_ASKED,
        starts=counts.starts(len(labels)),
        is_chance=has_goal,
    )
    result = Estimate(findings, level or LEVEL, summary, title_for(fitted.valuation.discount, has_goal=has_goal))
    result.error_bound = fitted.solved.error_bound
    return result


def _imputed_in_words(fitted: Fit) -> str:
    visits, imputed = fitted.model.visits[fitted.has_value], fitted.solved.imputed[fitted.has_value]
    if not imputed.any():
        return "nothing"
    mean = percent(float((visits * imputed).sum() / (visits.sum() or 1.0)))
    return f"{mean} of a typical row's value comes from pooled rows, and at most {percent(imputed.max())}"
