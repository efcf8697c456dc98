"""`backtest`: how would `score` have done at earlier dates?

The model is fitted to the rows that were known at each date. What it expected of the episodes that were open then is
set beside what they brought in a window after it.

The naive forecast gives each episode the mean that those in the same state brought in the window before.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from statevalue._support import progress
from statevalue._support.arrays import Floats, Ints, ratio, sum_by
from statevalue._support.deferred import Deferred
from statevalue.errors import InputError, plural
from statevalue.inference.intervals import Interval
from statevalue.inference.prediction import Miss
from statevalue.logs.steps import ends_or_enters
from statevalue.markov.criterion import LONGEST_HORIZON, Criterion
from statevalue.models.durations.bands import ROUNDING
from statevalue.output.answers import Backtest
from statevalue.output.formatting import percent
from statevalue.output.titles import extent_of, measured
from statevalue.questions.calendar import Calendar
from statevalue.questions.checkups.refusals import refuse_checkups
from statevalue.questions.outcomes import Window
from statevalue.questions.pasts import Past, PastOfPurchases, PastOfSteps
from statevalue.questions.score import Scorer, in_words, predicted, scores_of

_DATES = 3
_MOST_DATES = 100
# A judgement. A window is at most this share of the log, and at least half of the log comes before every date.
_LONGEST_WINDOW = 0.25
# A judgement. A step takes at most this quantile of the gaps between rows.
_LONG_GAP = 0.9
# A judgement. With no horizon, a window is long enough once it would hold this share of the episodes whole.
_NEARLY_ALL = 0.99
_NEARLY_A_PERIOD = 0.1  # since months differ in length


class Trial(NamedTuple):
    time: float
    episodes: int
    prediction: Interval  # of the total, with no record of its own
    actual: float
    variance: float  # of that total by chance, as the episodes' own misses show it
    naive: float
    error: float  # the mean absolute one, for an episode
    naive_error: float

    @property
    def miss(self) -> Miss:
        return Miss(self.prediction.value, self.actual, self.variance)


class Backtester:
    def __init__(self, scorer: Scorer) -> None:
        refuse_checkups(scorer.evidence, "backtest")
        self._scorer = scorer
        self._evidence = evidence = scorer.evidence.without_context()
        self._time_spec = evidence.time_spec
        self._past: Past = PastOfPurchases(evidence) if scorer.has_buying_rates else PastOfSteps(evidence)
        self.calendar = self._past.calendar
        self._goes_by_calendar = scorer.has_buying_rates or evidence.time_spec.billing_unit > 0

    def usual_dates(self) -> tuple[list[float], Window]:
        span = self.calendar.span
        most = _LONGEST_WINDOW * span
        # A window that is longer than nearly every life would add nothing, and push the dates back.
        if not self._scorer.criterion.has_horizon and not self._goes_by_calendar:
            most = min(most, self._long_life or most)
        window = self.window(most)
        spacing = min(window.room, max(span / 2 - window.room, 0) / (_DATES - 1))
        return sorted({self.calendar.before_the_end(window.room + spacing * each) for each in range(_DATES)}), window

    def window(self, most: float) -> Window:
        """Take the horizon, or as much of it as fits into so much time."""
        criterion, time_spec = replace(self._scorer.criterion, discount=1.0, rate=None), self._time_spec
        if self._goes_by_calendar:
            return self._window_in_time(criterion, most)
        if not self._scorer.has_durations:
            fitting = max(most / self._long_gap * (1 + ROUNDING), 1)
            steps = int(min(criterion.horizon or math.inf, fitting, LONGEST_HORIZON))
            return Window(replace(criterion, horizons=(steps,)), steps, steps * self._long_gap)
        if not criterion.spans or time_spec.length_of(criterion.spans[-1]) > most * (1 + ROUNDING):
            span = self.calendar.round_span(most)
            criterion = Criterion(1.0, spans=(span,), names=(span.short,))
        length = time_spec.horizon_of(criterion.spans[-1])
        return Window(criterion, length, length)

    def _window_in_time(self, criterion: Criterion, most: float) -> Window:
        """For purchases and payments. It is a whole number of their periods, if one fits."""
        time_spec = replace(self._time_spec, per=None)
        unit = self._time_spec.unit if time_spec.is_of_payments else 1.0  # of the calendar's elapsed times
        period = time_spec.calendar_step
        span = criterion.spans[-1] if criterion.spans else period.times(criterion.horizon or math.inf)
        fitting = math.floor(most * unit / period.size + _NEARLY_A_PERIOD)
        if span.size > (most * unit + _NEARLY_A_PERIOD * period.size):
            span = period.times(fitting) if fitting else self.calendar.round_span(most)
        criterion = Criterion(1.0, spans=(span,)).under(replace(time_spec, forecast_step=None))
        return Window(criterion, span.size, span.size / unit)

    def trial(self, time: float, window: Window, level: float | None, *, with_naive: bool = True) -> Trial:
        past, outcomes = self._past.at(time, window)
        if not self._scorer.has_durations:
            past = replace(past, time_spec=past.time_spec.in_steps())
        if not self._past.shows_outcomes(past):
            raise InputError(
                f"Nothing had happened to any episode by {self.calendar.spelled(time)}. Name a later `--date`."
            )
        if not outcomes.weight.any():
            raise InputError(
                f"No episode was open at {self.calendar.spelled(time)} and watched for the whole window after it. Name "
                "another `--date`, or a shorter `--horizon`."
            )
        scorer = replace(self._scorer, evidence=past, criterion=window.criterion)
        scored = scorer.scoring(level).scored(window.criterion, ())
        weight, values = outcomes.weight * (len(scored.values) / outcomes.weight.sum()), np.nan_to_num(scored.values)
        misses = outcomes.actual - values
        from_losses = float(
            (weight * (weight - 1)) @ (outcomes.actual - np.average(outcomes.actual, weights=weight)) ** 2
        )
        naive = self._naive(outcomes.state, time, window) if with_naive else np.full(len(values), np.nan)
        variance = float(weight @ misses**2) + from_losses
        by_chance = [Miss(scored.total.value, scored.total.value, variance)] * scorer.has_buying_rates
        return Trial(
            time,
            len(values),
            predicted(
                scorer, scored._replace(variance=Deferred(lambda: scored.variance() + from_losses)), by_chance.copy
            ),
            float(weight @ outcomes.actual),
            variance,
            float(naive.sum()),
            *(float(np.average(np.abs(outcomes.actual - each), weights=weight)) for each in (values, naive)),
        )

    def usual_trials(self, level: float | None) -> tuple[list[Trial], Window]:
        """A date at which there was too little to go by is passed over."""
        times, window = self.usual_dates()
        trials = []
        for number, time in enumerate(times):
            progress.report("Backtests", number / len(times))
            try:
                self.calendar.check_is_inside(time)
                trials.append(self.trial(time, window, level, with_naive=not self._scorer.is_rough))
            except InputError:
                continue
        return trials, window

    @cached_property
    def _long_life(self) -> float:
        """An open episode counts as lasting until the end of the log."""
        assert isinstance(self._past, PastOfSteps)
        steps, first = self._past.steps, np.flatnonzero(self._past.hindsight.is_first)
        assert steps.time is not None
        last = np.append(first[1:], len(steps)) - 1
        has_ended = ends_or_enters(steps.outcome[last], self._evidence.states.absorbing.is_terminal)
        lives = self._time_spec.between(steps.time[first], np.where(has_ended, steps.time[last], steps.time.max()))
        return float(np.quantile(lives, _NEARLY_ALL, method="higher"))

    @cached_property
    def _long_gap(self) -> float:
        assert isinstance(self._past, PastOfSteps)
        time = self._past.steps.time
        assert time is not None
        gaps = self._time_spec.between(time[:-1], time[1:])[~self._past.hindsight.is_first[1:]]
        gaps = gaps[gaps > 0]
        return float(np.quantile(gaps, _LONG_GAP, method="higher")) if gaps.size else max(self.calendar.span, 1.0)

    def _naive(self, state: Ints, time: float, window: Window) -> Floats:
        earlier = self.calendar.before_the_end(self.calendar.until_the_end(time) + window.room)
        if not self.calendar.has_rows_by(earlier) or earlier == time:
            return np.full(len(state), np.nan)
        _, then = self._past.at(earlier, window)
        size = int(state.max()) + 1
        total, count = sum_by(then.state, then.weight * then.actual, size), sum_by(then.state, then.weight, size)
        return ratio(total, count, float(ratio(total.sum(), count.sum(), np.nan)))[state]


def record_of(scorer: Scorer) -> list[Miss]:
    """How the model has done in the log's past. A log that cannot be backtested has no record."""
    scorer = replace(scorer, evidence=scorer.evidence.with_own_covariates())
    try:
        return [trial.miss for trial in Backtester(replace(scorer, is_rough=True)).usual_trials(None)[0]]
    except InputError:
        return []


