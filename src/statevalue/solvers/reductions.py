"""Exact reductions: states that are cheap to solve for are removed, and another method takes the rest.

Each pass touches scattered memory at places that are known in advance, so that the cache misses overlap. A
depth-first search waits for each one in turn, and takes several times as long.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from statevalue._support.arrays import Array, Floats, Ints
from statevalue._support.compiled import inlined, kernel, prefetch
from statevalue.solvers.method import Planner, Singular, Stage, Target
from statevalue.solvers.renumber import renumbered
from statevalue.solvers.system import AHEAD, System

WORTHWHILE = 0.2  # the share of states that a reduction must remove

_MERGED_ROW = 16  # repeated entries are harmless, so longer rows are not searched for them
_NEGLIGIBLE = 1e-200
_FREE, _CHOSEN, _BLOCKED = range(3)


def in_degrees(system: System) -> Ints:
    """Count the moves into each state from other states."""
    degrees = np.zeros(system.size, np.int32)
    _count_arrivals(system.indptr, system.indices, degrees)
    return degrees


def off_cycle(system: System, arrivals: Ints) -> Ints:
    """Return the states that no cycle leads to, each before its successors."""
    order = np.empty(system.size + 1, np.int32)
    return order[: _peel(system.indptr, system.indices, arrivals.copy(), order)]


def cheap_to_eliminate(system: System, arrivals: Ints) -> Ints:
    """Return states, no two of them neighbours, whose removal adds no more entries than it takes away."""
    status = np.zeros(system.size, np.uint8)
    _choose(system.indptr, system.indices, arrivals, status)
    return np.flatnonzero(status == _CHOSEN).astype(np.int32)


def _others(system: System, removed: Ints) -> Ints:
    is_kept = np.ones(system.size, bool)
    is_kept[removed] = False
    return np.flatnonzero(is_kept).astype(np.int32)


def _back_substitute(system: System, states: Ints, b: Floats, x: Floats) -> None:
    if not all(system.workers.map(lambda row: _substitute(*system.arrays, states, b[row], x[row]), range(len(b)))):
        raise Singular


class BackSubstitution:
    """Solves the states on or after cycles first. Each of the others then follows from its successors."""

    def __init__(self, system: System, peeled: Ints, plan: Planner) -> None:
        self._system, self._peeled, self._core = system, peeled[::-1].copy(), _others(system, peeled)
        self._rest = plan(renumbered(system, self._core)) if len(self._core) else None

    def solve(self, b: Floats, target: Target) -> Floats:
        x = np.zeros_like(b)
        if self._rest is not None:
            x[:, self._core] = self._rest.solve(b.take(self._core, axis=1), target)
        _back_substitute(self._system, self._peeled, b, x)
        return x

    def stages(self) -> list[Stage]:
        own = Stage("back substitution", len(self._peeled), "no cycle leads to them")
        return [own, *(self._rest.stages() if self._rest else [])]


class Elimination:
    """Routes the moves into the removed states on to their successors. Nothing is subtracted, so no digit is lost."""

    def __init__(self, system: System, removed: Ints, plan: Planner) -> None:
        self._system, self._removed, self._kept = system, removed, _others(system, removed)
        self._rest = plan(_without(system, removed, self._kept))

    def solve(self, b: Floats, target: Target) -> Floats:
        kept_values = self._rest.solve(self._reduced(b), target)
        x = np.empty_like(b)  # only now, so that the levels of a deep reduction do not each hold one
        x[:, self._kept] = kept_values
        for row in range(len(b)):
            _each_part(_substitute, self._system, self._removed, b[row], x[row])
        return x

    def _reduced(self, b: Floats) -> Floats:
        """With the kept states at 0, a removed one is worth what it earns before it leaves."""
        share, reduced = np.zeros(self._system.size), np.empty((len(b), len(self._kept)))
        for row in range(len(b)):
            _each_part(_own_share, self._system, self._removed, b[row], share)
            np.concatenate(_each_part(_gather, self._system, self._kept, b[row], share), out=reduced[row])
        return reduced

    def stages(self) -> list[Stage]:
        later = self._rest.stages()
        removed = len(self._removed) + (later.pop(0).states if later[0].method == "elimination" else 0)
        return [Stage("elimination", removed, "they have so few neighbours that no fill results"), *later]


def _each_part(task: Callable[..., Any], system: System, states: Ints, *arguments: Any) -> list[Any]:
    parts = np.array_split(states, 1 + len(states) // 20_000)
    return system.workers.map(lambda part: task(*system.arrays, part, *arguments), parts)


def _without(system: System, removed: Ints, kept: Ints) -> System:
    # A kept state has its new number. A removed one has −1 minus the place where its row is packed, as
    # (length, leak) and then (successor, weight), all over its diagonal: one cache miss reaches it all.
    place = np.empty(system.size, system.indptr.dtype)
    place[kept] = np.arange(len(kept), dtype=place.dtype)
    lengths = system.indptr[1:].take(removed) - system.indptr.take(removed) + 1
    place[removed] = lengths - np.cumsum(lengths, dtype=lengths.dtype) - 1
    packed = np.empty((int(lengths.sum()), 2))
    if not all(_each_part(_pack, system, removed, place, packed)):
        raise Singular
    pieces = _each_part(_reduced_rows, system, kept, place, packed)
    del packed, place
    lengths, indices, weights, leak = (np.concatenate(arrays) for arrays in zip(*pieces, strict=True))
    indptr = np.zeros(len(leak) + 1, system.indptr.dtype)
    np.cumsum(lengths, out=indptr[1:])
    return System(indptr, indices, weights, leak, system.workers)


def _reduced_rows(
    indptr: Ints, indices: Ints, weights: Floats, leak: Floats, states: Ints, place: Ints, packed: Floats
) -> tuple[Ints, Ints, Floats, Floats]:
    lengths, new_leak = np.empty(len(states), np.int32), np.empty(len(states))
    room = 2 * int(indptr[states[-1] + 1] - indptr[states[0]]) + 1
    while True:
        new_indices, new_weights = np.empty(room, np.int32), np.empty(room)
        used = _reduce(
            indptr, indices, weights, leak, states, place, packed, lengths, new_indices, new_weights, new_leak
        )
        if used >= 0:
            return lengths, new_indices[:used].copy(), new_weights[:used].copy(), new_leak
        room *= 4


@kernel
def _count_arrivals(indptr: Ints, indices: Ints, degrees: Ints) -> None:
    last = len(indices) - 1
    for i in range(len(degrees)):
        for k in range(indptr[i], indptr[i + 1]):
            prefetch(degrees, indices[min(k + 2 * AHEAD, last)])
            degrees[indices[k]] += indices[k] != i


@kernel
def _peel(indptr: Ints, indices: Ints, arrivals: Ints, order: Ints) -> int:
    """Kahn's topological sort, as far as it goes."""
    head = tail = 0
    for i in range(len(arrivals)):
        order[tail] = i
        tail += arrivals[i] == 0
    while head < tail:
        prefetch(indices, indptr[order[min(head + 8, tail - 1)]])
        soon = order[min(head + 4, tail - 1)]
        for k in range(indptr[soon], indptr[soon + 1]):
            prefetch(arrivals, indices[k])
            prefetch(indptr, indices[k])
        state = order[head]
        head += 1
        for k in range(indptr[state], indptr[state + 1]):
            order[tail] = j = indices[k]
            arrivals[j] -= 1
            tail += arrivals[j] == 0
    return tail


