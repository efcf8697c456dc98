"""What the experiments share."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from statevalue._support import progress
from statevalue._support.arrays import Floats
from statevalue.errors import StatevalueError
from statevalue.learners.base import Learner
from statevalue.learners.walks import Walks, read_walks
from statevalue.logs.options import LogOptions
from statevalue.output.pictures import COLOURS, plain_style

Item = TypeVar("Item")

_MARKERS = "osD^vP*X<>"


@dataclass(frozen=True)
class Experiment:
    run: Callable[[bool], pl.DataFrame]  # its argument asks for the small version
    draw: Callable[[pl.DataFrame], Figure]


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


def values_or_zero(learner: Learner, size: int) -> Floats:
    """The papers start every value at 0, so a state that was never seen counts as 0."""
    return np.nan_to_num(learner.predict(np.arange(size)))


def read_once(log: pl.DataFrame) -> Walks:
    """Reading a short log takes longer than learning from it, and many learners share each."""
    return read_walks(log, LogOptions(), follows_order=True)


def error_of(learner: Learner, log: Walks, truth: Floats) -> float:
    """Return the root-mean-square error after a fit, or infinity if the learner diverges or refuses."""
    try:
        return float(np.sqrt(np.mean((values_or_zero(learner.fit_walks(log), len(truth)) - truth) ** 2)))
    except StatevalueError:
        return np.inf


def panels(title: str, count: int, columns: int | None = None) -> tuple[Figure, list[Axes]]:
    columns = columns or count
    figure = Figure((max(5.2 * columns, 7.5), 0.4 + 4.0 * -(-count // columns)), layout="constrained")
    figure.suptitle(title)
    return figure, list(np.ravel(figure.subplots(-(-count // columns), columns, squeeze=False)))


def lines(ax: Axes, table: pl.DataFrame, x: str, y: str, *, order: pl.Series | None = None, **labels: Any) -> None:
    """Draw one line for each method, on logarithmic axes. `order` keeps colours alike across panels."""
    methods = (table["method"] if order is None else order).unique(maintain_order=True)
    for number, method in enumerate(methods):
        if (rows := table.filter(pl.col("method") == method, pl.col(y).is_finite())).height:
            style = {"color": COLOURS[number % 10], "marker": _MARKERS[number % 10], "markersize": 5, "alpha": 0.85}
            ax.plot(rows[x], rows[y], label=method, **style)  # type: ignore[arg-type]
    ax.set(**{"xscale": "log", "yscale": "log", "xlabel": x, "ylabel": y} | labels)
    ax.legend(fontsize=8, frameon=False)
    plain_style(ax, "both")
