"""`credit`: what did each step add to what was expected? That is its TD error, δ = r + γv(s′) − v(s)."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from statevalue._support.arrays import Array, Ints, ratio, sum_by
from statevalue._support.summary import Summary
from statevalue.counts.counter import Counter
from statevalue.counts.evidence import Evidence
from statevalue.errors import InputError
from statevalue.inference.intervals import LEVEL
from statevalue.learners.methods import Method, unused_setting, values_by_code
from statevalue.logs.episodes.walks import Walks
from statevalue.logs.log import Log
from statevalue.logs.row_order import InRowOrder
from statevalue.logs.steps import SURVIVED, Steps, weights_of
from statevalue.markov.criterion import Criterion
from statevalue.markov.solved import InfiniteHorizon
from statevalue.markov.td_errors import TdErrors, own_td_errors, td_errors_of, with_unknown_states
from statevalue.models.tabular import solve_in_time
from statevalue.models.timing import in_time
from statevalue.output.result import Streamed, Tabular
from statevalue.output.titles import title_for
from statevalue.questions.credit_errors import half_widths
from statevalue.questions.holdout import ALL_STEPS, matrix_of

_ROUNDING = 1e-8  # of a step's credit, as a share of the values


def credit_of(log: Log, criterion: Criterion, method: Method, by: list[str], level: float) -> Tabular:
    """Put each step's credit beside the columns that the log kept, or sum it by some of them."""
    time_spec = log.overview.time_spec
    if by and time_spec.every is not None:
        raise InputError("With `--every` a step is a period, which has no other columns to sum `--by`. Leave one out.")
    if by and log.columns is None:
        raise InputError(
            "`--by` needs a column of the log, and this model has none: it was fitted with columns=[], or pickled. "
            "Pass the log to statevalue.credit."
        )
    if level != LEVEL and not (by and method.is_ml):
        raise InputError("`--level` is for the intervals of `--by`, which only `--method ml` has. Leave it out.")
    title = f"What each step added to: {title_for(criterion, time_spec, has_goal=log.states.absorbing.has_goal)}"
    valuing = _by_the_chain(log, criterion.single("credit")) if method.is_ml else _by_a_learner(log, criterion, method)
    summary = log.overview.summary(valuing.states)
    rows = lacking = 0
    for steps in _learnt_from(log):
        rows += len(steps)
        lacking += int(np.count_nonzero(np.isnan(valuing.of(steps).td_error)))
    result: Tabular
    if by:
        assert log.columns is not None
        walks = log.walks(follows_order=False)
        labels = log.columns.labels(by)[log.rows_of(walks.steps)]
        result = Tabular(
            _summed(labels, walks, valuing.of(walks.steps), valuing.solved, level, summary), summary, title
        )
    else:
        in_row_order = InRowOrder(replace(steps, position=log.rows_of(steps)) for steps in _learnt_from(log))
        result = Streamed(partial(_of_each_step, log, in_row_order, valuing), rows, summary, title)
    if lacking:
        summary.notes.append(f"Steps with no credit, because a state or the next one has no value: {lacking:,}.")
    return result


def _learnt_from(log: Log) -> Iterator[Steps]:
    """Yield the log's steps without the unfinished periods, which have no credit yet."""
    for steps in log.batches:
        if log.overview.time_spec.every is None or steps.weight is None:
            yield steps
        elif steps.weight.any():
            yield steps.take(steps.weight > 0)


class _Valuing(NamedTuple):
    """A function that gives the TD errors of any steps, with the solved chain if intervals can use it."""

    of: Callable[[Steps], TdErrors]
    states: int
    solved: InfiniteHorizon | None = None


def _by_the_chain(log: Log, criterion: Criterion) -> _Valuing:
    time_spec = log.overview.time_spec
    counter = Counter(is_timed=time_spec.has_elapsed)
    for steps in log.batches:
        counter.add(steps)
    timed = in_time(Evidence(log.states, counter.transitions(), Summary(), time_spec=time_spec), criterion)
    solved = solve_in_time(timed)

    def of(steps: Steps) -> TdErrors:
        steps = timed.timing.applied(steps, as_they_were=True)
        found = own_td_errors(solved, steps)
        if not time_spec.is_of_changes:
            return found
        rest = timed.timing.ahead_of(steps, solved.next_values, from_now=False)
        is_known = np.isfinite(rest.onward)  # the sojourn so far says more than the state alone
        reward = rest.unshown_reward(steps, found.td_error + found.value - solved.discount * found.next_value)
        next_value = np.where(is_known, rest.onward, found.next_value)
        return TdErrors(found.value, next_value, reward + solved.discount * next_value - found.value)

    states = int(timed.evidence.listed.sum())
    if isinstance(solved, InfiniteHorizon) and not time_spec.has_elapsed:
        return _Valuing(of, states, solved)
    return _Valuing(of, states)


