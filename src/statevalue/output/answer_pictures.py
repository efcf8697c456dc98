"""Draws the answers about a whole chain. Each function takes axes or None, a table, its title and how much to show."""

import textwrap
from collections.abc import Sequence

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from statevalue._support.labels import as_text
from statevalue.output.curves import Curves
from statevalue.output.formatting import ENDED_LABEL, number_format, percent, shortened
from statevalue.output.pictures import (
    ACCENT,
    COLOURS,
    INK,
    MUTED,
    colour_of,
    new_axes,
    plain_style,
    with_commas,
    write_at_right,
)

_MOST_LINES = 8
_CAPTION_WIDTH = 95
_RULES = {"first_touch": ("first touch", "<"), "last_touch": ("last touch", ">"), "even": ("even", "d")}


def _names(labels: pl.Series) -> list[str]:
    return [shortened(label, 32) for label in as_text(labels).fill_null("(blank)")]


def _caption(ax: Axes, title: str, shown: int, in_all: int) -> None:
    if shown < in_all:
        title += f" (the top {shown} of {in_all:,})"
    ax.set_xlabel(textwrap.fill(title, _CAPTION_WIDTH), color=MUTED, parse_math=False)


def _legend(ax: Axes, names: Sequence[str]) -> None:
    handles = ax.get_legend_handles_labels()[0]
    columns = max(1, _CAPTION_WIDTH // (max(map(len, names), default=0) + 10))
    legend = ax.legend(handles, names, loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)


def _largest(table: pl.DataFrame, figure: str, most: int) -> pl.DataFrame:
    """The largest is last, and so at the top."""
    shown = table.drop_nulls(figure).sort(pl.col(figure).abs(), descending=True, maintain_order=True).head(most)
    return shown.reverse().sort(figure, maintain_order=True)


def _bars(ax: Axes | None, names: list[str], figures: pl.DataFrame) -> Axes:
    """Take three columns: a figure and its bounds."""
    ax = ax or new_axes(len(names) + 1)
    rows = np.arange(len(names))
    figure, lower, upper = (column.to_numpy() for column in figures)
    ax.barh(rows, figure, height=0.6, color=np.where(figure < 0, COLOURS[3], ACCENT).tolist(), alpha=0.45)
    ax.hlines(rows, lower, upper, color=INK, linewidth=1.2)
    ax.set_yticks(rows, names, parse_math=False)
    ax.set_ylim(-0.6, max(len(names), 1) - 0.4)
    ax.xaxis.set_major_formatter(with_commas())
    plain_style(ax, "x")
    return ax


def _figures(ax: Axes | None, names: list[str], figures: pl.DataFrame, title: str, in_all: int) -> Axes:
    ax = _bars(ax, names, figures)
    form = number_format(figures.to_series())
    write_at_right(ax, [format(figure, form) for figure in figures.to_series()])
    _caption(ax, title, len(names), in_all)
    return ax


def draw_attribution(ax: Axes | None, table: pl.DataFrame, title: str, most: int) -> Axes:
    shown = _largest(table, "removal_effect", most)
    figures = shown["removal_effect", "lower", "upper"]
    has_shares = bool(shown["share"].count())
    if has_shares:  # in the unit of the rules of thumb
        figures = shown["share", "share_lower", "share_upper"]
        title = f"Shares of the credit. {title}"
    ax = _bars(ax, _names(shown["state"]), figures)
    rules = [rule for rule in _RULES if has_shares and shown[rule].count()]
    for number, rule in enumerate(rules):
        rows = np.arange(shown.height) + 0.2 * (1 - number)
        ax.plot(shown[rule], rows, _RULES[rule][1], color=colour_of(number + 1), markersize=5, label=rule)
    if rules:
        _legend(ax, [_RULES[rule][0] for rule in rules])
    write_at_right(ax, list(map(percent, figures.to_series())))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    _caption(ax, title, shown.height, table.height)
    return ax


def draw_differences(ax: Axes | None, table: pl.DataFrame, title: str, most: int) -> Axes:
    shown = _largest(table, "difference", most)
    return _figures(ax, _names(shown["state"]), shown["difference", "lower", "upper"], title, table.height)


def draw_effects(ax: Axes | None, table: pl.DataFrame, title: str, most: int, *, is_chance: bool) -> Axes:
    shown = _largest(table, "difference", most)
    labels = zip(*(_names(shown[name]) for name in ("covariate", "from", "to")), strict=True)
    names = [f"{covariate}: {base} → {other}" for covariate, base, other in labels]
    figures = shown["difference", "lower", "upper"] * (100 if is_chance else 1)
    return _figures(ax, names, figures, title + ", in percentage points" * is_chance, table.height)


def draw_sensitivities(ax: Axes | None, table: pl.DataFrame, title: str, most: int) -> Axes:
    shown = _largest(table, "difference", most)
    names = [
        f"{state} → {target} {change}" if lever == "chance" else f"{state}: {lever} {change}"
        for lever, state, target, change in zip(
            shown["lever"], _names(shown["state"]), _names(shown["next_state"]), shown["change"], strict=True
        )
    ]
    return _figures(ax, names, shown["difference", "lower", "upper"], title, table.height)


def draw_steps(ax: Axes | None, table: pl.DataFrame, title: str, most: int) -> Axes:
    figure, title = "steps", "A new episode's steps in each state"
    if table["long_run"].sum() > 0.5:
        figure, title = "long_run", "Each state's share of the long run"
    shown = _largest(table, figure, most)
    return _figures(
        ax, _names(shown["state"]), shown[figure, f"{figure}_lower", f"{figure}_upper"], title, table.height
    )


def draw_times(ax: Axes | None, table: pl.DataFrame, title: str, most: int) -> Axes:
    shown = _largest(table, "time", most)
    title = title.replace(", and its chance of ending there", "")
    return _figures(ax, _names(shown["state"]), shown["time", "time_lower", "time_upper"], title, table.height)


def draw_forecast(ax: Axes | None, table: pl.DataFrame, totals: pl.DataFrame, title: str, most: int, of: str) -> Axes:
    ax = ax or new_axes(13)
    states = table.filter(step=1)["state"]
    names = (of, f"{of}_lower", f"{of}_upper")
    by_state = np.stack([table[name].to_numpy().reshape(-1, len(states)) for name in names])
    sizes = np.abs(by_state[0]).sum(axis=0)
    largest = np.argsort(-sizes, kind="stable")[: min(most, np.count_nonzero(sizes))]
    lines = [(by_state[..., state], colour_of(number)) for number, state in enumerate(largest)]
    if len(lines) > 1:
        lines.append((totals.select(names).to_numpy().T, INK))
    steps = totals["step"].to_numpy()
    for (figures, lower, upper), colour in lines:
        ax.fill_between(steps, lower, upper, color=colour, alpha=0.2, linewidth=0)
        ax.plot(steps, figures, color=colour, marker="." if len(steps) < 40 else "", label="line")
    _legend(ax, [*_names(states[largest]), "all that go on" if of == "episodes" else "in all"][: len(lines)])
    ax.set_xlim(0.5, len(steps) + 0.5)
    ax.axhline(0, color=MUTED, linewidth=0)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.yaxis.set_major_formatter(with_commas())
    ax.set_ylabel(of, color=MUTED)
    _caption(ax, title, len(largest), int(np.count_nonzero(sizes)))
    plain_style(ax, "y")
    return ax


def draw_curves(ax: Axes | None, curves: Curves, most: int) -> Axes:
    ax = ax or new_axes(13)
    sizes = curves.fitted.max(axis=0)
    largest = np.argsort(-sizes, kind="stable")[: min(most, _MOST_LINES, np.count_nonzero(sizes > 1e-6))]
    for number, column in enumerate(largest):
        colour = colour_of(number)
        ax.step(curves.times, curves.logged[:, column], where="post", color=colour, alpha=0.3, linewidth=4)
        ax.plot(curves.times, curves.fitted[:, column], color=colour, linewidth=1.3, label="line")
    _legend(ax, _names(curves.names[largest]))
    ax.set_xlim(0, curves.times[-1])
    ax.set_ylim(bottom=0)
    ax.xaxis.set_major_formatter(with_commas())
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    caption = f"{curves.title}, by {curves.unit} from its start. Thin lines are the model, and pale ones the log itself"
    _caption(ax, caption, len(largest), int(np.count_nonzero(sizes > 1e-6)))
    plain_style(ax, "y")
    return ax


def draw_backtest(ax: Axes | None, table: pl.DataFrame, title: str, most: int) -> Axes:
    shown = table.tail(most)
    ax = ax or new_axes(2 * shown.height + 2)
    rows = np.arange(shown.height)
    ax.hlines(rows, shown["lower"].to_numpy(), shown["upper"].to_numpy(), color=ACCENT, alpha=0.3, linewidth=9)
    marks = {"predicted": ("o", ACCENT), "actual": ("D", INK), "naive": ("x", COLOURS[1])}
    for name, (mark, colour) in marks.items():
        ax.plot(shown[name].to_numpy(), rows, mark, color=colour, markersize=7, label=name)
    _legend(ax, ["predicted", "what happened", "naive forecast"])
    ax.set_yticks(rows, _names(shown["date"]), parse_math=False)
    ax.set_ylim(shown.height - 0.4, -0.6)
    ax.axvline(0, linewidth=0)
    ax.xaxis.set_major_formatter(with_commas())
    write_at_right(ax, ["" if error is None else f"{error:+.0%}" for error in shown["error"]])
    _caption(ax, title, shown.height, table.height)
    plain_style(ax, "x")
    return ax


def draw_chances(ax: Axes | None, table: pl.DataFrame, title: str, most: int) -> Axes:
    if "type" in table.columns:
        table, title = table.filter(type=1).with_columns(count=pl.col("probability")), f"{title}, for type 1"
    table = table.with_columns(as_text(table["state"]), as_text(table["next_state"]).fill_null(ENDED_LABEL))
    steps = table.group_by("state", maintain_order=True).agg(pl.sum("count"))
    is_shown = steps["count"].rank("ordinal", descending=True) <= most
    sources = steps["state"].filter(is_shown).to_list()
    rows = table.filter(pl.col("state").is_in(sources))
    is_listed = pl.col("next_state").is_in([*sources, ENDED_LABEL])
    rows = rows.with_columns(next_state=pl.when(is_listed).then("next_state").otherwise(pl.lit("(others)")))
    targets = list(dict.fromkeys([*sources, *rows["next_state"].sort(descending=True)]))
    chances = np.zeros((len(sources), len(targets)))
    for state, target, chance in rows["state", "next_state", "probability"].iter_rows():
        chances[sources.index(state), targets.index(target)] += chance

    ax = ax or new_axes(len(sources) * 3 // 2 + 4)
    ax.imshow(np.sqrt(chances), cmap="Blues", vmin=0, vmax=1.2, aspect="auto")
    for (row, column), chance in np.ndenumerate(chances):
        if chance:
            text = f"{chance:.0%}" if chance >= 0.005 else "<1%"
            ax.text(column, row, text, ha="center", va="center", fontsize=8, color="white" if chance > 0.5 else INK)
    ax.set_yticks(range(len(sources)), _names(pl.Series(sources)), parse_math=False)
    ax.set_xticks(range(len(targets)), _names(pl.Series(targets)), parse_math=False, rotation=35, ha="left")
    ax.tick_params(length=0, labelcolor=INK, labeltop=True, labelbottom=False)
    for label in ax.get_xticklabels():
        label.set(rotation=35, horizontalalignment="left", parse_math=False)
    ax.spines[:].set_visible(False)
    _caption(ax, f"{title}, from the row to the column", len(sources), steps.height)
    return ax


def draw_rates(ax: Axes | None, table: pl.DataFrame, title: str, most: int) -> Axes:
    moves = table.filter(pl.col("state") != pl.col("next_state"))
    shown = _largest(moves, "rate", most)
    ends = zip(_names(shown["state"]), _names(shown["next_state"]), strict=True)
    names = [f"{state} → {target}" for state, target in ends]
    return _figures(ax, names, shown["rate", "lower", "upper"], title, moves.height)


def draw_segments(ax: Axes | None, table: pl.DataFrame, title: str, most: int) -> Axes:
    """Take `value,lower,upper,visits,state,segment`."""
    visits = pl.col("visits").filter(pl.col("visits").is_finite()).sum()
    states, segments = (
        table.group_by(name, maintain_order=True).agg(size).sort("visits", descending=True, maintain_order=True)[name]
        for name, size in (("state", pl.sum("visits")), ("segment", visits))
    )
    if len(segments) > _MOST_LINES:
        title += f", for the {_MOST_LINES} largest of {len(segments)}"
    states, segments = states.head(most), segments.head(_MOST_LINES)
    ax = ax or new_axes(len(states) * (len(segments) + 2) // 3 + 1)
    for number, segment in enumerate(segments):
        own = states.to_frame().join(table.filter(segment=segment), on="state", how="left", maintain_order="left")
        rows = np.arange(len(states)) + 0.7 * ((number + 0.5) / len(segments) - 0.5)
        colour = colour_of(number)
        ax.hlines(rows, own["lower"].to_numpy(), own["upper"].to_numpy(), color=colour, alpha=0.35, linewidth=5)
        ax.plot(own["value"].to_numpy(), rows, "o", color=colour, markersize=5, label="segment")
    _legend(ax, _names(segments))
    ax.set_yticks(range(len(states)), _names(states), parse_math=False)
    ax.set_ylim(len(states) - 0.4, -0.6)
    ax.xaxis.set_major_formatter(with_commas())
    _caption(ax, title, len(states), table["state"].n_unique())
    plain_style(ax, "x")
    return ax
