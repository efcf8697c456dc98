"""`values` for changes of status: what is entering each state worth?"""

from collections.abc import Sequence

import numpy as np

from statevalue._support.arrays import Flags, Floats
from statevalue._support.deferred import Deferred
from statevalue.errors import DivergenceError, plural
from statevalue.inference.intervals import LEVEL
from statevalue.markov.criterion import Criterion
from statevalue.markov.matrix import Status
from statevalue.models.durations.chain import DurationChain, Terms
from statevalue.models.simulation import Origins, Simulator
from statevalue.models.valuation import NewEpisode
from statevalue.output.estimate import Estimate
from statevalue.questions.elapsed.curves import curves_of
from statevalue.questions.elapsed.inquiry import DurationInquiry
from statevalue.questions.elapsed.misses import CORRECTED, corrected, corrections
from statevalue.questions.quantiles import columns_of
from statevalue.questions.values import at_each_horizon


def values(chain: DurationChain) -> list[Floats]:
    return [chain.layout.on_entering(chain.values), chain.of_new_episode(chain.values)]


def duration_values(inquiry: DurationInquiry, criterion: Criterion, quantiles: Sequence[float] = ()) -> Estimate:
    criterion = criterion.under(inquiry.time_spec)
    by_horizon = {each: _for_one_horizon(inquiry, each, quantiles) for each in criterion.each()}
    return at_each_horizon(by_horizon, inquiry.title(criterion))


def _for_one_horizon(inquiry: DurationInquiry, criterion: Criterion, quantiles: Sequence[float]) -> Estimate:
    terms, model, evidence = inquiry.terms(criterion), inquiry.model, inquiry.evidence
    (of_states, of_new), if_stopped = inquiry.ask(values, terms, [inquiry.limits(terms)] * 2)
    is_divergent = np.isnan(of_states.values)
    check_some_end(is_divergent, model.absorbing.is_terminal)
    summary = inquiry.summary({})
    of_model, correction = of_new, corrections(inquiry, criterion)
    if correction is not None:
        shift, stderr = correction
        of_states, of_new = corrected(of_states, shift[:-1], stderr[:-1]), corrected(of_new, shift[-1:], stderr[-1:])
        summary.notes.append(CORRECTED)
    new_episode = None
    starts = evidence.starts()
    if starts is not None and inquiry.has_starts and np.isfinite(of_new.values).all():
        new_episode = NewEpisode(of_new, starts.count, starts.left_truncated)
        inquiry.allow_for_tails(summary, terms, of_model, if_stopped[1])
    summary.notes += notes_on_divergence(is_divergent)
    is_imputed = model.is_imputed & ~model.tails.is_stuck
    estimate = Estimate(
        evidence.states,
        evidence.listed,
        of_states,
        status=np.select([is_divergent, is_imputed], [Status.DIVERGENT, Status.IMPUTED_SUCCESSOR], Status.SEEN),
        visits=model.visits,
        imputed=np.where(is_divergent, np.nan, is_imputed),
        new_episode=new_episode,
        criterion=criterion,
        time_spec=inquiry.time_spec,
        level=inquiry.level or LEVEL,
        summary=summary,
    )
    if quantiles:
        estimate.add_columns(columns_of(_quantiles(inquiry, terms, quantiles), quantiles, of_states.values))
    if inquiry.has_curves:
        estimate.curves = Deferred(lambda: curves_of(inquiry, terms.time).of_endings())
    return estimate


def check_some_end(is_divergent: Flags, is_terminal: Flags) -> None:
    if is_divergent[~is_terminal].all() and is_divergent.any():
        raise DivergenceError(
            "No episode ever ends, so the totals have no limit. Name the states that end one with `--terminal`, or use "
            "a `--horizon` or a `--discount` below 1."
        )


def notes_on_divergence(is_divergent: Flags) -> list[str]:
    if not is_divergent.any():
        return []
    return [f"No value for {plural(is_divergent.sum(), 'state')}. The column 'note' says why."]


def _quantiles(inquiry: DurationInquiry, terms: Terms, levels: Sequence[float]) -> Floats:
    layout = inquiry.layout
    node = np.arange(layout.rows_of_state.max())
    is_own = node < layout.rows_of_state[:, None]
    members = layout.first_row[:, None] + node * is_own
    origins = Origins.entering(np.arange(len(layout.state)), terms.moves or np.inf)
    simulator = Simulator.of_durations(inquiry.fit.chain(terms._replace(stuck="stay")), inquiry.evidence)
    return simulator.quantiles(origins, members, layout.entering[members] * is_own, levels)
