"""Lays a result, its chain and its checks out as one HTML page."""

import io
import re
import threading
import warnings
from collections.abc import Callable
from typing import NamedTuple

import jinja2
import matplotlib
import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from statevalue._support.labels import as_text, text_of
from statevalue._support.summary import Summary
from statevalue.errors import for_terminal
from statevalue.model.chain import FittedChain
from statevalue.output.estimate import Estimate
from statevalue.output.formatting import about, number_format, percent, printable, shortened, spelled
from statevalue.output.pictures import draw_flows, draw_range, draw_visits, size_for

THIN = 30  # visits

_STATES_DRAWN = 25
_STATES_IN_FLOWS = 8
_STATES_IN_TABLE = 200_000
_LEAST_CERTAIN_SHOWN = 5
_IS_ESTIMATED = pl.col("stderr").fill_null(1) > 0  # unlike a goal, whose value is exact


class _Spelling(NamedTuple):
    """How the page writes values."""

    is_chance: bool
    form: str

    def value(self, number: float) -> str:
        if self.is_chance:
            return percent(number)
        return format(number, self.form)

    def interval(self, lower: float | None, upper: float | None) -> str:
        if lower is None or upper is None or np.isnan(lower):
            return ""
        return f"{self.value(lower)} to {self.value(upper)}"

    @property
    def decimals(self) -> int | None:
        """None for a form with an exponent."""
        fixed_point = re.search(r"(\d+)f$", self.form)
        if fixed_point is None:
            return None
        return int(fixed_point[1])


def render(estimate: Estimate, chain: FittedChain, checks: pl.DataFrame, summary: Summary, command: str) -> str:
    """The chain's states are those of the estimate, in the same order."""
    table = estimate.to_polars().sort("visits", descending=True, maintain_order=True)
    spelling = _Spelling(estimate.is_chance, number_format(table["value"]))
    thin = table.filter(pl.col("visits") < THIN, _IS_ESTIMATED)
    thin_share = float(thin["visits"].sum()) / float(table["visits"].sum())
    facts = {name: printable(for_terminal(fact)) for name, fact in summary.facts.items()}
    facts.pop("New episode", None)  # it has a card
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("statevalue.output", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    return environment.get_template("report.html").render(
        title=estimate.title,
        level=f"{estimate.level * 100:g}%",
        facts=facts,
        notes=[printable(for_terminal(note)) for note in summary.notes],
        cards=_cards(estimate, table, spelling),
        checks=_check_rows(checks),
        states=table.height,
        thin={"limit": THIN, "states": thin.height, "share": percent(thin_share)},
        widest=_least_certain(table, spelling),
        data=_table_data(table.head(_STATES_IN_TABLE)),
        display={"chance": spelling.is_chance, "decimals": spelling.decimals, "total": table.height},
        command=command,
        **_pictures(estimate, chain, table),
    )


def _cards(estimate: Estimate, table: pl.DataFrame, spelling: _Spelling) -> list[tuple[str, str, str]]:
    cards = []
    if estimate.has_several_episodes:
        new = estimate.new_episode()
        cards.append(("A new episode", spelling.value(new.value), spelling.interval(new.lower, new.upper)))
    valued = table.drop_nulls("value")
    rivals = valued.filter(pl.col("visits") >= THIN, _IS_ESTIMATED)
    name = "Best state"
    if rivals.is_empty():
        name = "Highest, on thin data"
        rivals = valued
    elif rivals.height < valued.height:
        name = "Best state with enough data"
    best = rivals.sort("value", descending=True, maintain_order=True).row(0, named=True)
    title = f"{name}: {shortened(text_of(best['state']), 30)}"
    cards.append((title, spelling.value(best["value"]), spelling.interval(best["lower"], best["upper"])))
    return cards


def _check_rows(checks: pl.DataFrame) -> list[dict[str, object]]:
    p_values = spelled(checks["p_value"], checks)
    return [row | {"p": p, "size": about(row["effect"])} for row, p in zip(checks.to_dicts(), p_values, strict=True)]


def _least_certain(table: pl.DataFrame, spelling: _Spelling) -> list[tuple[str, str, str, str]]:
    widest = table.drop_nulls("stderr").sort("stderr", descending=True, maintain_order=True).head(_LEAST_CERTAIN_SHOWN)
    rows = []
    for label, row in zip(as_text(widest["state"]), widest.to_dicts(), strict=True):
        interval = spelling.interval(row["lower"], row["upper"])
        rows.append((shortened(label), f"{row['visits']:,.0f}", spelling.value(row["value"]), interval))
    return rows


def _table_data(table: pl.DataFrame) -> dict[str, list[object]]:
    numbers = pl.col("value", "lower", "upper", "stderr", "visits", "imputed").cast(pl.Float64).round_sig_figs(8)
    return {
        "state": list(map(printable, as_text(table["state"]))),
        "note": table["note"].to_list(),
        **table.select(numbers).to_dict(as_series=False),
    }


def _pictures(estimate: Estimate, chain: FittedChain, table: pl.DataFrame) -> dict[str, str | None]:
    valued = table.drop_nulls("value")
    size = size_for(min(valued.height, _STATES_DRAWN))
    pictures = {
        "values_picture": _svg(size, lambda ax: estimate.plot(ax, most=_STATES_DRAWN)),
        "flows_picture": _flows(chain, estimate.to_polars()["state"]),
        "range_picture": None,
        "visits_picture": None,
    }
    if valued.height > _STATES_DRAWN:
        pictures["range_picture"] = _svg((9, 2.8), lambda ax: draw_range(ax, valued))
    if table.height > _STATES_DRAWN:
        pictures["visits_picture"] = _svg((9, 2.2), lambda ax: draw_visits(ax, table["visits"]))
    return pictures


def _flows(chain: FittedChain, labels: pl.Series) -> str | None:
    weight = chain.visits * (chain.has_value & ~chain.is_terminal & ~chain.loops.free)
    busiest = np.argsort(-weight, kind="stable")[: min(_STATES_IN_FLOWS, int(np.count_nonzero(weight)))]
    if not len(busiest):
        return None
    rows = chain.moves[busiest]
    inflow = np.asarray(rows.sum(axis=0))
    inflow[busiest] = 0
    others = np.argsort(-inflow, kind="stable")[: min(_STATES_IN_FLOWS, int(np.count_nonzero(inflow > 0.02)))]
    shown = np.append(busiest, others)
    named = rows[:, shown].toarray()
    rest = np.maximum(1 - chain.ending[busiest] - named.sum(axis=1), 0).round(9)
    names = [*as_text(labels.gather(shown)), "(other states)", "(ends)"]
    flows = np.column_stack([named, rest, chain.ending[busiest]])
    height = 1.2 + 0.55 * max(len(busiest), 0.6 * len(names))
    return _svg((9, height), lambda ax: draw_flows(ax, names, flows))


_ONE_AT_A_TIME = threading.Lock()  # Matplotlib's settings are global


def _svg(size: tuple[float, float], draw: Callable[[Axes], object]) -> str:
    text = io.StringIO()
    with (
        _ONE_AT_A_TIME,
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "statevalue", "font.size": 10}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text, with its own fonts
        figure = Figure(size, layout="constrained")
        draw(figure.subplots())
        figure.savefig(text, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return re.sub(r'^.*?<svg[^>]*?(viewBox="[^"]*")[^>]*>', r"<svg \1>", text.getvalue(), count=1, flags=re.S)
