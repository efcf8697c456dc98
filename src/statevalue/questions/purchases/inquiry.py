"""A model of purchases, with what each question needs to use and describe it."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from statevalue._support.arrays import Floats, Ints, ratio, sum_by
from statevalue._support.summary import Summary
from statevalue.counts.evidence import Evidence
from statevalue.errors import InputError, plural
from statevalue.inference.intervals import NOT_NEGATIVE, UNBOUNDED, Figures, Limits
from statevalue.inference.uncertain import Uncertain
from statevalue.logs.kinds.purchases import Purchases, Recency
from statevalue.logs.schema.spans import DAY, Span
from statevalue.markov.criterion import LONGEST_HORIZON, Criterion
from statevalue.models.purchases.model import BuyingModel, Customers, Parameters
from statevalue.models.timing import rate_of
from statevalue.output.formatting import about
from statevalue.output.titles import title_for

if TYPE_CHECKING:
    from statevalue.models.purchases.adjusted import AdjustedModel
    from statevalue.models.regression.design import Design, Setting
    from statevalue.models.regression.ratios import Ratios

# A judgement. A horizon of over so many times the log's length is refused, as the model would decide the answer.
_LONGEST_REACH = 6
# A judgement. A note says so if the horizon is over so many times the log's length.
_FAR = 1.1
_NOTHING_LEFT = 1e-4  # of the discount


def recency_of(purchases: Purchases, every: Span, recency: Recency) -> Ints:
    """The band of each customer."""
    silence = purchases.end - purchases.tick - purchases.time[purchases.last]
    periods = (silence + purchases.tick / 2 * bool(every.months)) / every.size
    return np.searchsorted(recency.edges, periods * (1 + 1e-9), "right") - 1


class PurchaseInquiry:
    def __init__(self, evidence: Evidence, level: float | None) -> None:
        assert evidence.purchases is not None
        assert evidence.time_spec.every is not None
        self.evidence, self.level = evidence, level
        self.purchases, self.every = evidence.purchases.orders, evidence.time_spec.every
        if self.purchases.has_left.all():
            raise InputError("Every customer is flagged as having left, so nothing is still to come.")
        if len(self.purchases.customer) == len(self.purchases.ids):
            advice = " Check that `--episode` names the customer and not the order." * (not evidence.provenance.segment)
            raise InputError(f"No episode has rows at two times, so the log does not show who comes back.{advice}")
        recency = Recency.up_to(self.purchases.span / self.every.size, self.every)
        used, self.state = np.unique(recency_of(self.purchases, self.every, recency), return_inverse=True)
        self.labels = recency.labels[used]
        self.customers = sum_by(self.state, ~self.purchases.has_left, len(used))

    @cached_property
    def model(self) -> BuyingModel:
        return BuyingModel.of(self.purchases) if self.evidence.covariates is None else self._adjusted

    @cached_property
    def _adjusted(self) -> "AdjustedModel":
        from statevalue.models.purchases.adjusted import AdjustedModel  # most runs never need it

        assert self.evidence.covariates is not None
        return AdjustedModel.with_covariates(self.purchases, self.evidence.covariates)

    @property
    def design(self) -> "Design":
        return self._adjusted.design

    def ratios(self) -> list["Ratios"]:
        return self._adjusted.effects.ratios()

    @cached_property
    def limits(self) -> Limits:
        return NOT_NEGATIVE if self.model.customers.amount.min() >= 0 else UNBOUNDED

    def length_of(self, criterion: Criterion) -> float:
        """How far ahead counts."""
        fading, span = self.fading(criterion), self.purchases.span
        if not criterion.has_horizon and not fading:
            raise InputError(
                "Nobody is seen to leave a shop, so its log cannot say what customers will spend in all time. Use a "
                "`--horizon` such as 1y, or a discount such as `--discount 10% --per year`."
            )
        if not criterion.has_horizon:
            return min(-math.log(_NOTHING_LEFT) / fading, LONGEST_HORIZON * self.model.periods.length)
        length = criterion.spans[-1].size if criterion.spans else (criterion.horizon or 0) * self.every.size
        if length > _LONGEST_REACH * span:
            periods = int(_LONGEST_REACH * span / self.every.size)
            raise InputError(
                f"The log covers only {about(span / self.every.size)} {self.every.counted()}, which says too little of "
                f"so long a time. Look at most {self.every.counted(periods)} ahead, or use a longer log."
            )
        return length

    def reach(self, criterion: Criterion) -> float:
        """How many times as far ahead as the log goes back. A discount is like a horizon of twice its mean time."""
        return min(self.length_of(criterion), 2 / (self.fading(criterion) or 1e-300)) / self.purchases.span

    def fading(self, criterion: Criterion) -> float:
        return rate_of(criterion.discount) / (self.evidence.time_spec.per or self.every).size

    def means_by_state(self, amounts: Floats, which: Ints | slice) -> Floats:
        state = self.state[which]
        return ratio(
            sum_by(state, amounts, len(self.labels)), sum_by(state, ~self.purchases.has_left[which], len(self.labels))
        )

    def figures(self, estimate: Uncertain) -> Figures:
        return Figures(estimate if self.level else estimate.exact(), self.limits)

    def title(self, criterion: Criterion) -> str:
        time_spec = self.evidence.time_spec
        return title_for(criterion.under(time_spec), time_spec, has_goal=False)

    def new_episodes(self, criterion: Criterion, settings: Sequence["Setting"] = ({},)) -> Figures:
        """A new customer's value under each setting of the covariates, with the first purchase."""
        criterion = criterion.under(self.evidence.time_spec)
        length, fading = self.length_of(criterion), self.fading(criterion)
        model = self.model
        newcomers = model.newcomers(settings)

        def values(parameters: Parameters, customers: Customers, which: Ints | slice) -> Floats:
            new = newcomers(parameters)
            later = model.repeat_spending(new, np.zeros(1), np.array([length]), fading)[:, 0]
            return np.asarray(new.shares @ new.first_amount + later)

        fitted = newcomers(model.parameters)
        return self.figures(model.uncertain(values, self.reach(criterion), fitted.shares @ fitted.first_amount))

    def summary(self, reach: float) -> Summary:
        summary = self.evidence.summary.copy()
        seasons = ", and the seasons" * (len(self.model.seasons) > 1)
        summary.lead_with(
            "Model", f"each customer's own rate of buying, chance of having left and usual amount{seasons}"
        )
        if self.evidence.covariates is not None:
            self._adjusted.describe(summary)
        if closures := [str(np.datetime64(int(start // DAY), "D")) for start in self.model.closures]:
            summary.notes.append(
                f"Hardly any orders came in {plural(len(closures), 'month')}, the first of them from {closures[0]}. "
                "That is taken for a closure or a hole in the export. It is left out, and is not expected to recur."
            )
        if reach > _FAR:
            summary.notes.append(
                f"This looks {reach:.1f} times as far ahead as the log goes back, so much of "
                "it rests on the model. A shorter `--horizon` asks only what the log has shown."
            )
        return summary
