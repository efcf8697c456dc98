"""`solve`: the exact values of a known model."""

from collections.abc import Collection, Hashable
from dataclasses import replace
from typing import Unpack, cast, overload

import numpy as np

from statevalue._support.arrays import Ints
from statevalue._support.keywords import given, public
from statevalue._support.labels import Positions, to_python
from statevalue._support.threads import Workers
from statevalue.errors import InputError, option_of, plural, quoted
from statevalue.logs.schema.spans import Span
from statevalue.logs.schema.time_spec import TimeSpec
from statevalue.markov.criterion import Criterion, Discount, Horizon
from statevalue.mdp.answers import ExactValues, action_values, answers_of, in_steps
from statevalue.mdp.choices import NO_ROW
from statevalue.mdp.horizon import induce, without_choice
from statevalue.mdp.known_model import KnownModel, ModelOptions
from statevalue.mdp.reading.model_arrays import has_actions, is_a_generator, is_an_array, model_of_arrays
from statevalue.mdp.reading.model_tables import read_model
from statevalue.mdp.reading.policies import read_policy, read_start
from statevalue.mdp.reading.policy_tables import ByState
from statevalue.mdp.reading.rates import as_measured
from statevalue.mdp.results import result_of
from statevalue.options.known_models import (
    ControlKeywords,
    ModelKeywords,
    ModelSolverKeywords,
    RandomWalkKeywords,
    SolveKeywords,
)
from statevalue.options.option import check_choices
from statevalue.output.result import Result
from statevalue.output.titles import title_for
from statevalue.solvers.inputs import Matrix, SubstochasticMatrix, as_vectors, checked_moves
from statevalue.solvers.labelled import by_state, in_row_order
from statevalue.solvers.method import Stage
from statevalue.solvers.solution import Solution
from statevalue.solvers.solver import Solver
from statevalue.tables.kinds import TableSource

_WALKS = "random-walks"
_OF_RATES = TimeSpec(per=Span(1.0, None), is_of_changes=True, horizon_is_time=True)


@overload
def solve(  # type: ignore[overload-overlap]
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
    rewards: Matrix | ByState | None = None,
    *,
    discount: Discount = None,
    horizon: Horizon = None,
    **options: Unpack[SolveKeywords],
) -> Solution: ...
@public
def solve(
    model: TableSource | Matrix,
    rewards: Matrix | ByState | None = None,
    *,
    discount: Discount = None,
    horizon: Horizon = None,
    **options: Unpack[SolveKeywords],
) -> Result | Solution:
    """Solve (I − γP)v = r to within `tolerance` in every state, or raise ConvergenceError.

    `solve(P, r, discount=…)` takes a sparse or dense matrix, in which what a row lacks of 1 is its chance to end. A
    pandas frame is matched by label. With actions, they are P[action][state][next] and R[state][action].

    `solve(table, discount=…)` takes a file or frame of `state,next_state,probability,reward[,terminated][,action]`,
    or a square table with the same labels on its rows and columns.

    A model with actions needs `policy=` or `optimal=True`, and a reward of −inf forbids one. `discount` may be a rate
    such as "3%". With `horizon`, only so many steps count, and the best action is that for so many steps left.

    A table with `rate` in place of `probability`, or a matrix whose rows sum to 0, is a generator. Its rewards, its
    `discount` and its `horizon` are then in units of time.

    >>> solve([[0.5]], [1], discount=1).values
    array([2.])
    """
    criterion = Criterion.of(discount, horizon, may_be_time=True)
    _check_solver_keywords(criterion, options)
    model_options = ModelOptions(**given(options, ModelKeywords))
    if rewards is None and not is_an_array(model):
        known = known_model(model, None, model_options)
        return _as_result(known, _criterion_for(discount, horizon, has_rates=known.generator is not None), options)
    has_rates = is_a_generator(model)
    criterion = _criterion_for(discount, horizon, has_rates=has_rates).single("With a matrix, solve")
    asked = {name for name, setting in options.items() if setting is not None and setting is not False}
    is_plain = not has_actions(model) and asked <= {
        "rescale",
        *ModelSolverKeywords.__annotations__,
        *RandomWalkKeywords.__annotations__,
    }
    if rewards is not None and is_plain and not has_rates:
        return _of_a_matrix(model, rewards, criterion, options)
    if options.get("by_action"):
        raise InputError("For a matrix, the solution's `.action_values` has the value of each action.")
    return _as_solution(known_model(model, rewards, model_options), criterion, options)


