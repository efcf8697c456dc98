"""The solver's time and memory from one to ten million states, and its sweep against the memory's bandwidth."""

import sys
import tempfile
from pathlib import Path

import families
import numpy as np
import scipy.sparse as sp
from common import best_time, print_header, print_row, run

import statevalue
from statevalue._support.threads import Workers

# Loads the kernels on a small system first, so that what grows afterwards is the matrix and the solve alone.
MEASURE = """
import resource, sys, time
import numpy as np, scipy.sparse as sp, statevalue
def load(path):
    matrix = sp.load_npz(path)
    return matrix, np.random.default_rng(0).random(matrix.shape[0])
def resident(field):
    return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith(field)) * 1024
statevalue.solvers = __import__("statevalue.solvers.system").solvers
statevalue.solvers.system.COMPILE_ABOVE, usual = 0, statevalue.solvers.system.COMPILE_ABOVE
statevalue.solve(*load(sys.argv[1]), discount=0.99)
statevalue.solvers.system.COMPILE_ABOVE, before = usual, resident("VmRSS")
matrix, reward = load(sys.argv[2])
started = time.perf_counter()
statevalue.solve(matrix, reward, discount=0.99)
print(time.perf_counter() - started, resident("VmHWM") - before - reward.nbytes)
"""


def scaling(directory):
    print_header(
        "Family", "Seconds, 1M → 10M", "Growth", "Peak MB, 1M → 10M", "Growth", "Peak over the matrix, itself included"
    )
    for family in sys.argv[1:] or ("ring", "torus", "random", "power law", "acyclic", "loops"):
        figures, small, large = [], directory / "small.npz", directory / "large.npz"
        sp.save_npz(small, families.make(family, 60_000)[0], compressed=False)
        for size in (1_000_000, 10_000_000):
            matrix, _ = families.make(family, size)
            sp.save_npz(large, matrix, compressed=False)
            figures.append(list(map(float, run([sys.executable, "-c", MEASURE, small, large]).output.split())))
        (short, little), (long, much) = figures
        own = matrix.data.nbytes + matrix.indices.nbytes + matrix.indptr.nbytes
        times, peaks = f"{short:.2f} → {long:.2f}", f"{little / 1e6:,.0f} → {much / 1e6:,.0f}"
        print_row(family, times, f"{long / short:.0f}×", peaks, f"{much / little:.0f}×", f"{much / own:.1f}×")


def bandwidth():
    workers, block = Workers(), np.ones(100_000_000)
    seconds, _ = best_time(lambda: workers.map(np.max, np.array_split(block, workers.count)), 5)
    matrix, reward = families.make("random", 1_000_000)
    solver = statevalue.Solver(matrix, discount=0.99)
    sweeps = solver.solve(reward).stages[0].iterations
    each = best_time(lambda: solver.solve(reward))[0] / (sweeps + 1)  # one more pass proves the bound
    streamed = matrix.data.nbytes + matrix.indices.nbytes + matrix.indptr.nbytes + 5 * reward.nbytes
    print(f"\nAll cores read memory at {block.nbytes / seconds / 1e9:.0f} GB/s. A sweep of the random family takes")
    print(f"{each * 1e3:.1f} ms: {streamed / each / 1e9:.0f} GB/s for the arrays that it streams, and")
    print(f"{(streamed + 64 * matrix.nnz) / each / 1e9:.0f} GB/s if each scattered read counts as a cache line.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        scaling(Path(name))
    bandwidth()
