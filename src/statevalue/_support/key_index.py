"""A hash table for whole arrays of keys."""

import numpy as np
import polars as pl

from statevalue._support.arrays import Array, Ints, gathered, grown
from statevalue._support.compiled import borrowing_kernel, prefetch, read_only, takes_twin

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_SLOTS_PER_KEY = 2
_SLOTS_PER_KEY_IF_FEW = 16  # so that hardly any key needs a second look
_FEW_SLOTS = 1 << 19
_PLACED_AT_ONCE = 1 << 17
_WORTH_A_QUERY = 4000  # keys
_AHEAD = 24  # keys


class KeyIndex:
    """Numbers 64-bit keys 0, 1, 2, … in order of first sight.

    A table engine's join or group-by builds its table anew for each batch. This one lasts, and it probes for all
    keys of a batch at once, so that their cache misses overlap.
    """

    def __init__(self) -> None:
        self.size = 0
        self._keys: Array = np.zeros(1, np.uint64)
        self._slots: Ints = np.full(16, -1, np.int32)

    @property
    def keys(self) -> Array:
        return self._keys[: self.size]

    def guess(self, keys: Array) -> Ints:
        """Return the number of most keys that were added. For any other, it is some key's number or −1."""
        if takes_twin(len(keys)):
            return self.find(keys)
        return gathered(self._slots, self._first_slot(keys))

    def find(self, keys: Array) -> Ints:
        """Return the number of each key, or −1 for one that was never added."""
        if takes_twin(len(keys)):
            return self._probe(keys, adds=False)[0]
        slot = self._first_slot(keys)
        codes = gathered(self._slots, slot)
        probing = np.flatnonzero((gathered(self._keys, codes) != keys) & (codes >= 0))
        slot = slot[probing]
        keys = keys[probing]
        while probing.size:
            slot += 1
            found = self._slots.take(slot, mode="wrap")
            codes[probing] = found
            again = np.flatnonzero((self._keys.take(found) != keys) & (found >= 0))
            probing = probing[again]
            slot = slot[again]
            keys = keys[again]
        return codes

    def add(self, keys: Array) -> tuple[Ints, Ints]:
        """Return the number of each key, and the positions at which new keys first occur."""
        if takes_twin(len(keys)):
            self._make_room(self.size + len(keys), self.size)
            return self._probe(keys, adds=True)
        codes = self.find(keys)
        missing = np.flatnonzero(codes < 0)
        if not missing.size:
            return codes, missing
        first = missing[_first_places(keys[missing])]
        known = self.size
        self._insert(keys[first])
        if first.size == missing.size:  # no new key repeats
            codes[missing] = np.arange(known, self.size)
        else:
            codes[missing] = self.find(keys[missing])
        return codes, first

    @property
    def _shift(self) -> np.uint64:
        return np.uint64(65 - len(self._slots).bit_length())

    def _first_slot(self, keys: Array) -> Array:
        """Fibonacci hashing: the top bits of the key times 2⁶⁴/φ."""
        mixed = keys * _GOLDEN_RATIO
        mixed >>= self._shift
        return mixed.view(np.int64)

    def _insert(self, keys: Array) -> None:
        self._make_room(self.size + len(keys), self.size + len(keys))
        self._keys[self.size : self.size + len(keys)] = keys
        self._place_up_to(self.size + len(keys))

    def _make_room(self, at_most: int, at_least: int) -> None:
        """Allow for so many keys in all."""
        self._keys = grown(self._keys, at_most)
        slots = max(_SLOTS_PER_KEY * at_least, min(_SLOTS_PER_KEY_IF_FEW * at_least, _FEW_SLOTS), at_most * 9 // 8 + 1)
        if slots > len(self._slots):
            self._slots = np.full(1 << (3 * slots // 2).bit_length(), -1, np.int32)
            size, self.size = self.size, 0
            self._place_up_to(size)

    def _place_up_to(self, size: int) -> None:
        while self.size < size:
            stop = min(self.size + _PLACED_AT_ONCE, size)
            if takes_twin(stop - self.size):
                self._probe(self._keys[self.size : stop], adds=True)
            else:
                self._place(self.size, stop)
                self.size = stop

    def _probe(self, keys: Array, *, adds: bool) -> tuple[Ints, Ints]:
        codes = np.empty(len(keys), np.int32)
        first = np.empty(len(keys) * adds, np.intp)
        added = _probe_each(self._slots, self._shift, self._keys, self.size, read_only(keys), codes, first)
        self.size += added
        return codes, first[:added]

    def _place(self, start: int, stop: int) -> None:
        codes = np.arange(start, stop, dtype=np.int32)
        slot = self._first_slot(self._keys[start:stop])
        while codes.size:
            held = self._slots.take(slot)
            self._slots[slot] = np.where(held < 0, codes, held)  # of rivals for a free slot, one wins
            lost = np.flatnonzero(self._slots.take(slot) != codes)
            codes = codes[lost]
            slot = (slot[lost] + 1) & (len(self._slots) - 1)


def _first_places(keys: Array) -> Ints:
    if len(keys) < _WORTH_A_QUERY:
        return np.sort(np.unique(keys, return_index=True)[1])
    return pl.Series(keys).arg_unique().to_numpy()


@borrowing_kernel
def _probe_each(slots: Ints, shift: np.uint64, known: Array, size: int, keys: Array, codes: Ints, first: Ints) -> int:
    """Missing keys are added only if `first` has room. Return how many were."""
    added = 0
    last = len(keys) - 1
    for place in range(len(keys)):
        prefetch(slots, keys[min(place + 2 * _AHEAD, last)] * _GOLDEN_RATIO >> shift)
        prefetch(known, slots[keys[min(place + _AHEAD, last)] * _GOLDEN_RATIO >> shift])
        key = keys[place]
        slot = np.int64(key * _GOLDEN_RATIO >> shift)
        while slots[slot] >= 0 and known[slots[slot]] != key:
            slot = (slot + 1) & (len(slots) - 1)
        if slots[slot] < 0 and len(first):
            slots[slot] = size + added
            known[size + added] = key
            first[added] = place
            added += 1
        codes[place] = slots[slot]
    return added