def backtest_of(scorer: Scorer, dates: Sequence[object], level: float | None) -> Backtest:
    evidence = scorer.evidence
    if len(dates) > _MOST_DATES:
        raise InputError(f"`--date` can be given at most {_MOST_DATES} times, not {len(dates):,}.")
    backtester = Backtester(scorer)
    calendar = backtester.calendar
    if dates:
        times = sorted(set(map(calendar.time_of, dates)))
        window = backtester.window(calendar.until_the_end(times[-1]))
        trials = [backtester.trial(time, window, level) for time in times]
    else:
        trials, window = backtester.usual_trials(level)
    if not trials:
        raise InputError(
            "The log has no date with episodes that were open then and could be followed. Name one with `--date`, or "
            "try a shorter `--horizon`."
        )

    summary = evidence.summary.copy()
    facts = _verdicts(trials, level)
    if level is not None:
        with suppress(InputError):  # such as where every episode has ended by now
            facts["From now"] = in_words(scores_of(scorer, level, record_of).prediction)
    summary.facts = facts | summary.facts
    if (scorer.criterion.horizons, scorer.criterion.spans) != (window.criterion.horizons, window.criterion.spans):
        summary.notes.append("The window is as much of the horizon as the log leaves room for.")
    if not scorer.has_buying_rates and evidence.sample and not evidence.sample.is_whole:
        summary.notes.append(f"This is for a sample of {plural(evidence.sample.episodes, 'episode')}.")
    what = "Arrivals at the goal" if evidence.states.absorbing.has_goal else measured(evidence.time_spec)
    title = (
        f"{what} from the episodes open at each date, {extent_of(window.criterion, evidence.time_spec, 'over', 'step')}"
    )
    return Backtest(table_of(trials, calendar), summary, title, level, [])


