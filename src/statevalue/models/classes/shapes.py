"""The shapes that frailty may have, with their priors.

An episode's frailty z multiplies its hazard of ending in every state (Vaupel, Manton and Stallard, 1979). A shape is a
distribution of z, as a few nodes with their shares. Each family takes points that are standard normal under its prior.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from statevalue._support.arrays import Flags, Floats, Ints

# Judgements. The priors are uniform between these, in the logarithm for a variance. For a ratio they are so in the
# square root of the loyal's hazard, which is Jeffreys' prior for a rate.
_VARIANCES = (0.05, 20.0)
_LOYAL_SHARES = (0.05, 0.95)
_QUITTING_SHARES, _FRAILTY_OF_QUITTERS = (0.0, 0.7), 500.0
_RATIOS, _UP_TO_RATIO = (1.5, 30.0, 3000.0), (0.0, 0.95, 1.0)  # a twentieth of the prior is for the far more loyal
# A judgement. The mean life under gamma frailty is 1 / (1 − variance) times that of a typical episode. Beyond this it
# is decided by the few whose endings no log could show, and from 1 on it is infinite.
_MOST_BOUNDED_VARIANCE = 0.8
# For accuracy. The nodes span the frailties whose density is within this factor of its peak, down to the least.
_NODES, _LOG_DENSITY_DROP, _LEAST_LOG_FRAILTY = 9, 8.0, -6.0


class Shapes(NamedTuple):
    """A row for each shape, and a column for each node."""

    frailty: Floats
    share: Floats
    is_bounded: Flags  # its mean life is one that a log could support

    def take(self, which: Ints | slice) -> "Shapes":
        return Shapes(self.frailty[which], self.share[which], self.is_bounded[which])


class Family(NamedTuple):
    dimensions: int
    shapes_at: Callable[[Floats], Shapes]
    is_elaborate: bool = False  # it is tried only once simpler ones have shown that episodes differ


def alike(points: Floats) -> Shapes:
    ones = np.ones((len(points), 1))
    return Shapes(ones, ones, np.ones(len(points), bool))


def two_classes(points: Floats) -> Shapes:
    loyal = _between(points[:, 0], *_LOYAL_SHARES)
    ratio = np.interp(_between(points[:, 1], 0, 1), _UP_TO_RATIO, np.power(_RATIOS, -0.5)) ** -2
    share = np.column_stack([1 - loyal, loyal])
    return Shapes(_with_mean_one(np.column_stack([ratio, np.ones(len(ratio))]), share), share, ratio > 0)


def gamma(points: Floats) -> Shapes:
    """With one state this is close to the beta-geometric model. The nodes are a trapezoid rule in log z."""
    variance = np.exp(_between(points[:, 0], *np.log(_VARIANCES)))
    shape = 1 / variance[:, None]
    candidates = np.linspace(_LEAST_LOG_FRAILTY, -_LEAST_LOG_FRAILTY, 241)
    is_likely = shape * (candidates - np.exp(candidates) + 1) > -_LOG_DENSITY_DROP
    lowest = np.where(is_likely, candidates, np.inf).min(axis=1)
    highest = np.where(is_likely, candidates, -np.inf).max(axis=1)
    nodes = np.linspace(highest, lowest, _NODES, axis=1)
    log_constant = shape * np.log(shape) - np.vectorize(math.lgamma)(shape)
    share = np.exp(log_constant + shape * (nodes - np.exp(nodes))) * (nodes[:, :1] - nodes[:, 1:2])
    share[:, -1] = np.maximum(1 - share[:, :-1].sum(axis=1), share[:, -1])  # it stands for all below it too
    share /= share.sum(axis=1, keepdims=True)
    return Shapes(_with_mean_one(np.exp(nodes), share), share, variance <= _MOST_BOUNDED_VARIANCE)


def gamma_with_quitters(points: Floats) -> Shapes:
    """Some leave at their first chance, as after one purchase or one prescription. The rest differ by degrees."""
    rest = gamma(points)
    quitting = _between(points[:, 1:2], *_QUITTING_SHARES)
    frailty = np.hstack([np.full(quitting.shape, _FRAILTY_OF_QUITTERS), rest.frailty])
    return Shapes(frailty, np.hstack([quitting, (1 - quitting) * rest.share]), rest.is_bounded)


ALIKE, TWO_CLASSES, GAMMA = Family(0, alike), Family(2, two_classes), Family(1, gamma)
GAMMA_WITH_QUITTERS = Family(2, gamma_with_quitters, is_elaborate=True)


def _between(normal: Floats, low: float, high: float) -> Floats:
    """Turn standard normal numbers into uniform ones."""
    return np.asarray(low + (high - low) * (1 + np.vectorize(math.erf)(normal / math.sqrt(2))) / 2)


def _with_mean_one(frailty: Floats, share: Floats) -> Floats:
    return np.asarray(frailty / (frailty * share).sum(axis=1, keepdims=True))
