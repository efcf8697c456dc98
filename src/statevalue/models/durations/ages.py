"""Lets a state's hazards depend on how old an episode is when it enters, wherever the log shows that they do.

Ages on entry are grouped around some nodes. A first guess at each node's hazards has two clocks: the rate of leaving is
a factor for the time in the state times a factor for the episode's age by then. That captures a deadline. The hazard
is then (events + κ·guess) / (at risk + κ), with the counts smoothed over nearby nodes. Each state takes the κ and the
smoothing that best predict a stay that is left out.

Iacobelli and Carstensen (2013), "Multiple time scales in multi-state models".
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from statevalue._support.arrays import Flags, Floats, Ints, first_of_runs, ratio, sum_by
from statevalue.models.durations.bands import Place, at_risk

# For speed. Nodes go by some quantiles of the ages, and as many again that weigh each by its wait. There are as many as
# make so many hazards, within these limits.
_HAZARDS, _QUANTILES = 400_000, (3, 16)
_BANDWIDTHS = (0.0, 0.7, 1.5, 3.0)  # in nodes
_PRIOR_STAYS = (2.0, 8.0, 32.0, 128.0, 1e4)
# A judgement. The age by then has so many bands, whose factors are shrunk toward 1 by so many events.
_AGE_BANDS, _PRIOR_EVENTS = 48, 1.0
_ROUNDS = 12  # of fitting each clock's factors in turn
# A judgement. Age is used if it adds this much to the log-likelihood of stays that are left out, and the
# logarithm of the number of states, each of which has its chance.
_LEAST_GAIN = 5.0
_MOST_HAZARDS = 1_500_000  # over all nodes; a larger model takes too long to fit again and again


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


def nodes_of(age: Floats, wait: Floats, cells: int) -> tuple[Floats, Ints]:
    """Return the nodes' ages, and each stay's node. The first is the age 0."""
    node = np.zeros(len(age), np.intp)
    older = np.flatnonzero(age > 0)
    if older.size:
        older = older[np.argsort(age[older])]
        shares = np.linspace(0, 1, np.clip(_HAZARDS // (2 * cells + 1), *_QUANTILES) + 1)[1:-1]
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
    waits: Floats  # the mean, by state and band
    bandwidth: Floats  # by state
    prior: Floats  # κ, which is infinite where age makes no difference

    @classmethod
    def chosen(cls, nodes: Floats, stays: AgedStays, cells: Cells, hazard: Floats, waits: Floats) -> Self:
        """`hazard` is each cell's at any age."""
        size = len(waits)
        effects = cls(nodes, stays, cells, waits, np.zeros(size), np.full(size, np.inf))
        if len(nodes) > 1 and len(hazard) * len(nodes) <= _MOST_HAZARDS:
            effects = replace(effects, prior=np.zeros(size))._best(hazard)
        return replace(effects, stays=stays.take(effects.matters[stays.state]))

    def without(self, states: Flags) -> Self:
        return replace(
            self, prior=np.where(states, np.inf, self.prior), stays=self.stays.take(~states[self.stays.state])
        )

    @cached_property
    def matters(self) -> Flags:
        return np.isfinite(self.prior)

    def hazards(self, weight: Floats, hazard: Floats) -> tuple[Floats, Floats]:
        """For the states where age matters: the hazards by cell and node, and those at risk by state, band and node."""
        events, risk = self._counts(weight)
        guess = self._by_two_clocks(events, risk, hazard[self._has_cell])[0]
        states = np.flatnonzero(self.matters)
        state, band = self._own_cells.state, self._own_cells.band
        for bandwidth in np.unique(self.bandwidth[states]):
            is_own = self.bandwidth[states] == bandwidth
            for counts, own in ((events, is_own[state]), (risk, is_own)):
                counts[own] = counts[own] @ self._kernel(bandwidth)
        prior = self.prior[states]
        risk += prior[:, None, None]
        return (events + prior[state, None] * guess) / risk[state, band], risk

    @cached_property
    def _has_cell(self) -> Flags:
        return np.asarray(self.matters[self.cells.state])

    @cached_property
    def _own_cells(self) -> Cells:
        """Their states are numbered among those where age matters."""
        state, band, outcome = (each[self._has_cell] for each in self.cells)
        return Cells((np.cumsum(self.matters) - 1)[state], band, outcome)

    @property
    def width(self) -> int:
        return int(self.waits.shape[1])

    @cached_property
    def _age_band(self) -> Ints:
        """By state, band and node. Each state's bands of age have about as many of its events."""
        events = self._of_slots(self._counts(np.ones(self.stays.entry.max() + 1))[0])
        age = (self.waits[self.matters, :, None] + self.nodes).reshape(-1, self.width * len(self.nodes))
        order = np.argsort(age, axis=1)
        events = np.take_along_axis(events.reshape(age.shape), order, axis=1)
        before = ratio(np.cumsum(events, axis=1) - events / 2, events.sum(axis=1, keepdims=True))
        band = np.empty(age.shape, np.intp)
        np.put_along_axis(band, order, np.minimum(before * _AGE_BANDS, _AGE_BANDS - 1).astype(np.intp), axis=1)
        return (band + _AGE_BANDS * np.arange(len(band))[:, None]).reshape(-1, self.width, len(self.nodes))

    def _of_slots(self, of_cells: Floats) -> Floats:
        """Add up over the outcomes, by state, band and node."""
        state, band, _ = self._own_cells
        slots = np.zeros((int(self.matters.sum()), self.width, of_cells.shape[1]))
        first = np.flatnonzero(first_of_runs(state * self.width + band))
        slots[state[first], band[first]] = np.add.reduceat(of_cells, first)
        return slots

    def _by_two_clocks(self, events: Floats, risk: Floats, hazard: Floats) -> tuple[Floats, Floats]:
        """Return hazards by cell and node, and how many parameters each state's took."""
        leaving, usual, age_band = self._of_slots(events), self._of_slots(hazard[:, None]), self._age_band
        exposure = risk - leaving / 2
        seen = sum_by(age_band.ravel(), leaving.ravel(), _AGE_BANDS * len(risk))
        by_age = np.ones(risk.shape)
        for _ in range(_ROUNDS):
            by_wait = ratio(leaving.sum(axis=2), (exposure * by_age).sum(axis=2))[..., None]
            expected = sum_by(age_band.ravel(), (exposure * by_wait).ravel(), len(seen))
            by_age = ((seen + _PRIOR_EVENTS) / (expected + _PRIOR_EVENTS))[age_band]
        rate = by_wait * by_age
        # A band that the sample never left, or that every stay left, keeps its hazard at any age.
        at_any_age = ratio(leaving.sum(axis=2), risk.sum(axis=2))[..., None]
        growth = np.where(usual < 1 - 1e-9, ratio(np.minimum(rate / (1 + rate / 2), 1), at_any_age, 1.0), 1.0)
        growth = np.minimum(growth, ratio(np.ones(1), usual, 1.0))
        state, band, _ = self._own_cells
        parameters = (seen / (seen + _PRIOR_EVENTS)).reshape(len(risk), -1).sum(axis=1)
        return hazard[:, None] * growth[state, band], parameters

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
        guess, parameters = self._by_two_clocks(events, risk, hazard)

        def with_staying(of_cells: Floats, whole: Floats | float) -> Floats:
            """Staying on is one more outcome of each band."""
            rest = np.maximum(whole - self._of_slots(of_cells), 0)
            return np.vstack([of_cells, rest.reshape(-1, of_cells.shape[1])])

        counts, usual = with_staying(events, risk), with_staying(hazard[:, None], 1.0)[:, 0]
        risk = risk.reshape(-1, nodes)
        outcome, node = np.nonzero((counts > 0) & (usual > 1e-9)[:, None])
        slot = np.append(self.cells.state * self.width + self.cells.band, np.arange(len(risk)))[outcome]
        count, guess, usual = counts[outcome, node], with_staying(guess, 1.0)[outcome, node], usual[outcome]
        own = np.minimum(count, 1)

        gains, choices = [np.full(size, _LEAST_GAIN + np.log(size))], [(0.0, np.inf)]
        for bandwidth in _BANDWIDTHS:
            kernel = self._kernel(bandwidth)
            others, all_others = (counts @ kernel)[outcome, node] - own, (risk @ kernel)[slot, node] - own
            for prior in _PRIOR_STAYS:
                predicted = (np.maximum(others, 0) + prior * guess) / (np.maximum(all_others, 0) + prior)
                gain = sum_by(slot // self.width, count * np.log(np.maximum(predicted / usual, 1e-3)), size)
                gains.append(gain - parameters)
                choices.append((bandwidth, prior))
        best = np.array(choices)[np.argmax(gains, axis=0)]
        return replace(self, bandwidth=best[:, 0], prior=best[:, 1])
