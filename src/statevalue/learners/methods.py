"""The learners by the names that `estimate` and `compare` know them by."""

import inspect
from typing import Any

import numpy as np

from statevalue._support.arrays import sum_by
from statevalue.errors import InputError, check_choice, plural
from statevalue.learners.features import TileCoding, as_points
from statevalue.learners.incremental import ILSTD, MR
from statevalue.learners.linear import LinearLearner
from statevalue.learners.lstd import LSTD
from statevalue.learners.monte_carlo import MonteCarlo
from statevalue.learners.recursive import RecursiveLSTD
from statevalue.learners.sandwich import has_error_bars, sandwich
from statevalue.learners.td import TD
from statevalue.learners.walks import Walks, read_walks
from statevalue.logs.options import LogOptions
from statevalue.logs.steps import ENDED
from statevalue.output.estimate import Estimate, Findings
from statevalue.output.result import notes_column
from statevalue.output.summaries import summarise_log, title_for
from statevalue.output.uncertainty import LEVEL, NOT_ASKED

LEARNERS: dict[str, tuple[type[LinearLearner], dict[str, Any]]] = {
    "mc": (MonteCarlo, {"visits": "every"}),
    "mc-first": (MonteCarlo, {"visits": "first"}),
    "td": (TD, {"traces": "accumulating"}),
    "td-replace": (TD, {"traces": "replacing"}),
    "lstd": (LSTD, {}),
    "rlstd": (RecursiveLSTD, {}),
    "ilstd": (ILSTD, {}),
    "mr": (MR, {}),
}
_TILING = ("tiles", "tilings")


def takes(method: str, setting: str) -> bool:
    if method not in LEARNERS:
        return False
    return setting in _TILING or setting in inspect.signature(LEARNERS[method][0]).parameters


def check_settings(method: str, settings: dict[str, Any]) -> None:
    check_choice("method", method, ("ml", *LEARNERS))
    for name in settings:
        if not takes(method, name):
            users = ", ".join(other for other in LEARNERS if takes(other, name)) or "ml"
            raise InputError(f"`--method {method}` does not use `--{name.replace('_', '-')}`. It is for {users}.")
    if "features" in settings and settings.keys() & _TILING:
        raise InputError("`--features` and `--tiles` both give features. Keep one.")


def make_learner(method: str, discount: float, settings: dict[str, Any], walks: Walks | None = None) -> LinearLearner:
    """Make a learner. Tile coding spans the states of `walks`."""
    kind, fixed = LEARNERS[method]
    tiling = {name: settings[name] for name in _TILING if name in settings}
    settings = {name: value for name, value in settings.items() if name not in _TILING}
    if tiling and walks is not None:
        points = as_points(walks.labels.gather(walks.codes_in_use()))
        low, high = points.min(axis=0), points.max(axis=0)
        settings["features"] = TileCoding(low, np.where(high > low, high, low + 1), **tiling)
    return kind(discount=discount, **fixed, **settings)


def estimate_by(
    method: str, log: Any, discount: float, settings: dict[str, Any], options: LogOptions, level: float | None
) -> Estimate:
    follows_order = make_learner(method, discount, settings).follows_order  # bad settings fail before the log is read
    walks = read_walks(log, options, follows_order=follows_order)
    learner = make_learner(method, discount, settings, walks).fit_walks(walks)
    steps, states = walks.steps, walks.states
    codes = np.union1d(walks.codes_in_use(), np.flatnonzero(states.is_goal))
    values = np.full(len(states), np.nan)
    values[codes] = learner.predict(walks.labels.gather(codes))
    summary = summarise_log(walks.log, len(codes))
    named = [f"{name.replace('_', ' ')} {value!s}" for name, value in settings.items() if np.isscalar(value)]
    summary.facts["Method"] = ", ".join([method, *named])
    why_empty = "no value: its features were never seen in a step of known outcome"
    if isinstance(learner, MonteCarlo) and (left_out := learner.left_out):
        why_empty = "no value: no whole return"
        if np.isnan(values).all():
            raise InputError(
                "No return is whole: every walk is cut while the rest of it still carries weight. Use `--method ml`, "
                "a smaller `--discount`, or `--cut-returns keep` to count the unseen rewards as 0."
            )
        slant = " The others favour short episodes; `--method ml` does not." if (steps.outcome == ENDED).any() else ""
        summary.notes.append(f"Left out: {plural(left_out, 'return')} of cut walks.{slant}")
    if np.isnan(values).all():
        raise InputError("No step has a known outcome, so no state has a value. Check `--episode` and `--last-row`.")
    first = walks.first_states()
    findings = Findings(
        labels=walks.labels,
        listed=np.isin(np.arange(len(states)), codes),
        values=values + 0.0,
        visits=sum_by(steps.state, steps.count, len(states)),
        imputed=np.full(len(states), np.nan),
        notes=notes_column(len(states), {why_empty: np.isnan(values)}),
        uncertainty=sandwich(learner, walks, values) if level and has_error_bars(learner) else NOT_ASKED,
        starts=sum_by(first[first >= 0], None, len(states)) if steps.count is None else None,
        is_chance=bool(options.goals),
    )
    return Estimate(findings, level or LEVEL, summary, title_for(discount, has_goal=bool(options.goals)))
