"""Where the open episodes may be by now, given their last visits.

Figures are worked out at probes: each profile, each of some waits since the visit, and each state that it found. An
episode lies between the two probes whose waits are nearest its own.
"""

import numpy as np
import scipy.sparse as sp

from statevalue._support.arrays import Floats
from statevalue.models.checkups.chain import ContinuousChains
from statevalue.models.checkups.model import Audience
from statevalue.questions.checkups.inquiry import CheckupInquiry

_WAITS = 32  # so many are spread evenly over the episodes, and as many over time


class OpenCheckups:
    def __init__(self, inquiry: CheckupInquiry) -> None:
        assert inquiry.evidence.current is not None
        steps, time_spec, size = inquiry.evidence.current.steps, inquiry.time_spec, inquiry.size
        self._is_exact = inquiry.is_exact
        self.matrix = np.zeros((len(steps), 0))
        if inquiry.design is not None:
            assert steps.covariates is not None
            self.matrix = inquiry.design.matrix(steps.covariates, inquiry.design.at)
        self.population = inquiry.population_of(self.matrix)
        self.points, profile = np.zeros((1, 0)), np.zeros(len(steps), np.intp)
        if self.population is not None:
            self.points, profile = self.population.points, self.population.profiles.nearest(self.matrix)

        wait = np.zeros(len(steps))
        if time_spec.as_of is not None and time_spec.end is not None and steps.time is not None:
            wait = np.maximum(time_spec.between(steps.time, time_spec.end), 0)
        self._waits = np.unique(wait)
        if len(self._waits) > 2 * _WAITS:
            evenly = np.linspace(0, 1, _WAITS)
            self._waits = np.union1d(np.quantile(wait, evenly), wait.max() * evenly)
        place = np.interp(wait, self._waits, np.arange(len(self._waits)))
        nearest = np.column_stack([np.floor(place), np.ceil(place)]).astype(np.intp)
        probes = (profile[:, None] * len(self._waits) + nearest) * size + steps.state[:, None]
        weights = np.column_stack([1 - place % 1, place % 1])
        shape = (len(steps), len(self.points) * len(self._waits) * size)
        self.mixture = sp.csr_array((weights.ravel(), (np.arange(len(steps)).repeat(2), probes.ravel())), shape)
        self.mixture.eliminate_zeros()
        self._size = size

    def audience(self, points: Floats | None = None) -> Audience:
        """Each profile is a part of its own."""
        points = self.points if points is None else points
        return Audience(points, np.arange(len(points)), np.zeros((len(points), self._size)))

    def whereabouts(self, chains: ContinuousChains) -> Floats:
        """By profile, probe and state."""
        return chains.since_a_visit(self._waits, self._is_exact).reshape(len(chains.rates), -1, self._size)

    def at_probes(self, chains: ContinuousChains, by_state: Floats) -> Floats:
        """Average figures by profile and state over where each probe may be. It is NaN only if that may matter."""
        chances = self.whereabouts(chains)
        return np.asarray(np.where(chances > 0, chances * by_state[:, None], 0.0).sum(axis=2))
