"""Works out each position of the page's sliders as `what-if` does, so that the two agree."""

from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from statevalue._support import progress
from statevalue._support.labels import name_of
from statevalue.errors import InputError
from statevalue.inference.intervals import LEVEL, t_quantile
from statevalue.output.page.findings import Slider
from statevalue.questions.changes import changes_of
from statevalue.questions.inquiry import Inquiry
from statevalue.questions.sensitivities import SMALL, sensitivities_of
from statevalue.questions.what_if import effects_of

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
    table = sensitivities_of(inquiry.without_intervals()).to_polars()
    levers = table.filter(pl.col("difference") / SMALL >= _LEAST_LEVERAGE * abs(worth)).to_dicts()
    # With a history, a plain name would change every history that ends in it.
    levers = [lever for lever in levers if len(inquiry.names.all_of(lever["state"], "chance")) == 1]
    levers = levers[: _SLIDERS_IF_SLOW if is_slow else _SLIDERS]
    multiple = t_quantile(1 - (1 - (inquiry.level or LEVEL)) / inquiry.size, np.inf)
    sliders = []
    for number, lever in enumerate(levers):
        progress.report("Levers", number / len(levers))
        slider = _slider(inquiry, lever, _PERCENTS_IF_SLOW if is_slow else _PERCENTS)
        gain = slider.gains.get(slider.first)
        if gain is not None and not abs(gain.value) < multiple * gain.stderr:
            sliders.append(slider)
    return sliders


def _slider(inquiry: Inquiry, lever: dict[str, Any], percents: tuple[int, ...]) -> Slider:
    kind = lever["lever"]
    states = [lever["state"], lever["next_state"]] if kind == "chance" else [lever["state"]]
    raises_value = 1 if lever["change"].startswith("+") else -1
    first = -_FIRST_PERCENT * raises_value if inquiry.evidence.time_spec.measure else _FIRST_PERCENT * raises_value
    # With latent classes, an interval takes a solve for each of many refits.
    of_others = inquiry if inquiry.fit.classes is None else inquiry.without_intervals()
    gains = {}
    for percent in percents:
        named = dict.fromkeys(["chance", "ending", "pay"]) | {kind: [[*states, f"{percent:+}%"]]}
        with suppress(InputError):  # such as a chance that would pass 1
            gains[percent] = effects_of(inquiry if percent == first else of_others, changes_of(**named)).new_episode()
    return Slider(kind, list(map(name_of, states)), lever["now"], gains, first)
