"""iLSTD and MR: LSTD's sums, with one cheap step toward their solution after each transition."""

from typing import Any

import numpy as np

from statevalue._support.arrays import EPSILON, Flags, Floats, grown
from statevalue._support.compiled import borrowing_kernel, kernel, reordering_kernel
from statevalue.errors import check_whole
from statevalue.learners.least_squares import NoFixedPoint
from statevalue.learners.lstd import SumsLearner
from statevalue.learners.pace import LARGEST_GUESS, STEP_SIZE, advance, is_credible, new_pace
from statevalue.learners.spaces import Phi
from statevalue.learners.sums import DIFFERENCE, LENGTH, SEEN, START, TRACED, StepArrays, Sums, add_step, add_surprise

_POOR_STEP = 0.01  # a step that removes less than this share of ‖e‖² has stalled
_PATIENCE = 0.02  # stalls wait for this share of all steps too, so that exact solves grow rare
_FAR_FROM_SOLVED = 1e-3


class _Incremental(SumsLearner):
    """Also keeps the weights w and the residual e = b − Mw."""

    def _start(self) -> None:
        super()._start()
        self._weights, self._residual, self._scratch = np.zeros(0), np.zeros(0), np.zeros(0)

    def _grow(self, known: int, guess: Floats) -> None:
        super()._grow(known, guess)
        size = known + len(guess)
        self._weights, self._residual = grown(self._weights, size), grown(self._residual, size)
        self._scratch = grown(self._scratch, size)
        self._weights[known:size] = guess
        if self.prior is not None and not known:
            self._residual[:size] = self.prior[1] - self.prior[0] * guess

    def _vectors(self) -> tuple[Floats, Floats, Floats]:
        return self._weights[: self._size], self._residual[: self._size], self._scratch[: self._size]

    def _solution(self) -> tuple[Floats, Flags]:
        return self._weights[: self._size], self._seen()


class ILSTD(_Incremental):
    """iLSTD: w ← w + α(b − Mw) after each step (Geramifard, Bowling and Sutton).

    With `coordinates=m` only the m weights with the largest residuals move, one after another: that is m-iLSTD.
    α is `step_size`, or c₀c₁ / (i + c₁) in episode i with c₁ = `step_decay`. M keeps growing, so any such step
    diverges in the end. By default each weight's step is one over a bound on its row of |M|, which grows with it.
    """

    _transposed = True  # moving one weight changes the residual by a column of M

    def __init__(
        self,
        *,
        discount: float,
        features: Any = None,
        trace_decay: float = 0.0,
        coordinates: int | None = None,
        step_size: float | None = None,
        step_decay: float | None = None,
        initial: Any = None,
        prior: tuple[float, float] | None = None,
    ) -> None:
        self.coordinates = None if coordinates is None else check_whole("coordinates", coordinates)
        self.step_size, self.step_decay = step_size, step_decay
        super().__init__(discount, features, trace_decay, initial, prior)

    def _start(self) -> None:
        super()._start()
        self._pace = new_pace(self.discount, self.discount * self.trace_decay, self.step_size, self.step_decay)
        self._row_bound = np.zeros(0)

    def _grow(self, known: int, guess: Floats) -> None:
        super()._grow(known, guess)
        self._row_bound = grown(self._row_bound, known + len(guess))
        self._row_bound[known : known + len(guess)] = abs(self.prior[0]) if self.prior else 0.0
        self._pace[LARGEST_GUESS] = max(self._pace[LARGEST_GUESS], np.abs(guess).max())

    def _advance(self, phi: Phi, steps: StepArrays, decay: float) -> int:
        arrays = *self._vectors(), self._row_bound, self._pace
        done = _ilstd(self._sums, phi, steps, self.discount, decay, *arrays, self.coordinates or 0)
        if done < 0:
            raise self._diverged(self.step_size)
        return done


