"""Solves Mw = b when features may be linearly dependent or not seen yet."""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.sparse as sp

from statevalue._support.arrays import Floats
from statevalue._support.graphs import Sparse
from statevalue._support.threads import interruptible
from statevalue.errors import InputError
from statevalue.solvers.columns import bicgstab_columns

Inverse = Callable[[Floats], Floats]

_RIDGE = 1e-10
_DENSE_UP_TO = 100
_DIRECT_UP_TO = 3000
_ROUNDS = 30
_NO_SOLUTION = (
    "The least-squares equations have no solution. Most likely the discount is 1 and some loop in the log never ends. "
    "Use a `--discount` below 1, or `--method ml`, which tells such loops from unfinished ones."
)


class NoFixedPoint(InputError):
    """The equations contradict one another, which later steps may change."""


class SeenSystem:
    """The equations of the features that were seen.

    Repeated solves with M + εD converge to a solution whenever there is one, so dependent features do no harm, and
    a loop that pays nothing gets 0. A feature that was seen only in next states takes the mean weight, by visits:
    for a lookup table that is the pooled value of maximum likelihood.
    """

    def __init__(self, matrix: Sparse, visits: Floats, squares: Floats, inverse: Inverse | None = None) -> None:
        self.seen = visits > 0
        self._matrix = matrix
        self._into_unseen = np.zeros(len(visits))
        if not self.seen.all():
            rows = matrix[self.seen]
            self._matrix = rows[:, self.seen]
            self._into_unseen = -(rows @ (~self.seen).astype(np.float64))
        self._share = visits[self.seen] / (visits.sum() or 1.0)
        self._scale = squares[self.seen]
        self._inverses: list[Callable[[], Inverse]] = [self._factor]
        if len(self._scale) > _DIRECT_UP_TO:
            self._inverses.insert(0, lambda: self._iterate)
        self._inverse = inverse
        self._from_unseen: Floats | None = None

    def solve(self, b: Floats) -> Floats:
        return self._with_unseen(self._solve_seen(b[self.seen])[:, None])[:, 0]

    def solve_roughly(self, columns: Floats) -> Floats:
        """Solve for many right-hand sides, to the few digits that error bars need."""
        b = columns[self.seen]
        own = None
        if len(b) > _DIRECT_UP_TO:
            own = bicgstab_columns(self._matrix, b, self._scale)
            if own is None:  # it mixes slowly, and then its factors are small
                self._inverses = [self._factor]
                self._inverse = None
        if own is None:
            own = np.column_stack([self._solve_seen(column) for column in b.T])
        return self._with_unseen(own)

    def _with_unseen(self, own: Floats) -> Floats:
        """Complete solutions in which the features that were not seen have the weight 0."""
        if self.seen.all():
            return own
        if self._from_unseen is None:
            self._from_unseen = self._solve_seen(self._into_unseen)
        # The mean weight w̄ solves w̄ = share·(own + w̄·from_unseen).
        mean_weight = self._share @ own
        if mean_weight.any():
            leak = float(1 - self._share @ self._from_unseen)
            if abs(leak) < 1e-9:
                raise NoFixedPoint(_NO_SOLUTION)
            mean_weight /= leak
        weights = np.tile(mean_weight, (len(self.seen), 1))
        weights[self.seen] = own + np.outer(self._from_unseen, mean_weight)
        return weights

    def _solve_seen(self, b: Floats) -> Floats:
        if not b.any():
            return np.zeros(len(b))
        while self._inverse or self._inverses:
            self._inverse = self._inverse or self._inverses.pop(0)()
            with np.errstate(all="ignore"):
                solution = self._refine(b, self._inverse)
            if solution is not None:
                return solution
            self._inverse = None
        self._inverses = [self._factor]
        raise NoFixedPoint(_NO_SOLUTION)

    def _refine(self, b: Floats, inverse: Inverse) -> Floats | None:
        units = np.sqrt(self._scale)  # in which no feature's size matters
        size = np.linalg.norm(b / units)
        x = np.zeros(len(b))
        residual = b
        best = size
        for attempt in range(_ROUNDS):
            following = x + inverse(residual)
            residual = b - self._matrix @ following
            left = np.linalg.norm(residual / units)
            if not left < 0.7 * best and attempt:
                break
            x = following
            best = left
            if left <= 1e-13 * size:
                break
        if not best <= 1e-7 * size:
            return None
        return x

    def _factor(self) -> Inverse:
        units = sp.diags_array(self._scale**-0.5)
        if len(self._scale) <= _DENSE_UP_TO or self._matrix.nnz > 0.1 * len(self._scale) ** 2:
            from scipy.linalg import lu_factor, lu_solve

            scale = units.diagonal()
            dense = self._matrix.toarray() * np.outer(scale, scale) + _RIDGE * np.eye(len(scale))
            solve = partial(lu_solve, lu_factor(dense, check_finite=False), check_finite=False)
        else:
            from scipy.sparse.linalg import splu

            ridged = sp.csc_array(units @ self._matrix @ units + _RIDGE * sp.eye_array(len(self._scale)))
            solve = interruptible(lambda: splu(ridged, "MMD_AT_PLUS_A", diag_pivot_thresh=0.01)).solve
        return lambda b: units @ solve(units @ b)

    def _iterate(self, b: Floats) -> Floats:
        """Factors of a large, well-mixed system fill in completely, and those are the ones that iterate fast."""
        from scipy.sparse.linalg import lgmres

        size = np.abs(b).max()
        step, _ = lgmres(self._matrix, b / size, M=sp.diags_array(1 / self._scale), rtol=1e-7, maxiter=20)
        return np.asarray(step * size)
