"""Lays the findings out as one HTML page."""

import jinja2
import polars as pl

from statevalue import _shell
from statevalue._shell import printable
from statevalue._support.arrays import Floats, Ints
from statevalue._support.digits import to_places
from statevalue._support.labels import as_text
from statevalue.errors import for_terminal
from statevalue.output.formatting import percent
from statevalue.output.page import sections
from statevalue.output.page.findings import PageContent
from statevalue.output.page.flows import Flows
from statevalue.output.page.opening import default_title, opening_of
from statevalue.output.page.wording import Wording, amount_of, capitalised, listed, named
from statevalue.output.titles import extent_of

_STATES_IN_TABLE = 200_000
# By convention. A state with fewer visits is flagged as having little data.
_THIN = 30


def render(findings: PageContent, title: str | None, unit: str | None) -> str:
    estimate, setting = findings.estimate, findings.setting
    wording = Wording.of(setting, unit, is_chance=estimate.is_chance)
    table = _states(findings)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("statevalue.output.page", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters |= {"percent": percent, "named": named, "capitalised": capitalised, "commas": "{:,.0f}".format}
    environment.filters["share"] = lambda share: to_places(share, int(share < 0.1), is_chance=True)
    environment.filters["plain"] = lambda text: printable(for_terminal(text))
    return environment.get_template("page.html").render(
        title=printable(title or default_title(findings, wording)),
        findings=findings,
        command=_shell.join(findings.command, for_windows=False),
        command_on_windows=_shell.join(findings.command, for_windows=True),
        amount=amount_of(setting),
        goal=listed(setting.goals, "or") if estimate.is_chance else None,
        wording=wording,
        opening=opening_of(findings, wording),
        level=f"{estimate.level * 100:g}%",
        **_about_states(findings, table, wording),
        **_about_episodes(findings, wording),
    )


def _states(findings: PageContent) -> pl.DataFrame:
    """The most visited come first."""
    table = findings.estimate.to_polars().with_row_index("code")
    label = as_text(table["state"])
    table = table.with_columns(
        label=label, is_goal=label.is_in(findings.setting.goals), is_terminal=label.is_in(findings.setting.terminals)
    )
    return table.sort("visits", descending=True, maintain_order=True).with_row_index("row")


def _about_states(findings: PageContent, table: pl.DataFrame, wording: Wording) -> dict[str, object]:
    held = table.head(_STATES_IN_TABLE)
    estimated = table.filter(~pl.col("is_terminal"))
    thin = estimated.filter(pl.col("visits") < _THIN)
    data = _table_data(held, wording) | {"total": len(table)}
    overview = None
    if findings.matrix is not None and findings.started is not None:
        flows = Flows(findings.matrix, findings.started, held)
        overview = flows.overview()
        data["flows"] = flows.neighbours()
    # A rare state beyond the table's end cannot be chosen.
    estimated = estimated.with_columns(row=pl.when(pl.col("row") < _STATES_IN_TABLE).then("row"))
    valued = estimated.drop_nulls("value")

    def stderr_of_gaps(rows: Ints, weights: Floats) -> Floats:
        return findings.estimate.stderr_of_gaps(valued["code"].to_numpy()[rows], weights)

    return {
        "states": sections.ranking_of(valued, wording, findings.estimate.level, "state", stderr_of_gaps),
        "thin": {
            "limit": _THIN,
            "states": len(thin),
            "share": float(thin["visits"].sum()) / float(table["visits"].sum()),
        },
        "estimated": len(estimated),
        "overview": overview,
        "data": data,
        "removals": findings.attribution and sections.removals_of(findings.attribution, wording),
        "times": findings.times and sections.times_of(findings.times, wording),
        "rates": findings.rates and sections.rates_of(findings.rates, wording),
        "actions": findings.actions and sections.action_rows(findings.actions, wording),
    }


def _about_episodes(findings: PageContent, wording: Wording) -> dict[str, object]:
    estimate = findings.estimate
    segments = total = prediction = checks = backtest = None
    if findings.segments is not None:
        segments = sections.ranking_of(sections.segments_table(findings.segments), wording, estimate.level, "segment")
    if findings.scores is not None:
        in_all = findings.scores.total
        total = wording.of_totals.figure(in_all.value, in_all.lower, in_all.upper)
    if findings.scores is not None and (findings.backtests is not None or findings.setting.time_spec.is_of_payments):
        to_come = findings.scores.prediction
        prediction = wording.of_totals.figure(to_come.value, to_come.lower, to_come.upper).interval
    if findings.checks is not None:
        checks = sections.check_rows(findings.checks, wording)
    if findings.backtest is not None:
        backtest = sections.backtest_of(findings.backtest, wording)
    return {
        "segments": segments,
        "total": total,
        "checks": checks,
        "backtest": backtest,
        "backtests": None if findings.backtests is None else sections.backtest_rows(findings.backtests, wording),
        "curve": findings.curves and sections.curves_of(findings.curves, wording),
        "prediction": prediction,
        "extent": extent_of(findings.setting.criterion.each()[0], findings.setting.time_spec, "in the next", "step"),
        "growth": sections.growth_of(findings.by_horizon, wording),
        "outlook": findings.forecast and sections.outlook_of(findings.forecast, wording),
        "effects": findings.effects and sections.effects_of(findings.effects, wording),
        "types": sections.type_rows(estimate, wording),
        "sliders": [
            sections.slider_view(slider, findings.setting, estimate.new_episode(), wording)
            for slider in findings.sliders
        ],
    }


def _table_data(table: pl.DataFrame, wording: Wording) -> dict[str, object]:
    """Numbers go as they are, to be sorted, with the decimals to show them to."""
    figures = table["value", "lower", "upper"].cast(pl.Float64)
    places = wording.places(*figures.to_numpy().T)
    numbers = table.select(pl.col("value", "lower", "upper", "imputed").cast(pl.Float64).round_sig_figs(7))
    columns = {
        "state": list(map(printable, table["label"])),
        "note": table["note"].to_list() if table["note"].count() else None,
        "visits": table["visits"].to_list(),
        "places": pl.Series(places, nan_to_null=True).cast(pl.Int64).to_list(),
        **numbers.to_dict(as_series=False),
    }
    if not table["imputed"].max():
        columns["imputed"] = None
    return {"columns": columns, "isChance": wording.is_chance, "affixes": wording.affixes}
