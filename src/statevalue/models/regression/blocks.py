"""A regression with a block of rows for each state, and a linear predictor for each of its cells.

A cell is a way to leave the state, or its reward. Cells of one kind, such as the endings of all states, have slopes in
common, and the busiest add slopes of their own. So a state with few rows borrows what the others show.

MacKay (1992), "Bayesian interpolation".
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse as sp

from statevalue._support.arrays import Columns, Flags, Floats, Ints, sum_by
from statevalue.models.regression.design import Design
from statevalue.models.regression.fitting import FOLDS, Coefficients, Evaluation, maximise, on_one_thread

# For speed. At most so many slopes are some cell's own, or more with no shrinkage, and so many are shared.
_MOST_OWN, _MOST_UNSHRUNK, _MOST_SHARED = 300, 1_000, 100
_OF_AN_INTERCEPT = 1e-4  # the precision of its prior
# A judgement. The usual prior counts as so many slopes, beside those that the log shows.
_PRIOR_SLOPES, _ROUNDS_OF_PRIOR = 3.0, 3
_ROUGH_GAIN = 0.5  # in log-likelihood, which is close enough for a fold


@dataclass
class Block(Columns, ABC):
    """Its methods take coefficients with a row for each of its cells, and a column for each column of `x`."""

    x: Floats  # the terms, and then a column of ones if there are intercepts
    group: Ints

    @abstractmethod
    def evaluate(self, coefficients: Floats) -> Evaluation:
        """The gradient and the information are by cell and then by term."""

    @abstractmethod
    def log_likelihood(self, coefficients: Floats) -> float: ...

    @abstractmethod
    def scores(self, coefficients: Floats, groups: int) -> Floats:
        """The gradient of each group's rows."""

    def gain(self, coefficients: Floats) -> float:
        """In log-likelihood, over coefficients of 0."""
        return self.log_likelihood(coefficients) - self.log_likelihood(0 * coefficients)

    def by_group(self, weight: Floats, groups: int) -> sp.csc_array:
        """Adds up rows, each times its weight."""
        return sp.csc_array((weight, self.group, np.arange(len(weight) + 1)), (groups, len(weight)))


