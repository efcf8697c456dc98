"""The running sums M = Σ z(φ − γφ′)ᵀ and b = Σ z·r, in sparse rows that grow in place.

A row that is full moves to the end of a pool, with twice the room, so no other row shifts. A hash table finds an
entry's offset in its row, so that adding to a long row costs no more than adding to a short one.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from statevalue._support.arrays import Flags, Floats, Ints, grown
from statevalue._support.compiled import borrowing_kernel, inlined, kernel
from statevalue._support.graphs import Sparse
from statevalue.learners.spaces import Phi

StepArrays = tuple[Ints, Ints, Floats, Flags, Floats]  # state, outcome, reward, starts, count

START, LENGTH, ROOM = range(3)  # columns of `rows`
ENTRIES, POOL_USED, TRACED, SEEN, POOL_WANTED, ENTRIES_WANTED, DIFFERENCE = range(7)  # places in `tally`

_NEGLIGIBLE_TRACE = 1e-12
_FREE = -1


class Sums(NamedTuple):
    rows: Ints
    columns: Ints
    values: Floats
    slots: Ints  # pairs of a key (row, column) and that entry's offset in its row
    b: Floats
    visits: Floats  # Σ|φᵢ| for each feature; 0 for one never seen
    squares: Floats  # Σφᵢ²
    trace: Floats
    fading: Floats  # how much each trace has decayed since its feature was last active; 0 if not traced
    traced: Ints
    difference: Floats  # the step's φ − γφ′, whose features are listed in `differing`
    differing: Ints
    tally: Ints
    steps: Floats


def new_sums() -> Sums:
    ints, slots = np.zeros(0, np.int32), np.full((16, 2), _FREE, np.int64)
    b, visits, squares, trace, fading, difference, values = (np.zeros(0) for _ in range(7))
    rows, tally = np.zeros((0, 3), np.int64), np.zeros(7, np.int64)
    return Sums(
        rows, ints, values, slots, b, visits, squares, trace, fading, ints, difference, ints, tally, np.zeros(1)
    )


def with_features(sums: Sums, size: int) -> Sums:
    per_feature = ("rows", "b", "visits", "squares", "trace", "fading", "traced")
    larger = {name: grown(getattr(sums, name), size) for name in per_feature}
    return sums._replace(
        **larger, difference=grown(sums.difference, 2 * size), differing=grown(sums.differing, 2 * size)
    )


def with_room(sums: Sums) -> Sums:
    """Make the room that the last call of `add_step` wanted."""
    pool, entries = int(sums.tally[POOL_WANTED]), int(sums.tally[ENTRIES_WANTED])
    sums = sums._replace(columns=grown(sums.columns, pool), values=grown(sums.values, pool))
    if 2 * entries > len(sums.slots):
        old, sums = sums.slots, sums._replace(slots=np.full((1 << (4 * entries).bit_length(), 2), _FREE, np.int64))
        _rehash(old, sums.slots)
    return sums


def with_diagonal(sums: Sums, size: int, amount: float) -> Sums:
    sums.tally[POOL_WANTED], sums.tally[ENTRIES_WANTED] = sums.tally[POOL_USED] + 4 * size, sums.tally[ENTRIES] + size
    sums = with_room(sums)
    _add_diagonal(sums, size, amount)
    return sums


def as_matrix(sums: Sums, size: int) -> Sparse:
    lengths = sums.rows[:size, LENGTH]
    indptr = np.append(0, np.cumsum(lengths))
    places = np.repeat(sums.rows[:size, START] - indptr[:-1], lengths) + np.arange(indptr[-1])
    return sp.csr_array((sums.values[places], sums.columns[places], indptr), (size, size))


@inlined
def _slot_of(slots: Ints, key: int) -> int:
    mask = len(slots) - 1
    slot = int(np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)) & mask
    while slots[slot, 0] != key and slots[slot, 0] != _FREE:
        slot = (slot + 1) & mask
    return slot


@kernel
def _rehash(old: Ints, new: Ints) -> None:
    for place in range(len(old)):
        if old[place, 0] != _FREE:
            slot = _slot_of(new, old[place, 0])
            new[slot, 0], new[slot, 1] = old[place, 0], old[place, 1]


@inlined
def _add(sums: Sums, i: int, j: int, amount: float) -> None:
    key = int(i) << 32 | int(j)
    slot = _slot_of(sums.slots, key)
    if sums.slots[slot, 0] == _FREE:
        start, length = sums.rows[i, START], sums.rows[i, LENGTH]
        if length == sums.rows[i, ROOM]:
            end = sums.tally[POOL_USED]
            for k in range(length):
                sums.columns[end + k], sums.values[end + k] = sums.columns[start + k], sums.values[start + k]
            sums.rows[i, START], sums.rows[i, ROOM], start = end, max(4, 2 * length), end
            sums.tally[POOL_USED] += sums.rows[i, ROOM]
        sums.slots[slot, 0], sums.slots[slot, 1], sums.columns[start + length] = key, length, j
        sums.rows[i, LENGTH] += 1
        sums.tally[ENTRIES] += 1
    sums.values[sums.rows[i, START] + sums.slots[slot, 1]] += amount


@kernel
def _add_diagonal(sums: Sums, size: int, amount: float) -> None:
    for i in range(size):
        _add(sums, i, i, amount)


@inlined
def _has_room(sums: Sums, indptr: Ints, row: int, outcome: int) -> bool:
    """Tell whether a step is sure to fit, even if every entry is new."""
    own = indptr[row + 1] - indptr[row]
    new = (sums.tally[TRACED] + own) * (own + (indptr[outcome + 1] - indptr[outcome] if outcome >= 0 else 0))
    sums.tally[ENTRIES_WANTED] = sums.tally[ENTRIES] + new
    sums.tally[POOL_WANTED] = 4 * sums.tally[ENTRIES_WANTED]  # a row's moves take under four times its length in all
    return bool(2 * sums.tally[ENTRIES_WANTED] <= len(sums.slots) and sums.tally[POOL_WANTED] <= len(sums.values))


@borrowing_kernel
def add_step(sums: Sums, phi: Phi, steps: StepArrays, t: int, discount: float, decay: float, transposed: bool) -> bool:
    """Move the trace on, then add step t to M (or Mᵀ) and b. If there may be no room, do nothing and return False."""
    indptr, indices, data = phi
    row, outcome, reward, count = steps[0][t], steps[1][t], steps[2][t], steps[4][t]
    if not _has_room(sums, indptr, row, outcome):
        return False
    decay *= not steps[3][t]
    kept = 0
    for place in range(sums.tally[TRACED]):
        i = sums.traced[place]
        stays = sums.fading[i] * decay > _NEGLIGIBLE_TRACE
        sums.trace[i], sums.fading[i] = sums.trace[i] * decay * stays, sums.fading[i] * decay * stays
        sums.traced[kept] = i
        kept += stays
    width = 0
    for k in range(indptr[row], indptr[row + 1]):
        i = indices[k]
        if sums.fading[i] == 0:
            sums.traced[kept] = i
            kept += 1
        sums.tally[SEEN] += sums.visits[i] == 0
        sums.visits[i] += count * abs(data[k])
        sums.squares[i] += count * data[k] ** 2
        sums.trace[i], sums.fading[i] = sums.trace[i] + count * data[k], 1.0
        sums.differing[width], sums.difference[width] = i, data[k]
        width += 1
    if outcome >= 0:
        for k in range(indptr[outcome], indptr[outcome + 1]):
            sums.differing[width], sums.difference[width] = indices[k], -discount * data[k]
            width += 1
    sums.tally[TRACED], sums.tally[DIFFERENCE] = kept, width
    sums.steps[0] += count
    for place in range(kept):
        i = sums.traced[place]
        sums.b[i] += sums.trace[i] * reward
        for k in range(width):
            j = sums.differing[k]
            _add(sums, j if transposed else i, i if transposed else j, sums.trace[i] * sums.difference[k])
    return True


@borrowing_kernel
def add_surprise(sums: Sums, reward: float, weights: Floats, residual: Floats) -> None:
    """Keep residual = b − Mw true after `add_step`."""
    surprise = reward
    for k in range(sums.tally[DIFFERENCE]):
        surprise -= sums.difference[k] * weights[sums.differing[k]]
    for place in range(sums.tally[TRACED]):
        residual[sums.traced[place]] += sums.trace[sums.traced[place]] * surprise
