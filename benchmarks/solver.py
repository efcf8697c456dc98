"""`statevalue.solve` against the specialists. Usage: solver.py [families|sizes|found|dense ...]

Peers are favoured: iterative ones are stopped the moment that their true error is within 1e-8 of the largest
value, and neither that test nor building their input is timed. Ours has to check its input and prove its bound.
A peer is stopped once it is slower than the best peer so far, or after a minute.
"""

import multiprocessing
import sys
import time
import warnings

import families
import found_chains
import numpy as np
import pyamg
import scipy.sparse as sp
import scipy.sparse.linalg as linalg
import stormpy
from common import best_time, print_header, print_row

import statevalue

LONGEST = 60.0
DISCOUNTS = (0.95, 0.99, 0.999, 1)


class Reached(Exception):
    pass


class Clock:
    """Times a peer, apart from the time spent on checking its answers."""

    def __init__(self, truth, cap, connection):
        self.cap = cap
        self.truth, self.allowed, self.connection = truth, 1e-8 * np.abs(truth).max(), connection

    def start(self):
        self.started = time.perf_counter()
        self.connection.send(self.cap)

    def check(self, *answers):
        paused = time.perf_counter()
        self.connection.send(LONGEST)
        if any(np.abs(answer() - self.truth).max() <= self.allowed for answer in answers):
            raise Reached(paused - self.started)
        if paused - self.started > self.cap:
            raise Reached("slower")
        self.connection.send(self.cap - (paused - self.started))
        self.started += time.perf_counter() - paused


def system(matrix, discount):
    identity = sp.eye_array(matrix.shape[0], format="csr") if sp.issparse(matrix) else np.eye(len(matrix))
    return identity - discount * matrix


def direct(matrix, reward, discount, clock):
    a = sp.csc_array(system(matrix, discount)) if sp.issparse(matrix) else system(matrix, discount)
    clock.start()
    values = linalg.spsolve(a, reward, permc_spec="COLAMD") if sp.issparse(a) else np.linalg.solve(a, reward)
    clock.check(lambda: values)


def bicgstab(matrix, reward, discount, clock):
    a, values = system(matrix, discount), None
    clock.start()
    for _ in range(20):  # it starts again after a breakdown
        values, _ = linalg.bicgstab(a, reward, values, rtol=1e-15, callback=lambda x: clock.check(lambda: x))


def value_iteration(matrix, reward, discount, clock):
    """The span rule adds the midpoint of the change times the lifetime that remains."""
    scaled = discount * matrix
    going_on = np.mean(scaled.sum(axis=1))
    clock.start()
    values = reward
    while True:
        change = scaled @ values
        change += reward
        change, values = change - values, change
        shift = (change.min() + change.max()) / 2 * going_on / (1 - going_on)
        clock.check(lambda values=values: values, lambda values=values, shift=shift: values + shift)


def amg(matrix, reward, discount, clock):
    a = sp.csr_array(system(matrix, discount))
    a.indptr, a.indices = a.indptr.astype(np.int32), a.indices.astype(np.int32)
    clock.start()
    hierarchy = pyamg.ruge_stuben_solver(a)
    hierarchy.solve(reward, tol=1e-15, maxiter=500, accel="bicgstab", callback=lambda x: clock.check(lambda: x))


def storm(matrix, reward, discount, clock):
    """Expected reward until an added state, which discounting and ending lead to. It goes through components."""
    size, scaled = len(reward), sp.csr_array(discount * matrix)
    leaving = sp.csr_array(np.maximum(1 - scaled.sum(axis=1), 0)[:, None])
    entries = sp.block_array([[scaled, leaving], [None, sp.eye_array(1)]], format="csr").tocoo()
    builder = stormpy.datastructures.SparseMatrixBuilder[float](rows=size + 1, columns=size + 1, entries=entries.nnz)
    builder.add_next_values(entries.row.tolist(), entries.col.tolist(), entries.data.tolist())
    labels = stormpy.models.StateLabeling(size + 1)
    for label, state in (("init", 0), ("done", size)):
        labels.add_label(label)
        labels.add_label_to_state(label, state)
    rewards = {"": stormpy.models.SparseRewardModel[float]([*reward.tolist(), 0.0])}
    parts = stormpy.models.SparseModelComponents[float](builder.build(), labels, rewards)
    model, (question,) = stormpy.models.SparseDtmc[float](parts), stormpy.parse_properties('R=? [F "done"]')
    environment = stormpy.Environment()
    environment.solver().set_linear_equation_solver_type(stormpy.environments.EquationSolverType.TOPOLOGICAL)
    environment.solver().native().precision = stormpy.Rational("1/10000000000")
    clock.allowed *= 1000  # it stops short of 1e-8 inside a component whatever that precision, so 1e-5 passes
    clock.start()
    found = stormpy.model_checking(model, question, environment=environment)
    clock.check(lambda: np.array(found.get_finite_value_vector())[:size])


