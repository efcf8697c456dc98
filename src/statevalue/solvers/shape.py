"""A look at the neighbourhoods of a few states, which costs the same for any size of system."""

from dataclasses import dataclass

import numpy as np

from statevalue.solvers.system import System

_STEPS, _MANY_STATES = 11, 700


@dataclass(frozen=True)
class Shape:
    spreads: bool  # a few steps reach very many states: true of random graphs, false of grids
    is_mesh: bool  # most moves have one that goes straight back, so components are few
    is_thin: bool  # most states have one or two successors


def measure(system: System) -> Shape:
    def successors(state: int) -> list[int]:
        return list(system.indices[system.indptr[state] : system.indptr[state + 1]][:_MANY_STATES].tolist())

    def spreads_from(start: int) -> bool:
        seen, frontier, enough = {start}, [start], min(_MANY_STATES, system.size // 2)
        for _ in range(_STEPS):
            known = set(seen)
            for state in frontier:
                seen.update(successors(state))
                if len(seen) >= enough:
                    return True
            frontier = list(seen - known)
        return False

    sample = np.linspace(0, system.size - 1, 45, dtype=np.int64).tolist()
    spreads = np.mean([spreads_from(state) for state in sample[4::9]]) > 0.5
    two_way = [state in successors(other) for state in sample for other in successors(state)[:4] if other != state]
    is_thin = np.mean([len(successors(state)) <= 2 for state in sample]) > 0.4
    return Shape(bool(spreads), sum(two_way) > 0.7 * len(two_way), bool(is_thin))
