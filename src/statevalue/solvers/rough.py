"""Two digits of (I − γP)⁻¹ times many vectors, for a chain that mixes fast. Standard errors need no more."""

import numpy as np
import scipy.sparse as sp

from statevalue._support.arrays import Array, Floats
from statevalue._support.graphs import Sparse
from statevalue._support.threads import Workers

_SETTLED = 0.03  # of a state's own size: what the last term may add to it
_SHARE_UNSETTLED = 0.002
_MOST_TERMS = 40
_STATES_WATCHED = 4000
_LEAST_LEAK = 1e-4  # below this, single precision loses the constant part


class RoughSweeps:
    """Sums the series of `Sweeps` in single precision, with no proof of the error.

    The constant that `Sweeps` adds is one more state here, so that each term is a single sparse product.
    """

    def __init__(self, moves: Sparse, discount: float, leak: Floats, workers: Workers) -> None:
        """`leak` is each state's chance of ending or being discounted."""
        others = sp.csr_array(discount * (moves - sp.diags_array(moves.diagonal())))
        self._inverse = 1 / (leak + others @ np.ones(len(leak)))
        self._own_leak = leak * self._inverse
        self._workers = workers
        onward = sp.csr_array(sp.diags_array(self._inverse) @ others)
        step = sp.hstack([onward, sp.csr_array(-(onward @ self._own_leak)[:, None])], format="csr")
        level = sp.csr_array((np.ones(len(leak)) @ step)[None] / self._own_leak.sum())
        self._step = sp.csr_array(sp.vstack([step, level]), dtype=np.float32)

    def solve(self, rows: Array) -> Array | None:
        """Return None if the series does not settle soon."""
        if self._own_leak.mean() < _LEAST_LEAK:
            return None
        blocks = self._workers.map(self._summed, np.array_split(rows, min(self._workers.count, len(rows))))
        settled = [block for block in blocks if block is not None]
        if len(settled) < len(blocks):
            return None
        return np.concatenate(settled)

    def _summed(self, rows: Array) -> Array | None:
        size = rows.shape[1]
        term = np.empty((size + 1, len(rows)), np.float32)
        scaled = rows * self._inverse.astype(np.float32)
        term[:size] = scaled.T
        term[size] = scaled.sum(axis=1, dtype=np.float64) / self._own_leak.sum()
        total = term.copy()
        watched = np.arange(0, size, size // _STATES_WATCHED + 1)
        for _ in range(_MOST_TERMS):
            term = self._step @ term
            total += term
            added, so_far = (np.square(self._values(each, watched)).sum(axis=0) for each in (term, total))
            if np.mean(added > _SETTLED**2 * so_far) <= _SHARE_UNSETTLED:
                return self._values(total, slice(size))
        return None

    def _values(self, terms: Array, states: Array | slice) -> Array:
        values = np.outer(terms[-1], (1 - self._own_leak[states]).astype(np.float32))
        values += terms[states].T
        return values
