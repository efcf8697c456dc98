"""Value iteration that does not wait for the discount."""

import numpy as np

from statevalue._support.arrays import Array, Floats, Ints
from statevalue._support.compiled import prefetch, reordering_kernel
from statevalue.solvers.method import Stage, Stalled, Target
from statevalue.solvers.system import AHEAD, System

_WINDOW = 6  # sweeps over which progress is judged
_SLOWEST_RATE = 0.87
_LANES = 8  # right-hand sides that share a cache line


class Sweeps:
    """x ← x + D⁻¹(b − Ax), then a constant is added to x so that the next change averages zero.

    Where the chain mixes fast, the only error that dies slowly is constant over the states. Since A·1 = leak, it
    can be removed outright, and what is left shrinks at the mixing rate whatever the discount.
    """

    def __init__(self, system: System, reason: str) -> None:
        self._system, self._reason, self._sweeps = system, reason, 0
        diagonal = system.diagonal()
        if diagonal.min() <= 0:
            raise Stalled("a state never leaves itself")
        self._inverse = np.reciprocal(diagonal, out=diagonal)
        self._leak_share = float(np.einsum("i,i", system.leak, self._inverse))
        if self._leak_share <= 0:
            raise Stalled("nothing ends")

    def solve(self, b: Floats, target: Target) -> Floats:
        compiled = self._system.is_worth_compiling(len(b))
        width = len(b) if not compiled else _LANES if len(b) >= _LANES // 2 else 1
        if len(b) == width:
            return self._solve_block(b, target, compiled)
        x = np.empty_like(b)
        for first in range(0, len(b), width):
            rows = np.minimum(np.arange(first, first + width), len(b) - 1)  # the last block repeats its last row
            x[rows] = self._solve_block(b[rows], Target(target.absolute[rows], target.relative), compiled)
        return x

    def stages(self) -> list[Stage]:
        return [Stage("sweeps", self._system.size, self._reason, self._sweeps)]

    def _solve_block(self, rows: Floats, target: Target, compiled: bool) -> Floats:
        b, inverse = np.ascontiguousarray(rows.T), self._inverse[:, None]
        level = np.einsum("ik,i->k", b, self._inverse) / self._leak_share  # the solution is x + level
        x = self._system.leak[:, None] * -level
        x += b
        x *= inverse
        following, distances = np.empty_like(x), []
        while True:
            residual, total_change, largest = self._sweep(x, b, level, following, compiled)
            self._sweeps += 1
            wanted = target.residual(largest)
            if (residual <= wanted).all():
                x += level
                return np.ascontiguousarray(x.T)
            distances.append(residual)
            if len(distances) > 2 * _WINDOW:
                is_slow = ~(residual < _SLOWEST_RATE**_WINDOW * distances[-1 - _WINDOW]) & ~(residual <= wanted)
                if is_slow.any():
                    raise Stalled(f"{_WINDOW} sweeps no longer cut the residual to {_SLOWEST_RATE**_WINDOW:.0%}")
            level = level + total_change / self._leak_share
            x, following = following, x

    def _sweep(self, x: Floats, b: Floats, level: Floats, out: Floats, compiled: bool) -> tuple[Array, Array, Array]:
        """Write the next x. For each column return the largest residual, the total change and the largest value."""
        system = self._system
        if not compiled:
            residual = system.flow(x)
            residual += b - system.leak[:, None] * (x + level)
            change = residual * self._inverse[:, None]
            np.add(x, change, out=out)
            return np.abs(residual).max(axis=0), change.sum(axis=0), np.abs(x + level).max(axis=0)
        flat = (array.reshape(-1) for array in (b, x, out))
        task = _sweep_one if x.shape[1] == 1 else _sweep_lanes
        parts = np.array(system.each_chunk(task, *system.arrays, self._inverse, level, *flat)).reshape(
            -1, 3, x.shape[1]
        )
        return parts[:, 0].max(axis=0), parts[:, 1].sum(axis=0), parts[:, 2].max(axis=0)


@reordering_kernel
def _sweep_one(
    start: int,
    stop: int,
    indptr: Ints,
    indices: Ints,
    weights: Floats,
    leak: Floats,
    inverse: Floats,
    levels: Floats,
    b: Floats,
    x: Floats,
    out: Floats,
) -> tuple[float, float, float]:
    worst = total = largest = 0.0
    level, one, ahead, last = levels[0], np.uint64(1), np.uint64(2 * AHEAD), np.uint64(len(indices) - 1)
    k = np.uint64(indptr[start])  # unsigned, so that no index is checked for being negative
    for i in range(np.uint64(start), np.uint64(stop)):
        here, end = x[i], np.uint64(indptr[i + one])
        residual = b[i] - leak[i] * (here + level)
        while k < end:
            prefetch(x, indices[min(k + ahead, last)])
            residual += weights[k] * (x[np.uint32(indices[k])] - here)
            k += one
        out[i] = here + residual * inverse[i]
        worst, total, largest = (
            max(worst, abs(residual)),
            total + residual * inverse[i],
            max(largest, abs(here + level)),
        )
    return worst, total, largest


@reordering_kernel
def _sweep_lanes(
    start: int,
    stop: int,
    indptr: Ints,
    indices: Ints,
    weights: Floats,
    leak: Floats,
    inverse: Floats,
    levels: Floats,
    b: Floats,
    x: Floats,
    out: Floats,
) -> Floats:
    summary, flow, last = np.zeros((3, _LANES)), np.empty(_LANES), len(indices) - 1
    for i in range(start, stop):
        own, outflow = np.uint64(_LANES * i), 0.0
        flow[:] = 0.0
        for k in range(indptr[i], indptr[i + 1]):
            soon = _LANES * np.int64(indices[min(k + AHEAD, last)])
            prefetch(x, soon)
            prefetch(x, soon + _LANES - 1)
            other, weight = np.uint64(_LANES * np.int64(indices[k])), weights[k]
            outflow += weight
            for lane in range(np.uint64(_LANES)):
                flow[lane] += weight * x[other + lane]
        for lane in range(np.uint64(_LANES)):
            here = x[own + lane]
            residual = b[own + lane] - leak[i] * (here + levels[lane]) + (flow[lane] - outflow * here)
            out[own + lane] = here + residual * inverse[i]
            summary[0, lane] = max(summary[0, lane], abs(residual))
            summary[1, lane] += residual * inverse[i]
            summary[2, lane] = max(summary[2, lane], abs(here + levels[lane]))
    return summary
