"""Profiles: a few values of the covariates that stand for all of a log's.

A chain is built at each, and questions average over them. Where a log has few distinct values, they are those values.
Otherwise each is the mean of rows that the model treats much alike, and an episode's own figure is corrected for its
distance from its profile.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
import scipy.sparse as sp
from scipy.special import expit, logit

from statevalue._support.arrays import Array, Flags, Floats, Ints, ratio, sum_by
from statevalue.inference.intervals import CHANCE, Limits
from statevalue.models.regression.design import Design, Setting

# For speed. Profiles are found among so many distinct rows, and rows are matched with them so many at a time.
_MOST_ROWS, _AT_ONCE = 4_000, 1 << 14
_NEGLIGIBLE = 1e-4  # in a log odds or a log hazard
_NUDGE = 0.01  # for a derivative; an offset that is smaller still is not worth a solve
_IF_NEVER_SEEN = 1e-6  # rows, so that all states' rows count only where a state has none


@dataclass(frozen=True, eq=False)
class Profiles:
    points: Floats  # rows of the design matrix
    _axes: Floats  # turn such rows into coordinates in which distance is what the model makes of them

    @classmethod
    def of(cls, matrix: Floats, slopes: Floats, most: int) -> Self:
        """`slopes` has a row for each linear predictor of the model, times how much that matters."""
        _, sizes, axes = np.linalg.svd(np.vstack([slopes, np.zeros(matrix.shape[1])]), full_matrices=False)
        axes = (axes.T * sizes)[:, sizes > _NEGLIGIBLE]
        rows, count = _distinct(matrix, axes)
        clusters = _clusters(rows @ axes, count, most)
        return cls(np.array([count[own] @ rows[own] / count[own].sum() for own in clusters]), axes)

    def __len__(self) -> int:
        return len(self.points)

    def nearest(self, matrix: Floats) -> Ints:
        centres = self.points @ self._axes
        pull, sizes = self._axes @ centres.T, (centres**2).sum(axis=1) / 2
        pieces = np.array_split(matrix, len(matrix) // _AT_ONCE + 1)
        return np.concatenate([(piece @ pull - sizes).argmax(axis=1) for piece in pieces])

    def own_figures(self, matrix: Floats, figures: Floats, at: Callable[[Floats], Floats], limits: Limits) -> Floats:
        """Correct some rows' figures, which are those at their nearest profiles, to the first order.

        `at` gives such figures, if roughly, for profiles at any points. The correction is to the log odds of a chance
        and to the logarithm of an amount, which keeps them within their limits.
        """
        offsets = (matrix - self.points[self.nearest(matrix)]) @ self._axes
        keeps_sign = 0 in limits
        change, usual = np.zeros(len(figures)), cache(lambda: at(self.points))
        for offset, direction in zip(offsets.T, np.linalg.pinv(self._axes), strict=True):
            if np.abs(offset).max() > _NUDGE:
                change += np.nan_to_num(at(self.points + _NUDGE * direction) - usual()) / _NUDGE * offset
        if limits == CHANCE:
            return np.asarray(expit(logit(figures) + ratio(change, figures * (1 - figures))))
        if keeps_sign:
            return np.clip(figures * np.exp(np.clip(ratio(change, figures), -3, 3)), *limits)
        return figures + change


def _distinct(matrix: Floats, axes: Floats) -> tuple[Floats, Floats]:
    """Return some rows, with how many each stands for. The choice does not depend on their order."""
    key = (matrix @ (axes @ np.random.default_rng(0).uniform(1, 2, axes.shape[1]))).round(9)
    order = np.argsort(key)
    _, first, count = np.unique(key[order], return_index=True, return_counts=True)
    if len(first) > _MOST_ROWS:
        evenly = ((np.arange(_MOST_ROWS) + 0.5) * len(order) / _MOST_ROWS).astype(np.intp)
        return matrix[order[evenly]], np.ones(_MOST_ROWS)
    return matrix[order[first]], count.astype(np.float64)


def _clusters(places: Floats, count: Floats, most: int) -> list[Ints]:
    """Halve the cluster with the largest sum of squares across its longest axis, until there are enough."""

    def split(own: Ints) -> tuple[float, Ints, Flags]:
        deviation = places[own] - count[own] @ places[own] / count[own].sum()
        if np.abs(deviation).max(initial=0) < _NEGLIGIBLE:
            return 0.0, own, np.zeros(len(own), bool)
        squares, axes = np.linalg.eigh(deviation.T * count[own] @ deviation)
        return float(squares[-1]), own, deviation @ axes[:, -1] > 0

    clusters = [split(np.arange(len(places)))]
    while len(clusters) < most and max(squares for squares, _, _ in clusters) > 0:
        _, own, is_beyond = clusters.pop(int(np.argmax([squares for squares, _, _ in clusters])))
        clusters += [split(own[is_beyond]), split(own[~is_beyond])]
    return [own for _, own, _ in clusters]


class Population:
    """Some rows as profiles, under `--at` and under each of some further settings in turn.

    `points` has the profiles of all the settings, one after another, and `setting` says whose each is.
    """

    def __init__(
        self, design: Design, matrix: Floats, slopes: Floats, most: int, settings: Sequence[Setting] = ({},)
    ) -> None:
        """There are at `most` so many profiles for each setting."""
        found: dict[frozenset[int], tuple[Profiles, Ints]] = {}  # the same serve for any values of what is set
        points, self._profile_of_rows = [], []
        for setting in settings:
            whole = {**design.at, **setting}
            if frozenset(whole) not in found:
                rows = design.under(matrix, whole)
                profiles = Profiles.of(rows, slopes, most)
                found[frozenset(whole)] = profiles, profiles.nearest(rows)
            self.profiles, profile = found[frozenset(whole)]
            points.append(design.under(self.profiles.points, whole))
            self._profile_of_rows.append(profile)
        self.points = np.concatenate(points)
        self.setting = np.arange(len(settings)).repeat(list(map(len, points)))

    def shares(self, state: Ints, weight: Array, size: int) -> Floats:
        """By profile and state, the share of that state's rows. They add up to 1 within each setting.

        `weight` may have a row for each hidden class, and the result then has the profiles of each class in turn.
        """
        found = []
        for profile, profiles in zip(self._profile_of_rows, np.bincount(self.setting), strict=True):
            rows = np.array([sum_by(profile * size + state, each, profiles * size) for each in np.atleast_2d(weight)])
            rows = rows.reshape(-1, profiles, size)
            overall = rows.sum(axis=2, keepdims=True) + _IF_NEVER_SEEN
            rows += _IF_NEVER_SEEN * overall / overall.sum()
            found.append(rows / rows.sum(axis=(0, 1)))
        return np.concatenate(found, axis=1).reshape(-1, size)

    def by_setting(self, size: int) -> sp.csr_array:
        """Adds up figures by profile and state, or by profile and anything else of this size, within each setting."""
        setting = self.setting.repeat(size)
        return sp.csr_array((np.ones(len(setting)), (setting, np.arange(len(setting)))))