class Regression:
    """The parameters are the sets of slopes, and then any intercepts."""

    def __init__(self, blocks: Sequence[Block], block: Ints, kind: Ints, events: Floats, design: Design) -> None:
        """The arrays are by cell, in order of `block`."""
        self.blocks = list(blocks)
        self.terms = terms = len(design.terms)
        self._starts = np.searchsorted(block, np.arange(1, len(blocks)))
        self._width = width = blocks[0].x.shape[1]
        sets, own_sets = _sets_of_slopes(kind, events, max(terms, 1), is_shrunk=design.covariates.ridge > 0)
        self.slope_count = sets.shape[1] * terms
        intercepts = sp.kron(sp.eye_array(len(block)), np.eye(width)[:, terms:])
        self.to_cells = sp.csr_array(sp.hstack([sp.kron(sets, np.eye(width, terms)), intercepts]))
        self.precision = np.eye(self.to_cells.shape[1]) * _OF_AN_INTERCEPT
        self.precision[: self.slope_count, : self.slope_count] = np.kron(np.eye(sets.shape[1]), design.precision)
        # The slopes that are some cell's own, for each covariate.
        names = np.tile([term.covariate for term in design.terms], own_sets) if design.covariates.ridge else np.zeros(0)
        self._of_covariates = [np.flatnonzero(names == name) for name in np.unique(names)]
        self._start = np.zeros(len(self.precision))
        self.groups = max(int(each.group.max()) for each in blocks) + 1

    def by_cell(self, parameters: Floats) -> Floats:
        return np.asarray(self.to_cells @ parameters).reshape(-1, self._width)

    def by_block(self, by_cell: Floats) -> list[tuple[Block, Floats]]:
        return list(zip(self.blocks, np.split(by_cell, self._starts), strict=True))

    def evaluate(self, parameters: Floats) -> Evaluation:
        found = [block.evaluate(own) for block, own in self.by_block(self.by_cell(parameters))]
        gradient = np.concatenate([each.gradient for each in found]) @ self.to_cells
        information = (
            self.to_cells.T
            @ sp.block_diag([sp.coo_array(each.information) for each in found], format="csr")
            @ self.to_cells
        )
        return Evaluation(sum(each.log_likelihood for each in found), gradient, information.toarray())

    @on_one_thread
    def scores(self, parameters: Floats) -> Floats:
        total, start = np.zeros((len(parameters), self.groups)), 0
        for block, own in self.by_block(self.by_cell(parameters)):
            to_own = self.to_cells[start : start + own.size]
            used = np.unique(to_own.indices)
            total[used] += to_own[:, used].T @ block.scores(own, self.groups).T
            start += own.size
        return total.T

    @cached_property
    def maximum(self) -> tuple[Floats, Evaluation]:
        return maximise(self.evaluate, self.precision, self._start)

    @on_one_thread
    def with_prior_fitted(self) -> Self:
        """Shrink harder a covariate whose many slopes are all small, by MacKay's rule for empirical Bayes."""
        rough, found = maximise(self.evaluate, self.precision, self._start, _ROUGH_GAIN)
        fitted = self.with_blocks(self.blocks)
        fitted._start = rough
        pull = found.gradient + found.information @ rough
        for _ in range(_ROUNDS_OF_PRIOR * any(len(own) > 1 for own in self._of_covariates)):
            covariance, precision = np.linalg.inv(found.information + fitted.precision), self.precision.copy()
            fitted._start = covariance @ pull
            for own in self._of_covariates:
                slopes, among = fitted._start[own], np.ix_(own, own)
                shown = len(own) - np.sum(covariance[among] * fitted.precision[among])
                precision[among] *= max(
                    (shown + _PRIOR_SLOPES) / (slopes @ precision[among] @ slopes + _PRIOR_SLOPES), 1.0
                )
            fitted.precision = precision
        return fitted

    @cached_property
    def coefficients(self) -> Coefficients:
        estimate, found = self.maximum
        return Coefficients.of(estimate, found.information, self.precision, self.scores(estimate))

    def slopes_and_stderr(self, coefficients: Coefficients) -> tuple[Floats, Floats]:
        """By cell and term."""
        size = len(self.precision)
        stderr = np.linalg.norm(self.to_cells @ coefficients.directions[:size], axis=1).reshape(-1, self._width)
        return self.by_cell(coefficients.estimate[:size])[:, : self.terms], stderr[:, : self.terms]

    @cached_property
    def held_out_gain(self) -> float:
        """By cross-validation, against coefficients of 0, which stand for the shares and means of all the rows."""
        gain = 0.0
        for fold in range(FOLDS):
            fitted = self.with_blocks([block.take(block.group % FOLDS != fold) for block in self.blocks])
            estimate, _ = maximise(fitted.evaluate, self.precision, self.maximum[0], _ROUGH_GAIN / FOLDS)
            for block, own in self.by_block(self._with_usual_intercepts(estimate)):
                gain += block.take(block.group % FOLDS == fold).gain(own)
        return gain

    def _with_usual_intercepts(self, parameters: Floats) -> Floats:
        """Keep the slopes, and take the intercepts that then suit all the rows, so that only the slopes are judged."""
        count, (estimate, found) = self.slope_count, self.maximum
        information = found.information + self.precision
        change = parameters[:count] - estimate[:count]
        intercepts = estimate[count:] - np.linalg.solve(
            information[count:, count:], information[count:, :count] @ change
        )
        return self.by_cell(np.append(parameters[:count], intercepts))

    def of_sample(self, coefficients: Coefficients, share: float) -> Coefficients:
        """The whole log's counts fix the intercepts, given the slopes, more closely than a `share` of it does."""
        scale = np.ones(len(coefficients.estimate))
        scale[self.slope_count : len(self.precision)] = min(share, 1.0) ** 0.5
        return replace(coefficients, directions=coefficients.directions * scale)

    def with_blocks(self, blocks: Sequence[Block]) -> Self:
        other = copy(self)
        other.blocks = list(blocks)
        for fitted in ("maximum", "coefficients", "held_out_gain"):
            vars(other).pop(fitted, None)
        return other


def _sets_of_slopes(kind: Ints, events: Floats, terms: int, *, is_shrunk: bool) -> tuple[sp.csr_array, int]:
    """Mark the sets that add up to each cell's slopes, and say how many of the first are some cell's own.

    With no shrinkage, a cell that has its own shares none.
    """
    has_own = np.argsort(np.argsort(-events, kind="stable")) < max(
        (_MOST_OWN if is_shrunk else _MOST_UNSHRUNK) // terms, 1
    )
    kind = np.unique(kind, return_inverse=True)[1]
    shares = ~has_own | (is_shrunk & (np.bincount(kind) > 1)[kind])
    of_kinds = sum_by(kind, events * shares, 0)
    kinds = np.argsort(-of_kinds, kind="stable")[: min(max(_MOST_SHARED // terms, 1), np.count_nonzero(of_kinds))]
    shared = (kind[:, None] == kinds) & shares[:, None]
    return sp.csr_array(np.hstack([np.eye(len(kind))[:, has_own], shared])), int(has_own.sum())


def rows_by_block(block: Ints, blocks: int) -> list[Ints]:
    """Return the places of each block's rows. Those of the block −1 are left out."""
    order = np.argsort(block.astype(np.int16), kind="stable")
    return np.split(order, np.searchsorted(block[order], np.arange(blocks)))[1:]


def with_intercept(matrix: Floats) -> Floats:
    return np.column_stack([matrix, np.ones(len(matrix))])


def busiest_blocks(visits: Floats, is_used: Flags, most: int) -> Ints:
    """Give each used state a block, and the rarest one between them if there are too many. Others get −1."""
    used = np.flatnonzero(is_used)
    has_own = np.argsort(np.argsort(-visits[used], kind="stable")) < most
    block = np.full(len(visits), -1)
    block[used] = np.where(has_own, np.cumsum(has_own) - 1, most)
    return block
