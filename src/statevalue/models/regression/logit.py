"""A multinomial logit for each state, as a tilt of the plain chain.

    P(o | s, x) ∝ P(o | s) · exp(a + βᵀx)

Here a and β are those of the cell of the outcome o. They are 0 for the base, which is to stay or else the commonest
way on. A step that only survived says that its outcome was not an ending.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from statevalue._support.arrays import (
    Array,
    Floats,
    Ints,
    ratio,
)
from statevalue.logs.schema.absorbing import Absorbing
from statevalue.logs.steps import CENSORED, ENDED, SURVIVED, Steps
from statevalue.markov.matrix import TransitionMatrix
from statevalue.models.regression.blocks import Block, Regression, rows_by_block, with_intercept
from statevalue.models.regression.cells import Cells
from statevalue.models.regression.fitting import Evaluation
from statevalue.models.regression.sampled import SampledRows

_FARTHEST = 40.0  # of a log odds
_BASE, _NOT_ENDED = -1, -2


@dataclass
class Choices(Block):
    """If a cell is the ending, it comes first."""

    cell: Ints  # within the block, or _BASE or _NOT_ENDED
    episode: Ints
    weight: Floats
    log_odds: tuple[float, ...]  # of each cell with no covariates

    def arrays(self) -> dict[str, Array]:
        return {name: array for name, array in super().arrays().items() if name != "log_odds"}

    def log_chances(self, coefficients: Floats) -> Floats:
        """Of what happened in each row."""
        return self._terms(coefficients)[0]

    def log_likelihood(self, coefficients: Floats) -> float:
        return float(self.weight @ self.log_chances(coefficients))

    def evaluate(self, coefficients: Floats) -> Evaluation:
        log_chances, chance, residual = self._terms(coefficients)
        information = _information(self.x, chance, self.weight)
        if (unseen := np.flatnonzero(self.cell == _NOT_ENDED)).size:
            information -= _information(self.x[unseen], (chance + residual)[:, unseen], self.weight[unseen])
        return Evaluation(float(self.weight @ log_chances), (residual * self.weight @ self.x).ravel(), information)

    def scores(self, coefficients: Floats, groups: int) -> Floats:
        return np.hstack([self.by_group(self.weight * each, groups) @ self.x for each in self._terms(coefficients)[2]])

    def _terms(self, coefficients: Floats) -> tuple[Floats, Floats, Floats]:
        """Return each row's log chance, and by cell and row the chances and the residuals."""
        odds = np.exp(np.clip(coefficients @ self.x.T + np.array(self.log_odds)[:, None], -_FARTHEST, _FARTHEST))
        possible = odds * (self.cell == np.arange(len(odds))[:, None])
        unseen = np.flatnonzero(self.cell == _NOT_ENDED)
        possible[1:, unseen] = odds[1:, unseen]
        total, of_outcome = 1 + odds.sum(axis=0), possible.sum(axis=0) + (self.cell < 0)
        odds /= total
        return np.log(of_outcome / total), odds, possible / of_outcome - odds


def _information(x: Floats, chance: Floats, weight: Floats) -> Floats:
    """Σ (diag π − ππᵀ) ⊗ xxᵀ, by cell and then by term."""
    cells, width = len(chance), x.shape[1]
    information = np.empty((cells, width, cells, width))
    for cell in range(cells):
        for other in range(cell + 1):
            own = x.T * (weight * chance[cell] * ((cell == other) - chance[other])) @ x
            information[cell, :, other] = information[other, :, cell] = own
    return information.reshape(cells * width, -1)


def logit_cells(steps: Steps, absorbing: Absorbing) -> tuple[Cells, Floats]:
    """Also return their log odds with no covariates. Outcomes that are too rare for a cell go with the base."""
    cells = Cells.seen(steps.state, steps.outcome, absorbing)
    survived, moved = (
        cells.in_block(cells.events * which) for which in (cells.outcome == SURVIVED, cells.outcome >= 0)
    )
    # The steps that only survived are shared among the moves, or are the base if there are none.
    count = cells.events * np.select(
        [cells.outcome >= 0, cells.outcome == SURVIVED], [1 + ratio(survived, moved), moved == 0], 1.0
    )
    stays = (cells.outcome == cells.state) & (cells.outcome >= 0)
    is_base = cells.ranks(-count, cells.outcome == ENDED, cells.ends, ~stays, count == 0) == 0
    is_cell = cells.affordable(~is_base & (cells.outcome != SURVIVED))
    return cells.take(is_cell), np.log(count[is_cell] / cells.in_block(count * ~is_cell)[is_cell])


def logit_regression(cells: Cells, log_odds: Floats, rows: SampledRows) -> Regression:
    steps, first = rows.steps, cells.first
    block = cells.block_of_state[steps.state]
    has_survived = steps.outcome == SURVIVED
    says_nothing = (steps.outcome == CENSORED) | (has_survived & (cells.outcome[first] != ENDED)[block])
    cell = cells.find(steps.state, steps.outcome)
    cell = np.where(cell >= 0, cell - first[block], np.where(has_survived, _NOT_ENDED, _BASE))
    places = rows_by_block(np.where(says_nothing, -1, block), len(first))
    blocks = [
        Choices(
            with_intercept(rows.matrix[own]),
            rows.group[own],
            cell[own],
            steps.episode[own],
            np.ones(len(own)),
            tuple(odds),
        )
        for own, odds in zip(places, np.split(log_odds, first[1:]), strict=True)
    ]
    return Regression(blocks, cells.block, cells.outcome, cells.events, rows.design).with_prior_fitted()


class Tilt:
    """Makes the copies of a plain matrix, side by side, for any log odds of the cells."""

    def __init__(self, matrix: TransitionMatrix, cells: Cells, copies: int) -> None:
        moves = matrix.successors.moves
        self._of_moves = cells.find(np.arange(len(matrix)).repeat(np.diff(moves.indptr)), moves.indices)
        self._of_endings = cells.find(np.arange(len(matrix)), np.full(len(matrix), ENDED))
        self._stacked = TransitionMatrix.stacked([matrix] * copies)

    def matrix(self, predictor: Floats) -> TransitionMatrix:
        """Take a + βᵀx by copy and cell."""
        matrix, plain = self._stacked, self._stacked.successors
        tilts = np.exp(np.clip(np.pad(predictor, ((0, 0), (0, 1))), -_FARTHEST, _FARTHEST))
        entries = (plain.moves.data * tilts[:, self._of_moves].ravel(), plain.moves.indices, plain.moves.indptr)
        successors = replace(plain, moves=sp.csr_array(entries, plain.moves.shape))
        ending = matrix.ending * tilts[:, self._of_endings].ravel()
        going_on = matrix.going_on * np.divide(
            successors.moved, plain.moved, np.ones(len(matrix)), where=plain.moved > 0
        )
        total = ending + going_on
        return replace(matrix, successors=successors, ending=ending / total, going_on=going_on / total)
