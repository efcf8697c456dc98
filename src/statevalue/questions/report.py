"""`report`: everything about one log, on one page that works offline."""

import io
import re
import shlex
import warnings
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from statevalue._support.atomic import check_destination, replacing
from statevalue._support.labels import as_text, text_of
from statevalue._support.summary import Summary
from statevalue.counts.counting import count_log
from statevalue.counts.spool import Spool
from statevalue.errors import InputError, check_fraction, for_terminal
from statevalue.learners.walks import read_walks
from statevalue.logs.options import LogOptions
from statevalue.model.likelihood import Fit
from statevalue.model.table import estimate_from_counts
from statevalue.output.estimate import Estimate
from statevalue.output.formatting import about, number_format, percent, printable, shortened, spelled
from statevalue.output.pictures import draw_flows, draw_range, draw_visits, size_for
from statevalue.output.uncertainty import LEVEL, check_level
from statevalue.questions.check import run_checks

THIN = 30  # visits

_STATES_DRAWN, _STATES_IN_FLOWS, _STATES_IN_TABLE = 25, 8, 200_000


@dataclass(frozen=True)
class Report:
    html: str
    estimate: Estimate

    @property
    def summary(self) -> Summary:
        return self.estimate.summary

    def __repr__(self) -> str:
        return f"<Report of {len(self.estimate):,} states>"


def report(
    log: Any, *, discount: float, output: str | PathLike[str] | None = None, level: float = LEVEL, **options: Any
) -> Report:
    """Make one HTML page of a log's values, flows, thin data and checks, and write it to `output` if given."""
    discount, level = check_fraction("discount", discount), check_level(level)
    paths = [each for each in (log if isinstance(log, list | tuple) else [log]) if isinstance(each, str | PathLike)]
    if output is not None:
        check_destination(Path(output), paths)
        if Path(output).suffix.lower() not in (".html", ".htm"):
            raise InputError(f"A report is a web page, so end the name of {output} in .html.")
    walks = read_walks(log, LogOptions(**options), follows_order=True)
    with closing(Spool()) as spool:
        result, fitted = estimate_from_counts(walks.log, count_log(walks.log, [walks.steps], spool), discount, level)
    keywords = {"discount": discount, **options, **({} if level == LEVEL else {"level": level}), "output": output}
    page = _render(result, fitted, result.to_polars()["state"], run_checks(walks, discount), _command(paths, keywords))
    if output is not None:
        with replacing(Path(output)) as file:
            file.write(page.encode())
    return Report(page, result)


def _command(paths: list[Any], keywords: dict[str, Any]) -> str:
    """Files go by their names alone: the page is meant to be passed on, and a path tells of its maker's machine."""
    words = ["statevalue", "report", *([Path(path).resolve().name for path in paths] or ["LOG"])]
    for name, value in keywords.items():
        for each in value if isinstance(value, list) else [] if value is None else [value]:
            text = Path(each).name if name == "output" else f"{each:.15g}" if isinstance(each, float) else str(each)
            words += ["--" + name.replace("_", "-"), text]
    return shlex.join(words)


