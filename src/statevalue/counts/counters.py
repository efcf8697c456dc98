"""Adds steps up by transition, a batch at a time."""

import numpy as np

from statevalue._support.arrays import Flags, Floats, Ints, grown, ratio, sum_by
from statevalue._support.key_index import KeyIndex
from statevalue.counts.transitions import Transitions
from statevalue.logs.steps import CUT, Steps
from statevalue.storage.packing import Fields

_ROWS_IN_CACHE = 1 << 14
_SORTED_AT_ONCE = 3_500_000
_NO_REWARD = 1 << 31  # a bit of a key that no outcome uses

# The columns of `HashCounter`'s sums, which share a cache line.
_SUMS = ("first_reward", "count", "total", "squares")
_FIRST_REWARD, _COUNT, _TOTAL, _SQUARES = range(len(_SUMS))


def _keys_of(state: Ints, outcome: Ints, has_reward: Flags | None) -> Ints:
    keys = state.astype(np.int64)
    keys <<= 32
    keys |= outcome - CUT
    if has_reward is not None:
        keys[~has_reward] |= _NO_REWARD
    return keys


def _parts_of(keys: Ints) -> tuple[Ints, Ints, Flags]:
    state = (keys >> 32).astype(np.int32)
    outcome = (keys & (_NO_REWARD - 1)).astype(np.int32) + np.int32(CUT)
    return state, outcome, np.equal(keys & _NO_REWARD, 0)


class HashCounter:
    """Keeps each transition's own mean reward and spread, so it can add up counts as well as steps.

    Rewards are summed less the transition's first one, which keeps the spread accurate for rewards near 1e9.
    """

    def __init__(self) -> None:
        self._index = KeyIndex()
        self._sums: Floats = np.zeros((0, len(_SUMS)))

    def add(self, steps: Steps) -> None:
        self._add(_keys_of(steps.state, steps.outcome, steps.has_reward), steps.reward, steps.weight)

    def add_transitions(self, transitions: Transitions) -> None:
        keys = _keys_of(transitions.state, transitions.outcome, transitions.has_reward)
        entry = self._add(keys, transitions.reward, transitions.count)
        if transitions.spread is not None:
            np.add.at(self._sums[:, _SQUARES], entry, transitions.spread)

    def transitions(self) -> Transitions:
        first_reward, count, total, squares = self._sums[: self._index.size].T
        shift = ratio(total, count)
        with np.errstate(over="ignore", invalid="ignore"):
            spread = np.maximum(squares - shift * total, 0.0)
        return Transitions(*_parts_of(self._index.keys.view(np.int64)), count.copy(), first_reward + shift, spread)

    def to_fields(self) -> Fields:
        state, outcome, has_reward = _parts_of(self._index.keys.view(np.int64))
        sums = dict(zip(_SUMS, self._sums[: self._index.size].T, strict=True))
        return {"state": state, "outcome": outcome, "has_reward": has_reward, **sums}

    def restore(self, fields: Fields) -> None:
        self._index = KeyIndex()
        self._index.add(_keys_of(fields["state"], fields["outcome"], fields["has_reward"]).view(np.uint64))
        self._sums = np.column_stack([fields[name] for name in _SUMS])

    def _add(self, keys: Ints, reward: Floats, count: Floats | None) -> Ints:
        """Return the number of each key's entry."""
        known = self._index.size
        entry, first = self._index.add(keys.view(np.uint64))
        self._sums = grown(self._sums, self._index.size)
        self._sums[known : self._index.size, _FIRST_REWARD] = reward[first]
        flat = self._sums.reshape(-1)
        with np.errstate(over="ignore"):
            for start in range(0, len(entry), _ROWS_IN_CACHE):
                piece = slice(start, start + _ROWS_IN_CACHE)
                place = entry[piece] * np.intp(len(_SUMS))
                weight: Floats | float = 1.0
                if count is not None:
                    weight = count[piece]
                deviation = reward[piece] - flat.take(place)
                weighted = weight * deviation
                np.add.at(flat[_COUNT:], place, weight)
                np.add.at(flat[_TOTAL:], place, weighted)
                np.add.at(flat[_SQUARES:], place, weighted * deviation)
        return entry


class SortCounter:
    """Counts single steps by sorting, three times as fast. Rewards are kept by state, and with no spread.

    That is all that values need. Error bars find the spread by replaying the steps.
    """

    def __init__(self) -> None:
        self._keys: Ints = np.zeros(0, np.int64)
        self._count: Floats = np.zeros(0)
        self._waiting: list[Ints] = []
        self._steps_waiting = 0
        # Rewards are summed less one of the state's own, so that a reward that never varies stays exact.
        self._origin: Floats = np.zeros(0)
        self._total: Floats = np.zeros(0)

    def add(self, steps: Steps) -> None:
        if steps.has_reward is None:
            self._add_rewards(steps.state, steps.reward)
        else:
            self._add_rewards(steps.state[steps.has_reward], steps.reward[steps.has_reward])
        self._waiting.append(_keys_of(steps.state, steps.outcome, steps.has_reward))
        self._steps_waiting += len(steps)
        if self._steps_waiting >= max(_SORTED_AT_ONCE, len(self._keys)):
            self._merge()

    def transitions(self) -> Transitions:
        self._merge()
        state, outcome, has_reward = _parts_of(self._keys)
        size = max(int(state.max(initial=0)) + 1, len(self._total))
        self._make_room(size)
        shift = ratio(self._total[:size], sum_by(state, self._count * has_reward, size))
        mean = self._origin[:size] + shift
        return Transitions(state, outcome, has_reward, self._count, np.where(has_reward, mean[state], 0.0), None)

    def _make_room(self, states: int) -> None:
        self._origin = grown(self._origin, states, np.nan)
        self._total = grown(self._total, states)

    def _add_rewards(self, state: Ints, reward: Floats) -> None:
        self._make_room(int(state.max(initial=0)) + 1)
        state = state.astype(np.intp)  # once, and not within each lookup
        origin = self._origin.take(state)
        new = np.flatnonzero(np.isnan(origin))
        self._origin[state[new]] = reward[new]
        origin[new] = self._origin.take(state[new])
        with np.errstate(over="ignore"):
            np.add.at(self._total, state, np.subtract(reward, origin, out=origin))

    def _merge(self) -> None:
        if not self._waiting:
            return
        new_keys = np.concatenate(self._waiting)
        self._waiting = []
        self._steps_waiting = 0
        new_keys.sort()
        starts = _run_starts(new_keys)
        count = np.append(self._count, np.diff(starts, append=len(new_keys)))
        keys = np.append(self._keys, new_keys[starts])
        order = np.argsort(keys, kind="stable")  # two sorted runs, which it merges in one pass
        keys = keys[order]
        starts = _run_starts(keys)
        running_count = np.append(0, np.cumsum(count[order]))
        self._keys = keys[starts]
        self._count = np.diff(running_count[np.append(starts, len(keys))])


def _run_starts(ordered: Ints) -> Ints:
    return np.flatnonzero(np.append(len(ordered) > 0, ordered[1:] != ordered[:-1]))


def count_steps(steps: Steps) -> Transitions:
    counter: HashCounter | SortCounter = SortCounter()
    if steps.weight is not None:
        counter = HashCounter()
    counter.add(steps)
    return counter.transitions()
