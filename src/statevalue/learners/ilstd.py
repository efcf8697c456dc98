"""Incremental LSTD: LSTD's sums, with one cheap step toward their solution after each transition."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from statevalue._support.arrays import Array, Flags, Floats, Ints
from statevalue._support.compiled import borrowing_kernel, inlined, kernel
from statevalue._support.keywords import public
from statevalue.errors import check_fraction, check_whole
from statevalue.learners.driver import Initial
from statevalue.learners.features import Features
from statevalue.learners.lstd_family import SteppingRule, SumsLearner, check_prior
from statevalue.learners.rule import Rule, per_feature, record
from statevalue.learners.schedule import HISTORY, Rates, advance, is_credible, note_guess, rates_of
from statevalue.learners.spaces import Phi, Space
from statevalue.learners.stream import StepArrays
from statevalue.learners.sums import Prior, SumArrays, add_step, add_surprise

_DIVERGED = -1


class ILSTD(SumsLearner):
    """iLSTD: w ← w + α(b − Mw) after each step (Geramifard, Bowling and Sutton).

    With `coordinates=m` only the m weights with the largest residuals move, one after another: that is m-iLSTD.
    α is `step_size`, or c₀c₁ / (i + c₁) in episode i with c₁ = `step_decay`. M keeps growing, so any such step
    diverges in the end. By default each weight's step is one over a bound on its row of |M|, which grows with it.

    `fit` ends with an exact solve, unless `step_size` or `initial` is given.
    """

    saved_as = "ILSTD"

    @public
    def __init__(
        self,
        *,
        discount: float,
        features: Features | None = None,
        trace_decay: float = 0.0,
        coordinates: int | None = None,
        step_size: float | None = None,
        step_decay: float | None = None,
        initial: Initial | None = None,
        prior: Prior | None = None,
    ) -> None:
        if coordinates is not None:
            coordinates = check_whole("coordinates", coordinates)
        self.trace_decay = check_fraction("trace-decay", trace_decay)
        self.coordinates = coordinates
        self.step_size = step_size
        self.step_decay = step_decay
        self.prior = check_prior(prior, features)
        super().__init__(discount, features, initial)

    def _new_rule(self, space: Space) -> Rule:
        return ILSTDRule(
            space=space,
            discount=self.discount,
            trace_decay=self.trace_decay,
            prior=self.prior,
            coordinates=self.coordinates or 0,
            step_size=self.step_size,
            step_decay=self.step_decay,
            settles=self.step_size is None and self.initial is None,
        )


class _Vectors(NamedTuple):
    weights: Floats
    residual: Floats
    row_bound: Floats


@dataclass(kw_only=True, eq=False, repr=False)
class ILSTDRule(SteppingRule):
    is_transposed = True  # moving one weight changes the residual by a column of M

    coordinates: int  # 0 moves them all
    step_size: float | None
    step_decay: float | None

    row_bound: Floats = per_feature()
    history: Array = record(HISTORY)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._rates = rates_of(self.discount, self.trace_decay, self.step_size, self.step_decay)

    def grow(self, size: int) -> None:
        known = self.size
        super().grow(size)
        if self.prior is not None:
            self.row_bound[known:size] = abs(self.prior[0])

    def start_at(self, new: slice, guess: Floats) -> None:
        super().start_at(new, guess)
        note_guess(self.history, guess)

    def finish(self) -> None:
        super().finish()
        if self.settles:
            note_guess(self.history, self.weights)  # the steps that follow start from these

    def advance(self, steps: StepArrays, phi: Phi) -> int:
        vectors = _Vectors(self.weights[: self.size], self.residual, self.row_bound)
        done = _ilstd(self.sums.arrays, phi, steps, self._rates, vectors, self.history, self.coordinates)
        if done == _DIVERGED:
            self.diverge(self.step_size)
        return done

    def weights_at(self, features: Ints) -> tuple[Floats, Flags]:
        if self.has_diverged:
            self.diverge(self.step_size)
        return self.weights[features], self.sums.seen[features]


@borrowing_kernel
def _move_weight(sums: SumArrays, vectors: _Vectors, j: int, change: float) -> None:
    vectors.weights[j] += change
    column = sums.matrix.rows[j]
    for k in range(column["start"], column["start"] + column["length"]):
        vectors.residual[sums.matrix.columns[k]] -= change * sums.matrix.values[k]


@inlined
def _raise_row_bounds(sums: SumArrays, row_bound: Floats) -> None:
    tally = sums.tally[0]
    size_of_difference = 0.0
    for k in range(tally["width"]):
        size_of_difference += abs(sums.difference[k])
    for place in range(tally["traced"]):
        i = sums.traced[place]
        row_bound[i] += abs(sums.trace[i]) * size_of_difference


@inlined
def _propose(vectors: _Vectors, step_size: float, change: Floats) -> int:
    """Write the change that each weight would make, and return the one whose change is largest."""
    best = 0
    for j in range(len(change)):
        if step_size:
            change[j] = vectors.residual[j] * step_size
        else:
            change[j] = vectors.residual[j] / max(vectors.row_bound[j], 1e-300)
        if abs(change[j]) > abs(change[best]):
            best = j
    return best


@kernel
def _ilstd(
    sums: SumArrays, phi: Phi, steps: StepArrays, rates: Rates, vectors: _Vectors, history: Array, coordinates: int
) -> int:
    """Return the number of steps taken."""
    change = np.empty(len(vectors.weights))
    for t in range(len(steps.state)):
        if not add_step(sums, phi, steps, t, rates.discount, rates.decay, True):
            return t
        step_size = advance(history, rates, steps.reward[t], steps.starts[t], steps.outcome[t] < 0)
        add_surprise(sums, steps.reward[t], vectors.weights, vectors.residual)
        _raise_row_bounds(sums, vectors.row_bound)
        for _ in range(max(coordinates, 1)):
            best = _propose(vectors, step_size, change)
            if coordinates:
                _move_weight(sums, vectors, best, change[best])
                continue
            for j in range(len(change)):
                _move_weight(sums, vectors, j, change[j])
        value = feature_sum = 0.0
        for k in range(phi.indptr[steps.state[t]], phi.indptr[steps.state[t] + 1]):
            value += phi.data[k] * vectors.weights[phi.indices[k]]
            feature_sum += abs(phi.data[k])
        if not is_credible(history, rates, value, feature_sum):
            return _DIVERGED
    return len(steps.state)
