"""A hash table for whole arrays of keys."""

import numpy as np
import polars as pl

from statevalue._support.arrays import Array, Ints, grown

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_SLOTS_PER_KEY = 2
_PLACED_AT_ONCE = 1 << 17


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

    def find(self, keys: Array) -> Ints:
        """Return the number of each key, or −1 for one that was never added."""
        slot = self._first_slot(keys)
        codes = self._slots.take(slot)
        probing = np.flatnonzero((self._keys.take(codes) != keys) & (codes >= 0))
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
        codes = self.find(keys)
        missing = np.flatnonzero(codes < 0)
        if not missing.size:
            return codes, missing
        first = missing[pl.Series(keys[missing]).arg_unique().to_numpy()]
        known = self.size
        self._insert(keys[first])
        if first.size == missing.size:  # no new key repeats
            codes[missing] = np.arange(known, self.size)
        else:
            codes[missing] = self.find(keys[missing])
        return codes, first

    def _first_slot(self, keys: Array) -> Array:
        """Fibonacci hashing: the top bits of the key times 2⁶⁴/φ."""
        slot_bits = len(self._slots).bit_length() - 1
        mixed = keys * _GOLDEN_RATIO
        mixed >>= np.uint64(64 - slot_bits)
        return mixed.view(np.int64)

    def _insert(self, keys: Array) -> None:
        start = self.size
        self.size += len(keys)
        self._keys = grown(self._keys, self.size)
        self._keys[start : self.size] = keys
        if _SLOTS_PER_KEY * self.size > len(self._slots):
            self._slots = np.full(1 << (3 * self.size).bit_length(), -1, np.int32)
            start = 0  # every key needs a place in the new table
        for first in range(start, self.size, _PLACED_AT_ONCE):
            self._place(first, min(first + _PLACED_AT_ONCE, self.size))

    def _place(self, start: int, stop: int) -> None:
        codes = np.arange(start, stop, dtype=np.int32)
        slot = self._first_slot(self._keys[start:stop])
        while codes.size:
            held = self._slots.take(slot)
            self._slots[slot] = np.where(held < 0, codes, held)  # of rivals for a free slot, one wins
            lost = np.flatnonzero(self._slots.take(slot) != codes)
            codes = codes[lost]
            slot = (slot[lost] + 1) & (len(self._slots) - 1)
