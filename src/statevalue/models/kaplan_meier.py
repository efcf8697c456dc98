"""Lets the steps that are still waiting count. They are slow ones, so the finished steps alone are too often quick.

Each waiting step is shared among its state's finished steps that took at least as long (Kaplan and Meier; with several
ways on, Aalen and Johansen). The slowest of those are too few for that. Among them, a step is taken to finish at a
constant rate, which also says how long one may take that has outwaited them all.
"""

from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from statevalue._support.arrays import Flags, Floats, Ints, first_of_runs, ratio, sum_by
from statevalue.counts.transitions import BAND_BITS, Transitions, bands_of, start_of
from statevalue.logs.steps import SURVIVED, Steps

Timed = TypeVar("Timed", Steps, Transitions)

# A judgement. The exponential tail is fitted to the slowest √n of a state's n moves, or this share if that is fewer.
_LARGEST_TAIL = 0.2
_ROUNDING = 1e-9
_NO_TAIL = (1 << BAND_BITS) - 1


class Place(NamedTuple):
    """Where some steps stand among those of their states."""

    cell: Ints
    is_move: Flags
    is_waiting: Flags
    overdue: Floats  # the time taken beyond the start of the tail


class KaplanMeier:
    """A cell is a state and a band of elapsed time. Each state's tail is one cell, its last."""

    def __init__(self, transitions: Transitions, size: int) -> None:
        assert transitions.elapsed is not None
        self._size = size
        is_move, is_waiting = _kinds(transitions)
        timed = transitions.take(is_move | is_waiting)
        self._tail = _tail_bands(transitions.take(is_move), size)
        # A little before its band, so that every move in it took some time there.
        self._tail_start = np.where(self._tail < _NO_TAIL, 0.98 * start_of(self._tail % _NO_TAIL), np.inf)
        self._keys = np.append(np.unique(self._key(timed)), np.iinfo(np.int64).max)  # the last takes all other steps
        self.state: Ints = np.append(self._keys[:-1] >> BAND_BITS, size)

        place = self.place(transitions)
        count = transitions.count
        self.moves, self.waits = (self.sum(place, count * which) for which in (place.is_move, place.is_waiting))
        passed_on = ratio(self.waits, self.from_here_on(self.moves + self.waits) - self.waits)
        growth = np.log1p(passed_on * (self.from_here_on(self.moves) > 0))
        self.weight = np.exp(self._up_to_here(growth))  # of a move in each cell
        self.km_weight = self.weight * ratio(self.by_state(self.moves), self.by_state(self.weight * self.moves), 1.0)
        self._mass_ahead = self.from_here_on(self.weight * self.moves)
        self._usual_time = ratio(
            self.sum(place, np.where(place.is_move, count * transitions.elapsed, 0.0)), self.moves, np.inf
        )
        self.is_tail: Flags = np.roll(first_of_runs(self.state), -1) & (self.moves > 0)
        in_tail = self.sum(place, count * place.overdue * place.is_move)
        self.stretch = 1 + ratio(self.sum(place, count * place.overdue * place.is_waiting), in_tail)

    def place(self, steps: Steps | Transitions) -> Place:
        assert steps.elapsed is not None
        is_move, is_waiting = _kinds(steps)
        keys = self._key(steps)
        cell = np.searchsorted(self._keys, keys)
        is_timed = (is_move | is_waiting) & (self._keys[cell] == keys)
        in_tail = is_timed & (keys & _NO_TAIL == self._tail[steps.state])
        overdue = np.where(in_tail, steps.elapsed - self._tail_start[steps.state], 0.0)
        return Place(np.where(is_timed, cell, len(self._keys) - 1), is_move & is_timed, is_waiting & is_timed, overdue)

    def reweighted(self, steps: Timed, km_weight: Floats) -> Timed:
        """Give each move the Kaplan-Meier weight of its cell."""
        place = self.place(steps)
        return replace(steps, km_weight=np.where(place.is_move, km_weight[place.cell], 1.0))

    def first_ahead(self, place: Place, elapsed: Floats) -> Ints:
        """Return the first cell whose moves a waiting step has not outlasted. It may have, in its own band."""
        has_outlasted = (elapsed > self._usual_time[place.cell] * (1 + _ROUNDING)) & ~self.is_tail[place.cell]
        return np.asarray(place.cell + (place.is_waiting & has_outlasted))

    def mean_ahead(self, moves: Transitions, place: Place, amounts: Floats) -> Floats:
        """Return, for each cell, the mean over the moves that took at least as long. `place` is that of the moves."""
        total = self.sum(place, np.where(place.is_move, moves.count * amounts, 0.0))
        return ratio(self.from_here_on(self.weight * total), self._mass_ahead, np.nan)

    def sum(self, place: Place, amounts: Floats) -> Floats:
        return sum_by(place.cell, amounts, len(self._keys))

    def by_state(self, amounts: Floats) -> Floats:
        """Give each cell the sum over its state's."""
        return sum_by(self.state, amounts, 0)[self.state]

    def from_here_on(self, amounts: Floats) -> Floats:
        """Give each cell the sum over itself and its state's later ones."""
        return _from_here_on(amounts, self.state)

    def _up_to_here(self, amounts: Floats) -> Floats:
        return _from_here_on(amounts[::-1], self.state[::-1])[::-1]

    def _key(self, steps: Steps | Transitions) -> Ints:
        assert steps.elapsed is not None
        band = np.minimum(bands_of(steps.elapsed), self._tail[steps.state])
        return np.asarray(steps.state.astype(np.int64) << BAND_BITS | band)


def _kinds(steps: Steps | Transitions) -> tuple[Flags, Flags]:
    assert steps.elapsed is not None
    is_timed = np.isfinite(steps.elapsed)
    return is_timed & (steps.outcome >= 0), is_timed & (steps.outcome == SURVIVED)


def _from_here_on(amounts: Floats, group: Ints) -> Floats:
    """Doubling keeps each group's rounding to itself, as differences of one running sum would not."""
    sums = amounts.astype(np.float64)
    reach = 1
    while (is_same := group[reach:] == group[:-reach]).any():
        sums[:-reach] += np.where(is_same, sums[reach:], 0.0)
        reach *= 2
    return sums


def _tail_bands(moves: Transitions, size: int) -> Ints:
    assert moves.elapsed is not None
    tail = np.full(size, _NO_TAIL)
    keys, cell = np.unique(moves.state.astype(np.int64) << BAND_BITS | bands_of(moves.elapsed), return_inverse=True)
    state = keys >> BAND_BITS
    count = sum_by(cell, moves.count, 0)
    in_all = sum_by(state, count, 0)[state]
    # The rate often falls with the wait, so the tail has to be an ever smaller share as the log grows.
    could_start = np.flatnonzero(_from_here_on(count, state) >= np.minimum(_LARGEST_TAIL * in_all, np.sqrt(in_all)))
    if could_start.size:
        last = could_start[np.roll(first_of_runs(state[could_start]), -1)]
        tail[state[last]] = keys[last] & _NO_TAIL
    return tail
