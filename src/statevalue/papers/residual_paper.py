"""Yao and Liu: Figures 3, 4 and 5, on the Boyan chain."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise, product

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from statevalue import problems
from statevalue.errors import DivergenceError
from statevalue.learners.incremental import ILSTD, MR
from statevalue.learners.linear import LinearLearner
from statevalue.learners.lstd import LSTD
from statevalue.learners.recursive import RecursiveLSTD
from statevalue.learners.td import TD
from statevalue.papers.common import (
    Experiment,
    error_of,
    lines,
    panels,
    read_once,
    seconds,
    tracked,
    values_or_zero,
)

PRIOR = (0.01, 0.1)
SCHEDULES = list(product((0.1, 0.01, 0.001, 0.0001), (100, 1000, 10_000, 100_000)))
STEPPED: dict[str, Callable[..., LinearLearner]] = {
    "td": partial(TD, initial=0.1),
    "ilstd": partial(ILSTD, initial=0.1, prior=PRIOR),
    "1-ilstd": partial(ILSTD, initial=0.1, prior=PRIOR, coordinates=1),
}
UNTUNED: dict[str, Callable[..., LinearLearner]] = {
    "lstd": partial(LSTD, prior=PRIOR),
    "mr, as published": partial(MR, initial=0.1, prior=PRIOR, published=True),
    "mr": MR,
}


def boyan_error(quick: bool) -> pl.DataFrame:
    chain, stops = problems.boyan(101), (0, 1, 10, 30) if quick else (0, 1, 3, 10, 30, 100, 300, 1000)
    truth, exact = chain.values(1), chain.fixed_point(discount=1, features=chain.features)
    logs = [chain.simulate(episodes=stops[-1], seed=seed) for seed in range(2 if quick else 10)]
    schedules: dict[str, tuple[Callable[..., LinearLearner], float | None, int | None]] = {
        name: (make, None, None) for name, make in UNTUNED.items()
    }
    read = list(map(read_once, logs))
    for name, make in tracked("boyan-error: 16 schedules", list(STEPPED.items())):
        scores = [
            np.mean(
                [
                    error_of(make(discount=1, features=chain.features, step_size=c0, step_decay=c1), log, truth)
                    for log in read
                ]
            )
            for c0, c1 in SCHEDULES
        ]
        schedules[name] = (make, *SCHEDULES[int(np.argmin(scores))])
    schedules["ilstd, the paper's step"] = STEPPED["ilstd"], 0.001, 1000
    rows = []
    for (name, (make, c0, c1)), log in tracked("boyan-error", list(product(schedules.items(), logs))):
        learner = make(discount=1, features=chain.features, **({"step_size": c0, "step_decay": c1} if c0 else {}))
        for first, last in pairwise(stops):
            try:
                learner.partial_fit(log.filter(pl.col("episode").is_between(first, last - 1)))
                errors = {name: np.sqrt(np.mean((values_or_zero(learner, chain.size) - truth) ** 2))}
            except DivergenceError:
                errors = {name: np.inf}
            if isinstance(learner, MR) and not learner.published:
                errors["model of A"] = np.linalg.norm((learner.A - exact.A).toarray(), 2)
                errors["model of b"] = np.linalg.norm(learner.b - exact.b)
            rows += [(what, last, c0, c1, error) for what, error in errors.items()]
    table = pl.DataFrame(
        rows, ["method", "episodes", "step_size", "step_decay", "error"], orient="row", infer_schema_length=None
    )
    return table.group_by(table.columns[:-1], maintain_order=True).mean()


def draw_boyan_error(table: pl.DataFrame) -> Figure:
    figure, (left, right) = panels("Figure 3: the Boyan chain with 101 states and 26 features", 2)
    is_model = pl.col("method").str.starts_with("model")
    lines(left, table.filter(~is_model), "episodes", "error", ylabel="RMS error of values")
    lines(right, table.filter(is_model), "episodes", "error", ylabel="2-norm of the error")
    return figure


def boyan_time(quick: bool) -> pl.DataFrame:
    makers: dict[str, Callable[..., LinearLearner]] = {
        name: partial(make, step_size=1e-5) for name, make in STEPPED.items()
    }
    makers |= {
        "mr": UNTUNED["mr, as published"],
        "rlstd": RecursiveLSTD,
        "lstd, solved once": LSTD,
    }
    rows = []
    for size in tracked("boyan-time", (6, 26) if quick else (6, 11, 26, 51, 101, 201, 501)):
        chain = problems.boyan(4 * size - 3)
        log = chain.simulate(steps=2000 if quick else 100_000)
        for name, make in makers.items():
            learner, part = make(discount=1, features=chain.features), log.head(20_000) if name == "rlstd" else log
            rows.append((name, size, seconds(lambda: learner.fit(part).weights) / len(part) * 1e6))  # noqa: B023
        every_step = LSTD(discount=1, features=chain.features).fit(log)
        solve_after_step = seconds(lambda: every_step.update(0, -3, 1) or every_step.weights, 20)  # type: ignore[func-returns-value]  # noqa: B023
        rows.append(("lstd, solved every step", size, solve_after_step * 1e6))
    return pl.DataFrame(rows, ["method", "features", "microseconds_per_step"], orient="row")


def draw_boyan_time(table: pl.DataFrame) -> Figure:
    figure, (ax,) = panels("Figure 4: time for a step on the Boyan chain", 1)
    lines(ax, table, "features", "microseconds_per_step", ylabel="microseconds")
    return figure


def boyan_memory(quick: bool) -> pl.DataFrame:
    rows = []
    for size in tracked("boyan-memory", (26, 201) if quick else (6, 11, 26, 51, 101, 201, 501, 1001)):
        chain = problems.boyan(4 * size - 3)
        a = MR(discount=1, features=chain.features, published=True).fit(chain.simulate(episodes=50)).A
        rows += [("dense", size, size**2), ("CSR", size, len(a.data) + len(a.indices) + len(a.indptr))]
    return pl.DataFrame(rows, ["method", "features", "numbers"], orient="row")


def draw_boyan_memory(table: pl.DataFrame) -> Figure:
    figure, (ax,) = panels("Figure 5: numbers needed to hold A", 1)
    lines(ax, table, "features", "numbers")
    return figure


EXPERIMENTS = {
    "boyan-error": Experiment(boyan_error, draw_boyan_error),
    "boyan-time": Experiment(boyan_time, draw_boyan_time),
    "boyan-memory": Experiment(boyan_memory, draw_boyan_memory),
}
