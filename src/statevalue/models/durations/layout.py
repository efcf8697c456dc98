"""The internal states and the moves of a semi-Markov chain, without their chances."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse as sp

from statevalue._support.arrays import Flags, Floats, Ints, places_within, sum_by
from statevalue.logs.schema.absorbing import Absorbing
from statevalue.models.durations.ages import between_nodes


@dataclass(frozen=True, eq=False)
class Layout:
    """A row is a state or, where age matters there or later, a state that was entered at one node of age.

    A slot is one band of one row. A move leaves a slot for an outcome, after a wait that is uniform in the band.
    With covariates, each state's rows are repeated for every profile.
    """

    absorbing: Absorbing
    nodes: Floats
    rows_of_state: Ints  # 1 or the number of nodes, for each copy
    entering: Floats  # each row's share of the entries into its state
    usual_age: Floats  # on entering each state
    low: Floats  # by state and band
    high: Floats
    slot: Ints  # of each move
    outcome: Ints  # a state, or ENDED
    copies: int = 1
    starting: Floats | float = 1.0  # each row's share of the new episodes in its state, among those of the age 0

    def with_copies(self, entering: Floats, starting: Floats) -> Self:
        """Take the copies' shares, by copy and state. The moves are those of each copy in turn."""
        layout = replace(self, rows_of_state=self.rows_of_state * len(entering), copies=len(entering))
        state = self.state[self.row]
        rows = (
            layout.first_row[state]
            + np.arange(layout.copies)[:, None] * self.rows_of_state[state]
            + self.node[self.row]
        )
        own = layout.copy, layout.state
        return replace(
            layout,
            entering=self.entering[self.first_row[layout.state] + layout.node] * entering[own],
            starting=starting[own],
            slot=(rows * self.width + self.slot % self.width).ravel(),
            outcome=np.tile(self.outcome, layout.copies),
        )

    @property
    def size(self) -> int:
        return len(self.rows_of_state)

    @property
    def width(self) -> int:
        return int(self.low.shape[1])

    @cached_property
    def state(self) -> Ints:
        """Of each row."""
        return np.arange(self.size).repeat(self.rows_of_state)

    @cached_property
    def first_row(self) -> Ints:
        """That of each state's youngest episodes."""
        return np.cumsum(self.rows_of_state) - self.rows_of_state

    @cached_property
    def nodes_of_state(self) -> Ints:
        return self.rows_of_state // self.copies

    @cached_property
    def copy(self) -> Ints:
        """Of each row."""
        return places_within(self.rows_of_state) // self.nodes_of_state[self.state]

    @cached_property
    def node(self) -> Ints:
        """Of each row."""
        return places_within(self.rows_of_state) % self.nodes_of_state[self.state]

    @cached_property
    def level(self) -> Ints:
        """Each row's node. No move leads to a lower one, as a state that keeps no age is put above them all."""
        return np.where(self.nodes_of_state[self.state] > 1, self.node, len(self.nodes))

    @cached_property
    def row(self) -> Ints:
        """Of each move."""
        return self.slot // self.width

    @cached_property
    def is_terminal(self) -> Flags:
        return np.asarray(self.absorbing.is_terminal[self.state])

    @cached_property
    def slot_low(self) -> Floats:
        return self.low[self.state].ravel()

    @cached_property
    def slot_high(self) -> Floats:
        return self.high[self.state].ravel()

    def by_row(self, of_moves: Floats) -> Floats:
        return sum_by(self.row, of_moves, len(self.state))

    def by_slot(self, of_moves: Floats) -> Floats:
        return sum_by(self.slot, of_moves, len(self.slot_low))

    def by_state(self, of_rows: Floats) -> Floats:
        """Add up along the first axis."""
        return np.add.reduceat(of_rows, self.first_row)

    def on_entering(self, values: Floats) -> Floats:
        return self.by_state(np.where(self.entering > 0, values * self.entering, 0.0))

    def of_new(self, by_state: Floats) -> Floats:
        """Put new episodes into their rows."""
        return np.asarray(by_state[self.state] * self.starting * (self.node == 0))

    def rows_at(self, state: Ints, age: Floats, copy: Ints | int = 0) -> tuple[Ints, Floats]:
        """Return the row just younger than each age, and the weight of the next row."""
        below, above = between_nodes(self.nodes, age)
        is_aged = self.nodes_of_state[state] > 1
        return self.first_row[state] + copy * self.nodes_of_state[state] + below * is_aged, above * is_aged

    @cached_property
    def onward(self) -> sp.csr_array:
        """The rows that each move leads to, with their weights."""
        going = np.flatnonzero(self.outcome >= 0)
        row, slot = self.row[going], self.slot[going]
        age = self.nodes[self.node[row]] + (self.slot_low[slot] + self.slot_high[slot]) / 2
        target, above = self.rows_at(self.outcome[going], age, self.copy[row])
        weight, target = np.append(1 - above, above), np.append(target, target + 1)
        is_used = weight > 0
        entries = (weight[is_used], (np.tile(going, 2)[is_used], target[is_used]))
        return sp.csr_array(entries, (len(self.slot), len(self.state)))

    def carried(self, weight: Floats, group: Ints, groups: int) -> sp.csr_array:
        """Add up `onward` over each group of moves, which have these weights."""
        adder = sp.csc_array((weight, group, np.arange(len(group) + 1)), (groups, len(group)))
        return sp.csr_array(adder.tocsr() @ self.onward)
