"""The censored likelihood of a frailty model.

A step from a group of states g has the event with chance 1 − exp(−z c(g) μ(g)), where μ is the plain chain's hazard.
An episode that survived the cumulative hazard H and had d events has the likelihood Σₖ wₖ exp(−zₖH) (1 − exp(−zₖμ))ᵈ.
The factors c are fitted anew for each shape, since frailty makes the states that come late look safer than they are.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from statevalue._support.arrays import Array, Flags, Floats, Ints, ratio, sum_by
from statevalue.models.classes.cells import ENDINGS, Cells, OptionKind, Patterns
from statevalue.models.classes.shapes import Shapes

# For speed. The groups with most events have factors of their own, and the others share one.
_MOST_FACTORS = 6
# For speed. Episodes are pooled if their exposures are mostly to one factor, and fall into one of so many bands to a
# doubling.
_BANDS_TO_A_DOUBLING = 4
_MOST_NEWTON_STEPS, _CLOSE_ENOUGH = 12, 0.05  # in log-likelihood
# For speed. A shape that stays so far below the best in log-likelihood is not refined.
_HOPELESS = 12.0
_TINY = 1e-12


class Histories(NamedTuple):
    """A row for each kind of episode, and a column for each factor."""

    survived: Floats  # the cumulative hazard
    at_events: Floats  # the mean hazard of the steps with the event
    events: Floats
    is_early: Flags  # it may have begun before the log did


class Survival:
    """What a sample shows about one event, such as ending short of a goal."""

    def __init__(self, cells: Cells, patterns: Patterns, kinds: list[OptionKind], is_early: Flags) -> None:
        """`is_early` is by pattern."""
        self._cells = cells
        self._episodes = episodes = sum_by(patterns.of_episode, None, 0)
        self._taken = episodes @ patterns.counts
        self._is_event = np.isin(cells.kind, kinds)
        # A step whose destination is unknown survived an event only if that is no move.
        is_end, goes_on = cells.kind == OptionKind.END, cells.kind == OptionKind.GO_ON
        seen = self._taken * self._is_event
        as_ends = float(ratio(seen @ is_end, seen.sum()))
        is_trial = np.select([is_end, goes_on], [1.0, as_ends], 1 - as_ends)
        events, trials = self._by_group(seen), self._by_group(self._taken * is_trial)
        self._chance = ratio(events, trials) * (events < trials)
        hazard = -np.log1p(-self._chance)
        self.events = float(events @ (hazard > 0))
        rank = np.argsort(np.argsort(-events * (hazard > 0), kind="stable"))
        self._factor: Ints = np.minimum(rank, np.clip(np.count_nonzero(hazard), 1, _MOST_FACTORS) - 1)

        def by_factor(of_cells: Array) -> Floats:
            places = (np.arange(len(cells)), self._factor[cells.group_of_cell])
            return np.asarray((patterns.counts @ sp.csr_array((of_cells, places), shape)).toarray())

        shape = (len(cells), int(self._factor.max()) + 1)
        hazard = hazard[cells.group_of_cell]
        had = patterns.counts @ (self._is_event * (hazard > 0) * 1.0)
        at_events = by_factor(self._is_event * hazard)
        survived = np.maximum(by_factor(is_trial * hazard) - at_events, 0)
        self.histories = Histories(survived, at_events / np.maximum(had, 1)[:, None], had, is_early)

        steps = patterns.counts @ (is_end | goes_on).astype(np.float64)
        self.steps = float(episodes @ steps)
        self.longest = float(steps.max())
        # The episodes that are still open at their last step, and the hazard that they have met lately.
        self._is_open = patterns.counts @ np.isin(cells.kind, ENDINGS).astype(np.float64) == 0
        late = episodes * steps
        self.usual_hazard: Floats = late @ (survived + at_events) / max(late @ steps, 1.0)
        other_endings = patterns.counts @ (np.isin(cells.kind, ENDINGS) & ~self._is_event).astype(np.float64)
        self.other_hazard = float(ratio(episodes @ other_endings, np.array(self.steps)))
        self._pool()

    def fitted(self, shapes: Shapes, earlier: Floats) -> tuple[Floats, Floats]:
        """Return each shape's factors and its profile log-likelihood, by Newton steps with the BHHH information.

        Early episodes have survived up to so much hazard `earlier`, and so are less frail.
        """
        pooled, weight = self._pooled, self._weight
        factors = np.ones((len(shapes.share), pooled.survived.shape[1]))
        likelihood = np.zeros(len(factors))
        active = np.arange(len(factors))
        for step in range(_MOST_NEWTON_STEPS):
            own = shapes.take(active)
            membership, of_each, hazard = posterior(pooled, own, factors[active], earlier[active])
            likelihood[active] = of_each @ weight
            of_events = (membership * hazard / np.expm1(np.minimum(hazard, 50))).sum(axis=0) * pooled.events
            at_events = pooled.at_events * factors[active, None]
            scores = at_events * (of_events / (at_events.sum(axis=2) + _TINY))[..., None]
            mean_frailty = (membership * own.frailty.T[..., None]).sum(axis=0)
            scores -= mean_frailty[..., None] * pooled.survived * factors[active, None]
            gradient = weight @ scores
            information = (scores * weight[:, None]).swapaxes(1, 2) @ scores + np.eye(factors.shape[1])
            change = np.linalg.solve(information, gradient[..., None])[..., 0]
            twice_the_gain = (change * gradient).sum(axis=1)
            has_hope = likelihood[active] + twice_the_gain > likelihood.max() - _HOPELESS
            goes_on = (twice_the_gain > 2 * _CLOSE_ENOUGH) & has_hope
            active = active[goes_on]
            if not active.size or step == _MOST_NEWTON_STEPS - 1:
                break
            factors[active] *= np.exp(np.clip(change[goes_on], -1, 1))
        return factors, likelihood

    def open_by_node(self, shapes: Shapes, factors: Floats, earlier: Floats) -> Floats:
        """How many of the open episodes are at each node of each shape."""
        return np.asarray((posterior(self._pooled, shapes, factors, earlier)[0] @ self._open).T)

    def tilts(self, frailty: Floats, factors: Floats) -> Floats:
        """Return each cell's chance at each node, over its chance in the whole sample."""
        cells = self._cells
        chance = self._chance[:, None]
        own = -np.expm1(np.log1p(-chance) * factors[self._factor, None] * frailty)
        group = cells.group_of_cell
        tilts = np.where(self._is_event[:, None], ratio(own, chance, 1.0)[group], ((1 - own) / (1 - chance))[group])
        moves = self._taken * (cells.kind > OptionKind.GO_ON)
        moved = self._by_group(moves)
        of_moves = np.column_stack([ratio(self._by_group(moves * each), moved) for each in tilts.T])
        return np.where(((cells.kind == OptionKind.GO_ON) & (moved > 0)[group])[:, None], of_moves[group], tilts)

    def _by_group(self, by_cell: Floats) -> Floats:
        return sum_by(self._cells.group_of_cell, by_cell, 0)

    def _pool(self) -> None:
        own = self.histories
        in_steps = own.survived.sum(axis=1) / (self.usual_hazard.sum() + _TINY)
        keys = np.round(_BANDS_TO_A_DOUBLING * np.log2(1 + in_steps))
        keys = (keys * _MOST_FACTORS + own.survived.argmax(axis=1)) * _MOST_FACTORS + own.at_events.argmax(axis=1)
        keys = 2 * keys + own.is_early + 1j * np.round(_BANDS_TO_A_DOUBLING * np.log1p(own.events))
        _, first, pool = np.unique(keys, return_index=True, return_inverse=True)
        self._weight = sum_by(pool, self._episodes, 0)
        self._open = sum_by(pool, self._episodes * self._is_open, 0)
        mean = sp.csr_array((self._episodes / self._weight[pool], (pool, np.arange(len(pool)))))
        self._pooled = Histories(mean @ own.survived, mean @ own.at_events, mean @ own.events, own.is_early[first])


def posterior(histories: Histories, shapes: Shapes, factors: Floats, earlier: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the chance of each node, each history's log-likelihood, and the hazard at its events.

    The axes are the node, the shape and the history.
    """
    frailty, share = shapes.frailty.T[..., None], shapes.share.T[..., None]
    # Those who began at any time over the hazard `earlier` are still there with this mean chance.
    exposure = frailty * earlier[:, None] + _TINY
    if_early = share * -np.expm1(-exposure) / exposure
    joint = np.where(histories.is_early, np.log(if_early / if_early.sum(axis=0)), np.log(share))
    hazard = frailty * (factors @ histories.at_events.T) + _TINY
    joint += histories.events * np.log(-np.expm1(-hazard)) - frailty * (factors @ histories.survived.T)
    likeliest = joint.max(axis=0)
    joint = np.exp(joint - likeliest)
    total = joint.sum(axis=0)
    return joint / total, likeliest + np.log(total), hazard