@kernel
def _substitute(indptr: Ints, indices: Ints, weights: Floats, leak: Floats, states: Ints, b: Floats, x: Floats) -> bool:
    """Solve each state's equation in turn. Return False if one has no way out."""
    last = len(states) - 1
    for t in range(len(states)):
        prefetch(indptr, states[min(t + 24, last)])
        later, soon = states[min(t + 16, last)], states[min(t + 8, last)]
        prefetch(indices, indptr[later])
        prefetch(weights, indptr[later])
        prefetch(weights, indptr[later + 1] - 1)
        prefetch(leak, later)
        prefetch(b, later)
        prefetch(x, later)
        for k in range(indptr[soon], indptr[soon + 1]):
            prefetch(x, indices[k])
        i = states[t]
        total, diagonal = b[i], leak[i]
        for k in range(indptr[i], indptr[i + 1]):
            if indices[k] != i:
                total, diagonal = total + weights[k] * x[indices[k]], diagonal + weights[k]
        if diagonal <= 0:
            return False
        x[i] = total / diagonal
    return True


@kernel
def _choose(indptr: Ints, indices: Ints, arrivals: Ints, status: Array) -> None:
    last = len(indices) - 1
    for i in range(len(status)):
        departures, takes = 0, status[i] == _FREE
        for k in range(indptr[i], indptr[i + 1]):
            prefetch(status, indices[min(k + AHEAD, last)])
            departures += indices[k] != i
            takes &= status[indices[k]] != _CHOSEN
        if takes & (arrivals[i] * departures <= arrivals[i] + departures):
            for k in range(indptr[i], indptr[i + 1]):
                status[indices[k]] = _BLOCKED
            status[i] = _CHOSEN


