"""The ways to leave states that get coefficients. Each is a cell of its state's block."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from statevalue._support.arrays import Array, Flags, Floats, Ints, packed, places_within, sum_by, unpacked
from statevalue.logs.schema.absorbing import Absorbing
from statevalue.logs.steps import CENSORED, ends_or_enters
from statevalue.models.regression.blocks import busiest_blocks

# For speed. So many states have a block of their own, and each has its share of the cells, within these limits.
_MOST_STATES, _MOST_CELLS, _CELLS_OF_A_STATE = 100, 300, (3, 10)


@dataclass(frozen=True, eq=False)
class Cells:
    """They are in order of block and then of outcome."""

    block_of_state: Ints  # −1 for a state with none
    block: Ints
    outcome: Ints
    events: Floats
    ends: Flags  # it is an ending, or a move to a terminal state

    @classmethod
    def seen(cls, state: Ints, outcome: Ints, absorbing: Absorbing) -> Self:
        """One for each outcome of some steps."""
        is_used = (outcome != CENSORED) & ~absorbing.is_terminal[state]
        state, outcome = state[is_used], outcome[is_used]
        visits = sum_by(state, None, len(absorbing))
        block_of_state = busiest_blocks(visits, visits > 0, _MOST_STATES)
        keys, events = np.unique(packed(block_of_state[state], outcome - CENSORED), return_counts=True)
        block, outcome = unpacked(keys)
        ends = ends_or_enters(outcome + CENSORED, absorbing.is_terminal)
        return cls(block_of_state, block, outcome + CENSORED, events.astype(np.float64), ends)

    def __len__(self) -> int:
        return len(self.block)

    @property
    def state(self) -> Ints:
        """Of each cell, or −1 if rare states have it between them."""
        used = np.flatnonzero(self.block_of_state >= 0)
        state = np.zeros(len(self.block_of_state), np.intp)
        state[self.block_of_state[used]] = used
        return np.where(np.bincount(self.block_of_state[used])[self.block] > 1, -1, state[self.block])

    def in_block(self, amounts: Array) -> Floats:
        """Give each cell the total over its block."""
        return sum_by(self.block, amounts, 0)[self.block]

    def ranks(self, *keys: Array) -> Ints:
        """Within each block, by the last key first."""
        rank = np.empty(len(self), np.intp)
        rank[np.lexsort((*keys, self.block))] = places_within(np.bincount(self.block))
        return rank

    def affordable(self, among: Flags) -> Flags:
        """Mark the ways to end and then the commonest moves. The block of rare states keeps only the former."""
        most = np.clip(_MOST_CELLS // (self.block.max(initial=0) + 1), *_CELLS_OF_A_STATE)
        return np.asarray(
            among & (self.ranks(-self.events, ~self.ends, ~among) < most) & (self.ends | (self.state >= 0))
        )

    def take(self, which: Flags) -> Self:
        """Blocks that are left with no cell are dropped."""
        used = np.unique(self.block[which])
        number = np.full(self.block_of_state.max() + 2, -1)
        number[used] = np.arange(len(used))
        kept = (self.outcome[which], self.events[which], self.ends[which])
        return type(self)(number[self.block_of_state], number[self.block[which]], *kept)

    def find(self, state: Ints, outcome: Ints) -> Ints:
        """Return each one's cell, or −1."""
        keys = np.append(packed(self.block, self.outcome - CENSORED), -1)
        wanted = packed(self.block_of_state[state], outcome - CENSORED)
        place = np.searchsorted(keys[:-1], wanted)
        return np.where(keys[place] == wanted, place, -1)

    @property
    def first(self) -> Ints:
        """Each block's first cell."""
        return np.flatnonzero(np.diff(self.block, prepend=-1))
