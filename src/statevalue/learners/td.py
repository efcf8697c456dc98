"""Temporal-difference learning."""

import functools
from dataclasses import dataclass
from math import nan
from typing import Literal, NamedTuple

import numpy as np

from statevalue._support.arrays import Array, Flags, Floats, Ints, NumbaObject
from statevalue._support.compiled import borrowing_kernel, entry_point, inlined, prefetch
from statevalue._support.keywords import public
from statevalue.errors import check_choice, check_fraction
from statevalue.learners.driver import Initial
from statevalue.learners.features import Features
from statevalue.learners.learner import Learner
from statevalue.learners.rule import Rule, per_feature, record
from statevalue.learners.schedule import HISTORY, Rates, advance, is_credible, note_guess, rates_of
from statevalue.learners.settling import Replay
from statevalue.learners.spaces import Lookup, Phi, Space
from statevalue.learners.stream import StepArrays, Stream, in_pieces
from statevalue.storage.packing import Fields

# Traces are kept lazily, so that a step touches only its own features. A feature's trace is `trace` × `scale`,
# and its weight is `base` + `trace` × `pending`.
_FEATURE = np.dtype([("base", np.float64), ("trace", np.float64)], align=True)
_LAZY = np.dtype(
    [("scale", np.float64), ("pending", np.float64), ("traced", np.int64), ("largest_norm", np.float64)], align=True
)

# A feature's age counts down from fresh each time that the scale is folded in, and at `seen` its trace is dropped.
_UNSEEN = 0
_SEEN = 1
_FRESH = 5

_SMALLEST_SCALE = 1e-4  # lazy sums lose this share of their digits; a dropped trace is below its cube
_DEFAULT_STEP = 0.05
_STEPS_AT_ONCE = 1 << 18


class TD(Learner):
    """TD(λ): z ← γλz + φ(s), then w ← w + α[r + γφ(s′)ᵀw − φ(s)ᵀw]z.

    `traces="replacing"` sets a feature's trace to its value in place of adding. The step α is `step_size`, or
    c₀c₁ / (i + c₁) in episode i with c₁ = `step_decay`. By default it is 0.05 over the largest ‖φ‖² so far.
    A step costs O(active features), however many features there are.

    `fit` gives the values at which replaying the log would settle. With `step_size` or `initial` it makes one pass,
    as `partial_fit` and `update` always do. Features that overlap settle with accumulating traces.
    """

    saved_as = "TD"

    @public
    def __init__(
        self,
        *,
        discount: float,
        features: Features | None = None,
        trace_decay: float = 0.0,
        traces: Literal["accumulating", "replacing"] = "accumulating",
        step_size: float | None = None,
        step_decay: float | None = None,
        initial: Initial | None = None,
    ) -> None:
        check_choice("traces", traces, ("accumulating", "replacing"))
        self.trace_decay = check_fraction("trace-decay", trace_decay)
        self.traces = traces
        self.step_size = step_size
        self.step_decay = step_decay
        super().__init__(discount, features, initial)

    def _new_rule(self, space: Space) -> Rule:
        return TDRule(
            space=space,
            discount=self.discount,
            trace_decay=self.trace_decay,
            replaces=self.traces == "replacing",
            step_size=self.step_size,
            step_decay=self.step_decay,
            settles=self.step_size is None and self.initial is None,
        )


class _Arrays(NamedTuple):
    table: Array
    age: Array
    traced: Ints
    lazy: Array
    history: Array


@dataclass(kw_only=True, eq=False, repr=False)
class TDRule(Rule):
    trace_decay: float = 0.0
    replaces: bool = False
    step_size: float | None = None
    step_decay: float | None = None
    settles: bool = False

    table: Array = per_feature(_FEATURE)
    age: Array = per_feature(np.uint8)
    traced: Ints = per_feature(np.int32)  # the first `lazy["traced"]` are the features that have a trace
    lazy: Array = record(_LAZY)
    history: Array = record(HISTORY)

    def __post_init__(self) -> None:
        self._rates = rates_of(self.discount, self.trace_decay, self.step_size, self.step_decay)
        self.lazy["scale"] = 1.0
        self._gather_arrays()

    @property
    def follows_order(self) -> bool:
        return self.trace_decay > 0

    def make_room(self) -> None:
        super().make_room()
        self._gather_arrays()

    def start_at(self, new: slice, guess: Floats) -> None:
        self.table["base"][new] = guess
        note_guess(self.history, guess)

    def restore(self, saved: Fields) -> None:
        super().restore(saved)
        self._gather_arrays()

    def step(self, row: int, outcome: int, reward: float, starts: bool) -> None:
        if not _unchecked_step()(self.arrays, self._rates, self.replaces, self.space.phi, row, outcome, reward, starts):
            self.diverge(self.step_size)

    def learn(self, stream: Stream, phi: Phi) -> None:
        def take_some(piece: Stream) -> int:
            if not _many_steps(self.arrays, self._rates, self.replaces, phi, piece.for_kernel()):
                self.diverge(self.step_size)
            return len(piece)

        in_pieces(stream, take_some, lambda: _STEPS_AT_ONCE)

    def learn_whole(self, stream: Stream, phi: Phi) -> None:
        if not self.settles or not len(stream):
            self.learn(stream, phi)
            return
        replay = Replay(stream, self.space.matrix(phi), self.discount, self.trace_decay, self.replaces)
        self.start_at(slice(self.size), replay.settled_weights())
        self.age[: self.size][replay.seen] = _SEEN
        self.lazy["largest_norm"] = replay.largest_norm

    def weights_at(self, features: Ints) -> tuple[Floats, Flags]:
        if self.has_diverged:
            self.diverge(self.step_size)
        entries = self.table.take(features)
        return entries["base"] + entries["trace"] * self.lazy["pending"], self.age[features] != _UNSEEN

    def weight_at(self, feature: int) -> float:
        if self.has_diverged:
            self.diverge(self.step_size)
        if self.age.item(feature) == _UNSEEN:
            return nan
        base, trace = self.table.item(feature)
        return float(base + trace * self.lazy["pending"].item())

    def _gather_arrays(self) -> None:
        self.arrays = _Arrays(self.table, self.age, self.traced, self.lazy, self.history)


