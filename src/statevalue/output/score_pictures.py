"""Draws scores."""

import textwrap
from collections.abc import Mapping

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from statevalue._support.arrays import Floats
from statevalue.inference.intervals import Interval
from statevalue.output.formatting import about
from statevalue.output.pictures import ACCENT, INK, MUTED, draw_values, new_axes, plain_style, with_commas

_POINTS = 500
_MARKED = (0.1, 0.5)
_FEWEST_TO_MARK = 10
_CAPTION_WIDTH = 95


def draw_concentration(ax: Axes | None, values: Floats, title: str) -> Axes:
    """A concentration curve: the running total of the scores, from the highest down."""
    ax = ax or new_axes(13)
    share = np.arange(len(values) + 1) / len(values)
    so_far = np.append(0.0, np.cumsum(np.sort(values)[::-1]))
    shown = np.unique(np.linspace(0, len(values), _POINTS).round().astype(int))
    ax.plot([0, 1], [0, so_far[-1]], color=MUTED, linestyle=":", label="if all were worth the same")
    ax.plot(share[shown], so_far[shown], color=ACCENT, linewidth=2, label="running total")
    for top in _MARKED if len(values) >= _FEWEST_TO_MARK else ():
        total = float(np.interp(top, share, so_far))
        brought = f"{total / so_far[-1]:.0%}" if so_far[-1] > 0 else about(total)
        ax.plot(top, total, "o", color=ACCENT)
        text = f"the top {top:.0%} bring {brought}"
        ax.annotate(text, (top, total), (8, -14), textcoords="offset points", color=INK)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.yaxis.set_major_formatter(with_commas())
    caption = f"Share of the {len(values):,} episodes, the highest scores first. {title}"
    ax.set_xlabel(textwrap.fill(caption, _CAPTION_WIDTH), color=MUTED, parse_math=False)
    ax.legend(loc="lower right", frameon=False)
    plain_style(ax, "both")
    return ax


def draw_totals(ax: Axes | None, totals: Mapping[str, Interval], title: str, most: int) -> Axes:
    rows = [(name, each.value, each.lower, each.upper, abs(each.value)) for name, each in totals.items()]
    table = pl.DataFrame(rows, ["state", "value", "lower", "upper", "visits"], orient="row").fill_nan(None)
    if len(rows) > most:
        title += f" (the largest {most} of {len(rows):,})"
    table = table.sort("visits", descending=True).head(most)
    level = next(iter(totals.values())).level
    return draw_values(ax or new_axes(table.height), table, title=title, level=level, is_chance=False, most=most)
