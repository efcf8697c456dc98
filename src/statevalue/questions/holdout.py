"""Fits on part of a log, and measures on the rest."""

from typing import NamedTuple

import numpy as np

from statevalue._support.arrays import Flags, Floats, Ints, sum_by
from statevalue.counts.counters import count_steps
from statevalue.errors import InputError
from statevalue.logs.walks import BLOCK_LIFETIMES, Walks, discounted_sums
from statevalue.model.chain import FittedChain, fit_chain
from statevalue.model.solved import SolvedChain
from statevalue.model.surprises import own_step_values

ALL_STEPS = slice(None)

_UNDISCOUNTED_BLOCK = 200  # steps


class ClusteredMean(NamedTuple):
    mean: float
    stderr: float  # with the units taken as independent
    units: int


def chain_of(walks: Walks, which: Flags | slice, discount: float) -> FittedChain:
    return fit_chain(count_steps(walks.steps.take(which)), walks.states.absorbing, discount)


def solve_on(walks: Walks, which: Flags | slice, discount: float) -> SolvedChain:
    return SolvedChain(chain_of(walks, which, discount), discount)


def units_of(walks: Walks, discount: float) -> Ints:
    """Return the stretch that each step is in: its episode or, in a log of few episodes, a block of steps."""
    if walks.steps.are_aggregated:
        raise InputError("Rows with a count have lost the order of their steps, which this needs. Pass the log itself.")
    shortest_block: float = _UNDISCOUNTED_BLOCK
    if discount < 1:
        shortest_block = BLOCK_LIFETIMES / (1 - discount)
    unit, _ = walks.units(shortest_block)
    return unit


def folds_of(unit: Ints, count: int) -> Ints:
    """Deal whole units out at random, the same way every time."""
    return (np.random.default_rng(0).permutation(int(unit.max()) + 1) % count)[unit]


def return_errors(solved: SolvedChain, walks: Walks, which: Flags, unit: Ints) -> Floats:
    """Return what some steps earned from there on, less their value. Where a walk is cut, the value of the state
    that it stopped in stands for the rest, so cut walks pull neither way."""
    breaks = walks.starts | np.append(True, unit[1:] != unit[:-1])
    surprises = own_step_values(solved, walks.steps.take(which)).surprise
    return discounted_sums(surprises, breaks[which], solved.discount)


def clustered_mean(numbers: Floats, unit: Ints) -> ClusteredMean:
    units = int(np.count_nonzero(np.bincount(unit)))
    if units == 0:
        return ClusteredMean(np.nan, np.nan, 0)
    mean = float(numbers.mean())
    if units == 1:
        return ClusteredMean(mean, np.nan, 1)
    totals = sum_by(unit, numbers - mean, 0)
    return ClusteredMean(mean, float(np.sqrt((totals**2).sum() * units / (units - 1)) / len(numbers)), units)
