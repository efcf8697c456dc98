"""`values` for check-ups: what is being in each state worth?"""

from collections.abc import Sequence

import numpy as np

from statevalue._support.arrays import Floats
from statevalue.errors import InputError
from statevalue.inference.intervals import LEVEL
from statevalue.markov.criterion import Criterion
from statevalue.markov.matrix import Status
from statevalue.models.checkups.chain import ContinuousChains
from statevalue.models.checkups.lifetimes import quantiles_of, survival
from statevalue.models.valuation import NewEpisode
from statevalue.output.estimate import Estimate
from statevalue.questions.checkups.inquiry import CheckupInquiry, mixed
from statevalue.questions.elapsed.values import check_some_end, notes_on_divergence
from statevalue.questions.quantiles import columns_of
from statevalue.questions.values import at_each_horizon


def checkup_values(inquiry: CheckupInquiry, criterion: Criterion, quantiles: Sequence[float] = ()) -> Estimate:
    check_are_of_time(inquiry, quantiles)
    criterion = criterion.under(inquiry.time_spec)
    by_horizon = {each: _for_one_horizon(inquiry, each, quantiles) for each in criterion.each()}
    return at_each_horizon(by_horizon, inquiry.title(criterion))


def check_are_of_time(inquiry: CheckupInquiry, quantiles: Sequence[float]) -> None:
    if quantiles and not inquiry.time_spec.measure:
        raise InputError("For check-ups, `--quantile` is of the time until the end. Pass `--measure time`.")


def _for_one_horizon(inquiry: CheckupInquiry, criterion: Criterion, quantiles: Sequence[float]) -> Estimate:
    terms, evidence, size = inquiry.terms(criterion), inquiry.evidence, inquiry.size

    def values(chains: ContinuousChains) -> Floats:
        own = chains.values(terms)
        return np.hstack([inquiry.entering * own, mixed(chains.starts, own[..., None])])

    figures = inquiry.ask(values, inquiry.limits(terms))
    of_states, of_new = figures[:size], figures[size:]
    is_divergent = np.isnan(of_states.values)
    check_some_end(is_divergent, inquiry.absorbing.is_terminal)
    summary = inquiry.summary({})
    summary.notes += notes_on_divergence(is_divergent)
    starts, new_episode = evidence.starts(), None
    if starts is not None and starts.count.any() and np.isfinite(of_new.values).all():
        new_episode = NewEpisode(of_new, starts.count, starts.left_truncated)
    rests = ~inquiry.model.allowed.leaves.any(axis=1) & inquiry.is_never_left & (of_states.values == 0)
    of_states = of_states.with_values(np.where(inquiry.is_unknown, np.nan, of_states.values))
    statuses = {
        Status.NO_KNOWN_OUTCOME: inquiry.is_unknown,
        Status.DIVERGENT: is_divergent,
        Status.ZERO_REWARD_CLASS: rests,
    }
    estimate = Estimate(
        evidence.states,
        np.ones(size, bool),
        of_states,
        status=np.select(list(statuses.values()), list(statuses), Status.SEEN),
        visits=inquiry.visits,
        imputed=np.where(is_divergent, np.nan, 0.0),
        new_episode=new_episode,
        criterion=criterion,
        time_spec=inquiry.time_spec,
        level=inquiry.level or LEVEL,
        summary=summary,
    )
    if quantiles:
        times, going_on = survival(inquiry.model.chains(inquiry.audience))
        found = quantiles_of(times, np.einsum("ks,kst->st", inquiry.entering, going_on), quantiles, terms)
        estimate.add_columns(columns_of(found, quantiles, of_states.values))
    return estimate
