"""Proportional hazards for each way to leave a state, on the time since it was entered.

The coefficients maximise Cox's partial likelihood, with Efron's rule for ties.

Cox (1972), "Regression models and life-tables".
Efron (1977), "The efficiency of Cox's likelihood function for censored data".
"""

from dataclasses import dataclass

import numpy as np

from statevalue._support.arrays import Floats, Ints, first_of_runs, packed, places_within, unpacked
from statevalue.models.durations.sojourns import Sojourns
from statevalue.models.regression.blocks import Block, Regression, rows_by_block
from statevalue.models.regression.cells import Cells
from statevalue.models.regression.fitting import Evaluation
from statevalue.models.regression.sampled import SampledRows

FARTHEST = 30.0  # of a log hazard ratio


@dataclass
class Stays(Block):
    """They are by stratum and then from the longest to the shortest. Those at risk of an event end at its last tie."""

    order: Ints  # packs the stratum with the wait, and rises
    cell: Ints  # within the block, or −1

    def log_likelihood(self, coefficients: Floats) -> float:
        return sum(_Events(self, cell, own).log_likelihood for cell, own in enumerate(coefficients))

    def evaluate(self, coefficients: Floats) -> Evaluation:
        cells, width = coefficients.shape
        log_likelihood, gradient, information = 0.0, np.zeros((cells, width)), np.zeros((cells, width, cells, width))
        for cell, own in enumerate(coefficients):
            events = _Events(self, cell, own)
            expected, means = events.expected(1 / events.at_risk)[:, 0], events.means()
            log_likelihood += events.log_likelihood
            gradient[cell] = self.x[events.place].sum(axis=0) - expected @ self.x
            information[cell, :, cell] = self.x.T * expected @ self.x - means.T @ means
        return Evaluation(log_likelihood, gradient.ravel(), information.reshape(cells * width, cells * width))

    def scores(self, coefficients: Floats, groups: int) -> Floats:
        found = []
        for cell, own in enumerate(coefficients):
            events = _Events(self, cell, own)
            means = events.means()
            residuals = events.expected(means / events.at_risk) - events.expected(1 / events.at_risk) * self.x
            residuals[events.place] += self.x[events.place] - means
            found.append(self.by_group(np.ones(len(self)), groups) @ residuals)
        return np.hstack(found)


class _Events:
    """Those of one cell. Of d that are tied, the one numbered l takes the share l / d of them out of the risk set."""

    def __init__(self, stays: Stays, cell: int, slopes: Floats) -> None:
        self._x = stays.x
        predictor = np.clip(stays.x @ slopes, -FARTHEST, FARTHEST)
        self._risk = np.exp(predictor)[:, None]
        self.place = np.flatnonzero(stays.cell == cell)
        order = stays.order[self.place]
        self._ties = np.flatnonzero(first_of_runs(order)[: len(order)])
        self._tied = np.diff(self._ties, append=len(order))
        self._share = (places_within(self._tied) / self._tied.repeat(self._tied))[:, None]
        self._last = np.searchsorted(stays.order, order, "right") - 1
        starts = np.flatnonzero(first_of_runs(unpacked(stays.order)[0])).tolist()
        self._strata = list(map(slice, starts, [*starts[1:], None]))
        self.at_risk = self._over_risk_sets(self._risk.copy())
        self.log_likelihood = float(predictor[self.place].sum() - np.log(self.at_risk).sum())

    def means(self) -> Floats:
        """By event and term, the mean over those at risk."""
        return np.asarray(self._over_risk_sets(self._risk * self._x) / self.at_risk)

    def expected(self, of_events: Floats) -> Floats:
        """Each stay's risk, times the sums of some columns over the events for which it was at risk."""
        total = np.zeros((len(self._risk), of_events.shape[1]))
        total[self._last] = self._in_tie(of_events)
        for stratum in self._strata:
            np.cumsum(total[stratum][::-1], axis=0, out=total[stratum][::-1])
        total[self.place] -= self._in_tie(self._share * of_events)
        return np.asarray(self._risk * total)

    def _over_risk_sets(self, amounts: Floats) -> Floats:
        """This uses up the amounts."""
        of_ties = self._in_tie(amounts[self.place])
        for stratum in self._strata:
            np.cumsum(amounts[stratum], axis=0, out=amounts[stratum])
        return np.asarray(amounts[self._last] - self._share * of_ties)

    def _in_tie(self, of_events: Floats) -> Floats:
        return np.add.reduceat(of_events, self._ties).repeat(self._tied, axis=0)


def cox_regression(cells: Cells, sojourns: Sojourns, stratum: Ints, rows: SampledRows) -> Regression:
    """The sojourns are those of the rows. Each `stratum` has a baseline hazard of its own."""
    block, first = cells.block_of_state[sojourns.state], cells.first
    cell = cells.find(sojourns.state, sojourns.outcome)
    cell = np.where(cell >= 0, cell - first[block], -1)
    # The bits of a float are in the order of its size. Single precision keeps rounding from breaking a tie.
    order = packed(stratum, np.iinfo(np.int32).max - np.abs(sojourns.wait).astype(np.float32).view(np.int32))
    places = [own[np.argsort(order[own])] for own in rows_by_block(block, len(first))]
    blocks = [Stays(rows.matrix[own], rows.group[own], order[own], cell[own]) for own in places]
    return Regression(blocks, cells.block, cells.outcome, cells.events, rows.design).with_prior_fitted()
