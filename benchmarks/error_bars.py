"""What error bars cost on the 10-million-row log, against none and against a bootstrap."""

import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
import scipy.sparse as sp
from common import STATEVALUE, print_header, print_row, race, write_log

import statevalue

REFITS = 200


def plain_bootstrap(path, timed=20):
    """Resample episodes and call `estimate`, as a user would. The log is in memory, and its labels are numbers."""
    log = pl.read_csv(path).with_columns(pl.col("episode").rle_id(), pl.col("state").rank("dense"))
    episodes, random, started = log["episode"].max() + 1, np.random.default_rng(0), time.perf_counter()
    for _ in range(timed):
        rows = np.arange(len(log)).reshape(episodes, -1)[random.integers(episodes, size=episodes)].ravel()
        sample = log.select("state", "reward")[rows].with_columns(log["episode"])
        statevalue.estimate(sample, discount=0.99, last_row="ends", stderr=False)
    return (time.perf_counter() - started) * REFITS / timed


def tuned_bootstrap(path):
    """Reweight steps that were linked and coded beforehand, and start each solve from the last."""
    log = pl.read_csv(path).with_columns(pl.col("episode").rle_id(), pl.col("state").rank("dense") - 1)
    episode, state, reward = (column.to_numpy() for column in log)
    size, episodes, moves = state.max() + 1, episode.max() + 1, np.flatnonzero(episode[1:] == episode[:-1])
    pairs, pair = np.unique(state[moves].astype(np.int64) * size + state[moves + 1], return_inverse=True)
    indptr, indices = np.searchsorted(pairs, np.arange(size + 1) * np.int64(size)), pairs % size
    state, random, values, started = state.astype(np.intp), np.random.default_rng(0), None, time.perf_counter()
    for _ in range(REFITS):
        weight = np.bincount(random.integers(episodes, size=episodes), minlength=episodes).astype(float)[episode]
        visits = np.maximum(np.bincount(state, weight), 1)
        chances = sp.csr_array((np.bincount(pair, weight[moves]) / visits[pairs // size], indices, indptr))
        solver = statevalue.Solver(chances, discount=0.99)
        values = solver.solve(np.bincount(state, weight * reward) / visits, start=values).values
    return time.perf_counter() - started


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        path = write_log(Path(directory, "log.csv"), 10_000_000)
        command = [*STATEVALUE, "estimate", path, "--discount", 0.99, "--last-row", "ends"]
        runs = race({"With error bars": command, "`--no-stderr`": [*command, "--no-stderr"]}, 5)
        seconds = {name: run.seconds for name, run in runs.items()}
        seconds[f"{REFITS} refits with `estimate` (20 timed)"] = plain_bootstrap(path)
        seconds[f"{REFITS} refits that only reweight and solve"] = tuned_bootstrap(path)
    print_header("10 million rows", "Seconds", "Against the run with error bars")
    for name, each in seconds.items():
        print_row(name, f"{each:.1f}", f"{each / seconds['With error bars']:.2f}×")
