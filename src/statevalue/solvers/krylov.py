"""BiCGSTAB, preconditioned by a modified incomplete LU factorisation."""

from collections.abc import Callable
from typing import Any

import numpy as np

from statevalue._support.arrays import Array, Floats, Ints
from statevalue._support.compiled import inlined, kernel, prefetch, reordering_kernel
from statevalue.solvers.method import Stage, Stalled, Target
from statevalue.solvers.renumber import two_sided
from statevalue.solvers.system import System

Triangle = tuple[Ints, Ints, Array]  # indptr, indices, weights over the pivot

_PATIENCE = 250  # iterations in which the residual must halve
_SPLIT_ABOVE = 50_000
_COMPENSATION = 0.95  # all of it suits a uniform grid, and throws the iteration off on an uneven one


class Krylov:
    """With A = D − L − U, the preconditioner is M = (E − L)E⁻¹(E − U), for a diagonal E.

    On a mesh E is chosen so that M·1 ≈ A·1, since slow errors are nearly constant. Because
    M shares L and U with A, applying both costs one pass over the matrix (Eisenstat). The states are ordered as
    two halves and a border between them, so that two threads can share each triangular solve.
    """

    def __init__(self, system: System, reason: str, *, is_mesh: bool) -> None:
        self._size, self._reason, self._workers, self._iterations = system.size, reason, system.workers, 0
        self._order, place, self._halves = two_sided(system, split=system.size > _SPLIT_ABOVE)
        self._lower, self._upper, leak = _triangles(system, self._order, place, self._halves)
        compensation = _COMPENSATION if is_mesh and leak.min() >= 0 else 0.0
        self._pivot, self._excess = np.empty(system.size), leak  # the excess is D/E − 2
        if compensation:
            scales = self._forward(_modified_pivots, self._lower, self._upper, compensation, self._pivot, self._excess)
        else:
            scales = self._forward(_plain_pivots, self._lower, self._upper, self._pivot, self._excess)
        self._residual_scale = max(scales)  # bounds the true residual, from the preconditioned one
        if not self._pivot.min() > 0:
            raise Stalled("its preconditioner has a zero pivot")
        self._forward(_scale, self._lower, self._upper, self._pivot, self._excess)

    def solve(self, b: Floats, target: Target) -> Floats:
        x = np.empty_like(b)
        for row in range(len(b)):
            self._solve_one(b[row], x[row], target, row)
        return x

    def stages(self) -> list[Stage]:
        return [Stage("BiCGSTAB with ILU", self._size, self._reason, self._iterations)]

    def _on_halves(self, task: Callable[..., Any], *arguments: Any) -> list[Any]:
        return self._workers.map(lambda half: task(*half, *arguments), self._halves[:-1])

    def _forward(self, task: Callable[..., Any], *arguments: Any) -> list[Any]:
        return [*self._on_halves(task, *arguments), task(*self._halves[-1], *arguments)]

    def _backward(self, task: Callable[..., Any], *arguments: Any) -> list[Any]:
        return [task(*self._halves[-1], *arguments), *self._on_halves(task, *arguments)]

    def _solve_one(self, b: Floats, out: Floats, target: Target, row: int) -> None:
        """Solve Ây = b̂, where Â = (I − L̃)⁻¹Ã(I − Ũ)⁻¹ and a tilde divides each row by its pivot."""
        lower, upper, excess, work = self._lower, self._upper, self._excess, out
        r = b.take(self._order)
        r /= self._pivot
        self._forward(_solve_lower, lower, r)
        y, p, v, t = (np.zeros(self._size) for _ in range(4))
        residual = best = float(np.abs(r, out=work).max())
        iteration = improved = 0
        largest = rho = beta = omega = 0.0
        while residual:
            if not (np.isfinite(beta) and beta):  # at the start, or after a breakdown: take a new shadow vector
                shadow, beta = np.uint32(2 * iteration + 0x9E3779B1), 0.0
                rho = sum(self._forward(_shadow_product, shadow, r))
            self._backward(_new_direction, upper, p, r, v, beta, omega, work)
            with np.errstate(all="ignore"):
                alpha = rho / np.sum(self._forward(_finish, lower, excess, p, work, v, shadow), axis=0)[0]
                alpha = alpha if np.isfinite(alpha) else 0.0
                self._backward(_half_step, upper, r, v, alpha, work)
                _, along, size = np.sum(self._forward(_finish, lower, excess, r, work, t, shadow), axis=0)
                omega = along / size if size else 0.0
                sums = np.array(self._forward(_full_step, y, p, r, t, alpha, omega, shadow))
                beta, rho, residual = sums[:, 0].sum() / rho * alpha / omega, sums[:, 0].sum(), sums[:, 1].max()
            iteration, self._iterations = iteration + 1, self._iterations + 1
            is_done = self._residual_scale * residual <= target.residual(largest, row)
            if is_done or (iteration > 1 and not iteration & (iteration - 1)):
                largest = max(self._backward(_solve_upper, upper, y, work))
                if self._residual_scale * residual <= target.residual(largest, row):
                    break
            if residual < best / 2:
                best, improved = residual, iteration
            if iteration - improved > _PATIENCE or not np.isfinite(rho):
                raise Stalled(f"{iteration - improved} iterations did not halve the residual")
        self._backward(_solve_upper, upper, y, t)
        out[self._order] = t


