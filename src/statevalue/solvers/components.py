"""Solves one strongly connected component at a time, each after those that it leads to."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from statevalue._support.arrays import Flags, Floats, Ints
from statevalue._support.compiled import kernel, prefetch, reordering_kernel
from statevalue.solvers.method import Method, Planner, Singular, Stage, Target
from statevalue.solvers.renumber import renumbered
from statevalue.solvers.system import System

_WIDEST_BAND = 32  # mean half-width up to which a component is factored in place: every one of 64 states or fewer
_NEGLIGIBLE = 1e-200  # fill decays geometrically, and subnormal numbers are slow


def find_components(system: System) -> tuple[Ints, Ints]:
    """Return the states in order of component, with no move to a later one, and where each component starts."""
    order, starts = np.empty(system.size, np.int32), np.empty(system.size + 1, np.int32)
    rank, path = np.zeros(system.size, np.int32), np.empty((system.size, 3), system.indptr.dtype)
    count = _tarjan(system.indptr, system.indices, rank, path, order, starts)
    return order, starts[: count + 1].copy()


class Components:
    """Narrow components are factored within their band. Each of the others gets a method of its own."""

    def __init__(self, system: System, order: Ints, starts: Ints, plan: Planner) -> None:
        self._order, self._system, self._count = order, renumbered(system, order), len(starts) - 1
        self._band = np.zeros(system.size + 1, np.int64)  # where each row's share of the factors starts
        is_wide = np.zeros(self._count, bool)
        if not _measure_bands(*self._system.arrays, starts, self._band, is_wide):
            raise Singular
        self._factors = np.zeros(self._band[-1]), np.zeros(self._band[-1]), np.empty(system.size)
        self._starts, self._wide = starts, np.flatnonzero(is_wide).tolist()
        _factor(*self._system.arrays, starts, is_wide, self._band, *self._factors)
        self._methods: list[Method] = [plan(self._block(starts[c], starts[c + 1])) for c in self._wide]

    def solve(self, b: Floats, target: Target) -> Floats:
        x, done = b.take(self._order, axis=1), 0
        for component, method in zip(self._wide, self._methods, strict=True):
            self._substitute(done, component, x)
            start, stop = self._starts[component : component + 2]
            for row in x:
                _add_known(*self._system.arrays[:3], start, stop, row)
            x[:, start:stop] = method.solve(np.ascontiguousarray(x[:, start:stop]), target)
            done = component + 1
        self._substitute(done, self._count, x)
        solution = np.empty_like(x)
        solution[:, self._order] = x
        return solution

    def stages(self) -> list[Stage]:
        narrow = self._system.size - sum(int(self._starts[c + 1] - self._starts[c]) for c in self._wide)
        stages = [Stage("components", self._system.size, f"{self._count:,} strongly connected, solved in order")]
        if narrow:
            stages.append(Stage("banded LU", narrow, "their components are small or narrow"))
        alike: dict[tuple[str, bool], list[Stage]] = defaultdict(list)
        for stage in (stage for method in self._methods for stage in method.stages()):
            alike[stage.method, stage.abandoned].append(stage)
        return stages + [
            replace(group[0], states=sum(s.states for s in group), iterations=max(s.iterations for s in group))
            for group in alike.values()
        ]

    def _substitute(self, first: int, last: int, x: Floats) -> None:
        for row in x:
            _substitute(*self._system.arrays[:3], self._starts[first : last + 1], self._band, *self._factors, row)

    def _block(self, start: int, stop: int) -> System:
        """Return one component as a system, in which leaving the component is a leak."""
        whole = self._system
        entries = slice(whole.indptr[start], whole.indptr[stop])
        indices, weights = whole.indices[entries] - np.int32(start), whole.weights[entries]
        indptr = whole.indptr[start : stop + 1] - whole.indptr[start]
        block = System(indptr, indices, weights, whole.leak[start:stop], whole.workers)
        if (inside := indices >= 0).all():
            return block
        leak = block.leak + block.sum_rows(np.where(inside, 0.0, weights))
        indptr = np.append(0, np.cumsum(inside))[indptr].astype(indptr.dtype)
        return System(indptr, indices[inside], weights[inside], leak, whole.workers)


@kernel
def _tarjan(indptr: Ints, indices: Ints, rank: Ints, path: Ints, order: Ints, starts: Ints) -> int:
    """Tarjan's search without recursion. Unfinished states wait at the far end of `order`."""
    size = len(rank)
    finished = size + 1
    count = placed = visited = 0
    waiting = size
    for root in range(size):
        depth, entering = -1, root if rank[root] == 0 else -1
        while entering >= 0 or depth >= 0:
            if entering >= 0:
                depth, visited, waiting = depth + 1, visited + 1, waiting - 1
                rank[entering], order[waiting] = visited, entering
                path[depth, 0], path[depth, 1], path[depth, 2] = entering, indptr[entering], visited
                for k in range(indptr[entering], indptr[entering + 1]):
                    prefetch(indptr, indices[k])
                    prefetch(rank, indices[k])
            state, k, lowest, entering = path[depth, 0], path[depth, 1], path[depth, 2], -1
            while k < indptr[state + 1] and entering < 0:
                if rank[indices[k]] == 0:
                    entering = indices[k]
                else:
                    lowest = min(lowest, rank[indices[k]])
                k += 1
            path[depth, 1], path[depth, 2] = k, lowest
            if entering >= 0:
                continue
            depth -= 1
            if lowest < rank[state]:
                path[depth, 2] = min(path[depth, 2], lowest)
                continue
            starts[count], count, member = placed, count + 1, -1
            while member != state:
                member = order[waiting]
                order[placed], rank[member] = member, finished
                placed, waiting = placed + 1, waiting + 1
    starts[count] = size
    return count


