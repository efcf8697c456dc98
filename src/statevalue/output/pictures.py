"""Draws values, flows and thin data on Matplotlib axes."""

from typing import TYPE_CHECKING, Literal

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.ticker import FuncFormatter, PercentFormatter

from statevalue._support.labels import as_text
from statevalue.output.formatting import number_format, percent, shortened

if TYPE_CHECKING:
    from statevalue.output.estimate import Estimate

INK, MUTED, FAINT, ACCENT = "#1c2733", "#66727f", "#e3e8ed", "#1668b3"
COLOURS = ["#1668b3", "#e08a1e", "#2f9e6e", "#c8445b", "#7a5cc4", "#17a2b8", "#a0722f", "#d36fb0", "#7f9a22", "#49597a"]


def new_axes(rows: int) -> Axes:
    import matplotlib.pyplot as plt

    return plt.subplots(figsize=size_for(rows), layout="constrained")[1]


def size_for(rows: int) -> tuple[float, float]:
    return 9, 1.1 + 0.29 * max(rows, 4)


def plain_style(ax: Axes, grid: Literal["x", "y", "both"]) -> None:
    ax.spines[["top", "right", "left"]].set_visible(False)
    ax.spines["bottom"].set_color(MUTED)
    ax.tick_params(colors=MUTED, labelcolor=INK, length=0)
    ax.grid(axis=grid, color=FAINT)
    ax.set_axisbelow(True)


def draw_values(result: "Estimate", ax: Axes, most: int) -> Axes:
    table = result.to_polars().drop_nulls("value")
    shown = table.sort("visits", descending=True, maintain_order=True).head(most).sort("value", maintain_order=True)
    rows, is_chance = np.arange(shown.height), result.title.startswith("Chance")
    ax.hlines(rows, shown["lower"].to_numpy(), shown["upper"].to_numpy(), color=ACCENT, alpha=0.35, linewidth=7)
    ax.plot(shown["value"], rows, "o", color=ACCENT, markersize=6)
    ax.set_yticks(rows, [shortened(label, 32) for label in as_text(shown["state"])], parse_math=False)
    form = number_format(shown["value"])
    for row, value in enumerate(shown["value"]):
        text = percent(value) if is_chance else format(value, form)
        ax.annotate(
            text,
            (1, row),
            (8, 0),
            xycoords=("axes fraction", "data"),
            textcoords="offset points",
            va="center",
            color=INK,
        )
    ax.set_ylim(-0.6, shown.height - 0.4)
    ax.xaxis.set_major_formatter(PercentFormatter(1) if is_chance else FuncFormatter(lambda x, _: f"{x:,.10g}"))
    bars = f", with {result.level * 100:g}% intervals" if shown["lower"].count() else ""
    which = f" (the {shown.height} most visited of {len(result):,} states)" if table.height > shown.height else ""
    ax.set_xlabel(result.title + bars + which, color=MUTED)
    plain_style(ax, "x")
    return ax


def draw_range(ax: Axes, table: pl.DataFrame) -> None:
    """Show all states from least to most valuable, in at most 300 groups of neighbours."""
    ranked = table.sort("value").with_columns(rank=pl.int_range(1, pl.len() + 1))
    groups = ranked.group_by(pl.int_range(pl.len()).alias("group") * 300 // ranked.height, maintain_order=True)
    rank, value, lower, upper = (
        c.to_numpy() for c in groups.agg(pl.median("rank", "value", "lower", "upper")).drop("group")
    )
    ax.fill_between(rank, lower, upper, color=ACCENT, alpha=0.25, linewidth=0)
    ax.plot(rank, value, color=ACCENT)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:,.10g}"))
    ax.set_xlabel(f"All {table.height:,} states that have a value, from the lowest to the highest", color=MUTED)
    plain_style(ax, "y")


def draw_flows(ax: Axes, names: list[str], flows: np.ndarray) -> None:
    """Show where steps go from each state. `flows[i, j]` counts steps from `names[i]` to `names[j]`.

    Every source has the same height, so that a rare state's flows can be read beside a common one's.
    """
    sources = len(flows)
    shares = flows / flows.sum(axis=1, keepdims=True)
    arriving = shares.sum(axis=0)
    targets = np.flatnonzero(arriving)
    gap, height = 0.3, sources + 0.3 * (sources - 1)
    slots = np.maximum(arriving[targets], 0.04 * height) + gap / 2  # room for a label beside even a thin bar
    total = max(height, float(slots.sum()))
    tops = (np.cumsum(slots) - slots / 2) * total / slots.sum() - arriving[targets] / 2
    x = np.linspace(0, 1, 40)
    bend, filled = 3 * x**2 - 2 * x**3, tops.copy()
    for source in range(sources):
        colour, top = COLOURS[source % len(COLOURS)], (source + 0.5) * total / sources - 0.5
        ax.add_patch(Rectangle((-0.015, top), 0.015, 1, color=colour, linewidth=0, clip_on=False))
        ax.text(-0.03, top + 0.5, shortened(names[source], 24), ha="right", va="center", color=INK, parse_math=False)
        for place, share in enumerate(shares[source, targets]):
            if share >= 0.01:
                upper = top + (filled[place] - top) * bend
                ax.fill_between(x, upper, upper + share, color=colour, alpha=0.33, linewidth=0)
            if share >= 0.03 * total:
                ax.text(0.008, top + share / 2, f"{share:.0%}", va="center", fontsize=8, color=INK)
            top, filled[place] = top + share, filled[place] + share
    for top, target in zip(tops, targets, strict=True):
        colour = COLOURS[target % len(COLOURS)] if target < sources else MUTED
        ax.add_patch(Rectangle((1, top), 0.015, arriving[target], color=colour, linewidth=0, clip_on=False))
        ax.text(
            1.03, top + arriving[target] / 2, shortened(names[target], 24), va="center", color=INK, parse_math=False
        )
    ax.set(xlim=(0, 1), ylim=(total, 0))
    ax.axis("off")


def draw_visits(ax: Axes, visits: pl.Series) -> None:
    edges = [0, 1, 3, 10, 30, 100, 300, 1000, 10_000, 100_000, np.inf]
    counts = np.histogram(visits.to_numpy(), edges)[0]
    names = ["0", "1–2", "3–9", "10–29", "30–99", "100–299", "300–999", "1,000+", "10,000+", "100,000+"]
    bars = ax.bar(names, counts, color=[COLOURS[1] if edge < 30 else ACCENT for edge in edges[:-1]])
    ax.bar_label(bars, [f"{count:,}" if count else "" for count in counts], color=INK, padding=2)
    ax.set(yticks=[], ylim=(0, 1.15 * counts.max()))
    ax.set_xlabel("Number of states, by how often each was visited", color=MUTED)
    plain_style(ax, "y")
