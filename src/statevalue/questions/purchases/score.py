"""`score` for purchases: what will each customer spend?"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from statevalue._support.arrays import Floats, Ints, ratio
from statevalue._support.deferred import Deferred
from statevalue.inference.intervals import LEVEL, Figures
from statevalue.markov.criterion import Criterion
from statevalue.models.purchases.model import Customers, Parameters
from statevalue.questions.purchases.inquiry import PurchaseInquiry
from statevalue.questions.quantiles import columns_of
from statevalue.questions.scored import Scored, checked_amounts, limits_times, of_all


class PurchaseScoring:
    def __init__(self, inquiry: PurchaseInquiry) -> None:
        self._inquiry = inquiry
        self.evidence = inquiry.evidence
        self._amounts = checked_amounts(inquiry.purchases.multiplier, inquiry.purchases.ids, inquiry.evidence)

    def scored(self, criterion: Criterion, quantiles: Sequence[float]) -> Scored:
        inquiry, level = self._inquiry, self._inquiry.level or LEVEL
        length = inquiry.length_of(criterion)
        model, purchases = inquiry.model, inquiry.purchases
        weights = model.in_season(model.weights(0.0, length, inquiry.fading(criterion)))
        of_everyone = model.values(model.parameters.rates, model.customers, weights)
        values = of_everyone * self._amounts + 0.0
        is_open = ~purchases.has_left
        shown = slice(None) if is_open.all() else is_open  # which saves copies

        def sizes_and_mean(parameters: Parameters, customers: Customers, which: Ints | slice) -> Floats:
            own = of_everyone if customers is model.customers else model.values(parameters.rates, customers, weights)
            mean = own @ self._amounts[which] / max(is_open[which].sum(), 1)
            return np.append(inquiry.means_by_state(np.abs(own), which), mean)

        # A customer is given the relative error of those who last bought at about the same time.
        found = inquiry.figures(model.uncertain(sizes_and_mean, inquiry.reach(criterion)))
        sizes = Figures(found.estimate[:-1], (0.0, np.inf))
        lower, upper = np.sort(
            values * ratio(np.array(sizes.bounds(level)[1:]), sizes.values, 1.0)[:, inquiry.state], axis=0
        )
        if inquiry.level is None:
            lower = upper = np.full(len(values), np.nan)
        limits = limits_times(inquiry.limits, self._amounts)
        total = of_all(Figures(found.estimate[-1:], limits), values[is_open], level)

        columns = {}
        if quantiles:
            from statevalue.models.purchases.simulation import quantiles_of  # most runs never need it

            amount = (model.customers.amount * self._amounts)[:, None]
            usual, turned = np.hsplit(quantiles_of(model, weights, [*quantiles, *(1 - np.array(quantiles))]), 2)
            columns = columns_of((amount * np.where(amount < 0, turned, usual))[is_open], quantiles, values[is_open])
        episodes = pl.DataFrame(
            {"episode": purchases.ids, "state": inquiry.labels[inquiry.state], "active": model.customers.active}
        )
        figures = (values[shown], lower[shown], upper[shown])
        summary = inquiry.summary(inquiry.reach(criterion))
        return Scored(episodes.filter(is_open), *figures, total, limits, Deferred(float), summary, columns, [])
