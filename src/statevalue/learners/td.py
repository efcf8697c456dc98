"""Temporal-difference learning."""

from typing import Any

import numpy as np

from statevalue._support.arrays import Array, Flags, Floats, Ints, grown
from statevalue._support.compiled import borrowing_kernel, entry_point, inlined, kernel, prefetch
from statevalue.errors import check_choice, check_fraction
from statevalue.learners.linear import LinearLearner
from statevalue.learners.pace import (
    DECAY,
    DISCOUNT,
    LARGEST_GUESS,
    PACE_SIZE,
    STEP_SIZE,
    advance,
    is_credible,
    new_pace,
)
from statevalue.learners.spaces import Phi
from statevalue.learners.stream import Stream

_SCALE, _PENDING, _TRACED, _LARGEST_NORM, _REPLACING = range(PACE_SIZE, PACE_SIZE + 5)
_UNSEEN, _SEEN, _FRESH = 0, 1, 5  # a feature's age counts down from fresh, and at `seen` its trace is dropped

_SMALLEST_SCALE = 1e-4  # lazy sums lose this share of their digits; a dropped trace is below its cube
_DEFAULT_STEP = 0.05


class TD(LinearLearner):
    """TD(λ): z ← γλz + φ(s), then w ← w + α[r + γφ(s′)ᵀw − φ(s)ᵀw]z.

    `traces="replacing"` sets a feature's trace to its value in place of adding. The step α is `step_size`, or
    c₀c₁ / (i + c₁) in episode i with c₁ = `step_decay`. By default it is 0.05 over the largest ‖φ‖² so far.
    A step costs O(active features), however many features there are.
    """

    def __init__(
        self,
        *,
        discount: float,
        features: Any = None,
        trace_decay: float = 0.0,
        traces: str = "accumulating",
        step_size: float | None = None,
        step_decay: float | None = None,
        initial: Any = None,
    ) -> None:
        check_choice("traces", traces, ("accumulating", "replacing"))
        self.trace_decay, self.traces = check_fraction("trace-decay", trace_decay), traces
        self.step_size, self.step_decay = step_size, step_decay
        super().__init__(discount, features, initial)

    @property
    def follows_order(self) -> bool:
        return self.trace_decay > 0

    def _start(self) -> None:
        self._pace = new_pace(self.discount, self.discount * self.trace_decay, self.step_size, self.step_decay, 5)
        self._pace[_SCALE], self._pace[_REPLACING] = 1.0, self.traces == "replacing"
        # For each feature u and z̃, where the weight is u + z̃·pending and the trace is z̃·scale.
        self._table, self._age, self._traced = np.zeros(0), np.zeros(0, np.uint8), np.zeros(0, np.int32)

    def _grow(self, known: int, guess: Floats) -> None:
        size = known + len(guess)
        self._table, self._age = grown(self._table, 2 * size), grown(self._age, size)
        self._traced = grown(self._traced, size)
        self._table[2 * known : 2 * size : 2] = guess
        self._pace[LARGEST_GUESS] = max(self._pace[LARGEST_GUESS], np.abs(guess).max())

    def _step(self, row: int, outcome: int, reward: float, starts: bool) -> None:
        indptr, indices, data = self.space.phi
        step = _direct or _find_direct(self)
        if not step(
            self._table, self._age, self._traced, self._pace, indptr, indices, data, row, outcome, reward, starts
        ):
            raise self._diverged(self.step_size)

    def _run(self, stream: Stream, phi: Phi) -> int:
        steps = stream.state, stream.outcome, np.array(stream.reward), stream.starts
        if not _many_steps(self._table, self._age, self._traced, self._pace, phi, *steps):
            raise self._diverged(self.step_size)
        return len(stream)

    def _solution(self) -> tuple[Floats, Flags]:
        return self._solution_at(np.arange(self._size))

    def _solution_at(self, features: Ints) -> tuple[Floats, Flags]:
        weights = self._table[2 * features] + self._table[2 * features + 1] * self._pace[_PENDING]
        return weights, self._age[features] != _UNSEEN


_direct: Any = None


def _find_direct(learner: TD) -> Any:
    """Skip Numba's check of the arguments' types, which would take as long as the step."""
    global _direct
    arrays = learner._table, learner._age, learner._traced, learner._pace, *learner.space.phi
    _direct = entry_point(_one_step, *arrays, 0, 0, 0.0, True)
    return _direct


