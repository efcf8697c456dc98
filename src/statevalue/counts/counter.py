"""How often each transition happened, and what it paid."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from statevalue.arrays import Columns, Floats, Ints, grown, ratio
from statevalue.key_index import KeyIndex
from statevalue.logs.steps import CUT, Steps

_ROWS_IN_CACHE = 1 << 14


@dataclass
class Transitions(Columns):
    """One entry for each distinct pair of state and outcome. Nothing here depends on the discount."""

    state: Ints
    outcome: Ints
    count: Floats
    mean: Floats  # of the reward
    spread: Floats  # the sum of the reward's squared deviations from that mean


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
        keys = state.astype(np.int64) << 32
        keys |= outcome - CUT
        known = len(self)
        entry, first = self._index.add(keys.view(np.uint64))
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
        keys = self._index.keys.view(np.int64)
        origin, count, total, squares = self._sums[: len(self)].T
        shift = ratio(total, count)
        with np.errstate(over="ignore", invalid="ignore"):
            spread = np.maximum(squares - shift * total, 0.0)
        state, outcome = (keys >> 32).astype(np.int32), keys.astype(np.int32) + np.int32(CUT)
        return Transitions(state, outcome, count.copy(), origin + shift, spread)


def count_steps(batches: Iterable[Steps]) -> Transitions:
    counter = Counter()
    for steps in batches:
        counter.add(steps.state, steps.outcome, steps.reward, steps.count)
    return counter.transitions()
