"""A look at the neighbourhoods of a few states, which costs the same for any size of system."""

from dataclasses import dataclass

import numpy as np

from statevalue.solvers.system import System

_STEPS = 11
_MANY_STATES = 700


@dataclass(frozen=True)
class Shape:
    spreads: bool  # a few steps reach very many states: true of random graphs, false of grids
    is_mesh: bool  # most moves have one that goes straight back, so components are few
    is_thin: bool  # most states have one or two successors


def measure(system: System) -> Shape:
    sample = np.linspace(0, system.size - 1, 45, dtype=np.int64).tolist()
    spreads = np.mean([_spreads_from(system, state) for state in sample[4::9]]) > 0.5
    is_thin = np.mean([len(_successors(system, state)) <= 2 for state in sample]) > 0.4
    return Shape(spreads=bool(spreads), is_mesh=_is_mesh(system, sample), is_thin=bool(is_thin))


def _successors(system: System, state: int) -> list[int]:
    row = system.indices[system.indptr[state] : system.indptr[state + 1]]
    return list(row[:_MANY_STATES].tolist())


def _spreads_from(system: System, start: int) -> bool:
    enough = min(_MANY_STATES, system.size // 2)
    seen = {start}
    frontier = [start]
    for _ in range(_STEPS):
        known = set(seen)
        for state in frontier:
            seen.update(_successors(system, state))
            if len(seen) >= enough:
                return True
        frontier = list(seen - known)
    return False


def _is_mesh(system: System, sample: list[int]) -> bool:
    leads_back = []
    for state in sample:
        for other in _successors(system, state)[:4]:
            if other != state:
                leads_back.append(state in _successors(system, other))
    return sum(leads_back) > 0.7 * len(leads_back)