def _triangles(
    system: System, order: Ints, place: Ints, parts: list[tuple[int, int]]
) -> tuple[Triangle, Triangle, Floats]:
    """Renumber the system, and split its moves into those to earlier states and those to later ones."""
    targets = np.empty(len(system.indices), np.int32)
    lower_ends, upper_ends = (np.zeros(system.size + 1, system.indptr.dtype) for _ in range(2))
    system.each_chunk(_count_sides, system.indptr, system.indices, place, targets, lower_ends, upper_ends)
    lower, upper = (
        (np.cumsum(ends, out=ends), np.empty(ends[-1], np.int32), np.empty(ends[-1]))
        for ends in (lower_ends, upper_ends)
    )
    system.workers.map(lambda part: _split(*part, system.indptr, targets, system.weights, order, lower, upper), parts)
    return lower, upper, system.leak.take(order)


@kernel
def _count_sides(
    start: int, stop: int, indptr: Ints, indices: Ints, place: Ints, targets: Ints, lower: Ints, upper: Ints
) -> None:
    for k in range(indptr[start], indptr[stop]):
        targets[k] = place[indices[k]]
    for i in range(start, stop):
        below = above = 0
        for k in range(indptr[i], indptr[i + 1]):
            below, above = below + (targets[k] < place[i]), above + (targets[k] > place[i])
        lower[place[i] + 1], upper[place[i] + 1] = below, above


@kernel
def _split(
    start: int, stop: int, indptr: Ints, targets: Ints, weights: Floats, order: Ints, lower: Triangle, upper: Triangle
) -> None:
    for i in range(start, stop):
        prefetch(indptr, order[min(i + 32, stop - 1)])
        soon = indptr[order[min(i + 16, stop - 1)]]
        prefetch(targets, soon)
        prefetch(weights, soon)
        prefetch(weights, soon + 3)
        below, above = lower[0][i], upper[0][i]
        for k in range(indptr[order[i]], indptr[order[i] + 1]):
            if targets[k] < i:
                lower[1][below], lower[2][below], below = targets[k], weights[k], below + 1
            elif targets[k] > i:
                upper[1][above], upper[2][above], above = targets[k], weights[k], above + 1


@inlined
def _row_times(triangle: Triangle, i: Any, x: Floats) -> float:
    total, row = 0.0, np.uint64(i)  # unsigned, so that no index is checked for being negative
    k, end = np.uint64(triangle[0][row]), np.uint64(triangle[0][row + np.uint64(1)])
    while k < end:
        total += triangle[2][k] * x[np.uint32(triangle[1][k])]
        k += np.uint64(1)
    return total


@inlined
def _row_sum(triangle: Triangle, i: int) -> float:
    total = 0.0
    for k in range(triangle[0][i], triangle[0][i + 1]):
        total += triangle[2][k]
    return total


@kernel
def _modified_pivots(
    start: int, stop: int, lower: Triangle, upper: Triangle, compensation: float, pivot: Floats, leak: Floats
) -> float:
    scale = 0.0
    for i in range(start, stop):
        pivot[i] = leak[i] + _row_sum(upper, i)
        for k in range(lower[0][i], lower[0][i + 1]):
            j = lower[1][k]
            pivot[i] += lower[2][k] * (1 - compensation * _row_sum(upper, j) / pivot[j])
        scale = max(scale, pivot[i] + _row_sum(lower, i))
    return scale


