"""Policies whose worth is known. Usage: policies.py [SEPSIS_FOLDER] [errors|improve|speed ...]"""

import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import known_mdps
import numpy as np
import polars as pl
from common import STATEVALUE, print_header, print_row, race

import statevalue

METHODS = ("ml", "dr", "wis")
RUNS = 40


def problems():
    folders = [name for name in sys.argv[1:] if Path(name).is_dir()]
    if folders:
        yield "ICU-Sepsis", known_mdps.sepsis(folders[0]), (200, 2000, 20_000)
    yield "FrozenLake", known_mdps.toy_text("FrozenLake", 0.99, exploration=0.3), (100, 1000, 10_000)
    yield "Taxi, rainy", known_mdps.toy_text("Taxi", 0.95, exploration=0.3, is_rainy=True), (300, 3000)


def holds(interval, truth):
    return interval.lower - 1e-9 <= truth <= interval.upper + 1e-9


def error_and_coverage(intervals, truth):
    if not intervals:
        return "refused"
    error = np.sqrt(np.mean([(each.value - truth) ** 2 for each in intervals]))
    refused = f"; {RUNS - len(intervals)} refused" if len(intervals) < RUNS else ""
    return f"{error:.2g}, {np.mean([holds(each, truth) for each in intervals]):.0%}{refused}"


def errors():
    print_header("Problem", "Best policy's value", "Episodes", *(f"`{method}`: error, coverage" for method in METHODS))
    for name, mdp, sizes in problems():
        truth = mdp.value_of(mdp.optimal)
        for episodes in sizes:
            found = {method: [] for method in METHODS}
            for seed in range(RUNS):
                log = mdp.simulate(episodes, seed)
                for method, intervals in found.items():
                    with suppress(statevalue.InputError):  # the log lacks too many of the policy's actions
                        result = statevalue.estimate(log, discount=mdp.discount, policy=mdp.optimal, method=method)
                        intervals.append(result.new_episode())
            cells = [error_and_coverage(intervals, truth) for intervals in found.values()]
            print_row(name, f"{truth:.4g}", f"{episodes:,}", *cells)


def improve():
    print_header("Problem", "As logged", "Episodes", "Earns", "At worst", "Claims", "Coverage", "Runs 0.005 worse")
    for name, mdp, sizes in problems():
        logged = mdp.value_of(mdp.logging)
        for episodes in sizes:
            found = [statevalue.improve(mdp.simulate(episodes, seed), discount=mdp.discount) for seed in range(RUNS)]
            earns = np.array([mdp.value_of(each.to_polars()) for each in found])
            claims = [each.new_episode() for each in found]
            figures = (f"{each:.3f}" for each in (earns.mean(), earns.min(), np.mean([each.value for each in claims])))
            covered = np.mean(list(map(holds, claims, earns)))
            worse = f"{np.count_nonzero(earns < logged - 0.005)} of {RUNS}"
            print_row(name, f"{logged:.3f}", f"{episodes:,}", *figures, f"{covered:.0%}", worse)


def write_decisions(folder, states, rows=10_000_000, actions=10, length=20):
    """Each state has 8 successors, of which each action leads to 3."""
    random = np.random.default_rng(0)
    leads_to = random.integers(states, size=(states, 8))
    action = random.integers(actions, size=(rows // length, length))
    walk = random.integers(states, size=action.shape)
    for step in range(1, length):
        walk[:, step] = leads_to[walk[:, step - 1], (action[:, step - 1] + random.integers(3, size=len(walk))) % 8]
    log = {"episode": np.arange(len(walk)).repeat(length), "state": walk.ravel(), "action": action.ravel()}
    log["reward"] = random.integers(100, size=rows) / 100
    policy = {"state": np.arange(states), "action": random.integers(actions, size=states)}
    for name, columns in (("log.csv", log), ("policy.csv", policy)):
        pl.DataFrame(columns).with_columns(state=pl.format("page-{}", "state")).write_csv(folder / name)


def speed():
    print_header("10 million rows, 10 actions: states", "`estimate`, s", "With `--policy`, s", "Times as long")
    for states in (1000, 10_000, 100_000):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_decisions(folder, states)
            plain = [*STATEVALUE, "estimate", folder / "log.csv", "--discount", 0.95, "--last-row", "ends"]
            runs = race({"plain": plain, "policy": [*plain, "--policy", folder / "policy.csv"]}, 3)
        alone, with_policy = (each.seconds for each in runs.values())
        print_row(f"{states:,}", f"{alone:.2f}", f"{with_policy:.2f}", f"{with_policy / alone:.2f}")


if __name__ == "__main__":
    parts = [errors, improve, speed]
    for part in [part for part in parts if part.__name__ in sys.argv] or parts:
        part()
