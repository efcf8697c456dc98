"""Every method with its settings tuned, on seeds apart from those that it is judged on."""

import json
from itertools import product
from typing import Any

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from statevalue import problems
from statevalue.learners.base import Learner
from statevalue.learners.methods import LEARNERS, make_learner
from statevalue.learners.online import ML
from statevalue.papers.common import Experiment, error_of, lines, panels, read_once, seconds, tracked


def _grid(method: str, typical_value: float) -> list[dict[str, Any]]:
    """A guess at the typical value is a setting too: much of TD's deficit in the paper is its start at 0."""
    decays = {"trace_decay": (0.0, 0.5, 0.9)}
    steps = {"step_size": (0.01, 0.03, 0.1, 0.3), "initial": (0.0, typical_value)}
    axes: dict[str, Any] = {"ml": {}, "mc": {}, "mc-first": {}, "td": decays | steps, "td-replace": decays | steps}
    axes["ilstd"] = decays | {"step_size": (None, 0.001, 0.01), "initial": steps["initial"]}
    chosen = axes.get(method, decays)
    return [dict(zip(chosen, each, strict=True)) for each in product(*chosen.values())]


def _make(method: str, discount: float, features: Any, settings: dict[str, Any]) -> Learner:
    return (
        ML(discount=discount) if method == "ml" else make_learner(method, discount, settings | {"features": features})
    )


def fair(quick: bool) -> pl.DataFrame:
    chains = {"random": (problems.random(30), 0.95), "boyan": (problems.boyan(101), 1.0)}
    cases = product(chains, (400,) if quick else (400, 2000, 10_000, 50_000), ("ml", *LEARNERS))
    rows = []
    for name, steps, method in tracked("fair", list(cases)):
        problem, discount = chains[name]
        truth, logs = (
            problem.values(discount),
            [read_once(problem.simulate(steps=steps, seed=seed)) for seed in range(3 if quick else 26)],
        )
        tuning, judging = (logs[:1], logs[1:]) if quick else (logs[:6], logs[6:])
        grid = _grid(method, float(f"{truth.mean():.1g}"))
        scores = [
            sum(error_of(_make(method, discount, problem.features, each), log, truth) for log in tuning)
            for each in grid
        ]
        learner = _make(method, discount, problem.features, best := grid[int(np.argmin(scores))])
        error = np.mean([error_of(learner, log, truth) for log in judging])
        rows.append((name, method, steps, error, seconds(lambda: error_of(learner, logs[0], truth)), json.dumps(best)))  # noqa: B023
    return pl.DataFrame(rows, ["problem", "method", "steps", "error", "seconds", "settings"], orient="row")


def draw_fair(table: pl.DataFrame) -> Figure:
    figure, axes = panels("Every method tuned on separate seeds (seconds leave out reading the log)", 4, 2)
    for ax, (rows, x) in zip(axes, product(table.partition_by("problem"), ("steps", "seconds")), strict=True):
        lines(ax, rows, x, "error", title=rows["problem"][0], ylabel="RMS error")
    return figure


EXPERIMENTS = {"fair": Experiment(fair, draw_fair)}
