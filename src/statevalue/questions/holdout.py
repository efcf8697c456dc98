"""Tools for cross-validation: folds of whole episodes, fits to some of them, and clustered means."""

from typing import NamedTuple

import numpy as np

from statevalue._support.arrays import Array, Flags, Floats, Ints, first_of_runs, sum_by
from statevalue._support.threads import Workers, available_cores
from statevalue.counts.counter import count_steps
from statevalue.errors import InputError
from statevalue.logs.episodes.walks import BLOCK_LIFETIMES, Walks, discounted_sums, order_by_content
from statevalue.markov.matrix import TransitionMatrix, fit_matrix
from statevalue.markov.solved import InfiniteHorizon, SolverOptions
from statevalue.markov.td_errors import own_td_errors

ALL_STEPS = slice(None)
FOR_A_TEST = SolverOptions(tolerance=1e-6)  # chance moves the values far more

_FITS_AT_ONCE = 2  # each takes memory
_WORTH_THREADS = 100_000  # steps
# A judgement. The shortest block, in steps, at discount 1, where the discount says nothing of how long memory lasts.
_UNDISCOUNTED_BLOCK = 200


class ClusteredMean(NamedTuple):
    mean: float
    stderr: float  # with the units taken as independent
    units: int


def workers_for(walks: Walks) -> Workers:
    """Return the threads on which to make several fits to some steps."""
    if len(walks.steps) < _WORTH_THREADS:
        return Workers(1)
    return Workers(min(_FITS_AT_ONCE, available_cores()))


def matrix_of(walks: Walks, which: Flags | slice, discount: float) -> TransitionMatrix:
    return fit_matrix(count_steps(walks.steps.take(which)), walks.states.absorbing, discount)


def solve_on(walks: Walks, which: Flags | slice, discount: float) -> InfiniteHorizon:
    return InfiniteHorizon(matrix_of(walks, which, discount), discount, FOR_A_TEST)


def units_of(walks: Walks, discount: float) -> Ints:
    """Return each step's cluster: its episode or, in a log of few episodes, a block of steps."""
    if walks.steps.are_aggregated:
        raise InputError("Rows with a count have lost the order of their steps, which this needs. Pass the log itself.")
    shortest_block: float = _UNDISCOUNTED_BLOCK
    if discount < 1:
        shortest_block = BLOCK_LIFETIMES / (1 - discount)
    unit, _ = walks.units(shortest_block)
    return unit


def folds_of(unit: Ints, count: int) -> Ints:
    """Assign whole units to folds at random, with a fixed seed."""
    return (np.random.default_rng(0).permutation(int(unit.max()) + 1) % count)[unit]


def numbered_by_content(walks: Walks, unit: Ints, marks: Array | None = None) -> Ints:
    """Number the units anew, so that the order of the log's episodes has no part in their folds or replicates."""
    order = order_by_content(walks, unit, marks)
    number = np.empty(len(unit), np.int32)
    number[order] = np.cumsum(first_of_runs(unit[order])) - 1
    return number


def return_errors(solved: InfiniteHorizon, walks: Walks, which: Flags, unit: Ints) -> Floats:
    """Return G − v(s) = Σₖ γᵏδₖ for some steps. A censored return is completed with the value of its last state."""
    breaks = walks.starts | first_of_runs(unit)
    td_errors = own_td_errors(solved, walks.steps.take(which)).td_error
    return discounted_sums(td_errors, breaks[which], solved.discount)


def clustered_mean(numbers: Floats, unit: Ints) -> ClusteredMean:
    """Return the mean with its cluster-robust standard error, √(G / (G − 1) · Σ S²) / n.

    There are n numbers in G units, and S is the sum of one unit's deviations from the mean.
    """
    units = int(np.count_nonzero(np.bincount(unit)))
    if units == 0:
        return ClusteredMean(np.nan, np.nan, 0)
    mean = float(numbers.mean())
    if units == 1:
        return ClusteredMean(mean, np.nan, 1)
    totals = sum_by(unit, numbers - mean, 0)
    return ClusteredMean(mean, float(np.sqrt((totals**2).sum() * units / (units - 1)) / len(numbers)), units)
