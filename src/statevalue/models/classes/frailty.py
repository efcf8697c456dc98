"""Bayesian averaging over the shapes of frailty: all alike, two classes, and gamma with or without quitters.

Shapes are drawn by adaptive importance sampling, and ranked by how long the open episodes have left under each. The
one at the posterior median gives the estimates, and those at the ends of the interval say how far off these may be.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from statevalue._support.arrays import Flags, Floats
from statevalue.models.classes.shapes import ALIKE, Family, Shapes
from statevalue.models.classes.survival import Survival

# A judgement. For the estimate, "all alike" has these prior odds, so that it stands unless the log speaks against it.
# For the interval every family has the same weight.
_ODDS_OF_ALIKE = 1.5
# By convention. A Bayes factor of about 150 is very strong evidence.
_BEYOND_DOUBT = 5.0
# A judgement. The estimate's shape is near the posterior median at these multiples of the longest life that was seen.
_SPANS = (1, 3, 10)
# Judgements. Among shapes that are about as near, one of the likelier family is taken, and none that the log all but
# rules out.
_PULL_OF_A_FAMILY, _LEAST_WEIGHT = 0.03, 0.02
# A judgement. A log cannot bound a life that is over so many times the longest that it shows.
_FURTHEST = 50
# A judgement. Early episodes have survived up to a hazard whose logarithm has this mean and standard deviation.
_EARLIER = (0.0, 2.0)
# For speed. The points for each number of dimensions, the rounds of sampling, and the share of the points that must
# count for a round to be the last.
_POINTS, _ROUNDS, _EFFECTIVE_SHARE = (1, 24, 128, 192), 5, 0.2
_WIDENING = 1.5  # of a proposal's variance, so that its tails cover the posterior's
_TINY = 1e-12


@dataclass(frozen=True, eq=False)
class Shape:
    """One fitted shape."""

    survival: Survival
    nodes: Shapes  # with one row
    factors: Floats  # with one row
    earlier: Floats

    @property
    def size(self) -> int:
        return self.nodes.share.size


class _Draws(NamedTuple):
    """Some shapes of one family. Their weights add up to its marginal likelihood."""

    shapes: Shapes
    factors: Floats
    earlier: Floats
    log_weight: Floats


class FrailtyPosterior:
    """The shapes are numbered over all families, and number 0 is "all alike"."""

    def __init__(self, survival: Survival, families: Sequence[Family]) -> None:
        self.survival = survival
        simple = [family for family in families if not family.is_elaborate]
        self._draws = [_drawn(survival, family) for family in (ALIKE, *simple)]
        evidence = [np.logaddexp.reduce(draws.log_weight) for draws in self._draws]
        if max(evidence) > evidence[0] + _BEYOND_DOUBT:
            self._draws += [_drawn(survival, family) for family in families if family.is_elaborate]
        log_weight = np.concatenate([draws.log_weight for draws in self._draws])
        self._weight = np.exp(log_weight - log_weight.max())
        self.log_odds = float(np.logaddexp.reduce(log_weight[1:]) - log_weight[0])  # against "all alike"
        self.steps_left_in_all = self.steps_left(1.0, np.inf)
        life = self.steps_left_in_all / self.steps_left(0.0, 0.0)
        self.is_bounded: Flags = np.concatenate([draws.shapes.is_bounded for draws in self._draws])
        self.is_bounded &= life <= _FURTHEST * max(survival.longest, life[0])
        self._family = np.arange(len(self._draws)).repeat([len(draws.factors) for draws in self._draws])
        self._odds_of_alike = _ODDS_OF_ALIKE * len(simple)

    @property
    def chance_bounded(self) -> float:
        return float(self._weight @ self.is_bounded / self._weight.sum())

    def central(self, *, is_bounded: bool) -> int:
        """The shape that gives the estimates. It is the same at every horizon and discount."""
        weight = self._weight * (self.is_bounded if is_bounded else 1) + _TINY * self.is_bounded
        weight[0] *= self._odds_of_alike
        if weight[0] >= weight.sum() / 2:
            return 0
        spans = [self.survival.longest * span for span in _SPANS] + [np.inf] * (3 * is_bounded)
        lives = np.log([self.steps_left(1.0, span) for span in spans])
        # Over all time, a few very long lives would pull the median up. Dividing by them minimises relative error.
        medians = [life[_at_quantile(life, weight * np.exp(is_bounded * (life.min() - life)), 0.5)] for life in lives]
        of_family = np.bincount(self._family, weight) / weight.sum() + _TINY
        distance = np.abs(lives.T - medians).mean(axis=1) - _PULL_OF_A_FAMILY * np.log(of_family[self._family])
        return int(np.where(weight > _LEAST_WEIGHT * weight[1:].max(), distance, np.inf).argmin())

    def at_ends(self, level: float, discount: float, horizon: float) -> list[int]:
        lives, tail = self.steps_left(discount, horizon), (1 - level) / 2
        return [_at_quantile(lives, self._weight, quantile) for quantile in (tail, 1 - tail)]

    def steps_left(self, discount: float, horizon: float) -> Floats:
        """The discounted steps that the open episodes have left under each shape, at the hazard of a usual state."""
        survival, lives = self.survival, []
        for draws, episodes in zip(self._draws, self._open_by_node, strict=True):
            hazard = draws.shapes.frailty * (draws.factors @ survival.usual_hazard)[:, None] + survival.other_hazard
            log_kept = np.log(max(discount, _TINY)) - hazard - _TINY
            lives.append((episodes * np.expm1(log_kept * (horizon + 1)) / np.expm1(log_kept)).sum(axis=1))
        return np.asarray(np.concatenate(lives) + _TINY)

    def shape(self, number: int) -> Shape:
        draws = self._draws[self._family[number]]
        place = number - int(np.searchsorted(self._family, self._family[number]))
        own = slice(place, place + 1)
        return Shape(self.survival, draws.shapes.take(own), draws.factors[own], draws.earlier[own])

    @cached_property
    def _open_by_node(self) -> list[Floats]:
        return [self.survival.open_by_node(*draws[:3]) for draws in self._draws]


def _at_quantile(figures: Floats, weight: Floats, quantile: float) -> int:
    order = np.argsort(figures, kind="stable")
    through = np.cumsum(weight[order])
    return int(order[np.searchsorted(through, quantile * through[-1])])


def _drawn(survival: Survival, family: Family) -> _Draws:
    """Start from the prior, and move a normal proposal to the posterior until enough of its points count."""
    has_early = bool(survival.histories.is_early.any()) and family is not ALIKE
    normal = _normal_points(family.dimensions + has_early)
    mean, root = np.zeros(normal.shape[1]), np.eye(normal.shape[1])
    for _ in range(_ROUNDS):
        points = mean + normal @ root.T
        shapes = family.shapes_at(points)
        earlier = np.exp(_EARLIER[0] + _EARLIER[1] * points[:, -1]) if has_early else np.zeros(len(points))
        factors, log_weight = survival.fitted(shapes, earlier)
        log_weight += ((normal**2).sum(axis=1) - (points**2).sum(axis=1)) / 2
        log_weight += np.log(np.diag(root)).sum() - np.log(len(points))
        weight, is_whole = _tempered(log_weight)
        if is_whole:
            break
        mean = weight @ points
        spread = (points - mean).T * weight @ (points - mean)
        root[:] = np.linalg.cholesky(_WIDENING * spread + _TINY * np.eye(len(mean)))
    return _Draws(shapes, factors, earlier, log_weight)


def _tempered(log_weight: Floats) -> tuple[Floats, bool]:
    """Flatten the weights until enough of them count, and say whether they did so as they were."""
    power = 1.0
    while True:
        weight = np.exp(power * (log_weight - log_weight.max()))
        weight /= weight.sum()
        if 1 / (weight @ weight) >= _EFFECTIVE_SHARE / (1 if power == 1 else 2) * len(weight):
            return weight, power == 1
        power /= 2


@cache
def _normal_points(dimensions: int) -> Floats:
    """A lattice that fills the standard normal distribution evenly."""
    count = _POINTS[dimensions]
    strides = np.array([1 / count, (5**0.5 - 1) / 2, 2**0.5 - 1])[:dimensions]
    uniform = (np.arange(count)[:, None] + 0.5) * strides % 1
    return np.array(list(map(NormalDist().inv_cdf, uniform.ravel()))).reshape(count, dimensions)
