"""An episode's own level of spending, by credibility weighting (Bühlmann, 1967).

    level = (a·A + b·κ) / (B + κ)

A is what the episode has paid and B is what a typical one would have, both decayed with time. The weight κ of the
prior, and the decay, are those with which earlier amounts best predict later ones. The loss is a quasi-Poisson deviance
with the variance √(m² + s²), so amounts may be negative and a few large ones do not decide it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from statevalue._support.arrays import Array, Columns, Floats, Ints, first_of_runs, ratio, sum_by
from statevalue._support.one_offs import large_among, one_offs

# A judgement. The grid for κ, in typical payments. It runs from no shrinkage to nearly full.
_PRIOR_PAYMENTS = np.array([1e-9, 1 / 32, 1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 8, 32])
_SMALL = 0.25  # the s of the variance, as a share of a typical amount
_REWEIGHTINGS = 2
_ROUNDING = 1e-7


@dataclass
class Spending(Columns):
    """By episode and then by time."""

    episode: Ints
    time: Array  # in the unit that the decay is for
    paid: Floats
    usual: Array  # what a typical episode would have paid, which is above 0

    def large(self) -> float:
        """A multiple of the usual that few amounts pass."""
        return large_among(self._sizes())

    def _sizes(self) -> Floats:
        size = self.paid / self.usual
        return np.asarray(np.abs(size, out=size))

    def without_one_offs(self, large: float) -> Self:
        """Cap the amounts that say nothing of what comes next."""
        places, factors = one_offs(self.episode, self._sizes(), large)
        if not places.size:
            return self
        paid = self.paid.copy()
        paid[places] *= factors
        return replace(self, paid=paid)

    def before_each(self, decay: float) -> Floats:
        """A and B at each entry, from its episode's earlier ones. It is a scan that doubles its reach each time."""
        own = np.array([self.paid, self.usual])
        sums, reach = own.copy(), 1
        while (is_same := self.episode[reach:] == self.episode[:-reach]).any():
            kept = decay ** np.where(is_same, self.time[reach:] - self.time[:-reach], 0.0) * is_same
            sums[:, reach:] += sums[:, :-reach] * kept
            reach *= 2
        return np.asarray(sums - own)


class Fitting(NamedTuple):
    credibility: "Credibility"
    loss: float
    gain: float  # over one level for all, in standard errors
    error: float  # of the mean level, as a share of it
    noise: float  # the standard deviation of one amount, as a share of its expectation


@dataclass(frozen=True)
class Credibility:
    decay: float
    prior: float  # κ
    own: float  # a
    typical: float  # b

    @classmethod
    def fitted(
        cls, spending: Spending, decays: Sequence[float], *, is_scaled: bool, factor: Floats | float = 1.0
    ) -> Fitting:
        """Unless it `is_scaled`, a is 1 and b is the mean level. Otherwise both are fitted too.

        Each entry's b is multiplied by its `factor`, which is what its episode's covariates say.
        """
        is_later = ~first_of_runs(spending.episode)
        mean = float(ratio(spending.paid.sum(), spending.usual.sum()))
        if not len(spending) or not is_later.any() or not spending.paid.any():
            return Fitting(cls(1.0, 1.0, 0.0, mean), np.inf, 0.0, 0.0, 0.0)
        later = spending.take(is_later)
        factor = np.broadcast_to(factor, len(spending))[is_later]
        small = _SMALL * float(np.median(np.abs(spending.paid[spending.paid != 0])))

        def losses(predicted: Floats) -> Floats:
            return np.asarray(np.hypot(predicted, small) - later.paid * np.arcsinh(predicted / small))

        tried = []
        for decay in decays:
            paid, usual = spending.before_each(decay)[:, is_later]
            for prior in _PRIOR_PAYMENTS * spending.usual.mean():
                parts = np.array([paid, prior * factor]) * (later.usual / (usual + prior))
                weights = np.array([1.0, mean])
                for _ in range(_REWEIGHTINGS * is_scaled):
                    weighted = parts / np.hypot(weights @ parts, small)
                    # One typical entry's worth of prior keeps b at the mean where it hardly matters.
                    ridge = np.diag([1e-9 * small, later.usual.mean() ** 2 / (small / _SMALL)])
                    weights = np.linalg.solve(weighted @ parts.T + ridge, weighted @ later.paid + ridge @ [1.0, mean])
                predicted = weights @ parts
                tried.append((losses(predicted).sum(), cls(decay, float(prior), *weights.tolist()), predicted))
        # Between equals the first decay is taken.
        least = min(loss for loss, *_ in tried) + _ROUNDING * np.abs(later.paid).sum()
        _, best, predicted = next(each for each in tried if each[0] <= least)
        gains = sum_by(later.episode, losses(mean * later.usual) - losses(predicted), 0)
        misses, size = later.paid - predicted, np.abs(predicted).sum() + small
        return Fitting(
            best,
            float(least),
            float(gains.sum() / (np.linalg.norm(gains) or 1.0)),
            float(np.linalg.norm(sum_by(later.episode, misses, 0)) / size),
            float(np.sqrt((misses**2 / np.hypot(predicted, small)).sum() / size)),
        )

    def level(self, paid: Floats, usual: Floats, factor: Floats | float = 1.0) -> Floats:
        return np.asarray((self.own * paid + self.typical * self.prior * factor) / (usual + self.prior))

    def levels(self, spending: Spending, now: Floats | float, episodes: int, factor: Floats | float = 1.0) -> Floats:
        """Each episode's, at the time `now` of each entry. The `factor` is by episode."""
        kept = self.decay ** (now - spending.time)
        paid, usual = (sum_by(spending.episode, each * kept, episodes) for each in (spending.paid, spending.usual))
        return self.level(paid, usual, factor)