class MR(_Incremental):
    """Minimal residual (Yao and Liu): with e = b − Mw, w ← w + αe, where α = eᵀMe / ‖Me‖² needs no tuning.

    A step costs O(nonzeros of M). That step stalls when eᵀMe is near zero, as it is on cut logs. So after as many
    poor steps as there are features, and 2% of all steps, the sums are solved exactly. Values read while ‖e‖ is
    over 0.001‖b‖ come from an exact solve too. `published=True` turns both off.
    """

    takes_counts = True

    def __init__(
        self,
        *,
        discount: float,
        features: Any = None,
        trace_decay: float = 0.0,
        initial: Any = None,
        published: bool = False,
        prior: tuple[float, float] | None = None,
    ) -> None:
        self.published = bool(published)
        super().__init__(discount, features, trace_decay, initial, prior)

    def _start(self) -> None:
        super()._start()
        self._stalls = np.zeros(1, np.int64)
        self.exact_solves = 0

    def _advance(self, phi: Phi, steps: StepArrays, decay: float) -> int:
        weights, residual, product = self._vectors()
        arguments = self.discount, decay, weights, residual, product, self._stalls, not self.published
        done, is_stuck = _minimal_residual(self._sums, phi, steps, *arguments)
        if is_stuck:
            self._stalls[0], self.exact_solves = 0, self.exact_solves + 1
            try:
                exact, matrix = self.exact_weights(), self._matrix()
            except NoFixedPoint:  # later steps may bring one
                return done
            is_involved = self._seen() | (np.bincount(matrix.indices, minlength=self._size) > 0)
            weights[is_involved] = exact[is_involved]
            residual[:] = self._sums.b[: self._size] - matrix @ weights
        return done

    def _solution(self) -> tuple[Floats, Flags]:
        weights, residual, _ = self._vectors()
        if self.published:
            return weights, self._seen()
        is_far = np.linalg.norm(residual) > _FAR_FROM_SOLVED * np.linalg.norm(self._sums.b[: self._size])
        # A feature never seen has no equation, so only an exact solve gives it a weight.
        has_gaps = not (seen := self._seen()).all() and not seen[self._matrix().indices].all()
        return (self.exact_weights() if is_far or has_gaps else weights), seen


@borrowing_kernel
def _move_weight(sums: Sums, j: int, change: float, weights: Floats, residual: Floats) -> None:
    weights[j] += change
    for k in range(sums.rows[j, START], sums.rows[j, START] + sums.rows[j, LENGTH]):
        residual[sums.columns[k]] -= change * sums.values[k]


@kernel
def _ilstd(
    sums: Sums,
    phi: Phi,
    steps: StepArrays,
    discount: float,
    decay: float,
    weights: Floats,
    residual: Floats,
    change: Floats,
    row_bound: Floats,
    pace: Floats,
    coordinates: int,
) -> int:
    """Return the number of steps taken, or −1 on divergence."""
    (indptr, indices, data), (state, outcome, reward, starts, _) = phi, steps
    for t in range(len(state)):
        if not add_step(sums, phi, steps, t, discount, decay, True):
            return t
        step_size = advance(pace, reward[t], starts[t], outcome[t] < 0)
        add_surprise(sums, reward[t], weights, residual)
        width = 0.0
        for k in range(sums.tally[DIFFERENCE]):
            width += abs(sums.difference[k])
        for place in range(sums.tally[TRACED]):
            row_bound[sums.traced[place]] += abs(sums.trace[sums.traced[place]]) * width
        for _ in range(max(coordinates, 1)):
            best = 0
            for j in range(len(weights)):
                change[j] = residual[j] * step_size if pace[STEP_SIZE] else residual[j] / max(row_bound[j], 1e-300)
                best = j if abs(change[j]) > abs(change[best]) else best
            for j in range(best, best + 1) if coordinates else range(len(weights)):
                _move_weight(sums, j, change[j], weights, residual)
        value = size = 0.0
        for k in range(indptr[state[t]], indptr[state[t] + 1]):
            value, size = value + data[k] * weights[indices[k]], size + abs(data[k])
        if not is_credible(pace, value, size):
            return -1
    return len(state)


@reordering_kernel
def _minimal_residual(
    sums: Sums,
    phi: Phi,
    steps: StepArrays,
    discount: float,
    decay: float,
    weights: Floats,
    residual: Floats,
    product: Floats,
    stalls: Any,
    may_stop: bool,
) -> tuple[int, bool]:
    """Return the number of steps taken, and whether it stopped for an exact solve."""
    state, reward = steps[0], steps[2]
    rows, columns, values, b = sums.rows, sums.columns, sums.values, sums.b
    for t in range(len(state)):
        if not add_step(sums, phi, steps, t, discount, decay, False):
            return t, False
        add_surprise(sums, reward[t], weights, residual)
        along = product_size = residual_size = b_size = matrix_size = 0.0
        for i in range(len(weights)):
            total, start = 0.0, np.uint64(rows[i, START])
            for k in range(start, start + np.uint64(rows[i, LENGTH])):
                total += values[k] * residual[np.uint64(columns[k])]
            product[i] = total
        for i in range(len(weights)):
            along, product_size = along + residual[i] * product[i], product_size + product[i] ** 2
            residual_size, b_size = residual_size + residual[i] ** 2, b_size + b[i] ** 2
            matrix_size += sums.squares[i] ** 2
        if residual_size <= (16 * EPSILON) ** 2 * b_size:
            continue
        if product_size > (16 * EPSILON) ** 2 * matrix_size * residual_size:  # else the step is 0/0
            step_size = along / product_size
            for i in range(len(weights)):
                weights[i] += step_size * residual[i]
                residual[i] -= step_size * product[i]
        stalls[0] += along**2 <= _POOR_STEP * product_size * residual_size
        if may_stop and stalls[0] >= max(sums.tally[SEEN], _PATIENCE * sums.steps[0]):
            return t + 1, True
    return len(state), False
