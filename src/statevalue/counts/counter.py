"""How often each transition happened, and what it paid."""

from dataclasses import dataclass

import numpy as np

from statevalue._support.arrays import Columns, Floats, Ints, grown, ratio, sum_by
from statevalue._support.key_index import KeyIndex
from statevalue.logs.steps import CUT, Steps

_ROWS_IN_CACHE, _SORTED_AT_ONCE = 1 << 14, 3_500_000


@dataclass
class Transitions(Columns):
    """One entry for each distinct pair of state and outcome. Nothing here depends on the discount."""

    state: Ints
    outcome: Ints
    count: Floats
    mean: Floats  # of the reward
    spread: Floats  # the sum of the reward's squared deviations from that mean


def _packed(state: Ints, outcome: Ints) -> Ints:
    keys = state.astype(np.int64)
    keys <<= 32
    keys |= outcome - CUT
    return keys


def _unpacked(keys: Ints) -> tuple[Ints, Ints]:
    return (keys >> 32).astype(np.int32), keys.astype(np.int32) + np.int32(CUT)


class Counter:
    """Adds up steps, batch by batch."""

    def __init__(self) -> None:
        self._index = KeyIndex()
        # For each transition: its first reward, its count, and the sum and sum of squares of rewards about that
        # first one, which keeps the spread accurate for rewards near 1e9. The four share a cache line.
        self._sums: Floats = np.zeros((0, 4))

    def __len__(self) -> int:
        return self._index.size

    def add(
        self, state: Ints, outcome: Ints, reward: Floats, count: Floats | None = None, spread: Floats | None = None
    ) -> Ints:
        """Return the number of each step's transition."""
        known = len(self)
        entry, first = self._index.add(_packed(state, outcome).view(np.uint64))
        self._sums = grown(self._sums, len(self))
        self._sums[known : len(self), 0] = reward[first]
        flat = self._sums.reshape(-1)
        with np.errstate(over="ignore"):
            for start in range(0, len(entry), _ROWS_IN_CACHE):
                piece = slice(start, start + _ROWS_IN_CACHE)
                place = entry[piece] * np.intp(4)
                deviation = reward[piece] - flat.take(place)
                weighted = deviation if count is None else count[piece] * deviation
                np.add.at(flat[1:], place, 1.0 if count is None else count[piece])
                np.add.at(flat[2:], place, weighted)
                np.add.at(flat[3:], place, weighted * deviation)
        if spread is not None:
            np.add.at(self._sums[:, 3], entry, spread)
        return entry

    def transitions(self) -> Transitions:
        origin, count, total, squares = self._sums[: len(self)].T
        shift = ratio(total, count)
        with np.errstate(over="ignore", invalid="ignore"):
            spread = np.maximum(squares - shift * total, 0.0)
        return Transitions(*_unpacked(self._index.keys.view(np.int64)), count.copy(), origin + shift, spread)


class QuickCounter:
    """Counts enough for values, though not for error bars: rewards are kept by state, with no spread.

    A step then has no entry to look up, and transitions can be counted by sorting, three times as fast.
    """

    def __init__(self, *, reward_on_arrival: bool) -> None:
        self._reward_on_arrival = reward_on_arrival
        self._keys: Ints = np.zeros(0, np.int64)
        self._count: Floats = np.zeros(0)
        self._paid: Floats = np.zeros(0)
        self._waiting: list[Ints] = []
        self._steps_waiting = 0

    def add(self, steps: Steps) -> None:
        self._paid = grown(self._paid, int(steps.state.max(initial=0)) + 1)
        np.add.at(self._paid, steps.state, steps.reward)
        self._waiting.append(_packed(steps.state, steps.outcome))
        self._steps_waiting += len(steps)
        if self._steps_waiting >= max(_SORTED_AT_ONCE, len(self._keys)):
            self._merge()

    def _merge(self) -> None:
        keys, self._waiting, self._steps_waiting = np.concatenate([self._keys[:0], *self._waiting]), [], 0
        keys.sort()
        starts = _run_starts(keys)
        count = np.append(self._count, np.diff(starts, append=len(keys)))
        keys = np.append(self._keys, keys[starts])
        order = np.argsort(keys, kind="stable")  # two sorted runs, which it merges in one pass
        starts = _run_starts(keys := keys[order])
        self._keys, self._count = (
            keys[starts],
            np.diff(np.append(0, np.cumsum(count[order]))[np.append(starts, len(keys))]),
        )

    def transitions(self) -> Transitions:
        self._merge()
        state, outcome = _unpacked(self._keys)
        pays = outcome >= 0 if self._reward_on_arrival else 1.0
        mean = ratio(self._paid, sum_by(state, self._count * pays, len(self._paid)))
        return Transitions(state, outcome, self._count, mean[state] * pays, np.full(len(state), np.nan))


def _run_starts(ordered: Ints) -> Ints:
    return np.flatnonzero(np.append(len(ordered) > 0, ordered[1:] != ordered[:-1]))


def count_steps(steps: Steps) -> Transitions:
    counter = Counter()
    counter.add(steps.state, steps.outcome, steps.reward, steps.count)
    return counter.transitions()
