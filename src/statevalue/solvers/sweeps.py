"""Value iteration that does not wait for the discount."""

import numpy as np

from statevalue.arrays import Array, Floats, Ints
from statevalue.compiled import prefetch, reordering_kernel
from statevalue.solvers.method import Stage, Stalled, Target
from statevalue.solvers.system import AHEAD, System

_PROBE_STARTS, _PROBE_STEPS, _PROBE_STATES = 5, 14, 1500
_WINDOW = 8  # sweeps over which progress is judged
_SLOWEST_RATE = 0.85


def spreads_quickly(system: System) -> bool:
    """Tell whether a few steps from a typical state reach very many: true of random graphs, false of grids."""
    enough, votes = min(_PROBE_STATES, system.size // 2), 0
    for start in np.linspace(0, system.size - 1, _PROBE_STARTS + 2, dtype=np.int64)[1:-1]:
        seen, frontier = {int(start)}, [int(start)]
        for _ in range(_PROBE_STEPS):
            reached: set[int] = set()
            for state in frontier:
                reached.update(system.indices[system.indptr[state] : system.indptr[state + 1]].tolist())
                if len(reached) > 2 * enough:
                    break
            frontier = list(reached - seen)
            seen |= reached
            if len(seen) >= enough:
                votes += 1
                break
    return 2 * votes > _PROBE_STARTS


class Sweeps:
    """x ← x + D⁻¹(b − Ax), then a constant c is added to x so that the next change averages zero.

    Where the chain mixes fast, the only error that dies slowly is constant over the states. Since A·1 = leak, it
    can be removed outright, and what is left shrinks at the mixing rate whatever the discount.
    """

    def __init__(self, system: System, reason: str) -> None:
        self._system, self._reason, self._sweeps = system, reason, 0
        diagonal = system.diagonal()
        if diagonal.min() <= 0:
            raise Stalled("a state never leaves itself")
        self._inverse = np.reciprocal(diagonal, out=diagonal)
        self._leak_share = float(system.leak @ self._inverse)
        if self._leak_share <= 0:
            raise Stalled("nothing ends")

    def solve(self, b: Floats, target: Target) -> Floats:
        return np.stack([self._solve_one(b[row], target, row) for row in range(len(b))])

    def stages(self) -> list[Stage]:
        return [Stage("sweeps", self._system.size, self._reason, self._sweeps)]

    def _solve_one(self, b: Floats, target: Target, row: int) -> Floats:
        x, following = b * self._inverse, np.empty_like(b)
        level = float(x.sum()) / self._leak_share  # the solution is x + level
        x -= level * self._system.leak * self._inverse
        residuals: list[float] = []
        while True:
            residual, total_change, lowest, highest = self._sweep(x, b, level, following)
            self._sweeps += 1
            if residual <= target.residual(max(abs(lowest + level), abs(highest + level)), row):
                return x + level
            residuals.append(residual)
            if len(residuals) > _WINDOW + 2 and not residual < _SLOWEST_RATE**_WINDOW * residuals[-1 - _WINDOW]:
                raise Stalled(f"{_WINDOW} sweeps cut the residual only to {residual / residuals[-1 - _WINDOW]:.0%}")
            level += total_change / self._leak_share
            x, following = following, x

    def _sweep(self, x: Floats, b: Floats, level: float, out: Floats) -> tuple[float, float, float, float]:
        """Write the next x. Return the largest residual, the sum of the changes, and the range of x."""
        system = self._system
        if system.is_large:
            parts: Array = np.array(system.each_chunk(_sweep, *system.arrays, self._inverse, b, level, x, out))
            return parts[:, 0].max(), parts[:, 1].sum(), parts[:, 2].min(), parts[:, 3].max()
        if not self._sweeps:
            self._outflow = system.leak + system.sum_rows(system.weights)
        residual = b - level * system.leak - self._outflow * x + system.matrix @ x
        change = residual * self._inverse
        np.add(x, change, out=out)
        return np.abs(residual).max(), change.sum(), x.min(), x.max()


@reordering_kernel
def _sweep(
    start: int,
    stop: int,
    indptr: Ints,
    indices: Ints,
    weights: Floats,
    leak: Floats,
    inverse: Floats,
    b: Floats,
    level: float,
    x: Floats,
    out: Floats,
) -> tuple[float, float, float, float]:
    largest, total, lowest, highest, last = 0.0, 0.0, np.inf, -np.inf, len(indices) - 1
    for i in range(start, stop):
        here = x[i]
        residual = b[i] - leak[i] * (here + level)
        for k in range(indptr[i], indptr[i + 1]):
            prefetch(x, indices[min(k + AHEAD, last)])
            residual += weights[k] * (x[indices[k]] - here)
        change = residual * inverse[i]
        out[i] = here + change
        largest, total = max(largest, abs(residual)), total + change
        lowest, highest = min(lowest, here), max(highest, here)
    return largest, total, lowest, highest
