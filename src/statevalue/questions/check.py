"""`check`: can the model be trusted?"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from statevalue._support import progress
from statevalue._support.arrays import Flags, Floats, Ints, sum_by
from statevalue._support.dependence import on_categories, on_numbers, spread_of_group_means
from statevalue.errors import InputError, quoted
from statevalue.logs.log import Log
from statevalue.logs.steps import CUT, ENDED, Steps, rewarded
from statevalue.logs.walks import Walks
from statevalue.model.solved import SolvedChain
from statevalue.model.surprises import own_step_values
from statevalue.output.formatting import about
from statevalue.output.result import Tabular
from statevalue.questions.holdout import ALL_STEPS, clustered_mean, folds_of, return_errors, solve_on, units_of

FAILS_BELOW = 0.01

_FEWEST_STEPS = 100
_FEWEST_EPISODES = 20
_STATES_TESTED_ALONE = 10


@dataclass(frozen=True)
class _Verdict:
    verdict: str
    p_value: float | None
    effect: float | None  # in units of value
    sentence: str


def _too_little(sentence: str) -> _Verdict:
    return _Verdict("too little data", None, None, sentence)


def _judged(p_value: float, effect: float | None, *, if_passed: str, if_failed: str) -> _Verdict:
    if p_value < FAILS_BELOW:
        return _Verdict("fail", p_value, effect, if_failed)
    return _Verdict("pass", p_value, effect, if_passed)


class Checks(Tabular):
    """One row for each check. `checks["markov"]` is a verdict."""

    def __getitem__(self, name: str) -> str:
        return str(dict(self._table.select("check", "verdict").iter_rows())[name])


def checks_of(log: Log, discount: float) -> Checks:
    walks = log.single_walks()
    solved = solve_on(walks, ALL_STEPS, discount)
    checks: dict[str, Callable[[], _Verdict]] = {
        "markov": lambda: _markov(walks, solved, log.overview.history),
        "stationary": lambda: _stationary(walks, solved),
        "calibration": lambda: _calibration(walks, solved),
    }
    if log.has_counted_paths:
        checks["stationary"] = lambda: _too_little("Paths with a count do not say which came early.")
    rows = []
    for done, (name, run) in enumerate(checks.items()):
        progress.report("Checking", done / len(checks))
        verdict = _too_little("Rows with a count have no order to test.")
        if not walks.steps.are_aggregated:
            verdict = run()
        rows.append({"check": name, **asdict(verdict)})
    table = pl.DataFrame(rows, schema_overrides={"p_value": pl.Float64, "effect": pl.Float64})
    return Checks(table, log.overview.summary(int(walks.listed().sum())), f"Checks at discount {discount:g}")


def _p_value_of(steps: Steps, group: Ints) -> float | None:
    """Test a grouping against endings, successors and rewards, each over the steps that show them."""
    known = steps.outcome != CUT
    moved = steps.outcome >= 0
    paid = rewarded(steps.has_reward, len(steps))
    endings = on_categories(steps.state[known], group[known], (steps.outcome[known] == ENDED).astype(np.int32))
    successors = on_categories(steps.state[moved], group[moved], steps.outcome[moved])
    rewards = on_numbers(steps.state[paid], group[paid], steps.reward[paid])
    tests = [test for test in (endings + successors, rewards) if test.steps and test.variance >= 1]
    if not tests:
        # Where nothing varies, as in a fixed cycle, plenty of steps are evidence enough.
        visits = sum_by(steps.state, None, 0)
        has_plenty = visits[visits >= _FEWEST_STEPS].sum() > 0.9 * len(steps)
        if has_plenty and moved.any() and np.ptp(group):
            return 1.0
        return None
    p_value = min(1.0, len(tests) * min(test.p_value for test in tests))
    if max(test.steps for test in tests) < _FEWEST_STEPS and p_value >= FAILS_BELOW**2:
        return None
    return p_value


def _typical(solved: SolvedChain) -> str:
    return about(float(np.average(np.abs(solved.values), weights=solved.chain.visits)))


def _markov(walks: Walks, solved: SolvedChain, history: int) -> _Verdict:
    steps = walks.steps
    previous = np.where(walks.starts, -1, np.roll(steps.state, 1))
    p_value = _p_value_of(steps, previous)
    if p_value is None:
        return _too_little("Too few states were reached often enough by different routes.")
    surprise = own_step_values(solved, steps).surprise
    usable = np.isfinite(surprise)
    effect = spread_of_group_means(steps.state[usable], previous[usable], surprise[usable])
    return _judged(
        p_value,
        effect,
        if_passed="No sign that the previous state says anything more about what comes next.",
        if_failed=(
            f"The previous state still predicts what comes next: it moves a step's worth by about {about(effect)}, "
            f"where a typical value is {_typical(solved)}. Try --history {history + 1}."
        ),
    )


def _stationary(walks: Walks, solved: SolvedChain) -> _Verdict:
    steps = walks.steps
    order = "rows"
    when: Floats | Ints = steps.position
    if steps.time is not None:
        order = "times"
        when = steps.time
    is_late = when > np.median(when)
    if not is_late.any():
        is_late = when == when.max()
    p_value = _p_value_of(steps, is_late.astype(np.int32))
    if p_value is None:
        return _too_little("Too few states were seen often in both halves of the log.")
    effect = _change_in_values(walks, solved, is_late)
    size = ""
    if effect is not None:
        size = f": values differ by about {about(effect)}, where a typical one is {_typical(solved)}"
    return _judged(
        p_value,
        effect,
        if_passed=f"No sign that the earlier and later {order} of the log behave differently.",
        if_failed=(
            f"The earlier and later {order} of the log behave differently{size}. "
            "The later part alone may predict better."
        ),
    )


def _change_in_values(walks: Walks, solved: SolvedChain, is_late: Flags) -> float | None:
    """Two independent estimates of the change are multiplied, so that their noise does not add to its square."""

    def change(part: Flags) -> Floats:
        late = solve_on(walks, part & is_late, solved.discount)
        early = solve_on(walks, part & ~is_late, solved.discount)
        return late.reported - early.reported

    half = np.random.default_rng(0).random(len(is_late)) < 0.5
    try:
        squares = change(half) * change(~half)
    except InputError:  # some part has no values
        return None
    weights = solved.chain.visits * np.isfinite(squares)
    if not weights.any():
        return None
    return float(np.sqrt(max(np.average(np.nan_to_num(squares), weights=weights), 0.0)))


class _Misfit(NamedTuple):
    p_value: float
    gap: float  # what was earned, less what was predicted
    group: str


def _calibration(walks: Walks, solved: SolvedChain) -> _Verdict:
    misfits = list(_misfits(walks, solved))
    if not misfits:
        return _too_little(f"It takes {_FEWEST_EPISODES} episodes, or a longer walk, to hold some out.")
    worst = min(misfits)
    direction = "less"
    if worst.gap > 0:
        direction = "more"
    return _judged(
        min(1.0, worst.p_value * len(misfits)),
        abs(worst.gap),
        if_passed="Held-out episodes earn what was predicted, within the noise.",
        if_failed=(
            f"Held-out episodes earn about {about(abs(worst.gap))} {direction} {worst.group} than predicted, where a "
            f"typical value is {_typical(solved)}. The state leaves out something that matters."
        ),
    )


def _misfits(walks: Walks, solved: SolvedChain) -> Iterator[_Misfit]:
    from scipy.special import stdtr  # slow to load

    unit = units_of(walks, solved.discount)
    if unit.max() + 1 < _FEWEST_EPISODES:
        return
    errors = _held_out_errors(walks, solved.discount, unit)
    for group, members in _groups(walks, solved).items():
        members = members & np.isfinite(errors)
        gap, stderr, units = clustered_mean(errors[members], unit[members])
        if units >= _FEWEST_EPISODES:
            # A group whose few episodes all did the same shows less spread than it has.
            stderr = np.hypot(stderr, 2 * np.nanstd(errors) / units) + 4 * solved.error_bound + 1e-300
            yield _Misfit(float(2 * stdtr(units - 1, -abs(gap) / stderr)), gap, group)


def _groups(walks: Walks, solved: SolvedChain) -> dict[str, Flags]:
    """Groups are chosen by visits. Choosing by predicted value would mistake its noise for a fault."""
    state = walks.steps.state
    busiest = np.argsort(-solved.chain.visits, kind="stable")[:_STATES_TESTED_ALONE]
    groups = {f"from state {quoted(walks.label(code))}": state == code for code in busiest}
    return groups | {"from the other states": ~np.isin(state, busiest), "from their start": walks.starts}


def _held_out_errors(walks: Walks, discount: float, unit: Ints) -> Floats:
    errors = np.full(len(unit), np.nan)
    fold = folds_of(unit, 2)
    for held_out in (fold == 0, fold == 1):
        with suppress(InputError):  # the other half has no values
            trained = solve_on(walks, ~held_out, discount)
            has_value = trained.chain.has_value[walks.steps.state[held_out]]
            errors[held_out] = np.where(has_value, return_errors(trained, walks, held_out, unit), np.nan)
    return errors
