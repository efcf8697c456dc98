"""Who was at risk in each band, and at each node of age: what ties Cox's slopes to the plain chain's hazards."""

from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from statevalue._support.arrays import Flags, Floats, Ints, ratio, sum_by
from statevalue.models.durations.bands import Place, at_risk
from statevalue.models.durations.cox import FARTHEST
from statevalue.models.durations.model import DurationModel
from statevalue.models.durations.sojourns import Sojourns
from statevalue.models.regression.blocks import rows_by_block
from statevalue.models.regression.cells import Cells

# A judgement. The mean risk at one node of age is shrunk toward that at all, by so many stays.
_PRIOR_STAYS = 5.0
# A judgement. Age still matters if it adds this much to the log-likelihood, beyond one for each of its parameters.
_LEAST_GAIN = 5.0


class RiskSets(NamedTuple):
    log_mean: Floats  # by move: of the risk of those at risk in its band
    terms: Floats  # the derivative of that, by its cell's slopes
    age_is_explained: Flags  # by state: it seemed to matter only because the mix of episodes changes with it

    @classmethod
    def of(cls, model: DurationModel, sojourns: Sojourns, matrix: Floats, cells: Cells, slopes: Floats) -> "RiskSets":
        """The sojourns are the sample's, and `slopes` are by cell."""
        layout, width, matters = model.layout, model.bands.width, model.ages.matters
        log_mean, terms = np.zeros(len(layout.slot)), np.zeros((len(layout.slot), matrix.shape[1]))
        gain_by_age = np.zeros(model.size)
        place, node = model.bands.place(sojourns), nodes_in(model, len(sojourns))
        blocks = rows_by_block(cells.block_of_state[sojourns.state], len(cells.first))
        cell_of_moves = cells.find(layout.state[layout.row], layout.outcome)
        for cell, block in enumerate(cells.block):
            own, states = blocks[block], np.flatnonzero(cells.block_of_state == block)
            shape = (len(states), len(layout.nodes) if matters[states].any() else 1, width)
            group = np.searchsorted(states, sojourns.state[own]) * shape[1] + node[own]
            stays = _Stays(group, Place(place.band[own], place.share[own]), sojourns.is_finished[own], shape)
            risk = np.exp(np.clip(matrix[own] @ slopes[cell], -FARTHEST, FARTHEST))
            by_term = map(stays.at_start, matrix[own].T * risk)
            exposure = np.array(
                [stays.throughout(np.ones(len(own))), stays.throughout(risk), stays.at_start(risk), *by_term]
            )
            gain_by_age[states] += _gain_by_age(
                stays.by_band(1.0 * (sojourns.outcome[own] == cells.outcome[cell])), exposure[1]
            )

            moves = np.flatnonzero(cell_of_moves == cell)
            row, band = layout.row[moves], np.minimum(layout.slot[moves] % layout.width, width - 1)
            state = layout.state[row]
            found = _smoothed(exposure, model, states)[
                :, np.searchsorted(states, state), layout.node[row] * matters[state], band
            ]
            log_mean[moves], terms[moves] = np.log(ratio(found[1], found[0], 1.0)), ratio(found[3:], found[2]).T
        return cls(log_mean, terms, matters & (cells.block_of_state >= 0) & (gain_by_age < _LEAST_GAIN))


def nodes_in(model: DurationModel, rows: int) -> Ints:
    """The node of age of each of the sample's rows, or 0 in a state where age does not matter."""
    node = np.zeros(rows, np.intp)
    node[model.ages.stays.entry] = model.ages.stays.node
    return node


class _Stays(NamedTuple):
    """Its methods add up a weight of each stay, by state, node and band."""

    group: Ints
    place: Place
    is_finished: Flags
    shape: tuple[int, int, int]

    def by_band(self, weight: Floats) -> Floats:
        return sum_by(self.group * self.shape[2] + self.place.band, weight, int(np.prod(self.shape))).reshape(
            self.shape
        )

    def at_start(self, weight: Floats) -> Floats:
        return at_risk(self.group, self.place, weight, (self.shape[0] * self.shape[1], self.shape[2])).reshape(
            self.shape
        )

    def throughout(self, weight: Floats) -> Floats:
        """The logarithmic mean of what is at risk as a band starts and as it ends, which Efron's rule comes to."""
        risk = self.at_start(weight)
        share = np.clip(ratio(self.by_band(weight * self.is_finished), risk), 0, 1 - 1e-9)
        return np.asarray(risk * ratio(share, -np.log1p(-share), 1.0))


def _gain_by_age(events: Floats, exposure: Floats) -> Floats:
    """By state, Akaike's criterion for a Poisson model with a factor for each node, over one with bands alone."""
    rate = ratio(events.sum(axis=1, keepdims=True), exposure.sum(axis=1, keepdims=True))
    seen, expected = events.sum(axis=2), (rate * exposure).sum(axis=2)
    parameters = (expected / (expected + 1)).sum(axis=1)
    return np.asarray(np.maximum(xlogy(seen, ratio(seen, expected, 1.0)).sum(axis=1) - parameters, 0))


def _smoothed(exposure: Floats, model: DurationModel, states: Ints) -> Floats:
    """A tail, and a band that the sample did not reach, go by the slowest stays. A thin node goes by all nodes."""
    pooled = exposure.sum(axis=2, keepdims=True)
    band, reached = np.arange(model.bands.width), np.count_nonzero(pooled[0, :, 0], axis=1)
    is_slow = band >= np.minimum(model.tails.first_slow_band[states], reached - 1)[:, None, None]
    is_own = band < np.minimum(model.bands.number[states], reached)[:, None, None]
    usual = np.where(is_own, pooled, (pooled * is_slow).sum(axis=3, keepdims=True))
    usual = ratio(usual, usual[0])
    of_node = ratio(exposure[1].sum(axis=2), (exposure[0] * usual[1]).sum(axis=2), 1.0)[..., None]
    prior = usual * of_node
    prior[0] = usual[0]
    return np.asarray(exposure * is_own + _PRIOR_STAYS * prior)