def table_of(trials: list[Trial], calendar: Calendar) -> pl.DataFrame:
    rows = [
        {
            "date": calendar.spelled(trial.time),
            "episodes": trial.episodes,
            "predicted": trial.prediction.value,
            "lower": trial.prediction.lower,
            "upper": trial.prediction.upper,
            "actual": trial.actual,
            "error": trial.prediction.value / trial.actual - 1 if trial.actual else np.nan,
            "naive": trial.naive,
            "mae": trial.error,
            "naive_mae": trial.naive_error,
        }
        for trial in trials
    ]
    return pl.DataFrame(rows).fill_nan(None)


def _verdicts(trials: list[Trial], level: float | None) -> dict[str, str]:
    def off_by(pairs: list[tuple[float, float]]) -> str:
        forecast, actual = np.array(pairs).T
        return percent(float(ratio(np.abs(forecast - actual).sum(), np.abs(actual).sum(), np.inf)))

    facts = {"Totals": f"off by {off_by([(each.prediction.value, each.actual) for each in trials])} on average"}
    compared = [each for each in trials if np.isfinite(each.naive)]
    if compared:
        facts["Totals"] += f", and the naive forecast by {off_by([(each.naive, each.actual) for each in compared])}"
        wins = sum(each.error < each.naive_error for each in compared)
        facts["Each episode"] = f"closer than the naive forecast at {wins} of {plural(len(compared), 'date')}"
    if level is not None:
        held = sum(each.prediction.lower <= each.actual <= each.prediction.upper for each in trials)
        facts["Intervals"] = (
            f"{level * 100:g}%, with no allowance for past misses. They held {held} of {plural(len(trials), 'time')}"
        )
    return facts
