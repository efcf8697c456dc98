"""The exact A, b and w* of a known model: the limits of a linear learner's running estimates."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
import scipy.sparse as sp

from statevalue._support.arrays import Floats
from statevalue._support.graphs import Sparse, can_reach, closed_sets, without_rows
from statevalue._support.threads import Workers
from statevalue.errors import InputError, check_fraction
from statevalue.learners.least_squares import SeenSystem
from statevalue.learners.spaces import space_of
from statevalue.solvers.inputs import Chain, as_vectors, checked_moves
from statevalue.solvers.solver import Solver

_TOLERANCE = 1e-10
_ENTRIES_AT_ONCE = 1 << 22


@dataclass(frozen=True, eq=False)
class FixedPoint:
    """A = ΦᵀD(I − γλP)⁻¹(γP − I)Φ and b = ΦᵀD(I − γλP)⁻¹r, so that Aw* + b = 0. D holds `visits`."""

    A: Sparse
    b: Floats
    weights: Floats
    values: Floats  # Φw*
    visits: Floats  # the long-run share of steps in each state


def fixed_point(
    transitions: Any,
    rewards: Any,
    *,
    discount: float,
    features: Any = None,
    trace_decay: float = 0.0,
    start: Any = None,
) -> FixedPoint:
    """Return what TD, LSTD and MR tend to, when each episode starts from `start` (by default, anywhere)."""
    decay = check_fraction("discount", discount) * check_fraction("trace-decay", trace_decay)
    chain = checked_moves(transitions, Workers())
    size = len(chain.ending)
    moves = sp.csr_array(sp.diags_array(np.ones(size) / chain.row_total) @ chain.moves)
    begin = np.ones(size) if start is None else as_vectors(start, size, "start", 1)[0]
    if begin.min() < 0 or not begin.any():
        raise InputError("`--start` needs a chance for each state, none negative and not all zero.")
    visits = _long_run_visits(moves, chain.ending, begin / begin.sum())
    space = space_of(features)
    rows = space.rows(pl.Series(range(size)))
    phi = space.matrix()[rows]
    change, reward = discount * (moves @ phi) - phi, as_vectors(rewards, size, "rewards", 1)[0]
    weighted = sp.csr_array(phi.T @ sp.diags_array(visits))
    if decay:
        solver, width = Solver(chain, discount=decay, tolerance=_TOLERANCE), max(1, _ENTRIES_AT_ONCE // size)
        blocks = (change[:, first : first + width].toarray() for first in range(0, phi.shape[1], width))
        a = sp.hstack([sp.csr_array(weighted @ solver.solve(block).values) for block in blocks], format="csr")
        reward = solver.solve(reward).values
    else:
        a = sp.csr_array(weighted @ change)
    b = weighted @ reward
    if not (np.isfinite(a.data).all() and np.isfinite(b).all()):
        raise InputError("Traces never fade on a walk that never ends. Use a `--discount` or `--trace-decay` below 1.")
    weights = SeenSystem(-a, visits @ abs(phi), visits @ phi.power(2)).solve(b)
    return FixedPoint(a, b, weights, phi @ weights, visits)


def _long_run_visits(moves: Sparse, ending: Floats, start: Floats) -> Floats:
    """Visits in one episode or, for a walk that never ends, between two visits to one of its recurrent states."""
    number = np.where(can_reach(sp.csr_array(moves.T), start > 0), closed_sets(moves, ending > 0), -1)
    stops = closed_sets(moves, ending > 0) >= 0
    if len(np.unique(number[number >= 0])) > 1:
        raise InputError("A walk can be trapped in more than one closed set, so it has no one long-run distribution.")
    if (number >= 0).any():
        # The state that a long walk is most often in keeps the time between visits short.
        anchor = np.arange(len(start)) == np.argmax((number >= 0) * (1 + moves.sum(axis=0)))
        start, stops = anchor @ moves, (stops & (number < 0)) | anchor
    chain = Chain(without_rows(moves, stops), np.where(stops, 1.0, ending))
    visits = Solver(chain, discount=1, tolerance=1e-8).solve(start, transposed=True).values
    visits = np.where(can_reach(sp.csr_array(chain.moves.T), start > 0), np.maximum(visits, 0), 0.0)
    return np.asarray(visits / visits.sum())
