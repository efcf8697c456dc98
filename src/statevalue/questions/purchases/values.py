"""`estimate` for purchases: what is a new customer worth, and one who last bought so long ago?"""

from collections.abc import Sequence

import numpy as np

from statevalue._support.arrays import Floats, Ints
from statevalue.errors import InputError
from statevalue.inference.intervals import LEVEL
from statevalue.logs.schema.absorbing import Absorbing
from statevalue.logs.states import States
from statevalue.markov.criterion import Criterion
from statevalue.markov.matrix import Status
from statevalue.models.purchases.model import Customers, Parameters
from statevalue.models.valuation import NewEpisode
from statevalue.output.estimate import Estimate
from statevalue.questions.purchases.inquiry import PurchaseInquiry
from statevalue.questions.values import at_each_horizon


def purchase_values(inquiry: PurchaseInquiry, criterion: Criterion, quantiles: Sequence[float] = ()) -> Estimate:
    """A state's value is the mean score of the customers who are in it now."""
    if quantiles:
        raise InputError("Customers who last bought at the same time differ widely. For their quantiles, use `score`.")
    criterion = criterion.under(inquiry.evidence.time_spec)
    by_horizon = {each: _for_one_horizon(inquiry, each) for each in criterion.each()}
    return at_each_horizon(by_horizon, inquiry.title(criterion))


def _for_one_horizon(inquiry: PurchaseInquiry, criterion: Criterion) -> Estimate:
    length, fading = inquiry.length_of(criterion), inquiry.fading(criterion)
    model = inquiry.model
    weights = model.in_season(model.weights(0.0, length, fading))

    def values(parameters: Parameters, customers: Customers, which: Ints | slice) -> Floats:
        return inquiry.means_by_state(model.values(parameters.rates, customers, weights), which)

    size = len(inquiry.labels)
    figures = inquiry.figures(model.uncertain(values, inquiry.reach(criterion)))
    summary = inquiry.summary(inquiry.reach(criterion))
    summary.facts["States"] = "what is still to come from the customers who are in each now"
    return Estimate(
        States(inquiry.labels, Absorbing(np.zeros(size, bool), np.zeros(size, bool))),
        inquiry.customers > 0,
        figures,
        status=np.full(size, Status.SEEN),
        visits=inquiry.customers,
        imputed=np.zeros(size),
        new_episode=NewEpisode(inquiry.new_episodes(criterion), np.array([float(len(inquiry.state))])),
        criterion=criterion,
        time_spec=inquiry.evidence.time_spec,
        level=inquiry.level or LEVEL,
        summary=summary,
    )
