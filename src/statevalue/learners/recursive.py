"""Recursive LSTD."""

from dataclasses import dataclass

import numpy as np

from statevalue._support.arrays import Flags, Floats, Ints
from statevalue._support.compiled import reordering_kernel
from statevalue._support.keywords import public
from statevalue.errors import InputError, check_fraction
from statevalue.learners.features import Features
from statevalue.learners.lstd_family import MOST_STEPS_AT_ONCE, SumsLearner, SumsRule
from statevalue.learners.rule import Rule, value
from statevalue.learners.spaces import Phi, Space
from statevalue.learners.stream import StepArrays
from statevalue.learners.sums import SumArrays, add_step
from statevalue.storage.packing import Fields

MOST_FEATURES = 10_000  # the inverse then takes 800 MB

_RIDGE = 1e-6
_WORK_AT_ONCE = 1 << 28


class RecursiveLSTD(SumsLearner):
    """Keeps C = (M + εI)⁻¹ by the Sherman-Morrison formula, at O(K²) a step (Bradtke and Barto).

    The weights are Cb, refined with C until ε has no effect, so they are those of LSTD.
    """

    saved_as = "RecursiveLSTD"

    @public
    def __init__(self, *, discount: float, features: Features | None = None, trace_decay: float = 0.0) -> None:
        self.trace_decay = check_fraction("trace-decay", trace_decay)
        super().__init__(discount, features)

    def _new_rule(self, space: Space) -> Rule:
        return RecursiveRule(space=space, discount=self.discount, trace_decay=self.trace_decay)


@dataclass(kw_only=True, eq=False, repr=False)
class RecursiveRule(SumsRule):
    takes_counts = True

    inverse: Floats = value(None)  # it may have room to spare

    def __post_init__(self) -> None:
        super().__post_init__()
        self.inverse = np.zeros((0, 0))

    def grow(self, size: int) -> None:
        known = self.size
        if size > MOST_FEATURES:
            raise InputError(
                f"Recursive LSTD keeps a dense matrix, and takes at most {MOST_FEATURES:,} features or states. There "
                f"are {size:,}. Use `--method lstd`, which gives the same values."
            )
        super().grow(size)
        if size > len(self.inverse):
            room = min(max(size, 3 * known // 2), MOST_FEATURES)
            larger = np.diag(np.full(room, 1 / _RIDGE))
            larger[:known, :known] = self.inverse[:known, :known]
            self.inverse = larger

    def to_fields(self) -> Fields:
        return super().to_fields() | {"inverse": self.inverse[: self.size, : self.size]}

    def steps_at_once(self) -> int:
        return min(MOST_STEPS_AT_ONCE, 1 + _WORK_AT_ONCE // (self.size**2 + 1))

    def advance(self, steps: StepArrays, phi: Phi) -> int:
        return _recurse(self.sums.arrays, phi, steps, self.discount, self.decay, self.inverse, self.size)

    def weights_at(self, features: Ints) -> tuple[Floats, Flags]:
        seen = self.sums.seen

        def apply_inverse(residual: Floats) -> Floats:
            padded = np.zeros(self.size)
            padded[seen] = residual
            return (self.inverse[: self.size, : self.size] @ padded)[seen]

        return self.sums.solution(apply_inverse)[features], seen[features]


@reordering_kernel
def _recurse(
    sums: SumArrays, phi: Phi, steps: StepArrays, discount: float, decay: float, inverse: Floats, size: int
) -> int:
    """C ← C − (Cz)(dᵀC) / (1 + dᵀCz), where d = φ − γφ′."""
    left = np.empty(size)
    right = np.empty(size)
    for t in range(len(steps.state)):
        if not add_step(sums, phi, steps, t, discount, decay, False):
            return t
        traced = sums.tally[0]["traced"]
        left[:] = 0.0
        for i in range(size):
            for place in range(traced):
                left[i] += inverse[i, sums.traced[place]] * sums.trace[sums.traced[place]]
        right[:] = 0.0
        for k in range(sums.tally[0]["width"]):
            row = sums.differing[k]
            amount = sums.difference[k]
            for j in range(size):
                right[j] += amount * inverse[row, j]
        denominator = 1.0
        for place in range(traced):
            denominator += right[sums.traced[place]] * sums.trace[sums.traced[place]]
        for i in range(size):
            if left[i] != 0:
                gain = left[i] / denominator
                for j in range(size):
                    inverse[i, j] -= gain * right[j]
    return len(steps.state)
