"""Chooses a mixture for a sample: how many types, and how freely they may differ from state to state."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from statevalue._support import progress
from statevalue._support.arrays import Floats
from statevalue.model.types.choices import Cells, Kind, Patterns
from statevalue.model.types.em import Em

_MOST_TYPES_TRIED = 4
# Of the priors on endings and on moves, in events. The first pair lets each state of each type go its own way.
_STRENGTHS = np.array([[1.0, 1.0], [5.0, 100.0]]).T
_LEAST_GAIN = 3.0  # in log-likelihood
_RANDOM_STARTS = 2
_FOLDS = 4
_REFITS = 32
_NUDGE = 0.2  # by which a refit raises or lowers each episode's weight
_ROUGHLY = 1e-3
_CLOSELY = 3e-5


@dataclass(frozen=True, eq=False)
class Mixture:
    logs: Floats  # as in `em`, with one fit
    strength: Floats
    held_out: Floats  # each pattern's log-likelihood, summed over its episodes, from fits that lacked them

    @property
    def types(self) -> int:
        return int(self.logs.shape[1])


class Fits(NamedTuple):
    """Several fits of one mixture. The last axis is the fit."""

    tilts: Floats  # by cell and type: its chance over the pooled one. One more row, of ones, serves any other option.
    membership: Floats  # by episode and type: the chance of being of it, times the episode's weight


class Fitter:
    def __init__(self, cells: Cells, patterns: Patterns) -> None:
        self._cells = cells
        self._patterns = patterns
        self._em = Em(cells, patterns)
        episodes = len(patterns.of_episode)
        self._all = patterns.weights(np.ones((episodes, 1)))
        self._pooled = self._em.pooled(self._all)
        fold = np.random.default_rng(0).permutation(episodes)[patterns.rank] % _FOLDS
        self._tested = patterns.weights(np.equal.outer(fold, np.arange(_FOLDS)).astype(np.float64))

    def likeliest(self) -> Mixture | None:
        """Add types while they clearly predict held-out episodes better. Return None if two do no better than one."""
        trained = self._em.pooled(self._all - self._tested)
        one_type = (self._em.posterior(trained).log_likelihood * self._tested).sum(axis=1)
        best = self.with_types(2)
        if best.held_out.sum() <= one_type.sum():
            return None
        while best.types < _MOST_TYPES_TRIED:
            richer = self.with_types(best.types + 1)
            gains = richer.held_out - best.held_out
            noise = np.sqrt((gains**2 / self._all[:, 0]).sum())
            if gains.sum() <= max(2 * noise, _LEAST_GAIN):
                break
            best = richer
        return best

    def with_types(self, types: int) -> Mixture:
        progress.report(f"Fitting {types} types")
        em = self._em
        starts = self._starts(types)
        tried = starts.shape[2]
        strength = _STRENGTHS.repeat(tried, axis=1)
        weights = np.tile(self._all, strength.shape[1])
        fits = em.fitted(np.tile(starts, _STRENGTHS.shape[1]), weights, strength, _ROUGHLY)
        likelihood = (em.posterior(fits).log_likelihood * weights).sum(axis=0).reshape(-1, tried)
        fits = fits[..., likelihood.argmax(axis=1) + tried * np.arange(_STRENGTHS.shape[1])]

        tested = np.tile(self._tested, _STRENGTHS.shape[1])
        trained = em.fitted(
            fits.repeat(_FOLDS, axis=2), self._all - tested, _STRENGTHS.repeat(_FOLDS, axis=1), _ROUGHLY
        )
        held_out = (em.posterior(trained).log_likelihood * tested).reshape(len(tested), -1, _FOLDS).sum(axis=2)
        best = [int(held_out.sum(axis=0).argmax())]
        logs = em.fitted(fits[..., best], self._all, _STRENGTHS[:, best], _CLOSELY)
        return Mixture(logs, _STRENGTHS[:, best], held_out[:, best[0]])

    def fit_of(self, mixture: Mixture) -> Fits:
        return self._fits(mixture.logs, np.ones((len(self._patterns.rank), 1)))

    def refits(self, mixture: Mixture) -> tuple[Fits, float]:
        """Fit again with random weights. The changes in any figure, times the factor returned, are its probes."""
        rank = self._patterns.rank
        weights = 1 + _NUDGE * np.random.default_rng(1).choice([-1.0, 1.0], (len(rank), _REFITS))[rank]
        start = mixture.logs.repeat(_REFITS, axis=2)
        strength = mixture.strength.repeat(_REFITS, axis=1)
        progress.report("Error bars")
        logs = self._em.fitted(start, self._patterns.weights(weights), strength, _CLOSELY)
        return self._fits(logs, weights), 1 / (_NUDGE * np.sqrt(_REFITS))

    def _fits(self, logs: Floats, weights: Floats) -> Fits:
        tilts = np.exp(logs - self._pooled)[: len(self._cells)]
        membership = self._em.posterior(logs).types[self._patterns.of_episode] * weights[:, None]
        return Fits(np.concatenate([tilts, np.ones_like(tilts[:1])]), membership)

    def _starts(self, types: int) -> Floats:
        """The first has types that end more and less readily. The others are drawn, the same way every time."""
        kind = self._cells.kind
        ends = np.isin(kind, [Kind.END, Kind.TERMINAL, Kind.GOAL])
        by_readiness = np.outer(ends, np.linspace(1.0, -1.5, types))[..., None]
        random = np.random.default_rng(0)
        drawn = random.normal(0, 0.7, (len(Kind), types, _RANDOM_STARTS))[kind]
        drawn += random.normal(0, 0.3, drawn.shape)
        return self._em.leaning(self._pooled, np.concatenate([by_readiness, drawn], axis=2))
