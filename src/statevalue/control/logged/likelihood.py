"""`estimate --policy`: count each action's steps, and solve the chain that the policy makes of them."""

from typing import NamedTuple

import numpy as np

from statevalue._support.arrays import Floats, Ints
from statevalue._support.summary import Summary
from statevalue.control.logged.decisions import Decisions
from statevalue.control.logged.errors import PolicyErrors, less, unless_nil
from statevalue.control.logged.followed import Followed
from statevalue.control.logged.support import ASSUMPTION, checked_status, note_support, where_it_starts
from statevalue.control.logged.target import Target
from statevalue.errors import InputError, plural
from statevalue.model.chain import Status
from statevalue.model.starts import NewEpisode, mean_of_starts, shares_of
from statevalue.model.terms import Terms
from statevalue.model.uncertainty import LEVEL, NOT_ASKED, Uncertainty
from statevalue.model.valuation import Figures
from statevalue.output.policies import Comparison, PolicyEstimate

_NO_VALUE = (Status.NO_ACTION, Status.ENDLESS, Status.ONLY_NEXT_STATE, Status.NO_KNOWN_OUTCOME)


class Valued(NamedTuple):
    of_states: Figures
    status: Ints
    imputed: Floats
    comparison: Comparison | None


def valued(followed: Followed, level: float | None, summary: Summary, *, refuses: bool = True) -> Valued:
    decisions = followed.decisions
    status = checked_status(followed)
    note_support(followed, summary, refuses=refuses)
    values = reported(followed, status)
    reckoner = PolicyErrors(followed)
    errors = NOT_ASKED if level is None else reckoner.of_values()
    shown = NOT_ASKED if level is None else unless_nil(errors, followed.solved.values)
    imputed = np.where(np.isnan(values), np.nan, followed.imputed())
    starts, are_first = where_it_starts(decisions)
    shares = shares_of(values, status, starts)
    if shares is None:
        return Valued(Figures(values, shown), status, imputed, None)
    of_mean = NOT_ASKED if level is None else reckoner.of_mean(shares, errors)
    mean = mean_of_starts(values, of_mean if shown.accounts else _only_of_starts(of_mean), shares, starts)
    comparison = _against_the_log(followed, mean, of_mean, values, are_first=are_first)
    return Valued(Figures(values, shown), status, imputed, comparison)


def reported(followed: Followed, status: Ints) -> Floats:
    values = np.clip(followed.solved.values, *followed.decisions.evidence.states.absorbing.limits) + 0.0
    return np.where(np.isin(status, _NO_VALUE), np.nan, values)


def _only_of_starts(of_mean: Uncertainty) -> Uncertainty:
    """Where steps leave nothing to chance, which state an episode starts in still does."""
    return of_mean.mapped(np.zeros_like)


def _against_the_log(
    followed: Followed, mean: NewEpisode, of_mean: Uncertainty, values: Floats, *, are_first: bool
) -> Comparison:
    decisions = followed.decisions
    try:
        logged = Followed(decisions, Target.logged(decisions), followed.task)
        own = logged.solved.values
    except InputError:  # the log's own policy never ends
        return Comparison(mean, None, None, is_of_new_episodes=are_first)
    if mean.shares[logged.chain.loops.endless].any():
        return Comparison(mean, None, None, is_of_new_episodes=are_first)
    starts, _ = where_it_starts(decisions)
    of_logged = PolicyErrors(logged).of_mean(mean.shares) if of_mean.accounts else of_mean
    return Comparison(
        mean,
        mean_of_starts(np.where(np.isnan(values), np.nan, own), of_logged, mean.shares, starts),
        mean_of_starts(values - own, less(of_mean, of_logged), mean.shares, starts),
        is_of_new_episodes=are_first,
    )


def policy_values(followed: Followed, level: float | None) -> PolicyEstimate:
    summary = followed.decisions.evidence.summary.copy()
    found = valued(followed, level, summary)
    summary.facts["Solver"] = followed.solved.method
    estimate = as_estimate(followed.decisions, found, followed.task.terms, level, summary)
    estimate.error_bound = followed.solved.error_bound
    return estimate


def as_estimate(
    decisions: Decisions, found: Valued, terms: Terms, level: float | None, summary: Summary
) -> PolicyEstimate:
    evidence = decisions.evidence
    compared = found.comparison
    without_value = np.count_nonzero(evidence.listed & np.isnan(found.of_states.values))
    if without_value:
        summary.notes.append(f"No value for {plural(without_value, 'state')}. The column 'note' says why.")
    estimate = PolicyEstimate(
        evidence.states,
        evidence.listed,
        *found.of_states,
        status=found.status,
        visits=decisions.pairs.by_state(decisions.chain.visits),
        imputed=found.imputed,
        new_episode=compared.policy if compared is not None and compared.is_of_new_episodes else None,
        terms=terms,
        reckoning=evidence.reckoning,
        level=level or LEVEL,
        summary=summary,
    )
    summary.facts["Assumes"] = ASSUMPTION
    estimate.compare(compared)
    return estimate
