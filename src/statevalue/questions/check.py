"""`check`: can the model be trusted?"""

from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy.special import stdtr

from statevalue._support import progress
from statevalue._support.arrays import Floats, Ints, sum_by
from statevalue.errors import InputError, check_fraction, quoted
from statevalue.learners.walks import Walks, read_walks
from statevalue.logs.options import LogOptions
from statevalue.logs.steps import CUT, ENDED
from statevalue.model.likelihood import Fit
from statevalue.output.formatting import about
from statevalue.output.result import Tabular
from statevalue.output.summaries import summarise_log
from statevalue.questions.dependence import Evidence, on_categories, on_numbers, spread_of_group_means
from statevalue.questions.holdout import clustered_mean, fit_on, folds_of, return_errors, units_of

FAILS_BELOW = 0.01
TOO_LITTLE = "too little data"

_FEWEST_STEPS, _FEWEST_EPISODES = 100, 20
_STATES_TESTED_ALONE = 10


@dataclass(frozen=True)
class Check:
    check: str
    verdict: str
    p_value: float | None
    effect: float | None  # in units of value
    sentence: str


class Checks(Tabular):
    """One row for each check. `checks["markov"]` is a verdict."""

    def __getitem__(self, name: str) -> str:
        return str(dict(self._table.select("check", "verdict").iter_rows())[name])


def check(log: Any, *, discount: float, **options: Any) -> Checks:
    """Test whether the previous state still matters (`markov`), whether early and late data differ (`stationary`),
    and whether held-out episodes earn what was predicted (`calibration`). Keywords are those of `estimate`."""
    discount = check_fraction("discount", discount)
    walks = read_walks(log, LogOptions(**options), follows_order=True)
    summary = summarise_log(walks.log, len(walks.codes_in_use()))
    return Checks(run_checks(walks, discount), summary, f"Checks at discount {discount:g}")


def run_checks(walks: Walks, discount: float) -> pl.DataFrame:
    fitted = fit_on(walks, slice(None), discount)
    found = []
    for number, one in enumerate((_markov, _stationary, _calibration)):
        progress.report("Checking", number / 3)
        if walks.steps.are_aggregated:
            found.append(Check(one.__name__[1:], TOO_LITTLE, None, None, "Rows with a count have no order to test."))
        else:
            found.append(one(walks, fitted))
    return pl.DataFrame(list(map(asdict, found)), schema_overrides={"p_value": pl.Float64, "effect": pl.Float64})


def _p_value_of(walks: Walks, group: Ints) -> float | None:
    """Test a grouping against endings, successors and rewards, each over the steps that show them."""
    steps = walks.steps
    known, moved = steps.outcome != CUT, steps.outcome >= 0
    paid = moved if walks.log.options.reward_on == "arrive" else slice(None)
    outcomes = on_categories(steps.state[known], group[known], (steps.outcome[known] == ENDED).astype(np.int32))
    outcomes += on_categories(steps.state[moved], group[moved], steps.outcome[moved])
    tests: list[Evidence] = [outcomes, on_numbers(steps.state[paid], group[paid], steps.reward[paid])]
    tests = [test for test in tests if test.steps and test.variance >= 1]
    if not tests:
        # Where nothing varies, as in a fixed cycle, plenty of steps are evidence enough.
        visits = sum_by(steps.state, None, 0)
        return (
            1.0 if visits[visits >= _FEWEST_STEPS].sum() > 0.9 * len(steps) and moved.any() and np.ptp(group) else None
        )
    p_value = min(1.0, len(tests) * min(test.p_value for test in tests))
    return p_value if max(test.steps for test in tests) >= _FEWEST_STEPS or p_value < FAILS_BELOW**2 else None


def _verdict(p_value: float) -> str:
    return "fail" if p_value < FAILS_BELOW else "pass"


def _typical(fitted: Fit) -> str:
    return about(float(np.average(np.abs(fitted.solved.values), weights=fitted.model.visits)))


