"""Draws values, flows and thin data on Matplotlib axes."""

from typing import Literal, NamedTuple

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.ticker import FuncFormatter, PercentFormatter

from statevalue._support.arrays import Array, Floats
from statevalue._support.labels import as_text
from statevalue.output.formatting import number_format, percent, shortened

INK = "#1c2733"
MUTED = "#66727f"
FAINT = "#e3e8ed"
ACCENT = "#1668b3"
COLOURS = ["#1668b3", "#e08a1e", "#2f9e6e", "#c8445b", "#7a5cc4", "#17a2b8", "#a0722f", "#d36fb0", "#7f9a22", "#49597a"]

_MOST_GROUPS = 300
_FEW_VISITS = 30
# In a picture of flows, each source is 1 high and the picture is 1 wide.
_GAP = 0.3
_BAR_WIDTH = 0.015


def colour_of(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def new_axes(rows: int) -> Axes:
    import matplotlib.pyplot as plt

    _, ax = plt.subplots(figsize=size_for(rows), layout="constrained")
    return ax


def size_for(rows: int) -> tuple[float, float]:
    return 9, 1.1 + 0.29 * max(rows, 4)


def plain_style(ax: Axes, grid: Literal["x", "y", "both"]) -> None:
    ax.spines[["top", "right", "left"]].set_visible(False)
    ax.spines["bottom"].set_color(MUTED)
    ax.tick_params(colors=MUTED, labelcolor=INK, length=0)
    ax.grid(axis=grid, color=FAINT)
    ax.set_axisbelow(True)


def with_commas() -> FuncFormatter:
    return FuncFormatter(lambda number, _: f"{number:,.10g}")


def draw_values(ax: Axes, table: pl.DataFrame, *, title: str, level: float, is_chance: bool, most: int) -> Axes:
    """Show the values and intervals of the `most` visited states in an estimate's table."""
    valued = table.drop_nulls("value")
    most_visited = valued.sort("visits", descending=True, maintain_order=True).head(most)
    shown = most_visited.sort("value", maintain_order=True)
    rows = np.arange(shown.height)
    ax.hlines(rows, shown["lower"].to_numpy(), shown["upper"].to_numpy(), color=ACCENT, alpha=0.35, linewidth=7)
    ax.plot(shown["value"], rows, "o", color=ACCENT, markersize=6)
    ax.set_yticks(rows, [shortened(label, 32) for label in as_text(shown["state"])], parse_math=False)
    ax.set_ylim(-0.6, shown.height - 0.4)
    if is_chance:
        write_at_right(ax, [percent(value) for value in shown["value"]])
        ax.xaxis.set_major_formatter(PercentFormatter(1))
    else:
        form = number_format(shown["value"])
        write_at_right(ax, [format(value, form) for value in shown["value"]])
        ax.xaxis.set_major_formatter(with_commas())
    caption = title
    if shown["lower"].count():
        caption += f", with {level * 100:g}% intervals"
    if valued.height > shown.height:
        caption += f" (the {shown.height} most visited of {table.height:,} states)"
    ax.set_xlabel(caption, color=MUTED)
    plain_style(ax, "x")
    return ax


def write_at_right(ax: Axes, texts: list[str]) -> None:
    for row, text in enumerate(texts):
        ax.annotate(
            text,
            (1, row),
            (8, 0),
            xycoords=("axes fraction", "data"),
            textcoords="offset points",
            va="center",
            color=INK,
        )


def draw_range(ax: Axes, table: pl.DataFrame) -> None:
    """Show all states from least to most valuable, in at most 300 groups of neighbours."""
    ranked = table.sort("value").with_columns(rank=pl.int_range(1, pl.len() + 1))
    group = pl.int_range(pl.len()).alias("group") * _MOST_GROUPS // ranked.height
    medians = ranked.group_by(group, maintain_order=True).agg(pl.median("rank", "value", "lower", "upper"))
    rank = medians["rank"].to_numpy()
    lower = medians["lower"].to_numpy()
    upper = medians["upper"].to_numpy()
    ax.fill_between(rank, lower, upper, color=ACCENT, alpha=0.25, linewidth=0)
    ax.plot(rank, medians["value"].to_numpy(), color=ACCENT)
    ax.xaxis.set_major_formatter(with_commas())
    ax.yaxis.set_major_formatter(with_commas())
    ax.set_xlabel(f"All {table.height:,} states that have a value, from the lowest to the highest", color=MUTED)
    plain_style(ax, "y")


class _FlowLayout(NamedTuple):
    height: float
    source_tops: Floats
    target_tops: Floats


def _lay_out_flows(sources: int, target_heights: Floats) -> _FlowLayout:
    """Spread the bars of each side over one height."""
    left_height = sources + _GAP * (sources - 1)
    slots = np.maximum(target_heights, 0.04 * left_height) + _GAP / 2  # room for a label beside even a thin bar
    height = max(left_height, float(slots.sum()))
    source_middles = (np.arange(sources) + 0.5) * height / sources
    target_middles = (np.cumsum(slots) - slots / 2) * height / slots.sum()
    return _FlowLayout(height, source_middles - 0.5, target_middles - target_heights / 2)


def _draw_source(ax: Axes, name: str, top: float, colour: str) -> None:
    ax.add_patch(Rectangle((-_BAR_WIDTH, top), _BAR_WIDTH, 1, color=colour, linewidth=0, clip_on=False))
    ax.text(-0.03, top + 0.5, shortened(name, 24), ha="right", va="center", color=INK, parse_math=False)


def _draw_target(ax: Axes, name: str, top: float, height: float, colour: str) -> None:
    ax.add_patch(Rectangle((1, top), _BAR_WIDTH, height, color=colour, linewidth=0, clip_on=False))
    ax.text(1.03, top + height / 2, shortened(name, 24), va="center", color=INK, parse_math=False)


def _draw_ribbon(ax: Axes, left_top: float, right_top: float, height: float, colour: str) -> None:
    x = np.linspace(0, 1, 40)
    smooth_step = 3 * x**2 - 2 * x**3
    upper = left_top + (right_top - left_top) * smooth_step
    ax.fill_between(x, upper, upper + height, color=colour, alpha=0.33, linewidth=0)


def draw_flows(ax: Axes, names: list[str], flows: Array) -> None:
    """Show where steps go from each state. `flows[i, j]` counts steps from `names[i]` to `names[j]`.

    Every source has the same height, so that a rare state's flows can be read beside a common one's.
    """
    sources = len(flows)
    shares = flows / flows.sum(axis=1, keepdims=True)
    arriving = shares.sum(axis=0)
    targets = np.flatnonzero(arriving)
    layout = _lay_out_flows(sources, arriving[targets])
    filled = layout.target_tops.copy()  # how far down each target's bar the ribbons so far reach
    for source, top in enumerate(layout.source_tops):
        colour = colour_of(source)
        _draw_source(ax, names[source], top, colour)
        for place, share in enumerate(shares[source, targets]):
            if share >= 0.01:
                _draw_ribbon(ax, top, filled[place], share, colour)
            if share >= 0.03 * layout.height:
                ax.text(0.008, top + share / 2, f"{share:.0%}", va="center", fontsize=8, color=INK)
            top += share
            filled[place] += share
    for top, target in zip(layout.target_tops, targets, strict=True):
        colour = MUTED
        if target < sources:
            colour = colour_of(int(target))
        _draw_target(ax, names[target], top, arriving[target], colour)
    ax.set(xlim=(0, 1), ylim=(layout.height, 0))
    ax.axis("off")


def _count_label(count: int) -> str:
    if not count:
        return ""
    return f"{count:,}"


def draw_visits(ax: Axes, visits: pl.Series) -> None:
    edges = [0, 1, 3, 10, 30, 100, 300, 1000, 10_000, 100_000, np.inf]
    counts, _ = np.histogram(visits.to_numpy(), edges)
    names = ["0", "1–2", "3–9", "10–29", "30–99", "100–299", "300–999", "1,000+", "10,000+", "100,000+"]
    is_thin = np.array(edges[:-1]) < _FEW_VISITS
    bars = ax.bar(names, counts, color=np.where(is_thin, COLOURS[1], ACCENT).tolist())
    ax.bar_label(bars, [_count_label(count) for count in counts], color=INK, padding=2)
    ax.set(yticks=[], ylim=(0, 1.15 * counts.max()))
    ax.set_xlabel("Number of states, by how often each was visited", color=MUTED)
    plain_style(ax, "y")
