"""Finds the sets of states that can never be left, and the states that lead into them."""

from typing import TypeAlias

import numpy as np
import scipy.sparse as sp

from statevalue._support.arrays import Flags, Ints

Sparse: TypeAlias = sp.csr_array

_QUICK_ROUNDS = 12


def can_reach(moves: Sparse, targets: Flags) -> Flags:
    """Mark the targets and every state with a path to one."""
    reached = targets
    # Most logs are shallow. A few products settle them in less time than the graph library takes to load.
    for _ in range(_QUICK_ROUNDS):
        if reached.all() or ((wider := reached | (moves @ reached.astype(np.float64) > 0)) == reached).all():
            return reached
        reached = wider
    from scipy.sparse.csgraph import breadth_first_order

    size, backward = len(targets), moves.T.tocsr()  # comparing `moves` itself would sort the caller's arrays
    backward.eliminate_zeros()
    indices = np.append(backward.indices, np.flatnonzero(reached))  # one more state, which leads to all reached
    graph = sp.csr_array((np.ones(len(indices)), indices, np.append(backward.indptr, len(indices))), (size + 1,) * 2)
    found = np.zeros(size + 1, bool)
    found[breadth_first_order(graph, size, return_predecessors=False)] = True
    return found[:size]


def closed_sets(moves: Sparse, can_end: Flags) -> Ints:
    """Number the strongly connected sets that have no way out. Other states get −1."""
    number = np.full(len(can_end), -1, np.int64)
    trapped = np.flatnonzero(~can_reach(moves, can_end))
    if trapped.size:
        from scipy.sparse.csgraph import connected_components

        inside = sp.coo_array(moves[trapped][:, trapped] > 0)
        count, component = connected_components(inside, connection="strong")
        is_closed = np.ones(count, bool)
        is_closed[component[inside.row[component[inside.row] != component[inside.col]]]] = False
        number[trapped] = np.where(is_closed, np.cumsum(is_closed) - 1, -1)[component]
    return number


def without_rows(moves: Sparse, rows: Flags) -> Sparse:
    """Return a copy in which the marked states go nowhere."""
    kept = sp.csr_array(sp.diags_array((~rows).astype(np.float64)) @ moves)
    kept.eliminate_zeros()
    return kept
