"""Works out each position of the page's sliders as `what-if` does, so that the two agree."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from statevalue._support import progress
from statevalue._support.labels import name_of
from statevalue.errors import InputError
from statevalue.inference.intervals import LEVEL, Interval, t_quantile
from statevalue.markov.criterion import Criterion
from statevalue.output.page.findings import Slider
from statevalue.questions.changes import Change, changes_of
from statevalue.questions.elapsed.inquiry import DurationInquiry
from statevalue.questions.elapsed.what_if import Changing
from statevalue.questions.inquiry import Inquiry
from statevalue.questions.naming import Names
from statevalue.questions.sensitivities import SMALL, sensitivities_of
from statevalue.questions.what_if import effects_of

_Gain: TypeAlias = Callable[[list[Change], bool], Interval]  # the flag marks the change that is shown first

_FIRST_PERCENT = 10  # in the direction that adds value or, for a time, that saves some
# A judgement. A parameter gets a slider only if the elasticity of the value to it is at least this.
_LEAST_LEVERAGE = 0.02
_LEAST_SHARE = 0.0005  # of the value that passes through states, for any of them to get a slider
_SLIDERS = 5
_PERCENTS = (-50, -40, -30, -20, -10, 10, 20, 30, 40, 50)
_SLIDERS_IF_SLOW = 3
_PERCENTS_IF_SLOW = (-50, -10, 10, 50)


def sliders_of(inquiry: Inquiry, worth: float, *, is_slow: bool) -> list[Slider]:
    """Return a slider for each of the largest sensitivities. `worth` is the value of a new episode.

    A parameter that hardly moves that value, or that may owe its rank to chance, is left out.
    """
    passing = inquiry.matrix.visits * np.abs(inquiry.solved.values)
    if is_slow and passing.max() < _LEAST_SHARE * passing.sum():
        return []
    # With latent classes, an interval takes a solve for each of many refits.
    of_others = inquiry if inquiry.fit.classes is None else inquiry.without_intervals()

    def gain(changes: list[Change], is_first: bool) -> Interval:
        return effects_of(inquiry if is_first else of_others, changes).new_episode()

    table = sensitivities_of(inquiry.without_intervals()).to_polars()
    return _sliders(inquiry, _strongest(table, inquiry.names, worth), gain, is_slow=is_slow)


def duration_sliders(inquiry: DurationInquiry, criterion: Criterion, worth: float) -> list[Slider]:
    with_errors, without = Changing(inquiry, criterion), Changing(inquiry.without_intervals(), criterion)

    def gain(changes: list[Change], is_first: bool) -> Interval:
        return (with_errors if is_first else without).effects(changes).new_episode()

    levers = _strongest(without.sensitivities().to_polars(), inquiry.names, worth)
    return _sliders(inquiry, levers, gain, is_slow=bool(criterion.spans))


def _strongest(table: pl.DataFrame, names: Names, worth: float) -> list[dict[str, Any]]:
    levers = table.filter(pl.col("difference") / SMALL >= _LEAST_LEVERAGE * abs(worth)).to_dicts()
    # With a history, a plain name would change every history that ends in it.
    return [lever for lever in levers if len(names.all_of(lever["state"], "chance")) == 1]


def _sliders(
    inquiry: Inquiry | DurationInquiry, levers: list[dict[str, Any]], gain: _Gain, *, is_slow: bool
) -> list[Slider]:
    levers = levers[: _SLIDERS_IF_SLOW if is_slow else _SLIDERS]
    multiple = t_quantile(1 - (1 - (inquiry.level or LEVEL)) / len(inquiry.evidence.states), np.inf)
    sliders = []
    for number, lever in enumerate(levers):
        progress.report("Levers", number / len(levers))
        percents = _PERCENTS_IF_SLOW if is_slow else _PERCENTS
        slider = _slider(lever, gain, percents, is_a_cost=bool(inquiry.evidence.time_spec.measure))
        first = slider.gains.get(slider.first)
        if first is not None and not abs(first.value) < multiple * first.stderr:
            sliders.append(slider)
    return sliders


def _slider(lever: dict[str, Any], gain: _Gain, percents: tuple[int, ...], *, is_a_cost: bool) -> Slider:
    kind = lever["lever"]
    states = [lever["state"], lever["next_state"]] if kind == "chance" else [lever["state"]]
    raises_value = 1 if lever["change"].startswith("+") else -1
    first = -_FIRST_PERCENT * raises_value if is_a_cost else _FIRST_PERCENT * raises_value
    gains = {}
    for percent in percents:
        named = dict.fromkeys(["chance", "ending", "pay"]) | {kind: [[*states, f"{percent:+}%"]]}
        with suppress(InputError):  # such as a chance that would pass 1
            gains[percent] = gain(changes_of(**named), percent == first)
    return Slider(kind, list(map(name_of, states)), lever["now"], gains, first)