@functools.cache
def _unchecked_step() -> NumbaObject:
    """Skip Numba's check of the arguments' types, which would take as long as the step."""
    example = TDRule(space=Lookup(), discount=1.0)
    return entry_point(_one_step, example.arrays, Rates(1.0, 1.0, 1.0, 1.0), False, Phi.empty(), 0, 0, 0.0, True)


@inlined
def _settle(arrays: _Arrays, keeps_traces: bool) -> None:
    """Fold what is pending into the weights and the scale into the traces. Drop old traces, or all."""
    lazy = arrays.lazy[0]
    pending = lazy["pending"]
    scale = lazy["scale"]
    kept = 0
    for place in range(lazy["traced"]):
        i = np.uint64(arrays.traced[place])  # unsigned, so that no index is checked for being negative
        feature = arrays.table[i]
        feature["base"] += feature["trace"] * pending
        stays = keeps_traces & (arrays.age[i] > _SEEN + 1)
        # Which traces stay cannot be foreseen, so these are products and not branches.
        feature["trace"] *= scale * stays
        arrays.age[i] = _SEEN + (arrays.age[i] - 1 - _SEEN) * stays
        arrays.traced[kept] = i
        kept += stays
    lazy["pending"] = 0.0
    lazy["scale"] = 1.0
    lazy["traced"] = kept


@inlined
def _value_of(table: Array, pending: float, phi: Phi, row: int) -> float:
    total = 0.0
    for k in range(np.uint64(phi.indptr[row]), np.uint64(phi.indptr[row + 1])):
        feature = table[np.uint64(phi.indices[k])]
        total += phi.data[k] * (feature["base"] + feature["trace"] * pending)
    return total


@inlined
def _td_step(
    arrays: _Arrays, rates: Rates, replaces: bool, phi: Phi, row: int, outcome: int, reward: float, starts: bool
) -> bool:
    """Return whether the state's value is still credible."""
    step_size = advance(arrays.history, rates, reward, starts, outcome < 0)
    lazy = arrays.lazy[0]
    lazy["scale"] *= rates.decay
    if starts or lazy["scale"] < _SMALLEST_SCALE:
        _settle(arrays, not starts and lazy["scale"] > _SMALLEST_SCALE**3)
    pending = lazy["pending"]
    scale = lazy["scale"]
    next_value = 0.0
    if outcome >= 0:
        next_value = _value_of(arrays.table, pending, phi, outcome)

    traced = lazy["traced"]
    inverse_scale = 1 / scale
    share_kept = 1.0 - replaces
    value = overlap = norm = feature_sum = 0.0
    for k in range(np.uint64(phi.indptr[row]), np.uint64(phi.indptr[row + 1])):
        i = np.uint64(phi.indices[k])
        amount = phi.data[k]
        feature = arrays.table[i]
        weight = feature["base"] + feature["trace"] * pending
        trace = share_kept * feature["trace"] + amount * inverse_scale
        feature["base"] = weight - trace * pending
        feature["trace"] = trace
        value += amount * weight
        overlap += amount * trace
        norm += amount**2
        feature_sum += abs(amount)
        if arrays.age[i] <= _SEEN:
            arrays.traced[traced] = i
            traced += 1
        arrays.age[i] = _FRESH
    lazy["traced"] = traced
    lazy["largest_norm"] = max(lazy["largest_norm"], norm)

    if rates.step_size == 0 and norm > 0:
        step_size = _DEFAULT_STEP / lazy["largest_norm"]
    change = step_size * (reward + rates.discount * next_value - value) * scale
    lazy["pending"] += change
    return is_credible(arrays.history, rates, value + change * overlap, feature_sum)


@borrowing_kernel
def _one_step(
    arrays: _Arrays, rates: Rates, replaces: bool, phi: Phi, row: int, outcome: int, reward: float, starts: bool
) -> bool:
    return _td_step(arrays, rates, replaces, phi, row, outcome, reward, starts)


@inlined
def _fetch_ahead(table: Array, phi: Phi, outcome: Ints, t: int) -> None:
    """Ask for the place of a row 12 steps ahead, for the row itself 8 ahead, and for its weights 4 ahead."""
    prefetch(phi.indptr, outcome[t + 12])
    start = phi.indptr[max(outcome[t + 8], 0)]
    prefetch(phi.indices, start)
    prefetch(phi.data, start)
    prefetch(phi.data, start + 7)
    row = max(outcome[t + 4], 0)
    for k in range(phi.indptr[row], phi.indptr[row + 1]):
        prefetch(table, phi.indices[k])


@borrowing_kernel
def _many_steps(arrays: _Arrays, rates: Rates, replaces: bool, phi: Phi, steps: StepArrays) -> bool:
    for t in range(len(steps.state)):
        if t + 12 < len(steps.state):
            _fetch_ahead(arrays.table, phi, steps.outcome, t)
        if not _td_step(
            arrays, rates, replaces, phi, steps.state[t], steps.outcome[t], steps.reward[t], steps.starts[t]
        ):
            return False
    return True
