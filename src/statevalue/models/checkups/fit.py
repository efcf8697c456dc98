"""Fits the rates by maximum likelihood, where each one's logarithm is linear in the covariates."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
import scipy.sparse as sp
from scipy.optimize import minimize

from statevalue._support.arrays import Flags, Floats, Ints, ratio, sum_by
from statevalue.inference.constants import UNSEEN_EVENTS
from statevalue.models.checkups.likelihood import Pairs, log_likelihoods
from statevalue.models.checkups.moves import Moves

_NO_GAIN = 1e-10  # as a share of the log likelihood
_MOST_ROUNDS = 500
_PAIRS_AT_ONCE = 1 << 13
_FURTHEST = 25.0  # that a rate's logarithm goes from its crude estimate
# A judgement. A rate is tried at 0 if it has less information than this, and stays there if that loses so little.
_LITTLE_INFORMATION, _NO_LOSS = 0.05, 1e-4
_FASTEST_BOUND = 100.0  # moves between two typical visits, for a rate of which the log says nothing


@dataclass(frozen=True, eq=False)
class Likelihood:
    """Pairs that are alike are evaluated once. Coefficients have a row for each move, and the intercept first."""

    moves: Moves
    pairs: Pairs
    design: Floats
    count: Floats
    place: Ints  # of each of the log's pairs among these

    @classmethod
    def of(cls, moves: Moves, pairs: Pairs, design: Floats) -> Self:
        # Equal gaps differ in their last digits, as they are differences of times.
        keys = np.vstack([pairs.first, pairs.second, pairs.is_seen, pairs.gap.astype(np.float32), design.T])
        order = np.lexsort(keys)
        is_new = np.append(True, np.diff(keys[:, order]).any(axis=0))
        place = np.empty(len(order), np.int64)
        place[order] = np.cumsum(is_new) - 1
        kept = order[is_new]
        return cls(moves, pairs.take(kept), design[kept], sum_by(place, None, 0), place)

    @cached_property
    def crude(self) -> Floats:
        """The log rates if every change had been direct, and had come at a visit."""
        size, pairs = self.moves.size, self.pairs
        changes = sum_by(pairs.first * size + pairs.second, self.count, size**2).reshape(size, size)
        time = sum_by(pairs.first, self.count * pairs.gap, size) + np.average(pairs.gap, weights=self.count)
        return np.log((changes[self.moves.source, self.moves.target] + UNSEEN_EVENTS) / time[self.moves.source])

    def at(self, rates: Floats) -> tuple[float, Floats]:
        """Return the log likelihood, and each distinct pair's scores."""
        each, scores = log_likelihoods(self.moves, self.pairs, rates)
        return float(each @ self.count), scores

    def of_pairs(self, which: Flags) -> Self:
        """Keep some of the log's pairs."""
        return replace(self, count=sum_by(self.place, which, len(self.count)), place=self.place[which])

    def by_group(self, scores: Floats, group: Ints) -> Floats:
        """Add up the scores of each group of the log's pairs, with a column for each coefficient."""
        members = sp.csr_array((np.ones(len(group)), (group, self.place)), (group.max() + 1, len(self.count)))
        totals = np.zeros((members.shape[0], len(scores), self.design.shape[1]))
        for move, own in enumerate(scores):
            totals[:, move] = members @ (own[:, None] * self.design)
        return totals.reshape(len(totals), -1)

    def information(self, scores: Floats) -> Floats:
        """The outer product of the scores, which estimates Fisher's information since pairs are uncorrelated."""
        weighted, size = (scores * np.sqrt(self.count)).T, len(scores) * self.design.shape[1]
        information = np.zeros((size, size))
        for first in range(0, len(weighted), _PAIRS_AT_ONCE):
            own = slice(first, first + _PAIRS_AT_ONCE)
            by_coefficient = (weighted[own, :, None] * self.design[own, None]).reshape(len(weighted[own]), size)
            information += by_coefficient.T @ by_coefficient
        return information


