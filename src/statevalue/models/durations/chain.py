"""A semi-Markov reward process, and the operations that questions are written with.

With p the chance of a move, τ its wait, ρ the rate of discount and A(τ) = (1 − e^(−ρτ)) / ρ,

    v(i) = entry(i) + Σ p·E[rate(i)·A(τ) + e^(−ρτ)·(arrival + γ·v(j))].

With a horizon in time, v(j) is that of the time left, which makes this a renewal equation.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.special import exprel

from statevalue._support.arrays import Flags, Floats, Ints
from statevalue._support.graphs import can_reach
from statevalue.models.durations.bands import ROUNDING
from statevalue.models.durations.blocks import BlockSolver
from statevalue.models.durations.layout import Layout
from statevalue.models.durations.renewal import Curves, Grid, Lags, Renewal

# For speed. A grid has as many steps as make so many numbers, within these limits. Errors need only a rough one.
_GRID_NUMBERS, _GRID_STEPS = 4_000_000, (48, 384)
_ROUGH_NUMBERS, _ROUGH_STEPS = 60_000, (16, 32)
_ROUNDING = 1e-12  # of a chance


class Terms(NamedTuple):
    """What counts, and for how much."""

    rate: float = 0.0  # of discount, for each unit of time
    discount: float = 1.0  # for each move
    time: float | None = None  # the horizon, in time
    moves: int | None = None  # or in moves
    tick: float = 0.0  # the least step between the log's times, if they are whole
    # What becomes of the stays that seem stuck. By default they stay, unless that would pay without limit.
    stuck: Literal["stay", "end"] | None = None

    @property
    def must_end(self) -> bool:
        """Whether what goes on paying for ever has no finite sum."""
        return self.rate == 0 and self.discount == 1 and self.time is None and self.moves is None

    def factor(self, low: Floats, high: Floats) -> Floats:
        """The mean discount over a band."""
        if not self.rate:
            return np.ones(np.shape(low))
        return np.asarray(np.exp(-self.rate * low) * exprel(-self.rate * (high - low)))

    def time_paid(self, low: Floats, high: Floats) -> Floats:
        """The mean of A(τ) over a band."""
        plain = (low + high) / 2
        if not self.rate:
            return plain
        return np.where(self.rate * high < 1e-6, plain, (1 - self.factor(low, high)) / self.rate)

    @property
    def time_for_ever(self) -> float:
        """Where that has no limit, no stay that pays lasts for ever."""
        return 1 / self.rate if self.rate else 0.0


class Flows(NamedTuple):
    """Totals up to each time of a grid, by time, row and column."""

    entered: Floats
    left: Floats
    paid_on_leaving: Floats


@dataclass(frozen=True, eq=False)
class DurationChain:
    layout: Layout
    chance: Floats  # of each move
    never: Floats  # each row's chance of staying for ever
    entry: Floats  # what each row pays at once
    rate: Floats  # and for each unit of time
    arrival: Floats  # what each move pays when it is made
    starts: Floats  # the share of new episodes in each state
    at_risk: Floats  # how many stays each slot's hazards rest on
    # By state and band, a refit has so many more stays that end at once, and so many that go to the best ending.
    unseen_ends: Floats
    unseen_goals: Floats
    best_ending: float  # what that pays
    terms: Terms
    near: "DurationChain | None" = None  # one from which this differs so little that one Newton step solves it
    is_rough: bool = False

    def under(self, terms: Terms) -> "DurationChain":
        if terms == self.terms:
            return self
        if terms not in self._by_terms:
            self._by_terms[terms] = replace(self, terms=terms, near=self.near and self.near.under(terms))
        return self._by_terms[terms]

    @cached_property
    def _by_terms(self) -> "dict[Terms, DurationChain]":
        return {}

    @cached_property
    def by_slot(self) -> Floats:
        return self.layout.by_slot(self.chance)

    @cached_property
    def staying(self) -> Floats:
        """Each row's chance of being stayed in at all, which only a refit's unseen stays take from 1."""
        return self._by_row(self.by_slot) + self.never

    @cached_property
    def values(self) -> Floats:
        """By row. A row that can reach a loop that never ends and keeps paying has NaN."""
        if self.terms.time is not None:
            return np.asarray(self.over_time[-1])
        if self.terms.moves is not None:
            return self.values_within(self.terms.moves + self.layout.absorbing.has_goal)
        near = self.near or self
        start = np.zeros(len(self.never)) if self.near is None else np.nan_to_num(near.values)
        values = start + near._backward.solve((self.backup(start) - start) * ~near.is_trapped)
        return np.where(near.is_divergent, np.nan, values)

    def values_within(self, steps: int) -> Floats:
        values = np.zeros(len(self.never))
        for _ in range(steps):
            values = self.backup(values)
        return values

    def on_leaving(self, values: Floats) -> Floats:
        """For each slot, its moves' chances times what they are worth when they are made."""
        return self.layout.by_slot(self.chance * (self.arrival + self.terms.discount * (self.layout.onward @ values)))

    def backup(self, values: Floats) -> Floats:
        return self._of_staying + self._by_row(self._factor * self.on_leaving(values))

    def of_new_episode(self, values: Floats) -> Floats:
        new = self.layout.of_new(self.starts)
        return np.array([new[new != 0] @ values[new != 0]])

    @cached_property
    def visits(self) -> Floats:
        """How often a new episode enters each row, until it is trapped. The terms have no discount or horizon."""
        near = self.near or self
        start = np.zeros(len(self.never)) if self.near is None else near.visits
        onward = self.layout.onward.T @ (self.chance * (start * ~near.is_trapped)[self.layout.row])
        visits = start + near._forward.solve(self.layout.of_new(self.starts) + onward - start)
        return np.asarray(visits)

    @cached_property
    def mean_wait(self) -> Floats:
        """Of the stays that end."""
        return self._by_row(self.by_slot * (self.layout.slot_low + self.layout.slot_high) / 2)

    @cached_property
    def is_trapped(self) -> Flags:
        """Marks the rows from which no episode ever ends or comes to rest, if that leaves no sum."""
        if not self.terms.must_end:
            return np.zeros(len(self.never), bool)
        can_end = self.layout.by_row(self.chance * (self.layout.outcome < 0)) + self.never > _ROUNDING
        return ~can_reach(self._moves, can_end)

    @cached_property
    def is_reached(self) -> Flags:
        """By a new episode."""
        return can_reach(sp.csr_array((self.near or self)._moves.T), self.layout.of_new(self.starts) > 0)

    @cached_property
    def is_divergent(self) -> Flags:
        if not self.is_trapped.any():
            return self.is_trapped
        return can_reach(self._moves, self.is_trapped & (self.backup(np.zeros(len(self.never))) != 0))

    def grid(self, end: float, *, columns: int = 1, periods: int = 1) -> Grid:
        """Its steps fit whole into each of so many periods and, where they can, into the least step of the log."""
        numbers, (fewest, most) = (_ROUGH_NUMBERS, _ROUGH_STEPS) if self.is_rough else (_GRID_NUMBERS, _GRID_STEPS)
        steps = int(np.clip(numbers // (np.count_nonzero(self.by_slot) * columns + 1), fewest, most))
        ticks = end / self.terms.tick if self.terms.tick else math.inf
        if ticks <= steps and math.isclose(ticks, round(ticks)) and round(ticks) % periods == 0:
            periods = round(ticks)
        return Grid(end, periods * max(steps // periods, 1))

    @cached_property
    def over_time(self) -> Floats:
        """The values with each time of a grid left, by time and row."""
        grid, paid = self._grid_and_pay
        slots = self._slots_within(grid.end)
        into_slots, arrival, given_back = self._on_leaving_parts(slots)
        out_of_slots = sp.csr_array(self._of_rows(slots, self._factor[slots]).T)
        forcing = (self.entry + np.outer(paid, self.rate * self.staying))[..., None]
        renewal = Renewal(into_slots, out_of_slots, *self._bands_of(slots), self.layout.level)
        return renewal.solve(grid, forcing, lambda step: (arrival - given_back * paid[step])[:, None])[0][..., 0]

    def on_leaving_over_time(self) -> tuple[Curves, Ints]:
        """Like `on_leaving`, with each time left and less the pay that is given back. It is for some slots."""
        grid, paid = self._grid_and_pay
        slots = np.flatnonzero(self.by_slot)
        into_slots, arrival, given_back = self._on_leaving_parts(slots)
        heights = np.ascontiguousarray((into_slots @ self.over_time.T).T) + arrival - np.outer(paid, given_back)
        return Curves.of(grid, heights[..., None]), slots

    @cached_property
    def _grid_and_pay(self) -> tuple[Grid, Floats]:
        assert self.terms.time is not None
        grid = self.grid(self.terms.time)
        return grid, self.terms.time_paid(grid.times, grid.times)

    def _on_leaving_parts(self, slots: Ints) -> tuple[sp.csr_array, Floats, Floats]:
        """A stay is paid up to the horizon, and gives back the rest of that when it ends."""
        arrival = self.layout.by_slot(self.chance * self.arrival)[slots]
        given_back = self.by_slot[slots] * self.rate[slots // self.layout.width]
        return self._from_slots[slots] * self.terms.discount, arrival, given_back

    def flows(self, grid: Grid, entering: Floats, leaving: Floats | None = None, *, stride: int = 1) -> Flows:
        """Follow episodes forward, and give the totals at every `stride`-th time of the grid.

        `entering` has those that have come from outside, by time, row and column. `leaving` has those that were in a
        state already, by time and slot: how many have left it, for each unit of the slot's chance.
        """
        layout = self.layout
        slots = self._slots_within(grid.end) if leaving is None else np.flatnonzero(self.by_slot)
        into_rows = sp.csr_array(self._from_slots[slots].T)
        renewal = Renewal(self._of_rows(slots, np.ones(len(slots))), into_rows, *self._bands_of(slots), -layout.level)
        if leaving is not None:
            entering = entering + (into_rows @ leaving[:, slots].T).T[..., None]
        entered, curves = renewal.solve(grid, entering)
        lags = Lags.of(*self._bands_of(slots), grid)
        left, paid = np.zeros((2, *entered[::stride].shape))
        adders = [
            sp.csr_array(self._of_rows(slots, each[slots]).T)
            for each in (self.by_slot, layout.by_slot(self.chance * self.arrival))
        ]
        for number, step in enumerate(range(0, grid.steps + 1, stride)):
            gone = curves.means(np.arange(len(slots)), lags, step)
            if leaving is not None:
                gone += leaving[step, slots, None]
            left[number], paid[number] = (adder @ gone for adder in adders)
        return Flows(entered[::stride], left + (1 - self.staying)[:, None] * entered[::stride], paid)

    def _bands_of(self, slots: Ints) -> tuple[Floats, Floats]:
        return self.layout.slot_low[slots], self.layout.slot_high[slots]

    def _slots_within(self, end: float) -> Ints:
        return np.flatnonzero((self.by_slot != 0) & (self.layout.slot_low <= end * (1 + ROUNDING)))

    @cached_property
    def _from_slots(self) -> sp.csr_array:
        return self.layout.carried(self.chance, self.layout.slot, len(self.by_slot))

    def _of_rows(self, slots: Ints, weights: Floats) -> sp.csr_array:
        """Gives each slot the figure of its row, times its weight."""
        entries = (weights, slots // self.layout.width, np.arange(len(slots) + 1))
        return sp.csr_array(entries, (len(slots), len(self.never)))

    def _by_row(self, of_slots: Floats) -> Floats:
        return np.asarray(of_slots.reshape(len(self.never), -1).sum(axis=1))

    @cached_property
    def _factor(self) -> Floats:
        return self.terms.factor(self.layout.slot_low, self.layout.slot_high)

    @cached_property
    def _of_staying(self) -> Floats:
        time = self._by_row(self.by_slot * self.terms.time_paid(self.layout.slot_low, self.layout.slot_high))
        return self.entry + self.rate * (time + self.never * self.terms.time_for_ever)

    @cached_property
    def _moves(self) -> sp.csr_array:
        weight = self.chance * self._factor[self.layout.slot] * self.terms.discount
        moves = self.layout.carried(weight, self.layout.row, len(self.never))
        moves.eliminate_zeros()
        return moves

    @cached_property
    def _until_trapped(self) -> sp.csr_array:
        return sp.csr_array(sp.diags_array(~self.is_trapped * 1.0) @ self._moves)

    @cached_property
    def _backward(self) -> BlockSolver:
        return BlockSolver(self._until_trapped, self.layout.level)

    @cached_property
    def _forward(self) -> BlockSolver:
        return BlockSolver(sp.csr_array(self._until_trapped.T), -self.layout.level)
