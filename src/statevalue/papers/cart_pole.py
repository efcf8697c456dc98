"""The second paper's next step: is A sparse on the cart-pole, and do its methods carry over to control?"""

import numpy as np
import polars as pl
import scipy.sparse as sp
from matplotlib.figure import Figure

from statevalue._support.extras import need
from statevalue._support.graphs import Sparse
from statevalue.control.lspi import LSPI
from statevalue.control.simulators import record
from statevalue.learners.features import FeatureMap, States, TileCoding, as_points
from statevalue.learners.incremental import MR
from statevalue.learners.lstd import LSTD
from statevalue.learners.td import TD
from statevalue.papers.common import Experiment, lines, panels, tracked

DISCOUNT = 0.99
BOUNDS = np.array([2.4, 3.0, 0.21, 3.0])  # position, speed, angle and angular speed
ROUNDS, STEPS_IN_A_ROUND, EXPLORATION = 8, 5000, 0.85

_PAIRS = np.triu_indices(5)

Row = tuple[str, str, int, int, float]


class Quadratic(FeatureMap):
    """1, each coordinate, and each product of two."""

    @staticmethod
    def terms(points: np.ndarray) -> np.ndarray:
        scaled = np.column_stack([np.ones(len(points)), points / BOUNDS])
        return np.asarray(scaled[:, _PAIRS[0]] * scaled[:, _PAIRS[1]])

    def rows(self, states: States) -> Sparse:
        return sp.csr_array(self.terms(as_points(states, 4)))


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


def _mirrored(log: pl.DataFrame) -> pl.DataFrame:
    """The cart-pole is the same in a mirror. Without that, chance tilts the policy and the cart drifts away."""
    return log.with_columns(pl.col("state", "next_state") * -1, action=1 - pl.col("action"))


def _mean_return(agent: LSPI, seed: int, trials: int) -> float:
    env = need("gymnasium", "cart-pole").make_vec("CartPole-v1", trials, vectorization_mode="vector_entry_point")
    states, running, steps = env.reset(seed=seed)[0], np.ones(trials, bool), 0
    while running.any():
        states, _, terminated, truncated, _ = env.step(
            np.take(agent.actions, agent.action_values(states).argmax(axis=1))
        )
        steps, running = steps + int(running.sum()), running & ~terminated & ~truncated
    return steps / trials


def _control(seed: int, rounds: int, trials: int) -> list[Row]:
    """Start from random steps. Later rounds add steps of the policy so far, which alone reach the track's ends."""
    agent, chance = LSPI(discount=DISCOUNT, features=Quadratic(), iterations=6), np.random.default_rng(seed)
    logs: list[pl.DataFrame] = []
    rows: list[Row] = []
    best = score = 0.0

    def explore(state: np.ndarray) -> int:
        if not logs or chance.random() < EXPLORATION:
            return int(chance.integers(2))
        return int((Quadratic.terms(state[None]) @ agent.weights).argmax())

    for number in range(1, rounds + 1):
        log = record("CartPole-v1", explore, steps=STEPS_IN_A_ROUND, seed=1000 * seed + number)
        logs += [log, _mirrored(log)]
        # LSPI can swing between policies, so the best is kept. Other episodes than those reported choose it.
        if (validation := _mean_return(agent.fit(logs), 1000 + seed, trials)) >= best:
            best, score = validation, _mean_return(agent, seed, trials)
        rows.append(("control", f"lspi, seed {seed}", seed, number * STEPS_IN_A_ROUND, score))
    return rows


def cart_pole(quick: bool) -> pl.DataFrame:
    log, rows = record("CartPole-v1", episodes=30 if quick else 1000), []
    for part in tracked("cart-pole: evaluation", (_sparsity, _evaluation)):
        rows += part(log, quick)
    for seed in tracked("cart-pole: control", range(1 if quick else 5)):
        rows += _control(seed, 2 if quick else ROUNDS, 10 if quick else 100)
    table = pl.DataFrame(rows, ["part", "method", "seed", "x", "y"], orient="row")
    names = {
        "sparsity": ("tiles", "density"),
        "evaluation": ("episodes", "error"),
        "control": ("steps", "mean_return"),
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
        "steps",
        "mean_return",
        title="LSPI, best policy so far",
        xscale="linear",
        yscale="linear",
        ylabel="mean return",
    )
    right.axhline(475, color="grey", linestyle=":")
    return figure


EXPERIMENTS = {"cart-pole": Experiment(cart_pole, draw_cart_pole)}