@dataclass(frozen=True, eq=False)
class RateFit:
    """Some moves are likeliest with a rate of 0. They have no coefficients, and no scores."""

    likelihood: Likelihood
    is_positive: Flags
    coefficients: Floats
    log_likelihood: float
    scores: Floats
    has_converged: bool

    def rates(self, design: Floats) -> Floats:
        """A row for each move, with a column for each row of a design matrix."""
        return _rates(self.coefficients, design, self.is_positive, self.likelihood.crude)

    def upper_bounds(self, level: float) -> Floats:
        """How large each rate of 0 could be, by a quadratic approximation of its profile likelihood.

        For a move that was never seen in a time T, this is the rule of three: 3 / T at the level 0.95.
        """
        likelihood, is_zero = self.likelihood, ~self.is_positive
        if not is_zero.any():
            return np.zeros(0)
        rates = self.rates(likelihood.design)
        rates[is_zero] = np.exp(likelihood.crude[is_zero, None] - _FURTHEST)
        slopes = likelihood.at(rates)[1][is_zero] / rates[is_zero]
        fall = np.maximum(-slopes @ likelihood.count, 0)
        root = np.sqrt(likelihood.count)[:, None]
        others = np.column_stack([np.ones(len(root)), self.scores.T]) * root
        unexplained = slopes.T * root - others @ np.linalg.lstsq(others, slopes.T * root, rcond=None)[0]
        bend, allowed = (unexplained**2).sum(axis=0), -np.log(1 - level)
        bound = ratio(np.array(2 * allowed), fall + np.sqrt(fall**2 + 2 * bend * allowed), np.inf)
        return np.minimum(bound, _FASTEST_BOUND / np.average(likelihood.pairs.gap, weights=likelihood.count))


def fit_rates(likelihood: Likelihood, precision: Floats) -> RateFit:
    """`precision` is that of a normal prior on a move's coefficients, about its crude rate and no effect."""
    everything = np.ones(len(likelihood.moves), bool)
    fit = maximised(likelihood, precision, everything)
    is_positive = _needed(fit)
    if is_positive.all():
        return fit
    return maximised(likelihood, precision, is_positive, fit.coefficients[is_positive])


def maximised(
    likelihood: Likelihood, precision: Floats, is_positive: Flags, start: Floats | None = None, tolerance: float = 1e-3
) -> RateFit:
    """The search ends when the gradient is within `tolerance`, in standard errors."""
    design, count = likelihood.design, likelihood.count
    prior = np.outer(likelihood.crude[is_positive], np.eye(len(precision))[0])
    origin = prior if start is None else start

    @lru_cache(1)  # the first and the last point are each needed twice
    def evaluated(point: bytes) -> tuple[float, Floats]:
        coefficients = np.frombuffer(point).reshape(origin.shape)
        log_likelihood, scores = likelihood.at(_rates(coefficients, design, is_positive, likelihood.crude))
        return log_likelihood, scores[is_positive]

    # The search runs in coordinates in which the information at the start is about 1, and so needs few steps.
    information = likelihood.information(evaluated(origin.tobytes())[1])
    information += np.kron(np.eye(len(origin)), precision) + UNSEEN_EVENTS * np.eye(origin.size)
    axes = np.linalg.inv(np.linalg.cholesky(information))

    def coefficients_at(point: Floats) -> Floats:
        return np.asarray(origin + (point @ axes).reshape(origin.shape))

    def loss(point: Floats) -> tuple[float, Floats]:
        coefficients = coefficients_at(point)
        log_likelihood, scores = evaluated(coefficients.tobytes())
        pull = (coefficients - prior) @ precision
        gradient = pull - (scores * count) @ design
        return float((pull * (coefficients - prior)).sum() / 2 - log_likelihood), axes @ gradient.ravel()

    best, rounds = origin, 0
    if origin.size:
        options = {"gtol": tolerance, "ftol": _NO_GAIN, "maxiter": _MOST_ROUNDS, "maxcor": 30}
        found = minimize(loss, np.zeros(origin.size), jac=True, method="L-BFGS-B", options=options)
        best, rounds = coefficients_at(found.x), found.nit
    return RateFit(likelihood, is_positive, best, *evaluated(best.tobytes()), has_converged=rounds < _MOST_ROUNDS)


def _rates(coefficients: Floats, design: Floats, is_positive: Flags, crude: Floats) -> Floats:
    rates, usual = np.zeros((len(is_positive), len(design))), crude[is_positive, None]
    rates[is_positive] = np.exp(np.clip(coefficients @ design.T, usual - _FURTHEST, usual + _FURTHEST))
    return rates


def _needed(fit: RateFit) -> Flags:
    """Mark the moves whose rates are not 0. A search in logarithms only ever comes near that."""
    likelihood = fit.likelihood
    is_positive, best = fit.is_positive.copy(), fit.log_likelihood
    rates = fit.rates(likelihood.design)
    for move in np.flatnonzero(fit.scores**2 @ likelihood.count < _LITTLE_INFORMATION):
        is_positive[move] = False
        without, _ = likelihood.at(rates * is_positive[:, None])
        if without < best - _NO_LOSS:
            is_positive[move] = True
        else:
            best = without
    return is_positive
