"""`solve`: the exact values of a known model."""

from typing import Any, overload

import numpy as np
import scipy.sparse as sp

from statevalue.errors import InputError, check_fraction
from statevalue.known_model import ModelOptions, read_model
from statevalue.likelihood import ENDLESS
from statevalue.result import Result, notes_column
from statevalue.solvers.solver import NO_VALUES, TOLERANCE, Solution, Solver
from statevalue.summaries import solver_used, title_for


@overload
def solve(model: Any, rewards: None = None, *, discount: float, tolerance: float = ..., **options: Any) -> Result: ...
@overload
def solve(model: Any, rewards: Any, *, discount: float, tolerance: float = ...) -> Solution: ...
def solve(
    model: Any, rewards: Any = None, *, discount: float, tolerance: float = TOLERANCE, **options: Any
) -> Result | Solution:
    """Solve (I − γP)v = r to within `tolerance` of the largest value, or raise ConvergenceError.

    `solve(P, r, discount=…)` takes a sparse or dense matrix, in which what a row lacks of 1 is its chance to end.
    `solve(table, discount=…)` takes a file or frame of `state,next_state,probability,reward[,terminated]`.

    >>> solve([[0.5]], [1], discount=1).values
    array([2.])
    """
    if rewards is not None:
        return Solver(model, discount=discount, tolerance=tolerance, **options).solve(rewards)
    if sp.issparse(model) or isinstance(model, np.ndarray):
        raise InputError("A transition matrix needs the rewards too: solve(P, r, discount=…).")
    return _solve_table(model, discount, tolerance, options)


def _solve_table(source: Any, discount: float, tolerance: float, options: dict[str, Any]) -> Result:
    check_fraction("discount", discount)
    model_options = ModelOptions(**options)
    known = read_model(source, model_options)
    solution = Solver(known.chain, discount=discount, tolerance=tolerance).solve(known.reward)
    values = solution.values[known.listed] + 0.0
    if np.isnan(values).all():
        raise InputError(NO_VALUES)
    known.summary.facts["Solver"] = solver_used(solution.stages, solution.error_bound)
    columns: dict[str, Any] = {"value": values, "note": notes_column(len(values), {ENDLESS: np.isnan(values)})}
    title = title_for(discount, has_goal=bool(model_options.goals))
    result = Result(known.labels.filter(known.listed), columns, known.summary, title)
    result.error_bound = solution.error_bound
    return result
