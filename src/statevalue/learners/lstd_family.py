"""What LSTD and its relatives share: a rule that keeps the sums, and a learner that shows them as A and b."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from statevalue._support.arrays import Floats
from statevalue._support.graphs import Sparse
from statevalue.errors import InputError
from statevalue.learners.features import Features
from statevalue.learners.learner import Learner
from statevalue.learners.rule import Rule, part, per_feature
from statevalue.learners.spaces import Lookup, Phi
from statevalue.learners.stream import StepArrays, Stream, in_pieces
from statevalue.learners.sums import Prior, Sums

MOST_STEPS_AT_ONCE = 1 << 14

_WORK_AT_ONCE = 1 << 26


def check_prior(prior: Prior | None, features: Features | None) -> Prior | None:
    if prior is not None and (features is None or np.shape(prior) != (2,) or not np.isfinite(prior).all()):
        raise InputError("`prior` is a pair (m, b) that starts M at m·I and each entry of b at b. It needs features.")
    return prior


@dataclass(kw_only=True, eq=False, repr=False)
class SumsRule(Rule):
    is_transposed: ClassVar[bool] = False

    trace_decay: float = 0.0
    prior: Prior | None = None

    sums: Sums = part()

    def __post_init__(self) -> None:
        self.sums = Sums(self.prior, is_transposed=self.is_transposed)

    @abstractmethod
    def advance(self, steps: StepArrays, phi: Phi) -> int:
        """Take steps until they or the room in the sums run out. Return how many were taken."""

    @property
    def follows_order(self) -> bool:
        return self.trace_decay > 0

    @property
    def decay(self) -> float:
        return self.discount * self.trace_decay

    def steps_at_once(self) -> int:
        """Suits a step that goes through the whole matrix."""
        return max(16, min(_WORK_AT_ONCE // (self.sums.entries + self.size + 1), MOST_STEPS_AT_ONCE))

    def grow(self, size: int) -> None:
        super().grow(size)
        self.sums.grow(size)

    def learn(self, stream: Stream, phi: Phi) -> None:
        def take_some(piece: Stream) -> int:
            try:
                return self.advance(piece.for_kernel(), phi)
            finally:
                self.sums.note_steps()

        in_pieces(stream, take_some, self.steps_at_once)


@dataclass(kw_only=True, eq=False, repr=False)
class SteppingRule(SumsRule):
    """Keeps weights of its own, and steps them toward the solution of the sums."""

    settles: bool  # a whole log ends with an exact solve

    weights: Floats = per_feature()
    residual: Floats = per_feature()  # b − Mw

    def grow(self, size: int) -> None:
        is_first = not self.size
        super().grow(size)
        if is_first and self.prior is not None:
            self.residual[:size] = self.prior[1]

    def start_at(self, new: slice, guess: Floats) -> None:
        self.weights[new] = guess
        if new.start == 0 and self.prior is not None:
            self.residual[new] -= self.prior[0] * guess

    def finish(self) -> None:
        if self.settles:
            self.jump_to_solution()

    def jump_to_solution(self) -> None:
        exact = self.sums.solution()
        matrix = self.sums.matrix()
        is_involved = self.sums.seen | (np.bincount(matrix.indices, minlength=self.size) > 0)
        weights = self.weights[: self.size]
        weights[is_involved] = exact[is_involved]
        self.residual[: self.size] = self.sums.b - matrix @ weights


class SumsLearner(Learner):
    _rule: SumsRule

    @property
    def A(self) -> Sparse:
        """The mean of z(γφ′ − φ)ᵀ over the steps so far. The weights tend to the solution of Aw + b = 0."""
        self._reserve()
        matrix = self._rule.sums.matrix()
        if isinstance(self._space, Lookup):
            order = self._space.feature_order()
            matrix = matrix[order][:, order]
        matrix = matrix.sorted_indices()
        matrix.eliminate_zeros()
        return matrix / -(self._rule.sums.steps or 1.0)

    @property
    def b(self) -> Floats:
        """The mean of z·r over the steps so far."""
        self._reserve()
        return self._rule.sums.b[self._space.feature_order()] / (self._rule.sums.steps or 1.0)