def known_model(
    model: TableSource | Matrix, rewards: Matrix | None, options: ModelOptions, *, needs_rewards: bool = True
) -> KnownModel:
    if rewards is None and not is_an_array(model):
        return as_measured(read_model(cast(TableSource, model), options, needs_rewards=needs_rewards), options)
    known = as_measured(model_of_arrays(model, rewards, options), options)
    if known.lacks_rewards and needs_rewards:
        raise InputError("A transition matrix needs the rewards too, as in solve(P, r, discount=…), or a `--goal`.")
    return known


def _criterion_for(discount: Discount, horizon: Horizon, *, has_rates: bool) -> Criterion:
    criterion = Criterion.of(discount, horizon, may_be_time=has_rates)
    if any(span.unit for span in criterion.spans):
        raise InputError(
            "The model does not say what its unit of time is. Give `--horizon` as a plain number of those."
        )
    return criterion.under(_OF_RATES) if has_rates else criterion


def _check_solver_keywords(criterion: Criterion, options: SolveKeywords) -> None:
    for_walks = list(given(options, RandomWalkKeywords))
    unused = [name for name in (*given(options, ModelSolverKeywords), *for_walks) if name != "threads"]
    if criterion.has_horizon and unused:
        raise InputError(f"With `--horizon` the steps are simply added up, so `{option_of(unused[0])}` has no use.")
    check_choices(options, ModelSolverKeywords)
    if options.get("solver") != _WALKS:
        if for_walks:
            raise InputError(f"`{option_of(for_walks[0])}` is only for `--solver {_WALKS}`.")
        return
    if options.get("tolerance") is not None:
        raise InputError("Random walks prove no `--tolerance`. Their accuracy is set by `--walks`.")
    if options.get("optimal") or options.get("by_action") or options.get("start") is not None:
        raise InputError(
            "Random walks value some states of one policy, so they take no `--optimal`, `--by-action` or `--start`."
        )


def _of_a_matrix(
    transitions: Matrix | SubstochasticMatrix, rewards: Matrix, criterion: Criterion, options: SolveKeywords
) -> Solution:
    """This way nothing is copied, and there can be several vectors of rewards."""
    rescale = bool(options.get("rescale"))
    if criterion.horizon is not None:
        return _matrix_within(transitions, rewards, criterion, rescale=rescale)
    if options.get("solver") != _WALKS:
        solving = given(options, ModelSolverKeywords)
        return Solver(transitions, discount=criterion.discount, rescale=rescale, **solving).solve(rewards)
    solver = Solver(transitions, discount=criterion.discount, threads=options.get("threads"), rescale=rescale)
    return solver.sample(rewards, **given(options, RandomWalkKeywords))


def _matrix_within(transitions: Matrix, rewards: Matrix, criterion: Criterion, *, rescale: bool) -> Solution:
    assert criterion.horizon is not None
    labelled = in_row_order(transitions, rescale=rescale)
    chain = checked_moves(labelled.matrix, Workers())
    size = len(chain.ending)
    rewards = by_state(rewards, labelled, "rewards")
    found = [
        induce(without_choice(chain, each), criterion.discount, criterion.horizons, np.zeros(size))[criterion.horizon]
        for each in as_vectors(rewards, size, "rewards")
    ]
    values = found[0].values if np.ndim(rewards) == 1 else np.column_stack([each.values for each in found])
    stage = Stage("backward induction", size, "there is a horizon", criterion.horizon)
    return Solution(values, max(each.error_bound for each in found), (stage,), states=labelled.states)


