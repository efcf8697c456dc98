"""`credit`: what did each step add to what was expected?"""

import numpy as np
import polars as pl

from statevalue._support.arrays import Floats, Ints
from statevalue.errors import InputError
from statevalue.learners.methods import Method, values_by_code
from statevalue.logs.log import Log
from statevalue.logs.steps import WENT_ON, weights_of
from statevalue.logs.walks import Walks
from statevalue.model.surprises import StepValues, own_step_values, step_values, with_unknown_states
from statevalue.output.result import Tabular
from statevalue.questions.holdout import ALL_STEPS, chain_of, solve_on


def credit_of(log: Log, discount: float, method: Method, by: list[str]) -> Tabular:
    """Put each step's credit beside the columns that the log kept, or sum it by some of them."""
    if by and log.columns is None:
        raise InputError(
            "`--by` needs a column of the log, and this model has none: it was fitted with columns=[], or pickled. "
            "Pass the log to statevalue.credit."
        )
    walks = log.walks(follows_order=method.follows_order)
    found = _step_values(walks, discount, method)
    in_row_order = np.argsort(walks.steps.position)
    summary = log.overview.summary(int(walks.listed().sum()))
    if log.columns is None:
        columns = _columns_of_steps(walks)[in_row_order]
    elif by:
        columns = log.columns.labels(by)
    else:
        columns = log.columns.whole()
    if columns.height > len(walks.steps):  # some rows were dropped
        columns = columns[walks.steps.position[in_row_order]]

    if by:
        weight = weights_of(walks.steps.weight, len(walks.steps))
        steps = weight * np.isfinite(found.surprise)
        added = {"credit": found.surprise * weight, "steps": steps}
        table = _summed(_beside(columns, added, in_row_order), columns.columns, are_whole=walks.steps.weight is None)
    else:
        added = {"state_value": found.value, "next_value": found.next_value, "credit": found.surprise}
        table = _beside(columns, added, in_row_order)
    lacking = np.count_nonzero(np.isnan(found.surprise))
    if lacking:
        summary.notes.append(f"Steps with no credit, because a state or the next one has no value: {lacking:,}.")
    return Tabular(table, summary, f"Value added at discount {discount:g}")


def _step_values(walks: Walks, discount: float, method: Method) -> StepValues:
    if method.is_ml:
        return own_step_values(solve_on(walks, ALL_STEPS, discount), walks.steps)
    learner = method.learner(discount, walks).fit_walks(walks)
    values = values_by_code(learner, walks, walks.listed())
    # Only the chain's steps are needed. Below discount 1 it keeps every loop, whatever that would be worth.
    chain = chain_of(walks, ALL_STEPS, discount=0.0)
    if learner.features is None:
        return step_values(chain, with_unknown_states(chain, values, discount), walks.steps, discount)
    # Features serve states that seldom recur. The pooled successor says nothing of where one of those went.
    found = step_values(chain, values, walks.steps, discount)
    is_guess = (walks.steps.outcome <= WENT_ON) & (chain.totals.moved[walks.steps.state] == 0)
    found.next_value[is_guess] = np.nan
    found.surprise[is_guess] = np.nan
    return found


def _columns_of_steps(walks: Walks) -> pl.DataFrame:
    return pl.DataFrame({"state": walks.labels.gather(walks.steps.state), "reward": walks.steps.reward})


def _unused(name: str, taken: list[str]) -> str:
    while name in taken:
        name += "_"
    return name


def _beside(columns: pl.DataFrame, added: dict[str, Floats], in_row_order: Ints) -> pl.DataFrame:
    renamed = {_unused(name, columns.columns): numbers[in_row_order] for name, numbers in added.items()}
    return columns.hstack(pl.DataFrame(renamed, nan_to_null=True))


def _summed(table: pl.DataFrame, by: list[str], *, are_whole: bool) -> pl.DataFrame:
    credit, steps = table.columns[-2:]
    table = table.group_by(by, maintain_order=True).sum().sort(credit, descending=True, maintain_order=True)
    per_step = (table[credit] / table[steps]).fill_nan(None)
    table = table.with_columns(per_step.alias(_unused("per_step", table.columns)))
    if are_whole:
        return table.cast({steps: pl.Int64})
    return table
