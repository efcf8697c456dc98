"""A sparse square matrix that kernels add entries to in place.

A row that is full moves to the end of a pool, with twice the room, so no other row shifts. A hash table finds an
entry's offset in its row, so that adding to a long row costs no more than adding to a short one.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from statevalue._support.arrays import Array, Floats, Ints, grown
from statevalue._support.compiled import inlined, kernel
from statevalue._support.graphs import Sparse

_ROW = np.dtype([("start", np.int64), ("length", np.int64), ("room", np.int64)], align=True)
_SLOT = np.dtype([("key", np.int64), ("offset", np.int64)], align=True)  # the key holds the row and the column
_USE = np.dtype([("entries", np.int64), ("pool", np.int64), ("entries_wanted", np.int64)], align=True)

_FREE = -1
_POOL_PER_ENTRY = 4  # all the places that a row has ever had take under four times its length
_SLOTS_PER_ENTRY = 2


class GrowingMatrix(NamedTuple):
    rows: Array
    columns: Ints
    values: Floats
    slots: Array
    use: Array


def _free_slots(entries: int) -> Array:
    slots = np.zeros(1 << (2 * _SLOTS_PER_ENTRY * entries).bit_length(), _SLOT)
    slots["key"] = _FREE
    return slots


def from_csr(matrix: Sparse) -> GrowingMatrix:
    """Each row keeps its entries in the order given, so that sums over them round as they did."""
    lengths = np.diff(matrix.indptr)
    rows = np.zeros(len(lengths), _ROW)
    rows["start"] = matrix.indptr[:-1]
    rows["length"] = lengths
    rows["room"] = lengths
    use = np.zeros(1, _USE)
    use["entries"] = matrix.nnz
    use["pool"] = matrix.nnz
    slots = _free_slots(matrix.nnz)
    if matrix.nnz:
        entries = np.zeros(matrix.nnz, _SLOT)
        entries["key"] = np.arange(len(lengths), dtype=np.int64).repeat(lengths) << 32 | matrix.indices
        entries["offset"] = np.arange(matrix.nnz) - rows["start"].repeat(lengths)
        _rehash(entries, slots)
    return GrowingMatrix(rows, np.array(matrix.indices, np.int32), np.array(matrix.data, np.float64), slots, use)


def to_csr(matrix: GrowingMatrix, size: int) -> Sparse:
    rows = matrix.rows[:size]
    indptr = np.append(0, np.cumsum(rows["length"]))
    places = np.repeat(rows["start"] - indptr[:-1], rows["length"]) + np.arange(indptr[-1])
    return sp.csr_array((matrix.values[places], matrix.columns[places], indptr), (size, size))


def with_rows(matrix: GrowingMatrix, size: int) -> GrowingMatrix:
    return matrix._replace(rows=grown(matrix.rows, size))


def with_room(matrix: GrowingMatrix) -> GrowingMatrix:
    """Make the room that the last call of `has_room` asked for."""
    wanted = int(matrix.use["entries_wanted"][0])
    if _POOL_PER_ENTRY * wanted > len(matrix.values):
        pool = _POOL_PER_ENTRY * wanted
        matrix = matrix._replace(columns=grown(matrix.columns, pool), values=grown(matrix.values, pool))
    if _SLOTS_PER_ENTRY * wanted > len(matrix.slots):
        slots = _free_slots(wanted)
        _rehash(matrix.slots, slots)
        matrix = matrix._replace(slots=slots)
    return matrix


@inlined
def has_room(matrix: GrowingMatrix, new_entries: int) -> bool:
    use = matrix.use[0]
    wanted = use["entries"] + new_entries
    use["entries_wanted"] = wanted
    return bool(_SLOTS_PER_ENTRY * wanted <= len(matrix.slots) and _POOL_PER_ENTRY * wanted <= len(matrix.values))


@inlined
def _slot_of(slots: Array, key: int) -> int:
    mask = len(slots) - 1
    place = int(np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)) & mask
    while slots[place]["key"] != key and slots[place]["key"] != _FREE:
        place = (place + 1) & mask
    return place


@kernel
def _rehash(old: Array, new: Array) -> None:
    for place in range(len(old)):
        if old[place]["key"] != _FREE:
            slot = new[_slot_of(new, old[place]["key"])]
            slot["key"] = old[place]["key"]
            slot["offset"] = old[place]["offset"]


@inlined
def _move_to_end(matrix: GrowingMatrix, i: int) -> None:
    row = matrix.rows[i]
    use = matrix.use[0]
    for k in range(row["length"]):
        matrix.columns[use["pool"] + k] = matrix.columns[row["start"] + k]
        matrix.values[use["pool"] + k] = matrix.values[row["start"] + k]
    row["start"] = use["pool"]
    row["room"] = max(4, 2 * row["length"])
    use["pool"] += row["room"]


@inlined
def add_entry(matrix: GrowingMatrix, i: int, j: int, amount: float) -> None:
    key = int(i) << 32 | int(j)
    slot = matrix.slots[_slot_of(matrix.slots, key)]
    row = matrix.rows[i]
    if slot["key"] == _FREE:
        if row["length"] == row["room"]:
            _move_to_end(matrix, i)
        slot["key"] = key
        slot["offset"] = row["length"]
        matrix.columns[row["start"] + row["length"]] = j
        row["length"] += 1
        matrix.use[0]["entries"] += 1
    matrix.values[row["start"] + slot["offset"]] += amount