def _markov(walks: Walks, fitted: Fit) -> Check:
    steps = walks.steps
    previous = np.where(walks.starts, -1, np.roll(steps.state, 1))
    if (p_value := _p_value_of(walks, previous)) is None:
        return Check("markov", TOO_LITTLE, None, None, "Too few states were reached often enough by different routes.")
    usable = np.isfinite(surprise := fitted.surprises(steps))
    effect = spread_of_group_means(steps.state[usable], previous[usable], surprise[usable])
    sentence = "No sign that the previous state says anything more about what comes next."
    if p_value < FAILS_BELOW:
        sentence = (
            f"The previous state still predicts what comes next: it moves a step's worth by about {about(effect)}, "
            f"where a typical value is {_typical(fitted)}. Try --history {walks.log.options.history + 1}."
        )
    return Check("markov", _verdict(p_value), p_value, effect, sentence)


def _stationary(walks: Walks, fitted: Fit) -> Check:
    steps, discount = walks.steps, fitted.valuation.discount
    when = steps.position if steps.time is None else steps.time
    late = when > np.median(when) if when.max() > np.median(when) else when == when.max()
    if (p_value := _p_value_of(walks, late.astype(np.int32))) is None:
        return Check("stationary", TOO_LITTLE, None, None, "Too few states were seen often in both halves of the log.")
    # Two independent estimates of the change are multiplied, so that their noise does not add to it.
    half, effect = np.random.default_rng(0).random(len(steps)) < 0.5, None
    with suppress(InputError):
        first, second = (
            fit_on(walks, part & late, discount).values - fit_on(walks, part & ~late, discount).values
            for part in (half, ~half)
        )
        if (weights := fitted.model.visits * np.isfinite(first * second)).any():
            effect = float(np.sqrt(max(np.average(np.nan_to_num(first * second), weights=weights), 0.0)))
    order = "rows" if steps.time is None else "times"
    sentence = f"No sign that the earlier and later {order} of the log behave differently."
    if p_value < FAILS_BELOW:
        size = (
            ""
            if effect is None
            else f": values differ by about {about(effect)}, where a typical one is {_typical(fitted)}"
        )
        sentence = f"The earlier and later {order} of the log behave differently{size}."
        sentence += " The later part alone may predict better."
    return Check("stationary", _verdict(p_value), p_value, effect, sentence)


def _held_out_errors(walks: Walks, discount: float, unit: Ints) -> Floats:
    errors, fold = np.full(len(unit), np.nan), folds_of(unit, 2)
    for held_out in (fold == 0, fold == 1):
        with suppress(InputError):
            trained = fit_on(walks, ~held_out, discount)
            has_value = trained.has_value[walks.steps.state[held_out]]
            errors[held_out] = np.where(has_value, return_errors(trained, walks, held_out, unit), np.nan)
    return errors


def _calibration(walks: Walks, fitted: Fit) -> Check:
    """Groups are chosen by visits. Choosing by predicted value would mistake its noise for a fault."""
    unit, state = units_of(walks, fitted.valuation.discount), walks.steps.state
    errors = _held_out_errors(walks, fitted.valuation.discount, unit) if unit.max() + 1 >= _FEWEST_EPISODES else None
    tests = []
    if errors is not None:
        busiest = np.argsort(-fitted.model.visits, kind="stable")[:_STATES_TESTED_ALONE]
        groups = {f"from state {quoted(walks.label(code))}": state == code for code in busiest if fitted.listed[code]}
        groups |= {"from the other states": ~np.isin(state, busiest), "from their start": walks.starts}
        for name, members in groups.items():
            members = members & np.isfinite(errors)
            mean, stderr, units = clustered_mean(errors[members], unit[members])
            if units >= _FEWEST_EPISODES:
                # A group whose few episodes all did the same shows less spread than it has.
                stderr = np.hypot(stderr, 2 * np.nanstd(errors) / units) + 4 * fitted.solved.error_bound + 1e-300
                tests.append((2 * stdtr(units - 1, -abs(mean) / stderr), mean, name))
    if not tests:
        return Check(
            "calibration",
            TOO_LITTLE,
            None,
            None,
            f"It takes {_FEWEST_EPISODES} episodes, or a longer walk, to hold some out.",
        )
    least, mean, name = min(tests)
    p_value = min(1.0, float(least) * len(tests))
    sentence = "Held-out episodes earn what was predicted, within the noise."
    if p_value < FAILS_BELOW:
        sentence = (
            f"Held-out episodes earn about {about(abs(mean))} {'more' if mean > 0 else 'less'} {name} than predicted, "
            f"where a typical value is {_typical(fitted)}. The state leaves out something that matters."
        )
    return Check("calibration", _verdict(p_value), p_value, abs(mean), sentence)
