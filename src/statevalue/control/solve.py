"""`solve`: the exact values of a known model."""

from collections.abc import Collection, Hashable, Sequence
from typing import Literal, NamedTuple, TypedDict, Unpack, cast, overload

import numpy as np
import polars as pl
import scipy.sparse as sp

from statevalue._support.arrays import Floats, Ints
from statevalue._support.keywords import given, public
from statevalue._support.labels import Positions, to_python
from statevalue.control.known_model import KnownModel, ModelOptions, read_model
from statevalue.control.policies import ByState, read_policy, read_start
from statevalue.control.policy_iteration import optimise
from statevalue.errors import NO_VALUES, InputError, check_choice, check_fraction, option_of, plural, quoted
from statevalue.model.chain import Status
from statevalue.output.result import Result
from statevalue.output.summaries import notes_for, solver_used, title_for
from statevalue.solvers.inputs import Chain, Matrix
from statevalue.solvers.solver import SOLVERS, Solution, Solver, SolverName
from statevalue.tables.kinds import TableSource

_WALKS = "random-walks"


class _SolverKeywords(TypedDict, total=False):
    tolerance: float | None
    solver: SolverName | Literal["random-walks"] | None
    threads: int | None


class _WalkKeywords(TypedDict, total=False):
    states: Collection[Hashable] | None
    walks: int | None
    seed: int | None


class _PolicyKeywords(TypedDict, total=False):
    policy: TableSource | ByState | None
    optimal: bool | None
    start: TableSource | ByState | None


class _ReadingKeywords(TypedDict, total=False):
    """The fields of `ModelOptions`."""

    state: str | Sequence[str] | None
    next_state: str | Sequence[str] | None
    probability: str | None
    reward: str | None
    terminated: str | None
    action: str | None
    terminal: Hashable | Collection[Hashable]
    goal: Hashable | Collection[Hashable]
    blank_reward: float | None
    decimal: Literal[".", ","] | None
    encoding: str | None
    sheet: str | None


class MatrixKeywords(_SolverKeywords, _WalkKeywords):
    """The keywords that apply to a matrix."""


class SolveKeywords(MatrixKeywords, _PolicyKeywords, _ReadingKeywords):
    """For any model:
        tolerance: the largest error, as a share of the largest value. Default: 1e-8.
        solver: "auto" (default), "dense-lu", "row-count-lu", "iteration" or "random-walks".
        threads: use at most this many cores. Default: all.
        states, walks, seed: for "random-walks", which states to value (all), with how many walks each (1,000).

    For a table:
        policy: value this table of `state,action[,probability]`, or {state: action}, or {state: {action: chance}}.
        optimal: find the best policy.
        start: a table of `state,probability`, or {state: chance}. It gives `result.start_value`.
        state, next_state, probability, reward, terminated, action: the columns, if they are named otherwise.
        terminal: a state, or a list of them, that ends the process.
        goal: a state, or a list of them, that ends it and pays 1, where all else pays 0.
        blank_reward, decimal, encoding, sheet: how to read the cells.
    """


class _Answer(NamedTuple):
    """The columns of a result, for the states that it shows."""

    values: Floats
    others: dict[str, Floats | pl.Series]
    error_bound: float
    method: str


@overload
def solve(model: TableSource, rewards: None = None, *, discount: float, **options: Unpack[SolveKeywords]) -> Result: ...
@overload
def solve(model: Matrix, rewards: Matrix, *, discount: float, **options: Unpack[MatrixKeywords]) -> Solution: ...
@public
def solve(
    model: TableSource | Matrix, rewards: Matrix | None = None, *, discount: float, **options: Unpack[SolveKeywords]
) -> Result | Solution:
    """Solve (I − γP)v = r to within `tolerance` of the largest value, or raise ConvergenceError.

    `solve(P, r, discount=…)` takes a sparse or dense matrix, in which what a row lacks of 1 is its chance to end.
    `solve(table, discount=…)` takes a file or frame of `state,next_state,probability,reward[,terminated]`.
    A table with a column `action` needs `policy=` or `optimal=True`.

    >>> solve([[0.5]], [1], discount=1).values
    array([2.])
    """
    discount = check_fraction("discount", discount)
    if options.get("solver") is not None:
        check_choice("solver", options["solver"], (*SOLVERS, _WALKS))
    if rewards is not None:
        _refuse_table_keywords(options)
        return _solve_matrix(model, rewards, discount, options)
    if sp.issparse(model) or isinstance(model, np.ndarray):
        raise InputError("A transition matrix needs the rewards too: solve(P, r, discount=…).")
    return _solve_table(cast(TableSource, model), discount, options)


def _refuse_table_keywords(options: SolveKeywords) -> None:
    unused = [*given(options, _PolicyKeywords), *given(options, _ReadingKeywords)]
    if unused:
        raise InputError(f"`{option_of(unused[0])}` is only for a model that is given as a table, not as a matrix.")


def _refuse_walk_keywords(options: MatrixKeywords) -> None:
    unused = list(given(options, _WalkKeywords))
    if unused:
        raise InputError(f"`{option_of(unused[0])}` is only for `--solver {_WALKS}`.")