def _by_a_learner(log: Log, criterion: Criterion, method: Method) -> _Valuing:
    if criterion.horizons:
        raise unused_setting(method.name, "horizon")
    log.overview.time_spec.check_steps_are_alike(f"`--method {method.name}`")
    discount = criterion.discount
    walks = log.walks(follows_order=method.follows_order)
    listed = walks.listed()
    learner = method.learner(discount, walks).fit_walks(walks)
    values = values_by_code(learner, walks, listed)
    # Only the chain's steps are needed. Below discount 1 it keeps every closed class, even one that pays.
    matrix = matrix_of(walks, ALL_STEPS, discount=0.0)
    has_features = learner.features is not None
    if not has_features:
        values = with_unknown_states(matrix, values, discount)

    def of(steps: Steps) -> TdErrors:
        found = td_errors_of(matrix, values, steps, discount)
        # Features serve states that seldom recur. The marginal distribution says nothing of where one of those went.
        if has_features:
            is_guess = (steps.outcome <= SURVIVED) & (matrix.totals.moved[steps.state] == 0)
            found.next_value[is_guess] = np.nan
            found.td_error[is_guess] = np.nan
        return found

    return _Valuing(of, int(listed.sum()))


def _of_each_step(log: Log, in_row_order: InRowOrder, valuing: _Valuing) -> Iterator[pl.DataFrame]:
    for steps in in_row_order:
        if log.overview.time_spec.every is not None:
            columns = _periods(log, steps)
        elif log.columns is None:
            columns = pl.DataFrame({"state": log.states.labels.gather(steps.state), "reward": steps.reward})
        else:
            columns = log.columns.at(steps.position)
        found = valuing.of(steps)
        yield _beside(columns, {"state_value": found.value, "next_value": found.next_value, "credit": found.td_error})


def _periods(log: Log, steps: Steps) -> pl.DataFrame:
    """A run of silent periods is one row. Its credit is that of each."""
    assert steps.time is not None
    assert steps.weight is not None
    periods, which = np.unique(steps.time, return_inverse=True)
    columns = {"period": pl.Series(list(map(log.clock.spelled, periods))).gather(which)}
    if log.episode_ids is not None:
        columns = {"episode": log.episode_ids.gather(steps.episode), **columns}
    others = {"periods": steps.weight.astype(np.int64), "state": log.states.labels.gather(steps.state)}
    return pl.DataFrame({**columns, **others, "reward": steps.reward})


def _summed(
    labels: pl.DataFrame, walks: Walks, found: TdErrors, solved: InfiniteHorizon | None, level: float, summary: Summary
) -> pl.DataFrame:
    """`labels` has a row for each step. Groups are ranked by their credit, and then by label."""
    group = labels.select(pl.struct(pl.all()).rank("dense")).to_series().to_numpy().astype(np.int64) - 1
    _, member = np.unique(group, return_index=True)
    weight = weights_of(walks.steps.weight, len(group)) * np.isfinite(found.td_error)
    steps = sum_by(group, weight, 0)
    credit = sum_by(group, weight * np.nan_to_num(found.td_error), 0)
    rounding = _ROUNDING * np.nanmax(np.abs(found.value), initial=0)
    if solved is not None:
        rounding += 2 * solved.error_bound
    follows_state = _follows_from(walks.steps.state, group)
    if follows_state:
        credit[np.abs(credit) <= rounding * steps] = 0.0

    half_width = np.full(len(steps), np.nan)
    if follows_state and not credit.any():
        summary.notes.append(
            "These sums are 0 by construction: all steps from a state are in one group, and its value is fitted so "
            "that their credit adds up to 0. Sum `--by` something that varies within a state, such as who acted. To "
            "compare states, estimate their values."
        )
    elif follows_state:
        summary.notes.append(
            "The state decides these groups, so their sums would be 0 by construction if the values fitted each "
            "state's steps. They show only how far the values are from that."
        )
    elif solved is None:
        summary.facts["Intervals"] = "none, as only `--method ml` has them, with no horizon, `--per` or waiting steps"
    else:
        half_width = half_widths(walks, solved.discount, found.td_error, group, level)
        half_width[half_width <= rounding * steps] = np.nan  # the log shows no spread
        summary.facts["Intervals"] = f"{level * 100:g}%, for the credit that a group's steps would earn on average"

    counted: Array = steps
    if walks.steps.weight is None:
        counted = steps.astype(np.int64)
    added = {"credit": credit, "steps": counted, "per_step": ratio(credit, steps, np.nan)}
    added |= {"lower": credit - half_width, "upper": credit + half_width}
    # Sums that differ only by rounding would otherwise be ranked by the order of the rows.
    rank = pl.Series(-credit).round_sig_figs(9).to_numpy()
    return _beside(labels[member], added)[np.argsort(rank, kind="stable")]


def _follows_from(state: Ints, group: Ints) -> bool:
    """Whether the group is a function of the state."""
    group_of_state = np.zeros(int(state.max()) + 1, np.int64)
    group_of_state[state] = group
    return bool((group_of_state[state] == group).all())


def _unused(name: str, taken: list[str]) -> str:
    while name in taken:
        name += "_"
    return name


def _beside(columns: pl.DataFrame, added: dict[str, Array]) -> pl.DataFrame:
    renamed = {_unused(name, columns.columns): numbers for name, numbers in added.items()}
    return columns.hstack(pl.DataFrame(renamed, nan_to_null=True))
