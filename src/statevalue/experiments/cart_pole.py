"""The second paper's next step: is A sparse on the cart-pole, and do its methods carry over to control?"""

from itertools import combinations_with_replacement, product

import numpy as np
import polars as pl
import scipy.sparse as sp
from matplotlib.figure import Figure

from statevalue.control.lspi import LSPI
from statevalue.control.simulators import record
from statevalue.experiments.common import Experiment, lines, panels, tracked
from statevalue.extras import need
from statevalue.features import FeatureMap, States, TileCoding, as_points
from statevalue.graphs import Sparse
from statevalue.learners.incremental import MR
from statevalue.learners.lstd import LSTD
from statevalue.learners.td import TD

DISCOUNT = 0.99
BOUNDS = np.array([2.4, 3.0, 0.21, 3.0])  # position, speed, angle and angular speed

Row = tuple[str, str, int, int, float]


class Quadratic(FeatureMap):
    """1, each coordinate, and each product of two."""

    def rows(self, states: States) -> Sparse:
        terms = np.column_stack([np.ones(len(states)), as_points(states, 4) / BOUNDS])
        left, right = np.array(list(combinations_with_replacement(range(5), 2))).T
        return sp.csr_array(terms[:, left] * terms[:, right])


def _sparsity(log: pl.DataFrame, quick: bool) -> list[Row]:
    rows: list[Row] = []
    for tiles in (2, 4) if quick else (2, 3, 4, 6, 8, 12):
        a = LSTD(discount=DISCOUNT, features=TileCoding(-BOUNDS, BOUNDS, tiles, 4)).fit(log).A
        seen = np.count_nonzero(np.diff(a.indptr))
        rows += [
            ("sparsity", "of all features", 0, tiles, a.nnz / a.shape[0] ** 2),
            ("sparsity", "of those seen", 0, tiles, a.nnz / seen**2),
        ]
    return rows


def _evaluation(log: pl.DataFrame, quick: bool) -> list[Row]:
    """Value the random policy, and score against the returns of other episodes."""
    held_out = record("CartPole-v1", episodes=30 if quick else 1000, seed=1)
    steps_left = (
        held_out.select(pl.len().over("episode") - pl.int_range(pl.len()).over("episode")).to_series().to_numpy()
    )
    returns, tiles = (1 - DISCOUNT**steps_left) / (1 - DISCOUNT), TileCoding(-BOUNDS, BOUNDS, 4, 4)
    learners = {"lstd": LSTD(discount=DISCOUNT, features=tiles), "mr": MR(discount=DISCOUNT, features=tiles)}
    learners["mr, as published"] = MR(discount=DISCOUNT, features=tiles, published=True)
    rows: list[Row] = []
    for name, learner in (learners | {"td": TD(discount=DISCOUNT, features=tiles, trace_decay=0.9)}).items():
        for episodes in (10, 30) if quick else (10, 30, 100, 300, 1000):
            values = learner.fit(log.filter(pl.col("episode") < episodes)).predict(held_out["state"])
            rows.append(
                ("evaluation", name, 0, episodes, float(np.sqrt(np.mean((np.nan_to_num(values) - returns) ** 2))))
            )
    return rows


def _control(seed: int, episodes: int, trials: int) -> Row:
    """Learn from episodes of the random policy, then run the greedy one."""
    log = record("CartPole-v1", episodes=episodes, seed=100 + seed)
    # The cart-pole is the same in a mirror. Without that, chance tilts the policy and the cart drifts off the track.
    mirrored = log.with_columns(
        pl.col("state", "next_state") * -1, action=1 - pl.col("action"), episode=-1 - pl.col("episode")
    )
    agent = LSPI(discount=DISCOUNT, features=Quadratic(), iterations=10).fit([log, mirrored])
    env = need("gymnasium", "cart-pole").make_vec("CartPole-v1", trials, vectorization_mode="vector_entry_point")
    states, running, steps = env.reset(seed=seed)[0], np.ones(trials, bool), 0
    while running.any():
        states, _, terminated, truncated, _ = env.step(
            np.take(agent.actions, agent.action_values(states).argmax(axis=1))
        )
        steps, running = steps + int(running.sum()), running & ~terminated & ~truncated
    return "control", f"lspi, seed {seed}", seed, episodes, steps / trials


def cart_pole(quick: bool) -> pl.DataFrame:
    log, rows = record("CartPole-v1", episodes=30 if quick else 1000), []
    for part in tracked("cart-pole: evaluation", (_sparsity, _evaluation)):
        rows += part(log, quick)
    for seed, episodes in tracked(
        "cart-pole: control", [(0, 30), (0, 300)] if quick else list(product(range(5), (10, 30, 100, 300, 1000)))
    ):
        rows.append(_control(seed, episodes, 10 if quick else 100))
    table = pl.DataFrame(rows, ["part", "method", "seed", "x", "y"], orient="row")
    names = {
        "sparsity": ("tiles", "density"),
        "evaluation": ("episodes", "error"),
        "control": ("episodes", "mean_return"),
    }
    parts = [table.filter(part=part).rename(dict(zip("xy", pair, strict=True))) for part, pair in names.items()]
    return pl.concat(parts, how="diagonal")


def draw_cart_pole(table: pl.DataFrame) -> Figure:
    figure, (left, middle, right) = panels("CartPole-v1", 3)
    lines(left, table.filter(part="sparsity"), "tiles", "density", title="Share of A that is not zero", xscale="linear")
    lines(
        middle,
        table.filter(part="evaluation"),
        "episodes",
        "error",
        title="Valuing the random policy",
        yscale="linear",
        ylabel="RMS error against held-out returns",
    )
    lines(
        right,
        table.filter(part="control"),
        "episodes",
        "mean_return",
        title="LSPI from random episodes",
        yscale="linear",
        ylabel="mean return",
    )
    right.axhline(475, color="grey", linestyle=":")
    return figure


EXPERIMENTS = {"cart-pole": Experiment(cart_pole, draw_cart_pole)}