def _solve_matrix(transitions: Matrix | Chain, rewards: Matrix, discount: float, options: MatrixKeywords) -> Solution:
    if options.get("solver") != _WALKS:
        _refuse_walk_keywords(options)
        return Solver(transitions, discount=discount, **given(options, _SolverKeywords)).solve(rewards)
    if options.get("tolerance") is not None:
        raise InputError("Random walks prove no `--tolerance`. Their accuracy is set by `--walks`.")
    solver = Solver(transitions, discount=discount, threads=options.get("threads"))
    return solver.sample(rewards, **given(options, _WalkKeywords))


def _solve_table(source: TableSource, discount: float, options: SolveKeywords) -> Result:
    model_options = ModelOptions(**given(options, _ReadingKeywords))
    known = read_model(source, model_options)
    _check_question(known, options)
    start = options.get("start")
    start_chances = None
    if start is not None:
        start_chances = read_start(start, known)
    shown = _chosen_states(known, options.get("states"))
    if options.get("optimal"):
        answer = _best_policy(known, shown, discount, options)
    else:
        answer = _given_policy(known, shown, discount, options)
    result = _as_result(known, shown, answer, title_for(discount, has_goal=bool(model_options.goals)))
    if start_chances is not None:
        result.start_value = _expected(answer.values, start_chances[shown])
        result.summary.lead_with("From the start", f"{result.start_value:.10g}")
    return result


def _check_question(known: KnownModel, options: SolveKeywords) -> None:
    """Refuse keywords that do not suit the model, or each other."""
    has_policy = options.get("policy") is not None
    optimal = bool(options.get("optimal"))
    if known.actions is None and (has_policy or optimal):
        raise InputError("`--policy` and `--optimal` need a model with a column 'action'.")
    if known.actions is not None and has_policy == optimal:
        raise InputError(
            "The model has a column 'action', so its values depend on the policy. Pass either `--policy FILE` "
            "(a table of state,action,probability) to value one, or `--optimal` to find the best."
        )
    wants_walks = options.get("solver") == _WALKS or options.get("states") is not None
    if wants_walks and (optimal or options.get("start") is not None):
        raise InputError("Random walks value some states of one policy, so they take no `--optimal` or `--start`.")


def _chosen_states(known: KnownModel, labels: Collection[Hashable] | None) -> Ints:
    listed = np.flatnonzero(known.listed)
    if labels is None:
        return listed
    positions = Positions(to_python(known.labels.gather(listed)))
    places = []
    for label in labels:
        place = positions.get(label)
        if place is None:
            raise InputError(f"The model has no state {quoted(label)}. Check `--states`.")
        places.append(place)
    return np.unique(listed[places])


def _given_policy(known: KnownModel, shown: Ints, discount: float, options: SolveKeywords) -> _Answer:
    policy = options.get("policy")
    chances = np.ones(len(known.action))  # without actions, each state has one row
    if policy is not None:
        chances = read_policy(policy, known)
    if options.get("solver") == _WALKS:
        options = options.copy()
        options["states"] = shown
    chain, rewards = known.choices.under(chances)
    solution = _solve_matrix(chain, rewards, discount, options)
    method = solver_used(solution.stages, solution.error_bound)
    if solution.stderr is not None:  # random walks valued only the states that are shown
        return _Answer(solution.values, {"stderr": solution.stderr}, solution.error_bound, method)
    return _Answer(solution.values[shown], {}, solution.error_bound, method)


def _best_policy(known: KnownModel, shown: Ints, discount: float, options: SolveKeywords) -> _Answer:
    assert known.actions is not None
    _refuse_walk_keywords(options)
    best = optimise(known.choices, discount, **given(options, _SolverKeywords))
    acts = known.decides & (best.rows >= 0)
    codes = pl.Series(known.action[best.rows]).set(pl.Series(~acts), None)
    action = known.actions.gather(codes).gather(shown)
    rounds = plural(best.evaluations, "evaluation")
    method = f"policy iteration, {rounds}; numerical error at most {best.error_bound:.1e}"
    return _Answer(best.values[shown], {"action": action}, best.error_bound, method)


def _as_result(known: KnownModel, shown: Ints, answer: _Answer, title: str) -> Result:
    summary = known.summary
    summary.facts["Solver"] = answer.method
    endless = np.isnan(answer.values)
    if endless.all():
        raise InputError(NO_VALUES)
    if endless.any():
        summary.notes.append(f"No value for {plural(endless.sum(), 'state')}, from which a walk may never end.")
    values = answer.values + 0.0  # turns −0 into 0
    columns = {"value": values, **answer.others, "note": notes_for(np.where(endless, Status.ENDLESS, Status.SEEN))}
    return Result(known.labels.gather(shown), columns, summary, title, error_bound=answer.error_bound)


def _expected(values: Floats, chances: Floats) -> float:
    """A state that has no value does no harm if it has no chance."""
    return float((chances * np.where(chances > 0, values, 0.0)).sum())
