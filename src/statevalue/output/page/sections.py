"""Turns each finding into what its section of the page shows."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from statevalue._support.labels import as_text, name_of
from statevalue.inference.intervals import Interval
from statevalue.output.answers import Attribution, ChainTable, Forecast, Visits
from statevalue.output.curves import Curves
from statevalue.output.effects import Effects
from statevalue.output.estimate import Estimate
from statevalue.output.formatting import about, spelled
from statevalue.output.page.charts import Dots, Lines, dots_of, lines_of
from statevalue.output.page.findings import LogDescription, Slider
from statevalue.output.page.standing import GapErrors, standing_of
from statevalue.output.page.wording import Spelled, Wording, amount_of, capitalised, listed, named
from statevalue.output.policies import ActionValues
from statevalue.output.segments import Segments

_DRAWN = 24
_STANDOUTS_ADDED = 3  # on each side
_POINTS = 61  # of a curve
_EFFECTS_DRAWN = 10
_QUESTION_OF_CHECK = {
    "markov": "Does the state say all that matters?",
    "stationary": "Has the process stayed the same?",
    "calibration": "Do predictions match what happened?",
    "backtest": "Would it have foreseen the later part?",
}


class Ranking(NamedTuple):
    verdict: str
    chart: Dots
    in_all: int
    has_standouts: bool


def ranking_of(
    table: pl.DataFrame, wording: Wording, level: float, kind: str, stderr_of_gaps: GapErrors | None = None
) -> Ranking | None:
    """Take `label,value,stderr,lower,upper,visits`, with the most visited first. `kind` is what a row is."""
    if table.is_empty():
        return None
    standing = standing_of(table, level, stderr_of_gaps)
    table = table.with_columns(side=standing.side)
    # Of those that stand out, the first is the one whose interval does most.
    above = table.filter(side=1).sort("lower", descending=True, maintain_order=True)
    below = table.filter(side=-1).sort("upper", maintain_order=True)
    sentences = []
    others = above
    if standing.highest is not None:
        highest = table["label"][standing.highest]
        sentences.append(f"{named(highest)} is the highest.")
        others = above.filter(pl.col("label") != highest)
    for own, side in ((others, "above"), (below, "below")):
        if len(own):
            names = listed(own["label"].to_list(), most=_STANDOUTS_ADDED)
            too = " too" * (side == "above" and standing.highest is not None)
            sentences.append(f"{names} {'is' if len(own) == 1 else 'are'} clearly {side} average{too}.")
    if len(table) == 1 or not table["stderr"].count():
        table = table.with_columns(side=None)
    elif standing.judged < 2:
        sentences = [f"There is too little data to say whether any {kind} stands out."]
    elif not sentences:
        sentences = [f"No {kind} stands out. Among {len(table):,}, gaps like these can come by chance."]

    shown = pl.concat(
        [above.head(_STANDOUTS_ADDED), below.head(_STANDOUTS_ADDED), table.head(_DRAWN)], how="vertical_relaxed"
    )
    shown = shown.unique("label", keep="first", maintain_order=True).head(_DRAWN)
    has_standouts = bool(standing.side.any())
    if has_standouts:  # otherwise an order by value would suggest a winner
        shown = shown.sort("value", descending=True, maintain_order=True)
    return Ranking(" ".join(sentences), dots_of(shown, wording, standing.average), len(table), has_standouts)


def segments_table(segments: Segments) -> pl.DataFrame:
    rows = []
    for label in segments:
        estimate = segments[label]
        if estimate.episodes:
            new = estimate.new_episode()
            name = "(blank)" if label is None else name_of(label)
            rows.append((name, new.value, new.stderr, new.lower, new.upper, estimate.episodes))
    table = pl.DataFrame(rows, ["label", "value", "stderr", "lower", "upper", "visits"], orient="row")
    return table.sort("visits", descending=True, maintain_order=True)


def growth_of(by_horizon: dict[int, Interval], wording: Wording) -> Lines | None:
    if len(by_horizon) < 2:
        return None
    rows = [(each.value, each.lower, each.upper) for each in by_horizon.values()]
    return lines_of(
        list(by_horizon), {"Expected": pl.DataFrame(rows, ["value", "lower", "upper"], orient="row")}, wording
    )


class ForecastSection(NamedTuple):
    total: Spelled
    still_going: float
    rewards: Lines
    episodes: Lines | None  # None if none ends


def outlook_of(forecast: Forecast, wording: Wording) -> ForecastSection:
    totals = forecast.totals.to_polars()

    def lines(name: str, own: Wording) -> Lines:
        table = totals.select(value=name, lower=f"{name}_lower", upper=f"{name}_upper")
        return lines_of(totals["step"].to_list(), {"Expected": table}, own)

    total = wording.of_totals.figure(forecast.total.value, forecast.total.lower, forecast.total.upper)
    episodes = lines("episodes", wording.of_counts)
    some_end = totals["episodes"][-1] < totals["episodes"][0] * (1 - 1e-9)
    rewards = lines("reward", wording.of_totals)
    return ForecastSection(total, totals["episodes"][-1], rewards, episodes if some_end else None)


def backtest_of(by_step: pl.DataFrame, wording: Wording) -> Lines | None:
    if len(by_step) < 2:
        return None
    none = pl.lit(None, pl.Float64)
    tables = {name.title(): by_step.select(value=name, lower=none, upper=none) for name in ("predicted", "actual")}
    return lines_of(by_step["step"].to_list(), tables, wording)


def curves_of(curves: Curves, wording: Wording) -> Lines | None:
    """The chance of having ended in the commonest way, at whole times."""
    last = int(curves.times[-1] * (1 + 1e-9))
    if last < 2:
        return None
    times = np.unique(np.linspace(0, last, _POINTS).round().astype(int))
    column = curves.fitted[-1].argmax()
    is_seen = times <= curves.times[np.isfinite(curves.logged[:, column])].max(initial=0)
    tables = {}
    for name, chances in {"The model": curves.fitted, "The log itself": curves.logged}.items():
        own = np.interp(times[is_seen], curves.times, np.nan_to_num(chances[:, column]))
        tables[name] = pl.DataFrame({"value": own, "lower": np.nan, "upper": np.nan})
    return lines_of(times[is_seen].tolist(), tables, wording.of_shares) if is_seen.sum() > 2 else None


def backtest_rows(table: pl.DataFrame, wording: Wording) -> list[tuple[str, int, Spelled, str, str]]:
    def spelled_total(total: float | None) -> str:
        return "" if total is None else wording.of_totals.figure(total).value

    return [
        (date, episodes, wording.of_totals.figure(value, lower, upper), spelled_total(actual), spelled_total(naive))
        for date, episodes, value, lower, upper, actual, _, naive, *_ in table.rows()
    ]


def removals_of(attribution: Attribution, wording: Wording) -> Dots:
    table = attribution.to_polars().sort("removal_effect", descending=True, maintain_order=True).head(_EFFECTS_DRAWN)
    table = table.select("lower", "upper", label=as_text(table["state"]), value="removal_effect")
    return dots_of(table, wording.of_shares, has_zero=True)


def effects_of(effects: Effects, wording: Wording) -> Dots:
    table = effects.to_polars().sort(pl.col("difference").abs(), descending=True, maintain_order=True).head(_DRAWN)
    label = pl.format("{}: {} → {}", "covariate", "from", "to")
    table = table.select("lower", "upper", label=label, value="difference").sort("value", descending=True)
    return dots_of(table, wording, has_zero=True)


def times_of(times: Visits, wording: Wording) -> Dots | None:
    table = times.to_polars().filter(pl.col("time") > 0)
    table = table.select(label=as_text(table["state"]), value="time", lower="time_lower", upper="time_upper")
    return dots_of(table, wording.of_counts, has_zero=True) if len(table) else None


def rates_of(rates: ChainTable, wording: Wording) -> Dots:
    table = rates.to_polars().filter(pl.col("state") != pl.col("next_state"))
    label = as_text(table["state"]) + " → " + as_text(table["next_state"])
    table = table.select("lower", "upper", label=label, value="rate")
    return dots_of(
        table.sort("value", descending=True, maintain_order=True).head(_DRAWN), wording.of_counts, has_zero=True
    )


def type_rows(estimate: Estimate, wording: Wording) -> list[tuple[str, str, str]]:
    return [
        (
            f"{each.share:.0%}",
            "" if math.isnan(each.lifetime) else f"{about(each.lifetime)} {wording.steps}",
            wording.figure(each.value).value,
        )
        for each in estimate.types
    ]


def action_rows(actions: ActionValues, wording: Wording) -> list[tuple[str, str, Spelled, Spelled]]:
    table = actions.preview(2 * _DRAWN)[0].drop_nulls("value")
    figures = table["value", "lower", "upper", "advantage", "advantage_lower", "advantage_upper"].fill_null(math.nan)
    names = (spelled(table[name].alias("state"), table) for name in ("state", "action"))
    return [
        (state, action, wording.figure(*row[:3]), wording.gap(*row[3:]))
        for state, action, row in zip(*names, figures.rows(), strict=True)
    ]


def check_rows(checks: pl.DataFrame, wording: Wording) -> list[dict[str, Any]]:
    rows = checks.to_dicts()
    for row in rows:
        row["question"] = _QUESTION_OF_CHECK[row["check"]]
        row["sentence"] = wording.in_own_words(row["sentence"], with_steps=True)
    return rows


class Stop(NamedTuple):
    """One position of a slider."""

    change: str
    lever: str
    value: str
    gap: str


class SliderView(NamedTuple):
    name: str
    stops: list[Stop]
    first: int


def slider_view(slider: Slider, setting: LogDescription, worth: Interval, wording: Wording) -> SliderView:
    names = list(map(named, slider.states))
    name = f"The chance of ending at {names[0]}"
    of_lever = wording.of_shares
    if slider.lever == "chance":
        name = f"The chance of going from {names[0]} to {names[1]}"
    if slider.lever == "chance" and names[0] == names[1]:
        name = f"The chance of staying in {names[0]}"
    if slider.lever == "pay":
        each = wording.step if setting.time_spec.reward_per is None else setting.time_spec.reward_per.name
        name, of_lever = f"{capitalised(amount_of(setting))} for each {each} in {names[0]}", wording
    if slider.lever == "wait":
        name = f"The mean wait in {names[0]}"
        of_lever = replace(wording, is_chance=False, unit=setting.time_spec.shown_unit.counted())

    stops = []
    changes = sorted([*slider.gains, 0])
    for change in changes:
        gain = slider.gains.get(change, Interval(0.0, 0.0, 0.0, 0.0, worth.level))
        lever = of_lever.figure(slider.now).value
        if change:
            lever += f" → {of_lever.figure(slider.now * (1 + change / 100)).value}"
        reach = (worth.upper - worth.lower) / 2
        if 0 < abs(gain.value) < reach / 10:  # one more digit, or the change would not show
            reach /= 10
        changed = worth.value + gain.value
        value = wording.figure(changed, changed - reach, changed + reach).value
        gap = wording.gap(gain.value, gain.lower, gain.upper)
        spelled_gap = gap.value + (f" ({gap.interval})" if gap.interval else "") if change else "as today"
        stops.append(Stop(f"{change:+}%".replace("-", "−") if change else "no change", lever, value, spelled_gap))
    return SliderView(name, stops, changes.index(slider.first))
