"""The first paper's own methods, by name. None wins anywhere, so the automatic choice never makes them."""

from dataclasses import dataclass

import numpy as np

from statevalue._support.arrays import Floats, Ints
from statevalue._support.compiled import inlined, kernel
from statevalue.errors import ConvergenceError, InputError
from statevalue.solvers.direct import DenseLU, SparseLU, check_solvable
from statevalue.solvers.method import Method, Stage, Stalled, Target
from statevalue.solvers.renumber import renumbered
from statevalue.solvers.system import System

NAMED = "it was asked for"

_LARGEST_DENSE = 20_000  # states: 3.2 GB
_MOST_ITERATIONS = 1_000_000
_STEPS_AT_ONCE = 1 << 21
_LONGEST_WALK = 10**9


def dense_lu(system: System) -> Method:
    if system.size > _LARGEST_DENSE:
        raise InputError(f"`--solver dense-lu` takes at most {_LARGEST_DENSE:,} states, not {system.size:,}.")
    return DenseLU(system, NAMED)


class RowCountLU:
    """Sparse LU with the rows in order of their number of entries, fewest first."""

    def __init__(self, system: System) -> None:
        self._order = np.argsort(np.diff(system.indptr), kind="stable").astype(np.int32)
        self._factors = SparseLU(renumbered(system, self._order), NAMED, "NATURAL")

    def solve(self, b: Floats, target: Target) -> Floats:
        x = np.empty_like(b)
        x[:, self._order] = self._factors.solve(b[:, self._order], target)
        return x

    def stages(self) -> list[Stage]:
        return [Stage("LU in row-count order", len(self._order), NAMED)]


class Iteration:
    """v ← r + γPv, until the residual is small enough."""

    def __init__(self, system: System) -> None:
        check_solvable(system)
        self._system, self._iterations = system, 0
        self._total = (system.leak + system.sum_rows(system.weights))[:, None]

    def solve(self, b: Floats, target: Target) -> Floats:
        x = np.zeros_like(b.T)
        for _ in range(_MOST_ITERATIONS):
            residual = b.T + self._system.flow(x) - self._system.leak[:, None] * x
            self._iterations += 1
            if (np.abs(residual).max(axis=0) <= target.residual(np.abs(x).max(axis=0))).all():
                return np.ascontiguousarray(x.T)
            x += residual / self._total
        raise Stalled(f"{_MOST_ITERATIONS:,} plain iterations were not enough")

    def stages(self) -> list[Stage]:
        return [Stage("plain iteration", self._system.size, NAMED, self._iterations)]


@dataclass
class RandomWalks:
    """Von Neumann and Ulam: a value is the mean of what walks from the state earn, if discounting stops them.

    Each walk has its own stream of random numbers, so a state's result depends on the seed and on nothing else.
    """

    system: System
    walks: int
    seed: int

    def estimate(self, b: Floats, states: Ints) -> tuple[Floats, Floats]:
        """Return the mean and its standard error for each of `states`."""
        system = self.system
        total = system.leak + system.sum_rows(system.weights)
        model = system.indptr, system.indices, system.weights, total, b / total
        each = max(1, 4096 // self.walks)  # states to a task; a state with many walks is cut into several
        tasks = [
            np.array([first, min(first + each, len(states)), walk, min(walk + 4096, self.walks), walk, -1, 0, 0])
            for first in range(0, len(states), each)
            for walk in range(0, self.walks, 4096)
        ]
        moments = [np.zeros((task[1] - task[0], 3)) for task in tasks]  # mean, squared deviations, walk so far

        def go_on(number: int) -> bool:
            return _walk(*model, states, np.uint64(self.seed % 2**64), tasks[number], moments[number])

        waiting = list(range(len(tasks)))
        while waiting:  # kernels come back often, so that Ctrl-C is heard
            waiting = [n for n, is_done in zip(waiting, system.workers.map(go_on, waiting), strict=True) if not is_done]
            if any(tasks[number][6] > _LONGEST_WALK for number in waiting):
                raise ConvergenceError(
                    f"A random walk had not ended after {_LONGEST_WALK:,} steps. Use `--solver auto`."
                )
        state = np.concatenate([np.arange(task[0], task[1]) for task in tasks])
        count = np.concatenate([np.full(task[1] - task[0], task[3] - task[2]) for task in tasks])
        means, squares, _ = np.concatenate(moments).T
        mean = np.bincount(state, count * means) / self.walks
        spread = np.bincount(state, squares + count * (means - mean[state]) ** 2)
        return mean, np.sqrt(spread / (self.walks - 1) / self.walks)


@inlined
def _mix(bits: np.uint64) -> np.uint64:
    """SplitMix64's finaliser (Steele, Lea and Flood)."""
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> np.uint64(31)


@kernel
def _walk(
    indptr: Ints,
    indices: Ints,
    weights: Floats,
    total: Floats,
    reward: Floats,
    states: Ints,
    seed: np.uint64,
    task: Ints,
    moments: Floats,
) -> bool:
    """Go on with a task for a while, and return whether it is done. Its last four entries say where it stands."""
    first, last, first_walk, last_walk, walk, here, length, row = task
    budget = _STEPS_AT_ONCE
    while budget > 0 and first + row < last:
        if here < 0:
            here, length, moments[row, 2] = states[first + row], 0, 0.0
        stream = _mix(_mix(_mix(seed) + np.uint64(states[first + row])) + np.uint64(walk))
        while here >= 0 and budget > 0:
            length, budget = length + 1, budget - 1
            moments[row, 2] += reward[here]
            draw = (_mix(stream + np.uint64(length) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(11)) / 2.0**53
            draw, leaving, here = draw * total[here], here, -1
            for k in range(indptr[leaving], indptr[leaving + 1]):
                draw, budget = draw - weights[k], budget - 1
                if draw < 0:
                    here = indices[k]
                    break
        if here < 0:
            walk += 1
            deviation = moments[row, 2] - moments[row, 0]
            moments[row, 0] += deviation / (walk - first_walk)
            moments[row, 1] += deviation * (moments[row, 2] - moments[row, 0])
            if walk == last_walk:
                walk, row = first_walk, row + 1
    task[4], task[5], task[6], task[7] = walk, here, length, row
    return bool(first + row == last)
