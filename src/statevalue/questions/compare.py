"""`compare`: which method, and how much history, predicts held-out episodes best?"""

import time
from typing import Any

import numpy as np
import polars as pl

from statevalue._support import progress
from statevalue._support.arrays import Flags, Floats, Ints
from statevalue.api.jobs import split_settings
from statevalue.errors import InputError, StatevalueError, check_fraction, for_terminal
from statevalue.learners.methods import check_settings, make_learner, takes
from statevalue.learners.walks import Walks, read_walks
from statevalue.logs.options import check_history
from statevalue.output.result import Tabular
from statevalue.output.summaries import summarise_log
from statevalue.questions.holdout import clustered_mean, fit_on, folds_of, return_errors, units_of

FOLDS = 4

_QUICK_METHODS = ["ml", "mc", "mc-first", "td", "td-replace"]
_SLOW_METHODS = ["lstd", "ilstd", "mr"]  # a step of the last two costs as much as there are transitions
_MOST_WORK_FOR_SLOW = 3e8


def compare(log: Any, *, discount: float, method: Any = None, history: Any = None, **options: Any) -> Tabular:
    """Rank methods and history lengths by their error on held-out episodes. Each may be a list.

    `error` is the root mean square of prediction less return, and `excess` is that less the best one's.
    """
    discount = check_fraction("discount", discount)
    settings, log_options = split_settings(options)
    methods = [method] if isinstance(method, str) else list(method or [])
    histories = [check_history(each) for each in np.ravel([] if history is None else history).tolist()]
    for name in methods:
        check_settings(name, {})
    for setting in settings if methods else ():
        if not any(takes(name, setting) for name in methods):
            check_settings(methods[0], {setting: settings[setting]})
    walks = read_walks(log, log_options, follows_order=True)
    summary = summarise_log(walks.log, states := len(walks.codes_in_use()))
    is_small = len(walks.steps) * min(states**2, len(walks.steps)) <= _MOST_WORK_FOR_SLOW
    candidates = [(m, h) for h in histories or [1] for m in methods or _QUICK_METHODS + _SLOW_METHODS * is_small]
    candidates = list(dict.fromkeys(candidates + [("ml", 2)] * (not methods and not histories)))
    by_history = {length: walks.with_history(length) for length in sorted({length for _, length in candidates})}
    unit = units_of(walks, discount)
    if unit.max() + 1 < 2 * FOLDS:
        raise InputError(f"There is too little data to compare: it takes {2 * FOLDS} episodes, or a longer walk.")
    fold = folds_of(unit, FOLDS)
    returns = _returns(by_history[max(by_history)], discount, unit, fold)
    if not (scored := np.isfinite(returns)).any():
        raise InputError(
            "There is too little data to compare: no held-out part has values. Try a `--discount` below 1."
        )
    rows, squares = [], {}
    for number, (name, length) in enumerate(candidates):
        progress.report("Comparing", number / len(candidates))
        own = {setting: value for setting, value in settings.items() if takes(name, setting)}
        row: dict[str, Any] = {"method": name, "history": length}
        try:
            predictions, row["seconds"] = _cross_predict(name, by_history[length], discount, own, fold)
            squares[number] = (predictions - returns)[scored] ** 2
        except StatevalueError as error:
            row["note"] = for_terminal(error.args[0]).partition(". ")[0]
        rows.append(row)
    summary.facts["Held out"] = f"{FOLDS} folds of {int(unit.max()) + 1:,} episodes or blocks"
    return Tabular(
        _ranked(rows, squares, unit[scored]), summary, f"Error on held-out episodes at discount {discount:g}"
    )


def _returns(walks: Walks, discount: float, unit: Ints, fold: Ints) -> Floats:
    """Cut returns are completed by a model of the held-out fold itself. Left short, or left out, they would favour
    whichever method predicts least; completed by a candidate, they would favour that one."""
    returns = np.full(len(fold), np.nan)
    for held_out in (fold == number for number in range(FOLDS)):
        try:
            own = fit_on(walks, held_out, discount)
        except InputError:
            continue
        returns[held_out] = own.solved.values[walks.steps.state[held_out]] + return_errors(own, walks, held_out, unit)
    return returns


def _predict(method: str, walks: Walks, which: Flags, discount: float, settings: dict[str, Any]) -> Floats:
    if method == "ml":
        return fit_on(walks, which, discount).values
    learner, codes = make_learner(method, discount, settings, walks), walks.codes_in_use()
    values = np.full(len(walks.labels), np.nan)
    values[codes] = learner.fit_walks(walks.part(which)).predict(walks.labels.gather(codes))
    return values


def _cross_predict(
    method: str, walks: Walks, discount: float, settings: dict[str, Any], fold: Ints
) -> tuple[Floats, float]:
    """Return each step's prediction from the other folds, and the time of the fastest fit, which compiles nothing."""
    predictions, seconds = np.empty(len(fold)), []
    for held_out in (fold == number for number in range(FOLDS)):
        started = time.perf_counter()
        values = _predict(method, walks, ~held_out, discount, settings)[walks.steps.state]
        seconds.append(time.perf_counter() - started)
        if not (trained := np.isfinite(values) & ~held_out).any():
            raise InputError("It gives no value to any state.")
        predictions[held_out] = np.nan_to_num(values[held_out], nan=values[trained].mean())
    return predictions, min(seconds)


def _ranked(rows: list[dict[str, Any]], squares: dict[int, Floats], unit: Ints) -> pl.DataFrame:
    best = min(squares.values(), key=np.mean, default=np.zeros(1))
    least = float(np.sqrt(best.mean()))
    for number, own in squares.items():
        mean, stderr, _ = clustered_mean(own, unit)
        error = float(np.sqrt(mean))
        paired = clustered_mean(own - best, unit)[1] / (error + least or 1.0)
        rows[number] |= {
            "error": error,
            "stderr": stderr / (2 * error or 1.0),
            "excess": error - least,
            "excess_stderr": paired,
        }
    numbers = dict.fromkeys(["error", "stderr", "excess", "excess_stderr", "seconds"], pl.Float64)
    table = pl.DataFrame(rows, {"method": pl.String, "history": pl.Int64, **numbers, "note": pl.String})
    # Methods that agree to rounding keep the order in which they were named.
    return table.sort(pl.col("error").round_sig_figs(9), nulls_last=True, maintain_order=True)
