"""What a new episode would be worth if some states were dead ends."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from statevalue._support import progress
from statevalue._support.arrays import Floats, Ints
from statevalue.model.flows import stages
from statevalue.model.noise import Noise
from statevalue.model.solved import SolvedChain
from statevalue.model.valuation import Solved

INVERT_UP_TO = 3000  # states

_AT_ONCE = 16


class Removed(NamedTuple):
    """The first entry of each is for the chain as it is, and the others are what each removal loses."""

    worth: Floats
    errors: Floats | None


def is_quick(solved: Solved, groups: list[Ints]) -> bool:
    """Whether each removal needs no solve of its own."""
    return isinstance(solved, SolvedChain) and all(len(group) == 1 for group in groups)


def removed(solved: Solved, starts: Floats, groups: list[Ints], noise: Noise | None = None) -> Removed:
    if isinstance(solved, SolvedChain) and is_quick(solved, groups):
        pieces = list(_by_returns(solved, starts, np.concatenate(groups), noise))
    else:
        pieces = list(_one_by_one(solved, starts, groups, noise))
    worth = np.concatenate([piece.worth for piece in pieces])
    if noise is None:
        return Removed(worth, None)
    errors = np.vstack([piece.errors for piece in pieces if piece.errors is not None])
    errors[1:] = errors[0] - errors[1:]
    return Removed(worth, noise.unit * errors)


def _errors(noise: Noise, values: Floats, pairs: Iterator[tuple[Floats, Floats]], discount: float) -> Floats:
    return np.asarray(noise.of_totals(pairs, discount) + (values.T / noise.unit) @ noise.starts)


def _by_returns(solved: SolvedChain, starts: Floats, states: Ints, noise: Noise | None) -> Iterator[Removed]:
    """A removal loses v(k) for each first visit to k. With N = (I − γP)⁻¹, those are one in N(k, k) of all visits."""
    values = solved.values[:, None]
    size = len(values)
    inverse = solved.inverse() if size <= INVERT_UP_TO else None
    visits = (solved.visits_from(starts) if inverse is None else starts @ inverse)[:, None]
    errors = None if noise is None else _errors(noise, values, iter([(visits, values)]), solved.discount)
    yield Removed(starts @ values, errors)
    for start in range(0, len(states), _AT_ONCE):
        progress.report("Removing states", start / len(states))
        chosen = states[start : start + _AT_ONCE]
        units = np.equal.outer(chosen, np.arange(size)).astype(np.float64)
        into = solved.sums(units).T if inverse is None else inverse[:, chosen]
        returns = into[chosen, np.arange(len(chosen))]
        first_visits = visits[chosen, 0] / returns
        if noise is not None:
            after = (solved.propagate_back(units) if inverse is None else inverse[chosen]).T
            kept_values = values - into * (values[chosen, 0] / returns)
            kept_visits = (visits - after * first_visits) * (1 - units.T)
            errors = _errors(noise, kept_values, iter([(kept_visits, kept_values)]), solved.discount)
        yield Removed(first_visits * values[chosen, 0], errors)


def _one_by_one(solved: Solved, starts: Floats, groups: list[Ints], noise: Noise | None) -> Iterator[Removed]:
    whole = float(starts @ solved.values)
    for number, group in enumerate([np.zeros(0, int), *groups]):
        progress.report("Removing states", number / len(groups))
        is_dead = np.zeros(len(starts), bool)
        is_dead[group] = True
        kept = solved.like(solved.chain.stopped(is_dead)) if number else solved
        errors = None
        if noise is not None:
            pairs = (((x * ~is_dead)[:, None], w[:, None]) for x, w in stages(kept, starts))
            errors = _errors(noise, kept.values[:, None], pairs, solved.discount)
        yield Removed(np.array([starts @ (solved.values - kept.values) if number else whole]), errors)
