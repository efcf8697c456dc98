"""Policy iteration against QuantEcon's DiscreteDP, at discount 0.99. Usage: control.py [SEPSIS_MDP_FILE]"""

import sys

import numpy as np
import polars as pl
import scipy.sparse as sp
from common import best_time, print_header, print_row
from quantecon.markov import DiscreteDP

import statevalue

DISCOUNT = 0.99


def sepsis(path):
    """Death and survival become states that loop for nothing, since QuantEcon's rows must sum to 1."""
    table = pl.read_csv(path).sort("state", "action").with_columns(row=pl.struct("state", "action").rle_id())
    rows = table["row"].max() + 1
    places = np.append(table["row"], [rows, rows + 1]), np.append(table["next_state"], [713, 714])
    chances = sp.csr_array((np.append(table["probability"], [1, 1]), places))
    reward = np.bincount(table["row"], table["probability"] * table["reward"], rows + 2)
    return chances, reward, np.append(table.unique("row", maintain_order=True)["state"], [713, 714])


def sparse_model(size, actions=4, successors=5):
    random, rows = np.random.default_rng(0), size * actions
    entries = random.dirichlet(np.ones(successors), rows).ravel(), random.integers(size, size=rows * successors)
    chances = sp.csr_array((*entries, np.arange(rows + 1) * successors), (rows, size))
    return chances, random.random(rows), np.arange(rows) // actions


def corridor(size):
    """Each state may quit for 1 or move on, and the last pays 10."""
    rows = 2 * np.arange(size - 1) + 1
    chances = sp.csr_array((np.ones(size - 1), (rows, np.arange(1, size))), (2 * size, size))
    return chances, np.append(np.tile([1.0, 0.0], size - 1), [1.0, 10.0]), np.arange(size).repeat(2)


def compare(name, chances, reward, states, *, exact=True):
    ours, found = best_time(lambda: statevalue.policy_iteration(chances, reward, states, discount=DISCOUNT), 5)
    actions, cells = np.arange(len(states)) - np.searchsorted(states, states), []
    for method, repeats in (("policy_iteration", 2 * exact), ("modified_policy_iteration", 5)):
        if not repeats:
            cells.append("not run")
            continue

        def peer(method=method):
            problem = DiscreteDP(reward, sp.csr_matrix(chances), DISCOUNT, states, actions)
            return problem.solve(method, epsilon=1e-8 * np.abs(found.values).max(), max_iter=10_000).v

        seconds, values = best_time(peer, repeats)
        assert np.abs(values - found.values).max() < 1e-7 * np.abs(values).max()
        cells.append(f"{seconds:.3g} ({seconds / ours:.1f}×)")
    print_row(name, f"{ours:.3g}", *cells)


if __name__ == "__main__":
    print_header("Model", "Ours, s", "QuantEcon policy iteration", "QuantEcon modified policy iteration")
    if sys.argv[1:]:
        compare("Sepsis, 715 states", *sepsis(sys.argv[1]))
    compare("Random, 4,000 states", *sparse_model(4000))
    compare("Random, 500,000 states", *sparse_model(500_000), exact=False)  # its sparse LU would fill in
    print_header("Corridor at discount 1: states", "Seconds", "Evaluations")
    for size in (2000, 100_000, 1_000_000):
        model = corridor(size)
        seconds, found = best_time(lambda model=model: statevalue.policy_iteration(*model, discount=1), 2)
        assert np.allclose(found.values, 10)
        print_row(f"{size:,}", f"{seconds:.2g}", found.evaluations)
