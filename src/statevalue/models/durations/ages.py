"""Lets a state's hazards depend on how old an episode is when it enters, wherever the log shows that they do.

Ages are grouped around a few nodes. At each, a hazard is (events + κh) / (at risk + κ), where h is the state's hazard
at any age, and the counts are smoothed over nearby nodes. Each state takes the κ and the smoothing that best predict a
stay that is left out (Beran's conditional Kaplan-Meier estimator, with shrinkage).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from statevalue._support.arrays import Flags, Floats, Ints, ratio, sum_by
from statevalue.models.durations.bands import Place, at_risk

# A judgement. Nodes go by so many quantiles of the ages, and as many again that weigh each by its wait.
_QUANTILES = 10
_BANDWIDTHS = (0.0, 0.7, 1.5, 3.0)  # in nodes
_PRIOR_STAYS = (2.0, 8.0, 32.0)
# By simulation. Age is used if it adds this much to the log-likelihood of stays that are left out.
_LEAST_GAIN = 5.0
_MOST_HAZARDS = 4_000_000  # over all nodes; a larger model takes too long to fit again and again


class Cells(NamedTuple):
    """The ways to leave that were seen. Each is an outcome in one band of one state."""

    state: Ints
    band: Ints
    outcome: Ints


class AgedStays(NamedTuple):
    """The stays whose age is known."""

    entry: Ints  # its place among those that are weighted
    state: Ints
    node: Ints
    cell: Ints  # −1 if it was censored
    place: Place

    def take(self, which: Flags) -> "AgedStays":
        place = Place(self.place.band[which], self.place.share[which])
        return AgedStays(self.entry[which], self.state[which], self.node[which], self.cell[which], place)


def nodes_of(age: Floats, wait: Floats) -> tuple[Floats, Ints]:
    """Return the nodes' ages, and each stay's node. The first is the age 0."""
    node = np.zeros(len(age), np.intp)
    older = np.flatnonzero(age > 0)
    if older.size:
        older = older[np.argsort(age[older])]
        shares = np.arange(1, _QUANTILES) / _QUANTILES
        time = np.cumsum(wait[older])
        places = np.append((shares * len(older)).astype(np.intp), np.searchsorted(time, shares * time[-1]))
        cuts = np.unique(age[older[np.append(0, places)]])
        node[older] = np.searchsorted(cuts, age[older], "right")
    return ratio(sum_by(node, age, 1), sum_by(node, None, 1)), node


def between_nodes(nodes: Floats, age: Floats) -> tuple[Ints, Floats]:
    """Return the node below each age, and the weight of the one above."""
    place = np.interp(age, nodes, np.arange(len(nodes)))
    below = np.minimum(place.astype(np.intp), max(len(nodes) - 2, 0))
    return below, place - below


@dataclass(frozen=True, eq=False)
class AgeEffects:
    nodes: Floats
    stays: AgedStays
    cells: Cells
    width: int  # the number of bands
    bandwidth: Floats  # by state
    prior: Floats  # κ, which is infinite where age makes no difference

    @classmethod
    def chosen(cls, nodes: Floats, stays: AgedStays, cells: Cells, hazard: Floats, shape: tuple[int, int]) -> Self:
        """`hazard` is each cell's at any age, and `shape` is that of the bands."""
        size, width = shape
        effects = cls(nodes, stays, cells, width, np.zeros(size), np.full(size, np.inf))
        if len(nodes) > 1 and len(hazard) * len(nodes) <= _MOST_HAZARDS:
            effects = replace(effects, prior=np.zeros(size))._best(hazard)
        return replace(effects, stays=stays.take(effects.matters[stays.state]))

    @cached_property
    def matters(self) -> Flags:
        return np.isfinite(self.prior)

    def hazards(self, weight: Floats, hazard: Floats) -> tuple[Floats, Floats]:
        """For the states where age matters: the hazards by cell and node, and those at risk by state, band and node."""
        events, risk = self._counts(weight)
        states = np.flatnonzero(self.matters)
        state, band = self._own_cells.state, self._own_cells.band
        for bandwidth in np.unique(self.bandwidth[states]):
            is_own = self.bandwidth[states] == bandwidth
            events[is_own[state]] @= self._kernel(bandwidth)
            risk[is_own] @= self._kernel(bandwidth)
        prior = self.prior[states]
        risk += prior[:, None, None]
        return (events + (prior[state] * hazard[self._has_cell])[:, None]) / risk[state, band], risk

    @cached_property
    def _has_cell(self) -> Flags:
        return np.asarray(self.matters[self.cells.state])

    @cached_property
    def _own_cells(self) -> Cells:
        """Their states are numbered among those where age matters."""
        state, band, outcome = (each[self._has_cell] for each in self.cells)
        return Cells((np.cumsum(self.matters) - 1)[state], band, outcome)

    def _kernel(self, bandwidth: float) -> Floats:
        apart = np.abs(np.subtract.outer(*[np.arange(len(self.nodes))] * 2))
        return np.exp(-((apart / bandwidth) ** 2) / 2) if bandwidth else np.eye(len(self.nodes))

    def _counts(self, weight: Floats) -> tuple[Floats, Floats]:
        stays, nodes, size = self.stays, len(self.nodes), int(self.matters.sum())
        weight = weight[stays.entry]
        cell = np.append(np.cumsum(self._has_cell), 0)[stays.cell]  # 0 for those that were censored
        events = sum_by(cell * nodes + stays.node, weight, (len(self._own_cells.state) + 1) * nodes)
        group = (np.cumsum(self.matters) - 1)[stays.state] * nodes + stays.node
        risk = at_risk(group, stays.place, weight, (size * nodes, self.width))
        return events.reshape(-1, nodes)[1:], risk.reshape(size, nodes, self.width).transpose(0, 2, 1).copy()

    def _best(self, hazard: Floats) -> Self:
        size, nodes = len(self.prior), len(self.nodes)
        events, risk = self._counts(np.ones(self.stays.entry.max() + 1))
        risk = risk.reshape(-1, nodes)
        slot = self.cells.state * self.width + self.cells.band
        leaving = np.column_stack([sum_by(slot, each, len(risk)) for each in events.T])
        # Staying on is one more outcome of each band.
        counts = np.vstack([events, np.maximum(risk - leaving, 0)])
        chance = np.append(hazard, 1 - sum_by(slot, hazard, len(risk)))
        slot = np.append(slot, np.arange(len(risk)))
        outcome, node = np.nonzero((counts > 0) & (chance > 1e-9)[:, None])
        count, chance, slot = counts[outcome, node], chance[outcome], slot[outcome]
        own = np.minimum(count, 1)

        gains, choices = [np.full(size, _LEAST_GAIN)], [(0.0, np.inf)]
        for bandwidth in _BANDWIDTHS:
            kernel = self._kernel(bandwidth)
            others, all_others = (counts @ kernel)[outcome, node] - own, (risk @ kernel)[slot, node] - own
            for prior in _PRIOR_STAYS:
                predicted = (np.maximum(others, 0) + prior * chance) / (np.maximum(all_others, 0) + prior)
                gains.append(sum_by(slot // self.width, count * np.log(predicted / chance), size))
                choices.append((bandwidth, prior))
        best = np.array(choices)[np.argmax(gains, axis=0)]
        return replace(self, bandwidth=best[:, 0], prior=best[:, 1])
