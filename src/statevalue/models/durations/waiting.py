"""What is ahead of the open episodes, given how long each has waited and how old it was on entering its state.

It is worked out at probes, which are some waits in each row. An episode lies between two waits and two rows.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from statevalue._support.arrays import Columns, Floats, Ints, first_of_runs, packed, ratio, sum_by, unpacked
from statevalue.logs.schema.time_spec import TimeSpec
from statevalue.logs.steps import Steps
from statevalue.models.durations.bands import ROUNDING, share_outlasted
from statevalue.models.durations.chain import DurationChain, Terms
from statevalue.models.durations.layout import Layout
from statevalue.models.durations.renewal import Grid, Lags
from statevalue.models.durations.sojourns import waited

# For speed. A state's probes are at as many waits as make so many probes in all, within these limits.
_PROBES, _WAITS = 4_000, (16, 96)


class Ahead(NamedTuple):
    """For each probe."""

    value: Floats
    time: Floats  # discounted, in the state that it is in


@dataclass
class _Pairs(Columns):
    """Each probe with each band that it has not outlasted. The waits count from now."""

    probe: Ints
    slot: Ints
    share: Floats  # of the band, that is still ahead
    low: Floats
    high: Floats


class Waiting:
    def __init__(self, layout: Layout, last_steps: Steps, time_spec: TimeSpec, profile: Ints | int = 0) -> None:
        assert last_steps.elapsed is not None
        self._layout = layout
        self._by_terms: dict[Terms, tuple[sp.csr_array, sp.csr_array]] = {}
        self._by_grid: dict[Grid, tuple[_Pairs, Lags]] = {}
        has_moved = last_steps.outcome >= 0  # and was then watched no longer
        self.state = np.where(has_moved, last_steps.outcome, last_steps.state)
        self.waited = waited(last_steps.elapsed, time_spec) * ~has_moved
        age = layout.usual_age[self.state] if last_steps.age is None else last_steps.age
        age = np.where(np.isnan(age), layout.usual_age[self.state], age + has_moved * np.nan_to_num(last_steps.elapsed))

        most = int(np.clip(_PROBES // layout.rows_of_state[np.unique(self.state)].sum(), *_WAITS))
        waits, below, further = _chosen_waits(self.state, self.waited, most)
        row, older = layout.rows_at(self.state, age, profile)
        self.own_row = row  # of each episode
        # A state's waits are adjacent, so each row has room for all of its own.
        first_wait = np.full(layout.size, len(waits))
        np.minimum.at(first_wait, self.state, below)
        own = below - first_wait[self.state]
        corners = [(row + (older > 0) * a) * most + own + (further > 0) * b for a in (0, 1) for b in (0, 1)]
        is_probe = np.zeros(len(layout.state) * most, bool)
        for corner in corners:
            is_probe[corner] = True
        self._probe = (np.cumsum(is_probe, dtype=np.int32) - 1)[np.column_stack(corners)]
        self._weight = np.column_stack([a * b for a in (1 - older, older) for b in (1 - further, further)])
        self.row, own = np.divmod(np.flatnonzero(is_probe), most)
        self.wait = waits[first_wait[layout.state[self.row]] + own]
        self.outlasted = self.wait + time_spec.tick / 2

    def mixture(self, chain: DurationChain) -> sp.csr_array:
        """Each episode's weights on the probes. A row counts for less, the less likely the wait is in it."""
        weight = self._weight.reshape(-1, 2, 2)
        of_rows = (weight * self.lasting(chain)[self._probe].reshape(-1, 2, 2)).sum(axis=2, keepdims=True)
        weight = ratio(weight, weight.sum(axis=2, keepdims=True)) * (
            of_rows + 1e-12 * weight.sum(axis=2, keepdims=True)
        )
        weight /= weight.sum(axis=(1, 2), keepdims=True)
        entries = (weight.ravel(), self._probe.ravel(), 4 * np.arange(len(weight) + 1))
        mixture = sp.csr_array(entries, (len(weight), len(self.row)), copy=True)
        mixture.eliminate_zeros()
        return mixture

    def lasting(self, chain: DurationChain) -> Floats:
        """The chance of waiting as long as each probe."""
        return np.asarray(self._still_ahead @ chain.by_slot + chain.never[self.row])

    def ahead(self, chain: DurationChain) -> Ahead:
        terms, lasting = chain.terms, self.lasting(chain)
        factors, times = self._discounted(terms)
        for_ever = terms.time_for_ever if terms.time is None else terms.time_paid(*np.full((2, 1), terms.time))
        time = ratio(times @ chain.by_slot + chain.never[self.row] * for_ever, lasting)
        if terms.time is not None:
            value = ratio(self._on_leaving_in_time(chain), lasting) + chain.rate[self.row] * for_ever
        else:
            values = chain.values if terms.moves is None else chain.values_within(self.steps_after(chain, terms.moves))
            value = ratio(factors @ chain.on_leaving(values), lasting) + chain.rate[self.row] * time
        kept, paid = self.unseen(chain)
        return Ahead(value * kept + paid, time * kept)

    def unseen(self, chain: DurationChain) -> tuple[Floats, Floats]:
        """Return the share of each probe that a refit's unseen stays leave, and what those pay."""
        place = self._layout.state[self.row], self.first_slot % self._layout.width
        each = 1 / (chain.at_risk[self.first_slot] + 1)
        to_goal = chain.unseen_goals[place] * each
        return 1 - chain.unseen_ends[place] * each - to_goal, to_goal * chain.best_ending

    def leaving(self, chain: DurationChain, grid: Grid, episodes: Floats) -> Floats:
        """For `DurationChain.flows`, with so many episodes at each probe."""
        pairs, slots = self._pairs, len(chain.by_slot)
        mass = ratio(episodes, self.lasting(chain))[pairs.probe] * pairs.share
        is_point = pairs.high - pairs.low <= ROUNDING * grid.spacing
        slope = ratio(mass, np.where(is_point, 0.0, pairs.high - pairs.low))

        def from_then_on(time: Floats, amounts: Floats) -> Floats:
            step = np.ceil(np.minimum(time / grid.spacing, grid.steps + 1) * (1 - ROUNDING)).astype(np.intp)
            by_step = sum_by(step * slots + pairs.slot, amounts, (grid.steps + 2) * slots)
            return np.cumsum(by_step.reshape(-1, slots)[:-1], axis=0)

        # What has left a band rises along a ramp from one of its ends to the other.
        slopes = from_then_on(pairs.low, slope) - from_then_on(pairs.high, slope)
        levels = from_then_on(pairs.low, mass * is_point - slope * pairs.low)
        return np.asarray(grid.times[:, None] * slopes + levels + from_then_on(pairs.high, slope * pairs.high))

    def first_moves(self, chain: DurationChain, episodes: Floats) -> tuple[Floats, Floats]:
        """With so many episodes at each probe: how many make each move next, and how many stay in each row for ever."""
        each = ratio(episodes, self.lasting(chain))
        return chain.chance * (each @ self._still_ahead)[chain.layout.slot], chain.never * sum_by(
            self.row, each, len(chain.never)
        )

    @cached_property
    def first_slot(self) -> Ints:
        """Each probe's first slot that it has not outlasted, or its row's last."""
        width = self._layout.width
        return np.asarray(self.row * width + np.minimum((self._outlasted == 1).sum(axis=1), width - 1))

    @cached_property
    def share_of_first(self) -> Floats:
        """How much of that slot's band it has outlasted."""
        return self._outlasted[np.arange(len(self.row)), self.first_slot % self._layout.width]

    @staticmethod
    def steps_after(chain: DurationChain, moves: int) -> int:
        """The stay that is under way is the horizon's first step, if it can still pay."""
        return moves - bool(chain.rate.any() or chain.arrival.any())

    @cached_property
    def _outlasted(self) -> Floats:
        layout = self._layout
        state = layout.state[self.row]
        low, high, wait = layout.low[state], layout.high[state], self.outlasted[:, None]
        return share_outlasted(low, high, wait)

    @cached_property
    def _pairs(self) -> _Pairs:
        layout = self._layout
        is_used = layout.by_slot(np.ones(len(layout.slot))).reshape(-1, layout.width) > 0
        probe, band = np.nonzero((self._outlasted < 1) & is_used[self.row])
        slot = self.row[probe] * layout.width + band
        low = np.maximum(layout.slot_low[slot], self.outlasted[probe]) - self.wait[probe]
        return _Pairs(probe, slot, 1 - self._outlasted[probe, band], low, layout.slot_high[slot] - self.wait[probe])

    def _over_slots(self, amounts: Floats) -> sp.csr_array:
        pairs = self._pairs
        return sp.csr_array(
            (pairs.share * amounts, (pairs.probe, pairs.slot)), (len(self.row), len(self._layout.slot_low))
        )

    @cached_property
    def _still_ahead(self) -> sp.csr_array:
        return self._over_slots(np.ones(1))

    def _discounted(self, terms: Terms) -> tuple[sp.csr_array, sp.csr_array]:
        """Each probe's weights on the slots: for what follows, and for the time until then."""
        if terms not in self._by_terms:
            low, high = self._pairs.low, self._pairs.high
            time = terms.time_paid(low, high)
            if terms.time is not None:
                end = np.full(len(low), terms.time)
                within = share_outlasted(low, high, end)
                time = terms.time_paid(np.minimum(low, end), np.minimum(high, end))
                time = within * time + (1 - within) * terms.time_paid(end, end)
            self._by_terms = {terms: (self._over_slots(terms.factor(low, high)), self._over_slots(time))}
        return self._by_terms[terms]

    def _on_leaving_in_time(self, chain: DurationChain) -> Floats:
        if not chain.by_slot.any():
            return np.zeros(len(self.row))
        curves, slots = chain.on_leaving_over_time()
        grid = curves.grid
        if grid not in self._by_grid:
            pairs = self._pairs.take(self._pairs.low <= grid.end * (1 + ROUNDING))
            self._by_grid = {grid: (pairs, Lags.of(pairs.low, pairs.high, grid))}
        pairs, lags = self._by_grid[grid]
        place = np.zeros(len(chain.by_slot), np.intp)
        place[slots] = np.arange(len(slots))
        weight = pairs.share * chain.terms.factor(pairs.low, pairs.high) * (chain.by_slot != 0)[pairs.slot]
        return sum_by(pairs.probe, weight * curves.means(place[pairs.slot], lags, grid.steps)[:, 0], len(self.row))


def _chosen_waits(state: Ints, wait: Floats, most: int) -> tuple[Floats, Ints, Floats]:
    """Return some of each state's waits, the one below each episode's, and the weight of the one above."""
    keys = packed(state, wait.astype(np.float32).view(np.int32))
    ordered = np.sort(keys)
    distinct = ordered[first_of_runs(ordered)]
    chosen = []
    for own in np.split(distinct, np.flatnonzero(first_of_runs(distinct >> 32))[1:]):
        if len(own) > most:  # half go by rank and half by length, as values change fastest at either end
            lengths = _waits_of(own)
            by_length = np.searchsorted(lengths, np.linspace(lengths[0], lengths[-1], most // 2)[:-1])
            own = own[np.union1d(np.linspace(0, len(own) - 1, most // 2).astype(np.intp), by_length)]
        chosen.append(own)
    probes = np.concatenate(chosen)
    below = np.searchsorted(probes, keys, "right") - 1
    waits = _waits_of(probes)
    further = ratio(_waits_of(keys) - waits[below], np.append(np.diff(waits), 0)[below])
    return waits, below, further


def _waits_of(keys: Ints) -> Floats:
    return unpacked(keys)[1].astype(np.int32).view(np.float32).astype(np.float64)