@inlined
def _diagonal(indptr: Ints, indices: Ints, weights: Floats, leak: Floats, i: int) -> float:
    diagonal = leak[i]
    for k in range(indptr[i], indptr[i + 1]):
        diagonal += weights[k] if indices[k] != i else 0.0
    return float(diagonal)


@kernel
def _pack(
    indptr: Ints, indices: Ints, weights: Floats, leak: Floats, states: Ints, place: Ints, packed: Floats
) -> bool:
    last = len(indices) - 1
    for i in states:
        diagonal = _diagonal(indptr, indices, weights, leak, i)
        if diagonal <= 0:
            return False
        start = end = -1 - place[i]
        for k in range(indptr[i], indptr[i + 1]):
            prefetch(place, indices[min(k + 2 * AHEAD, last)])
            if indices[k] != i:
                end += 1
                packed[end, 0], packed[end, 1] = place[indices[k]], weights[k] / diagonal
        packed[start, 0], packed[start, 1] = end - start, leak[i] / diagonal
    return True


@kernel
def _reduce(
    indptr: Ints,
    indices: Ints,
    weights: Floats,
    leak: Floats,
    states: Ints,
    place: Ints,
    packed: Floats,
    lengths: Ints,
    new_indices: Ints,
    new_weights: Floats,
    new_leak: Floats,
) -> int:
    """Write the kept states' new rows. Return the number of entries, or −1 if there was no room."""
    first, flat, used = indptr[states[0]], packed.reshape(-1), 0
    targets = np.empty(indptr[states[-1] + 1] - first, place.dtype)
    for k in range(len(targets)):
        targets[k] = place[indices[first + k]]
    for t, i in enumerate(states):
        start, own, new_leak[t] = used, place[i], leak[i]
        for k in range(indptr[i], indptr[i + 1]):
            soon = 2 * max(-1 - targets[min(k - first + AHEAD, len(targets) - 1)], 0)
            prefetch(flat, soon)
            prefetch(flat, soon + 5)
            target = targets[k - first]
            row, count = -1 - target, 1
            if target < 0:
                count = int(packed[row, 0])
                new_leak[t] += weights[k] * packed[row, 1]
            if used + count > len(new_indices):
                return -1
            for step in range(1, count + 1):
                j, weight = (
                    (target, weights[k])
                    if target >= 0
                    else (int(packed[row + step, 0]), weights[k] * packed[row + step, 1])
                )
                spot = used
                for earlier in range(start, used if used - start < _MERGED_ROW else start):
                    spot = earlier if new_indices[earlier] == j else spot
                new_weights[used] = 0.0
                new_indices[spot] = j
                new_weights[spot] += weight
                used += (spot == used) & (j != own) & (weight > _NEGLIGIBLE)
        lengths[t] = used - start
    return used


@kernel
def _own_share(indptr: Ints, indices: Ints, weights: Floats, leak: Floats, states: Ints, b: Floats, x: Floats) -> None:
    for i in states:
        x[i] = b[i] / _diagonal(indptr, indices, weights, leak, i)


@kernel
def _gather(indptr: Ints, indices: Ints, weights: Floats, leak: Floats, states: Ints, b: Floats, x: Floats) -> Floats:
    out, last = np.empty(len(states)), len(indices) - 1
    for t, i in enumerate(states):
        total = b[i]
        for k in range(indptr[i], indptr[i + 1]):
            prefetch(x, indices[min(k + 2 * AHEAD, last)])
            total += weights[k] * x[indices[k]]
        out[t] = total
    return out