@kernel
def _plain_pivots(start: int, stop: int, lower: Triangle, upper: Triangle, pivot: Floats, leak: Floats) -> float:
    scale = 0.0
    for i in range(start, stop):
        pivot[i] = leak[i] + _row_sum(upper, i) + _row_sum(lower, i)
        scale = max(scale, pivot[i] + _row_sum(lower, i))
    return scale


@kernel
def _scale(start: int, stop: int, lower: Triangle, upper: Triangle, pivot: Floats, excess: Floats) -> None:
    """Divide each row by its pivot. `excess` comes in as the leak."""
    for i in range(start, stop):
        for triangle in (lower, upper):
            for k in range(triangle[0][i], triangle[0][i + 1]):
                triangle[2][k] /= pivot[i]
        excess[i] = excess[i] / pivot[i] + _row_sum(lower, i) + _row_sum(upper, i) - 2


@inlined
def _shadow(seed: int, i: int) -> float:
    """Entry i of BiCGSTAB's shadow vector, made on the way. It is positive, as slow errors are."""
    mixed = np.uint32(np.uint32(i) * seed)
    return float(np.uint32((mixed ^ mixed >> np.uint32(15)) * seed) >> np.uint32(8))


@reordering_kernel
def _shadow_product(start: int, stop: int, seed: int, r: Floats) -> float:
    total = 0.0
    for i in range(start, stop):
        total += _shadow(seed, i) * r[i]
    return total


@kernel
def _solve_lower(start: int, stop: int, lower: Triangle, x: Floats) -> None:
    for i in range(start, stop):
        x[i] += _row_times(lower, i, x)


@kernel
def _solve_upper(start: int, stop: int, upper: Triangle, y: Floats, x: Floats) -> float:
    largest = 0.0
    for i in range(stop - 1, start - 1, -1):
        x[i] = y[i] + _row_times(upper, i, x)
        largest = max(largest, abs(x[i]))
    return largest


@reordering_kernel
def _new_direction(
    start: int, stop: int, upper: Triangle, p: Floats, r: Floats, v: Floats, beta: float, omega: float, work: Floats
) -> None:
    """p ← r + β(p − ωv), and work ← (I − Ũ)⁻¹p."""
    for back in range(stop - start):
        i = np.uint64(stop - 1 - back)
        p[i] = direction = r[i] + beta * (p[i] - omega * v[i])
        work[i] = direction + _row_times(upper, i, work)


@reordering_kernel
def _half_step(start: int, stop: int, upper: Triangle, r: Floats, v: Floats, alpha: float, work: Floats) -> None:
    """r ← r − αv, and work ← (I − Ũ)⁻¹r."""
    for back in range(stop - start):
        i = np.uint64(stop - 1 - back)
        r[i] = residual = r[i] - alpha * v[i]
        work[i] = residual + _row_times(upper, i, work)


@reordering_kernel
def _finish(
    start: int, stop: int, lower: Triangle, excess: Floats, x: Floats, work: Floats, out: Floats, seed: int
) -> tuple[float, float, float]:
    """out ← Âx, given work = (I − Ũ)⁻¹x. Return its products with the shadow vector, with x and with itself."""
    with_shadow = with_x = with_itself = 0.0
    for i in range(np.uint64(start), np.uint64(stop)):
        first = work[i]
        work[i] = second = x[i] + excess[i] * first + _row_times(lower, i, work)
        out[i] = product = first + second
        with_shadow += _shadow(seed, i) * product
        with_x, with_itself = with_x + x[i] * product, with_itself + product * product
    return with_shadow, with_x, with_itself


@reordering_kernel
def _full_step(
    start: int, stop: int, y: Floats, p: Floats, r: Floats, t: Floats, alpha: float, omega: float, seed: int
) -> tuple[float, float]:
    rho = largest = 0.0
    for i in range(np.uint64(start), np.uint64(stop)):
        y[i] += alpha * p[i] + omega * r[i]
        r[i] = residual = r[i] - omega * t[i]
        rho, largest = rho + _shadow(seed, i) * residual, max(largest, abs(residual))
    return rho, largest
