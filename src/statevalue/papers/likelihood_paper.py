"""Lu, Patrascu and Schuurmans: Table 1, Table 2 and Figure 4."""

from functools import partial
from itertools import product
from typing import Any

import numpy as np
import polars as pl
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from statevalue import problems
from statevalue.learners.base import Learner
from statevalue.learners.monte_carlo import MonteCarlo
from statevalue.learners.online import ML
from statevalue.learners.td import TD
from statevalue.output.pictures import COLOURS
from statevalue.papers.common import Experiment, lines, panels, read_once, seconds, tracked, values_or_zero

DISCOUNT, STEP_SIZE = 0.95, 0.05
METHODS = ("ml", "mc-first", "mc", "td-replace", "td")
PAPER_ERRORS = {
    ("random", 10): (62.86, 75.96, 76.17, 74.76, 75.28),
    ("random", 100): (6.493, 8.680, 11.48, 64.11, 59.97),
    ("random", 1000): (0.046, 1.172, 0.143, 14.23, 7.974),
    ("ring", 10): (180.5, 200.3, 200.3, 199.9, 198.3),
    ("ring", 100): (148.8, 168.7, 168.7, 180.8, 179.6),
    ("ring", 1000): (113.6, 127.4, 127.4, 151.7, 148.1),
    ("torus", 10): (149.5, 169.2, 169.2, 159.5, 161.1),
    ("torus", 100): (135.8, 145.9, 145.9, 154.8, 154.3),
    ("torus", 1000): (63.5, 72.4, 72.5, 132.7, 131.8),
    ("sd", 10): (0.524, 1.000, 1.000, 2.274, 2.292),
    ("sd", 100): (0.436, 0.820, 0.820, 2.477, 2.343),
    ("sd", 1000): (0.036, 0.053, 0.045, 1.796, 1.697),
}
AS_COSTED = "td, O(N) a step"


def _learner(method: str, trace_decay: float = 0.9, features: Any = None) -> Learner:
    if method == "ml":
        return ML(discount=DISCOUNT)
    if method.startswith("mc"):
        return MonteCarlo(discount=DISCOUNT, visits="first" if method == "mc-first" else "every", cut_returns="keep")
    traces = "replacing" if method == "td-replace" else "accumulating"
    return TD(discount=DISCOUNT, trace_decay=trace_decay, traces=traces, step_size=STEP_SIZE, features=features)


def _distinct(log: pl.DataFrame) -> int:
    return log.select("state", "next_state").n_unique()


def table_1(quick: bool) -> pl.DataFrame:
    chains = {"random": problems.random(30, rewards="step"), "ring": problems.ring(30, rewards="step")}
    chains |= {"torus": problems.torus(36, rewards="step"), "sd": problems.singh_dayan(29)}
    rows = []
    for name, steps in tracked("table-1", [("random", 1000)] if quick else list(PAPER_ERRORS)):
        problem, truth = chains[name], chains[name].values(DISCOUNT)
        logs = [problem.simulate(steps=steps, seed=seed) for seed in range(60 if quick else 200)]
        read = list(map(read_once, logs))
        for method, paper in zip(METHODS, PAPER_ERRORS[name, steps], strict=True):
            tried = []
            for decay in (0.0,) if not method.startswith("td") else (0.5, 1.0) if quick else (0.0, 0.5, 0.8, 0.95, 1.0):
                errors = (
                    np.array([values_or_zero(_learner(method, decay).fit_walks(log), problem.size) for log in read])
                    - truth
                )
                worst = (errors**2).mean(axis=0).argmax()
                tried.append(((errors[:, worst] ** 2).mean(), errors[:, worst].mean(), decay))
            mse, bias, decay = min(tried)
            transitions = np.mean(list(map(_distinct, logs)))
            rows.append(
                (name, steps, method, mse, paper, bias, transitions, decay if method.startswith("td") else None)
            )
    names = ["problem", "steps", "method", "mse", "paper", "bias", "transitions", "trace_decay"]
    return pl.DataFrame(rows, names, orient="row")


