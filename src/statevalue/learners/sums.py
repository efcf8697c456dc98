"""The running sums M = Σ z(φ − γφ′)ᵀ and b = Σ z·r, where z ← γλz + φ. LSTD, iLSTD and MR all keep them."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from statevalue._support.arrays import Array, Flags, Floats, Ints, grown
from statevalue._support.compiled import borrowing_kernel, inlined
from statevalue._support.graphs import Sparse
from statevalue.learners.growing_matrix import (
    GrowingMatrix,
    add_entry,
    from_csr,
    has_room,
    to_csr,
    with_room,
    with_rows,
)
from statevalue.learners.least_squares import Inverse, SeenSystem
from statevalue.learners.spaces import Phi
from statevalue.learners.stream import StepArrays
from statevalue.storage.packing import Fields

Prior = tuple[float, float]  # M starts as the first times I, and each entry of b as the second

_NEGLIGIBLE_TRACE = 1e-12
_GROWTH = 4
_TALLY = np.dtype([("steps", np.float64), ("traced", np.int64), ("seen", np.int64), ("width", np.int64)], align=True)
_PER_FEATURE = ("b", "visits", "squares", "trace", "fading")


class SumArrays(NamedTuple):
    matrix: GrowingMatrix
    b: Floats
    visits: Floats  # Σ|φᵢ| for each feature; 0 for one never seen
    squares: Floats  # Σφᵢ²
    trace: Floats
    fading: Floats  # how much each trace has decayed since its feature was last active; 0 if it has none
    traced: Ints  # the first `tally["traced"]` are the features that have a trace
    difference: Floats  # the last step's φ − γφ′ has `tally["width"]` entries
    differing: Ints  # and these are their features
    tally: Array


class Sums:
    """`is_transposed` keeps M by columns."""

    arrays: SumArrays
    _size: int
    _solution: Floats | None

    def __init__(self, prior: Prior | None, *, is_transposed: bool = False) -> None:
        self._prior = prior
        self._is_transposed = is_transposed
        nothing = dict.fromkeys(_PER_FEATURE, np.zeros(0))
        self.restore({"matrix": sp.csr_array((0, 0)), **nothing, "traced": np.zeros(0, np.int32), "steps": 0.0})

    @property
    def steps(self) -> float:
        return float(self.arrays.tally["steps"][0])

    @property
    def entries(self) -> int:
        return int(self.arrays.matrix.use["entries"][0])

    @property
    def b(self) -> Floats:
        return self.arrays.b[: self._size]

    @property
    def seen(self) -> Flags:
        return self.arrays.visits[: self._size] > 0

    def matrix(self) -> Sparse:
        matrix = to_csr(self.arrays.matrix, self._size)
        if self._is_transposed:
            return matrix.T.tocsr()
        return matrix

    def system(self, inverse: Inverse | None = None) -> SeenSystem:
        prior_weight = 0.0
        if self._prior is not None:
            prior_weight = abs(self._prior[0])
        visits = self.arrays.visits[: self._size] + prior_weight
        return SeenSystem(self.matrix(), visits, self.arrays.squares[: self._size] + prior_weight, inverse)

    def solution(self, inverse: Inverse | None = None) -> Floats:
        if self._solution is None:
            self._solution = self.system(inverse).solve(self.b)
        return self._solution

    def note_steps(self) -> None:
        """Hear that a kernel has added steps, and make any room that it lacked."""
        self._solution = None
        self.arrays = self.arrays._replace(matrix=with_room(self.arrays.matrix))

    def grow(self, size: int) -> None:
        is_first = not self._size
        self._size = size
        self._solution = None
        arrays = self.arrays
        if size <= len(arrays.b):
            return
        room = max(size, _GROWTH * len(arrays.b))
        matrix = with_rows(arrays.matrix, room)
        if is_first and self._prior is not None:
            diagonal = (np.full(size, float(self._prior[0])), np.arange(size), np.arange(size + 1))
            matrix = from_csr(sp.csr_array(diagonal, (size, size)))
        larger = {name: grown(getattr(arrays, name), room) for name in (*_PER_FEATURE, "traced")}
        self.arrays = arrays._replace(
            matrix=matrix,
            difference=grown(arrays.difference, 2 * room),
            differing=grown(arrays.differing, 2 * room),
            **larger,
        )
        if is_first and self._prior is not None:
            self.b[:] = self._prior[1]

    def to_fields(self) -> Fields:
        arrays = self.arrays
        return {
            "matrix": to_csr(arrays.matrix, self._size),
            **{name: getattr(arrays, name)[: self._size] for name in _PER_FEATURE},
            "traced": arrays.traced[: arrays.tally["traced"][0]],
            "steps": self.steps,
        }

    def restore(self, fields: Fields) -> None:
        size = len(fields["b"])
        tally = np.zeros(1, _TALLY)
        tally["steps"] = fields["steps"]
        tally["traced"] = len(fields["traced"])
        tally["seen"] = np.count_nonzero(fields["visits"])
        self.arrays = SumArrays(
            matrix=from_csr(fields["matrix"]),
            **{name: np.array(fields[name], np.float64) for name in _PER_FEATURE},
            traced=grown(np.array(fields["traced"], np.int32), size),
            difference=np.zeros(2 * size),
            differing=np.zeros(2 * size, np.int32),
            tally=tally,
        )
        self._size = size
        self._solution = None


@inlined
def _fade_traces(sums: SumArrays, decay: float) -> None:
    tally = sums.tally[0]
    kept = 0
    for place in range(tally["traced"]):
        i = sums.traced[place]
        stays = sums.fading[i] * decay > _NEGLIGIBLE_TRACE
        sums.trace[i] *= decay * stays
        sums.fading[i] *= decay * stays
        sums.traced[kept] = i
        kept += stays
    tally["traced"] = kept


@inlined
def _trace_features(sums: SumArrays, phi: Phi, row: int, weight: float) -> None:
    tally = sums.tally[0]
    for k in range(phi.indptr[row], phi.indptr[row + 1]):
        i = phi.indices[k]
        if sums.fading[i] == 0:
            sums.traced[tally["traced"]] = i
            tally["traced"] += 1
        tally["seen"] += sums.visits[i] == 0
        sums.visits[i] += weight * abs(phi.data[k])
        sums.squares[i] += weight * phi.data[k] ** 2
        sums.trace[i] += weight * phi.data[k]
        sums.fading[i] = 1.0


@inlined
def _extend_difference(sums: SumArrays, phi: Phi, row: int, factor: float) -> None:
    tally = sums.tally[0]
    for k in range(phi.indptr[row], phi.indptr[row + 1]):
        sums.differing[tally["width"]] = phi.indices[k]
        sums.difference[tally["width"]] = factor * phi.data[k]
        tally["width"] += 1


@borrowing_kernel
def add_step(
    sums: SumArrays, phi: Phi, steps: StepArrays, t: int, discount: float, decay: float, is_transposed: bool
) -> bool:
    """Move the trace on, then add step t to M (or Mᵀ) and b. If there may be no room, do nothing and return False."""
    row = steps.state[t]
    outcome = steps.outcome[t]
    tally = sums.tally[0]
    active = phi.indptr[row + 1] - phi.indptr[row]
    width = active
    if outcome >= 0:
        width += phi.indptr[outcome + 1] - phi.indptr[outcome]
    if not has_room(sums.matrix, (tally["traced"] + active) * width):
        return False

    if steps.starts[t]:
        decay = 0.0
    _fade_traces(sums, decay)
    _trace_features(sums, phi, row, steps.weight[t])
    tally["width"] = 0
    _extend_difference(sums, phi, row, 1.0)
    if outcome >= 0:
        _extend_difference(sums, phi, outcome, -discount)
    tally["steps"] += steps.weight[t]

    for place in range(tally["traced"]):
        i = sums.traced[place]
        trace = sums.trace[i]
        sums.b[i] += trace * steps.reward[t]
        for k in range(width):
            major = i
            minor = sums.differing[k]
            if is_transposed:
                major = minor
                minor = i
            add_entry(sums.matrix, major, minor, trace * sums.difference[k])
    return True


@borrowing_kernel
def add_surprise(sums: SumArrays, reward: float, weights: Floats, residual: Floats) -> None:
    """Keep residual = b − Mw true after `add_step`."""
    tally = sums.tally[0]
    surprise = reward
    for k in range(tally["width"]):
        surprise -= sums.difference[k] * weights[sums.differing[k]]
    for place in range(tally["traced"]):
        i = sums.traced[place]
        residual[i] += sums.trace[i] * surprise