PEERS = {"spsolve": direct, "bicgstab": bicgstab, "value iteration": value_iteration, "PyAMG": amg, "Storm": storm}
LIKELY_BEST = {
    "ring": "spsolve",
    "acyclic": "Storm",
    "loops": "spsolve",
    "random": "value iteration",
    "power law": "value iteration",
}


def _run_peer(peer, problem, truth, cap, connection):
    """Numbers tell the parent how long to wait for the next word. The outcome comes last, in a list."""
    warnings.simplefilter("ignore")
    times = []
    while len(times) < 7 and sum(times) < 1:
        try:
            peer(*problem, Clock(truth, cap, connection))
            return connection.send(["inexact"])
        except Reached as reached:
            if reached.args[0] == "slower":
                return connection.send([min(times, default="slower")])
            times.append(reached.args[0])
    return connection.send([min(times)])


def time_peer(peer, problem, truth, cap):
    """Return a peer's seconds, or words for why it has none."""
    here, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=_run_peer, args=(peer, problem, truth, cap, theirs))
    process.start()
    theirs.close()
    try:
        message = here.recv()
        while not isinstance(message, list):
            message = here.recv() if here.poll(message + 0.05) else ["slower"]
    except EOFError:
        message = ["failed"]
    process.kill()
    process.join()
    return message[0]


def ours(matrix, reward, discount, threads=None):
    repeats = 3 if matrix.size > 1_000_000 and sp.issparse(matrix) else 9
    return best_time(lambda: statevalue.solve(matrix, reward, discount=discount, threads=threads), repeats)


def peers(problem, names):
    """Return the seconds of each, and the least of them."""
    truth = statevalue.solve(*problem[:2], discount=problem[2], tolerance=1e-10).values
    times, best = {}, LONGEST
    for name in names:
        times[name] = time_peer(PEERS[name], problem, truth, best)
        best = min(best, times[name]) if isinstance(times[name], float) else best
    return times, best


def compare(name, problem, first):
    """Print a row, and return the ratios on all cores and on one."""
    seconds, solution = ours(*problem)
    alone, _ = ours(*problem, threads=1)
    times, best = peers(problem, sorted(PEERS, key=lambda name: name != first))
    winner = next((name for name in times if times[name] == best), "none in a minute")
    ratios = best / seconds, best / alone
    print_row(
        name,
        problem[2],
        solution.method,
        f"{seconds:.3g}",
        winner,
        f"{best:.3g}",
        *(f"{ratio:.1f}×" if ratio >= 0.05 else "under 0.05×" for ratio in ratios),
    )
    return ratios


def table(title, rows):
    print_header(title, "Discount", "What ran", "Ours, s", "Best peer", "Its seconds", "As fast", "On one thread")
    ratios = np.exp(np.mean(np.log([compare(*row) for row in rows]), axis=0))
    print(f"\nGeometric mean: {ratios[0]:.1f}×, and {ratios[1]:.1f}× on one thread.")


def of_families():
    def rows():
        for family in ("ring", "torus", "random", "power law", "acyclic", "loops"):
            for discount in DISCOUNTS:
                first = LIKELY_BEST.get(family, "PyAMG" if discount > 0.99 else "bicgstab")
                yield family, (*families.make(family, 1_000_000, rare_endings=discount == 1), discount), first

    table("Family", rows())


def of_found_chains():
    def rows():
        for name, matrix, reward in found_chains.chains():
            yield f"{name}, {len(reward):,} states", (matrix, reward, 0.99), "value iteration"

    table("Chain", rows())


def by_size():
    sizes = (10_000, 100_000, 360_000, 1_000_000, 10_000_000)
    print_header("Against value iteration", *(f"{size:,} states" for size in sizes))
    for family in ("random", "power law"):
        cells = []
        for size in sizes:
            problem = (*families.make(family, size), 0.99)
            seconds = ours(*problem)[0]
            cells.append(f"{seconds:.2g} s, {peers(problem, ['value iteration'])[1] / seconds:.1f}×")
        print_row(family, *cells)


def dense():
    print_header("Dense, 2,000 states: discount", "Ours, s", "Against the best", "Against the best that checks P")
    for discount in DISCOUNTS:
        problem = (*families.make("dense", 2000, rare_endings=discount == 1), discount)
        seconds = ours(*problem)[0]
        best = peers(problem, ["bicgstab", "value iteration", "spsolve"])[1]
        checking, _ = best_time(lambda matrix=problem[0]: (matrix.min(), matrix @ np.ones(len(matrix))), 9)
        print_row(discount, f"{seconds:.3g}", f"{best / seconds:.1f}×", f"{(best + checking) / seconds:.1f}×")


PARTS = {"families": of_families, "sizes": by_size, "found": of_found_chains, "dense": dense}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