@inlined
def _settle(table: Floats, age: Array, traced: Ints, pace: Floats, keep: bool) -> None:
    """Fold what is pending into the weights and the scale into the traces. Drop old traces, or all."""
    pending, scale, kept = pace[_PENDING], pace[_SCALE], 0
    for place in range(int(pace[_TRACED])):
        i = np.uint64(traced[place])
        u, z = np.uint64(2) * i, np.uint64(2) * i + np.uint64(1)
        table[u] += table[z] * pending
        stays = keep & (age[i] > _SEEN + 1)
        table[z] = table[z] * scale if stays else 0.0
        age[i] = age[i] - 1 if stays else _SEEN
        traced[kept] = i
        kept += stays
    pace[_PENDING], pace[_SCALE], pace[_TRACED] = 0.0, 1.0, kept


@inlined
def _td_step(
    table: Floats,
    age: Array,
    traced: Ints,
    pace: Floats,
    indptr: Ints,
    indices: Ints,
    data: Floats,
    row: int,
    outcome: int,
    reward: float,
    starts: bool,
) -> bool:
    step_size = advance(pace, reward, starts, outcome < 0)
    pace[_SCALE] *= pace[DECAY]
    if starts or pace[_SCALE] < _SMALLEST_SCALE:
        _settle(table, age, traced, pace, not starts and pace[_SCALE] > _SMALLEST_SCALE**3)
    pending, scale, count = pace[_PENDING], pace[_SCALE], int(pace[_TRACED])
    value = following = overlap = norm = size = 0.0
    if outcome >= 0:
        for k in range(np.uint64(indptr[outcome]), np.uint64(indptr[outcome + 1])):
            u = np.uint64(2 * indices[k])
            following += data[k] * (table[u] + table[u + np.uint64(1)] * pending)
    inverse_scale, kept = 1 / scale, 1 - pace[_REPLACING]
    for k in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
        i, u, z = np.uint64(indices[k]), np.uint64(2 * indices[k]), np.uint64(2 * indices[k] + 1)
        weight = table[u] + table[z] * pending
        trace = kept * table[z] + data[k] * inverse_scale
        table[u], table[z] = weight - trace * pending, trace
        value, overlap = value + data[k] * weight, overlap + data[k] * trace
        norm, size = norm + data[k] ** 2, size + abs(data[k])
        if age[i] <= _SEEN:
            traced[count] = i
            count += 1
        age[i] = _FRESH
    pace[_TRACED], pace[_LARGEST_NORM] = count, max(pace[_LARGEST_NORM], norm)
    if pace[STEP_SIZE] == 0 and norm > 0:
        step_size = _DEFAULT_STEP / pace[_LARGEST_NORM]
    change = step_size * (reward + pace[DISCOUNT] * following - value) * scale
    pace[_PENDING] += change
    return is_credible(pace, value + change * overlap, size)


@kernel
def _one_step(
    table: Floats,
    age: Array,
    traced: Ints,
    pace: Floats,
    indptr: Ints,
    indices: Ints,
    data: Floats,
    row: int,
    outcome: int,
    reward: float,
    starts: bool,
) -> bool:
    return _td_step(table, age, traced, pace, indptr, indices, data, row, outcome, reward, starts)


@borrowing_kernel
def _many_steps(
    table: Floats,
    age: Array,
    traced: Ints,
    pace: Floats,
    phi: Phi,
    state: Ints,
    outcome: Ints,
    reward: Floats,
    starts: Flags,
) -> bool:
    indptr, indices, data = phi
    for t in range(len(state)):
        if t + 12 < len(state):  # fetch the row's place, then the row, then its weights
            prefetch(indptr, outcome[t + 12])
            soon, sooner = indptr[max(outcome[t + 8], 0)], max(outcome[t + 4], 0)
            prefetch(indices, soon)
            prefetch(data, soon)
            prefetch(data, soon + 7)
            for k in range(indptr[sooner], indptr[sooner + 1]):
                prefetch(table, 2 * indices[k])
        if not _td_step(table, age, traced, pace, indptr, indices, data, state[t], outcome[t], reward[t], starts[t]):
            return False
    return True
