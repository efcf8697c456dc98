"""Recursive LSTD."""

from typing import Any

import numpy as np

from statevalue._support.arrays import Flags, Floats
from statevalue._support.compiled import reordering_kernel
from statevalue.errors import InputError
from statevalue.learners.lstd import SumsLearner
from statevalue.learners.spaces import Phi
from statevalue.learners.sums import DIFFERENCE, TRACED, StepArrays, Sums, add_step

MOST_FEATURES = 10_000  # the inverse then takes 800 MB

_RIDGE = 1e-6


class RecursiveLSTD(SumsLearner):
    """Keeps C = (M + εI)⁻¹ by the Sherman-Morrison formula, at O(K²) a step (Bradtke and Barto).

    The weights are Cb, refined with C until ε has no effect, so they are those of LSTD.
    """

    takes_counts = True

    def __init__(self, *, discount: float, features: Any = None, trace_decay: float = 0.0) -> None:
        super().__init__(discount, features, trace_decay, None, None)

    def _start(self) -> None:
        super()._start()
        self._inverse = np.zeros((0, 0))

    def _grow(self, known: int, guess: Floats) -> None:
        if (size := known + len(guess)) > MOST_FEATURES:
            raise InputError(
                f"Recursive LSTD keeps a dense matrix, and takes at most {MOST_FEATURES:,} features or states. There "
                f"are {size:,}. Use `--method lstd`, which gives the same values."
            )
        super()._grow(known, guess)
        if size > len(self._inverse):
            larger = np.diag(np.full(min(max(size, 3 * known // 2), MOST_FEATURES), 1 / _RIDGE))
            larger[:known, :known] = self._inverse[:known, :known]
            self._inverse = larger

    def _steps_at_once(self) -> int:
        return min(1 << 14, 1 + (1 << 28) // (self._size**2 + 1))

    def _advance(self, phi: Phi, steps: StepArrays, decay: float) -> int:
        return _recurse(self._sums, phi, steps, self.discount, decay, self._inverse, self._size)

    def _solution(self) -> tuple[Floats, Flags]:
        seen = self._seen()

        def apply_inverse(residual: Floats) -> Floats:
            padded = np.zeros(self._size)
            padded[seen] = residual
            return (self._inverse[: self._size, : self._size] @ padded)[seen]

        return self.exact_weights(apply_inverse), seen


@reordering_kernel
def _recurse(sums: Sums, phi: Phi, steps: StepArrays, discount: float, decay: float, inverse: Floats, size: int) -> int:
    """C ← C − (Cz)(dᵀC) / (1 + dᵀCz), where d = φ − γφ′."""
    left, right = np.empty(size), np.empty(size)
    for t in range(len(steps[0])):
        if not add_step(sums, phi, steps, t, discount, decay, False):
            return t
        left[:] = right[:] = 0.0
        for i in range(size):
            for place in range(sums.tally[TRACED]):
                left[i] += inverse[i, sums.traced[place]] * sums.trace[sums.traced[place]]
        for k in range(sums.tally[DIFFERENCE]):
            row, amount = sums.differing[k], sums.difference[k]
            for j in range(size):
                right[j] += amount * inverse[row, j]
        denominator = 1.0
        for place in range(sums.tally[TRACED]):
            denominator += right[sums.traced[place]] * sums.trace[sums.traced[place]]
        for i in range(size):
            if left[i] != 0:
                gain = left[i] / denominator
                for j in range(size):
                    inverse[i, j] -= gain * right[j]
    return len(steps[0])
