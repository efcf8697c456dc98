"""What the experiments share."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from statevalue._support import progress
from statevalue.output.pictures import colour_of, plain_style

Item = TypeVar("Item")

_MARKERS = "osD^vP*X<>"


@dataclass(frozen=True)
class Experiment:
    full: Callable[[], pl.DataFrame]
    quick: Callable[[], pl.DataFrame]
    draw: Callable[[pl.DataFrame], Figure]

    def run(self, quick: bool) -> pl.DataFrame:
        if quick:
            return self.quick()
        return self.full()


def tracked(name: str, items: Sequence[Item]) -> Iterator[Item]:
    """Yield items while showing one bar for them all. The learners' own bars would flicker over it."""
    for done, item in enumerate(items):
        progress.report(name, done / len(items))
        token = progress.listener.set(None)
        try:
            yield item
        finally:
            progress.listener.reset(token)


def seconds(job: Callable[[], object], repeats: int = 3) -> float:
    """Return the least of several times, so that compiling does not count."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        job()
        times.append(time.perf_counter() - started)
    return min(times)


def panels(title: str, count: int, columns: int | None = None) -> tuple[Figure, list[Axes]]:
    columns = columns or count
    rows = math.ceil(count / columns)
    width = max(5.2 * columns, 7.5)
    height = 0.4 + 4.0 * rows
    figure = Figure((width, height), layout="constrained")
    figure.suptitle(title)
    axes = figure.subplots(rows, columns, squeeze=False)
    return figure, list(np.ravel(axes))


def lines(ax: Axes, table: pl.DataFrame, x: str, y: str, **settings: str) -> None:
    """Draw one line for each method. The axes are logarithmic, unless `settings` for `ax.set` say otherwise."""
    for number, method in enumerate(table["method"].unique(maintain_order=True)):
        rows = table.filter(pl.col("method") == method, pl.col(y).is_finite())
        if rows.height:
            marker = _MARKERS[number % len(_MARKERS)]
            ax.plot(rows[x], rows[y], label=method, color=colour_of(number), marker=marker, markersize=5, alpha=0.85)
    defaults = {"xscale": "log", "yscale": "log", "xlabel": x, "ylabel": y}
    ax.set(**(defaults | settings))
    ax.legend(fontsize=8, frameon=False)
    plain_style(ax, "both")
