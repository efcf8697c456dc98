"""Searches a chain as a graph: the sets that can never be left, the states that lead into them, and its width."""

from typing import TypeAlias

import numpy as np
import scipy.sparse as sp

from statevalue._support.arrays import Flags, Ints, first_of_runs

Sparse: TypeAlias = sp.csr_array

_QUICK_ROUNDS = 12
_CUBES_FOR_A_MOVE = 3000


def can_reach(moves: Sparse, targets: Flags) -> Flags:
    """Mark the targets and every state with a path to one."""
    reached = targets
    # Most logs are shallow. A few products settle them in less time than the graph library takes to load.
    for _ in range(_QUICK_ROUNDS):
        if reached.all():
            return reached
        leads_there = moves @ reached.astype(np.float64) > 0
        wider = reached | leads_there
        if (wider == reached).all():
            return reached
        reached = wider
    return _search_backward(moves, reached)


def _search_backward(moves: Sparse, targets: Flags) -> Flags:
    from scipy.sparse.csgraph import breadth_first_order

    size = len(targets)
    backward = moves.T.tocsr()  # comparing `moves` itself would sort the caller's arrays
    backward.eliminate_zeros()
    # The search starts from one more state, which leads to every target.
    indices = np.append(backward.indices, np.flatnonzero(targets))
    indptr = np.append(backward.indptr, len(indices))
    graph = sp.csr_array((np.ones(len(indices)), indices, indptr), shape=(size + 1, size + 1))
    found = np.zeros(size + 1, bool)
    found[breadth_first_order(graph, size, return_predecessors=False)] = True
    return found[:size]


def closed_sets(moves: Sparse, can_end: Flags) -> Ints:
    """Number the strongly connected sets that have no way out. Other states get −1."""
    number = np.full(len(can_end), -1, np.int64)
    trapped = np.flatnonzero(~can_reach(moves, can_end))
    if not trapped.size:
        return number
    from scipy.sparse.csgraph import connected_components

    inside = sp.coo_array(moves[trapped][:, trapped] > 0)
    count, component = connected_components(inside, connection="strong")
    source = component[inside.row]
    leaves = source != component[inside.col]
    is_closed = np.ones(count, bool)
    is_closed[source[leaves]] = False
    number_of_component = np.where(is_closed, np.cumsum(is_closed) - 1, -1)
    number[trapped] = number_of_component[component]
    return number


def without_rows(moves: Sparse, rows: Flags) -> Sparse:
    """Return a copy in which the marked states go nowhere."""
    kept = sp.csr_array(sp.diags_array((~rows).astype(np.float64)) @ moves)
    kept.eliminate_zeros()
    return kept


def has_small_factors(moves: Sparse) -> bool:
    """Tell whether sparse LU would take no longer than some hundreds of sweeps.

    In each component it takes about the cube of the most states at one distance from another, by moves in either
    direction. On a flat mesh that number grows only as the root of the states.
    """
    from scipy.sparse.csgraph import connected_components, dijkstra

    indices, indptr = moves.indices.astype(np.int32), moves.indptr.astype(np.int32)
    graph = sp.csr_array((np.ones(moves.nnz), indices, indptr), moves.shape)
    _, component = connected_components(graph, directed=False)
    _, starts = np.unique(component, return_index=True)
    distance = dijkstra(graph, directed=False, indices=starts, unweighted=True, min_only=True)
    fronts, widths = np.unique(component * np.int64(len(component)) + distance.astype(np.int64), return_counts=True)
    widest = np.maximum.reduceat(widths, np.flatnonzero(first_of_runs(fronts // len(component))))
    return bool((widest.astype(np.float64) ** 3).sum() <= _CUBES_FOR_A_MOVE * moves.nnz)