def _answers(known: KnownModel, shown: Ints, criterion: Criterion, options: SolveKeywords) -> list[ExactValues]:
    known, criterion = in_steps(known, criterion)
    policy = options.get("policy")
    optimal = bool(options.get("optimal"))
    if known.actions is None and (policy is not None or optimal or options.get("by_action")):
        raise InputError(
            "`--policy`, `--optimal` and `--by-action` need a model with a column 'action', or one matrix for each."
        )
    if known.actions is not None and (policy is not None) == optimal:
        raise InputError(
            "The model has actions, so its values depend on the policy. Pass either `--policy FILE` "
            "(a table of state,action,probability) to value one, or `--optimal` to find the best."
        )
    check_choices(options, ControlKeywords)
    if options.get("elsewhere") and policy is None:
        raise InputError("`--elsewhere` is for the states that a `--policy` leaves out.")
    if optimal:
        return answers_of(known, None, criterion, given(options, ModelSolverKeywords))
    chances = np.ones(len(known.action))
    if policy is not None:
        chances, left_out = read_policy(policy, known, is_random_elsewhere=options.get("elsewhere") is not None)
        if left_out.any():
            known.summary.notes.append(f"The policy leaves out {plural(left_out.sum(), 'state')}, where it is random.")
    if options.get("solver") != _WALKS:
        return answers_of(known, chances, criterion, given(options, ModelSolverKeywords))
    walked = _of_a_matrix(*known.choices.under(chances), criterion, options | {"states": shown})
    assert walked.stderr is not None
    values, stderr = np.full((2, known.choices.size), np.nan)
    values[shown], stderr[shown] = walked.values, walked.stderr
    return [ExactValues(values, values, None, walked.error_bound, walked.stages, stderr)]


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


def _start_value(known: KnownModel, answer: ExactValues, options: SolveKeywords) -> float:
    """A state that has no value does no harm if it has no chance."""
    start = options.get("start")
    if start is None:
        return np.nan
    chances = read_start(start, known)
    return float((chances * np.where(chances > 0, answer.values, 0.0)).sum())


def _as_solution(known: KnownModel, criterion: Criterion, options: SolveKeywords) -> Solution:
    shown = _chosen_states(known, options.get("states"))
    (answer,) = _answers(known, shown, criterion, options)
    policy = by_action = None
    if answer.rows is not None:
        policy = np.where(answer.rows == NO_ROW, NO_ROW, known.action[answer.rows])
    if known.actions is not None and answer.stderr is None:
        by_action = action_values(known, answer, criterion.discount).reshape(known.choices.size, -1)
    return Solution(
        answer.values[shown],
        answer.error_bound,
        answer.stages,
        stderr=None if answer.stderr is None else answer.stderr[shown],
        states=to_python(known.labels.gather(shown)),
        policy=policy,
        action_values=by_action,
        start_value=_start_value(known, answer, options),
    )


def _as_result(known: KnownModel, criterion: Criterion, options: SolveKeywords) -> Result:
    shown = _chosen_states(known, options.get("states"))
    answers = _answers(known, shown, criterion, options)
    time_spec = replace(TimeSpec() if known.generator is None else _OF_RATES, measure=options.get("measure"))

    def title(criterion: Criterion) -> str:
        return title_for(criterion, time_spec, has_goal=known.absorbing.has_goal)

    if options.get("by_action"):
        criterion.single("`--by-action`")
    results = {}
    for each, answer in zip(criterion.each(), answers, strict=True):
        result = result_of(known, shown, answer, each.discount, title(each), by_action=bool(options.get("by_action")))
        result.is_chance = each.give_chances(has_goal=known.absorbing.has_goal)
        result.start_value = _start_value(known, answer, options)
        if options.get("start") is not None:
            result.summary.lead_with("From the start", f"{result.start_value:.10g}")
        results[each.name if each.has_horizon else 0] = result
    if len(results) > 1:
        return Result.stacked(results, title(criterion))
    if options.get("optimal") and (criterion.horizon or 0) > 1:
        result.summary.notes.append(
            f"Each action is the best with {criterion.horizon} steps left. "
            f"`--horizon 1-{criterion.horizon}` gives those "
            "for the later steps too."
        )
    return result
