"""Fits a mixture of a given size. Cross-validated log-likelihood chooses the shrinkage."""

from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from statevalue._support import progress
from statevalue._support.arrays import Floats
from statevalue.models.classes.cells import ENDINGS, Cells, OptionKind, Patterns
from statevalue.models.classes.em import Em

# A judgement. The candidates for the pseudo-counts of `em`, among which cross-validation chooses. They range from
# classes that differ only by their class effects to classes whose every cell is nearly free.
_PRIORS = np.array([[1e4, 1e4, 0.0], [5.0, 100.0, 0.0], [1.0, 1.0, 0.0]]).T
# A judgement. With fewer episodes than this for each cell, the weakest prior would overfit, and is not tried.
_EPISODES_FOR_A_FREE_CELL = 20
# A judgement. The grid of pseudo-counts over which the likelihood-ratio bound is searched for.
_MORE_ENDINGS = np.array([0.5, 1, 1.5, 2.2, 3.3, 5, 7.5])
# For speed. Models are compared on a subsample with about so many nonzero counts.
_MOST_ENTRIES_IN_A_TRIAL = 40_000
# A judgement. These few starts and folds trade the risk of a poor choice against the time of a fit.
_RANDOM_STARTS = 2
_FOLDS = 4
# The tolerances of EM, in standard errors: for comparing models, and for the final fit.
_ROUGHLY = 1e-3
_CLOSELY = 1e-4


@dataclass(frozen=True, eq=False)
class Mixture:
    """A fitted mixture, with its priors."""

    logs: Floats  # as in `em`, with one fit
    priors: Floats

    @property
    def size(self) -> int:
        """The number of classes."""
        return int(self.logs.shape[1])


class Fits(NamedTuple):
    """Several fits of one mixture. The last axis is the fit."""

    tilts: Floats  # by cell and class: its probability over the pooled one. A last row of ones serves other options.
    membership: Floats  # by episode and class: the posterior probability, times the episode's weight
    basis: Floats  # by class: the combinations of classes that may have rewards of their own


class Fitter:
    """Selects and fits a mixture. Candidates are compared on a subsample, and the winner is fitted to all episodes."""

    def __init__(self, cells: Cells, patterns: Patterns) -> None:
        self._cells = cells
        self._patterns = patterns
        self._em = Em(cells, patterns)
        episodes = len(patterns.of_episode)
        self._all = patterns.weights(np.ones((episodes, 1)))
        self._pooled = self._em.pooled(self._all)

        drawn = np.random.default_rng(0).permutation(episodes)[patterns.rank]
        is_tried = drawn < episodes * _MOST_ENTRIES_IN_A_TRIAL / patterns.counts.nnz
        tested = patterns.weights(np.equal.outer(drawn % _FOLDS, np.arange(_FOLDS)) * is_tried[:, None])
        in_trial = np.flatnonzero(tested.any(axis=1))
        self._trial = Em(cells, patterns, in_trial)
        self._tested = tested[in_trial]
        self._tried = self._tested.sum(axis=1, keepdims=True)
        self._priors = _PRIORS[:, 1:]
        if self._tried.sum() < _EPISODES_FOR_A_FREE_CELL * len(cells):
            self._priors = _PRIORS[:, :-1]

    def with_classes(self, classes: int) -> Mixture:
        return self._finished(self._try(classes))

    def fit_of(self, mixture: Mixture) -> Fits:
        return self._fits(mixture.logs, np.ones((len(self._patterns.rank), 1)))

    def refitted(self, mixture: Mixture, weights: Floats) -> Fits:
        """Fit again for each column of weights, which have a row for each episode."""
        start = mixture.logs.repeat(weights.shape[1], axis=2)
        priors = mixture.priors.repeat(weights.shape[1], axis=1)
        progress.report("Error bars")
        logs = self._em.fitted(start, self._patterns.weights(weights), priors, _CLOSELY)
        return self._fits(logs, weights)

    def shortest_lived(self, mixture: Mixture, level: float) -> Mixture:
        """A likelihood-ratio bound: add prior endings while the log-likelihood falls by at most z² / 2.

        The refits are a local approximation, and miss this bound where a class hardly ever ends.
        """
        tried = len(_MORE_ENDINGS)
        priors = mixture.priors.repeat(tried, axis=1)
        priors[2] = _MORE_ENDINGS
        fits = self._em.fitted(mixture.logs.repeat(tried, axis=2), self._all.repeat(tried, axis=1), priors, _ROUGHLY)
        fits = np.concatenate([mixture.logs, fits], axis=2)
        likelihood = self._all[:, 0] @ self._em.posterior(fits).log_likelihood
        allowed = np.flatnonzero(likelihood[0] - likelihood <= NormalDist().inv_cdf((1 + level) / 2) ** 2 / 2)
        return replace(mixture, logs=fits[..., allowed[-1:]])

    def _finished(self, mixture: Mixture) -> Mixture:
        return replace(mixture, logs=self._em.fitted(mixture.logs, self._all, mixture.priors, _CLOSELY))

    def _try(self, classes: int) -> Mixture:
        """Fit from every start under every prior, and return the fit whose prior cross-validates best."""
        progress.report(f"Fitting {classes} types")
        em = self._trial
        options = self._priors.shape[1]
        starts = self._starts(classes)
        each = starts.shape[2]
        weights = np.tile(self._tried, options * each)
        fits = em.fitted(np.tile(starts, options), weights, self._priors.repeat(each, axis=1), _ROUGHLY)
        likelihood = (em.posterior(fits).log_likelihood * weights).sum(axis=0).reshape(options, each)
        fits = fits[..., likelihood.argmax(axis=1) + each * np.arange(options)]

        tested = np.tile(self._tested, options)
        priors = self._priors.repeat(_FOLDS, axis=1)
        trained = em.fitted(fits.repeat(_FOLDS, axis=2), self._tried - tested, priors, _ROUGHLY)
        held_out = (em.posterior(trained).log_likelihood * tested).reshape(-1, options, _FOLDS).sum(axis=2)
        best = int(held_out.sum(axis=0).argmax())
        return Mixture(fits[..., [best]], self._priors[:, [best]])

    def _fits(self, logs: Floats, weights: Floats) -> Fits:
        tilts = np.exp(logs - self._pooled)[: len(self._cells)]
        membership = self._em.posterior(logs).membership[self._patterns.of_episode] * weights[:, None]
        return Fits(np.concatenate([tilts, np.ones_like(tilts[:1])]), membership, np.eye(logs.shape[1]))

    def _starts(self, classes: int) -> Floats:
        """Starting points for EM. In the first, classes differ in their rate of ending. The rest are seeded draws."""
        kind = self._cells.kind
        ends = np.isin(kind, ENDINGS)
        by_readiness = np.outer(ends, np.linspace(1.0, -1.5, classes))[..., None]
        random = np.random.default_rng(0)
        drawn = random.normal(0, 0.7, (len(OptionKind), classes, _RANDOM_STARTS))[kind]
        drawn += random.normal(0, 0.3, drawn.shape)
        return self._em.tilted(self._pooled, np.concatenate([by_readiness, drawn], axis=2))
