"""From counted transitions to the table of maximum-likelihood values."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from statevalue.arrays import Array, Flags, Floats
from statevalue.counts import Transitions
from statevalue.errors import InputError, counted, quoted
from statevalue.formatting import percent
from statevalue.logs.states import Rules
from statevalue.model import Model, fit_model
from statevalue.result import Result, Summary, notes_column
from statevalue.solvers.solver import NO_VALUES
from statevalue.summaries import solver_used, title_for
from statevalue.valuation import Valuation, Values

ENDLESS = "no value: can reach a loop that never ends and keeps paying"
FREE_LOOP = "never ends and pays nothing"

_MOVES_TO_JUDGE_LABELS = 20


def whole_if_possible(counts: Floats) -> Array:
    return counts.astype(np.int64) if (counts == np.floor(counts)).all() and counts.max() < 2**62 else counts


def listed_states(transitions: Transitions, rules: Rules) -> Flags:
    """Mark the labels that are states: the next state of a terminated step is none, unless it is a goal."""
    listed = rules.is_goal.copy()
    listed[transitions.state] = True
    listed[transitions.outcome[transitions.outcome >= 0]] = True
    return listed


def check_labels_match(transitions: Transitions, rules: Rules, labels: pl.Series) -> None:
    """Refuse a log whose next states are spelled unlike its states, where every value would be imputed."""
    is_known = rules.is_terminal.copy()
    is_known[transitions.state] = True
    if is_known.all():
        return
    destinations = transitions.outcome[transitions.outcome >= 0]
    strangers = destinations[~is_known[destinations]]
    if len(destinations) >= _MOVES_TO_JUDGE_LABELS and len(strangers) > 0.95 * len(destinations):
        state, stranger = (quoted(labels[int(code)]) for code in (transitions.state[0], strangers[0]))
        raise InputError(
            f"Hardly any next state occurs as a state, so nearly every value would be a guess: states look like "
            f"{state}, and next states like {stranger}. Spell the two columns alike, and name any label that ends "
            "the process with `--terminal LABEL`."
        )


@dataclass(frozen=True)
class Fit:
    """A solved model. Its arrays are indexed by the states' codes."""

    labels: pl.Series
    rules: Rules
    listed: Flags
    model: Model
    valuation: Valuation
    solved: Values

    @property
    def has_value(self) -> Flags:
        return self.listed & ~self.model.unknown & ~self.model.endless

    @property
    def values(self) -> Floats:
        return np.where(self.has_value, self.solved.values + 0.0, np.nan)

    def result(self, summary: Summary) -> Result:
        model, listed = self.model, self.listed
        notes = {
            ENDLESS: model.endless,
            "no value: seen only as a next state": model.unknown & (model.visits == 0),
            "no value: no step of known outcome": model.unknown,
            FREE_LOOP: model.free_loop,
            "a loop seen too little to be real; its ending and successors are pooled": model.false_loop,
            "no successor seen; pooled ones used": model.unseen > 0,
        }
        columns: dict[str, Array | pl.Series] = {
            "value": self.values[listed],
            "visits": whole_if_possible(model.visits[listed]),
            "imputed": np.where(self.has_value, self.solved.imputed, np.nan)[listed],
            "note": notes_column(len(listed), notes).filter(listed),
        }
        summary.facts["Imputed"] = self._imputed_in_words()
        summary.facts["Solver"] = solver_used(self.valuation.solver.stages(), self.solved.error_bound)
        if without := int(np.count_nonzero(listed & ~self.has_value)):
            summary.notes.append(f"No value for {counted(without, 'state')}. The column 'note' says why.")
        title = title_for(self.valuation.discount, has_goal=bool(self.rules.is_goal.any()))
        result = Result(self.labels.filter(listed), columns, summary, title)
        result.error_bound = self.solved.error_bound
        return result

    def _imputed_in_words(self) -> str:
        visits, imputed = self.model.visits[self.has_value], self.solved.imputed[self.has_value]
        if not imputed.any():
            return "nothing"
        mean = percent(float(visits @ imputed / (visits.sum() or 1.0)))
        return f"{mean} of a typical row's value comes from pooled rows, and at most {percent(imputed.max())}"


def fit(
    transitions: Transitions,
    rules: Rules,
    labels: pl.Series,
    discount: float,
    start: Floats | None = None,
    **solver_options: Any,
) -> Fit:
    model = fit_model(transitions, rules, discount)
    valuation = Valuation(model, discount, **solver_options)
    listed = listed_states(transitions, rules)
    fitted = Fit(labels, rules, listed, model, valuation, valuation.solve(start))
    if not fitted.has_value.any():
        raise InputError(NO_VALUES)
    return fitted