@kernel
def _measure_bands(
    indptr: Ints, indices: Ints, weights: Floats, leak: Floats, starts: Ints, band: Ints, is_wide: Flags
) -> bool:
    """Lay out the factors of the narrow components. Return False if a component has no way out."""
    for c in range(len(is_wide)):
        start, stop, has_exit = starts[c], starts[c + 1], False
        for i in range(start, stop):
            has_exit |= leak[i] != 0
            for k in range(indptr[i], indptr[i + 1]):
                j = indices[k]
                if j < start:
                    has_exit |= weights[k] > 0
                else:
                    band[max(i, j) + 1] = max(band[max(i, j) + 1], abs(i - j))
        if not has_exit:
            return False
        is_wide[c] = band[start + 1 : stop + 1].sum() > _WIDEST_BAND * (stop - start)
        for i in range(start, stop):
            band[i + 1] = band[i] + (0 if is_wide[c] else band[i + 1])
    return True


@reordering_kernel
def _factor(
    indptr: Ints,
    indices: Ints,
    weights: Floats,
    leak: Floats,
    starts: Ints,
    is_wide: Flags,
    band: Ints,
    lower: Floats,
    upper: Floats,
    pivot: Floats,
) -> None:
    """Doolittle's LU, with signs dropped. Row i of L and column i of U end just before band[i + 1]."""
    for c in range(len(is_wide)):
        if is_wide[c]:
            continue
        for i in range(starts[c], starts[c + 1]):
            pivot[i] = leak[i]
            for k in range(indptr[i], indptr[i + 1]):
                j = indices[k]
                pivot[i] += weights[k] if j != i else 0.0
                if j > i:
                    upper[band[j + 1] - j + i] += weights[k]
                elif starts[c] <= j < i:
                    lower[band[i + 1] - i + j] += weights[k]
            row, first = band[i + 1] - i, i - (band[i + 1] - band[i])
            for j in range(first, i):
                other, across, down = band[j + 1] - j, lower[row + j], upper[row + j]
                for m in range(max(first, band[j] - other), j):
                    across += lower[row + m] * upper[other + m]
                    down += lower[other + m] * upper[row + m]
                lower[row + j] = across / pivot[j] if across > _NEGLIGIBLE else 0.0
                upper[row + j] = down if down > _NEGLIGIBLE else 0.0
                pivot[i] -= lower[row + j] * upper[row + j]


@kernel
def _add_known(indptr: Ints, indices: Ints, weights: Floats, start: int, stop: int, x: Floats) -> None:
    """Move the terms of states that are solved already to the right-hand side."""
    for i in range(start, stop):
        for k in range(indptr[i], indptr[i + 1]):
            if indices[k] < start:
                x[i] += weights[k] * x[indices[k]]


@reordering_kernel
def _substitute(
    indptr: Ints,
    indices: Ints,
    weights: Floats,
    starts: Ints,
    band: Ints,
    lower: Floats,
    upper: Floats,
    pivot: Floats,
    x: Floats,
) -> None:
    for c in range(len(starts) - 1):
        _add_known(indptr, indices, weights, starts[c], starts[c + 1], x)
        for i in range(starts[c], starts[c + 1]):
            for k in range(band[i], band[i + 1]):
                x[i] += lower[k] * x[k - band[i + 1] + i]
        for i in range(starts[c + 1] - 1, starts[c] - 1, -1):
            x[i] /= pivot[i]
            for k in range(band[i], band[i + 1]):
                x[k - band[i + 1] + i] += upper[k] * x[i]
