"""`solve`: the exact values of a known model."""

from typing import Any, overload

import numpy as np
import scipy.sparse as sp

from statevalue.errors import InputError, check_choice, check_fraction, quoted
from statevalue.known_model import ModelOptions, read_model
from statevalue.labels import Positions, to_python
from statevalue.likelihood import ENDLESS
from statevalue.result import Result, notes_column
from statevalue.solvers.solver import NO_VALUES, SOLVERS, Solution, Solver
from statevalue.summaries import solver_used, title_for

_SOLVER_OPTIONS = ("tolerance", "solver", "threads", "states", "walks", "seed")
_WALKS = "random-walks"


@overload
def solve(model: Any, rewards: None = None, *, discount: float, **options: Any) -> Result: ...
@overload
def solve(model: Any, rewards: Any, *, discount: float, **options: Any) -> Solution: ...
def solve(model: Any, rewards: Any = None, *, discount: float, **options: Any) -> Result | Solution:
    """Solve (I − γP)v = r to within `tolerance` (1e-8) of the largest value, or raise ConvergenceError.

    `solve(P, r, discount=…)` takes a sparse or dense matrix, in which what a row lacks of 1 is its chance to end.
    `solve(table, discount=…)` takes a file or frame of `state,next_state,probability,reward[,terminated]`.

    `threads` limits the cores used. `solver` is "auto", "dense-lu", "row-count-lu", "iteration" or
    "random-walks", which takes `states`, `walks` and `seed`.

    >>> solve([[0.5]], [1], discount=1).values
    array([2.])
    """
    discount = check_fraction("discount", discount)
    if rewards is not None:
        return _solve_matrix(model, rewards, discount, **options)
    if sp.issparse(model) or isinstance(model, np.ndarray):
        raise InputError("A transition matrix needs the rewards too: solve(P, r, discount=…).")
    return _solve_table(model, discount, options)


def _solve_matrix(matrix: Any, rewards: Any, discount: float, solver: str = "auto", **options: Any) -> Solution:
    check_choice("solver", solver, (*SOLVERS, _WALKS))
    sampling = {name: options.pop(name) for name in ("states", "walks", "seed") if name in options}
    if solver != _WALKS:
        for name in sampling:
            raise InputError(f"`--{name}` is only for `--solver {_WALKS}`.")
        return Solver(matrix, discount=discount, solver=solver, **options).solve(rewards)
    if "tolerance" in options:
        raise InputError("Random walks prove no `--tolerance`. Their accuracy is set by `--walks`.")
    return Solver(matrix, discount=discount, **options).sample(rewards, **sampling)


def _solve_table(source: Any, discount: float, options: dict[str, Any]) -> Result:
    solving = {name: options.pop(name) for name in _SOLVER_OPTIONS if name in options}
    model_options = ModelOptions(**options)
    known = read_model(source, model_options)
    shown = np.flatnonzero(known.listed)
    if "states" in solving:
        places = Positions(to_python(known.labels.gather(shown)))
        for state in (state for state in solving["states"] if places.get(state) is None):
            raise InputError(f"The model has no state {quoted(state)}. Check `--states`.")
        shown = np.unique(shown[np.array([places.get(state) for state in solving["states"]])])
    if "states" in solving or solving.get("solver") == _WALKS:
        solving["states"] = shown
    solution = _solve_matrix(known.chain, known.reward, discount, **solving)
    columns: dict[str, Any]
    if solution.stderr is None:
        columns = {"value": solution.values[shown] + 0.0}
        known.summary.facts["Solver"] = solver_used(solution.stages, solution.error_bound)
    else:
        columns = {"value": solution.values, "stderr": solution.stderr}
        known.summary.facts["Solver"] = str(solution.stages[0])
    if np.isnan(columns["value"]).all():
        raise InputError(NO_VALUES)
    columns["note"] = notes_column(len(shown), {ENDLESS: np.isnan(columns["value"])})
    title = title_for(discount, has_goal=bool(model_options.goals))
    result = Result(known.labels.gather(shown), columns, known.summary, title)
    result.error_bound = solution.error_bound
    return result
