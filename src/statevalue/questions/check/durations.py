"""The four checks, for a model of durations.

What the model gives an episode on entering a state is set beside what it then brought in a window. `calibration`
compares the two by state, `markov` by the state before, and `stationary` between the log's halves. Each takes the
largest t statistic among its groups, clustered by episode, with Bonferroni's correction.
"""

from dataclasses import replace

import numpy as np
import polars as pl
from scipy.special import ndtr, stdtr

from statevalue._support.arrays import Ints, packed, ratio
from statevalue.errors import InputError, plural
from statevalue.inference.intervals import LEVEL, t_quantile
from statevalue.output.formatting import about
from statevalue.output.titles import extent_of
from statevalue.questions.backtest import Backtester, Trial, table_of
from statevalue.questions.check.bias import Bias
from statevalue.questions.check.checked_steps import FEWEST_EPISODES
from statevalue.questions.check.finding import Finding, judged
from statevalue.questions.elapsed.inquiry import DurationInquiry
from statevalue.questions.elapsed.misses import Misses
from statevalue.questions.score import Scorer

_TOO_FEW = f"It takes {FEWEST_EPISODES} episodes that were watched for long enough, in each group that is compared."


def duration_findings(inquiry: DurationInquiry, scorer: Scorer) -> tuple[dict[str, Finding], pl.DataFrame | None]:
    """Return them, and the table of backtests. The scorer has the inquiry's evidence."""
    try:
        backtester = Backtester(scorer)
        trials, window = backtester.usual_trials(LEVEL)
    except InputError as refusal:
        return dict.fromkeys(["markov", "stationary", "calibration", "backtest"], Finding(refusal.args[0])), None
    misses = Misses.of(inquiry, window.criterion)
    within = extent_of(window.criterion, inquiry.time_spec, "within", "")
    beside_state = replace(misses, miss=misses.miss - misses.means(misses.state).mean[misses.state])
    is_late = misses.time > np.median(misses.time) if len(misses) else misses.is_new
    findings = {
        "markov": _compared(
            beside_state,
            packed(misses.state, misses.before + 1),
            if_passed=f"The state before says nothing more of what follows {within}.",
            if_failed=f"The state before still says something of what follows {within}.",
        ),
        "stationary": _compared(
            beside_state,
            2 * misses.state + is_late,
            if_passed=f"What follows a state {within} is the same early and late in the log.",
            if_failed=f"What follows a state {within} differs between the earlier and the later half of the log.",
        ),
        "calibration": _compared(
            misses,
            misses.state,
            if_passed=f"Episodes bring what the model gives them {within} of entering a state.",
            if_failed=f"From some states, episodes do not bring what the model gives them {within}.",
        ),
        "backtest": backtested(trials, str(within)),
    }
    return findings, table_of(trials, backtester.calendar) if trials else None


def _compared(misses: Misses, keys: Ints, *, if_passed: str, if_failed: str) -> Finding:
    mean, variance, size, episodes = misses.means(np.unique(keys, return_inverse=True)[1])
    is_tested = episodes >= FEWEST_EPISODES
    if not is_tested.any():
        return Finding(_TOO_FEW)
    statistic = ratio(np.abs(mean), np.sqrt(variance))
    p_value = min(1.0, is_tested.sum() * 2 * stdtr(episodes[is_tested] - 1, -statistic[is_tested]).min())
    effect = np.sqrt(max(np.average((mean**2 - variance)[is_tested], weights=size[is_tested]), 0.0))
    return judged(float(p_value), Bias(0.0, float(effect)), if_passed=if_passed, if_failed=if_failed)


def backtested(trials: list[Trial], within: str) -> Finding:
    trials = [trial for trial in trials if trial.episodes >= FEWEST_EPISODES]
    if not trials:
        return Finding(f"It takes {FEWEST_EPISODES} episodes that were open at an earlier date.")
    predicted, actual, episodes = np.array([(each.prediction.value, each.actual, each.episodes) for each in trials]).T
    arm = [
        max(each.prediction.upper - each.prediction.value, each.prediction.value - each.prediction.lower)
        for each in trials
    ]
    statistic = ratio(np.abs(actual - predicted), np.array(arm) / t_quantile(LEVEL, np.inf) + 1e-6 * np.abs(predicted))
    figures = (
        f"At {plural(len(trials), 'earlier date')}, the open episodes came to {about(actual.sum() / episodes.sum())} "
        f"each {within}, where the log until then predicted {about(predicted.sum() / episodes.sum())}"
    )
    bias = Bias(0.0, float(np.abs(actual - predicted).sum() / episodes.sum()))
    p_value = min(1.0, len(trials) * 2 * float(ndtr(-statistic.max())))
    return judged(p_value, bias, if_passed=f"{figures}. That is within the noise.", if_failed=f"{figures}.")
