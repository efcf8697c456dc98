"""`solve`: the exact values of a known model."""

from collections.abc import Collection, Hashable, Sequence
from typing import Literal, NamedTuple, TypedDict, Unpack, cast, overload

import numpy as np
import polars as pl
import scipy.sparse as sp

from statevalue._support.arrays import Floats, Ints
from statevalue._support.keywords import given, public
from statevalue._support.labels import Positions, to_python
from statevalue._support.threads import Workers
from statevalue.control.horizon import induce, without_choice
from statevalue.control.known_model import KnownModel, ModelOptions, read_model
from statevalue.control.policies import ByState, read_policy, read_start
from statevalue.control.policy_iteration import optimise
from statevalue.errors import NO_VALUES, InputError, check_choice, option_of, plural, quoted
from statevalue.logs.reckoning import Reckoning
from statevalue.model.chain import Status
from statevalue.model.terms import Discount, Horizon, Terms
from statevalue.output.result import Result
from statevalue.output.summaries import notes_for
from statevalue.output.titles import title_for
from statevalue.solvers.inputs import Chain, Matrix, as_vectors, checked_moves
from statevalue.solvers.method import Stage, solver_used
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


class ModelKeywords(TypedDict, total=False):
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
    measure: Literal["steps"] | None


class MatrixKeywords(_SolverKeywords, _WalkKeywords):
    """The keywords that apply to a matrix."""


