"""Least-squares temporal-difference learning, and what its relatives share with it."""

from typing import Any

import numpy as np

from statevalue._support.arrays import Flags, Floats
from statevalue._support.compiled import kernel
from statevalue._support.graphs import Sparse
from statevalue.errors import InputError, check_fraction
from statevalue.learners.least_squares import Inverse, SeenSystem
from statevalue.learners.linear import LinearLearner
from statevalue.learners.spaces import Lookup, Phi
from statevalue.learners.stream import Stream
from statevalue.learners.sums import (
    ENTRIES,
    StepArrays,
    Sums,
    add_step,
    as_matrix,
    new_sums,
    with_diagonal,
    with_features,
    with_room,
)

_WORK_AT_ONCE = 1 << 26


class SumsLearner(LinearLearner):
    """A learner that keeps M = Σ z(φ − γφ′)ᵀ and b = Σ z·r, where z ← γλz + φ."""

    _transposed = False

    def __init__(
        self, discount: float, features: Any, trace_decay: float, initial: Any, prior: tuple[float, float] | None
    ) -> None:
        self.trace_decay = check_fraction("trace-decay", trace_decay)
        if prior is not None and (features is None or np.shape(prior) != (2,) or not np.isfinite(prior).all()):
            raise InputError(
                "`prior` is a pair (m, b) that starts M at m·I and each entry of b at b. It needs features."
            )
        self.prior = prior
        super().__init__(discount, features, initial)

    @property
    def follows_order(self) -> bool:
        return self.trace_decay > 0

    @property
    def A(self) -> Sparse:
        """The mean of z(γφ′ − φ)ᵀ over the steps so far. The weights tend to the solution of Aw + b = 0."""
        order = self._feature_order()
        matrix = (
            self._matrix()[order][:, order] if isinstance(self.space, Lookup) else self._matrix()
        ).sorted_indices()
        matrix.eliminate_zeros()
        return matrix / -(self._sums.steps[0] or 1.0)

    @property
    def b(self) -> Floats:
        """The mean of z·r over the steps so far."""
        return self._sums.b[self._feature_order()] / float(self._sums.steps[0] or 1.0)

    def _start(self) -> None:
        self._sums = new_sums()
        self._solved: Floats | None = None

    def _grow(self, known: int, guess: Floats) -> None:
        size = known + len(guess)
        self._sums, self._solved = with_features(self._sums, size), None
        if self.prior is not None and not known:
            self._sums = with_diagonal(self._sums, size, float(self.prior[0]))
            self._sums.b[:size] = self.prior[1]

    def _run(self, stream: Stream, phi: Phi) -> int:
        count = np.ones(len(stream)) if stream.count is None else stream.count
        steps = stream.state, stream.outcome, np.array(stream.reward), stream.starts, np.array(count)
        self._solved = None
        done = self._advance(phi, steps, self.discount * self.trace_decay)
        self._sums = with_room(self._sums)
        return done

    def _advance(self, phi: Phi, steps: StepArrays, decay: float) -> int:
        """Take steps until they or the room in the sums run out. Return how many were taken."""
        return _accumulate(self._sums, phi, steps, self.discount, decay)

    def _steps_at_once(self) -> int:
        return int(np.clip(_WORK_AT_ONCE // (self._sums.tally[ENTRIES] + self._size + 1), 16, 1 << 14))

    def _matrix(self) -> Sparse:
        matrix = as_matrix(self._sums, self._size)
        return matrix.T.tocsr() if self._transposed else matrix

    def _seen(self) -> Flags:
        return self._sums.visits[: self._size] > 0

    def system(self, inverse: Inverse | None = None) -> SeenSystem:
        visits, squares = self._sums.visits[: self._size], self._sums.squares[: self._size]
        if self.prior is not None:
            visits, squares = visits + abs(self.prior[0]), squares + abs(self.prior[0])
        return SeenSystem(self._matrix(), visits, squares, inverse)

    def exact_weights(self, inverse: Inverse | None = None) -> Floats:
        if self._solved is None:
            self._solved = self.system(inverse).solve(self._sums.b[: self._size])
        return self._solved


class LSTD(SumsLearner):
    """LSTD(λ): the weights solve Σ z(φ − γφ′)ᵀ w = Σ z·r. There is nothing to tune.

    The sums are sparse, and are solved when values are asked for.
    """

    takes_counts = True

    def __init__(
        self,
        *,
        discount: float,
        features: Any = None,
        trace_decay: float = 0.0,
        prior: tuple[float, float] | None = None,
    ) -> None:
        super().__init__(discount, features, trace_decay, None, prior)

    def _steps_at_once(self) -> int:
        return 1 << 14

    def _solution(self) -> tuple[Floats, Flags]:
        return self.exact_weights(), self._seen()


@kernel
def _accumulate(sums: Sums, phi: Phi, steps: StepArrays, discount: float, decay: float) -> int:
    for t in range(len(steps[0])):
        if not add_step(sums, phi, steps, t, discount, decay, False):
            return t
    return len(steps[0])