def draw_table_1(table: pl.DataFrame) -> Figure:
    groups = table.partition_by("problem")
    figure, axes = panels(
        "Table 1: largest mean squared error of a state (solid: ours; dotted: the paper's)",
        len(groups),
        min(2, len(groups)),
    )
    for ax, rows in zip(axes, groups, strict=True):
        lines(ax, rows, "steps", "mse", title=rows["problem"][0])
        for colour, own in zip(COLOURS, rows.partition_by("method"), strict=False):
            ax.plot(own["steps"], own["paper"], ":_", color=colour)
    return figure


def _timings(log: pl.DataFrame, size: int, methods: tuple[str, ...]) -> dict[str, float]:
    """With a full orthogonal matrix as features, TD gives the table's values and touches every weight each step."""
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(size, size)))[0]
    learners = {name: _learner("td", features=rotation) if name == AS_COSTED else _learner(name) for name in methods}
    return {name: seconds(lambda each=each: each.fit(log).predict([0])) for name, each in learners.items()}  # type: ignore[misc]


def table_2(quick: bool) -> pl.DataFrame:
    cases = product(
        ("random", "ring"),
        (1000,) if quick else (1000, 100_000),
        (5, 30) if quick else (5, 10, 20, 30, 50, 100, 250, 1000),
    )
    rows = []
    for name, steps, size in tracked("table-2", list(cases)):
        log = problems.PROBLEMS[name](size, rewards="step").simulate(steps=steps)
        rows += [
            (name, steps, size, *each, _distinct(log)) for each in _timings(log, size, (*METHODS, AS_COSTED)).items()
        ]
    return pl.DataFrame(rows, ["problem", "steps", "states", "method", "seconds", "transitions"], orient="row")


def draw_table_2(table: pl.DataFrame) -> Figure:
    groups = table.partition_by("problem", "steps")
    figure, axes = panels("Table 2: time to fit, reading the log included", len(groups), 2)
    for ax, rows in zip(axes, groups, strict=True):
        lines(ax, rows, "states", "seconds", title=f"{rows['problem'][0]}, {rows['steps'][0]:,} steps")
    return figure


def density(quick: bool) -> pl.DataFrame:
    size = 50 if quick else 500
    shares = (0.1, 1.0) if quick else (0.004, 0.01, 0.03, 0.11, 0.3, 1.0)
    rows = []
    for share, steps in tracked(
        "density", list(product(shares, (100, 1000) if quick else (1000, 10_000, 100_000, 1_000_000)))
    ):
        problem = problems.random(size, successors=None if share == 1 else round(-size * np.log1p(-share)))
        log = problem.simulate(steps=steps)
        rows.append(
            (size, share, steps, _distinct(log) / size**2, *_timings(log, size, ("ml", "td", AS_COSTED)).values())
        )
    names = ["states", "density", "steps", "density_seen", "ml_seconds", "td_seconds", "td_as_costed_seconds"]
    return pl.DataFrame(rows, names, orient="row")


def draw_density(table: pl.DataFrame) -> Figure:
    figure, axes = panels(
        f"Figure 4, measured on {table['states'][0]} states: TD's time over ML's (blue: ML is faster)", 2
    )
    shares, lengths = table["density"].unique().sort(), table["steps"].unique().sort()
    for ax, column, title in zip(
        axes, ("td_as_costed_seconds", "td_seconds"), ("TD(λ) at O(N) a step", "TD(λ) with a lazy trace"), strict=True
    ):
        ratios = (table[column] / table["ml_seconds"]).to_numpy().reshape(len(shares), -1)
        ax.imshow(ratios, cmap="RdBu", norm=LogNorm(1 / 50, 50), origin="lower", aspect="auto")
        for (row, place), ratio in np.ndenumerate(ratios):
            ax.text(place, row, f"{ratio:.2g}×", ha="center", va="center", color="white" if ratio > 9 else "black")
        ax.set_xticks(range(len(lengths)), map(partial(str.format, "{:,}"), lengths))
        ax.set_yticks(range(len(shares)), [f"{share * 100:g}%" for share in shares])
        ax.set(title=title, xlabel="steps", ylabel="density of P")
    return figure


EXPERIMENTS = {
    "table-1": Experiment(table_1, draw_table_1),
    "table-2": Experiment(table_2, draw_table_2),
    "density": Experiment(density, draw_density),
}
