"""Draws values on Matplotlib axes."""

from typing import Literal

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, PercentFormatter

from statevalue._support.labels import as_text
from statevalue.output.formatting import number_format, percent, shortened

INK = "#1c2733"
MUTED = "#66727f"
FAINT = "#e3e8ed"
ACCENT = "#1668b3"
COLOURS = ["#1668b3", "#e08a1e", "#2f9e6e", "#c8445b", "#7a5cc4", "#17a2b8", "#a0722f", "#d36fb0", "#7f9a22", "#49597a"]


def colour_of(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def new_axes(rows: int) -> Axes:
    import matplotlib.pyplot as plt

    _, ax = plt.subplots(figsize=(9, 1.1 + 0.29 * max(rows, 4)), layout="constrained")
    return ax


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