def _svg(size: tuple[float, float], draw: Callable[[Axes], object]) -> str:
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "statevalue", "font.size": 10}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text, with its own fonts
        figure, text = Figure(size, layout="constrained"), io.StringIO()
        draw(figure.subplots())
        figure.savefig(text, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return re.sub(r'^.*?<svg[^>]*?(viewBox="[^"]*")[^>]*>', r"<svg \1>", text.getvalue(), count=1, flags=re.S)


def _flows(fitted: Fit, labels: pl.Series) -> str | None:
    model = fitted.model
    weight = model.visits * (fitted.has_value & ~fitted.rules.is_terminal & ~model.free_loop)
    busiest = np.argsort(-weight, kind="stable")[: min(_STATES_IN_FLOWS, int(np.count_nonzero(weight)))]
    if not len(busiest):
        return None
    rows = model.moves[busiest]
    inflow = np.asarray(rows.sum(axis=0))
    inflow[busiest] = 0
    others = np.argsort(-inflow, kind="stable")[: min(_STATES_IN_FLOWS, int(np.count_nonzero(inflow > 0.02)))]
    named = rows[:, np.append(busiest, others)].toarray()
    rest = np.maximum(1 - model.ending[busiest] - named.sum(axis=1), 0).round(9)
    names = [*as_text(labels.gather(np.append(busiest, others))), "(other states)", "(ends)"]
    flows = np.column_stack([named, rest, model.ending[busiest]])
    return _svg((9, 1.2 + 0.55 * max(len(busiest), 0.6 * flows.shape[1])), lambda ax: draw_flows(ax, names, flows))


def _render(result: Estimate, fitted: Fit, labels: pl.Series, checks: pl.DataFrame, command: str) -> str:
    table = result.to_polars().sort("visits", descending=True, maintain_order=True)
    is_chance, valued = result.title.startswith("Chance"), table.drop_nulls("value")
    form = number_format(table["value"])

    def spell(number: float) -> str:
        return percent(number) if is_chance else format(number, form)

    solid = valued.filter(pl.col("visits") >= THIN, pl.col("stderr").fill_null(1) > 0)
    best = (solid if solid.height else valued).sort("value", descending=True, maintain_order=True).row(0, named=True)
    name = (
        "Highest, on thin data"
        if not solid.height
        else "Best state" + " with enough data" * (solid.height < valued.height)
    )
    cards = [(f"{name}: ", text_of(best["state"]), best)]
    if "New episode" in result.summary.facts:
        cards.insert(0, ("A new episode", "", vars(result.new_episode())))
    thin = table.filter(pl.col("visits") < THIN, pl.col("stderr").fill_null(1) > 0)
    widest = valued.drop_nulls("stderr").sort("stderr", descending=True, maintain_order=True).head(5)
    listed = table.head(_STATES_IN_TABLE)
    numbers = listed.select(
        pl.col("value", "lower", "upper", "stderr", "visits", "imputed").cast(pl.Float64).round_sig_figs(8)
    )
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("statevalue.output", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    facts = result.summary.facts | {"Read": re.sub(r" from .*[/\\]", " from ", result.summary.facts["Read"])}
    return environment.get_template("report.html").render(
        title=result.title,
        level=f"{result.level * 100:g}%",
        facts={name: printable(for_terminal(fact)) for name, fact in facts.items() if name != "New episode"},
        notes=[printable(for_terminal(note)) for note in result.summary.notes if not note.startswith("Not read")],
        cards=[(name + shortened(state, 30), spell(row["value"]), _range(row, spell)) for name, state, row in cards],
        checks=[
            row | {"p": p, "size": about(row["effect"])}
            for row, p in zip(checks.to_dicts(), spelled(checks["p_value"], checks), strict=True)
        ],
        values_picture=_svg(
            size_for(min(valued.height, _STATES_DRAWN)), lambda ax: result.plot(ax, most=_STATES_DRAWN)
        ),
        range_picture=_svg((9, 2.8), lambda ax: draw_range(ax, valued)) if valued.height > _STATES_DRAWN else None,
        flows_picture=_flows(fitted, labels),
        visits_picture=_svg((9, 2.2), lambda ax: draw_visits(ax, table["visits"]))
        if table.height > _STATES_DRAWN
        else None,
        states=table.height,
        thin={
            "limit": THIN,
            "states": thin.height,
            "share": percent(float(thin["visits"].sum()) / float(table["visits"].sum())),
        },
        widest=[
            (shortened(label), f"{row['visits']:,.0f}", spell(row["value"]), _range(row, spell))
            for label, row in zip(as_text(widest["state"]), widest.to_dicts(), strict=True)
        ],
        data={
            "state": list(map(printable, as_text(listed["state"]))),
            "note": listed["note"].to_list(),
            **numbers.to_dict(as_series=False),
        },
        display={"chance": is_chance, "decimals": int(form[-2]) if form.endswith("f") else None, "total": table.height},
        command=command,
    )


def _range(row: dict[str, Any], spell: Callable[[float], str]) -> str:
    return "" if row["lower"] is None or np.isnan(row["lower"]) else f"{spell(row['lower'])} to {spell(row['upper'])}"