class SolveKeywords(MatrixKeywords, _PolicyKeywords, ModelKeywords):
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
        measure: "steps" adds up the steps until the end, in place of a reward.
        blank_reward, decimal, encoding, sheet: how to read the cells.
    """


class _Answer(NamedTuple):
    """The columns of a result, for the states that it shows."""

    values: Floats
    others: dict[str, Floats | pl.Series]
    error_bound: float
    method: str


@overload
def solve(
    model: TableSource,
    rewards: None = None,
    *,
    discount: Discount = None,
    horizon: Horizon = None,
    **options: Unpack[SolveKeywords],
) -> Result: ...
@overload
def solve(
    model: Matrix,
    rewards: Matrix,
    *,
    discount: Discount = None,
    horizon: Horizon = None,
    **options: Unpack[MatrixKeywords],
) -> Solution: ...
@public
def solve(
    model: TableSource | Matrix,
    rewards: Matrix | None = None,
    *,
    discount: Discount = None,
    horizon: Horizon = None,
    **options: Unpack[SolveKeywords],
) -> Result | Solution:
    """Solve (I − γP)v = r to within `tolerance` of the largest value, or raise ConvergenceError.

    `solve(P, r, discount=…)` takes a sparse or dense matrix, in which what a row lacks of 1 is its chance to end.
    `solve(table, discount=…)` takes a file or frame of `state,next_state,probability,reward[,terminated]`.
    A table with a column `action` needs `policy=` or `optimal=True`. `discount` may be a rate such as "3%". With
    `horizon`, only so many steps count, and the best action is that for so many steps left.

    >>> solve([[0.5]], [1], discount=1).values
    array([2.])
    """
    terms = Terms.of(discount, horizon)
    if terms.horizons:
        _refuse_solver_keywords(options)
    if options.get("solver") is not None:
        check_choice("solver", options["solver"], (*SOLVERS, _WALKS))
    if rewards is not None:
        _refuse_table_keywords(options)
        if terms.horizon is not None:
            return _matrix_within(model, rewards, terms.single("With a matrix, solve"))
        return _solve_matrix(model, rewards, terms.discount, options)
    if is_a_matrix(model):
        raise InputError("A transition matrix needs the rewards too: solve(P, r, discount=…).")
    return _solve_table(cast(TableSource, model), terms, options)


def is_a_matrix(model: object) -> bool:
    return sp.issparse(model) or isinstance(model, np.ndarray)


def _refuse_table_keywords(options: SolveKeywords) -> None:
    unused = [*given(options, _PolicyKeywords), *given(options, ModelKeywords)]
    if unused:
        raise InputError(f"`{option_of(unused[0])}` is only for a model that is given as a table, not as a matrix.")


def _refuse_walk_keywords(options: MatrixKeywords) -> None:
    unused = list(given(options, _WalkKeywords))
    if unused:
        raise InputError(f"`{option_of(unused[0])}` is only for `--solver {_WALKS}`.")


def _refuse_solver_keywords(options: SolveKeywords) -> None:
    unused = [name for name in (*given(options, _SolverKeywords), *given(options, _WalkKeywords)) if name != "threads"]
    if unused:
        raise InputError(f"With `--horizon` the steps are simply added up, so `{option_of(unused[0])}` has no use.")


def _matrix_within(transitions: Matrix, rewards: Matrix, terms: Terms) -> Solution:
    assert terms.horizon is not None
    chain = checked_moves(transitions, Workers())
    size = len(chain.ending)
    found = [
        induce(without_choice(chain, each), terms.discount, terms.horizons, np.zeros(size))[terms.horizon]
        for each in as_vectors(rewards, size, "rewards")
    ]
    values = found[0].values if np.ndim(rewards) == 1 else np.column_stack([each.values for each in found])
    stage = Stage("backward induction", size, "there is a horizon", terms.horizon)
    return Solution(values, max(each.error_bound for each in found), (stage,))


def _solve_matrix(transitions: Matrix | Chain, rewards: Matrix, discount: float, options: MatrixKeywords) -> Solution:
    if options.get("solver") != _WALKS:
        _refuse_walk_keywords(options)
        return Solver(transitions, discount=discount, **given(options, _SolverKeywords)).solve(rewards)
    if options.get("tolerance") is not None:
        raise InputError("Random walks prove no `--tolerance`. Their accuracy is set by `--walks`.")
    solver = Solver(transitions, discount=discount, threads=options.get("threads"))
    return solver.sample(rewards, **given(options, _WalkKeywords))


def _solve_table(source: TableSource, terms: Terms, options: SolveKeywords) -> Result:
    model_options = ModelOptions(**given(options, ModelKeywords))
    if model_options.measure == "time":
        raise InputError("A model has no times, so `--measure time` has no meaning. Use `--measure steps`.")
    known = read_model(source, model_options)
    _check_question(known, options)
    start = options.get("start")
    start_chances = None
    if start is not None:
        start_chances = read_start(start, known)
    shown = _chosen_states(known, options.get("states"))
    answers: dict[int, _Answer]
    if terms.horizons:
        answers = _within(known, shown, terms, options)
    elif options.get("optimal"):
        answers = {0: _best_policy(known, shown, terms.discount, options)}
    else:
        answers = {0: _given_policy(known, shown, terms.discount, options)}

    def title(terms: Terms) -> str:
        return title_for(terms, Reckoning(measure=model_options.measure), has_goal=bool(model_options.goals))

    results = {}
    for each in terms.each():
        answer = answers[each.horizon or 0]
        result = results[each.horizon or 0] = _as_result(known, shown, answer, title(each))
        if start_chances is not None:
            result.start_value = _expected(answer.values, start_chances[shown])
            result.summary.lead_with("From the start", f"{result.start_value:.10g}")
    if len(results) == 1:
        if options.get("optimal") and (terms.horizon or 0) > 1:
            result.summary.notes.append(
                f"Each action is the best with {terms.horizon} steps left. `--horizon 1-{terms.horizon}` gives those "
                "for the later steps too."
            )
        return result
    return Result.stacked(results, title(terms))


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


def _chances(known: KnownModel, options: SolveKeywords) -> Floats:
    policy = options.get("policy")
    if policy is None:
        return np.ones(len(known.action))  # without actions, each state has one row
    return read_policy(policy, known)


def _given_policy(known: KnownModel, shown: Ints, discount: float, options: SolveKeywords) -> _Answer:
    if options.get("solver") == _WALKS:
        options = options.copy()
        options["states"] = shown
    chain, rewards = known.choices.under(_chances(known, options))
    solution = _solve_matrix(chain, rewards, discount, options)
    method = solver_used(solution.stages, solution.error_bound)
    if solution.stderr is not None:  # random walks valued only the states that are shown
        return _Answer(solution.values, {"stderr": solution.stderr}, solution.error_bound, method)
    return _Answer(solution.values[shown], {}, solution.error_bound, method)


def _best_policy(known: KnownModel, shown: Ints, discount: float, options: SolveKeywords) -> _Answer:
    _refuse_walk_keywords(options)
    best = optimise(known.choices, discount, **given(options, _SolverKeywords))
    rounds = plural(best.evaluations, "evaluation")
    method = f"policy iteration, {rounds}; numerical error at most {best.error_bound:.1e}"
    return _Answer(best.values[shown], {"action": _actions(known, best.rows)[shown]}, best.error_bound, method)


def _actions(known: KnownModel, rows: Ints) -> pl.Series:
    assert known.actions is not None
    acts = known.decides & (rows >= 0)
    return known.actions.gather(pl.Series(known.action[rows]).set(pl.Series(~acts), None))


def _within(known: KnownModel, shown: Ints, terms: Terms, options: SolveKeywords) -> dict[int, _Answer]:
    choices = known.choices
    if not options.get("optimal"):
        choices = without_choice(*choices.under(_chances(known, options)))
    answers = {}
    for horizon, found in induce(
        choices, terms.discount, terms.horizons, known.absorbing.is_goal.astype(np.float64)
    ).items():
        others: dict[str, Floats | pl.Series] = {}
        if options.get("optimal"):
            others["action"] = _actions(known, found.rows)[shown]
        method = f"backward induction; numerical error at most {found.error_bound:.1e}"
        answers[horizon] = _Answer(found.values[shown], others, found.error_bound, method)
    return answers


def _as_result(known: KnownModel, shown: Ints, answer: _Answer, title: str) -> Result:
    summary = known.summary.copy()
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
