"""Each class's mean reward in each state, by ridge regression on the posterior class probabilities."""

import numpy as np
import scipy.sparse as sp

from statevalue._support.arrays import Flags, Floats, Ints, ratio, sum_by
from statevalue._support.graphs import Sparse
from statevalue.counts.episodes import Sample
from statevalue.logs.steps import CENSORED, ENDED, rewarded
from statevalue.markov.matrix import TransitionMatrix
from statevalue.models.classes.cells import Cells, MatrixCells
from statevalue.models.classes.em import times

# A judgement. The ridge penalty, in steps, that shrinks a class's reward in a state toward that of all classes.
_PRIOR_STEPS = 2.0


class ClassRewards:
    """Splits a reward into its state's mean, an effect of the step's outcome, and an effect of the class.

    The outcome's effect, such as a refund on leaving, is the same in all classes. Its residual is called the rest.
    """

    def __init__(self, matrix: TransitionMatrix, sample: Sample, cells: Cells, of_matrix: MatrixCells) -> None:
        steps = sample.steps.take(rewarded(sample.steps.has_reward, len(sample.steps)))
        self._matrix = matrix
        self._of_matrix = of_matrix
        self._lowest = np.where(steps.reward.min(initial=0) >= 0, 0.0, -np.inf)
        self._highest = np.where(steps.reward.max(initial=0) <= 0, 0.0, np.inf)

        rest = steps.reward - matrix.shown_reward[steps.state]
        self._by_cell = np.zeros(len(cells) + 1)
        known = np.flatnonzero(steps.outcome != CENSORED)
        state = steps.state[known]
        self._explain(
            rest, known, np.where(steps.outcome[known] == ENDED, of_matrix.end[state], of_matrix.go_on[state])
        )
        moved = np.flatnonzero(steps.outcome >= 0)
        self._explain(rest, moved, cells.of_moves(steps.state[moved], steps.outcome[moved]))
        self._of_all = self._by_outcome(matrix)

        self._busy = np.flatnonzero(cells.has_own_group)
        shape = (len(cells.group), sample.episodes)

        def summed(amounts: Floats | Flags) -> Sparse:
            return sp.csr_array((amounts.astype(np.float64), (steps.state, steps.episode)), shape)[self._busy]

        is_known = steps.outcome != CENSORED
        has_ended = steps.outcome == ENDED
        self._steps = summed(is_known)
        self._rest = summed(is_known * rest)
        self._endings = summed(has_ended)
        self._rest_of_endings = summed(has_ended * rest)

    def levels(self, membership: Floats, basis: Floats) -> Floats:
        """Regress the rest on the class probabilities, in each state. Weighted means would understate the gaps.

        The last coefficient is for ending, whose effect would otherwise be confounded with that of a short-lived class.
        """
        levels = np.zeros((len(self._of_all), len(basis) + 1))
        if not self._busy.size:
            return levels
        weight = membership.sum(axis=1)
        membership = membership @ basis
        chances = membership / weight[:, None]
        products = np.tile(_PRIOR_STEPS * np.eye(basis.shape[1] + 1), (len(self._busy), 1, 1))
        products[:, :-1, :-1] += times(self._steps, membership[:, :, None] * chances[:, None, :])
        products[:, -1, :-1] = products[:, :-1, -1] = self._endings @ membership
        products[:, -1, -1] += self._endings @ weight
        sums = np.column_stack([self._rest @ membership, self._rest_of_endings @ weight])
        coefficients = np.linalg.solve(products, sums[..., None])[..., 0]
        levels[self._busy] = np.column_stack([coefficients[:, :-1] @ basis.T, coefficients[:, -1]])
        return levels

    def added_to(self, matrix: TransitionMatrix, level: Floats, for_ending: Floats) -> tuple[Floats, Floats]:
        """Return a class's mean reward over the steps that show one, and over all steps."""
        shown = self._matrix.shown_reward + level + for_ending * matrix.ending + self._by_outcome(matrix) - self._of_all
        shown = np.clip(shown, self._lowest, self._highest)
        return shown, np.where(matrix.is_exact, matrix.reward, shown * (1 - matrix.ending * matrix.totals.unpaid_share))

    def _explain(self, rest: Floats, steps: Ints, cell: Ints) -> None:
        """Subtract each cell's mean from `rest` in place, and add it to the effects of outcomes."""
        size = len(self._by_cell)
        means = ratio(sum_by(cell, rest[steps], size), sum_by(cell, None, size))
        means[-1] = 0.0
        rest[steps] -= means[cell]
        self._by_cell += means

    def _by_outcome(self, matrix: TransitionMatrix) -> Floats:
        cells = self._of_matrix
        moves = matrix.successors.moves
        paid = sp.csr_array((moves.data * self._by_cell[cells.move], moves.indices, moves.indptr), moves.shape)
        if_going_on = self._by_cell[cells.go_on] + ratio(paid @ np.ones(moves.shape[1]), matrix.successors.moved)
        return matrix.ending * self._by_cell[cells.end] + matrix.going_on * if_going_on
