"""Where TD's weights settle if a whole log is replayed with ever smaller steps: there its updates Σ z·δ add up to 0.

Replaying would take as many passes as the rarest state, the longest chain or the discount asks for. So the equations
are solved, at once if there is no trace, and otherwise by GMRES, each of whose rounds is one pass.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from statevalue._support import progress
from statevalue._support.arrays import Flags, Floats, Ints, ratio, sum_by
from statevalue._support.compiled import kernel
from statevalue._support.graphs import Sparse
from statevalue.errors import InputError
from statevalue.learners.least_squares import NoFixedPoint, SeenSystem
from statevalue.learners.spaces import Phi
from statevalue.learners.stream import Stream
from statevalue.logs.steps import at_next_state
from statevalue.logs.walks import discounted_sums

_MOST_ENTRIES = 20_000_000  # of a matrix over the features
_TOLERANCE = 1e-8
_PASSES_IN_A_ROUND = 50
_ROUNDS = 10
_NOT_SETTLED = (
    "The values do not settle on this log. Most likely the discount is 1 and some loop in it never ends. Use "
    "`--method ml`, a `--discount` below 1, or a `--step-size` for one pass over the log."
)


class Replay:
    """A log's steps, each of which moved or ended, over a matrix with a row of features for each state."""

    def __init__(self, stream: Stream, features: Sparse, discount: float, trace_decay: float, replaces: bool) -> None:
        self._stream = stream
        self._features = features
        self._discount = discount
        self._trace_decay = trace_decay
        self._replaces = replaces
        self._steps_from = sum_by(stream.state, None, features.shape[0])
        self._visits = abs(features).T @ self._steps_from
        self._squares = features.power(2).T @ self._steps_from

    @property
    def seen(self) -> Flags:
        return np.asarray(self._visits > 0)

    @property
    def largest_norm(self) -> float:
        """The largest ‖φ‖² of any step."""
        return float(self._features.power(2).sum(axis=1)[self._steps_from > 0].max())

    def settled_weights(self) -> Floats:
        """As in LSTD, a feature that was seen only in next states takes the mean weight."""
        progress.report("Learning")
        try:
            if not self._has_room_for_matrices():
                return self._iterate(self._scaled)
            if self._decay == 0:
                return self._one_step_system.solve(self._updates(self._stream.reward))
            return self._iterate(self._nearly_solved)
        except NoFixedPoint:
            raise InputError(_NOT_SETTLED) from None

    @property
    def _decay(self) -> float:
        return self._discount * self._trace_decay

    @cached_property
    def _moves(self) -> Sparse:
        stream = self._stream
        moved = stream.outcome >= 0
        rows = len(self._steps_from)
        count = np.ones(np.count_nonzero(moved))
        return sp.csr_array((count, (stream.state[moved], stream.outcome[moved])), (rows, rows))

    def _has_room_for_matrices(self) -> bool:
        active = np.diff(self._features.indptr).astype(np.float64)
        if active.max() <= 1:  # a table's matrix is no larger than the log
            return True
        entries = active @ (active + self._moves.sign() @ active)
        return bool(min(entries, np.count_nonzero(self.seen) ** 2) <= _MOST_ENTRIES)

    @cached_property
    def _gram(self) -> Sparse:
        """Σ φφᵀ"""
        return sp.csr_array(self._features.T @ (sp.diags_array(self._steps_from) @ self._features))

    @cached_property
    def _regression(self) -> SeenSystem:
        return SeenSystem(self._gram, self._visits, self._squares)

    @cached_property
    def _one_step_system(self) -> SeenSystem:
        """Σ φ(φ − γφ′)ᵀ"""
        onward = sp.csr_array(self._features.T) @ (self._moves @ self._features)
        return SeenSystem(sp.csr_array(self._gram - self._discount * onward), self._visits, self._squares)

    def _updates(self, surprise: Floats) -> Floats:
        """Σ z·δ"""
        stream = self._stream
        if self._decay > 0:
            surprise = discounted_sums(surprise, stream.starts, self._decay)
            if self._replaces:
                phi = Phi.of(self._features)
                return _replacing_updates(phi, stream.state, stream.starts, surprise, self._decay, len(self._visits))
        return np.asarray(self._features.T @ sum_by(stream.state, surprise, len(self._steps_from)))

    def _nearly_solved(self, updates: Floats) -> Floats:
        """Return about the change of weights that cancels the updates: (I − γP)⁻¹(I − γλP) = λI + (1 − λ)(I − γP)⁻¹."""
        if self._replaces:  # such traces also move weights in ways that change no value, and never stop
            updates = self._squares * self._regression.solve(self._gram @ ratio(updates, self._squares))
        share = self._trace_decay
        return share * self._regression.solve(updates) + (1 - share) * self._one_step_system.solve(updates)

    def _scaled(self, updates: Floats) -> Floats:
        """A rougher change of weights, which needs no matrix. A rare feature moves as fast as a common one."""
        change = ratio(updates, self._squares)
        change[~self.seen] = np.average(change, weights=self._visits)
        return change

    def _iterate(self, change_for: Callable[[Floats], Floats]) -> Floats:
        from scipy.sparse.linalg import LinearOperator, gmres

        stream = self._stream

        def one_pass(weights: Floats) -> Floats:
            progress.report("Learning")
            values = self._features @ weights
            fall = values.take(stream.state) - self._discount * at_next_state(values, stream.outcome)
            return change_for(self._updates(fall))

        size = len(self._visits)
        operator = LinearOperator((size, size), one_pass, dtype=np.float64)
        first_change = change_for(self._updates(stream.reward))
        weights, failed = gmres(operator, first_change, rtol=_TOLERANCE, restart=_PASSES_IN_A_ROUND, maxiter=_ROUNDS)
        if failed:
            raise InputError(_NOT_SETTLED)
        return np.asarray(weights)


@kernel
def _replacing_updates(phi: Phi, state: Ints, starts: Flags, onward: Floats, decay: float, size: int) -> Floats:
    """`onward` sums the fading surprises from each step on. A feature gets those before it is next active."""
    updates = np.zeros(size)
    next_active = np.full(size, len(state))
    walk_end = len(state)
    for t in range(len(state) - 1, -1, -1):
        for k in range(phi.indptr[state[t]], phi.indptr[state[t] + 1]):
            i = phi.indices[k]
            share = onward[t]
            if next_active[i] < walk_end:
                share -= decay ** (next_active[i] - t) * onward[next_active[i]]
            updates[i] += phi.data[k] * share
            next_active[i] = t
        if starts[t]:
            walk_end = t
    return updates
