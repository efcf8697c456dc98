"""`solve`: the exact values of a known model."""

from typing import Any, overload

import numpy as np
import polars as pl
import scipy.sparse as sp

from statevalue._support.arrays import Ints
from statevalue._support.labels import Positions, to_python
from statevalue.control.known_model import KnownModel, ModelOptions, read_model
from statevalue.control.policies import read_policy, read_start
from statevalue.control.policy_iteration import optimise
from statevalue.errors import NO_VALUES, InputError, check_choice, check_fraction, plural, quoted
from statevalue.model.likelihood import ENDLESS
from statevalue.output.result import Result, notes_column
from statevalue.output.summaries import solver_used, title_for
from statevalue.solvers.solver import SOLVERS, Solution, Solver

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

    A table with a column `action` needs `policy=` or `optimal=True`. `start=` gives `result.start_value`.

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
    policy, optimal, start = (options.pop(name, None) for name in ("policy", "optimal", "start"))
    model_options = ModelOptions(**options)
    known = read_model(source, model_options)
    if (policy is not None) + bool(optimal) != (known.actions is not None):
        raise InputError(
            "`--policy` and `--optimal` need a model with a column 'action'."
            if known.actions is None
            else "The model has a column 'action', so its values depend on the policy. Pass either `--policy FILE` "
            "(a table of state,action,probability) to value one, or `--optimal` to find the best."
        )
    first = None if start is None else read_start(start, known)
    shown = _chosen_states(known, solving.get("states"))
    if "states" in solving or solving.get("solver") == _WALKS:
        if optimal or first is not None:
            raise InputError("Random walks value some states of one policy, so they take no `--optimal` or `--start`.")
        solving["states"] = shown
    if optimal:
        columns, error_bound = _best_policy(known, shown, discount, solving)
    else:
        chances = np.ones(len(known.action)) if policy is None else read_policy(policy, known)
        solution = _solve_matrix(*known.choices.under(chances), discount, **solving)
        error_bound, sampled = solution.error_bound, {"value": solution.values, "stderr": solution.stderr}
        columns = {"value": solution.values[shown] + 0.0} if solution.stderr is None else sampled
        known.summary.facts["Solver"] = solver_used(solution.stages, error_bound)
    if (endless := np.isnan(columns["value"])).all():
        raise InputError(NO_VALUES)
    if endless.any():
        known.summary.notes.append(f"No value for {plural(endless.sum(), 'state')}, from which a walk may never end.")
    columns["note"] = notes_column(len(shown), {ENDLESS: endless})
    result = Result(
        known.labels.gather(shown), columns, known.summary, title_for(discount, has_goal=bool(model_options.goals))
    )
    result.error_bound = error_bound
    if first is not None:
        result.start_value = float((first[shown] * np.where(first[shown] > 0, columns["value"], 0.0)).sum())
        known.summary.facts = {"From the start": f"{result.start_value:.10g}", **known.summary.facts}
    return result


def _chosen_states(known: KnownModel, states: Any) -> Ints:
    listed = np.flatnonzero(known.listed)
    if states is None:
        return listed
    places = Positions(to_python(known.labels.gather(listed)))
    for state in (state for state in states if places.get(state) is None):
        raise InputError(f"The model has no state {quoted(state)}. Check `--states`.")
    return np.unique(listed[np.array([places.get(state) for state in states])])


def _best_policy(
    known: KnownModel, shown: Ints, discount: float, solving: dict[str, Any]
) -> tuple[dict[str, Any], float]:
    assert known.actions is not None
    for name in solving.keys() & {"walks", "seed"}:
        raise InputError(f"`--{name}` is only for `--solver {_WALKS}`.")
    best = optimise(known.choices, discount, **solving)
    acts = known.decides & (best.rows >= 0)
    action = known.actions.gather(pl.Series(known.action[best.rows]).set(pl.Series(~acts), None))
    rounds = plural(best.evaluations, "evaluation")
    known.summary.facts["Solver"] = f"policy iteration, {rounds}; numerical error at most {best.error_bound:.1e}"
    return {"value": best.values[shown] + 0.0, "action": action.gather(shown)}, best.error_bound
