"""`forecast`: where will the open episodes be, and what will they pay, in each coming step?"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from statevalue._support import progress
from statevalue._support.arrays import Floats
from statevalue._support.deferred import Deferred
from statevalue.counts.evidence import Evidence
from statevalue.errors import InputError, plural
from statevalue.inference.intervals import LEVEL, NOT_NEGATIVE, UNBOUNDED, Bounds, Figures, Interval
from statevalue.markov.criterion import Criterion
from statevalue.markov.solved import SolverOptions
from statevalue.models.classes.heterogeneity import Types, has_buying_rates
from statevalue.models.durations.choice import evidence_of_durations
from statevalue.output.answers import Forecast
from statevalue.output.titles import measured
from statevalue.questions.ahead import Ahead, Following
from statevalue.questions.backtest import record_of
from statevalue.questions.following_steps import FollowingSteps
from statevalue.questions.inquiry import Asked
from statevalue.questions.score import Scorer

MOST_ROWS = 20_000_000

_HARDLY_ANY = 0.01  # episodes
_ROUNDING = 1e-6  # of errors in single precision, as a share of their figure
# In each step there are the episodes and then the rewards. Each has a figure for every state, and then these.
_IN_ALL = -2  # for episodes, those that are still going
_SO_FAR = -1  # which only rewards have


def forecast_of(evidence: Evidence, ahead: Ahead, asked: Asked) -> Forecast:
    if has_buying_rates(evidence, asked.types):
        from statevalue.questions.purchases.forecast import FollowingCustomers  # most runs never need it

        return _forecast(FollowingCustomers(evidence, ahead, asked), ahead, evidence, asked.types)
    if evidence.time_spec.is_of_checkups:
        from statevalue.questions.checkups.forecast import FollowingCheckups  # most runs never need it

        _check_can_be_made(evidence, ahead, asked)
        return _forecast(FollowingCheckups(evidence, ahead, asked), ahead, evidence, asked.types)
    changes = evidence_of_durations(evidence, Criterion(1.0, (ahead.steps,)), asked.types)
    if changes is not None:
        from statevalue.questions.elapsed.forecast import FollowingInTime  # most runs never need it

        _check_can_be_made(changes, ahead, asked)
        return _forecast(FollowingInTime(changes, ahead, asked), ahead, changes, asked.types)
    _check_can_be_made(evidence, ahead, asked)
    return _forecast(FollowingSteps(evidence, ahead, asked), ahead, evidence, asked.types)


def _forecast(following: Following, ahead: Ahead, logged: Evidence, types: Types) -> Forecast:
    steps, evidence, level = ahead.steps, following.evidence, following.level or LEVEL
    size = len(evidence.states)
    figures = _with_bounds(following.each_figures(), level, steps)
    episodes, rewards = np.moveaxis(figures, 2, 0) * ahead.followed(following.episodes)[:, None]
    step = np.arange(1, steps + 1)

    def columns(name: str, of_what: Floats, which: slice | int) -> dict[str, Floats]:
        value, _, lower, upper = of_what[..., which].reshape(4, -1)
        return {name: value, f"{name}_lower": lower, f"{name}_upper": upper}

    states = evidence.states.labels.rechunk()[np.tile(np.arange(size), steps)]
    by_state = {"step": step.repeat(size), "state": states}
    by_state |= columns("episodes", episodes, slice(_IN_ALL)) | columns("reward", rewards, slice(_IN_ALL))
    totals = {"step": step} | columns("episodes", episodes, _IN_ALL) | columns("reward", rewards, _IN_ALL)
    totals |= columns("so_far", rewards, _SO_FAR)
    total = Bounds(*rewards[1:, -1]).interval(rewards[0, -1], _SO_FAR, level)
    still_going = Bounds(*episodes[1:, -1]).interval(episodes[0, -1], _IN_ALL, level)

    time_spec = evidence.time_spec
    span = plural(steps, "step") if following.period is None else following.period.counted(steps)
    earned = "arrivals at the goal" if evidence.states.absorbing.has_goal else measured(time_spec)
    followed = plural(following.episodes, "episode") + f", and {ahead.new:,g} new ones a step" * (ahead.new > 0)
    left = "hardly any" if 0 < still_going.value < _HARDLY_ANY else still_going
    facts = {"Total": f"{total} over {span}", "Followed": followed, "Still going": f"{left} in the last step"}
    intervals = "for what can be expected. What happens varies more"
    summary = following.summary(facts, intervals)
    table, by_step = (pl.DataFrame(each, nan_to_null=True) for each in (by_state, totals))
    title = f"Episodes and {earned[0].lower()}{earned[1:]} in each of the next {span}"

    def prediction() -> Interval:
        if following.level is None:
            return total
        scorer = Scorer.of(logged, following.criterion, types, SolverOptions())
        limits = (0.0, ahead.followed(following.episodes)[-1]) if evidence.states.absorbing.has_goal else NOT_NEGATIVE
        limits = limits if evidence.transitions.reward.min(initial=0) >= 0 else UNBOUNDED
        return scorer.prediction(total, following.variance(), record_of(scorer), limits)

    return Forecast(table, summary, title, following.level, following.types, total, by_step, Deferred(prediction))


def _check_can_be_made(evidence: Evidence, ahead: Ahead, asked: Asked) -> None:
    evidence.time_spec.check_shows_time_left("forecast")
    if ahead.steps * len(evidence.states) > MOST_ROWS:
        raise InputError(
            f"A forecast has a row for each step and state, and at most {MOST_ROWS:,}. With {len(evidence.states):,} "
            "states, ask for fewer `--steps`, or take the total from `score`."
        )
    if asked.start is not None and not ahead.new:
        raise InputError("`--start` says where the episodes of `--new` start. To say who is where today, use `--now`.")
    if ahead.new or ahead.now is not None or (evidence.current is not None and len(evidence.current.ids)):
        return
    cause = "Every episode has ended. If the log stops while some go on, use `--as-of latest` or `--ends-after`."
    if evidence.is_known:
        cause = "A known model has no episodes."
    elif evidence.current is None:
        cause = "The log does not show which episodes are still open. That takes the column `--episode`, and no counts."
    raise InputError(f"{cause} To follow others, say where they are with `--now STATE`, or add some with `--new K`.")


def _with_bounds(each_figures: Iterator[Figures], level: float, steps: int) -> Floats:
    """Return the figures, their standard errors, and their lower and upper bounds."""
    columns = []
    for number, figures in enumerate(each_figures):
        progress.report("Error bars", number / (2 * steps))
        values = figures.values + 0.0
        stderr, lower, upper = figures.bounds(level)
        is_exact = stderr < _ROUNDING * np.abs(values)
        columns.append([values, stderr * ~is_exact, *np.where(is_exact, values, [lower, upper])])
    return np.moveaxis(np.array(columns), 1, 0).reshape(4, steps, 2, -1)
